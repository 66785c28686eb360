"""Reads query logs, once or as they grow, so that each statement is taken only once.

A bookmark holds a position and nothing of the log's text. What connections had set before it
(search paths, temporary tables, running statements) is recovered by parsing up to it again.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, takewhile
from pathlib import Path
from threading import Event
from typing import IO

import msgspec

from downriver.model.errors import InputError
from downriver.model.names import id_of
from downriver.model.times import EPOCH
from downriver.plugins.sources import (
    Bookmark,
    Idle,
    Notice,
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.dbt.targets import LoggedTargets
from downriver.sources.executions import Execution, StatementReader
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error, open_files
from downriver.sources.query_logs.formats import (
    MAX_ENTRY_BYTES,
    START,
    Entry,
    LogFormat,
    Parser,
    Position,
    advance,
    read_frames,
)
from downriver.sources.query_logs.log_files import (
    LogFile,
    RotatedError,
    Stamp,
    extent_of,
    format_of,
    holds,
    in_reading_order,
    open_log,
    stamp_of,
)
from downriver.sources.query_logs.mysql import SlowLog
from downriver.sources.query_logs.postgres_formats import CsvLog, JsonLog, StderrLog
from downriver.store.log import QUERY_LOG_BOOKMARKS

Opening = Generator[SourceItem, None, list[LogFile]]
Parsed = Iterable[Execution | Notice | Rejected]

POLL_SECONDS = 0.5
COMPRESSED = (".gz", ".zst")
ENTRIES_BETWEEN_STOPS = 5_000
NOT_UTF_8 = "what is not UTF-8 was read as \ufffd; if that is in a name, save the file as UTF-8"
OVERLAP_AT_ROTATION = timedelta(seconds=1)


@dataclass
class Server:
    """What is known of one server's connections. It passes from each log file to the next."""

    parser: Parser
    statements: StatementReader
    has_statements: bool = False

    def take(self, found: Parsed) -> Iterator[SourceItem]:
        for item in found:
            self.has_statements |= isinstance(item, Execution)
            yield from self.statements.read(item) if isinstance(item, Execution) else [item]

    def recall(self, found: Parsed) -> None:
        for item in found:
            if isinstance(item, Execution):
                self.has_statements = True
                self.statements.recall(item)


@dataclass
class Cursor:
    """How far one log has been read."""

    server: Server
    taken: Position
    """How far the log's statements have been given to intake, by this ingest or an earlier one."""
    parsed: Position = START
    inode: int | None = None
    was_stopped: bool = False

    def read(self, log: LogFile, stream: IO[bytes], stop: Event | None) -> Iterator[SourceItem]:
        """Read on through a log, whose stream must stand at `parsed`."""
        self.inode = log.stamp.inode if log.stamp else None
        for count, (content, end) in enumerate(read_frames(stream, self.parsed, log.format), 1):
            found = self._parse(content, end, f"{log.file.label}:{self.parsed.line}")
            if end.offset <= self.taken.offset:
                self.server.recall(found)
            else:
                if self.parsed.offset <= self.taken.offset:
                    # Whatever was unfinished at the bookmark was given before it was set.
                    self.server.recall(self.server.parser.unfinished())
                yield from self.server.take(found)
            self.parsed = end
            if stop and count % ENTRIES_BETWEEN_STOPS == 0 and stop.is_set():
                self.was_stopped = True
                break

    def pause(self) -> Iterator[SourceItem]:
        """Give the statements that are held back for their end, so that `taken` can move."""
        if self.parsed.offset > self.taken.offset:
            yield from self.server.take(self.server.parser.unfinished())
            self.taken = self.parsed
        else:
            self.server.recall(self.server.parser.unfinished())

    def _parse(self, content: bytes | None, end: Position, where: str) -> Parsed:
        if content is None:
            yield rejected(where, f"the entry is longer than {MAX_ENTRY_BYTES >> 20} MB")
            return
        is_amended = self.parsed.offset < self.taken.offset < end.offset
        text = content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
        # A server logs each database's text in that database's encoding, often only in values.
        if "\ufffd" in text:
            yield notice(where, NOT_UTF_8)
        try:
            yield from self.server.parser.feed(Entry(where, text, is_amended))
        except InputError as error:
            yield rejected(where, str(error))


class Progress(msgspec.Struct):
    position: Position
    stamp: Stamp | None
    """The file's, if it was read to its end."""


