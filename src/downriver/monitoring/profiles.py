"""Jobs' histories in the store, and the profiles made from them."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, func, select, true

from downriver.model.anomalies import AnomalyKind
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.names import Name
from downriver.model.profiles import (
    Comparison,
    Difference,
    ParameterDifference,
    Profile,
    RunBehaviour,
    ScheduleSummary,
    StepProfile,
    TransformationProfile,
)
from downriver.model.runs import RunState
from downriver.model.times import parse_time
from downriver.monitoring.code import code_diff
from downriver.monitoring.history import History
from downriver.monitoring.observations import BEHAVIOUR, FINISHED
from downriver.monitoring.steps import JobHistory
from downriver.store.graph_tables import jobs
from downriver.store.monitoring import expected_runs, histories
from downriver.store.queries import upsert
from downriver.store.runs import runs

# MERGED profiles.stored

# The history is kept as it stood at the end of the last few pages of runs, and of every tenth page.
# A late event, or a look at an old run, then replays a few pages and not the whole job.
PAGE = 200
PAGES_KEPT = 3
MILESTONE = 10

_OF_JOB = histories.c.job_id == bindparam("job")
LATEST = select(histories).where(_OF_JOB).order_by(histories.c.page.desc()).limit(1)
LATEST_BEFORE = LATEST.where(histories.c.through < bindparam("before"))
REWIND = histories.delete().where(_OF_JOB, histories.c.through >= bindparam("since"))
THIN = histories.delete().where(
    _OF_JOB, histories.c.page <= bindparam("old"), histories.c.page % MILESTONE != 0
)
HISTORY = msgspec.msgpack.Decoder(JobHistory)


def load_history(
    connection: Connection, job_id: str, before: datetime | None = None
) -> tuple[JobHistory, datetime | None]:
    """The job's history, or the last that was saved `before`; and the time of its last run."""
    query = LATEST_BEFORE if before else LATEST
    row = connection.execute(query, {"job": job_id, "before": before}).first()
    if row is None:
        return JobHistory(), None
    return HISTORY.decode(row.state), row.through


def save_history(
    connection: Connection, job_id: str, history: JobHistory, through: datetime
) -> None:
    """`history` must hold every run up to `through`, ties included."""
    page = (history.position - 1) // PAGE
    state = msgspec.msgpack.encode(history)
    upsert(
        connection,
        histories,
        [{"job_id": job_id, "page": page, "through": through, "state": state}],
    )
    if page >= PAGES_KEPT:
        connection.execute(THIN, {"job": job_id, "old": page - PAGES_KEPT})


def rewind_history(connection: Connection, job_id: str, since: datetime) -> None:
    connection.execute(REWIND, {"job": job_id, "since": since})


def read_profile(connection: Connection, job_id: str) -> TransformationProfile:
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
    history, through = load_history(connection, job_id)
    if through is None:
        # With no finished run, a declaration or a run under way still shows the job's code.
        latest = select(runs.c.behaviour).where(runs.c.job_id == job_id)
        if stored := connection.scalar(
            latest.order_by(runs.c.last_seen.desc(), runs.c.id).limit(1)
        ):
            history.whole.history.add_code(msgspec.msgpack.decode(stored, type=RunBehaviour))
    query = select(expected_runs).where(
        expected_runs.c.job_id == job_id, expected_runs.c.due.is_not(None)
    )
    outlook = connection.execute(query).first()
    learning = {kind for track in history.tracks for kind in track.learning}
    return TransformationProfile(
        job=Name(job.namespace, job.name),
        learning=tuple(kind for kind in AnomalyKind if kind in learning),
        similarity=history.similarity,
        schedule=ScheduleSummary(outlook.interval_seconds, outlook.due) if outlook else None,
        steps=tuple(StepProfile(name=s.name, **s.history.summary()) for s in history.steps),
        **history.whole.history.summary(),
    )


# MERGED profiles.comparison
# Two runs or periods of a job, side by side.

BACK_FROM_THE_LATEST = ("last", "previous")
LENGTH_OF_A_DATE = len("2026-01-31")
HOW = "a run's id, `last`, `previous`, a date, or a period such as 2026-01-01..2026-01-07"


def compare(connection: Connection, job_id: str, before: str, after: str) -> Comparison:
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
    (old, old_run), (new, new_run) = (_profile_of(connection, job_id, t) for t in (before, after))
    values = [
        {place: tuple(seen.value for seen in found.values) for place, found in p.parameters.items()}
        for p in (old, new)
    ]
    return Comparison(
        job=Name(job.namespace, job.name),
        before=old,
        after=new,
        metrics=tuple(
            _differences(*({name: m.median for name, m in p.metrics.items()} for p in (old, new)))
        ),
        functions=_changed(_per_run(old.functions, old), _per_run(new.functions, new)),
        types=_changed(_per_run(old.types, old), _per_run(new.types, new)),
        parameters=tuple(
            ParameterDifference(place, was, now)
            for place in sorted(values[0] | values[1])
            if set(was := values[0].get(place, ())) != set(now := values[1].get(place, ()))
        ),
        diff=code_diff(connection, old_run, new_run),
    )


def _profile_of(connection: Connection, job_id: str, text: str) -> tuple[Profile, str]:
    """With the key of its last run."""
    query = FINISHED.where(runs.c.job_id == job_id)
    if text in BACK_FROM_THE_LATEST:
        latest_first = query.order_by(runs.c.last_seen.desc(), runs.c.id.desc())
        query = latest_first.offset(BACK_FROM_THE_LATEST.index(text)).limit(1)
    else:
        by_id = query.where(func.substr(runs.c.run_id, 1, len(text)) == text)
        match connection.execute(by_id.limit(2)).all():
            case [_]:
                query = by_id
            case _:
                query = query.where(_during(text)).order_by(runs.c.last_seen, runs.c.id)
    history, last = History(), None
    for last in connection.execute(query):
        history.add(BEHAVIOUR.decode(last.behaviour), RunState(last.state), last.time)
    if last is None:
        raise UnknownNameError(f"the job has no finished run for {text!r}")
    return Profile(**history.summary()), last.run_key


def _during(text: str) -> ColumnElement[bool]:
    """Either end may be left out, and a date stands for its whole day."""
    start, end = text.split("..", 1) if ".." in text else (text, text)
    try:
        after = runs.c.last_seen >= parse_time(start) if start else true()
        extent = timedelta(days=1) if len(end) <= LENGTH_OF_A_DATE else timedelta(seconds=1)
        return after & (runs.c.last_seen < parse_time(end) + extent) if end else after
    except (InputError, OverflowError):
        raise UnknownNameError(f"{text!r} is not {HOW}") from None


def _per_run(counts: Mapping[str, int], profile: Profile) -> dict[str, float]:
    return {name: round(count / max(profile.runs, 1), 2) for name, count in counts.items()}


def _differences(old: Mapping[str, float], new: Mapping[str, float]) -> Iterator[Difference]:
    return (Difference(name, old.get(name), new.get(name)) for name in sorted({*old, *new}))


def _changed(old: Mapping[str, float], new: Mapping[str, float]) -> tuple[Difference, ...]:
    return tuple(found for found in _differences(old, new) if found.before != found.after)
