"""Turns the rows of exported query histories into executions, in the order in which they ran."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from downriver.model.errors import InputError
from downriver.model.names import normal_namespace
from downriver.plugins.sources import Bookmark, Notice, ReadOptions, Rejected, notice, rejected
from downriver.sources.events import run_uuid
from downriver.sources.executions import Execution
from downriver.sources.sql_text import plain_sql
from downriver.sources.tabular.tables import Row, Table
from downriver.sources.warehouses.vendors import (
    SNOWFLAKE,
    WAREHOUSES,
    Query,
    Warehouse,
    as_stored,
    is_script,
    moves_no_data,
)
from downriver.sql import known_dialect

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
                self.use(namespace, SNOWFLAKE)

    def use(self, namespace: str, warehouse: Warehouse | None) -> None:
        if warehouse:
            self._used[namespace] = warehouse.name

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

    def choose(self, warehouse: Warehouse | None) -> tuple[str, str | None]:
        """Choose the namespace for rows that name none, with a notice if it is a guess."""
        given = self._options.namespace
        if given and not (warehouse and _is_of_another(given, warehouse)):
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
                raise InputError(
                    f"the export does not name its account: pass --namespace, such as "
                    f"{' or '.join(sorted(candidates))}"
                )
            if candidates:
                namespace = candidates.popitem()[1]
                return (namespace, f"used the namespace of your other exports, {namespace}")
        return (
            warehouse.name,
            f"used the namespace {warehouse.name}; to match other tools' lineage, "
            f"pass --namespace {warehouse.namespace_example}",
        )


class HistoryFile:
    def __init__(
        self, table: Table, warehouse: Warehouse, namespaces: Namespaces, options: ReadOptions
    ) -> None:
        self._table = table
        self._warehouse = warehouse
        self._namespaces = namespaces
        self._options = options
        self._now = datetime.now(UTC)
        self._notices: list[str] = []
        self._counts: Counter[str] = Counter()
        self._alike: Counter[str] = Counter()

    def entries(self) -> Iterator[Entry | Rejected | Notice]:
        databases = set()
        for row in self._table.rows():
            if isinstance(row, Rejected):
                yield row
                continue
            namespace = self._warehouse.namespace_of(row) or self._default_namespace
            if isinstance(namespace, Rejected):
                yield namespace
                return
            self._namespaces.use(namespace, self._warehouse)
            try:
                if entry := self._entry(row, namespace):
                    databases.add(entry.execution.database)
                    yield entry
            except InputError as error:
                yield rejected(row.where, str(error))
            except OverflowError:
                yield rejected(row.where, "its time or duration is out of range")
        if databases == {None}:
            self._notices.append(NO_DATABASE)
        counted = [f"{what}: {rows:,}" for what, rows in self._counts.items()]
        yield from (notice(self._table.label, text) for text in (*self._notices, *counted))

    @cached_property
    def _default_namespace(self) -> str | Rejected:
        try:
            namespace, warning = self._namespaces.choose(self._warehouse)
        except InputError as error:
            return rejected(self._table.label, str(error))
        self._notices += [warning] if warning else []
        return namespace

    def _entry(self, row: Row, namespace: str) -> Entry | None:
        if (sql := self._sql_that_ran(row)) is None:
            return None
        query = self._warehouse.read_query(row, sql)
        if self._is_running(query):
            self._counts[UNFINISHED] += 1
            return None
        span = self._span(query)
        started, ended = span or self._next_undated()
        seconds = query.seconds
        if seconds is None and query.started and query.ended:
            seconds = (ended - started).total_seconds()
        if query.binds is None:
            self._counts[UNREAD_BINDS] += 1
        execution = Execution(
            where=row.where,
            key=query.id or self._key_by_content(query),
            sql=sql,
            namespace=namespace,
            ended=ended,
            seconds=seconds,
            database=query.database or self._options.default_database or query.likely_database,
            schema=query.schema or self._options.default_schema or query.likely_schema,
            user=query.user,
            connection=_connection(query, namespace),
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
        return None if moves_no_data(sql) else plain_sql(sql)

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

    def _next_undated(self) -> tuple[datetime, datetime]:
        """Date a row a moment after the last undated one, which keeps the file's order."""
        self._counts[UNDATED] += 1
        moment = self._now + timedelta(microseconds=self._counts[UNDATED])
        return moment, moment

    def _key_by_content(self, query: Query) -> str:
        """Make a key from the redacted text, lest a run's id give away a removed value."""
        sql = as_stored(query.sql, self._warehouse.name, self._options)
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
        if not is_script(script.sql, dialect):
            return False
        span = {"started": entry.started.timestamp(), "ended": script.ended.timestamp()}
        during = self._database.execute(DURING, {"connection": _blob(script.connection), **span})
        texts = (pickle.loads(other).execution.sql for (other,) in during)
        return any(text != script.sql and text.rstrip(";") in script.sql for text in texts)

    def has(self, column: str, value: str | None) -> bool:
        found = self._database.execute(f"SELECT 1 FROM entries WHERE {column} = ?", [_blob(value)])
        return found.fetchone() is not None


def _is_of_another(namespace: str, warehouse: Warehouse) -> bool:
    """Say whether `--namespace` is meant for another warehouse's exports in the same ingest."""
    name = known_dialect(namespace)
    return name in WAREHOUSES and name != warehouse.name


def _blob(text: str | None) -> bytes | None:
    """Encode a text, since JSON may hold a lone surrogate and SQLite's text may not."""
    return None if text is None else text.encode(errors="surrogatepass")


def _connection(query: Query, namespace: str) -> str:
    """Identify a query's session. Where none is given, its user stands for one."""
    owner = f"session {query.session}" if query.session else f"user {query.user}"
    return f"{namespace} {owner}"
