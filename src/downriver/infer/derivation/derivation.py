"""A derivation says how a table was made: a formula for each column, joins, and a filter.

Each formula is checked on aligned rows, and weighed by how far its agreement is beyond chance.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from downriver.infer.formulas.formula import Form, Formula, Sql, Term, sql
from downriver.infer.formulas.literals import (
    HIDDEN,
    MAX_CATEGORIES,
    category_literal,
    round_boundary,
)
from downriver.infer.frames import Frame, Joins, Node, Step
from downriver.infer.tables import (
    NULL,
    Column,
    Floats,
    Ints,
    Keys,
    Kind,
    Mask,
    Table,
    distinct_of,
    run_starts,
    share,
)

MIN_BITS = 10
MIN_BITS_FOR_A_SEARCH = 16
MIN_KAPPA = 0.5
MIN_KAPPA_FOR_A_SEARCH = 0.75
MAX_GROUPS_WEIGHED = 1_000
WORTH_OF_A_VALUE = {Form.COPY: 1, Form.MAPPING: 0}
"""Unrelated tables may share a value, but hardly a computed one. A mapping is fitted to them."""
MIN_ROWS = 100_000

MAX_TESTS = 3
MAX_VALUES = 5
BITS_FOR_A_TEST = 9
NEARLY_ALL = 0.95
MOSTLY = 0.75


@dataclass(frozen=True, eq=False)
class Match:
    """A formula for a column, with its support in the aligned rows."""

    column: Column
    formula: Formula
    rate: float
    checked: int
    tried: int
    """How many of the target's rows were looked for."""
    steps: tuple[Step, ...]
    kappa: float
    """Cohen's: how much of the way from chance to a full match it gets."""
    bits: float
    """How surprising it is that the values fall in the same rows."""
    value_bits: float
    """How surprising it is that the values are there at all."""
    grain: float
    """1 where the source has one row for each of the target's, and no others."""
    agreeing: NDArray[np.uint8]
    """One bit for each group."""

    def __getstate__(self) -> dict[str, object]:
        """Leave out the steps, which only the worker that searched can repeat."""
        return vars(self) | {"steps": ()}

    @property
    def form(self) -> Form:
        return self.formula.form

    @property
    def terms(self) -> list[Term]:
        return self.formula.sql.terms

    @property
    def nodes(self) -> set[Node]:
        return {term.node for term in self.terms}

    @property
    def is_copy(self) -> bool:
        return self.form is Form.COPY

    @property
    def differs(self) -> bool:
        """Whether some rows disagree, for more reason than sampling."""
        return self.rate < 1 and not any(node.may_lack_rows for node in self.nodes)

    @property
    def is_proof(self) -> bool:
        if self.rate < 1 and self.bits < min(MIN_BITS, self.checked / 2):
            return False
        if self.is_copy:
            return self.kappa >= MIN_KAPPA and self.bits + self.value_bits >= MIN_BITS
        is_enough = self.bits + self.value_bits >= MIN_BITS_FOR_A_SEARCH
        return self.kappa >= MIN_KAPPA_FOR_A_SEARCH and is_enough and self.bits > 0.5

    @property
    def similarity(self) -> float:
        return max(term.similarity(self.column) for term in self.terms)


def check(frame: Frame, column: Column, formula: Formula, hits: Mask) -> Match:
    agreeing, wanted = frame.any(hits), frame.wanted(column)
    term = formula.sql.terms[0]
    some = slice(MAX_GROUPS_WEIGHED)
    is_filled = (wanted != NULL)[some]
    sources = _first_hits(frame, hits, term.node)
    chance = _chance(frame, column, formula, sources[some], agreeing[some])
    # Where a copy has nulls for values, as in a row of totals, the values that it has still count.
    weighed = is_filled if formula.form is Form.COPY and is_filled.any() else slice(None)
    expected, seen = chance[weighed].mean(), share(agreeing[some][weighed])
    informative = np.flatnonzero(agreeing[some])
    if formula.form is not Form.AGGREGATE:
        informative = _first_of_each(sources[informative], informative)
    values = len(distinct_of(wanted[informative][is_filled[informative]]))
    used = len(distinct_of(sources[sources >= 0]))
    reach = used * frame.target.rows / frame.tried
    worth = WORTH_OF_A_VALUE.get(formula.form, 2)
    by_group = np.zeros(frame.tried, bool)
    by_group[frame.groups[frame.starts]] = agreeing
    return Match(
        column,
        formula,
        rate=share(agreeing),
        checked=len(agreeing),
        tried=frame.tried,
        steps=frame.steps,
        kappa=1.0 if seen == 1 else float((seen - expected) / max(1 - expected, 1e-9)),
        bits=_bits(chance, agreeing[some], informative, weighed),
        value_bits=values * column.specificity * worth if values else 0,
        grain=used / len(sources) * (1 + min(reach / term.node.table.rows, 1)) / 2,
        agreeing=np.packbits(by_group),
    )


