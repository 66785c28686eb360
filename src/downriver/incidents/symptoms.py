# mypy: ignore-errors
"""The anomalies on record, and the runs that never came."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from sqlalchemy import ColumnElement, Connection, false, select

from downriver.incidents.missing_runs import AnyRow, end_of, episode_of
from downriver.model.anomalies import (
    Anomaly,
    AnomalyKind,
    Finding,
    Resolution,
    Severity,
    SimilarityPart,
)
from downriver.model.names import Name
from downriver.model.runs import CLOCK_SKEW, FINISHED, RunState
from downriver.monitoring.detectors import DETECTORS
from downriver.store.durable import absences
from downriver.store.graph_tables import jobs
from downriver.store.monitoring import anomalies
from downriver.store.runs import runs

FINDING = msgspec.msgpack.Decoder(Finding)
PARTS = msgspec.msgpack.Decoder(tuple[SimilarityPart, ...])
SEQS = msgspec.msgpack.Decoder(list[int])
CAUSES_FIRST = [*(detector.kind for detector in DETECTORS), AnomalyKind.BEHAVIORAL_DEVIATION]
OF_RUN = (*runs.c["run_id", "signature_id", "user"], *jobs.c["namespace", "name"])


@dataclass(eq=False)
class Symptom:
    anomaly: Anomaly
    occasion: str
    episode: str
    signature_id: str | None
    previous: datetime | None
    began: datetime
    cleared: datetime | None
    announced: bool = False
    is_absence: bool = False
    resolution: Resolution | None = None
    """How it cleared, where a detector says."""

    @property
    def kind(self) -> AnomalyKind:
        return self.anomaly.kind

    @property
    def is_failed_check(self) -> bool:
        return self.kind is AnomalyKind.FAILURE and self.anomaly.measurement is not None

    @property
    def is_late_run(self) -> bool:
        return self.kind is AnomalyKind.FRESHNESS and not self.is_absence


def read_symptoms(connection: Connection, since: datetime | None) -> list[Symptom]:
    """Oldest first, leaving out those that had cleared by `since`."""
    found, absent = list(_judged(connection, since)), dict(_absent(connection, since))
    past = {symptom for symptom, is_past in absent.items() if is_past}
    awaited = {(s.anomaly.job_id, s.cleared): s for s in absent}
    for symptom in found:
        moments = (symptom.began, symptom.anomaly.time) if symptom.is_late_run else ()
        for moment in moments:
            # People have heard of it as a run that never came, and now it has.
            if absence := awaited.get((symptom.anomaly.job_id, moment)):
                symptom.episode, symptom.cleared = absence.episode, absence.cleared
                if absence in past:
                    past.add(symptom)
    return sorted(
        (symptom for symptom in (*found, *absent) if symptom not in past),
        key=lambda s: (s.anomaly.time, s.occasion, CAUSES_FIRST.index(s.kind)),
    )


def horizon(connection: Connection, count: int) -> datetime | None:
    """Since when this many anomalies have cleared, unless fewer ever have."""
    cleared = select(anomalies.c.cleared).where(anomalies.c.cleared.is_not(None))
    found: datetime | None = connection.scalar(
        cleared.order_by(anomalies.c.cleared.desc()).offset(count).limit(1)
    )
    return found


def _judged(connection: Connection, since: datetime | None) -> Iterator[Symptom]:
    query = (
        select(anomalies, *OF_RUN)
        .join(runs, runs.c.id == anomalies.c.run_key)
        .join(jobs, jobs.c.id == anomalies.c.job_id)
        .where(_stands_at(datetime.now(UTC)))
    )
    if since:
        query = query.where(anomalies.c.cleared.is_(None) | (anomalies.c.cleared >= since))
    soon = datetime.now(UTC) + CLOCK_SKEW
    for row in connection.execute(query).all():
        is_doubted = row.cleared and row.cleared > soon and _came_after_its_end(connection, row)
        anomaly = Anomaly(
            id=row.id,
            job=Name(row.namespace, row.name),
            job_id=row.job_id,
            run_id=row.run_id,
            time=row.time,
            similarity=row.similarity,
            parts=PARTS.decode(row.parts),
            user=row.user,
            **msgspec.structs.asdict(FINDING.decode(row.finding)),
        )
        yield Symptom(
            anomaly,
            row.occasion,
            row.episode,
            row.signature_id,
            row.previous,
            row.began,
            None if is_doubted else row.cleared,
            announced=row.announced,
            resolution=Resolution(row.resolution) if row.resolution else None,
        )


def _came_after_its_end(connection: Connection, anomaly: AnyRow) -> bool:
    """Whether the run that cleared an anomaly was logged before the run that has it.

    If it is also dated ahead of the present, its clock is fast, and it shows no recovery.
    """
    places = select(runs.c.events).where(runs.c.job_id == anomaly.job_id)
    own = connection.scalar(places.where(runs.c.id == anomaly.run_key))
    clearing = connection.scalar(places.where(runs.c.last_seen == anomaly.cleared).limit(1))
    if own is None or clearing is None:
        return False
    return max(SEQS.decode(clearing)) < max(SEQS.decode(own))


def _stands_at(now: datetime) -> ColumnElement[bool]:
    """Leaves out each failure that was tried again in time, or that still may be."""
    later, due = runs.alias(), anomalies.c.retry_due
    under_way = select(later).where(
        later.c.job_id == anomalies.c.job_id,
        later.c.last_seen >= anomalies.c.time,
        later.c.first_seen.between(anomalies.c.time, due),
        later.c.state == RunState.RUNNING,
    )
    return due.is_(None) | (anomalies.c.retried.is_(None) & (due < now) & ~under_way.exists())


def _is_over_by(since: datetime) -> ColumnElement[bool]:
    """Of an absence. A run that hung and then failed has not ended the trouble."""
    later = runs.alias()
    ran_since = select(later).where(
        later.c.job_id == runs.c.job_id,
        later.c.last_seen.between(absences.c.after, since),
        absences.c.has_begun | (later.c.first_seen > absences.c.after),
        later.c.state.in_(FINISHED),
        ~absences.c.has_begun | (later.c.state == RunState.COMPLETED),
    )
    return ran_since.correlate(runs, absences).exists()


def _may_clear_a_late_run(since: datetime) -> ColumnElement[bool]:
    """Of an absence: whether a late run from before `since` would seem to stand without it."""
    late = select(anomalies.c.job_id).where(
        anomalies.c.kind == AnomalyKind.FRESHNESS,
        anomalies.c.began <= since,
        anomalies.c.cleared.is_(None) | (anomalies.c.cleared >= since),
    )
    return runs.c.job_id.in_(late)


def _absent(connection: Connection, since: datetime | None) -> Iterator[tuple[Symptom, bool]]:
    """Each with whether it was over by `since`, and is read only for its late run's sake."""
    is_over = _is_over_by(since) if since else false()
    query = (
        select(absences, runs.c.job_id, *OF_RUN, is_over.label("is_over"))
        .join(runs, runs.c.id == absences.c.run_key)
        .join(jobs, jobs.c.id == runs.c.job_id)
    )
    if since:
        query = query.where(_may_clear_a_late_run(since) | ~is_over)
    for row in connection.execute(query).all():
        ended = end_of(connection, row, row.job_id)
        # A run that was on time, and whose events were merely slow to arrive, was never absent.
        if ended and ended <= row.due:
            continue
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
        occasion = row.run_key if row.has_begun else row.id
        episode = episode_of(connection, row, row.job_id)
        symptom = Symptom(
            anomaly,
            occasion,
            episode,
            row.signature_id,
            row.after,
            row.expected,
            ended,
            is_absence=True,
        )
        yield symptom, bool(row.is_over and since and ended and ended <= since)
