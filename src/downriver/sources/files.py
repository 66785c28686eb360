"""Users' files, opened the same way whatever their compression and encoding."""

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
from tempfile import TemporaryFile
from typing import IO, Any, cast

import zstandard

from downriver.model.errors import InputError
from downriver.redaction import without_secrets

# MERGED sources.decoding
# From the bytes of users' files to text.
#
# UTF-8, -16 and -32 are told apart as JSON tells them. A byte that is none of them is kept as a
# surrogate, since JSON must then be refused, while other text is taken to be from Windows.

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


def as_text(stream: io.BufferedReader) -> IO[str]:
    """With any line ending. Raises `OSError` for what people mistake for a text file."""
    start = stream.peek(32)
    if remedy := next((NOT_TEXT[magic] for magic in NOT_TEXT if start.startswith(magic)), None):
        raise OSError(remedy)
    return io.TextIOWrapper(stream, json.detect_encoding(start), errors="surrogateescape")


def or_windows_1252(text: str) -> str:
    """What is not UTF-8 was most likely saved by a spreadsheet or an editor on Windows."""
    if text.isascii() or not UNDECODED_BYTE.search(text):
        return text
    return text.encode(errors="surrogateescape").decode("cp1252", errors="replace")


# MERGED sources.files

STANDARD_INPUT = "-"
HEAD_BYTES = 65_536
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
READ_ERRORS = (OSError, EOFError, zlib.error, zstandard.ZstdError, UnicodeError)
NOT_DATA = {"__pycache__", "node_modules"}
LINE = re.compile(".+")
BLOCK = 1 << 20
# As much as the server takes in one body.
MAX_RECORD = 64 << 20
"""Of one line or one JSON value, in characters."""
MAX_WHOLE_FILE = 512 << 20
"""Of a file that has to be read whole, in bytes once uncompressed."""
MAX_PIPED = 4 << 30
MAX_PIPED_IN_MEMORY = 16 << 20


def over_the_limit(what: str, limit: int) -> str:
    return f"{what} is over the limit of {limit >> 20:,} MiB"


class Piped:
    """A copy of much piped input, in a temporary file that has no name."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self.size = self._file.write(start)
        while block := rest.read(BLOCK):
            self.size += self._file.write(block)
            if self.size > MAX_PIPED:
                raise OSError(f"{over_the_limit('piped input', MAX_PIPED)}; save it as a file")

    def read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


class _PipedReader(io.RawIOBase):
    """Each reader of a copy has its own position."""

    def __init__(self, piped: Piped) -> None:
        self._piped = piped
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._piped.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        block = self._piped.read_at(self._offset, len(buffer))
        buffer[: len(block)] = block
        self._offset += len(block)
        return len(block)


class InputFile:
    """A file to ingest. `label` is how messages name it; piped input has no `path`."""

    def __init__(
        self, label: str, content: Path | bytes | Piped, folder: Path | None = None
    ) -> None:
        self.label = label
        self.folder = folder
        """The folder that the user named, when the file was found by walking it."""
        self.path = content if isinstance(content, Path) else None
        self._content = content

    @property
    def suffix(self) -> str:
        """In lower case, and from before any compression: `.json` for `A.JSON.gz`."""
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
        """The uncompressed bytes. Reading may raise one of `READ_ERRORS`."""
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

    def _open(self) -> IO[bytes]:
        content = self._content
        if isinstance(content, Piped):
            return io.BufferedReader(_PipedReader(content))
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """UTF-8, -16 or -32, with any line ending. A byte that is none becomes a surrogate."""
        with self.binary() as stream, as_text(stream) as text:
            yield text

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            for number, line in enumerate(bounded_lines(text), 1):
                if UNDECODED_BYTE.search(line):
                    raise OSError(f"line {number}: {NOT_UTF_8}")
                yield line

    def whole_text(self) -> str:
        """Raises one of `READ_ERRORS`, before it takes any memory where the file is too large."""
        size = 0
        with self.binary() as stream:
            while block := stream.read(BLOCK):
                if (size := size + len(block)) > MAX_WHOLE_FILE:
                    raise OSError(over_the_limit("a file of this kind", MAX_WHOLE_FILE))
        with self.text() as text:
            return text.read()

    def read(self) -> str:
        """The whole of a text that a person wrote. Raises `InputError` with the label."""
        try:
            return LINE.sub(lambda line: or_windows_1252(line[0]), self.whole_text())
        except READ_ERRORS as error:
            raise InputError(f"{self.label}: {describe_read_error(error)}") from None


def bounded_lines(text: IO[str]) -> Iterator[str]:
    """Raises one of `READ_ERRORS` at a line that is too long to hold."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD), ""), 1):
        if len(line) == MAX_RECORD:
            raise OSError(over_the_limit(f"line {number}", MAX_RECORD))
        yield line


def open_files(argument: str) -> list[InputFile]:
    """A file, standard input, or all that is under a folder."""
    folder = Path(argument)
    if argument == STANDARD_INPUT or not os.path.isdir(argument):  # noqa: PTH112 (never raises)
        return [open_file(argument)]
    return [InputFile(str(path), path, folder) for path in _walk(folder)]


def open_file(argument: str) -> InputFile:
    path = Path(argument)
    try:
        if argument == STANDARD_INPUT:
            return InputFile("<stdin>", _copy_of(sys.stdin.buffer))
        if path.is_file():
            return InputFile(argument, path)
        with path.open("rb") as pipe:
            return InputFile(argument, _copy_of(pipe))
    except FileNotFoundError:
        raise InputError(f"{without_secrets(argument)}: no such file or folder") from None
    except OSError as error:
        raise InputError(f"{without_secrets(argument)}: {describe_read_error(error)}") from None


def _copy_of(pipe: IO[bytes]) -> bytes | Piped:
    """A pipe can be read only once."""
    start = pipe.read(MAX_PIPED_IN_MEMORY)
    return start if len(start) < MAX_PIPED_IN_MEMORY else Piped(start, pipe)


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


def describe_read_error(error: BaseException) -> str:
    if isinstance(error, EOFError):
        return "the compressed file is cut short"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror.lower()}"
    return f"cannot be read: {error}"
