"""The flows that a run's SQL adds to those that it states."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain

import msgspec

from downriver.lineage.edges import Access, Flows, Link, Script, Signature
from downriver.lineage.registry import leaf_of
from downriver.lineage.stated_edges import stated_evidence
from downriver.model.events import Facets
from downriver.model.facets import ColumnLineage, SqlContext, Symlinks, read_facet
from downriver.model.lineage import Column, Evidence
from downriver.model.names import Name, has_suffix, identify, name_of_relation, scheme_of
from downriver.sql import SqlLineage, analysis_of, known_dialect, split_statements, sql_lineage

# MERGED graph.corrections
# Where a producer's reading of its own SQL gives way to ours.
#
# Airflow and others parse SQL without knowing any columns. So they take a temporary table for a
# dataset, give an unqualified column to the first table, and state no roles.

Parsed = Mapping[tuple[Name, Name], set[Link]]


def without_temporary_tables(signature: Signature, script: Script) -> Signature:
    """If it states any, its column lineage stops at them, so that goes too."""
    if script.context or "temp" not in script.text.lower():
        return signature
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

    if not any(is_temporary(name) for name, _ in signature.inputs + signature.outputs):
        return signature
    return msgspec.structs.replace(
        signature, inputs=kept(signature.inputs), outputs=kept(signature.outputs)
    )


def shared_database(signature: Signature) -> Name | None:
    """The database of all that the producer states, where a table that it missed will be too."""
    stated = [name for name, _ in signature.inputs + signature.outputs]
    homes = {(name.namespace, *name.name.split(".")[:-2]) for name in stated}
    if len(homes) != 1:
        return None
    namespace, *database = homes.pop()
    is_a_database = len(database) == 1 and known_dialect(scheme_of(namespace))
    return Name(namespace, database[0]) if is_a_database else None


def correct_guesses(flows: Flows, signature: Signature, parsed: Parsed) -> None:
    """Drops what the run's own schemas refute, and gives the rest the roles that we found."""
    guessed = {name for name, facets in signature.outputs if _states_no_roles(facets)}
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


# MERGED graph.search_paths
# Finding which schema of a search path holds each table that a statement leaves unqualified.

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


# MERGED graph.parsed_flows

STAR = re.compile(r"(?:select|distinct|[.,])\s*+\*", re.IGNORECASE)
MAX_EXPANDED = 250_000
"""Of a script's stars times the columns of its widest table."""

Schemas = Callable[[Iterable[Name]], Mapping[Name, tuple[Column, ...]]]


def add_parsed_flows(flows: Flows, signature: Signature, script: Script, schemas: Schemas) -> None:
    lineage = _parse(script, {})
    datasets = _datasets(lineage, signature, script)
    datasets |= place_tables(flows, lineage, datasets, script, schemas)
    known = {**schemas(datasets.values()), **_own_schemas(flows)}
    columns = {table: known[name] for table, name in datasets.items() if name in known}
    if len(STAR.findall(script.text)) * max(map(len, columns.values()), default=0) > MAX_EXPANDED:
        flows.unresolved.append(f"its stars stand for over {MAX_EXPANDED:,} columns, the limit")
    elif columns:
        lineage = _parse(script, columns)
    flows.unresolved += [gap.reason for gap in lineage.unresolved]
    if script.context:
        _add_accesses(flows, lineage, datasets, signature.failed)
    _add_edges(flows, lineage, datasets, signature)
    for table, schema in lineage.schemas.items():
        if table in datasets and not signature.failed:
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


def _datasets(lineage: SqlLineage, signature: Signature, script: Script) -> dict[str, Name]:
    """The dataset for each table of the SQL. With no context, those in or beside what is stated."""
    # Names that are suffixes of one another end alike.
    spellings: defaultdict[str, list[tuple[str, Name]]] = defaultdict(list)
    for name, facets in signature.inputs + signature.outputs:
        links = (read_facet(facets, Symlinks) or Symlinks()).identifiers or ()
        for spelling in (name.name, *(link.name for link in links)):
            spellings[leaf_of(spelling)].append((spelling.lower(), name))
    home = shared_database(signature)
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


def _add_edges(
    flows: Flows, lineage: SqlLineage, datasets: dict[str, Name], signature: Signature
) -> None:
    links = _links_by_pair(lineage, datasets, signature)
    correct_guesses(flows, signature, links)
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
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
        evidence = (
            stated_evidence(signature) if is_stated and not signature.declared else Evidence.PARSED
        )
        flow = flows.connect(source, target, evidence)
        # Stated column lineage stands. The parse fills in what it lacks: often just the filters.
        flow.links |= {link for link in parsed if (target, _output_of(link)) not in stated}
        flow.columns_known |= is_complete


def _output_of(link: Link) -> str:
    return (link.target_column or "").lower()


def _links_by_pair(
    lineage: SqlLineage, datasets: dict[str, Name], signature: Signature
) -> dict[tuple[Name, Name], set[Link]]:
    targets: dict[str | None, Name] = dict(datasets.items())
    pairs: list[tuple[str, str | None]] = [*lineage.tables, *lineage.renames]
    if not lineage.writes and len(signature.outputs) == 1:
        # A bare query whose result the job writes, as in dbt and Spark.
        targets[None] = signature.outputs[0][0]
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
