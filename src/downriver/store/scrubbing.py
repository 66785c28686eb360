"""Redacting an event, part by part and facet by facet, before anything stores it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw, UnsetType

from downriver.model.events import Document, Facets, Filled, RawFacets, parse_event_time
from downriver.model.facets import (
    Behaviour,
    ErrorMessage,
    JobType,
    Program,
    ProgramStatement,
    Schema,
    SparkException,
    Sql,
    SqlContext,
    Statement,
    read_facet,
)
from downriver.redaction import UNKEYED, Hasher
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code, redact_executed, redact_executed_binds
from downriver.store.entries import CANONICAL
from downriver.store.scrubbing_fields import SEQUENCES, TIMESTAMP, FieldScrubber

MAX_REMEMBERED_BYTES = 32 << 20
MAX_USUAL_NAME = 1_000
OVERHEAD_BYTES = 400

FACET_SECTIONS = {"facets", "inputFacets", "outputFacets"}
KEYED_BY_COLUMN = {Schema.key, "columnLineage", "lineage", "dataQualityMetrics"}
# How these are scrubbed depends on the job's SQL.
SQL_FACETS = {Sql.key, Statement.key, SqlContext.key}
COUNTS = ("metrics", "functions", "types")


class Scrubber:
    """Removes an event's secrets, and hashes the values in it that are not plainly parameters.

    Scrubbing again changes nothing, except to apply a key to what was hashed without one.
    """

    def __init__(self, hasher: Hasher = UNKEYED) -> None:
        self._hasher = hasher
        self._fields = FieldScrubber(hasher)
        self._unless_harmless = self._fields.unless_harmless
        self.json = JsonScrubber(self, self._fields.names)

    def event(self, document: Document) -> Document:
        """Scrub an event that `read_event` accepts. The copy may share its parts."""
        job_facets = (document.get("job") or {}).get("facets") or {}
        sql = read_facet(job_facets, Sql)
        is_code = bool(sql) and (not document.get("run") or _is_dbt(job_facets))
        scrubbed = {}
        for key, value in document.items():
            if key == "run":
                scrubbed[key] = self._part(value, sql)
            elif key == "job":
                scrubbed[key] = self._unless_harmless(is_code, value, self._part, sql, is_code)
            elif key in ("dataset", "inputs", "outputs"):
                scrubbed[key] = self._datasets(value)
            else:
                scrubbed[key] = self._fields.field(key, value)
        return scrubbed

    def facet(self, facet: Any, name: str, sql: Sql | None = None, is_code: bool = False) -> Any:
        """Scrub a facet. `sql` is the job's, which `is_code` if it was not executed."""
        if not isinstance(facet, dict):
            return self._fields.field(name, facet)
        if name in KEYED_BY_COLUMN:
            return self._fields.by_column(facet, is_schema=name == Schema.key)
        if sql and name in SQL_FACETS:
            return self._fields.fields(facet, self._with_sql(name, facet, sql, is_code))
        return self._fields.facet(name, facet, self._special_fields(name, facet))

    def _datasets(self, datasets: Any) -> Any:
        if isinstance(datasets, SEQUENCES):
            return [self._datasets(dataset) for dataset in datasets]
        return self._unless_harmless("dataset", datasets, self._part)

    def _part(self, part: Any, sql: Sql | None = None, is_code: bool = False) -> Any:
        if not isinstance(part, dict):
            return self._fields.value(part)
        return {
            key: self._facets(value, sql, is_code)
            if key in FACET_SECTIONS and isinstance(value, dict)
            else self._fields.field(key, value)
            for key, value in part.items()
        }

    def _facets(self, facets: Facets, sql: Sql | None, is_code: bool) -> Facets:
        scrubbed = {}
        for name, facet in facets.items():
            # A run's measurements are never seen again, so they are not worth remembering.
            if name == Behaviour.key or (name in SQL_FACETS and _needs_sql_text(name, facet)):
                scrubbed[name] = self.facet(facet, name, sql, is_code)
            else:
                place = name, sql is None
                scrubbed[name] = self._unless_harmless(place, facet, self.facet, name, sql)
        return scrubbed

    def _special_fields(self, name: str, facet: Facets) -> dict[str, Any]:
        """Scrub the fields of a facet that need more or less care than their keys suggest."""
        if name == Behaviour.key:
            return {key: self._fields.counts(facet[key]) for key in COUNTS if key in facet}
        if name in (ErrorMessage.key, SparkException.key):
            return {"message": self._fields.field("error", facet.get("message"))}
        if name == Program.key and (program := read_facet({name: facet}, Program)):
            return {"statements": list(map(self._statement, program.statements))}
        return {}

    def _with_sql(self, name: str, facet: Facets, sql: Sql, is_code: bool) -> dict[str, Any]:
        """Do the same for the facets that hold the job's SQL, or go with it."""
        dialect = known_dialect(sql.dialect)
        if name == Sql.key:
            redact = redact_code if is_code else redact_executed
            return {"query": redact(sql.query, dialect, self._hasher)}
        if statement := read_facet({name: facet}, Statement):
            binds = redact_executed_binds(sql.query, dialect, statement.binds, self._hasher)
            return {"binds": binds, "user": self._fields.field("owner", statement.user)}
        if context := read_facet({name: facet}, SqlContext):
            earlier = [redact_executed(s, dialect, self._hasher) for s in context.temporary_tables]
            return {"temporaryTables": earlier}
        return {}

    def _statement(self, statement: ProgramStatement) -> dict[str, str | None]:
        dialect = known_dialect(statement.dialect)
        query = redact_executed(statement.query, dialect, self._hasher)
        return {"query": query, "dialect": dialect}


