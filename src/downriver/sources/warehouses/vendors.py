"""What differs from one warehouse's exports to another's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions
from downriver.redaction import Hasher
from downriver.sources.tabular.rows import Columns, Row
from downriver.sql import analysis_of, split_statements
from downriver.sql.redaction import redact_executed

# MERGED sources.warehouses.texts
# What a row's text is, where that decides how the row is counted.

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


def moves_no_data(sql: str) -> bool:
    """A task's body has not run yet. When it does, its statements get rows of their own."""
    return bool(DEFINES_FOR_LATER.match(sql) or LISTS_METADATA.match(sql))


def is_script(sql: str, dialect: str) -> bool:
    if RUNS_A_STRING.match(sql):
        return True
    return ";" in sql.rstrip(";") and len(list(split_statements(sql, dialect))) > 1


def modifies_rows(sql: str, dialect: str) -> bool:
    return analysis_of(sql, dialect).kind in MODIFICATIONS


def changes_a_table(sql: str, dialect: str) -> bool:
    """Unlike ALTER SESSION or CREATE USER, which have the same kinds."""
    kind = analysis_of(sql, dialect).kind
    if kind in ("create", "alter", "drop"):
        return bool(ABOUT_A_RELATION.match(sql))
    return kind not in ("select", "other")


def as_stored(sql: str, dialect: str, options: ReadOptions) -> str:
    """Intake scrubs events, but not what a source keeps beside them."""
    return redact_executed(sql, dialect, Hasher.for_setting(options.settings.literal_key))


# MERGED sources.warehouses.warehouse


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
    history_marks: Columns
    """A history has one or more of these beside its SQL."""
    column_marks: Columns
    """Columns of `information_schema.columns` that the other warehouses lack."""
    read_query: Callable[[Row, str], Query]
    namespace_of: Callable[[Row], str | None] = lambda _row: None


def moment(row: Row, column: str) -> datetime | None:
    """To the millisecond, since the formats of one export differ beyond that."""
    time = row.time(column)
    return time and time - timedelta(microseconds=time.microsecond % 1_000)


def seconds(row: Row, milliseconds_column: str) -> float | None:
    milliseconds = row.count(milliseconds_column)
    return None if milliseconds is None else milliseconds / 1_000


def total(row: Row, *columns: str) -> float | None:
    counts = [count for column in columns if (count := row.count(column)) is not None]
    return sum(counts) if counts else None


def known(**metrics: float | None) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def rows_of(sql: str, dialect: str, changed: float | None, produced: float | None) -> float | None:
    """What a modification "produces" is its status line, or every row of the files it rewrote."""
    if changed == 0 and produced and not modifies_rows(sql, dialect):
        return produced
    return produced if changed is None else changed


# MERGED sources.warehouses.statuses
# Whether a query is over, and how it ended.

SUCCEEDED = {"success", "succeeded", "finished", "done"}
FAILED = {"fail", "failed", "failed_with_error", "incident", "failed_with_incident"}
FAILED |= {"canceled", "cancelled", "aborted", "disconnected"}
UNDER_WAY = {"running", "pending", "queued", "blocked", "resuming_warehouse", "aborting"}

# Errors quote the value, or the whole row, that a statement choked on.
QUOTED_DATA = re.compile(r"(?<=Row Values: ).*|(?<=\b[Vv]alue )'.*'|(?<= value: ).*", re.DOTALL)


class Outcome(NamedTuple):
    finished: bool | None
    error: str | None


def outcome(row: Row, status_column: str, message: str | None) -> Outcome:
    status = (row.text(status_column) or "").lower().replace(" ", "_")
    error = message and QUOTED_DATA.sub("…", message)
    if status in UNDER_WAY:
        return Outcome(False, None)
    if status in FAILED:
        return Outcome(True, error or status)
    if status and status not in SUCCEEDED:
        raise InputError(f"{status_column} is not a known status")
    return Outcome(True if status or error else None, error)


# MERGED sources.warehouses.snowflake
# Snowflake's `QUERY_HISTORY`: the view in `ACCOUNT_USAGE`, or the table function.


def _read_query(row: Row, sql: str) -> Query:
    finished, error = outcome(row, "execution_status", row.text("error_message"))
    changed = total(row, "rows_inserted", "rows_updated", "rows_deleted", "rows_unloaded")
    return Query(
        sql=sql,
        id=row.text("query_id"),
        finished=finished,
        error=error,
        started=moment(row, "start_time"),
        ended=moment(row, "end_time"),
        seconds=seconds(row, "total_elapsed_time"),
        user=row.text("user_name"),
        session=row.text("session_id"),
        database=row.text("database_name"),
        schema=row.text("schema_name"),
        rows=rows_of(sql, "snowflake", changed, _rows_produced(row, sql)),
        metrics=known(
            bytes_read=row.count("bytes_scanned"), bytes_written=row.count("bytes_written")
        ),
        binds=_binds(row),
    )


def _rows_produced(row: Row, sql: str) -> float | None:
    """Snowflake is retiring the column. Its successor is 1 for any statement that writes."""
    produced = row.count("rows_produced")
    if produced is None and analysis_of(sql, "snowflake").kind == "select":
        return row.count("rows_written_to_result")
    return produced


def _binds(row: Row) -> dict[str, str | None] | None:
    """Snowflake leaves the form undocumented, so any object or array of values is taken."""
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
        fields = {str(k).lower(): v for k, v in bind.items()} if isinstance(bind, dict) else None
        if fields is None:
            fields = {"value": bind}
        value = fields.get("value")
        name = str(fields.get("name") or fields.get("position") or key).removeprefix(":")
        if value is None or isinstance(value, str):
            binds[name] = value
        elif isinstance(value, int | float):
            binds[name] = json.dumps(value)
    return binds


