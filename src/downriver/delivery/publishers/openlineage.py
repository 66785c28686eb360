"""Publish to any OpenLineage receiver, and to Marquez. Other catalogs build on these events."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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
from downriver.plugins.publishers import (
    Asset,
    ColumnFlow,
    Connect,
    Health,
    JobLineage,
    Output,
    Payload,
    Publisher,
)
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


class OpenLineagePublisher(Publisher):
    """Publishes Job events, which are the standard's form for lineage that stands."""

    Settings: ClassVar[type[ServerSettings]] = ServerSettings
    route: ClassVar[str] = "/api/v1/lineage"

    def __init__(self, connect: Connect, settings: ServerSettings) -> None:
        self._client = connect(settings.url, settings.token, self.route)

    def publish(self, payload: Payload) -> None:
        if isinstance(payload.content, JobLineage):
            self.send_lineage(payload, payload.content)
        else:
            self.send_health(payload, payload.content)

    def relay(self, event: Document) -> None:
        answer = self._client.call(Request("POST", self.route, event))
        if answer.body.get("status") in ("failure", "partial_success"):
            raise RefusedError(f"it answered {answer.status}, but with {answer.body['status']}")

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        inputs = [BUILDER.dataset(asset.name, _with_type(asset)) for asset in lineage.inputs]
        outputs = [BUILDER.dataset(o.asset.name, _with_origins(o)) for o in lineage.outputs]
        facets = job_facets(lineage)
        self.relay(BUILDER.job_event(payload.time, lineage.job, facets, inputs, outputs))

    def send_health(self, payload: Payload, health: Health) -> None:
        inputs = [checked_dataset(payload, health)]
        self.relay(BUILDER.job_event(payload.time, reporting_job(health), inputs=inputs))


class MarquezPublisher(OpenLineagePublisher):
    """Publishes runs: Marquez keeps column lineage only from those, between stated fields."""

    def relay(self, event: Document) -> None:
        answer = self._client.call(Request("POST", self.route, event), status=HTTPStatus.CREATED)
        if answer.status != HTTPStatus.CREATED:
            raise RefusedError(f"it answered {answer.status}, which means that it skipped it")

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        used = _columns_used(lineage)
        inputs = [BUILDER.dataset(a.name, _with_columns(a, used[a.name])) for a in lineage.inputs]
        outputs = [
            BUILDER.dataset(
                o.asset.name,
                _with_columns(o.asset, used[o.asset.name]) | column_lineage(o),
            )
            for o in lineage.outputs
        ]
        facets = job_facets(lineage)
        self._send(mirror_run(payload, lineage.job, facets, inputs, outputs))

    def send_health(self, payload: Payload, health: Health) -> None:
        """Report as a reader, since a Dataset event would make a version with no schema."""
        inputs = [checked_dataset(payload, health)]
        self._send(mirror_run(payload, reporting_job(health), {}, inputs))

    def _send(self, event: Document) -> None:
        self.relay(with_datasets_renamed(event, _storable))


def mirror_run(
    payload: Payload,
    job: Name,
    job_facets: Facets,
    inputs: Sequence[Document],
    outputs: Sequence[Document] = (),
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


def column_lineage(output: Output) -> Facets:
    by_column: defaultdict[str | None, list[ColumnFlow]] = defaultdict(list)
    for flow in output.flows:
        by_column[flow.target_column].append(flow)
    whole = _input_fields(by_column.pop(None, []))
    fields = {name: {"inputFields": _input_fields(flows)} for name, flows in by_column.items()}
    return {"columnLineage": {"fields": fields, "dataset": whole}} if output.flows else {}


def reporting_job(health: Health) -> Name:
    """Name the job that reports a dataset's incidents."""
    return Name(health.asset.name.namespace, f"incidents.{health.asset.name.name}")


def checked_dataset(payload: Payload, health: Health) -> Document:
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
    return BUILDER.dataset(health.asset.name, facets | _documentation(health.asset.description))


def with_datasets_renamed(event: Document, rename: Callable[[Name], Name]) -> Document:
    """Copy an event with each dataset renamed, in column lineage too."""

    def renamed(part: object) -> object:
        if isinstance(part, list):
            return [renamed(item) for item in part]
        if not isinstance(part, dict):
            return part
        copy = {key: renamed(item) for key, item in part.items()}
        namespace, name = copy.get("namespace"), copy.get("name")
        if isinstance(namespace, str) and isinstance(name, str):
            copy |= rename(Name(namespace, name)).to_dict()
        return copy

    return {k: renamed(v) if k in ("inputs", "outputs") else v for k, v in event.items()}


def _documentation(text: str | None) -> Facets:
    return {"documentation": {"description": text}} if text else {}


def _fields(columns: Iterable[Column]) -> list[Document]:
    return [
        {"name": column.name}
        | ({"type": column.type} if column.type else {})
        | ({"fields": _fields(column.fields)} if column.fields else {})
        for column in columns
    ]


def _input_fields(flows: Iterable[ColumnFlow]) -> list[Document]:
    """List each source column once, with all of its roles."""
    fields: dict[tuple[Name, str], Document] = {}
    for flow in flows:
        used = input_field(flow.source, flow.source_column, flow.role, flow.operations)
        field = msgspec.to_builtins(used)
        if (first := fields.setdefault((flow.source, flow.source_column), field)) is not field:
            first["transformations"] += field["transformations"]
    return list(fields.values())


def _with_type(asset: Asset) -> Facets:
    kind = DATASET_TYPES.get(asset.kind, asset.kind.upper())
    return described(asset) | {"datasetType": {"datasetType": kind}}


def _with_origins(output: Output) -> Facets:
    """Describe an output. Without the `lineage` facet, every input would seem to feed it."""
    sources = [{"type": "DATASET", **source.to_dict()} for source in output.sources]
    return _with_type(output.asset) | column_lineage(output) | {"lineage": {"inputs": sources}}


def _columns_used(lineage: JobLineage) -> defaultdict[Name, set[str]]:
    used: defaultdict[Name, set[str]] = defaultdict(set)
    for output in lineage.outputs:
        for flow in output.flows:
            if flow.target_column is not None:
                used[flow.source].add(flow.source_column)
                used[output.asset.name].add(flow.target_column)
    return used


def _with_columns(asset: Asset, used: set[str]) -> Document:
    missing = sorted(used - {column.name for column in asset.columns})
    columns = (*asset.columns, *(Column(name, None) for name in missing))
    return described(replace(asset, columns=columns))


def _storable(name: Name) -> Name:
    return Name(NOT_IN_A_NAMESPACE.sub("_", name.namespace), name.name)
