"""The source that reads DataHub's exports: change events (MCE) and proposals (MCP), in any mix."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import Document, Facets
from downriver.model.facets import ColumnLineage, InputField, OutputField
from downriver.model.names import Name, id_of
from downriver.model.roles import Role
from downriver.model.times import EPOCH
from downriver.plugins.sources import ReadOptions, SourceEvent, SourceItem, notice, rejected
from downriver.sources.datahub import urns
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.files import InputFile
from downriver.sources.json_values import Located, decode_json, read_values
from downriver.sources.ledger import ownership

BUILDER = EventBuilder("datahub")
DATASET_TYPES = {"chart": "CHART", "dashboard": "DASHBOARD", "mlModel": "MODEL"}
JOBS = ("dataJob", "dataFlow")
COPYING = ("IDENTITY", "COPY", "DIRECT:IDENTITY")

RECORD = re.compile(r'(?<!\\)"(?:proposedSnapshot"\s*:\s*\{|entityUrn"\s*:\s*"urn:li:)')
STARTS_A_VALUE = re.compile(r"(?:.*\n){0,2}\s*+[\[{]")
"""Maybe under a line or two of other text, which are rejected alone."""
READ_THROUGH_MODELS = ("mlFeature", "dataProcessInstance")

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


class Edge(msgspec.Struct, rename="camel"):
    destination_urn: str


class Field(msgspec.Struct, rename="camel"):
    """A column: by its path in a schema, or by its URN in a chart."""

    field_path: str = ""
    native_data_type: str | None = None
    schema_field_urn: str = ""


class Upstream(msgspec.Struct, rename="camel"):
    dataset: str


class FineGrained(msgspec.Struct, rename="camel"):
    upstreams: list[str] = []
    downstreams: list[str] = []
    transform_operation: str | None = None


class Owner(msgspec.Struct, rename="camel"):
    owner: str


class Aspect(msgspec.Struct, rename="camel"):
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


class _Snapshot(msgspec.Struct):
    urn: str
    aspects: list[dict[str, dict[str, Any]]] = []


class _System(msgspec.Struct, rename="camel"):
    last_observed: float | None = None


class _Payload(msgspec.Struct):
    json: Any = None
    value: str | None = None


class _Record(msgspec.Struct, rename="camel"):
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
    entity = entities[urn] = entities.get(urn) or Entity(urn, urns.parse_urn(urn).entity, where)
    stamp = record.system_metadata and record.system_metadata.last_observed
    if stamp and 0 < stamp < MILLISECONDS_TO_3000:
        entity.observed = max(EPOCH + timedelta(milliseconds=stamp), entity.observed or EPOCH)
    return entity


def _propose(entity: Entity, record: _Record) -> None:
    name = (record.aspect_name or "").lower()
    if record.change_type == "DELETE":
        is_whole = name in ("", f"{entity.kind.lower()}key")
        _put(entity, "status" if is_whole else name, {"removed": True} if is_whole else {})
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


class DataHubFiles:
    files_belong_together = False

    def recognises(self, file: InputFile) -> bool:
        return bool(STARTS_A_VALUE.match(file.head) and RECORD.search(file.head))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        entities: dict[str, Entity] = {}
        for item in (item for file in files for item in read_values(file)):
            if not isinstance(item, Located):
                yield item
                continue
            try:
                add_record(entities, item.where, item.value)
            except (ValueError, InputError, RecursionError) as error:
                yield rejected(item.where, f"not a record of DataHub's: {error}")
        translator = Translator(entities, options.namespace)
        unused: Counter[str] = Counter()
        for entity in entities.values():
            try:
                found = list(translator.events(entity))
            except (ValueError, RecursionError) as error:
                yield rejected(entity.where, f"in this {entity.kind}, {error}")
                continue
            yield from found
            unused[entity.kind] += not found and entity.kind not in READ_THROUGH_MODELS
        if +unused:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in (+unused).most_common())
            place = files[0].folder or files[0].label
            yield notice(str(place), f"passed over, since they carry no lineage: {counts}")


class Translator:
    """Turns entities into events."""

    def __init__(self, entities: Mapping[str, Entity], namespace: str | None) -> None:
        self._entities = entities
        self._name = partial(urns.asset_name, namespace=namespace)
        self._now = datetime.now(UTC)

    def events(self, entity: Entity) -> Iterator[SourceEvent]:
        """Yield an entity's events, which change only what it mentions. Raises `ValueError`."""
        time = entity.observed or self._now
        if entity.kind in JOBS and (job := urns.job_name(entity.urn)):
            if event := self._job(entity, job, time):
                yield SourceEvent(entity.where, event, f"datahub job {entity.urn}")
        elif name := self._name(entity.urn):
            event = BUILDER.dataset_event(time, BUILDER.dataset(name, self._facets(entity)))
            yield SourceEvent(entity.where, event, f"datahub asset {id_of(name)}")
            if not entity["status"].removed and (event := self._upstreams(entity, name, time)):
                yield SourceEvent(entity.where, event, f"datahub origins {id_of(name)}")

    def _facets(self, entity: Entity) -> Facets:
        if entity["status"].removed:
            return {"lifecycleStateChange": {"lifecycleStateChange": "DROP"}}
        facets = _described(entity) | _owned(entity) | _typed(entity.urn)
        if fields := entity["schemametadata"].fields:
            facets["schema"] = {"fields": _nested(fields)}
        if siblings := self._assets(entity["siblings"].siblings):
            links = [{**name.to_dict(), "type": "TABLE"} for name in siblings]
            facets["symlinks"] = {"identifiers": links}
        return facets

    def _job(self, entity: Entity, job: Name, time: datetime) -> Document | None:
        if entity["status"].removed:
            return BUILDER.withdrawal(time, job)
        flows = entity.aspects.get("datajobinputoutput")
        if flows is None:
            # A declaration with no datasets would withdraw those that another export gave.
            is_flow = entity.kind == "dataFlow"
            return BUILDER.job_event(time, job, self._job_facets(entity)) if is_flow else None
        outputs = [
            BUILDER.dataset(name, _typed(urn) | self._columns(urn, flows.fine_grained_lineages))
            for name, urn in self._assets(flows.writes()).items()
        ]
        inputs = self._datasets(flows.reads())
        return BUILDER.job_event(time, job, self._job_facets(entity), inputs, outputs)

    def _job_facets(self, entity: Entity) -> Facets:
        flow = self._entities.get(urns.parse_urn(entity.urn).parts[0])
        return (_owned(flow) if flow else {}) | _owned(entity) | _described(entity)

    def _upstreams(self, entity: Entity, name: Name, time: datetime) -> Document | None:
        """Declare an asset's upstreams as a job, so that the next export replaces them."""
        job = Name(name.namespace, f"datahub.{name.name}")
        model = entity["mlmodelproperties"]
        used = filter(None, map(self._entities.get, model.ml_features + model.training_jobs))
        aspects = (aspect for reader in (entity, *used) for aspect in reader.aspects.values())
        inputs = self._datasets(urn for aspect in aspects for urn in aspect.reads())
        columns = self._columns(entity.urn, entity["upstreamlineage"].fine_grained_lineages)
        output = BUILDER.dataset(
            name, _typed(entity.urn) | (columns or self._columns_shown(entity))
        )
        is_declared = inputs or "upstreamlineage" in entity.aspects
        return BUILDER.job_event(time, job, None, inputs, [output]) if is_declared else None

    def _columns(self, target: str, flows: Iterable[FineGrained]) -> Facets:
        used: defaultdict[str, list[InputField]] = defaultdict(list)
        for flow in flows:
            is_copy = (flow.transform_operation or "").upper().startswith(COPYING)
            role = Role.IDENTITY if is_copy else Role.TRANSFORMATION
            for parent, column in filter(None, map(urns.field_of, flow.downstreams)):
                if parent == target and (fields := self._fields(flow.upstreams, role)):
                    used[column] += fields
        made = {column: OutputField(fields) for column, fields in used.items()}
        return stated(ColumnLineage(made) if made else None)

    def _columns_shown(self, entity: Entity) -> Facets:
        """List the columns that a chart uses. It has none of its own, so they bear on all."""
        used = [field.schema_field_urn for field in entity["inputfields"].fields]
        own = f"urn:li:schemaField:({entity.urn},"
        fields = self._fields([urn for urn in used if urn and not urn.startswith(own)], Role.FILTER)
        return stated(ColumnLineage({}, fields) if fields and entity.kind == "chart" else None)

    def _fields(self, field_urns: Iterable[str], role: Role) -> list[InputField]:
        return [
            input_field(source, column, role)
            for parent, column in filter(None, map(urns.field_of, field_urns))
            if column and (source := self._name(parent))
        ]

    def _datasets(self, given: Iterable[str]) -> list[Document]:
        return [BUILDER.dataset(name, _typed(urn)) for name, urn in self._assets(given).items()]

    def _assets(self, given: Iterable[str]) -> dict[Name, str]:
        return {name: urn for urn in sorted(given) if (name := self._name(urn))}


