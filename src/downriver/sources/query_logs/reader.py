"""Reads a set of log files so that each statement is taken once, however often it is met.

A bookmark holds a position and nothing of the log's text. What connections had set before it
(search paths, temporary tables, running statements) is recovered by parsing up to it again.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby, takewhile
from threading import Event
from typing import IO

import msgspec

from downriver.model.errors import InputError
from downriver.model.names import id_of
from downriver.plugins.sources import (
    Bookmark,
    Notice,
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    notice,
    rejected,
)
from downriver.sources.dbt.targets import LoggedTargets
from downriver.sources.executions import Execution, StatementReader
from downriver.sources.files import READ_ERRORS, describe_read_error
from downriver.sources.query_logs.formats import (
    MAX_ENTRY_BYTES,
    START,
    Defaults,
    Entry,
    Frame,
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
    holds,
    in_reading_order,
)
from downriver.store.log import QUERY_LOG_BOOKMARKS

ENTRIES_BETWEEN_STOPS = 5_000

NOT_UTF_8 = "what is not UTF-8 was read as \ufffd; if that is in a name, save the file as UTF-8"
OVERLAP_AT_ROTATION = timedelta(seconds=1)


@dataclass
class Server:
    """What is known of one server's connections. It passes from each log file to the next."""

    parser: Parser
    statements: StatementReader
    has_statements: bool = False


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
        for count, frame in enumerate(read_frames(stream, self.parsed, log.format), 1):
            if frame.end.offset <= self.taken.offset:
                self._recall(self._parse(frame, log.file.label))
            else:
                if self.parsed.offset <= self.taken.offset:
                    # Whatever was unfinished at the bookmark was given before it was set.
                    self._recall(self.server.parser.unfinished())
                yield from self._take(self._parse(frame, log.file.label))
            self.parsed = frame.end
            if stop and count % ENTRIES_BETWEEN_STOPS == 0 and stop.is_set():
                self.was_stopped = True
                break

    def pause(self) -> Iterator[SourceItem]:
        """Give the statements that are held back for their end, so that `taken` can move."""
        if self.parsed.offset > self.taken.offset:
            yield from self._take(self.server.parser.unfinished())
            self.taken = self.parsed
        else:
            self._recall(self.server.parser.unfinished())

    def _parse(self, frame: Frame, label: str) -> Iterator[Execution | Notice | Rejected]:
        where = f"{label}:{self.parsed.line}"
        if frame.content is None:
            yield rejected(where, f"the entry is longer than {MAX_ENTRY_BYTES >> 20} MB")
            return
        is_amended = self.parsed.offset < self.taken.offset < frame.end.offset
        text = frame.content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
        # A server logs each database's text in that database's encoding, often only in values.
        if "\ufffd" in text:
            yield notice(where, NOT_UTF_8)
        try:
            yield from self.server.parser.feed(Entry(where, text, is_amended))
        except InputError as error:
            yield rejected(where, str(error))

    def _take(self, found: Iterable[Execution | Notice | Rejected]) -> Iterator[SourceItem]:
        for item in found:
            if isinstance(item, Execution):
                self.server.has_statements = True
                yield from self.server.statements.read(item)
            else:
                yield item

    def _recall(self, found: Iterable[Execution | Notice | Rejected]) -> None:
        for item in found:
            if isinstance(item, Execution):
                self.server.has_statements = True
                self.server.statements.recall(item)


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
            yield (
                SourceEvent(item.where, item.event, bookmark=key)
                if isinstance(item, SourceEvent)
                else item
            )

    def _start(self, log: LogFile) -> Cursor:
        taken = self._taken_from(log)
        server = self._servers.get(log.series)
        is_next = server and log.begins >= server.parser.latest - OVERLAP_AT_ROTATION
        if server is None or not is_next or log.identity in self._cursors:
            server = self._servers[log.series] = self._new_server(log)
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

    def _new_server(self, log: LogFile) -> Server:
        options = self._options
        namespace = options.namespace or log.format.default_namespace
        defaults = Defaults(namespace, options.default_database, options.default_schema)
        statements = StatementReader(
            log.format.name, log.format.dialect, self._targets.why_left_out
        )
        return Server(log.format.parser(defaults), statements)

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
