"""Gathers what the records of a DataHub export say of each entity."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec

from downriver.model.times import EPOCH
from downriver.sources.datahub.urns import parse_urn
from downriver.sources.json_values import decode_json

UNION_TAGS = {"string", "array", "boolean"}
MILLISECONDS_TO_3000 = 32_503_680_000_000
# The aspects that are read. In lower case, since a snapshot names an aspect by its class and a
# proposal in camel case.
ASPECTS = {"datasetproperties", "editabledatasetproperties", "datajobinfo", "dataflowinfo"}
ASPECTS |= {"chartinfo", "dashboardinfo", "mlmodelproperties", "schemametadata", "ownership"}
ASPECTS |= {"status", "siblings", "upstreamlineage", "mlfeatureproperties", "inputfields"}
ASPECTS |= {"datajobinputoutput", "dataprocessinstanceinput", "mlmodeltrainingdata", "trainingdata"}

FINE_GRAINED = "fineGrainedLineages"
KEYS = ("dataset", "destinationUrn", "owner")


class _Camel(msgspec.Struct, rename="camel"):
    pass


class Edge(_Camel):
    destination_urn: str


class Field(_Camel):
    """A column: by its path in a schema, or by its URN in a chart."""

    field_path: str = ""
    native_data_type: str | None = None
    schema_field_urn: str = ""


class Upstream(_Camel):
    dataset: str


class FineGrained(_Camel):
    upstreams: list[str] = []
    downstreams: list[str] = []
    transform_operation: str | None = None


class Owner(_Camel):
    owner: str


class Aspect(_Camel):
    """The fields that are used, of any of `ASPECTS`. Each aspect has only a few of them."""

    title: str | None = None
    description: str | None = None
    removed: bool = False
    fields: list[Field] = []
    owners: list[Owner] = []
    siblings: list[str] = []
    fine_grained_lineages: list[FineGrained] = []
    upstreams: list[Upstream] = []
    training_data: list[Upstream] = []
    ml_features: list[str] = []
    training_jobs: list[str] = []
    inputs: list[str] = []
    input_datasets: list[str] = []
    charts: list[str] = []
    datasets: list[str] = []
    sources: list[str] = []
    input_edges: list[Edge] = []
    input_dataset_edges: list[Edge] = []
    chart_edges: list[Edge] = []
    dataset_edges: list[Edge] = []
    dashboards: list[Edge] = []
    output_datasets: list[str] = []
    output_dataset_edges: list[Edge] = []

    def reads(self) -> list[str]:
        urns = self.inputs + self.input_datasets + self.charts + self.datasets + self.sources
        urns += [upstream.dataset for upstream in self.upstreams + self.training_data]
        edges = self.input_edges + self.input_dataset_edges + self.chart_edges + self.dataset_edges
        return urns + [edge.destination_urn for edge in edges + self.dashboards]

    def writes(self) -> list[str]:
        return self.output_datasets + [edge.destination_urn for edge in self.output_dataset_edges]


@dataclass
class Entity:
    urn: str
    kind: str
    where: str
    observed: datetime | None = None
    aspects: dict[str, Aspect] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Aspect:
        """Get an aspect, which is empty if the export does not have it."""
        return self.aspects.get(name) or Aspect()

    def reads(self) -> list[str]:
        return [urn for aspect in self.aspects.values() for urn in aspect.reads()]


class _Snapshot(msgspec.Struct):
    urn: str
    aspects: list[dict[str, dict[str, Any]]] = []


class _System(_Camel):
    last_observed: float | None = None


class _Payload(msgspec.Struct):
    json: Any = None
    value: str | None = None


class _Record(_Camel):
    """A metadata change event, which has a snapshot, or a proposal, which has the rest."""

    proposed_snapshot: dict[str, _Snapshot] | None = None
    entity_urn: str | None = None
    change_type: str = "UPSERT"
    aspect_name: str | None = None
    aspect: _Payload | None = None
    system_metadata: _System | None = None


class _Operation(msgspec.Struct):
    op: str
    path: str
    value: Any = None


def add_record(entities: dict[str, Entity], where: str, stated: object) -> None:
    """Add a record's aspects, over any earlier ones. Raises `ValueError` or `InputError`."""
    record = msgspec.convert(stated, _Record, strict=False)
    if record.proposed_snapshot:
        for snapshot in record.proposed_snapshot.values():
            entity = _entity(entities, snapshot.urn, where, record)
            for name, aspect in (pair for union in snapshot.aspects for pair in union.items()):
                _put(entity, name.rpartition(".")[2].lower(), aspect)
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
            stated = _patched(msgspec.to_builtins(entity.aspects.get(name, {})), stated)
        _put(entity, name, stated)


def _put(entity: Entity, name: str, stated: dict[str, Any]) -> None:
    if name in ASPECTS:
        entity.aspects[name] = msgspec.convert(_plain(stated), Aspect)


def _plain(value: Any) -> Any:
    """Undo Avro's JSON, which has null for what is absent and may wrap a value in its type."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and value.keys() <= UNION_TAGS:
        return _plain(*value.values())
    return {key: _plain(item) for key, item in value.items() if item is not None}


def _patched(aspect: dict[str, Any], patch: Any) -> dict[str, Any]:
    """Apply a JSON Patch whose paths pick a list's item by its key. Raises `ValueError`."""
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
    """Patch column lineage. The path is the operation, the target, a query and the source."""
    if len(keys) < 3:
        return flows
    flow = {"upstreams": [keys[-1]], "downstreams": [keys[1]], "transformOperation": keys[0]}
    return [*flows, flow] if is_added else [other for other in flows if other != flow]


def _key_of(item: object) -> object:
    return next((item[k] for k in KEYS if k in item), None) if isinstance(item, dict) else item
