"""Describes each warehouse's exports: their columns, and how a row of its history is read."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import datetime, timedelta

from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions
from downriver.redaction import Hasher
from downriver.sources.tabular.tables import Columns, Row, by_column
from downriver.sql import analysis_of
from downriver.sql.redaction import redact_executed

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


class Query:
    """A row of a history. Whatever the export leaves out is None."""

    seconds: float | None = None
    database: str | None = None
    schema: str | None = None
    rows: float | None
    metrics: dict[str, float]
    binds: Mapping[str, str | None] | None = {}
    """None where the export gives them in a form that cannot be read."""
    parent: str | None = None
    destination: str | None = None

    def __init__(self, row: Row, id: str, user: str, status: str, message: str | None) -> None:
        """Read what every warehouse gives. `id`, `user` and `status` name its columns."""
        self.finished, self.error = _outcome(row, status, message)
        self.id, self.user, self.session = row.text(id), row.text(user), row.text("session_id")
        self.started, self.ended = _time(row, "start_time"), _time(row, "end_time")


class Warehouse(ABC):
    name: str
    """Also its SQL dialect, and the namespace to use when no other is known."""
    namespace_example: str | None = None
    """None where there is only one namespace."""
    sql_column: str
    history_columns: Columns
    """A history has one or more of these beside its SQL."""
    column_list_columns: Columns
    """Columns of `information_schema.columns` that the other warehouses lack."""

    @abstractmethod
    def read_query(self, row: Row, sql: str, options: ReadOptions) -> Query: ...

    def namespace_of(self, row: Row) -> str | None:
        return None


class Snowflake(Warehouse):
    name = "snowflake"
    namespace_example = "snowflake://ORGANIZATION-ACCOUNT"
    sql_column = "query_text"
    history_columns = frozenset({"query_id", "start_time", "end_time", "total_elapsed_time"})
    column_list_columns = frozenset({"deleted", "column_id", "table_id", "identity_ordered"})
    column_list_columns |= {"schema_evolution_record", "organization_name", "account_name"}

    def read_query(self, row: Row, sql: str, options: ReadOptions) -> Query:
        query = Query(row, "query_id", "user_name", "execution_status", row.text("error_message"))
        query.seconds = _seconds(row, "total_elapsed_time")
        query.database, query.schema = row.text("database_name"), row.text("schema_name")
        changed = _total(row, "rows_inserted", "rows_updated", "rows_deleted", "rows_unloaded")
        produced = row.count("rows_produced")
        # Snowflake is retiring that column. Its successor is 1 for any write.
        if produced is None and analysis_of(sql, self.name).kind == "select":
            produced = row.count("rows_written_to_result")
        query.rows = _rows_of(sql, self.name, changed, produced)
        query.metrics = _metrics(row, bytes_read="bytes_scanned", bytes_written="bytes_written")
        query.binds = _binds(row)
        return query

    def namespace_of(self, row: Row) -> str | None:
        organization, account = row.text("organization_name"), row.text("account_name")
        return f"snowflake://{organization}-{account}".lower() if organization and account else None


class BigQuery(Warehouse):
    name = "bigquery"
    sql_column = "query"
    history_columns = frozenset({"job_id", "creation_time", "end_time", "total_slot_ms"})
    history_columns |= {"total_bytes_processed", "user_email"}
    history_columns |= {"destination_table", "destination_table_table_id"}
    column_list_columns = frozenset({"is_hidden", "is_system_defined", "is_partitioning_column"})
    column_list_columns |= {"clustering_ordinal_position"}

    def read_query(self, row: Row, sql: str, options: ReadOptions) -> Query:
        query = Query(row, "job_id", "user_email", "state", _error(row))
        query.started = query.started or _time(row, "creation_time")
        query.parent = row.text("parent_job_id")
        session = row.record("session_info").text("session_id")
        query.session = session or query.session or query.parent
        changed = _total(row.record("dml_statistics"), *CHANGED_ROWS)
        query.rows = _total(row, *CHANGED_ROWS) if changed is None else changed
        cost = _metrics(row, cpu_seconds="total_slot_ms", bytes_read="total_bytes_processed")
        query.metrics = {} if row.flag("cache_hit") else cost
        project, dataset, table = _destination(row)
        query.database = row.text("project_id") or options.default_database or project
        # Every result, and every temporary table of a script, is kept in a hidden dataset.
        is_result = dataset.startswith("_") and table.startswith("anon")
        if not table or is_result or HIDDEN_DATASET.fullmatch(dataset):
            return query
        # A statement that names its target without a dataset shows which is the default.
        if not query.session and (target := TARGET.search(sql)) and target[1] == table:
            query.schema = options.default_schema or dataset
        if analysis_of(sql, self.name).kind not in ("drop", "alter"):
            query.destination = ".".join(filter(None, (project, dataset, table.partition("$")[0])))
        return query


class Databricks(Warehouse):
    name = "databricks"
    namespace_example = "databricks://WORKSPACE-HOST"
    sql_column = "statement_text"
    history_columns = frozenset(
        {"statement_id", "start_time", "end_time", "total_duration_ms", "executed_by"}
    )
    column_list_columns = frozenset(
        {"full_data_type", "partition_index", "partition_ordinal_position"}
    )

    def read_query(self, row: Row, sql: str, options: ReadOptions) -> Query:
        message = row.text("error_message")
        query = Query(row, "statement_id", "executed_by", "execution_status", message)
        query.seconds = _seconds(row, "total_duration_ms")
        query.rows = _rows_of(sql, self.name, row.count("written_rows"), row.count("produced_rows"))
        cost = _metrics(row, cpu_seconds="total_task_duration_ms", bytes_read="read_bytes")
        cost |= _metrics(row, bytes_written="written_bytes", rows_read="read_rows")
        query.metrics = {} if row.flag("from_result_cache") else cost
        return query


SNOWFLAKE = Snowflake()
WAREHOUSES = {warehouse.name: warehouse for warehouse in (Databricks(), SNOWFLAKE, BigQuery())}


def history_of(columns: Columns) -> Warehouse | None:
    with_sql = (warehouse for warehouse in WAREHOUSES.values() if warehouse.sql_column in columns)
    return next((warehouse for warehouse in with_sql if columns & warehouse.history_columns), None)


def column_list_of(columns: Columns) -> Warehouse | None:
    """Find whose column list this is. None if it has only the SQL standard's columns."""
    return next((w for w in WAREHOUSES.values() if columns & w.column_list_columns), None)


