"""Bottlenecks: the critical path, and the jobs, statements and functions that take the longest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from statistics import median, quantiles

from downriver.lineage.graph import LineageGraph
from downriver.model.lineage import Edge, Job, Lineage, postorder
from downriver.model.names import Name
from downriver.model.profiles import DURATION, Bottlenecks, Cost, Leg
from downriver.monitoring.history import History
from downriver.monitoring.profiles import load_history
from downriver.store.monitoring import profiled_jobs
from downriver.store.store import Connection

OF_A_FUNCTION = "seconds:"
RUNS_TO_SEE_GROWTH = 9
RECENT_RUNS = 15
# Less is noise.
MIN_GROWTH = 1.1
DAY = timedelta(days=1)


def find_bottlenecks(
    connection: Connection, graph: LineageGraph, node: str | None, limit: int
) -> Bottlenecks:
    """Rank the jobs that lead to a dataset, or all jobs."""
    if node:
        lineage = graph.describe([node], graph.walk([node], "upstream"))
        job_ids = [edge.job_id for edge in lineage.edges if edge.job_id]
    else:
        lineage = graph.whole()
        job_ids = profiled_jobs(connection)
    jobs = graph.jobs(job_ids)
    # A pipeline's time is its tasks'.
    pipelines = {(job.parent.namespace, job.parent.name) for job in jobs.values() if job.parent}
    tasks = [job for job in jobs.values() if (job.namespace, job.name) not in pipelines]
    seconds, costs = _read_costs(connection, tasks)
    growing = [cost for cost in costs if (cost.growth or 0) >= MIN_GROWTH]
    return Bottlenecks(
        critical_path=critical_path(lineage, seconds, node),
        costliest=tuple(sorted(costs, key=lambda cost: -_daily_seconds(cost))[:limit]),
        fastest_growing=tuple(sorted(growing, key=lambda cost: -_seconds_gained(cost))[:limit]),
    )


def _read_costs(connection: Connection, jobs: Iterable[Job]) -> tuple[dict[str, float], list[Cost]]:
    """Read the seconds of one turn of each job, and the costs of their smallest known parts."""
    seconds, costs = {}, []
    for job in sorted(jobs, key=lambda job: job.id):
        history, _ = load_history(connection, job.id)
        tracks = history.tracks[1:] or [history.whole]
        own = [
            cost
            for track in tracks
            for cost in _cost(job, history.name_of(track), track.history, DURATION)
        ]
        whole = history.whole.history
        functions = [
            cost
            for metric in whole.metrics
            if metric.startswith(OF_A_FUNCTION)
            for cost in _cost(job, metric.removeprefix(OF_A_FUNCTION), whole, metric)
        ]
        seconds[job.id] = sum(cost.seconds for cost in own)
        costs += own + functions
    return seconds, costs


def _cost(job: Job, step: str | None, history: History, metric: str) -> Iterator[Cost]:
    if metric not in history.metrics or not (history.first_run and history.last_run):
        return
    recent = history.metrics[metric].recent
    days = (history.last_run - history.first_run) / DAY
    yield Cost(
        job=Name(job.namespace, job.name),
        job_id=job.id,
        step=step,
        seconds=median(recent[-RECENT_RUNS:]),
        runs_per_day=round((history.runs - 1) / days, 3) if days >= 1 else None,
        growth=_growth(recent),
    )


def _growth(values: list[float]) -> float | None:
    """Divide the last third by the first, unless they overlap so much that it may be noise."""
    if len(values) < RUNS_TO_SEE_GROWTH:
        return None
    third = len(values) // 3
    early, late = quantiles(values[:third]), quantiles(values[-third:])
    is_clear = late[0] > early[2] or late[2] < early[0]
    return round(late[1] / early[1], 3) if is_clear and early[1] > 0 else None


def critical_path(
    lineage: Lineage, seconds: Mapping[str, float], end: str | None
) -> tuple[Leg, ...]:
    """Find the slowest chain of jobs to `end`, or to any dataset. It leaves cycles out."""
    into: defaultdict[str, list[Edge]] = defaultdict(list)
    for edge in lineage.edges:
        if edge.current:
            into[edge.target].append(edge)
    ready: dict[str, float] = {}
    slowest: dict[str, Edge] = {}
    for node in postorder([end] if end else sorted(into), lambda n: [e.source for e in into[n]]):
        ways = {
            edge: ready[edge.source] + seconds.get(edge.job_id or "", 0.0)
            for edge in into[node]
            if edge.source in ready
        }
        ready[node] = max(ways.values(), default=0.0)
        if ways:
            slowest[node] = max(ways, key=ways.__getitem__)
    names = {dataset.id: dataset.name for dataset in lineage.datasets}
    legs = []
    node = end or max(ready, key=ready.__getitem__, default="")
    while node in slowest:
        edge = slowest[node]
        if edge.job and edge.job_id:
            legs.append(
                Leg(edge.job, edge.job_id, names[node], node, seconds.get(edge.job_id, 0.0))
            )
        node = edge.source
    return tuple(reversed(legs)) if any(leg.seconds for leg in legs) else ()


def _daily_seconds(cost: Cost) -> float:
    return cost.seconds * (cost.runs_per_day or 1)


def _seconds_gained(cost: Cost) -> float:
    return _daily_seconds(cost) * (1 - 1 / (cost.growth or 1))
