"""The tables and queries of monitoring: what is observed, what was learned, and what was found.

A subject is a job or a dataset. Ids of the two never collide, so one column holds either.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Column, Connection, Double, Index, LargeBinary, bindparam, select

from downriver.model.anomalies import (
    Anomaly,
    AnomalyKind,
    Finding,
    Resolution,
    SimilarityPart,
    StoredAnomaly,
)
from downriver.model.names import Name
from downriver.model.profiles import ScheduleSummary
from downriver.model.runs import CLOCK_SKEW, RunState
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.store.derived import derived_table, key, link, required
from downriver.store.graph_tables import datasets, jobs, signatures
from downriver.store.queries import Moment, Text, delete_in, execute_many, insert, select_in, upsert
from downriver.store.runs import SEQS, runs, skipped

# The subjects whose observations have changed from `since` on, and are yet to be examined.
stale_histories = derived_table("stale_histories", key("subject_id"), required("since", Moment))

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
    key("subject_id"),
    Column("page", sa.Integer, primary_key=True),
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
    required("subject_id"),
    link("job_id", nullable=True),
    required("run_key"),
    required("observation_id"),
    Column("previous", Moment),
    required("began", Moment),
    required("time", Moment),
    required("kind"),
    required("finding", LargeBinary),
    required("similarity", Double),
    required("parts", LargeBinary),
    required("accepted_ahead", sa.Boolean),
    link("episode"),
    Column("cleared", Moment, index=True),
    Column("resolution", Text),
    Column("retry_due", Moment),
    Column("retried", Moment),
    Index("ix_derived_anomalies_subject", "subject_id", "cleared"),
)

# The detectors that a subject's latest observations did not go through: missing, or failed.
unchecked = derived_table(
    "unchecked",
    key("subject_id"),
    key("kind"),
    required("has_raised", sa.Boolean),
    required("reason"),
)

# Histories are kept for the last few pages of observations, and for every tenth page.
PAGES_KEPT = 3
MILESTONE = 10
DETECTOR = "the detector "

FINDING = msgspec.msgpack.Decoder(Finding)
PARTS = msgspec.msgpack.Decoder(tuple[SimilarityPart, ...])
BUILT_IN_KINDS = {kind.value: kind for kind in AnomalyKind}

SUBJECT, TIME = bindparam("subject", type_=Text), bindparam("moment", type_=Moment)
_OTHER = signatures.alias()
SAME_QUERY = (
    select(signatures.c.id, _OTHER.c.job_id, _OTHER.c.first_seen)
    .join(_OTHER, _OTHER.c.reading == signatures.c.reading)
    .where(_OTHER.c.job_id != signatures.c.job_id)
)
SECOND_EVENT = select(dataset_events.c.id).filter_by(dataset_id=datasets.c.id).limit(1).offset(1)
REPEATED = select(datasets.c.id).where(SECOND_EVENT.scalar_subquery().is_not(None))
_NAMED = sa.union_all(*(select(*table.c["id", "name"]) for table in (jobs, datasets))).subquery()
NAMES = select(_NAMED)
STALE, UNCHECKED = select(stale_histories), select(unchecked)
UNCHECKED_KINDS = select(unchecked.c.kind).distinct()
ANOMALOUS = select(anomalies.c.subject_id).distinct()

LATEST = select(histories).filter_by(subject_id=SUBJECT).order_by(histories.c.page.desc()).limit(1)
LATEST_BEFORE = LATEST.where(histories.c.through < TIME)
_HISTORIES = histories.delete().filter_by(subject_id=SUBJECT)
REWIND = _HISTORIES.where(histories.c.through >= TIME)
THIN = _HISTORIES.where(histories.c.page <= bindparam("old"), histories.c.page % MILESTONE != 0)

_UNCHECKED = select(unchecked.c.kind).filter_by(subject_id=SUBJECT)
_REDONE = (anomalies.c.subject_id == SUBJECT) & anomalies.c.kind.not_in(_UNCHECKED)
_UPDATE = anomalies.update()
UNDO = (
    anomalies.delete().where(_REDONE, anomalies.c.time > TIME),
    _UPDATE.where(_REDONE, anomalies.c.retried > TIME).values(retried=None),
    _UPDATE.where(_REDONE, anomalies.c.cleared > TIME).values(cleared=None, resolution=None),
)
RETRY = _UPDATE.where(anomalies.c.id == bindparam("failure"))
CLEAR = _UPDATE.where(anomalies.c.episode == bindparam("ended"), anomalies.c.cleared.is_(None))

_LATER, _DUE = runs.alias(), anomalies.c.retry_due
_IS_RETRYING = sa.exists().where(
    _LATER.c.job_id == anomalies.c.job_id,
    _LATER.c.last_seen >= anomalies.c.time,
    _LATER.c.first_seen.between(anomalies.c.time, _DUE),
    _LATER.c.state == RunState.RUNNING,
)
_WAS_NOT_RETRIED = (
    anomalies.c.retried.is_(None) & (anomalies.c.retry_due < bindparam("now")) & ~_IS_RETRYING
)
_ANOMALIES = (
    select(anomalies, *runs.c["run_id", "signature_id", "user"], *jobs.c["namespace", "name"])
    .add_columns(datasets.c.name.label("dataset"))
    .join(runs, runs.c.id == anomalies.c.run_key)
    .outerjoin(jobs, jobs.c.id == anomalies.c.job_id)
    .outerjoin(datasets, datasets.c.id == anomalies.c.subject_id)
    .where(_DUE.is_(None) | _WAS_NOT_RETRIED)
)
OPEN = _ANOMALIES.where(anomalies.c.cleared.is_(None))
CLEARED_SINCE = _ANOMALIES.where(anomalies.c.cleared >= bindparam("since"))


class DatasetEvent(NamedTuple):
    run_key: str
    dataset_id: str
    time: datetime
    has_metrics: bool


class Unchecked(NamedTuple):
    has_raised: bool
    reason: str


class Update(msgspec.Struct):
    """All that changes when one subject is examined from `since` on."""

    subject_id: str
    since: datetime
    start: datetime
    """The end of the history that was replayed from. What was found after it is replaced."""
    unchecked: Mapping[str, Unchecked]
    histories: dict[int, tuple[datetime, bytes]] = {}
    """By page: how far each reaches, and its state."""
    anomalies: list[dict[str, Any]] = []
    cleared: dict[str, tuple[datetime, Resolution]] = {}
    """By episode."""
    retried: dict[str, datetime] = {}
    """By anomaly."""
    expected_run: dict[str, Any] | None = None

    def add_history(self, page: int, through: datetime, state: bytes) -> None:
        self.histories[page] = through, state
        if (page - PAGES_KEPT) % MILESTONE:
            self.histories.pop(page - PAGES_KEPT, None)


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


def mark_stale(connection: Connection, changes: Iterable[tuple[str, datetime]]) -> None:
    """Have each subject examined again, from the earliest time that is given for it."""
    earliest = dict(sorted(changes, reverse=True))
    rows = [{"subject_id": subject_id, "since": since} for subject_id, since in earliest.items()]
    upsert(connection, stale_histories, rows, if_less=("since",))


def mark_open_anomalies_stale(connection: Connection) -> None:
    query = select(*anomalies.c["subject_id", "time"]).where(anomalies.c.cleared.is_(None))
    mark_stale(connection, [(subject_id, time) for subject_id, time in connection.execute(query)])


def mark_all_stale(connection: Connection) -> None:
    subject_ids = connection.scalars(select(histories.c.subject_id).distinct())
    mark_stale(connection, [(subject_id, BEFORE_ANY_EVENT) for subject_id in subject_ids])


def later_readers(
    connection: Connection, earliest: Mapping[str, datetime]
) -> list[tuple[str, datetime]]:
    """List the jobs that first ran one of these signatures' queries after its earliest run.

    A backfill can show that a query was known before another job first ran it.
    """
    others = select_in(connection, SAME_QUERY, signatures.c.id, earliest)
    return [(job_id, first) for known, job_id, first in others if first > earliest[known]]


def stale_subjects(connection: Connection) -> list[str]:
    return sorted(connection.scalars(STALE))


def read_stale(connection: Connection, subject_ids: Collection[str]) -> dict[str, datetime]:
    rows = select_in(connection, STALE, stale_histories.c.subject_id, subject_ids)
    return {row.subject_id: row.since for row in rows}


def claim_stale(connection: Connection, subject_id: str) -> None:
    """Take a subject off the list without examining it."""
    delete_in(connection, stale_histories.c.subject_id, [subject_id])


def write_updates(connection: Connection, updates: Sequence[Update]) -> None:
    """Store what was found of some subjects, which are then no longer stale."""
    starts = {update.subject_id: update.start for update in updates}
    delete_in(connection, stale_histories.c.subject_id, starts)
    _write_unchecked(connection, updates)
    changed = [{"subject": update.subject_id, "moment": update.since} for update in updates]
    execute_many(connection, REWIND, changed)
    saved = [
        {"subject_id": update.subject_id, "page": page, "through": through, "state": state}
        for update in updates
        for page, (through, state) in update.histories.items()
    ]
    upsert(connection, histories, saved)
    pages = {update.subject_id: max(update.histories, default=0) - PAGES_KEPT for update in updates}
    thinned = [{"subject": key, "old": page} for key, page in pages.items() if page > 0]
    execute_many(connection, THIN, thinned)

    anomalous = select_in(connection, ANOMALOUS, anomalies.c.subject_id, starts)
    undone = [{"subject": key, "moment": starts[key]} for (key,) in anomalous]
    for statement in UNDO:
        execute_many(connection, statement, undone)
    insert(connection, anomalies, [row for update in updates for row in update.anomalies])
    ends = [
        {"ended": episode, "cleared": time, "resolution": resolution}
        for update in updates
        for episode, (time, resolution) in update.cleared.items()
    ]
    execute_many(connection, CLEAR, ends)
    tries = [{"failure": key, "retried": time} for u in updates for key, time in u.retried.items()]
    execute_many(connection, RETRY, tries)

    upsert(connection, expected_runs, [u.expected_run for u in updates if u.expected_run])
    unexpected = [update.subject_id for update in updates if not update.expected_run]
    delete_in(connection, expected_runs.c.job_id, unexpected)


def read_history(
    connection: Connection, subject_id: str, before: datetime | None
) -> tuple[bytes, datetime] | None:
    """Read the latest history, or the latest from `before`, with the time that it reaches."""
    query = LATEST_BEFORE if before else LATEST
    row = connection.execute(query, {"subject": subject_id, "moment": before}).first()
    return (row.state, row.through) if row else None


def has_observations(connection: Connection) -> bool:
    """Say whether any run or Dataset event has been examined."""
    return connection.scalar(select(histories.c.page).limit(1)) is not None


def read_schedule(connection: Connection, job_id: str) -> ScheduleSummary | None:
    row = connection.execute(select(expected_runs).filter_by(job_id=job_id)).first()
    return ScheduleSummary(row.interval_seconds, row.due) if row and row.due else None


def profiled_jobs(connection: Connection) -> list[str]:
    return list(connection.scalars(select(expected_runs.c.job_id)))


def job_name(connection: Connection, job_id: str) -> Name:
    query = select(*jobs.c["namespace", "name"]).filter_by(id=job_id)
    return Name(*connection.execute(query).one())


def subject_names(connection: Connection, subject_ids: Collection[str]) -> dict[str, str]:
    return {row.id: row.name for row in select_in(connection, NAMES, _NAMED.c.id, subject_ids)}


def read_anomalies(
    connection: Connection, now: datetime, subject_ids: Collection[str], since: datetime
) -> list[StoredAnomaly]:
    """Read these subjects' anomalies that count at `now`, unless they had cleared by `since`."""
    subject = anomalies.c.subject_id
    rows = select_in(connection, OPEN, subject, subject_ids, now=now)
    rows += select_in(connection, CLEARED_SINCE, subject, subject_ids, now=now, since=since)
    return [_stored(connection, row, now) for row in rows]


