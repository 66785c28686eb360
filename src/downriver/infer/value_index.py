"""Columns that share values, found without trying all pairs.

A column's sketch is the few of its values whose hashes are smallest (Broder, "On the resemblance
and containment of documents", 1997). One pass over the data notes which columns hold each sketched
value. A value that very many hold, such as a small number, proposes nothing: for those, the nearest
columns by range and by name stand in. So each column has a bounded number of candidates.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from downriver.infer.columns import Column, Floats, Ints, Keys, KeySet, Kind, distinct_of, mixed
from downriver.infer.tables import Field

SKETCH_SIZE = 48
MAX_HOLDERS = 150
NEIGHBOURS = 4
PAIRS_AT_ONCE = 20_000
QUERIES_AT_ONCE = 500


class Overlaps(NamedTuple):
    containment: Floats
    """The share of the first column's distinct values that the second holds."""
    correlation: Floats
    """Of how often each shared value occurs in the two. Zero where it cannot be told."""


def sketch(column: Column) -> Keys:
    hashes = mixed(column.keys[:-1])
    if len(hashes) > SKETCH_SIZE:
        hashes = np.partition(hashes, SKETCH_SIZE)[:SKETCH_SIZE]
    return distinct_of(hashes)


class ValueIndex:
    def __init__(self, fields: Sequence[Field]) -> None:
        """No column may be all null."""
        self.fields = fields
        sketches = [sketch(field.column) for field in fields]
        sketched = KeySet(np.concatenate(sketches))
        self._sketches = np.full((len(fields), SKETCH_SIZE), -1)
        self._values = len(sketched.ordered)
        cells, counts = [], []
        for number, (field, own) in enumerate(zip(fields, sketches, strict=True)):
            self._sketches[number, : len(own)] = sketched.ordered.searchsorted(own)
            hashes = mixed(field.column.keys[:-1])
            held = np.flatnonzero(sketched.holds(hashes))
            values, first = np.unique(
                sketched.ordered.searchsorted(hashes[held]), return_index=True
            )
            cells.append(number * self._values + values)
            counts.append(np.log(field.column.counts()[held[first]], dtype=np.float32))
        self._cells, self._log_counts = np.concatenate(cells), np.concatenate(counts)

    def sharing(self, queries: Ints, holders: Ints, most: int) -> set[tuple[int, int]]:
        """For each query, the holders of most of its uncommon values, the nearest in size first."""
        fields, values = np.divmod(self._cells, self._values)
        wanted = np.isin(fields, holders)
        wanted &= np.bincount(values[wanted], minlength=self._values)[values] <= MAX_HOLDERS
        held = _matrix(values[wanted], fields[wanted], (self._values, len(self.fields)))
        sizes = np.log([field.column.distinct for field in self.fields])
        pairs: set[tuple[int, int]] = set()
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            some = queries[start : start + QUERIES_AT_ONCE]
            rows, places = np.nonzero(self._sketches[some] >= 0)
            asked = _matrix(rows, self._sketches[some][rows, places], (len(some), self._values))
            shared = (asked @ held).tocoo()
            query, holder = some[shared.row], shared.col
            order = np.lexsort((holder, np.abs(sizes[query] - sizes[holder]), -shared.data, query))
            query, holder = query[order], holder[order]
            is_best = np.arange(len(query)) - np.searchsorted(query, query) < most
            pairs.update(zip(query[is_best].tolist(), holder[is_best].tolist(), strict=True))
        return pairs

    def neighbours(
        self,
        queries: Ints,
        holders: Ints,
        asks_for: Callable[[Field], Iterable[Hashable]],
        filed_under: Callable[[Field], Iterable[Hashable]],
    ) -> set[tuple[int, int]]:
        """For each query, the holders nearest in range among those filed under what it asks for."""
        files = defaultdict(list)
        for holder in holders.tolist():
            for label in filed_under(self.fields[holder]):
                files[label].append((_reach(self.fields[holder].column), holder))
        for file in files.values():
            file.sort()
        pairs: set[tuple[int, int]] = set()
        for query in queries.tolist():
            own = (_reach(self.fields[query].column), query)
            for label in asks_for(self.fields[query]):
                file = files.get(label, [])
                place = bisect_left(file, own)
                near = file[max(place - NEIGHBOURS, 0) : place + NEIGHBOURS + 1]
                pairs.update((query, holder) for _, holder in near)
        return pairs

    def overlaps(self, first: Ints, second: Ints) -> Overlaps:
        found = Overlaps(np.zeros(len(first)), np.zeros(len(first)))
        for start in range(0, len(first), PAIRS_AT_ONCE):
            some = slice(start, start + PAIRS_AT_ONCE)
            values = self._sketches[first[some]]
            ours, theirs = self._counted(first[some], values), self._counted(second[some], values)
            is_shared = ~np.isnan(theirs)
            shared = is_shared.sum(axis=1)
            found.containment[some] = shared / (values >= 0).sum(axis=1)
            x, y = (np.where(is_shared, counts, 0) for counts in (ours, theirs))
            x, y = (is_shared * (v - (v.sum(axis=1) / shared.clip(1))[:, None]) for v in (x, y))
            spread = np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
            found.correlation[some] = (x * y).sum(axis=1) / spread.clip(1e-3) * (shared > 3)
        return found

    def _counted(self, fields: Ints, values: Ints) -> Floats:
        cells = fields[:, None] * self._values + values
        places = np.searchsorted(self._cells, cells).clip(max=len(self._cells) - 1)
        is_held = (self._cells[places] == cells) & (values >= 0)
        return np.where(is_held, self._log_counts[places], np.nan)


def _matrix(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)


def _reach(column: Column) -> float:
    return column.distinct if column.kind is Kind.TEXT else column.span[1]
