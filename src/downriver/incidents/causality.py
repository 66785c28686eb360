# mypy: ignore-errors
"""How well one odd run explains another that it feeds, from 0 to 1. These are judgements."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from itertools import islice
from operator import attrgetter

from downriver.incidents.anomalous_runs import OF_DATA, OddRun
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import CHANGES_OF_CODE
from downriver.model.anomalies import AnomalyKind as Kind
from downriver.model.names import Name

# MERGED incidents.plausibility

COSTS = (Kind.DURATION, Kind.CPU, Kind.MEMORY, Kind.CALL_FREQUENCY, Kind.BEHAVIORAL_DEVIATION)
CONTENTS = (Kind.VOLUME, Kind.NULLS, Kind.FAILURE)
STRUCTURE = (Kind.SCHEMA, Kind.TYPE_USAGE)
MIN_DELAY = timedelta(minutes=5)
SHIFTED = 0.95
MILD = 0.5


def _explains(*effects: tuple[tuple[Kind, ...], float]) -> dict[Kind, float]:
    return {kind: weight for kinds, weight in effects for kind in kinds}


_OF_OTHER_DATA = _explains(
    (CONTENTS, 1.0),
    (COSTS, 0.9),
    ((Kind.FRESHNESS,), 0.6),
    ((Kind.PARAMETER_SHIFT, *STRUCTURE), 0.3),
)
_OF_OTHER_CODE = _OF_OTHER_DATA | _explains((STRUCTURE, 1.0))
_OF_NO_DATA = _explains((CONTENTS, 0.9), (COSTS, 0.5))
_OF_STRAIN = _explains((COSTS, 0.3))
EFFECTS: dict[Kind, dict[Kind, float]] = {
    **dict.fromkeys((*CHANGES_OF_CODE, *STRUCTURE), _OF_OTHER_CODE),
    **dict.fromkeys((Kind.VOLUME, Kind.PARAMETER_SHIFT), _OF_OTHER_DATA),
    **dict.fromkeys((Kind.FAILURE, Kind.FRESHNESS), _OF_NO_DATA),
    **dict.fromkeys((Kind.CPU, Kind.MEMORY, Kind.BEHAVIORAL_DEVIATION), _OF_STRAIN),
    Kind.NULLS: _explains((CONTENTS, 1.0), (COSTS, 0.4), (STRUCTURE, 0.4)),
    Kind.CALL_FREQUENCY: _explains((CONTENTS, 0.5), (COSTS, 0.5)),
    Kind.DURATION: _explains((COSTS, 0.5)),
}

# How often a run of this kind is the start of a trouble, rather than a sign of one.
ORIGINALITY: dict[Kind, float] = {
    **dict.fromkeys(Kind, 0.3),
    **dict.fromkeys((*CONTENTS, Kind.FRESHNESS), 0.5),
    **dict.fromkeys((*STRUCTURE, Kind.PARAMETER_SHIFT), 0.8),
    **dict.fromkeys(CHANGES_OF_CODE, 1.0),
}


def plausibility(cause: OddRun, effect: OddRun) -> float:
    kinds = {symptom.kind for symptom in cause.symptoms}
    # A slow job harms the data of one that did not wait for it.
    if Kind.DURATION in kinds and cause.ended > effect.began and cause.key != effect.key:
        kinds.add(Kind.FRESHNESS)
    if effect.kind is Kind.FRESHNESS and holds_back(cause):
        return 1.0
    shifts = _mild_shifts(cause) if cause.key != effect.key else []
    weights = dict.fromkeys(shifts, MILD) | dict.fromkeys(kinds, 1.0)
    return max(weight * EFFECTS[kind].get(effect.kind, 0.0) for kind, weight in weights.items())


def _mild_shifts(run: OddRun) -> list[Kind]:
    """In its data, which were no anomalies by themselves."""
    parts = run.symptoms[0].anomaly.parts
    return [Kind(p.name) for p in parts if p.name in OF_DATA and p.similarity <= SHIFTED]


def holds_back(run: OddRun) -> bool:
    """Whether those that wait for it would be late."""
    kinds = {symptom.kind for symptom in run.symptoms}
    is_slow = Kind.DURATION in kinds and run.ended - run.began >= MIN_DELAY
    return is_slow or Kind.FAILURE in kinds or Kind.FRESHNESS in kinds


# MERGED incidents.suspects
# The few odd runs that are worth weighing as the cause of another, among however many.

# A fault reaches the jobs downstream within a nightly cycle, or by their next run if that is later.
REACH = timedelta(hours=24)
LONGEST_REACH = timedelta(days=35)
MAX_UPSTREAM = 50
MAX_BEFORE, MAX_AFTER = 8, 2
ENDED = attrgetter("ended")


class Suspects:
    """`odd_runs` are in the order in which they ended."""

    def __init__(self, odd_runs: Sequence[OddRun], graph: LineageGraph) -> None:
        self._sources = graph.sources_upstream({node for run in odd_runs for node in run.reads})
        jobs = graph.jobs(run.job_id for run in odd_runs)
        self._names = {key: Name(job.namespace, job.name) for key, job in jobs.items()}
        self._parents = {self._names[key]: job.parent for key, job in jobs.items()}
        self._pipelines = cache(self._find_pipelines)
        self._index: defaultdict[Hashable, list[OddRun]] = defaultdict(list)
        for run in odd_runs:
            keys = [
                ("of", self.job_of(run)),
                *(("writes", node) for node in run.writes),
                *(("task of", pipeline) for pipeline in self.pipelines_of(run)),
                *self._likenesses(run),
            ]
            for key in keys:
                self._index[key].append(run)

    def job_of(self, run: OddRun) -> Name:
        return self._names[run.job_id]

    def pipelines_of(self, run: OddRun) -> list[Name]:
        return self._pipelines(self.job_of(run))

    def is_pipeline(self, run: OddRun) -> bool:
        return ("task of", self.job_of(run)) in self._index

    def upstream(self, run: OddRun) -> set[OddRun]:
        """The nearest that feed it."""
        nodes = self._nearest_first(run.reads)
        writers = (writer for node in nodes for writer in self._around(run, ("writes", node)))
        return set(islice(writers, MAX_UPSTREAM))

    def beside(self, run: OddRun) -> set[OddRun]:
        """Its tasks, its pipelines, their other tasks, and those like it that share an input."""
        job = self.job_of(run)
        tasks = self._index.get(("task of", job), [])
        start, _, stop = _window(tasks, run)
        pipelines = self.pipelines_of(run)
        keys = [
            *(("of", name) for name in (job, *pipelines)),
            *(("task of", name) for name in pipelines[:1]),
            *self._likenesses(run),
        ]
        return {*tasks[start:stop], *(other for key in keys for other in self._around(run, key))}

    def _nearest_first(self, start: set[str]) -> Iterator[str]:
        seen, frontier = set(start), start
        while frontier:
            yield from sorted(frontier)
            frontier = {source for node in frontier for source in self._sources[node]} - seen
            seen |= frontier

    def _likenesses(self, run: OddRun) -> list[Hashable]:
        return [(run.kind, shared) for shared in (*run.reads, *self.pipelines_of(run))]

    def _around(self, run: OddRun, key: Hashable) -> list[OddRun]:
        if (runs := self._index.get(key)) is None:
            return []
        start, middle, stop = _window(runs, run)
        return runs[max(start, middle - MAX_BEFORE) : min(stop, middle + MAX_AFTER)]

    def _find_pipelines(self, job: Name) -> list[Name]:
        pipelines: list[Name] = []
        parent = self._parents[job]
        while parent and parent not in pipelines:
            pipelines.append(parent)
            parent = self._parents.get(parent)
        return pipelines


def _window(runs: list[OddRun], run: OddRun) -> tuple[int, int, int]:
    """Where its possible causes begin, where the run would stand, and where they end."""
    since = max(min(run.began - REACH, run.previous or run.began), run.began - LONGEST_REACH)
    return (
        bisect_left(runs, since, key=ENDED),
        bisect_right(runs, run.ended, key=ENDED),
        bisect_right(runs, run.ended + REACH, key=ENDED),
    )
