"""An OpenLineage Run, Job or Dataset event, with its facets left as plain JSON."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from downriver.model.errors import InputError
from downriver.model.names import Name
from downriver.model.times import parse_time

UNSTORABLE = re.compile("[\0\ud800-\udfff]")
PLAUSIBLE_YEARS = range(1970, 3000)
STRAY_TYPES = {"STARTED": "START", "COMPLETED": "COMPLETE", "FAILED": "FAIL", "ABORTED": "ABORT"}

Document = dict[str, Any]
Facets = dict[str, Any]
"""Each is plain JSON, or `msgspec.Raw` where it has not been decoded. See `read_facet`."""
RawFacets = dict[str, msgspec.Raw]
Filled = Annotated[str, msgspec.Meta(min_length=1)]
F = TypeVar("F")
"""What each facet is decoded as."""


class _Dataset(msgspec.Struct, Generic[F], rename="camel"):
    namespace: str
    name: Filled
    facets: dict[str, F] | None = None
    input_facets: dict[str, F] | None = None
    output_facets: dict[str, F] | None = None

    @property
    def all_facets(self) -> Facets:
        """Join the three kinds, since producers disagree on which holds statistics."""
        if not (self.input_facets or self.output_facets):
            return self.facets or {}
        return {**(self.facets or {}), **(self.input_facets or {}), **(self.output_facets or {})}


class _Job(msgspec.Struct, Generic[F]):
    namespace: str
    name: Filled
    facets: dict[str, F] | None = None


class _Run(msgspec.Struct, Generic[F], rename="camel"):
    run_id: Filled | int
    facets: dict[str, F] | None = None


class _Envelope(msgspec.Struct, Generic[F], rename="camel"):
    event_time: str
    event_type: str | None = None
    producer: str | None = None
    run: _Run[F] | None = None
    job: _Job[F] | None = None
    dataset: _Dataset[F] | None = None
    inputs: Sequence[_Dataset[F]] | None = None
    outputs: Sequence[_Dataset[F]] | None = None


EventDataset = _Dataset[Any]
_RAW_ENVELOPE = msgspec.json.Decoder(_Envelope[msgspec.Raw])


class Event(msgspec.Struct):
    """An event of any kind. A Job event has no `run_id`, and a Dataset event only an output."""

    time: datetime
    type: str
    producer: str
    job: Name | None
    run_id: str | None
    run_facets: Facets
    job_facets: Facets
    inputs: Sequence[EventDataset]
    outputs: Sequence[EventDataset]

    @property
    def datasets(self) -> list[EventDataset]:
        return [*self.inputs, *self.outputs]


def read_event(document: object) -> Event:
    """Check what the graph depends on, and no more: real producers stray from the rest."""
    if not isinstance(document, dict):
        raise InputError("an event must be a JSON object")
    try:
        return _event(msgspec.convert(document, _Envelope))
    except msgspec.ValidationError as error:
        raise InputError(f"not an OpenLineage event: {error}") from None


def decode_event(canonical: bytes) -> Event:
    """Decode an event that `read_event` once accepted. Most facets go unread, so all stay raw."""
    return _event(_RAW_ENVELOPE.decode(canonical))


def parse_event_time(text: str) -> datetime:
    try:
        time = parse_time(text)
    except InputError as error:
        raise InputError(f"eventTime {error}") from None
    if time.year not in PLAUSIBLE_YEARS:
        raise InputError(f"eventTime {text[:60]!r} is not a plausible time")
    return time


def _event(sent: _Envelope[Any]) -> Event:
    time = parse_event_time(sent.event_time)
    if sent.job is None and sent.run is not None:
        raise InputError("not an OpenLineage event: it has a `run` but no `job`")
    if sent.job is None and sent.dataset is None:
        raise InputError("not an OpenLineage event: it has neither a `job` nor a `dataset`")
    event_type = (sent.event_type or "OTHER").upper()
    described = [sent.dataset] if sent.dataset and not sent.job else []
    return Event(
        time=time,
        type=STRAY_TYPES.get(event_type, event_type),
        producer=sent.producer or "",
        job=Name(sent.job.namespace, sent.job.name) if sent.job else None,
        run_id=str(sent.run.run_id) if sent.run else None,
        run_facets=(sent.run.facets or {}) if sent.run else {},
        job_facets=(sent.job.facets or {}) if sent.job else {},
        inputs=[] if described else sent.inputs or [],
        outputs=described or sent.outputs or [],
    )


def map_strings(
    value: Any, change: Callable[[str], str], change_key: Callable[[str], str] | None = None
) -> Any:
    """Copy a JSON value with every string changed. Keys change too, by `change_key` if given."""
    if isinstance(value, dict):
        rename = change_key or change
        return {rename(key): map_strings(item, change, rename) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, change_key) for item in value]
    return change(value) if isinstance(value, str) else value


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON can hold and a database's text cannot."""
    return UNSTORABLE.sub("\ufffd", text)
