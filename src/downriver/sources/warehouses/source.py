"""The source that reads a warehouse's query histories as runs, and its column lists as schemas."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.facets import Schema, SchemaField
from downriver.model.names import Name, id_of
from downriver.plugins.sources import (
    Bookmark,
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.dbt.targets import LoggedTargets
from downriver.sources.events import EventBuilder, stated
from downriver.sources.executions import COMMENTS, Execution, StatementReader
from downriver.sources.files import InputFile
from downriver.sources.tabular.tables import Row, Table, find_table, is_parquet
from downriver.sources.warehouses.history import Entry, HistoryFile, Namespaces, Timeline
from downriver.sources.warehouses.vendors import (
    WAREHOUSES,
    Warehouse,
    as_stored,
    column_list_of,
    history_of,
    is_export,
)
from downriver.sql import analysis_of

SOURCE = "information-schema"
ABOUT_A_RELATION = re.compile(COMMENTS + r"(?:\w+\s+){1,6}(?:table|view)\s", re.I | re.S)
DAY = timedelta(days=1)


class _Listing(NamedTuple):
    where: str
    columns: dict[str, tuple[float, SchemaField]]
    """Each with its position."""


class _Remembered(msgspec.Struct, array_like=True):
    started: datetime
    ended: datetime
    key: str
    namespace: str
    connection: str | None
    database: str | None
    schema: str | None
    sql: str
    seconds: float | None = None


class WarehouseExports:
    """Reads histories and column lists together, since either may name the other's namespace."""

    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        # No other source reads Parquet, so say what is wrong with a file that the user named.
        is_named_parquet = file.folder is None and is_parquet(file)
        return is_named_parquet or find_table(file, is_export) is not None

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        tables: list[Table] = []
        for file in files:
            table = find_table(file, is_export)
            if table is None:
                yield rejected(file.label, "damaged, or not a query history or a list of columns")
            elif not any(table.rows()):
                yield notice(file.label, "the export has no rows")
            else:
                tables.append(table)
        namespaces = Namespaces(options)
        namespaces.learn(tables)
        for warehouse in WAREHOUSES.values():
            if histories := [table for table in tables if history_of(table.columns) is warehouse]:
                yield from _read_histories(histories, warehouse, namespaces, options)
        column_lists = [table for table in tables if not history_of(table.columns)]
        yield from _read_column_lists(column_lists, namespaces, options)
        yield from namespaces.bookmarks()


def _read_histories(
    tables: Sequence[Table], warehouse: Warehouse, namespaces: Namespaces, options: ReadOptions
) -> Iterator[SourceItem]:
    """Read one warehouse's files as one history, since an unload deals rows out among many."""
    days = set()
    try:
        with closing(Timeline()) as timeline:
            for table in tables:
                for item in HistoryFile(table, warehouse, namespaces, options).entries():
                    if not isinstance(item, Entry):
                        yield item
                    elif timeline.add(item):
                        days.add(item.started.date())
            for entry in _recall(days, warehouse.name, options):
                if timeline.has("connection", entry.execution.connection):
                    timeline.add(entry)
            yield from each_problem_once(_runs(timeline, warehouse.name, options))
    except sqlite3.OperationalError as error:
        cause = f"cannot sort the history in the temporary folder: {error}"
        raise InputError(f"{tables[0].label}: {cause}") from None


def _runs(timeline: Timeline, dialect: str, options: ReadOptions) -> Iterator[SourceItem]:
    targets = LoggedTargets(options.settings.production_targets)
    reader = StatementReader(dialect, dialect, targets.why_left_out)
    invalid: Counter[str] = Counter()
    for entry in timeline:
        execution = entry.execution
        if entry.is_recalled:
            reader.recall(execution)
            continue
        if timeline.holds_statements_of(entry, dialect):
            continue
        items = list(reader.read(execution))
        if not items or reader.has_claimed_time(execution):
            yield from _remember(entry, dialect, options)
        for item in items:
            if isinstance(item, Rejected) and execution.error:
                invalid[execution.where.rpartition(":")[0]] += 1
            elif isinstance(item, SourceEvent) and not entry.is_dated:
                yield replace(item, subject=f"{execution.namespace} {execution.key}")
            else:
                yield item
    for label, count in invalid.items():
        yield notice(label, f"passed over failed statements that cannot be parsed: {count:,}")


