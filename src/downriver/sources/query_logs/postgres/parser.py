"""Putting each connection's messages together into executions.

`log_statement` writes a query as it starts, and its duration or error follows in a message of its
own. `log_min_duration_statement` alone writes both at the end.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count

from downriver.sources.query_logs.clock import AMENDMENT, Clock
from downriver.sources.query_logs.formats import Defaults, Entry
from downriver.sources.query_logs.postgres.errors import describe_error
from downriver.sources.query_logs.postgres.queries import statements_of
from downriver.sources.query_logs.postgres.records import Record
from downriver.sources.query_logs.postgres.search_path import SearchPath
from downriver.sources.query_logs.postgres.times import read_time
from downriver.sources.source import Notice, notice
from downriver.sources.statements import Execution
from downriver.sql import analysis_of

MOST_CONNECTIONS = 10_000
FAILURES = ("ERROR", "FATAL", "PANIC")
MESSAGE = re.compile(
    r"(?:duration: (?P<milliseconds>\d{1,15}(?:\.\d+)?) ms(?: +|\s*\Z))?"
    r"(?:(?P<stage>parse|bind|execute fetch from) |(?P<runs>statement|execute [^\n]*?): |\Z)"
)
BEGINS_OR_ENDS = ("connection authorized: ", "disconnection: ", "unexpected EOF on client")
LOGIN = re.compile(r"connection authorized: user=(\S+) database=(\S+)")
NO_DATABASE = "the log names no database: put %u@%d in log_line_prefix, or give --default-database"


@dataclass(slots=True)
class _Running:
    query: str
    executions: list[Execution]
    path_before: SearchPath
    is_given: bool = False


@dataclass(slots=True)
class _Session:
    serial: int
    """Process ids are used again, and a new session must not inherit temporary tables."""
    user: str | None
    database: str | None
    path: SearchPath = field(default_factory=SearchPath)
    running: _Running | None = None
    latest: Execution | None = None

    def move_on(self) -> list[Execution]:
        """Nothing more will be said of the running query."""
        running, self.running = self.running, None
        return running.executions if running and not running.is_given else []

    def implied(self, sql: str, error: str | None = None) -> list[Execution]:
        """Gives what the server did to the transaction, where it logs no statement for that."""
        return [replace(self.latest, sql=sql, error=error)] if self.latest else []


class PostgresParser:
    def __init__(self, read_record: Callable[[str], Record | None], defaults: Defaults) -> None:
        self._read_record = read_record
        self._defaults = defaults
        self._clock = Clock()
        self._sessions: dict[str, _Session] = {}
        self._serials = count()
        self._names_databases = False
        self._doubts: list[str] = []
        self._offset: timedelta | None = None

    @property
    def latest(self) -> datetime:
        return self._clock.latest

    def feed(self, entry: Entry) -> Iterator[Execution | Notice]:
        record = self._read_record(entry.text)
        if record is None:
            return
        if self._offset is None:
            self._time_of(record)
        self._names_databases |= bool(record.database)
        if self._names_databases and not record.database and record.severity in FAILURES:
            # A parallel worker, which has no client, repeats the error of its leader.
            return
        if record.severity == "LOG" and (message := MESSAGE.match(record.message)):
            yield from self._enter(record)
            yield from self._progress(entry, record, message)
        elif record.severity in FAILURES and record.statement:
            yield from self._enter(record)
            yield from self._failure(entry, record)
        elif record.severity == "FATAL" or record.message.startswith(BEGINS_OR_ENDS):
            yield from self._close(record.connection)
            if login := LOGIN.match(record.message):
                yield from self._enter(record._replace(user=login[1], database=login[2]))
        while self._doubts:
            yield notice(entry.where, self._doubts.pop())

    def unfinished(self) -> Iterator[Execution]:
        for session in self._sessions.values():
            if session.running and not session.running.is_given:
                session.running.is_given = True
                yield from session.running.executions

    def _progress(self, entry: Entry, record: Record, found: re.Match[str]) -> Iterator[Execution]:
        session = self._sessions[record.connection]
        seconds = float(f"{found['milliseconds']}e-3") if found["milliseconds"] else None
        if seconds is not None and not found["runs"] and not found["stage"]:
            yield from self._end(record, seconds=seconds)
            return
        yield from session.move_on()
        if found["runs"]:
            running = self._start(entry, record, record.message[found.end() :])
            if seconds is not None:
                _share_duration(running.executions, seconds)
                yield from session.move_on()

    def _failure(self, entry: Entry, record: Record) -> Iterator[Execution]:
        session = self._sessions[record.connection]
        if not session.running or session.running.query.strip() != record.statement.strip():
            yield from session.move_on()
            # What the server could not parse never ran, and is no fault of the log.
            if record.message.startswith(("syntax error at", "unterminated ")):
                yield from session.implied("SELECT 1", error="syntax error")
                return
            self._start(entry, record._replace(detail=""), record.statement)
        yield from self._end(record, error=describe_error(record))

    def _start(self, entry: Entry, record: Record, query: str) -> _Running:
        session, defaults = self._sessions[record.connection], self._defaults
        stamp = self._time_of(record)
        database = session.database or defaults.database
        if database is None:
            self._doubts.append(NO_DATABASE)
        running = session.running = _Running(query, [], session.path)
        statements, binds = statements_of(query, record.detail)
        for sql in statements:
            time = self._clock.tick(stamp)
            execution = Execution(
                where=entry.where,
                key=f"{defaults.namespace} {record.connection} {time}",
                sql=sql,
                namespace=defaults.namespace,
                ended=time + AMENDMENT if entry.is_amended else time,
                database=database,
                schema=next(iter(session.path.schemas), defaults.schema or "public"),
                user=record.user or session.user,
                connection=str(session.serial),
                binds=binds,
                search_path=session.path.schemas,
                shows_transactions=True,
            )
            running.executions.append(execution)
            session.latest = execution
            session.path = session.path.after(sql)
        return running

    def _end(
        self, record: Record, seconds: float | None = None, error: str | None = None
    ) -> list[Execution]:
        session = self._sessions[record.connection]
        running, session.running = session.running, None
        if running is None:
            return []
        stamp = self._time_of(record)
        ended = [
            replace(execution, ended=self._clock.tick(stamp), error=error)
            for execution in running.executions
        ]
        if error:
            session.path = running.path_before
        if seconds is not None:
            _share_duration(ended, seconds)
        return ended

    def _time_of(self, record: Record) -> datetime:
        time = read_time(record.time, self._offset)
        self._offset = time.utcoffset()
        return time.astimezone(UTC)

    def _enter(self, record: Record) -> list[Execution]:
        """Make the record's session the latest, giving what was running in any that it ousts."""
        session = self._sessions.pop(record.connection, None)
        ousted = []
        if session and record.database and record.database != session.database:
            ousted, session = session.move_on(), None
        if len(self._sessions) >= MOST_CONNECTIONS:
            ousted += self._sessions.pop(next(iter(self._sessions))).move_on()
        self._sessions[record.connection] = session or _Session(
            next(self._serials), record.user, record.database
        )
        return ousted

    def _close(self, connection: str) -> list[Execution]:
        session = self._sessions.pop(connection, None)
        return session.move_on() + session.implied("ROLLBACK") if session else []


def _share_duration(executions: list[Execution], seconds: float) -> None:
    """A query of several statements has one duration: it counts if only one of them did work."""
    if len(executions) > 1:
        executions = [one for one in executions if analysis_of(one.sql, "postgres").kind != "other"]
    if len(executions) == 1:
        executions[0].seconds = seconds
