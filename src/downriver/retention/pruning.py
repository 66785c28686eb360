"""Pruning a store, in steps that each hold the write lock for a moment.

Each step replaces events by a checkpoint, in the log and in the projections at once.
"""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

import msgspec

from downriver.incidents.projection import anomalies_to_keep, update_incidents
from downriver.lineage.projection import GraphWriter
from downriver.lineage.signatures import Signature
from downriver.model.anomalies import CHANGES_OF_CODE
from downriver.model.errors import StoreUnavailableError
from downriver.model.names import Identities, Name, id_of
from downriver.model.runs import Checkpoint, RunState
from downriver.model.times import BEFORE_ANY_EVENT, EPOCH
from downriver.monitoring.history import MIN_HEARTBEATS, RECENT_VALUES, WINDOW, History, Windows
from downriver.monitoring.lookups import StoredLookups
from downriver.monitoring.profiles import load_history
from downriver.projection.deduplication import CLOCK_SKEW
from downriver.projection.projector import catch_up, stored_identities
from downriver.sql import analysis_of
from downriver.store import checkpoints, log, retention
from downriver.store.decisions import accepted_kinds
from downriver.store.incidents import is_current, mark_changed
from downriver.store.observations import BEHAVIOUR
from downriver.store.publications import lowest_position
from downriver.store.retention import Span, Subject
from downriver.store.runs import add_executions, count_pruned
from downriver.store.store import Connection, Store

RUNS_AT_ONCE = 1_000
HEARTBEATS_AT_ONCE = 5_000
# A replay must still see enough at the start to tell running totals from amounts.
FIRST_HEARTBEATS_KEPT = 2 * MIN_HEARTBEATS
MAX_TRIES = 100
# Enough to know a query by, and to tell that a job has gone on without an edge.
AT_EACH_END = 3
# A replay learns from these. A weekly season takes some weeks to show, however often the job runs.
MIN_TRAINING_RUNS = RECENT_VALUES
MAX_TRAINING_RUNS = 1_000
TRAINING_PERIOD = timedelta(weeks=5)


class Needs(NamedTuple):
    """What the rest of the store still needs of the time before a horizon."""

    horizon: datetime
    position: int
    """How far the log had been projected."""
    anomaly_ids: set[str]
    """Of the incidents that are not resolved, or that go on past the horizon."""
    accepted: Container[str]
    """The runs that a person said are normal, which a replay learns from."""
    episodes: dict[str, list[Span]]
    """By subject: how long each of those anomalies lasted."""
    duplicates: dict[str, list[Span]]
    """By job: when it was duplicated. A duplicate that lost its original would count as a run."""


class OldRun(NamedTuple):
    key: str
    first_seen: datetime
    last_seen: datetime
    signature_id: str | None
    places: bytes
    """As the run's row had them, to tell whether it has changed since."""
    seqs: list[int]
    step: str | None
    is_observed: bool
    has_completed: bool
    kind: Hashable
    """Runs roll up into one of their own kind. None for a run that takes no part in that."""


RollUp = tuple[list[OldRun], OldRun]
"""Runs to prune, and the one that is kept in their place."""


def prune_in_steps(store: Store, horizon: datetime) -> Iterator[int]:
    """Prune, and yield how many events each step took. It may be left off after any of them."""
    needs = _settled_needs(store, horizon)
    with store.writing() as connection:
        checkpoints.write_kept_anomalies(connection, needs.anomaly_ids)
    with store.reading() as connection:
        subjects = retention.old_subjects(connection, horizon, 2 * AT_EACH_END)
        streams = retention.old_streams(connection, horizon)
    # Duplicates go first, since each one that stays holds its original back.
    for subject in (subject for subject in subjects if subject.has_duplicates):
        yield from _prune_runs(store, subject, needs)
    with store.reading() as connection:
        needs = needs._replace(duplicates=retention.duplicates(connection, horizon, CLOCK_SKEW))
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
                return _read_needs(connection, horizon, through)
    raise StoreUnavailableError("other processes kept the store too busy to prune")


