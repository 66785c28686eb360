"""The projections' tables.

They need no migrations. Raise `VERSION` when they change, or when the same events should project
differently (a better parser, say): the store then makes them again from the log.
"""

from typing import Any

from sqlalchemy import Column, ColumnElement, Index, MetaData, Table

from downriver.store.queries import Text

VERSION = 6
PREFIX = "derived_"

metadata = MetaData()


def derived_table(name: str, *columns: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *columns, **options)


def key(name: str = "id") -> Column[str]:
    return Column(name, Text, primary_key=True)


def link(name: str, *, nullable: bool = False) -> Column[str]:
    return Column(name, Text, nullable=nullable, index=True)


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def partial_index(column: Column[Any], name: str, rows: ColumnElement[bool]) -> None:
    """Index some rows. To use it, a query must state the same condition, with no bound value."""
    Index(f"ix_{column.table.name}_{name}", column, sqlite_where=rows, postgresql_where=rows)
