"""Each dataset's columns, contents and activity, as they were known at one time."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from downriver.impact.checking.results import TableSchema
from downriver.lineage.graph import LineageGraph
from downriver.lineage.projection import facts_in
from downriver.model.graph import Access, Fact, GraphRecords, WriteRecord
from downriver.model.lineage import Dataset, column_key, with_nested
from downriver.model.names import Name
from downriver.model.runs import FINISHED, RunState
from downriver.model.times import DAY

MAX_RECENT_RUNS = 20
# What is not measured is taken to be ordinary, so that ignorance never hides a change.
USUAL_ROWS = 5_000.0
USUAL_DISTINCT = 100.0
CONTENTS = (Fact.ROWS, Fact.COLUMN_METRICS)


class Family(StrEnum):
    """The family of a column's type, whichever engine spells it."""

    TEXT = "text"
    INTEGER = "integer"
    FRACTIONAL = "fractional"
    DATE = "date"
    TIME = "time"
    BOOLEAN = "boolean"
    OTHER = "other"
    UNKNOWN = "unknown"


NUMBERS = (Family.INTEGER, Family.FRACTIONAL)
NARROWINGS = {(Family.FRACTIONAL, Family.INTEGER), (Family.TIME, Family.DATE)}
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
    is_counted: bool = False
    """Whether `rows` was measured."""
    schema: TableSchema = field(default_factory=TableSchema)
    types: dict[str, str | None] = field(default_factory=dict)
    """Of its columns and their fields, by `column_key`, as are `metrics`."""
    metrics: dict[str, dict[str, float | None]] = field(default_factory=dict)
    schema_changes: int = 0
    activity: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Of the jobs that write it: updates a day, seconds a run, and the rate of failures."""
    _values: dict[str, Values] = field(default_factory=dict)

    def nulls(self, column: str) -> float | None:
        return (self.metrics.get(column) or {}).get("nullCount")

    def values(self, column: str) -> Values:
        if column not in self._values:
            measured = self.metrics.get(column) or {}
            nulls, distinct = measured.get("nullCount"), measured.get("distinctCount")
            # The rows may be those of one append, and the other counts those of the whole table.
            filled = self.rows - (nulls if nulls and 0 < nulls <= self.rows else 0.0)
            filled = filled or max(distinct or 0.0, 0.0)
            distinct = min(USUAL_DISTINCT if distinct is None else max(distinct, 0.0), filled)
            self._values[column] = Values(family_of(self.types.get(column)), filled, distinct)
        return self._values[column]


def read_tables(graph: LineageGraph, nodes: set[str]) -> dict[str, Table]:
    records, at = graph.records, graph.records.at
    writes = defaultdict(list, records.recent_writes(nodes, MAX_RECENT_RUNS))
    contents: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    measured_since = set()
    for record in records.facts("dataset", nodes, *CONTENTS):
        if at and record.time > at:
            measured_since.add(record.owner_id)
        else:
            contents[record.owner_id][record.fact] = record.value
    versions, partial = _schema_versions(records, nodes)
    if at:
        schemas = records.schemas({seen[-1] for seen in versions.values()})
        columns = {node: schemas[seen[-1]] for node, seen in versions.items()}
    else:
        columns = graph.schemas(nodes)
    tables = {}
    for node, dataset in graph.datasets(nodes).items():
        known = contents[node]
        if node in measured_since:
            known = _logged_contents(records, dataset, writes[node]) | known
        rows, metrics = known.get(Fact.ROWS), known.get(Fact.COLUMN_METRICS) or {}
        # A run that wrote no rows may have had none to add. Only a profile shows a table is empty.
        is_counted = rows is not None and (rows > 0 or (rows == 0 and metrics))
        tables[node] = Table(
            dataset=dataset,
            rows=float(rows or 0) if is_counted else USUAL_ROWS,
            is_counted=bool(is_counted),
            schema=TableSchema({c.name: c.type for c in columns.get(node, ())}, node in partial),
            types={column_key(c.name): c.type for c in with_nested(columns.get(node, ()))},
            metrics={column_key(k): v for k, v in metrics.items()},
            schema_changes=max(len(set(versions.get(node, ()))) - 1, 0),
            activity=_activity_of(writes[node]),
        )
    return tables


def names_of(dataset: Dataset) -> set[Name]:
    return {Name(dataset.namespace, dataset.name), *dataset.aliases}


def _activity_of(writes: list[WriteRecord]) -> tuple[float, float, float]:
    finished = [write for write in writes if write.state in FINISHED]
    intervals = [(new.last_seen - old.last_seen).total_seconds() for new, old in pairwise(finished)]
    updates = DAY / max(median(intervals), 1.0) if intervals else 0.0
    seconds = median([write.seconds for write in finished if write.seconds is not None] or [0.0])
    failures = sum(write.state != RunState.COMPLETED for write in finished)
    return updates, seconds, failures / max(len(finished), 1)


def _logged_contents(
    records: GraphRecords, dataset: Dataset, writes: Iterable[WriteRecord]
) -> dict[str, Any]:
    """Read what the last run to write the dataset said of it."""
    done = (write for write in writes if write.state in (RunState.COMPLETED, RunState.DECLARED))
    run = records.run(last.run_key) if (last := next(done, None)) else None
    spellings = names_of(dataset)
    said = [facets for name, facets in run.outputs.items() if name in spellings] if run else []
    return {fact: value for facets in said for fact, value in facts_in(facets) if fact in CONTENTS}


def _schema_versions(
    records: GraphRecords, nodes: set[str]
) -> tuple[dict[str, list[str]], set[str]]:
    """List each node's schemas, oldest first, and the nodes whose schema only a reader gave."""
    read, written = {}, defaultdict(list)
    for record in sorted(records.schema_records(nodes)):
        if records.at and record.first_seen > records.at:
            break
        if record.access == Access.READ:
            read[record.node] = [record.schema_id]
        else:
            written[record.node].append(record.schema_id)
    return read | written, read.keys() - written.keys()
