"""The cells of a CSV column, respelled as those of a clean file."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from downriver.infer import names
from downriver.infer.columns import NUMBER, TIME
from downriver.model.errors import InputError
from downriver.sources.tabular.rows import (
    NO_NUMBER,
    NULLS,
    SPREADSHEET_DAYS,
    parse_number,
    parse_timestamp,
    shown_day_first,
    shown_decimal_mark,
)

MOSTLY = 0.9
CELLS_TO_JUDGE_BY = 2_000
LIKE_A_DATE = re.compile(
    r"(?:\d{4}([/.-])\d\d?\1\d\d?|\d\d?([/.-])\d\d?\2(?:\d{4}|\d\d)"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})(?![^ T,])"
)
NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#{3,}|[+-]?(?:inf|infinity)", re.IGNORECASE)
CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
WITH_A_UNIT = re.compile(r"[+-]?\d[\d.,']*(?:\s?(%)|\s([^\W\d]{1,5}))")
TIME_WORDS = frozenset({"date", "day", "time", "timestamp", "at", "on"})
Cells = Sequence[str]
T = TypeVar("T")


class Habits(NamedTuple):
    """What a file shows of how it spells, for a column that does not show it."""

    decimal_mark: str | None
    day_first: bool | None

    @classmethod
    def of(cls, rows: Sequence[Cells], delimiter: str) -> "Habits":
        cells = [cell for row in rows[:CELLS_TO_JUDGE_BY] for cell in row]
        mark = _decimal_mark(cells) or ("." if delimiter == "," else None)
        return cls(mark, _unanimous(shown_day_first, cells))


def cleaned(name: str, cells: Cells, habits: Habits) -> tuple[str, dict[str, str]]:
    """The column's type, and the plain spelling of each cell. Raises where it is ambiguous."""
    distinct = sorted(set(cells) - NULLS)
    absent = {cell: "" for cell in distinct if is_absent(cell)}
    spelled = [cell for cell in distinct if cell not in absent]
    if dates := _nearly_all(is_date, spelled):
        return "TIMESTAMP", absent | _plain_times(dates, habits)
    if numbers := _nearly_all(is_number, spelled):
        _refuse_day_numbers(name, numbers)
        is_whole = all(cell.lstrip("+-").isdigit() for cell in numbers)
        if is_whole:
            return "BIGINT", absent
        return "DOUBLE", absent | _plain_numbers(numbers, habits)
    _refuse_units(spelled)
    return "VARCHAR", {}


def is_absent(cell: str) -> bool:
    """From a column of numbers or dates."""
    return cell in NULLS or cell.lower() in NO_NUMBER or bool(NO_VALUE.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(LIKE_A_DATE.match(cell) or TIME.fullmatch(cell.lower()))


def is_number(cell: str) -> bool:
    with suppress(InputError):
        parse_number(CURRENCY.sub("", cell, count=1), lambda: ".")
        return True
    return False


def is_id(cell: str) -> bool:
    """Amounts and times are spelled differently elsewhere, so they are no keys to sample by."""
    return bool(cell) and not (shown_decimal_mark(cell) or LIKE_A_DATE.match(cell))


def _nearly_all(is_like: Callable[[str], bool], cells: Cells) -> Cells:
    """Those that are, or else none. A few stray cells stay as they are."""
    alike = list(filter(is_like, cells)) if cells and is_like(cells[len(cells) // 2]) else []
    return alike if len(alike) >= MOSTLY * len(cells) else []


def _plain_times(cells: Cells, habits: Habits) -> dict[str, str]:
    own = _unanimous(shown_day_first, cells)
    day_first = habits.day_first if own is None else own
    plain, failures = {}, []
    for cell in (cell for cell in cells if not TIME.fullmatch(cell.lower())):
        try:
            time = f"{parse_timestamp(cell, lambda: day_first):%Y-%m-%d %H:%M:%S.%f}"
            plain[cell] = time.removesuffix(".000000").removesuffix(" 00:00:00")
        except InputError as error:
            failures.append(error)
    if failures and (day_first is None or len(failures) > (1 - MOSTLY) * len(cells)):
        raise failures[0]
    return plain


def _plain_numbers(cells: Cells, habits: Habits) -> dict[str, str]:
    bare = [CURRENCY.sub("", cell, count=1) for cell in cells]
    mark = _decimal_mark(bare) or habits.decimal_mark
    if mark == "." and all(map(NUMBER.fullmatch, cells)):
        return {}
    numbers = (parse_number(cell, lambda: mark) for cell in bare)
    return {cell: f"{number:.15g}" for cell, number in zip(cells, numbers, strict=True)}


def _refuse_day_numbers(name: str, cells: Cells) -> None:
    first, last = SPREADSHEET_DAYS
    days = (re.split("[.,]", cell)[0] for cell in cells)
    is_named_so = names.words(name)[-1] in TIME_WORDS
    if is_named_so and all(day.isdecimal() and first <= int(day) < last for day in days):
        raise InputError("these look like a spreadsheet's numbers for days; save them as dates")


def _refuse_units(cells: Cells) -> None:
    matches = map(WITH_A_UNIT.fullmatch, cells[:CELLS_TO_JUDGE_BY])
    units = {match and (match[1] or match[2]) for match in matches}
    if len(units) == 1 and None not in units and len(cells) > 1:
        raise InputError("each number has its unit beside it; save them without")


def _decimal_mark(cells: Cells) -> str | None:
    return _unanimous(shown_decimal_mark, cells[:CELLS_TO_JUDGE_BY])


def _unanimous(shown: Callable[[str], T | None], cells: Cells) -> T | None:
    votes = set(map(shown, set(cells))) - {None}
    return votes.pop() if len(votes) == 1 else None
