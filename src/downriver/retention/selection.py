"""Which of a job's old runs stay. Each rule names some, and the rest fold into those."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from downriver.incidents.board import IncidentBoard
from downriver.lineage.edges import Signature
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import CHANGES_OF_CODE
from downriver.model.incidents import IncidentStatus
from downriver.model.names import Identities, Name, id_of
from downriver.model.runs import FINISHED, RunState
from downriver.monitoring.history import RECENT_VALUES
from downriver.monitoring.lookups import StoredRecords
from downriver.monitoring.observations import BEHAVIOUR
from downriver.monitoring.profiles import load_history
from downriver.projection.deduplication import CLOCK_SKEW
from downriver.projection.projector import stored_identities
from downriver.sql import analysis_of
from downriver.store.decisions import accepted_kinds
from downriver.store.durable import absences, events
from downriver.store.entries import decompress
from downriver.store.graph_tables import accesses, facts, signatures
from downriver.store.log import PAGE
from downriver.store.monitoring import anomalies, stale_jobs
from downriver.store.publications import lowest_position
from downriver.store.queries import select_in
from downriver.store.runs import cursor, runs, superseded
from downriver.store.sources import later_sources

# MERGED retention.needs
# What the rest of the store still needs of the time before a horizon.


class Span(NamedTuple):
    start: datetime
    end: datetime


class Needs(NamedTuple):
    horizon: datetime
    position: int
    """How far the log had been projected."""
    anomaly_ids: set[str]
    """Of the incidents that are not resolved, or that go on past the horizon."""
    accepted: Container[str]
    """The runs that a person said are normal, which a replay learns from."""
    troubles: dict[str, list[Span]]
    """By job: how long each of those anomalies lasted."""
    echoes: dict[str, list[Span]]
    """By job: when it was echoed. An echo that lost its original would count as a run."""


def read_needs(connection: Connection, horizon: datetime, position: int) -> Needs:
    kept = {
        anomaly.id: anomaly
        for incident in IncidentBoard(LineageGraph(connection, None)).outlines()
        if incident.status is not IncidentStatus.RESOLVED
        or any(anomaly.time >= horizon for anomaly in incident.anomalies)
        for anomaly in incident.anomalies
    }
    troubles: defaultdict[str, list[Span]] = defaultdict(list)
    judged = select(*anomalies.c["job_id", "kind", "began", "time", "cleared"])
    for row in select_in(connection, judged, anomalies.c.id, kept):
        end = row.time if row.kind in CHANGES_OF_CODE else row.cleared or max(horizon, row.time)
        troubles[row.job_id].append(Span(row.began, end))
    for row in select_in(connection, select(absences), absences.c.id, kept):
        troubles[kept[row.id].job_id].append(Span(row.after, max(horizon, row.after)))
    accepted, echoes = accepted_kinds(connection), read_echoes(connection, horizon)
    return Needs(horizon, position, set(kept), accepted, dict(troubles), echoes)


def still_hold(connection: Connection, job_id: str, needs: Needs) -> bool:
    """Not during a rebuild, nor while old runs of the job are waiting to be judged."""
    since = connection.scalar(select(stale_jobs.c.since).where(stale_jobs.c.job_id == job_id))
    position: int = connection.scalar(select(cursor.c.seq)) or 0
    return position >= needs.position and (since is None or since >= needs.horizon)


def read_echoes(connection: Connection, horizon: datetime) -> dict[str, list[Span]]:
    query = select(*runs.c["duplicate_of", "first_seen", "last_seen"]).where(
        runs.c.duplicate_of.is_not(None), runs.c.first_seen < horizon + CLOCK_SKEW
    )
    found: defaultdict[str, list[Span]] = defaultdict(list)
    for mark, first, last in connection.execute(query):
        found[mark[1:]].append(Span(first - CLOCK_SKEW, last + CLOCK_SKEW))
    return dict(found)


# MERGED retention.likeness
# Signatures that differ only in which partitions they name, and so make the same edges.


def likenesses(connection: Connection, job_id: str) -> dict[str, str]:
    """By signature, for those of the job's that name a partition."""
    # One whose runs are only partly echoes would be credited to another job if the rest went.
    unmixed = (
        select(runs.c.signature_id)
        .where(runs.c.job_id == job_id)
        .group_by(runs.c.signature_id)
        .having(func.count(func.coalesce(runs.c.duplicate_of, "").distinct()) == 1)
    )
    query = select(signatures.c.id, signatures.c.body).where(signatures.c.id.in_(unmixed))
    identities = stored_identities(connection)
    return {
        signature_id: likeness
        for signature_id, body in connection.execute(query.execution_options(yield_per=PAGE))
        if (
            likeness := _likeness(msgspec.json.decode(decompress(body), type=Signature), identities)
        )
    }


