"""Reading jobs' histories: profiles, recent runs, comparisons of periods, and bottlenecks."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import takewhile
from statistics import median, quantiles

import msgspec

from downriver.lineage.graph import LineageGraph
from downriver.lineage.signatures import sql_of
from downriver.model import profiles
from downriver.model.anomalies import AnomalyKind
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.facets import Scalar
from downriver.model.lineage import Edge, Job, Lineage, postorder
from downriver.model.names import Name
from downriver.model.profiles import DURATION, Cost, Difference, Leg, Profile, ScoredRun
from downriver.model.runs import RunState
from downriver.model.times import BEFORE_ANY_EVENT, parse_time
from downriver.monitoring.behaviour import read_behaviour
from downriver.monitoring.detection import Monitor, Replay
from downriver.monitoring.history import WINDOW, History, SubjectHistory
from downriver.monitoring.lookups import StoredLookups
from downriver.store import monitoring, observations
from downriver.store.graph_queries import latest_runs
from downriver.store.graph_reader import StoredRecords
from downriver.store.observations import BEHAVIOUR, ObservedRow
from downriver.store.store import Connection

HISTORY = msgspec.msgpack.Decoder(SubjectHistory)
BACK_FROM_THE_LATEST = ("last", "previous")
LENGTH_OF_A_DATE = len("2026-01-31")
HOW = "a run's id, `last`, `previous`, a date, or a period such as 2026-01-01..2026-01-07"

OF_A_FUNCTION = "seconds:"
RUNS_TO_SEE_GROWTH = 9
RECENT_RUNS = 15
# Less is noise.
MIN_GROWTH = 1.1
DAY = timedelta(days=1)


def load_history(
    connection: Connection, subject_id: str, before: datetime | None = None
) -> tuple[SubjectHistory, datetime | None]:
    """Load the latest history, or the last that was saved `before`, and the time it reaches."""
    saved = monitoring.read_history(connection, subject_id, before)
    return (HISTORY.decode(saved[0]), saved[1]) if saved else (SubjectHistory(), None)


def read_profile(connection: Connection, job_id: str) -> profiles.TransformationProfile:
    history, through = load_history(connection, job_id)
    # With no finished run, a declaration or a run under way still shows the job's code.
    key = None if through else latest_runs(connection, job_id, 1)[0]
    if key and (run := StoredRecords(connection).run(key)):
        history.whole.history.add_code(read_behaviour(run, sql_of(run)))
    learning = {kind for track in history.tracks for kind in track.learning}
    built_in = [kind for kind in AnomalyKind if kind in learning]
    steps = [profiles.StepProfile(name=s.name, **s.history.summary()) for s in history.steps]
    return profiles.TransformationProfile(
        job=monitoring.job_name(connection, job_id),
        learning=(*built_in, *sorted(learning.difference(built_in))),
        similarity=history.similarity,
        schedule=monitoring.read_schedule(connection, job_id),
        steps=tuple(steps),
        **history.whole.history.summary(),
    )


def recent_runs(
    connection: Connection, job_id: str, limit: int, until: datetime | None
) -> list[ScoredRun]:
    """List a job's last runs, oldest first. Replaying them is cheaper than storing their bands."""
    starts, heartbeats = observations.latest_times(connection, job_id, limit, until)
    if heartbeats:
        starts += [heartbeats[-1], heartbeats[0] - limit * WINDOW]
    if not starts:
        return []
    history, through = load_history(connection, job_id, before=min(starts))
    unchecked = monitoring.read_unchecked(connection, job_id)
    replay = Replay(Monitor(connection), job_id, history, unchecked)
    rows = observations.observations_after(connection, job_id, through or BEFORE_ANY_EVENT)
    rows = takewhile(lambda row: until is None or row.time <= until, rows)
    kept = deque(((row, found) for row in rows if (found := replay.take(row))), maxlen=limit)
    return [
        ScoredRun(
            run_id=row.run_id,
            time=row.time,
            state=found.observation.state,
            step=history.name_of(found.track),
            metrics=found.observation.behaviour.metrics,
            bands=tuple(band for result in found.results.values() for band in result.bands),
            similarity=found.similarity,
            parts=found.parts,
            anomalies=tuple(found.sure_kinds),
        )
        for row, found in kept
    ]


def compare(connection: Connection, job_id: str, before: str, after: str) -> profiles.Comparison:
    (old, old_run), (new, new_run) = (_profile_of(connection, job_id, t) for t in (before, after))
    medians = [{name: metric.median for name, metric in p.metrics.items()} for p in (old, new)]
    places = sorted(old.parameters | new.parameters)
    values = [profiles.ParameterDifference(p, _values(old, p), _values(new, p)) for p in places]
    return profiles.Comparison(
        job=monitoring.job_name(connection, job_id),
        before=old,
        after=new,
        metrics=tuple(_differences(*medians)),
        functions=_changed(_per_run(old.functions, old), _per_run(new.functions, new)),
        types=_changed(_per_run(old.types, old), _per_run(new.types, new)),
        parameters=tuple(found for found in values if set(found.before) != set(found.after)),
        diff=StoredLookups(connection).code_diff(old_run, new_run),
    )


