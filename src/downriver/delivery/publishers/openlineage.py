"""Publish to any OpenLineage receiver, and to Marquez. Other catalogs build on these events."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from downriver.model.anomalies import Severity
from downriver.model.delivery import RefusedError, Request
from downriver.model.events import Document, Facets
from downriver.model.facets import UsualBehaviour
from downriver.model.formatting import format_list, format_metric
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name
from downriver.model.runs import PUBLISHER
from downriver.plugins import publishers
from downriver.plugins.publishers import Answer, Asset, ColumnFlow, Health, JobLineage, Payload
from downriver.sources.events import EventBuilder, input_field, run_uuid, stated

BUILDER = EventBuilder(PUBLISHER)
ENGINE = {"name": "downriver", "version": version("downriver")}
PASSING: Document = {"assertion": "Downriver: no open incident", "success": True}
DATASET_TYPES = {DatasetKind.ML_MODEL: "MODEL"}
# Marquez stores a dataset's namespace unchecked, and cannot read back one that holds these.
NOT_IN_A_NAMESPACE = re.compile(r"[^a-zA-Z0-9:/_.@+-]")


class ServerSettings(msgspec.Struct, frozen=True):
    url: str
    token: str = ""


class OpenLineagePublisher(publishers.Publisher):
    """Publishes Job events, which are the standard's form for lineage that stands."""

    Settings: ClassVar[type[ServerSettings]] = ServerSettings
    route: ClassVar[str] = "/api/v1/lineage"

    def __init__(self, connect: publishers.Connect, settings: ServerSettings) -> None:
        self._client = connect(settings.url, settings.token, self.route)

    def publish(self, payload: Payload) -> None:
        if isinstance(payload.content, JobLineage):
            self.send_lineage(payload, payload.content)
        else:
            self.send_health(payload, payload.content)

    def post(self, event: Document, assumed: Document | None = None, status: int = 200) -> Answer:
        return self._client.call(Request("POST", self.route, event), assumed, status)

    def relay(self, event: Document) -> None:
        answer = self.post(event)
        if answer.body.get("status") in ("failure", "partial_success"):
            raise RefusedError(f"it answered {answer.status}, but with {answer.body['status']}")

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        inputs = [BUILDER.dataset(asset.name, _with_type(asset)) for asset in lineage.inputs]
        outputs = [BUILDER.dataset(o.asset.name, _with_origins(o)) for o in lineage.outputs]
        facets = job_facets(lineage)
        self.relay(BUILDER.job_event(payload.time, lineage.job, facets, inputs, outputs))

    def send_health(self, payload: Payload, health: Health) -> None:
        job, inputs = _incident_report(payload, health)
        self.relay(BUILDER.job_event(payload.time, job, inputs=inputs))


class MarquezPublisher(OpenLineagePublisher):
    """Publishes runs: Marquez keeps column lineage only from those, between stated fields."""

    def relay(self, event: Document) -> None:
        answer = self.post(event, status=HTTPStatus.CREATED)
        if answer.status != HTTPStatus.CREATED:
            raise RefusedError(f"it answered {answer.status}, which means that it skipped it")

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        used: defaultdict[Name, set[str]] = defaultdict(set)
        for output in lineage.outputs:
            for flow in output.flows:
                if flow.target_column is not None:
                    used[flow.source].add(flow.source_column)
                    used[output.asset.name].add(flow.target_column)

        def dataset(asset: Asset, flows: Iterable[ColumnFlow] = ()) -> Document:
            missing = sorted(used[asset.name] - {column.name for column in asset.columns})
            whole = replace(asset, columns=(*asset.columns, *(Column(n, None) for n in missing)))
            return BUILDER.dataset(asset.name, described(whole) | column_lineage(flows))

        inputs = [dataset(asset) for asset in lineage.inputs]
        outputs = [dataset(output.asset, output.flows) for output in lineage.outputs]
        self._send(mirror_run(payload, lineage.job, job_facets(lineage), inputs, outputs))

    def send_health(self, payload: Payload, health: Health) -> None:
        """Report as a reader, since a Dataset event would make a version with no schema."""
        job, inputs = _incident_report(payload, health)
        self._send(mirror_run(payload, job, {}, inputs, []))

    def _send(self, event: Document) -> None:
        self.relay(with_datasets_renamed(event, _storable))


