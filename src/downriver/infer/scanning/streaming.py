"""Rows as a driver gives them, handed to DuckDB a batch at a time with their values unchanged."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple
from uuid import UUID

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from downriver.model.errors import InputError
from downriver.sources.databases.snapshots import quoted

CELLS_IN_A_BATCH = 200_000
MAX_STREAMED_CELLS = 200_000_000
MAX_DECIMAL_DIGITS = 38
MAX_WHOLE_FLOAT = 2**53
TYPES: dict[type, str] = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    bytes: "BLOB",
    date: "DATE",
    datetime: "TIMESTAMP",
    time: "TIME",
    UUID: "UUID",
}


class StreamedColumn(NamedTuple):
    name: str
    duckdb_type: str
    given_as: tuple[type, ...] = (str,)
    scale: int = 0

    @classmethod
    def like(cls, name: str, sample: Iterable[object]) -> "StreamedColumn":
        """Choose the type that holds a sample's values. Any later value is checked against it."""
        values: list[Any] = [value for value in sample if value is not None]
        kinds = set(map(type, values))
        if kinds == {Decimal}:
            scale = min(max(map(_scale, values)), MAX_DECIMAL_DIGITS)
            return cls(name, f"DECIMAL({MAX_DECIMAL_DIGITS}, {scale})", (Decimal,), scale)
        if float in kinds:
            return cls(name, "DOUBLE", (float, int))
        if kinds in ({datetime}, {time}) and values[0].tzinfo:
            return cls(name, f"{TYPES[kinds.pop()]}TZ", (type(values[0]),))
        if len(kinds) == 1 and (kind := kinds.pop()) in (*TYPES, timedelta):
            return cls(name, TYPES.get(kind, "VARCHAR"), (kind,))
        return cls(name, "VARCHAR")

    def spelled(self, cells: Sequence[Any]) -> list[str | None]:
        """Texts that DuckDB casts to the very same values."""
        present = [cell for cell in cells if cell is not None]
        if not set(map(type, present)).issubset(self.given_as) or not self._fit(present):
            raise InputError(f"the values of {self.name} are not all of one plain type")
        spell: Any = methodcaller("hex") if self.duckdb_type == "BLOB" else str
        return [None if cell is None else spell(cell) for cell in cells]

    def _fit(self, cells: list[Any]) -> bool:
        if Decimal in self.given_as:
            return all(_scale(cell) <= self.scale for cell in cells)
        if float in self.given_as:
            return all(type(cell) is float or abs(cell) <= MAX_WHOLE_FLOAT for cell in cells)
        return True


def streamed(
    connection: DuckDBPyConnection,
    columns: Sequence[StreamedColumn],
    total: int,
    rows: Iterator[Sequence[Any]],
) -> Iterator[DuckDBPyRelation]:
    """Give the rows in batches. The first is empty, so that types are known with nothing read."""
    if total * len(columns) > MAX_STREAMED_CELLS:
        raise InputError(f"it has more than {MAX_STREAMED_CELLS:,} cells to fetch")
    casts = ", ".join(_cast(f"c{place}", column) for place, column in enumerate(columns))

    def relation(by_column: Iterable[Sequence[Any]]) -> DuckDBPyRelation:
        texts = map(StreamedColumn.spelled, columns, by_column)
        frame = pd.DataFrame({f"c{place}": own for place, own in enumerate(texts)}, dtype=object)
        return connection.from_df(frame).select(casts)

    yield relation([()] * len(columns))
    while batch := list(islice(rows, CELLS_IN_A_BATCH // len(columns) + 1)):
        yield relation(zip(*batch, strict=True))


def _cast(text: str, column: StreamedColumn) -> str:
    text += "::VARCHAR"
    value = (
        f"unhex({text})"
        if column.duckdb_type == "BLOB"
        else f"CAST({text} AS {column.duckdb_type})"
    )
    return f"{value} AS {quoted(column.name)}"


def _scale(number: Decimal) -> int:
    exponent = number.as_tuple().exponent
    return max(-exponent, 0) if isinstance(exponent, int) else 0
