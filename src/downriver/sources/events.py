"""Builds OpenLineage events, for the sources whose input is something else."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from hashlib import sha256

import msgspec

from downriver.model.events import Document, Facets
from downriver.model.facets import OWN_FACETS, Facet, InputField, Transformation
from downriver.model.names import Name
from downriver.model.roles import VALUE_ROLES
from downriver.model.runs import OWN_PRODUCER

SPEC = "https://openlineage.io/spec"
STANDARD_SCHEMAS = {
    "columnLineage": ("1-2-0", "ColumnLineageDatasetFacet"),
    "dataQualityAssertions": ("1-1-0", "DataQualityAssertionsDatasetFacet"),
    "dataQualityMetrics": ("1-0-0", "DataQualityMetricsDatasetFacet"),
    "datasetType": ("1-0-1", "DatasetTypeDatasetFacet"),
    "documentation": ("1-1-0", "Documentation{}Facet"),
    "errorMessage": ("1-0-1", "ErrorMessageRunFacet"),
    "externalQuery": ("1-0-2", "ExternalQueryRunFacet"),
    "inputStatistics": ("1-0-0", "InputStatisticsInputDatasetFacet"),
    "jobType": ("2-0-4", "JobTypeJobFacet"),
    "lifecycleStateChange": ("1-0-1", "LifecycleStateChangeDatasetFacet"),
    "lineage": ("1-0-0", "Lineage{}Facet"),
    "outputStatistics": ("1-0-2", "OutputStatisticsOutputDatasetFacet"),
    "ownership": ("1-0-1", "Ownership{}Facet"),
    "parent": ("1-2-0", "ParentRunFacet"),
    "processing_engine": ("1-1-1", "ProcessingEngineRunFacet"),
    "schema": ("1-2-0", "SchemaDatasetFacet"),
    "sql": ("1-1-0", "SQLJobFacet"),
    "symlinks": ("1-0-1", "SymlinksDatasetFacet"),
}
DATASET_SECTIONS = {
    "dataQualityAssertions": "inputFacets",
    "inputStatistics": "inputFacets",
    "outputStatistics": "outputFacets",
}


class EventBuilder:
    """Builds one source's events. Give facets by key, as plain JSON or from `stated`."""

    def __init__(self, source: str) -> None:
        self.producer = OWN_PRODUCER + source

    def dataset(self, name: Name, facets: Facets | None = None) -> Document:
        dataset: Document = {"namespace": name.namespace, "name": name.name}
        for key, facet in self.stamped(facets, "Dataset").items():
            dataset.setdefault(DATASET_SECTIONS.get(key, "facets"), {})[key] = facet
        return dataset

    def dataset_event(self, time: datetime, dataset: Document) -> Document:
        return {**self._base(time, "DatasetEvent"), "dataset": dataset}

    def job_event(
        self,
        time: datetime,
        job: Name,
        facets: Facets | None = None,
        inputs: Sequence[Document] = (),
        outputs: Sequence[Document] = (),
    ) -> Document:
        """Build a declaration, which replaces the job's earlier ones."""
        named = {
            "namespace": job.namespace,
            "name": job.name,
            "facets": self.stamped(facets, "Job"),
        }
        datasets = {"inputs": list(inputs), "outputs": list(outputs)}
        return {**self._base(time, "JobEvent"), "job": named, **datasets}

    def withdrawal(self, time: datetime, job: Name) -> Document:
        """Say that a declared job is gone, so that its edges stop being current."""
        return self.job_event(time, job, {"sql": {"query": "", "_deleted": True}})

    def run_event(
        self,
        event_type: str,
        time: datetime,
        job: Name,
        run_id: str,
        run_facets: Facets | None = None,
        job_facets: Facets | None = None,
        inputs: Sequence[Document] = (),
        outputs: Sequence[Document] = (),
    ) -> Document:
        """Build a run's event. A lone COMPLETE or FAIL will do, given `duration_seconds`."""
        return {
            **self.job_event(time, job, job_facets, inputs, outputs),
            **self._base(time, "RunEvent"),
            "eventType": event_type,
            "run": {"runId": run_id, "facets": self.stamped(run_facets, "Run")},
        }

    def _base(self, time: datetime, kind: str) -> Document:
        schema = f"{SPEC}/2-0-2/OpenLineage.json#/$defs/{kind}"
        return {"eventTime": time.isoformat(), "producer": self.producer, "schemaURL": schema}

    def stamped(self, facets: Facets | None, owner: str) -> Facets:
        return {
            key: {"_producer": self.producer, "_schemaURL": _schema_url(key, owner), **facet}
            for key, facet in (facets or {}).items()
        }


def stated(*facets: Facet | None) -> Facets:
    """Convert typed facets to JSON, by key."""
    return {facet.key: msgspec.to_builtins(facet) for facet in facets if facet is not None}


def error_facet(message: str, language: str) -> Facets:
    return {"errorMessage": {"message": message, "programmingLanguage": language}}


def input_field(
    dataset: Name, column: str, role: str, operations: Iterable[str] = ()
) -> InputField:
    kind = "DIRECT" if role in VALUE_ROLES else "INDIRECT"
    step = Transformation(kind, role.upper(), ", ".join(sorted(operations)) or None)
    return InputField(dataset.namespace, dataset.name, column, [step])


def run_uuid(*parts: object) -> str:
    """Make a run id that is the same whenever the same run is read again."""
    # A version 8 UUID, formatted by hand: the uuid module is slow, and every statement needs one.
    text = "\n".join(map(str, parts)).encode(errors="backslashreplace")
    h = sha256(text).hexdigest()
    return f"{h[:8]}-{h[8:12]}-8{h[13:16]}-a{h[17:20]}-{h[20:32]}"


def own_schema_id(facet: type[Facet]) -> str:
    return f"urn:downriver:facets:1:{facet.key}"


@cache
def _schema_url(key: str, owner: str) -> str:
    if own := next((facet for facet in OWN_FACETS if facet.key == key), None):
        return own_schema_id(own)
    version, template = STANDARD_SCHEMAS[key]
    name = template.format(owner)
    file = "LineageFacet" if key == "lineage" else name
    return f"{SPEC}/facets/{version}/{file}.json#/$defs/{name}"
