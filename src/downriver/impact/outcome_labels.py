"""Label past changes by what the jobs downstream did when they next ran.

A job that has not run since is unknown. So is a failure or an anomaly that has another
explanation: the job was failing already, its own logic changed, or a second change reached it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple

from downriver.lineage.graph import GraphEdge, LineageGraph, stored_graph
from downriver.model.anomalies import AnomalyKind, Finding
from downriver.model.changes import SEVERITY, Change, ChangeKind, LabelledChange, Origin, Outcome
from downriver.model.facets import Sql
from downriver.model.graph import Columns
from downriver.model.lineage import grouped
from downriver.model.names import has_suffix, job_id
from downriver.monitoring.lookups import code_of
from downriver.store import impact as stored
from downriver.store.impact import FinishedRun, Write
from downriver.store.store import Connection

# Changes of logic come first, and stand for those of data in the same run.
CAUSES = (AnomalyKind.LOGIC_CHANGE, AnomalyKind.FRESHNESS, AnomalyKind.NULLS, AnomalyKind.VOLUME)
OF_SCHEMA = (ChangeKind.DROP, ChangeKind.RENAME, ChangeKind.RETYPE)

Found = Iterator[tuple[Write, list[Change], datetime | None]]
"""Each write that changed a dataset, with its changes and when they were over."""

MAX_CAUSES = 2_000
MAX_WAIT = timedelta(days=35)
AN_INSTANT = timedelta(microseconds=1)
# A completed run has a `failure` where a check of its data failed.
SYMPTOMS = {AnomalyKind.VOLUME, AnomalyKind.NULLS, AnomalyKind.FAILURE}
# Such a run was not normal, but may have written the same.
COSTS = {AnomalyKind.DURATION, AnomalyKind.CPU, AnomalyKind.MEMORY}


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
        if not any(other.kind in OF_SCHEMA for other in others):
            return first
        unknown = Change(ChangeKind.LOGIC, first.dataset, namespace=first.namespace)
        return next((change for change in others if change.kind is ChangeKind.LOGIC), unknown)


class Observation(NamedTuple):
    outcome: Outcome | None
    run_key: str
    ended: datetime
    until: datetime
    """How long its readers can be taken to read what this run left."""


class Outcomes(NamedTuple):
    cause: Cause
    outcomes: dict[str, Outcome]
    """By the id of a dataset or a pipeline."""
    names: dict[str, str]


def mine_changes(connection: Connection) -> list[LabelledChange]:
    """List past changes with outcomes. Each is dated just before it began, to keep it unseen."""
    labelled = []
    for cause, outcomes, names in find_outcomes(connection):
        if by_name := {names[asset]: outcome for asset, outcome in outcomes.items()}:
            time = cause.began - AN_INSTANT
            labelled.append(LabelledChange(cause.change, by_name, time, Origin.MINED))
    return labelled


def find_outcomes(connection: Connection) -> list[Outcomes]:
    history = _History(connection)
    followed = []
    blamed: Counter[tuple[str, str]] = Counter()
    for cause in history.causes[-MAX_CAUSES:]:
        if blamed[cause.node, cause.run_key] and not cause.is_of_logic:
            continue
        graph = stored_graph(connection, cause.ended)
        walked = graph.spanning_walk([cause.node], "downstream")
        edges = [edge for edge in walked if edge.target not in (cause.node, edge.source)]
        seen = history.follow(cause, edges)
        harmed = (n for n in seen if seen[n].outcome is not Outcome.UNAFFECTED)
        blamed.update((node, seen[node].run_key) for node in harmed)
        followed.append((cause, graph, edges, seen))
    found = []
    for cause, graph, edges, seen in followed:
        known = {n: s.outcome for n, s in seen.items() if s.outcome and blamed[n, s.run_key] < 2}
        found.append(_named(cause, graph, edges, known))
    return found


def _find_causes(connection: Connection) -> list[Cause]:
    """List the changes in the store's history, oldest first. Some are the effects of others."""
    causes: dict[tuple[str, str], Cause] = {}
    duplicates = set()
    for write, changes, until in (*_of_schemas(connection), *_of_anomalies(connection)):
        fresh = Cause(write.node, write.run_key, write.began, write.ended, until=until)
        causes.setdefault((write.node, write.run_key), fresh).changes += changes
        if write.duplicate_of:
            duplicates.add(write.run_key)
    changed = [cause for cause in causes.values() if cause.changes]
    originals = grouped((cause.node, cause) for cause in changed if cause.run_key not in duplicates)
    kept = [cause for own in originals.values() for cause in own]
    # What a statement changed counts towards the watched run that executed it.
    for cause in (cause for cause in changed if cause.run_key in duplicates):
        during = (c for c in originals[cause.node] if c.began <= cause.ended <= c.ended)
        if original := next(during, None):
            original.changes[:0], original.until = cause.changes, cause.until
        else:
            kept.append(cause)
    return sorted(kept, key=lambda cause: (cause.ended, cause.node, cause.run_key))


