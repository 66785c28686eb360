"""Log files, known by how they begin and not by their names, which rotation changes."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from downriver.model.names import id_of
from downriver.model.times import EPOCH
from downriver.sources.files import HEAD_BYTES, InputFile
from downriver.sources.query_logs.formats import Beginning, LogFormat
from downriver.sources.query_logs.pinning import PinnedFile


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
