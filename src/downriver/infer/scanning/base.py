"""The contract of a source of tables, and how a large table is sampled.

A row is sampled if the MD5 of its key, as trimmed lower-case text, sorts below a bound. So a table
and its copy keep the same rows, and a smaller sample is a part of a larger one. Every engine has
MD5, so the source does the choosing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from hashlib import md5
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from downriver.infer.tables import Declared, FullScan
from downriver.model.names import Name
from downriver.model.reports import Problem

HEAD_ROWS = 5_000
MIN_VARIETY = 0.05
KEYS_TO_TRY = 3
SLACK = 2
"""Rows that share a key are kept together, so a sample may miss its size by this factor."""
Head = Sequence[Sequence[Any]]
Fetched = TypeVar("Fetched")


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
