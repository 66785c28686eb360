"""What a change does to its own dataset."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import NamedTuple

from downriver.impact.checking.results import Certainty, Checked, Mistake, TableSchema
from downriver.impact.diff.edits import compare
from downriver.impact.edit_odds import USUALLY, edit_odds
from downriver.impact.job_sql import JobSql
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.tables import NARROWINGS, Family, Table, family_of
from downriver.lineage.search import suggest
from downriver.model.changes import Change, ChangeKind, Edit, EditKind
from downriver.model.errors import UnknownNameError
from downriver.model.lineage import column_key
from downriver.redaction import Hasher, as_hash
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
    """As `column_key` gives it."""
    becomes: Family | None = None
    """For a column that is retyped."""


NAME_LOST = (Harm.COLUMN_GONE, Harm.COLUMN_RENAMED)
OF_SCHEMA = (*NAME_LOST, Harm.COLUMN_ADDED, Harm.RETYPED)
FAILURE, ROWS = Effect(Harm.FAILED), Effect(Harm.ROWS)
OF_WHOLE_DATASET = {
    ChangeKind.DROP: Harm.GONE,
    ChangeKind.RENAME: Harm.GONE,
    ChangeKind.DUPLICATE_ROWS: Harm.REPEATS,
    ChangeKind.LATE: Harm.LATE,
}
Notes = tuple[str, ...]


@dataclass(frozen=True)
class DirectEffects:
    odds: dict[Effect, float] = field(default_factory=dict)
    """Below 1 where an edit may well leave every value as it is."""
    schema: TableSchema | None = None
    """The dataset's new schema, if that changes."""
    mistakes: tuple[Mistake, ...] = ()
    """In its new SQL."""
    notes: Notes = ()


def direct_effects(
    subgraph: DownstreamSubgraph, origin: str, change: Change, odds: float = 1.0
) -> DirectEffects:
    """List a change's effects on its own dataset. `odds` are that it changes any value at all."""
    if change.kind is ChangeKind.LOGIC and change.sql:
        return _of_new_sql(subgraph, origin, change, change.sql)
    notes = _check_column(subgraph, origin, change.column) if change.column else ()
    return replace(_of_changes(subgraph.tables[origin], [change], odds), notes=notes)


def _of_changes(
    table: Table, changes: Iterable[Change], odds: float, added: Iterable[str] = ()
) -> DirectEffects:
    effects = [Effect(Harm.COLUMN_ADDED, column_key(name)) for name in added]
    types = {**table.schema.types, **dict.fromkeys(added)}
    for change in changes:
        effects += _of_change(table, change)
        types = dict(_altered(types.items(), change))
    is_altered = table.schema.types and types != table.schema.types
    return DirectEffects(
        {effect: odds if effect.harm in (Harm.VALUES, Harm.ROWS) else 1.0 for effect in effects},
        replace(table.schema, types=types) if is_altered else None,
    )


def _of_change(table: Table, change: Change) -> list[Effect]:
    column = column_key(change.column or "")
    match change.kind:
        case ChangeKind.DROP if column:
            return [Effect(Harm.COLUMN_GONE, column)]
        case ChangeKind.RENAME if column:
            return [Effect(Harm.COLUMN_RENAMED, column)]
        case ChangeKind.RETYPE if column:
            was, becomes = table.values(column).family, family_of(change.to)
            rounded = [Effect(Harm.VALUES, column)] if (was, becomes) in NARROWINGS else []
            return [Effect(Harm.RETYPED, column, becomes), *rounded]
        case ChangeKind.NULLS if column:
            return [Effect(Harm.NULLS, column)]
        case ChangeKind.RESCALE | ChangeKind.LOGIC if column:
            return [Effect(Harm.VALUES, column)]
    return [Effect(OF_WHOLE_DATASET.get(change.kind, Harm.ROWS))]


