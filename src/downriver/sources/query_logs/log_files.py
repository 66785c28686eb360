"""Log files, known by how they begin and not by their names, which rotation changes."""

import io
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

from downriver.model.names import id_of
from downriver.model.times import EPOCH
from downriver.sources.files import HEAD_BYTES, READ_ERRORS, InputFile
from downriver.sources.query_logs.formats import (
    LONGEST_ENTRY,
    Beginning,
    LogFormat,
    Position,
    advance,
)

# MERGED sources.query_logs.pinning
# Reading a file that rotation may rename, delete or refill at any moment.

MARK_BYTES = 4_096
BLOCK_BYTES = 65_536


class RotatedError(Exception):
    """The name no longer stands for the file that it did. What was read before is sound."""

    def __init__(self, label: str) -> None:
        self.label = label


class PinnedFile(InputFile):
    """Gives bytes of the file that had the name at first, or raises `RotatedError`."""

    def __init__(self, label: str, path: Path, folder: Path | None) -> None:
        super().__init__(label, path, folder)
        self._path = path
        self._inode: int | None = None
        self._mark = b""

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        with ExitStack() as stack:
            try:
                witness = stack.enter_context(self._path.open("rb", buffering=0))
                self._check_start(witness)
                stream = stack.enter_context(super().binary())
                inodes = {os.fstat(witness.fileno()).st_ino, self._path.stat().st_ino}
            except FileNotFoundError:
                raise RotatedError(self.label) from None
            self._inode = self._inode or min(inodes)
            if inodes != {self._inode}:
                raise RotatedError(self.label)
            checked = _Checked(stream, lambda: self._check_start(witness))
            yield stack.enter_context(io.BufferedReader(checked, BLOCK_BYTES))

    def _check_start(self, witness: IO[bytes]) -> None:
        """A file that still starts as it did has not been truncated."""
        witness.seek(0)
        start = witness.read(MARK_BYTES)
        if not start.startswith(self._mark):
            raise RotatedError(self.label)
        self._mark = start


class _Checked(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, check: Callable[[], None]) -> None:
        self._stream = stream
        self._check = check

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read1(len(buffer))
        self._check()
        buffer[: len(block)] = block
        return len(block)


# MERGED sources.query_logs.log_files


class Stamp(NamedTuple):
    """Changes whenever the file does."""

    modified: int
    size: int
    inode: int


class LogFile(NamedTuple):
    file: InputFile
    format: LogFormat
    identity: str
    begins: datetime
    stamp: Stamp | None

    @property
    def series(self) -> tuple[str, str]:
        """The same for files that may follow one another."""
        return self.format.name, str(Path(self.file.label).parent)


def format_of(file: InputFile, formats: Sequence[LogFormat]) -> LogFormat | None:
    # A script may quote a log in a comment.
    if file.suffix == ".sql":
        return None
    return next((known for known in formats if known.recognises(file.head)), None)


def open_log(file: InputFile, formats: Sequence[LogFormat]) -> LogFile | None:
    """None where the file holds no entry yet. Raises `InputError` where it cannot be used."""
    stamp = stamp_of(file.path)
    if file.path:
        file = PinnedFile(file.label, file.path, file.folder)
    log_format = format_of(file, formats)
    if log_format is None:
        return None
    with file.binary() as stream:
        is_wide = b"\0" in stream.read(4)
    if is_wide:
        # PowerShell saves what it is piped as UTF-16. No server goes on writing such a file.
        file = InputFile(file.label, file.whole_text().encode(errors="replace"), file.folder)
    beginning = log_format.beginning(file.head)
    if beginning is None and len(file.head.encode()) >= HEAD_BYTES:
        beginning = Beginning(EPOCH, file.head[: HEAD_BYTES // 4])
    # A beginning that is still being written would not identify the log.
    if beginning is None or beginning.text == file.head:
        return None
    return LogFile(file, log_format, id_of(beginning.text), beginning.time, stamp)


def oldest_first(logs: Sequence[LogFile]) -> list[LogFile]:
    return sorted(logs, key=lambda log: (log.series, log.begins, log.stamp or ()))


def stamp_of(path: Path | None) -> Stamp | None:
    with suppress(OSError):
        if path:
            status = path.stat()
            return Stamp(status.st_mtime_ns, status.st_size, status.st_ino)
    return None


# MERGED sources.query_logs.copies
# Telling a log from the copies that rotation is making of it, compressed or not.


class Extent(NamedTuple):
    """How much of a file can be read."""

    length: int
    is_intact: bool
    checksum: int


def without_copies(logs: Sequence[LogFile]) -> list[LogFile]:
    """Leaves out each file that is only the start of another."""
    alike: dict[object, list[LogFile]] = {}
    for log in logs:
        alike.setdefault((log.series, log.identity), []).append(log)
    return [log for group in alike.values() for log in _originals(group)]


def _originals(logs: list[LogFile]) -> list[LogFile]:
    if len(logs) == 1:
        return logs
    kept: list[LogFile] = []
    measured = [(extent_of(log), log) for log in logs]
    for extent, log in sorted(measured, key=lambda pair: pair[0], reverse=True):
        if not any(holds(fuller, Position(extent.length, 0, extent.checksum)) for fuller in kept):
            kept.append(log)
    return kept


def extent_of(log: LogFile) -> Extent:
    length = checksum = 0
    try:
        with log.file.binary() as stream:
            while block := stream.read1(LONGEST_ENTRY):
                length += len(block)
                checksum = zlib.crc32(block, checksum)
    except READ_ERRORS:
        return Extent(length, False, checksum)
    return Extent(length, True, checksum)


def holds(log: LogFile, position: Position) -> bool:
    try:
        with log.file.binary() as stream:
            return advance(stream, position)
    except READ_ERRORS:
        return False
