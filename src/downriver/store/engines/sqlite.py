"""A store in a SQLite file."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.pool import QueuePool

from downriver.store import engines
from downriver.store.private_files import make_database_file

LOCK_POLL_SECONDS = 0.002


class SqliteBackend:
    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self._path = path
        lock_path = f"{path.resolve()}.lock"
        self.is_new_here = not Path(lock_path).exists()
        # SQLite gives its own -wal and -shm files the database's mode.
        mode = make_database_file(path.resolve())
        self._main_lock = _FairLock(lock_path, mode)
        self._log_lock = _FairLock(f"{lock_path}-log", mode)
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
            # A checkpoint copies each page once, however many commits have changed it.
            connection.execute("PRAGMA wal_autocheckpoint = 8192")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def reading(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    @contextmanager
    def writing(self, *, log_only: bool = False) -> Iterator[Connection]:
        locks = self._log_lock.held() if log_only else self._both_locks()
        with locks, self.engine.begin() as connection:
            yield connection

    @contextmanager
    def projecting(self) -> Iterator[tuple[Connection, Callable[[], None]]]:
        """SQLite has one writer at a time, so the writes of a projection need the log lock too."""
        with self._main_lock.held(), ExitStack() as later, self.engine.begin() as connection:

            def start_writing() -> None:
                later.enter_context(self._log_lock.held())
                # A snapshot from before the latest append cannot write.
                connection.exec_driver_sql("COMMIT")
                connection.exec_driver_sql("BEGIN")

            yield connection, start_writing

    @contextmanager
    def committing_early(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql("COMMIT")
        try:
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            with self._log_lock.held():
                yield
        finally:
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
            connection.exec_driver_sql("BEGIN")

    def is_locked(self) -> bool:
        return self._main_lock.is_held()

    def adopt(self) -> None:
        with self._both_locks(), closing(self._connect()) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def erase_deleted(self) -> None:
        with self._both_locks(), closing(self._connect()) as connection:
            connection.execute("VACUUM")
            connection.execute(f"PRAGMA busy_timeout = {engines.READERS_WAIT_SECONDS * 1000}")
            is_held_open = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if is_held_open:
            raise engines.still_being_read(self.label)

    @contextmanager
    def _both_locks(self) -> Iterator[None]:
        with self._main_lock.held(), self._log_lock.held():
            yield


class _FairLock:
    """A lock among threads and processes, which its holder cannot retake ahead of a waiter."""

    def __init__(self, path: str, mode: int) -> None:
        self._path = path
        self._thread_locks = Lock(), Lock()
        self._file_locks = FileLock(f"{path}-queue", mode=mode), FileLock(path, mode=mode)

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as held:
            # Threads wait among themselves first, since a file's lock has to be polled.
            for queue, lock in (self._thread_locks, self._file_locks):
                self._acquire(queue)
                try:
                    self._acquire(lock)
                    held.callback(lock.release)
                finally:
                    queue.release()
            yield

    def is_held(self) -> bool:
        try:
            with self._file_locks[-1].acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _acquire(self, lock: "Lock | FileLock") -> None:
        if isinstance(lock, FileLock):
            lock.acquire(engines.LOCK_WAIT_SECONDS, LOCK_POLL_SECONDS)
        elif not lock.acquire(timeout=engines.LOCK_WAIT_SECONDS):
            raise Timeout(self._path)
