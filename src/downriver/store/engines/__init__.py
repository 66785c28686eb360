"""All that differs between SQLite and PostgreSQL: connecting, locking and erasing.

A store has two locks. The log lock is held to append, so the log's order is its commit order.
The main lock is held to change anything else, and is always taken first. Intake needs only the
one and projection only the other, so they work side by side.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine

from downriver.model.errors import StoreUnavailableError

LOCK_WAIT_SECONDS = 600
READERS_WAIT_SECONDS = 10


class Backend(Protocol):
    """What the store needs of a database. `Store` documents the methods that it passes on."""

    label: str
    """Where the store is, without any password."""
    engine: Engine
    is_new_here: bool
    """Whether it is known that nothing has written to the store where it lies."""

    def reading(self) -> AbstractContextManager[Connection]: ...

    def writing(self, *, log_only: bool = False) -> AbstractContextManager[Connection]: ...

    def projecting(self) -> AbstractContextManager[tuple[Connection, Callable[[], None]]]: ...

    def committing_early(self, connection: Connection) -> AbstractContextManager[None]: ...

    def is_locked(self) -> bool: ...

    def erase_deleted(self) -> None: ...

    def adopt(self) -> None:
        """Set up the database, once it is known to be ours to change."""


def still_being_read(label: str) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"done, but what was deleted stays in the files of {label} while another "
        "process is reading it. When that has ended, run `downriver rebuild`"
    )
