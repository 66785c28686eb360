"""Find what a change does to its own dataset."""

import re
from enum import IntEnum, auto
from typing import NamedTuple

from downriver.impact.diff.edits import compare
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.tables import NARROWINGS, Family, family_of
from downriver.lineage.search import suggest
from downriver.lineage.signatures import Script
from downriver.model.changes import Change, ChangeKind, EditKind
from downriver.model.errors import UnknownNameError
from downriver.redaction import as_hash
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code
from downriver.sql.text.outline import MASK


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

Notes = tuple[str, ...]
Effects = tuple[list[Effect], Notes]

OF_WHOLE_DATASET = {
    ChangeKind.DROP: Harm.GONE,
    ChangeKind.RENAME: Harm.GONE,
    ChangeKind.DUPLICATE_ROWS: Harm.REPEATS,
    ChangeKind.LATE: Harm.LATE,
}


def direct_effects(subgraph: DownstreamSubgraph, origin: str, change: Change) -> Effects:
    """List the effects of a change on its own dataset, with any reasons to doubt them."""
    if change.kind is ChangeKind.LOGIC and change.sql:
        if script := _current_script(subgraph, origin):
            return _of_edit(subgraph, origin, script, change.sql)
        name = subgraph.tables[origin].dataset.name
        note = f"The SQL that makes {name} is not known, so the new SQL cannot be compared with it."
        return _of_change(subgraph, origin, change), (note,)
    notes = _check_column(subgraph, origin, change.column) if change.column else ()
    return _of_change(subgraph, origin, change), notes


def _of_change(subgraph: DownstreamSubgraph, origin: str, change: Change) -> list[Effect]:
    column = (change.column or "").lower()
    match change.kind:
        case ChangeKind.DROP if column:
            return [Effect(Harm.COLUMN_GONE, column)]
        case ChangeKind.RENAME if column:
            return [Effect(Harm.COLUMN_RENAMED, column)]
        case ChangeKind.RETYPE if column:
            was, becomes = subgraph.tables[origin].values(column).family, family_of(change.to)
            rounded = [Effect(Harm.VALUES, column)] if (was, becomes) in NARROWINGS else []
            return [Effect(Harm.RETYPED, column, becomes), *rounded]
        case ChangeKind.NULLS if column:
            return [Effect(Harm.NULLS, column)]
        case ChangeKind.RESCALE | ChangeKind.LOGIC if column:
            return [Effect(Harm.VALUES, column)]
    return [Effect(OF_WHOLE_DATASET.get(change.kind, Harm.ROWS))]


def _current_script(subgraph: DownstreamSubgraph, origin: str) -> Script | None:
    """Give the SQL that makes a dataset, or None if several jobs write it."""
    edges = subgraph.inputs_of(origin)
    if len({edge.job_id for edge in edges}) != 1:
        return None
    return subgraph.latest_script(max(edges, key=lambda edge: edge.seen.last))


def _of_edit(subgraph: DownstreamSubgraph, origin: str, script: Script, sql: str) -> Effects:
    name = subgraph.tables[origin].dataset.name
    inputs = [subgraph.tables[edge.source] for edge in subgraph.inputs_of(origin)]
    edits = compare(
        script.text,
        _with_hashed_literals(subgraph, script, sql),
        name,
        dialect=known_dialect(script.dialect),
        schema={table.dataset.name: table.types for table in inputs if table.types},
        default_database=script.context.default_database if script.context else None,
        default_schema=script.context.default_schema if script.context else None,
    )
    effects = []
    for edit in edits:
        if edit.change:
            effects += _of_change(subgraph, origin, edit.change)
        elif edit.kind is EditKind.ADDED and edit.column:
            effects.append(Effect(Harm.COLUMN_ADDED, edit.column.lower()))
    summary = "; ".join(edit.what for edit in edits) or "is made just as it is now"
    return effects, (f"With the new SQL, {name} {summary}.",)


def _with_hashed_literals(subgraph: DownstreamSubgraph, script: Script, sql: str) -> str:
    """Hash new SQL's literals as the stored SQL's were. Removed ones cannot be shown equal."""
    has_hashes = any(map(as_hash, re.findall(r"#?\d{15,}", script.text)))
    if MASK in script.text or not has_hashes or (hasher := subgraph.hasher) is None:
        return sql
    return redact_code(sql, script.dialect, hasher, is_written=script.text.__contains__)


def _check_column(subgraph: DownstreamSubgraph, origin: str, column: str) -> Notes:
    """Check that the column exists. Without a schema, one that lineage lacks may be unused."""
    table, wanted = subgraph.tables[origin], column.lower()
    if wanted in table.types:
        return ()
    graph = subgraph.graph
    read = [link.source_column for reader in subgraph.readers[origin] for link in reader.links]
    edges = graph.edges([origin], "upstream")
    made = [link.target_column for edge in edges for link in graph.column_edges(edge)]
    known = {name.lower() for name in [*table.types, *read, *made] if name}
    outer = wanted.partition(".")[0]
    has_known_fields = any(name.startswith(f"{outer}.") for name in known)
    if wanted in known or (outer in known and not has_known_fields):
        return ()
    name, near = table.dataset.name, suggest(column, known)
    if table.types:
        raise UnknownNameError(f"{name} has no column {column!r}{near}")
    return (f"{name} has no known schema, and no lineage names {column!r}{near or '.'}",)
