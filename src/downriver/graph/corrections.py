"""Where a producer's reading of its own SQL gives way to ours.

Airflow and others parse SQL without knowing any columns. So they take a temporary table for a
dataset, give an unqualified column to the first table, and state no roles.
"""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from downriver.graph.flows import Access, Flows, Link
from downriver.graph.registry import leaf_of
from downriver.graph.shapes import Script, Shape
from downriver.model.events import Facets
from downriver.model.facets import ColumnLineage, read_facet
from downriver.model.identity import scheme_of
from downriver.model.names import Name, has_suffix
from downriver.sql import known_dialect, sql_lineage

Parsed = Mapping[tuple[Name, Name], set[Link]]


def without_temporary_tables(shape: Shape, script: Script) -> Shape:
    """If it states any, its column lineage stops at them, so that goes too."""
    if script.context or "temp" not in script.text.lower():
        return shape
    lineage = sql_lineage(script.text, dialect=script.dialect)
    tables: defaultdict[str, set[str]] = defaultdict(set)
    for table in (*lineage.reads, *lineage.writes):
        tables[leaf_of(table)].add(table)
    temporary = set(lineage.temporary)

    def is_temporary(name: Name) -> bool:
        alike = tables[leaf_of(name.name)]
        named = {table for table in alike if has_suffix(name.name.lower(), table.lower())}
        return bool(named) and named <= temporary

    def kept(datasets: list[tuple[Name, Facets]]) -> list[tuple[Name, Facets]]:
        return [
            (name, {key: facet for key, facet in facets.items() if key != ColumnLineage.key})
            for name, facets in datasets
            if not is_temporary(name)
        ]

    if not any(is_temporary(name) for name, _ in shape.inputs + shape.outputs):
        return shape
    return msgspec.structs.replace(shape, inputs=kept(shape.inputs), outputs=kept(shape.outputs))


def shared_database(shape: Shape) -> Name | None:
    """The database of all that the producer states, where a table that it missed will be too."""
    stated = [name for name, _ in shape.inputs + shape.outputs]
    homes = {(name.namespace, *name.name.split(".")[:-2]) for name in stated}
    if len(homes) != 1:
        return None
    namespace, *database = homes.pop()
    is_a_database = len(database) == 1 and known_dialect(scheme_of(namespace))
    return Name(namespace, database[0]) if is_a_database else None


def correct_guesses(flows: Flows, shape: Shape, parsed: Parsed) -> None:
    """Drops what the run's own schemas refute, and gives the rest the roles that we found."""
    guessed = {name for name, facets in shape.outputs if _states_no_roles(facets)}
    pairs = [pair for pair in flows.between if pair[1] in guessed and parsed.get(pair)]
    columns = {key: {c.name.lower() for c in its} for key, its in flows.stated_schemas.items()}
    refuted = {
        (target, link.target_column)
        for source, target in pairs
        for link in flows.between[source, target].links
        if _lacks(columns.get((source, Access.READ)), link.source_column)
        or _lacks(columns.get((target, Access.WRITE)), link.target_column)
    }
    for pair in pairs:
        ours: dict[tuple[str, str], list[Link]] = {}
        for link in parsed[pair]:
            ours.setdefault(_ends(link), []).append(link)
        flow = flows.between[pair]
        flow.links = {
            better._replace(evidence=link.evidence)
            for link in flow.links
            if (pair[1], link.target_column) not in refuted
            for better in ours.get(_ends(link), [link])
        }


def _states_no_roles(facets: Facets) -> bool:
    lineage = read_facet(facets, ColumnLineage)
    return lineage is not None and not any(
        field.transformation_type or any(used.transformations for used in field.input_fields or ())
        for field in (lineage.fields or {}).values()
    )


def _lacks(names: set[str] | None, column: str | None) -> bool:
    return bool(names and column and column.lower() not in names)


def _ends(link: Link) -> tuple[str, str]:
    return link.source_column.lower(), (link.target_column or "").lower()
