"""What the jobs downstream of a change did when they next ran.

A job that has not run since is unknown. So is a failure or an anomaly that has another
explanation: the job was failing already, its own logic changed, or a second change reached it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, func, select

from downriver.lineage.edges import Access
from downriver.lineage.graph import Arc, LineageGraph
from downriver.lineage.schemas import Columns, decode_columns
from downriver.model.anomalies import AnomalyKind, Finding
from downriver.model.changes import SEVERITY, Change, ChangeKind, LabelledChange, Origin, Outcome
from downriver.model.facets import Sql
from downriver.model.names import has_suffix, job_id
from downriver.model.runs import RunState
from downriver.monitoring.code import code_of
from downriver.store.graph_tables import accesses, datasets, schemas
from downriver.store.monitoring import anomalies
from downriver.store.queries import select_in
from downriver.store.runs import runs

# MERGED impact.mining.causes
# The moments at which a dataset's schema, logic or data changed.

FINDING = msgspec.msgpack.Decoder(Finding)
OF_DATA = (AnomalyKind.VOLUME, AnomalyKind.NULLS, AnomalyKind.FRESHNESS)
WRITTEN = accesses.join(datasets, datasets.c.id == accesses.c.dataset_id)
IS_WRITE = accesses.c.access == Access.WRITE


@dataclass(eq=False)
class Cause:
    """All that one run changed in one dataset."""

    node: str
    run_key: str
    began: datetime
    ended: datetime
    changes: list[Change] = field(default_factory=list)
    """Those of its schema, then of its logic, then of its data."""
    until: datetime | None = None
    """When it was over, or was overtaken by another."""

    @property
    def is_of_logic(self) -> bool:
        return any(change.kind is ChangeKind.LOGIC for change in self.changes)

    @property
    def change(self) -> Change:
        """The one that stands for them all."""
        first, *others = self.changes
        if not any(
            other.kind in (ChangeKind.DROP, ChangeKind.RENAME, ChangeKind.RETYPE)
            for other in others
        ):
            return first
        unknown = Change(ChangeKind.LOGIC, first.dataset, namespace=first.namespace)
        return next((change for change in others if change.kind is ChangeKind.LOGIC), unknown)


def find_causes(connection: Connection) -> list[Cause]:
    """Oldest first. Some are themselves the effects of others."""
    causes: dict[tuple[str, str], Cause] = {}
    echoes = set()
    for row, changes, until in (*_of_schemas(connection), *_of_anomalies(connection)):
        fresh = Cause(row.node_id, row.run_key, row.first_seen, row.last_seen, until=until)
        causes.setdefault((row.node_id, row.run_key), fresh).changes += changes
        if row.duplicate_of:
            echoes.add(row.run_key)
    found = _without_echoes([cause for cause in causes.values() if cause.changes], echoes)
    return sorted(found, key=lambda cause: (cause.ended, cause.node, cause.run_key))


def _without_echoes(causes: list[Cause], echoes: set[str]) -> list[Cause]:
    """What a statement changed counts towards the watched run that executed it."""
    originals = defaultdict(list)
    for cause in causes:
        if cause.run_key not in echoes:
            originals[cause.node].append(cause)
    kept = [cause for own in originals.values() for cause in own]
    for echo in (cause for cause in causes if cause.run_key in echoes):
        during = (c for c in originals[echo.node] if c.began <= echo.ended <= c.ended)
        if original := next(during, None):
            original.changes[:0], original.until = echo.changes, echo.until
        else:
            kept.append(echo)
    return kept


Found = Iterator[tuple[Row[*tuple[Any, ...]], list[Change], datetime | None]]
WRITES = (
    select(*datasets.c["node_id", "namespace", "name"], runs.c.id.label("run_key"))
    .add_columns(*runs.c["first_seen", "last_seen", "duplicate_of"])
    .select_from(WRITTEN.join(runs, runs.c.signature_id == accesses.c.signature_id))
    .where(IS_WRITE)
)


def _of_schemas(connection: Connection) -> Found:
    has_schema = accesses.c.schema_id.is_not(None)
    varied = (
        select(datasets.c.node_id)
        .select_from(WRITTEN)
        .where(IS_WRITE, has_schema)
        .group_by(datasets.c.node_id)
        .having(func.count(accesses.c.schema_id.distinct()) > 1)
    )
    query = WRITES.add_columns(*accesses.c["schema_id", "schema_is_stated"]).where(has_schema)
    timelines = defaultdict(list)
    for row in connection.execute(
        query.where(datasets.c.node_id.in_(varied)).order_by(*runs.c["last_seen", "id"])
    ):
        timelines[row.node_id].append(row)
    used = {row.schema_id for rows in timelines.values() for row in rows}
    stored = select_in(connection, select(*schemas.c["id", "columns"]), schemas.c.id, used)
    columns = {key: decode_columns(text) for key, text in stored}
    for rows in timelines.values():
        # Types that are parsed from SQL are not spelled as a database states them.
        trusted = [row for row in rows if row.schema_is_stated] or rows
        turns = [(old, new) for old, new in pairwise(trusted) if old.schema_id != new.schema_id]
        ends = [*(new.last_seen for _, new in turns[1:]), None]
        for (old, new), until in zip(turns, ends, strict=False):
            changes = _alterations(columns[old.schema_id], columns[new.schema_id])
            yield new, [_of(new, *change) for change in changes], until


def _alterations(before: Columns, after: Columns) -> Iterator[tuple[ChangeKind, str, str | None]]:
    """A column is taken as renamed where a new one of its type has its place."""
    old, new = ({column.name.lower(): column for column in side} for side in (before, after))
    for place, was in enumerate(before):
        if now := new.get(was.name.lower()):
            if was.type and now.type and was.type.lower() != now.type.lower():
                yield ChangeKind.RETYPE, was.name, now.type
        elif (
            place < len(after)
            and (heir := after[place]).name.lower() not in old
            and heir.type == was.type
        ):
            yield ChangeKind.RENAME, was.name, heir.name
        else:
            yield ChangeKind.DROP, was.name, None


def _of_anomalies(connection: Connection) -> Found:
    query = (
        WRITES.add_columns(*anomalies.c["finding", "cleared"])
        .join(anomalies, anomalies.c.run_key == runs.c.id)
        .where(anomalies.c.id == anomalies.c.episode)
        .where(anomalies.c.kind.in_([AnomalyKind.LOGIC_CHANGE, *OF_DATA]))
        .order_by(anomalies.c.kind != AnomalyKind.LOGIC_CHANGE, anomalies.c.kind)
    )
    for row in connection.execute(query).all():
        finding = FINDING.decode(row.finding)
        if finding.kind is AnomalyKind.LOGIC_CHANGE:
            code = code_of(connection, row.run_key)
            sql = code.query if isinstance(code, Sql) else None
            yield row, [_of(row, ChangeKind.LOGIC, sql=sql)], None
        elif change := _of_data(row, finding):
            # One that is accepted at once is cleared, but not over.
            yield row, [change], row.cleared if row.cleared != row.last_seen else None


def _of_data(row: Row[*tuple[Any, ...]], finding: Finding) -> Change | None:
    if finding.kind is AnomalyKind.FRESHNESS:
        return _of(row, ChangeKind.LATE)
    if (measured := finding.measurement) is None:
        return None
    metric, _, subject = measured.metric.partition(":")
    if finding.kind is AnomalyKind.NULLS:
        dataset, _, column = subject.rpartition(":")
        rise = round(max(measured.seen - measured.expected, 0), 3)
        is_here = has_suffix(row.name, dataset)
        return _of(row, ChangeKind.NULLS, column, fraction=rise) if is_here else None
    if not metric.endswith("written") or subject not in ("", row.name) or measured.expected <= 0:
        return None
    growth = measured.seen / measured.expected - 1
    kind = ChangeKind.DUPLICATE_ROWS if growth > 0 else ChangeKind.LOSE_ROWS
    return _of(row, kind, fraction=round(min(abs(growth), 1), 3))


def _of(
    row: Row[*tuple[Any, ...]],
    kind: ChangeKind,
    column: str | None = None,
    to: str | None = None,
    **rest: Any,
) -> Change:
    return Change(kind, row.name, column, to, namespace=row.namespace, **rest)


# MERGED impact.mining.aftermath

MAX_CAUSES = 2_000
LONGEST_WAIT = timedelta(days=35)
AN_INSTANT = timedelta(microseconds=1)
# A completed run has a `failure` where a check of its data failed.
SYMPTOMS = {AnomalyKind.VOLUME, AnomalyKind.NULLS, AnomalyKind.FAILURE}
# Such a run was not normal, but may have written the same.
STRAINS = {AnomalyKind.DURATION, AnomalyKind.CPU, AnomalyKind.MEMORY}
ENDED = (RunState.COMPLETED, RunState.FAILED)


class Sighting(NamedTuple):
    outcome: Outcome | None
    run_key: str
    ended: datetime
    until: datetime
    """How long its readers can be taken to read what this run left."""


@dataclass
class Aftermath:
    cause: Cause
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By the id of a dataset or a pipeline."""
    names: dict[str, str] = field(default_factory=dict)


