"""Tells a parameter, which is stored in clear, from data, which is stored as a hash.

A parameter is a date, a threshold, or a short category or code. The value alone cannot show that:
`48213` is a threshold in `amount > ?`, and somebody's number in `customer_id = ?`. So each value is
judged with its *place*, which is SQL such as those, an argument such as `etl.clean(floor)`, or a
plain name. What is in doubt is data.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from downriver.redaction.hashing import HASH, Hasher
from downriver.redaction.personal import (
    CATEGORIES,
    has_personal_value,
    is_common_word,
    is_personal_name,
    names_a_person,
    parts_of,
    word_set,
)
from downriver.redaction.secrets import REMOVED, is_secret_name, without_secrets

Scalar = str | int | float | bool | None

MAX_PLAIN_LENGTH = 40
# Counted without the zeros at either end. A year or an error code has four; a postcode has five.
MAX_DIGITS_OF_A_CODE = 4
# Before the decimal point. Social security and phone numbers start at nine.
MAX_DIGITS_OF_A_THRESHOLD = 8


class Holds(IntEnum):
    """What a name says of its values. Of several names in a place, the highest counts."""

    NOTHING_KNOWN = 0
    TIMES = 1
    CATEGORIES = 2
    IDENTIFIERS = 3
    PERSONAL = 4


class Place(NamedTuple):
    holds: Holds
    is_bound: bool
    """The value is a limit, as in `amount > ?` or `min_salary`, so it picks out nobody."""
    is_quantity: bool
    """A number there is no match for a column: it is a bound, a factor or an argument."""
    is_anonymous: bool
    """It is passed to a routine by position, so nothing says what it is."""


_IDENTIFIERS = word_set("account acct guid hash id ids key nr num number ref uid userid uuid")
_FREE_TEXT = word_set("body city comment description message name note notes text title")
_THINGS = word_set(
    """app col column dag database dataset db event field file index job metric model nsp param
    pipeline rel schema step table task"""
)
_TIMES = word_set("at date day ds dt epoch ms since time timestamp ts until watermark")
_BOUNDS = word_set("after before cap cutoff floor limit max mean min offset since threshold top")
_SQL_WORDS = word_set(
    "all and any array as between call exec ilike in interval is like not null on or select"
)
_NAME = re.compile(r"(?<![\w$])[^\W\d][\w$]*+(?!\s*[.(])")
_RANGE = re.compile(r"(?<![<>=-])[<>](?![<>])|\bbetween\b", re.I)
_MATCH = re.compile(r"(?<![<>])=(?!>)|<>|\b(?:in|i?like|is)\b", re.I)
_ARITHMETIC = re.compile(r"[-+*/%]")

_DAY = r"(?:19|20)\d\d(?P<mark>[-/_.]?)(?:0[1-9]|1[0-2])(?P=mark)(?:[0-2]\d|3[01])"
_ZONE = r"(?:Z|UTC|[AP]M|[+-]\d\d:?\d{0,2})"
_CLOCK = rf"(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-6]\d(?:[.,]\d{{1,9}})?)?(?: ?{_ZONE})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY_AND_HOUR = rf"{_DAY}(?:[T _-]?(?:{_CLOCK}|(?:[01]\d|2[0-3])(?:[0-5]\d){{0,2}}Z?))?"
DATE_WITHIN = re.compile(rf"(?<!\d){_DAY_AND_HOUR}(?!\d)")
_DATE = re.compile(
    rf"{_DAY_AND_HOUR}|{_CLOCK}|(?:19|20)\d\d[-/]?(?:0[1-9]|1[0-2]|Q[1-4]|W[0-5]\d)"
    rf"|(?:[0-3]?\d[-/. ](?:[0-3]?\d|{_MONTH})[-/. ](?:19|20)?\d\d|{_MONTH} [0-3]?\d,? \d{{4}}"
    rf"|\d{{4}}-[01]?\d-[0-3]?\d)(?: {_CLOCK})?",
    re.I,
)
_NUMBER = re.compile(
    r"[-+]?(?P<whole>\d*)(?:\.(?P<fraction>\d*))?(?:e[-+]?\d{1,3})?(?<=[\d.])", re.I
)
_EPOCH = re.compile(r"(?:1\d|2[01])\d{8}(?:\d{3}){0,3}")
# These shape a result, and say nothing of any row.
_NOTATION = re.compile(
    r"\W{0,8}|_+"
    r"|(?i:(?:[-+]?\d{1,4}(?:\.\d{1,3})? ?(?:[a-z]{1,2}|(?:milli|micro)?sec(?:ond)?s?"
    r"|(?:min(?:ute)?|hour|day|week|mon(?:th)?|quarter|year)s?)(?: |\Z)){1,3})"
    r"|(?:%-?[A-Za-z]|(?i:yy|mon(?:th)?|mm|mi|dd|hh(?:12|24)?|ss|ff\d?|tz[hm]?)|[\WTZ])++"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Etc|Europe|Pacific|US)/[A-Za-z_/]+"
    r"|\$(?:\.[A-Za-z_]\w{0,30}|\[[\d*]\])+|(?i:utf-?(?:8|16)|latin-?1)"
)
_CODE = re.compile(
    r"[a-z]{1,12}(?:[_-][a-z]{1,12}){0,2}(?:[_-]\d{1,2})?|[A-Z]{1,12}(?:[_-][A-Z]{1,12}){0,2}"
    r"|[A-Za-z]{1,2}\d{1,2}|[a-z]{2}[_-][A-Z]{2}"
)
_LABEL = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,16}|[A-Z]{1,16}|\d{1,3})(?:[ _./&-]{1,3}|(?=[A-Z\d])|\Z)){1,4}"
)
_DATED_HASH = re.compile(rf"{HASH.pattern}(?: {DATE_WITHIN.pattern})?")


def is_plain(value: Scalar, place: str = "") -> bool:
    """Whether the value is plainly a parameter, in this place.

    >>> is_plain(48213, "amount > ?"), is_plain(48213, "customer_id = ?")
    (True, False)
    >>> is_plain("Shipped", "status"), is_plain("Ada", "x = ?"), is_plain("1985-03-04", "dob")
    (True, False, False)
    """
    return value is None or isinstance(value, bool) or is_plain_at(str(value), read_place(place))


def is_plain_at(text: str, place: Place) -> bool:
    return len(text) <= MAX_PLAIN_LENGTH and _is_plain_at(text, place)


def redact_parameter(value: Scalar, place: str, hasher: Hasher) -> Scalar:
    """Return a value as it may be stored: itself, a hash, or a mask if it is a secret."""
    if value is None or isinstance(value, bool):
        return value
    if any(map(is_secret_name, _NAME.findall(place)[-1:])):
        return REMOVED
    return value if is_plain(value, place) else hash_value(str(value), read_place(place), hasher)


def hash_value(text: str, place: Place, hasher: Hasher) -> str:
    """Hash a value that is not plain.

    The date in a path stays beside it, so that one which stops advancing is still noticed.
    """
    if text == REMOVED:
        return text
    if _DATED_HASH.fullmatch(text):
        return hasher.keyed(text)
    if hasher.hashes_all:
        return hasher.text(text)
    text = without_secrets(text)
    is_path = place.holds is not Holds.PERSONAL and " " not in text and "@" not in text
    if is_path and re.search("[A-Za-z]", text) and (date := DATE_WITHIN.search(text)):
        return f"{hasher.text(DATE_WITHIN.sub('', text))} {date[0]}"
    return hasher.text(text)


@lru_cache(maxsize=8_192)
def read_place(place: str) -> Place:
    names = [name for name in _NAME.findall(place) if name.lower() not in _SQL_WORDS]
    is_match = bool(_MATCH.search(place))
    is_limit = any(not _BOUNDS.isdisjoint(parts_of(name)) for name in names)
    is_bound = not is_match and (is_limit or bool(_RANGE.search(place)))
    is_argument = bool(names) and "?" not in place
    return Place(
        holds=max(map(_held_under, names), default=Holds.NOTHING_KNOWN),
        is_bound=is_bound,
        is_quantity=is_bound or (not is_match and (is_argument or bool(_ARITHMETIC.search(place)))),
        is_anonymous=not names and ("(" in place or place.upper().startswith("EXEC")),
    )


def _held_under(name: str) -> Holds:
    parts = parts_of(name) or ("",)
    last, before = parts[-1], parts[-2] if len(parts) > 1 else ""
    if is_personal_name(name) or is_secret_name(name):
        return Holds.PERSONAL
    if last in CATEGORIES or (last in ("code", "id", "name") and before in CATEGORIES):
        return Holds.CATEGORIES
    if last.endswith("name") and (before or last.removesuffix("name")) in _THINGS:
        return Holds.CATEGORIES
    if last in _FREE_TEXT or last.endswith("name") or names_a_person(name):
        return Holds.PERSONAL
    if not _TIMES.isdisjoint((last, before)):
        return Holds.TIMES
    is_identifier = last in _IDENTIFIERS or bool(before and last == "no")
    return Holds.IDENTIFIERS if is_identifier else Holds.NOTHING_KNOWN


@lru_cache(maxsize=16_384)
def _is_plain_at(text: str, place: Place) -> bool:
    if _DATE.fullmatch(text):
        if place.holds is Holds.PERSONAL:
            # A narrow range of birthdays picks somebody out as well as one does.
            return place.is_bound and text.endswith(("-01-01", "-12-31"))
        return place.is_bound or place.holds is not Holds.IDENTIFIERS or not text.isdecimal()
    if number := _NUMBER.fullmatch(text):
        return _is_plain_number(number["whole"], number["fraction"] or "", place)
    if not any(map(str.isalnum, text)):
        return len(text) <= 8
    if place.holds >= Holds.IDENTIFIERS or has_personal_value(text):
        return False
    word = text.strip("%")
    if _NOTATION.fullmatch(text) or _DATE.fullmatch(word) or is_common_word(word):
        return True
    if place.is_anonymous:
        return word.isupper() and word.isalpha() and len(word) <= 3
    return bool((_LABEL if place.holds is Holds.CATEGORIES else _CODE).fullmatch(word))


def _is_plain_number(whole: str, fraction: str, place: Place) -> bool:
    if len(whole) > 1 and whole[0] == "0":
        return len(whole) <= 3 and place.holds < Holds.IDENTIFIERS
    if place.holds >= Holds.IDENTIFIERS and not place.is_bound:
        return len(whole + fraction.rstrip("0")) <= 1
    if len((whole + fraction).strip("0")) <= MAX_DIGITS_OF_A_CODE:
        return True
    if place.holds is Holds.PERSONAL:
        return False
    if _EPOCH.fullmatch(whole):
        return place.is_bound or place.holds is Holds.TIMES
    return place.is_quantity and len(whole) <= MAX_DIGITS_OF_A_THRESHOLD
