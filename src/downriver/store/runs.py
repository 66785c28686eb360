"""The tables and queries of runs: which events make up each, and which repeat another."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    LargeBinary,
    bindparam,
    case,
    exists,
    func,
    select,
)

from downriver.model.graph import Access
from downriver.model.reports import Problem
from downriver.model.runs import Checkpoint
from downriver.model.times import explain_future_events
from downriver.store.derived import derived_table, key, link, required
from downriver.store.durable import checkpoints
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import (
    Moment,
    Rows,
    Text,
    chunks,
    delete_in,
    execute_many,
    insert,
    select_in,
    upsert,
)

# `rebuild` is a random id, from when the tables are emptied until they are whole again.
cursor = derived_table("cursor", required("seq", BigInteger), Column("rebuild", Text))

# The items that each stage took last, and that `work` in words. `process` is set until they are
# done, and `suspects` are those of an attempt whose process died.
attempts = derived_table(
    "attempts",
    key("stage"),
    required("items", LargeBinary),
    required("work"),
    required("suspects", LargeBinary),
    Column("process", Text),
    required("began", Moment),
)

skipped = derived_table("skipped", key("place"), required("reason"))

# Events that were dated in the future when they arrived. The `subject` is their job or dataset.
future_events = derived_table(
    "future_events",
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    required("subject"),
    required("stated", Moment),
)

# Runs and declarations. `events` lists the places in the log that still bear on one.
# Where a job uses a run id again, each later run `reuses` that of the first.
runs = derived_table(
    "runs",
    key(),
    Column("job_id", Text),
    Column("run_id", Text),
    Column("reuses", Text),
    required("state"),
    required("first_seen", Moment),
    required("last_seen", Moment),
    Column("signature_id", Text),
    required("events", LargeBinary),
    required("behaviour", LargeBinary),
    required("profiled", Boolean),
    Column("user", Text),
    required("executions", BigInteger),
    Column("duplicate_of", Text),
    required("is_stream", Boolean),
    Index("ix_derived_runs_job", "job_id", "last_seen"),
    Index("ix_derived_runs_signature", "signature_id", "last_seen"),
)
_IS_REUSE = runs.c.reuses.is_not(None)
Index(
    "ix_derived_runs_reuses",
    *runs.c["reuses", "first_seen"],
    sqlite_where=_IS_REUSE,
    postgresql_where=_IS_REUSE,
)

# The events of each run that no longer bear on it.
superseded = derived_table(
    "superseded", Column("seq", BigInteger, primary_key=True, autoincrement=False), link("run_key")
)

# What runs said of themselves while under way. A stream's profile is made of these.
heartbeats = derived_table(
    "heartbeats",
    key(),
    required("job_id"),
    required("run_key"),
    required("time", Moment),
    required("behaviour", LargeBinary),
    Index("ix_derived_heartbeats_job", "job_id", "time"),
)

SEQS = msgspec.msgpack.Decoder(list[int])
_LATER = runs.alias()
STORED = select(
    *runs.c["events", "id", "job_id", "signature_id", "first_seen", "last_seen"],
    *runs.c["profiled", "is_stream"],
    exists().where(superseded.c.run_key == runs.c.id),
    exists().where(_LATER.c.reuses == runs.c.id),
)
_REUSING = STORED.where(runs.c.reuses == bindparam("key")).limit(1)
PREVIOUS = _REUSING.where(runs.c.first_seen < bindparam("time")).order_by(runs.c.first_seen.desc())
NEXT = _REUSING.where(runs.c.first_seen > bindparam("time")).order_by(runs.c.first_seen)
SUPERSEDED = select(superseded.c.seq).where(superseded.c.run_key == bindparam("key"))
WRITERS = (
    select(datasets.c.node_id, signatures.c.id, signatures.c.priority)
    .join(accesses, accesses.c.dataset_id == datasets.c.id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(accesses.c.access != Access.READ, ~signatures.c.declared)
)
UPDATE = runs.update().where(runs.c.id == bindparam("run"))
ADD_EXECUTIONS = UPDATE.values(executions=runs.c.executions + bindparam("more"))
CHECKPOINT = msgspec.json.Decoder(Checkpoint)
ANY_ROLL_UP = select(checkpoints.c.id).limit(1)
ROLL_UPS = select(runs.c.id, runs.c.signature_id, checkpoints.c.body).join(
    runs, runs.c.id == checkpoints.c.run_key
)
COUNTS = select(runs.c.signature_id, func.count()).group_by(runs.c.signature_id)
SET_SIGHTINGS = signatures.update().where(signatures.c.id == bindparam("signature"))


class StoredRun(NamedTuple):
    seqs: list[int]
    key: str
    job_id: str
    signature_id: str | None
    first_seen: datetime
    last_seen: datetime
    profiled: bool
    is_stream: bool
    has_superseded: bool
    is_reused: bool


class Report(NamedTuple):
    """A run as one source reported it."""

    first_seen: datetime
    last_seen: datetime
    key: str
    job_id: str
    duplicate_of: str | None
    priority: str


def stored_runs(connection: Connection, keys: Iterable[str]) -> list[StoredRun]:
    return [_stored(row) for row in select_in(connection, STORED, runs.c.id, keys)]


def adjacent_run(
    connection: Connection, first_key: str, time: datetime, *, is_later: bool
) -> StoredRun | None:
    """Find the run that reuses the id of `first_key`, and begins just before or after a time."""
    row = connection.execute(NEXT if is_later else PREVIOUS, {"key": first_key, "time": time})
    return next(map(_stored, row.all()), None)


def superseded_seqs(connection: Connection, run_key: str) -> list[int]:
    return list(connection.scalars(SUPERSEDED, {"key": run_key}))


def write_runs(connection: Connection, rows: Rows, removed: Iterable[str]) -> None:
    delete_in(connection, runs.c.id, removed)
    upsert(connection, runs, rows)


def write_run_events(
    connection: Connection, heartbeat_rows: Rows, superseded_rows: Rows, reread: Iterable[str]
) -> None:
    """Store heartbeats and superseded events. The latter replace those of the `reread` runs."""
    upsert(connection, heartbeats, heartbeat_rows)
    delete_in(connection, superseded.c.run_key, reread)
    insert(connection, superseded, superseded_rows)


def add_future_events(connection: Connection, rows: Rows) -> None:
    insert(connection, future_events, rows)


def future_event_problems(connection: Connection) -> list[Problem]:
    """List each job or dataset that has had events dated in the future."""
    subject = future_events.c.subject
    query = select(subject, func.count(), func.max(future_events.c.stated)).group_by(subject)
    return [
        Problem(name, explain_future_events(n, last)) for name, n, last in connection.execute(query)
    ]


def nodes_of(connection: Connection, dataset_ids: Iterable[str]) -> set[str]:
    """Find the nodes of those of these datasets that a run writes."""
    return {row.node_id for row in select_in(connection, WRITERS, datasets.c.id, dataset_ids)}


def nodes_written_by(connection: Connection, signature_ids: Iterable[str]) -> set[str]:
    return {row.node_id for row in select_in(connection, WRITERS, signatures.c.id, signature_ids)}


def writers_of(connection: Connection, nodes: Iterable[str]) -> dict[str, dict[str, str]]:
    """Give the source priority of each signature that writes each node."""
    writers: dict[str, dict[str, str]] = {}
    for node, signature_id, priority in select_in(connection, WRITERS, datasets.c.node_id, nodes):
        writers.setdefault(node, {})[signature_id] = priority
    return writers


def reports_of(
    connection: Connection, priorities: Mapping[str, str], span: tuple[datetime, datetime] | None
) -> list[Report]:
    """Read the runs of these signatures: all, or those that overlap `span`."""
    columns = runs.c["first_seen", "last_seen", "id", "job_id", "duplicate_of", "signature_id"]
    query = select(*columns)
    if span:
        query = query.where(runs.c.last_seen >= span[0], runs.c.first_seen <= span[1])
    rows = select_in(connection, query, runs.c.signature_id, priorities)
    return [Report._make((*row[:-1], priorities[row.signature_id])) for row in rows]


def set_duplicates(
    connection: Connection, marks: Mapping[str, str | None], signature_ids: Iterable[str]
) -> None:
    """Mark runs as duplicates, and credit a signature that has no other to the original's job.

    A mark is the digit of the original's source priority, then its job's id.
    """
    execute_many(connection, UPDATE, [{"run": k, "duplicate_of": v} for k, v in marks.items()])
    its_runs = runs.c.signature_id == signatures.c.id
    has_own_run = select(runs.c.id).where(its_runs, runs.c.duplicate_of.is_(None)).exists()
    original = select(func.substr(func.min(runs.c.duplicate_of), 2)).where(its_runs)
    credited = case((has_own_run, None), else_=original.scalar_subquery())
    for chunk in chunks(signature_ids):
        update = signatures.update().where(signatures.c.id.in_(chunk))
        connection.execute(update.values(credited_job_id=credited))


def count_pruned(connection: Connection, run_keys: Iterable[str], former: Iterable[str]) -> None:
    """Count pruned runs towards the runs that hold their roll-ups, and towards their signatures.

    Call this after these runs are written anew. `former` are the signatures that they had.
    """
    if connection.scalar(ANY_ROLL_UP) is None:
        return
    rows = select_in(connection, ROLL_UPS, runs.c.id, run_keys)
    found = {row.id: CHECKPOINT.decode(row.body) for row in rows}
    add_executions(connection, {k: v.totals.executions for k, v in found.items() if not v.since})
    signature_ids = {*former, *(row.signature_id for row in rows)} - {None}
    pruned: Counter[str] = Counter()
    for row in select_in(connection, ROLL_UPS, runs.c.signature_id, signature_ids):
        pruned[row.signature_id] += CHECKPOINT.decode(row.body).runs
    kept = select_in(connection, COUNTS, runs.c.signature_id, pruned)
    totals = [{"signature": key, "sightings": count + pruned[key]} for key, count in kept]
    execute_many(connection, SET_SIGHTINGS, totals)


def add_executions(connection: Connection, by_run: Mapping[str, int]) -> None:
    execute_many(connection, ADD_EXECUTIONS, [{"run": k, "more": n} for k, n in by_run.items()])


def _stored(row: Any) -> StoredRun:
    return StoredRun(SEQS.decode(row[0]), *row[1:])