def find_bottlenecks(
    connection: Connection, graph: LineageGraph, node: str | None, limit: int
) -> profiles.Bottlenecks:
    """Rank the jobs that lead to a dataset, or all jobs."""
    if node:
        lineage = graph.describe([node], graph.walk([node], "upstream"))
        job_ids = [edge.job_id for edge in lineage.edges if edge.job_id]
    else:
        lineage = graph.whole()
        job_ids = monitoring.profiled_jobs(connection)
    jobs = graph.jobs(job_ids)
    # A pipeline's time is its tasks'.
    pipelines = {(job.parent.namespace, job.parent.name) for job in jobs.values() if job.parent}
    tasks = [job for job in jobs.values() if (job.namespace, job.name) not in pipelines]
    seconds, costs = {}, list[Cost]()
    for job in sorted(tasks, key=lambda job: job.id):
        history, _ = load_history(connection, job.id)
        own, whole = list[Cost](), history.whole.history
        for track in history.tracks[1:] or [history.whole]:
            own += _cost(job, history.name_of(track), track.history, DURATION)
        seconds[job.id] = sum(cost.seconds for cost in own)
        costs += own
        for metric in (name for name in whole.metrics if name.startswith(OF_A_FUNCTION)):
            costs += _cost(job, metric.removeprefix(OF_A_FUNCTION), whole, metric)
    growing = [cost for cost in costs if (cost.growth or 0) >= MIN_GROWTH]
    return profiles.Bottlenecks(
        critical_path=_critical_path(lineage, seconds, node),
        costliest=tuple(sorted(costs, key=lambda cost: -_daily_seconds(cost))[:limit]),
        fastest_growing=tuple(sorted(growing, key=lambda cost: -_seconds_gained(cost))[:limit]),
    )


def _profile_of(connection: Connection, job_id: str, text: str) -> tuple[Profile, str]:
    """Profile the runs that a person named, and give the key of the last."""
    history, last = History(), None
    for last in _runs_named(connection, job_id, text):
        history.add(BEHAVIOUR.decode(last.behaviour), RunState(last.state), last.time)
    if last is None:
        raise UnknownNameError(f"the job has no finished run for {text!r}")
    return Profile(**history.summary()), last.run_key


def _runs_named(connection: Connection, job_id: str, text: str) -> Iterable[ObservedRow]:
    if text in BACK_FROM_THE_LATEST:
        return observations.run_from_the_end(connection, job_id, BACK_FROM_THE_LATEST.index(text))
    if len(by_id := observations.runs_by_id(connection, job_id, text)) == 1:
        return by_id
    # Either end of a period may be left out, and a date stands for its whole day.
    first, last = text.split("..", 1) if ".." in text else (text, text)
    extent = timedelta(days=1) if len(last) <= LENGTH_OF_A_DATE else timedelta(seconds=1)
    try:
        start = parse_time(first) if first else BEFORE_ANY_EVENT
        end = parse_time(last) + extent if last else None
    except (InputError, OverflowError):
        raise UnknownNameError(f"{text!r} is not {HOW}") from None
    return observations.runs_during(connection, job_id, start, end)


def _values(profile: Profile, place: str) -> tuple[Scalar, ...]:
    found = profile.parameters.get(place)
    return tuple(seen.value for seen in found.values) if found else ()


def _per_run(counts: Mapping[str, int], profile: Profile) -> dict[str, float]:
    return {name: round(count / max(profile.runs, 1), 2) for name, count in counts.items()}


def _differences(old: Mapping[str, float], new: Mapping[str, float]) -> Iterator[Difference]:
    return (Difference(name, old.get(name), new.get(name)) for name in sorted({*old, *new}))


def _changed(old: Mapping[str, float], new: Mapping[str, float]) -> tuple[Difference, ...]:
    return tuple(found for found in _differences(old, new) if found.before != found.after)


def _cost(job: Job, step: str | None, history: History, metric: str) -> Iterator[Cost]:
    if metric not in history.metrics or not (history.first_run and history.last_run):
        return
    recent = history.metrics[metric].recent
    days = (history.last_run - history.first_run) / DAY
    name, seconds = Name(job.namespace, job.name), median(recent[-RECENT_RUNS:])
    runs_per_day = round((history.runs - 1) / days, 3) if days >= 1 else None
    yield Cost(name, job.id, step, seconds, runs_per_day, _growth(recent))


def _growth(values: list[float]) -> float | None:
    """Divide the last third by the first, unless they overlap so much that it may be noise."""
    if len(values) < RUNS_TO_SEE_GROWTH:
        return None
    third = len(values) // 3
    early, late = quantiles(values[:third]), quantiles(values[-third:])
    is_clear = late[0] > early[2] or late[2] < early[0]
    return round(late[1] / early[1], 3) if is_clear and early[1] > 0 else None


def _critical_path(lineage: Lineage, seconds: dict[str, float], end: str | None) -> tuple[Leg, ...]:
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
        if edge.job and (job_id := edge.job_id):
            legs.append(Leg(edge.job, job_id, names[node], node, seconds.get(job_id, 0.0)))
        node = edge.source
    return tuple(reversed(legs)) if any(leg.seconds for leg in legs) else ()


def _daily_seconds(cost: Cost) -> float:
    return cost.seconds * (cost.runs_per_day or 1)


def _seconds_gained(cost: Cost) -> float:
    return _daily_seconds(cost) * (1 - 1 / (cost.growth or 1))
