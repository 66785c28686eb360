"""The edges that a run's own datasets and facets state."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from msgspec.structs import replace

from downriver.lineage.signatures import Signature
from downriver.model.events import Facets
from downriver.model.facets import (
    ColumnLineage,
    DatasetLineage,
    Gaps,
    InferredFlow,
    Lifecycle,
    LineageInput,
    Schema,
    SchemaField,
    Symlinks,
    Transformation,
    read_facet,
)
from downriver.model.gaps import Gap, GapGroup
from downriver.model.graph import Access, ColumnLink, Columns
from downriver.model.lineage import Column, Evidence, column_key
from downriver.model.names import Name
from downriver.model.roles import VALUE_ROLES, WHOLE_RESULT_ROLES, Role

ROLES = {role.upper(): role for role in Role}
DESCRIBING = {Symlinks.key, InferredFlow.key, Gaps.key}
# Up to 32 inputs by 32 outputs, or any number by 16, each pair is stored as an edge of its own.
MAX_PAIRS_PER_DATASET = 16

Pair = tuple[Name, Name]


class Resolution:
    """What a signature means: the datasets that it touches, and the edges between them."""

    def __init__(self) -> None:
        self.accesses: set[tuple[Name, Access]] = set()
        self.evidence: dict[Pair, Evidence] = {}
        """For each edge, as are `links` and `columns_known`."""
        self.links: defaultdict[Pair, set[ColumnLink]] = defaultdict(set)
        self.columns_known: set[Pair] = set()
        self.bundles: list[tuple[Collection[Name], Collection[Name], Evidence]] = []
        self.inferred: dict[Pair, InferredFlow] = {}
        self.stated_schemas: dict[tuple[Name, Access], Columns] = {}
        self.derived_schemas: dict[Name, Columns] = {}
        self.gaps: list[Gap] = []
        self.sql_gaps: list[GapGroup] = []
        self.sought: set[Name] = set()
        """Where a search path says that its tables may be."""

    def connect(self, source: Name, target: Name, evidence: Evidence) -> None:
        self.accesses |= {(source, Access.READ), (target, Access.WRITE)}
        self.evidence.setdefault((source, target), evidence)

    def connect_all(
        self, sources: Collection[Name], targets: Collection[Name], evidence: Evidence
    ) -> None:
        """Connect each source to each target, at a cost that grows with their sum."""
        if len(sources) * len(targets) > MAX_PAIRS_PER_DATASET * (len(sources) + len(targets)):
            self.bundles.append((sources, targets, evidence))
            return
        for source, target in product(sources, targets):
            self.connect(source, target, evidence)


def resolve_stated(signature: Signature) -> Resolution:
    """Gather all that the facets state. `connect_the_rest` adds what they leave unsaid."""
    found, evidence, malformed = Resolution(), signature.evidence, list[str]()
    for name, facets in signature.inputs:
        _touch(found, name, Access.READ, facets, malformed)
    for name, facets in signature.outputs:
        lifecycle = read_facet(facets, Lifecycle, malformed)
        if lifecycle and lifecycle.lifecycle_state_change.upper() == "DROP":
            found.accesses.add((name, Access.MENTION if signature.failed else Access.DROP))
            continue
        is_described = signature.declared and not signature.has_job and facets.keys() <= DESCRIBING
        _touch(found, name, Access.MENTION if is_described else Access.WRITE, facets, malformed)
        for gap in (read_facet(facets, Gaps, malformed) or Gaps()).all:
            found.gaps.append(replace(gap, writes=gap.writes or (name,)))
        if inferred := read_facet(facets, InferredFlow, malformed):
            origin = Name(inferred.source.namespace, inferred.source.name)
            found.accesses.add((origin, Access.MENTION))
            found.inferred[origin, name] = inferred
        if lifecycle and (previous := lifecycle.previous_identifier) and not signature.failed:
            found.connect(Name(previous.namespace, previous.name), name, evidence)
        is_complete = _is_complete(facets, found.stated_schemas.get((name, Access.WRITE), ()))
        for source, link in _stated_links(facets, evidence, malformed):
            found.connect(source, name, evidence)
            if link:
                found.links[source, name].add(link)
                if is_complete:
                    found.columns_known.add((source, name))
        for source, column, used in _explicit_inputs(read_facet(facets, DatasetLineage)):
            # It feeds a column or chooses the rows, but by which of its fields is not said.
            if not used.field and (column is not None or used.transformations):
                found.columns_known.discard((source, name))
    found.gaps += signature.gaps
    found.gaps += [Gap("", reason, "Correct the producer's facet.") for reason in malformed]
    return found


def connect_the_rest(found: Resolution, signature: Signature) -> None:
    """Connect each input to every output, unless finer lineage says which one it feeds."""
    written = [(name, f) for name, f in signature.outputs if (name, Access.WRITE) in found.accesses]
    inputs = {name for name, _ in signature.inputs}
    explained = {target for _, target in found.evidence}
    unplaced = inputs - {source for source, _ in found.evidence}
    unsaid = {
        name
        for name, facets in written
        if (read_facet(facets, DatasetLineage) or DatasetLineage()).inputs is None
    }
    found.connect_all(unplaced, unsaid & explained, signature.evidence)
    found.connect_all(inputs, unsaid - explained, signature.evidence)


def _touch(
    found: Resolution, name: Name, access: Access, facets: Facets, malformed: list[str]
) -> None:
    found.accesses.add((name, access))
    schema = read_facet(facets, Schema, malformed)
    if schema and schema.fields:
        found.stated_schemas[name, access] = _columns(schema.fields)


def _columns(fields: Sequence[SchemaField] | None) -> tuple[Column, ...]:
    if fields and all(field.ordinal_position is not None for field in fields):
        fields = sorted(fields, key=lambda field: field.ordinal_position or 0)
    return tuple(Column(field.name, field.type, _columns(field.fields)) for field in fields or ())


def states_no_roles(facets: Facets) -> bool:
    lineage = read_facet(facets, ColumnLineage)
    return lineage is not None and not any(
        field.transformation_type or any(used.transformations for used in field.input_fields or ())
        for field in (lineage.fields or {}).values()
    )


def _is_complete(facets: Facets, columns: Columns) -> bool:
    """Tell whether stated column lineage can show that a column is not used.

    It cannot if it leaves out some of the output's columns, or has no way to tell of filters.
    """
    if (lineage := read_facet(facets, ColumnLineage)) is None:
        return True
    listed = {column_key(name).partition(".")[0] for name in lineage.fields or ()}
    lists_all = all(column_key(column.name).partition(".")[0] in listed for column in columns)
    return lists_all and bool(lineage.dataset or not states_no_roles(facets))


def _stated_links(
    facets: Facets, evidence: Evidence, problems: list[str]
) -> Iterator[tuple[Name, ColumnLink | None]]:
    """Yield the links of both lineage facets, each after its source. None is a bare edge."""
    lineage = read_facet(facets, ColumnLineage, problems) or ColumnLineage()
    for column, output in (lineage.fields or {}).items():
        legacy = [Transformation("DIRECT", output.transformation_type)]
        links = [
            (Name(used.namespace, used.name), link)
            for used in output.input_fields or ()
            for link in _links(used.field, column, used.transformations or legacy, evidence)
        ]
        yield from links
        # Spark repeats a filter under each output column. Keep that dependency as it was stated.
        kept = {(source, link.source_column) for source, link in links if link.target_column}
        for source, field in {(source, link.source_column) for source, link in links} - kept:
            yield source, ColumnLink(field, column, Role.CONDITIONAL, evidence)
    for used in lineage.dataset or ():
        for link in _links(used.field, None, used.transformations, evidence):
            yield Name(used.namespace, used.name), link
    for source, target, one in _explicit_inputs(read_facet(facets, DatasetLineage, problems)):
        its = _links(one.field, target, one.transformations, evidence) if one.field else []
        yield from ((source, link) for link in [None, *its])


def _explicit_inputs(
    lineage: DatasetLineage | None,
) -> Iterator[tuple[Name, str | None, LineageInput]]:
    """Yield the inputs that are datasets, each after its name and the column that it feeds."""
    if lineage:
        by_column = [(column, field.inputs) for column, field in (lineage.fields or {}).items()]
        for column, inputs in [(None, lineage.inputs or []), *by_column]:
            for used in inputs:
                if used.type == "DATASET" and used.namespace is not None and used.name is not None:
                    yield Name(used.namespace, used.name), column, used


def _links(
    source: str, target: str | None, steps: Sequence[Transformation] | None, evidence: Evidence
) -> list[ColumnLink]:
    links = []
    for step in steps or [Transformation()]:
        role = _role(step, target)
        said = (step.description or "").strip()
        operations = tuple(said.split(", ")) if said not in ("", "*") else ()
        to = None if role in WHOLE_RESULT_ROLES else target
        links.append(ColumnLink(source, to, role, evidence, said == "*", operations))
    return links


def _role(step: Transformation, target: str | None) -> Role:
    role = ROLES.get((step.subtype or "").upper())
    if target is None:
        return role if role in WHOLE_RESULT_ROLES and role else Role.FILTER
    if (step.type or "").upper() == "INDIRECT":
        return role if role and role not in VALUE_ROLES else Role.CONDITIONAL
    return role or Role.TRANSFORMATION
