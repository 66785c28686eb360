"""Which of a table's proposed sources its rows bear out.

A search is costly, and most overlaps mean nothing. So each source gets a glance, and only those
that show copied columns get a search, with a few from which the table might have been computed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from downriver.infer.alignment.exploring import MAX_ROWS, Exploration
from downriver.infer.alignment.frames import MAX_REPEATS, Frame, Joins, Node
from downriver.infer.candidates import Pair, Proposal
from downriver.infer.columns import Column, Kind
from downriver.infer.derivation.acceptance import (
    ENOUGH_BITS,
    choose_findings,
    coverage_of,
    evidence,
    settle,
)
from downriver.infer.derivation.derivation import MOSTLY, NEARLY_ALL, Derivation
from downriver.infer.tables import Table

# MERGED infer.deriving.trials
# A glance at a proposed source: which column aligns the rows, and whether others then agree.

ANCHORS_TO_TRY = 3
TRIALS_SLOTS, TRIALS_MAX_ROWS = 100, 2_000
MIN_COVERAGE = 0.5
GROUP_KEYS = 4
"""A summary's keys are among this many first columns."""
LIKELY = 0.1


class Trial(NamedTuple):
    root: Node
    coverage: float
    copied: float
    """How many of the target's columns, counting a partial match in part. Zero if unproved."""
    promise: float
    """That the anchor is a copy, and that the other columns were computed by it."""

    @property
    def merit(self) -> tuple[float, bool, float]:
        return self.copied, bool(self.copied) and self.root.columns[0].is_unique, self.promise


def best_trial(target: Table, proposal: Proposal, joins: Joins) -> Trial | None:
    trials = []
    has_more = (
        len({pair.target.name for pair in proposal.pairs}) > 1 or len(target.columns) <= GROUP_KEYS
    )
    for number, pair in enumerate(_anchors(proposal)):
        if pair.probability < number * LIKELY:
            continue
        root = Node(proposal.source, (pair.source,), None, (pair.target,))
        frame = Frame.anchored(
            joins, target, root, int(TRIALS_SLOTS / root.table.fraction), TRIALS_MAX_ROWS
        )
        coverage = coverage_of(frame) if len(frame) else 0
        if coverage < MIN_COVERAGE * min(root.table.total_rows / target.total_rows, 1):
            continue
        matches = _matches(frame) if has_more else []
        promise = pair.probability * coverage**2
        may_key = _may_key(pair.target, target, joins)
        # Rows that claim one row of the source and disagree are not drifted, but misaligned.
        is_doubtful = (
            min(matches, default=1) < 1 and pair.source.is_unique and not pair.target.is_unique
        )
        copied = round(sum(matches) * coverage * (0.75 if is_doubtful else 1), 2)
        trials.append(Trial(root, coverage, copied, promise * may_key))
        if coverage == 1 and matches and (min(matches) == 1 or not (frame.fans_out or is_doubtful)):
            break
    return max(trials, key=lambda trial: trial.merit, default=None)


def _anchors(proposal: Proposal) -> list[Pair]:
    """Likely copies that tell the most rows apart."""

    def worth(pair: Pair) -> float:
        ours, theirs = pair.target, pair.source
        apart = theirs.distinct / theirs.rows + min(ours.distinct / min(ours.rows, theirs.rows), 1)
        return float(pair.probability**0.5 * apart * ours.filled / ours.rows)

    usable = [
        pair
        for pair in proposal.pairs
        if pair.source.is_unique or pair.target.filled <= MAX_REPEATS * pair.target.distinct
    ]
    return sorted(usable, key=worth, reverse=True)[:ANCHORS_TO_TRY]


def _matches(frame: Frame) -> list[float]:
    findings = choose_findings(Exploration(frame).glance(), frame)
    is_proved = evidence(findings, frame) >= ENOUGH_BITS
    return [finding.match for finding in findings.values()] if is_proved else []


def _may_key(anchor: Column, target: Table, joins: Joins) -> bool:
    """With nothing copied, rows can only have been computed one from one, or from a group."""
    column = anchor.whole or anchor
    is_key = column.distinct >= 0.9 * target.rows or not target.columns[0].is_unique
    return is_key and column in (*target.columns[:GROUP_KEYS], *joins.primary_keys[target])


# MERGED infer.deriving.verifying

SLOTS, SLOTS_FOR_A_GUESS = 1_000, 300
PATIENCE, LITTLE_PATIENCE = 10, 2
SEARCHES_IN_A_DATABASE = 3
MAX_GUESSES = 2
ALWAYS_TRIED = 3
A_LIST = 30
"""The least mean length of a text that may be a list of values."""
MIN_SCORE = 0.6
MIN_REACH = 0.6
MANY_COPIED = 0.45
PROMISING = 0.3


def verify(target: Table, proposals: Sequence[Proposal], joins: Joins) -> list[Derivation]:
    """Other databases come first."""
    inside = [p for p in proposals if p.source.database == target.database]
    outside = [p for p in proposals if p.source.database != target.database]
    search = _Search(target, joins)
    search.among(_trials(target, outside, joins), _reach(target, outside, joins), PATIENCE)
    reach = _reach(target, inside, joins)
    if search.is_traced or reach >= MIN_REACH:
        trials = _worth_it_within(target, _trials(target, inside, joins), joins)
        search.among(trials, reach, 0 if search.is_traced else LITTLE_PATIENCE)
    return search.found


