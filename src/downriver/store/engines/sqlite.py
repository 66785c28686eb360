"""A store in a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.pool import QueuePool

from downriver.store.engines import backend
from downriver.store.private_files import make_database_file

LOCK_POLL_SECONDS = 0.002


class SqliteBackend:
    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self._path = path
        self._lock_path = f"{path.resolve()}.lock"
        self.is_new_here = not Path(self._lock_path).exists()
        self._thread_locks = Lock(), Lock()
        # SQLite gives its own -wal and -shm files the database's mode.
        mode = make_database_file(path.resolve())
        self._file_locks = [FileLock(self._lock_path + end, mode=mode) for end in ("-queue", "")]
        self.engine = create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=QueuePool,
            max_overflow=-1,
            # Another connection's commit empties a connection's cache.
            pool_use_lifo=True,
        )
        event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=60, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA cache_size = -65536")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def reading(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._turn(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def committing_early(self, writer: Connection) -> Iterator[None]:
        writer.exec_driver_sql("COMMIT")
        try:
            writer.exec_driver_sql("PRAGMA synchronous = NORMAL")
            yield
        finally:
            writer.exec_driver_sql("PRAGMA synchronous = FULL")
            writer.exec_driver_sql("BEGIN")

    def is_locked(self) -> bool:
        try:
            with self._file_locks[-1].acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Threads wait among themselves first, since a file's lock has to be polled."""
        with self._holding(*self._thread_locks), self._holding(*self._file_locks):
            yield

    @contextmanager
    def _holding(self, queue: "Lock | FileLock", lock: "Lock | FileLock") -> Iterator[None]:
        # A waiter holds the queue, so a long ingest cannot take the lock again ahead of it.
        self._acquire(queue)
        try:
            self._acquire(lock)
        finally:
            queue.release()
        try:
            yield
        finally:
            lock.release()

    def _acquire(self, lock: "Lock | FileLock") -> None:
        if isinstance(lock, FileLock):
            lock.acquire(backend.LOCK_WAIT_SECONDS, LOCK_POLL_SECONDS)
        elif not lock.acquire(timeout=backend.LOCK_WAIT_SECONDS):
            raise Timeout(self._lock_path)

    def adopt(self) -> None:
        with self._turn(), closing(self._connect()) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def erase_deleted(self) -> None:
        with self._turn(), closing(self._connect()) as connection:
            connection.execute("VACUUM")
            connection.execute(f"PRAGMA busy_timeout = {backend.READERS_WAIT_SECONDS * 1000}")
            is_held_open = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if is_held_open:
            raise backend.still_read(self.label)
