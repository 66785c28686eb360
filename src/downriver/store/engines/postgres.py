"""A store on PostgreSQL.

Behind a pooler nothing outlasts a transaction, so PgBouncer may pool by transaction.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from sqlalchemy import Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, OperationalError, ProgrammingError

from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.plugins.extras import needs_extra
from downriver.store import engines

MAIN_LOCK = int.from_bytes(b"downrivr")
LOG_LOCK = MAIN_LOCK + 1
LOCK_TRY_SECONDS = 10
SILENT_HOLDER_SECONDS = 60
SAMPLE_EVERY_SECONDS = 0.25
MAX_PREPARED = 250
LOCK_NOT_AVAILABLE = "55P03"
MALFORMED = "the store's URL is not of the form postgresql://user:password@host:port/database"
# It would make part of a password pass for the host, which is shown.
STRAY_AT = re.compile(r"(?:@|\?\w+=).*@")

# Without these, a server that has vanished is awaited for many minutes. The URL overrides them.
CONNECTION_DEFAULTS = {
    "application_name": "downriver",
    "client_encoding": "UTF8",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}

# What is acknowledged must be on disk, even where the server's default is not to wait for that.
# What a crash loses of a projection is made again from the log. Whoever takes both locks does
# something rare, such as `forget`, whose long lists of values are worth a plan of their own.
TAKE_LOCKS = text("""
    SELECT set_config('lock_timeout', :wait, true),
        set_config('synchronous_commit', CASE WHEN :derived THEN 'off'
            ELSE replace(current_setting('synchronous_commit'), 'off', 'local') END, true),
        CASE WHEN :first <> :second THEN set_config('plan_cache_mode', 'auto', true) END,
        pg_advisory_xact_lock(:first), pg_advisory_xact_lock(:second)
""")
TRY_LOCK = text("SELECT pg_try_advisory_xact_lock(:key)")
COMMIT_EARLY = f"""
    SELECT pg_advisory_lock({MAIN_LOCK}); COMMIT AND CHAIN; SET LOCAL synchronous_commit = off;
    SELECT pg_advisory_xact_lock({MAIN_LOCK}), pg_advisory_unlock({MAIN_LOCK})
"""
END_SILENT_HOLDER = text("""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND (classid::bigint << 32 | objid::bigint) IN (:first, :second)
        AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => :silent)
""")
OLDER_READERS = text("""
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND backend_xmin IS NOT NULL AND xact_start < :began
""")
# Planning takes longer than running most of our statements, which are made to follow indexes
# whatever their values. Compiling one, or starting workers for it, takes longer still.
PLAN_ONCE = """
    SET plan_cache_mode = force_generic_plan; SET random_page_cost = 1.1;
    SET jit = off; SET max_parallel_workers_per_gather = 0
"""
# A plan that was made for a small table reads all of it, and autovacuum may be minutes away.
# So whoever writes a table samples it again once it has doubled.
GROWN_TABLES = text("""
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind = 'r' AND relnamespace <> 'pg_catalog'::regnamespace AND pg_table_is_visible(oid)
        AND starts_with(relname, 'derived_') = :derived
        AND pg_stat_get_live_tuples(oid) + pg_stat_get_xact_tuples_inserted(oid)
            > 2 * reltuples + 1000