def _namespace_of(row: Row) -> str | None:
    organization, account = row.text("organization_name"), row.text("account_name")
    return f"snowflake://{organization}-{account}".lower() if organization and account else None


SNOWFLAKE = Warehouse(
    name="snowflake",
    namespace_example="snowflake://ORGANIZATION-ACCOUNT",
    sql_column="query_text",
    history_marks=frozenset({"query_id", "start_time", "end_time", "total_elapsed_time"}),
    column_marks=frozenset(
        {"deleted", "column_id", "table_id", "identity_ordered", "schema_evolution_record"}
        | {"organization_name", "account_name"}
    ),
    read_query=_read_query,
    namespace_of=_namespace_of,
)


# MERGED sources.warehouses.bigquery
# BigQuery's `INFORMATION_SCHEMA.JOBS`.

# A project that belongs to a domain has dots and a colon of its own.
DOTTED_TABLE = re.compile(r"`?(?:(.+)[.:])?([^.:`]+)\.([^.:`]+)`?")
HIDDEN_DATASET = re.compile(r"_(?:script\w*|[0-9a-f]{16,}|SESSION)")
TARGET = re.compile(
    r"\b(?:insert|update|merge|delete|table|view)\s+(?:(?:into|from|if|not|exists)\s+)*`?([\w.-]+)",
    re.IGNORECASE,
)
CHANGED_ROWS = ("inserted_row_count", "updated_row_count", "deleted_row_count")


class _Destination(NamedTuple):
    project: str | None
    dataset: str
    table: str

    @property
    def is_anonymous(self) -> bool:
        """Every result, and every temporary table of a script, is kept in a hidden dataset."""
        is_result = self.dataset.startswith("_") and self.table.startswith("anon")
        return is_result or bool(HIDDEN_DATASET.fullmatch(self.dataset))


def _read_query_bigquery(row: Row, sql: str) -> Query:
    finished, error = outcome(row, "state", _error(row))
    destination = _destination(row)
    cost = known(
        cpu_seconds=seconds(row, "total_slot_ms"), bytes_read=row.count("total_bytes_processed")
    )
    changed = total(row.record("dml_statistics"), *CHANGED_ROWS)
    parent = row.text("parent_job_id")
    session = row.record("session_info").text("session_id") or row.text("session_id") or parent
    return Query(
        sql=sql,
        id=row.text("job_id"),
        finished=finished,
        error=error,
        started=moment(row, "start_time") or moment(row, "creation_time"),
        ended=moment(row, "end_time"),
        user=row.text("user_email"),
        session=session,
        database=row.text("project_id"),
        likely_database=destination.project if destination else None,
        likely_schema=None if session else _default_dataset(destination, sql),
        rows=total(row, *CHANGED_ROWS) if changed is None else changed,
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
    """A statement that names its target bare shows which dataset its job had as the default."""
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
    history_marks=frozenset(
        {"job_id", "creation_time", "end_time", "total_slot_ms", "total_bytes_processed"}
        | {"user_email", "destination_table", "destination_table_table_id"}
    ),
    column_marks=frozenset(
        {"is_hidden", "is_system_defined", "is_partitioning_column", "clustering_ordinal_position"}
    ),
    read_query=_read_query_bigquery,
)


# MERGED sources.warehouses.databricks
# Databricks' `system.query.history`.


def _read_query_databricks(row: Row, sql: str) -> Query:
    finished, error = outcome(row, "execution_status", row.text("error_message"))
    cost = known(
        cpu_seconds=seconds(row, "total_task_duration_ms"),
        bytes_read=row.count("read_bytes"),
        bytes_written=row.count("written_bytes"),
        rows_read=row.count("read_rows"),
    )
    return Query(
        sql=sql,
        id=row.text("statement_id"),
        finished=finished,
        error=error,
        started=moment(row, "start_time"),
        ended=moment(row, "end_time"),
        seconds=seconds(row, "total_duration_ms"),
        user=row.text("executed_by"),
        session=row.text("session_id"),
        rows=rows_of(sql, "databricks", row.count("written_rows"), row.count("produced_rows")),
        metrics={} if row.flag("from_result_cache") else cost,
    )


DATABRICKS = Warehouse(
    name="databricks",
    namespace_example="databricks://WORKSPACE-HOST",
    sql_column="statement_text",
    history_marks=frozenset(
        {"statement_id", "start_time", "end_time", "total_duration_ms", "executed_by"}
    ),
    column_marks=frozenset({"full_data_type", "partition_index", "partition_ordinal_position"}),
    read_query=_read_query_databricks,
)


# MERGED sources.warehouses.recognition
# Telling from a file's columns which export it is.

WAREHOUSES = {warehouse.name: warehouse for warehouse in (DATABRICKS, SNOWFLAKE, BIGQUERY)}
DESCRIBE_A_COLUMN = {"table_schema", "ordinal_position", "data_type", "full_data_type"}


def history_of(columns: Columns) -> Warehouse | None:
    for warehouse in WAREHOUSES.values():
        if warehouse.sql_column in columns and columns & warehouse.history_marks:
            return warehouse
    return None


def lists_columns(columns: Columns) -> bool:
    return {"table_name", "column_name"} <= columns and bool(columns & DESCRIBE_A_COLUMN)


def column_list_of(columns: Columns) -> Warehouse | None:
    """None where the export has only the columns that the SQL standard gives them all."""
    return next((w for w in WAREHOUSES.values() if columns & w.column_marks), None)


def is_export(columns: Columns) -> bool:
    return bool(history_of(columns)) or lists_columns(columns)