def _altered(
    columns: Iterable[tuple[str, str | None]], change: Change
) -> Iterable[tuple[str, str | None]]:
    for name, type_ in columns:
        kind = change.kind if column_key(name) == column_key(change.column or "") else None
        if kind is ChangeKind.RENAME:
            yield change.to or name, type_
        elif kind is not ChangeKind.DROP:
            yield name, change.to if kind is ChangeKind.RETYPE else type_


def _of_new_sql(
    subgraph: DownstreamSubgraph, origin: str, change: Change, text: str
) -> DirectEffects:
    table, sql = subgraph.tables[origin], subgraph.current_sql(origin)
    name = table.dataset.name
    tables = [table, *(subgraph.tables[edge.source] for edge in subgraph.inputs_of(origin))]
    hashed = _with_hashed_literals(text, sql, subgraph.hasher)
    edits = compare(
        sql.text,
        hashed,
        name,
        dialect=sql.dialect,
        schema={one.dataset.name: one.types for one in tables if one.types},
        default_database=sql.database,
        default_schema=sql.schema,
    )
    mistakes = [Mistake(edit.what) for edit in edits if edit.kind is EditKind.BROKEN]
    mistakes += sql.check({}, text).since(sql.check({}) if sql.text else Checked())
    if certain := tuple(one for one in mistakes if one.certainty is Certainty.CERTAIN):
        note = f"With the new SQL, {name} {certain[0]}."
        return DirectEffects({FAILURE: 1.0}, mistakes=certain, notes=(note,))
    if sql.text:
        odds = edit_odds(sql.text, hashed, sql.dialect, tables)
        added = [edit.column for edit in edits if edit.kind is EditKind.ADDED and edit.column]
        found = _of_changes(table, [edit.change for edit in edits if edit.change], odds, added)
        note = _summary(name, edits, min(found.odds.values(), default=1.0))
    else:
        found = _of_changes(table, [change], 1.0)
        note = f"The SQL that makes {name} is not known, so the new SQL cannot be compared with it."
    return replace(found, mistakes=tuple(mistakes), notes=(note,))


def _summary(name: str, edits: list[Edit], odds: float) -> str:
    what = "; ".join(edit.what for edit in edits) or "is made just as it is now"
    doubt = " Such an edit often changes no value." if odds < USUALLY else ""
    return f"With the new SQL, {name} {what}.{doubt}"


def _with_hashed_literals(text: str, stored: JobSql, hasher: Hasher | None) -> str:
    """Hash new SQL's literals as the stored SQL's were. Removed ones cannot be shown equal."""
    has_hashes = any(map(as_hash, re.findall(r"#?\d{15,}", stored.text)))
    if MASK in stored.text or not has_hashes or hasher is None:
        return text

    def is_in_clear(value: str) -> bool:
        return value in stored.text and hasher.text(value) not in stored.text

    return redact_code(text, stored.dialect, hasher, is_written=is_in_clear)


def _check_column(subgraph: DownstreamSubgraph, origin: str, column: str) -> Notes:
    """Check that the column exists. Without a schema, one that lineage lacks may be unused."""
    table, wanted = subgraph.tables[origin], column_key(column)
    if wanted in table.types:
        return ()
    graph = subgraph.graph
    read = [link.source_column for reader in subgraph.readers[origin] for link in reader.links]
    edges = graph.edges([origin], "upstream")
    made = [link.target_column for edge in edges for link in graph.column_edges(edge)]
    known = {column_key(name) for name in [*table.types, *read, *made] if name}
    outer = wanted.partition(".")[0]
    has_known_fields = any(name.startswith(f"{outer}.") for name in known)
    if wanted in known or (outer in known and not has_known_fields):
        return ()
    name, near = table.dataset.name, suggest(column, known)
    if table.types:
        raise UnknownNameError(f"{name} has no column {column!r}{near}")
    return (f"{name} has no known schema, and no lineage names {column!r}{near or '.'}",)