def is_export(columns: Columns) -> bool:
    lists_columns = {"table_name", "column_name"} <= columns and columns & DESCRIBE_A_COLUMN
    return bool(lists_columns or history_of(columns))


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


def _metrics(row: Row, **columns: str) -> dict[str, float]:
    """Read metrics from the columns that are named for them. Those of time are in milliseconds."""
    found = {
        metric: _seconds(row, column) if metric.endswith("_seconds") else row.count(column)
        for metric, column in columns.items()
    }
    return {metric: value for metric, value in found.items() if value is not None}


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


def _error(row: Row) -> str | None:
    given = row.structure("error_result")
    if isinstance(given, str):
        return given
    result = row.record("error_result")
    return result.text("message") or result.text("reason") or row.text("error_message")


def _destination(row: Row) -> tuple[str | None, str, str]:
    """Read a BigQuery job's destination: its project, dataset and table, which may be empty."""
    given = row.structure("destination_table")
    if isinstance(given, str):
        if dotted := DOTTED_TABLE.fullmatch(given):
            return dotted[1], dotted[2], dotted[3]
        raise InputError("destination_table is neither a record nor PROJECT.DATASET.TABLE")
    # Selecting `destination_table.table_id` names the column after the field alone.
    for fields in (row.record("destination_table"), row):
        if (dataset := fields.text("dataset_id")) and (table := fields.text("table_id")):
            return fields.text("project_id") or row.text("project_id"), dataset, table
    return None, "", ""
