"""What all sources of tables share: sampling, encoding values, and streaming rows to DuckDB.

A row is sampled if the MD5 of its key, as trimmed lower-case text, sorts below a bound. So a table
and its copy keep the same rows, and a smaller sample is a part of a larger one. Every engine has
MD5, so the source does the choosing.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import md5
from itertools import islice
from operator import methodcaller
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from numpy.typing import NDArray

from downriver.infer.tables import (
    NULL,
    Batches,
    Column,
    Declared,
    FullScan,
    Ints,
    Keys,
    Kind,
    Texts,
    rounded,
    text_keys,
)
from downriver.model.errors import InputError
from downriver.model.names import Name, quoted
from downriver.model.reports import Problem

HEAD_ROWS = 5_000
MIN_VARIETY = 0.05
KEYS_TO_TRY = 3
SLACK = 2
"""Rows that share a key are kept together, so a sample may miss its size by this factor."""
Head = Sequence[Sequence[Any]]
Fetched = TypeVar("Fetched")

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


class RawColumn(NamedTuple):
    name: str
    type: str
    values: NDArray[Any]
    """Floats, times, or whatever objects a driver gives."""


class Rows(NamedTuple):
    columns: Sequence[RawColumn]
    total: int
    sampled_by: str | None = None
    declared: Declared = Declared()
    problems: Sequence[Problem] = ()
    notices: Sequence[Problem] = ()
    full_scan: FullScan | None = None


class Listed(NamedTuple):
    name: str
    identity: Name
    read: Callable[[int], Rows]
    """Gives about that many rows at most. Raises `InputError` with the cause."""
    is_view: bool = False


def file_id(path: str | PurePath) -> str:
    """Identify a file, whichever path or link leads to it."""
    try:
        status = Path(path).stat()
    except OSError:
        return str(path)
    return f"file {status.st_dev}:{status.st_ino}" if status.st_ino else str(Path(path).resolve())


class Cut(NamedTuple):
    """The first `most` rows; given a key's `place`, of those whose digest is `below` a bound."""

    most: int
    place: int | None = None
    below: str = ""

    def of(self, rows: Iterable[Sequence[Any]]) -> list[Sequence[Any]]:
        """Choose the rows here, for a source that cannot hash."""
        if self.place is not None:
            rows = (row for row in rows if digest(row[self.place]) < self.below)
        return list(islice(rows, self.most))


def draw(
    total: int,
    limit: int,
    head: Callable[[], Head],
    fetch: Callable[[Cut], Fetched],
    count: Callable[[Fetched], int],
    preferred: int | None = None,
) -> tuple[Fetched, int | None]:
    """Sample about `limit` rows. Also give the place of the key that chose them, if one did.

    A column may vary in the first rows and still have too few values to share out a large table.
    """
    for place in islice(_keys(head(), preferred), KEYS_TO_TRY) if total > limit else ():
        cut = Cut(limit * SLACK, place, f"{limit * 16**8 // total:08x}")
        rows = fetch(cut)
        if limit / SLACK <= count(rows) < cut.most:
            return rows, place
    return fetch(Cut(limit)), None


def _keys(head: Head, preferred: int | None) -> Iterator[int]:
    """Find the places of the columns that look like ids in the table's first rows."""
    columns = list(zip(*head, strict=True))
    for place in sorted(range(len(columns)), key=lambda place: place != preferred):
        values = columns[place]
        is_id = place == preferred or all(_has_one_text_form(value) for value in values)
        if is_id and len(set(map(str, values))) > MIN_VARIETY * len(values):
            yield place


def _has_one_text_form(value: object) -> bool:
    """Check that every engine prints it alike. Oracle's and Snowflake's ids are decimals."""
    if isinstance(value, Decimal):
        return value.as_tuple().exponent == 0
    return type(value).__name__ in ("int", "str", "UUID")


def digest(key: object) -> str:
    text = str(key).strip(" ").lower()
    return md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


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

    def cast(self, text: str) -> str:
        wanted = self.duckdb_type
        value = f"unhex({text})" if wanted == "BLOB" else f"CAST({text} AS {wanted})"
        return f"{value} AS {quoted(self.name)}"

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
    casts = ", ".join(column.cast(f"c{place}::VARCHAR") for place, column in enumerate(columns))

    def relation(by_column: Iterable[Sequence[Any]]) -> DuckDBPyRelation:
        texts = map(StreamedColumn.as_texts, columns, by_column)
        frame = pd.DataFrame({f"c{place}": own for place, own in enumerate(texts)}, dtype=object)
        return connection.from_df(frame).select(casts)

    yield relation([()] * len(columns))
    while batch := list(islice(rows, CELLS_IN_A_BATCH // len(columns) + 1)):
        yield relation(zip(*batch, strict=True))


def _scale(number: Decimal) -> int:
    exponent = number.as_tuple().exponent
    return max(-exponent, 0) if isinstance(exponent, int) else 0
