"""Find how two versions of a table differ, by aggregating hashes of their values in the database.

One scan of each shows whether they differ. If they do, rows are paired by a key, or else by all
their values. Between two connections, only the hashes of the buckets that differ are fetched.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from downriver.connectors.hashing import Row, Session
from downriver.model.verification import Difference, DifferingRow

FLOAT = re.compile(r"(float|double|real)[\w ]*(\([\d, ]+\))?[\w ]*", re.IGNORECASE)
SINGLE_PRECISION = {"duckdb": "float", "mysql": "float", "postgres": "real"}
# Summing in another order moves a double's last three digits or so, and a single's last one.
DOUBLE_TOLERANCE, SINGLE_TOLERANCE = 1e-10, 1e-6
# What cancels to nothing leaves noise in proportion to the other values.
NOISE_NEAR_ZERO, MAX_NOISE_NEAR_ZERO = 1e-13, 1e-9
NAMED_LIKE_A_KEY = re.compile(r"(?:^|_)(?:id|key|sk|pk|uuid)$", re.IGNORECASE)
SUMMED_BELOW = 2**32
BUCKETS = 16_384
MAX_KEYS_TRIED = 8
MAX_FETCHED_HASHES = 5_000_000
# A query has up to three outputs for each column, and PostgreSQL allows 1,664.
MAX_COLUMNS_AT_ONCE = 300

Key = tuple[str, ...]
Query = Callable[[str], list[Row]]


class Table(NamedTuple):
    session: Session
    name: str
    """As SQL has it."""
    columns: Mapping[str, str]
    """With their types."""


class Summary(NamedTuple):
    rows: int
    checksum: int
    checksums: dict[str, int]
    largest: dict[str, float]
    """For each column of floats."""


def compare(
    before: Table,
    after: Table,
    keys: Sequence[Sequence[str]] = (),
    set_aside: Collection[str] = (),
    show_rows: int = 0,
) -> Difference:
    """Compare all but the columns `set_aside`, by the first of `keys` that proves to be one."""
    was, now = ({name.lower(): name for name in table.columns} for table in (before, after))
    shared = [name for name in now if name in was]
    types = {name: (before.columns[was[name]], after.columns[now[name]]) for name in shared}
    compared = [name for name in shared if name not in set_aside]
    floats = [name for name in compared if all(map(FLOAT.fullmatch, types[name]))]
    old, new = (_Side(table, compared, floats) for table in (before, after))
    found = _compare_rows(old, new, [tuple(map(str.lower, key)) for key in keys], show_rows)
    return replace(
        found,
        key=tuple(now[name] for name in found.key),
        changed_columns={now[name]: count for name, count in found.changed_columns.items()},
        added_columns=tuple(now[name] for name in now if name not in was),
        dropped_columns=tuple(was[name] for name in was if name not in now),
        retyped_columns={
            now[n]: pair for n, pair in types.items() if pair[0] != pair[1] and all(pair)
        },
        is_reordered=shared != [name for name in was if name in now],
        set_aside=tuple(now[name] for name in shared if name in set_aside),
    )


class _Side:
    """One version's queries. Columns go by their names in lower case."""

    def __init__(self, table: Table, columns: Sequence[str], floats: Collection[str]) -> None:
        self.table, self.session, self.columns = table, table.session, columns
        self._exact = {name.lower(): name for name in table.columns}
        self.hashes = {name: f"hash_{at}" for at, name in enumerate(columns)}
        self.floats = {name: f"finite_{at}" for at, name in enumerate(floats)}
        self.others = tuple(name for name in columns if name not in floats)
        self._outputs = [
            f"{self.session.hash(self._text(n))} AS {h}" for n, h in self.hashes.items()
        ]
        for name, alias in self.floats.items():
            value = self._column(name)
            self._outputs.append(f"CASE WHEN ABS({value}) < 1e308 THEN {value} END AS {alias}")

    def tolerance(self, name: str) -> float:
        type_ = self.table.columns[self._exact[name]].lower()
        is_single = type_ == SINGLE_PRECISION.get(self.session.dialect)
        return SINGLE_TOLERANCE if is_single else DOUBLE_TOLERANCE

    def hash_of(self, columns: Sequence[str]) -> str:
        return self.session.combined([self.hashes[name] for name in columns])

    def query(self, outputs: Sequence[str], rest: str = "", inner: Sequence[str] = ()) -> str:
        """Write a query of the table's hashes, its finite floats, and any `inner` outputs."""
        hashed = (
            f"SELECT {', '.join([*self._outputs, *inner]) or '1 AS one'} FROM {self.table.name}"
        )
        return f"SELECT {', '.join(outputs)} FROM ({hashed}) hashes {rest}"

    def select(
        self, outputs: Sequence[str], rest: str = "", inner: Sequence[str] = ()
    ) -> list[Row]:
        return self.session.rows(self.query(outputs, rest, inner))

    def summary(self) -> Summary:
        sums = [self._sum(self.hash_of(self.columns)), *map(self._sum, self.hashes.values())]
        outputs = ["COUNT(*)", *sums, *(f"MAX(ABS({value}))" for value in self.floats.values())]
        chunks = _chunks(outputs, 3 * MAX_COLUMNS_AT_ONCE)
        rows, whole, *rest = (value or 0 for chunk in chunks for value in self.select(chunk)[0])
        largest = dict(zip(self.floats, rest[len(self.columns) :], strict=True))
        return Summary(rows, whole, dict(zip(self.columns, rest, strict=False)), largest)

    def unique(self, keys: Sequence[Key]) -> list[Key]:
        repeats = [f"COUNT(*) - COUNT(DISTINCT {self.hash_of(key)})" for key in keys]
        counts = self.select(repeats)[0] if keys else ()
        return [key for key, count in zip(keys, counts, strict=True) if not count]

    def buckets(self, key: Key) -> set[Row]:
        """Give each bucket's number, count and checksum."""
        bucket = self.session.remainder(self.hash_of(key), BUCKETS)
        outputs = [bucket, "COUNT(*)", self._sum(self.hash_of(self.columns))]
        return set(self.select(outputs, "GROUP BY 1" if key else ""))

    def hashed(self, side: int, key: Key, is_unique: bool, columns: Sequence[str]) -> list[str]:
        """List the outputs by which rows are paired: `k` and `n` tell a row from all others."""
        number = "0"
        if not is_unique:
            order = ", ".join([*self.floats.values(), self.hash_of(self.columns)])
            group = f"PARTITION BY {self.hash_of(key)}" if key else ""
            number = (
                f"ROW_NUMBER() OVER ({group} ORDER BY {order})"
                if self.columns
                else "ROW_NUMBER() OVER ()"
            )
        return [
            f"{side} AS side",
            f"{self.hash_of(key)} AS k",
            f"{number} AS n",
            f"{self.hash_of(self.others)} AS r",
            *(f"{self.hashes[name]} AS h{at}" for at, name in enumerate(columns)),
            *(f"{self.floats[n]} AS f{at}" for at, n in enumerate(columns) if n in self.floats),
        ]

    def shown(self, key: Key, hashes: Sequence[int]) -> dict[int, dict[str, str | None]]:
        """Fetch a row for each of these hashes of a key."""
        if not hashes:
            return {}
        texts = (self.session.text(self._column(name), self._type(name)) for name in self._exact)
        values = {f"text_{at}": f"{text} AS text_{at}" for at, text in enumerate(texts)}
        where = f"WHERE {self.hash_of(key)} IN ({', '.join(map(str, hashes))})"
        return {
            found: {
                n: None if v is None else str(v)
                for n, v in zip(self.table.columns, row, strict=False)
            }
            for found, *row in self.select([self.hash_of(key), *values], where, [*values.values()])
        }

    def _column(self, name: str) -> str:
        return self.session.name(self._exact[name])

    def _type(self, name: str) -> str:
        return self.table.columns[self._exact[name]]

    def _text(self, name: str) -> str:
        column = self._column(name)
        text = self.session.text(column, self._type(name))
        if name not in self.floats:
            return text
        rounded = self.session.engine.rounded.format(column)
        finite = f"WHEN ABS({column}) < 1e308 THEN {rounded}"
        return f"CASE WHEN {column} = 0 THEN '0' {finite} ELSE {text} END"

    def _sum(self, hash_: str) -> str:
        return f"SUM({self.session.remainder(hash_, SUMMED_BELOW)})"


