"""Run a dbt unit test in an empty DuckDB: its fixtures are all the data that it needs."""

import re
from collections.abc import Mapping

import duckdb
from duckdb import DuckDBPyConnection

from downriver.impact.checking.binder import duckdb_type, empty_database, time_limit
from downriver.model.builds import Rows, UnitTest
from downriver.model.names import Name, quoted

Types = Mapping[Name, Mapping[str, str | None]]
GUESSES = {
    "bigint": re.compile(r"-?(?:0|[1-9]\d{0,17})"),
    "double": re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?"),
    "boolean": re.compile("true|false", re.IGNORECASE),
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "timestamp": re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?"),
}
ACTUAL, EXPECTED = "downriver_actual", "downriver_expected"


def passes(test: UnitTest, query: str, types: Types) -> bool | None:
    """Tell whether a query gives the expected rows. None if it cannot be run here.

    A column whose type is not given takes one that fits its values in the fixture.
    """
    with empty_database() as database, time_limit(database):
        try:
            for table, rows in test.given.items():
                _create(database, table.name.split("."), _typed(rows, types.get(table, {})))
                _fill(database, quoted(*table.name.split(".")), rows)
            return _gives(database, query, test.expected)
        except (duckdb.Error, ValueError):
            return None


def _gives(database: DuckDBPyConnection, query: str, rows: Rows) -> bool:
    """Compare as dbt does: in any order, on the expected columns, and by the query's types."""
    _fill(database, ACTUAL, query)
    database.execute(f"create table {EXPECTED} as from {ACTUAL} limit 0")
    _fill(database, EXPECTED, rows)
    names = (
        database.table(EXPECTED).columns if isinstance(rows, str) else list(rows[0]) if rows else []
    )
    listed = ", ".join(map(quoted, names)) or "1"
    actual, expected = (f"select {listed} from {table}" for table in (ACTUAL, EXPECTED))
    odd = f"({actual} except all {expected}) union all ({expected} except all {actual})"
    return database.execute(f"{odd} limit 1").fetchone() is None


def _create(database: DuckDBPyConnection, name: list[str], types: Mapping[str, str | None]) -> None:
    if name[2:]:
        database.execute(f"attach if not exists ':memory:' as {quoted(name[0])}")
    if name[1:]:
        database.execute(f"create schema if not exists {quoted(*name[:-1])}")
    columns = (f"{quoted(c)} {duckdb_type(t or '') or 'varchar'}" for c, t in types.items())
    database.execute(f"create table {quoted(*name)} ({', '.join(columns)})")


def _typed(rows: Rows, known: Mapping[str, str | None]) -> dict[str, str | None]:
    values: dict[str, list[str]] = {}
    for row in () if isinstance(rows, str) else rows:
        for name, value in row.items():
            values.setdefault(name.lower(), []).extend([] if value is None else [str(value)])
    types = {name.lower(): type_ for name, type_ in known.items()}
    guessed = {name: _guess(texts) for name, texts in values.items() if not types.get(name)}
    return types | guessed or {"_": None}


def _guess(values: list[str]) -> str | None:
    fitting = (type_ for type_, form in GUESSES.items() if all(map(form.fullmatch, values)))
    return next(fitting, "varchar") if values else None


def _fill(database: DuckDBPyConnection, table: str, rows: Rows) -> None:
    if isinstance(rows, str):
        _run_one(database, f"create or replace table {table} as (\n{rows}\n)")
        return
    for row in rows:
        values = (
            f"({', '.join(map(quoted, row))}) values ({', '.join(map(_literal, row.values()))})"
        )
        _run_one(database, f"insert into {table} {values if row else 'default values'}")


def _run_one(database: DuckDBPyConnection, sql: str) -> None:
    """Run one statement. Raises `ValueError` if a fixture's text has made it several."""
    [statement] = database.extract_statements(sql)
    database.execute(statement)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return quoted(value, quote="'")
    return "null" if value is None else str(value)
