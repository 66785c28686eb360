"""The tables and queries of monitoring: what is observed, what was learned, and what was found.

A subject is a job or a dataset. Ids of the two never collide, so one column holds either.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    bindparam,
    select,
)

from downriver.model.anomalies import (
    Anomaly,
    AnomalyKind,
    Finding,
    Resolution,
    SimilarityPart,
    StoredAnomaly,
)
from downriver.model.names import Name
from downriver.model.runs import CLOCK_SKEW, RunState
from downriver.store.derived import derived_table, key, link, required
from downriver.store.graph_tables import datasets, jobs, signatures
from downriver.store.queries import Moment, Text, select_in, upsert
from downriver.store.runs import runs

# The subjects whose observations have changed from `since` on, and are yet to be examined.
stale_jobs = derived_table("stale_jobs", key("job_id"), required("since", Moment))

# The Dataset events that state a metric or a schema. Each `id` is that of a row in `runs`.
dataset_events = derived_table(
    "dataset_events",
    key(),
    required("dataset_id"),
    required("time", Moment),
    Index("ix_derived_dataset_events_dataset", "dataset_id", "time"),
)

# A subject's history as it stood at some times: the latest, and a few to replay from.
histories = derived_table(
    "histories",
    key("job_id"),
    Column("page", Integer, primary_key=True),
    required("through", Moment),
    required("state", LargeBinary),
)

# For each job: when its next run is late, and when a run has gone on too long.
expected_runs = derived_table(
    "expected_runs",
    key("job_id"),
    required("last_run"),
    required("through", Moment),
    Column("expected", Moment),
    Column("due", Moment),
    Column("interval_seconds", Double),
    Column("usual_seconds", Double),
    Column("longest_seconds", Double),
)

# Anomalies of one lasting fault share an `episode`, and are `cleared` when it ends.
# A failure with a `retry_due` counts only after then, and never if it was `retried` in time.
anomalies = derived_table(
    "anomalies",
    key(),
    link("subject_id"),
    link("job_id", nullable=True),
    required("run_key"),
    required("observation_id"),
    required("occasion"),  # TEMP
    required("announced", Boolean),  # TEMP
    Column("previous", Moment),
    required("began", Moment),
    required("time", Moment),
    required("kind"),
    required("finding", LargeBinary),
    required("similarity", Double),
    required("parts", LargeBinary),
    required("accepted_ahead", Boolean),
    link("episode"),
    Column("cleared", Moment, index=True),
    Column("resolution", Text),
    Column("retry_due", Moment),
    Column("retried", Moment),
)

# The detectors that a subject's latest observations did not go through: missing, or failed.
unchecked = derived_table(
    "unchecked", key("subject_id"), key("kind"), required("has_raised", Boolean)
)

SUBJECT = bindparam("subject", type_=Text)


def subject_names(connection: Connection, subject_ids: Collection[str]) -> dict[str, str]:
    return {
        row.id: row.name
        for table in (jobs, datasets)
        for row in select_in(connection, select(*table.c["id", "name"]), table.c.id, subject_ids)
    }


# Stale subjects

STALE = select(stale_jobs.c.job_id).order_by(stale_jobs.c.job_id)
CLAIM = stale_jobs.delete().where(stale_jobs.c.job_id == SUBJECT).returning(stale_jobs.c.since)
_OTHER = signatures.alias()
SAME_QUERY = (
    select(signatures.c.id, _OTHER.c.job_id, _OTHER.c.first_seen)
    .join(_OTHER, _OTHER.c.reading == signatures.c.reading)
    .where(_OTHER.c.job_id != signatures.c.job_id)
)


def mark_stale(connection: Connection, changes: Iterable[tuple[str, datetime]]) -> None:
    """Have each subject examined again, from the earliest time that is given for it."""
    earliest = dict(sorted(changes, reverse=True))
    rows = [{"job_id": subject_id, "since": since} for subject_id, since in earliest.items()]
    upsert(connection, stale_jobs, rows, if_less=("since",))


def mark_open_anomalies_stale(connection: Connection) -> None:
    query = select(*anomalies.c["subject_id", "time"]).where(anomalies.c.cleared.is_(None))
    mark_stale(connection, [(subject_id, time) for subject_id, time in connection.execute(query)])


def later_readers(
    connection: Connection, earliest: Mapping[str, datetime]
) -> list[tuple[str, datetime]]:
    """List the jobs that first ran one of these signatures' queries after its earliest run.

    A backfill can show that a query was known before another job first ran it.
    """
    others = select_in(connection, SAME_QUERY, signatures.c.id, earliest)
    return [(job_id, first) for known, job_id, first in others if first > earliest[known]]


def stale_subjects(connection: Connection) -> list[str]:
    return list(connection.scalars(STALE))


def claim_stale(connection: Connection, subject_id: str) -> datetime | None:
    """Take a subject off the list, and return since when it was stale."""
    since: datetime | None = connection.scalar(CLAIM, {"subject": subject_id})
    return since


# Observations


class DatasetEvent(NamedTuple):
    run_key: str
    dataset_id: str
    time: datetime
    has_metrics: bool


FIRST_TWO = (
    select(dataset_events.c.id)
    .where(dataset_events.c.dataset_id == datasets.c.id)
    .limit(1)
    .offset(1)
)
REPEATED = select(datasets.c.id).where(FIRST_TWO.scalar_subquery().is_not(None))


def add_dataset_events(connection: Connection, events: Sequence[DatasetEvent]) -> None:
    """Record Dataset events as observations of their datasets.

    Most datasets state one schema and no more. Those have nothing to examine, and get no history.
    """
    rows = [{"id": e.run_key, "dataset_id": e.dataset_id, "time": e.time} for e in events]
    upsert(connection, dataset_events, rows)
    found = select_in(connection, REPEATED, datasets.c.id, {e.dataset_id for e in events})
    repeated = {dataset_id for (dataset_id,) in found}
    due = [e for e in events if e.has_metrics or e.dataset_id in repeated]
    mark_stale(connection, [(e.dataset_id, e.time) for e in due])


def has_observations(connection: Connection) -> bool:
    """Say whether any run or Dataset event has been examined."""
    return connection.scalar(select(histories.c.page).limit(1)) is not None


# Anomalies

FINDING = msgspec.msgpack.Decoder(Finding)
PARTS = msgspec.msgpack.Decoder(tuple[SimilarityPart, ...])
SEQS = msgspec.msgpack.Decoder(list[int])
BUILT_IN_KINDS = {kind.value: kind for kind in AnomalyKind}
ANOMALIES = (
    select(anomalies, *runs.c["run_id", "signature_id", "user"], *jobs.c["namespace", "name"])
    .add_columns(datasets.c.name.label("dataset"))
    .join(runs, runs.c.id == anomalies.c.run_key)
    .outerjoin(jobs, jobs.c.id == anomalies.c.job_id)
    .outerjoin(datasets, datasets.c.id == anomalies.c.subject_id)
)


def read_anomalies(
    connection: Connection, now: datetime, since: datetime | None = None
) -> list[StoredAnomaly]:
    """Read the anomalies that count at `now`, but for those that had cleared by `since`."""
    query = ANOMALIES.where(_counts_at(now))
    if since:
        query = query.where(anomalies.c.cleared.is_(None) | (anomalies.c.cleared >= since))
    return [_stored(connection, row, now) for row in connection.execute(query).all()]


def cleared_since(connection: Connection, count: int) -> datetime | None:
    """Find since when this many anomalies have cleared. None if fewer ever have."""
    cleared = anomalies.c.cleared
    query = select(cleared).where(cleared.is_not(None)).order_by(cleared.desc())
    found: datetime | None = connection.scalar(query.offset(count).limit(1))
    return found


def anomaly_ids(connection: Connection, subject_id: str) -> set[str]:
    query = select(anomalies.c.id).where(anomalies.c.subject_id == subject_id)
    return set(connection.scalars(query))


def _counts_at(now: datetime) -> ColumnElement[bool]:
    """Leave out each failure that was tried again in time, or that still may be."""
    later, due = runs.alias(), anomalies.c.retry_due
    under_way = select(later).where(
        later.c.job_id == anomalies.c.job_id,
        later.c.last_seen >= anomalies.c.time,
        later.c.first_seen.between(anomalies.c.time, due),
        later.c.state == RunState.RUNNING,
    )
    return due.is_(None) | (anomalies.c.retried.is_(None) & (due < now) & ~under_way.exists())


def _stored(connection: Connection, row: Any, now: datetime) -> StoredAnomaly:
    found = msgspec.structs.asdict(FINDING.decode(row.finding))
    found["kind"] = BUILT_IN_KINDS.get(row.kind, row.kind)
    if row.job_id is None:
        found |= {"dataset": row.dataset, "dataset_id": row.subject_id}
    anomaly = Anomaly(
        id=row.id,
        job=Name(row.namespace, row.name) if row.job_id else None,
        job_id=row.job_id,
        run_id=row.run_id,
        time=row.time,
        similarity=row.similarity,
        parts=PARTS.decode(row.parts),
        user=row.user,
        **found,
    )
    is_ahead = row.cleared and row.cleared > now + CLOCK_SKEW
    return StoredAnomaly(
        anomaly,
        row.subject_id,
        row.observation_id,
        row.episode,
        row.signature_id,
        row.previous,
        row.began,
        None if is_ahead and _was_cleared_first(connection, row) else row.cleared,
        Resolution(row.resolution) if row.resolution else None,
        row.accepted_ahead,
    )


def _was_cleared_first(connection: Connection, anomaly: Any) -> bool:
    """Say whether the run that cleared an anomaly was logged before the run that has it.

    If it is also dated ahead of the present, its clock is fast, and it shows no recovery.
    """
    own = connection.scalar(select(runs.c.events).filter_by(id=anomaly.run_key))
    query = select(runs.c.events).where(runs_of(anomaly.subject_id, is_job=bool(anomaly.job_id)))
    clearing = connection.scalar(query.filter_by(last_seen=anomaly.cleared).limit(1))
    if own is None or clearing is None:
        return False
    return max(SEQS.decode(clearing)) < max(SEQS.decode(own))


def runs_of(subject_id: str, *, is_job: bool) -> ColumnElement[bool]:
    """Select a job's rows of `runs`, or those of a dataset's own events."""
    if is_job:
        return runs.c.job_id == subject_id
    return runs.c.id.in_(
        select(dataset_events.c.id).where(dataset_events.c.dataset_id == subject_id)
    )


# Unchecked subjects


def unchecked_kinds(connection: Connection) -> set[str]:
    """List the kinds whose detector was missing or failed, so that their absence proves nothing."""
    return set(connection.scalars(select(unchecked.c.kind).distinct()))
