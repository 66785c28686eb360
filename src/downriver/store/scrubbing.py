"""Redacting an event, field by field, before anything stores it."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from enum import IntEnum, auto
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw, UnsetType

from downriver.model.events import (
    Document,
    Facets,
    Filled,
    RawFacets,
    map_strings,
    parse_event_time,
)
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
from downriver.redaction import (
    REMOVED,
    UNKEYED,
    Hasher,
    is_personal_name,
    is_secret_name,
    redact_command,
    redact_error,
    redact_name,
    redact_parameter,
    redact_text,
    without_secrets,
)
from downriver.redaction.personal import may_hold_personal_value
from downriver.redaction.secrets import TOKEN
from downriver.redaction.text import redact_column_or_path
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code, redact_executed, redact_executed_binds
from downriver.store.entries import CANONICAL

MAX_REMEMBERED = 250_000
MAX_REMEMBERED_BYTES = 32 << 20
MAX_SHORT_TEXTS = 32_768
MAX_SHORT_LENGTH = 200
MAX_USUAL_NAME = 1_000
OVERHEAD_BYTES = 400

LOOKS_LIKE_SQL = re.compile(
    r"(?:\s|--.*|/\*(?s:.*?)\*/)*+"
    r"(?:(?:insert|update|merge|replace|copy|create|alter)\s|delete\s+from\s"
    r"|(?:select|with)\s[^;]{1,2000}?\sfrom\s)",
    re.I,
)
# Every event brings new ones of these, and no rule of redaction changes them.
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)?", re.A)
UUID = re.compile(r"[0-9a-f-]{36}")
HAS_PROSE = re.compile(r'escription":"[^"]')


class Holds(IntEnum):
    """What a field holds, going by its key."""

    NAME = auto()
    COLUMN = auto()
    """The name of a column or a key, which data can give, as after a pivot."""
    PERSON = auto()
    """Who owns or ran something, which users need to know."""
    PROSE = auto()
    SQL = auto()
    ERROR = auto()
    COMMAND = auto()
    ARGUMENTS = auto()
    SECRET = auto()
    ENVIRONMENT = auto()


KEYS = {
    Holds.NAME: "namespace name runid eventtime eventtype producer schemaurl",
    Holds.PERSON: "owner owners username",
    Holds.PROSE: "description",
    Holds.SQL: "sql query statement querytext sqltext",
    Holds.ERROR: "error errormessage exception failurereason stacktrace traceback",
    Holds.COMMAND: "argv bashcommand cmd cmds command commandline",
    Holds.ARGUMENTS: "actual applicationargs args arguments bindings binds conf dimensions expected"
    " kwargs observedvalue opargs opkwargs parameters params partialunexpectedlist rows sample"
    " samples templatesdict unexpectedlist vars",
    Holds.ENVIRONMENT: "env envs environ environment envvars environmentproperties"
    " environmentvariables extraenv",
}
PAIRS = (("key", "value"), ("name", "value"), ("Name", "Value"), ("Key", "Value"))
HIDDEN = (Holds.SECRET, Holds.ARGUMENTS)
FACET_SECTIONS = {"facets", "inputFacets", "outputFacets"}
PARTS = {"run", "job", "dataset", "inputs", "outputs"}
SEQUENCES = (list, tuple)

# Their keys are column names, and a column may well be called `password`.
KEYED_BY_COLUMN = {Schema.key, "columnLineage", "lineage", "dataQualityMetrics"}
# How these are scrubbed depends on the job's SQL.
SQL_FACETS = (Sql.key, Statement.key, SqlContext.key)


class Scrubber:
    """Removes an event's secrets, and hashes the values in it that are not plainly parameters.

    Scrubbing again changes nothing, except to apply a key to what was hashed without one.
    """

    def __init__(self, hasher: Hasher = UNKEYED) -> None:
        self._hasher = hasher
        self._harmless: set[int] = set()
        # Keys, names and labels come again in event after event.
        self._short_text = lru_cache(MAX_SHORT_TEXTS)(self._any_text)
        self.name = partial(self._short_text, Holds.NAME)
        self.json = JsonScrubber(self)

    def event(self, document: Document) -> Document:
        """Scrub an event that `read_event` accepts. The copy may share its parts."""
        job_facets = (document.get("job") or {}).get("facets") or {}
        sql = read_facet(job_facets, Sql)
        is_code = bool(sql) and (not document.get("run") or _is_dbt(job_facets))
        scrubbed = {}
        for key, value in document.items():
            if key not in PARTS:
                scrubbed[key] = self._field(key, value)
            elif key == "run":
                scrubbed[key] = self._part(value, sql)
            elif key == "job":
                scrub = partial(self._part, sql=sql, is_code=is_code)
                scrubbed[key] = self._unless_harmless(f"job {is_code}", value, scrub)
            else:
                scrubbed[key] = self._datasets(value)
        return scrubbed

    def facet(
        self, name: str, facets: Facets, sql: Sql | None = None, is_code: bool = False
    ) -> Any:
        """Scrub one of these facets. `sql` is the job's, which `is_code` if it was not executed."""
        facet = facets[name]
        if not isinstance(facet, dict):
            return self._field(name, facet)
        if done := self._of_run(name, facet) or self._of_code(name, facets, sql, is_code):
            return self._object(facet, done)
        return self._unless_harmless(f"facet {name}", facet, partial(self._other_facet, name))

    def _unless_harmless(self, place: str, value: Any, scrub: Callable[[Any], Any]) -> Any:
        """Scrub a value, unless scrubbing left it as it was before. Jobs repeat themselves."""
        try:
            mark = hash((place, msgspec.json.encode(value)))
        except UnicodeError:
            return scrub(value)
        if mark in self._harmless:
            return value
        scrubbed = scrub(value)
        if scrubbed == value:
            if len(self._harmless) >= MAX_REMEMBERED:
                self._harmless.clear()
            self._harmless.add(mark)
        return scrubbed

    def _datasets(self, datasets: Any) -> Any:
        if isinstance(datasets, SEQUENCES):
            return [self._datasets(dataset) for dataset in datasets]
        return self._unless_harmless("dataset", datasets, self._part)

    def _part(self, part: Any, sql: Sql | None = None, is_code: bool = False) -> Any:
        if not isinstance(part, dict):
            return self._value(part)
        return {
            key: {name: self.facet(name, value, sql, is_code) for name in value}
            if key in FACET_SECTIONS and isinstance(value, dict)
            else self._field(key, value)
            for key, value in part.items()
        }

    def _of_run(self, name: str, facet: Facets) -> dict[str, Any]:
        """Scrub the fields of a run's facet that need more or less care than their keys suggest."""
        if name == Behaviour.key:
            return {key: self._counts(facet.get(key)) for key in ("metrics", "functions", "types")}
        if name in (ErrorMessage.key, SparkException.key):
            return {"message": self._field("error", facet.get("message"))}
        return {}

    def _of_code(self, name: str, facets: Facets, sql: Sql | None, is_code: bool) -> dict[str, Any]:
        """Do the same for the facets that hold SQL, or go with it."""
        if name == Program.key and (program := read_facet(facets, Program)):
            return {"statements": list(map(self._statement, program.statements))}
        if sql is None or name not in SQL_FACETS:
            return {}
        dialect = known_dialect(sql.dialect)
        if name == Sql.key:
            redact = redact_code if is_code else redact_executed
            return {"query": redact(sql.query, dialect, self._hasher)}
        if name == Statement.key and (statement := read_facet(facets, Statement)):
            binds = redact_executed_binds(sql.query, dialect, statement.binds, self._hasher)
            return {"binds": binds, "user": self._field("owner", statement.user)}
        if "temporaryTables" in facets[name] and (context := read_facet(facets, SqlContext)):
            earlier = [redact_executed(s, dialect, self._hasher) for s in context.temporary_tables]
            return {"temporaryTables": earlier}
        return {}

    def _other_facet(self, name: str, facet: Facets) -> Any:
        if name in KEYED_BY_COLUMN:
            return self._by_column(facet, name) if _may_hold_values(facet) else facet
        if _holds(name) is Holds.ENVIRONMENT:
            return {
                key: self._field(key, value) if key.startswith("_") else _blanked(value)
                for key, value in facet.items()
            }
        return self._object(facet)

    def _statement(self, statement: ProgramStatement) -> dict[str, str | None]:
        dialect = known_dialect(statement.dialect)
        query = redact_executed(statement.query, dialect, self._hasher)
        return {"query": query, "dialect": dialect}

    def _counts(self, counts: Any) -> Any:
        """Keep counts, even under a name in code such as `hash_password`."""
        if isinstance(counts, dict) and all(
            isinstance(n, int | float | None) for n in counts.values()
        ):
            return {self._column(name): count for name, count in counts.items()}
        return self._value(counts)

    def _field(self, key: str, value: Any) -> Any:
        holds = _holds(key)
        # A number of rows is a count, where a list of them is data.
        if holds is None or (key == "rows" and isinstance(value, int)):
            return self._value(value)
        if holds is Holds.SECRET or (holds is Holds.ENVIRONMENT and _is_collection(value)):
            return _blanked(value)
        if holds is Holds.ARGUMENTS:
            return self._arguments(value, "" if _plain(key) in KEYS[holds].split() else key)
        if holds is Holds.PERSON:
            return map_strings(value, without_secrets)
        if isinstance(value, str):
            return self._text(holds, value)
        if isinstance(value, SEQUENCES) and holds is Holds.COMMAND:
            return self._arguments(value, "")
        if isinstance(value, SEQUENCES):
            return [self._field(key, item) for item in value]
        if isinstance(value, dict) and holds is Holds.ERROR:
            return self._object(value, {"message": self._field(key, value.get("message"))})
        return self._value(value)

    def _text(self, holds: Holds | None, text: str) -> str:
        return (self._short_text if len(text) <= MAX_SHORT_LENGTH else self._any_text)(holds, text)

    def _any_text(self, holds: Holds | None, text: str) -> str:
        match holds:
            case None | Holds.NAME if TIMESTAMP.fullmatch(text):
                return text
            case Holds.NAME if UUID.fullmatch(text):
                return text
            case None if LOOKS_LIKE_SQL.match(text):
                return self._any_text(Holds.SQL, text)
            case Holds.COLUMN:
                return redact_column_or_path(text, self._hasher)
            case Holds.NAME:
                return redact_name(text, self._hasher)
            case Holds.SQL:
                return redact_text(redact_executed(text, None, self._hasher), self._hasher)
            case Holds.ERROR:
                return redact_error(text, self._hasher)
            case Holds.COMMAND:
                return redact_command(text)
        return redact_text(text, self._hasher)

    def _value(self, value: Any) -> Any:
        """Scrub a value of no known kind, going by the names and forms within it."""
        if isinstance(value, str):
            return self._text(None, value)
        if isinstance(value, dict):
            return self._unless_harmless("", value, self._object)
        if isinstance(value, SEQUENCES):
            return [_blanked(item) if flag else self._value(item) for flag, item in _flagged(value)]
        return value

    def _object(self, fields: dict[str, Any], done: Mapping[str, Any] = {}) -> dict[str, Any]:
        scrubbed = {
            self._column(key): done[key] if key in done else self._field(key, value)
            for key, value in fields.items()
        }
        for name, value in PAIRS:
            if value in fields and _holds(label := str(fields.get(name))) in HIDDEN:
                scrubbed[value] = self._field(label, fields[value])
        # A constant in a plan or a condition.
        if "value" in fields and str(fields.get("class") or fields.get("type"))[-6:] == "iteral":
            scrubbed["value"] = self._arguments(fields["value"], "")
        return scrubbed

    def _arguments(self, value: Any, place: str) -> Any:
        """Scrub what a run was given. Only plain parameters stay in clear."""
        if isinstance(value, SEQUENCES):
            return [
                _blanked(item) if flag else self._arguments(item, place)
                for flag, item in _flagged(value)
            ]
        if not isinstance(value, dict):
            return redact_parameter(value, place, self._hasher)
        for name, held in PAIRS:
            if held in value and isinstance(label := value.get(name), str):
                return self._object(value, {held: self._arguments(value[held], label)})
        return {
            self._column(key): _blanked(item) if is_secret_name(key) else self._arguments(item, key)
            for key, item in value.items()
        }

    def _by_column(self, value: Any, facet: str, key: str = "") -> Any:
        if isinstance(value, dict):
            return {
                self._column(key): self._by_column(item, facet, key) for key, item in value.items()
            }
        if isinstance(value, SEQUENCES):
            return [self._by_column(item, facet) for item in value]
        if not isinstance(value, str):
            return value
        if _holds(key) is Holds.NAME and facet != Schema.key:
            return redact_name(value, self._hasher)
        if key in ("name", "field"):
            return self._column(value)
        # A transformation is described by its expression.
        is_sql = facet != Schema.key and value.count("'") > 1
        return self._text(Holds.SQL if is_sql else Holds.PROSE, value)

    def _column(self, name: str) -> str:
        return self._text(Holds.COLUMN, name)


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

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._known: dict[object, tuple[Raw, bool]] = {}
        """For jobs, datasets and facets as sent: their canonical JSON, and whether it differs."""
        self._known_bytes = 0

    def event(self, text: bytes) -> Scrubbed:
        """Scrub a Run event of the usual form. Any other raises `ValueError`."""
        event = USUAL_EVENT.decode(text)
        names = event.event_type, event.producer, event.schema_url
        self._check_names(event.event_time, event.run.run_id, *names)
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
            scrubbed = self._scrubber.facet(name, {name: facet})
            return self._remember((name, bytes(sent)), scrubbed, scrubbed != facet, len(sent))
        if job_facets is None:
            raise ValueError
        sql = read_facet(job_facets, Sql)
        scrubbed = self._scrubber.facet(name, {name: facet}, sql, _is_dbt(job_facets))
        return Raw(CANONICAL.encode(scrubbed)), scrubbed != facet

    def _check_names(self, *names: str | UnsetType) -> None:
        for name in names:
            if name and (len(name) > MAX_USUAL_NAME or self._scrubber.name(name) != name):
                raise ValueError

    def _remember(self, key: object, value: Any, is_changed: bool, size: int) -> tuple[Raw, bool]:
        self._known_bytes += 2 * size + OVERHEAD_BYTES
        if self._known_bytes > MAX_REMEMBERED_BYTES:
            self._known, self._known_bytes = {}, 0
        known = self._known[key] = Raw(CANONICAL.encode(value)), is_changed
        return known


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=8_192)
def _holds(key: str) -> Holds | None:
    if listed := next((holds for holds, keys in KEYS.items() if _plain(key) in keys.split()), None):
        return listed
    if is_secret_name(key):
        return Holds.SECRET
    return Holds.ARGUMENTS if is_personal_name(key) else None


