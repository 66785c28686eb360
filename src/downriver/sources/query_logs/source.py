"""The query logs that `ingest` reads, once or as they grow."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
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

# MERGED sources.query_logs.watching
# Finding the files that have changed in followed folders, and beside followed files.


class Watch:
    def __init__(self, files: Sequence[InputFile]) -> None:
        self._folders = {file.folder for file in files if file.folder}
        self._named = {file.path for file in files if file.path and not file.folder}
        self._stamps: dict[Path, Stamp | None] = {}
        self._due: set[Path | None] = set()

    def __bool__(self) -> bool:
        return bool(self._folders or self._named)

    def changed(self) -> list[InputFile]:
        """Since the last call. The first gives every file."""
        files = self._listing()
        stamps = {path: stamp_of(path) for path in files}
        # A listing misses a file that is renamed while it is being made.
        while stamps != self._stamps and (again := self._listing()).keys() != files.keys():
            files, stamps = again, {path: stamp_of(path) for path in again}
        before, self._stamps = self._stamps, stamps
        due, self._due = self._due, set()
        return [
            file for path, file in files.items() if path in due or before.get(path) != stamps[path]
        ]

    def look_again(self, files: Iterable[InputFile]) -> None:
        """Have the next call give these too."""
        self._due |= {file.path for file in files}

    def is_asked_for(self, file: InputFile) -> bool:
        """As opposed to lying beside a followed file, where rotation may have put it."""
        return bool(file.folder) or file.path in self._named

    def _listing(self) -> dict[Path, InputFile]:
        return {file.path: file for file in self._files() if file.path}

    def _files(self) -> Iterator[InputFile]:
        for path in self._named:
            with suppress(OSError):
                yield from (InputFile(str(near), near) for near in self._with_rotated(path))
        for folder in self._folders:
            with suppress(InputError):
                yield from open_files(str(folder))

    def _with_rotated(self, path: Path) -> Iterator[Path]:
        stamp = self._stamps.get(path)
        for near in path.parent.iterdir():
            is_renamed = stamp and (its := stamp_of(near)) and its.inode == stamp.inode
            if (near.name.startswith(path.name) or is_renamed) and near.is_file():
                yield near


# MERGED sources.query_logs.following
# Reading logs as they grow, in rounds. A round that rotation disturbs is begun again.

POLL_SECONDS = 0.5

Opening = Generator[SourceItem, None, list[LogFile]]


class Follower:
    def __init__(
        self, reader: LogReader, watch: Watch, open_logs: Callable[[Sequence[InputFile]], Opening]
    ) -> None:
        self._reader = reader
        self._watch = watch
        self._open = open_logs
        self._met: set[str] = set()
        self._since: datetime | None = None
        """Rotated files matter from the first that we have read; older ones were not asked for."""

    def follow(self, piped: Sequence[InputFile], stop: Event) -> Iterator[SourceItem]:
        given = yield from self._open(piped)
        yield from self._round(lambda logs: self._read_first([*given, *logs]))
        is_last_round = False
        while not is_last_round:
            yield Idle()
            is_last_round = stop.wait(POLL_SECONDS)
            yield from self._round(lambda logs: self._reader.read_changed(self._wanted(logs)))

    def _read_first(self, logs: Sequence[LogFile]) -> Iterator[SourceItem]:
        starts = [log.begins for log in logs if self._is_asked_for(log) or self._reader.knows(log)]
        after_all = max((log.begins for log in logs), default=EPOCH) + datetime.resolution
        self._since = min([*starts, self._since or after_all])
        return self._reader.read_all(self._wanted(logs))

    def _wanted(self, logs: Sequence[LogFile]) -> list[LogFile]:
        since = self._since or EPOCH
        return [log for log in logs if self._is_asked_for(log) or log.begins >= since]

    def _is_asked_for(self, log: LogFile) -> bool:
        return log.file.path is None or self._watch.is_asked_for(log.file)

    def _round(self, read: Callable[[list[LogFile]], Iterator[SourceItem]]) -> Iterator[SourceItem]:
        while True:
            files: list[InputFile] = []
            try:
                logs = yield from self._changed_logs(files)
                yield from read(logs)
            except RotatedError:
                self._watch.look_again(files)
            else:
                return

    def _changed_logs(self, looked_at: list[InputFile]) -> Opening:
        """A new log means that the one before it has ended, maybe since we looked: look again."""
        logs: dict[str, LogFile] = {}
        while True:
            files = self._watch.changed()
            looked_at += files
            found = yield from self._open(files)
            logs |= {log.file.label: log for log in found}
            new = {log.identity for log in found} - self._met
            if not new:
                return list(logs.values())
            self._met |= new


# MERGED sources.query_logs.sources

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
        if options.follow and (watch := Watch(files)):
            piped = [file for file in files if file.path is None]
            yield from Follower(reader, watch, self._open).follow(piped, options.follow)
        else:
            yield from self._read_once(reader, files)
        yield from reader.unreadable.values()

    def _read_once(self, reader: LogReader, files: Sequence[InputFile]) -> Iterator[SourceItem]:
        try:
            logs = yield from self._open(files)
            if not logs and not any(file.head.strip() for file in files):
                yield notice(files[0].label, "empty")
            yield from reader.read_all(logs)
        except RotatedError as error:
            yield notice(error.label, "was rotated meanwhile: ingest its folder to read on")

    def _open(self, files: Sequence[InputFile]) -> Generator[SourceItem, None, list[LogFile]]:
        logs = []
        for file in files:
            # A file that was named while still empty may turn out to be any server's.
            formats = self.formats if file.folder else POSTGRES_FORMATS + MYSQL_FORMATS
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


class PostgresLogs(QueryLogs):
    formats = POSTGRES_FORMATS


class MysqlSlowLogs(QueryLogs):
    formats = MYSQL_FORMATS


def _is_fresh_log(file: InputFile) -> bool:
    """Rotation leaves an empty file, which must still be possible to follow."""
    if file.folder or file.suffix != ".log" or file.head:
        return False
    try:
        with file.binary() as stream:
            return not stream.read(1)
    except READ_ERRORS:
        return False


def _is_being_compressed(file: InputFile, formats: Sequence[LogFormat]) -> bool:
    """Too little of the compressed file is there yet, or the plain one has just been deleted."""
    if file.path is None or file.folder is None or "\n" in file.head:
        return False
    if file.path.suffix in COMPRESSED:
        plain = file.path.with_suffix("")
        return format_of(InputFile(str(plain), plain), formats) is not None
    return stamp_of(file.path) is None and any(
        stamp_of(Path(f"{file.path}{suffix}")) for suffix in COMPRESSED
    )
