"""Checkpoints, which hold the totals of pruned runs, and the digests of their events."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select, union

from downriver.model.names import id_of
from downriver.model.runs import Checkpoint, ParameterTotals
from downriver.store import unredacted
from downriver.store.durable import checkpoints, decisions, events, kept_anomalies, pruned_events
from downriver.store.entries import Entry
from downriver.store.monitoring import anomalies, dataset_events, runs_of
from downriver.store.outbox import alerted_anomalies
from downriver.store.properties import read_hasher
from downriver.store.queries import delete_in, insert, insert_new, select_in
from downriver.store.runs import CHECKPOINT, runs
from downriver.store.sources import uncount

MIN_PART = 4

HORIZON = select(func.max(checkpoints.c.horizon))
CHECKPOINTS = select(checkpoints)
PRUNED = select(pruned_events.c.digest)
# The kinds of anomaly that a person decided on in a run, or that a Dataset event has.
KINDS_FOUND = union(
    select(decisions.c.kind).filter_by(occasion=bindparam("key")),
    select(anomalies.c.kind)
    .join(dataset_events, dataset_events.c.dataset_id == anomalies.c.subject_id)
    .where(dataset_events.c.id == bindparam("key"), anomalies.c.run_key == dataset_events.c.id),
)


def latest_horizon(connection: Connection) -> datetime | None:
    """Find the time from which nothing has been pruned. None where nothing has at all."""
    return connection.scalars(HORIZON).first()


def already_pruned(connection: Connection, entries: Mapping[bytes, Entry]) -> list[bytes]:
    horizon = latest_horizon(connection)
    old = [digest for digest, e in entries.items() if e.time < horizon] if horizon else []
    return [digest for (digest,) in select_in(connection, PRUNED, pruned_events.c.digest, old)]


def of_runs(connection: Connection, run_keys: Iterable[str]) -> dict[str, Checkpoint]:
    return _decoded(connection, select_in(connection, CHECKPOINTS, checkpoints.c.run_key, run_keys))


def of_subject(
    connection: Connection, subject_id: str, *, is_job: bool
) -> tuple[dict[str, Checkpoint], datetime | None]:
    """Read a job's or a dataset's checkpoints by run, and the time before which it was pruned."""
    query = select(checkpoints).join(runs, runs.c.id == checkpoints.c.run_key)
    rows = connection.execute(query.where(runs_of(subject_id, is_job=is_job))).all()
    return _decoded(connection, rows), max((row.horizon for row in rows), default=None)


def _decoded(connection: Connection, rows: Iterable[Any]) -> dict[str, Checkpoint]:
    found = {row.run_key: CHECKPOINT.decode(row.body) for row in rows}
    if found and unredacted.last_seq(connection):
        hasher = read_hasher(connection)
        return {key: unredacted.redact_checkpoint(each, hasher) for key, each in found.items()}
    return found


def replace_events(
    connection: Connection,
    seqs: Collection[int],
    run_key: str,
    checkpoint: Checkpoint,
    horizon: datetime,
    absorbed: Sequence[str] = (),
) -> None:
    """Put a checkpoint in the place of events of one source, and of the `absorbed` runs' own."""
    columns = select(events.c.digest, events.c.ingest_id)
    gone = select_in(connection, columns, events.c.seq, seqs)
    earlier = select_in(connection, CHECKPOINTS, checkpoints.c.run_key, [run_key, *absorbed])
    row = {
        "run_key": run_key,
        "ingest_id": gone[0].ingest_id,
        "horizon": max([horizon, *(old.horizon for old in earlier)]),
        "body": msgspec.json.encode(checkpoint).decode(),
    }
    # The oldest row lives on, since it has the most digests pointing at it.
    if ids := sorted(old.id for old in earlier):
        key, *merged = ids
        for other in merged:
            moved = pruned_events.update().where(pruned_events.c.checkpoint_id == other)
            connection.execute(moved.values(checkpoint_id=key))
        delete_in(connection, checkpoints.c.id, merged)
        connection.execute(checkpoints.update().where(checkpoints.c.id == key).values(row))
    else:
        key = connection.scalar(checkpoints.insert().values(row).returning(checkpoints.c.id))
    digests = [event.digest for event in gone]
    insert_new(connection, pruned_events, [{"digest": d, "checkpoint_id": key} for d in digests])
    uncount(connection, digests)
    delete_in(connection, events.c.seq, seqs)


def read_kept_anomalies(connection: Connection) -> set[str]:
    """Read the ids of the anomalies from before a horizon that a replay is to find again."""
    return set(connection.scalars(select(kept_anomalies.c.id)))


def write_kept_anomalies(connection: Connection, ids: Iterable[str]) -> None:
    connection.execute(kept_anomalies.delete())
    insert(connection, kept_anomalies, [{"id": key} for key in ids])


def follow_run(connection: Connection, old_key: str, new_key: str) -> None:
    """Move what hangs on a run's key: its checkpoint, and what is recorded of its anomalies."""
    if old_key == new_key:
        return
    connection.execute(checkpoints.update().filter_by(run_key=old_key).values(run_key=new_key))
    kinds = connection.scalars(KINDS_FOUND, {"key": old_key})
    if new_ids := {id_of(old_key, kind): id_of(new_key, kind) for kind in kinds}:
        connection.execute(decisions.update().filter_by(occasion=old_key).values(occasion=new_key))
        for column in (decisions.c.anomaly_id, alerted_anomalies.c.anomaly_id, kept_anomalies.c.id):
            rows = select_in(connection, select(column.table), column, new_ids)
            delete_in(connection, column, new_ids)
            moved = [r._asdict() | {column.name: new_ids[r._mapping[column]]} for r in rows]
            insert_new(connection, column.table, moved)


def release_orphans(connection: Connection) -> int:
    """Let pruned events be sent again once their checkpoint is forgotten, and count them."""
    has_owner = select(checkpoints).where(checkpoints.c.id == pruned_events.c.checkpoint_id)
    return connection.execute(pruned_events.delete().where(~has_owner.exists())).rowcount


def forget_values(connection: Connection, secret: str) -> None:
    """Drop the values of parameters that may hold a secret as a number, or a part of it."""
    for row in connection.execute(CHECKPOINTS).all():
        checkpoint = CHECKPOINT.decode(row.body)
        tainted = [p for p in checkpoint.totals.parameters if _may_hold(p, secret)]
        for parameter in tainted:
            parameter.values, parameter.numbers = [], None
        if tainted:
            update = checkpoints.update().filter_by(id=row.id)
            connection.execute(update.values(body=msgspec.json.encode(checkpoint).decode()))


def _may_hold(parameter: ParameterTotals, secret: str) -> bool:
    extremes = [parameter.numbers.min, parameter.numbers.max] if parameter.numbers else []
    texts = map(str, [*(value for value, _ in parameter.values), *extremes])
    return any(secret in text or (len(text) >= MIN_PART and text in secret) for text in texts)
