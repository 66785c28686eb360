"""From all that an exploration found to one derivation, or to none if chance would explain it."""

import math
from collections.abc import Mapping

import numpy as np

from downriver.infer.alignment.checking import Finding, Recount
from downriver.infer.alignment.exploring import Exploration
from downriver.infer.alignment.frames import Frame, Node
from downriver.infer.columns import NULL, Column, Kind, Mask, share
from downriver.infer.derivation.derivation import (
    NEARLY_ALL,
    Derivation,
    Grain,
    find_filter,
    tree_of,
)
from downriver.infer.formulas.formula import Shape, Term
from downriver.infer.names import SAME_NAME, column_likeness
from downriver.infer.tables import Table

# MERGED infer.deriving.selecting
# One finding for each column, of all that an exploration found.

Findings = dict[Column, Finding]


def choose_findings(exploration: Exploration, frame: Frame) -> Findings:
    """The best match, then the simplest. Ties go to tables that other columns need anyway."""
    root, options = frame.nodes[0], {}
    for column in frame.target.columns:
        if proved := [f for f in exploration.found[column] if f in exploration.proved]:
            best = max(map(_merit, proved))
            options[column] = [finding for finding in proved if _merit(finding) == best]
    certain = (
        own[0].nodes for own in options.values() if all(f.nodes == own[0].nodes for f in own)
    )
    needed = set(tree_of(node for nodes in certain for node in nodes).nodes or [root])
    is_summary = any(own[0].formula.shape is Shape.AGGREGATE for own in options.values())

    def preference(finding: Finding) -> float:
        return _preference(finding, needed, is_summary or finding.column is frame.target.columns[0])

    chosen: Findings = {}
    for column, own in options.items():
        chosen[column] = max(own, key=preference)
        needed |= chosen[column].nodes
    for column in frame.target.columns:
        weak = [f for f in exploration.found[column] if _is_credible(f, needed, root)]
        if weak and (
            column not in chosen
            or chosen[column].formula.shape is Shape.MAPPING
            or chosen[column].match < 1
        ):
            chosen[column] = max(weak, key=preference)
    surrogate = _surrogate_key(frame.target, chosen)
    return {c: chosen[c] for c in frame.target.columns if c in chosen and c is not surrogate}


def _merit(finding: Finding) -> tuple[float, int]:
    shape = finding.formula.shape
    return round(finding.match - 0.05 * (shape is Shape.MAPPING), 3), -shape


def _preference(finding: Finding, needed: set[Node], is_subject: bool) -> float:
    """Both sides of a join hold its key. What a row is about comes from the side that owns it."""
    depth = max(len(node.path) for node in finding.nodes)
    owns = is_subject and finding.terms[0].column.is_unique
    return (
        3 * (finding.nodes <= needed)
        + 2.5 * finding.likeness**2
        + owns
        + finding.grain
        - depth / 100
    )


def _is_credible(finding: Finding, needed: set[Node], root: Node) -> bool:
    """Too few rows or values to prove it, but it agrees, and its table is used in any case."""
    if finding.match < 1:
        return False
    if finding.column in root.previous_columns:
        return finding.nodes <= needed | {root}
    is_telling = finding.is_copy and finding.column.distinct > 1 and finding.bits >= 2
    return finding.nodes <= needed and (finding.likeness >= SAME_NAME or is_telling)


def _surrogate_key(target: Table, chosen: Findings) -> Column | None:
    """A first column that counts up equals a source's id by accident, if that id follows it."""
    first = target.columns[0]
    if first not in chosen or not first.counts_up:
        return None
    twins = (
        c for c in target.columns[1:] if c in chosen and chosen[c].terms == chosen[first].terms
    )
    return first if any(chosen[twin].is_copy for twin in twins) else None


# MERGED infer.deriving.settling

ENOUGH_BITS = 20
ENOUGH_BITS_FOR_ONE_COLUMN = 60
MIN_VALUES_WITHOUT_A_NAME = 10


def settle(exploration: Exploration, frame: Frame) -> Derivation | None:
    findings = choose_findings(exploration, frame)
    bits = evidence(findings, frame)
    if bits < ENOUGH_BITS:
        return None
    recount = Recount(frame)
    findings = {column: recount.finding(finding) for column, finding in findings.items()}
    frame, root, target = recount.frame(), frame.nodes[0], frame.target
    nodes = tree_of(node for finding in findings.values() for node in finding.nodes).nodes
    coverage = coverage_of(frame)
    # An aggregated table has no row for each of the target's, and may be large.
    copied = [finding.nodes for finding in findings.values() if finding.is_copy]
    frames = {n: recount.frame(exploration.steps[n]) for n in nodes if n is root or {n} in copied}
    grain = _grain(target, frames, coverage)
    is_sure = not any(node.may_lack_rows for node in nodes)
    return Derivation(
        target,
        root,
        findings,
        bits,
        coverage,
        _substance(findings, frame),
        grain,
        any(_is_fresher(finding, frames) for finding in findings.values()),
        _emptied(findings, recount, frames[grain.node], grain.node) if is_sure and grain else {},
    )


