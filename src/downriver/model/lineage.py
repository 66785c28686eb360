"""The answers about lineage: datasets, jobs, the edges between them, and changes to those."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from typing import TypeVar

import msgspec

from downriver.model.gaps import Gap
from downriver.model.names import Name
from downriver.model.roles import Role
from downriver.model.runs import RunState
from downriver.model.values import Value

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Node = TypeVar("Node", str, tuple[str, str])
_QUOTES = str.maketrans("", "", '"`[]')


class DatasetKind(StrEnum):
    TABLE = "table"
    FILE = "file"
    TOPIC = "topic"
    DASHBOARD = "dashboard"
    ML_MODEL = "ml_model"
    CHECK = "check"
    """A test or another query that judges what it reads, and writes nothing."""
    METRIC = "metric"
    """A metric, a semantic model or a saved query."""
    FUNCTION = "function"


class Evidence(StrEnum):
    """How an edge is known, strongest first."""

    OBSERVED = "observed"
    PARSED = "parsed"
    DECLARED = "declared"
    INFERRED = "inferred"


class Column(Value, frozen=True, omit_defaults=True):
    name: str
    type: str | None
    fields: tuple["Column", ...] = ()


def column_key(name: str) -> str:
    """Give a column's name without its case and quotes, which producers do not agree on."""
    return name.lower().translate(_QUOTES)


def with_nested(columns: Iterable[Column], prefix: str = "") -> Iterator[Column]:
    """Yield each column, followed by its fields under dotted names."""
    for column in columns:
        yield Column(prefix + column.name, column.type)
        yield from with_nested(column.fields, f"{prefix}{column.name}.")


class Dataset(Value, frozen=True):
    id: str
    namespace: str
    name: str
    kind: DatasetKind
    aliases: tuple[Name, ...]
    owners: tuple[str, ...]
    dropped: bool


class Job(Value, frozen=True):
    id: str
    namespace: str
    name: str
    parent: Name | None
    """The pipeline that the job is part of."""
    owners: tuple[str, ...]


class Edge(Value, frozen=True, omit_defaults=True):
    source: str = msgspec.field(name="from")
    target: str = msgspec.field(name="to")
    job: Name | None
    job_id: str | None
    evidence: Evidence
    first_seen: datetime
    last_seen: datetime
    current: bool
    columns_known: bool
    """Column lineage accounts for this edge, so a column that it leaves out is not used."""
    confidence: float | None = None
    """Only an inferred edge has this and what follows. It is 1 once a person has confirmed it."""
    match: float | None = None
    """That of its column that matches least."""
    directed: bool | None = None
    """False where nothing tells which end is the original."""


class ColumnEdge(Value, frozen=True, omit_defaults=True):
    source: str = msgspec.field(name="from")
    source_column: str = msgspec.field(name="from_column")
    target: str = msgspec.field(name="to")
    target_column: str | None = msgspec.field(name="to_column")
    role: Role
    via_star: bool
    """The job never names the column: it passes through a `*`."""
    operations: tuple[str, ...]
    job_id: str | None
    evidence: Evidence
    first_seen: datetime
    last_seen: datetime
    current: bool
    confidence: float | None = None
    """Only an inferred edge has this and what follows. It is 1 once a person has confirmed it."""
    expression: str | None = None
    match: float | None = None
    """The share of the rows checked in which the expression gives the target's value."""
    directed: bool | None = None


class Lineage(Value, frozen=True, omit_defaults=True):
    datasets: tuple[Dataset, ...]
    jobs: tuple[Job, ...]
    edges: tuple[Edge, ...]
    gaps: tuple[Gap, ...]
    """What could not be read, and may hide an edge of this answer."""
    columns: tuple[ColumnEdge, ...] | None = None
    focus: tuple[str, ...] | None = None
    """The ids of the datasets that the traversal began at."""
    focus_job: str | None = None
    """The id of the job, where the traversal began at one."""
    notes: tuple[str, ...] = ()
    """Reasons to doubt the answer."""


class SchemaVersion(Value, frozen=True):
    since: datetime
    columns: tuple[Column, ...]


class ColumnStatistics(Value, frozen=True):
    nulls: float | None
    distinct: float | None


class Check(Value, frozen=True):
    name: str
    column: str | None
    passed: bool


class Usage(Value, frozen=True):
    """Reads of a dataset that wrote nothing."""

    user: str
    reads: int
    last_read: datetime


