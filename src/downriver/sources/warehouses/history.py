"""Turns the rows of exported query histories into executions, in the order in which they ran."""

import pickle
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from downriver.model.errors import InputError
from downriver.model.names import normal_namespace
from downriver.plugins.sources import Bookmark, Notice, ReadOptions, Rejected, notice, rejected
from downriver.sources.events import run_uuid
from downriver.sources.executions import COMMENTS, Execution
from downriver.sources.sql_text import plain_sql
from downriver.sources.tabular.tables import Row, Table
from downriver.sources.warehouses.vendors import (
    SNOWFLAKE,
    WAREHOUSES,
    Query,
    Warehouse,
    as_stored,
    history_of,
)
from downriver.sql import known_dialect, split_statements

BOOKMARKS = "warehouse-namespace:"

TABLES = """
    CREATE TABLE entries (
        key BLOB, place BLOB, started REAL, ended REAL, connection BLOB, parent BLOB, entry BLOB,
        UNIQUE (key, place) ON CONFLICT IGNORE
    );
    CREATE INDEX in_order ON entries (started, ended, length(key), key);
    CREATE INDEX by_connection ON entries (connection, started);
    CREATE INDEX by_parent ON entries (parent) WHERE parent IS NOT NULL;
"""
# Ids count upwards within a session or a script, which settles a tie between coarse times.
IN_ORDER = "SELECT entry FROM entries ORDER BY started, ended, length(key), key"
DURING = """
    SELECT entry FROM entries
    WHERE connection IS :connection AND started BETWEEN :started AND :ended AND ended <= :ended
"""

RUNS_A_STRING = re.compile(COMMENTS + r"execute\s+immediate\b", re.I | re.S)
# A task's runs get rows of their own. Databricks logs a driver's requests for metadata in words.
MOVES_NO_DATA = re.compile(
    rf"(?is:{COMMENTS}create\s+(?:or\s+\w+\s+)?(?:task|alert|(?:secure|temp\w*)\s+procedure)\s)"
    r"|Listing (?:catalogs|databases|schemas|tables?|columns|functions)\b"
)
TIME_COLUMNS = {"start_time", "end_time", "creation_time"}
WITHHELD = {"<redacted>", "<encrypted>"}
# What is left of a statement may still parse, and would then give the wrong lineage.
CUT_OFF_BY = {32_767: "a spreadsheet", 100_000: "the warehouse"}
# Snowflake ends a running query at the start of 1970, in the session's time zone.
EARLIEST = datetime(1971, 1, 1, tzinfo=UTC)
NO_DATABASE = (
    "the export names no default database or catalog; if its SQL leaves that out, "
    "pass --default-database"
)
NO_SQL = "passed over rows without SQL text, such as loads or redacted statements"
UNFINISHED = "left queries that were still running for a later export"
UNREAD_BINDS = "loaded statements without their bind_values, which are not JSON"
UNDATED = "used the present time for rows with no start_time or end_time"


class Entry(NamedTuple):
    started: datetime
    execution: Execution
    parent: str | None = None
    is_dated: bool = True
    is_recalled: bool = False
    """From an earlier ingest, and here only for the temporary table that it fills."""


