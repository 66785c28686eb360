"""Redacting JSON by what its keys say that it holds."""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum, auto
from functools import partial
from typing import Any, TypeVar

import msgspec

from downriver.model.events import map_strings
from downriver.redaction import (
    REMOVED,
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
from downriver.redaction.secrets import without_tokens
from downriver.redaction.text import redact_column_or_path
from downriver.sql.redaction import redact_executed

T = TypeVar("T")

MAX_HARMLESS = 250_000
MAX_SHORT_TEXTS = 16_384
MAX_SHORT_LENGTH = 200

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
LISTED = {key: holds for holds, keys in KEYS.items() for key in keys.split()}
PAIRS = (("key", "value"), ("name", "value"), ("Name", "Value"), ("Key", "Value"))
HIDDEN = (Holds.SECRET, Holds.ARGUMENTS)
SEQUENCES = (list, tuple)
COLLECTIONS = (dict, *SEQUENCES)
COUNT = int | float | None


class Memo(dict[str, T]):
    """Remembers a function's results for short texts, which come again in event after event."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, text: str) -> T:
        result = self._function(text)
        if len(text) <= MAX_SHORT_LENGTH:
            if len(self) >= MAX_SHORT_TEXTS:
                self.clear()
            self[text] = result
        return result


class FieldScrubber:
    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher
        self._harmless: set[int] = set()
        self._holds = Memo(_holds)
        self._texts = {
            holds: Memo(partial(self._text, holds))
            for holds in (None, *Holds)
            if holds not in (*HIDDEN, Holds.PERSON)
        }
        self._columns = self._texts[Holds.COLUMN]
        self.names = self._texts[Holds.NAME]

    def unless_harmless(
        self, place: object, value: Any, scrub: Callable[..., Any], *arguments: object
    ) -> Any:
        """Call `scrub`, unless that left this value as it was before. Jobs repeat themselves."""
        try:
            mark = hash((place, msgspec.json.encode(value)))
        except UnicodeError:
            return scrub(value, *arguments)
        if mark in self._harmless:
            return value
        scrubbed = scrub(value, *arguments)
        if scrubbed == value:
            if len(self._harmless) >= MAX_HARMLESS:
                self._harmless.clear()
            self._harmless.add(mark)
        return scrubbed

    def field(self, key: str, value: Any) -> Any:
        holds = self._holds[key]
        if isinstance(value, str) and holds in self._texts:
            return self._texts[holds][value]
        # A number of rows is a count, where a list of them is data.
        if holds is None or (key == "rows" and isinstance(value, int)):
            return self.value(value)
        if holds is Holds.SECRET or (holds is Holds.ENVIRONMENT and isinstance(value, COLLECTIONS)):
            return _blanked(value)
        if holds is Holds.ARGUMENTS:
            return self._arguments(value, "" if _plain(key) in LISTED else key)
        if holds is Holds.PERSON:
            return map_strings(value, without_secrets)
        if isinstance(value, SEQUENCES) and holds is Holds.COMMAND:
            return self._arguments(value, "")
        if isinstance(value, SEQUENCES):
            return [self.field(key, item) for item in value]
        if isinstance(value, dict) and holds is Holds.ERROR:
            return self.fields(value, {"message": self.field(key, value.get("message"))})
        return self.value(value)

    def value(self, value: Any) -> Any:
        """Scrub a value of no known kind, going by the names and forms within it."""
        if isinstance(value, str):
            return self._texts[None][value]
        if isinstance(value, dict):
            return self.unless_harmless(None, value, self.fields)
        if isinstance(value, SEQUENCES):
            return [_blanked(item) if flag else self.value(item) for flag, item in _flagged(value)]
        return value

    def fields(self, fields: dict[str, Any], done: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Scrub an object. For the keys that are `done`, take the values from there."""
        scrubbed = {
            self._columns[key]: done[key] if key in done else self.field(key, value)
            for key, value in fields.items()
        }
        if "value" not in fields and "Value" not in fields:
            return scrubbed
        for name, value in PAIRS:
            if value in fields and self._holds[label := str(fields.get(name))] in HIDDEN:
                scrubbed[value] = self.field(label, fields[value])
        # A constant in a plan or a condition.
        if "value" in fields and str(fields.get("class") or fields.get("type"))[-6:] == "iteral":
            scrubbed["value"] = self._arguments(fields["value"], "")
        return scrubbed

    def facet(self, name: str, facet: dict[str, Any], done: Mapping[str, Any]) -> dict[str, Any]:
        """Scrub a facet as any object, unless its name says that it lists an environment."""
        if self._holds[name] is not Holds.ENVIRONMENT:
            return self.fields(facet, done)
        return {
            key: self.field(key, value) if key.startswith("_") else _blanked(value)
            for key, value in facet.items()
        }

    def counts(self, counts: Any) -> Any:
        """Keep counts, even under a name in code such as `hash_password`."""
        if isinstance(counts, dict) and all(isinstance(n, COUNT) for n in counts.values()):
            return {self._columns[name]: count for name, count in counts.items()}
        return self.value(counts)

    def by_column(self, facet: dict[str, Any], *, is_schema: bool) -> Any:
        """Scrub a facet whose keys are column names. A column may well be called `password`."""
        return self._by_column(facet, is_schema) if _may_hold_values(facet) else facet

    def _by_column(self, value: Any, is_schema: bool, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self._columns[k]: self._by_column(v, is_schema, k) for k, v in value.items()}
        if isinstance(value, SEQUENCES):
            return [self._by_column(item, is_schema) for item in value]
        if not isinstance(value, str):
            return value
        if self._holds[key] is Holds.NAME and not is_schema:
            return redact_name(value, self._hasher)
        if key in ("name", "field"):
            return self._columns[value]
        # A transformation is described by its expression.
        is_sql = not is_schema and value.count("'") > 1
        return self._texts[Holds.SQL if is_sql else Holds.PROSE][value]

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
                return self.fields(value, {held: self._arguments(value[held], label)})
        return {
            self._columns[key]: _blanked(item)
            if is_secret_name(key)
            else self._arguments(item, key)
            for key, item in value.items()
        }

    def _text(self, holds: Holds | None, text: str) -> str:
        match holds:
            case None | Holds.NAME if TIMESTAMP.fullmatch(text):
                return text
            case Holds.NAME if UUID.fullmatch(text):
                return text
            case None if LOOKS_LIKE_SQL.match(text):
                return self._text(Holds.SQL, text)
            case Holds.COLUMN:
                return redact_column_or_path(text, self._hasher)
            case Holds.NAME:
                return redact_name(text, self._hasher)
            case Holds.SQL:
                return redact_text(redact_executed(text, None, self._hasher), self._hasher)
            case Holds.ERROR:
                return redact_error(text, self._hasher)
            # Airflow writes a dictionary as its `repr`. `"env": "prod"` is only a label.
            case Holds.ENVIRONMENT if text[:2] in ("{'", '{"', "[{"):
                return REMOVED
            case Holds.COMMAND:
                return redact_command(text)
        return redact_text(text, self._hasher)


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def _holds(key: str) -> Holds | None:
    if listed := LISTED.get(_plain(key)):
        return listed
    if is_secret_name(key):
        return Holds.SECRET
    return Holds.ARGUMENTS if is_personal_name(key) else None


def _flagged(items: Any) -> Iterator[tuple[bool, Any]]:
    """Pair each item with whether it follows a flag such as `--token`, or a secret header."""
    flags = (isinstance(i, str) and "-" in i and (i == "-p" or is_secret_name(i)) for i in items)
    return zip([False, *flags], items, strict=False)


def _may_hold_values(facet: dict[str, Any]) -> bool:
    """Test a facet quickly, since these are large and most hold nothing but names."""
    try:
        text = msgspec.json.encode(facet).decode()
    except UnicodeError:
        return True
    is_suspect = "=" in text or "##" in text or HAS_PROSE.search(text)
    return bool(is_suspect) or without_tokens(text) != text or may_hold_personal_value(text)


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
