"""One account of how a table was made: a formula for each column, over one tree of joins."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from downriver.infer.alignment.checking import Finding
from downriver.infer.alignment.frames import Frame, Joins, Node
from downriver.infer.columns import NULL, Column, Floats, Ints, Keys, Kind, Mask
from downriver.infer.formulas.formula import (
    HIDDEN,
    MAX_CATEGORIES,
    Shape,
    Sql,
    Term,
    category_literal,
    joined,
    round_boundary,
    sql,
)
from downriver.infer.tables import Table

# MERGED infer.deriving.filters
# Why a target has only some of its source's rows: a filter, or being out of date.

MAX_TESTS = 3
MAX_VALUES = 5
BITS_FOR_A_TEST = 9


class Test(NamedTuple):
    sql: Sql
    passes: Mask
    is_cut_off: bool = False
    """It only drops the newest rows, at no moment that a person would have chosen."""


class Filter(NamedTuple):
    sql: Sql
    is_cut_off: bool


def find_filter(joins: Joins, node: Node, kept: Ints, share: float) -> Filter | None:
    """Tests that all the `kept` rows pass, and together just that `share` of the table's."""
    table, count = node.table, node.table.rows
    everything = np.arange(count)
    nodes = (node, *joins.parents(node))
    frame = Frame(joins, table, everything, nodes, {node: everything}, count)
    tests = [
        t
        for n in nodes
        for c in n.table.columns
        if c.distinct
        for t in _tests(frame, Term(n, c), kept)
    ]
    expected = share * count
    is_exact = len(kept) >= expected - 0.5 and table.fraction == 1
    slack = 0 if is_exact else 4 * math.sqrt(expected * (1 - share))
    chance = -len(kept) * math.log2(share) - (count - expected) * math.log2(1 - share) * is_exact
    passing, chosen = np.ones(count, bool), list[Test]()
    while tests and len(chosen) < min(MAX_TESTS, chance // BITS_FOR_A_TEST):
        chosen.append(min(tests, key=lambda test: np.count_nonzero(test.passes & passing)))
        passing &= chosen[-1].passes
        if np.count_nonzero(passing) <= expected + slack + 0.5:
            is_cut_off = len(chosen) == 1 and chosen[0].is_cut_off
            return Filter(joined(" AND ", (test.sql for test in chosen)), is_cut_off)
    return None


def _tests(frame: Frame, term: Term, kept: Ints) -> Iterator[Test]:
    keys, column = term.keys(frame), term.column
    is_null = keys == NULL
    if is_null[kept].all():
        yield Test(sql(term, " IS NULL"), is_null)
    if is_null[kept].any():
        return
    if is_null.any():
        yield Test(sql(term, " IS NOT NULL"), ~is_null)
    if column.distinct <= MAX_CATEGORIES:
        yield from _by_value(term, keys, np.unique(keys[kept]))
    if column.kind is not Kind.TEXT:
        is_growing = column.kind is Kind.TIME or frame.joins.primary_keys[term.node.table] == (
            column,
        )
        yield from _by_range(term, keys.view(float), kept, is_growing)


def _by_value(term: Term, keys: Keys, allowed: Keys) -> Iterator[Test]:
    others = np.setdiff1d(term.column.keys[:-1], allowed)
    listed, (one, many) = (
        (allowed, ("=", "IN")) if len(allowed) <= len(others) else (others, ("<>", "NOT IN"))
    )
    if 0 < len(listed) <= MAX_VALUES:
        values = ", ".join(sorted(category_literal(term.column, key) for key in listed))
        test = f" {one} {values}" if len(listed) == 1 else f" {many} ({values})"
        yield Test(sql(term, test), np.isin(keys, allowed))


def _by_range(term: Term, numbers: Floats, kept: Ints, is_growing: bool) -> Iterator[Test]:
    low, high, kind = numbers[kept].min(), numbers[kept].max(), term.column.kind
    if (below := numbers < low).any():
        last = numbers[below].max()
        bound = round_boundary(kind, last, low)
        strict = None if bound or kind is Kind.TIME else round_boundary(kind, last - 1e-6, last)
        yield Test(
            sql(term, f" > {strict}" if strict else f" >= {bound or HIDDEN}"), numbers >= low
        )
    if (above := numbers > high).any():
        bound = round_boundary(kind, high, numbers[above].min())
        is_cut_off = is_growing and (not bound or kind is Kind.NUMBER)
        yield Test(sql(term, f" < {bound or HIDDEN}"), numbers <= high, is_cut_off)


# MERGED infer.deriving.derivation

NEARLY_ALL = 0.95
MOSTLY = 0.75


class Grain(NamedTuple):
    """The source that has one row for each of the target's."""

    node: Node
    missing_rows: int
    filter: Filter | None


@dataclass(frozen=True, eq=False)
class Derivation:
    target: Table
    root: Node
    findings: dict[Column, Finding]
    bits: float
    """Of evidence that this is no coincidence."""
    coverage: float
    """The share of the target's rows that the source accounts for."""
    substance: float
    """The share of the target's facts that it explains. Keys are no facts, nor are mere times."""
    grain: Grain | None
    is_source_fresher: bool
    emptied: dict[Column, Mask]
    """The slots that are null where the source has a value, in columns that are no plain copies."""

    @cached_property
    def sources(self) -> list[Table]:
        """Those that supply values."""
        terms = (term for finding in self.findings.values() for term in finding.terms)
        return list(dict.fromkeys(term.node.table for term in terms))

    @property
    def explained(self) -> float:
        """The share of the target's columns, counting a partial match in part."""
        matches = [finding.match for column, finding in self.findings.items() if column.distinct]
        return sum(matches) / sum(bool(column.distinct) for column in self.target.columns)

    @property
    def completeness(self) -> float:
        return self.explained * self.coverage

    def has(self, shape: Shape) -> bool:
        return any(finding.formula.shape is shape for finding in self.findings.values())

    @property
    def slots(self) -> Mask:
        """Those that it accounts for."""
        copies = [f for f in self.findings.values() if f.is_copy] or list(self.findings.values())
        return np.pad(own := agreeing(copies), (0, self.target.rows - len(own)))


def agreeing(findings: Sequence[Finding]) -> Mask:
    """The slots in which all hold, as far as all were tried."""
    tried = min(finding.tried for finding in findings)
    bits = [np.unpackbits(finding.agreeing, count=tried) for finding in findings]
    return np.asarray(np.all(bits, axis=0))


def union_with(first: Derivation, others: Sequence[Derivation]) -> list[Derivation]:
    """It, and those that supply rows which it does not."""
    parts, covered = [first], first.slots
    for other in others if first.coverage * first.explained < NEARLY_ALL else ():
        own = other.slots
        is_apart = own.any() and covered[own].mean() < 1 - NEARLY_ALL + 0.05
        if (
            is_apart
            and other.explained >= first.explained / 2
            and all(other.root.table is not p.root.table for p in parts)
        ):
            parts.append(other)
            covered = covered | own
    return parts


# MERGED infer.deriving.trees
# The tables and joins that some findings need.


class Tree(NamedTuple):
    nodes: list[Node]
    joins: list[tuple[Term, Term]]


def tree_of(used: Iterable[Node]) -> Tree:
    """A table that is only passed through, in and out by the same key, is left out."""
    wanted = sorted(set(used), key=_order)
    nodes = list(dict.fromkeys(step for node in wanted for step in node.path))
    while nodes and nodes[0] not in wanted and sum(n.previous is nodes[0] for n in nodes) == 1:
        nodes.pop(0)
    equal: list[list[Term]] = []
    for node in nodes[1:]:
        assert node.previous
        for theirs, ours in zip(node.previous_columns, node.columns, strict=True):
            before = Term(node.previous, theirs)
            if not any(before in terms for terms in equal):
                equal.append([before])
            next(terms for terms in equal if before in terms).append(Term(node, ours))
    keys = [term.node for terms in equal for term in terms]
    kept = [node for node in nodes if node in wanted or keys.count(node) > 1]
    remaining = ([term for term in terms if term.node in kept] for terms in equal)
    return Tree(kept, [(terms[0], other) for terms in remaining for other in terms[1:]])


def _order(node: Node) -> list[tuple[str, str, str]]:
    return [(n.table.label, n.columns[0].name, n.previous_columns[0].name) for n in node.path]
