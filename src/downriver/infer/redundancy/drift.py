"""Finding the copies that do not agree with their sources."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from downriver.infer.aligning.checking import Finding
from downriver.infer.columns import Mask
from downriver.infer.deriving.derivation import agreeing
from downriver.infer.formulas.formula import Shape
from downriver.infer.redundancy.cells import Derived
from downriver.infer.redundancy.comparing import scratch_database
from downriver.infer.tables import Field
from downriver.model.errors import InputError
from downriver.model.inferred import Drift


def drift_of(own: Derived, emptied: Mapping[str, int]) -> Drift | None:
    """`emptied` is how many values a full comparison found each column to have lost to null."""
    use, total = own.uses[0], own.table.total_rows
    derivation, copies = use.derivation, [finding for finding in use.findings if finding.is_copy]
    if not copies or derivation.has(Shape.AGGREGATE):
        return None
    differing = [finding for finding in copies if finding.differs]
    sure = [finding for finding in copies if finding.differs or finding.match == 1]
    grain = derivation.grain
    source = differing[0].terms[0].node if differing else grain.node if grain else derivation.root
    involved = (own.table, derivation.root.table, source.table, *own.sources)
    is_sampled = any(table.is_sampled for table in involved)
    match = _agreement(sure, derivation.emptied.values()) if sure else 1
    rows = round((1 - match) * (total * derivation.coverage))
    columns = [
        *(finding.column.name for finding in differing),
        *(c.name for c in derivation.emptied),
    ]
    if is_sampled and emptied and not columns:
        columns, rows = list(emptied), max(emptied.values())
        match = 1 - rows / total
    extra, missing = _unmatched_rows(own, is_sampled=is_sampled)
    if not (columns or missing or extra):
        return None
    return Drift(
        own.table.label,
        source.table.label,
        tuple(dict.fromkeys(columns)),
        min(round(match, 4), 0.9999 if columns else 1),
        rows,
        missing,
        extra,
        is_sampled,
    )


def _agreement(copies: Sequence[Finding], emptied: Iterable[Mask]) -> float:
    """Give the share of aligned rows that agree in all these columns, and have lost no value."""
    agrees = agreeing(copies)
    for slots in emptied:
        agrees &= ~slots[: len(agrees)]
    return int(np.count_nonzero(agrees)) / min(copies, key=lambda finding: finding.tried).checked


def _unmatched_rows(own: Derived, *, is_sampled: bool) -> tuple[int, int]:
    """Count the copy's extra rows, and the rows that it lacks for no reason that a filter gives."""
    use, table = own.uses[0], own.table
    derivation, grain = use.derivation, use.derivation.grain
    if grain and grain.filter:
        should_have_all = grain.filter.is_cut_off
    else:
        should_have_all = bool(grain and own.replicates and len(own.sources) == 1)
    if is_sampled:
        extra, missing = _unmatched_in_full(own)
    else:
        extra = round((1 - derivation.coverage) * table.total_rows)
        missing = grain.missing_rows if grain else 0
    return 0 if use.is_union else extra, missing if should_have_all else 0


def _unmatched_in_full(own: Derived) -> tuple[int, int]:
    """Samples need not hold the same rows, so only whole columns of keys or counts can tell."""
    root, grain = own.uses[0].derivation.root, own.uses[0].derivation.grain
    copies = [f for f in own.uses[0].findings if f.is_copy and f.nodes == {root}]
    pairs = [
        (*root.previous_columns, *root.columns),
        *((f.column, f.terms[0].column) for f in copies),
    ]
    ours, theirs = next((pair for pair in pairs if pair[1].is_unique), pairs[0])
    surplus = own.table.total_rows - grain.node.table.total_rows if grain else 0
    extra, missing = max(surplus, 0), max(-surplus, 0)
    if ours.whole or theirs.whole or ours.kind is not theirs.kind:
        return extra, missing
    one_to_one = bool(grain and grain.node is root)
    with suppress(InputError), scratch_database() as scratch:
        keys = Field(own.table, ours), Field(root.table, theirs)
        found_extra, found_missing = scratch.unmatched_rows(*keys, one_to_one=one_to_one)
        # Rows that each has of its own, beyond what the difference of their counts shows.
        both = min(found_extra, found_missing) if one_to_one else 0
        return extra + both if one_to_one else max(extra, found_extra), missing + both
    return extra, missing
