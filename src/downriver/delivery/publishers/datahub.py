"""Publish to DataHub: lineage through its OpenLineage route, and incidents through GraphQL."""

import re
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from downriver.delivery.publishers import openlineage
from downriver.delivery.publishers.openlineage import BUILDER, column_lineage, with_datasets_renamed
from downriver.model.anomalies import AnomalyKind
from downriver.model.delivery import CrashedError, RefusedError, Request
from downriver.model.events import Document
from downriver.model.names import Name
from downriver.plugins import publishers
from downriver.plugins.publishers import ColumnFlow, Health, JobLineage, OpenIncident, Payload
from downriver.sources.datahub.urns import dataset_urn, escaped, in_datahub
from downriver.sources.events import run_uuid

GRAPHQL = "/api/graphql"
INCIDENTS = """query ($urn: String!) { dataset(urn: $urn) { exists
  incidents(start: 0, count: 1000) { incidents { urn description status { state } } } } }"""
RAISE = "mutation ($input: RaiseIncidentInput!) { done: raiseIncident(input: $input) }"
# The type of this input has been renamed, so it is spelled out and not a variable.
RESOLVE = """mutation ($urn: String!, $message: String) {
  done: updateIncidentStatus(urn: $urn, input: {state: RESOLVED, message: $message}) }"""
OUR_LINK = re.compile(r"\[See it in Downriver\]\(\S*#/incidents/(\w+)\)")
INCIDENT_TYPES: dict[str, str] = {
    AnomalyKind.FRESHNESS: "FRESHNESS",
    AnomalyKind.VOLUME: "VOLUME",
    AnomalyKind.NULLS: "FIELD",
    AnomalyKind.SCHEMA: "DATA_SCHEMA",
}
# From these it can tell the orchestrator. For any other it needs a `processing_engine`.
KNOWN_PRODUCER = re.compile(
    r"https://github\.com/(OpenLineage/OpenLineage/.*/|apache/airflow/|trinodb/trino/)"
)
UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
# It joins a namespace that is a URL to the name, and silently drops what is then no URI.
NOT_IN_A_URI = re.compile(r'[\s"<>\\^`{|}\[\]]|%(?![\da-fA-F]{2})')


class DataHubSettings(openlineage.ServerSettings, frozen=True):
    env: Annotated[str, Meta(pattern=r"^[A-Z_]+$")] = "PROD"
    """The last part of DataHub's dataset URNs."""


class DataHubPublisher(openlineage.OpenLineagePublisher):
    route = "/openapi/openlineage/api/v1/lineage"
    Settings = DataHubSettings

    def __init__(self, connect: publishers.Connect, settings: DataHubSettings) -> None:
        super().__init__(connect, settings)
        self.environment = settings.env

    def why_not_relay(self, event: Document) -> str | None:
        return None if event.get("run") else "Job and Dataset events"

    def relay(self, event: Document) -> None:
        event = {**event, "eventType": event.get("eventType") or "OTHER", "run": _run_of(event)}
        self.post(with_datasets_renamed(event, _unless_a_uri))

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        """Send no schemas, since each would replace the fuller one from DataHub's connector."""
        inputs = [BUILDER.dataset(asset.name) for asset in lineage.inputs]
        outputs = [
            BUILDER.dataset(output.asset.name, column_lineage(map(_escaped, output.flows)))
            for output in lineage.outputs
        ]
        job = Name(escaped(lineage.job.namespace), escaped(lineage.job.name))
        facets = openlineage.job_facets(lineage)
        event = openlineage.mirror_run(payload, job, facets, inputs, outputs)
        self.post(with_datasets_renamed(event, in_datahub))

    def send_health(self, payload: Payload, health: Health) -> None:
        """Raise and resolve incidents. DataHub chooses their ids, so ours are found by link."""
        urn = dataset_urn(health.asset.name, self.environment)
        assumed = {"dataset": {"exists": True}}
        dataset = self._ask(INCIDENTS, {"urn": urn}, assumed).get("dataset") or {}
        if health.incidents and not dataset.get("exists"):
            raise RefusedError(f"it has no dataset {urn}")
        raised = [
            (ours[1], found)
            for found in (dataset.get("incidents") or {}).get("incidents") or ()
            if (ours := OUR_LINK.search(found.get("description") or ""))
        ]
        open_ids = {incident.id for incident in health.incidents}
        for incident_id, found in raised:
            if incident_id not in open_ids and found["status"]["state"] == "ACTIVE":
                self._do(RESOLVE, {"urn": found["urn"], "message": health.ending(incident_id)})
        for incident in health.incidents:
            if incident.id not in dict(raised):
                self._do(RAISE, {"input": _to_raise(incident, urn, payload.link(incident))})

    def _do(self, mutation: str, variables: Document) -> None:
        if not self._ask(mutation, variables, {"done": True}).get("done"):
            raise RefusedError("it answered 200, but did not change the incident")

    def _ask(self, query: str, variables: Document, assumed: Document) -> dict[str, Any]:
        """Make a GraphQL request, which is answered with 200 whatever went wrong."""
        request = Request("POST", GRAPHQL, {"query": query, "variables": variables})
        answer = self._client.call(request, {"data": assumed}).body
        if errors := answer.get("errors"):
            is_its_fault = (errors[0].get("extensions") or {}).get("code") == 500
            reason = f"GraphQL answered: {self._client.quoted(errors[0].get('message'))}"
            raise CrashedError(reason) if is_its_fault else RefusedError(reason)
        return answer.get("data") or {}


def _to_raise(incident: OpenIncident, urn: str, link: str) -> Document:
    return {
        "resourceUrn": urn,
        "type": INCIDENT_TYPES.get(incident.kind, "OPERATIONAL"),
        "title": incident.title,
        "description": f"{incident.details}\n\n[See it in Downriver]({link})",
        "priority": incident.severity.upper(),
        "startedAt": int(incident.opened.timestamp() * 1_000),
    }


def _run_of(event: Document) -> Document:
    """Mend an event's run where DataHub would answer 500."""
    run_id, facets = str(event["run"]["runId"]), event["run"].get("facets") or {}
    if not (facets.get("processing_engine") or KNOWN_PRODUCER.match(event.get("producer") or "")):
        engine = {"processing_engine": {"name": "openlineage", "version": "unknown"}}
        facets = facets | BUILDER.stamped(engine, "Run")
    return {"runId": run_id if UUID.fullmatch(run_id) else run_uuid(run_id), "facets": facets}


def _unless_a_uri(name: Name) -> Name:
    is_dropped = "://" in name.namespace and NOT_IN_A_URI.search(name.namespace + name.name)
    return in_datahub(name) if is_dropped else name


def _escaped(flow: ColumnFlow) -> ColumnFlow:
    made = flow.target_column and escaped(flow.target_column)
    return replace(flow, source_column=escaped(flow.source_column), target_column=made)