class Namespaces:
    """Chooses exports' namespaces, so that histories and column lists meet on the same nodes."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        earlier = options.bookmarks(BOOKMARKS)
        self._earlier = {key.removeprefix(BOOKMARKS): name for key, name in earlier.items()}
        self._used: dict[str, str] = {}

    def learn(self, tables: Iterable[Table]) -> None:
        """Note the accounts that exports name, for the sake of those read before them."""
        for table in (table for table in tables if "account_name" in table.columns):
            first = next((row for row in table.rows() if isinstance(row, Row)), None)
            if namespace := first and SNOWFLAKE.namespace_of(first):
                self._used[namespace] = SNOWFLAKE.name

    def bookmarks(self) -> Iterator[Bookmark]:
        for namespace, name in self._used.items():
            # A login in the namespace is scrubbed from events, but would not be from a bookmark.
            if namespace not in self._earlier and "@" not in namespace:
                yield Bookmark(BOOKMARKS + namespace, name)

    def likely_warehouse(self) -> Warehouse | None:
        """Return the warehouse that the user names, or else the only one seen."""
        for name in (self._options.dialect, known_dialect(self._options.namespace)):
            if name in WAREHOUSES:
                return WAREHOUSES[name]
        names = set((self._used or self._earlier).values())
        return WAREHOUSES.get(names.pop()) if len(names) == 1 else None

    def rows(
        self, table: Table, warehouse: Warehouse | None
    ) -> Iterator[tuple[Row, str] | Rejected | Notice]:
        """Yield each row with its namespace. If that cannot be known, reject the rest."""
        namespace_of, default = (history_of(table.columns) or SNOWFLAKE).namespace_of, None
        for row in table.rows():
            if isinstance(row, Rejected):
                yield row
                continue
            if not (namespace := namespace_of(row) or default):
                try:
                    namespace, warning = self._choose(warehouse)
                except InputError as error:
                    yield rejected(table.label, str(error))
                    return
                default = namespace
                yield from [notice(table.label, warning)] if warning else []
            if warehouse:
                self._used[namespace] = warehouse.name
            yield row, namespace

    def _choose(self, warehouse: Warehouse | None) -> tuple[str, str | None]:
        """Choose the namespace for rows that name none, with a notice if it is a guess."""
        given = self._options.namespace
        # It may be meant for another warehouse's exports in the same ingest.
        meant_for = WAREHOUSES.get(known_dialect(given) or "")
        if given and (warehouse is None or meant_for in (None, warehouse)):
            return given, None
        if warehouse is None:
            raise InputError(
                "cannot tell whose columns these are: pass --dialect snowflake, bigquery or "
                "databricks, or the --namespace of their query history"
            )
        if warehouse.namespace_example is None:
            return warehouse.name, None
        for seen in (self._used, self._earlier):
            candidates = {
                normal_namespace(namespace): namespace
                for namespace, name in seen.items()
                if name == warehouse.name and namespace != warehouse.name
            }
            if len(candidates) > 1:
                some = " or ".join(sorted(candidates))
                raise InputError(
                    f"the export does not name its account: pass --namespace, such as {some}"
                )
            if candidates:
                namespace = candidates.popitem()[1]
                return namespace, f"used the namespace of your other exports, {namespace}"
        advice = f"to match other tools' lineage, pass --namespace {warehouse.namespace_example}"
        return warehouse.name, f"used the namespace {warehouse.name}; {advice}"


class HistoryFile:
    def __init__(
        self, table: Table, warehouse: Warehouse, namespaces: Namespaces, options: ReadOptions
    ) -> None:
        self._table = table
        self._warehouse = warehouse
        self._namespaces = namespaces
        self._options = options
        self._now = datetime.now(UTC)
        self._counts: Counter[str] = Counter()
        self._alike: Counter[str] = Counter()

    def entries(self) -> Iterator[Entry | Rejected | Notice]:
        databases = set()
        for item in self._namespaces.rows(self._table, self._warehouse):
            if not isinstance(item, tuple):
                yield item
                continue
            row, namespace = item
            try:
                if entry := self._entry(row, namespace):
                    databases.add(entry.execution.database)
                    yield entry
            except InputError as error:
                yield rejected(row.where, str(error))
            except OverflowError:
                yield rejected(row.where, "its time or duration is out of range")
        if databases == {None}:
            yield notice(self._table.label, NO_DATABASE)
        for what, rows in self._counts.items():
            yield notice(self._table.label, f"{what}: {rows:,}")

    def _entry(self, row: Row, namespace: str) -> Entry | None:
        if (sql := self._sql_that_ran(row)) is None:
            return None
        query = self._warehouse.read_query(row, sql, self._options)
        if self._is_running(query):
            self._counts[UNFINISHED] += 1
            return None
        if (span := self._span(query)) is None:
            self._counts[UNDATED] += 1
        # Each undated row is put a moment after the last, which keeps the file's order.
        moment = self._now + timedelta(microseconds=self._counts[UNDATED])
        started, ended = span or (moment, moment)
        seconds = query.seconds
        if seconds is None and query.started and query.ended:
            seconds = (ended - started).total_seconds()
        if query.binds is None:
            self._counts[UNREAD_BINDS] += 1
        # Where no session is given, its user stands for one.
        session = f"session {query.session}" if query.session else f"user {query.user}"
        execution = Execution(
            where=row.where,
            key=query.id or self._key_by_content(query, sql),
            sql=sql,
            namespace=namespace,
            ended=ended,
            seconds=seconds,
            database=query.database or self._options.default_database,
            schema=query.schema or self._options.default_schema,
            user=query.user,
            connection=f"{namespace} {session}",
            binds=query.binds or {},
            metrics=query.metrics,
            rows=query.rows,
            error=query.error,
            destination=query.destination,
            shows_transactions=bool(query.session and span),
        )
        return Entry(started, execution, query.parent, is_dated=span is not None)

    def _sql_that_ran(self, row: Row) -> str | None:
        sql = row.text(self._warehouse.sql_column)
        if sql is None or sql.lower() in WITHHELD:
            self._counts[NO_SQL] += 1
            return None
        length = len(str(row.cells[self._warehouse.sql_column]))
        if length in CUT_OFF_BY:
            raise InputError(f"{CUT_OFF_BY[length]} cut the statement off at {length:,} characters")
        return None if MOVES_NO_DATA.match(sql) else plain_sql(sql)

    def _is_running(self, query: Query) -> bool:
        if query.finished is not None:
            return not query.finished
        if query.ended:
            return query.ended < EARLIEST
        if query.seconds is not None:
            return query.seconds < 0
        return "end_time" in self._table.columns

    def _span(self, query: Query) -> tuple[datetime, datetime] | None:
        if query.seconds is not None and query.seconds < 0:
            raise InputError("its duration is negative")
        if any(time and time < EARLIEST for time in (query.started, query.ended)):
            raise InputError(f"it is dated before {EARLIEST.year}")
        took = timedelta(seconds=query.seconds or 0)
        if query.started and query.ended and query.ended < query.started:
            raise InputError("end_time is before start_time")
        if query.started:
            return query.started, query.ended or query.started + took
        if query.ended:
            return max(query.ended - took, EARLIEST), query.ended
        if self._table.columns & TIME_COLUMNS:
            raise InputError("it has neither a start_time nor an end_time")
        return None

    def _key_by_content(self, query: Query, sql: str) -> str:
        """Make a key from the redacted text, lest a run's id give away a removed value."""
        sql = as_stored(sql, self._warehouse.name, self._options)
        content = run_uuid(query.started, query.ended, query.seconds, query.user, sql)
        self._alike[content] += 1
        return f"{content} {self._alike[content]}"


