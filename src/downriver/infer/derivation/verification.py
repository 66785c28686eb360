"""Verify a table's candidate sources against its rows.

A search is costly, and most overlaps mean nothing. So each candidate is screened on a few rows, and
only those that show copied columns are searched, with a few from which the table might have been
computed.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from downriver.infer.candidates import Candidate, Pair
from downriver.infer.derivation.derivation import (
    MOSTLY,
    NEARLY_ALL,
    Derivation,
    Grain,
    Match,
    Recount,
    grain_of,
    tree_of,
)
from downriver.infer.derivation.search import MAX_ROWS, JoinSearch
from downriver.infer.formulas.formula import Form, Term
from downriver.infer.frames import MAX_REPEATS, Frame, Joins, Node
from downriver.infer.names import SAME_NAME, column_similarity
from downriver.infer.tables import NULL, Column, Kind, Mask, Table, share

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
MERIT = attrgetter("merit")

Matches = dict[Column, Match]

MIN_BITS = 20
MIN_BITS_FOR_ONE_COLUMN = 60
MIN_VALUES_WITHOUT_A_NAME = 10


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
    verifier.search(verifier.screen(outside), verifier.reach(outside), PATIENCE)
    reach = verifier.reach(inside)
    if verifier.is_traced or reach >= MIN_REACH:
        alignments = verifier.worth_it_within(verifier.screen(inside))
        verifier.search(alignments, reach, 0 if verifier.is_traced else LITTLE_PATIENCE)
    return verifier.found


def _anchors(candidate: Candidate) -> list[Pair]:
    """Choose the likely copies that tell the most rows apart."""
    worth = {}
    for pair in candidate.pairs:
        ours, theirs = pair.target, pair.source
        apart = theirs.distinct / theirs.rows + min(ours.distinct / min(ours.rows, theirs.rows), 1)
        if theirs.is_unique or ours.filled <= MAX_REPEATS * ours.distinct:
            worth[pair] = pair.probability**0.5 * apart * ours.filled / ours.rows
    return sorted(worth, key=worth.__getitem__, reverse=True)[:ANCHORS_TO_TRY]


def _copy_rates(frame: Frame) -> list[float]:
    matches = choose_matches(JoinSearch(frame).match_copies(), frame)
    is_proved = evidence(matches, frame) >= MIN_BITS
    return [match.rate for match in matches.values()] if is_proved else []


class _Verifier:
    def __init__(self, target: Table, joins: Joins) -> None:
        self._target = target
        self._joins = joins
        self.found: list[Derivation] = []

    @property
    def is_traced(self) -> bool:
        return any(derivation.completeness >= MOSTLY for derivation in self.found)

    def reach(self, candidates: Sequence[Candidate]) -> float:
        """Give the share of the facts that candidates hold, or are numbers and may be computed."""
        columns, pairs = self._target.columns, (p for own in candidates for p in own.pairs)
        held = {p.target.name for p in pairs if p.containment > 0.5 and p.probability >= LIKELY}
        facts = [c for c in columns if c.distinct > 1 and not self._joins.is_id(c)] or columns
        return sum(c.name in held or c.kind is Kind.NUMBER for c in facts) / len(facts)

    def screen(self, candidates: Sequence[Candidate]) -> list[Alignment]:
        """Align each worthy candidate on a few rows, and list the best first."""
        worthy = (p for n, p in enumerate(candidates) if n < ALWAYS_TRIED or p.score >= MIN_SCORE)
        best = (max(self._alignments(one), key=MERIT, default=None) for one in worthy)
        return sorted(filter(None, best), key=MERIT, reverse=True)

    def _alignments(self, candidate: Candidate) -> Iterator[Alignment]:
        target, shared_columns = self._target, {pair.target.name for pair in candidate.pairs}
        has_more = len(shared_columns) > 1 or len(target.columns) <= GROUP_KEYS
        for number, pair in enumerate(_anchors(candidate)):
            if pair.probability < number * LIKELY:
                continue
            root = Node(candidate.source, (pair.source,), None, (pair.target,))
            groups = int(SCREENING_GROUPS / root.table.fraction)
            frame = Frame.anchored(self._joins, target, root, groups, MAX_SCREENING_ROWS)
            coverage = coverage_of(frame) if len(frame) else 0
            if coverage < MIN_COVERAGE * min(root.table.total_rows / target.total_rows, 1):
                continue
            rates = _copy_rates(frame) if has_more else []
            promise = pair.probability * coverage**2 * self._may_key(pair.target)
            # Rows that claim one row of the source and disagree are not drifted, but misaligned.
            is_many_to_one = pair.source.is_unique and not pair.target.is_unique
            is_doubtful = is_many_to_one and min(rates, default=1) < 1
            copied = round(sum(rates) * coverage * (0.75 if is_doubtful else 1), 2)
            yield Alignment(root, coverage, copied, promise)
            if coverage == 1 and rates and (min(rates) == 1 or not (frame.fans_out or is_doubtful)):
                return

    def _may_key(self, anchor: Column) -> bool:
        """Check that the anchor may be a key: with no copies, rows come from a row or a group."""
        column, target = anchor.whole or anchor, self._target
        is_key = column.distinct >= 0.9 * target.rows or not target.columns[0].is_unique
        return is_key and column in target.columns[:GROUP_KEYS] + self._joins.primary_keys[target]

    def worth_it_within(self, alignments: Sequence[Alignment]) -> Iterator[Alignment]:
        """Within a database, where much overlaps, keep likely copies and one likely summary."""
        columns = self._target.columns
        summaries = any(c.kind is Kind.NUMBER and not self._joins.is_id(c) for c in columns[1:])
        for alignment in alignments:
            is_leading = alignment.root.previous_columns[0] in columns[:2]
            is_promising = alignment.copied or alignment.promise >= PROMISING
            if alignment.copied >= MANY_COPIED * len(columns):
                yield alignment
            elif summaries and is_leading and is_promising:
                summaries = False
                yield alignment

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


def accept(search: JoinSearch, frame: Frame) -> Derivation | None:
    matches = choose_matches(search, frame)
    bits = evidence(matches, frame)
    if bits < MIN_BITS:
        return None
    recount = Recount(frame)
    matches = {column: recount.match(match) for column, match in matches.items()}
    frame, root, target = recount.frame(), frame.nodes[0], frame.target
    nodes = tree_of(node for match in matches.values() for node in match.nodes).nodes
    coverage = coverage_of(frame)
    # An aggregated table has no row for each of the target's, and may be large.
    copied = [match.nodes for match in matches.values() if match.is_copy]
    frames = {n: recount.frame(search.steps[n]) for n in nodes if n is root or {n} in copied}
    grain = _grain(target, frames, coverage)
    is_sure = not any(node.may_lack_rows for node in nodes)
    substance = _substance(matches, frame)
    is_fresher = any(_is_fresher(match, frames) for match in matches.values())
    lost = _emptied(matches, recount, frames[grain.node], grain.node) if is_sure and grain else {}
    return Derivation(target, root, matches, bits, coverage, substance, grain, is_fresher, lost)


def choose_matches(search: JoinSearch, frame: Frame) -> Matches:
    """Choose each column's best match, then the simplest, then one in a table already used."""
    root, options = frame.nodes[0], {}
    for column in frame.target.columns:
        if proved := [m for m in search.found[column] if m in search.proved]:
            best = max(map(_merit, proved))
            options[column] = [match for match in proved if _merit(match) == best]
    certain = (ms[0].nodes for ms in options.values() if all(m.nodes == ms[0].nodes for m in ms))
    needed = set(tree_of(node for nodes in certain for node in nodes).nodes or [root])
    is_summary = any(own[0].form is Form.AGGREGATE for own in options.values())

    def preference(match: Match) -> float:
        """Break a tie. Both sides of a join hold its key, and the side that owns it wins."""
        depth = max(len(node.path) for node in match.nodes)
        is_subject = is_summary or match.column is frame.target.columns[0]
        owns, is_needed = is_subject and match.terms[0].column.is_unique, match.nodes <= needed
        return 3 * is_needed + 2.5 * match.similarity**2 + owns + match.grain - depth / 100

    chosen: Matches = {}
    for column, own in options.items():
        chosen[column] = max(own, key=preference)
        needed |= chosen[column].nodes
    for column in frame.target.columns:
        weak = [m for m in search.found[column] if _is_credible(m, needed, root)]
        old = chosen.get(column)
        if weak and (old is None or old.form is Form.MAPPING or old.rate < 1):
            chosen[column] = max(weak, key=preference)
    surrogate = _surrogate_key(frame.target, chosen)
    return {c: chosen[c] for c in frame.target.columns if c in chosen and c is not surrogate}


