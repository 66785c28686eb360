"""One row, whose cells read the same whichever format and spelling they came in."""

import ast
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from downriver.model.errors import InputError
from downriver.model.times import EPOCH, in_utc
from downriver.sources.json_values import decode_json

# MERGED sources.tabular.numbers
# Numbers with either decimal mark, and with or without thousands separators.

NO_FRACTION = ""
"""In place of a decimal mark: the number is whole, so any mark separates thousands."""

WHOLE = re.compile(r"[0-9]{1,30}")
SPACERS = " '\u2019\u00a0\u202f\u2009"
OTHER_MARK = {".": ",", ",": "."}
SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:\d*(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{2,3}})*[{other}{SPACERS}]\d{{3}}(?:[{mark}]\d*)?)",
        re.ASCII,
    )
    for mark, other in OTHER_MARK.items()
}
TO_PLAIN = {mark: str.maketrans(mark, ".", other + SPACERS) for mark, other in OTHER_MARK.items()}


def parse_number(text: str, decimal_mark: Callable[[], str | None]) -> float:
    """`decimal_mark` is asked only where the text can be read both ways.

    >>> parse_number("1.234,5", lambda: None), parse_number("1.234", lambda: ",")
    (1234.5, 1234.0)
    """
    if WHOLE.fullmatch(text):
        return float(text)
    readings = _readings(text)
    if not readings:
        raise InputError("not a number")
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    mark = decimal_mark()
    if mark is None:
        raise InputError(
            "cannot tell a decimal mark from a thousands separator; save it without separators"
        )
    return max(readings.values(), key=abs) if mark == NO_FRACTION else readings[mark]


def shown_decimal_mark(text: str) -> str | None:
    """The decimal mark, if the text is a number under only one."""
    readings = _readings(text)
    return next(iter(readings)) if len(readings) == 1 else None


def _readings(text: str) -> dict[str, float]:
    readings = {}
    for mark, spelling in SPELLINGS.items():
        if spelling.fullmatch(text):
            try:
                readings[mark] = float(text.translate(TO_PLAIN[mark]))
            except ValueError:
                continue
    return {mark: number for mark, number in readings.items() if math.isfinite(number)}


# MERGED sources.tabular.timestamps
# Timestamps as consoles, command lines, unloads and spreadsheets spell them.

ADVICE = "save times like 2026-01-31 02:00:00 +0000"
NUMBER = re.compile(r"\d{1,20}(?:[.,]\d{1,20})?(?:[eE]\+?\d\d?)?", re.ASCII)
ROUNDED_BY_SPREADSHEET = re.compile(r"\d[.,]\d{1,5}E\+\d+")
YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?![\d.])", re.ASCII)
UTC_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-]\d)")
REGION = re.compile(r"[ \[]([A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2})\]?\Z")

# From 1990 to 2100, which no two units share.
EPOCH_SECONDS = (631_152_000, 4_102_444_800)
SPREADSHEET_DAYS = (32_874, 73_051)
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)

# CST, IST and BST each name several zones.
ZONE_HOURS = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "EST": -5, "EDT": -4}
ZONE_HOURS |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}

# dateutil fills what a text lacks from a default, so two defaults show whether anything did.
UNLIKE_DEFAULTS = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02"))


def parse_timestamp(text: str, day_first: Callable[[], bool | None]) -> datetime:
    """In UTC. `day_first` is asked only for a date like 01/02/2026.

    >>> parse_timestamp("31/01/2026 02:00 -0800", lambda: None).isoformat()
    '2026-01-31T10:00:00+00:00'
    """
    try:
        if NUMBER.fullmatch(text) and (moment := _from_number(text)):
            return moment
        if region := REGION.search(text):
            moment = _from_text(text[: region.start()], day_first)
            return in_utc(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(region[1])))
        return in_utc(_from_text(text, day_first))
    except (ValueError, ArithmeticError, OSError, ZoneInfoNotFoundError):
        raise InputError(f"not a date and time; {ADVICE}") from None


def shown_day_first(text: str) -> bool | None:
    """Whether the day comes before the month, if the text is a date that shows it."""
    date = YEAR_LAST.match(text)
    if date is None:
        return None
    first_is_day, second_is_day = int(date[1]) > 12, int(date[3]) > 12
    return None if first_is_day == second_is_day else first_is_day


def _from_number(text: str) -> datetime | None:
    if ROUNDED_BY_SPREADSHEET.fullmatch(text):
        raise InputError(f"a spreadsheet has rounded the time away; {ADVICE}")
    number = Decimal(text.replace(",", "."))
    for per_second in (1, 10**3, 10**6, 10**9):
        if not number or EPOCH_SECONDS[0] <= number / per_second < EPOCH_SECONDS[1]:
            return EPOCH + timedelta(microseconds=int(number * 10**6 / per_second))
    if SPREADSHEET_DAYS[0] <= number < SPREADSHEET_DAYS[1]:
        return SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    return None


def _from_text(text: str, day_first: Callable[[], bool | None]) -> datetime:
    try:
        return datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        # dateutil reads GMT+1 the POSIX way, as an hour behind.
        plain = UTC_BEFORE_OFFSET.sub("", _year_first(text, day_first))
    one, other = (parser.parse(plain, default=d, tzinfos=_zone) for d in UNLIKE_DEFAULTS)
    if one != other:
        raise InputError(f"the date is missing or incomplete; {ADVICE}")
    return one


