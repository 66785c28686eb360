"""Bringing the projections up to date with the log."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import accumulate
from time import monotonic, sleep
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, func, select
from sqlalchemy.exc import OperationalError

from downriver.lineage.projection import Linker, next_stale_signatures
from downriver.lineage.registry import Registry
from downriver.lineage.status import events_of_signature
from downriver.model.errors import ProjectionBusyError, StoreUnavailableError
from downriver.model.events import storable
from downriver.model.names import Identities
from downriver.model.reports import Progress
from downriver.monitoring.detection import JobMonitor
from downriver.monitoring.projection import monitor_job
from downriver.projection.attempts import Stage, Turn, taking_turn, what_hangs
from downriver.projection.runs import project_events
from downriver.store import log
from downriver.store.entries import plain_size
from downriver.store.formats import reset_derived
from downriver.store.graph_tables import jobs, stale_signatures
from downriver.store.monitoring import stale_jobs
from downriver.store.properties import read_property, write_property
from downriver.store.queries import delete_in, upsert
from downriver.store.runs import cursor, skipped
from downriver.store.store import Store, is_past_a_limit

# MERGED projection.projector

logger = logging.getLogger(__name__)

# Intake waits while a group is projected, and its clients time out after five seconds.
TURN_SECONDS = 0.5
SMALLEST_GROUP = 64
LARGEST_GROUP = 4_096
MAX_GROUP_BYTES = 32 << 20
MAX_JOBS_AT_ONCE = 512
# Only SQL that feeds on its own output could need resolving for ever.
MAX_RESOLUTIONS = 100
NAMESPACES = "namespaces"
BUILDING = "Building the graph"
FATAL = "projecting it ended the process, or took over a minute"

Backlog = Row[*tuple[Any, ...]]
Projection = Callable[[Connection, list[log.Logged], Identities], int]
Turns = Callable[[Stage], AbstractContextManager[Turn]]

POSITION = select(cursor.c.seq)
REBUILD = select(cursor.c.rebuild)
ADVANCE = cursor.update()
BACKLOG = select(
    func.coalesce(POSITION.scalar_subquery(), 0).label("position"),
    func.coalesce(log.LAST_SEQ.scalar_subquery(), 0).label("last"),
    select(stale_signatures).exists().label("is_stale"),
    REBUILD.scalar_subquery().label("rebuild"),
)
STALE_JOBS = select(stale_jobs.c.job_id).order_by(stale_jobs.c.job_id)
ANY_STALE_SIGNATURE = select(stale_signatures).limit(1)
CLAIM = (
    stale_jobs.delete().where(stale_jobs.c.job_id == bindparam("job")).returning(stale_jobs.c.since)
)


class RebuildBeganError(Exception):
    """The projections were emptied during a catch-up."""


def catch_up(store: Store, progress: Progress | None = None) -> None:
    """Project all that was in the log when called. Any number of processes may do so at once."""
    while True:
        with store.reading() as connection:
            backlog = connection.execute(BACKLOG).one()
        with suppress(RebuildBeganError):
            return advance(store, backlog, progress, judged=True)


def advance(store: Store, backlog: Backlog, progress: Progress | None, *, judged: bool) -> None:
    """Work off a row of `BACKLOG`. Runs and lineage can be read without being `judged`."""
    turns = partial(_turn, store, backlog.rebuild)
    start, goal = backlog.position, backlog.last
    position, size = start, SMALLEST_GROUP
    while position < goal:
        began = monotonic()
        position, longest_run = _project_group(turns, size, goal)
        is_quick = monotonic() - began < TURN_SECONDS
        size = min(size * 2, LARGEST_GROUP) if is_quick else max(size // 2, SMALLEST_GROUP)
        # Each group puts its runs together anew, so small ones would make a long run quadratic.
        size = max(size, longest_run)
        if progress:
            progress(BUILDING, min(position, goal) - start, goal - start)
    if start < goal or backlog.is_stale:
        _resolve_stale_signatures(store, turns)
    if judged or backlog.rebuild:
        # Judging comes last, so that a history that arrives backwards is replayed once.
        with store.reading() as connection:
            waiting = list(connection.scalars(STALE_JOBS))
        while waiting:
            del waiting[: _judge_some(turns, waiting[:MAX_JOBS_AT_ONCE])]
    if backlog.rebuild:
        with store.writing() as connection:
            connection.execute(
                ADVANCE.where(cursor.c.rebuild == backlog.rebuild), {"rebuild": None}
            )


def refuse_if_stuck(store: Store) -> None:
    """On SQLite nobody can take the lock from a process that hangs, so do not wait for it."""
    if store.file and (stuck := what_hangs(store)):
        raise ProjectionBusyError(f"{stuck} for over a minute. Stop it if it hangs")


def use_namespaces(store: Store, namespaces: Mapping[str, str]) -> None:
    """The mapping lives in the store, so that every process projects alike."""
    with store.reading() as connection:
        if _namespaces(connection) == namespaces:
            return
    with store.writing() as connection:
        write_property(connection, NAMESPACES, msgspec.json.encode(namespaces).decode())
        reset_derived(connection)


def stored_identities(connection: Connection) -> Identities:
    return Identities(_namespaces(connection))


def _namespaces(connection: Connection) -> dict[str, str]:
    return msgspec.json.decode(read_property(connection, NAMESPACES) or "{}", type=dict[str, str])


def _position(connection: Connection) -> int:
    return int(connection.scalar(POSITION) or 0)


@contextmanager
def _turn(store: Store, rebuild: str | None, stage: Stage) -> Iterator[Turn]:
    refuse_if_stuck(store)
    with taking_turn(store, stage) as turn:
        if turn.connection.scalar(REBUILD) not in (None, rebuild):
            raise RebuildBeganError
        yield turn


def _project_group(turns: Turns, size: int, goal: int) -> tuple[int, int]:
    """A savepoint copies every page that changes, so one is set only after a failure."""
    try:
        return _advance(turns, size, goal, _project)
    except (StoreUnavailableError, RebuildBeganError):
        raise
    except Exception:
        logger.debug("projection failed", exc_info=True)
    # Outside the handler, where the error would hold on to all the memory that was taken.
    return _advance(turns, size, goal, _project_or_split)


def _advance(turns: Turns, size: int, goal: int, project: Projection) -> tuple[int, int]:
    """Gives the position reached, and the number of events in the group's longest run."""
    longest_run = 0
    with turns(Stage.EVENTS) as turn:
        connection = turn.connection
        group = log.read_after(connection, _position(connection), size)
        if not group:
            return goal, 0
        sizes = accumulate(plain_size(logged.body) for logged in group)
        fitting = max(sum(total <= MAX_GROUP_BYTES for total in sizes), 1)
        seqs, is_fatal = turn.begin([logged.seq for logged in group[:fitting]])
        if is_fatal:
            _skip(connection, f"event {seqs[0]}", FATAL)
        else:
            longest_run = project(connection, group[: len(seqs)], stored_identities(connection))
        connection.execute(ADVANCE, {"seq": seqs[-1]})
    return seqs[-1], longest_run