def _merit(match: Match) -> tuple[float, int]:
    return round(match.rate - 0.05 * (match.form is Form.MAPPING), 3), -match.form


def _is_credible(match: Match, needed: set[Node], root: Node) -> bool:
    """Admit a match with too little support, if it is exact and its table is used anyway."""
    if match.rate < 1:
        return False
    if match.column in root.previous_columns:
        return match.nodes <= needed | {root}
    is_informative = match.is_copy and match.column.distinct > 1 and match.bits >= 2
    return match.nodes <= needed and (match.similarity >= SAME_NAME or is_informative)


def _surrogate_key(target: Table, chosen: Matches) -> Column | None:
    """Find a first column that counts up, and equals a source's id only by accident."""
    first = target.columns[0]
    if first not in chosen or not first.counts_up:
        return None
    others = (chosen[column] for column in target.columns[1:] if column in chosen)
    return first if any(m.is_copy and m.terms == chosen[first].terms for m in others) else None


def _substance(matches: Matches, frame: Frame) -> float:
    """Measure the facts explained. Tables written together share keys and times, uncopied."""
    root = frame.nodes[0]
    copies = sum(m.is_copy and m.nodes == {root} for m in matches.values())
    if copies == len(root.table.columns) == len(frame.target.columns) > 1:
        return 1
    facts = [c for c in frame.target.columns if c.distinct > 1 and not frame.joins.is_id(c)]
    explained = [matches[c] for c in facts if c in matches and matches[c].form is not Form.MAPPING]
    if len(matches) < 4 and all(m.is_copy and m.column.kind is Kind.TIME for m in explained):
        return 0
    return sum(match.rate for match in explained) / len(facts) if facts else 0