def _first_of_each(sources: Ints, groups: Ints) -> Ints:
    """Keep the first of the groups that share a source's row, in the order of those rows."""
    rows, ordered = np.divmod(np.sort(sources * MAX_GROUPS_WEIGHED + groups), MAX_GROUPS_WEIGHED)
    return ordered[run_starts(rows)]


def _chance(
    frame: Frame, column: Column, formula: Formula, sources: Ints, agreeing: Mask
) -> Floats:
    """Give the probability that each of the first groups agrees, if aligned at random."""
    some = slice(len(sources))
    frequency = column.frequencies.take(column.codes.take(frame.target_rows[frame.starts[some]]))
    if formula.form is Form.COPY:
        source = formula.sql.terms[0].column
        held = source.frequencies.take(source.codes.take(sources))
        frequency = np.where(agreeing & (frame.wanted(column)[some] != NULL), held, frequency)
    tries = frame.sizes[some] if frame.fans_out and formula.form is not Form.AGGREGATE else 1
    return np.asarray(1 - (1 - frequency.astype(float).clip(1e-9)) ** tries)


def _bits(chance: Floats, agreeing: Mask, informative: Ints, weighed: Mask | slice) -> float:
    """Compute the log likelihood ratio of the agreement seen to chance, per source row."""
    chance_of_misses, rate = chance[weighed][~agreeing[weighed]], share(agreeing[weighed])
    if not len(informative) or not rate:
        return 0
    gained = np.log2(rate / chance[informative]).sum()
    lost = np.log2((1 - rate) / (1 - chance_of_misses).clip(1e-9)).clip(max=0).sum()
    return max(float(gained + lost * len(informative) / agreeing.sum()), 0)


def _first_hits(frame: Frame, hits: Mask, node: Node) -> Ints:
    """Give, for each group, the source's row that agrees, or else its first."""
    rows = frame.rows(node)
    if not frame.fans_out:
        return rows
    first = np.minimum.reduceat(np.where(hits, np.arange(len(frame)), len(frame)), frame.starts)
    return rows[np.where(first < len(frame), first, frame.starts)]


class Recount:
    """Repeats on all of a target's rows what a search found in some of them."""

    def __init__(self, searched: Frame) -> None:
        target, root = searched.target, searched.nodes[0]
        self._max_rows = max(MIN_ROWS, 2 * target.rows, 2 * root.table.rows)
        whole = Frame.anchored(searched.joins, target, root, target.rows, self._max_rows)
        self._frames: dict[tuple[Step, ...], Frame] = {(): whole}

    def frame(self, steps: tuple[Step, ...] = ()) -> Frame:
        if steps not in self._frames:
            before, last = self.frame(steps[:-1]), steps[-1]
            if isinstance(last, Node):
                self._frames[steps] = before.with_child(last, self._max_rows)
            else:
                self._frames[steps] = before.narrowed(last)
        return self._frames[steps]

    def match(self, match: Match) -> Match:
        """Recount a copy. Any other formula keeps the rate of its held-out rows."""
        if not match.is_copy or match.tried == self.frame().target.rows:
            return match
        frame = self.frame(match.steps)
        return check(frame, match.column, match.formula, match.formula.hits(frame))


class Grain(NamedTuple):
    """The source that has one row for each of the target's."""

    node: Node
    missing_rows: int
    filter: Sql | None = None
    is_cut_off: bool = False
    """It lacks only the newest rows, as a stale copy does. That is not taken for a filter."""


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
    def filter(self) -> Sql | None:
        return self.grain.filter if self.grain else None

    @property
    def missing_rows(self) -> int:
        return self.grain.missing_rows if self.grain else 0

    @property
    def is_local(self) -> bool:
        return self.root.table.database == self.target.database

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


def grain_of(joins: Joins, node: Node, kept: Ints, missing: int) -> Grain:
    """Explain missing rows, by tests that the `kept` rows pass and that just so many fail."""
    if not missing:
        return Grain(node, 0)
    table, count, share = node.table, node.table.rows, 1 - missing / node.table.total_rows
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
            if len(chosen) == 1 and chosen[0].is_cut_off:
                return Grain(node, missing, is_cut_off=True)
            return Grain(node, missing, sql(*(test.sql for test in chosen), sep=" AND "))
    return Grain(node, missing)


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
