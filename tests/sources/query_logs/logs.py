"""Servers whose logs a test can have to itself, and what an ingest made of those logs."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg

SUFFIXES = {"stderr": ".log", "csvlog": ".csv", "jsonlog": ".json"}
LOGGING = {
    "logging_collector": "on",
    "log_destination": ",".join(SUFFIXES),
    "log_filename": "postgresql.log",
    "log_line_prefix": "%m [%p] %q%u@%d ",
    "log_timezone": "Europe/Berlin",
    "lc_messages": "C",
    "shared_preload_libraries": "pg_stat_statements",
}
_markers = itertools.count()


def eventually(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class LoggedPostgres:
    """The server's database, and the part of its log that was written since `skip`."""

    def __init__(self, server, folder):
        self.server = server
        self.folder = folder
        self.database = "postgres"
        self.url = server.url(self.database)

    def connect(self, login="etl", **settings):
        settings = {"log_min_duration_statement": 0, **settings}
        options = " ".join(f"-c {key}={value}" for key, value in settings.items())
        url = self.server.url(self.database, login)
        return psycopg.connect(url, autocommit=True, options=options)

    def run(self, *queries, **options):
        with self.connect(**options) as connection:
            for query in queries:
                connection.execute(*query) if isinstance(query, tuple) else connection.execute(
                    query
                )

    def table(self, name):
        return f"{self.database}.{name if '.' in name else f'public.{name}'}"

    def live(self, log_format="stderr"):
        return self.server.data / "log" / f"postgresql{SUFFIXES[log_format]}"

    def skip(self):
        self.flush()
        self._starts = {key: self.live(key).stat().st_size for key in SUFFIXES}

    def log(self, log_format="stderr"):
        self.flush()
        copy = self.folder / self.live(log_format).name
        copy.write_bytes(self.live(log_format).read_bytes()[self._starts[log_format] :])
        return copy

    def flush(self):
        """The collector is a process of its own, so wait until it has written a marker."""
        marker = f"marker {next(_markers)}."
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"DO $$ BEGIN RAISE LOG '{marker}'; END $$")
        for path in map(self.live, SUFFIXES):
            eventually(lambda path=path: path.exists() and marker.encode() in path.read_bytes())

    def rotate(self):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("SELECT pg_rotate_logfile()")
        eventually(self.live().exists)

    @contextmanager
    def configured(self, setting, value):
        """For the settings that a connection cannot change for itself."""
        usual = self._shown(setting)
        self._configure(setting, value)
        try:
            self.skip()
            yield
        finally:
            self._configure(setting, usual)

    def _configure(self, setting, value):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"ALTER SYSTEM SET {setting} = '{value}'")
            connection.execute("SELECT pg_reload_conf()")
        eventually(lambda: self._shown(setting) == value)

    def _shown(self, setting):
        with psycopg.connect(self.url) as connection:
            return connection.execute(f"SHOW {setting}").fetchone()[0]


def line(message, second=0, pid=7, label="LOG", zone="UTC"):
    """One message as the stderr format has it."""
    stamp = f"2026-03-01 02:{second // 60:02}:{second % 60:02}.000 {zone}"
    return f"{stamp} [{pid}] etl@bank {label}:  " + message.replace("\n", "\n\t") + "\n"


def ran(sql, second=0, **options):
    return line(f"duration: 5.000 ms  statement: {sql}", second, **options)


def statements(catalog):
    """The SQL of each run, in event time."""
    events = sorted(catalog.export(), key=lambda event: event["eventTime"])
    with_sql = (e for e in events if "run" in e and "sql" in e["job"]["facets"])
    latest = {e["run"]["runId"]: e["job"]["facets"]["sql"]["query"] for e in with_sql}
    return list(latest.values())


def reasons(problems):
    return " | ".join(problem.reason for problem in problems)


class Follower(Event):
    """The signal to stop following. It cuts each wait short, and counts them."""

    rounds = 0

    def wait(self, timeout=None):
        self.rounds += 1
        return super().wait(0.05)

    def let_a_round_pass(self):
        awaited = self.rounds + 2
        eventually(lambda: self.rounds >= awaited or self.ingest.done())

    @property
    def report(self):
        return self.ingest.result()


@contextmanager
def following(catalog, *sources):
    """An ingest that runs for the length of the block."""
    follower = Follower()
    with ThreadPoolExecutor(1) as pool:
        follower.ingest = pool.submit(catalog.ingest, *sources, follow=follower)
        try:
            follower.let_a_round_pass()
            yield follower
            follower.let_a_round_pass()
        finally:
            follower.set()
    assert not follower.report.rejected
