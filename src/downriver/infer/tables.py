"""Tables and columns in memory, whose values compare equal whichever engine and type they came in.

Each distinct value has a 64-bit key. That of a number, or of a time as seconds since 1970, is the
float's own bits. That of a text is a hash of it, trimmed and in lower case.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from numpy.typing import NDArray

from downriver.model.names import Name
from downriver.model.times import in_utc

Keys = NDArray[np.uint64]
Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

NULL = np.array(np.nan).view(np.uint64)[()]
NO_ROW = -1
SECONDS_A_DAY = 86_400
MAX_DECIMALS = 9
VALUES_SAMPLED = 200
MIN_VALUES_TO_TAPER = 20
MAX_BITS = 12
SIGNIFICANT_DIGITS = 13
# A float tells whole numbers apart only up to 15 digits, and 12e34 is more often a code.
NUMBER = re.compile(r"[+-]?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:e[+-]\d\d?)?", re.ASCII)
TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[ t]\d\d:\d\d[\d:.]*(?: ?(?:z|[+-][\d:]{2,5}))?)?", re.ASCII)
TRUTHS = {"true": 1.0, "false": 0.0}
STARTS = frozenset("0123456789+-.")
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
SPARE_BITS = 4

COLUMNS_TO_SHUFFLE_BY = 6

Batches = Iterator[DuckDBPyRelation]


class Kind(Enum):
    NUMBER = "number"
    TIME = "time"
    TEXT = "text"


@dataclass(frozen=True, eq=False)
class Texts:
    """Many texts in one string, which takes a fraction of the memory of a list."""

    joined: str
    bounds: Ints

    @classmethod
    def of(cls, texts: list[str]) -> "Texts":
        bounds = np.cumsum([0, *map(len, texts)])
        return cls("".join(texts), bounds.astype(np.int32 if bounds[-1] < 2**31 else np.int64))

    def at(self, codes: Ints) -> list[str]:
        starts, ends = self.bounds[codes].tolist(), self.bounds[codes + 1].tolist()
        return [self.joined[start:end] for start, end in zip(starts, ends, strict=True)]


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    """A dictionary-encoded column. `codes` and `keys` end in a null, which `NO_ROW` reads."""

    name: str
    type: str
    kind: Kind
    codes: Ints
    """Each row's place in `keys`."""
    keys: Keys
    texts: Texts | None
    bytes: int
    blanks: int = 0
    """How many of its nulls are empty texts, which a key may hold."""
    whole: "Column | None" = None
    """The table's own column, if this is only a part of each of its values, such as the year."""

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def rows(self) -> int:
        return len(self.codes) - 1

    @cached_property
    def distinct(self) -> int:
        return len(self.keys) - 1

    @cached_property
    def filled(self) -> int:
        return int(np.count_nonzero(self.codes >= 0))

    @property
    def is_unique(self) -> bool:
        return self.distinct > 0 and self.distinct + min(self.blanks, 1) == self.rows

    @property
    def values(self) -> Floats:
        """The distinct numbers or times."""
        return self.keys[:-1].view(np.float64)

    @cached_property
    def span(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    @cached_property
    def is_whole(self) -> bool:
        return self.kind is Kind.NUMBER and self.decimals == 0

    @property
    def counts_up(self) -> bool:
        """Whether it is an id without gaps, such as any table may generate for itself."""
        return self.is_unique and self.is_whole and self.specificity == 0

    @cached_property
    def is_date(self) -> bool:
        return self.kind is Kind.TIME and not (self.values % SECONDS_A_DAY).any()

    @cached_property
    def decimals(self) -> int:
        some = self.values[:: max(1, self.distinct // VALUES_SAMPLED)]
        exact = (d for d in range(MAX_DECIMALS) if (some.round(d) == some).all())
        return next(exact, MAX_DECIMALS)

    @cached_property
    def width(self) -> float:
        """The mean size of a value, in bytes."""
        return self.bytes / max(self.filled, 1)

    @cached_property
    def specificity(self) -> float:
        """About how many bits it takes to guess a value: none for an id that counts up."""
        if self.kind is Kind.TEXT:
            return min(self.width, MAX_BITS)
        low, high = self.span
        is_time = self.kind is Kind.TIME
        step = SECONDS_A_DAY if self.is_date else 1 if is_time else 10**-self.decimals
        sparseness = math.log2(((high - low) / step + 1) / self.distinct)
        return min(max(sparseness, 0) + 3 * is_time, MAX_BITS)

    @cached_property
    def tapers(self) -> bool:
        """Whether it thins out towards both ends of its range, as scores and ages do."""
        if not self.is_whole or self.distinct < MIN_VALUES_TO_TAPER:
            return False
        low, high = self.span
        fifths = np.minimum((self.values - low) / (high - low) * 5, 4).astype(int)
        first, *middle, last = np.bincount(fifths, self.frequencies[:-1]).tolist()
        return bool(max(first, last) < min(middle) and first + last < sum(middle) / 4)

    @cached_property
    def frequencies(self) -> NDArray[np.float32]:
        """The share of the rows that hold each of `keys`."""
        return (self.counts() / self.rows).astype(np.float32)

    def counts(self) -> Ints:
        counts = np.bincount(np.add(self.codes[:-1], 1, dtype=int), minlength=len(self.keys))
        return np.append(counts[1:], counts[0])

    def sketch(self, size: int) -> Keys:
        """Give the smallest hashes of its values."""
        hashes = mixed(self.keys[:-1])
        return distinct_of(np.partition(hashes, size)[:size] if len(hashes) > size else hashes)

    def keys_at(self, rows: Ints | slice = slice(-1)) -> Keys:
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)
        return self.keys.take(codes)

    def numbers_at(self, rows: Ints) -> Floats:
        return self.keys_at(rows).view(np.float64)

    def texts_at(self, rows: Ints) -> list[str]:
        """Give the values as a cast to text would. A null is empty."""
        if self.texts:
            return self.texts.at(self.codes[rows].astype(int))
        numbers = self.numbers_at(rows)
        if self.kind is Kind.NUMBER:
            return ["" if n != n else f"{n:.15g}" for n in numbers.tolist()]
        times = np.datetime_as_string(as_times(numbers), unit="D" if self.is_date else "s")
        return ["" if time == "NaT" else time.replace("T", " ") for time in times.tolist()]


def as_times(seconds: Floats) -> NDArray[np.datetime64]:
    return np.floor(seconds).astype("datetime64[s]")


def mixed(keys: Keys) -> Keys:
    """Scramble keys, with the finaliser of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def combined(parts: list[Keys]) -> Keys:
    """Make one key for each row of several columns."""
    keys = parts[0]
    for part in parts[1:]:
        keys = mixed(keys + np.uint64(1)) ^ part
    return keys


def rounded(numbers: Floats) -> Floats:
    """Drop the last digits, in which a decimal and a float of the same amount differ."""
    numbers = np.where(np.isfinite(numbers), numbers, np.nan) + 0.0
    broken = np.flatnonzero((numbers != np.floor(numbers)) & (np.abs(numbers) > 1e-9))
    some = numbers[broken]
    scale = 10.0 ** (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(some))).clip(max=10))
    numbers[broken] = np.round(some * scale) / scale
    return numbers


def text_keys(folded: Sequence[str]) -> tuple[Kind, Keys]:
    """Make keys for texts. One that holds a number or a time has that value's key."""
    keys = pd.util.hash_array(np.fromiter(folded, object, len(folded)), categorize=False)
    numbers: dict[int, float] = {}
    times: dict[int, float] = {}
    for place, text in enumerate(folded):
        if text[0] not in STARTS:
            if text in TRUTHS:
                numbers[place] = TRUTHS[text]
        elif NUMBER.fullmatch(text):
            numbers[place] = float(text)
        elif TIME.fullmatch(text) and (seconds := _seconds(text)) is not None:
            times[place] = seconds
    keys[list(numbers)] = rounded(np.array(list(numbers.values()), float)).view(np.uint64)
    keys[list(times)] = np.array(list(times.values()), float).view(np.uint64)
    if folded and len(folded) in (len(numbers), len(times)):
        return Kind.NUMBER if numbers else Kind.TIME, keys
    return Kind.TEXT, keys


def _seconds(text: str) -> float | None:
    try:
        moment = in_utc(datetime.fromisoformat(text.upper()))
    except (ValueError, OverflowError):
        return None
    whole = int(moment.replace(microsecond=0).timestamp())
    return (whole * 1000 + moment.microsecond // 1000) / 1000


def share(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)


def run_starts(values: NDArray[Any]) -> Ints:
    """Find the places at which a run of equal values begins."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def distinct_of(values: NDArray[Any]) -> NDArray[Any]:
    """Sort and deduplicate. On small arrays this is several times as fast as `np.unique`."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


class KeySet:
    """A set of keys, with a one-hash Bloom filter that rules out most others at once."""

    def __init__(self, keys: Keys) -> None:
        self.ordered = distinct_of(keys)
        bits = len(self.ordered).bit_length() + SPARE_BITS
        self._shift = np.uint64(64 - bits)
        self._marks = np.zeros(1 << bits, bool)
        self._marks[self._hashes(self.ordered)] = True

    def holds(self, keys: Keys) -> Mask:
        found: Mask = self._marks.take(self._hashes(keys))
        likely = keys[found]
        found[found] = self.ordered.take(self.ordered.searchsorted(likely), mode="clip") == likely
        return found

    def _hashes(self, keys: Keys) -> Ints:
        return ((keys * GOLDEN_RATIO) >> self._shift).view(np.int64)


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
