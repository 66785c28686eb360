"""What the jobs downstream of a change did when they next ran.

A job that has not run since is unknown. So is a failure or an anomaly that has another
explanation: the job was failing already, its own logic changed, or a second change reached it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from downriver.graph.lineage_graph import Arc, LineageGraph
from downriver.impact.mining.causes import Cause, find_causes
from downriver.impact.severity import SEVERITY
from downriver.model.changes import ChangeKind, LabelledChange, Origin, Outcome
from downriver.model.findings import AnomalyKind
from downriver.model.names import job_id
from downriver.model.runs import RunState
from downriver.store.derived import anomalies, runs

MOST_CAUSES = 2_000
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
    for cause in history.causes[-MOST_CAUSES:]:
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
            runs.c.job_id.in_(jobs), runs.c.state.in_(ENDED), runs.c.echo_of.is_(None)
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
