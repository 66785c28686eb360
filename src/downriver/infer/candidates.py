"""Find the pairs of columns of which one may be a copy of the other, and rank them."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from downriver.infer import names
from downriver.infer.parts import first_words, periods
from downriver.infer.tables import MAX_BITS, Column, Field, Floats, Ints, KeySet, Kind, Table, mixed

MAX_FOR_A_COLUMN = 30
MAX_FOR_A_TABLE = 12
MIN_OVERLAP = 0.3
MIN_PROBABILITY = 0.02
FEW_COLUMNS = 6

Labels = Callable[[Field], Iterable[Hashable]]
MayFlow = Callable[[Table, Table], bool]
"""Whether data may flow from the first to the second."""

SKETCH_SIZE = 48
MAX_HOLDERS = 150
NEIGHBOURS = 4
PAIRS_AT_ONCE = 20_000
QUERIES_AT_ONCE = 500
WEIGHTS_FILE = files(__package__) / "rankers.json"
WEIGHTS = json.loads(WEIGHTS_FILE.read_text())


class Features(NamedTuple):
    columns: Mapping[str, Floats]
    rivals: Ints
    """Candidates with the same number exclude each other."""

    def probabilities(self, weights: Mapping[str, float]) -> Floats:
        """Apply a conditional logit (McFadden, 1974): rivals share a probability with "none".

        `benchmarks/inference_training.py` fits the weights, by maximum likelihood.
        """
        scores = sum(weight * self.columns[name] for name, weight in weights.items())
        odds = np.exp(np.clip(scores, -40, 40))
        return np.asarray(odds / (1 + np.bincount(self.rivals, odds)[self.rivals]))


class Pair(NamedTuple):
    target: Column
    source: Column
    containment: float
    probability: float


class Candidate(NamedTuple):
    """A table that may be a source of another."""

    source: Table
    pairs: list[Pair]
    """The likeliest first."""
    score: float


class ValueIndex:
    """Finds columns that share values, without trying all pairs. None may be all null.

    A column's sketch is its few values with the smallest hashes (Broder, "On the resemblance and
    containment of documents", 1997). A value that very many columns hold, such as a small number,
    proposes nothing: the nearest columns by range and by name stand in. So each column has a
    bounded number of candidates.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        sketches = [field.column.sketch(SKETCH_SIZE) for field in fields]
        sketched = KeySet(np.concatenate(sketches))
        self._sketches = np.full((len(fields), SKETCH_SIZE), -1)
        self._values = len(sketched.ordered)
        cells, counts = [], []
        for number, (field, own) in enumerate(zip(fields, sketches, strict=True)):
            self._sketches[number, : len(own)] = sketched.ordered.searchsorted(own)
            hashes = mixed(field.column.keys[:-1])
            held = np.flatnonzero(sketched.holds(hashes))
            places = sketched.ordered.searchsorted(hashes[held])
            values, first = np.unique(places, return_index=True)
            cells.append(number * self._values + values)
            counts.append(np.log(field.column.counts()[held[first]], dtype=np.float32))
        self._cells, self._log_counts = np.concatenate(cells), np.concatenate(counts)

    def sharing(self, holders: Ints, most: int) -> set[tuple[int, int]]:
        """Pair each field with the holders of most of its uncommon values."""
        fields, values = np.divmod(self._cells, self._values)
        wanted = np.isin(fields, holders)
        wanted &= np.bincount(values[wanted], minlength=self._values)[values] <= MAX_HOLDERS
        held = _matrix(values[wanted], fields[wanted], (self._values, len(self.fields)))
        sizes = np.log([field.column.distinct for field in self.fields])
        pairs: set[tuple[int, int]] = set()
        for start in range(0, len(self.fields), QUERIES_AT_ONCE):
            some = np.arange(start, min(start + QUERIES_AT_ONCE, len(self.fields)))
            rows, places = np.nonzero(self._sketches[some] >= 0)
            asked = _matrix(rows, self._sketches[some][rows, places], (len(some), self._values))
            shared = (asked @ held).tocoo()
            query, holder = some[shared.row], shared.col
            order = np.lexsort((holder, np.abs(sizes[query] - sizes[holder]), -shared.data, query))
            query, holder = query[order], holder[order]
            is_best = np.arange(len(query)) - np.searchsorted(query, query) < most
            pairs.update(zip(query[is_best].tolist(), holder[is_best].tolist(), strict=True))
        return pairs

    def neighbours(self, holders: Ints, asks_for: Labels, filed: Labels) -> set[tuple[int, int]]:
        """Pair each field with the holders nearest in range, under the labels that it asks for."""
        files = defaultdict(list)
        for holder in holders.tolist():
            for label in filed(self.fields[holder]):
                files[label].append((_reach(self.fields[holder].column), holder))
        for file in files.values():
            file.sort()
        pairs: set[tuple[int, int]] = set()
        for query, field in enumerate(self.fields):
            own = (_reach(field.column), query)
            for label in asks_for(field):
                file = files.get(label, [])
                place = bisect_left(file, own)
                near = file[max(place - NEIGHBOURS, 0) : place + NEIGHBOURS + 1]
                pairs.update((query, holder) for _, holder in near)
        return pairs

    def overlaps(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """Estimate the share of each first column's values that the second holds.

        Also give the correlation of how often each shared value occurs in the two, or zero.
        """
        containment, correlation = np.zeros((2, len(first)))
        for start in range(0, len(first), PAIRS_AT_ONCE):
            some = slice(start, start + PAIRS_AT_ONCE)
            values = self._sketches[first[some]]
            ours, theirs = self._counted(first[some], values), self._counted(second[some], values)
            is_shared = ~np.isnan(theirs)
            shared = is_shared.sum(axis=1)
            containment[some] = shared / (values >= 0).sum(axis=1)
            x, y = (np.where(is_shared, counts, 0) for counts in (ours, theirs))
            x, y = (is_shared * (v - (v.sum(axis=1) / shared.clip(1))[:, None]) for v in (x, y))
            spread = np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
            correlation[some] = (x * y).sum(axis=1) / spread.clip(1e-3) * (shared > 3)
        return containment, correlation

    def _counted(self, fields: Ints, values: Ints) -> Floats:
        cells = fields[:, None] * self._values + values
        places = np.searchsorted(self._cells, cells).clip(max=len(self._cells) - 1)
        is_held = (self._cells[places] == cells) & (values >= 0)
        return np.where(is_held, self._log_counts[places], np.nan)


def find_candidates(tables: Sequence[Table], may_flow: MayFlow) -> dict[Table, list[Candidate]]:
    """List each table's likeliest sources, best first."""
    pairs, features = copy_candidates(tables, may_flow)
    if not pairs:
        return {}
    probabilities = features.probabilities(WEIGHTS["copies"])
    grouped: dict[Table, dict[Table, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for number in np.argsort(-probabilities, kind="stable").tolist():
        if probabilities[number] < MIN_PROBABILITY:
            break
        target, source = pairs[number]
        containment = float(features.columns["containment"][number])
        pair = Pair(target.column, source.column, containment, float(probabilities[number]))
        grouped[target.table][source.table].append(pair)
    return {table: _best(table, grouped[table]) for table in tables if table in grouped}


def _best(target: Table, by_source: dict[Table, list[Pair]]) -> list[Candidate]:
    candidates = []
    for source, pairs in by_source.items():
        likeliest = {pair.target.name: pair.probability for pair in reversed(pairs)}
        candidates.append(Candidate(source, pairs, sum(likeliest.values())))
    candidates.sort(key=lambda candidate: -candidate.score)
    inside = [p for p in candidates if p.source.database == target.database]
    outside = [p for p in candidates if p.source.database != target.database]
    return outside[:MAX_FOR_A_TABLE] + inside[:MAX_FOR_A_TABLE]


def copy_candidates(
    tables: Sequence[Table], may_flow: MayFlow
) -> tuple[list[tuple[Field, Field]], Features]:
    """List pairs of a target and a source, with their features."""
    fields = [Field(table, column) for table in tables for column in _indexed(table)]
    if not fields:
        return [], Features({}, np.arange(0))
    index, holders = ValueIndex(fields), np.arange(len(fields))
    near = index.sharing(holders, MAX_FOR_A_COLUMN) | index.neighbours(holders, _labels, _labels)
    near |= {(source, target) for target, source in near}
    possible = [(t, s) for t, s in sorted(near) if _is_possible(fields[t], fields[s], may_flow)]
    target, source = np.array(possible, int).reshape(-1, 2).T
    containment, correlation = index.overlaps(target, source)
    containment = _before_sampling(containment, fields, target, source)
    reverse = _before_sampling(index.overlaps(source, target)[0], fields, source, target)
    kept = np.maximum(containment, reverse) >= MIN_OVERLAP
    target, source = target[kept], source[kept]
    features = _features(fields, target, source, containment[kept], reverse[kept])
    features["correlation"] = correlation[kept]
    pairs = [(fields[t], fields[s]) for t, s in zip(target.tolist(), source.tolist(), strict=True)]
    return pairs, Features(features, np.arange(len(pairs)))


def _indexed(table: Table) -> list[Column]:
    columns = [column for column in table.columns if column.distinct > (table.rows > 1)]
    is_narrow = len(table.columns) <= FEW_COLUMNS
    words = [part for column in columns for part in first_words(column)] if is_narrow else []
    return [*columns, *words, *(part for column in columns for part in periods(column))]


def _labels(field: Field) -> list[Hashable]:
    column = field.column
    if column.whole:
        return []
    name = names.stem(column.name) or names.subject(field.table.name)
    return [name, (column.kind, column.is_unique), (name, column.is_unique)]


def _is_possible(target: Field, source: Field, may_flow: MayFlow) -> bool:
    """Check a pair. A period is a part of a source's value, and a first word of a target's."""
    ours, theirs = target.column.whole, source.column.whole
    if (ours and (theirs or ours.kind is Kind.TIME)) or (theirs and theirs.kind is Kind.TEXT):
        return False
    return target.table is not source.table and may_flow(source.table, target.table)


def _before_sampling(held: Floats, fields: Sequence[Field], first: Ints, second: Ints) -> Floats:
    """Correct for sampling. Only samples by one key share more rows than chance gives."""
    read = np.array([field.table.fraction for field in fields])
    is_key = np.array([field.column.name == field.table.sampled_by for field in fields])
    expected = np.minimum(read[second] / np.where(is_key[first], read[first], 1), 1)
    return np.asarray(np.minimum(held / expected, 1))


def _features(
    fields: Sequence[Field], target: Ints, source: Ints, containment: Floats, reverse: Floats
) -> dict[str, Floats]:
    def of(measure: Callable[[Column], float]) -> Floats:
        return np.array([measure(field.column) for field in fields], float)

    def gap(measures: Floats) -> Floats:
        return np.abs(measures[target] - measures[source])

    pairs = [(fields[t], fields[s]) for t, s in zip(target.tolist(), source.tolist(), strict=True)]
    named = [(t.column.name, s.table.name, s.column.name) for t, s in pairs]
    name = np.array([names.column_similarity(*three) for three in named])
    tables = [(names.subject(t.table.name), names.subject(s.table.name)) for t, s in pairs]
    size = of(lambda column: np.log2(column.distinct))
    is_period = of(lambda column: column.whole is not None)[source]
    specific = np.maximum(of(lambda column: column.specificity / MAX_BITS)[target], is_period)
    uniqueness = of(lambda column: column.distinct / column.filled)
    is_whole = containment == 1
    strength = np.maximum(containment, reverse / 2) * (specific + name).clip(0.1, 1)
    return {
        "bias": np.ones(len(target)),
        "containment": containment,
        "contained": is_whole * 1.0,
        "reverse_containment": reverse,
        "same_values": is_whole * (reverse == 1) * 1.0,
        "same_many_values": containment * reverse * size[target].clip(max=12) / 12,
        "specific_values": containment * specific,
        "specific_values_held": (reverse == 1) * (1 - containment) * specific,
        "size_gap": gap(size).clip(max=8) / 8,
        "uniqueness_gap": gap(uniqueness),
        "source_uniqueness": uniqueness[source],
        "nulls_gap": gap(of(lambda column: column.filled / column.rows)),
        "name": name,
        "table_name": np.array([names.similarity(*both) for both in tables]),
        "other_columns": _support(pairs, strength),
    }


def _support(pairs: Sequence[tuple[Field, Field]], strength: Floats) -> Floats:
    """Measure how much of the rest of the target's table overlaps the source's table."""
    rows = [(id(target.table), id(source.table), target.column.name) for target, source in pairs]
    frame = pd.DataFrame(rows, columns=["target", "source", "column"]).assign(strength=strength)
    by_column = frame.groupby(["target", "source", "column"])["strength"]
    frame["share"] = by_column.transform("max") / by_column.transform("size")
    total = frame.groupby(["target", "source"])["share"].transform("sum")
    others = np.array([max(len(target.table.columns) - 1, 1) for target, _ in pairs])
    rest: Floats = (total - by_column.transform("max")).to_numpy() / others
    return np.asarray(np.sqrt(rest.clip(0, 1)))


def _matrix(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)


def _reach(column: Column) -> float:
    return column.distinct if column.kind is Kind.TEXT else column.span[1]