class Timeline:
    """Sorts and deduplicates entries in a nameless scratch database, which spills to disk."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(TABLES)

    def close(self) -> None:
        self._database.close()

    def add(self, entry: Entry) -> bool:
        """Add an entry, and say whether it is new."""
        execution = entry.execution
        row = (
            _blob(execution.key),
            _blob(f"{execution.namespace} {execution.database}"),
            entry.started.timestamp(),
            execution.ended.timestamp(),
            _blob(execution.connection),
            _blob(entry.parent),
            pickle.dumps(entry),
        )
        added = self._database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return added.rowcount > 0

    def __iter__(self) -> Iterator[Entry]:
        return (pickle.loads(entry) for (entry,) in self._database.execute(IN_ORDER))

    def holds_statements_of(self, entry: Entry, dialect: str) -> bool:
        """Say whether it is a script whose statements have rows of their own."""
        script = entry.execution
        if self.has("parent", script.key):
            return True
        is_several = (
            ";" in script.sql.rstrip(";") and list(split_statements(script.sql, dialect))[1:]
        )
        if not (is_several or RUNS_A_STRING.match(script.sql)):
            return False
        span = {"started": entry.started.timestamp(), "ended": script.ended.timestamp()}
        during = self._database.execute(DURING, {"connection": _blob(script.connection), **span})
        texts = (pickle.loads(other).execution.sql for (other,) in during)
        return any(text != script.sql and text.rstrip(";") in script.sql for text in texts)

    def has(self, column: str, value: str | None) -> bool:
        found = self._database.execute(f"SELECT 1 FROM entries WHERE {column} = ?", [_blob(value)])
        return found.fetchone() is not None


def _blob(text: str | None) -> bytes | None:
    """Encode a text, since JSON may hold a lone surrogate and SQLite's text may not."""
    return None if text is None else text.encode(errors="surrogatepass")
