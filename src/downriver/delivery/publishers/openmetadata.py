"""Publish to OpenMetadata: lineage as OpenLineage, and the rest as a test on each table."""

from urllib.parse import quote, urlencode

from msgspec.structs import replace

from downriver.delivery.publishers import openlineage
from downriver.delivery.publishers.openlineage import BUILDER, OpenLineagePublisher, mirror_run
from downriver.model.delivery import RefusedError, Request
from downriver.model.events import Document, Facets
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name
from downriver.plugins.publishers import Asset, Health, JobLineage, Output, Payload

TEST_CASES = "/api/v1/dataQuality/testCases"
TEST = "downriver"
DEFINITION = {
    "name": TEST,
    "description": "Fails while Downriver has an open incident that began at this table.",
    "entityType": "TABLE",
    "testPlatforms": ["Other"],
}


class OpenMetadataPublisher(OpenLineagePublisher):
    route = "/api/v1/openlineage/lineage"
    kinds = frozenset({DatasetKind.TABLE, DatasetKind.FILE, DatasetKind.TOPIC})
    keeps_jobs = False
    _has_definition = False

    def why_not_relay(self, event: Document) -> str | None:
        is_taken = event.get("run") and event.get("eventType") == "COMPLETE" and _edges_in(event)
        return None if is_taken else "events that do not complete a run with inputs and outputs"

    def relay(self, event: Document) -> None:
        """Send an event and count its edges, since even unknown datasets get a 200."""
        expected = _edges_in(event)
        answer = self.post(event, {"lineageEdgesCreated": expected})
        if (made := answer.body.get("lineageEdgesCreated") or 0) < expected:
            raise RefusedError(f"it made {made} of {expected} edges; it may not know the datasets")

    def send_lineage(self, payload: Payload, lineage: JobLineage) -> None:
        """Send an event for each output, since it joins every input to every output."""
        refusals = []
        for output in lineage.outputs:
            sources = set(output.sources) - {output.asset.name}
            inputs = [_dataset(asset) for asset in lineage.inputs if asset.name in sources]
            try:
                if inputs:
                    self.relay(mirror_run(payload, lineage.job, {}, inputs, [_written(output)]))
            except RefusedError as refusal:
                refusals.append(f"into {output.asset.name.name}, {refusal}")
        if refusals:
            raise RefusedError(refusals[0])

    def send_health(self, payload: Payload, health: Health) -> None:
        """Report on the table's test. A failure opens an incident, but a pass closes none."""
        match self._tables_named(health.asset.name):
            case [table]:
                self._report(payload, health, table)
            case found if health.incidents or health.profiles:
                many, name = len(found) or "no", health.asset.name.name
                raise RefusedError(f"it has {many} tables whose names end in {name}")

    def _report(self, payload: Payload, health: Health, table: str) -> None:
        if not self._has_definition:
            self._client.call(Request("PUT", "/api/v1/dataQuality/testDefinitions", DEFINITION))
            self._has_definition = True
        case = {"name": TEST, "testDefinition": TEST, "entityLink": f"<#E::table::{table}>"}
        self._client.call(Request("PUT", TEST_CASES, case))
        name = f"{table}.{TEST}"
        in_path = quote(name, safe="")
        question = Request("GET", f"{TEST_CASES}/name/{in_path}?fields=incidentId")
        if not health.incidents and self._client.call(question).body.get("incidentId"):
            resolution = {
                "testCaseReference": name,
                "testCaseResolutionStatusType": "Resolved",
                "testCaseResolutionStatusDetails": {
                    "testCaseFailureReason": "Other",
                    "testCaseFailureComment": health.ending(),
                },
            }
            self._client.call(Request("POST", f"{TEST_CASES}/testCaseIncidentStatus", resolution))
        result = _result(payload, health)
        self._client.call(Request("POST", f"{TEST_CASES}/testCaseResults/{in_path}", result))

    def _tables_named(self, name: Name) -> list[str]:
        """Search by the end of a name, since only OpenMetadata knows the service before it."""
        ending = "." + ".".join(name.name.split(".")[-3:])
        query = {"fieldName": "fullyQualifiedName", "fieldValue": f"*{ending}", "size": 10}
        query |= {"index": "table_search_index", "deleted": "false"}
        assumed = {"hits": {"hits": [{"_source": {"fullyQualifiedName": f"SERVICE{ending}"}}]}}
        request = Request("GET", f"/api/v1/search/fieldQuery?{urlencode(query)}")
        hits = self._client.call(request, assumed).body.get("hits", {}).get("hits", ())
        names: list[str] = [hit["_source"]["fullyQualifiedName"] for hit in hits]
        return [full for full in names if full.lower().endswith(ending.lower())]


def _edges_in(event: Document) -> int:
    inputs, outputs = (
        {(dataset["namespace"], dataset["name"]) for dataset in event.get(side) or ()}
        for side in ("inputs", "outputs")
    )
    return len(inputs) * len(outputs) - len(inputs & outputs)


def _dataset(asset: Asset, more: Facets | None = None) -> Document:
    """Describe a table, in case OpenMetadata has to make it. Every field needs a type."""
    columns = tuple(Column(column.name, column.type or "UNKNOWN") for column in asset.columns)
    facets = openlineage.described(replace(asset, columns=columns))
    return BUILDER.dataset(asset.name, facets | (more or {}))


def _written(output: Output) -> Document:
    """Describe an output. Earlier releases read column lineage only from `outputFacets`."""
    lineage = openlineage.column_lineage(output.flows)
    return _dataset(output.asset, lineage) | {"outputFacets": BUILDER.stamped(lineage, "Dataset")}


def _result(payload: Payload, health: Health) -> Document:
    faults = [f"{one.title}. {one.details} {payload.link(one)}" for one in health.incidents]
    profiles = [f"{job}. {openlineage.format_profile(p)}" for job, p in health.profiles.items()]
    values = [
        {"name": f"{job}: median {metric}", "value": str(spread.median)}
        for job, profile in health.profiles.items()
        for metric, spread in profile.metrics.items()
    ]
    return {
        "timestamp": int(payload.time.timestamp() * 1_000),
        "testCaseStatus": "Failed" if faults else "Success",
        "result": "\n\n".join([*(faults or ["No open incident."]), *profiles]),
        "testResultValue": values,
    }
