"""Group anomalous runs by root cause, and decide whether each group's incident is over."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import islice
from operator import attrgetter

from downriver.incidents.anomalous_runs import AnomalousRun, event_order
from downriver.incidents.causality import TOGETHER, affected_columns, cause_weight
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import AnomalyKind, Resolution, Severity, StoredAnomaly
from downriver.model.incidents import Decision, IncidentStatus
from downriver.model.lineage import breadth_first, grouped

# A fault reaches the jobs downstream within a nightly cycle, or by their next run if that is later.
USUAL_LAG = timedelta(hours=24)
MAX_LAG = timedelta(days=35)
# However many runs are anomalous, each is weighed against only these few.
MAX_UPSTREAM = 50
MAX_BEFORE, MAX_AFTER = 8, 2
MIN_OUTAGE_JOBS = 5
MIN_OUTAGE_PIPELINES = 2

OF_OUTPUT = (AnomalyKind.FAILURE, AnomalyKind.VOLUME, AnomalyKind.NULLS)
ENDINGS = {Decision.ACCEPTED: Resolution.ACCEPTED, Decision.RESOLVED: Resolution.CLOSED}
ENDED = attrgetter("ended")

Label = tuple[str, str]
"""Something that a run is or does, by which the runs that it may have harmed find it."""


@dataclass
class Group:
    """The anomalous runs of one incident."""

    runs: list[AnomalousRun]
    """The root cause, then the others in order."""
    cause_of: dict[str, str] = field(default_factory=dict)
    is_outage: bool = False
    """Nothing but their number links its faults."""
    status: IncidentStatus = IncidentStatus.OPEN
    resolution: Resolution | None = None

    @property
    def root(self) -> AnomalousRun:
        return self.runs[0]

    @property
    def anomalies(self) -> list[StoredAnomaly]:
        return [stored for run in self.runs for stored in run.anomalies]

    @property
    def severity(self) -> Severity:
        found = (stored.anomaly.severity for stored in self.anomalies if not stored.accepted_ahead)
        return max(found, key=attrgetter("rank"), default=Severity.LOW)


def labels_of(run: AnomalousRun) -> list[Label]:
    return [
        ("of", run.subject_id),
        *(("writes", node) for node in run.writes),
        *(("task of", pipeline) for pipeline in run.pipelines),
        *_sibling_labels(run),
    ]


def cause_window(run: AnomalousRun) -> tuple[datetime, datetime]:
    """Give the span in which a run's cause must have ended."""
    since = min(run.began - USUAL_LAG, run.previous or run.began)
    return max(since, run.began - MAX_LAG), run.ended + USUAL_LAG


def outage_label(run: AnomalousRun) -> Label | None:
    """Jobs that are late together share a scheduler; those with one error, perhaps a warehouse."""
    may_be_one = not run.continues and (run.kind == AnomalyKind.FRESHNESS or run.error)
    return (run.name.namespace, run.error) if may_be_one else None


class CauseFinder:
    """Links each of some runs to its likeliest cause."""

    def __init__(self, runs: Sequence[AnomalousRun], graph: LineageGraph) -> None:
        self._runs = runs
        self._sources = graph.sources_upstream({n for run in runs for n in run.reads | run.writes})
        self._reach = cache(partial(affected_columns, graph))
        self._index: defaultdict[Label, list[AnomalousRun]] = defaultdict(list)

    def nodes_above(self, runs: Iterable[AnomalousRun]) -> set[str]:
        """List the datasets that these runs touch, and all that those are made from."""
        return set(self._upstream_of({node for run in runs for node in run.reads | run.writes}))

    def labels_sought_by(self, run: AnomalousRun) -> list[Label]:
        if run.continues or run.changed_code:
            return []
        upstream = (("writes", node) for node in self._upstream_of(run.reads))
        return [*upstream, ("task of", run.subject_id), *_neighbour_labels(run)]

    def link(self, others: Iterable[AnomalousRun]) -> dict[str, str]:
        """Map the id of each run to that of its cause, which may be one of the `others`.

        A run has at most one cause, so two faults stay apart even where their effects meet.
        """
        for run in sorted([*self._runs, *others], key=attrgetter("order")):
            for label in labels_of(run):
                self._index[label].append(run)
        cause_of: dict[str, str] = {}
        # Latest first, so that a cycle is left open at its earliest run.
        for run in reversed(self._runs):
            causes = [run.continues] if run.continues else self._likeliest_first(run)
            if cause := next((c for c in causes if _root(c, cause_of) != run.id), None):
                cause_of[run.id] = cause
        return cause_of

    def _upstream_of(self, start: set[str]) -> Iterator[str]:
        """List these nodes and all that they are made from, nearest first."""
        return breadth_first(start, lambda nodes: (s for n in nodes for s in self._sources[n]))

    def _likeliest_first(self, run: AnomalousRun) -> list[str]:
        if run.changed_code:
            return []
        nodes = self._upstream_of(run.reads)
        writers = (writer for node in nodes for writer in self._nearest(run, ("writes", node)))
        upstream = set(islice(writers, MAX_UPSTREAM))
        candidates = upstream.union(
            self._in_window(run, ("task of", run.subject_id)),
            *(self._nearest(run, label) for label in _neighbour_labels(run)),
        )
        weighed = [
            (weight, cause.order, cause.id)
            for cause in candidates - {run}
            if (weight := cause_weight(cause, run, cause in upstream, self._reach))
        ]
        return [cause_id for *_, cause_id in sorted(weighed, reverse=True)]

    def _in_window(self, run: AnomalousRun, label: Label) -> list[AnomalousRun]:
        if not (runs := self._index.get(label)):
            return []
        since, until = cause_window(run)
        return runs[bisect_left(runs, since, key=ENDED) : bisect_right(runs, until, key=ENDED)]

    def _nearest(self, run: AnomalousRun, label: Label) -> list[AnomalousRun]:
        runs = self._in_window(run, label)
        middle = bisect_right(runs, run.ended, key=ENDED)
        return runs[max(middle - MAX_BEFORE, 0) : middle + MAX_AFTER]