class DatasetDetails(Value, frozen=True):
    dataset: Dataset
    description: str | None
    columns: tuple[Column, ...]
    schema_history: tuple[SchemaVersion, ...]
    rows: float | None
    column_statistics: dict[str, ColumnStatistics]
    checks: tuple[Check, ...]
    usage: tuple[Usage, ...]
    gaps: tuple[Gap, ...]


class RunSummary(Value, frozen=True):
    run_id: str
    state: RunState
    time: datetime
    metrics: dict[str, float]
    error: str | None


class JobDetails(Value, frozen=True):
    job: Job
    description: str | None
    sql: str | None
    children: tuple[Job, ...]
    recent_runs: tuple[RunSummary, ...]
    gaps: tuple[Gap, ...]


class Match(Value, frozen=True):
    id: str
    """The id of the job or dataset; for a column, of its dataset."""
    kind: str
    namespace: str
    name: str
    column: str | None = None


class DatasetPage(Value, frozen=True):
    datasets: tuple[Dataset, ...]
    next: str | None
    """The `after` that gives the next page, if there is one."""


class JobPage(Value, frozen=True):
    jobs: tuple[Job, ...]
    next: str | None
    """The `after` that gives the next page, if there is one."""


class MatchList(Value, frozen=True):
    matches: tuple[Match, ...]


class GraphChangeKind(StrEnum):
    NEW_JOB = "new_job"
    NEW_EDGE = "new_edge"
    VANISHED_EDGE = "vanished_edge"
    SCHEMA = "schema"
    LOGIC = "logic"


class GraphChange(Value, frozen=True):
    kind: GraphChangeKind
    time: datetime
    """When it was first seen; for a vanished edge, when it was last seen."""
    dataset: Dataset | None = None
    """The dataset whose schema changed, or that the edge leads to."""
    source: Dataset | None = None
    job: Job | None = None
    details: str | None = None
    incident_id: str | None = None
    """For a change of logic: the incident that holds its diff."""


class GraphChanges(Value, frozen=True):
    since: datetime | None
    changes: tuple[GraphChange, ...]


class Surroundings(Value, frozen=True):
    """What a neighbourhood leaves out around one of its datasets."""

    upstream: int
    """How many of its direct sources are left out."""
    downstream: int
    pipeline: str | None
    """The pipeline that writes it."""


class Neighbourhood(Value, frozen=True):
    lineage: Lineage
    """Its `columns` are those of the trace."""
    surroundings: dict[str, Surroundings]
    changes: tuple[GraphChange, ...]
    trace_is_cut: bool
    """The traced column reaches more datasets than these."""


class Hub(Value, frozen=True):
    dataset: Dataset
    readers: int
    """How many datasets have ever been made straight from it."""


class Overview(Value, frozen=True):
    datasets: int
    jobs: int
    hubs: tuple[Hub, ...]
    notes: tuple[str, ...] = ()
    """Reasons to doubt every answer from the store."""


def grouped(pairs: Iterable[tuple[K, V]]) -> defaultdict[K, list[V]]:
    """List the values of each key, in their order."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def breadth_first(
    start: Iterable[Node], onward: Callable[[list[Node]], Iterable[Node]]
) -> Iterator[Node]:
    """Yield these nodes and all that they lead to, nearest first. `onward` takes a whole hop."""
    seen = set(start)
    frontier = sorted(seen)
    while frontier:
        yield from frontier
        frontier = sorted(set(onward(frontier)) - seen)
        seen.update(frontier)


def postorder(starts: Iterable[K], onward: Callable[[K], Iterable[K]]) -> Iterator[K]:
    """Yield each node after those that it leads to. A cycle is cut where it closes.

    It does not recurse, since a chain can be thousands long.

    >>> list(postorder(["a"], {"a": ["b"], "b": ["c"], "c": ["a"]}.__getitem__))
    ['c', 'b', 'a']
    """
    entered: set[K] = set()
    waiting = [(node, False) for node in starts]
    while waiting:
        node, is_done = waiting.pop()
        if is_done:
            yield node
        elif node not in entered:
            entered.add(node)
            waiting += [(node, True), *((far, False) for far in onward(node))]


def compare_columns(
    before: Iterable[Column], after: Iterable[Column]
) -> tuple[list[str], list[str], list[str]]:
    """List the columns that were added, those that were removed, and each change of type."""
    old, new = ({c.name: c.type or "no type" for c in with_nested(s)} for s in (before, after))
    return (
        [name for name in new if name not in old],
        [name for name in old if name not in new],
        [f"{name} from {old[name]} to {to}" for name, to in new.items() if old.get(name, to) != to],
    )