def _typed(urn: str) -> Facets:
    kind = DATASET_TYPES.get(urns.parse_urn(urn).entity)
    return {"datasetType": {"datasetType": kind}} if kind else {}


def _described(entity: Entity) -> Facets:
    """Find an entity's description. What a person wrote in DataHub sorts last, and wins."""
    aspects = (aspect for _, aspect in sorted(entity.aspects.items(), reverse=True))
    texts = (": ".join(filter(None, (aspect.title, aspect.description))) for aspect in aspects)
    words = next(filter(None, texts), None)
    return {"documentation": {"description": words}} if words else {}


def _owned(entity: Entity) -> Facets:
    names = sorted({urns.owner_name(owner.owner) for owner in entity["ownership"].owners})
    return {"ownership": ownership(names)} if "ownership" in entity.aspects else {}


def _nested(fields: Iterable[Field]) -> list[Document]:
    """Nest a struct's fields, which DataHub lists after it under dotted paths."""
    top: list[Document] = []
    by_path: dict[str, Document] = {}
    for listed in fields:
        path = urns.column_name(listed.field_path)
        if path and path not in by_path:
            above, _, last = path.rpartition(".")
            parent = by_path.get(above)
            by_path[path] = {"name": last if parent else path}
            by_path[path] |= {"type": listed.native_data_type} if listed.native_data_type else {}
            (parent.setdefault("fields", []) if parent else top).append(by_path[path])
    return top
