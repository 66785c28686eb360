"""Pruning a store, in steps that each hold the write lock for a moment."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection, func, select

from downriver.incidents.missing_runs import is_judged_through
from downriver.lineage.projection import GraphWriter
from downriver.lineage.registry import Registry
from downriver.model.errors import StoreUnavailableError
from downriver.model.runs import Checkpoint, RunState
from downriver.model.times import EPOCH
from downriver.monitoring.history import History, add_totals, totals_of
from downriver.monitoring.observations import BEHAVIOUR
from downriver.monitoring.steps import MIN_HEARTBEATS, WINDOW, Windows
from downriver.projection.projector import catch_up, stored_identities
from downriver.projection.runs import add_executions, count_pruned
from downriver.retention.selection import (
    AT_EACH_END,
    MAX_LESSONS,
    Fold,
    Needs,
    choose,
    read_echoes,
    read_needs,
    read_old_runs,
    still_hold,
)
from downriver.store import checkpoints, log
from downriver.store.durable import absences, events
from downriver.store.monitoring import anomalies, histories
from downriver.store.publications import lowest_position
from downriver.store.queries import chunks, delete_in, select_in
from downriver.store.runs import heartbeats, runs, superseded
from downriver.store.store import Store

# MERGED retention.folding
# Replacing runs by a checkpoint, in the log and in the projections at once.


def fold_runs(connection: Connection, job_id: str, fold: Fold, horizon: datetime) -> int:
    """Gives how many events went: none, where another process has changed one of the runs."""
    pruned, stand_in = fold
    keys = [run.key for run in pruned]
    found = select_in(connection, select(runs), runs.c.id, [*keys, stand_in.key])
    rows = {row.id: row for row in found}
    if any(
        run.key not in rows or rows[run.key].events != run.places for run in (*pruned, stand_in)
    ):
        return 0
    earlier = checkpoints.of_runs(connection, rows)
    history = History()
    if stand_in.key in earlier:
        add_totals(history, earlier[stand_in.key].totals)
    for row in map(rows.__getitem__, keys):
        if row.id in earlier:
            add_totals(history, earlier[row.id].totals)
        history.add(BEHAVIOUR.decode(row.behaviour), RunState(row.state), row.last_seen)
    count = len(pruned) + sum(checkpoint.runs for checkpoint in earlier.values())
    seqs = [seq for run in pruned for seq in run.seqs]
    until = max([pruned[-1].last_seen, *(checkpoint.until for checkpoint in earlier.values())])
    checkpoint = Checkpoint(count, totals_of(history), until)
    checkpoints.replace_events(connection, seqs, stand_in.key, checkpoint, horizon, absorbed=keys)

    add_executions(connection, {stand_in.key: sum(rows[key].executions for key in keys)})
    for column in (runs.c.id, superseded.c.run_key):
        delete_in(connection, column, keys)
    connection.execute(
        heartbeats.delete().where(heartbeats.c.job_id == job_id, heartbeats.c.run_key.in_(keys))
    )
    signature_ids = {run.signature_id for run in (*pruned, stand_in) if run.signature_id}
    if len(signature_ids) > 1:
        _recount(connection, signature_ids)
    if stand_in.is_profiled:
        drop_histories(connection, job_id, stand_in.last_seen)
    return len(seqs)


def _recount(connection: Connection, signature_ids: set[str]) -> None:
    """Where runs named other partitions than their roll-up, its signature takes their sightings."""
    graph = GraphWriter(connection, Registry(connection, stored_identities(connection)))
    for signature_id in signature_ids:
        graph.leave(signature_id)
    graph.write(set())
    count_pruned(connection, (), signature_ids)


def drop_histories(connection: Connection, job_id: str, before: datetime) -> None:
    """A replay from one of these would count some of the pruned runs twice."""
    connection.execute(
        histories.delete().where(histories.c.job_id == job_id, histories.c.through < before)
    )


def drop_stale_anomalies(connection: Connection, job_id: str, needs: Needs) -> None:
    """Those that a replay would no longer find."""
    judged = select(anomalies.c.id).where(
        anomalies.c.job_id == job_id, anomalies.c.time < needs.horizon
    )
    delete_in(connection, anomalies.c.id, set(connection.scalars(judged)) - needs.anomaly_ids)
    absent = (
        select(absences.c.id)
        .join(runs, runs.c.id == absences.c.run_key)
        .where(runs.c.job_id == job_id, absences.c.due < needs.horizon)
    )
    delete_in(connection, absences.c.id, set(connection.scalars(absent)) - needs.anomaly_ids)


# MERGED retention.streams
# Pruning the heartbeats of a stream, which is one run that may never end.

BEATS_AT_ONCE = 5_000
# A replay must still see enough at the start to tell running totals from amounts.
FIRST_BEATS_KEPT = 2 * MIN_HEARTBEATS


def fold_beats(connection: Connection, job_id: str, run_key: str, needs: Needs) -> int:
    """Widen the stream's gap by some windows. Gives how many events went."""
    earlier = checkpoints.of_runs(connection, [run_key]).get(run_key)
    needed = min([needs.horizon, *(span.start for span in needs.troubles.get(job_id, []))])
    checkpoint = _widened(connection, job_id, run_key, earlier, needed - MAX_LESSONS * WINDOW)
    if checkpoint is None or checkpoint.since is None:
        return 0
    since, until = checkpoint.since, checkpoint.until
    inside = connection.execute(
        select(events.c.seq, events.c.ingest_id)
        .join(superseded, superseded.c.seq == events.c.seq)
        .where(superseded.c.run_key == run_key, events.c.time > since, events.c.time < until)
    ).all()
    seqs, relayed = [row.seq for row in inside], lowest_position(connection)
    if len({row.ingest_id for row in inside}) != 1 or (relayed is not None and max(seqs) > relayed):
        return 0
    checkpoints.replace_events(connection, seqs, run_key, checkpoint, needs.horizon)
    delete_in(connection, superseded.c.seq, seqs)
    of_run = (heartbeats.c.job_id == job_id) & (heartbeats.c.run_key == run_key)
    connection.execute(
        heartbeats.delete().where(of_run, heartbeats.c.time > since, heartbeats.c.time < until)
    )
    drop_histories(connection, job_id, until)
    return len(seqs)