def mine_changes(connection: Connection) -> list[LabelledChange]:
    """Oldest first. Each is dated just before it began, so the graph of that time lacks it."""
    return [
        LabelledChange(
            found.cause.change,
            {found.names[asset]: outcome for asset, outcome in found.outcomes.items()},
            found.cause.began - AN_INSTANT,
            Origin.MINED,
        )
        for found in find_aftermaths(connection)
        if found.outcomes
    ]


def find_aftermaths(connection: Connection) -> list[Aftermath]:
    history = History(connection)
    followed = []
    blamed: Counter[tuple[str, str]] = Counter()
    for cause in history.causes[-MAX_CAUSES:]:
        if blamed[cause.node, cause.run_key] and not cause.is_of_logic:
            continue
        graph = LineageGraph(connection, cause.ended)
        arcs = [
            arc
            for arc in graph.spanning_walk([cause.node], "downstream")
            if arc.target not in (cause.node, arc.source)
        ]
        seen = history.follow(cause, arcs)
        blamed.update(
            (node, s.run_key) for node, s in seen.items() if s.outcome is not Outcome.UNAFFECTED
        )
        followed.append((cause, graph, arcs, seen))
    return [
        _named(
            cause,
            graph,
            arcs,
            {
                node: s.outcome
                for node, s in seen.items()
                if s.outcome and blamed[node, s.run_key] < 2
            },
        )
        for cause, graph, arcs, seen in followed
    ]


