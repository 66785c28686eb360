"""Reads the entries of PostgreSQL's three log formats as records."""

import csv
import re
from datetime import UTC
from functools import lru_cache
from operator import itemgetter

import msgspec

from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions
from downriver.sources.query_logs.formats import MAX_ENTRY_BYTES, Beginning
from downriver.sources.query_logs.postgres import (
    TIME,
    UNIX_TIME,
    PostgresParser,
    Record,
    RecordFormat,
    read_time,
)

MIN_COLUMNS = 22
RECORD_COLUMNS = itemgetter(0, 5, 1, 2, 11, 13, 14, 18, 19)
# It ends in an odd run of quotes, which cannot occur inside a quoted statement.
_FIRST_LINE = rf'"?(?P<time>{TIME})"?,.{{0,999}}?,"?[A-Z]+\d?"?,"?[\dA-Z]{{5}}"?,(?!(?:"")++[^"])'
ENTRY_START = re.compile(_FIRST_LINE.encode())

_NAME = r"[^\s,;:=@/\[\]()<>{}|]+"
CONNECTIONS = (
    re.compile(r"(?<![\w.])([\da-f]{8}\.[\da-f]{1,8})(?![\w.])"),
    re.compile(r"\b(?:pid|proc|process)[=:] *(\d+)"),
    re.compile(r"\[ *(\d+) *[\]:/]|\[(\d+)-\d+\]"),
    re.compile(r"(?<![^\s:|<,])(\d+)(?![^\s:|>,])"),
)
USER = re.compile(rf"\b(?:user|usr|username|u)=((?:{_NAME}@)?{_NAME})")
DATABASE = re.compile(rf"\b(?:db|database|dbname|d)=({_NAME})")
USER_AT_DATABASE = re.compile(rf"((?:{_NAME}@)?{_NAME})\]? *@ *\[?({_NAME})")

MAX_PREFIX = 500
_SEVERITIES = r"LOG|ERROR|FATAL|PANIC|WARNING|NOTICE|INFO|DEBUG"
_ATTACHMENTS = r"DETAIL|HINT|QUERY|CONTEXT|LOCATION|STATEMENT|BACKTRACE"
# With log_error_verbosity = verbose, a message begins with its SQLSTATE.
LABEL = re.compile(rf"({_SEVERITIES}):  (?:[\dA-Z]{{5}}: )?|({_ATTACHMENTS}):  ")
ANY_LABEL = re.compile(rf"(?:{_SEVERITIES}):  |({_ATTACHMENTS}):  ".encode())
TIMES = re.compile(f"({TIME}|{UNIX_TIME})")
NEW_PART = re.compile(r"\n(?=\S)")
UNDATED_STATEMENT = re.compile(r'^[^\n"]{0,200}?LOG:  (?:statement: |duration: \d)', re.M)
SYSLOG = re.compile(r"^.{0,100}?\w\[\d+\]: \[\d+(?:-\d+)?\] ", re.M)
# What Docker Compose, `logs --timestamps` and journalctl put before every line.
_COLLECTORS = (
    r"[\w.-]{1,200}+ ++\| ",
    r"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]{5}) ",
    r"[A-Z][a-z]{2} [ \d]\d [\d:]{8} \S++ [\w.@-]++\[\d++\]: ",
)
_COLLECTED = f"(?:{'|'.join(_COLLECTORS)}){{1,2}}"
# journalctl prints a tab as eight spaces.
COLLECTED = re.compile(rf"^{_COLLECTED}(\t| {{8}})?", re.M)
COLLECTED_CONTINUATION = re.compile(rf"{_COLLECTED}(?:\t| {{8}})".encode())


class _Line(msgspec.Struct):
    """A line of jsonlog: the fields of a `Record` in their order, and the process."""

    timestamp: str
    session_id: str = ""
    user: str | None = None
    dbname: str | None = None
    error_severity: str = ""
    message: str = ""
    detail: str = ""
    context: str = ""
    statement: str = ""
    pid: int = 0


class PostgresFormat(RecordFormat):
    dialect = "postgres"
    default_namespace = "postgres://localhost:5432"
    how_to_log_statements = "set log_min_duration_statement = 0 and lc_messages = 'C'"
    first_line: re.Pattern[str]
    """Matches an entry's first line, with its `time`."""

    def recognises(self, head: str) -> bool:
        return bool(self.first_line.search(head))

    def beginning(self, head: str) -> Beginning | None:
        first = self.first_line.search(head)
        if first is None:
            return None
        line_end = head.find("\n", first.end())
        text = head[: first.end() + 1_000 if line_end < 0 else min(line_end, first.end() + 1_000)]
        return Beginning(read_time(first["time"]).astimezone(UTC), text)

    def parser(self, options: ReadOptions) -> PostgresParser:
        return PostgresParser(self, options)


