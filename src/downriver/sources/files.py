"""Users' files, opened the same way whatever their compression and encoding."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import zstandard

from downriver.model.errors import InputError
from downriver.redaction import without_secrets
from downriver.sources.decoding import as_text, or_windows_1252

STANDARD_INPUT = "-"
HEAD_BYTES = 65_536
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
READ_ERRORS = (OSError, EOFError, zlib.error, zstandard.ZstdError, UnicodeError)
NOT_DATA = {"__pycache__", "node_modules"}


class InputFile:
    """A file to ingest. `label` is how messages name it; piped input has no `path`."""

    def __init__(self, label: str, content: Path | bytes, folder: Path | None = None) -> None:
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
        content = self._content
        with ExitStack() as stack:
            raw = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
            stream: IO[bytes] = stack.enter_context(raw)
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
        """UTF-8, -16 or -32, with any line ending. A byte that is none becomes a surrogate."""
        with self.binary() as stream, as_text(stream) as text:
            yield text

    def read(self) -> str:
        """The whole of a text that a person wrote. Raises `InputError` with the label."""
        try:
            with self.text() as text:
                return "".join(map(or_windows_1252, text))
        except READ_ERRORS as error:
            raise InputError(f"{self.label}: {describe_read_error(error)}") from None


def open_files(argument: str) -> list[InputFile]:
    """A file, standard input, or all that is under a folder."""
    folder = Path(argument)
    if argument == STANDARD_INPUT or not os.path.isdir(argument):  # noqa: PTH112 (never raises)
        return [open_file(argument)]
    return [InputFile(str(path), path, folder) for path in _walk(folder)]


def open_file(argument: str) -> InputFile:
    if argument == STANDARD_INPUT:
        return InputFile("<stdin>", sys.stdin.buffer.read())
    path = Path(argument)
    try:
        # A pipe can be read only once.
        return InputFile(argument, path if path.is_file() else path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{without_secrets(argument)}: no such file or folder") from None
    except OSError as error:
        raise InputError(f"{without_secrets(argument)}: {describe_read_error(error)}") from None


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
