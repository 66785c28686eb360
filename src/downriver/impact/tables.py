"""Each dataset's columns, contents and activity, as they were known at one time."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, func, select

from downriver.lineage.edges import Access
from downriver.lineage.facts import Fact, facts_in
from downriver.lineage.graph import LineageGraph
from downriver.lineage.schemas import SIGHTINGS, Columns, current_schemas, decode_columns
from downriver.model.events import read_event
from downriver.model.lineage import Dataset, with_nested
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.model.runs import FINISHED, RunState
from downriver.store import log
from downriver.store.entries import read_document
from downriver.store.graph_tables import accesses, datasets, facts, schemas, signatures
from downriver.store.queries import chunks, select_in
from downriver.store.runs import runs

# MERGED impact.context.activity
# How the jobs that write each dataset have been running.

RECENT_RUNS = 20
SECONDS_A_DAY = 86_400

Write = Row[*tuple[Any, ...]]


class Activity(NamedTuple):
    updates_a_day: float = 0.0
    seconds: float = 0.0
    failure_rate: float = 0.0


class _Measured(msgspec.Struct):
    metrics: dict[str, float] = {}


MEASURED = msgspec.msgpack.Decoder(_Measured)


def recent_writes(
    connection: Connection, nodes: Iterable[str], at: datetime | None
) -> defaultdict[str, list[Write]]:
    """The last few runs and declarations that wrote each dataset, latest first."""
    age = func.row_number().over(
        partition_by=datasets.c.node_id, order_by=(runs.c.last_seen.desc(), runs.c.id)
    )
    query = (
        select(datasets.c.node_id, runs.c.id, accesses.c.schema_id, age.label("age"))
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .join(runs, runs.c.signature_id == accesses.c.signature_id)
        .where(accesses.c.access == Access.WRITE)
    )
    if at:
        query = query.where(runs.c.last_seen <= at)
    found: defaultdict[str, list[Write]] = defaultdict(list)
    for chunk in chunks(nodes):
        aged = query.where(datasets.c.node_id.in_(chunk)).subquery()
        recent = (
            select(aged, runs.c.state, runs.c.last_seen, runs.c.behaviour, runs.c.events)
            .join(runs, runs.c.id == aged.c.id)
            .where(aged.c.age <= RECENT_RUNS)
            .order_by(aged.c.age)
        )
        for row in connection.execute(recent).all():
            found[row[0]].append(row)
    return found


def activity_of(writes: list[Write]) -> Activity:
    finished = [write for write in writes if write.state in FINISHED]
    if not finished:
        return Activity()
    times = [write.last_seen for write in finished]
    gaps = [(later - earlier).total_seconds() for later, earlier in pairwise(times)]
    metrics = [MEASURED.decode(write.behaviour).metrics for write in finished]
    return Activity(
        updates_a_day=SECONDS_A_DAY / max(median(gaps), 1.0) if gaps else 0.0,
        seconds=median([run[DURATION] for run in metrics if DURATION in run] or [0.0]),
        failure_rate=sum(write.state != RunState.COMPLETED for write in finished) / len(finished),
    )


# MERGED impact.context.types
# The family of a column's type, whichever engine spells it.


class Family(StrEnum):
    TEXT = "text"
    INTEGER = "integer"
    FRACTIONAL = "fractional"
    DATE = "date"
    TIME = "time"
    BOOLEAN = "boolean"
    OTHER = "other"
    UNKNOWN = "unknown"


NUMBERS = (Family.INTEGER, Family.FRACTIONAL)
NARROWINGS = {
    (Family.FRACTIONAL, Family.INTEGER),
    (Family.TIME, Family.DATE),
}
PATTERNS = {
    Family.OTHER: r"array|struct|map|list|interval|point|blob|\[",
    Family.TEXT: r"char|text|str|utf8|clob",
    Family.BOOLEAN: r"bool",
    Family.TIME: r"time",
    Family.DATE: r"date",
    Family.INTEGER: r"int|long|serial|short",
    Family.FRACTIONAL: r"dec|num|float|double|real|money",
}


@lru_cache(maxsize=1024)
def family_of(type_name: str | None) -> Family:
    if not type_name:
        return Family.UNKNOWN
    lowered = type_name.lower()
    if lowered.startswith("enum"):
        # Its values follow, and may spell anything.
        return Family.TEXT
    return next((f for f, pattern in PATTERNS.items() if re.search(pattern, lowered)), Family.OTHER)


# MERGED impact.context.tables

# What is not measured is taken to be ordinary, so that ignorance never hides a change.
USUAL_ROWS = 5_000.0
USUAL_DISTINCT = 100.0
CONTENTS = (Fact.ROWS, Fact.COLUMN_METRICS)


class Values(NamedTuple):
    """What a column holds."""

    family: Family
    filled: float
    """The number of rows where it is not null."""
    distinct: float


@dataclass(frozen=True, slots=True)
class Table:
    dataset: Dataset
    rows: float
    types: dict[str, str | None]
    """By the column's name in lower case, as are `metrics`."""
    metrics: dict[str, dict[str, float | None]]
    schema_changes: int
    activity: Activity
    _values: dict[str, Values] = field(default_factory=dict)

    def values(self, column: str) -> Values:
        return self._values.get(column) or self._values.setdefault(column, self._measure(column))

    def _measure(self, column: str) -> Values:
        measured = self.metrics.get(column) or {}
        nulls, distinct = measured.get("nullCount"), measured.get("distinctCount")
        # The rows may be those of one append, and the other counts those of the whole table.
        filled = self.rows - (nulls if nulls and 0 < nulls <= self.rows else 0.0)
        filled = filled or max(distinct or 0.0, 0.0)
        return Values(
            family_of(self.types.get(column)),
            filled,
            min(USUAL_DISTINCT if distinct is None else max(distinct, 0.0), filled),
        )