def _project(connection: Connection, group: list[log.Logged], identities: Identities) -> int:
    return project_events(connection, log.redacted(connection, group), identities)


def _project_or_split(
    connection: Connection, group: list[log.Logged], identities: Identities
) -> int:
    failure = _attempt(connection, lambda: _project(connection, group, identities))
    if failure and len(group) == 1:
        _skip(connection, f"event {group[0].seq}", failure)
    elif failure:
        middle = len(group) // 2
        _project_or_split(connection, group[:middle], identities)
        _project_or_split(connection, group[middle:], identities)
    return 0


def _resolve_stale_signatures(store: Store, turns: Turns) -> None:
    times_resolved: Counter[str] = Counter()
    while True:
        with store.reading() as connection:
            ready = (
                next_stale_signatures(connection) if connection.scalar(ANY_STALE_SIGNATURE) else []
            )
        if not ready:
            return
        times_resolved.update(ready)
        while ready:
            with turns(Stage.SQL) as turn:
                connection = turn.connection
                chunk, is_fatal = turn.begin(ready[:SMALLEST_GROUP])
                delete_in(connection, stale_signatures.c.signature_id, chunk)
                due = [key for key in chunk if times_resolved[key] <= MAX_RESOLUTIONS]
                if is_fatal:
                    _skip(connection, _place_of_signature(connection, chunk[0]), FATAL)
                elif _attempt(connection, partial(_relink, connection, due)):
                    _relink_each(connection, due)
            del ready[: len(chunk)]


def _relink_each(connection: Connection, signature_ids: list[str]) -> None:
    for signature_id in signature_ids:
        if failure := _attempt(connection, partial(_relink, connection, [signature_id])):
            _skip(connection, _place_of_signature(connection, signature_id), failure)


def _place_of_signature(connection: Connection, signature_id: str) -> str:
    return f"the SQL of {events_of_signature(connection, signature_id)}"