def _of_schemas(connection: Connection) -> Found:
    for history in stored.schema_histories(connection):
        # Types that are parsed from SQL are not written as a database states them.
        trusted = [entry for entry in history if entry[2]] or history
        turns = [(w, old, new) for (_, old, _), (w, new, _) in pairwise(trusted) if old is not new]
        ends = [*(write.ended for write, _, _ in turns[1:]), None]
        for (write, old, new), until in zip(turns, ends, strict=False):
            yield write, [_change(write, k, c, to=to) for k, c, to in _alterations(old, new)], until


def _alterations(before: Columns, after: Columns) -> Iterator[tuple[ChangeKind, str, str | None]]:
    """Compare schemas. A column counts as renamed if a new one of its type has its place."""
    old, new = ({column.name.lower(): column for column in side} for side in (before, after))
    for was, heir in zip(before, chain(after, repeat(None)), strict=False):
        if now := new.get(was.name.lower()):
            if was.type and now.type and was.type.lower() != now.type.lower():
                yield ChangeKind.RETYPE, was.name, now.type
        elif heir and heir.name.lower() not in old and heir.type == was.type:
            yield ChangeKind.RENAME, was.name, heir.name
        else:
            yield ChangeKind.DROP, was.name, None


def _of_anomalies(connection: Connection) -> Found:
    for kind in CAUSES:
        for write, finding, cleared in stored.anomalous_writes(connection, kind):
            if kind is AnomalyKind.LOGIC_CHANGE:
                code = code_of(connection, write.run_key)
                sql = code.query if isinstance(code, Sql) else None
                yield write, [_change(write, ChangeKind.LOGIC, sql=sql)], None
            elif change := _of_data(write, finding):
                # One that is accepted at once is cleared, but not over.
                yield write, [change], cleared if cleared != write.ended else None


def _of_data(write: Write, finding: Finding) -> Change | None:
    if finding.kind == AnomalyKind.FRESHNESS:
        return _change(write, ChangeKind.LATE)
    if (measured := finding.measurement) is None:
        return None
    metric, _, subject = measured.metric.partition(":")
    if finding.kind == AnomalyKind.NULLS:
        dataset, _, column = subject.rpartition(":")
        rise = round(max(measured.seen - measured.expected, 0), 3)
        is_here = has_suffix(write.name, dataset)
        return _change(write, ChangeKind.NULLS, column, fraction=rise) if is_here else None
    if not metric.endswith("written") or subject not in ("", write.name) or measured.expected <= 0:
        return None
    growth = measured.seen / measured.expected - 1
    kind = ChangeKind.DUPLICATE_ROWS if growth > 0 else ChangeKind.LOSE_ROWS
    return _change(write, kind, fraction=round(min(abs(growth), 1), 3))


def _change(write: Write, kind: ChangeKind, column: str | None = None, **rest: Any) -> Change:
    return Change(kind, write.name, column, namespace=write.namespace, **rest)


