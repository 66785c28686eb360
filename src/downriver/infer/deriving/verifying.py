"""Which of a table's proposed sources its rows bear out.

A search is costly, and most overlaps mean nothing. So each source gets a glance, and only those
that show copied columns get a search, with a few from which the table might have been computed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from downriver.infer.aligning.exploring import MOST_ROWS, Exploration
from downriver.infer.aligning.frames import Frame
from downriver.infer.aligning.joins import Joins, Node
from downriver.infer.candidates.copies import Proposal
from downriver.infer.columns import Kind
from downriver.infer.deriving.derivation import MOSTLY, NEARLY_ALL, Derivation
from downriver.infer.deriving.settling import settle
from downriver.infer.deriving.trials import GROUP_KEYS, LIKELY, Trial, best_trial
from downriver.infer.tables import Table

SLOTS, SLOTS_FOR_A_GUESS = 1_000, 300
PATIENCE, LITTLE_PATIENCE = 10, 2
SEARCHES_IN_A_DATABASE = 3
MOST_GUESSES = 2
ALWAYS_TRIED = 3
A_LIST = 30
"""The least mean length of a text that may be a list of values."""
LEAST_SCORE = 0.6
LEAST_REACH = 0.6
MANY_COPIED = 0.45
PROMISING = 0.3


def verify(target: Table, proposals: Sequence[Proposal], joins: Joins) -> list[Derivation]:
    """Other databases come first."""
    inside = [p for p in proposals if p.source.database == target.database]
    outside = [p for p in proposals if p.source.database != target.database]
    search = _Search(target, joins)
    search.among(_trials(target, outside, joins), _reach(target, outside, joins), PATIENCE)
    reach = _reach(target, inside, joins)
    if search.is_traced or reach >= LEAST_REACH:
        trials = _worth_it_within(target, _trials(target, inside, joins), joins)
        search.among(trials, reach, 0 if search.is_traced else LITTLE_PATIENCE)
    return search.found


def _trials(target: Table, proposals: Sequence[Proposal], joins: Joins) -> list[Trial]:
    worthy = (p for n, p in enumerate(proposals) if n < ALWAYS_TRIED or p.score >= LEAST_SCORE)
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
            elif trial.promise >= LIKELY and guesses < MOST_GUESSES and not self.is_traced:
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
        frame = Frame.anchored(self._joins, self._target, root, tried, MOST_ROWS)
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
