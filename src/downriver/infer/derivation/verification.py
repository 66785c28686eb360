"""Verify a table's candidate sources against its rows.

A search is costly, and most overlaps mean nothing. So each candidate is screened on a few rows, and
only those that show copied columns are searched, with a few from which the table might have been
computed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from downriver.infer.candidates import Candidate, Pair
from downriver.infer.columns import Column, Kind
from downriver.infer.derivation.acceptance import (
    MIN_BITS,
    accept,
    choose_matches,
    coverage_of,
    evidence,
)
from downriver.infer.derivation.derivation import MOSTLY, NEARLY_ALL, Derivation
from downriver.infer.derivation.search import MAX_ROWS, JoinSearch
from downriver.infer.frames import MAX_REPEATS, Frame, Joins, Node
from downriver.infer.tables import Table

ANCHORS_TO_TRY = 3
SCREENING_GROUPS, MAX_SCREENING_ROWS = 100, 2_000
MIN_COVERAGE = 0.5
GROUP_KEYS = 4
"""A summary's keys are among this many first columns."""
LIKELY = 0.1
SEARCH_GROUPS, GUESS_GROUPS = 1_000, 300
PATIENCE, LITTLE_PATIENCE = 10, 2
SEARCHES_IN_A_DATABASE = 3
MAX_GUESSES = 2
ALWAYS_TRIED = 3
MIN_LIST_LENGTH = 30
"""The least mean length of a text that may be a list of values."""
MIN_SCORE = 0.6
MIN_REACH = 0.6
MANY_COPIED = 0.45
PROMISING = 0.3


class Alignment(NamedTuple):
    """A column that aligns the target with a candidate, and what screening showed."""

    root: Node
    coverage: float
    copied: float
    """How many of the target's columns, counting a partial match in part. Zero if unproved."""
    promise: float
    """That the anchor is a copy, and that the other columns were computed by it."""

    @property
    def is_unique(self) -> tuple[bool, bool]:
        """Whether the aligning column is unique in the source, and in the target."""
        return self.root.columns[0].is_unique, self.root.previous_columns[0].is_unique

    @property
    def merit(self) -> tuple[float, bool, float]:
        return self.copied, bool(self.copied) and self.is_unique[0], self.promise


def verify(target: Table, candidates: Sequence[Candidate], joins: Joins) -> list[Derivation]:
    """List the derivations that the rows bear out. Other databases come first."""
    inside = [p for p in candidates if p.source.database == target.database]
    outside = [p for p in candidates if p.source.database != target.database]
    verifier = _Verifier(target, joins)
    verifier.search(_alignments(target, outside, joins), _reach(target, outside, joins), PATIENCE)
    reach = _reach(target, inside, joins)
    if verifier.is_traced or reach >= MIN_REACH:
        alignments = _worth_it_within(target, _alignments(target, inside, joins), joins)
        verifier.search(alignments, reach, 0 if verifier.is_traced else LITTLE_PATIENCE)
    return verifier.found


def _best_alignment(target: Table, candidate: Candidate, joins: Joins) -> Alignment | None:
    alignments = []
    shared_columns = {pair.target.name for pair in candidate.pairs}
    has_more = len(shared_columns) > 1 or len(target.columns) <= GROUP_KEYS
    for number, pair in enumerate(_anchors(candidate)):
        if pair.probability < number * LIKELY:
            continue
        root = Node(candidate.source, (pair.source,), None, (pair.target,))
        groups = int(SCREENING_GROUPS / root.table.fraction)
        frame = Frame.anchored(joins, target, root, groups, MAX_SCREENING_ROWS)
        coverage = coverage_of(frame) if len(frame) else 0
        if coverage < MIN_COVERAGE * min(root.table.total_rows / target.total_rows, 1):
            continue
        rates = _copy_rates(frame) if has_more else []
        promise = pair.probability * coverage**2
        may_key = _may_key(pair.target, target, joins)
        # Rows that claim one row of the source and disagree are not drifted, but misaligned.
        is_many_to_one = pair.source.is_unique and not pair.target.is_unique
        is_doubtful = is_many_to_one and min(rates, default=1) < 1
        copied = round(sum(rates) * coverage * (0.75 if is_doubtful else 1), 2)
        alignments.append(Alignment(root, coverage, copied, promise * may_key))
        if coverage == 1 and rates and (min(rates) == 1 or not (frame.fans_out or is_doubtful)):
            break
    return max(alignments, key=lambda alignment: alignment.merit, default=None)


def _anchors(candidate: Candidate) -> list[Pair]:
    """Choose the likely copies that tell the most rows apart."""

    def worth(pair: Pair) -> float:
        ours, theirs = pair.target, pair.source
        apart = theirs.distinct / theirs.rows + min(ours.distinct / min(ours.rows, theirs.rows), 1)
        return float(pair.probability**0.5 * apart * ours.filled / ours.rows)

    usable = [
        p
        for p in candidate.pairs
        if p.source.is_unique or p.target.filled <= MAX_REPEATS * p.target.distinct
    ]
    return sorted(usable, key=worth, reverse=True)[:ANCHORS_TO_TRY]


def _copy_rates(frame: Frame) -> list[float]:
    matches = choose_matches(JoinSearch(frame).match_copies(), frame)
    is_proved = evidence(matches, frame) >= MIN_BITS
    return [match.rate for match in matches.values()] if is_proved else []


def _may_key(anchor: Column, target: Table, joins: Joins) -> bool:
    """Check that the anchor may be a key: with no copies, rows come from a row or a group."""
    column = anchor.whole or anchor
    is_key = column.distinct >= 0.9 * target.rows or not target.columns[0].is_unique
    return is_key and column in (*target.columns[:GROUP_KEYS], *joins.primary_keys[target])


