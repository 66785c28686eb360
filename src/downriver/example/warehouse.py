"""The bank's DuckDB warehouse, and one night's batch on it with its back-dated clock."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from time import perf_counter

import duckdb
from duckdb import DuckDBPyConnection

from downriver.example.openlineage import Dataset

BATCH_START = time(2, 0, tzinfo=UTC)


@dataclass
class Night:
    day: date
    folder: Path
    database: DuckDBPyConnection
    _began: float = field(default_factory=perf_counter, init=False)

    @property
    def start(self) -> datetime:
        return datetime.combine(self.day, BATCH_START)

    def now(self) -> datetime:
        """The batch's start, plus the time that has really passed since."""
        return self.start + timedelta(seconds=perf_counter() - self._began)

    def idle(self, span: timedelta) -> None:
        """Move the clock on, as if nothing had run for that long."""
        self._began -= span.total_seconds()


NAMESPACE = "duckdb://bank"
SCHEMAS = ("raw", "staging", "core", "securitisation", "risk", "regulatory", "analytics")

FILE_NAME = "bank.duckdb"
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # One thread keeps durations steady, and puts all of a job's CPU time on the calling thread.
    "threads": 1,
    "memory_limit": "600MB",
    # Checkpoint on closing only, or the pause is charged to whichever job happens to be running.
    "checkpoint_threshold": "1GB",
}


def table(name: str) -> Dataset:
    return Dataset(NAMESPACE, name)


def create(folder: Path) -> None:
    """Make an empty warehouse in the folder, in place of any earlier one."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (FILE_NAME, f"{FILE_NAME}.wal"):
        (folder / name).unlink(missing_ok=True)
    with connect(folder) as database:
        for schema in SCHEMAS:
            database.execute(f"CREATE SCHEMA {schema}")


def connect(folder: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(folder / FILE_NAME, config=_SETTINGS)


def connect_in_memory() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_SETTINGS)


def writing(name: str, query: str, *, appends: bool) -> str:
    """The statement that puts a query's rows in a table."""
    target = f"INSERT INTO {name}" if appends else f"CREATE OR REPLACE TABLE {name} AS"
    return f"{target}\n{query}"


def write(database: duckdb.DuckDBPyConnection, name: str, query: str, *, appends: bool) -> int:
    """Put a query's rows in a table, which need not exist yet, and return how many they were."""
    if appends:
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM ({query}\n) LIMIT 0")
    [(rows,)] = database.execute(writing(name, query, appends=appends)).fetchall()
    return int(rows)


def column_types(database: duckdb.DuckDBPyConnection, name: str) -> dict[str, str]:
    relation = database.table(name)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))
