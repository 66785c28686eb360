"""Checkpoints, which hold the totals of pruned runs, and the digests of their events."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection, func, select

from downriver.model.runs import Checkpoint, ParameterTotals
from downriver.store import unredacted
from downriver.store.durable import checkpoints, events, kept_anomalies, pruned_events
from downriver.store.entries import Entry
from downriver.store.monitoring import runs_of
from downriver.store.properties import read_hasher
from downriver.store.queries import delete_in, insert, insert_new, select_in
from downriver.store.runs import runs
from downriver.store.sources import uncount

MIN_SECRET_PART = 4

BODY = msgspec.json.Decoder(Checkpoint)
HORIZON = select(func.max(checkpoints.c.horizon))
BODIES = select(checkpoints.c.run_key, checkpoints.c.body)
PRUNED = select(pruned_events.c.digest)


def latest_horizon(connection: Connection) -> datetime | None:
    """Find the time from which nothing has been pruned. None where nothing has at all."""
    horizon: datetime | None = connection.scalar(HORIZON)
    return horizon


def already_pruned(connection: Connection, entries: Mapping[bytes, Entry]) -> list[bytes]:
    horizon = latest_horizon(connection)
    old = [digest for digest, e in entries.items() if e.time < horizon] if horizon else []
    return [digest for (digest,) in select_in(connection, PRUNED, pruned_events.c.digest, old)]


def of_runs(connection: Connection, run_keys: Iterable[str]) -> dict[str, Checkpoint]:
    rows = select_in(connection, BODIES, checkpoints.c.run_key, run_keys)
    return _decoded(connection, {row.run_key: row.body for row in rows})


def of_subject(
    connection: Connection, subject_id: str, *, is_job: bool
) -> tuple[dict[str, Checkpoint], datetime | None]:
    """Read a job's or a dataset's checkpoints by run, and the time before which it was pruned."""
    query = select(checkpoints).join(runs, runs.c.id == checkpoints.c.run_key)
    rows = connection.execute(query.where(runs_of(subject_id, is_job=is_job))).all()
    horizon = max((row.horizon for row in rows), default=None)
    return _decoded(connection, {row.run_key: row.body for row in rows}), horizon


def _decoded(connection: Connection, bodies: dict[str, str]) -> dict[str, Checkpoint]:
    found = {run_key: BODY.decode(body) for run_key, body in bodies.items()}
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
    earlier = select_in(
        connection, select(checkpoints), checkpoints.c.run_key, [run_key, *absorbed]
    )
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
    insert_new(
        connection, pruned_events, [{"digest": e.digest, "checkpoint_id": key} for e in gone]
    )
    uncount(connection, [event.digest for event in gone])
    delete_in(connection, events.c.seq, seqs)


def read_kept_anomalies(connection: Connection) -> set[str]:
    """Read the ids of the anomalies from before a horizon that a replay is to find again."""
    return set(connection.scalars(select(kept_anomalies.c.id)))


def write_kept_anomalies(connection: Connection, ids: Iterable[str]) -> None:
    connection.execute(kept_anomalies.delete())
    insert(connection, kept_anomalies, [{"id": key} for key in ids])


def follow_run(connection: Connection, old_key: str, new_key: str) -> None:
    if old_key != new_key:
        update = checkpoints.update().where(checkpoints.c.run_key == old_key)
        connection.execute(update.values(run_key=new_key))


def release_orphans(connection: Connection) -> int:
    """Let pruned events be sent again once their checkpoint is forgotten, and count them."""
    has_owner = select(checkpoints).where(checkpoints.c.id == pruned_events.c.checkpoint_id)
    return connection.execute(pruned_events.delete().where(~has_owner.exists())).rowcount


def forget_values(connection: Connection, secret: str) -> None:
    """Drop the values of parameters that may hold a secret as a number, or a part of it."""
    for run_key, body in connection.execute(BODIES).all():
        checkpoint = BODY.decode(body)
        tainted = [p for p in checkpoint.totals.parameters if _may_hold(p, secret)]
        for parameter in tainted:
            parameter.values, parameter.numbers = [], None
        if tainted:
            update = checkpoints.update().where(checkpoints.c.run_key == run_key)
            connection.execute(update.values(body=msgspec.json.encode(checkpoint).decode()))


def _may_hold(parameter: ParameterTotals, secret: str) -> bool:
    extremes = [parameter.numbers.min, parameter.numbers.max] if parameter.numbers else []
    texts = map(str, [*(value for value, _ in parameter.values), *extremes])
    return any(
        secret in text or (len(text) >= MIN_SECRET_PART and text in secret) for text in texts
    )
