"""Checking a formula on aligned rows, and weighing how far its agreement is beyond chance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from downriver.infer import names
from downriver.infer.alignment.frames import Frame, Node, Step
from downriver.infer.columns import NULL, Column, Floats, Ints, Mask, distinct_of, run_starts, share
from downriver.infer.formulas.formula import Formula, Shape, Term

# MERGED infer.aligning.checking

ENOUGH_BITS = 10
ENOUGH_BITS_FOR_A_SEARCH = 16
MIN_KAPPA = 0.5
MIN_KAPPA_FOR_A_SEARCH = 0.75
SLOTS_TO_WEIGH = 1_000
WORTH_OF_A_VALUE = {Shape.COPY: 1, Shape.MAPPING: 0}
"""Unrelated tables may share a value, but one hardly computes to the other's. A mapping is told."""


@dataclass(frozen=True, eq=False)
class Finding:
    column: Column
    formula: Formula
    match: float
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
    """One bit for each slot."""

    @property
    def terms(self) -> list[Term]:
        return self.formula.sql.terms

    @property
    def nodes(self) -> set[Node]:
        return {term.node for term in self.terms}

    @property
    def is_copy(self) -> bool:
        return self.formula.shape is Shape.COPY

    @property
    def differs(self) -> bool:
        """Whether some rows disagree, for more reason than sampling."""
        return self.match < 1 and not any(node.may_lack_rows for node in self.nodes)

    @property
    def is_proof(self) -> bool:
        if self.match < 1 and self.bits < min(ENOUGH_BITS, self.checked / 2):
            return False
        if self.is_copy:
            return self.kappa >= MIN_KAPPA and self.bits + self.value_bits >= ENOUGH_BITS
        is_enough = self.bits + self.value_bits >= ENOUGH_BITS_FOR_A_SEARCH
        return self.kappa >= MIN_KAPPA_FOR_A_SEARCH and is_enough and self.bits > 0.5

    @property
    def likeness(self) -> float:
        return max(
            names.column_likeness(self.column.name, term.node.table.name, term.column.name)
            for term in self.terms
        )


def check(frame: Frame, column: Column, formula: Formula, hits: Mask) -> Finding:
    agreeing, wanted = frame.any(hits), frame.wanted(column)
    term = formula.sql.terms[0]
    some = slice(SLOTS_TO_WEIGH)
    is_filled = (wanted != NULL)[some]
    sources = _first_hits(frame, hits, term.node)
    chance = _chance(frame, column, formula, sources[some], agreeing[some])
    # Where a copy has nulls for values, as in a row of totals, the values that it has still tell.
    weighed = is_filled if formula.shape is Shape.COPY and is_filled.any() else slice(None)
    expected, seen = chance[weighed].mean(), share(agreeing[some][weighed])
    telling = np.flatnonzero(agreeing[some])
    if formula.shape is not Shape.AGGREGATE:
        telling = _first_of_each(sources[telling], telling)
    values = len(distinct_of(wanted[telling][is_filled[telling]]))
    used = len(distinct_of(sources[sources >= 0]))
    reach = used * frame.target.rows / frame.tried
    worth = WORTH_OF_A_VALUE.get(formula.shape, 2)
    by_slot = np.zeros(frame.tried, bool)
    by_slot[frame.slots[frame.starts]] = agreeing
    return Finding(
        column,
        formula,
        match=share(agreeing),
        checked=len(agreeing),
        tried=frame.tried,
        steps=frame.steps,
        kappa=1.0 if seen == 1 else float((seen - expected) / max(1 - expected, 1e-9)),
        bits=_bits(chance, agreeing[some], telling, weighed),
        value_bits=values * column.specificity * worth if values else 0,
        grain=used / len(sources) * (1 + min(reach / term.node.table.rows, 1)) / 2,
        agreeing=np.packbits(by_slot),
    )


def _first_of_each(sources: Ints, slots: Ints) -> Ints:
    """Of the slots that share a source's row, in the order of those rows."""
    rows, ordered = np.divmod(np.sort(sources * SLOTS_TO_WEIGH + slots), SLOTS_TO_WEIGH)
    return ordered[run_starts(rows)]


def _chance(
    frame: Frame, column: Column, formula: Formula, sources: Ints, agreeing: Mask
) -> Floats:
    """That each of the first slots agrees, were the rows aligned at random."""
    some = slice(len(sources))
    rows = frame.target_rows[frame.starts[some]]
    frequency = column.frequencies.take(column.codes.take(rows))
    if formula.shape is Shape.COPY:
        source = formula.sql.terms[0].column
        held = source.frequencies.take(source.codes.take(sources))
        frequency = np.where(agreeing & (frame.wanted(column)[some] != NULL), held, frequency)
    tries = frame.sizes[some] if frame.fans_out and formula.shape is not Shape.AGGREGATE else 1
    return np.asarray(1 - (1 - frequency.astype(float).clip(1e-9)) ** tries)


def _bits(chance: Floats, agreeing: Mask, telling: Ints, weighed: Mask | slice) -> float:
    """The log likelihood ratio of its own rate of agreement to chance, per row of the source."""
    chance_of_misses, rate = chance[weighed][~agreeing[weighed]], share(agreeing[weighed])
    if not len(telling) or not rate:
        return 0
    gained = np.log2(rate / chance[telling]).sum()
    lost = np.log2((1 - rate) / (1 - chance_of_misses).clip(1e-9)).clip(max=0).sum()
    return max(float(gained + lost * len(telling) / agreeing.sum()), 0)


def _first_hits(frame: Frame, hits: Mask, node: Node) -> Ints:
    """For each slot, the source's row that agrees, or else its first."""
    rows = frame.rows(node)
    if not frame.fans_out:
        return rows
    first = np.minimum.reduceat(np.where(hits, np.arange(len(frame)), len(frame)), frame.starts)
    return rows[np.where(first < len(frame), first, frame.starts)]


# MERGED infer.aligning.recounting
# A search looks at some of a target's rows. What it found is then counted on all of them.

MIN_ROWS = 100_000


class Recount:
    def __init__(self, searched: Frame) -> None:
        target, root = searched.target, searched.nodes[0]
        self._most_rows = max(MIN_ROWS, 2 * target.rows, 2 * root.table.rows)
        whole = Frame.anchored(searched.joins, target, root, target.rows, self._most_rows)
        self._frames: dict[tuple[Step, ...], Frame] = {(): whole}

    def frame(self, steps: tuple[Step, ...] = ()) -> Frame:
        if steps not in self._frames:
            before, last = self.frame(steps[:-1]), steps[-1]
            if isinstance(last, Node):
                self._frames[steps] = before.with_child(last, self._most_rows)
            else:
                self._frames[steps] = before.narrowed(last)
        return self._frames[steps]

    def finding(self, finding: Finding) -> Finding:
        """Only a copy: a formula's match stays that of rows which did not find it."""
        if not finding.is_copy or finding.tried == self.frame().target.rows:
            return finding
        frame = self.frame(finding.steps)
        return check(frame, finding.column, finding.formula, finding.formula.hits(frame))
