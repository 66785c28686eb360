"""Encode a driver's values as columns that compare across engines, or stream them to DuckDB."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import md5
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from numpy.typing import NDArray

from downriver.connectors.base import quoted
from downriver.infer.columns import NULL, Column, Ints, Keys, Kind, Texts, rounded, text_keys
from downriver.infer.scanning.base import RawColumn
from downriver.infer.tables import Batches
from downriver.model.errors import InputError

MAX_TEXT_LENGTH = 4_000
BYTES_A_NUMBER = 8
LISTED_VALUES = re.compile(r"\('(?:[^']|'')*+'(?:, ?'(?:[^']|'')*+')*\)")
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

RowStream = Iterator[Sequence[Any]]


def encode(raw: RawColumn) -> Column:
    if raw.values.dtype.kind == "M":
        milliseconds = raw.values.astype("datetime64[ms]").astype(np.int64)
        kind, numbers = Kind.TIME, np.where(np.isnat(raw.values), np.nan, milliseconds / 1000)
    elif raw.values.dtype.kind == "f":
        kind, numbers = Kind.NUMBER, rounded(raw.values)
    else:
        return _textual(raw)
    codes, distinct = pd.factorize(numbers)
    size = BYTES_A_NUMBER * int(np.count_nonzero(codes >= 0))
    return _column(raw, kind, codes, distinct.view(np.uint64), None, size)


def objects(cells: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(cells, dtype=object)


def _textual(raw: RawColumn) -> Column:
    cells = raw.values
    if pd.api.types.infer_dtype(cells) != "string":
        cells = objects(map(_as_text, cells))
    codes, distinct = pd.factorize(cells)
    texts = [text.strip() for text in distinct.tolist()]
    present = np.count_nonzero(codes >= 0)
    if "" in texts:
        # Oracle and CSV cannot tell an empty text from a null.
        is_filled = np.array([bool(text) for text in texts])
        codes = np.append(np.where(is_filled, is_filled.cumsum() - 1, -1), -1)[codes]
        texts = list(filter(None, texts))
    kind, keys = text_keys([(t if t.isascii() else normalize("NFKC", t)).lower() for t in texts])
    filled = codes[codes >= 0]
    lengths = np.fromiter(map(len, texts), int, len(texts))
    size = int(lengths[filled].sum()) if kind is Kind.TEXT else BYTES_A_NUMBER * len(filled)
    if lengths.max(initial=0) > MAX_TEXT_LENGTH:
        texts = [text[:MAX_TEXT_LENGTH] for text in texts]
    column = _column(raw, kind, codes, keys, Texts.of(texts), size)
    return replace(column, blanks=int(present) - len(filled)) if kind is Kind.TEXT else column


def _as_text(cell: object) -> str | None:
    if cell is None or (isinstance(cell, float | Decimal) and cell != cell):
        return None
    if isinstance(cell, bytes | memoryview):
        # MySQL gives a BIT as one byte.
        return str(cell[0]) if len(cell) == 1 else md5(cell, usedforsecurity=False).hexdigest()
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return cell.isoformat() if type(cell) is date else str(cell)


def _column(
    raw: RawColumn, kind: Kind, codes: Ints, keys: Keys, texts: Texts | None, size: int
) -> Column:
    smallest: Any = np.min_scalar_type(-len(keys) - 2)
    codes = np.append(codes, -1).astype(smallest)
    kind = kind if len(keys) else Kind.TEXT
    # An enumeration that was made from a column lists all of its values.
    type_name = LISTED_VALUES.sub("", raw.type)
    return Column(raw.name, type_name, kind, codes, np.append(keys, NULL), texts, size)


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

    def as_texts(self, cells: Sequence[Any]) -> list[str | None]:
        """Format cells as texts that DuckDB casts to the very same values."""
        present = [cell for cell in cells if cell is not None]
        if not set(map(type, present)).issubset(self.given_as) or not self._fit(present):
            raise InputError(f"the values of {self.name} are not all of one plain type")
        render: Any = methodcaller("hex") if self.duckdb_type == "BLOB" else str
        return [None if cell is None else render(cell) for cell in cells]

    def _fit(self, cells: list[Any]) -> bool:
        if Decimal in self.given_as:
            return all(_scale(cell) <= self.scale for cell in cells)
        if float in self.given_as:
            return all(type(cell) is float or abs(cell) <= MAX_WHOLE_FLOAT for cell in cells)
        return True


def streamed(
    connection: DuckDBPyConnection, columns: Sequence[StreamedColumn], total: int, rows: RowStream
) -> Batches:
    """Give the rows in batches. The first is empty, so that types are known with nothing read."""
    if total * len(columns) > MAX_STREAMED_CELLS:
        raise InputError(f"it has more than {MAX_STREAMED_CELLS:,} cells to fetch")
    casts = ", ".join(_cast(f"c{place}", column) for place, column in enumerate(columns))

    def relation(by_column: Iterable[Sequence[Any]]) -> DuckDBPyRelation:
        texts = map(StreamedColumn.as_texts, columns, by_column)
        frame = pd.DataFrame({f"c{place}": own for place, own in enumerate(texts)}, dtype=object)
        return connection.from_df(frame).select(casts)

    yield relation([()] * len(columns))
    while batch := list(islice(rows, CELLS_IN_A_BATCH // len(columns) + 1)):
        yield relation(zip(*batch, strict=True))


def _cast(name: str, column: StreamedColumn) -> str:
    text, wanted = f"{name}::VARCHAR", column.duckdb_type
    value = f"unhex({text})" if wanted == "BLOB" else f"CAST({text} AS {wanted})"
    return f"{value} AS {quoted(column.name)}"


def _scale(number: Decimal) -> int:
    exponent = number.as_tuple().exponent
    return max(-exponent, 0) if isinstance(exponent, int) else 0