def _compare_rows(old: _Side, new: _Side, keys: Sequence[Key], show_rows: int) -> Difference:
    was, now = old.summary(), new.summary()
    found = Difference(was.rows, now.rows)
    if (was.rows, was.checksum) == (now.rows, now.checksum):
        return found
    suspects = [name for name in new.columns if was.checksums[name] != now.checksums[name]]
    if was.rows == now.rows == 1:
        return _count(_Pairing(old, new, (), was.largest, ()), was, now, suspects, show_rows)
    for key in (_find_key(old, new, keys, suspects), ()):
        pairing = _Pairing(old, new, key, was.largest, key or new.others)
        found = _count(pairing, was, now, suspects, show_rows)
        # A key that pairs no rows has itself been changed.
        if not key or not 0 < now.rows == found.added == found.lost:
            break
    return found


def _count(
    pairing: "_Pairing", was: Summary, now: Summary, suspects: Sequence[str], show_rows: int
) -> Difference:
    if not pairing.is_within_limit():
        unknown = dict.fromkeys(suspects if was.rows == now.rows else ())
        return Difference(was.rows, now.rows, None, None, None, (), unknown)
    counts: dict[str, int | None] = {}
    rows: list[DifferingRow] = []
    added = lost = changed = 0
    for columns in _chunks(list(now.checksums), MAX_COLUMNS_AT_ONCE) or [()]:
        with pairing.rows(columns) as (query, source):
            pairs = pairing.pairs(source, columns)
            sums = ["added", "lost", "changed", *(f"d{at}" for at in range(len(columns)))]
            totals = query(f"SELECT {', '.join(f'SUM({s})' for s in sums)} FROM {pairs}")[0]
            added, lost, changed_here, *by_column = (int(total or 0) for total in totals)
            changed = max(changed, changed_here)
            paired = Counter(dict(zip(columns, by_column, strict=True)))
            if added and lost and not pairing.key:
                paired |= _replaced_values(query, source, columns, suspects)
            counts |= +paired
            if show_rows and not rows:
                rows = pairing.sample(query, pairs, show_rows)
    return Difference(
        was.rows, now.rows, added, lost, changed, pairing.key, counts, rows=tuple(rows)
    )


