"""One night's batch: its date, its files, its database and its back-dated clock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path, PurePosixPath
from time import perf_counter

import duckdb
from duckdb import DuckDBPyConnection

from downriver.example.openlineage import Dataset

# MERGED example.night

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


# MERGED example.warehouse
# The bank's DuckDB database.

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


# MERGED example.feeds
# The files that the bank's source systems deliver every night.

Rows = Iterable[Sequence[object]]

MONEY = "DECIMAL(18, 2)"


@dataclass(frozen=True)
class Feed:
    """An incremental feed holds only what is new; any other is a whole snapshot."""

    name: str
    contents: str
    columns: dict[str, str]
    incremental: bool = False

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath("landing", f"{self.name}.csv")


CUSTOMERS = Feed(
    "customers",
    "the customer master",
    {
        "customer_id": "INTEGER",
        "segment": "VARCHAR",
        "country": "VARCHAR",
        "credit_score": "INTEGER",
        "annual_income": MONEY,
        "joined_on": "DATE",
    },
)
ACCOUNTS = Feed(
    "accounts",
    "the deposit accounts",
    {
        "account_id": "INTEGER",
        "customer_id": "INTEGER",
        "product": "VARCHAR",
        "currency": "VARCHAR",
        "opening_balance": MONEY,
    },
)
TRANSACTIONS = Feed(
    "transactions",
    "the day's account movements",
    {
        "transaction_id": "INTEGER",
        "account_id": "INTEGER",
        "direction": "VARCHAR",
        "amount": MONEY,
        "booked_on": "DATE",
    },
    incremental=True,
)
LOANS = Feed(
    "loans",
    "the loan book",
    {
        "loan_id": "INTEGER",
        "customer_id": "INTEGER",
        "product": "VARCHAR",
        "principal": MONEY,
        "interest_rate": "DOUBLE",
        "term_months": "INTEGER",
        "originated_on": "DATE",
        "days_past_due": "INTEGER",
    },
)
LOAN_PAYMENTS = Feed(
    "loan_payments",
    "the day's loan instalments",
    {"loan_id": "INTEGER", "principal_paid": MONEY, "interest_paid": MONEY, "paid_on": "DATE"},
    incremental=True,
)
INSTRUMENTS = Feed(
    "instruments",
    "the securities master",
    {
        "instrument_id": "INTEGER",
        "ticker": "VARCHAR",
        "asset_class": "VARCHAR",
        "currency": "VARCHAR",
    },
)
PRICES = Feed(
    "prices",
    "recent closing prices",
    {"instrument_id": "INTEGER", "price_date": "DATE", "close_price": "DOUBLE"},
)
FX_RATES = Feed(
    "fx_rates",
    "the day's exchange rates",
    {"currency": "VARCHAR", "rate_date": "DATE", "eur_per_unit": "DOUBLE"},
    incremental=True,
)
TRADES = Feed(
    "trades",
    "the day's trades",
    {
        "trade_id": "INTEGER",
        "book": "VARCHAR",
        "instrument_id": "INTEGER",
        "side": "VARCHAR",
        "quantity": "INTEGER",
        "price": "DOUBLE",
        "status": "VARCHAR",
        "traded_on": "DATE",
    },
    incremental=True,
)

FEEDS = (
    CUSTOMERS,
    ACCOUNTS,
    TRANSACTIONS,
    LOANS,
    LOAN_PAYMENTS,
    INSTRUMENTS,
    PRICES,
    FX_RATES,
    TRADES,
)
