"""The pieces of OpenLineage events, as the plain JSON that any producer would send."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]

PRODUCER = "urn:downriver:example"
RUN_EVENT_SCHEMA = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent"


def _standard(version: str, name: str) -> str:
    return f"https://openlineage.io/spec/facets/{version}/{name}.json#/$defs/{name}"


_FACET_SCHEMAS = {
    "columnLineage": _standard("1-2-0", "ColumnLineageDatasetFacet"),
    "dataQualityAssertions": _standard("1-1-0", "DataQualityAssertionsDatasetFacet"),
    "dataQualityMetrics": _standard("1-0-3", "DataQualityMetricsInputDatasetFacet"),
    "datasetType": _standard("1-0-1", "DatasetTypeDatasetFacet"),
    "documentation": _standard("1-1-0", "DocumentationJobFacet"),
    "downriver_behaviour": "urn:downriver:facets:1:downriver_behaviour",
    "errorMessage": _standard("1-0-1", "ErrorMessageRunFacet"),
    "inputStatistics": _standard("1-0-0", "InputStatisticsInputDatasetFacet"),
    "jobType": _standard("2-0-4", "JobTypeJobFacet"),
    "nominalTime": _standard("1-0-1", "NominalTimeRunFacet"),
    "outputStatistics": _standard("1-0-2", "OutputStatisticsOutputDatasetFacet"),
    "ownership": _standard("1-0-1", "OwnershipJobFacet"),
    "parent": _standard("1-2-0", "ParentRunFacet"),
    "schema": _standard("1-2-0", "SchemaDatasetFacet"),
    "sql": _standard("1-1-0", "SQLJobFacet"),
}


class Dataset(NamedTuple):
    namespace: str
    name: str


def facet(name: str, /, **body: Any) -> Json:
    """One facet under its name, ready to be joined to others with `|`."""
    return {name: {"_producer": PRODUCER, "_schemaURL": _FACET_SCHEMAS[name], **body}}


def input_field(dataset: Dataset, column: str, step: Json) -> Json:
    return dataset._asdict() | {"field": column, "transformations": [step]}


def column_lineage_facet(source: Dataset, made_from: Mapping[str, list[str]], subtype: str) -> Json:
    """Say that each output field is made directly from some columns of the source."""
    step = {"type": "DIRECT", "subtype": subtype}
    fields = {
        name: {"inputFields": [input_field(source, column, step) for column in columns]}
        for name, columns in made_from.items()
    }
    return facet("columnLineage", fields=fields)