def _find_key(old: _Side, new: _Side, declared: Sequence[Key], suspects: Collection[str]) -> Key:
    """Find columns that are unique in both versions. Best are those that did not change."""
    steady = tuple(name for name in new.others if name not in suspects)
    likely_first = sorted(new.others, key=lambda name: not NAMED_LIKE_A_KEY.search(name))
    usable = [key for key in declared if set(key) <= set(new.others)]
    singles = sorted(((name,) for name in likely_first), key=lambda key: key[0] not in steady)
    keys = dict.fromkeys(filter(None, [*usable, *singles[:MAX_KEYS_TRIED], steady]))
    ranked = sorted(keys, key=lambda key: not set(key) <= set(steady))
    return next(iter(new.unique(old.unique(ranked))), ())


class _Pairing:
    """Pairs the rows that are alike `by` some columns: in order, unless those are a key."""

    def __init__(
        self, old: _Side, new: _Side, key: Key, largest: Mapping[str, float], by: Key
    ) -> None:
        self.key = key
        self._sides, self._by, self._largest = (old, new), by, largest
        self._buckets: set[Row] | None = None
        if old.session is not new.session:
            self._buckets = old.buckets(self._by) ^ new.buckets(self._by)

    def is_within_limit(self) -> bool:
        rows = sum(count for _, count, _ in self._buckets or ())
        return rows * (len(self._sides[0].columns) + 4) <= MAX_FETCHED_HASHES

    @contextmanager
    def rows(self, columns: Sequence[str]) -> Iterator[tuple[Query, str]]:
        """Give the hashed rows of both versions: a way to query them, and what to select from."""
        outputs = [
            s.hashed(n, self._by, bool(self.key), columns) for n, s in enumerate(self._sides)
        ]
        sides = list(zip(self._sides, outputs, strict=True))
        if self._buckets is None:
            selects = (side.query(own) for side, own in sides)
            yield self._sides[0].session.rows, f"({' UNION ALL '.join(selects)}) hashed"
            return
        numbers = ", ".join({str(int(number)) for number, _, _ in self._buckets})
        names = [output.rpartition(" AS ")[2] for output in outputs[0]]
        with closing(sqlite3.connect(":memory:")) as local:
            local.execute(f"CREATE TABLE hashed ({', '.join(names)})")
            for side, own in sides:
                bucket = side.session.remainder(side.hash_of(self._by), BUCKETS)
                fetched = side.select(own, f"WHERE {bucket} IN ({numbers})")
                local.executemany(
                    f"INSERT INTO hashed VALUES ({', '.join('?' * len(names))})", fetched
                )
            yield lambda sql: local.execute(sql).fetchall(), "hashed"

    def pairs(self, source: str, columns: Sequence[str]) -> str:
        """Make a subquery that flags each pair: `added`, `lost`, `changed`, and each column."""
        tests = [self._differs(name, at) for at, name in enumerate(columns)]
        of_floats = [t for n, t in zip(columns, tests, strict=True) if n in self._largest]
        flags = {
            "added": "MIN(side) = 1",
            "lost": "MAX(side) = 0",
            "changed": " OR ".join(["MIN(r) <> MAX(r)", *of_floats]),
        } | {f"d{at}": test for at, test in enumerate(tests)}
        outputs = ", ".join(
            f"CASE WHEN {test} THEN 1 ELSE 0 END AS {n}" for n, test in flags.items()
        )
        return f"(SELECT k, {outputs} FROM {source} GROUP BY k, n) pairs"

    def sample(self, query: Query, pairs: str, most: int) -> list[DifferingRow]:
        differing = "WHERE added + lost + changed > 0 ORDER BY changed DESC, k"
        found = query(f"SELECT k, added, lost FROM {pairs} {differing} LIMIT {most}")
        was, now = (side.shown(self._by, [row[0] for row in found]) for side in self._sides)
        return [
            DifferingRow(None if added else was.get(k), None if lost else now.get(k))
            for k, added, lost in found
        ]

    def _differs(self, name: str, at: int) -> str:
        test = f"MIN(h{at}) <> MAX(h{at})"
        if name not in self._largest:
            return test
        near_zero = min(MAX_NOISE_NEAR_ZERO, NOISE_NEAR_ZERO * self._largest[name])
        tolerance = max(side.tolerance(name) for side in self._sides)
        allowed = f"{near_zero:e} + {tolerance:e} * MAX(ABS(f{at}))"
        return f"({test} AND (COUNT(f{at}) < 2 OR MAX(f{at}) - MIN(f{at}) > {allowed}))"


def _replaced_values(
    query: Query, source: str, columns: Sequence[str], suspects: Collection[str]
) -> Counter[str]:
    """Count the values of each column that gave way to others, whatever their rows."""
    places = [at for at, name in enumerate(columns) if name in suspects]
    if not places:
        return Counter()
    numbers = " UNION ALL ".join(f"SELECT {at} AS c" for at in places)
    value = f"CASE c {' '.join(f'WHEN {at} THEN h{at}' for at in places)} END"
    values = f"{source} CROSS JOIN ({numbers}) numbers"
    balances = f"SELECT c, {value} AS h, SUM(2 * side - 1) AS d FROM {values} GROUP BY 1, 2"
    found = query(f"SELECT c, SUM(ABS(d)) - ABS(SUM(d)) FROM ({balances}) balances GROUP BY c")
    return Counter({columns[at]: int(twice) // 2 for at, twice in found})


def _chunks(items: Sequence[str], size: int) -> list[Sequence[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