""")
SMALL_SAMPLES = "SET LOCAL default_statistics_target = 10"


class PostgresBackend:
    is_new_here = False

    def __init__(self, location: str) -> None:
        if STRAY_AT.search(location):
            raise StoreError(f"{MALFORMED}: write any other @ as %40")
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise StoreError(MALFORMED) from None
        self.label = f"postgresql://{url.host or ''}{f':{url.port}' if url.port else ''}"
        self.label += f"/{url.database or ''}"
        query = {**CONNECTION_DEFAULTS, **url.query}
        try:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=query),
                connect_args={"prepare_threshold": None},
                # A writer must see what was committed while it waited for the lock.
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                pool_use_lifo=True,
                max_overflow=40,
            )
        except ImportError:
            raise StoreError(needs_extra("a PostgreSQL store", "postgres")) from None
        except ArgumentError:
            raise StoreError(MALFORMED) from None
        event.listen(self.engine, "connect", _prepare_unless_pooled)
        self._next_sample = {False: 0.0, True: 0.0}
        """When next to look for grown tables, by whether they are derived."""
        self._readers = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    def reading(self) -> AbstractContextManager[Connection]:
        return self._readers.begin()

    def writing(self, *, log_only: bool = False) -> AbstractContextManager[Connection]:
        return self._holding(LOG_LOCK if log_only else MAIN_LOCK, LOG_LOCK, derived=False)

    @contextmanager
    def projecting(self) -> Iterator[tuple[Connection, Callable[[], None]]]:
        with self._holding(MAIN_LOCK, MAIN_LOCK, derived=True) as connection:
            yield connection, lambda: None

    @contextmanager
    def _holding(self, first: int, second: int, *, derived: bool) -> Iterator[Connection]:
        deadline = monotonic() + engines.LOCK_WAIT_SECONDS
        asked = {"first": first, "second": second, "derived": derived}
        with self.engine.connect() as connection:
            while not _take_locks(connection, asked):
                if monotonic() > deadline:
                    raise StoreUnavailableError(f"{self.label} is locked by another process")
                _end_silent_holder(connection, asked)
            yield connection
            if monotonic() > self._next_sample[derived]:
                self._next_sample[derived] = monotonic() + SAMPLE_EVERY_SECONDS
                if grown := ", ".join(connection.scalars(GROWN_TABLES, asked)):
                    connection.exec_driver_sql(f"{SMALL_SAMPLES}; ANALYZE (SKIP_LOCKED) {grown}")
            connection.commit()

    @contextmanager
    def committing_early(self, connection: Connection) -> Iterator[None]:
        """The session keeps the lock meanwhile. To PgBouncer, a chain is one transaction."""
        yield
        try:
            connection.exec_driver_sql(COMMIT_EARLY)
        except BaseException:
            # Only the end of the session is sure to release its lock.
            connection.invalidate()
            raise

    def is_locked(self) -> bool:
        with self.reading() as connection:
            return not connection.scalar(TRY_LOCK, {"key": MAIN_LOCK})

    def adopt(self) -> None:
        with self.reading() as connection:
            encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding != "UTF8":
            raise StoreError(f"{self.label} has the encoding {encoding}, and a store needs UTF8")

    def erase_deleted(self) -> None:
        with self._autocommit.connect() as connection:
            self._wait_for_readers(connection)
            quote = connection.dialect.identifier_preparer.quote
            tables = ", ".join(map(quote, inspect(connection).get_table_names()))
            # The planner's statistics hold samples of the rows.
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {tables}")

    def _wait_for_readers(self, connection: Connection) -> None:
        """Wait for older transactions, since a vacuum keeps every row that they could see."""
        began = {"began": connection.scalar(text("SELECT now()"))}
        deadline = monotonic() + engines.READERS_WAIT_SECONDS
        while connection.scalar(OLDER_READERS, began):
            if monotonic() > deadline:
                raise engines.still_being_read(self.label)
            sleep(0.05)


def _prepare_unless_pooled(connection: Any, _: object) -> None:
    """Have a session keep its plans. A pooler shares sessions, and makes up the process id."""
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        connection.execute(PLAN_ONCE)
        connection.prepare_threshold, connection.prepared_max = 2, MAX_PREPARED
    connection.commit()


def _take_locks(connection: Connection, locks: dict[str, int]) -> bool:
    try:
        connection.execute(TAKE_LOCKS, {"wait": f"{LOCK_TRY_SECONDS}s", **locks})
    except OperationalError as error:
        if getattr(error.orig, "sqlstate", None) != LOCK_NOT_AVAILABLE:
            raise
        connection.rollback()
        return False
    return True


def _end_silent_holder(connection: Connection, locks: dict[str, int]) -> None:
    """Disconnect a lock holder that hangs. It has acknowledged nothing of its transaction."""
    # The server refuses where the holder is of a role that ours may not signal.
    with suppress(ProgrammingError):
        connection.execute(END_SILENT_HOLDER, {**locks, "silent": SILENT_HOLDER_SECONDS})
    connection.rollback()