def coverage_of(frame: Frame) -> float:
    """Estimate the share of the target's rows that align, had the source not been sampled."""
    target, root = frame.target, frame.nodes[0]
    (ours,), (theirs,) = root.previous_columns, root.columns
    by_key = root.table.sampled_by == theirs.name
    expected = root.table.fraction if by_key or 2 * theirs.distinct > theirs.rows else 1
    if by_key and target.sampled_by == ours.name:
        expected = min(expected / target.fraction, 1)
    seen = len(frame.starts) / frame.tried
    noise = 3 * math.sqrt(expected * (1 - expected) / min(frame.tried, ours.distinct))
    return 1 if seen >= expected - noise else seen / expected


def evidence(matches: Matches, frame: Frame) -> float:
    """Sum the evidence in bits. Agreement in the column that aligned the rows counts for none."""
    root = frame.nodes[0]
    informative = [match for match in matches.values() if _is_independent(match, frame)]
    bits = sum(match.bits for match in informative)
    value_bits = sum(match.value_bits for match in matches.values())
    if len(frame.target.columns) == 1 and root.columns[0].kind is Kind.TEXT:
        return value_bits * (value_bits >= MIN_BITS_FOR_ONE_COLUMN)
    # A few rows cannot show much by their order, so there the values must do the rest.
    is_aligned = bits >= min(MIN_BITS, max(0.8 * frame.target.rows, 2))
    return bits + value_bits if is_aligned else 0