def _widened(
    connection: Connection, job_id: str, run_key: str, earlier: Checkpoint | None, before: datetime
) -> Checkpoint | None:
    """Both ends of a gap are beats that begin a window, so that no window is cut in two."""
    stored = connection.scalar(select(runs.c.behaviour).where(runs.c.id == run_key))
    if stored is None:
        return None
    did, windows, history = BEHAVIOUR.decode(stored), Windows(), History()
    since, resumed = (earlier.since, earlier.until) if earlier else (None, EPOCH)
    if earlier:
        add_totals(history, earlier.totals)
    query = (
        select(heartbeats.c.time, heartbeats.c.behaviour)
        .where(
            heartbeats.c.job_id == job_id,
            heartbeats.c.run_key == run_key,
            heartbeats.c.time < before,
        )
        .order_by(heartbeats.c.time, heartbeats.c.id)
    )
    until = None
    for number, (time, beat) in enumerate(connection.execute(query.limit(BEATS_AT_ONCE)), start=1):
        if since and since < time < resumed:
            continue
        window = windows.add(run_key, time, BEHAVIOUR.decode(beat))
        if since is None:
            since = time if number >= FIRST_BEATS_KEPT and windows.began == time else None
        elif window and time > max(since, resumed):
            history.add(window.behaviour_of(did), RunState.COMPLETED, time)
            until = time
    return Checkpoint(0, totals_of(history), until, since) if since and until else None


# MERGED retention.pruning

RUNS_AT_ONCE = 1_000
MAX_TRIES = 100


def prune_in_steps(store: Store, horizon: datetime) -> Iterator[int]:
    """Gives how many events each step took. It may be left off after any of them."""
    needs = _settled_needs(store, horizon)
    with store.writing() as connection:
        checkpoints.write_kept_anomalies(connection, needs.anomaly_ids)
    with store.reading() as connection:
        echo_counts = connection.execute(
            select(runs.c.job_id, func.count(runs.c.duplicate_of))
            .where(runs.c.last_seen < horizon, runs.c.job_id.is_not(None))
            .group_by(runs.c.job_id)
            .having(func.count() > 2 * AT_EACH_END)
        ).all()
        streams = connection.execute(
            select(runs.c.job_id, runs.c.id).where(runs.c.is_stream, runs.c.first_seen < horizon)
        ).all()
    # Echoes go first, since each one that stays holds its original back.
    for job_id in (job_id for job_id, echoes in echo_counts if echoes):
        yield from _prune_job(store, job_id, needs)
    with store.reading() as connection:
        needs = needs._replace(echoes=read_echoes(connection, horizon))
    for job_id in (job_id for job_id, echoes in echo_counts if not echoes):
        yield from _prune_job(store, job_id, needs)
    for job_id, run_key in streams:
        yield from _prune_stream(store, job_id, run_key, needs)


def _settled_needs(store: Store, horizon: datetime) -> Needs:
    """Halfway through a rebuild, no incident would seem to be open."""
    for _ in range(MAX_TRIES):
        with store.reading() as connection:
            through = log.last_seq(connection)
        catch_up(store)
        with store.reading() as connection:
            if is_judged_through(connection, through):
                return read_needs(connection, horizon, through)
    raise StoreUnavailableError("other processes kept the store too busy to prune")


def _prune_job(store: Store, job_id: str, needs: Needs) -> Iterator[int]:
    with store.reading() as connection:
        if not still_hold(connection, job_id, needs):
            return
        folds = choose(connection, job_id, read_old_runs(connection, job_id, needs.horizon), needs)
    yield 0
    for pruned, stand_in in folds:
        for some in chunks(pruned, RUNS_AT_ONCE):
            with store.writing() as connection:
                drop_stale_anomalies(connection, job_id, needs)
                count = fold_runs(connection, job_id, Fold(some, stand_in), needs.horizon)
            yield count


def _prune_stream(store: Store, job_id: str, run_key: str, needs: Needs) -> Iterator[int]:
    count = 1
    while count:
        with store.writing() as connection:
            if not still_hold(connection, job_id, needs):
                return
            if count := fold_beats(connection, job_id, run_key, needs):
                drop_stale_anomalies(connection, job_id, needs)
        yield count