class LogReader:
    """Reads logs. A call raises `RotatedError` if a file moves under it, and may be repeated."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        names = id_of(options.namespace, options.default_database, options.default_schema)
        self._prefix = f"{QUERY_LOG_BOOKMARKS}{names} "
        self._progress = {
            key.removeprefix(self._prefix): msgspec.json.decode(value, type=Progress)
            for key, value in options.bookmarks(self._prefix).items()
        }
        self._cursors: dict[str, Cursor] = {}
        self._servers: dict[tuple[str, str], Server] = {}
        self._targets = LoggedTargets(options.settings.production_targets)
        self._was_stopped = False
        self.unreadable: dict[str, Rejected] = {}
        """By identity. A file that is cut short leaves this once the rest of it has come."""

    def knows(self, log: LogFile) -> bool:
        return log.identity in self._progress

    def read_all(self, logs: Sequence[LogFile]) -> Iterator[SourceItem]:
        """Read for the first time, passing over old files that have nothing new."""
        for _, series in groupby(in_reading_order(logs), key=lambda log: log.series):
            yield from self._read_series(list(series))

    def read_changed(self, logs: Sequence[LogFile]) -> Iterator[SourceItem]:
        for log in in_reading_order(logs):
            if not self._is_copy_under_way(log):
                yield from self._read(log)

    def _read_series(self, logs: Sequence[LogFile]) -> Iterator[SourceItem]:
        last, before = logs[-1], self._positions(logs)
        done = len(list(takewhile(self._is_done, logs)))
        # This source holds these logs too, whichever one read them.
        yield from map(self._bookmark, logs[:done])
        if done < len(logs) or self._options.follow:
            # The file before the first with news tells what its connections had set.
            for log in logs[max(min(done, len(logs) - 1) - 1, 0) :]:
                yield from self._read(log)
        if self._options.follow:
            return
        if self._positions(logs) == before:
            yield notice(last.file.label, "nothing new since the last ingest")
        elif not any(cursor.server.has_statements for cursor in self._cursors.values()):
            yield notice(last.file.label, f"no statements: {last.format.how_to_log_statements}")

    def _positions(self, logs: Sequence[LogFile]) -> list[Position]:
        return [self._progress[log.identity].position for log in logs if self.knows(log)]

    def _read(self, log: LogFile) -> Iterator[SourceItem]:
        options, label = self._options, log.file.label
        if self._was_stopped:
            return
        if not options.namespace and log.series not in self._servers:
            assumed = log.format.default_namespace
            yield notice(label, f"tables are placed in {assumed}: --namespace names the server")
        cursor = self._cursors.get(log.identity) or self._start(log)
        stamp = rotated = None
        try:
            if cursor.parsed != START and not self._can_go_on(cursor, log):
                cursor = self._start(log)
            with log.file.binary() as stream:
                _seek(stream, cursor.parsed)
                yield from self._marked(log, cursor.read(log, stream, options.follow))
                if stream.tell() > cursor.parsed.offset and not options.follow:
                    where = f"{label}:{cursor.parsed.line}"
                    yield notice(where, "the last entry is half-written, and waits for its end")
            self._was_stopped = cursor.was_stopped
            stamp = None if cursor.was_stopped else log.stamp
            self.unreadable.pop(log.identity, None)
        except READ_ERRORS as error:
            self.unreadable[log.identity] = rejected(label, describe_read_error(error))
        except RotatedError as error:
            rotated = error
        yield from self._marked(log, cursor.pause())
        self._progress[log.identity] = Progress(cursor.taken, stamp)
        yield self._bookmark(log)
        if rotated:
            raise rotated

    def _bookmark(self, log: LogFile) -> Bookmark:
        progress = msgspec.json.encode(self._progress[log.identity]).decode()
        return Bookmark(self._prefix + log.identity, progress)

    def _marked(self, log: LogFile, items: Iterator[SourceItem]) -> Iterator[SourceItem]:
        key = self._prefix + log.identity
        for item in items:
            if isinstance(item, SourceEvent):
                item = SourceEvent(item.where, item.event, bookmark=key)
            yield item

    def _start(self, log: LogFile) -> Cursor:
        taken = self._taken_from(log)
        server = self._servers.get(log.series)
        is_next = server and log.begins >= server.parser.latest - OVERLAP_AT_ROTATION
        if server is None or not is_next or log.identity in self._cursors:
            reader = StatementReader(
                log.format.name, log.format.dialect, self._targets.why_left_out
            )
            server = self._servers[log.series] = Server(log.format.parser(self._options), reader)
        cursor = self._cursors[log.identity] = Cursor(server, taken)
        return cursor

    def _taken_from(self, log: LogFile) -> Position:
        if not self.knows(log):
            return START
        position = self._progress[log.identity].position
        if holds(log, position):
            return position
        # A copy lacks what was written, and read by us, just before the log was truncated.
        is_short_copy = self._options.follow and extent_of(log).length < position.offset
        return position if is_short_copy else START

    def _can_go_on(self, cursor: Cursor, log: LogFile) -> bool:
        """Say whether the file holds what was parsed, and then a new entry or nothing."""
        if not _has_grown(cursor, log) and not holds(log, cursor.parsed):
            return False
        with log.file.binary() as stream:
            _seek(stream, cursor.parsed)
            line = stream.readline(MAX_ENTRY_BYTES)
        return not (line.endswith(b"\n") and log.format.continues(line))

    def _is_done(self, log: LogFile) -> bool:
        progress = self._progress.get(log.identity)
        return bool(progress and log.stamp and progress.stamp == log.stamp)

    def _is_copy_under_way(self, log: LogFile) -> bool:
        """Say whether rotation is still copying or compressing a known log into this file."""
        progress, cursor = self._progress.get(log.identity), self._cursors.get(log.identity)
        if progress is None or (cursor and _has_grown(cursor, log)):
            return False
        length, is_intact, _ = extent_of(log)
        offset = progress.position.offset
        return not is_intact or length < offset or (cursor is None and length == offset)


def _has_grown(cursor: Cursor, log: LogFile) -> bool:
    stamp = log.stamp
    return bool(stamp and stamp.inode == cursor.inode and stamp.size >= cursor.parsed.offset)


def _seek(stream: IO[bytes], position: Position) -> None:
    if stream.seekable():
        stream.seek(position.offset)
    else:
        advance(stream, position)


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
            yield notice(str(error), "was rotated meanwhile: ingest its folder to read on")
        yield from reader.unreadable.values()


class PostgresLogs(QueryLogs):
    formats: tuple[LogFormat, ...] = (JsonLog(), CsvLog(), StderrLog())


class MysqlSlowLogs(QueryLogs):
    formats: tuple[LogFormat, ...] = (SlowLog(),)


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
        formats = own_formats if file.folder else PostgresLogs.formats + MysqlSlowLogs.formats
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
    if file.folder is None and file.suffix == ".log" and not file.head:
        with suppress(*READ_ERRORS), file.binary() as stream:
            return not stream.read(1)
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
