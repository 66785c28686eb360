"""Pruning a store, in steps that each hold the write lock for a moment.

Each step replaces events by a checkpoint, in the log and in the projections at once.
"""

from collections.abc import Iterator
from datetime import datetime

from downriver.incidents.projection import update_incidents
from downriver.lineage.projection import GraphWriter
from downriver.model.errors import StoreUnavailableError
from downriver.model.runs import Checkpoint, RunState
from downriver.model.times import BEFORE_ANY_EVENT, EPOCH
from downriver.monitoring.history import MIN_HEARTBEATS, WINDOW, History, Windows
from downriver.projection.projector import catch_up, stored_identities
from downriver.retention.selection import (
    AT_EACH_END,
    MAX_TRAINING_RUNS,
    Needs,
    RollUp,
    choose,
    read_duplicates,
    read_needs,
)
from downriver.store import checkpoints, log, retention
from downriver.store.incidents import is_current, mark_changed
from downriver.store.observations import BEHAVIOUR
from downriver.store.publications import lowest_position
from downriver.store.retention import Subject
from downriver.store.runs import add_executions, count_pruned
from downriver.store.store import Connection, Store

RUNS_AT_ONCE = 1_000
HEARTBEATS_AT_ONCE = 5_000
# A replay must still see enough at the start to tell running totals from amounts.
FIRST_HEARTBEATS_KEPT = 2 * MIN_HEARTBEATS
MAX_TRIES = 100


def prune_in_steps(store: Store, horizon: datetime) -> Iterator[int]:
    """Prune, and yield how many events each step took. It may be left off after any of them."""
    needs = _settled_needs(store, horizon)
    with store.writing() as connection:
        checkpoints.write_kept_anomalies(connection, needs.anomaly_ids)
    with store.reading() as connection:
        subjects = retention.subjects_with_old_runs(connection, horizon, 2 * AT_EACH_END)
        streams = retention.old_streams(connection, horizon)
    # Duplicates go first, since each one that stays holds its original back.
    for subject in (subject for subject in subjects if subject.has_duplicates):
        yield from _prune_runs(store, subject, needs)
    with store.reading() as connection:
        needs = needs._replace(duplicates=read_duplicates(connection, horizon))
    for subject in (subject for subject in subjects if not subject.has_duplicates):
        yield from _prune_runs(store, subject, needs)
    for job_id, run_key in streams:
        yield from _prune_stream(store, job_id, run_key, needs)


def _settled_needs(store: Store, horizon: datetime) -> Needs:
    """Read the needs from a store that has caught up: amid a rebuild, no incident seems open."""
    for _ in range(MAX_TRIES):
        with store.reading() as connection:
            through = log.last_seq(connection)
        catch_up(store)
        update_incidents(store)
        with store.reading() as connection:
            if is_current(connection, through):
                return read_needs(connection, horizon, through)
    raise StoreUnavailableError("other processes kept the store too busy to prune")


def _prune_runs(store: Store, subject: Subject, needs: Needs) -> Iterator[int]:
    with store.reading() as connection:
        if not retention.is_examined(connection, subject.id, needs.position, needs.horizon):
            return
        roll_ups = choose(connection, subject, needs)
    yield 0
    for pruned, kept in roll_ups:
        for start in range(0, len(pruned), RUNS_AT_ONCE):
            some = RollUp(pruned[start : start + RUNS_AT_ONCE], kept)
            with store.writing() as connection:
                _delete_old_anomalies(connection, subject.id, needs)
                count = _roll_up(connection, subject.id, some, needs.horizon)
            yield count


def _prune_stream(store: Store, job_id: str, run_key: str, needs: Needs) -> Iterator[int]:
    count = 1
    while count:
        with store.writing() as connection:
            if not retention.is_examined(connection, job_id, needs.position, needs.horizon):
                return
            if count := _widen_gap(connection, job_id, run_key, needs):
                _delete_old_anomalies(connection, job_id, needs)
        yield count


def _delete_old_anomalies(connection: Connection, subject_id: str, needs: Needs) -> None:
    retention.delete_anomalies(connection, subject_id, needs.horizon, needs.anomaly_ids)
    mark_changed(connection, [(subject_id, BEFORE_ANY_EVENT)])


