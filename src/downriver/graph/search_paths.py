"""Finding which schema of a search path holds each table that a statement leaves unqualified."""

from collections.abc import Callable, Collection, Iterable

from downriver.graph.flows import Flows
from downriver.graph.shapes import Script
from downriver.model.facets import SqlContext
from downriver.model.names import Name, name_of_relation
from downriver.sql import SqlLineage, analysis_of, split_statements

UNPLACED = "search_path"
"""Stands for the schema of an unqualified table while the SQL is parsed."""


def default_schema_of(context: SqlContext) -> str | None:
    return UNPLACED if context.search_path else context.default_schema


def place_tables(
    flows: Flows,
    lineage: SqlLineage,
    tables: Iterable[str],
    script: Script,
    known_among: Callable[[Iterable[Name]], Collection[Name]],
) -> dict[str, Name]:
    """Gives each unqualified table the first schema that is known to hold it, or else the first."""
    context = script.context
    if context is None or not context.search_path:
        return {}
    created = lineage.writes if _creates(script) else ()
    database = f"{context.default_database}." if context.default_database else ""
    prefix, renamed_from = f"{database}{UNPLACED}.", {new: old for old, new in lineage.renames}

    def candidates(table: str) -> list[Name]:
        bare = table.removeprefix(prefix)
        path = context.search_path
        return [name_of_relation(f"{database}{s}.{bare}", context.namespace) for s in path]

    placed = {}
    for table in (table for table in tables if table.startswith(prefix)):
        original = renamed_from.get(table, table)
        sought = [] if table in created else candidates(original)
        known = known_among(sought)
        flows.sought.update(sought)
        place = next((n for n, name in enumerate(sought) if name in known), 0)
        placed[table] = candidates(table)[place]
        if sought and not known:
            flows.unresolved.append(
                f"{original.removeprefix(prefix)} may be in any of the schemas "
                f"{', '.join(context.search_path)}, and was taken to be in the first; "
                "ingest the live database to settle that"
            )
    return placed


def _creates(script: Script) -> bool:
    """Those before the last statement only fill its temporary tables."""
    last = list(split_statements(script.text, script.dialect))[-1:]
    return any(analysis_of(one.text, script.dialect).kind in ("create", "view") for one in last)
