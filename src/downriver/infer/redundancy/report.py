"""Replication by column, table and pair of databases, and groups of replicas."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from downriver.infer.deriving.choosing import Origins
from downriver.infer.redundancy.cells import Cells, Derived
from downriver.infer.redundancy.drift import drift_of
from downriver.infer.redundancy.removal import prove, removal_candidates
from downriver.infer.tables import Field, Table
from downriver.model.inferred import (
    ColumnReplication,
    DatabaseReplication,
    Redundancy,
    ReplicaGroup,
    TableReplication,
)
from downriver.model.reports import Progress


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
