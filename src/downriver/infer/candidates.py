"""Pairs of columns of which one may be a copy of the other, grouped by their tables."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from downriver.infer import names
from downriver.infer.columns import MAX_BITS, Column, Floats, Ints, Kind
from downriver.infer.parts import first_words, periods
from downriver.infer.ranker import Candidates, shipped
from downriver.infer.tables import Field, Table
from downriver.infer.value_index import ValueIndex

MAX_FOR_A_COLUMN = 30
MAX_FOR_A_TABLE = 12
MIN_OVERLAP = 0.3
MIN_PROBABILITY = 0.02
FEW_COLUMNS = 6

MayFlow = Callable[[Table, Table], bool]
"""Whether data may flow from the first to the second."""


class Pair(NamedTuple):
    target: Column
    source: Column
    containment: float
    probability: float


class Proposal(NamedTuple):
    source: Table
    pairs: list[Pair]
    """The likeliest first."""
    score: float


def propose(tables: Sequence[Table], may_flow: MayFlow) -> dict[Table, list[Proposal]]:
    """Each table's likeliest sources, best first."""
    pairs, candidates = copy_candidates(tables, may_flow)
    if not pairs:
        return {}
    probabilities = shipped("copies").probabilities(candidates)
    grouped: dict[Table, dict[Table, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for number in np.argsort(-probabilities, kind="stable").tolist():
        if probabilities[number] < MIN_PROBABILITY:
            break
        target, source = pairs[number]
        containment = float(candidates.features["containment"][number])
        pair = Pair(target.column, source.column, containment, float(probabilities[number]))
        grouped[target.table][source.table].append(pair)
    return {table: _best(table, grouped[table]) for table in tables if table in grouped}


def _best(target: Table, by_source: dict[Table, list[Pair]]) -> list[Proposal]:
    proposals = []
    for source, pairs in by_source.items():
        likeliest = {pair.target.name: pair.probability for pair in reversed(pairs)}
        proposals.append(Proposal(source, pairs, sum(likeliest.values())))
    proposals.sort(key=lambda proposal: -proposal.score)
    inside = [p for p in proposals if p.source.database == target.database]
    outside = [p for p in proposals if p.source.database != target.database]
    return outside[:MAX_FOR_A_TABLE] + inside[:MAX_FOR_A_TABLE]


def copy_candidates(
    tables: Sequence[Table], may_flow: MayFlow
) -> tuple[list[tuple[Field, Field]], Candidates]:
    """Each is a target and a source."""
    fields = [Field(table, column) for table in tables for column in _indexed(table)]
    if not fields:
        return [], Candidates({}, np.arange(0))
    index = ValueIndex(fields)
    everything = np.arange(len(fields))
    near = index.sharing(everything, everything, MAX_FOR_A_COLUMN)
    near |= index.neighbours(everything, everything, _labels, _labels)
    near |= {(source, target) for target, source in near}
    possible = [(t, s) for t, s in sorted(near) if _is_possible(fields[t], fields[s], may_flow)]
    target, source = np.array(possible, int).reshape(-1, 2).T
    read = np.array([field.table.fraction for field in fields])
    containment, correlation = index.overlaps(target, source)
    containment = _before_sampling(containment, fields, target, source, read)
    reverse = _before_sampling(
        index.overlaps(source, target).containment, fields, source, target, read
    )
    kept = np.maximum(containment, reverse) >= MIN_OVERLAP
    target, source = target[kept], source[kept]
    features = _features(fields, target, source, containment[kept], reverse[kept])
    features["correlation"] = correlation[kept]
    pairs = [(fields[t], fields[s]) for t, s in zip(target.tolist(), source.tolist(), strict=True)]
    return pairs, Candidates(features, np.arange(len(pairs)))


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
    """A period is a part of a source's value, and a first word of a target's."""
    ours, theirs = target.column.whole, source.column.whole
    if (ours and (theirs or ours.kind is Kind.TIME)) or (theirs and theirs.kind is Kind.TEXT):
        return False
    return target.table is not source.table and may_flow(source.table, target.table)


def _before_sampling(
    containment: Floats, fields: Sequence[Field], first: Ints, second: Ints, read: Floats
) -> Floats:
    """Two samples by one key share as much as the smaller allows. Others share only by chance."""
    is_key = np.array([field.column.name == field.table.sampled_by for field in fields])
    expected = np.minimum(read[second] / np.where(is_key[first], read[first], 1), 1)
    return np.minimum(containment / expected, 1)


def _features(
    fields: Sequence[Field], target: Ints, source: Ints, containment: Floats, reverse: Floats
) -> dict[str, Floats]:
    def of(measure: Callable[[Column], float]) -> Floats:
        return np.array([measure(field.column) for field in fields], float)

    def gap(measures: Floats) -> Floats:
        return np.abs(measures[target] - measures[source])

    pairs = [(fields[t], fields[s]) for t, s in zip(target.tolist(), source.tolist(), strict=True)]
    name = np.array(
        [names.column_likeness(t.column.name, s.table.name, s.column.name) for t, s in pairs]
    )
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
        "table_name": np.array([names.likeness(*both) for both in tables]),
        "other_columns": _support(pairs, strength),
    }


def _support(pairs: Sequence[tuple[Field, Field]], strength: Floats) -> Floats:
    """How much of the rest of the target's table overlaps the source's table."""
    frame = pd.DataFrame(
        {
            "target": [id(target.table) for target, _ in pairs],
            "source": [id(source.table) for _, source in pairs],
            "column": [target.column.name for target, _ in pairs],
            "strength": strength,
        }
    )
    by_column = frame.groupby(["target", "source", "column"])["strength"]
    frame["share"] = by_column.transform("max") / by_column.transform("size")
    total = frame.groupby(["target", "source"])["share"].transform("sum")
    others = np.array([max(len(target.table.columns) - 1, 1) for target, _ in pairs])
    rest: Floats = (total - by_column.transform("max")).to_numpy() / others
    return np.asarray(np.sqrt(rest.clip(0, 1)))
