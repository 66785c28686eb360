"""A record of what is being projected, which outlives a process that dies at it.

Whoever comes next goes on in smaller groups, and sets aside the one item that is at fault.
"""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum
from secrets import token_hex
from time import monotonic, sleep
from typing import NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection, bindparam, select

from downriver.model.errors import StoreError
from downriver.model.formatting import format_list
from downriver.store.graph_tables import jobs
from downriver.store.queries import select_in, upsert
from downriver.store.runs import attempts
from downriver.store.store import Store

Item = TypeVar("Item", int, str)

# Steps are sized to take half a second.
STUCK_SECONDS = 60
# Intake lets go of the lock many times within this.
HOLDING_SECONDS = 1
# After a death, a group is tried again in this many parts.
PARTS = 64
# A container's process has the same host and id after every restart.
INSTANCE = token_hex(8)

OF_STAGE = select(attempts).where(attempts.c.stage == bindparam("name"))
UNFINISHED = select(attempts).where(attempts.c.process.is_not(None))
FINISH = attempts.update().where(attempts.c.stage == bindparam("name"))


class Stage(StrEnum):
    EVENTS = "events"
    SQL = "sql"
    RUNS = "runs"


class Attempt(NamedTuple):
    stage: Stage
    items: list[int] | list[str]
    """Places in the log, ids of signatures or ids of jobs, by the stage."""
    process: str
    began: datetime

    @property
    def is_stuck(self) -> bool:
        return (datetime.now(UTC) - self.began).total_seconds() > STUCK_SECONDS

    def is_by(self, pid: int | None) -> bool:
        return self.process.startswith(f"{_process_name(pid)} ")


class Turn:
    """One transaction of one stage, under the write lock."""

    def __init__(self, store: Store, connection: Connection, stage: Stage) -> None:
        self.connection = connection
        self.has_begun = False
        self._store = store
        self._stage = stage
        self._suspects: list[object] = []

    def begin(self, waiting: Sequence[Item]) -> tuple[list[Item], bool]:
        """Record the attempt, before anything else is written.

        Gives the first items, which are to be done now, and whether the one given is to be set
        aside instead: twice in a row it was alone in a process that died.
        """
        last = self.connection.execute(OF_STAGE, {"name": self._stage}).one_or_none()
        suspects = msgspec.msgpack.decode(last.suspects) if last else []
        is_fatal = False
        if last and last.process not in (None, _this_process()):
            fatal = msgspec.msgpack.decode(last.items)
            is_fatal = fatal == suspects == [waiting[0]]
            suspects = fatal
        items = list(
            waiting[: max(len(suspects) // PARTS, 1)] if waiting[0] in suspects else waiting
        )
        row = {
            "stage": self._stage,
            "items": msgspec.msgpack.encode(items),
            "suspects": msgspec.msgpack.encode(suspects),
            "process": _this_process(),
            "began": datetime.now(UTC),
        }
        self.has_begun, done = True, set(items)
        self._suspects = [item for item in suspects if item not in done]
        with self._store.committing_early(self.connection):
            upsert(self.connection, attempts, [row])
        return items, is_fatal

    def finish(self) -> None:
        suspects = msgspec.msgpack.encode(self._suspects)
        self.connection.execute(
            FINISH, {"name": self._stage, "process": None, "suspects": suspects}
        )


@contextmanager
def taking_turn(store: Store, stage: Stage) -> Iterator[Turn]:
    turn = None
    try:
        with store.writing() as connection:
            turn = Turn(store, connection, stage)
            yield turn
            if turn.has_begun:
                turn.finish()
    except BaseException:
        # A full disk or a Ctrl-C is no fault of the items.
        if turn and turn.has_begun:
            with suppress(StoreError):
                excuse(store, _this_process())
        raise


def excuse(store: Store, process: str) -> None:
    """Record that a process's unfinished attempt says nothing against its items."""
    with store.writing() as connection:
        connection.execute(
            attempts.update().where(attempts.c.process == process).values(process=None)
        )


def blame(store: Store, process: str) -> None:
    """Record that a process's one item is to be set aside without another try."""
    with store.writing() as connection:
        update = attempts.update().where(attempts.c.process == process)
        connection.execute(update.values(suspects=attempts.c["items"]))


def unfinished_attempt(connection: Connection) -> Attempt | None:
    """The latest one. Its process may be at work, hung or dead."""
    row = max(connection.execute(UNFINISHED), key=lambda row: row.began, default=None)
    if row is None:
        return None
    return Attempt(Stage(row.stage), msgspec.msgpack.decode(row.items), row.process, row.began)


def what_hangs(store: Store) -> str | None:
    """Describe an attempt that is overdue and still holds the lock. A dead process's holds none."""
    until = monotonic() + HOLDING_SECONDS
    while True:
        with store.reading() as connection:
            attempt = unfinished_attempt(connection)
            if not (attempt and attempt.is_stuck and store.is_locked()):
                return None
            if monotonic() > until:
                return describe_attempt(connection, attempt)
        sleep(HOLDING_SECONDS / 50)


def describe_attempt(connection: Connection, attempt: Attempt) -> str:
    first, last = attempt.items[0], attempt.items[-1]
    if attempt.stage is Stage.EVENTS:
        work = f"event {first}" if first == last else f"events {first} to {last}"
    elif attempt.stage is Stage.RUNS:
        names = select_in(connection, select(jobs.c.name), jobs.c.id, attempt.items)
        work = f"the runs of {format_list(sorted(name for (name,) in names))}"
    else:
        work = "SQL whose tables have changed"
    return f"{attempt.process.rpartition(' ')[0]} has not got past {work}"


def _this_process() -> str:
    return f"{_process_name(os.getpid())} {INSTANCE}"


def _process_name(pid: int | None) -> str:
    return f"process {pid} on {socket.gethostname()}"
