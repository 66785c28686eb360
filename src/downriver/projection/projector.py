"""Bringing the projections up to date with the log, and reading them once they are.

The projection is a list of `STAGES`. Each works in turns, one transaction at a time. A turn reads
and computes first, while intake goes on, and writes last.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from time import monotonic, sleep
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from downriver.lineage.details import events_of_signature
from downriver.lineage.projection import GraphWriter
from downriver.model.errors import ProjectionBusyError, StoreUnavailableError
from downriver.model.formatting import format_list
from downriver.model.graph import MAX_RESOLUTIONS
from downriver.model.names import Identities
from downriver.model.reports import Progress
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.monitoring.detection import Monitor
from downriver.monitoring.projection import examine
from downriver.projection.child_process import ChildError, ChildProcess
from downriver.projection.crash_recovery import BUILDING, DETECTION, Turn, taking_turn, what_hangs
from downriver.projection.runs import RunProjection
from downriver.store import log, monitoring, progress
from downriver.store.entries import plain_size
from downriver.store.formats import reset_derived
from downriver.store.graph_writer import next_stale_signatures
from downriver.store.incidents import mark_changed, mark_stale
from downriver.store.progress import Backlog, read_backlog
from downriver.store.properties import read_property, write_property
from downriver.store.store import Connection, Store

logger = logging.getLogger(__name__)

Item = TypeVar("Item", int, str)
Helper = ChildProcess["Projector"] | None
"""An idle child process, which takes half of the detection."""

# Other writers wait during a turn, and their clients time out after five seconds.
TURN_SECONDS = 0.5
MAX_GROUP = 4_096
MAX_GROUP_BYTES = 32 << 20
READ_AHEAD = 32
NAMESPACES = "namespaces"
FATAL = "projecting it ended the process, or took over a minute"

# A log as short as this is projected in about the time that waiting for a rebuild would take.
MAX_SHORT_LOG = 2_000
# Whoever rebuilds holds the lock nearly all the time.
ABANDONED_SECONDS = 1
REBUILD_WAIT_SECONDS = 2
POLL_SECONDS = 0.02


class Stage(ABC, Generic[Item]):
    """One stage of one catch-up, which ends with the event numbered `goal`."""

    name: ClassVar[str]
    min_size = 64
    """The next turn is offered at least this many items, however long the last one took."""

    def __init__(self, goal: int, helper: Helper) -> None:
        self.goal = goal
        self.helper = helper
        self.queue: list[Item] = []

    @abstractmethod
    def is_pending(self, backlog: Backlog) -> bool: ...

    @abstractmethod
    def next_items(self, connection: Connection, backlog: Backlog, size: int) -> list[Item]: ...

    @abstractmethod
    def describe(self, connection: Connection, items: list[Item]) -> str: ...

    @abstractmethod
    def project(self, turn: Turn, items: list[Item]) -> None:
        """Do the items, or as many as there is time for, and record that they are done."""

    @abstractmethod
    def pass_over(self, connection: Connection, items: list[Item]) -> None:
        """Record that the items are done."""


class Events(Stage[int]):
    """Put new events together into runs, and add those to the graph."""

    name = "events"

    def is_pending(self, backlog: Backlog) -> bool:
        return backlog.position < self.goal

    def next_items(self, connection: Connection, backlog: Backlog, size: int) -> list[int]:
        self._group = log.read_after(connection, backlog.position, size)
        sizes = accumulate(plain_size(logged.body) for logged in self._group)
        fitting = max(sum(total <= MAX_GROUP_BYTES for total in sizes), 1)
        return [logged.seq for logged in self._group[:fitting]]

    def describe(self, connection: Connection, items: list[int]) -> str:
        return f"events {items[0]} to {items[-1]}" if items[1:] else f"event {items[0]}"

    def project(self, turn: Turn, items: list[int]) -> None:
        group = log.redacted(turn.connection, self._group[: len(items)])
        runs = RunProjection(turn.connection, group, stored_identities(turn.connection))
        turn.start_writing()
        runs.write()
        self.pass_over(turn.connection, items)
        # Each group puts its runs together anew, so small ones would make a long run quadratic.
        self.min_size = max(min(self.min_size, Stage.min_size), runs.longest)

    def pass_over(self, connection: Connection, items: list[int]) -> None:
        progress.move_cursor(connection, items[-1])


class Sql(Stage[str]):
    """Resolve SQL again where the schema of one of its tables has changed."""

    name = "sql"

    def __init__(self, goal: int, helper: Helper) -> None:
        super().__init__(goal, helper)
        self._resolutions: Counter[str] = Counter()

    def is_pending(self, backlog: Backlog) -> bool:
        return backlog.has_stale_sql

    def next_items(self, connection: Connection, backlog: Backlog, size: int) -> list[str]:
        if not self.queue:
            self.queue = next_stale_signatures(connection)
            self._resolutions.update(self.queue)
        # Parsing takes place while writing, and one statement may take long.
        return self.queue[: min(size, Stage.min_size)]

    def describe(self, connection: Connection, items: list[str]) -> str:
        if items[1:]:
            return "SQL whose tables have changed"
        return f"the SQL of {events_of_signature(connection, items[0])}"

    def project(self, turn: Turn, items: list[str]) -> None:
        connection = turn.connection
        turn.start_writing()
        self.pass_over(connection, items)
        due = [key for key in items if self._resolutions[key] <= MAX_RESOLUTIONS]
        GraphWriter(connection, stored_identities(connection)).resolve_again(due)
        mark_changed(connection, [(key, BEFORE_ANY_EVENT) for key in items])

    def pass_over(self, connection: Connection, items: list[str]) -> None:
        progress.drop_stale_signatures(connection, items)
        del self.queue[: len(items)]


class Detection(Stage[str]):
    """Examine new runs and metrics. Coming after all events, it replays a history only once."""

    name = DETECTION
    _has_listed = False

    def is_pending(self, backlog: Backlog) -> bool:
        # What goes stale meanwhile is left to the next catch-up, or this one might never end.
        return backlog.has_stale_subjects and (bool(self.queue) or not self._has_listed)

    def next_items(self, connection: Connection, backlog: Backlog, size: int) -> list[str]:
        if not self._has_listed:
            self.queue, self._has_listed = monitoring.stale_subjects(connection), True
        return self.queue[:size]

    def describe(self, connection: Connection, items: list[str]) -> str:
        names = monitoring.subject_names(connection, items).values()
        return f"the runs of {format_list(sorted(name[:200] for name in names))}"

    def project(self, turn: Turn, items: list[str]) -> None:
        stale = monitoring.read_stale(turn.connection, items)
        ours = sorted(stale.items())
        theirs = None
        if self.helper and len(ours) > 1:
            ours, theirs = ours[::2], self.helper.submit(Projector.examine, ours[1::2])
        updates = _examine(turn.connection, ours)
        try:
            updates += theirs.result() if theirs else []
        except ChildError:
            self.helper = None
        turn.start_writing()
        monitoring.write_updates(turn.connection, updates)
        mark_stale(turn.connection, [(update.subject_id, update.since) for update in updates])
        left = stale.keys() - {update.subject_id for update in updates}
        self.queue[: len(items)] = sorted(left)

    def pass_over(self, connection: Connection, items: list[str]) -> None:
        monitoring.claim_stale(connection, items[0])
        del self.queue[: len(items)]


Stages = tuple[type[Stage[Any]], ...]

GRAPH_STAGES: Stages = (Events, Sql)
"""Enough to read runs and lineage."""
STAGES: Stages = (*GRAPH_STAGES, Detection)


class RebuildBeganError(Exception):
    """The projections were emptied during a catch-up."""


class Projector:
    """Runs the stages. Any number of processes may do so at once, since they take turns."""

    def __init__(self, store: Store, helper: Helper = None) -> None:
        self.store = store
        self._helper = helper
        self._sizes: dict[str, int] = {}
        """How many items each stage gets through in a turn."""

    @classmethod
    def open(cls, location: Path | str) -> Self:
        return cls(Store(location, create=False))

    def keep_up(self, *, is_last: bool = False) -> None:
        """As a helper: project the new events, and spend any spare time on detection."""
        if (backlog := _backlog(self.store)).rebuild:
            return
        self.advance(backlog, GRAPH_STAGES if is_last else (Events,), None)
        if not (is_last or (backlog := _backlog(self.store)).lag or backlog.rebuild):
            self.advance(backlog, (Sql,), None)
            next(self._turns(Detection(backlog.last, None), None))

    def examine(self, stale: list[tuple[str, datetime]]) -> list[monitoring.Update]:
        """As a helper: do part of the turn of detection that the parent has begun."""
        with self.store.reading() as connection:
            return _examine(connection, stale)

    def catch_up(self, report: Progress | None = None) -> None:
        """Project all that was in the log when called."""
        while True:
            with suppress(RebuildBeganError):
                return self.advance(_backlog(self.store), STAGES, report)

    def advance(self, start: Backlog, stages: Stages, report: Progress | None) -> None:
        """Work off a backlog. A rebuild goes through every stage, so that it can end."""
        backlog = start
        for make in STAGES if start.rebuild else stages:
            stage = make(start.last, self._helper)
            if stage.is_pending(backlog):
                for backlog in self._turns(stage, start.rebuild):
                    if report and start.lag:
                        done = min(backlog.position - start.position, start.lag)
                        report(BUILDING, done, start.lag)
        if start.rebuild:
            with self.store.writing() as connection:
                progress.end_rebuild(connection, start.rebuild)

    def _turns(self, stage: Stage[Any], rebuild: str | None) -> Iterator[Backlog]:
        """Take turns until the stage is done, and yield the backlog after each.

        A group that fails is halved until the item at fault is alone. That one is set aside.
        """
        size = max(self._sizes.get(stage.name, 0), stage.min_size)
        failures: dict[object, str] = {}
        while True:
            refuse_if_stuck(self.store)
            items: list[Any] = []
            failure = None
            try:
                with taking_turn(self.store, stage.name) as turn:
                    began, connection = monotonic(), turn.connection
                    backlog = read_backlog(connection)
                    if backlog.rebuild not in (None, rebuild):
                        raise RebuildBeganError
                    is_due = stage.is_pending(backlog)
                    if waiting := is_due and stage.next_items(connection, backlog, size):
                        items, is_fatal = turn.begin(waiting, stage.describe)
                        if failure := FATAL if is_fatal else failures.get(items[0]):
                            turn.start_writing()
                            place = stage.describe(connection, items[:1])
                            progress.add_skipped(connection, place, failure)
                            stage.pass_over(connection, items[:1])
                        else:
                            stage.project(turn, items)
                        backlog = read_backlog(connection)
            except Exception as error:
                if failure or not items or isinstance(error, StoreUnavailableError):
                    raise
                logger.debug("projection failed", exc_info=True)
                failures = {} if items[1:] else {items[0]: _reason(error)}
                size, stage.min_size = max(len(items) // 2, 1), 1
                continue
            if monotonic() - began > TURN_SECONDS:
                size //= 2
            elif len(items) == size:
                size = min(size * 2, MAX_GROUP)
            self._sizes[stage.name] = size = max(size, stage.min_size)
            yield backlog
            if not (items and stage.is_pending(backlog)):
                return


def catch_up(store: Store, report: Progress | None = None) -> None:
    """Project all that was in the log when called."""
    Projector(store).catch_up(report)


def catch_up_to_read(
    store: Store,
    report: Progress | None = None,
    *,
    monitored: bool = True,
    may_rebuild: bool = True,
    helper: Helper = None,
) -> bool:
    """Catch up, and say whether anything waited. Raise `ProjectionBusyError` during a rebuild.

    A rebuild that nobody is working on, as after an upgrade, is done here if `may_rebuild`.
    Runs and lineage can be read without being `monitored`.
    """
    while True:
        backlog = _backlog(store)
        if backlog.rebuild and backlog.last > MAX_SHORT_LOG and _await_rebuild(store, may_rebuild):
            continue
        with suppress(RebuildBeganError):
            stages = STAGES if monitored else GRAPH_STAGES
            Projector(store, helper).advance(backlog, stages, report)
            return not backlog.is_empty


@contextmanager
def reading_caught_up(store: Store, *, monitored: bool, may_rebuild: bool) -> Iterator[Connection]:
    """Open a read transaction that sees all that was in the log, and never half a rebuild."""
    while True:
        catch_up_to_read(store, monitored=monitored, may_rebuild=may_rebuild)
        with store.reading() as connection:
            if read_backlog(connection).rebuild is None:
                yield connection
                return


def missing_notes(connection: Connection) -> tuple[str, ...]:
    """Give a caveat for any answer, if part of the log is not in the projections."""
    if not (count := progress.count_skipped(connection)):
        return ()
    parts = "1 part of the log" if count == 1 else f"{count:,} parts of the log"
    remedy = "`downriver status` says why."
    return (f"{parts} could not be projected, so this may be incomplete. {remedy}",)


def refuse_if_stuck(store: Store) -> None:
    """Raise rather than wait for a process that hangs. On SQLite nobody can take its lock."""
    if store.file and (stuck := what_hangs(store)):
        raise ProjectionBusyError(f"{stuck} for over a minute. Stop it if it hangs")


def use_namespaces(store: Store, namespaces: Mapping[str, str]) -> None:
    """Keep this mapping in the store, so that every process projects alike. A change rebuilds."""
    with store.reading() as connection:
        if _namespaces(connection) == namespaces:
            return
    with store.writing() as connection:
        write_property(connection, NAMESPACES, msgspec.json.encode(namespaces).decode())
        reset_derived(connection)


def stored_identities(connection: Connection) -> Identities:
    return Identities(_namespaces(connection))


def _examine(connection: Connection, stale: list[tuple[str, datetime]]) -> list[monitoring.Update]:
    """Examine the first of these subjects, for as long as a turn lasts."""
    monitor, deadline, updates = Monitor(connection), monotonic() + TURN_SECONDS, []
    for index, (subject_id, since) in enumerate(stale):
        if index % READ_AHEAD == 0:
            monitor.read_ahead(dict(stale[index : index + READ_AHEAD]))
        updates.append(examine(monitor, subject_id, since))
        if monotonic() > deadline:
            break
    return updates


def _namespaces(connection: Connection) -> dict[str, str]:
    return msgspec.json.decode(read_property(connection, NAMESPACES) or "{}", type=dict[str, str])


def _backlog(store: Store) -> Backlog:
    with store.reading() as connection:
        return read_backlog(connection)


def _await_rebuild(store: Store, may_rebuild: bool) -> bool:
    """Wait a moment for a rebuild to end. Return False if it is left to the caller."""
    began, is_attended = monotonic(), not may_rebuild
    while (backlog := _backlog(store)).rebuild:
        is_attended = is_attended or store.is_locked()
        if not is_attended and monotonic() > began + ABANDONED_SECONDS:
            return False
        if is_attended and monotonic() > began + REBUILD_WAIT_SECONDS:
            share = min(backlog.position / max(backlog.last, 1), 0.99)
            raise ProjectionBusyError(f"the store is rebuilding ({share:.0%} done); try again soon")
        sleep(POLL_SECONDS)
    return True


def _reason(error: Exception) -> str:
    cause = str(getattr(error, "orig", error)).partition("\n")[0][:200]
    return f"{type(error).__name__}: {cause}".removesuffix(": ")