def _read_needs(connection: Connection, horizon: datetime, position: int) -> Needs:
    ids, episodes = set(), defaultdict(list)
    for found in anomalies_to_keep(connection, horizon):
        ids.add(found.anomaly.id)
        start, end = found.began, found.anomaly.time
        if found.is_missing_run:
            start = found.previous or start
            end = max(horizon, start)
        elif found.kind not in CHANGES_OF_CODE:
            end = found.cleared or max(horizon, end)
        episodes[found.subject_id].append((start, end))
    duplicates = retention.duplicates(connection, horizon, CLOCK_SKEW)
    return Needs(horizon, position, ids, accepted_kinds(connection), episodes, duplicates)


def _prune_runs(store: Store, subject: Subject, needs: Needs) -> Iterator[int]:
    with store.reading() as connection:
        if not retention.is_examined(connection, subject.id, needs.position, needs.horizon):
            return
        roll_ups = _choose(connection, subject, needs)
    yield 0
    for pruned, kept in roll_ups:
        for start in range(0, len(pruned), RUNS_AT_ONCE):
            some = pruned[start : start + RUNS_AT_ONCE], kept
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
        # Runs that named other partitions leave their sightings to the signature of the roll-up.
        graph = GraphWriter(connection, stored_identities(connection))
        for signature_id in signature_ids:
            graph.leave(signature_id)
        graph.write(set())
        count_pruned(connection, (), signature_ids)
    if kept.is_observed:
        retention.delete_histories(connection, subject_id, kept.last_seen)
    return len(seqs)


def _widen_gap(connection: Connection, job_id: str, run_key: str, needs: Needs) -> int:
    """Prune some more windows of a stream, which may never end, and count their events."""
    needed = min([needs.horizon, *(start for start, _ in needs.episodes.get(job_id, []))])
    checkpoint = _wider_checkpoint(connection, job_id, run_key, needed - MAX_TRAINING_RUNS * WINDOW)
    if checkpoint is None or checkpoint.since is None:
        return 0
    gap = checkpoint.since, checkpoint.until
    sources = retention.superseded_during(connection, run_key, gap)
    relayed = lowest_position(connection)
    if len(set(sources.values())) != 1 or (relayed is not None and max(sources) > relayed):
        return 0
    checkpoints.replace_events(connection, sources, run_key, checkpoint, needs.horizon)
    retention.delete_heartbeats(connection, job_id, run_key, gap, sources)
    retention.delete_histories(connection, job_id, checkpoint.until)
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
        window = windows.add(run_key, time, BEHAVIOUR.decode(heartbeat), did)
        if since is None:
            since = time if number >= FIRST_HEARTBEATS_KEPT and windows.began == time else None
        elif window and time > max(since, resumed):
            history.add(window[1], RunState.COMPLETED, time)
            until = time
    return Checkpoint(0, history.totals(), until, since) if since and until else None


def _choose(connection: Connection, subject: Subject, needs: Needs) -> list[RollUp]:
    """Choose which old runs stay. Each rule names some, and the rest roll up into those."""
    runs = list(_old_runs(connection, subject, needs.horizon))
    # An owner or a description may have been stated only once.
    facts = [(time, time) for time in retention.times_of_facts(connection, subject.id)]
    is_needed = _overlaps([*facts, *needs.duplicates.get(subject.id, [])])
    kept = {
        *_ends_of_each_kind(runs),
        *_episodes_and_training(runs, needs.episodes.get(subject.id, [])),
        *_changes_of_schema(connection, runs),
        *(run.key for run in runs if is_needed(run) or run.key in needs.accepted),
    }
    roll_ups = []
    waiting: defaultdict[Hashable, list[OldRun]] = defaultdict(list)
    for run in (run for run in runs if run.kind is not None):
        if run.key not in kept:
            waiting[run.kind].append(run)
        elif run.kind in waiting:
            roll_ups.append((waiting.pop(run.kind), run))
    return roll_ups


