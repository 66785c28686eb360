"""Infer keys, lineage and redundancy from data: statistics propose, and aligned rows verify."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from downriver.infer.candidates import find_candidates
from downriver.infer.derivation.ranking import choose
from downriver.infer.derivation.verification import verify
from downriver.infer.edges import edges
from downriver.infer.frames import Joins
from downriver.infer.keys import Key, Reference, find_keys
from downriver.infer.redundancy.comparison import Derived
from downriver.infer.redundancy.report import compare_in_full, redundancy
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
from downriver.model.settings import Settings

DATABASE_NAME = re.compile(r"[\w-]+")
MIN_SAMPLE_ROWS = 100


def infer(
    sources: Mapping[str, str | Path],
    *,
    ordered: bool = False,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    sample_rows: int = DEFAULT_SAMPLE_ROWS,
    engine: str = Engine.DUCKDB,
    progress: Progress | None = None,
    settings: Settings | None = None,
) -> Inference:
    """Scan and analyse. If `ordered`, data flows from earlier sources to later, or within one."""
    if not all(map(DATABASE_NAME.fullmatch, sources)):
        raise InputError("a database's name may hold only letters, digits, _ and -")
    if sample_rows < MIN_SAMPLE_ROWS:
        raise InputError(f"a sample needs at least {MIN_SAMPLE_ROWS} rows")
    progress = progress or (lambda *_: None)
    selection = Selection(include, exclude, sample_rows)
    scanned = scan(sources, selection, progress, one_of(Engine, engine, "the engine"), settings)
    # Guesses divide by zero and overflow as a matter of course, and then simply do not match.
    # The matrices are small, so a second BLAS thread would mostly spin.
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        return analyse(scanned, list(sources), ordered=ordered)


def analyse(scanned: Scan, databases: Sequence[str], *, ordered: bool) -> Inference:
    def may_flow(source: Table, target: Table) -> bool:
        return not ordered or places[source.database] <= places[target.database]

    tables, places = scanned.tables, {database: place for place, database in enumerate(databases)}
    workers, shared = scanned.workers, [*tables, *(c for t in tables for c in t.columns)]
    tasks: list[Callable[[], Any]] = [partial(find_candidates, tables, may_flow)]
    tasks += [partial(find_keys, [t for t in tables if t.database == name]) for name in databases]
    candidates, *found = workers.run("Finding keys and candidates", tasks, shared)
    keys = {table: key for primary, _ in found for table, key in primary.items()}
    references = [reference for _, foreign in found for reference in foreign]
    joins = Joins(keys, references)
    tasks = [partial(verify, table, own, joins) for table, own in candidates.items()]
    derivations = dict(zip(candidates, workers.run("Aligning rows", tasks, shared), strict=True))
    lineage = choose(derivations, databases, ordered=ordered)
    derived = [Derived(table, origins) for table, origins in lineage.items()]
    tasks = [partial(compare_in_full, own) for own in derived]
    proofs = workers.run("Comparing in full", tasks, reads=True)
    table_edges, column_edges = edges(lineage)
    return Inference(
        scanned=tuple(map(_described, tables)),
        primary_keys={table.label: _names(key) for table, key in keys.items()},
        foreign_keys=_foreign_keys(references),
        tables=tuple(table_edges),
        columns=tuple(column_edges),
        redundancy=redundancy(tables, derived, dict(zip(lineage, proofs, strict=True))),
        problems=tuple(scanned.problems),
        notices=tuple(scanned.notices),
    )


def _described(table: Table) -> ScannedTable:
    columns = tuple(ScannedColumn(column.name, column.type) for column in table.columns)
    namespace, name = table.identity.namespace, table.identity.name
    sizes = table.total_rows, table.rows, table.bytes
    return ScannedTable(table.label, table.database, namespace, name, columns, *sizes)


def _names(key: Key) -> tuple[str, ...]:
    return tuple(column.name for column in key)


def _foreign_keys(references: Sequence[Reference]) -> tuple[ForeignKey, ...]:
    found = [
        ForeignKey(child.label, _names(own), parent.label, _names(key), round(odds, 3), declared)
        for child, own, parent, key, odds, is_likely, declared in references
        if is_likely
    ]
    return tuple(sorted(found, key=lambda key: (key.source, key.source_columns, key.target)))
