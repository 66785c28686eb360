"""The few odd runs that are worth weighing as the cause of another, among however many."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from itertools import islice
from operator import attrgetter

from downriver.graph.lineage_graph import LineageGraph
from downriver.incidents.odd_runs import OddRun
from downriver.model.names import Name

# A fault reaches the jobs downstream within a nightly cycle, or by their next run if that is later.
REACH = timedelta(hours=24)
LONGEST_REACH = timedelta(days=35)
MOST_UPSTREAM = 50
MOST_BEFORE, MOST_AFTER = 8, 2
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
        return set(islice(writers, MOST_UPSTREAM))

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
        return runs[max(start, middle - MOST_BEFORE) : min(stop, middle + MOST_AFTER)]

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