def _trials(target: Table, proposals: Sequence[Proposal], joins: Joins) -> list[Trial]:
    worthy = (p for n, p in enumerate(proposals) if n < ALWAYS_TRIED or p.score >= MIN_SCORE)
    trials = (best_trial(target, proposal, joins) for proposal in worthy)
    return sorted(filter(None, trials), key=lambda trial: trial.merit, reverse=True)


def _reach(target: Table, proposals: Sequence[Proposal], joins: Joins) -> float:
    """The share of its facts that the sources hold, or that are numbers, which may be computed."""
    pairs = (pair for proposal in proposals for pair in proposal.pairs)
    held = {
        pair.target.name for pair in pairs if pair.containment > 0.5 and pair.probability >= LIKELY
    }
    facts = [c for c in target.columns if c.distinct > 1 and not joins.is_id(c)]
    within = [c.name in held or c.kind is Kind.NUMBER for c in facts or target.columns]
    return sum(within) / len(within)


def _worth_it_within(target: Table, trials: Sequence[Trial], joins: Joins) -> Iterator[Trial]:
    """Within a database, much overlaps. Only likely copies are searched, and one likely summary."""
    summaries = any(c.kind is Kind.NUMBER and not joins.is_id(c) for c in target.columns[1:])
    for trial in trials:
        is_leading = trial.root.previous_columns[0] in target.columns[:2]
        is_promising = trial.copied or trial.promise >= PROMISING
        if trial.copied >= MANY_COPIED * len(target.columns):
            yield trial
        elif summaries and is_leading and is_promising:
            summaries = False
            yield trial


class _Search:
    def __init__(self, target: Table, joins: Joins) -> None:
        self._target = target
        self._joins = joins
        self.found: list[Derivation] = []

    @property
    def is_traced(self) -> bool:
        return any(derivation.completeness >= MOSTLY for derivation in self.found)

    def among(self, trials: Iterable[Trial], reach: float, patience: int) -> None:
        searches: Counter[str] = Counter()
        guesses = 0
        for trial in trials:
            source = trial.root.table
            if any(source in derivation.sources for derivation in self.found):
                continue
            if trial.copied:
                searches[source.database] += 1
                is_deep = searches[source.database] <= SEARCHES_IN_A_DATABASE
                own = patience if self._is_central(trial) else min(patience, LITTLE_PATIENCE)
                self._run(trial, SLOTS, own * (is_deep and not self._is_complete(source)))
            elif trial.promise >= LIKELY and guesses < MAX_GUESSES and not self.is_traced:
                guesses += self._guess(trial, reach, patience)

    def _is_central(self, trial: Trial) -> bool:
        """It has most of the rows, and either tells them apart or gives many of the columns."""
        is_exact = trial.root.columns[0].is_unique or trial.root.previous_columns[0].is_unique
        is_wide = trial.copied >= MANY_COPIED * len(self._target.columns)
        return trial.coverage >= 0.5 and (is_exact or is_wide)

    def _is_complete(self, source: Table) -> bool:
        own = (d for d in self.found if d.root.table.database == source.database)
        return any(derivation.completeness == 1 for derivation in own)

    def _guess(self, trial: Trial, reach: float, patience: int) -> bool:
        """A table with texts of its own is no summary, though each row may be made from one."""
        rest = self._target.columns[GROUP_KEYS:]
        has_texts = any(c.kind is Kind.TEXT and c.distinct > 1 and c.width < A_LIST for c in rest)
        is_one_to_one = trial.root.columns[0].is_unique and trial.root.previous_columns[0].is_unique
        if not rest or (reach >= MOSTLY and not has_texts):
            self._run(trial, SLOTS_FOR_A_GUESS, patience)
        elif not (is_one_to_one and trial.promise >= PROMISING):
            return False
        elif self._run(trial, SLOTS_FOR_A_GUESS, min(patience, 1)):
            self.found.pop()
            self._run(trial, SLOTS, patience)
        return True

    def _run(self, trial: Trial, slots: int, patience: int) -> bool:
        tried = int(slots / trial.coverage / trial.root.table.fraction)
        derivation = self._derive(trial.root, tried, patience)
        if derivation and (root := _by_primary_key(derivation, self._joins)):
            by_key = self._derive(root, tried, patience)
            derivation = by_key if by_key and _aligns_better(by_key, derivation) else derivation
        self.found += filter(None, [derivation])
        return derivation is not None

    def _derive(self, root: Node, tried: int, patience: int) -> Derivation | None:
        frame = Frame.anchored(self._joins, self._target, root, tried, MAX_ROWS)
        return settle(Exploration(frame).search(patience), frame) if len(frame) else None


def _by_primary_key(derivation: Derivation, joins: Joins) -> Node | None:
    """Give another way to align the rows, where the column that did may itself have drifted."""
    root, key = derivation.root, joins.primary_keys[derivation.target]
    finding = derivation.findings.get(key[0]) if len(key) == 1 else None
    if not finding or not finding.is_copy or finding.nodes != {root}:
        return None
    source = finding.terms[0].column
    is_amiss = derivation.coverage < 1 or finding.match < 1
    is_other = key != root.previous_columns and source.is_unique
    return Node(root.table, (source,), None, key) if is_amiss and is_other else None


def _aligns_better(by_key: Derivation, first: Derivation) -> bool:
    """Many rows that share only an id are another source's, and have not drifted."""
    gain, added = by_key.completeness - first.completeness, by_key.coverage - first.coverage
    return gain > (0 if first.coverage >= NEARLY_ALL else max(added, 0) / 2)
