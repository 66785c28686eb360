"""Runs that never came or never ended. No event tells of these, so someone must look."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, func, select

from downriver.model.names import id_of
from downriver.model.runs import FINISHED, RunState
from downriver.model.times import format_duration, format_time
from downriver.monitoring.schedule import ONE_TURN
from downriver.store.durable import absences, events, ingests
from downriver.store.graph_tables import stale_signatures
from downriver.store.monitoring import expected_runs, stale_jobs
from downriver.store.queries import insert_new, select_in
from downriver.store.runs import cursor, heartbeats, runs
from downriver.store.store import Store

# MERGED incidents.readiness
# Whether what the store shows is fit to alert anyone about.

DEMO = "demo"


def is_judged_through(connection: Connection, seq: int) -> bool:
    position = connection.scalar(select(cursor.c.seq))
    is_stale = select(select(stale_jobs).exists() | select(stale_signatures).exists())
    return position is not None and position >= seq and not connection.scalar(is_stale)


def is_of_demo(connection: Connection, job_id: str) -> bool:
    """The demo's faults are last night's, and may share a store with real ones."""
    latest = select(runs.c.events).where(runs.c.job_id == job_id).order_by(runs.c.last_seen.desc())
    places = connection.scalar(latest.limit(1))
    seqs = msgspec.msgpack.decode(places, type=list[int])[:1] if places else []
    source = select(ingests.c.source).join(events, events.c.ingest_id == ingests.c.id)
    return bool(connection.scalar(source.where(events.c.seq.in_(seqs))) == DEMO)


# MERGED incidents.absences

AnyRow = Row[*tuple[Any, ...]]
Absence = dict[str, Any]

JOB = bindparam("job", type_=runs.c.job_id.type)
AFTER = bindparam("after", type_=runs.c.last_seen.type)
OVERDUE = (
    select(expected_runs, *runs.c["first_seen", "is_stream", "state"])
    .join(runs, runs.c.id == expected_runs.c.last_run)
    .where(expected_runs.c.due < bindparam("now"))
)
UNDER_WAY = (
    select(
        *runs.c["id", "job_id", "first_seen"], *expected_runs.c["usual_seconds", "longest_seconds"]
    )
    .join(
        runs,
        (runs.c.job_id == expected_runs.c.job_id) & (runs.c.last_seen > expected_runs.c.through),
    )
    .where(runs.c.state == RunState.RUNNING, ~runs.c.is_stream)
    .where(expected_runs.c.longest_seconds.is_not(None))
)
NEXT_START = (
    select(runs.c.first_seen)
    .where(runs.c.job_id == JOB, runs.c.last_seen > AFTER, runs.c.first_seen > AFTER)
    # A trial run in another environment is not the one that is awaited.
    .where(runs.c.profiled | (runs.c.state == RunState.RUNNING))
    .order_by(runs.c.last_seen)
    .limit(1)
)
NEXT_BEAT = (
    select(heartbeats.c.time)
    .join(runs, runs.c.id == heartbeats.c.run_key)
    .where(heartbeats.c.job_id == JOB, heartbeats.c.time > AFTER, runs.c.is_stream)
    .order_by(heartbeats.c.time)
    .limit(1)
)
NEXT_SIGNS = select(NEXT_START.scalar_subquery(), NEXT_BEAT.scalar_subquery())
LAST_COMPLETED = (
    select(runs.c.id)
    .where(runs.c.job_id == JOB, runs.c.last_seen < AFTER, runs.c.state == RunState.COMPLETED)
    .order_by(runs.c.last_seen.desc(), runs.c.id)
    .limit(1)
)
KNOWN = select(absences.c.id)


def record_missing_runs(store: Store, now: datetime) -> None:
    """Record what is overdue, however long. Catch up first."""
    with store.reading() as connection:
        found = [*_never_came(connection, now), *_never_ended(connection, now)]
        new = {absence["id"]: absence for absence in found}
        for (known,) in select_in(connection, KNOWN, absences.c.id, list(new)):
            del new[known]
    if new:
        with store.writing() as connection:
            insert_new(connection, absences, list(new.values()))


def _never_came(connection: Connection, now: datetime) -> Iterator[Absence]:
    for job in connection.execute(OVERDUE, {"now": now}).all():
        after = job.through if job.is_stream else job.first_seen
        was_stopped = job.is_stream and job.state in FINISHED
        if was_stopped or _next_sign_of_life(connection, job.job_id, after):
            continue
        if is_of_demo(connection, job.job_id):
            continue
        usual, expected = format_duration(job.interval_seconds), format_time(job.expected)
        if job.interval_seconds < 2 * ONE_TURN or job.is_stream:
            usual += " or less"
        details = (
            f"Has said nothing since {format_time(after)}, where it reports every {usual}."
            if job.is_stream
            else f"Did not run, where it runs every {usual} and was expected at {expected}."
        )
        yield _absence(job.last_run, after, job.expected, job.due, details, has_begun=False)


def _never_ended(connection: Connection, now: datetime) -> Iterator[Absence]:
    for run in connection.execute(UNDER_WAY).all():
        due = run.first_seen + timedelta(seconds=run.longest_seconds)
        if due < now and not is_of_demo(connection, run.job_id):
            details = (
                f"Began at {format_time(run.first_seen)} and has not ended, "
                f"where it takes about {format_duration(run.usual_seconds)}."
            )
            yield _absence(run.id, run.first_seen, run.first_seen, due, details, has_begun=True)


def _absence(
    run_key: str, after: datetime, expected: datetime, due: datetime, details: str, has_begun: bool
) -> Absence:
    return {
        "id": id_of(run_key, after, has_begun),
        "run_key": run_key,
        "has_begun": has_begun,
        "after": after,
        "expected": expected,
        "due": due,
        "details": details,
    }


def end_of(connection: Connection, absence: AnyRow, job_id: str) -> datetime | None:
    """When the run came after all; or when it, or a later one, ended."""
    if not absence.has_begun:
        return _next_sign_of_life(connection, job_id, absence.after)
    query = select(func.min(runs.c.last_seen)).where(
        runs.c.job_id == job_id,
        runs.c.last_seen >= absence.after,
        runs.c.first_seen >= absence.after,
        runs.c.state.in_(FINISHED),
    )
    ended: datetime | None = connection.scalar(query)
    return ended


def episode_of(connection: Connection, absence: AnyRow, job_id: str) -> str:
    """Runs that hang are one trouble until a run of their job completes."""
    if not absence.has_begun:
        return str(absence.id)
    completed = connection.scalar(LAST_COMPLETED, {"job": job_id, "after": absence.after})
    return id_of(job_id, "hangs after", completed)


def _next_sign_of_life(connection: Connection, job_id: str, after: datetime) -> datetime | None:
    signs = connection.execute(NEXT_SIGNS, {"job": job_id, "after": after}).one()
    return min(filter(None, signs), default=None)
