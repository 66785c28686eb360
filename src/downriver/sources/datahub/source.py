"""Reading an export: metadata change events (MCE) and proposals (MCP), in any mix."""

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
from downriver.sources.datahub import entities as aspects
from downriver.sources.datahub import urns
from downriver.sources.datahub.entities import Entity, add_record
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.files import InputFile
from downriver.sources.json_values import Located, read_values

# MERGED sources.datahub.events
# DataHub's entities as OpenLineage events.

BUILDER = EventBuilder("datahub")
DATASET_TYPES = {"chart": "CHART", "dashboard": "DASHBOARD", "mlModel": "MODEL"}
JOBS = ("dataJob", "dataFlow")
COPYING = ("IDENTITY", "COPY", "DIRECT:IDENTITY")


class Translator:
    def __init__(self, entities: Mapping[str, Entity], namespace: str | None) -> None:
        self._entities = entities
        self._namespace = namespace
        self._now = datetime.now(UTC)

    def events(self, entity: Entity) -> Iterator[SourceEvent]:
        """Raises `ValueError`. What an export does not mention is left as it was."""
        time = entity.observed or self._now
        if entity.kind in JOBS and (job := urns.job_name(entity.urn)):
            if event := self._job(entity, job, time):
                yield SourceEvent(entity.where, event, f"datahub job {entity.urn}")
        elif name := self._name(entity.urn):
            event = BUILDER.dataset_event(time, BUILDER.dataset(name, self._facets(entity)))
            yield SourceEvent(entity.where, event, f"datahub asset {id_of(name)}")
            if event := self._origins(entity, name, time):
                yield SourceEvent(entity.where, event, f"datahub origins {id_of(name)}")

    def _facets(self, entity: Entity) -> Facets:
        if entity.is_removed:
            return {"lifecycleStateChange": {"lifecycleStateChange": "DROP"}}
        facets = _described(entity) | _owned(entity) | _typed(entity.urn)
        if (schema := entity.get(aspects.SchemaMetadata)) and schema.fields:
            facets["schema"] = {"fields": _nested(schema.fields)}
        siblings = self._assets(u for one in entity.all(aspects.Siblings) for u in one.siblings)
        if siblings:
            links = [{**name.to_dict(), "type": "TABLE"} for name in siblings]
            facets["symlinks"] = {"identifiers": links}
        return facets

    def _job(self, entity: Entity, job: Name, time: datetime) -> Document | None:
        if entity.is_removed:
            return BUILDER.withdrawal(time, job)
        flows = entity.get(aspects.DataJobInputOutput)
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

    def _origins(self, entity: Entity, name: Name, time: datetime) -> Document | None:
        """As a job's declaration, so that the next export replaces it."""
        job = Name(name.namespace, f"datahub.{name.name}")
        sources = self._sources(entity)
        if sources is None or entity.is_removed:
            return None
        lineage = entity.get(aspects.UpstreamLineage)
        columns = self._columns(entity.urn, lineage.fine_grained_lineages if lineage else ())
        inputs = self._datasets(sources)
        output = self._dataset(name, entity.urn, columns or self._columns_shown(entity))
        return BUILDER.job_event(time, job, None, inputs, [output]) if inputs or lineage else None

    def _sources(self, entity: Entity) -> list[str] | None:
        if lineage := entity.get(aspects.UpstreamLineage):
            return [upstream.dataset for upstream in lineage.upstreams]
        if shown := entity.get(aspects.Shown):
            return shown.reads()
        if entity.kind != "mlModel":
            return None
        found = [d.dataset for one in entity.all(aspects.TrainingData) for d in one.training_data]
        model = entity.get(aspects.ModelProperties) or aspects.ModelProperties()
        for used in filter(None, map(self._entities.get, model.ml_features + model.training_jobs)):
            found += [urn for one in used.all(aspects.FeatureProperties) for urn in one.sources]
            found += [urn for one in used.all(aspects.ProcessInput) for urn in one.reads()]
            found += [urn for one in used.all(aspects.DataJobInputOutput) for urn in one.reads()]
        return found

    def _columns(self, target: str, flows: Iterable[aspects.FineGrained]) -> Facets:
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
        """A chart has no columns of its own, so each that it uses bears on the whole."""
        used = [f.schema_field_urn for one in entity.all(aspects.InputFields) for f in one.fields]
        own = f"urn:li:schemaField:({entity.urn},"
        fields = self._fields([urn for urn in used if not urn.startswith(own)], Role.FILTER)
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
    """What a person wrote in DataHub sorts last, and wins."""
    said = [
        ": ".join(filter(None, (d.title, d.description))) for d in entity.all(aspects.Described)
    ]
    words = next(filter(None, reversed(said)), None)
    return {"documentation": {"description": words}} if words else {}


def _owned(entity: Entity) -> Facets:
    if ownership := entity.get(aspects.Ownership):
        names = sorted({urns.owner_name(owner.owner) for owner in ownership.owners})
        return {"ownership": {"owners": [{"name": name} for name in names]}}
    return {}


def _nested(fields: Iterable[aspects.Field]) -> list[Document]:
    """DataHub lists a struct's fields after it, under dotted paths."""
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


# MERGED sources.datahub.source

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
