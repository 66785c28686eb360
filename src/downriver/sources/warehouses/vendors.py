"""Describes each warehouse's exports: their columns, and how a row of its history is read."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions
from downriver.redaction import Hasher
from downriver.sources.tabular.tables import Columns, Row, by_column
from downriver.sql import analysis_of, split_statements
from downriver.sql.redaction import redact_executed

_COMMENTS = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
_FLAGS = re.IGNORECASE | re.DOTALL
RUNS_A_STRING = re.compile(_COMMENTS + r"execute\s+immediate\b", _FLAGS)
DEFINES_FOR_LATER = re.compile(
    _COMMENTS + r"create\s+(?:or\s+\w+\s+)?(?:task|alert|(?:secure|temp\w*)\s+procedure)\s", _FLAGS
)
# Databricks logs a driver's requests for metadata in words.
LISTS_METADATA = re.compile(r"Listing (?:catalogs|databases|schemas|tables?|columns|functions)\b")
ABOUT_A_RELATION = re.compile(_COMMENTS + r"(?:\w+\s+){1,6}(?:table|view)\s", _FLAGS)
MODIFICATIONS = {"insert", "update", "delete", "merge"}

SUCCEEDED = {"success", "succeeded", "finished", "done"}
FAILED = {"fail", "failed", "failed_with_error", "incident", "failed_with_incident"}
FAILED |= {"canceled", "cancelled", "aborted", "disconnected"}
RUNNING = {"running", "pending", "queued", "blocked", "resuming_warehouse", "aborting"}
# Errors quote the value, or the whole row, that a statement choked on.
QUOTED_DATA = re.compile(r"(?<=Row Values: ).*|(?<=\b[Vv]alue )'.*'|(?<= value: ).*", re.DOTALL)

# A project that belongs to a domain has dots and a colon of its own.
DOTTED_TABLE = re.compile(r"`?(?:(.+)[.:])?([^.:`]+)\.([^.:`]+)`?")
HIDDEN_DATASET = re.compile(r"_(?:script\w*|[0-9a-f]{16,}|SESSION)")
TARGET = re.compile(
    r"\b(?:insert|update|merge|delete|table|view)\s+(?:(?:into|from|if|not|exists)\s+)*`?([\w.-]+)",
    re.IGNORECASE,
)
CHANGED_ROWS = ("inserted_row_count", "updated_row_count", "deleted_row_count")

DESCRIBE_A_COLUMN = {"table_schema", "ordinal_position", "data_type", "full_data_type"}


@dataclass(slots=True, kw_only=True)
class Query:
    """A row of a history. Whatever the export leaves out is None."""

    sql: str
    id: str | None
    finished: bool | None
    error: str | None
    started: datetime | None
    ended: datetime | None
    seconds: float | None = None
    user: str | None
    session: str | None
    database: str | None = None
    schema: str | None = None
    likely_database: str | None = None
    likely_schema: str | None = None
    """For when neither the export nor the user says which are the defaults."""
    rows: float | None
    metrics: dict[str, float]
    binds: dict[str, str | None] | None = field(default_factory=dict)
    """None where the export gives them in a form that cannot be read."""
    parent: str | None = None
    destination: str | None = None


@dataclass(frozen=True, kw_only=True)
class Warehouse:
    name: str
    """Also its SQL dialect, and the namespace to use when no other is known."""
    namespace_example: str | None
    """None where there is only one namespace."""
    sql_column: str
    history_columns: Columns
    """A history has one or more of these beside its SQL."""
    column_list_columns: Columns
    """Columns of `information_schema.columns` that the other warehouses lack."""
    read_query: Callable[[Row, str], Query]
    namespace_of: Callable[[Row], str | None] = lambda _row: None


class _Destination(NamedTuple):
    project: str | None
    dataset: str
    table: str

    @property
    def is_anonymous(self) -> bool:
        """Every result, and every temporary table of a script, is kept in a hidden dataset."""
        is_result = self.dataset.startswith("_") and self.table.startswith("anon")
        return is_result or bool(HIDDEN_DATASET.fullmatch(self.dataset))


def history_of(columns: Columns) -> Warehouse | None:
    for warehouse in WAREHOUSES.values():
        if warehouse.sql_column in columns and columns & warehouse.history_columns:
            return warehouse
    return None


def column_list_of(columns: Columns) -> Warehouse | None:
    """Find whose column list this is. None if it has only the SQL standard's columns."""
    return next((w for w in WAREHOUSES.values() if columns & w.column_list_columns), None)


def is_export(columns: Columns) -> bool:
    lists_columns = {"table_name", "column_name"} <= columns and columns & DESCRIBE_A_COLUMN
    return bool(lists_columns or history_of(columns))


