"""Parses numbers and times in any locale, and declines where a file leaves one ambiguous."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from downriver.model.errors import InputError
from downriver.model.times import EPOCH, in_utc

NULLS = {"", r"\N", r"\\N", "NULL", "null", "None", "NaN", "nan", "NaT", "<NA>", "#N/A"}
# A schema or a region may well be called NA, but no number is.
NO_NUMBER = {"na", "n/a", "-"}
MAX_EVIDENCE_LENGTH = 60

WHOLE = re.compile(r"[0-9]{1,30}")
SPACERS = " '\u2019\u00a0\u202f\u2009"
OTHER_MARK = {".": ",", ",": "."}
NUMBER_FORMATS = {
    mark: re.compile(
        rf"[+-]?(?:\d*(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{2,3}})*[{other}{SPACERS}]\d{{3}}(?:[{mark}]\d*)?)",
        re.ASCII,
    )
    for mark, other in OTHER_MARK.items()
}
TO_PLAIN = {mark: str.maketrans(mark, ".", other + SPACERS) for mark, other in OTHER_MARK.items()}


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


class Locale:
    """Settles what one cell leaves ambiguous by what its column, or else its file, shows.

    `cells` gives those of a column, or with None of the whole file. It is called only when needed.

    >>> german = Locale(lambda column: ["0,5", "31/01/2026"], delimiter=";")
    >>> german.number("1.234", "price"), german.time("01/02/2026", "day").month
    (1234.0, 2)
    """

    def __init__(self, cells: Callable[[str | None], Iterable[object]], delimiter: str) -> None:
        self._cells = cells
        # Spreadsheets turn to other delimiters where the comma is the decimal mark.
        self._usual_marks = {"."} if delimiter == "," else set()
        self._shown = cache(self._gather)

    def number(self, text: str, column: str, *, whole: bool = False) -> float:
        """Parse a number. If it is known to be `whole`, `1.234` and `1,234` are both 1234."""
        if WHOLE.fullmatch(text):
            return float(text)
        readings = number_readings(text)
        if not readings:
            raise InputError("not a number")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if whole and not self._shown(shown_decimal_mark, column):
            return max(readings.values(), key=abs)
        if mark := self.decimal_mark(column):
            return readings[mark]
        raise InputError(
            "cannot tell a decimal mark from a thousands separator; save it without separators"
        )

    def time(self, text: str, column: str) -> datetime:
        return parse_timestamp(text, lambda: self.is_day_first(column))

    def decimal_mark(self, column: str) -> str | None:
        marks = self._shown(shown_decimal_mark, column) or self._shown(shown_decimal_mark, None)
        marks = marks or self._usual_marks
        return min(marks) if len(marks) == 1 else None

    def is_day_first(self, column: str) -> bool | None:
        votes = self._shown(_shown_day_first, column) or self._shown(_shown_day_first, None)
        return min(votes) if len(votes) == 1 else None

    def _gather(self, shown: Callable[[str], Any], column: str | None) -> set[Any]:
        texts = (cell for cell in self._cells(column) if isinstance(cell, str))
        return {shown(text.strip()) for text in texts if len(text) <= MAX_EVIDENCE_LENGTH} - {None}


def shown_decimal_mark(text: str) -> str | None:
    """Return the decimal mark, if the text is a number under only one of them."""
    readings = number_readings(text)
    return next(iter(readings)) if len(readings) == 1 else None


def number_readings(text: str) -> dict[str, float]:
    """Read a text under each decimal mark that makes it a number."""
    readings = {}
    for mark, pattern in NUMBER_FORMATS.items():
        if pattern.fullmatch(text):
            with suppress(ValueError):
                readings[mark] = float(text.translate(TO_PLAIN[mark]))
    return {mark: number for mark, number in readings.items() if math.isfinite(number)}


def parse_timestamp(text: str, day_first: Callable[[], bool | None]) -> datetime:
    """Parse a time into UTC. `day_first` is asked only for a date like 01/02/2026."""
    try:
        if NUMBER.fullmatch(text) and (moment := _from_number(text)):
            return moment
        if region := REGION.search(text):
            moment = _from_text(text[: region.start()], day_first)
            return in_utc(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(region[1])))
        return in_utc(_from_text(text, day_first))
    except (ValueError, ArithmeticError, OSError, ZoneInfoNotFoundError):
        raise InputError(f"not a date and time; {ADVICE}") from None


def _shown_day_first(text: str) -> bool | None:
    """Say whether the day comes before the month, if the text is a date that shows it."""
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
    is_day_first = _shown_day_first(text)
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