def _likeness(signature: Signature, identities: Identities) -> str | None:
    parts: dict[Name, int] = {}

    def folded(value: object) -> object:
        if isinstance(value, list | tuple):
            return [folded(item) for item in value]
        if not isinstance(value, dict):
            return value
        copy = {key: folded(item) for key, item in sorted(value.items())}
        namespace, spelled = copy.get("namespace"), copy.get("name")
        if isinstance(namespace, str) and isinstance(spelled, str):
            name = Name(namespace, spelled)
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


# MERGED retention.old_runs
# A job's runs from before the horizon, with all that decides whether each may go.

SOURCES = select(events.c.seq, events.c.ingest_id, events.c.digest)


class OldRun(NamedTuple):
    key: str
    first_seen: datetime
    last_seen: datetime
    signature_id: str | None
    places: bytes
    """As the run's row had them, to tell whether it has changed since."""
    seqs: list[int]
    step: str | None
    is_profiled: bool
    has_completed: bool
    kind: Hashable
    """One run may stand in for others of its kind. None where it may neither go nor stand in."""


def read_old_runs(connection: Connection, job_id: str, horizon: datetime) -> list[OldRun]:
    """In event order."""
    history, _ = load_history(connection, job_id)
    steps = {version: step.name for step in history.steps for version in step.fingerprints}
    relayed, alike = lowest_position(connection), likenesses(connection, job_id)
    query = select(runs).where(runs.c.job_id == job_id, runs.c.last_seen < horizon)
    query = query.where(runs.c.state.in_(FINISHED), ~runs.c.is_stream)
    kinds: dict[Hashable, Hashable] = {}
    found = []
    ordered = query.order_by(runs.c.last_seen, runs.c.id).execution_options(yield_per=PAGE)
    for page in connection.execute(ordered).partitions():
        seqs = defaultdict(list, {row.id: msgspec.msgpack.decode(row.events) for row in page})
        for seq, key in select_in(connection, select(superseded), superseded.c.run_key, seqs):
            seqs[key].append(seq)
        every = [seq for its in seqs.values() for seq in its]
        logged = select_in(connection, SOURCES, events.c.seq, every)
        later = later_sources(connection, (event.digest for event in logged))
        source_of = {event.seq: event.ingest_id for event in logged}
        later_of = {event.seq: later.get(event.digest, ()) for event in logged}
        for row in page:
            did = BEHAVIOUR.decode(row.behaviour)
            # `forget` can only take a checkpoint away whole, so its runs share their sources.
            also = frozenset(key for seq in seqs[row.id] for key in later_of[seq])
            source, *others = {source_of[seq] for seq in seqs[row.id]}
            is_held = others or (relayed is not None and max(seqs[row.id]) > relayed)
            logic = (did.fingerprint, *did.logic_parts)
            signature = alike.get(row.signature_id, row.signature_id)
            kind = (
                source,
                also,
                signature,
                row.state,
                row.profiled,
                row.duplicate_of,
                row.user,
                logic,
            )
            found.append(
                OldRun(
                    key=row.id,
                    first_seen=row.first_seen,
                    last_seen=row.last_seen,
                    signature_id=row.signature_id,
                    places=row.events,
                    seqs=seqs[row.id],
                    step=steps.get(did.fingerprint or ""),
                    is_profiled=row.profiled and row.duplicate_of is None,
                    has_completed=row.state == RunState.COMPLETED,
                    kind=None if is_held else kinds.setdefault(kind, kind),
                )
            )
    return found