class History:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.causes = find_causes(connection)
        self._altered = {(cause.node, cause.run_key): cause for cause in self.causes}
        self._anomalies = defaultdict(set)
        for run_key, kind in connection.execute(select(*anomalies.c["run_key", "kind"])):
            self._anomalies[run_key].add(kind)

    def follow(self, cause: Cause, arcs: list[Arc]) -> dict[str, Sighting]:
        last = cause.ended + LONGEST_WAIT
        seen = {cause.node: Sighting(None, cause.run_key, cause.ended, cause.until or last)}
        for node, inputs in _upstream_first(arcs):
            ready = [seen[arc.source] for arc in inputs if arc.source in seen]
            jobs = {arc.job_id for arc in inputs if arc.job_id}
            if ready and jobs and (found := self._next_run(cause, node, jobs, ready, last)):
                is_whole = len(ready) == len(inputs)
                if found.outcome is not Outcome.UNAFFECTED or is_whole:
                    seen[node] = found
        del seen[cause.node]
        return seen

    def _next_run(
        self, cause: Cause, node: str, jobs: set[str], ready: list[Sighting], last: datetime
    ) -> Sighting | None:
        """The first that went wrong after any input was ready, or the first after all were."""
        first, whole = min(s.ended for s in ready), max(s.ended for s in ready)
        until = min(s.until for s in ready)
        finished = select(*runs.c["id", "state", "first_seen", "last_seen"]).where(
            runs.c.job_id.in_(jobs), runs.c.state.in_(ENDED), runs.c.duplicate_of.is_(None)
        )
        later = finished.where(
            runs.c.last_seen >= first, runs.c.first_seen >= first, runs.c.last_seen <= last
        )
        with self._connection.execute(later.order_by(*runs.c["last_seen", "id"])) as found:
            for run in found:
                if run.first_seen >= until:
                    return None
                outcome = self._outcome(cause, node, run.id, run.state)
                if outcome is Outcome.UNAFFECTED and run.first_seen < whole:
                    continue
                if run.state == RunState.COMPLETED:
                    return Sighting(outcome, run.id, run.last_seen, last)
                mended = next((r.last_seen for r in found if r.state == RunState.COMPLETED), last)
                break
            else:
                return None
        earlier = finished.where(runs.c.last_seen < first).order_by(runs.c.last_seen.desc())
        before = self._connection.execute(earlier.limit(1)).first()
        was_failing = before is not None and before.state == RunState.FAILED
        return Sighting(None if was_failing else outcome, run.id, run.last_seen, mended)

    def _outcome(self, cause: Cause, node: str, run_key: str, state: str) -> Outcome | None:
        kinds = self._anomalies.get(run_key, set())
        if AnomalyKind.LOGIC_CHANGE in kinds:
            return None
        if state == RunState.FAILED:
            return Outcome.FAILS
        if cause.change.kind is ChangeKind.LATE and AnomalyKind.FRESHNESS in kinds:
            return Outcome.CHANGES
        altered = self._altered.get((node, run_key))
        is_altered = altered and altered.change.kind is not ChangeKind.LATE
        # Not a `schema` anomaly, which a reader has for merely stating its input's new one.
        if is_altered or kinds & SYMPTOMS:
            return Outcome.CHANGES
        return None if kinds & STRAINS else Outcome.UNAFFECTED