def read_tables(graph: LineageGraph, nodes: set[str], at: datetime | None) -> dict[str, Table]:
    connection = graph.connection
    writes = recent_writes(connection, nodes, at)
    contents, outdated = _latest_contents(connection, nodes, at)
    versions = _schema_versions(connection, nodes, at)
    columns = _schemas_then(connection, versions) if at else current_schemas(connection, nodes)
    tables = {}
    for node, dataset in graph.datasets(nodes).items():
        known = contents[node]
        if node in outdated:
            known = _logged_contents(connection, dataset, writes[node]) | known
        rows, metrics = known.get(Fact.ROWS), known.get(Fact.COLUMN_METRICS) or {}
        # A run that wrote no rows may have had none to add. Only a profile shows a table is empty.
        is_counted = rows is not None and (rows > 0 or (rows == 0 and metrics))
        tables[node] = Table(
            dataset=dataset,
            rows=float(rows or 0) if is_counted else USUAL_ROWS,
            types={c.name.lower(): c.type for c in with_nested(columns.get(node, ()))},
            metrics={k.lower(): v for k, v in metrics.items()},
            schema_changes=max(len(set(versions[node])) - 1, 0),
            activity=activity_of(writes[node]),
        )
    return tables


def _latest_contents(
    connection: Connection, nodes: set[str], at: datetime | None
) -> tuple[defaultdict[str, dict[Fact, Any]], set[str]]:
    """What was measured by then, and the datasets that have been measured again since."""
    query = (
        select(datasets.c.node_id, facts.c.key, facts.c.time, facts.c.value)
        .join(facts, facts.c.owner_id == datasets.c.id)
        .where(facts.c.key.in_(CONTENTS))
        .order_by(facts.c.time, facts.c.tiebreak)
    )
    contents: defaultdict[str, dict[Fact, Any]] = defaultdict(dict)
    outdated = set()
    for node, key, time, value in select_in(connection, query, datasets.c.node_id, nodes):
        if at and time > at:
            outdated.add(node)
        else:
            contents[node][Fact(key)] = msgspec.json.decode(value)
    return contents, outdated


def _logged_contents(
    connection: Connection, dataset: Dataset, writes: Iterable[Write]
) -> dict[Fact, Any]:
    """What the last run to write the dataset said of it."""
    done = (write for write in writes if write.state in (RunState.COMPLETED, RunState.DECLARED))
    if (last := next(done, None)) is None:
        return {}
    spellings = {Name(dataset.namespace, dataset.name), *dataset.aliases}
    return {
        fact: msgspec.to_builtins(value)
        for logged in log.read_at(connection, msgspec.msgpack.decode(last.events))
        for output in read_event(read_document(logged.body)).outputs
        if Name(output.namespace, output.name) in spellings
        for fact, value in facts_in(output.all_facets)
        if fact in CONTENTS
    }


def _schema_versions(
    connection: Connection, nodes: set[str], at: datetime | None
) -> defaultdict[str, list[str]]:
    """Oldest first. A reader may state only the columns that it used, so writers are believed."""
    query = SIGHTINGS.order_by(signatures.c.first_seen, signatures.c.id)
    if at:
        query = query.where(signatures.c.first_seen <= at)
    read: defaultdict[str, list[str]] = defaultdict(list)
    written: defaultdict[str, list[str]] = defaultdict(list)
    for row in select_in(connection, query, datasets.c.node_id, nodes):
        (read if row.access == Access.READ else written)[row.node_id].append(row.schema_id)
    return defaultdict(list, {node: seen[-1:] for node, seen in read.items()} | written)


def _schemas_then(connection: Connection, versions: dict[str, list[str]]) -> dict[str, Columns]:
    latest = {node: seen[-1] for node, seen in versions.items()}
    stored = select_in(connection, select(schemas), schemas.c.id, set(latest.values()))
    columns = {row.id: decode_columns(row.columns) for row in stored}
    return {node: columns[schema_id] for node, schema_id in latest.items()}