# MERGED retention.choosing

# Enough to know a query by, and to tell that a job has gone on without an edge.
AT_EACH_END = 3
# A replay learns from these. A weekly rhythm takes some weeks to show, however often the job runs.
MIN_LESSONS = RECENT_VALUES
MAX_LESSONS = 1_000
LESSONS_LAST = timedelta(weeks=5)


class Fold(NamedTuple):
    pruned: list[OldRun]
    stand_in: OldRun


def choose(connection: Connection, job_id: str, runs: Sequence[OldRun], needs: Needs) -> list[Fold]:
    kept = {
        *_ends_of_each_kind(runs),
        *_troubles_and_lessons(runs, needs.troubles.get(job_id, [])),
        *_during(runs, needs.echoes.get(job_id, [])),
        *_during(runs, _latest_facts(connection, job_id)),
        *_changes_of_schema(connection, runs),
        *(run.key for run in runs if run.key in needs.accepted),
    }
    folds = []
    waiting: defaultdict[Hashable, list[OldRun]] = defaultdict(list)
    for run in (run for run in runs if run.kind is not None):
        if run.key not in kept:
            waiting[run.kind].append(run)
        elif run.kind in waiting:
            folds.append(Fold(waiting.pop(run.kind), run))
    return folds


def _ends_of_each_kind(runs: Sequence[OldRun]) -> Iterator[str]:
    """These keep every edge, with its first and last sighting."""
    by_kind: defaultdict[Hashable, list[OldRun]] = defaultdict(list)
    for run in runs:
        by_kind[run.kind].append(run)
    for alike in by_kind.values():
        earliest = min(alike, key=lambda run: run.first_seen)
        yield from (run.key for run in (earliest, *alike[:AT_EACH_END], *alike[-AT_EACH_END:]))


def _troubles_and_lessons(runs: Sequence[OldRun], troubles: list[Span]) -> Iterator[str]:
    """A replay needs runs to learn from before each trouble, and before the horizon."""
    is_troubled = _overlaps(troubles)
    learned: Counter[str | None] = Counter()
    until = None
    for run in reversed(runs):
        until = until or run.last_seen
        wanted = MAX_LESSONS if until - run.last_seen < LESSONS_LAST else MIN_LESSONS
        if is_troubled(run):
            learned, until = Counter(), run.last_seen
            yield run.key
        elif run.is_profiled and learned[run.step] < wanted:
            learned[run.step] += run.has_completed
            yield run.key


def _during(runs: Sequence[OldRun], spans: Iterable[Span]) -> Iterator[str]:
    return (run.key for run in filter(_overlaps(spans), runs))


def _overlaps(spans: Iterable[Span]) -> Callable[[OldRun], bool]:
    ordered = sorted(spans)
    starts = [span.start for span in ordered]
    latest_ends = list(accumulate((span.end for span in ordered), max))

    def overlaps(run: OldRun) -> bool:
        begun = bisect_right(starts, run.last_seen)
        return begun > 0 and latest_ends[begun - 1] >= run.first_seen

    return overlaps


def _latest_facts(connection: Connection, job_id: str) -> list[Span]:
    """An owner or a description may have been stated only once."""
    touched = (
        select(accesses.c.dataset_id)
        .join(signatures, signatures.c.id == accesses.c.signature_id)
        .where(signatures.c.job_id == job_id)
    )
    owners = {job_id, *connection.scalars(touched)}
    times: set[datetime] = {
        time for (time,) in select_in(connection, select(facts.c.time), facts.c.owner_id, owners)
    }
    return [Span(time, time) for time in times]


def _changes_of_schema(connection: Connection, runs: Sequence[OldRun]) -> Iterator[str]:
    records = StoredRecords(connection)
    latest: dict[str, str] = {}
    for run in runs:
        stated = records.touched(run.signature_id).schemas
        if not stated.items() <= latest.items():
            latest.update(stated)
            yield run.key
