"""Column types and statements that work alike on both databases, at any size.

SQLAlchemy takes several times longer to build a statement than SQLite to run it. So one that runs
often is built once, as a constant, and what these functions make of it is cached.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any, Literal, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Dialect, Insert, Row, Table, bindparam, func
from sqlalchemy.dialects import postgresql, sqlite

from downriver.model.times import EPOCH

T = TypeVar("T")
Rows = Sequence[Mapping[str, Any]]
Query = sa.Select[*tuple[Any, ...]]
Change = Insert | sa.Update | sa.Delete
OnConflict = Literal["ignore"] | tuple[tuple[str, ...], tuple[str, ...]] | None
"""Where a key is taken: skip the row, replace (`if_greater`, `if_less`), or fail."""

# Well under each database's limit on bound values.
CHUNK = 5_000
STATEMENTS_KEPT = 512
MICROSECOND = timedelta(microseconds=1)

# SQLite generates keys only for a column whose type is spelled INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# Ordered by code point, as in SQLite and Python, whatever the database's locale.
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def microseconds(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // MICROSECOND


class Moment(sa.TypeDecorator[datetime]):
    """Microseconds since 1970, so that both databases compare and return times alike."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else EPOCH + value * MICROSECOND


def chunks(values: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    remaining = iter(values)
    while chunk := list(islice(remaining, size)):
        yield chunk


def select_in(
    connection: Connection,
    query: Query,
    column: ColumnElement[Any],
    values: Iterable[Any],
    **bound: object,
) -> list[Row[*tuple[Any, ...]]]:
    rows: list[Row[*tuple[Any, ...]]] = []
    for chunk in chunks(values):
        among = _among(connection.dialect.name, query, column)
        rows += connection.execute(among, {"among": chunk, **bound}).all()
    return rows


def count_rows(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    return connection.scalar(sa.select(func.count()).select_from(table).where(*conditions)) or 0


def delete_in(connection: Connection, column: ColumnElement[Any], values: Iterable[Any]) -> None:
    for chunk in chunks(values):
        deletion = _among(connection.dialect.name, _deletion(column.table), column)
        connection.execute(deletion, {"among": chunk})


def insert(connection: Connection, table: Table, rows: Rows, conflict: OnConflict = None) -> None:
    if not rows:
        return
    dialect, given = connection.dialect.name, tuple(rows[0])
    if dialect == "sqlite" or not _fit_one_statement(table, rows, conflict):
        execute_many(connection, _insertion(dialect, table, given, conflict), rows)
        return
    moments = [name for name in given if isinstance(table.c[name].type, Moment)]
    for chunk in chunks(rows):
        plain = [{**row, **{name: microseconds(row[name]) for name in moments}} for row in chunk]
        statement = _insertion(dialect, table, given, conflict, from_json=True)
        connection.execute(statement, {"all_rows": msgspec.json.encode(plain).decode()})


def insert_new(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert the rows whose keys are not there yet."""
    insert(connection, table, rows, "ignore")


def upsert(
    connection: Connection,
    table: Table,
    rows: Rows,
    *,
    if_greater: tuple[str, ...] = (),
    if_less: tuple[str, ...] = (),
) -> None:
    """Insert rows, or replace those that have their keys.

    With `if_greater` or `if_less`, a row replaces another only if it is so in those columns.
    """
    insert(connection, table, rows, (if_greater, if_less))


def execute_many(connection: Connection, statement: Change, rows: Rows) -> None:
    """Run a statement for each row. On SQLite this skips SQLAlchemy's slow handling of values."""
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


def _fit_one_statement(table: Table, rows: Rows, conflict: OnConflict) -> bool:
    """JSON has no infinite floats, and PostgreSQL lets one statement update a row only once."""
    if any(isinstance(column.type, sa.Float) for column in table.c):
        return False
    if not isinstance(conflict, tuple):
        return True
    return len(set(map(itemgetter(*table.primary_key.c.keys()), rows))) == len(rows)


@lru_cache(STATEMENTS_KEPT)
def _for_sqlite(
    statement: Change, keys: tuple[str, ...]
) -> tuple[str, list[tuple[str, bool, Any]]]:
    compiled = statement.compile(dialect=sqlite.dialect(), column_keys=list(keys))
    binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
    return compiled.string, [(name, isinstance(b.type, Moment), b.value) for name, b in binds]


@lru_cache(STATEMENTS_KEPT)
def _among(dialect: str, query: Query | sa.Delete, column: ColumnElement[Any]) -> Query | sa.Delete:
    if dialect == "sqlite":
        return query.where(column.in_(bindparam("among", expanding=True)))
    return query.where(column == sa.any_(bindparam("among", type_=postgresql.ARRAY(column.type))))


@cache
def _deletion(table: Table) -> sa.Delete:
    return table.delete()


@cache
def _insertion(
    dialect: str,
    table: Table,
    given: tuple[str, ...],
    conflict: OnConflict,
    from_json: bool = False,
) -> Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if from_json:
        statement = statement.from_select(given, _rows_of_json(table, given))
    if not isinstance(conflict, tuple):
        return statement.on_conflict_do_nothing() if conflict else statement
    (if_greater, if_less), condition = conflict, None
    if compared := if_greater or if_less:
        new, old = (sa.tuple_(*side[compared]) for side in (statement.excluded, table.c))
        condition = new > old if if_greater else new < old
    keys = table.primary_key.c.keys()
    values = {name: statement.excluded[name] for name in given if name not in keys}
    return statement.on_conflict_do_update(index_elements=keys, set_=values, where=condition)


def _rows_of_json(table: Table, given: tuple[str, ...]) -> Query:
    """Select rows from one JSON array, which PostgreSQL takes far faster than a row at a time."""
    binary = {name for name in given if isinstance(table.c[name].type, sa.LargeBinary)}
    columns = [sa.column(n, sa.Text() if n in binary else table.c[n].type) for n in given]
    array = sa.cast(bindparam("all_rows", type_=sa.Text), sa.JSON)
    rows = func.json_to_recordset(array).table_valued(*columns).render_derived(with_types=True)
    return sa.select(*(func.decode(c, "base64") if c.name in binary else c for c in rows.c))
