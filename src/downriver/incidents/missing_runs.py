"""Detect runs that never came or never ended. No event reports these, so they are recorded."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from downriver.model.anomalies import Anomaly, AnomalyKind, Severity, SimilarityPart, StoredAnomaly
from downriver.model.names import Name, id_of
from downriver.model.runs import FINISHED
from downriver.model.times import format_duration, format_time
from downriver.monitoring.schedule import ONE_TURN
from downriver.store import job_activity
from downriver.store.incidents import mark_stale
from downriver.store.job_activity import is_of_demo, next_activity
from downriver.store.store import Connection, Store


class _MissingRun(NamedTuple):
    run_key: str
    """The run that has not ended, or the one before the run that has not come."""
    has_begun: bool
    after: datetime
    expected: datetime
    due: datetime
    details: str


def record_missing_runs(store: Store, now: datetime) -> None:
    """Record every run that is overdue, however long ago it was due. Catch up first."""
    with store.reading() as connection:
        found = {
            id_of(run.run_key, run.after, run.has_begun): (job_id, run)
            for job_id, run in (*_never_came(connection, now), *_never_ended(connection, now))
        }
        unrecorded = found.keys() - job_activity.recorded_as_missing(connection, found)
        new = [key for key in unrecorded if _is_awaited(connection, *found[key])]
    if new:
        with store.writing() as connection:
            rows = [{"id": key, **found[key][1]._asdict()} for key in new]
            job_activity.write_missing_runs(connection, rows)
            mark_stale(connection, [(job, run.after) for job, run in (found[key] for key in new)])


def missing_run_anomalies(
    connection: Connection, job_ids: Collection[str], since: datetime, ids: Iterable[str]
) -> Iterator[StoredAnomaly]:
    """Read as anomalies these jobs' missing runs: those due from `since` on, and `ids`."""
    for row in job_activity.read_missing_runs(connection, job_ids, since, ids):
        find_end = job_activity.next_end if row.has_begun else next_activity
        ended = find_end(connection, row.job_id, row.after)
        # A run that was on time, and whose events were merely slow to arrive, was never missing.
        if ended and ended <= row.due:
            continue
        episode = row.id
        if row.has_begun:
            # Runs that hang are one episode until a run of their job completes.
            completed = job_activity.last_completed(connection, row.job_id, row.after)
            episode = id_of(row.job_id, "hangs after", completed)
        anomaly = Anomaly(
            id=row.id,
            job=Name(row.namespace, row.name),
            job_id=row.job_id,
            run_id=row.run_id if row.has_begun else None,
            time=row.due,
            kind=AnomalyKind.FRESHNESS,
            severity=Severity.HIGH,
            similarity=0.0,
            parts=(SimilarityPart(AnomalyKind.FRESHNESS, 0.0, 1.0),),
            details=row.details,
            measurement=None,
            dataset=None,
            columns=(),
            diff=None,
            user=None,
        )
        yield StoredAnomaly(
            anomaly,
            subject_id=row.job_id,
            observation_id=row.run_key if row.has_begun else row.id,
            episode=episode,
            signature_id=row.signature_id,
            previous=row.after,
            began=row.expected,
            cleared=ended,
            is_missing_run=True,
        )


def _is_awaited(connection: Connection, job_id: str, run: _MissingRun) -> bool:
    has_come = not run.has_begun and next_activity(connection, job_id, run.after)
    return not (has_come or is_of_demo(connection, job_id))


def _never_came(connection: Connection, now: datetime) -> Iterator[tuple[str, _MissingRun]]:
    for job in job_activity.overdue_jobs(connection, now):
        after = job.through if job.is_stream else job.first_seen
        if job.is_stream and job.state in FINISHED:
            continue
        usual, expected = format_duration(job.interval_seconds), format_time(job.expected)
        if job.interval_seconds < 2 * ONE_TURN or job.is_stream:
            usual += " or less"
        details = (
            f"Has said nothing since {format_time(after)}, where it reports every {usual}."
            if job.is_stream
            else f"Did not run, where it runs every {usual} and was expected at {expected}."
        )
        yield job.job_id, _MissingRun(job.last_run, False, after, job.expected, job.due, details)


def _never_ended(connection: Connection, now: datetime) -> Iterator[tuple[str, _MissingRun]]:
    for run in job_activity.runs_under_way(connection):
        began = run.first_seen
        due = began + timedelta(seconds=run.longest_seconds)
        if due < now:
            details = (
                f"Began at {format_time(began)} and has not ended, "
                f"where it takes about {format_duration(run.usual_seconds)}."
            )
            yield run.job_id, _MissingRun(run.id, True, began, began, due, details)
