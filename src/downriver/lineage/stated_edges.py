"""The flows that a run's own datasets and facets state."""

from collections.abc import Iterator, Sequence

from downriver.lineage.edges import Access, Flows, Link, Signature
from downriver.model.events import Facets
from downriver.model.facets import (
    ColumnLineage,
    DatasetLineage,
    InferredFlow,
    Lifecycle,
    OutputField,
    Schema,
    SchemaField,
    Symlinks,
    Transformation,
    read_facet,
)
from downriver.model.lineage import Column, Evidence
from downriver.model.names import Name
from downriver.model.roles import VALUE_ROLES, WHOLE_RESULT_ROLES, Role

ROLES = {role.upper(): role for role in Role}
DESCRIBING = {Symlinks.key, InferredFlow.key}


def stated_evidence(signature: Signature) -> Evidence:
    return Evidence.DECLARED if signature.declared else Evidence.OBSERVED


def stated_flows(signature: Signature) -> Flows:
    """All that the facets spell out. `connect_the_rest` adds what they leave unsaid."""
    flows = Flows(unresolved=list(signature.gaps))
    evidence = stated_evidence(signature)
    for name, facets in signature.inputs:
        _touch(flows, name, Access.READ, facets)
    for name, facets in signature.outputs:
        lifecycle = read_facet(facets, Lifecycle, flows.unresolved)
        if lifecycle and lifecycle.lifecycle_state_change.upper() == "DROP":
            flows.accesses.add((name, Access.MENTION if signature.failed else Access.DROP))
            continue
        is_only_described = (
            signature.declared and not signature.has_job and facets.keys() <= DESCRIBING
        )
        _touch(flows, name, Access.MENTION if is_only_described else Access.WRITE, facets)
        if inferred := read_facet(facets, InferredFlow, flows.unresolved):
            origin = Name(inferred.source.namespace, inferred.source.name)
            flows.accesses.add((origin, Access.MENTION))
            flows.inferred[origin, name] = inferred
        if lifecycle and (previous := lifecycle.previous_identifier) and not signature.failed:
            flows.connect(Name(previous.namespace, previous.name), name, evidence)
        for source, link in _stated_links(facets, evidence, flows.unresolved):
            flow = flows.connect(source, name, evidence)
            if link:
                flow.links.add(link)
                flow.columns_known = True
        for source in _known_only_as_a_whole(facets):
            flows.connect(source, name, evidence).columns_known = False
    return flows


def _known_only_as_a_whole(facets: Facets) -> set[Name]:
    """Inputs that are said to feed a column, or to steer the rows, with no field named."""
    lineage = read_facet(facets, DatasetLineage) or DatasetLineage()
    vague = [used for used in lineage.inputs or () if used.transformations]
    vague += [used for field in (lineage.fields or {}).values() for used in field.inputs]
    return {
        Name(used.namespace, used.name)
        for used in vague
        if used.type == "DATASET" and used.namespace and used.name and not used.field
    }


def connect_the_rest(flows: Flows, signature: Signature) -> None:
    """An input feeds every output, unless finer lineage says which one it feeds."""
    written = [(name, f) for name, f in signature.outputs if (name, Access.WRITE) in flows.accesses]
    inputs = {name for name, _ in signature.inputs}
    explained = {target for _, target in flows.between}
    unplaced = inputs - {source for source, _ in flows.between}
    unsaid = {
        name
        for name, facets in written
        if (read_facet(facets, DatasetLineage) or DatasetLineage()).inputs is None
    }
    flows.connect_all(unplaced, unsaid & explained, stated_evidence(signature))
    flows.connect_all(inputs, unsaid - explained, stated_evidence(signature))


def _touch(flows: Flows, name: Name, access: Access, facets: Facets) -> None:
    flows.accesses.add((name, access))
    schema = read_facet(facets, Schema, flows.unresolved)
    if schema and schema.fields:
        flows.stated_schemas[name, access] = _columns(schema.fields)


def _columns(fields: Sequence[SchemaField] | None) -> tuple[Column, ...]:
    if fields and all(field.ordinal_position is not None for field in fields):
        fields = sorted(fields, key=lambda field: field.ordinal_position or 0)
    return tuple(Column(field.name, field.type, _columns(field.fields)) for field in fields or ())


def _stated_links(
    facets: Facets, evidence: Evidence, problems: list[str]
) -> Iterator[tuple[Name, Link | None]]:
    if lineage := read_facet(facets, ColumnLineage, problems):
        for column, output in (lineage.fields or {}).items():
            yield from _links_to_column(column, output, evidence)
        for used in lineage.dataset or ():
            for link in _links(used.field, None, used.transformations, evidence):
                yield Name(used.namespace, used.name), link
    if explicit := read_facet(facets, DatasetLineage, problems):
        yield from _explicit_links(explicit, evidence)


def _links_to_column(
    column: str, output: OutputField, evidence: Evidence
) -> list[tuple[Name, Link]]:
    legacy = [Transformation("DIRECT", output.transformation_type)]
    links = [
        (Name(used.namespace, used.name), link)
        for used in output.input_fields or ()
        for link in _links(used.field, column, used.transformations or legacy, evidence)
    ]
    # Spark repeats a filter under each output column. Keep that dependency as it was stated.
    stated = {(source, link.source_column) for source, link in links}
    kept = {(source, link.source_column) for source, link in links if link.target_column}
    return links + [
        (source, Link(field, column, Role.CONDITIONAL, evidence)) for source, field in stated - kept
    ]


def _explicit_links(
    lineage: DatasetLineage, evidence: Evidence
) -> Iterator[tuple[Name, Link | None]]:
    by_column = [(column, field.inputs) for column, field in (lineage.fields or {}).items()]
    for column, inputs in [(None, lineage.inputs or []), *by_column]:
        for used in inputs:
            if used.type != "DATASET" or used.namespace is None or used.name is None:
                continue
            links = _links(used.field, column, used.transformations, evidence) if used.field else []
            yield from ((Name(used.namespace, used.name), link) for link in [None, *links])


def _links(
    source: str, target: str | None, steps: Sequence[Transformation] | None, evidence: Evidence
) -> list[Link]:
    links = []
    for step in steps or [Transformation()]:
        role = _role(step, target)
        said = (step.description or "").strip()
        operations = tuple(said.split(", ")) if said not in ("", "*") else ()
        to = None if role in WHOLE_RESULT_ROLES else target
        links.append(Link(source, to, role, evidence, said == "*", operations))
    return links


def _role(step: Transformation, target: str | None) -> Role:
    role = ROLES.get((step.subtype or "").upper())
    if target is None:
        return role if role in WHOLE_RESULT_ROLES and role else Role.FILTER
    if (step.type or "").upper() == "INDIRECT":
        return role if role and role not in VALUE_ROLES else Role.CONDITIONAL
    return role or Role.TRANSFORMATION
