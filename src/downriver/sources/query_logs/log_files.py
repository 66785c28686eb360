"""Opens log files that rotation may rename, copy or refill, and knows each by how it begins."""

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
from downriver.sources.query_logs.formats import Beginning, LogFormat, Position, advance

MARK_BYTES = 4_096
BLOCK_BYTES = 65_536


class RotatedError(Exception):
    """The name, its argument, stands for another file now. What was read before is sound."""


class Stamp(NamedTuple):
    """A file's status, which changes whenever the file does."""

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


class Extent(NamedTuple):
    """How much of a file can be read."""

    length: int
    is_intact: bool
    checksum: int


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
                raw = stack.enter_context(self._path.open("rb", buffering=0))
                self._check_start(raw)
                stream = stack.enter_context(super().binary())
                inodes = {os.fstat(raw.fileno()).st_ino, self._path.stat().st_ino}
            except FileNotFoundError:
                raise RotatedError(self.label) from None
            self._inode = self._inode or min(inodes)
            if inodes != {self._inode}:
                raise RotatedError(self.label)
            checked = _Checked(stream, lambda: self._check_start(raw))
            yield stack.enter_context(io.BufferedReader(checked, BLOCK_BYTES))

    def _check_start(self, raw: IO[bytes]) -> None:
        """Check that the file starts as it did, and so has not been truncated."""
        raw.seek(0)
        start = raw.read(MARK_BYTES)
        if not start.startswith(self._mark):
            raise RotatedError(self.label)
        self._mark = start


def format_of(file: InputFile, formats: Sequence[LogFormat]) -> LogFormat | None:
    # A script may quote a log in a comment.
    if file.suffix == ".sql":
        return None
    return next((known for known in formats if known.recognises(file.head)), None)


def open_log(file: InputFile, formats: Sequence[LogFormat]) -> LogFile | None:
    """Identify a log, or give None if it has no entry yet. Raises `InputError` if unusable."""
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


def in_reading_order(logs: Sequence[LogFile]) -> list[LogFile]:
    """Sort logs oldest first, and leave out each copy that is only the start of another."""
    alike: dict[object, list[LogFile]] = {}
    for log in logs:
        alike.setdefault((log.series, log.identity), []).append(log)
    originals = (log for group in alike.values() for log in _originals(group))
    return sorted(originals, key=lambda log: (log.series, log.begins, log.stamp or ()))


def stamp_of(path: Path | None) -> Stamp | None:
    with suppress(OSError):
        if path:
            status = path.stat()
            return Stamp(status.st_mtime_ns, status.st_size, status.st_ino)
    return None


def extent_of(log: LogFile) -> Extent:
    length = checksum = 0
    with suppress(*READ_ERRORS), log.file.binary() as stream:
        while block := stream.read1(BLOCK_BYTES):
            length += len(block)
            checksum = zlib.crc32(block, checksum)
        return Extent(length, True, checksum)
    return Extent(length, False, checksum)


def holds(log: LogFile, position: Position) -> bool:
    with suppress(*READ_ERRORS), log.file.binary() as stream:
        return advance(stream, position)
    return False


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


def _originals(logs: list[LogFile]) -> list[LogFile]:
    if len(logs) == 1:
        return logs
    kept: list[LogFile] = []
    measured = [(extent_of(log), log) for log in logs]
    for extent, log in sorted(measured, key=lambda pair: pair[0], reverse=True):
        if not any(holds(fuller, Position(extent.length, 0, extent.checksum)) for fuller in kept):
            kept.append(log)
    return kept
