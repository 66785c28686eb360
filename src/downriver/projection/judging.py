"""Bringing a job's history, anomalies and outlook up to date with its runs."""

from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection, select

from downriver.anomalies.judge import Judge
from downriver.anomalies.tuning import read_tuning, write_tuning
from downriver.model.profiles import DURATION
from downriver.model.settings import Settings
from downriver.model.times import EPOCH, from_seconds
from downriver.profiles.norms.repertoire import LEARNING_RUNS
from downriver.profiles.occasions import occasions_after
from downriver.profiles.steps import JobHistory
from downriver.profiles.stored import PAGE, load_history, rewind_history, save_history
from downriver.projection.episodes import AnomalyWriter
from downriver.projection.staleness import Staleness
from downriver.store.derived import outlooks
from downriver.store.queries import upsert
from downriver.store.store import Store

LEAST_OVERRUN_SECONDS = 600


def judge_job(connection: Connection, judge: Judge, job_id: str, since: datetime) -> None:
    """Replay from the last saved history before `since`, so the order of arrival cannot matter."""
    rewind_history(connection, job_id, since)
    history, through = load_history(connection, job_id)
    writer = AnomalyWriter(connection, job_id, history, through)
    saved = history.position
    for row in occasions_after(connection, job_id, through):
        if through and row.time > through and history.position // PAGE > saved // PAGE:
            save_history(connection, job_id, history, through)
            saved = history.position
        through = row.time
        if judgement := judge.take(history, row):
            writer.add(judgement, through)
    if through and history.position > saved:
        save_history(connection, job_id, history, through)
    writer.write()
    _write_outlook(connection, job_id, history, through, judge.sensitivity_of(job_id))


def use_tuning(store: Store, settings: Settings) -> None:
    """Settings that are given replace those in the store, and every job is then judged again."""
    given = {
        "similarity_threshold": settings.similarity_threshold,
        "sensitivity": settings.sensitivity,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    if not changes:
        return
    with store.reading() as connection:
        stored = read_tuning(connection)
    if (tuning := replace(stored, **changes)) == stored:
        return
    with store.writing() as connection:
        write_tuning(connection, tuning)
        staleness = Staleness()
        for job_id in connection.scalars(select(outlooks.c.job_id)):
            staleness.mark(job_id, EPOCH)
        staleness.write(connection)


def _write_outlook(
    connection: Connection,
    job_id: str,
    history: JobHistory,
    through: datetime | None,
    sensitivity: float,
) -> None:
    if through is None or history.last_run is None:
        connection.execute(outlooks.delete().where(outlooks.c.job_id == job_id))
        return
    due = history.schedule.due(sensitivity)
    durations = history.whole.history.metrics.get(DURATION)
    took = durations.summary() if durations and durations.count >= LEARNING_RUNS else None
    overrun = max(2 * took.p95, LEAST_OVERRUN_SECONDS) / sensitivity if took else 0
    outlook = {
        "job_id": job_id,
        "last_run": history.last_run,
        "through": through,
        "expected": from_seconds(due.expected) if due else None,
        "due": from_seconds(due.overdue) if due else None,
        "interval_seconds": due.interval if due else None,
        "usual_seconds": took.median if took else None,
        "longest_seconds": took.p95 + overrun if took else None,
    }
    upsert(connection, outlooks, [outlook])
