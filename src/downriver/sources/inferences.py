"""What inference found, as events: one for the run's databases, and one for each flow."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from downriver.connectors.urls import label_of, parse_url
from downriver.model.events import map_strings, storable
from downriver.model.facets import (
    InferredFlow,
    PrimaryKey,
    Reference,
    Schema,
    SchemaField,
    Survey,
)
from downriver.model.inference import Inference, InferredColumnEdge, ScannedTable
from downriver.model.names import Name, id_of, identify
from downriver.sources.base import SourceEvent
from downriver.sources.events import EventBuilder, stated

JOB_NAMESPACE = "downriver"
BUILDER = EventBuilder("infer")


class End(NamedTuple):
    """One end of a flow that an earlier run found."""

    dataset: Name
    table: str
    place: str


@dataclass(frozen=True)
class Look:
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
    """The same for a database however it is named, and whoever connects."""
    url = parse_url(source) if isinstance(source, str) and "://" in source else None
    if url and url.drivername not in ("sqlite", "duckdb"):
        return id_of(label_of(url))
    path = Path((url.database or "") if url else source)
    return id_of(storable(path.resolve().as_posix()))


def with_storable_names(found: Inference) -> Inference:
    """A file's name need not be valid Unicode, and a column's may hold a NUL."""
    # Only the standard encoder takes such text, and it turns tuples into lists.
    plain = json.loads(json.dumps(msgspec.to_builtins(found)))
    return msgspec.convert(map_strings(plain, storable), Inference)


def events_of(look: Look, earlier: Iterable[tuple[End, End]] = ()) -> Iterator[SourceEvent]:
    """An earlier flow is withdrawn where this run looked for both its ends, and did not find it."""
    yield _survey(look)
    flows = {_subject(*ends): (ends[1], facet) for ends, facet in _flows(look)}
    looked_for = _Scope(look)
    for source, target in earlier:
        if source in looked_for and target in looked_for:
            withdrawal = InferredFlow(_reference(source.dataset))
            flows.setdefault(_subject(source.dataset, target.dataset), (target.dataset, withdrawal))
    for subject, (dataset, facet) in flows.items():
        event = BUILDER.dataset_event(look.time, BUILDER.dataset(dataset, stated(facet)))
        yield SourceEvent(dataset.name, event, subject)


class _Scope:
    """The tables that a run read, or would have read if they were still there."""

    def __init__(self, look: Look) -> None:
        self._read = {identify(_name(table)).name for table in look.found.scanned}
        self._unreadable = {problem.where for problem in look.found.problems}
        self._databases = {place: name for name, place in look.places.items() if look.is_whole}

    def __contains__(self, end: End) -> bool:
        if identify(end.dataset).name in self._read:
            return True
        database, table = self._databases.get(end.place), end.table.partition(".")[2]
        return database is not None and f"{database}.{table}" not in self._unreadable


def _survey(look: Look) -> SourceEvent:
    found = look.found
    keys = [PrimaryKey(table, list(columns)) for table, columns in found.primary_keys.items()]
    survey = Survey(list(found.scanned), keys, list(found.foreign_keys), found.redundancy)
    inputs = [BUILDER.dataset(_name(table), stated(_schema(table))) for table in found.scanned]
    event = BUILDER.job_event(look.time, Name(JOB_NAMESPACE, look.label), stated(survey), inputs)
    return SourceEvent(look.label, event, subject=look.label)


def _flows(look: Look) -> Iterator[tuple[tuple[Name, Name], InferredFlow]]:
    """The surest last, so that it stands for the shards of one dataset."""
    tables = {table.table: table for table in look.found.scanned}
    columns: defaultdict[tuple[str, str], list[InferredColumnEdge]] = defaultdict(list)
    for column in look.found.columns:
        columns[column.source_table, column.target_table].append(column)
    for edge in sorted(look.found.tables, key=lambda e: (e.confidence, e.source, e.target)):
        source, target = tables[edge.source], tables[edge.target]
        places = look.places[source.database], look.places[target.database]
        own = columns[edge.source, edge.target]
        yield (
            (_name(source), _name(target)),
            InferredFlow(_reference(_name(source)), edge, own, places),
        )


def _subject(source: Name, target: Name) -> str:
    return id_of(InferredFlow.key, identify(source).name, identify(target).name)


def _schema(table: ScannedTable) -> Schema:
    return Schema([SchemaField(column.name, column.type or None) for column in table.columns])


def _name(table: ScannedTable) -> Name:
    return Name(table.namespace, table.name)


def _reference(name: Name) -> Reference:
    return Reference(name.namespace, name.name)