class CsvLog(PostgresFormat):
    """`log_destination = csvlog`. Newer servers only add columns at the end."""

    name = "postgres-csvlog"
    first_line = re.compile(f"^{_FIRST_LINE}", re.M)

    def continues(self, line: bytes) -> bool:
        return not ENTRY_START.match(line)

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        return lines.count(b'"') % 2 == 0

    def record(self, text: str) -> Record | None:
        if len(text) > csv.field_size_limit():
            csv.field_size_limit(MAX_ENTRY_BYTES)
        try:
            rows = list(csv.reader(text.rstrip().splitlines(keepends=True), strict=True))
        except csv.Error as error:
            raise InputError(f"not a csvlog entry: {error}") from None
        if not rows or rows[0][:1] == ["log_time"]:
            return None
        if len(rows) > 1 or len(rows[0]) < MIN_COLUMNS:
            raise InputError("not a csvlog entry: it is cut short, or runs into other text")
        return Record(*RECORD_COLUMNS(rows[0]))


class JsonLog(PostgresFormat):
    """`log_destination = jsonlog`: one object a line."""

    name = "postgres-jsonlog"
    first_line = re.compile(
        rf'^\{{(?=.{{0,2000}}?"error_severity": ?")(?=.*?"timestamp": ?"(?P<time>{TIME})")', re.M
    )

    def continues(self, line: bytes) -> bool:
        return False

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        return True

    def record(self, text: str) -> Record | None:
        if not text.strip():
            return None
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"not a jsonlog entry: {error}") from None
        line.session_id = line.session_id or str(line.pid)
        return Record(*msgspec.structs.astuple(line)[:-1])


class StderrLog(PostgresFormat):
    """`log_destination = stderr`: a prefixed line for each part, continued by tabs."""

    name = "postgres-stderr"
    first_line = re.compile(
        rf'^(?!\s)[^\n"]{{0,200}}?(?P<time>{TIME}|{UNIX_TIME})[^\n"]{{0,300}}?(?:{_SEVERITIES}):  ',
        re.M,
    )

    def recognises(self, head: str) -> bool:
        # An export or an event may quote a log in one of its values.
        is_labelled = ":  " in head and not head.lstrip().startswith(("{", "[{", "[\n"))
        return is_labelled and bool(self.first_line.search(head) or UNDATED_STATEMENT.search(head))

    def beginning(self, head: str) -> Beginning | None:
        if SYSLOG.match(head):
            raise InputError("syslog splits statements: add csvlog or jsonlog to log_destination")
        beginning = super().beginning(head)
        if beginning is None:
            raise InputError("the log has no times: put %m in log_line_prefix")
        return beginning

    def continues(self, line: bytes) -> bool:
        if (line[:1].isspace() and not line.startswith(b" ")) or COLLECTED_CONTINUATION.match(line):
            return True
        label = ANY_LABEL.search(line, 0, MAX_PREFIX)
        return bool(label[1]) if label else line.startswith(b" ")

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        return not self.continues(half_line)

    def record(self, text: str) -> Record | None:
        if COLLECTED.match(text):
            text = COLLECTED.sub(lambda prefix: "\t" if prefix[1] else "", text)
        first, *others = NEW_PART.split(text.rstrip("\n"))
        label = LABEL.search(first, 0, MAX_PREFIX)
        if label is None or label[1] is None or first.startswith("\t"):
            return None
        pieces = TIMES.split(first[: label.start()])
        if len(pieces) == 1:
            raise InputError("the entry has no time: put %m in log_line_prefix")
        # The prefix may also hold when the session began, which never has milliseconds.
        times = pieces[1::2]
        time = next((time for time in times if "." in time), None) or max(times)
        attached = {
            found[2]: _unfolded(part[found.end() :])
            for part in others
            if (found := LABEL.search(part, 0, MAX_PREFIX))
        }
        detail, context, statement = (
            attached.get(k, "") for k in ("DETAIL", "CONTEXT", "STATEMENT")
        )
        sender, message = _read_prefix(" ".join(pieces[::2])), _unfolded(first[label.end() :])
        return Record(time, *sender, label[1], message, detail, context, statement)


@lru_cache(maxsize=4_096)
def _read_prefix(prefix: str) -> tuple[str, str | None, str | None]:
    """Find the connection, user and database in any usual `log_line_prefix`, less its times."""
    prefix = prefix.replace("[unknown]", "|")
    found = next(filter(None, (pattern.search(prefix) for pattern in CONNECTIONS)), None)
    connection = "".join(found.groups("")) if found else ""
    user, database = USER.search(prefix), DATABASE.search(prefix)
    if not (user or database) and (both := USER_AT_DATABASE.search(prefix)):
        return connection, both[1], both[2]
    return connection, user[1] if user else None, database[1] if database else None


def _unfolded(text: str) -> str:
    return text.replace("\n\t", "\n")
