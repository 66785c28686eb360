"""The sources that read query logs, once or as they grow."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from threading import Event

from downriver.model.errors import InputError
from downriver.model.times import EPOCH
from downriver.plugins.sources import (
    Idle,
    ReadOptions,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error, open_files
from downriver.sources.query_logs.formats import LogFormat
from downriver.sources.query_logs.log_files import (
    LogFile,
    RotatedError,
    Stamp,
    format_of,
    open_log,
    stamp_of,
)
from downriver.sources.query_logs.mysql import SlowLog
from downriver.sources.query_logs.postgres_formats import CsvLog, JsonLog, StderrLog
from downriver.sources.query_logs.reader import LogReader

Opening = Generator[SourceItem, None, list[LogFile]]

POLL_SECONDS = 0.5
COMPRESSED = (".gz", ".zst")
POSTGRES_FORMATS: tuple[LogFormat, ...] = (JsonLog(), CsvLog(), StderrLog())
MYSQL_FORMATS: tuple[LogFormat, ...] = (SlowLog(),)


class QueryLogs:
    files_belong_together = True
    formats: tuple[LogFormat, ...]

    def recognises(self, file: InputFile) -> bool:
        is_log = format_of(file, self.formats) is not None
        return is_log or _is_fresh_log(file) or _is_being_compressed(file, self.formats)

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        return each_problem_once(self._read(files, options))

    def _read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        reader = LogReader(options)
        try:
            if options.follow and any(file.path for file in files):
                yield from Follower(reader, files, self.formats).follow(options.follow)
            else:
                logs = yield from _open(files, self.formats)
                if not logs and not any(file.head.strip() for file in files):
                    yield notice(files[0].label, "empty")
                yield from reader.read_all(logs)
        except RotatedError as error:
            yield notice(error.label, "was rotated meanwhile: ingest its folder to read on")
        yield from reader.unreadable.values()


class PostgresLogs(QueryLogs):
    formats = POSTGRES_FORMATS


class MysqlSlowLogs(QueryLogs):
    formats = MYSQL_FORMATS


class Follower:
    """Reads logs as they grow, in rounds. A round that rotation disturbs is begun again."""

    def __init__(
        self, reader: LogReader, files: Sequence[InputFile], formats: Sequence[LogFormat]
    ) -> None:
        self._reader = reader
        self._formats = formats
        self._piped = [file for file in files if file.path is None]
        self._folders = {file.folder for file in files if file.folder}
        self._named = {file.path for file in files if file.path and not file.folder}
        self._stamps: dict[Path, Stamp | None] = {}
        self._unread: set[Path] = set()
        self._identities: set[str] = set()
        self._since: datetime | None = None
        """Rotated files matter from the first that we have read; older ones were not asked for."""

    def follow(self, stop: Event) -> Iterator[SourceItem]:
        piped = yield from _open(self._piped, self._formats)
        yield from self._round(lambda logs: self._read_first([*piped, *logs]))
        is_last_round = False
        while not is_last_round:
            yield Idle()
            is_last_round = stop.wait(POLL_SECONDS)
            yield from self._round(lambda logs: self._reader.read_changed(self._wanted(logs)))

    def _round(self, read: Callable[[list[LogFile]], Iterator[SourceItem]]) -> Iterator[SourceItem]:
        while True:
            with suppress(RotatedError):
                logs = yield from self._changed_logs()
                yield from read(logs)
                self._unread.clear()
                return

    def _read_first(self, logs: Sequence[LogFile]) -> Iterator[SourceItem]:
        starts = [log.begins for log in logs if self._is_asked_for(log) or self._reader.knows(log)]
        after_all = max((log.begins for log in logs), default=EPOCH) + datetime.resolution
        self._since = min([*starts, self._since or after_all])
        return self._reader.read_all(self._wanted(logs))

    def _wanted(self, logs: Sequence[LogFile]) -> list[LogFile]:
        since = self._since or EPOCH
        return [log for log in logs if self._is_asked_for(log) or log.begins >= since]

    def _is_asked_for(self, log: LogFile) -> bool:
        """Tell a log that the user named from one that rotation left beside it."""
        return bool(log.file.folder) or log.file.path in (None, *self._named)

    def _changed_logs(self) -> Opening:
        """Open what has changed. A new log means that the last has just ended, so list again."""
        logs: dict[str, LogFile] = {}
        again = set(self._unread)
        while True:
            found = yield from _open(self._changed_files(again), self._formats)
            logs |= {log.file.label: log for log in found}
            if self._identities.issuperset(log.identity for log in found):
                return list(logs.values())
            self._identities.update(log.identity for log in found)
            again = set()

    def _changed_files(self, again: set[Path]) -> list[InputFile]:
        files = self._listing()
        stamps = {path: stamp_of(path) for path in files}
        # A listing misses a file that is renamed while it is being made.
        while stamps != self._stamps and (later := self._listing()).keys() != files.keys():
            files, stamps = later, {path: stamp_of(path) for path in later}
        changed = [p for p in files if p in again or self._stamps.get(p) != stamps[p]]
        self._stamps = stamps
        self._unread.update(changed)
        return [files[path] for path in changed]

    def _listing(self) -> dict[Path, InputFile]:
        files: list[InputFile] = []
        for path in self._named:
            with suppress(OSError):
                files += (InputFile(str(near), near) for near in self._with_rotated(path))
        for folder in self._folders:
            with suppress(InputError):
                files += open_files(str(folder))
        return {file.path: file for file in files if file.path}

    def _with_rotated(self, path: Path) -> Iterator[Path]:
        stamp = self._stamps.get(path)
        for near in path.parent.iterdir():
            is_renamed = stamp and (its := stamp_of(near)) and its.inode == stamp.inode
            if (near.name.startswith(path.name) or is_renamed) and near.is_file():
                yield near


def _open(files: Sequence[InputFile], own_formats: Sequence[LogFormat]) -> Opening:
    logs = []
    for file in files:
        # A file that was named while still empty may turn out to be any server's.
        formats = own_formats if file.folder else POSTGRES_FORMATS + MYSQL_FORMATS
        try:
            if log := open_log(file, formats):
                logs.append(log)
            elif format_of(file, formats):
                yield notice(file.label, "holds no whole entry yet")
        except InputError as error:
            yield rejected(file.label, str(error))
        except READ_ERRORS as error:
            yield rejected(file.label, describe_read_error(error))
    return logs


def _is_fresh_log(file: InputFile) -> bool:
    """Spot the empty file that rotation leaves, which must still be possible to follow."""
    if file.folder or file.suffix != ".log" or file.head:
        return False
    try:
        with file.binary() as stream:
            return not stream.read(1)
    except READ_ERRORS:
        return False


def _is_being_compressed(file: InputFile, formats: Sequence[LogFormat]) -> bool:
    """Spot a log whose compressed file has barely begun, or whose plain one has just gone."""
    if file.path is None or file.folder is None or "\n" in file.head:
        return False
    if file.path.suffix in COMPRESSED:
        plain = file.path.with_suffix("")
        return format_of(InputFile(str(plain), plain), formats) is not None
    return stamp_of(file.path) is None and any(
        stamp_of(Path(f"{file.path}{suffix}")) for suffix in COMPRESSED
    )