def _alignments(target: Table, candidates: Sequence[Candidate], joins: Joins) -> list[Alignment]:
    worthy = (p for n, p in enumerate(candidates) if n < ALWAYS_TRIED or p.score >= MIN_SCORE)
    alignments = (_best_alignment(target, candidate, joins) for candidate in worthy)
    return sorted(filter(None, alignments), key=lambda alignment: alignment.merit, reverse=True)


def _reach(target: Table, candidates: Sequence[Candidate], joins: Joins) -> float:
    """Give the share of the facts that candidates hold, or that are numbers and may be computed."""
    pairs = (pair for candidate in candidates for pair in candidate.pairs)
    held = {p.target.name for p in pairs if p.containment > 0.5 and p.probability >= LIKELY}
    facts = [c for c in target.columns if c.distinct > 1 and not joins.is_id(c)]
    within = [c.name in held or c.kind is Kind.NUMBER for c in facts or target.columns]
    return sum(within) / len(within)


def _worth_it_within(
    target: Table, alignments: Sequence[Alignment], joins: Joins
) -> Iterator[Alignment]:
    """Within a database, where much overlaps, keep only likely copies and one likely summary."""
    summaries = any(c.kind is Kind.NUMBER and not joins.is_id(c) for c in target.columns[1:])
    for alignment in alignments:
        is_leading = alignment.root.previous_columns[0] in target.columns[:2]
        is_promising = alignment.copied or alignment.promise >= PROMISING
        if alignment.copied >= MANY_COPIED * len(target.columns):
            yield alignment
        elif summaries and is_leading and is_promising:
            summaries = False
            yield alignment


class _Verifier:
    def __init__(self, target: Table, joins: Joins) -> None:
        self._target = target
        self._joins = joins
        self.found: list[Derivation] = []

    @property
    def is_traced(self) -> bool:
        return any(derivation.completeness >= MOSTLY for derivation in self.found)

    def search(self, alignments: Iterable[Alignment], reach: float, patience: int) -> None:
        searches: Counter[str] = Counter()
        guesses = 0
        for alignment in alignments:
            source = alignment.root.table
            if any(source in derivation.sources for derivation in self.found):
                continue
            if alignment.copied:
                searches[source.database] += 1
                is_deep = searches[source.database] <= SEARCHES_IN_A_DATABASE
                own = patience if self._is_central(alignment) else min(patience, LITTLE_PATIENCE)
                follows_joins = is_deep and not self._is_complete(source)
                self._run(alignment, SEARCH_GROUPS, own if follows_joins else 0)
            elif alignment.promise >= LIKELY and guesses < MAX_GUESSES and not self.is_traced:
                guesses += self._guess(alignment, reach, patience)

    def _is_central(self, alignment: Alignment) -> bool:
        """Check that it has most rows, and either tells them apart or gives many columns."""
        is_exact = any(alignment.is_unique)
        is_wide = alignment.copied >= MANY_COPIED * len(self._target.columns)
        return alignment.coverage >= 0.5 and (is_exact or is_wide)

    def _is_complete(self, source: Table) -> bool:
        own = (d for d in self.found if d.root.table.database == source.database)
        return any(derivation.completeness == 1 for derivation in own)

    def _guess(self, alignment: Alignment, reach: float, patience: int) -> bool:
        """Search a source with no copied column. A table with texts of its own is no summary."""
        rest = self._target.columns[GROUP_KEYS:]
        texts = (column for column in rest if column.kind is Kind.TEXT)
        has_texts = any(column.distinct > 1 and column.width < MIN_LIST_LENGTH for column in texts)
        is_one_to_one = all(alignment.is_unique)
        if not rest or (reach >= MOSTLY and not has_texts):
            self._run(alignment, GUESS_GROUPS, patience)
        elif not (is_one_to_one and alignment.promise >= PROMISING):
            return False
        elif self._run(alignment, GUESS_GROUPS, min(patience, 1)):
            self.found.pop()
            self._run(alignment, SEARCH_GROUPS, patience)
        return True

    def _run(self, alignment: Alignment, groups: int, patience: int) -> bool:
        tried = int(groups / alignment.coverage / alignment.root.table.fraction)
        derivation = self._derive(alignment.root, tried, patience)
        if derivation and (root := _by_primary_key(derivation, self._joins)):
            by_key = self._derive(root, tried, patience)
            derivation = by_key if by_key and _aligns_better(by_key, derivation) else derivation
        self.found += filter(None, [derivation])
        return derivation is not None

    def _derive(self, root: Node, tried: int, patience: int) -> Derivation | None:
        frame = Frame.anchored(self._joins, self._target, root, tried, MAX_ROWS)
        return accept(JoinSearch(frame).run(patience), frame) if len(frame) else None


def _by_primary_key(derivation: Derivation, joins: Joins) -> Node | None:
    """Give another way to align the rows, where the column that did may itself have drifted."""
    root, key = derivation.root, joins.primary_keys[derivation.target]
    match = derivation.matches.get(key[0]) if len(key) == 1 else None
    if not match or not match.is_copy or match.nodes != {root}:
        return None
    source = match.terms[0].column
    is_amiss = derivation.coverage < 1 or match.rate < 1
    is_other = key != root.previous_columns and source.is_unique
    return Node(root.table, (source,), None, key) if is_amiss and is_other else None


def _aligns_better(by_key: Derivation, first: Derivation) -> bool:
    """Compare alignments. Many rows that share only an id are another source's, not drifted."""
    gain, added = by_key.completeness - first.completeness, by_key.coverage - first.coverage
    return gain > (0 if first.coverage >= NEARLY_ALL else max(added, 0) / 2)
