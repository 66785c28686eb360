"""The few statements that need care to work on both databases, at any size.

SQLAlchemy takes several times longer to build a statement than SQLite to run it. So one that runs
often is built once, as a constant, and what these functions make of it is cached.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Delete,
    Dialect,
    Insert,
    Integer,
    Row,
    Select,
    Table,
    TypeDecorator,
    Update,
    bindparam,
    tuple_,
    types,
)
from sqlalchemy.dialects import postgresql, sqlite

from downriver.model.times import EPOCH

# MERGED store.column_types
# Column types that behave the same on SQLite and PostgreSQL.

MICROSECOND = timedelta(microseconds=1)

# SQLite generates keys only for a column whose type is spelled INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")

# Ordered by code point, as in SQLite and Python, whatever the database's locale.
Text = types.Text().with_variant(types.Text(collation="C"), "postgresql")


def microseconds(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // MICROSECOND


class Moment(TypeDecorator[datetime]):
    """Microseconds since 1970, so that both databases compare and return times alike."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else EPOCH + value * MICROSECOND


# MERGED store.queries

T = TypeVar("T")
Rows = Sequence[Mapping[str, Any]]
Query = Select[*tuple[Any, ...]]
Change = Insert | Update | Delete

# Well under each database's limit on bound values.
CHUNK = 5_000
STATEMENTS_KEPT = 512


def chunks(values: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    remaining = iter(values)
    while chunk := list(islice(remaining, size)):
        yield chunk


def select_in(
    connection: Connection, query: Query, column: ColumnElement[Any], values: Iterable[Any]
) -> list[Row[*tuple[Any, ...]]]:
    rows: list[Row[*tuple[Any, ...]]] = []
    for chunk in chunks(values):
        rows += connection.execute(_among(query, column), {"among": chunk}).all()
    return rows


def delete_in(connection: Connection, column: ColumnElement[Any], values: Iterable[Any]) -> None:
    for chunk in chunks(values):
        connection.execute(_among(_deletion(column.table), column), {"among": chunk})


def insert(connection: Connection, table: Table, rows: Rows) -> None:
    execute_many(connection, _insertion(connection.dialect.name, table), rows)


def insert_new(connection: Connection, table: Table, rows: Rows) -> None:
    """Leaves alone the rows whose keys are there already."""
    execute_many(connection, _insertion_of_new(connection.dialect.name, table), rows)


def upsert(
    connection: Connection,
    table: Table,
    rows: Rows,
    *,
    if_greater: tuple[str, ...] = (),
    if_less: tuple[str, ...] = (),
) -> None:
    """With `if_greater` or `if_less`, a row replaces another only if it is so in those columns."""
    if rows:
        statement = _upsertion(connection.dialect.name, table, tuple(rows[0]), if_greater, if_less)
        execute_many(connection, statement, rows)


def execute_many(connection: Connection, statement: Change, rows: Rows) -> None:
    """SQLAlchemy's handling of each value costs more than SQLite's, so that is passed by."""
    if not rows:
        return
    if connection.dialect.name != "sqlite":
        connection.execute(statement, rows)
        return
    text, places = _for_sqlite(statement, tuple(rows[0]))
    columns = []
    for name, is_moment, constant in places:
        values = [row[name] for row in rows] if name in rows[0] else [constant] * len(rows)
        columns.append(list(map(microseconds, values)) if is_moment else values)
    connection.exec_driver_sql(text, list(zip(*columns, strict=True)))


@lru_cache(STATEMENTS_KEPT)
def _for_sqlite(
    statement: Change, keys: tuple[str, ...]
) -> tuple[str, list[tuple[str, bool, Any]]]:
    compiled = statement.compile(dialect=sqlite.dialect(), column_keys=list(keys))
    binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
    return compiled.string, [(name, isinstance(b.type, Moment), b.value) for name, b in binds]


@lru_cache(STATEMENTS_KEPT)
def _among(statement: Query | Delete, column: ColumnElement[Any]) -> Query | Delete:
    return statement.where(column.in_(bindparam("among", expanding=True)))


@cache
def _deletion(table: Table) -> Delete:
    return table.delete()


@cache
def _insertion(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


@cache
def _insertion_of_new(dialect: str, table: Table) -> Insert:
    return _insertion(dialect, table).on_conflict_do_nothing()


@cache
def _upsertion(
    dialect: str,
    table: Table,
    given: tuple[str, ...],
    if_greater: tuple[str, ...],
    if_less: tuple[str, ...],
) -> Insert:
    statement, condition = _insertion(dialect, table), None
    if compared := if_greater or if_less:
        new, old = (tuple_(*side[compared]) for side in (statement.excluded, table.c))
        condition = new > old if if_greater else new < old
    keys = [column.name for column in table.primary_key]
    values = {name: statement.excluded[name] for name in given if name not in keys}
    return statement.on_conflict_do_update(index_elements=keys, set_=values, where=condition)