def anomaly_ids(connection: Connection, subject_id: str) -> set[str]:
    return set(connection.scalars(select(anomalies.c.id).filter_by(subject_id=subject_id)))


def runs_of(subject_id: str, *, is_job: bool) -> sa.ColumnElement[bool]:
    """Select a job's rows of `runs`, or those of a dataset's own events."""
    if is_job:
        return runs.c.job_id == subject_id
    return runs.c.id.in_(select(dataset_events.c.id).filter_by(dataset_id=subject_id))


def unchecked_kinds(connection: Connection) -> set[str]:
    """List the kinds whose detector was missing or failed, so that their absence proves nothing."""
    return set(connection.scalars(UNCHECKED_KINDS))


def read_unchecked(connection: Connection, subject_id: str) -> dict[str, Unchecked]:
    rows = select_in(connection, UNCHECKED, unchecked.c.subject_id, [subject_id])
    return {row.kind: Unchecked(row.has_raised, row.reason) for row in rows}


def check_again(connection: Connection, kinds: Collection[str]) -> None:
    """Have every subject for which these kinds are unchecked examined from its beginning."""
    rows = select_in(connection, UNCHECKED, unchecked.c.kind, kinds)
    mark_stale(connection, [(row.subject_id, BEFORE_ANY_EVENT) for row in rows])
    delete_in(connection, unchecked.c.kind, kinds)
    _report_unchecked(connection)


def _write_unchecked(connection: Connection, updates: Sequence[Update]) -> None:
    rows = [
        {"subject_id": update.subject_id, "kind": kind, **why._asdict()}
        for update in updates
        for kind, why in update.unchecked.items()
    ]
    if rows or unchecked_kinds(connection):
        delete_in(connection, unchecked.c.subject_id, [update.subject_id for update in updates])
        insert(connection, unchecked, rows)
        _report_unchecked(connection)


def _report_unchecked(connection: Connection) -> None:
    """List each unchecked kind among what was skipped, which `status` and every answer show."""
    connection.execute(skipped.delete().where(skipped.c.place.startswith(DETECTOR)))
    reasons = select(unchecked.c.kind, sa.func.min(unchecked.c.reason)).group_by(unchecked.c.kind)
    rows = connection.execute(reasons)
    insert(connection, skipped, [{"place": f"{DETECTOR}{k!r}", "reason": why} for k, why in rows])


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
