# mypy: ignore-errors
"""Tracing each odd run to the one that went wrong first."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import NamedTuple

from downriver.incidents.anomalous_runs import OF_DATA, OddRun
from downriver.incidents.causality import Suspects, holds_back, plausibility
from downriver.lineage.bundles import Bundle
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import AnomalyKind
from downriver.model.roles import Role
from downriver.model.runs import CLOCK_SKEW

# MERGED incidents.column_reach
# Whether trouble in some columns can reach a run, as far as column lineage knows.

EVERY_COLUMN = "*"
ASIDE = (AnomalyKind.BEHAVIORAL_DEVIATION, AnomalyKind.TYPE_USAGE)

Reach = set[tuple[str, str]]


def columns_of(run: OddRun) -> frozenset[str]:
    """The columns that its trouble is confined to, or none."""
    stated = [symptom.anomaly.columns for symptom in run.symptoms if symptom.kind not in ASIDE]
    return frozenset(name.lower() for names in stated for name in names if all(stated))


def _subjects_of(graph: LineageGraph, run: OddRun) -> set[str]:
    """The datasets that its trouble shows in; all that it touches, where that is not known."""
    named = {symptom.anomaly.dataset for symptom in run.symptoms if symptom.kind not in ASIDE}
    touched = graph.datasets(run.writes | run.reads)
    found = {node for node, dataset in touched.items() if dataset.name in named}
    return found if len(found) >= len(named) else set(touched)


def reach_from(graph: LineageGraph, run: OddRun) -> Reach:
    waiting = [(node, column) for node in _subjects_of(graph, run) for column in columns_of(run)]
    reached, crossed = set(waiting), set[Bundle]()
    while waiting:
        node, column = waiting.pop()
        for arc in graph.spanning_arcs([node], "downstream", crossed):
            onward = {EVERY_COLUMN}
            if arc.columns_known and column != EVERY_COLUMN:
                onward = {
                    (link.target_column or EVERY_COLUMN).lower()
                    for link in graph.column_edges(arc)
                    if link.source_column.lower() == column and link.role is not Role.UNUSED
                }
            new = {(arc.target, name) for name in onward} - reached
            reached |= new
            waiting += new
    return reached


def reaches(reach: Reach, run: OddRun) -> bool:
    wanted = columns_of(run)
    nodes = run.writes | run.reads if wanted else run.writes or run.reads
    return any(
        node in nodes and (not wanted or column in wanted or (column == EVERY_COLUMN))
        for node, column in reach
    )


# MERGED incidents.crowds
# Troubles that no lineage links, but that are too many at once to be chance.

TOGETHER = timedelta(hours=1)
MANY_JOBS = 5
MANY_PIPELINES = 2


def crowds(roots: list[OddRun], suspects: Suspects) -> Iterator[list[OddRun]]:
    """Late together, they share a scheduler; failing with one error, perhaps a warehouse."""
    for spell in _spells(roots, suspects):
        unstarted = [run for run in spell if run.is_unstarted and suspects.is_pipeline(run)]
        if _count_jobs(spell) >= MANY_JOBS:
            yield spell
        elif _count_jobs(unstarted) >= MANY_PIPELINES:
            yield unstarted


def _spells(roots: list[OddRun], suspects: Suspects) -> Iterator[list[OddRun]]:
    under_way: defaultdict[Hashable, list[OddRun]] = defaultdict(list)
    for run in sorted(roots, key=lambda run: run.began):
        if run.kind is AnomalyKind.FRESHNESS or run.error:
            key = suspects.job_of(run).namespace, run.error
            if under_way[key] and run.began - under_way[key][-1].began > TOGETHER:
                yield under_way.pop(key)
            under_way[key].append(run)
    yield from under_way.values()


def _count_jobs(runs: list[OddRun]) -> int:
    return len({run.job_id for run in runs})


# MERGED incidents.grouping

OWN_TASK = 2.0
OWN_PIPELINE = 1.5
EARLIER_TASK = 0.2
SIBLING = 0.1
# A column that is gone may be gone from the lineage too.
UNTRACED_SCHEMA = 0.3
SURVIVED_ONCE = 0.5


class Group(NamedTuple):
    runs: list[OddRun]
    """The root cause, then the others in order."""
    cause_of: dict[OddRun, OddRun]
    is_crowd: bool
    """Nothing but their number links its troubles."""


def group_by_cause(odd_runs: Sequence[OddRun], graph: LineageGraph) -> list[Group]:
    """A run has at most one cause, so two faults stay apart even where their effects meet."""
    suspects = Suspects(odd_runs, graph)
    links = _Links(odd_runs, suspects, graph)
    cause_of: dict[OddRun, OddRun] = {}
    for run in reversed(odd_runs):
        causes = [run.continues] if run.continues else links.causes_of(run)
        # Latest first, so that a cycle is left open at its earliest run.
        if cause := next((c for c in causes if _root(c, cause_of) is not run), None):
            cause_of[run] = cause
    leaders = set()
    for first, *others in crowds([run for run in odd_runs if run not in cause_of], suspects):
        leaders.add(first)
        cause_of |= dict.fromkeys(others, first)
    groups = {
        run: Group([run], cause_of, run in leaders) for run in odd_runs if run not in cause_of
    }
    shortcuts = dict(cause_of)
    for run in odd_runs:
        if run in cause_of:
            root = shortcuts[run] = _root(run, shortcuts)
            groups[root].runs.append(run)
    return list(groups.values())


def _root(run: OddRun, cause_of: dict[OddRun, OddRun]) -> OddRun:
    while run in cause_of:
        run = cause_of[run]
    return run


class _Links:
    def __init__(self, odd_runs: Sequence[OddRun], suspects: Suspects, graph: LineageGraph) -> None:
        self._places = {run: place for place, run in enumerate(odd_runs)}
        self._suspects = suspects
        self._reach = cache(lambda run: reach_from(graph, run))

    def causes_of(self, run: OddRun) -> list[OddRun]:
        """Likeliest first, and the latest of equals."""
        if run.changed_code:
            return []
        upstream = self._suspects.upstream(run)
        weights = {
            cause: weight
            for cause in upstream | self._suspects.beside(run)
            if cause is not run and (weight := self._weight(cause, run, cause in upstream))
        }
        return sorted(weights, key=lambda c: (weights[c], self._places[c]), reverse=True)

    def _weight(self, cause: OddRun, run: OddRun, feeds_it: bool) -> float:
        if cause.job_id == run.job_id:
            return plausibility(cause, run) if cause.key == run.key else 0.0
        if (
            run.previous
            and cause.cleared
            and cause.cleared < run.previous
            and not _announced(cause)
        ):
            return 0.0
        if self._is_part_of(cause, run):
            overlaps = cause.ended >= run.began and cause.began <= run.ended + CLOCK_SKEW
            # A pipeline that began late, or not at all, cannot blame its tasks.
            return OWN_TASK + _likeness(cause, run) if overlaps and not run.is_unstarted else 0.0
        both_late = AnomalyKind.FRESHNESS is cause.kind is run.kind
        if cause.began > run.began + (TOGETHER if both_late else CLOCK_SKEW):
            return 0.0
        if self._is_part_of(run, cause):
            return OWN_PIPELINE if both_late else 0.0
        if feeds_it:
            return self._through_data(cause, run)
        if self._may_wait_for(cause, run):
            return EARLIER_TASK
        return SIBLING if self._share_a_source(cause, run) else 0.0

    def _through_data(self, cause: OddRun, run: OddRun) -> float:
        weight = plausibility(cause, run)
        if weight and columns_of(cause) and not reaches(self._reach(cause), run):
            weight *= UNTRACED_SCHEMA if cause.kind is AnomalyKind.SCHEMA else 0.0
        return weight * SURVIVED_ONCE if run.previous and cause.ended < run.previous else weight

    def _may_wait_for(self, earlier: OddRun, run: OddRun) -> bool:
        """Where tasks name no datasets, as sensors do not, their order is all that is known."""
        pipelines_of = self._suspects.pipelines_of
        if not pipelines_of(run) or pipelines_of(run)[:1] != pipelines_of(earlier)[:1]:
            return False
        if run.kind is AnomalyKind.FRESHNESS:
            return not (earlier.writes and run.reads) and holds_back(earlier)
        follows = earlier.ended <= run.began <= earlier.ended + TOGETHER
        return follows and not run.reads and AnomalyKind.FAILURE is earlier.kind is run.kind

    def _share_a_source(self, one: OddRun, other: OddRun) -> bool:
        """Like troubles in jobs with one input, or in one pipeline, have a cause out of sight."""
        if one.kind is not other.kind or not other.began - TOGETHER <= one.began <= other.began:
            return False
        these, those = one.symptoms[0].anomaly, other.symptoms[0].anomaly
        is_alike = these.details == those.details
        if one.kind is AnomalyKind.PARAMETER_SHIFT:
            pipelines_of = self._suspects.pipelines_of
            return is_alike and not set(pipelines_of(one)).isdisjoint(pipelines_of(other))
        is_of_data = one.kind in OF_DATA and these.columns == those.columns
        return (is_of_data or (is_alike and bool(one.error))) and bool(one.reads & other.reads)

    def _is_part_of(self, task: OddRun, run: OddRun) -> bool:
        return self._suspects.job_of(run) in self._suspects.pipelines_of(task)


def _announced(run: OddRun) -> bool:
    return any(symptom.announced for symptom in run.symptoms)


def _likeness(task: OddRun, pipeline: OddRun) -> float:
    return float(any(symptom.kind is pipeline.kind for symptom in task.symptoms))
