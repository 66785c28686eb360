"""Turn what inference found into events: one for the run's databases, and one for each flow."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from downriver.connectors.urls import label_of, parse_url
from downriver.model.events import map_strings, storable
from downriver.model.facets import InferredFlow, PrimaryKey, Reference, Schema, SchemaField, Survey
from downriver.model.inference import Inference, InferredColumnEdge, ScannedTable
from downriver.model.names import Name, id_of, identify
from downriver.plugins.sources import SourceEvent
from downriver.sources.events import EventBuilder, stated

JOB_NAMESPACE = "downriver"
BUILDER = EventBuilder("infer")


class End(NamedTuple):
    """One end of a flow that an earlier run found."""

    dataset: Name
    table: str
    place: str


class InferenceRun(NamedTuple):
    """One run of inference."""

    found: Inference
    places: Mapping[str, str]
    """By database."""
    time: datetime
    is_whole: bool = True
    """No pattern kept it from reading any table."""

    @property
    def label(self) -> str:
        return f"infer {', '.join(sorted(self.places))}"


def place_of(source: str | Path) -> str:
    """Identify a database, however it is named and whoever connects."""
    url = parse_url(source) if isinstance(source, str) and "://" in source else None
    if url and url.drivername not in ("sqlite", "duckdb"):
        return id_of(label_of(url))
    path = Path((url.database or "") if url else source)
    return id_of(storable(path.resolve().as_posix()))


def with_storable_names(found: Inference) -> Inference:
    """Clean the names: a file's need not be valid Unicode, and a column's may hold a NUL."""
    # Only the standard encoder takes such text, and it turns tuples into lists.
    plain = json.loads(json.dumps(msgspec.to_builtins(found)))
    return msgspec.convert(map_strings(plain, storable), Inference)


def events_of(run: InferenceRun, earlier: Iterable[tuple[End, End]] = ()) -> Iterator[SourceEvent]:
    """Make a run's events, withdrawing each earlier flow that it looked for and did not find."""
    yield _summary(run)
    flows = {_subject(*ends): (ends[1], facet) for ends, facet in _flows(run)}
    read = {identify(_name(table)).name for table in run.found.scanned}
    unreadable = {problem.where for problem in run.found.problems}
    databases = {place: name for name, place in run.places.items() if run.is_whole}

    def was_looked_at(end: End) -> bool:
        """Say whether the run read a table, or would have if it were still there."""
        database, table = databases.get(end.place), end.table.partition(".")[2]
        was_sought = database is not None and f"{database}.{table}" not in unreadable
        return was_sought or identify(end.dataset).name in read

    for source, target in earlier:
        if was_looked_at(source) and was_looked_at(target):
            withdrawal = InferredFlow(_reference(source.dataset))
            flows.setdefault(_subject(source.dataset, target.dataset), (target.dataset, withdrawal))
    for subject, (dataset, facet) in flows.items():
        event = BUILDER.dataset_event(run.time, BUILDER.dataset(dataset, stated(facet)))
        yield SourceEvent(dataset.name, event, subject)


def _summary(run: InferenceRun) -> SourceEvent:
    found = run.found
    keys = [PrimaryKey(table, list(columns)) for table, columns in found.primary_keys.items()]
    survey = Survey(list(found.scanned), keys, list(found.foreign_keys), found.redundancy)
    inputs = [BUILDER.dataset(_name(table), stated(_schema(table))) for table in found.scanned]
    event = BUILDER.job_event(run.time, Name(JOB_NAMESPACE, run.label), stated(survey), inputs)
    return SourceEvent(run.label, event, subject=run.label)


def _flows(run: InferenceRun) -> Iterator[tuple[tuple[Name, Name], InferredFlow]]:
    """List the flows, the surest last, so that it stands for the shards of one dataset."""
    tables = {table.table: table for table in run.found.scanned}
    columns: defaultdict[tuple[str, str], list[InferredColumnEdge]] = defaultdict(list)
    for column in run.found.columns:
        columns[column.source_table, column.target_table].append(column)
    for edge in sorted(run.found.tables, key=lambda e: (e.confidence, e.source, e.target)):
        source, target = tables[edge.source], tables[edge.target]
        places = run.places[source.database], run.places[target.database]
        ends = _name(source), _name(target)
        yield (
            ends,
            InferredFlow(_reference(ends[0]), edge, columns[edge.source, edge.target], places),
        )


def _subject(source: Name, target: Name) -> str:
    return id_of(InferredFlow.key, identify(source).name, identify(target).name)


def _schema(table: ScannedTable) -> Schema:
    return Schema([SchemaField(column.name, column.type or None) for column in table.columns])


def _name(table: ScannedTable) -> Name:
    return Name(table.namespace, table.name)


def _reference(name: Name) -> Reference:
    return Reference(name.namespace, name.name)
