"""Compare a derived table with its sources: by its sampled cells, and in full.

Whole tables are compared in a scratch DuckDB, in bounded memory and with nothing on disk. Rows are
compared as multisets: by their count, and by the sum of the MD5 digests of their values. Sums add
up batch by batch, so a query that works row by row needs no table in memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from downriver.infer import workers
from downriver.infer.derivation.derivation import Match, agreeing
from downriver.infer.derivation.ranking import Origin
from downriver.infer.scanning.duck import READING_FILES, text_literal
from downriver.infer.tables import Column, Field, Kind, Mask, Table
from downriver.model.errors import InputError
from downriver.model.names import quoted
from downriver.sources.tabular.locale import NULLS

MAX_MEGABYTES = 1_000
"""For all the comparisons that run at once."""
MAX_KEYS = 5_000_000
KEY_TYPES = {Kind.NUMBER: "DOUBLE", Kind.TIME: "TIMESTAMPTZ"}
MIN_SHARE_COPIED = 0.6
MIN_SIZE = 0.5


class Statement(NamedTuple):
    """A query, or one branch of a union."""

    sql: str
    reads: Mapping[Table, Sequence[str]]
    driver: Table | None
    """A table whose batches the query may be run on one by one, for the same rows in all."""


class Digest(NamedTuple):
    rows: int
    sums: tuple[int, int]
    """Of the rows' digests, in two halves."""
    by_column: list[int]
    filled: list[int]
    """How many cells of each column hold more than a blank or a word for null."""

    @classmethod
    def of(cls, batches: Iterable[DuckDBPyRelation]) -> "Digest":
        rows, high, low, *rest = map(sum, zip(*map(_totals, batches), strict=True))
        return cls(rows, (high, low), rest[::2], rest[1::2])


@contextmanager
def open_scratch() -> Iterator["Scratch"]:
    """Open a database in memory. A failure raises `InputError`, with no value in the message."""
    limit = {"memory_limit": f"{MAX_MEGABYTES / workers.running}MB"}
    try:
        with duckdb.connect(config=READING_FILES | limit) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Scratch(connection)
    except duckdb.OutOfMemoryException:
        workers.leave_to_parent()
        raise InputError(f"the comparison needs more than {MAX_MEGABYTES:,} MB of memory") from None
    except (duckdb.Error, UnicodeError) as error:
        raise InputError(f"the comparison failed with {type(error).__name__}") from None


