"""What the store needs of a database."""

from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine

from downriver.model.errors import StoreUnavailableError

LOCK_WAIT_SECONDS = 600
READERS_WAIT_SECONDS = 10


class Backend(Protocol):
    label: str
    """Where the store is, without any password."""
    engine: Engine
    is_new_here: bool
    """Whether it is known that nothing has written to the store where it lies."""

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment of the store."""

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction while no other writes, so that the log's order is its commit order."""

    def committing_early(self, writer: Connection) -> AbstractContextManager[None]:
        """Commits what the block writes, and keeps the lock. `writer` must have written nothing.

        That commit outlasts the process, but maybe not the machine.
        """

    def is_locked(self) -> bool:
        """Whether anyone is writing."""

    def adopt(self) -> None:
        """Set up what the database keeps, once it is known to be ours to change."""

    def erase_deleted(self) -> None:
        """Leave no trace of deleted rows in the store's files."""


def still_read(label: str) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"done, but what was deleted stays in the files of {label} while another "
        "process is reading it. When that has ended, run `downriver rebuild`"
    )
