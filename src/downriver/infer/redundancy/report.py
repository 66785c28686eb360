"""Replication by column, table and pair of databases, and groups of replicas."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from downriver.infer.alignment.checking import Finding
from downriver.infer.columns import Mask
from downriver.infer.derivation.derivation import agreeing
from downriver.infer.derivation.ranking import Origins
from downriver.infer.formulas.formula import Shape
from downriver.infer.redundancy.comparing import Cells, Derived, scratch_database
from downriver.infer.redundancy.removal import prove, removal_candidates
from downriver.infer.tables import Field, Table
from downriver.model.errors import InputError
from downriver.model.inference import (
    ColumnReplication,
    DatabaseReplication,
    Drift,
    Redundancy,
    ReplicaGroup,
    TableReplication,
)
from downriver.model.reports import Progress

# MERGED infer.redundancy.drift
# Finding the copies that do not agree with their sources.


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


# MERGED infer.redundancy.report


def redundancy(tables: Sequence[Table], origins: Origins, progress: Progress) -> Redundancy:
    derived = {table: Derived(table, uses) for table, uses in origins.items()}
    replication = _replication(list(derived.values()))
    degrees = {
        f: 1 + sum(c.share * c.table.total_rows for c in own) / f.table.total_rows
        for f, own in replication.items()
    }
    proofs, drifted = {}, {}
    for done, (table, own) in enumerate(derived.items(), 1):
        proofs[table] = proof = prove(own)
        if not proof.sql and (drift := drift_of(own, proof.emptied)):
            drifted[table] = drift
        progress("Comparing in full", done, len(derived))
    offered, kept = removal_candidates(list(derived.values()), proofs, drifted, tables)
    columns = [
        ColumnReplication(
            field.label,
            tuple(dict.fromkeys(f"{c.table.label}.{c.finding.column.name}" for c in own)),
            round(degrees[field], 3),
        )
        for field, own in replication.items()
    ]
    return Redundancy(
        total_rows=sum(table.total_rows for table in tables),
        total_bytes=sum(table.bytes for table in tables),
        redundant_rows=sum(own.redundant_rows for own in derived.values()),
        redundant_bytes=sum(own.redundant_bytes for own in derived.values()),
        groups=tuple(sorted(_groups(derived), key=lambda group: -group.redundant_bytes)),
        columns=tuple(sorted(columns, key=lambda column: (-column.degree, column.column))),
        tables=tuple(_tables(tables, derived, replication, degrees)),
        databases=tuple(_databases(tables, list(derived.values()))),
        drifted=tuple(drifted.values()),
        removal_candidates=tuple(offered),
        not_offered=tuple(kept),
        sampled=tuple(table.label for table in tables if table.is_sampled),
    )


def _replication(derived: Sequence[Derived]) -> dict[Field, list[Cells]]:
    """Each original column's copies, and their copies."""
    source_of = {
        Field(c.table, c.finding.column): c.source for own in derived for c in reversed(own.copies)
    }
    replication = defaultdict(list)
    for cells in (cells for own in derived for cells in own.copies):
        original = cells.source
        while original in source_of:
            original = source_of[original]
        replication[original].append(cells)
    return replication


def _tables(
    tables: Sequence[Table],
    derived: dict[Table, Derived],
    replication: dict[Field, list[Cells]],
    degrees: dict[Field, float],
) -> Iterator[TableReplication]:
    held = degrees | {
        Field(c.table, c.finding.column): degrees[f] for f, own in replication.items() for c in own
    }
    for table in tables:
        each = [held.get(Field(table, column), 1) for column in table.columns]
        degree = round(sum(each) / len(each), 3) if each else 1
        if own := derived.get(table):
            shares = own.share(own.copies), own.share(own.cells)
            yield TableReplication(
                table.label, degree, *shares, own.redundant_rows, own.redundant_bytes
            )
        elif degree > 1:
            yield TableReplication(table.label, degree, 0, 0, 0, 0)


def _databases(
    tables: Sequence[Table], derived: Sequence[Derived]
) -> Iterator[DatabaseReplication]:
    between = defaultdict(list)
    for cells in (cells for own in derived for cells in own.copies):
        between[cells.source.table.database, cells.table.database].append(cells)
    sizes: dict[str, int] = defaultdict(int)
    for table in tables:
        sizes[table.database] += table.bytes
    for (source, target), own in sorted(between.items()):
        size = sum(cells.bytes for cells in own)
        counts = len({cells.table for cells in own}), len({cells.finding.column for cells in own})
        yield DatabaseReplication(source, target, *counts, size, round(size / sizes[target], 4))


def _groups(derived: dict[Table, Derived]) -> Iterator[ReplicaGroup]:
    replicated = {table: source for table, own in derived.items() if (source := own.replicates)}
    members = defaultdict(list)
    for table, original in replicated.items():
        while original in replicated:
            original = replicated[original]
        members[original].append(derived[table])
    for original, copies in members.items():
        weakest = min(copy.uses[0].direction for copy in copies)
        yield ReplicaGroup(
            (original.label, *(copy.table.label for copy in copies)),
            original.label,
            weakest.directed,
            weakest.why,
            sum(copy.redundant_rows for copy in copies),
            sum(copy.redundant_bytes for copy in copies),
        )
