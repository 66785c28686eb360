"""Which datasets stand, and which edges are current, at one time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select, true

from downriver.lineage.edges import Access
from downriver.model.runs import RunState
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import Query, select_in
from downriver.store.runs import runs

# An edge lapses when its job has gone on without it for twice its usual interval, within these
# bounds, and for this many runs.
SHORTEST_GRACE = timedelta(days=14)
LONGEST_GRACE = timedelta(days=100)
RUNS_WITHOUT = 3

RUNS_TOUCHING = (
    select(datasets.c.node_id)
    .join(accesses, accesses.c.dataset_id == datasets.c.id)
    .join(runs, runs.c.signature_id == accesses.c.signature_id)
)
SPANS = select(
    signatures.c.job_id, func.min(signatures.c.first_seen), func.max(signatures.c.last_seen)
).group_by(signatures.c.job_id)
DECLARATIONS = (
    select(signatures.c.job_id, func.max(runs.c.last_seen))
    .join(runs, runs.c.signature_id == signatures.c.id)
    .where(signatures.c.declared)
    .group_by(signatures.c.job_id)
)
HAS_SQL = select(signatures.c.id, signatures.c.has_sql)
DROPS = (
    RUNS_TOUCHING.add_columns(func.max(runs.c.last_seen))
    .where(accesses.c.access == Access.DROP)
    .group_by(datasets.c.node_id)
)


@dataclass(slots=True)
class Sightings:
    first: datetime
    last: datetime
    count: int
    ever_declared: bool

    def __add__(self, other: "Sightings") -> "Sightings":
        return Sightings(
            min(self.first, other.first),
            max(self.last, other.last),
            self.count + other.count,
            self.ever_declared or other.ever_declared,
        )


class _Activity(NamedTuple):
    first: datetime
    last: datetime
    last_declared: datetime | None


class Currency:
    """Call `prepare` with the nodes and jobs of some edges before asking about them."""

    def __init__(self, connection: Connection, at: datetime | None) -> None:
        self._connection = connection
        self._at = at
        self._last_drop: dict[str, datetime | None] = {}
        self._dropped: set[str] = set()
        self._activity: dict[str, _Activity] = {}
        self._has_sql: dict[str, bool] = {}
        self._completions: dict[str, list[datetime]] = {}

    def prepare(self, nodes: Iterable[str], job_ids: Iterable[str] = ()) -> None:
        self._load_drops(set(nodes) - self._last_drop.keys())
        self._load_activity(set(job_ids) - self._activity.keys())

    def is_dropped(self, node: str) -> bool:
        return node in self._dropped

    def is_current(self, source: str, target: str, job_id: str | None, seen: Sightings) -> bool:
        if source in self._dropped or target in self._dropped:
            return False
        emptied = self._last_drop[target]
        if emptied and seen.last < emptied and not seen.ever_declared:
            return False
        activity = self._activity.get(job_id or "")
        if job_id is None or activity is None:
            return True
        if seen.ever_declared and activity.last_declared and activity.last_declared > seen.last:
            return False
        return not self._has_gone_on(job_id, seen, activity.last, SHORTEST_GRACE)

    def stays_declared(self, job_id: str | None, columns: Sightings, later: Iterable[str]) -> bool:
        """Whether the latest declaration has these columns, and the `later` signatures no SQL."""
        activity = self._activity.get(job_id or "")
        declared = activity and activity.last_declared
        if not (declared and columns.ever_declared) or declared > columns.last:
            return False
        wanted = set(later)
        found = select_in(self._connection, HAS_SQL, signatures.c.id, wanted - self._has_sql.keys())
        self._has_sql |= {row.id: row.has_sql for row in found}
        return not any(self._has_sql[signature_id] for signature_id in wanted)

    def is_replaced(self, job_id: str | None, columns: Sightings, edge: Sightings) -> bool:
        """Whether the edge has gone on without these columns. An edit shows soon."""
        if job_id is None or job_id not in self._activity or columns.last == edge.last:
            return False
        return self._has_gone_on(job_id, columns, edge.last, shortest_grace=timedelta(0))

    def _has_gone_on(
        self, job_id: str, seen: Sightings, until: datetime, shortest_grace: timedelta
    ) -> bool:
        usual_interval = (seen.last - self._activity[job_id].first) / seen.count
        grace = min(max(2 * usual_interval, shortest_grace), LONGEST_GRACE)
        if until - seen.last <= grace:
            return False
        since = [time for time in self._latest_completions(job_id) if time > seen.last]
        return len(since) >= RUNS_WITHOUT and since[0] - seen.last > grace

    def _latest_completions(self, job_id: str) -> list[datetime]:
        if job_id not in self._completions:
            query = (
                select(runs.c.last_seen)
                .where(runs.c.job_id == job_id, runs.c.state == RunState.COMPLETED)
                .where(runs.c.signature_id.is_not(None), self._by_then(runs.c.last_seen))
                .order_by(runs.c.last_seen.desc())
                .limit(RUNS_WITHOUT)
            )
            self._completions[job_id] = list(self._connection.scalars(query))
        return self._completions[job_id]

    def _load_activity(self, job_ids: set[str]) -> None:
        declarations = self._until_then(DECLARATIONS)
        rows = select_in(self._connection, declarations, signatures.c.job_id, job_ids)
        declared = {row[0]: row[1] for row in rows}
        for job, first, last in select_in(self._connection, SPANS, signatures.c.job_id, job_ids):
            self._activity[job] = _Activity(first, last, declared.get(job))

    def _load_drops(self, nodes: set[str]) -> None:
        self._last_drop |= dict.fromkeys(nodes)
        drops = self._until_then(DROPS)
        for node, time in select_in(self._connection, drops, datasets.c.node_id, nodes):
            self._last_drop[node] = time
            if not self._is_seen_after(node, time):
                self._dropped.add(node)

    def _is_seen_after(self, node: str, drop: datetime) -> bool:
        """A job that fails for want of the dataset does not bring it back."""
        # A job's declaration says what it would write. A Dataset event says what is there.
        has_happened = runs.c.state.in_([RunState.RUNNING, RunState.COMPLETED])
        written = (accesses.c.access == Access.WRITE) & (has_happened | runs.c.job_id.is_(None))
        read = (
            (accesses.c.access == Access.READ)
            & (runs.c.state == RunState.COMPLETED)
            & (runs.c.first_seen > drop)
        )
        query = RUNS_TOUCHING.where(datasets.c.node_id == node, runs.c.last_seen > drop)
        query = query.where(written | read, self._by_then(runs.c.first_seen))
        return self._connection.scalar(query.limit(1)) is not None

    def _until_then(self, of_runs: Query) -> Query:
        return of_runs if self._at is None else of_runs.where(runs.c.last_seen <= self._at)

    def _by_then(self, time: ColumnElement[datetime]) -> ColumnElement[bool]:
        return true() if self._at is None else time <= self._at
