"""What a change does to its own dataset."""

import re
from enum import IntEnum, auto
from typing import NamedTuple

from downriver.impact.diff.edits import compare
from downriver.impact.subgraph import DownstreamSubgraph, exact_script_of
from downriver.impact.tables import NARROWINGS, Family, family_of
from downriver.lineage.edges import Script
from downriver.lineage.search import suggest
from downriver.model.changes import Change, ChangeKind, EditKind
from downriver.model.errors import UnknownNameError
from downriver.redaction import as_hash
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code
from downriver.sql.text.outline import MASK
from downriver.store.properties import read_hasher

# MERGED impact.rules.effects
# What can happen to a dataset.


class Harm(IntEnum):
    GONE = auto()
    FAILED = auto()
    COLUMN_GONE = auto()
    COLUMN_RENAMED = auto()
    COLUMN_ADDED = auto()
    RETYPED = auto()
    NULLS = auto()
    VALUES = auto()
    ROWS = auto()
    REPEATS = auto()
    LATE = auto()


class Effect(NamedTuple):
    harm: Harm
    column: str | None = None
    """In lower case."""
    becomes: Family | None = None
    """For a column that is retyped."""


NAME_LOST = (Harm.COLUMN_GONE, Harm.COLUMN_RENAMED)
FAILURE = Effect(Harm.FAILED)


# MERGED impact.rules.beginnings

Notes = tuple[str, ...]
OF_WHOLE_DATASET = {
    ChangeKind.DROP: Harm.GONE,
    ChangeKind.RENAME: Harm.GONE,
    ChangeKind.DUPLICATE_ROWS: Harm.REPEATS,
    ChangeKind.LATE: Harm.LATE,
}


def first_effects(
    landscape: DownstreamSubgraph, origin: str, change: Change
) -> tuple[list[Effect], Notes]:
    """With any reasons to doubt them."""
    if change.kind is ChangeKind.LOGIC and change.sql:
        if script := _current_script(landscape, origin):
            return _of_edit(landscape, origin, script, change.sql)
        name = landscape.tables[origin].dataset.name
        note = f"The SQL that makes {name} is not known, so the new SQL cannot be compared with it."
        return _of_change(landscape, origin, change), (note,)
    notes = _check_column(landscape, origin, change.column) if change.column else ()
    return _of_change(landscape, origin, change), notes


def _of_change(landscape: DownstreamSubgraph, origin: str, change: Change) -> list[Effect]:
    column = (change.column or "").lower()
    match change.kind:
        case ChangeKind.DROP if column:
            return [Effect(Harm.COLUMN_GONE, column)]
        case ChangeKind.RENAME if column:
            return [Effect(Harm.COLUMN_RENAMED, column)]
        case ChangeKind.RETYPE if column:
            was, becomes = landscape.tables[origin].values(column).family, family_of(change.to)
            rounded = [Effect(Harm.VALUES, column)] if (was, becomes) in NARROWINGS else []
            return [Effect(Harm.RETYPED, column, becomes), *rounded]
        case ChangeKind.NULLS if column:
            return [Effect(Harm.NULLS, column)]
        case ChangeKind.RESCALE | ChangeKind.LOGIC if column:
            return [Effect(Harm.VALUES, column)]
    return [Effect(OF_WHOLE_DATASET.get(change.kind, Harm.ROWS))]


def _current_script(landscape: DownstreamSubgraph, origin: str) -> Script | None:
    """None where several jobs write the dataset, since any of them could be the one edited."""
    arcs = landscape.inputs_of(origin)
    if len({arc.job_id for arc in arcs}) != 1:
        return None
    return exact_script_of(landscape.graph.connection, max(arcs, key=lambda arc: arc.seen.last))


def _of_edit(
    landscape: DownstreamSubgraph, origin: str, script: Script, sql: str
) -> tuple[list[Effect], Notes]:
    name = landscape.tables[origin].dataset.name
    inputs = [landscape.tables[arc.source] for arc in landscape.inputs_of(origin)]
    edits = compare(
        script.text,
        _spelled_alike(landscape, script, sql),
        name,
        dialect=known_dialect(script.dialect),
        schema={table.dataset.name: table.types for table in inputs if table.types},
        default_database=script.context.default_database if script.context else None,
        default_schema=script.context.default_schema if script.context else None,
    )
    effects = []
    for edit in edits:
        if edit.change:
            effects += _of_change(landscape, origin, edit.change)
        elif edit.kind is EditKind.ADDED and edit.column:
            effects.append(Effect(Harm.COLUMN_ADDED, edit.column.lower()))
    said = "; ".join(edit.what for edit in edits) or "is made just as it is now"
    return effects, (f"With the new SQL, {name} {said}.",)


def _spelled_alike(landscape: DownstreamSubgraph, script: Script, sql: str) -> str:
    """Equal values have equal hashes. Values that were removed cannot be shown to be equal."""
    if MASK in script.text or not any(map(as_hash, re.findall(r"#?\d{15,}", script.text))):
        return sql
    hasher = read_hasher(landscape.graph.connection)
    return redact_code(sql, script.dialect, hasher, is_written=script.text.__contains__)


def _check_column(landscape: DownstreamSubgraph, origin: str, column: str) -> Notes:
    """Without a schema, a column that the lineage lacks may just be unused."""
    table, wanted = landscape.tables[origin], column.lower()
    if wanted in table.types:
        return ()
    graph = landscape.graph
    read = [link.source_column for reader in landscape.readers[origin] for link in reader.links]
    arcs = graph.arcs([origin], "upstream")
    made = [link.target_column for arc in arcs for link in graph.column_edges(arc)]
    known = {name.lower() for name in [*table.types, *read, *made] if name}
    outer = wanted.partition(".")[0]
    has_known_fields = any(name.startswith(f"{outer}.") for name in known)
    if wanted in known or (outer in known and not has_known_fields):
        return ()
    name, near = table.dataset.name, suggest(column, known)
    if table.types:
        raise UnknownNameError(f"{name} has no column {column!r}{near}")
    return (f"{name} has no known schema, and no lineage names {column!r}{near or '.'}",)
