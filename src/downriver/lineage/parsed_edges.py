"""The edges that a run's SQL adds to those that it states.

Airflow and others parse SQL without knowing any columns. So they take a temporary table for a
dataset, give an unqualified column to the first table, and state no roles. There, our reading wins.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from msgspec.structs import replace

from downriver.lineage.signatures import NO_DATASETS, Script, Signature
from downriver.lineage.stated_edges import Pair, Resolution, states_no_roles
from downriver.model.events import Facets
from downriver.model.facets import ColumnLineage, Symlinks, read_facet
from downriver.model.gaps import ANY, Gap, GapGroup
from downriver.model.graph import Access, ColumnLink, Columns, column_ends
from downriver.model.lineage import Column, Evidence, grouped
from downriver.model.names import Name, has_suffix, identify, leaf_of, name_of_relation, scheme_of
from downriver.sql import SqlLineage, analysis_of, known_dialect, split_statements, sql_lineage

UNPLACED = "search_path"
"""Stands for the schema of an unqualified table while the SQL is parsed."""
STAR = re.compile(r"(?:select|distinct|[.,])\s*+\*", re.IGNORECASE)
MAX_EXPANDED = 250_000
"""Of a script's stars times the columns of its widest table."""
TOO_WIDE = Gap("", f"its stars stand for over {MAX_EXPANDED:,} columns, the limit")
_PART = r"""(?:[^\W\d][\w$]*|"[^"\n]{1,200}"|`[^`\n]{1,200}`|\[[^\]\n]{1,200}\])"""
# A dotted name, after any word that makes it the target of a statement.
NAME_IN_SQL = re.compile(
    rf"(\b(?:into|update|table|view|exists|merge|overwrite)\s+)?(?!(?:into|table)\s)"
    rf"({_PART}(?:\.{_PART})*)",
    re.IGNORECASE,
)
QUOTES = str.maketrans("", "", '"`[]')
OPAQUE = "cannot see"
"""How the reason begins where SQL runs other code, which may touch any table."""
FOR_OPAQUE = "Ingest the code that it runs, or state the job's inputs and outputs in its events."
FOR_UNREAD = (
    "Check the SQL's dialect, and ingest the database so that its tables' columns are known."
)

Schemas = Callable[[Iterable[Name]], Mapping[Name, Columns]]


def without_temporary_tables(signature: Signature) -> Signature:
    """Drop the temporary tables that a producer states, with column lineage that stops at them."""
    script = signature.script
    if script is None or script.context or "temp" not in script.text.lower():
        return signature
    lineage = sql_lineage(script.text, dialect=script.dialect)
    tables = grouped((leaf_of(table), table) for table in {*lineage.reads, *lineage.writes})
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

    if not any(is_temporary(name) for name, _ in signature.datasets):
        return signature
    return replace(signature, inputs=kept(signature.inputs), outputs=kept(signature.outputs))


def add_parsed_edges(
    found: Resolution, signature: Signature, script: Script, schemas: Schemas
) -> None:
    """Parse the signature's SQL with its tables' schemas, and add what it says."""
    # What the run itself saw beats what is known today, and what it wrote beats what it read.
    in_order = sorted(found.stated_schemas.items(), key=lambda item: item[0][1] is Access.WRITE)
    own = {name: columns for (name, _), columns in in_order}
    stated = [name for name, _ in signature.datasets]
    # Only a parse tells which tables it names. If they are those stated, one parse is enough.
    guess = {name.name.lower(): its for name, its in {**schemas(stated), **own}.items()}
    guess = {} if _is_too_wide(script, guess) else guess
    lineage = _parse(script, guess)
    datasets = _datasets(lineage, signature, script)
    datasets |= _place_tables(found, lineage, datasets, script, schemas)
    known = {**schemas(datasets.values()), **own}
    columns = {table: known[name] for table, name in datasets.items() if name in known}
    if _is_too_wide(script, columns):
        found.gaps.append(TOO_WIDE)
    elif columns != {table: guess[table] for table in datasets if table in guess}:
        lineage = _parse(script, columns)

    homes = [script.context.namespace] if script.context else {name.namespace for name in stated}
    _add_gaps(found, script.text, lineage, sorted(homes) or [""])
    if script.context:
        touched = {Access.READ: lineage.reads, Access.WRITE: lineage.writes}
        touched[Access.DROP] = () if signature.failed else lineage.drops
        found.accesses |= {(datasets[t], how) for how, tables in touched.items() for t in tables}
    _add_edges(found, lineage, datasets, signature)
    for table, schema in lineage.schemas.items():
        if table in datasets and not signature.failed:
            found.derived_schemas[datasets[table]] = tuple(Column(*column) for column in schema)


