"""Getting past an item of the log that kills the process which projects it, or hangs it.

Each group of items is recorded as an attempt before it is begun. Whoever finds an attempt whose
process died goes on in smaller groups, and sets aside the one item that is at fault.
"""

import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex
from time import monotonic, sleep
from typing import Any, TypeVar

from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.model.reports import Progress
from downriver.projection.child_process import ChildProcess
from downriver.store import progress
from downriver.store.progress import Attempt
from downriver.store.store import Connection, Store

T = TypeVar("T")
Work = Callable[[Store, Progress | None], object]

# Turns are sized to take half a second.
STUCK_SECONDS = 60
# A group that takes this long in a child process is tried again in parts.
MAX_GROUP_SECONDS = 10
# A lock that is held throughout this time is not just being used by short writes.
HOLDING_SECONDS = 1
POLL_SECONDS = 0.25
# After a death, a group is tried again in this many parts.
PARTS = 64
# A container's process has the same host and id after every restart.
INSTANCE = token_hex(8)
# The stage where one item, a long history, may rightly take any time.
DETECTION = "detection"
BUILDING = "Building the graph"
OUT_OF_MEMORY = "the projection ran out of memory"


class Turn:
    """One transaction of one stage. Call `start_writing` as late as possible, before any write."""

    def __init__(
        self, store: Store, connection: Connection, stage: str, start_writing: Callable[[], None]
    ) -> None:
        self.connection = connection
        self.start_writing = start_writing
        self.suspects: list[Any] | None = None
        """Once the turn has begun: the suspects that will be left after it."""
        self._store = store
        self._stage = stage

    def begin(
        self, waiting: list[T], describe: Callable[[Connection, list[T]], str]
    ) -> tuple[list[T], bool]:
        """Choose the first items, which are to be done now, and record the attempt.

        Also say whether the one item is to be set aside instead, since twice in a row it was alone
        in a process that died.
        """
        last = progress.last_attempt(self.connection, self._stage)
        suspects: list[Any] = last.suspects if last else []
        is_fatal = False
        if last and last.process not in (None, _this_process()):
            is_fatal = last.items == suspects == waiting[:1]
            suspects = last.items
        items: list[Any] = waiting
        if waiting[0] in suspects:
            items = waiting[: max(len(suspects) // PARTS, 1)]
        work, taken = describe(self.connection, items), set(items)
        self.suspects = [item for item in suspects if item not in taken]
        with self._store.committing_early(self.connection):
            progress.begin_attempt(
                self.connection, self._stage, items, work, suspects, _this_process()
            )
        return items, is_fatal


@contextmanager
def taking_turn(store: Store, stage: str) -> Iterator[Turn]:
    turn = None
    try:
        with store.projecting() as (connection, start_writing):
            yield (turn := Turn(store, connection, stage, start_writing))
            if turn.suspects is not None:
                progress.end_attempt(connection, stage, turn.suspects)
    except BaseException:
        # A process that lives to see an error, a full disk or a Ctrl-C did not die of its items.
        if turn and turn.suspects is not None:
            with suppress(StoreError):
                _set_blame(store, _this_process(), is_at_fault=False)
        raise


def what_hangs(store: Store) -> str | None:
    """Describe an attempt that is overdue and still holds the lock. A dead process holds none."""
    until = monotonic() + HOLDING_SECONDS
    while True:
        attempt = _unfinished(store)
        if attempt is None or _seconds_of(attempt) <= STUCK_SECONDS or not store.is_locked():
            return None
        if monotonic() > until:
            return _describe(attempt)
        sleep(HOLDING_SECONDS / 50)


@contextmanager
def projecting_child(store: Store, make: Callable[[], T]) -> Iterator[ChildProcess[T]]:
    """Run a child that projects. If the block is interrupted, the child's items are not blamed."""
    child = ChildProcess(make)
    try:
        with closing(child):
            yield child
    except BaseException:
        with suppress(StoreError):
            if (attempt := _unfinished(store)) and _is_by(attempt, child):
                _set_blame(store, attempt.process, is_at_fault=False)
        raise


def run_here(store: Store, work: Work, report: Progress | None = None) -> str | None:
    """Do the work in this process. Return the reason if it could not be finished."""
    try:
        work(store, report)
    except StoreUnavailableError as error:
        return str(error)
    except MemoryError:
        return OUT_OF_MEMORY
    return None


def run_in_child(
    store: Store, work: Work, report: Progress | None = None, *, is_patient: bool = False
) -> str | None:
    """Do the work in a child process, and go on past an item that kills or hangs it.

    Detection that is slow is only given up, and not if `is_patient`. Return the reason if the work
    could not be finished.
    """
    with store.reading() as connection:
        backlog = progress.read_backlog(connection)
    while not backlog.is_empty:
        with projecting_child(store, partial(Store, store.location)) as child:
            answer, overdue = child.submit(run_here, work), None
            watched, since = None, monotonic()
            while not (overdue or wait([answer], POLL_SECONDS).done):
                report_progress(store, report, backlog.position)
                # The time that the child takes to start is no attempt's fault.
                if (attempt := _unfinished(store)) != watched or not child.started.done():
                    watched, since = attempt, monotonic()
                elif attempt and monotonic() - since > _patience(attempt, child, is_patient):
                    overdue = attempt
            failure = None if overdue else child.started.exception() or answer.exception()
            if not (overdue or failure):
                return answer.result()
        attempt = _unfinished(store)
        if attempt is None or not _is_by(attempt, child):
            if not (overdue and _is_by(overdue, child)):
                return _describe(overdue) if overdue else f"the projection failed: {failure}"
        elif attempt == overdue and len(attempt.items) == 1:
            _set_blame(store, attempt.process, is_at_fault=attempt.stage != DETECTION)
            if attempt.stage == DETECTION:
                return _describe(attempt)
    return None


def report_progress(store: Store, report: Progress | None, start: int) -> None:
    """Report how far another process has projected the log since it stood at `start`."""
    if report:
        with store.reading() as connection:
            backlog = progress.read_backlog(connection)
        report(BUILDING, backlog.position - start, backlog.last - start)


def _patience(attempt: Attempt, child: ChildProcess[Store], is_patient: bool) -> float:
    is_own = _is_by(attempt, child)
    if is_patient and (attempt.stage == DETECTION or not is_own):
        return float("inf")
    return STUCK_SECONDS if is_own and len(attempt.items) == 1 else MAX_GROUP_SECONDS


def _unfinished(store: Store) -> Attempt | None:
    with store.reading() as connection:
        return progress.last_attempt(connection)


def _set_blame(store: Store, process: str | None, *, is_at_fault: bool) -> None:
    with store.writing() as connection:
        progress.set_blame(connection, process or "", is_at_fault=is_at_fault)


def _seconds_of(attempt: Attempt) -> float:
    return (datetime.now(UTC) - attempt.began).total_seconds()


def _describe(attempt: Attempt) -> str:
    return f"{str(attempt.process).rpartition(' ')[0]} has not got past {attempt.work}"


def _is_by(attempt: Attempt, child: ChildProcess[Any]) -> bool:
    return str(attempt.process).startswith(f"{_process_name(child.pid)} ")


def _this_process() -> str:
    return f"{_process_name(os.getpid())} {INSTANCE}"


def _process_name(pid: int | None) -> str:
    return f"process {pid} on {socket.gethostname()}"