def _roll_up(connection: Connection, subject_id: str, roll_up: RollUp, horizon: datetime) -> int:
    """Replace runs by a checkpoint, and count their events. None go if one has changed since."""
    pruned, kept = roll_up
    keys = [run.key for run in pruned]
    rows = retention.runs_by_key(connection, [*keys, kept.key])
    if any(run.key not in rows or rows[run.key].events != run.places for run in (*pruned, kept)):
        return 0
    earlier, history = checkpoints.of_runs(connection, rows), History()
    if kept.key in earlier:
        history.add_totals(earlier[kept.key].totals)
    for row in map(rows.__getitem__, keys):
        if row.id in earlier:
            history.add_totals(earlier[row.id].totals)
        state = RunState(row.state) if row.job_id else RunState.COMPLETED
        history.add(BEHAVIOUR.decode(row.behaviour), state, row.last_seen)
    count = len(pruned) + sum(checkpoint.runs for checkpoint in earlier.values())
    seqs = [seq for run in pruned for seq in run.seqs]
    until = max([pruned[-1].last_seen, *(checkpoint.until for checkpoint in earlier.values())])
    checkpoint = Checkpoint(count, history.totals(), until)
    checkpoints.replace_events(connection, seqs, kept.key, checkpoint, horizon, absorbed=keys)

    add_executions(connection, {kept.key: sum(rows[key].executions for key in keys)})
    retention.delete_runs(connection, subject_id, keys)
    signature_ids = {run.signature_id for run in (*pruned, kept) if run.signature_id}
    if len(signature_ids) > 1:
        _recount(connection, signature_ids)
    if kept.is_observed:
        retention.delete_histories(connection, subject_id, kept.last_seen)
    return len(seqs)


def _recount(connection: Connection, signature_ids: set[str]) -> None:
    """Move the sightings of runs that named other partitions to the signature of their roll-up."""
    graph = GraphWriter(connection, stored_identities(connection))
    for signature_id in signature_ids:
        graph.leave(signature_id)
    graph.write(set())
    count_pruned(connection, (), signature_ids)


def _widen_gap(connection: Connection, job_id: str, run_key: str, needs: Needs) -> int:
    """Prune some more windows of a stream, which may never end, and count their events."""
    needed = min([needs.horizon, *(start for start, _ in needs.episodes.get(job_id, []))])
    checkpoint = _wider_checkpoint(connection, job_id, run_key, needed - MAX_TRAINING_RUNS * WINDOW)
    if checkpoint is None or checkpoint.since is None:
        return 0
    since, until = checkpoint.since, checkpoint.until
    sources = retention.superseded_between(connection, run_key, since, until)
    relayed = lowest_position(connection)
    if len(set(sources.values())) != 1 or (relayed is not None and max(sources) > relayed):
        return 0
    checkpoints.replace_events(connection, sources, run_key, checkpoint, needs.horizon)
    retention.delete_heartbeats(connection, job_id, run_key, since, until, sources)
    retention.delete_histories(connection, job_id, until)
    return len(sources)


def _wider_checkpoint(
    connection: Connection, job_id: str, run_key: str, before: datetime
) -> Checkpoint | None:
    """Total a stream's next windows. Both ends of the gap begin a window, so none is cut in two."""
    stream = retention.runs_by_key(connection, [run_key]).get(run_key)
    if stream is None:
        return None
    did, windows, history = BEHAVIOUR.decode(stream.behaviour), Windows(), History()
    since, resumed, until = None, EPOCH, None
    if earlier := checkpoints.of_runs(connection, [run_key]).get(run_key):
        since, resumed = earlier.since, earlier.until
        history.add_totals(earlier.totals)
    heartbeats = retention.first_heartbeats(connection, job_id, run_key, before, HEARTBEATS_AT_ONCE)
    for number, (time, heartbeat) in enumerate(heartbeats, start=1):
        if since and since < time < resumed:
            continue
        window = windows.add(run_key, time, BEHAVIOUR.decode(heartbeat))
        if since is None:
            since = time if number >= FIRST_HEARTBEATS_KEPT and windows.began == time else None
        elif window and time > max(since, resumed):
            history.add(window.behaviour_of(did), RunState.COMPLETED, time)
            until = time
    return Checkpoint(0, history.totals(), until, since) if since and until else None
