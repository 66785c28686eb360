"""Opens users' files in one way, whatever their compression and Unicode encoding."""

import gzip
import io
import json
import os
import re
import sys
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

import zstandard

from downriver.model.errors import InputError
from downriver.redaction import without_secrets

STANDARD_INPUT = "-"
HEAD_BYTES = 65_536
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
READ_ERRORS = (OSError, EOFError, zlib.error, zstandard.ZstdError, UnicodeError)
NOT_DATA = {"__pycache__", "node_modules"}
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
NOT_UTF_8 = "the text is not UTF-8; save the file as UTF-8"
NOT_TEXT = {
    b"PK\x03\x04": "it is a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "it is an Office document; save it as CSV or as plain text",
    b"{\\rtf": "it is rich text; save it as plain text",
    b"\xfd7zXZ\0": "it is compressed with xz; unpack it",
    b"7z\xbc\xaf": "it is a 7-Zip archive; unpack it",
    b"BZh9": "it is compressed with bzip2; unpack it",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
}
BLOCK = 1 << 20
# As much as the server takes in one body.
MAX_RECORD = 64 << 20
"""Of one line or one JSON value, in characters."""
MAX_WHOLE_FILE = 512 << 20
"""Of a file that has to be read whole, in bytes once uncompressed."""
MAX_PIPED = 4 << 30
MAX_PIPED_IN_MEMORY = 16 << 20


class InputFile:
    """A file to read, as `SourceFile` describes it. Piped input has no `path`."""

    def __init__(
        self, label: str, content: Path | bytes | IO[bytes], folder: Path | None = None
    ) -> None:
        self.label = label
        self.folder = folder
        self.path = content if isinstance(content, Path) else None
        self._content = content

    @property
    def suffix(self) -> str:
        return Path(self.label.lower().removesuffix(".gz").removesuffix(".zst")).suffix

    @cached_property
    def head(self) -> str:
        """The start of the text. Empty, or short, where the file cannot be read that far."""
        start = b""
        with suppress(*READ_ERRORS), self.binary() as stream:
            while len(start) < HEAD_BYTES and (more := stream.read1(HEAD_BYTES)):
                start += more
        return start.decode(json.detect_encoding(start), errors="replace")

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        """Open the uncompressed bytes. Reading may raise one of `READ_ERRORS`."""
        with ExitStack() as stack:
            stream = stack.enter_context(self._open())
            magic = stream.read(4)
            stream.seek(0)
            if magic.startswith(GZIP_MAGIC):
                yield cast(io.BufferedReader, stack.enter_context(gzip.GzipFile(fileobj=stream)))
                return
            if magic == ZSTD_MAGIC:
                stream = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
            yield stack.enter_context(io.BufferedReader(cast(io.RawIOBase, stream)))

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Open UTF-8, -16 or -32. Callers must refuse what `UNDECODED_BYTE` finds in the text."""
        with self.binary() as stream:
            start = stream.peek(32)
            if remedy := next((NOT_TEXT[m] for m in NOT_TEXT if start.startswith(m)), None):
                raise OSError(remedy)
            with io.TextIOWrapper(stream, json.detect_encoding(start), "surrogateescape") as text:
                yield text

    def lines(self) -> Iterator[str]:
        """Yield the lines. Raises one of `READ_ERRORS` at one that is too long or not UTF-8."""
        with self.text() as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD), ""), 1):
                if len(line) == MAX_RECORD:
                    raise OSError(over_the_limit(f"line {number}", MAX_RECORD))
                yield _checked(line, number)

    def whole_text(self) -> str:
        """Read all the text. Raises one of `READ_ERRORS`, taking no memory if it is too large."""
        size = 0
        with self.binary() as stream:
            while block := stream.read(BLOCK):
                if (size := size + len(block)) > MAX_WHOLE_FILE:
                    raise OSError(over_the_limit("a file of this kind", MAX_WHOLE_FILE))
        with self.text() as text:
            return _checked(text.read(), 1)

    def read(self) -> str:
        """Read all the text. Raises `InputError` with the label and the cause."""
        try:
            return self.whole_text()
        except READ_ERRORS as error:
            raise InputError(f"{self.label}: {describe_read_error(error)}") from None

    def _open(self) -> IO[bytes]:
        if isinstance(self._content, Path):
            return self._content.open("rb")
        if isinstance(self._content, bytes):
            return io.BytesIO(self._content)
        return io.BufferedReader(_View(self._content))


def open_files(argument: str) -> list[InputFile]:
    """List a file, standard input, or all the files under a folder."""
    folder = Path(argument)
    if argument == STANDARD_INPUT or not os.path.isdir(argument):  # noqa: PTH112 (never raises)
        return [open_file(argument)]
    return [InputFile(str(path), path, folder) for path in _walk(folder)]


def open_file(argument: str) -> InputFile:
    path = Path(argument)
    try:
        if argument == STANDARD_INPUT:
            return _copy_of("<stdin>", sys.stdin.buffer)
        if path.is_file():
            return InputFile(argument, path)
        with path.open("rb") as pipe:
            return _copy_of(argument, pipe)
    except FileNotFoundError:
        raise InputError(f"{without_secrets(argument)}: no such file or folder") from None
    except OSError as error:
        raise InputError(f"{without_secrets(argument)}: {describe_read_error(error)}") from None


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Put a place before the cause, in any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def describe_read_error(error: BaseException) -> str:
    if isinstance(error, EOFError):
        return "the compressed file is cut short"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror.lower()}"
    return f"cannot be read: {error}"


def over_the_limit(what: str, limit: int) -> str:
    return f"{what} is over the limit of {limit >> 20:,} MiB"


def _checked(text: str, first_line: int) -> str:
    if not text.isascii() and (found := UNDECODED_BYTE.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise OSError(f"line {line} is not UTF-8; save the file as UTF-8")
    return text


def _copy_of(label: str, pipe: IO[bytes]) -> InputFile:
    """Copy a pipe, which can be read only once, to memory or to a file that has no name."""
    copy = SpooledTemporaryFile(MAX_PIPED_IN_MEMORY)  # noqa: SIM115 (closed with the InputFile)
    file = InputFile(label, copy)
    weakref.finalize(file, copy.close)
    while copy.write(pipe.read(BLOCK)):
        if copy.tell() > MAX_PIPED:
            raise OSError(f"{over_the_limit('piped input', MAX_PIPED)}; save it as a file")
    return file


def _walk(folder: Path) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        # Opening it fails in the same way, and is then reported like any unreadable file.
        yield folder
        return
    for path in paths:
        if path.name.startswith(".") or path.name in NOT_DATA:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)
        elif path.is_file():
            yield path


class _View(io.RawIOBase):
    """Reads a shared file from a position of its own."""

    def __init__(self, shared: IO[bytes]) -> None:
        self._shared = shared
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._shared.seek(self._offset)
        self._offset = self._shared.seek(offset, whence)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        self._shared.seek(self._offset)
        block = self._shared.read(len(buffer))
        buffer[: len(block)] = block
        self._offset += len(block)
        return len(block)
