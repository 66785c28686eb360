"""A table in memory: all of its rows, or a sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from downriver.infer.columns import Column, Ints, combined, mixed
from downriver.model.names import Name

COLUMNS_TO_SHUFFLE_BY = 6

Batches = Iterator[DuckDBPyRelation]


class DeclaredReference(NamedTuple):
    columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]


class Declared(NamedTuple):
    primary_key: tuple[str, ...] = ()
    references: tuple[DeclaredReference, ...] = ()


class FullScan(NamedTuple):
    """How to read all of a table again, with each value exactly as it is stored."""

    batches: Callable[[DuckDBPyConnection, Sequence[str]], Batches]
    """Gives at least one, of the named columns, or raises `InputError`. It must be picklable."""
    storage: frozenset[str]
    """Where its rows really lie, however it was named. Empty for a view, which has none."""
    is_streamed: bool = False
    """Otherwise it is one batch, which DuckDB reads by itself."""
    has_titles: bool = False
    """Its file holds more than its rows and their header."""


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    database: str
    name: str
    identity: Name
    columns: tuple[Column, ...]
    total_rows: int
    declared: Declared
    sampled_by: str | None = None
    full_scan: FullScan | None = None

    def __repr__(self) -> str:
        return self.label

    @property
    def label(self) -> str:
        return f"{self.database}.{self.name}"

    @property
    def rows(self) -> int:
        return self.columns[0].rows if self.columns else 0

    @property
    def fraction(self) -> float:
        """The share of its rows that were read."""
        return self.rows / self.total_rows if self.rows else 1.0

    @property
    def is_sampled(self) -> bool:
        return self.rows < self.total_rows

    @property
    def bytes(self) -> int:
        return round(sum(column.bytes for column in self.columns) / self.fraction)

    def named(self, names: tuple[str, ...]) -> tuple[Column, ...]:
        """Give the columns of these names, or none if any is missing."""
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names) if by_name.keys() >= set(names) else ()

    @cached_property
    def shuffled(self) -> Ints:
        """Its rows in an order that their values decide, so that any start of it is a sample."""
        keys = combined([column.keys_at() for column in self.columns[:COLUMNS_TO_SHUFFLE_BY]])
        return np.argsort(mixed(keys), kind="stable").astype(np.int32)


class Field(NamedTuple):
    table: Table
    column: Column

    @property
    def label(self) -> str:
        return f"{self.table.label}.{self.column.name}"
