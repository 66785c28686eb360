"""Spark's work, in OpenLineage's datasets and facets."""

from downriver.model.events import Document, Facets
from downriver.model.facets import (
    Behaviour,
    ColumnLineage,
    DatasetLineage,
    InputField,
    OutputField,
    Reference,
    Scalar,
    Schema,
    SchemaField,
    Symlinks,
)
from downriver.redaction import Hasher
from downriver.sources.building import EventBuilder, input_field, stated
from downriver.sources.spark.naming import Dataset
from downriver.sources.spark.plans.usage import NUMBER, Usage
from downriver.sources.spark.work import Output, Sources, Work

BUILDER = EventBuilder("spark")
TRUTHS = {"true": True, "false": False}


def inputs_of(work: Work, *, with_schemas: bool) -> list[Document]:
    return [
        _dataset(read.dataset, stated(_schema(read.types) if with_schemas else None))
        for _, read in sorted(work.inputs.items(), key=lambda item: item[0])
    ]


def outputs_of(work: Work) -> list[Document]:
    return [_output(output) for output in work.outputs.values()]


def behaviour_of(usage: Usage, metrics: dict[str, float | None], key: str | None) -> Behaviour:
    parameters = {
        place: [_value(text, key) for text in values] for place, values in usage.parameters.items()
    }
    return Behaviour(metrics, dict(usage.functions), parameters, dict(usage.types))


def _output(output: Output) -> Document:
    fields = {name: OutputField(_input_fields(sources)) for name, sources in output.columns.items()}
    lineage = ColumnLineage(fields, _input_fields(output.whole_result)) if fields else None
    facets = stated(_schema(output.types), lineage)
    if output.rows is not None:
        facets["outputStatistics"] = {"rowCount": output.rows, "size": output.size}
    # Without this, whatever else the run reads would be taken to feed the output.
    facets[DatasetLineage.key] = {
        "inputs": [
            {"type": "DATASET", "namespace": name.namespace, "name": name.name}
            for name in sorted(output.inputs)
        ],
    }
    return _dataset(output.dataset, facets)


def _dataset(dataset: Dataset, facets: Facets) -> Document:
    if table := dataset.table:
        facets |= stated(Symlinks([Reference(table.namespace, table.name, "TABLE")]))
    return BUILDER.dataset(dataset.name, facets)


def _schema(types: dict[str, str | None]) -> Schema | None:
    return Schema([SchemaField(name, kind) for name, kind in types.items()]) if types else None


def _input_fields(sources: Sources) -> list[InputField]:
    return [
        input_field(name, column, role, operations)
        for (name, column, role), operations in sorted(sources.items(), key=lambda item: item[0])
    ]


def _value(text: str, key: str | None) -> Scalar:
    if text in TRUTHS:
        return TRUTHS[text]
    if key:
        return Hasher.for_setting(key).text(text)
    if not NUMBER.fullmatch(text) or (text.startswith("0") and text[1:2].isdigit()):
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)
