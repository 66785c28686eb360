"""Accept one derivation from what a search found, or none if chance would explain it."""

import math
from collections.abc import Mapping

import numpy as np

from downriver.infer.columns import NULL, Column, Kind, Mask, share
from downriver.infer.derivation.checking import Match, Recount
from downriver.infer.derivation.derivation import (
    NEARLY_ALL,
    Derivation,
    Grain,
    find_filter,
    tree_of,
)
from downriver.infer.derivation.search import JoinSearch
from downriver.infer.formulas.formula import Form, Term
from downriver.infer.frames import Frame, Node
from downriver.infer.names import SAME_NAME, column_similarity
from downriver.infer.tables import Table

Matches = dict[Column, Match]

MIN_BITS = 20
MIN_BITS_FOR_ONE_COLUMN = 60
MIN_VALUES_WITHOUT_A_NAME = 10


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
        return _preference(match, needed, is_summary or match.column is frame.target.columns[0])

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


def _preference(match: Match, needed: set[Node], is_subject: bool) -> float:
    """Break a tie. Both sides of a join hold its key, and the side that owns it is preferred."""
    depth = max(len(node.path) for node in match.nodes)
    owns = is_subject and match.terms[0].column.is_unique
    is_needed = match.nodes <= needed
    return 3 * is_needed + 2.5 * match.similarity**2 + owns + match.grain - depth / 100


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
    missing = max(node.table.total_rows - max(count, 1), 0)
    kept = 1 - missing / node.table.total_rows
    return Grain(node, missing, find_filter(frame.joins, node, rows, kept) if missing else None)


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
