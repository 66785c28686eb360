"""Search outward along join paths from one aligned table, for each of the target's columns."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from downriver.infer.derivation.derivation import Match, check
from downriver.infer.formulas import aggregates, arithmetic
from downriver.infer.formulas.aggregates import is_extreme
from downriver.infer.formulas.copies import copies, date_parts, fallbacks, mappings
from downriver.infer.formulas.formula import Form, Formula, Sample
from downriver.infer.formulas.strings import concatenations, lists, substrings
from downriver.infer.frames import Frame, Node, Step
from downriver.infer.names import SAME_NAME
from downriver.infer.tables import NULL, Column, KeySet, Kind, Mask, share

NEARLY_ALL = 0.98

Guesses = Sequence[tuple[Column, Formula]]
Family = Callable[[Sample, Column], Iterator[Formula]]

WITHIN_A_ROW: tuple[Family, ...] = (
    fallbacks,
    arithmetic.scaled_measures,
    arithmetic.linear_combinations,
    arithmetic.shifted_times,
    concatenations,
    substrings,
)
OVER_ROWS: tuple[Family, ...] = (
    aggregates.counts,
    aggregates.extremes,
    aggregates.totals,
    aggregates.conditional_totals,
    lists,
)
MAX_ROWS = 8_000
ROWS_THAT_COUNT_TWICE = 20_000
MAX_PARENTS = 20
MAX_JOINS = 7
GOOD = 0.5
MAX_COMPUTED_TEXTS = 2
MIN_MATCH = 0.5


class Branch(NamedTuple):
    frame: Frame
    fresh: list[Node]
    keys: tuple[Match, ...] = ()
    """What the frame was narrowed by. An aggregate that is proved in it proves these too."""


class JoinSearch:
    def __init__(self, frame: Frame) -> None:
        self._first = Branch(frame, list(frame.nodes))
        self._columns = frame.target.columns
        self.found: dict[Column, list[Match]] = defaultdict(list)
        self.proved: set[Match] = set()
        self._deferred: list[tuple[Branch, Branch]] = []
        self.steps: dict[Node, tuple[Step, ...]] = {}
        """Of the frame in which each node was last narrowed."""

    def match_copies(self) -> "JoinSearch":
        """Look only for copies, and only in the first table."""
        self._match_copies(self._first, with_parts=False)
        return self

    def run(self, patience: int) -> "JoinSearch":
        """Visit the nearest tables first, until `patience` of them in a row add nothing."""
        first = self._visit(self._with_parents(self._first) if patience else self._first)
        waiting, fruitful, fruitless = deque(self._children(first)), [first], 0
        while waiting and fruitless < patience and (unexplained := len(self._open(GOOD))):
            branch, child = waiting.popleft()
            if branch.frame.may_join(child):
                frame = branch.frame.with_child(child, MAX_ROWS)
                visited = self._visit(self._with_parents(Branch(frame, [child], branch.keys)))
                waiting += self._children(visited)
                fruitless += 1 + len(frame) // ROWS_THAT_COUNT_TWICE
                if len(self._open(GOOD)) < unexplained:
                    fruitful.append(visited)
                    fruitless = 0
        for wide, branch in self._deferred:
            if self._may_be_computed() or branch in fruitful:
                self._match_formulas(wide, branch, self._open(GOOD))
        for branch in fruitful:
            self._match_mappings(branch)
        return self

    def _may_be_computed(self) -> bool:
        """Check for many unexplained texts, which suggest that the numbers are original too."""
        return sum(column.kind is Kind.TEXT for column in self._open(GOOD)) <= MAX_COMPUTED_TEXTS

    def _open(self, enough: float = 1) -> list[Column]:
        return [c for c in self._columns if c.distinct and self._best(c) < enough]

    def _best(self, column: Column) -> float:
        return max((m.rate for m in self.found[column] if m in self.proved), default=0)

    def _with_parents(self, branch: Branch) -> Branch:
        frame, nodes = branch.frame, list(branch.fresh)
        for node in nodes:
            if len(node.path) < MAX_JOINS:
                parents = [p for p in frame.joins.parents(node) if p.table is not frame.target]
                nodes += parents[: max(MAX_PARENTS - len(nodes), 0)]
        return Branch(frame.with_parents(nodes[1:]), nodes, branch.keys)

    def _children(self, branch: Branch) -> Iterator[tuple[Branch, Node]]:
        joined = {branch.frame.target, *(node.table for node in branch.frame.nodes)}
        for node in branch.fresh:
            for child in branch.frame.joins.children(node) if len(node.path) < MAX_JOINS else ():
                if child.table not in joined:
                    yield branch, child

    def _visit(self, wide: Branch) -> Branch:
        # A partial match may be bettered where it was found. Further on, it is taken for drift.
        columns = self._open(GOOD)
        branch = self._match_copies(wide, with_parts=not self.steps or self._may_be_computed())
        if self.steps and not self._may_be_computed():
            self._deferred.append((wide, branch))
        else:
            branch = self._match_formulas(wide, branch, columns)
        self.steps |= dict.fromkeys(wide.fresh, branch.frame.steps)
        return branch

    def _match_formulas(self, wide: Branch, branch: Branch, columns: list[Column]) -> Branch:
        columns = [c for c in columns if c.distinct > 1 and not (c.counts_up and c.rows > 3)]
        branch = self._match(branch, columns, WITHIN_A_ROW)
        if branch.frame.fans_out:
            self._match(branch, columns, OVER_ROWS)
        # A number may have narrowed the frame by chance.
        doubtful = (key for key in branch.keys[len(wide.keys) :] if key not in self.proved)
        if any(key.column.kind is Kind.NUMBER for key in doubtful):
            self._match(wide, columns, OVER_ROWS)
        return branch

    def _match_copies(self, branch: Branch, *, with_parts: bool) -> Branch:
        columns = self._columns
        sample = Sample(branch.frame.split(columns)[0], branch.fresh)
        parts = date_parts(sample, self._open() if with_parts else ())
        guesses = [*copies(sample, columns), *parts]
        guesses = [guess for guess in guesses if self._is_informative(*guess)]
        if branch.frame.fans_out:
            narrowed, found = _narrow_by_keys(branch.frame, guesses, branch.keys)
            for match in found:
                self._record(branch, match)
            branch = Branch(narrowed, branch.fresh, (*branch.keys, *found))
        frame = branch.frame
        keys = {key.column: key for key in branch.keys}
        for column, formula in guesses:
            (term,), key = formula.sql.terms, keys.get(column)
            is_known = (key and key.formula is formula) or (term.part and self._best(column) == 1)
            if is_known or (frame.fans_out and is_extreme(frame, column, term)):
                continue
            hits = formula.hits(frame)
            if share(frame.any(hits)) < MIN_MATCH:
                continue
            match = check(frame, column, formula, hits)
            # Rows that were kept for agreeing in this column are no further evidence for it.
            self._record(branch, replace(match, bits=min(match.bits, key.bits)) if key else match)
        return branch

    def _is_informative(self, column: Column, formula: Formula) -> bool:
        """For an explained column, admit only the other side of a join, or a better name."""
        (term,) = formula.sql.terms
        if self._best(column) < 1 or term.column in term.node.columns:
            return True
        return term.similarity(column) >= SAME_NAME

    def _match(self, branch: Branch, columns: list[Column], families: Sequence[Family]) -> Branch:
        keys = {key.column for key in branch.keys if key.rate == 1}
        columns = [column for column in columns if self._best(column) < 1 and column not in keys]
        if not columns or len(branch.frame.starts) < 2:
            return branch
        searched, held_out = branch.frame.split(columns)
        sample = Sample(searched, branch.fresh)
        for column in columns:
            guesses = (formula for family in families for formula in family(sample, column))
            match = self._first_exact(branch, held_out, column, guesses)
            if match and branch.frame.fans_out and match.form is not Form.AGGREGATE:
                branch = branch._replace(frame=branch.frame.narrowed(match.formula.hits))
        return branch

    def _match_mappings(self, branch: Branch) -> None:
        """Look for mappings. This comes last, since any other formula explains better."""
        frame = branch.frame
        columns = [c for c in self._open() if c.distinct > 1 and self._best(c) < NEARLY_ALL]
        if columns and self.proved and len(frame.starts) > 3:
            sample = Sample(frame.taking(frame.starts[::2]), branch.fresh)
            held_out = frame.taking(frame.starts[1::2])
            for column in columns:
                self._first_exact(branch, held_out, column, mappings(sample, column))

    def _first_exact(
        self, branch: Branch, held_out: Frame, column: Column, guesses: Iterator[Formula]
    ) -> Match | None:
        for formula in guesses:
            hits = formula.hits(held_out)
            rate = share(held_out.any(hits))
            if rate < MIN_MATCH or rate <= self._best(column):
                continue
            if (match := check(held_out, column, formula, hits)).is_proof:
                self._record(branch, match)
                if match.rate == 1:
                    return match
        return None

    def _record(self, branch: Branch, match: Match) -> None:
        if match.rate >= MIN_MATCH:
            self.found[match.column].append(match)
            if match.is_proof:
                self.proved.add(match)
                if match.bits >= 1 and match.form is Form.AGGREGATE:
                    self.proved.update(branch.keys)


def _narrow_by_keys(
    frame: Frame, guesses: Guesses, earlier: Sequence[Match]
) -> tuple[Frame, list[Match]]:
    """Where a join fans out, keep the rows that agree with the target in its likely key.

    The least or greatest of a group's values is also one of them, but is no key.
    """
    keys: list[Match] = []
    for *_, number in sorted(_ranked(frame, guesses)):
        column, formula = guesses[number]
        if frame.fans_out and all(key.column is not column for key in (*earlier, *keys)):
            hits = formula.hits(frame)
            if _holds(frame, column, hits) and not is_extreme(frame, column, formula.sql.terms[0]):
                keys.append(check(frame, column, formula, hits))
                frame = frame.narrowed(formula.hits)
    return frame, keys


def _ranked(frame: Frame, guesses: Guesses) -> Iterator[tuple[bool, float, float, int]]:
    """Rank possible keys. A grouping key agrees only as chance would, so it needs other grounds."""
    for number, (column, formula) in enumerate(guesses):
        hits = formula.hits(frame)
        if not hits.all() and _holds(frame, column, hits):
            match = check(frame, column, formula, hits)
            fit = share(KeySet(column.keys).holds(formula.sql.terms[0].keys(frame)))
            is_sure = match.bits > match.checked / 2 and match.is_proof
            if is_sure or column.kind is not Kind.NUMBER or match.similarity > 0.5 or fit > 0.9:
                yield not is_sure, -match.similarity - fit, -match.bits, number


def _holds(frame: Frame, column: Column, hits: Mask) -> bool:
    is_filled = frame.wanted(column) != NULL
    return bool(is_filled.any() and share(frame.any(hits)[is_filled]) >= NEARLY_ALL)
