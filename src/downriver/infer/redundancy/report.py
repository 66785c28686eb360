"""Report replication by column, table and pair of databases, with replicas and drift."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from downriver.infer.formulas.formula import Form
from downriver.infer.redundancy.comparison import Cells, Derived, agreement, open_scratch
from downriver.infer.redundancy.removal import Proof, prove, removal_candidates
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
from downriver.model.lineage import grouped

T = TypeVar("T", Table, Field)


def compare_in_full(own: Derived) -> Proof:
    """Prove that a table can be made from its sources, or else find how it has drifted."""
    proof = prove(own)
    return proof if proof.sql else proof._replace(drift=_drift(own, proof.emptied))


def redundancy(
    tables: Sequence[Table], derived: Sequence[Derived], proofs: Mapping[Table, Proof]
) -> Redundancy:
    copies = [cells for own in derived for cells in own.copies]
    source_of = {cells.field: cells.source for cells in reversed(copies)}
    by_table = {own.table: own for own in derived}
    replication = grouped((_original(cells.source, source_of), cells) for cells in copies)
    degrees = {
        f: 1 + sum(c.share * c.table.total_rows for c in own) / f.table.total_rows
        for f, own in replication.items()
    }
    of_copies = {c.field: degrees[f] for f, own in replication.items() for c in own}
    offered, kept = removal_candidates(derived, proofs, tables)
    labels = {f: tuple(dict.fromkeys(c.field.label for c in own)) for f, own in replication.items()}
    columns = [ColumnReplication(f.label, labels[f], round(degrees[f], 3)) for f in replication]
    return Redundancy(
        total_rows=sum(table.total_rows for table in tables),
        total_bytes=sum(table.bytes for table in tables),
        redundant_rows=sum(own.redundant_rows for own in derived),
        redundant_bytes=sum(own.redundant_bytes for own in derived),
        groups=tuple(sorted(_groups(by_table), key=lambda group: -group.redundant_bytes)),
        columns=tuple(sorted(columns, key=lambda column: (-column.degree, column.column))),
        tables=tuple(_tables(tables, by_table, degrees | of_copies)),
        databases=tuple(_databases(tables, copies)),
        drifted=tuple(proof.drift for proof in proofs.values() if proof.drift),
        removal_candidates=tuple(offered),
        not_offered=tuple(kept),
        sampled=tuple(table.label for table in tables if table.is_sampled),
    )


def _drift(own: Derived, emptied: Mapping[str, int]) -> Drift | None:
    """Describe how a copy differs. `emptied` counts the values lost to null, in full."""
    origin, total = own.origins[0], own.table.total_rows
    derivation, copies = origin.derivation, [match for match in origin.matches if match.is_copy]
    if not copies or derivation.has(Form.AGGREGATE):
        return None
    differing = [match for match in copies if match.differs]
    sure = [match for match in copies if match.differs or match.rate == 1]
    grain = derivation.grain
    source = differing[0].terms[0].node if differing else grain.node if grain else derivation.root
    involved = (own.table, derivation.root.table, source.table, *own.sources)
    is_sampled = any(table.is_sampled for table in involved)
    rate = agreement(sure, derivation.emptied.values()) if sure else 1
    rows = round((1 - rate) * (total * derivation.coverage))
    columns = [match.column.name for match in differing] + [c.name for c in derivation.emptied]
    if is_sampled and emptied and not columns:
        columns, rows = list(emptied), max(emptied.values())
        rate = 1 - rows / total
    extra, missing = _unmatched_rows(own, is_sampled=is_sampled)
    if not (columns or missing or extra):
        return None
    names, rate = tuple(dict.fromkeys(columns)), min(round(rate, 4), 0.9999 if columns else 1)
    return Drift(own.table.label, source.table.label, names, rate, rows, missing, extra, is_sampled)


def _unmatched_rows(own: Derived, *, is_sampled: bool) -> tuple[int, int]:
    """Count the copy's extra rows, and the rows that it lacks for no reason that a filter gives."""
    origin, table = own.origins[0], own.table
    derivation, grain = origin.derivation, origin.derivation.grain
    is_replica = own.replicates and len(own.sources) == 1
    should_have_all = grain and not grain.filter and (grain.is_cut_off or is_replica)
    if is_sampled:
        extra, missing = _unmatched_in_full(own)
    else:
        extra = round((1 - derivation.coverage) * table.total_rows)
        missing = derivation.missing_rows
    return 0 if origin.is_union else extra, missing if should_have_all else 0


def _unmatched_in_full(own: Derived) -> tuple[int, int]:
    """Count unmatched rows by whole columns of keys, since samples may hold different rows."""
    root, grain = own.origins[0].derivation.root, own.origins[0].derivation.grain
    copies = [f for f in own.origins[0].matches if f.is_copy and f.nodes == {root}]
    pairs = [(root.previous_columns[0], root.columns[0])]
    pairs += [(copy.column, copy.terms[0].column) for copy in copies]
    ours, theirs = next((pair for pair in pairs if pair[1].is_unique), pairs[0])
    surplus = own.table.total_rows - grain.node.table.total_rows if grain else 0
    extra, missing = max(surplus, 0), max(-surplus, 0)
    if ours.whole or theirs.whole or ours.kind is not theirs.kind:
        return extra, missing
    one_to_one = bool(grain and grain.node is root)
    with suppress(InputError), open_scratch() as scratch:
        keys = Field(own.table, ours), Field(root.table, theirs)
        found_extra, found_missing = scratch.unmatched_rows(*keys, one_to_one=one_to_one)
        # Rows that each has of its own, beyond what the difference of their counts shows.
        both = min(found_extra, found_missing) if one_to_one else 0
        return extra + both if one_to_one else max(extra, found_extra), missing + both
    return extra, missing


def _original(copy: T, source_of: Mapping[T, T]) -> T:
    while copy in source_of:
        copy = source_of[copy]
    return copy


def _tables(
    tables: Sequence[Table], derived: dict[Table, Derived], degrees: dict[Field, float]
) -> Iterator[TableReplication]:

    for table in tables:
        each = [degrees.get(Field(table, column), 1) for column in table.columns]
        degree = round(sum(each) / len(each), 3) if each else 1
        if own := derived.get(table):
            shares = own.share(own.copies), own.share(own.cells)
            redundant = own.redundant_rows, own.redundant_bytes
            yield TableReplication(table.label, degree, *shares, *redundant)
        elif degree > 1:
            yield TableReplication(table.label, degree, 0, 0, 0, 0)


def _databases(tables: Sequence[Table], copies: list[Cells]) -> Iterator[DatabaseReplication]:
    between = grouped(((c.source.table.database, c.table.database), c) for c in copies)
    for (source, target), own in sorted(between.items()):
        size = sum(cells.bytes for cells in own)
        counts = len({cells.table for cells in own}), len({cells.match.column for cells in own})
        whole = sum(table.bytes for table in tables if table.database == target)
        yield DatabaseReplication(source, target, *counts, size, round(size / whole, 4))


def _groups(derived: dict[Table, Derived]) -> Iterator[ReplicaGroup]:
    replicated = {table: source for table, own in derived.items() if (source := own.replicates)}
    members = grouped((_original(table, replicated), derived[table]) for table in replicated)
    for original, copies in members.items():
        weakest = min(copy.origins[0].direction for copy in copies)
        labels = (original.label, *(copy.table.label for copy in copies))
        rows = sum(copy.redundant_rows for copy in copies)
        size = sum(copy.redundant_bytes for copy in copies)
        yield ReplicaGroup(labels, original.label, *weakest, rows, size)
