"""Reads the slow query log of MySQL, MariaDB and Percona Server."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from downriver.model.errors import InputError
from downriver.model.times import EPOCH, parse_time
from downriver.plugins.sources import Notice, ReadOptions, notice
from downriver.sources.executions import Execution
from downriver.sources.query_logs.formats import AMENDMENT, TICK, Beginning, Entry, Parser, bounded
from downriver.sql import analysis_of
from downriver.sql.text.lexer import UNCLOSED_QUOTE

_BANNER = r"[^\n]{1,300}, Version: [^\n]{1,300} started with:\s*$"
_USER = r"# User@Host: [^\n\[]{0,200}\[([^\n\]]{0,200})\] @ "
RECOGNISED = re.compile(rf"\A{_BANNER}|^{_USER}(?:.*\n){{1,4}}# Query_time: ", re.M)
ENTRY_START = re.compile(
    rf"# Time: \d{{4}}[-\d][-\d :.TZ+]+\r?$|{_USER}|{_BANNER}".encode(),
)
USER = re.compile(_USER)
TIMESTAMP = re.compile(r"^SET (?:\w+=\d+,)*timestamp=(\d{1,10}(?:\.\d+)?);[ \r]*\n", re.M)
FIELD = re.compile(
    r" (Id|Thread_id|Query_time|Rows_sent|Rows_examined|Rows_affected|Errno|Last_errno):"
    r" +(\d{1,20}(?:\.\d+)?)"
)
SCHEMA = re.compile(r" Schema: (.*?) {1,2}(?:QC_hit|Last_errno): ")
USE = re.compile(r"^use `?(.*?)`?; *$", re.M)
# A prepared statement is logged again, with its values, when it is executed.
RUNS_NOTHING = re.compile(r"# administrator command: |\s*prepare\s", re.I)
QUIT = "# administrator command: Quit;"
# Clients greet a server with `SET NAMES` and the like before they choose a database.
NAMES_A_TABLE = re.compile(r"\b(?:from|into|table|update|view)\s", re.I)
UNKNOWN_CONNECTION = "0"
SECOND = timedelta(seconds=1)
MAX_SECONDS = 365 * 86_400


class SlowLog:
    name = "mysql-slow-log"
    dialect = "mysql"
    default_namespace = "mysql://localhost:3306"
    how_to_log_statements = "set slow_query_log = 1 and long_query_time = 0"

    def recognises(self, head: str) -> bool:
        return bool(RECOGNISED.search(head))

    def beginning(self, head: str) -> Beginning | None:
        # The banner is the same in every file, so it takes the first statement's header too.
        stamp = TIMESTAMP.search(head)
        return Beginning(_time_of(stamp), head[: stamp.end()]) if stamp else None

    def continues(self, line: bytes) -> bool:
        return not ENTRY_START.match(line)

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        text = lines.decode(errors="replace").rstrip()
        if not USER.search(text):
            return text.endswith((";", "Argument"))
        starts_next = half_line[:1] in (b"", b"#", b"/")
        if not (starts_next and text.endswith(";") and (stamp := TIMESTAMP.search(text))):
            return False
        # That semicolon may be within a string whose rest is yet to be written.
        return analysis_of(text[stamp.end() :], self.dialect).error != UNCLOSED_QUOTE

    def parser(self, options: ReadOptions) -> Parser:
        return SlowLogParser(self, options)


class SlowLogParser(Parser):
    _exact_end: datetime | None = None
    _last_used: str | None = None
    _stamps_are_starts = False
    _last_end = EPOCH
    _last_connection: str | None = None

    def feed(self, entry: Entry) -> Iterator[Execution | Notice]:
        if entry.text.startswith("# Time: "):
            # MariaDB's is in a zone that it does not name.
            written = entry.text.partition("\n")[0].removeprefix("# Time: ")
            self._exact_end = parse_time(written) if "T" in written else None
        elif user := USER.match(entry.text):
            yield from self._statement(entry, user[1])

    def _statement(self, entry: Entry, user: str) -> Iterator[Execution | Notice]:
        exact_end, self._exact_end = self._exact_end, None
        stamp = TIMESTAMP.search(entry.text)
        if stamp is None:
            raise InputError("the entry is cut short: it has no `SET timestamp` line")
        header, sql = entry.text[: stamp.start()], entry.text[stamp.end() :].rstrip()
        database = self._database(header)
        if not sql.endswith(";"):
            raise InputError("the entry is cut short: its statement has no end")
        fields = {name: float(value) for name, value in FIELD.findall(header)}
        connection = f"{fields.get('Thread_id') or fields.get('Id', 0):.0f}"
        if sql == QUIT and self.latest != EPOCH:
            # The server rolls back what a client leaves open.
            rollback = Execution(entry.where, "", "ROLLBACK", self.namespace, self.latest)
            rollback.connection, rollback.shows_transactions = connection, True
            yield rollback
        if RUNS_NOTHING.match(sql):
            return
        is_unknown = database is None and self._last_used is None and "Schema: " not in header
        if is_unknown and NAMES_A_TABLE.search(sql):
            yield notice(entry.where, "no `use` line names the database: give --default-database")
        seconds = fields.get("Query_time")
        time = self.tick(exact_end or _time_of(stamp))
        ended = time if exact_end else self._estimate_end(time, seconds or 0, connection)
        error = fields.get("Errno") or fields.get("Last_errno")
        examined = fields.get("Rows_examined")
        yield Execution(
            where=entry.where,
            key=f"{self.namespace} {connection} {time} {seconds}",
            sql=bounded(sql.removesuffix(";"), "mysql"),
            namespace=self.namespace,
            ended=ended + AMENDMENT if entry.is_amended else ended,
            seconds=seconds,
            database=database,
            user=user or None,
            connection=connection,
            metrics={} if examined is None else {"rows_read": examined},
            rows=fields.get("Rows_sent") or fields.get("Rows_affected"),
            error=f"error {error:.0f}" if error else None,
            shows_transactions=connection != UNKNOWN_CONNECTION,
        )

    def _database(self, header: str) -> str | None:
        """Find an entry's database. `use` is logged when it differs from the last entry's."""
        if use := USE.search(header):
            self._last_used = use[1].replace("``", "`")
        schema = SCHEMA.search(header)
        stated = schema[1].strip() if schema else self._last_used
        return stated or self.options.default_database or self.options.default_schema

    def _estimate_end(self, stamp: datetime, seconds: float, connection: str) -> datetime:
        """Estimate when a statement ended, from whole seconds and the order of the ends.

        Old servers stamp a statement's end, and recent MariaDB its start. Stamps are taken as ends,
        which keeps each connection's order either way, until the log shows that they cannot be.
        """
        duration, last = timedelta(seconds=min(seconds, MAX_SECONDS)), self._last_end
        cannot_overlap = duration if connection == self._last_connection else timedelta()
        self._stamps_are_starts |= stamp + SECOND - cannot_overlap < last
        end = stamp + duration if self._stamps_are_starts else stamp
        self._last_end = last + TICK if end <= last < end + SECOND else end
        self._last_connection = connection
        return self._last_end


def _time_of(stamp: re.Match[str]) -> datetime:
    return datetime.fromtimestamp(float(stamp[1]), UTC)