def moves_no_data(sql: str) -> bool:
    """Spot a request for metadata, or a task's definition. A task's runs get their own rows."""
    return bool(DEFINES_FOR_LATER.match(sql) or LISTS_METADATA.match(sql))


def is_script(sql: str, dialect: str) -> bool:
    if RUNS_A_STRING.match(sql):
        return True
    return ";" in sql.rstrip(";") and len(list(split_statements(sql, dialect))) > 1


def changes_a_table(sql: str, dialect: str) -> bool:
    """Tell a change to a table from ALTER SESSION or CREATE USER, which have the same kinds."""
    kind = analysis_of(sql, dialect).kind
    if kind in ("create", "alter", "drop"):
        return bool(ABOUT_A_RELATION.match(sql))
    return kind not in ("select", "other")


def as_stored(sql: str, dialect: str, options: ReadOptions) -> str:
    """Redact SQL for a bookmark or an id, since intake redacts only events."""
    return redact_executed(sql, dialect, Hasher.for_setting(options.settings.literal_key))


def _time(row: Row, column: str) -> datetime | None:
    """Read a time to the millisecond, since the formats of one export differ beyond that."""
    time = row.time(column)
    return time and time - timedelta(microseconds=time.microsecond % 1_000)


def _seconds(row: Row, milliseconds_column: str) -> float | None:
    milliseconds = row.count(milliseconds_column)
    return None if milliseconds is None else milliseconds / 1_000


def _total(row: Row, *columns: str) -> float | None:
    counts = [count for column in columns if (count := row.count(column)) is not None]
    return sum(counts) if counts else None


def _known(**metrics: float | None) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def _rows_of(sql: str, dialect: str, changed: float | None, produced: float | None) -> float | None:
    """Choose a row count. A modification "produces" its status line, or all that it rewrote."""
    if changed == 0 and produced and analysis_of(sql, dialect).kind not in MODIFICATIONS:
        return produced
    return produced if changed is None else changed


def _outcome(row: Row, status_column: str, message: str | None) -> tuple[bool | None, str | None]:
    """Return whether a query has finished, if that is known, and its error."""
    status = (row.text(status_column) or "").lower().replace(" ", "_")
    error = message and QUOTED_DATA.sub("…", message)
    if status in RUNNING:
        return False, None
    if status in FAILED:
        return True, error or status
    if status and status not in SUCCEEDED:
        raise InputError(f"{status_column} is not a known status")
    return True if status or error else None, error


def _snowflake_query(row: Row, sql: str) -> Query:
    finished, error = _outcome(row, "execution_status", row.text("error_message"))
    changed = _total(row, "rows_inserted", "rows_updated", "rows_deleted", "rows_unloaded")
    return Query(
        sql=sql,
        id=row.text("query_id"),
        finished=finished,
        error=error,
        started=_time(row, "start_time"),
        ended=_time(row, "end_time"),
        seconds=_seconds(row, "total_elapsed_time"),
        user=row.text("user_name"),
        session=row.text("session_id"),
        database=row.text("database_name"),
        schema=row.text("schema_name"),
        rows=_rows_of(sql, "snowflake", changed, _rows_produced(row, sql)),
        metrics=_known(
            bytes_read=row.count("bytes_scanned"), bytes_written=row.count("bytes_written")
        ),
        binds=_binds(row),
    )


def _rows_produced(row: Row, sql: str) -> float | None:
    """Read the column that Snowflake is retiring. Its successor is 1 for any write."""
    produced = row.count("rows_produced")
    if produced is None and analysis_of(sql, "snowflake").kind == "select":
        return row.count("rows_written_to_result")
    return produced


def _binds(row: Row) -> dict[str, str | None] | None:
    """Read bind values from any object or array, since Snowflake documents no form."""
    try:
        given = row.structure("bind_values") or {}
    except InputError:
        return None
    if isinstance(given, list):
        given = dict(enumerate(given, 1))
    if not isinstance(given, dict):
        return None
    binds = {}
    for key, bind in given.items():
        fields = by_column(bind) if isinstance(bind, dict) else {"value": bind}
        value = fields.get("value")
        name = str(fields.get("name") or fields.get("position") or key).removeprefix(":")
        if value is None or isinstance(value, str):
            binds[name] = value
        elif isinstance(value, int | float):
            binds[name] = json.dumps(value)
    return binds


def _snowflake_namespace(row: Row) -> str | None:
    organization, account = row.text("organization_name"), row.text("account_name")
    return f"snowflake://{organization}-{account}".lower() if organization and account else None