def _relink(connection: Connection, signature_ids: list[str]) -> None:
    linker = Linker(connection, Registry(connection, stored_identities(connection)))
    linker.relink(signature_ids)
    linker.finish()


def _judge_some(turns: Turns, waiting: list[str]) -> int:
    """Gives how many of these jobs were dealt with, from the first on."""
    with turns(Stage.RUNS) as turn:
        connection = turn.connection
        job_ids, is_fatal = turn.begin(waiting)
        judge, deadline = JobMonitor(connection), monotonic() + TURN_SECONDS
        for done, job_id in enumerate(job_ids, 1):
            if since := connection.scalar(CLAIM, {"job": job_id}):
                work = partial(monitor_job, connection, judge, job_id, since)
                if failure := FATAL if is_fatal else _attempt(connection, work):
                    name = connection.scalar(select(jobs.c.name).where(jobs.c.id == job_id))
                    _skip(connection, f"the runs of job {name and name[:200]}", failure)
            if monotonic() > deadline:
                return done
        return len(job_ids)


def _attempt(connection: Connection, work: Callable[[], object]) -> str | None:
    """Gives why the work failed. A fault that one event trips must not block those behind it."""
    try:
        with connection.begin_nested():
            work()
    except OperationalError as error:
        if not is_past_a_limit(error):
            raise
        return _reason(error)
    except Exception as error:
        logger.debug("projection failed", exc_info=True)
        return _reason(error)
    return None


def _reason(error: Exception) -> str:
    cause = str(getattr(error, "orig", error)).partition("\n")[0][:200]
    return f"{type(error).__name__}: {cause}".removesuffix(": ")


def _skip(connection: Connection, place: str, reason: str) -> None:
    upsert(connection, skipped, [{"place": place, "reason": storable(reason)}])


# MERGED projection.reading
# Reading the projections: whole and up to date, or else a prompt refusal that says why.

# A log as short as this is projected in about the time that waiting would take.
MAX_SHORT_LOG = 2_000
# Whoever rebuilds holds the write lock nearly all the time.
ABANDONED_SECONDS = 1
REBUILD_WAIT_SECONDS = 2
POLL_SECONDS = 0.02

SKIPPED = select(func.count()).select_from(skipped)


@contextmanager
def reading_caught_up(store: Store, *, judged: bool, may_rebuild: bool) -> Iterator[Connection]:
    """A read transaction that sees all that was in the log, and never half a rebuild."""
    while True:
        catch_up_to_read(store, judged=judged, may_rebuild=may_rebuild)
        with store.reading() as connection:
            if connection.scalar(REBUILD) is None:
                yield connection
                return


def catch_up_to_read(
    store: Store, progress: Progress | None = None, *, judged: bool = True, may_rebuild: bool = True
) -> None:
    """Like `catch_up`, but raises `ProjectionBusyError` while another process rebuilds.

    A rebuild that nobody is at, as after an upgrade, is done here if `may_rebuild`.
    """
    while True:
        with store.reading() as connection:
            backlog = connection.execute(BACKLOG).one()
        if backlog.rebuild and backlog.last > MAX_SHORT_LOG and _is_rebuilt(store, may_rebuild):
            continue
        with suppress(RebuildBeganError):
            return advance(store, backlog, progress, judged=judged)


def _is_rebuilt(store: Store, may_rebuild: bool) -> bool:
    """Waits a moment for that. False where the rebuild is left to the caller."""
    began, is_attended = monotonic(), not may_rebuild
    while True:
        with store.reading() as connection:
            backlog = connection.execute(BACKLOG).one()
        if backlog.rebuild is None:
            return True
        is_attended = is_attended or store.is_locked()
        if not is_attended and monotonic() > began + ABANDONED_SECONDS:
            return False
        if is_attended and monotonic() > began + REBUILD_WAIT_SECONDS:
            share = min(backlog.position / max(backlog.last, 1), 0.99)
            raise ProjectionBusyError(f"the store is rebuilding ({share:.0%} done); try again soon")
        sleep(POLL_SECONDS)


def missing_notes(connection: Connection) -> tuple[str, ...]:
    """A caveat for any answer, where part of the log is not in the projections."""
    if count := connection.scalar(SKIPPED):
        parts = "1 part of the log" if count == 1 else f"{count:,} parts of the log"
        return (
            f"{parts} could not be projected, so this may be incomplete. "
            "`downriver status` says why.",
        )
    return ()
