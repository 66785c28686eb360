"""A derivation says how a table was made: a formula for each column, joins, and a filter."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from downriver.infer.columns import NULL, Column, Floats, Ints, Keys, Kind, Mask
from downriver.infer.derivation.checking import Match
from downriver.infer.formulas.formula import (
    HIDDEN,
    MAX_CATEGORIES,
    Form,
    Sql,
    Term,
    category_literal,
    joined,
    round_boundary,
    sql,
)
from downriver.infer.frames import Frame, Joins, Node
from downriver.infer.tables import Table

MAX_TESTS = 3
MAX_VALUES = 5
BITS_FOR_A_TEST = 9
NEARLY_ALL = 0.95
MOSTLY = 0.75


class Filter(NamedTuple):
    sql: Sql
    is_cut_off: bool


class Grain(NamedTuple):
    """The source that has one row for each of the target's."""

    node: Node
    missing_rows: int
    filter: Filter | None


@dataclass(frozen=True, eq=False)
class Derivation:
    target: Table
    root: Node
    matches: dict[Column, Match]
    bits: float
    """Of evidence that this is no coincidence."""
    coverage: float
    """The share of the target's rows that the source accounts for."""
    substance: float
    """The share of the target's facts that it explains. Keys are no facts, nor are mere times."""
    grain: Grain | None
    is_source_fresher: bool
    emptied: dict[Column, Mask]
    """The groups that are null where the source has a value, in computed columns."""

    @cached_property
    def sources(self) -> list[Table]:
        """Those that supply values."""
        terms = (term for match in self.matches.values() for term in match.terms)
        return list(dict.fromkeys(term.node.table for term in terms))

    @property
    def explained(self) -> float:
        """The share of the target's columns, counting a partial match in part."""
        rates = [match.rate for column, match in self.matches.items() if column.distinct]
        return sum(rates) / sum(bool(column.distinct) for column in self.target.columns)

    @property
    def completeness(self) -> float:
        return self.explained * self.coverage

    def has(self, form: Form) -> bool:
        return any(match.form is form for match in self.matches.values())

    @property
    def groups(self) -> Mask:
        """Those that it accounts for."""
        copies = [m for m in self.matches.values() if m.is_copy] or list(self.matches.values())
        return np.pad(own := agreeing(copies), (0, self.target.rows - len(own)))


class Tree(NamedTuple):
    nodes: list[Node]
    joins: list[tuple[Term, Term]]


def agreeing(matches: Sequence[Match]) -> Mask:
    """Mark the groups in which all the matches hold, as far as all were tried."""
    tried = min(match.tried for match in matches)
    bits = [np.unpackbits(match.agreeing, count=tried) for match in matches]
    return np.asarray(np.all(bits, axis=0))


def union_with(first: Derivation, others: Sequence[Derivation]) -> list[Derivation]:
    """List a derivation with those that supply the rows that it does not."""
    parts, covered = [first], first.groups
    for other in others if first.coverage * first.explained < NEARLY_ALL else ():
        own = other.groups
        is_apart = own.any() and covered[own].mean() < 1 - NEARLY_ALL + 0.05
        is_new = all(other.root.table is not part.root.table for part in parts)
        if is_apart and is_new and other.explained >= first.explained / 2:
            parts.append(other)
            covered = covered | own
    return parts


def tree_of(used: Iterable[Node]) -> Tree:
    """Give the joins that lead to these nodes, less any table only passed through by one key."""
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


class Test(NamedTuple):
    sql: Sql
    passes: Mask
    is_cut_off: bool = False
    """It only drops the newest rows, at no moment that a person would have chosen."""


def find_filter(joins: Joins, node: Node, kept: Ints, share: float) -> Filter | None:
    """Find tests that all the `kept` rows pass, and together just that `share` of all rows."""
    table, count = node.table, node.table.rows
    everything = np.arange(count)
    nodes = (node, *joins.parents(node))
    frame = Frame(joins, table, everything, nodes, {node: everything}, count)
    terms = [Term(n, column) for n in nodes for column in n.table.columns if column.distinct]
    tests = [test for term in terms for test in _tests(frame, term, kept)]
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
        is_key = frame.joins.primary_keys[term.node.table] == (column,)
        yield from _by_range(term, keys.view(float), kept, is_key or column.kind is Kind.TIME)


def _by_value(term: Term, keys: Keys, allowed: Keys) -> Iterator[Test]:
    others = np.setdiff1d(term.column.keys[:-1], allowed)
    is_positive = len(allowed) <= len(others)
    listed, one, many = (allowed, "=", "IN") if is_positive else (others, "<>", "NOT IN")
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
        test = f" > {strict}" if strict else f" >= {bound or HIDDEN}"
        yield Test(sql(term, test), numbers >= low)
    if (above := numbers > high).any():
        bound = round_boundary(kind, high, numbers[above].min())
        is_cut_off = is_growing and (not bound or kind is Kind.NUMBER)
        yield Test(sql(term, f" < {bound or HIDDEN}"), numbers <= high, is_cut_off)


def _order(node: Node) -> list[tuple[str, str, str]]:
    return [(n.table.label, n.columns[0].name, n.previous_columns[0].name) for n in node.path]