def _year_first(text: str, day_first: Callable[[], bool | None]) -> str:
    date = YEAR_LAST.match(text)
    if date is None:
        return text
    first, separator, second, year = date.groups()
    is_day_first = shown_day_first(text)
    if is_day_first is None:
        is_day_first = separator == "." or int(first) == int(second) or day_first()
    if is_day_first is None:
        raise InputError(f"cannot tell the day from the month; {ADVICE}")
    day, month = (first, second) if is_day_first else (second, first)
    if int(month) > 12:
        raise ValueError(month)
    return f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2}{text[date.end() :]}"


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is None:
        return None
    if name not in ZONE_HOURS:
        raise InputError(f"cannot tell which time zone {name} is; {ADVICE}")
    return timezone(timedelta(hours=ZONE_HOURS[name]))


# MERGED sources.tabular.conventions
# Settling what one cell leaves ambiguous by what the rest of its file shows.

LONGEST_EVIDENCE = 60

T = TypeVar("T")


class _Evidence(NamedTuple):
    day_first: set[bool]
    decimal_marks: defaultdict[str, set[str]]


class Conventions:
    """Reads the file a second time, and only when a cell is ambiguous. None is "cannot tell"."""

    def __init__(
        self, cells: Callable[[], Iterable[tuple[str, object]]], usual_decimal_mark: str | None
    ) -> None:
        self._cells = cells
        self._usual_decimal_mark = usual_decimal_mark

    def day_first(self) -> bool | None:
        return _unanimous(self._evidence.day_first)

    def decimal_mark(self, column: str, *, whole: bool) -> str | None:
        if shown := self._evidence.decimal_marks[column]:
            return _unanimous(shown)
        return NO_FRACTION if whole else self._usual_decimal_mark

    @cached_property
    def _evidence(self) -> _Evidence:
        found = _Evidence(set(), defaultdict(set))
        for column, cell in self._cells():
            if not isinstance(cell, str) or len(cell) > LONGEST_EVIDENCE:
                continue
            if (day_first := shown_day_first(cell.strip())) is not None:
                found.day_first.add(day_first)
            elif mark := shown_decimal_mark(cell.strip()):
                found.decimal_marks[column].add(mark)
        return found


def _unanimous(votes: set[T]) -> T | None:
    return next(iter(votes)) if len(votes) == 1 else None


# MERGED sources.tabular.rows

Columns = frozenset[str]

NULLS = {"", r"\N", r"\\N", "NULL", "null", "None", "NaN", "nan", "NaT", "<NA>", "#N/A"}
# A schema or a region may well be called NA, but no number is.
NO_NUMBER = {"na", "n/a", "-"}
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", "falso"), False)
BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class Record(NamedTuple):
    where: str
    cells: Mapping[str, Any]


@lru_cache(maxsize=4_096)
def column_name(spelled: str) -> str:
    """`QUERY_ID`, `Query ID`, `query.id` and `queryId` are all `query_id`."""
    return BETWEEN_WORDS.sub("_", spelled).strip("_").lower()


def by_column(cells: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_name(str(key)): value for key, value in cells.items()}


@dataclass(frozen=True, slots=True)
class Row:
    """A missing or null cell reads as None. A malformed one raises `InputError`."""

    where: str
    cells: Mapping[str, Any]
    conventions: Conventions

    def text(self, column: str) -> str | None:
        text = self._spelled(column)
        return None if text in NULLS else text

    def required(self, column: str) -> str:
        """Text that is never null, so that the word NULL means itself."""
        if text := self._spelled(column):
            return text
        raise InputError(f"{column} is empty")

    def number(self, column: str) -> float | None:
        return self._number(column, whole=False)

    def count(self, column: str) -> float | None:
        """A number that is known to be whole, which settles what `1.234` and `1,234` are."""
        return self._number(column, whole=True)

    def time(self, column: str) -> datetime | None:
        """In UTC, which a time without a zone is taken to be."""
        if (text := self.text(column)) is None:
            return None
        with _blaming(column):
            return parse_timestamp(text, self.conventions.day_first)

    def flag(self, column: str) -> bool | None:
        if (text := self.text(column)) is None:
            return None
        if text.lower() not in TRUTHS:
            raise InputError(f"{column} is neither true nor false")
        return TRUTHS[text.lower()]

    def structure(self, column: str) -> Any:
        """An object or an array, given as such or as text. Any other text comes back as it is."""
        value = self.cells.get(column)
        if isinstance(value, dict | list):
            return value
        text = self.text(column)
        if text is None or not text.startswith(("{", "[")):
            return text
        with _blaming(column):
            return _decode(text)

    def record(self, column: str) -> "Row":
        """The fields of a struct: nested, as JSON text, or flattened into `column.field`."""
        nested = self.structure(column)
        if isinstance(nested, dict):
            # BigQuery's console wraps a struct in an object under its own name.
            inner = nested.get(column)
            fields = by_column(inner if isinstance(inner, dict) else nested)
        else:
            prefix = f"{column}_"
            fields = {k[len(prefix) :]: v for k, v in self.cells.items() if k.startswith(prefix)}
        return Row(self.where, fields, self.conventions)

    def _spelled(self, column: str) -> str:
        value = self.cells.get(column)
        if isinstance(value, str):
            return value.replace("\r\n", "\n").replace("\r", "\n").strip()
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return "" if value is None else str(value)

    def _number(self, column: str, *, whole: bool) -> float | None:
        if (text := self.text(column)) is None or text.lower() in NO_NUMBER:
            return None
        if isinstance(self.cells[column], float):
            return float(text)
        with _blaming(column):
            return parse_number(text, lambda: self.conventions.decimal_mark(column, whole=whole))


@contextmanager
def _blaming(column: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{column}: {error}") from None


def _decode(text: str) -> Any:
    try:
        return decode_json(text)
    except InputError:
        # pandas saves a struct as Python prints it.
        failures = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
        raise
