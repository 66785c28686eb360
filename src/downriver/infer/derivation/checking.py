"""Check a formula on aligned rows, and weigh how far its agreement is beyond chance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from downriver.infer.columns import NULL, Column, Floats, Ints, Mask, distinct_of, run_starts, share
from downriver.infer.formulas.formula import Form, Formula, Term
from downriver.infer.frames import Frame, Node, Step

MIN_BITS = 10
MIN_BITS_FOR_A_SEARCH = 16
MIN_KAPPA = 0.5
MIN_KAPPA_FOR_A_SEARCH = 0.75
MAX_GROUPS_WEIGHED = 1_000
WORTH_OF_A_VALUE = {Form.COPY: 1, Form.MAPPING: 0}
"""Unrelated tables may share a value, but hardly a computed one. A mapping is fitted to them."""
MIN_ROWS = 100_000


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
    rows = frame.target_rows[frame.starts[some]]
    frequency = column.frequencies.take(column.codes.take(rows))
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
