"""Copies the bank's data into departments' own databases, for `infer` to find."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from downriver.example import warehouse

QUERIES = Path(__file__).with_name("sql") / "departments"
MAX_CSV_COLUMNS = 3


def save_as_sqlite(database: DuckDBPyConnection, tables: Sequence[str], path: Path) -> None:
    with closing(sqlite3.connect(path)) as copy, copy:
        for table in tables:
            rows = database.table(table)
            copy.execute(f"CREATE TABLE {table} ({', '.join(rows.columns)})")
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.columns))})"
            copy.executemany(insert, ([*map(_for_sqlite, row)] for row in rows.fetchall()))


def save_as_duckdb(database: DuckDBPyConnection, tables: Sequence[str], path: Path) -> None:
    quoted = str(path).replace("'", "''")
    database.execute(f"ATTACH '{quoted}' AS department")
    for table in tables:
        database.execute(f"CREATE TABLE department.{table} AS FROM temp.{table}")
    database.execute("DETACH department")


def save_as_files(database: DuckDBPyConnection, tables: Sequence[str], folder: Path) -> None:
    folder.mkdir()
    for table in tables:
        rows = database.table(table)
        if len(rows.columns) > MAX_CSV_COLUMNS:
            rows.write_parquet(str(folder / f"{table}.parquet"))
        else:
            rows.write_csv(str(folder / f"{table}.csv"), sep=";")


def _for_sqlite(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date) else value


class Department(NamedTuple):
    name: str
    suffix: str
    save: Callable[[DuckDBPyConnection, Sequence[str], Path], None]
    tables: Sequence[str]
    nights_behind: int = 0

    @property
    def path(self) -> str:
        """Its place within the bank's folder."""
        return f"departments/{self.name}{self.suffix}"


DEPARTMENTS = (
    Department("branches", ".sqlite", save_as_sqlite, ("clients", "premier_clients"), 2),
    Department(
        "treasury", ".duckdb", save_as_duckdb, ("loan_tape", "cover_pools", "bond_tranches")
    ),
    Department("audit", "", save_as_files, ("loan_book", "desk_risk", "issuer_limits")),
)


def copy_data(folder: Path, *, nights_to_come: int) -> None:
    """Let the departments whose turn it is take their copies. Call this after each night."""
    for department in DEPARTMENTS:
        if department.nights_behind == nights_to_come:
            _copy(department, folder)


def _copy(department: Department, folder: Path) -> None:
    target = folder / department.path
    target.parent.mkdir(exist_ok=True)
    with warehouse.connect(folder) as database:
        for table in department.tables:
            query = (QUERIES / department.name / f"{table}.sql").read_text()
            database.execute(f"CREATE TEMPORARY TABLE {table} AS\n{query}")
        department.save(database, department.tables, target)