class _Usual(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, gc=False):
    """Part of an event that has only the standard's fields, none null, with its facets raw."""


class _UsualPart(_Usual, kw_only=True):
    namespace: str
    name: Filled
    facets: RawFacets | UnsetType = UNSET
    input_facets: RawFacets | UnsetType = UNSET
    output_facets: RawFacets | UnsetType = UNSET


class _UsualRun(_Usual, kw_only=True):
    run_id: Filled
    facets: RawFacets | UnsetType = UNSET


class _UsualEvent(_Usual, kw_only=True):
    event_time: str
    event_type: str | UnsetType = UNSET
    producer: str | UnsetType = UNSET
    schema_url: str | UnsetType = msgspec.field(name="schemaURL", default=UNSET)
    run: _UsualRun
    job: Raw
    inputs: list[Raw] | UnsetType = UNSET
    outputs: list[Raw] | UnsetType = UNSET


USUAL_EVENT = msgspec.json.Decoder(_UsualEvent)
USUAL_PART = msgspec.json.Decoder(_UsualPart)


class Scrubbed(NamedTuple):
    canonical: bytes
    time: datetime
    is_changed: bool


class JsonScrubber:
    """Scrubs an event's JSON as a `Scrubber` would, but decodes only what is new to it."""

    def __init__(self, scrubber: Scrubber, names: Mapping[str, str]) -> None:
        self._scrubber = scrubber
        self._names = names
        self._known: dict[object, tuple[Raw, bool]] = {}
        """For jobs, datasets and facets as sent: their canonical JSON, and whether it differs."""
        self._known_bytes = 0

    def event(self, text: bytes) -> Scrubbed:
        """Scrub a Run event of the usual form. Any other raises `ValueError`."""
        event = USUAL_EVENT.decode(text)
        self._check_names(event.run.run_id, event.event_type, event.producer, event.schema_url)
        if not TIMESTAMP.fullmatch(event.event_time):
            self._check_names(event.event_time)
        event.job, is_changed = self._part(event.job, is_job=True)
        is_changed |= self._facets(event.run.facets, None)
        for datasets in (event.inputs or [], event.outputs or []):
            for index, dataset in enumerate(datasets):
                datasets[index], has_changed = self._part(dataset, is_job=False)
                is_changed |= has_changed
        if b"\\u0000" in (scrubbed := CANONICAL.encode(event)):
            raise ValueError
        return Scrubbed(scrubbed, parse_event_time(event.event_time), is_changed)

    def _part(self, sent: Raw, *, is_job: bool) -> tuple[Raw, bool]:
        if known := self._known.get(key := (is_job, bytes(sent))):
            return known
        part = USUAL_PART.decode(sent)
        self._check_names(part.namespace, part.name)
        is_changed = self._facets(part.facets, dict(part.facets or {}) if is_job else None)
        is_changed |= self._facets(part.input_facets, None) | self._facets(part.output_facets, None)
        return self._remember(key, part, is_changed, len(sent))

    def _facets(self, facets: RawFacets | UnsetType, job_facets: RawFacets | None) -> bool:
        """Scrub facets in place, and say whether any changed. Only a job's come with a copy."""
        is_changed = False
        if not facets:
            return False
        for name, sent in facets.items():
            known = self._known.get((name, bytes(sent))) or self._facet(name, sent, job_facets)
            facets[name], is_changed = known[0], is_changed or known[1]
        return is_changed

    def _facet(self, name: str, sent: Raw, job_facets: RawFacets | None) -> tuple[Raw, bool]:
        facet = msgspec.json.decode(sent)
        if name not in SQL_FACETS:
            scrubbed = self._scrubber.facet(facet, name)
            return self._remember((name, bytes(sent)), scrubbed, scrubbed != facet, len(sent))
        if job_facets is None:
            raise ValueError
        sql = read_facet(job_facets, Sql)
        scrubbed = self._scrubber.facet(facet, name, sql, _is_dbt(job_facets))
        return Raw(CANONICAL.encode(scrubbed)), scrubbed != facet

    def _check_names(self, *names: str | UnsetType) -> None:
        for name in names:
            if name and (len(name) > MAX_USUAL_NAME or self._names[name] != name):
                raise ValueError

    def _remember(self, key: object, value: Any, is_changed: bool, size: int) -> tuple[Raw, bool]:
        self._known_bytes += 2 * size + OVERHEAD_BYTES
        if self._known_bytes > MAX_REMEMBERED_BYTES:
            self._known, self._known_bytes = {}, 0
        known = self._known[key] = Raw(CANONICAL.encode(value)), is_changed
        return known


def _is_dbt(job_facets: Facets) -> bool:
    job_type = read_facet(job_facets, JobType) or JobType()
    return (job_type.integration or "").lower() == "dbt"


def _needs_sql_text(name: str, facet: Any) -> bool:
    """Say whether more than the presence of the job's SQL bears on one of `SQL_FACETS`."""
    has_values = isinstance(facet, dict) and (facet.get("binds") or facet.get("temporaryTables"))
    return name == Sql.key or bool(has_values)