def _substance(findings: Findings, frame: Frame) -> float:
    """Tables that are written together share their keys and timestamps, but are no copies."""
    root = frame.nodes[0]
    copies = sum(f.is_copy and f.nodes == {root} for f in findings.values())
    if copies == len(root.table.columns) == len(frame.target.columns) > 1:
        return 1
    facts = [c for c in frame.target.columns if c.distinct > 1 and not frame.joins.is_id(c)]
    explained = [findings[column] for column in facts if column in findings]
    explained = [finding for finding in explained if finding.formula.shape is not Shape.MAPPING]
    if len(findings) < 4 and all(f.is_copy and f.column.kind is Kind.TIME for f in explained):
        return 0
    return sum(finding.match for finding in explained) / len(facts) if facts else 0


def coverage_of(frame: Frame) -> float:
    """As it would be had the source not been sampled."""
    target, root = frame.target, frame.nodes[0]
    (ours,), (theirs,) = root.previous_columns, root.columns
    by_key = root.table.sampled_by == theirs.name
    expected = root.table.fraction if by_key or 2 * theirs.distinct > theirs.rows else 1
    if by_key and target.sampled_by == ours.name:
        expected = min(expected / target.fraction, 1)
    seen = len(frame.starts) / frame.tried
    noise = 3 * math.sqrt(expected * (1 - expected) / min(frame.tried, ours.distinct))
    return 1 if seen >= expected - noise else seen / expected


def evidence(findings: Findings, frame: Frame) -> float:
    """In bits. That the column which aligned the rows agrees in them proves nothing."""
    root = frame.nodes[0]
    telling = [finding for finding in findings.values() if _is_independent(finding, frame)]
    bits = sum(finding.bits for finding in telling)
    value_bits = sum(finding.value_bits for finding in findings.values())
    if len(frame.target.columns) == 1 and root.columns[0].kind is Kind.TEXT:
        return value_bits * (value_bits >= ENOUGH_BITS_FOR_ONE_COLUMN)
    # A few rows cannot show much by their order, so there the values must do the rest.
    is_aligned = bits >= min(ENOUGH_BITS, max(0.8 * frame.target.rows, 2))
    return bits + value_bits if is_aligned else 0


def _is_independent(finding: Finding, frame: Frame) -> bool:
    root, rows = frame.nodes[0], frame.target_rows[frame.starts[:200]]
    (anchor,) = root.previous_columns
    if finding.formula.shape is Shape.MAPPING or finding.kappa < 0.5:
        return False
    # Any run of equal values in the source would match a column that hardly varies.
    if finding.is_copy and finding.column.frequencies[:-1].max(initial=0) > 0.9:
        return False
    if (finding.column.keys_at(rows) == anchor.keys_at(rows)).mean() > 0.9:
        return False
    is_of_anchor = all(term.column in root.columns for term in finding.terms)
    return finding.formula.shape is Shape.AGGREGATE or not is_of_anchor or anchor.specificity > 4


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


def _emptied(findings: Findings, recount: Recount, frame: Frame, node: Node) -> dict[Column, Mask]:
    """Find the slots in which a column that is no plain copy has lost its value to null."""
    emptied = {}
    for column in (c for c in frame.target.columns if c.filled < c.rows):
        finding = findings.get(column)
        if finding is None or not column.distinct or finding.formula.shape is Shape.MAPPING:
            term = _source_of_the_rest(column, frame, node)
            own, hits = frame, term.keys(frame) == NULL if term else None
        elif finding.match < 1 and finding.formula.shape in (Shape.REVERSIBLE, Shape.LOSSY):
            own = recount.frame(finding.steps)
            hits = finding.formula.hits(own)
        else:
            continue
        if hits is not None and (lost := ~own.any(hits) & (own.wanted(column) == NULL)).any():
            emptied[column] = np.zeros(frame.target.rows, bool)
            emptied[column][own.slots[own.starts][lost]] = True
    return emptied


def _source_of_the_rest(column: Column, frame: Frame, node: Node) -> Term | None:
    """Find the column that agrees in the few values that are left, or in name if none is."""
    wanted = frame.wanted(column)
    likeness = {c: column_likeness(column.name, "", c.name) for c in node.table.columns}
    for source in sorted(likeness, key=lambda source: -likeness[source]):
        if likeness[source] >= SAME_NAME or column.distinct >= MIN_VALUES_WITHOUT_A_NAME:
            differs = ~frame.any(frame.keys(node, source) == frame.spread(wanted))
            if share(differs[wanted != NULL]) <= 1 - NEARLY_ALL:
                return Term(node, source)
    return None


def _is_fresher(finding: Finding, frames: Mapping[Node, Frame]) -> bool:
    """Where a time differs, the source's is the later."""
    if not finding.is_copy or finding.column.kind is not Kind.TIME or finding.match == 1:
        return False
    (term,) = finding.terms
    frame = frames[term.node]
    leads = term.numbers(frame) - finding.column.numbers_at(frame.target_rows)
    return bool((leads > 0).sum() > 9 * (leads < 0).sum())
