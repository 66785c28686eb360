"""Derive columns from parts of values: a report may be keyed by a month, or by a first name."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from downriver.infer.tables import (
    NULL,
    SECONDS_A_DAY,
    Column,
    Floats,
    Ints,
    Keys,
    Kind,
    Texts,
    as_times,
    text_keys,
)

MAX_TEXTS_TO_SPLIT = 5_000
COMMON_DAYS = range(-36_525, 54_787)
"""From 1870 to 2120, counted from 1970."""
SEPARATOR = re.compile(r"\s*[,;:|/]\s*|\s+-\s+|\s+")
Part = tuple[Kind, Callable[[Floats], Floats]]

YEAR = "extract(year FROM {})"


def _floor(unit: str, seconds: Floats) -> Floats:
    return as_times(seconds).astype(f"datetime64[{unit}]").astype("datetime64[s]").astype(float)


def _floor_to(step: int, seconds: Floats) -> Floats:
    return np.floor(np.floor(seconds) / step) * step


def _months(seconds: Floats) -> Floats:
    return as_times(seconds).astype("datetime64[M]").astype(np.float64)


def _year(seconds: Floats) -> Floats:
    return np.floor(_months(seconds) / 12) + 1970


def _month(seconds: Floats) -> Floats:
    return _months(seconds) % 12 + 1


def _date_number(seconds: Floats) -> Floats:
    return _year(seconds) * 10_000 + _month(seconds) * 100 + _day(seconds)


def _day(seconds: Floats) -> Floats:
    return (seconds - _floor("M", seconds)) // SECONDS_A_DAY + 1


def _weekday(seconds: Floats) -> Floats:
    """Number the days from 0 for Monday. 1970 began on a Thursday."""
    return (seconds // SECONDS_A_DAY + 3) % 7


def _week_start(seconds: Floats) -> Floats:
    return _floor_to(SECONDS_A_DAY, seconds) - _weekday(seconds) * SECONDS_A_DAY


PERIODS: dict[str, Part] = {
    "CAST({} AS DATE)": (Kind.TIME, partial(_floor_to, SECONDS_A_DAY)),
    "date_trunc('month', {})": (Kind.TIME, partial(_floor, "M")),
    YEAR: (Kind.NUMBER, _year),
    "CAST(strftime({}, '%Y%m%d') AS INTEGER)": (Kind.NUMBER, _date_number),
    "strftime({}, '%Y-%m')": (Kind.TEXT, _months),
}
"""Those by which a report's rows may be found."""
CLOCK_PARTS: dict[str, Part] = {
    "date_trunc('hour', {})": (Kind.TIME, partial(_floor_to, 3600)),
    "date_trunc('second', {})": (Kind.TIME, np.floor),
    "extract(hour FROM {})": (Kind.NUMBER, lambda s: s % SECONDS_A_DAY // 3600),
}
"""Those that change within a day."""
CALENDAR_PARTS: dict[str, Part] = PERIODS | {
    "date_trunc('year', {})": (Kind.TIME, partial(_floor, "Y")),
    "date_trunc('quarter', {})": (Kind.TIME, partial(_floor, "3M")),
    "date_trunc('week', {})": (Kind.TIME, _week_start),
    "CAST(strftime({}, '%Y%m') AS INTEGER)": (Kind.NUMBER, lambda s: _year(s) * 100 + _month(s)),
    "extract(quarter FROM {})": (Kind.NUMBER, lambda s: (_month(s) + 2) // 3),
    "extract(month FROM {})": (Kind.NUMBER, _month),
    "extract(day FROM {})": (Kind.NUMBER, _day),
    "extract(isodow FROM {})": (Kind.NUMBER, lambda s: _weekday(s) + 1),
    "extract(dow FROM {})": (Kind.NUMBER, lambda s: (_weekday(s) + 1) % 7),
}
TIME_PARTS = CALENDAR_PARTS | CLOCK_PARTS


def possible_parts(column: Column) -> list[str]:
    """List the parts of a time that could give the column's values."""
    parts = [template for template, (kind, _) in TIME_PARTS.items() if kind is column.kind]
    if column.kind is Kind.TEXT:
        return parts if column.width == len("2026-01") else []
    if column.kind is Kind.TIME:
        return parts if column.span[0] % 1 == 0 else []
    low, high = column.span
    reaches = {part: _reach(part) for part in parts if column.is_whole}
    return [part for part, (least, most) in reaches.items() if least <= low and high <= most]


@cache
def _reach(template: str) -> tuple[float, float]:
    """Give a part's least and greatest values over two centuries."""
    values = _computed(template, np.linspace(-70, 130, 5_003) * 365.25 * SECONDS_A_DAY)
    return values.min(), values.max()


def part_of_times(template: str, seconds: Floats) -> Floats:
    """Compute the keys of a part of some times, as floats. NaN stays."""
    is_null = np.isnan(seconds)
    seconds = np.where(is_null, 0, seconds)
    days = np.floor(np.floor(seconds) / SECONDS_A_DAY)
    is_common = COMMON_DAYS.start <= days.min(initial=0) and days.max(initial=0) < COMMON_DAYS.stop
    if is_common and template in CALENDAR_PARTS:
        keys = _calendar(template).take(days.astype(np.int64) - COMMON_DAYS.start)
    else:
        keys = _computed(template, seconds)
    return np.where(is_null, np.nan, keys)


@cache
def _calendar(template: str) -> Floats:
    """Tabulate a part for each day: a lookup is several times as fast as NumPy's calendar."""
    days = np.arange(COMMON_DAYS.start, COMMON_DAYS.stop, dtype=np.float64)
    return _computed(template, days * SECONDS_A_DAY)


def _computed(template: str, seconds: Floats) -> Floats:
    kind, part = TIME_PARTS[template]
    values = part(seconds)
    if kind is Kind.TEXT:
        months, places = np.unique(values, return_inverse=True)
        texts = np.datetime_as_string(months.astype("datetime64[M]")).tolist()
        values = text_keys(texts)[1].view(np.float64)[places].reshape(seconds.shape)
    return values


def _period(column: Column, template: str) -> Column:
    of_values, days = pd.factorize(_floor_to(SECONDS_A_DAY, column.values))
    keys, of_days = np.unique(part_of_times(template, days).view(np.uint64), return_inverse=True)
    places = of_days[of_values]
    kind, texts = TIME_PARTS[template][0], None
    if kind is Kind.TEXT:
        some = np.zeros(len(keys))
        some[places] = column.values
        texts = Texts.of(np.datetime_as_string(as_times(some), unit="M").tolist())
    return _part(column, kind, places, keys, texts)


def _part(column: Column, kind: Kind, places: Ints, keys: Keys, texts: Texts | None) -> Column:
    codes = np.append(places, -1).astype(column.codes.dtype)[column.codes]
    keys = np.append(keys, NULL)
    return replace(column, kind=kind, codes=codes, keys=keys, texts=texts, whole=column)


def periods(column: Column) -> list[Column]:
    if column.kind is not Kind.TIME:
        return []
    templates = [template for template in PERIODS if not (column.is_date and "DATE" in template)]
    parts = (_period(column, template) for template in templates)
    return [part for part in parts if part.distinct > 1]


def first_words(column: Column) -> list[Column]:
    """Derive what stands before the first separator, if every text has one."""
    if column.kind is not Kind.TEXT or not column.texts or column.distinct > MAX_TEXTS_TO_SPLIT:
        return []
    words = []
    for text in column.texts.at(np.arange(column.distinct)):
        pieces = SEPARATOR.split(text.lower(), maxsplit=1)
        if len(pieces) == 1 or not pieces[0]:
            return []
        words.append(pieces[0])
    distinct, places = np.unique(words, return_inverse=True)
    keys = text_keys(distinct.tolist())[1]
    return [_part(column, Kind.TEXT, places, keys, None)] if words else []