def _is_independent(match: Match, frame: Frame) -> bool:
    root, rows = frame.nodes[0], frame.target_rows[frame.starts[:200]]
    (anchor,) = root.previous_columns
    if match.form is Form.MAPPING or match.kappa < 0.5:
        return False
    # Any run of equal values in the source would match a column that hardly varies.
    if match.is_copy and match.column.frequencies[:-1].max(initial=0) > 0.9:
        return False
    if (match.column.keys_at(rows) == anchor.keys_at(rows)).mean() > 0.9:
        return False
    is_of_anchor = all(term.column in root.columns for term in match.terms)
    return match.form is Form.AGGREGATE or not is_of_anchor or anchor.specificity > 4


def _grain(target: Table, frames: Mapping[Node, Frame], coverage: float) -> Grain | None:
    options = []
    for node, frame in frames.items():
        rows = np.flatnonzero(np.bincount(frame.rows(node) + 1)[1:])
        if 0.98 * len(frame.starts) <= len(rows) <= 1.02 * len(frame.starts):
            is_whole = frame.tried == target.total_rows and node.table.fraction == 1
            # A sample's coverage is too rough to tell of a few rows, where the counts are exact.
            found = target.total_rows * (coverage if coverage < NEARLY_ALL else 1)
            options.append((node, rows, len(rows) if is_whole else round(found), frame))
    if not options:
        return None
    node, rows, count, frame = min(options, key=lambda option: option[0].table.total_rows)
    return grain_of(frame.joins, node, rows, max(node.table.total_rows - max(count, 1), 0))


def _emptied(matches: Matches, recount: Recount, frame: Frame, node: Node) -> dict[Column, Mask]:
    """Find the groups in which a column that is no plain copy has lost its value to null."""
    emptied = {}
    for column in (c for c in frame.target.columns if c.filled < c.rows):
        match = matches.get(column)
        if match is None or not column.distinct or match.form is Form.MAPPING:
            term = _source_of_the_rest(column, frame, node)
            own, hits = frame, term.keys(frame) == NULL if term else None
        elif match.rate < 1 and match.form in (Form.REVERSIBLE, Form.LOSSY):
            own = recount.frame(match.steps)
            hits = match.formula.hits(own)
        else:
            continue
        if hits is not None and (lost := ~own.any(hits) & (own.wanted(column) == NULL)).any():
            emptied[column] = np.zeros(frame.target.rows, bool)
            emptied[column][own.groups[own.starts][lost]] = True
    return emptied


def _source_of_the_rest(column: Column, frame: Frame, node: Node) -> Term | None:
    """Find the column that agrees in the few values that are left, or in name if none is."""
    wanted = frame.wanted(column)
    similarity = {c: column_similarity(column.name, "", c.name) for c in node.table.columns}
    for source in sorted(similarity, key=lambda source: -similarity[source]):
        if similarity[source] >= SAME_NAME or column.distinct >= MIN_VALUES_WITHOUT_A_NAME:
            differs = ~frame.any(frame.keys(node, source) == frame.spread(wanted))
            if share(differs[wanted != NULL]) <= 1 - NEARLY_ALL:
                return Term(node, source)
    return None


def _is_fresher(match: Match, frames: Mapping[Node, Frame]) -> bool:
    """Check that the source's time is the later, where a copied time differs."""
    if not match.is_copy or match.column.kind is not Kind.TIME or match.rate == 1:
        return False
    (term,) = match.terms
    frame = frames[term.node]
    leads = term.numbers(frame) - match.column.numbers_at(frame.target_rows)
    return bool((leads > 0).sum() > 9 * (leads < 0).sum())
