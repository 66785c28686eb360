"""Choosing which old runs stay. Each rule names some, and the rest roll up into those."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

import msgspec

from downriver.incidents.projection import anomalies_to_keep
from downriver.lineage.signatures import Signature
from downriver.model.anomalies import CHANGES_OF_CODE
from downriver.model.names import Identities, Name, id_of
from downriver.model.runs import RunState
from downriver.monitoring.history import RECENT_VALUES
from downriver.monitoring.lookups import StoredLookups
from downriver.monitoring.profiles import load_history
from downriver.projection.deduplication import CLOCK_SKEW
from downriver.projection.projector import stored_identities
from downriver.sql import analysis_of
from downriver.store import retention
from downriver.store.decisions import accepted_kinds
from downriver.store.observations import BEHAVIOUR
from downriver.store.publications import lowest_position
from downriver.store.retention import Subject
from downriver.store.store import Connection

# Enough to know a query by, and to tell that a job has gone on without an edge.
AT_EACH_END = 3
# A replay learns from these. A weekly season takes some weeks to show, however often the job runs.
MIN_TRAINING_RUNS = RECENT_VALUES
MAX_TRAINING_RUNS = 1_000
TRAINING_PERIOD = timedelta(weeks=5)

Span = tuple[datetime, datetime]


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


class RollUp(NamedTuple):
    pruned: list[OldRun]
    kept: OldRun


def read_needs(connection: Connection, horizon: datetime, position: int) -> Needs:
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
    duplicates = read_duplicates(connection, horizon)
    return Needs(horizon, position, ids, accepted_kinds(connection), episodes, duplicates)


def read_duplicates(connection: Connection, horizon: datetime) -> dict[str, list[Span]]:
    return {
        job_id: [(first - CLOCK_SKEW, last + CLOCK_SKEW) for first, last in spans]
        for job_id, spans in retention.duplicate_runs(connection, horizon + CLOCK_SKEW).items()
    }


def choose(connection: Connection, subject: Subject, needs: Needs) -> list[RollUp]:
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
            roll_ups.append(RollUp(waiting.pop(run.kind), run))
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

    def folded(value: object) -> object:
        if isinstance(value, list | tuple):
            return [folded(item) for item in value]
        if not isinstance(value, dict):
            return value
        copy = {key: folded(item) for key, item in sorted(value.items())}
        namespace, text = copy.get("namespace"), copy.get("name")
        if isinstance(namespace, str) and isinstance(text, str):
            name = Name(namespace, text)
            if (identity := identities.of(name)).is_part:
                # Numbered, since it matters whether two mentions are of the same partition.
                copy["name"] = [identity.name.name, parts.setdefault(name, len(parts))]
        return copy

    script, signature.script = signature.script, None
    stated = folded(msgspec.to_builtins(signature))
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