class Scratch:
    """A database in which each table is known as `database.table`."""

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._connection = connection

    def reserved_words(self) -> frozenset[str]:
        query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        return frozenset(word for (word,) in self._connection.execute(query).fetchall())

    def types(self, table: Table, names: Sequence[str]) -> dict[str, str]:
        return dict(zip(names, map(str, next(self.batches(table, names)).types), strict=True))

    def result_types(self, statement: Statement) -> list[str]:
        for table, names in statement.reads.items():
            self._show(table, next(self.batches(table, names)))
        return list(map(str, self._connection.sql(statement.sql).types))

    def results(self, statement: Statement) -> Iterator[DuckDBPyRelation]:
        """Run a statement. Each batch must be read before the next is asked for."""
        for table, names in statement.reads.items():
            if table is not statement.driver:
                self._load(table, names)
        if (driver := statement.driver) is None:
            yield self._connection.sql(statement.sql)
            return
        for batch in self.batches(driver, statement.reads[driver]):
            self._show(driver, batch)
            yield self._connection.sql(statement.sql)

    def unmatched_rows(self, copy: Field, source: Field, *, one_to_one: bool) -> tuple[int, int]:
        """Count the rows of each whose key the other lacks, however the keys are formatted.

        Past `MAX_KEYS` the counts are scaled up from a share of the keys, the same in both.
        """
        step = (copy.table.total_rows + source.table.total_rows) // MAX_KEYS + 1
        self._connection.execute("CREATE TEMP TABLE keys (key UBIGINT, is_copy BOOLEAN)")
        for field in (copy, source):
            for batch in self.batches(field.table, [field.column.name]):
                keys = batch.select(f"{_loose_key(field.column)} AS key, {field is copy}")
                keys.filter(f"key % {step} = 0").insert_into("keys")
        surplus = "greatest({0} - {1}, 0)" if one_to_one else "if({1} = 0, {0}, 0)"
        ((extra, missing),) = self._connection.execute(f"""
            SELECT sum({surplus.format("ours", "theirs")}), sum({surplus.format("theirs", "ours")})
            FROM (
                SELECT count_if(is_copy) ours, count_if(NOT is_copy) theirs FROM keys GROUP BY key
            )
        """).fetchall()
        return (extra or 0) * step, (missing or 0) * step

    def batches(self, table: Table, names: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        try:
            if table.full_scan is None:
                raise InputError("its layout is not one that Spark reads exactly")
            yield from table.full_scan.batches(self._connection, names)
        except InputError as error:
            workers.leave_to_parent()
            raise InputError(f"{table.label} cannot be read in full, as {error}") from None

    def _load(self, table: Table, names: Sequence[str]) -> None:
        batches = self.batches(table, names)
        rows = next(batches)
        if table.full_scan and table.full_scan.is_streamed:
            stored = f"rows_{id(table)}"
            self._connection.execute(f"DROP TABLE IF EXISTS {stored}")
            rows.create(stored)
            for batch in batches:
                batch.insert_into(stored)
            rows = self._connection.table(stored)
        self._show(table, rows)

    def _show(self, table: Table, rows: DuckDBPyRelation) -> None:
        view = f"view_{id(table)}"
        rows.create_view(view)
        self._connection.execute(f"""
            CREATE SCHEMA IF NOT EXISTS {quoted(table.database)};
            CREATE OR REPLACE VIEW {quoted(table.database, table.name)} AS FROM {view}
        """)


def _totals(rows: DuckDBPyRelation) -> list[int]:
    names = [f"c{place}" for place in range(len(rows.columns))]
    texts = rows.select(", ".join(f"#{n}::VARCHAR AS {name}" for n, name in enumerate(names, 1)))
    # Each value follows its length, so that no two rows have the same text.
    cells = ", ".join(f"coalesce(strlen({name}) || ':' || {name}, '-')" for name in names)
    nulls = ", ".join(map(text_literal, sorted(NULLS)))
    halves = f"sum((digest >> 64)::UBIGINT), sum((digest & {2**64 - 1}::UHUGEINT)::UBIGINT)"
    each = ", ".join(f"sum(hash({n})), count_if(trim({n}) NOT IN ({nulls}))" for n in names)
    digests = texts.select(f"*, md5_number(concat({cells})) AS digest")
    return [total or 0 for total in digests.aggregate(f"count(*), {halves}, {each}").fetchall()[0]]


def _loose_key(column: Column) -> str:
    """Render a key's hash. An unreadable number or time fails, and passes for no other key."""
    text = "nullif(trim(#1::VARCHAR), '')"
    if column.kind is Kind.TEXT:
        return f"hash(lower({text}))"
    return f"hash(CAST({text} AS {KEY_TYPES[column.kind]}))"


@dataclass(frozen=True)
class Cells:
    """The cells of one column that a match accounts for."""

    table: Table
    match: Match
    share: float

    @property
    def field(self) -> Field:
        return Field(self.table, self.match.column)

    @property
    def source(self) -> Field:
        term = self.match.terms[0]
        return Field(term.node.table, term.column)

    @property
    def bytes(self) -> int:
        return round(self.share * self.match.column.bytes / self.table.fraction)


@dataclass(frozen=True)
class Derived:
    table: Table
    origins: Sequence[Origin]

    @cached_property
    def cells(self) -> list[Cells]:
        return [
            Cells(self.table, match, match.rate * origin.derivation.coverage)
            for origin in self.origins
            for match in origin.matches
            if match.column.distinct
        ]

    @cached_property
    def copies(self) -> list[Cells]:
        return [cells for cells in self.cells if cells.match.is_copy]

    @property
    def width(self) -> int:
        return sum(bool(column.distinct) for column in self.table.columns)

    def share(self, cells: Sequence[Cells]) -> float:
        return round(min(sum(own.share for own in cells) / self.width, 1), 4)

    @property
    def redundant_bytes(self) -> int:
        return sum(cells.bytes for cells in self.copies)

    @cached_property
    def redundant_rows(self) -> int:
        origins, share = self.origins, 0.0
        for part in [[origin] for origin in origins] if origins[0].is_union else [origins]:
            copies = [m for one in part for m in one.matches if m.is_copy and m.column.distinct]
            if len(copies) == self.width and not part[0].derivation.emptied:
                share += agreement(copies) * part[0].derivation.coverage
        return round(min(share, 1) * self.table.total_rows)

    @property
    def sources(self) -> list[Table]:
        return list(dict.fromkeys(source for origin in self.origins for source in origin.sources))

    @property
    def replicates(self) -> Table | None:
        """The table of which it holds most rows and columns, and little else."""
        source = self.origins[0].sources[0]
        own = [cells for cells in self.copies if cells.source.table is source]
        is_as_wide = len(own) >= MIN_SIZE * len(source.columns)
        is_as_large = is_as_wide and self.table.total_rows >= MIN_SIZE * source.total_rows
        is_copied = self.share(own) >= MIN_SHARE_COPIED
        return source if is_as_large and is_copied and self.origins[0].derivation.grain else None


def agreement(copies: Sequence[Match], emptied: Iterable[Mask] = ()) -> float:
    """Give the share of aligned rows that agree in all these columns, and have lost no value."""
    agrees = agreeing(copies)
    for lost in emptied:
        agrees &= ~lost[: len(agrees)]
    return int(np.count_nonzero(agrees)) / min(copies, key=lambda match: match.tried).checked
