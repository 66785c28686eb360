"""The source that reads DataHub's exports: change events (MCE) and proposals (MCP), in any mix."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from downriver.model.errors import InputError
from downriver.model.events import Document, Facets
from downriver.model.facets import ColumnLineage, InputField, OutputField
from downriver.model.names import Name, id_of
from downriver.model.roles import Role
from downriver.plugins.sources import ReadOptions, SourceEvent, SourceItem, notice, rejected
from downriver.sources.datahub import urns
from downriver.sources.datahub.entities import Entity, Field, FineGrained, add_record
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.files import InputFile
from downriver.sources.json_values import Located, read_values

BUILDER = EventBuilder("datahub")
DATASET_TYPES = {"chart": "CHART", "dashboard": "DASHBOARD", "mlModel": "MODEL"}
JOBS = ("dataJob", "dataFlow")
COPYING = ("IDENTITY", "COPY", "DIRECT:IDENTITY")

RECORD = re.compile(r'(?<!\\)"(?:proposedSnapshot"\s*:\s*\{|entityUrn"\s*:\s*"urn:li:)')
STARTS_A_VALUE = re.compile(r"(?:.*\n){0,2}\s*+[\[{]")
"""Maybe under a line or two of other text, which are rejected alone."""
READ_THROUGH_MODELS = ("mlFeature", "dataProcessInstance")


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
    def __init__(self, entities: Mapping[str, Entity], namespace: str | None) -> None:
        self._entities = entities
        self._namespace = namespace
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
            if event := self._upstreams(entity, name, time):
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
            self._dataset(name, urn, self._columns(urn, flows.fine_grained_lineages))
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
        if entity["status"].removed:
            return None
        model = entity["mlmodelproperties"]
        used = filter(None, map(self._entities.get, model.ml_features + model.training_jobs))
        inputs = self._datasets(urn for reader in (entity, *used) for urn in reader.reads())
        columns = self._columns(entity.urn, entity["upstreamlineage"].fine_grained_lineages)
        output = self._dataset(name, entity.urn, columns or self._columns_shown(entity))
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
        return [self._dataset(name, urn, {}) for name, urn in self._assets(given).items()]

    def _dataset(self, name: Name, urn: str, facets: Facets) -> Document:
        return BUILDER.dataset(name, _typed(urn) | facets)

    def _assets(self, given: Iterable[str]) -> dict[Name, str]:
        return {name: urn for urn in sorted(given) if (name := self._name(urn))}

    def _name(self, urn: str) -> Name | None:
        return urns.asset_name(urn, self._namespace)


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
    if ownership := entity.aspects.get("ownership"):
        names = sorted({urns.owner_name(owner.owner) for owner in ownership.owners})
        return {"ownership": {"owners": [{"name": name} for name in names]}}
    return {}


def _nested(fields: Iterable[Field]) -> list[Document]:
    """Nest a struct's fields, which DataHub lists after it under dotted paths."""
    top: list[Document] = []
    by_path: dict[str, Document] = {}
    for field in fields:
        path = urns.column_name(field.field_path)
        if path and path not in by_path:
            above, _, last = path.rpartition(".")
            parent = by_path.get(above)
            by_path[path] = {"name": last if parent else path}
            by_path[path] |= {"type": field.native_data_type} if field.native_data_type else {}
            (parent.setdefault("fields", []) if parent else top).append(by_path[path])
    return top