def _add_gaps(found: Resolution, text: str, lineage: SqlLineage, namespaces: list[str]) -> None:
    """Make gaps of what the parser could not read, with the tables that those parts may touch."""
    reasons = dict.fromkeys(problem.reason for problem in lineage.unresolved)
    if opaque := [Gap("", why, FOR_OPAQUE) for why in reasons if why.startswith(OPAQUE)]:
        anything = [Name(namespace, ANY) for namespace in namespaces]
        found.sql_gaps.append(GapGroup(opaque, [], [], anything, anything))
    if unread := [Gap("", why, FOR_UNREAD) for why in reasons if not why.startswith(OPAQUE)]:
        # Any name in the text may be a table, unless the parser knew it for a table or a column.
        columns = (name for c in lineage.columns for name in (c.source_column, c.target_column))
        known = {leaf_of(name) for name in (*lineage.reads, *lineage.writes, *columns) if name}
        found.sql_gaps.append(group := GapGroup(unread, [], [], [], []))
        for verb, quoted in set(NAME_IN_SQL.findall(text.lower())):
            if leaf_of(name := quoted.translate(QUOTES)) not in known:
                side = group.may_write if verb else group.may_read
                side.extend(Name(namespace, name) for namespace in namespaces)
    if NO_DATASETS in found.gaps:
        found.gaps.remove(NO_DATASETS)
        read = [Name("", table.lower()) for table in lineage.reads]
        written = [Name("", table.lower()) for table in lineage.writes]
        found.sql_gaps.append(GapGroup([NO_DATASETS], [], [], read, written))


def _is_too_wide(script: Script, schemas: Mapping[str, Columns]) -> bool:
    widest = max(map(len, schemas.values()), default=0)
    return len(STAR.findall(script.text)) * widest > MAX_EXPANDED


def _parse(script: Script, schemas: Mapping[str, Columns]) -> SqlLineage:
    context = script.context
    default_schema = context.default_schema if context else None
    return sql_lineage(
        script.text,
        dialect=script.dialect,
        schema={table: [column.name for column in columns] for table, columns in schemas.items()},
        default_database=context.default_database if context else None,
        default_schema=UNPLACED if context and context.search_path else default_schema,
    ).without_temporaries()


def _datasets(lineage: SqlLineage, signature: Signature, script: Script) -> dict[str, Name]:
    """Map the SQL's tables to datasets. With no context, only those in or beside what is stated."""
    # Names that are suffixes of one another end alike.
    spellings: defaultdict[str, list[tuple[str, Name]]] = defaultdict(list)
    for name, facets in signature.datasets:
        links = (read_facet(facets, Symlinks) or Symlinks()).identifiers or ()
        for spelling in (name.name, *(link.name for link in links)):
            spellings[leaf_of(spelling)].append((spelling.lower(), name))
    home = _shared_database(signature)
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


def _shared_database(signature: Signature) -> Name | None:
    """Name the database of all that the producer states, where a table that it missed is too."""
    homes = {(name.namespace, *name.name.split(".")[:-2]) for name, _ in signature.datasets}
    if len(homes) != 1:
        return None
    namespace, *database = homes.pop()
    is_a_database = len(database) == 1 and known_dialect(scheme_of(namespace))
    return Name(namespace, database[0]) if is_a_database else None


