"""The rows of one exported history, as executions."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property

from downriver.model.errors import InputError
from downriver.sources.building import run_uuid
from downriver.sources.source import Notice, ReadOptions, Rejected, notice, rejected
from downriver.sources.sql_text import plain_sql
from downriver.sources.statements import Execution
from downriver.sources.tabular import Row, Table
from downriver.sources.warehouses.namespaces import Namespaces
from downriver.sources.warehouses.texts import as_stored, moves_no_data
from downriver.sources.warehouses.timeline import Entry
from downriver.sources.warehouses.warehouse import Query, Warehouse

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


class HistoryFile:
    def __init__(
        self, table: Table, warehouse: Warehouse, namespaces: Namespaces, options: ReadOptions
    ) -> None:
        self._table = table
        self._warehouse = warehouse
        self._namespaces = namespaces
        self._options = options
        self._now = datetime.now(UTC)
        self._caveats: list[str] = []
        self._remarks: Counter[str] = Counter()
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
            self._caveats.append(NO_DATABASE)
        counted = [f"{remark}: {rows:,}" for remark, rows in self._remarks.items()]
        yield from (notice(self._table.label, text) for text in (*self._caveats, *counted))

    @cached_property
    def _default_namespace(self) -> str | Rejected:
        try:
            namespace, caveat = self._namespaces.choose(self._warehouse)
        except InputError as error:
            return rejected(self._table.label, str(error))
        self._caveats += [caveat] if caveat else []
        return namespace

    def _entry(self, row: Row, namespace: str) -> Entry | None:
        if (sql := self._sql_that_ran(row)) is None:
            return None
        query = self._warehouse.read_query(row, sql)
        if self._is_running(query):
            self._remarks[UNFINISHED] += 1
            return None
        span = self._span(query)
        started, ended = span or self._next_undated()
        seconds = query.seconds
        if seconds is None and query.started and query.ended:
            seconds = (ended - started).total_seconds()
        if query.binds is None:
            self._remarks[UNREAD_BINDS] += 1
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
            self._remarks[NO_SQL] += 1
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
        """A moment apart, which keeps the file's order."""
        self._remarks[UNDATED] += 1
        moment = self._now + timedelta(microseconds=self._remarks[UNDATED])
        return moment, moment

    def _key_by_content(self, query: Query) -> str:
        """Of the text as it is stored, lest a run's id give away a value that was removed."""
        sql = as_stored(query.sql, self._warehouse.name, self._options)
        content = run_uuid(query.started, query.ended, query.seconds, query.user, sql)
        self._alike[content] += 1
        return f"{content} {self._alike[content]}"


def _connection(query: Query, namespace: str) -> str:
    """Where no session is given, a user's statements are the nearest thing to one."""
    owner = f"session {query.session}" if query.session else f"user {query.user}"
    return f"{namespace} {owner}"
