"""Gathering what an export's records say of each entity."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec

from downriver.model.times import EPOCH
from downriver.sources.datahub.urns import parse_urn
from downriver.sources.json_values import decode_json

# MERGED sources.datahub.aspects
# The aspects that are read, with only the fields that are used.

UNION_TAGS = {"string", "array", "boolean"}


class Aspect(msgspec.Struct, rename="camel"):
    pass


class Edge(Aspect):
    destination_urn: str


class Field(Aspect):
    field_path: str
    native_data_type: str | None = None


class Upstream(Aspect):
    dataset: str


class FineGrained(Aspect):
    upstreams: list[str] = []
    downstreams: list[str] = []
    transform_operation: str | None = None


class Owner(Aspect):
    owner: str


class Described(Aspect):
    """Any aspect that holds an entity's title or description."""

    title: str | None = None
    description: str | None = None


class SchemaMetadata(Aspect):
    fields: list[Field] = []


class Ownership(Aspect):
    owners: list[Owner] = []


class Status(Aspect):
    removed: bool = False


class Siblings(Aspect):
    siblings: list[str] = []


class UpstreamLineage(Aspect):
    upstreams: list[Upstream] = []
    fine_grained_lineages: list[FineGrained] = []


class DataJobInputOutput(Aspect):
    input_datasets: list[str] = []
    output_datasets: list[str] = []
    input_dataset_edges: list[Edge] = []
    output_dataset_edges: list[Edge] = []
    fine_grained_lineages: list[FineGrained] = []

    def reads(self) -> list[str]:
        return self.input_datasets + _ends(self.input_dataset_edges)

    def writes(self) -> list[str]:
        return self.output_datasets + _ends(self.output_dataset_edges)


class Shown(Described):
    """`chartInfo` or `dashboardInfo`."""

    inputs: list[str] = []
    charts: list[str] = []
    datasets: list[str] = []
    input_edges: list[Edge] = []
    chart_edges: list[Edge] = []
    dataset_edges: list[Edge] = []
    dashboards: list[Edge] = []

    def reads(self) -> list[str]:
        edges = self.input_edges + self.chart_edges + self.dataset_edges + self.dashboards
        return self.inputs + self.charts + self.datasets + _ends(edges)


class InputField(Aspect):
    schema_field_urn: str


class InputFields(Aspect):
    fields: list[InputField] = []


class ModelProperties(Described):
    ml_features: list[str] = []
    training_jobs: list[str] = []


class TrainingData(Aspect):
    training_data: list[Upstream] = []


class FeatureProperties(Aspect):
    sources: list[str] = []


class ProcessInput(Aspect):
    inputs: list[str] = []
    input_edges: list[Edge] = []

    def reads(self) -> list[str]:
        return self.inputs + _ends(self.input_edges)


# In lower case, since a snapshot names an aspect by its class and a proposal in camel case.
ASPECTS: dict[str, type[Aspect]] = {
    "datasetproperties": Described,
    "editabledatasetproperties": Described,
    "datajobinfo": Described,
    "dataflowinfo": Described,
    "schemametadata": SchemaMetadata,
    "ownership": Ownership,
    "status": Status,
    "siblings": Siblings,
    "upstreamlineage": UpstreamLineage,
    "datajobinputoutput": DataJobInputOutput,
    "chartinfo": Shown,
    "dashboardinfo": Shown,
    "inputfields": InputFields,
    "mlmodelproperties": ModelProperties,
    "mlmodeltrainingdata": TrainingData,
    "trainingdata": TrainingData,
    "mlfeatureproperties": FeatureProperties,
    "dataprocessinstanceinput": ProcessInput,
}


def read_aspect(kind: type[Aspect], stated: dict[str, Any]) -> Aspect:
    """Raises `ValueError`."""
    return msgspec.convert(_plain(stated), kind)