SNOWFLAKE = Warehouse(
    name="snowflake",
    namespace_example="snowflake://ORGANIZATION-ACCOUNT",
    sql_column="query_text",
    history_columns=frozenset({"query_id", "start_time", "end_time", "total_elapsed_time"}),
    column_list_columns=frozenset(
        {"deleted", "column_id", "table_id", "identity_ordered", "schema_evolution_record"}
        | {"organization_name", "account_name"}
    ),
    read_query=_snowflake_query,
    namespace_of=_snowflake_namespace,
)


def _bigquery_query(row: Row, sql: str) -> Query:
    finished, error = _outcome(row, "state", _error(row))
    destination = _destination(row)
    cost = _known(
        cpu_seconds=_seconds(row, "total_slot_ms"), bytes_read=row.count("total_bytes_processed")
    )
    changed = _total(row.record("dml_statistics"), *CHANGED_ROWS)
    parent = row.text("parent_job_id")
    session = row.record("session_info").text("session_id") or row.text("session_id") or parent
    return Query(
        sql=sql,
        id=row.text("job_id"),
        finished=finished,
        error=error,
        started=_time(row, "start_time") or _time(row, "creation_time"),
        ended=_time(row, "end_time"),
        user=row.text("user_email"),
        session=session,
        database=row.text("project_id"),
        likely_database=destination.project if destination else None,
        likely_schema=None if session else _default_dataset(destination, sql),
        rows=_total(row, *CHANGED_ROWS) if changed is None else changed,
        metrics={} if row.flag("cache_hit") else cost,
        parent=parent,
        destination=_written_table(destination, sql),
    )


def _error(row: Row) -> str | None:
    given = row.structure("error_result")
    if isinstance(given, str):
        return given
    result = row.record("error_result")
    return result.text("message") or result.text("reason") or row.text("error_message")


def _destination(row: Row) -> _Destination | None:
    given = row.structure("destination_table")
    if isinstance(given, str):
        if dotted := DOTTED_TABLE.fullmatch(given):
            return _Destination(dotted[1], dotted[2], dotted[3])
        raise InputError("destination_table is neither a record nor PROJECT.DATASET.TABLE")
    # Selecting `destination_table.table_id` names the column after the field alone.
    for fields in (row.record("destination_table"), row):
        if (dataset := fields.text("dataset_id")) and (table := fields.text("table_id")):
            return _Destination(fields.text("project_id") or row.text("project_id"), dataset, table)
    return None


def _default_dataset(destination: _Destination | None, sql: str) -> str | None:
    """Work out a job's default dataset, from a statement that names its target without one."""
    if destination is None or destination.is_anonymous:
        return None
    target = TARGET.search(sql)
    return destination.dataset if target and target[1] == destination.table else None


def _written_table(destination: _Destination | None, sql: str) -> str | None:
    if destination is None or destination.is_anonymous:
        return None
    if analysis_of(sql, "bigquery").kind in ("drop", "alter"):
        return None
    project, dataset, table = destination
    return ".".join(filter(None, (project, dataset, table.partition("$")[0])))


BIGQUERY = Warehouse(
    name="bigquery",
    namespace_example=None,
    sql_column="query",
    history_columns=frozenset(
        {"job_id", "creation_time", "end_time", "total_slot_ms", "total_bytes_processed"}
        | {"user_email", "destination_table", "destination_table_table_id"}
    ),
    column_list_columns=frozenset(
        {"is_hidden", "is_system_defined", "is_partitioning_column", "clustering_ordinal_position"}
    ),
    read_query=_bigquery_query,
)


def _databricks_query(row: Row, sql: str) -> Query:
    finished, error = _outcome(row, "execution_status", row.text("error_message"))
    cost = _known(
        cpu_seconds=_seconds(row, "total_task_duration_ms"),
        bytes_read=row.count("read_bytes"),
        bytes_written=row.count("written_bytes"),
        rows_read=row.count("read_rows"),
    )
    return Query(
        sql=sql,
        id=row.text("statement_id"),
        finished=finished,
        error=error,
        started=_time(row, "start_time"),
        ended=_time(row, "end_time"),
        seconds=_seconds(row, "total_duration_ms"),
        user=row.text("executed_by"),
        session=row.text("session_id"),
        rows=_rows_of(sql, "databricks", row.count("written_rows"), row.count("produced_rows")),
        metrics={} if row.flag("from_result_cache") else cost,
    )


DATABRICKS = Warehouse(
    name="databricks",
    namespace_example="databricks://WORKSPACE-HOST",
    sql_column="statement_text",
    history_columns=frozenset(
        {"statement_id", "start_time", "end_time", "total_duration_ms", "executed_by"}
    ),
    column_list_columns=frozenset(
        {"full_data_type", "partition_index", "partition_ordinal_position"}
    ),
    read_query=_databricks_query,
)


WAREHOUSES = {warehouse.name: warehouse for warehouse in (DATABRICKS, SNOWFLAKE, BIGQUERY)}
