"""Inference, step by step: statistics propose, and aligned rows prove."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from downriver.infer.alignment.frames import Joins
from downriver.infer.candidates import propose
from downriver.infer.derivation.ranking import Directions, choose
from downriver.infer.derivation.verification import verify
from downriver.infer.edges import edges
from downriver.infer.keys import Key, Reference, find_keys
from downriver.infer.redundancy.report import redundancy
from downriver.infer.scanning.scan import Engine, Scan, Selection, scan
from downriver.infer.tables import Table
from downriver.model.errors import InputError, one_of
from downriver.model.inference import (
    DEFAULT_SAMPLE_ROWS,
    ForeignKey,
    Inference,
    ScannedColumn,
    ScannedTable,
)
from downriver.model.reports import Progress

DATABASE_NAME = re.compile(r"[\w-]+")
MIN_SAMPLE_ROWS = 100

T = TypeVar("T")


def infer(
    sources: Mapping[str, str | Path],
    *,
    ordered: bool = False,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    sample_rows: int = DEFAULT_SAMPLE_ROWS,
    engine: str = Engine.DUCKDB,
    progress: Progress | None = None,
) -> Inference:
    """With `ordered`, data flows from earlier sources to later ones, or within one."""
    if not all(map(DATABASE_NAME.fullmatch, sources)):
        raise InputError("a database's name may hold only letters, digits, _ and -")
    if sample_rows < MIN_SAMPLE_ROWS:
        raise InputError(f"a sample needs at least {MIN_SAMPLE_ROWS} rows")
    progress = progress or (lambda *_: None)
    selection = Selection(include, exclude, sample_rows)
    scanned = scan(sources, selection, progress, one_of(Engine, engine, "the engine"))
    # Guesses divide by zero and overflow as a matter of course, and then simply do not match.
    # The matrices are small, so a second BLAS thread would mostly spin.
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        return analyse(scanned, list(sources), progress, ordered=ordered)


def analyse(
    scanned: Scan, databases: Sequence[str], progress: Progress, *, ordered: bool
) -> Inference:
    def may_flow(source: Table, target: Table) -> bool:
        return not ordered or places[source.database] <= places[target.database]

    tables, places = scanned.tables, {database: place for place, database in enumerate(databases)}
    keys: dict[Table, Key] = {}
    references: list[Reference] = []
    for database in _each(databases, "Finding keys", progress):
        primary, foreign = find_keys([table for table in tables if table.database == database])
        keys |= primary
        references += foreign
    proposals = propose(tables, may_flow)
    joins = Joins(keys, references)
    derivations = {
        table: verify(table, proposals[table], joins)
        for table in _each(list(proposals), "Aligning rows", progress)
    }
    origins = choose(
        derivations, Directions(derivations, databases, ordered=ordered), ordered=ordered
    )
    table_edges, column_edges = edges(origins)
    return Inference(
        scanned=tuple(map(_described, tables)),
        primary_keys={table.label: _names(key) for table, key in keys.items()},
        foreign_keys=_foreign_keys(references),
        tables=tuple(table_edges),
        columns=tuple(column_edges),
        redundancy=redundancy(tables, origins, progress),
        problems=tuple(scanned.problems),
        notices=tuple(scanned.notices),
    )


def _each(items: Sequence[T], stage: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress(stage, done, len(items))
        yield item
    progress(stage, len(items), len(items))


def _described(table: Table) -> ScannedTable:
    columns = tuple(ScannedColumn(column.name, column.type) for column in table.columns)
    namespace, name = table.identity.namespace, table.identity.name
    sizes = table.total_rows, table.rows, table.bytes
    return ScannedTable(table.label, table.database, namespace, name, columns, *sizes)


def _names(key: Key) -> tuple[str, ...]:
    return tuple(column.name for column in key)


def _foreign_keys(references: Sequence[Reference]) -> tuple[ForeignKey, ...]:
    found = [
        ForeignKey(
            r.child.label,
            _names(r.columns),
            r.parent.label,
            _names(r.key),
            round(r.confidence, 3),
            r.declared,
        )
        for r in references
        if r.is_likely
    ]
    return tuple(sorted(found, key=lambda key: (key.source, key.source_columns, key.target)))