def _remember(entry: Entry, dialect: str, options: ReadOptions) -> Iterator[Bookmark]:
    """Keep a statement that bears on a temporary table: the next export may begin mid-session."""
    ran = entry.execution
    kind = analysis_of(ran.sql, dialect).kind
    if ran.error or not entry.is_dated or kind in ("select", "other"):
        return
    # ALTER SESSION and CREATE USER have these kinds too.
    if kind in ("create", "alter", "drop") and not ABOUT_A_RELATION.match(ran.sql):
        return
    sql = as_stored(ran.sql, dialect, options)
    texts = (ran.key, ran.namespace, ran.connection, ran.database, ran.schema, sql)
    fields = [entry.started, ran.ended, *(text and storable(text) for text in texts), ran.seconds]
    name = _prefix(dialect, entry.started.date()) + id_of(fields[2:4])
    yield Bookmark(name, msgspec.json.encode(fields).decode())


def _recall(days: Iterable[date], dialect: str, options: ReadOptions) -> Iterator[Entry]:
    """Yield what was remembered of these days, and of the day before each."""
    for day in sorted({day - before for day in days for before in (timedelta(0), DAY)}):
        for name, value in options.bookmarks(_prefix(dialect, day)).items():
            # `forget` may have replaced any part of it.
            with suppress(msgspec.DecodeError):
                was = msgspec.structs.asdict(msgspec.json.decode(value, type=_Remembered))
                yield Entry(was.pop("started"), Execution(name, **was), is_recalled=True)


def _prefix(dialect: str, day: date) -> str:
    return f"warehouse-temporary:{dialect}:{day}:"


def _read_column_lists(
    tables: Sequence[Table], namespaces: Namespaces, options: ReadOptions
) -> Iterator[SourceItem]:
    listings: dict[Name, _Listing] = {}
    for table in tables:
        found: dict[Name, _Listing] = {}
        warehouse = column_list_of(table.columns) or namespaces.likely_warehouse()
        for item in namespaces.rows(table, warehouse):
            yield from _add_column(found, *item, options) if isinstance(item, tuple) else [item]
        if found and "ordinal_position" not in table.columns:
            yield notice(table.label, "the export has no ordinal_position, so its order was used")
        for name, listing in found.items():
            # The parts of one unload share no column. A file that repeats one is a newer export.
            if name in listings and listings[name].columns.keys().isdisjoint(listing.columns):
                listings[name].columns.update(listing.columns)
            else:
                listings[name] = listing
    builder, now = EventBuilder(SOURCE), datetime.now(UTC)
    for name, (where, columns) in listings.items():
        schema = Schema([field for _, field in sorted(columns.values(), key=lambda pair: pair[0])])
        event = builder.dataset_event(now, builder.dataset(name, stated(schema)))
        yield SourceEvent(where, event, subject=f"{SOURCE} {name.namespace} {name.name}")


def _add_column(
    found: dict[Name, _Listing], row: Row, namespace: str, options: ReadOptions
) -> Iterator[Rejected]:
    schema = row.text("table_schema")
    try:
        # `*` gives neither the hidden columns that BigQuery lists, nor Snowflake's dropped ones.
        is_system = (schema or "").lower() == "information_schema"
        if is_system or row.text("deleted") or row.flag("is_hidden"):
            return
        database = row.text("table_catalog") or options.default_database
        parts = (database, schema or options.default_schema, row.required("table_name"))
        position = row.count("ordinal_position")
        if position is None and "ordinal_position" in row.cells:
            raise InputError("ordinal_position is empty")
        kind = row.text("full_data_type") or row.text("data_type")
        column = SchemaField(row.required("column_name"), kind)
    except InputError as error:
        yield rejected(row.where, str(error))
        return
    name = Name(namespace, ".".join(filter(None, parts)))
    listing = found.setdefault(name, _Listing(row.where, {}))
    listing.columns.setdefault(column.name, (position or 0, column))