def _plain(value: Any) -> Any:
    """Avro's JSON has null for what is absent, and may wrap a value in the name of its type."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and value.keys() <= UNION_TAGS:
        return _plain(*value.values())
    return {key: _plain(item) for key, item in value.items() if item is not None}


def _ends(edges: list[Edge]) -> list[str]:
    return [edge.destination_urn for edge in edges]


# MERGED sources.datahub.patches
# DataHub's patches: JSON Patch, except that a path picks a list's item by its key.

FINE_GRAINED = "fineGrainedLineages"
KEYS = ("dataset", "destinationUrn", "owner")


class _Operation(msgspec.Struct):
    op: str
    path: str
    value: Any = None


def patched(aspect: dict[str, Any], patch: Any) -> dict[str, Any]:
    """Raises `ValueError`."""
    stated = patch.get("patch") if isinstance(patch, dict) else patch
    for operation in msgspec.convert(stated, list[_Operation]):
        steps = [s.replace("~1", "/").replace("~0", "~") for s in operation.path.split("/")[1:]]
        if not steps:
            continue
        name, *keys = steps
        is_added = operation.op != "remove"
        if not keys:
            aspect[name] = operation.value if is_added else None
        elif name == FINE_GRAINED:
            aspect[name] = _with_flow(aspect.get(name) or [], keys, is_added)
        elif isinstance(items := aspect.get(name) or [], list):
            kept = [item for item in items if _key_of(item) != keys[0]]
            aspect[name] = [*kept, operation.value] if is_added else kept
    return aspect


def _with_flow(flows: list[Any], keys: list[str], is_added: bool) -> list[Any]:
    """The path is the operation, the downstream field, a query and the upstream field."""
    if len(keys) < 3:
        return flows
    flow = {"upstreams": [keys[-1]], "downstreams": [keys[1]], "transformOperation": keys[0]}
    return [*flows, flow] if is_added else [other for other in flows if other != flow]


def _key_of(item: object) -> object:
    return next((item[k] for k in KEYS if k in item), None) if isinstance(item, dict) else item


# MERGED sources.datahub.entities

A = TypeVar("A", bound=Aspect)
MILLISECONDS_TO_3000 = 32_503_680_000_000


class _Snapshot(msgspec.Struct):
    urn: str
    aspects: list[dict[str, dict[str, Any]]] = []


class _System(msgspec.Struct, rename="camel"):
    last_observed: float | None = None


class _Payload(msgspec.Struct):
    json: Any = None
    value: str | None = None


class _Record(msgspec.Struct, rename="camel"):
    """An MCE has a snapshot. An MCP has the rest."""

    proposed_snapshot: dict[str, _Snapshot] | None = None
    entity_urn: str | None = None
    change_type: str = "UPSERT"
    aspect_name: str | None = None
    aspect: _Payload | None = None
    system_metadata: _System | None = None


@dataclass
class Entity:
    urn: str
    kind: str
    where: str
    observed: datetime | None = None
    aspects: dict[str, Aspect] = field(default_factory=dict)

    def all(self, kind: type[A]) -> list[A]:
        return [aspect for _, aspect in sorted(self.aspects.items()) if isinstance(aspect, kind)]

    def get(self, kind: type[A]) -> A | None:
        return next(iter(self.all(kind)), None)

    @property
    def is_removed(self) -> bool:
        return any(status.removed for status in self.all(Status))


def add_record(entities: dict[str, Entity], where: str, stated: object) -> None:
    """A later aspect replaces an earlier one. Raises `ValueError` or `InputError`."""
    record = msgspec.convert(stated, _Record, strict=False)
    if record.proposed_snapshot:
        for snapshot in record.proposed_snapshot.values():
            entity = _entity(entities, snapshot.urn, where, record)
            for name, aspect in _named_aspects(snapshot):
                _put(entity, name, aspect)
    elif record.entity_urn:
        _propose(_entity(entities, record.entity_urn, where, record), record)
    else:
        raise ValueError("it has neither a `proposedSnapshot` nor an `entityUrn`")


def _entity(entities: dict[str, Entity], urn: str, where: str, record: _Record) -> Entity:
    if urn not in entities:
        entities[urn] = Entity(urn, parse_urn(urn).entity, where)
    entity = entities[urn]
    stamp = record.system_metadata and record.system_metadata.last_observed
    if stamp and 0 < stamp < MILLISECONDS_TO_3000:
        entity.observed = max(EPOCH + timedelta(milliseconds=stamp), entity.observed or EPOCH)
    return entity


def _named_aspects(snapshot: _Snapshot) -> Iterator[tuple[str, dict[str, Any]]]:
    for union in snapshot.aspects:
        yield from ((name.rpartition(".")[2].lower(), aspect) for name, aspect in union.items())


def _propose(entity: Entity, record: _Record) -> None:
    name = (record.aspect_name or "").lower()
    if record.change_type == "DELETE":
        is_whole = name in ("", f"{entity.kind.lower()}key")
        _put(entity, "status", {"removed": True}) if is_whole else _put(entity, name, {})
    elif not name:
        raise ValueError("it has no `aspectName`")
    elif name in ASPECTS:
        if record.aspect is None:
            raise ValueError("it has no `aspect`")
        stated = decode_json(record.aspect.value) if record.aspect.value else record.aspect.json
        if record.change_type == "PATCH":
            stated = patched(msgspec.to_builtins(entity.aspects.get(name, {})), stated)
        _put(entity, name, stated)


def _put(entity: Entity, name: str, stated: dict[str, Any]) -> None:
    if name in ASPECTS:
        entity.aspects[name] = read_aspect(ASPECTS[name], stated)