def _place_tables(
    found: Resolution, lineage: SqlLineage, tables: Iterable[str], script: Script, schemas: Schemas
) -> dict[str, Name]:
    """Give each unqualified table the first schema that is known to hold it, or else the first."""
    context = script.context
    if context is None or not context.search_path:
        return {}
    # Only the last statement may create a table. The others fill its temporary ones.
    last = list(split_statements(script.text, script.dialect))[-1:]
    creates = any(analysis_of(s.text, script.dialect).kind in ("create", "view") for s in last)
    database = f"{context.default_database}." if context.default_database else ""
    prefix, renamed_from = f"{database}{UNPLACED}.", {new: old for old, new in lineage.renames}

    def candidates(table: str) -> list[Name]:
        bare = table.removeprefix(prefix)
        path = context.search_path
        return [name_of_relation(f"{database}{s}.{bare}", context.namespace) for s in path]

    placed = {}
    for table in (table for table in tables if table.startswith(prefix)):
        original = renamed_from.get(table, table)
        sought = [] if creates and table in lineage.writes else candidates(original)
        known = schemas(sought)
        found.sought.update(sought)
        place = next((n for n, name in enumerate(sought) if name in known), 0)
        placed[table] = candidates(table)[place]
        if sought and not known:
            reason = (
                f"{original.removeprefix(prefix)} may be in any of the schemas "
                f"{', '.join(context.search_path)}, and was taken to be in the first; "
                "ingest the live database to settle that"
            )
            side = "writes" if table in lineage.writes else "reads"
            found.gaps.append(replace(Gap("", reason), **{side: tuple(sought)}))
    return placed


def _add_edges(
    found: Resolution, lineage: SqlLineage, datasets: dict[str, Name], signature: Signature
) -> None:
    links = _links_by_pair(lineage, datasets, signature)
    _correct_guesses(found, signature, links)
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    stated = {
        (target, column_ends(link)[1]) for (_, target), its in found.links.items() for link in its
    }
    for (source, target), parsed in links.items():
        if source != target and identify(source).name == identify(target).name:
            continue
        is_observed = source in inputs and target in outputs and not signature.declared
        found.connect(source, target, Evidence.OBSERVED if is_observed else Evidence.PARSED)
        # Stated column lineage stands. The parse fills in what it lacks: often just the filters.
        unstated = {link for link in parsed if (target, column_ends(link)[1]) not in stated}
        found.links[source, target] |= unstated
        if not lineage.unresolved:
            found.columns_known.add((source, target))


def _links_by_pair(
    lineage: SqlLineage, datasets: dict[str, Name], signature: Signature
) -> dict[Pair, set[ColumnLink]]:
    targets: dict[str | None, Name] = dict(datasets.items())
    pairs: list[tuple[str, str | None]] = [*lineage.tables, *lineage.renames]
    if not lineage.writes and len(signature.outputs) == 1:
        # A bare query whose result the job writes, as in dbt and Spark.
        targets[None] = signature.outputs[0][0]
        pairs += [(table, None) for table in lineage.reads]
    links: dict[Pair, set[ColumnLink]] = {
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
            columns = edge.source_column, edge.target_column
            link = ColumnLink(*columns, edge.role, Evidence.PARSED, edge.via_star, edge.operations)
            links.setdefault((datasets[edge.source], targets[edge.target]), set()).add(link)
    return links


def _correct_guesses(
    found: Resolution, signature: Signature, parsed: Mapping[Pair, set[ColumnLink]]
) -> None:
    """Drop the links that the run's own schemas refute, and give the rest the roles we found."""
    guessed = {name for name, facets in signature.outputs if states_no_roles(facets)}
    pairs = [pair for pair in found.evidence if pair[1] in guessed and parsed.get(pair)]
    columns = {key: {c.name.lower() for c in its} for key, its in found.stated_schemas.items()}
    refuted = {
        (target, link.target_column)
        for source, target in pairs
        for link in found.links[source, target]
        if _lacks(columns.get((source, Access.READ)), link.source_column)
        or _lacks(columns.get((target, Access.WRITE)), link.target_column)
    }
    for pair in pairs:
        ours = grouped((column_ends(link), link) for link in parsed[pair])
        found.links[pair] = {
            better._replace(evidence=link.evidence)
            for link in found.links[pair]
            if (pair[1], link.target_column) not in refuted
            for better in ours.get(column_ends(link), [link])
        }


def _lacks(names: set[str] | None, column: str | None) -> bool:
    return bool(names and column and column.lower() not in names)