def mirror_run(
    payload: Payload, job: Name, job_facets: Facets, inputs: list[Document], outputs: list[Document]
) -> Document:
    """Make a run for catalogs that need one, in our namespace, so that no real job gains it."""
    mirror = Name(f"downriver:{job.namespace}", job.name)
    run_id = run_uuid(payload.key, payload.time, *(output["name"] for output in outputs))
    run_facets = {"processing_engine": ENGINE}
    return BUILDER.run_event(
        "COMPLETE", payload.time, mirror, run_id, run_facets, job_facets, inputs, outputs
    )


def job_facets(lineage: JobLineage) -> Facets:
    """Describe a job. The profile is in words too, since no catalog shows an unknown facet."""
    words = [lineage.description, format_profile(lineage.profile) if lineage.profile else None]
    return _documentation("\n\n".join(filter(None, words))) | stated(lineage.profile)


def format_profile(profile: UsualBehaviour) -> str:
    lines = [f"Runs: {profile.runs:,}, of which {profile.failures:,} failed"]
    lines += [
        f"{name}: usually {format_metric(name, spread.median)}, "
        f"p95 {format_metric(name, spread.p95)}"
        for name, spread in profile.metrics.items()
    ]
    if profile.functions:
        lines.append(f"Calls {format_list(list(profile.functions), 20)}")
    title = f"Downriver's profile, up to {profile.last_run.partition('T')[0]}:"
    return "\n".join([title, "", *(f"- {line}" for line in lines)])


def described(asset: Asset) -> Facets:
    schema = {"schema": {"fields": _fields(asset.columns)}} if asset.columns else {}
    return schema | _documentation(asset.description)


def column_lineage(flows: Iterable[ColumnFlow]) -> Facets:
    """Make the facet. It lists each source of a column once, with all of its roles."""
    by_target: defaultdict[str | None, dict[tuple[Name, str], Document]] = defaultdict(dict)
    for flow in flows:
        used = input_field(flow.source, flow.source_column, flow.role, flow.operations)
        field, known = msgspec.to_builtins(used), by_target[flow.target_column]
        if (first := known.setdefault((flow.source, flow.source_column), field)) is not field:
            first["transformations"] += field["transformations"]
    if not by_target:
        return {}
    whole = [*by_target.pop(None, {}).values()]
    fields = {name: {"inputFields": [*known.values()]} for name, known in by_target.items()}
    return {"columnLineage": {"fields": fields, "dataset": whole}}


def with_datasets_renamed(event: Document, rename: Callable[[Name], Name]) -> Document:
    """Copy an event with each dataset renamed, in column lineage too."""

    def renamed(part: Document) -> Document:
        namespace, name = part.get("namespace"), part.get("name")
        if isinstance(namespace, str) and isinstance(name, str):
            part |= rename(Name(namespace, name)).to_dict()
        return part

    datasets = {side: event[side] for side in ("inputs", "outputs") if side in event}
    return {**event, **json.loads(msgspec.json.encode(datasets), object_hook=renamed)}


def _incident_report(payload: Payload, health: Health) -> tuple[Name, list[Document]]:
    """Make the job that reports a dataset's incidents, and its one input."""
    assertions = [
        {
            "assertion": f"Downriver: {incident.title}",
            "success": False,
            "severity": "error" if incident.severity.rank >= Severity.HIGH.rank else "warn",
            "description": f"{incident.details} {payload.link(incident)}",
        }
        for incident in health.incidents
    ]
    passing = PASSING | ({"description": f"{health.ending()}."} if health.ended else {})
    facets = {"dataQualityAssertions": {"assertions": assertions or [passing]}}
    name = health.asset.name
    checked = BUILDER.dataset(name, facets | _documentation(health.asset.description))
    return Name(name.namespace, f"incidents.{name.name}"), [checked]


def _documentation(text: str | None) -> Facets:
    return {"documentation": {"description": text}} if text else {}


def _fields(columns: Iterable[Column]) -> list[Document]:
    return [
        {"name": column.name}
        | ({"type": column.type} if column.type else {})
        | ({"fields": _fields(column.fields)} if column.fields else {})
        for column in columns
    ]


def _with_type(asset: Asset) -> Facets:
    kind = DATASET_TYPES.get(asset.kind, asset.kind.upper())
    return described(asset) | {"datasetType": {"datasetType": kind}}


def _with_origins(output: publishers.Output) -> Facets:
    """Describe an output. Without the `lineage` facet, every input would seem to feed it."""
    sources = [{"type": "DATASET", **source.to_dict()} for source in output.sources]
    origins = column_lineage(output.flows) | {"lineage": {"inputs": sources}}
    return _with_type(output.asset) | origins


def _storable(name: Name) -> Name:
    return Name(NOT_IN_A_NAMESPACE.sub("_", name.namespace), name.name)
