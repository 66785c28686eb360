"""Describes a Python job's inputs and outputs as OpenLineage datasets, with their gaps."""

from collections.abc import Iterable

from downriver.model.events import Document, Facets
from downriver.model.facets import (
    ColumnLineage,
    ColumnMetrics,
    DatasetLineage,
    DatasetType,
    InputField,
    InputStatistics,
    Lifecycle,
    OutputField,
    OutputStatistics,
    QualityMetrics,
    Schema,
    SchemaField,
)
from downriver.model.gaps import Gap
from downriver.model.names import Name
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.watch.provenance import DatasetUse, Origin, RunLineage

MAX_NAMED = 8


def inputs_of(run: RunLineage, builder: EventBuilder) -> list[Document]:
    return [
        builder.dataset(name, stated(_schema(use), _counted(InputStatistics, use)))
        for name, use in sorted(run.inputs.items())
    ]


def outputs_of(run: RunLineage, builder: EventBuilder) -> list[Document]:
    outputs = []
    for name, use in sorted(run.outputs.items()):
        if name in run.dropped:
            continue
        facets = _facets(use) | {DatasetLineage.key: _table_lineage(use, run)}
        outputs.append(builder.dataset(name, facets))
    return outputs + [
        builder.dataset(name, stated(Lifecycle("DROP"))) for name in sorted(run.dropped)
    ]


def gaps_of(run: RunLineage) -> list[Gap]:
    """List the outputs whose lineage is not fully known."""
    reasons = {name: _gap_reason(use, run) for name, use in sorted(run.outputs.items())}
    return [Gap("", f"{name.name}: {why}", writes=(name,)) for name, why in reasons.items() if why]


def _gap_reason(use: DatasetUse, run: RunLineage) -> str | None:
    if _possible_sources(use, run):
        return (
            "some of its data came through plain Python values, so it is linked at table level to "
            "the inputs that were turned into such values"
        )
    if not use.provenance.datasets or use.is_left_to_sql or use.is_model:
        return None
    unknown = _unknown_columns(use)
    if unknown or not use.provenance.columns:
        more = ", …" if len(unknown) > MAX_NAMED else ""
        which = ", ".join(unknown[:MAX_NAMED]) + more or "its columns"
        return f"lineage is only at table level for {which}"
    if not use.provenance.is_indirect_known:
        return "not all the columns that choose its rows are known"
    return None


def _unknown_columns(use: DatasetUse) -> list[str]:
    columns = use.provenance.columns
    return [column for column in use.schema or columns if columns.get(column) is None]


def _table_lineage(use: DatasetUse, run: RunLineage) -> Document:
    """Build the facet for inputs that are known only as a whole, and so name no field."""
    names = sorted(use.provenance.datasets | _possible_sources(use, run))
    inputs = [{"type": "DATASET", "namespace": each.namespace, "name": each.name} for each in names]
    fields = {column: {"inputs": inputs} for column in _unknown_columns(use) if inputs}
    role = {} if use.provenance.is_indirect_known else {"transformations": [{"type": "INDIRECT"}]}
    return {"inputs": [each | role for each in inputs], "fields": fields}


def _possible_sources(use: DatasetUse, run: RunLineage) -> set[Name]:
    """List the inputs that untraced data may have come from, sparing those that went elsewhere."""
    if not use.provenance.is_untraced:
        return set()
    escaped = {name for name, time in run.escaped.items() if time <= use.last}
    escaped = {name for name in escaped if run.outputs.get(name) is not use}
    if not use.provenance.datasets:
        return escaped
    return escaped.difference(*(other.provenance.datasets for other in run.outputs.values()))


def _facets(use: DatasetUse) -> Facets:
    fields = {
        column: OutputField(_input_fields(origins))
        for column, origins in use.provenance.columns.items()
        if origins
    }
    indirect = _input_fields(use.provenance.indirect)
    return stated(
        _schema(use),
        _counted(OutputStatistics, use),
        _quality(use),
        DatasetType("MODEL") if use.is_model else None,
        ColumnLineage(fields, indirect) if fields else None,
    )


def _schema(use: DatasetUse) -> Schema | None:
    fields = [SchemaField(name, kind or None) for name, kind in use.schema.items()]
    return Schema(fields) if fields else None


def _quality(use: DatasetUse) -> QualityMetrics | None:
    columns = {name: ColumnMetrics(null_count=count) for name, count in use.nulls.items()}
    return QualityMetrics(row_count=use.rows, column_metrics=columns) if columns else None


def _counted(
    kind: type[InputStatistics | OutputStatistics], use: DatasetUse
) -> InputStatistics | OutputStatistics | None:
    return None if use.rows is None else kind(row_count=use.rows)


def _input_fields(origins: Iterable[Origin]) -> list[InputField]:
    return [input_field(dataset, column, role) for dataset, column, role in sorted(origins)]