class _History:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.causes = _find_causes(connection)
        self._altered = {(cause.node, cause.run_key): cause for cause in self.causes}
        self._anomalies = stored.anomaly_kinds_by_run(connection)

    def follow(self, cause: Cause, edges: list[GraphEdge]) -> dict[str, Observation]:
        last = cause.ended + MAX_WAIT
        seen = {cause.node: Observation(None, cause.run_key, cause.ended, cause.until or last)}
        for node, inputs in _upstream_first(edges):
            ready = [seen[edge.source] for edge in inputs if edge.source in seen]
            jobs = {edge.job_id for edge in inputs if edge.job_id}
            if ready and jobs and (found := self._next_run(cause, node, jobs, ready, last)):
                is_whole = len(ready) == len(inputs)
                if found.outcome is not Outcome.UNAFFECTED or is_whole:
                    seen[node] = found
        del seen[cause.node]
        return seen

    def _next_run(
        self, cause: Cause, node: str, jobs: set[str], ready: list[Observation], last: datetime
    ) -> Observation | None:
        """Find the first run that went wrong after any input was ready, or the first after all."""
        first, whole = min(s.ended for s in ready), max(s.ended for s in ready)
        until = min(s.until for s in ready)
        with closing(stored.finished_runs(self._connection, jobs, first, last)) as runs:
            for run in runs:
                if run.began >= until:
                    break
                outcome = self._outcome(cause, node, run)
                if run.failed:
                    recovered = next((later.ended for later in runs if not later.failed), last)
                    is_new = not stored.was_failing(self._connection, jobs, first)
                    return Observation(outcome if is_new else None, run.key, run.ended, recovered)
                if outcome is not Outcome.UNAFFECTED or run.began >= whole:
                    return Observation(outcome, run.key, run.ended, last)
        return None

    def _outcome(self, cause: Cause, node: str, run: FinishedRun) -> Outcome | None:
        kinds = self._anomalies.get(run.key, set())
        if AnomalyKind.LOGIC_CHANGE in kinds:
            return None
        if run.failed:
            return Outcome.FAILS
        if cause.change.kind is ChangeKind.LATE and AnomalyKind.FRESHNESS in kinds:
            return Outcome.CHANGES
        altered = self._altered.get((node, run.key))
        is_altered = altered and altered.change.kind is not ChangeKind.LATE
        # Not a `schema` anomaly, which a reader has for merely stating its input's new one.
        if is_altered or kinds & SYMPTOMS:
            return Outcome.CHANGES
        return None if kinds & COSTS else Outcome.UNAFFECTED


def _upstream_first(edges: list[GraphEdge]) -> Iterator[tuple[str, list[GraphEdge]]]:
    """List each descendant with the edges into it. A cycle is entered where it is nearest."""
    waiting = grouped((edge.target, edge) for edge in edges)
    while waiting:
        ready = [n for n, inputs in waiting.items() if all(a.source not in waiting for a in inputs)]
        for node in ready or [next(iter(waiting))]:
            inputs = waiting.pop(node)
            yield node, [edge for edge in inputs if edge.source not in waiting]


def _named(
    cause: Cause, graph: LineageGraph, edges: list[GraphEdge], outcomes: dict[str, Outcome]
) -> Outcomes:
    """Name the outcomes, and add pipelines: each fares as the worst of what it writes."""
    names = {node: dataset.name for node, dataset in graph.datasets(outcomes).items()}
    jobs = graph.jobs(edge.job_id for edge in edges)
    written = defaultdict(list)
    for edge in edges:
        if edge.job_id and (pipeline := jobs[edge.job_id].parent):
            written[pipeline].append(outcomes.get(edge.target))
    for pipeline, found in written.items():
        worst = min(filter(None, found), key=SEVERITY, default=None)
        if worst and (worst is not Outcome.UNAFFECTED or None not in found):
            outcomes[job_id(pipeline)], names[job_id(pipeline)] = worst, pipeline.name
    return Outcomes(cause, outcomes, names)