def group_by_root(runs: Sequence[AnomalousRun], links: Mapping[str, str]) -> list[Group]:
    """Group the runs whose links lead to one root cause, or to one outage."""
    cause_of, outages = dict(links), set()
    for first, *others in _outages(run for run in runs if run.id not in links):
        outages.add(first)
        cause_of |= {other.id: first.id for other in others}
    roots = (run for run in runs if run.id not in cause_of)
    groups = {run.id: Group([run], is_outage=run in outages) for run in roots}
    shortcuts = dict(cause_of)
    for run in runs:
        if run.id in cause_of:
            root = shortcuts[run.id] = _root(run.id, shortcuts)
            groups[root].runs.append(run)
            groups[root].cause_of[run.id] = cause_of[run.id]
    return list(groups.values())


def status_of(group: Group, decisions: Mapping[str, Decision]) -> IncidentStatus:
    # A job that the fault held up has caught up by running.
    held_up = (run for run in group.runs if AnomalyKind.FRESHNESS == run.kind != group.root.kind)
    caught_up = {stored for run in held_up for stored in run.anomalies if not stored.is_missing_run}
    made = {stored: decisions.get(stored.anomaly.id) for stored in group.anomalies}
    if all(stored.cleared or stored in caught_up or made[stored] in ENDINGS for stored in made):
        return IncidentStatus.RESOLVED
    is_known = Decision.ACKNOWLEDGED in made.values()
    return IncidentStatus.ACKNOWLEDGED if is_known else IncidentStatus.OPEN


def resolution_of(
    group: Group, decisions: Mapping[str, Decision], faults: Mapping[str, Sequence[StoredAnomaly]]
) -> Resolution:
    """Say how a resolved incident ended. `faults` is what `first_faults` gives."""
    # An episode's last anomaly decides, since one that a person closed may have gone on.
    last = {stored.episode: stored for stored in sorted(group.anomalies, key=event_order)}

    def is_undecided_loss(fault: StoredAnomaly) -> bool:
        is_loss = fault.kind == AnomalyKind.VOLUME and fault.anomaly.severity is Severity.HIGH
        return is_loss and decisions.get(fault.anomaly.id) not in ENDINGS

    def is_superseded(stored: StoredAnomaly) -> bool:
        return (cleared := stored.cleared) is not None and any(
            fault.episode not in last
            and fault.began <= cleared
            and (fault.cleared is None or fault.cleared > cleared)
            and (fault.began >= stored.began or is_undecided_loss(fault))
            for fault in faults.get(stored.subject_id, ())
        )

    def resolution(stored: StoredAnomaly) -> Resolution:
        # A low similarity beside other findings clears at once, and so has no end of its own.
        is_summary = stored.kind == AnomalyKind.BEHAVIORAL_DEVIATION and stored.resolution is None
        if is_summary and stored.cleared:
            return Resolution.RECOVERED
        if (decision := decisions.get(stored.anomaly.id)) in ENDINGS:
            return ENDINGS[decision]
        if stored.resolution is not Resolution.ACCEPTED and is_superseded(stored):
            return Resolution.SUPERSEDED
        return stored.resolution or Resolution.RECOVERED

    return min(map(resolution, last.values()), key=list(Resolution).index)


def first_faults(anomalies: Iterable[StoredAnomaly]) -> dict[str, list[StoredAnomaly]]:
    """List, by subject, the start of each episode in which it failed or had the wrong data."""
    latest_first = sorted(anomalies, key=event_order, reverse=True)
    first = {(s.episode, s.cleared): s for s in latest_first if s.kind in OF_OUTPUT}
    return grouped((stored.subject_id, stored) for stored in first.values())


def _neighbour_labels(run: AnomalousRun) -> list[Label]:
    """Label its own job, its pipelines, their other tasks, and like runs that share an input."""
    return [
        *(("of", job_id) for job_id in (run.subject_id, *run.pipelines)),
        *(("task of", pipeline) for pipeline in run.pipelines[:1]),
        *_sibling_labels(run),
    ]


def _sibling_labels(run: AnomalousRun) -> list[Label]:
    return [(f"{run.kind} beside", shared) for shared in (*run.reads, *run.pipelines)]


def _root(run_id: str, cause_of: Mapping[str, str]) -> str:
    while run_id in cause_of:
        run_id = cause_of[run_id]
    return run_id


def _outages(roots: Iterable[AnomalousRun]) -> Iterator[list[AnomalousRun]]:
    """Find the faults that no lineage links, but that are too many at once to be chance."""
    bursts: defaultdict[Hashable, list[list[AnomalousRun]]] = defaultdict(list)
    for run in sorted(roots, key=attrgetter("began")):
        if label := outage_label(run):
            if not bursts[label] or run.began - bursts[label][-1][-1].began > TOGETHER:
                bursts[label].append([])
            bursts[label][-1].append(run)
    for burst in (burst for alike in bursts.values() for burst in alike):
        unstarted = [run for run in burst if run.is_unstarted and run.is_pipeline]
        if len({run.subject_id for run in burst}) >= MIN_OUTAGE_JOBS:
            yield burst
        elif len({run.subject_id for run in unstarted}) >= MIN_OUTAGE_PIPELINES:
            yield unstarted
