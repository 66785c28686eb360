"""Values as drivers give them, into columns whose keys compare across engines."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from decimal import Decimal
from hashlib import md5
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from downriver.infer.columns import NULL, Column, Floats, Ints, Keys, Kind, Spellings
from downriver.infer.scanning.source import RawColumn
from downriver.infer.values import rounded, text_keys

LONGEST_TEXT_KEPT = 4_000
BYTES_A_NUMBER = 8
LISTED_VALUES = re.compile(r"\('(?:[^']|'')*+'(?:, ?'(?:[^']|'')*+')*\)")


def encode(raw: RawColumn) -> Column:
    values = raw.values
    if values.dtype.kind == "M":
        return _numeric(raw, Kind.TIME, _seconds(values))
    if values.dtype.kind == "f":
        return _numeric(raw, Kind.NUMBER, rounded(values))
    return _spelled(raw)


def objects(cells: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(cells, dtype=object)


def _seconds(times: NDArray[np.datetime64]) -> Floats:
    milliseconds = times.astype("datetime64[ms]").astype(np.int64)
    return np.where(np.isnat(times), np.nan, milliseconds / 1000)


def _numeric(raw: RawColumn, kind: Kind, numbers: Floats) -> Column:
    codes, distinct = pd.factorize(numbers)
    size = BYTES_A_NUMBER * int(np.count_nonzero(codes >= 0))
    return _column(raw, kind, codes, distinct.view(np.uint64), None, size)


def _spelled(raw: RawColumn) -> Column:
    cells = raw.values
    if pd.api.types.infer_dtype(cells) != "string":
        cells = objects(map(_spelling, cells))
    codes, distinct = pd.factorize(cells)
    texts = [text.strip() for text in distinct.tolist()]
    present = np.count_nonzero(codes >= 0)
    if "" in texts:
        # Oracle and CSV cannot tell an empty text from a null.
        is_filled = np.array([bool(text) for text in texts])
        codes = np.append(np.where(is_filled, is_filled.cumsum() - 1, -1), -1)[codes]
        texts = list(filter(None, texts))
    kind, keys = text_keys(list(map(_folded, texts)))
    filled = codes[codes >= 0]
    lengths = np.fromiter(map(len, texts), int, len(texts))
    size = int(lengths[filled].sum()) if kind is Kind.TEXT else BYTES_A_NUMBER * len(filled)
    if lengths.max(initial=0) > LONGEST_TEXT_KEPT:
        texts = [text[:LONGEST_TEXT_KEPT] for text in texts]
    column = _column(raw, kind, codes, keys, Spellings.of(texts), size)
    return replace(column, blanks=int(present) - len(filled)) if kind is Kind.TEXT else column


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else normalize("NFKC", text).lower()


def _spelling(cell: object) -> str | None:
    if cell is None or (isinstance(cell, float | Decimal) and cell != cell):
        return None
    if isinstance(cell, bytes | memoryview):
        # MySQL gives a BIT as one byte.
        return str(cell[0]) if len(cell) == 1 else md5(cell, usedforsecurity=False).hexdigest()
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return cell.isoformat() if type(cell) is date else str(cell)


def _column(
    raw: RawColumn, kind: Kind, codes: Ints, keys: Keys, spellings: Spellings | None, size: int
) -> Column:
    smallest: Any = np.min_scalar_type(-len(keys) - 2)
    codes = np.append(codes, -1).astype(smallest)
    kind = kind if len(keys) else Kind.TEXT
    # An enumeration that was made from a column lists all of its values.
    type_name = LISTED_VALUES.sub("", raw.type)
    return Column(raw.name, type_name, kind, codes, np.append(keys, NULL), spellings, size)
