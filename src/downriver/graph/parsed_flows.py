"""The flows that a run's SQL adds to those that it states."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from downriver.graph.corrections import correct_guesses, shared_database
from downriver.graph.flows import Access, Flows, Link
from downriver.graph.registry import leaf_of
from downriver.graph.search_paths import default_schema_of, place_tables
from downriver.graph.shapes import Script, Shape
from downriver.graph.stated_flows import stated_evidence
from downriver.model.facets import Symlinks, read_facet
from downriver.model.identity import identify
from downriver.model.lineage import Column, Evidence
from downriver.model.names import Name, has_suffix, name_of_relation
from downriver.sql import SqlLineage, sql_lineage

STAR = re.compile(r"(?:select|distinct|[.,])\s*+\*", re.IGNORECASE)
MAX_EXPANDED = 250_000
"""Of a script's stars times the columns of its widest table."""

Schemas = Callable[[Iterable[Name]], Mapping[Name, tuple[Column, ...]]]


def add_parsed_flows(flows: Flows, shape: Shape, script: Script, schemas: Schemas) -> None:
    lineage = _parse(script, {})
    datasets = _datasets(lineage, shape, script)
    datasets |= place_tables(flows, lineage, datasets, script, schemas)
    known = {**schemas(datasets.values()), **_own_schemas(flows)}
    columns = {table: known[name] for table, name in datasets.items() if name in known}
    if len(STAR.findall(script.text)) * max(map(len, columns.values()), default=0) > MAX_EXPANDED:
        flows.unresolved.append(f"its stars stand for over {MAX_EXPANDED:,} columns, the limit")
    elif columns:
        lineage = _parse(script, columns)
    flows.unresolved += [gap.reason for gap in lineage.unresolved]
    if script.context:
        _add_accesses(flows, lineage, datasets, shape.failed)
    _add_edges(flows, lineage, datasets, shape)
    for table, schema in lineage.schemas.items():
        if table in datasets and not shape.failed:
            flows.derived_schemas[datasets[table]] = tuple(Column(*column) for column in schema)


def _parse(script: Script, schemas: Mapping[str, tuple[Column, ...]]) -> SqlLineage:
    context = script.context
    return sql_lineage(
        script.text,
        dialect=script.dialect,
        schema={table: [column.name for column in columns] for table, columns in schemas.items()},
        default_database=context.default_database if context else None,
        default_schema=default_schema_of(context) if context else None,
    ).without_temporaries()


def _own_schemas(flows: Flows) -> dict[Name, tuple[Column, ...]]:
    """What the run itself saw beats what is known today."""
    in_order = sorted(flows.stated_schemas.items(), key=lambda item: item[0][1] is Access.WRITE)
    return {name: columns for (name, _), columns in in_order}


def _datasets(lineage: SqlLineage, shape: Shape, script: Script) -> dict[str, Name]:
    """The dataset for each table of the SQL. With no context, those in or beside what is stated."""
    # Names that are suffixes of one another end alike.
    spellings: defaultdict[str, list[tuple[str, Name]]] = defaultdict(list)
    for name, facets in shape.inputs + shape.outputs:
        links = (read_facet(facets, Symlinks) or Symlinks()).identifiers or ()
        for spelling in (name.name, *(link.name for link in links)):
            spellings[leaf_of(spelling)].append((spelling.lower(), name))
    home = shared_database(shape)
    datasets, reads = {}, set(lineage.reads)
    for table in {*lineage.reads, *lineage.writes, *lineage.drops, *chain(*lineage.renames)}:
        alike = spellings[leaf_of(table)]
        if stated := _stated_as(table.lower(), alike, exactly=script.context is not None):
            datasets[table] = stated
        elif script.context:
            datasets[table] = name_of_relation(table, script.context.namespace)
        elif table in reads and home and table.count(".") == 1:
            datasets[table] = Name(home.namespace, f"{home.name}.{table}")
    return datasets


def _stated_as(table: str, spellings: list[tuple[str, Name]], *, exactly: bool) -> Name | None:
    matches = {name for spelling, name in spellings if spelling == table}
    matches = matches or {name for spelling, name in spellings if has_suffix(spelling, table)}
    if not exactly:
        matches = matches or {name for spelling, name in spellings if has_suffix(table, spelling)}
    return matches.pop() if len(matches) == 1 else None


def _add_accesses(
    flows: Flows, lineage: SqlLineage, datasets: dict[str, Name], failed: bool
) -> None:
    touched = {Access.READ: lineage.reads, Access.WRITE: lineage.writes}
    if not failed:
        touched[Access.DROP] = lineage.drops
    for access, tables in touched.items():
        flows.accesses |= {(datasets[table], access) for table in tables}


def _add_edges(flows: Flows, lineage: SqlLineage, datasets: dict[str, Name], shape: Shape) -> None:
    links = _links_by_pair(lineage, datasets, shape)
    correct_guesses(flows, shape, links)
    inputs, outputs = dict(shape.inputs), dict(shape.outputs)
    stated = {
        (target, _output_of(link))
        for (_, target), flow in flows.between.items()
        for link in flow.links
    }
    is_complete = not lineage.unresolved
    for (source, target), parsed in links.items():
        if source != target and identify(source).name == identify(target).name:
            continue
        is_stated = source in inputs and target in outputs
        evidence = stated_evidence(shape) if is_stated and not shape.declared else Evidence.PARSED
        flow = flows.connect(source, target, evidence)
        # Stated column lineage stands. The parse fills in what it lacks: often just the filters.
        flow.links |= {link for link in parsed if (target, _output_of(link)) not in stated}
        flow.columns_known |= is_complete


def _output_of(link: Link) -> str:
    return (link.target_column or "").lower()


def _links_by_pair(
    lineage: SqlLineage, datasets: dict[str, Name], shape: Shape
) -> dict[tuple[Name, Name], set[Link]]:
    targets: dict[str | None, Name] = dict(datasets.items())
    pairs: list[tuple[str, str | None]] = [*lineage.tables, *lineage.renames]
    if not lineage.writes and len(shape.outputs) == 1:
        # A bare query whose result the job writes, as in dbt and Spark.
        targets[None] = shape.outputs[0][0]
        pairs += [(table, None) for table in lineage.reads]
    links: dict[tuple[Name, Name], set[Link]] = {
        (datasets[source], targets[target]): set()
        for source, target in pairs
        if source in datasets and target in targets
    }
    stated_pairs = set(lineage.tables)
    for edge in lineage.columns:
        # A DELETE or UPDATE picks its rows by its own columns, which makes no table feed itself.
        stays_put = edge.source == edge.target and edge.target_column in (None, edge.source_column)
        if stays_put and (edge.source, edge.target) not in stated_pairs:
            continue
        if edge.source in datasets and edge.target in targets:
            links.setdefault((datasets[edge.source], targets[edge.target]), set()).add(
                Link(
                    edge.source_column,
                    edge.target_column,
                    edge.role,
                    Evidence.PARSED,
                    edge.via_star,
                    edge.operations,
                )
            )
    return links
