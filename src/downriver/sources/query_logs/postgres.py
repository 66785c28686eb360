"""Assembles each PostgreSQL connection's log messages into executions.

`log_statement` writes a query as it starts, and its duration or error follows in a message of its
own. `log_min_duration_statement` alone writes both at the end.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, timezone
from functools import cache, lru_cache
from itertools import count
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo, available_timezones

from downriver.model.errors import InputError
from downriver.plugins.sources import Notice, ReadOptions, notice
from downriver.redaction import REMOVED
from downriver.sources.executions import COMMENTS, MAX_CONNECTIONS, Execution
from downriver.sources.query_logs.formats import AMENDMENT, Entry, LogFormat, Parser, bounded
from downriver.sql import analysis_of, split_statements

_NAMED = r'\b(?:column|constraint|database|index|relation|role|schema|table|type|view) "[^"\n]*"'
BEFORE_ANY_VALUE = re.compile(rf"""(?:{_NAMED}|[^\W\d]\w*|[ ,.\-]|\((?=[a-z])|\))*+""")
PLACE = re.compile(r" at character \d+\Z")

_QUOTED = r"'((?:[^']++|'')*+)'"
PARAMETER = re.compile(rf"\$(\d+) = (?:{_QUOTED}|NULL)")
EXECUTE = re.compile(r'\s*execute\s+("[^"]+"|\w+)\s*(?:\((.*)\))?', re.I | re.S)
PREPARE = re.compile(r'\s*prepare\s+("[^"]+"|\w+).*?[\s)]as\s+(.*)', re.I | re.S)
ARGUMENT = re.compile(rf"\s*(?:{_QUOTED}|(-?[\d.]+))\s*(?:,|\Z)")
Binds = dict[str, str | None]

CHANGE = re.compile(
    rf"""{COMMENTS}(?:
        set\s+(?:session\s+|(?P<local>local\s+))?(?:"?search_path"?\s*(?:to\b|=)|schema\b)(?P<path>.*)
      | select\s+(?:pg_catalog\.)?set_config\(\s*'search_path'\s*,\s*'(?P<config>[^']*)'\s*,
            \s*(?P<config_local>true)?
      | (?P<reset>reset\s+(?:search_path|all)|discard\s+all)\b
      | (?P<end>commit|end|abort|rollback(?!\s+to\b))\b
    )""",
    re.I | re.S | re.X,
)
NAME = re.compile(r""""([^"]*)"|'([^']*)'|([\w$]+)""")
COMMENT = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
NOT_A_USERS_SCHEMA = {"", "$user", "default", "pg_catalog", "pg_temp"}

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? (?:[A-Z][A-Za-z]{1,4}|[+-]\d\d(?:\d\d)?)"
UNIX_TIME = r"(?<![\w.])\d{10}\.\d{3}(?![\w.])"
OFFSET = re.compile(r"([+-])(\d\d)(\d\d)?")
SEASONAL_SHIFT = timedelta(hours=1)

FAILURES = ("ERROR", "FATAL", "PANIC")
MESSAGE = re.compile(
    r"(?:duration: (?P<milliseconds>\d{1,15}(?:\.\d+)?) ms(?: +|\s*\Z))?"
    r"(?:(?P<stage>parse|bind|execute fetch from) |(?P<runs>statement|execute [^\n]*?): |\Z)"
)
BEGINS_OR_ENDS = ("connection authorized: ", "disconnection: ", "unexpected EOF on client")
LOGIN = re.compile(r"connection authorized: user=(\S+) database=(\S+)")
NO_DATABASE = "the log names no database: put %u@%d in log_line_prefix, or give --default-database"


class Record(NamedTuple):
    """One message of the server, whichever format it was written in."""

    time: str
    connection: str
    user: str | None
    database: str | None
    severity: str
    message: str
    detail: str = ""
    context: str = ""
    statement: str = ""
    """The statement that an error is about."""


