"""Opening a store, and its transactions."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import Timeout
from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DatabaseError, DataError, IntegrityError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from downriver.model.errors import MissingStoreError, StoreError, StoreUnavailableError
from downriver.redaction import Hasher
from downriver.store import access, formats
from downriver.store.engines import Backend
from downriver.store.engines.postgres import PostgresBackend
from downriver.store.engines.sqlite import SqliteBackend
from downriver.store.private_files import make_folder
from downriver.store.properties import check_not_moved, read_hasher

__all__ = ["Connection", "Store", "is_past_a_limit"]

POSTGRES_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
# PostgreSQL is read-only during a failover, and hosted ones become so when their disk is full.
# It may also be set to end a transaction that idles.
TRANSIENT_STATES = ("25006", "25P03")
LIMIT_STATES = "54"


class Store:
    def __init__(
        self, location: Path | str, *, create: bool = True, even_if_moved: bool = False
    ) -> None:
        """Open, create or upgrade the store at a file path or a PostgreSQL URL."""
        if not create and isinstance(location, Path) and not os.path.exists(location):  # noqa: PTH110
            raise MissingStoreError(str(location))
        self._backend = _backend_for(location)
        self.location = location
        self.label = self._backend.label
        self.file = location.resolve() if isinstance(location, Path) else None
        self._even_if_moved = even_if_moved
        try:
            self._bring_up_to_date(create)
        except BaseException:
            self.close()
            raise

    def _bring_up_to_date(self, create: bool) -> None:
        with self._explained(), self._backend.reading() as connection:
            if formats.is_current(connection, self.label):
                return self._check_not_moved(connection)
            if not create and not inspect(connection).get_table_names():
                raise MissingStoreError(self.label)
        with self._explained():
            self._backend.adopt()
        with self._explained(), self._backend.writing() as connection:
            is_new_here = self._backend.is_new_here
            is_backup = formats.is_unread_old_backup(
                connection, self.label, is_new_here=is_new_here
            )
            formats.upgrade(connection, self.label)
            if is_backup:
                access.suspend_all(connection)
            return self._check_not_moved(connection)

    def _check_not_moved(self, connection: Connection) -> None:
        if not self._even_if_moved:
            check_not_moved(connection, self.label)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open a transaction that sees one moment of the store."""
        with self._explained(), self._backend.reading() as connection:
            self._check_not_moved(connection)
            yield connection

    @contextmanager
    def writing(self, *, log_only: bool = False) -> Iterator[Connection]:
        """Open a transaction while nobody else writes.

        With `log_only` it may only append to the log, and a projection may go on meanwhile.
        """
        with self._explained(), self._backend.writing(log_only=log_only) as connection:
            formats.check_writable(connection, self.label)
            yield connection

    @contextmanager
    def projecting(self) -> Iterator[tuple[Connection, Callable[[], None]]]:
        """Open a transaction during which others can only append to the log.

        It comes with a function to call once, before the first write. On SQLite, appends wait
        from then on.
        """
        with self._explained(), self._backend.projecting() as (connection, start_writing):
            formats.check_writable(connection, self.label)
            yield connection, start_writing

    def committing_early(self, connection: Connection) -> AbstractContextManager[None]:
        """Commit the block's one statement, within `projecting` and before its other writes.

        That commit outlasts the process, but maybe not the machine.
        """
        return self._backend.committing_early(connection)

    def hasher(self, literal_key: str | None) -> Hasher:
        with self.reading() as connection:
            return read_hasher(connection, literal_key)

    def is_locked(self) -> bool:
        """Say whether anyone is projecting, or writing more than the log."""
        with self._explained():
            return self._backend.is_locked()

    def erase_deleted(self) -> None:
        """Leave no trace of deleted rows in the store's files."""
        with self._explained():
            self._backend.erase_deleted()

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DataError, IntegrityError):
            raise
        except Timeout:
            raise StoreUnavailableError(f"{self.label} is locked by another process") from None
        except PoolTimeoutError:
            raise StoreUnavailableError(f"every connection to {self.label} is busy") from None
        except (OperationalError, sqlite3.OperationalError, OSError) as error:
            if is_past_a_limit(error):
                raise StoreError(f"cannot use {self.label}: {_cause(error)}") from None
            raise StoreUnavailableError(f"cannot use {self.label}: {_cause(error)}") from None
        except (DatabaseError, sqlite3.DatabaseError) as error:
            state = getattr(getattr(error, "orig", None), "sqlstate", None)
            kind = StoreUnavailableError if state in TRANSIENT_STATES else StoreError
            raise kind(f"cannot use {self.label}: {_cause(error)}") from None


def is_past_a_limit(error: Exception) -> bool:
    """Say whether PostgreSQL found a value or statement too large. No retry will change that."""
    return str(getattr(getattr(error, "orig", None), "sqlstate", "")).startswith(LIMIT_STATES)


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _backend_for(location: Path | str) -> Backend:
    if isinstance(location, Path):
        try:
            make_folder(location.parent)
        except OSError as error:
            raise StoreError(f"cannot make the folder for {location}: {error.strerror}") from None
        try:
            return SqliteBackend(location)
        except OSError as error:
            raise StoreUnavailableError(f"cannot use {location}: {error.strerror}") from None
    if location.partition("://")[0] in POSTGRES_SCHEMES:
        return PostgresBackend(location)
    raise StoreError("a store is a file path or a postgresql:// URL")