def _is_dbt(job_facets: Facets) -> bool:
    job_type = read_facet(job_facets, JobType) or JobType()
    return (job_type.integration or "").lower() == "dbt"


def _is_collection(value: object) -> bool:
    # Airflow writes a dictionary as its `repr`. `"env": "prod"` is only a label.
    return isinstance(value, dict | list | tuple) or (
        isinstance(value, str) and value[:2] in ("{'", '{"', "[{")
    )


def _flagged(items: Any) -> Iterator[tuple[bool, Any]]:
    """Pair each item with whether it follows a flag such as `--token`, or a secret header."""
    flags = (isinstance(i, str) and "-" in i and (i == "-p" or is_secret_name(i)) for i in items)
    return zip([False, *flags], items, strict=False)


def _may_hold_values(facet: Facets) -> bool:
    """Test a facet quickly, since these are large and most hold nothing but names."""
    try:
        text = msgspec.json.encode(facet).decode()
    except UnicodeError:
        return True
    is_suspect = "=" in text or "##" in text or HAS_PROSE.search(text) or TOKEN.search(text)
    return bool(is_suspect) or may_hold_personal_value(text)


def _blanked(value: Any) -> Any:
    """Keep the structure and its names, and remove the values."""
    if isinstance(value, SEQUENCES):
        return [_blanked(item) for item in value]
    if isinstance(value, dict):
        is_pair = "value" in value
        return {
            key: item if is_pair and key in ("name", "key") else _blanked(item)
            for key, item in value.items()
        }
    return value if value is None or isinstance(value, bool) else REMOVED