def _old_runs(connection: Connection, subject: Subject, horizon: datetime) -> Iterator[OldRun]:
    history, _ = load_history(connection, subject.id)
    steps = {version: step.name for step in history.steps for version in step.fingerprints}
    relayed, identities = lowest_position(connection), stored_identities(connection)
    # One whose runs are partly duplicates would be credited to another job if the rest went.
    alike = {
        key: _without_partitions(msgspec.json.decode(body, type=Signature), identities)
        for key, body in retention.unmixed_signatures(connection, subject)
    }
    kinds: dict[Hashable, Hashable] = {}
    for row, seqs, sources, later_sources in retention.old_runs(connection, subject, horizon):
        did = BEHAVIOUR.decode(row.behaviour)
        is_held = len(sources) > 1 or (relayed is not None and max(seqs) > relayed)
        # A Dataset event with no metrics is a declaration, and those are never pruned.
        is_held |= not (subject.is_job or did.metrics)
        # `forget` can only take a checkpoint away whole, so its runs share their sources.
        kind = (
            (sources, later_sources, did.producer, row.user),
            alike.get(row.signature_id) or row.signature_id,
            (row.state, row.profiled, row.duplicate_of),
            (did.fingerprint, *did.logic_parts),
        )
        yield OldRun(
            key=row.id,
            first_seen=row.first_seen,
            last_seen=row.last_seen,
            signature_id=row.signature_id,
            places=row.events,
            seqs=seqs,
            step=did.producer or steps.get(did.fingerprint or ""),
            is_observed=not subject.is_job or (row.profiled and row.duplicate_of is None),
            has_completed=row.state == RunState.COMPLETED if subject.is_job else bool(did.metrics),
            kind=None if is_held else kinds.setdefault(kind, kind),
        )


def _without_partitions(signature: Signature, identities: Identities) -> str | None:
    """Digest a signature so that those which name other partitions of its datasets are equal."""
    parts: dict[Name, int] = {}

    def folded(part: dict[str, object]) -> object:
        namespace, text = part.get("namespace"), part.get("name")
        if isinstance(namespace, str) and isinstance(text, str):
            name = Name(namespace, text)
            if (identity := identities.of(name)).is_part:
                # Numbered, since it matters whether two mentions are of the same partition.
                part["name"] = [identity.name.name, parts.setdefault(name, len(parts))]
        return part

    script, signature.script = signature.script, None
    stated = json.loads(msgspec.json.encode(signature, order="sorted"), object_hook=folded)
    if not parts:
        return None
    sql = script and (analysis_of(script.text, script.dialect).lineage_key, script.context)
    return id_of(stated, sql)


def _ends_of_each_kind(runs: Sequence[OldRun]) -> Iterator[str]:
    """Keep every edge, with its first and last sighting."""
    by_kind: defaultdict[Hashable, list[OldRun]] = defaultdict(list)
    for run in runs:
        by_kind[run.kind].append(run)
    for alike in by_kind.values():
        earliest = min(alike, key=lambda run: run.first_seen)
        yield from (run.key for run in (earliest, *alike[:AT_EACH_END], *alike[-AT_EACH_END:]))


def _episodes_and_training(runs: Sequence[OldRun], episodes: list[Span]) -> Iterator[str]:
    """Keep the runs of each episode, and runs to learn from before it and before the horizon."""
    is_in_episode = _overlaps(episodes)
    learned: Counter[str | None] = Counter()
    until = None
    for run in reversed(runs):
        until = until or run.last_seen
        is_recent = until - run.last_seen < TRAINING_PERIOD
        wanted = MAX_TRAINING_RUNS if is_recent else MIN_TRAINING_RUNS
        if is_in_episode(run):
            learned, until = Counter(), run.last_seen
            yield run.key
        elif run.is_observed and learned[run.step] < wanted:
            learned[run.step] += run.has_completed
            yield run.key


def _changes_of_schema(connection: Connection, runs: Sequence[OldRun]) -> Iterator[str]:
    lookups = StoredLookups(connection)
    latest: dict[str, str] = {}
    for run in runs:
        *_, stated = lookups.accesses(run.signature_id)
        if not stated.items() <= latest.items():
            latest.update(stated)
            yield run.key


def _overlaps(spans: Iterable[Span]) -> Callable[[OldRun], bool]:
    ordered = sorted(spans)
    starts = [start for start, _ in ordered]
    latest_ends = list(accumulate((end for _, end in ordered), max))

    def overlaps(run: OldRun) -> bool:
        begun = bisect_right(starts, run.last_seen)
        return begun > 0 and latest_ends[begun - 1] >= run.first_seen

    return overlaps