class SearchPath(NamedTuple):
    """The users' schemas in the path, or none for the server's default."""

    session: tuple[str, ...] = ()
    transaction: tuple[str, ...] = ()

    @property
    def schemas(self) -> tuple[str, ...]:
        return self.transaction or self.session

    def after(self, sql: str) -> "SearchPath":
        change = CHANGE.match(sql)
        if change is None:
            return self
        if change["end"]:
            return SearchPath(self.session)
        schemas = _schemas(change["path"] or change["config"] or "")
        is_local = change["local"] or change["config_local"]
        return SearchPath(self.session, schemas) if is_local else SearchPath(schemas)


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

    def finish(self) -> list[Execution]:
        """Forget the running query, and return its statements if they were not yet given."""
        running, self.running = self.running, None
        return running.executions if running and not running.is_given else []

    def implied(self, sql: str, error: str | None = None) -> list[Execution]:
        """Return what the server did to the transaction, where it logs no statement for that."""
        return [replace(self.latest, sql=sql, error=error)] if self.latest else []


class RecordFormat(LogFormat, Protocol):
    def record(self, text: str) -> Record | None:
        """Parse an entry, or give None if it is not the server's. Raises `InputError`."""


class PostgresParser(Parser):
    def __init__(self, log_format: RecordFormat, options: ReadOptions) -> None:
        super().__init__(log_format, options)
        self._read_record = log_format.record
        self._sessions: dict[str, _Session] = {}
        self._serials = count()
        self._names_databases = False
        self._notices: list[str] = []
        self._offset: timedelta | None = None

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
        while self._notices:
            yield notice(entry.where, self._notices.pop())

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
        yield from session.finish()
        if found["runs"]:
            running = self._start(entry, record, record.message[found.end() :])
            if seconds is not None:
                _share_duration(running.executions, seconds)
                yield from session.finish()

    def _failure(self, entry: Entry, record: Record) -> Iterator[Execution]:
        session = self._sessions[record.connection]
        if not session.running or session.running.query.strip() != record.statement.strip():
            yield from session.finish()
            # What the server could not parse never ran, and is no fault of the log.
            if record.message.startswith(("syntax error at", "unterminated ")):
                yield from session.implied("SELECT 1", error="syntax error")
                return
            self._start(entry, record._replace(detail=""), record.statement)
        yield from self._end(record, error=_describe_error(record))

    def _start(self, entry: Entry, record: Record, query: str) -> _Running:
        session = self._sessions[record.connection]
        stamp = self._time_of(record)
        database = session.database or self.options.default_database
        if database is None:
            self._notices.append(NO_DATABASE)
        running = session.running = _Running(query, [], session.path)
        statements, binds = _statements_of(query, record.detail)
        for sql in statements:
            time = self.tick(stamp)
            execution = Execution(
                where=entry.where,
                key=f"{self.namespace} {record.connection} {time}",
                sql=sql,
                namespace=self.namespace,
                ended=time + AMENDMENT if entry.is_amended else time,
                database=database,
                schema=next(iter(session.path.schemas), self.options.default_schema or "public"),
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
        ended = [replace(one, ended=self.tick(stamp), error=error) for one in running.executions]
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
            ousted, session = session.finish(), None
        if len(self._sessions) >= MAX_CONNECTIONS:
            ousted += self._sessions.pop(next(iter(self._sessions))).finish()
        session = session or _Session(next(self._serials), record.user, record.database)
        self._sessions[record.connection] = session
        return ousted

    def _close(self, connection: str) -> list[Execution]:
        session = self._sessions.pop(connection, None)
        return session.finish() + session.implied("ROLLBACK") if session else []


def read_time(text: str, earlier: timedelta | None = None) -> datetime:
    """Parse a time in its own zone. `earlier` is the offset of the log's earlier entries.

    Raises `InputError` rather than guess a zone, which could be half a day out.
    """
    clock, _, abbreviation = text.rpartition(" ")
    try:
        if not clock:
            return datetime.fromtimestamp(float(text), UTC)
        local = datetime.fromisoformat(clock)
        moment = local.replace(tzinfo=_zone(abbreviation, local.year, earlier))
        # Fails at the calendar's ends.
        moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise InputError("the entry's time is not a valid time") from None
    return moment


def _describe_error(record: Record) -> str:
    """Cut an error's message at its first quote, colon or number that is no object's name."""
    if record.context.partition("\n")[0].endswith((" at RAISE", " at ASSERT")):
        return "raised by a routine"
    message = PLACE.sub("", record.message)
    harmless = BEFORE_ANY_VALUE.match(message)
    kept = harmless[0] if harmless else ""
    return kept if kept and kept == message else f"{kept.rstrip()} {REMOVED}".lstrip()


def _statements_of(query: str, detail: str) -> tuple[list[str], Binds]:
    """Split a query into statements and binds. EXECUTE counts as what was prepared."""
    label, _, rest = detail.partition(": ")
    statements = [sql for sql in _split(query) if not PREPARE.match(sql)]
    if label.lower() == "parameters":
        found = PARAMETER.finditer(rest)
        return statements, {one[1]: one[2] and one[2].replace("''", "'") for one in found}
    if label.lower() == "prepare" and (execute := EXECUTE.match(query)):
        for prepared in filter(None, map(PREPARE.match, _split(rest))):
            if prepared[1].lower() == execute[1].lower():
                return [prepared[2], *statements[1:]], _arguments(execute[2] or "")
    return statements, {}


def _split(query: str) -> list[str]:
    trimmed = bounded(query, "postgres").strip().rstrip(";")
    if ";" not in trimmed:
        return [trimmed] if trimmed else []
    return [statement.text for statement in split_statements(trimmed, "postgres")]


def _arguments(text: str) -> Binds:
    """Read EXECUTE's arguments, as far as they are plain literals."""
    binds: Binds = {}
    position = 0
    while found := ARGUMENT.match(text, position):
        binds[str(len(binds) + 1)] = found[2] or found[1].replace("''", "'")
        position = found.end()
    return binds


def _schemas(path: str) -> tuple[str, ...]:
    found = NAME.findall(COMMENT.sub(" ", path))
    names = (quoted or text or bare.lower() for quoted, text, bare in found)
    return tuple(dict.fromkeys(name for name in names if name not in NOT_A_USERS_SCHEMA))


@lru_cache(maxsize=256)
def _zone(abbreviation: str, year: int, earlier: timedelta | None) -> timezone:
    if abbreviation in ("UTC", "GMT"):
        return UTC
    if numeric := OFFSET.fullmatch(abbreviation):
        offset = timedelta(hours=int(numeric[2]), minutes=int(numeric[3] or 0))
        return timezone(-offset if numeric[1] == "-" else offset)
    if own := _offsets(abbreviation, year, [None]):
        return timezone(own[0])
    meanings = sorted(set(_offsets(abbreviation, year, _all_zones())))
    if not meanings:
        raise InputError(f"unknown time zone {abbreviation[:10]}: set TZ to the server's zone")
    if earlier is not None:
        meanings = [one for one in meanings if abs(one - earlier) <= SEASONAL_SHIFT] or meanings
    if len(meanings) == 1:
        return timezone(meanings[0])
    raise InputError(
        f"{abbreviation} may be {' or '.join(str(timezone(one)) for one in meanings)}: "
        "set TZ to the server's zone, such as TZ=America/Chicago"
    )


def _offsets(abbreviation: str, year: int, zones: list[ZoneInfo | None]) -> list[timedelta]:
    """List an abbreviation's offset in each zone that has it. None is this machine's zone."""
    seasons = [datetime(year, month, 15, tzinfo=UTC) for month in (1, 7)]
    moments = (season.astimezone(zone) for zone in zones for season in seasons)
    return [at.utcoffset() or timedelta() for at in moments if at.tzname() == abbreviation]


@cache
def _all_zones() -> list[ZoneInfo | None]:
    return [ZoneInfo(name) for name in available_timezones()]


def _share_duration(executions: list[Execution], seconds: float) -> None:
    """Give a query's one duration to its statement, if only one of them did any work."""
    if len(executions) > 1:
        executions = [one for one in executions if analysis_of(one.sql, "postgres").kind != "other"]
    if len(executions) == 1:
        executions[0].seconds = seconds