def _upstream_first(arcs: list[Arc]) -> Iterator[tuple[str, list[Arc]]]:
    """Each descendant with the edges into it. A cycle is entered where it is nearest."""
    waiting: dict[str, list[Arc]] = {}
    for arc in arcs:
        waiting.setdefault(arc.target, []).append(arc)
    while waiting:
        ready = [n for n, inputs in waiting.items() if all(a.source not in waiting for a in inputs)]
        for node in ready or [next(iter(waiting))]:
            inputs = waiting.pop(node)
            yield node, [arc for arc in inputs if arc.source not in waiting]


def _named(
    cause: Cause, graph: LineageGraph, arcs: list[Arc], outcomes: dict[str, Outcome]
) -> Aftermath:
    """A pipeline fares as the worst of what its jobs write, once that is certain."""
    names = {node: dataset.name for node, dataset in graph.datasets(outcomes).items()}
    jobs = graph.jobs(arc.job_id for arc in arcs)
    written = defaultdict(list)
    for arc in arcs:
        if arc.job_id and (pipeline := jobs[arc.job_id].parent):
            written[pipeline].append(outcomes.get(arc.target))
    for pipeline, found in written.items():
        worst = min(filter(None, found), key=SEVERITY, default=None)
        if worst and (worst is not Outcome.UNAFFECTED or None not in found):
            outcomes[job_id(pipeline)], names[job_id(pipeline)] = worst, pipeline.name
    return Aftermath(cause, outcomes, names)
