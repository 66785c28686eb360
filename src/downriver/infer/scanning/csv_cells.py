"""Turns the rows of a CSV file into typed columns, with the values that a clean file has."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

from downriver.infer import names
from downriver.infer.columns import NUMBER, TIME
from downriver.infer.scanning.base import RawColumn
from downriver.infer.scanning.encoding import objects
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.redaction.personal import word_set
from downriver.sources.tabular.locale import (
    NO_NUMBER,
    NULLS,
    SPREADSHEET_DAYS,
    WHOLE,
    Locale,
    number_readings,
    shown_decimal_mark,
)

Cells = Sequence[str]

MOSTLY = 0.9
MAX_SAMPLE_CELLS = 2_000
MIN_ROWS_FOR_TOTALS = 5
LIKE_A_DATE = re.compile(
    r"(?:\d{4}([/.-])\d\d?\1\d\d?|\d\d?([/.-])\d\d?\2(?:\d{4}|\d\d)"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})(?![^ T,])"
)
NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#{3,}|[+-]?(?:inf|infinity)", re.IGNORECASE)
CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
WITH_A_UNIT = re.compile(r"[+-]?\d[\d.,']*(?:\s?(%)|\s([^\W\d]{1,5}))")
TIME_WORDS = frozenset({"date", "day", "time", "timestamp", "at", "on"})
TOTAL = re.compile(r"(?:grand )?(?:total[e]?|sum|summe|gesamt|totaal):?\Z", re.IGNORECASE)
UNITS = word_set(
    """$ € £ ¥ ₹ % ‰ # aud cad chf cny eur gbp inr jpy usd mg g kg t lb lbs oz mm cm m km ft mi m2
    m² m3 m³ ml l ms s sec min h hours days years °c °f k v w kw kwh mwh hz pa kpa bar kb mb gb
    bytes pcs units"""
)


def typed_columns(
    label: str, header: Cells, rows: Sequence[Cells], delimiter: str
) -> tuple[list[RawColumn], list[Problem]]:
    """Type and clean each column. One that is ambiguous stays text, with a notice that says why."""
    by_name = {name: [row[place] for row in rows] for place, name in enumerate(header)}

    def cells_of(name: str | None) -> Iterator[str]:
        cells = by_name[name] if name else (c for row in rows[:MAX_SAMPLE_CELLS] for c in row)
        return map(_without_currency, set(cells))

    locale, columns, notices = Locale(cells_of, delimiter), [], []
    for name, cells in by_name.items():
        try:
            type_name, clean = _clean(name, sorted(set(cells) - NULLS), locale)
        except InputError as error:
            type_name, clean = "VARCHAR", {}
            notices.append(Problem(f"{label}: {name}", f"read as text: {error}"))
        values = objects(None if cell in NULLS else clean.get(cell, cell) for cell in cells)
        columns.append(RawColumn(name, type_name, values))
    return columns, notices


def summary_rows(rows: Sequence[Cells], *, has_header: bool) -> dict[int, str]:
    """Find a spreadsheet's rows of units and of totals, by index. A row in doubt is data."""
    if len(rows) < MIN_ROWS_FOR_TOTALS:
        return {}
    body = enumerate(zip(*rows[1:-1][:MAX_SAMPLE_CELLS], strict=True))
    numeric = {place for place, cells in body if sum(map(is_number, cells)) >= MOSTLY * len(cells)}
    found = {0: "a row of units"} if has_header and _is_of_units(rows[0], numeric) else {}
    return found | ({len(rows) - 1: "a row of totals"} if _is_of_totals(rows, numeric) else {})


def is_absent(cell: str) -> bool:
    """Say whether a cell stands for no value, in a column of numbers or dates."""
    return cell in NULLS or cell.lower() in NO_NUMBER or bool(NO_VALUE.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(LIKE_A_DATE.match(cell) or TIME.fullmatch(cell.lower()))


def is_number(cell: str) -> bool:
    return bool(WHOLE.fullmatch(cell) or number_readings(_without_currency(cell)))


def is_id(cell: str) -> bool:
    """Say whether a cell may be a key to sample by. Amounts and times vary in their format."""
    return bool(cell) and not (shown_decimal_mark(cell) or LIKE_A_DATE.match(cell))


def _without_currency(cell: str) -> str:
    return CURRENCY.sub("", cell, count=1)


def _clean(name: str, distinct: Cells, locale: Locale) -> tuple[str, dict[str, str]]:
    """Return a column's type, and the plain form of each cell that has another."""
    absent = {cell: "" for cell in distinct if is_absent(cell)}
    present = [cell for cell in distinct if cell not in absent]
    if dates := _nearly_all(is_date, present):
        return "TIMESTAMP", absent | _plain_times(name, dates, locale)
    if numbers := _nearly_all(is_number, present):
        if names.words(name)[-1] in TIME_WORDS and all(map(_is_day_number, numbers)):
            raise InputError("these look like a spreadsheet's numbers for days; save them as dates")
        if all(cell.lstrip("+-").isdigit() for cell in numbers):
            return "BIGINT", absent
        if all(map(NUMBER.fullmatch, numbers)) and locale.decimal_mark(name) == ".":
            return "DOUBLE", absent
        plain = {cell: f"{locale.number(_without_currency(cell), name):.15g}" for cell in numbers}
        return "DOUBLE", absent | plain
    units = {m and (m[1] or m[2]) for m in map(WITH_A_UNIT.fullmatch, present[:MAX_SAMPLE_CELLS])}
    if len(units) == 1 and None not in units and len(present) > 1:
        raise InputError("each number has its unit beside it; save them without")
    return "VARCHAR", {}


def _nearly_all(is_like: Callable[[str], bool], cells: Cells) -> Cells:
    """Select the cells of one kind, if nearly all are. The few others stay as they are."""
    alike = list(filter(is_like, cells)) if cells and is_like(cells[len(cells) // 2]) else []
    return alike if len(alike) >= MOSTLY * len(cells) else []


def _plain_times(name: str, cells: Cells, locale: Locale) -> dict[str, str]:
    plain, failures = {}, []
    for cell in (cell for cell in cells if not TIME.fullmatch(cell.lower())):
        try:
            time = f"{locale.time(cell, name):%Y-%m-%d %H:%M:%S.%f}"
            plain[cell] = time.removesuffix(".000000").removesuffix(" 00:00:00")
        except InputError as error:
            failures.append(error)
    are_many = len(failures) > (1 - MOSTLY) * len(cells)
    if failures and (are_many or locale.is_day_first(name) is None):
        raise failures[0]
    return plain


def _is_day_number(cell: str) -> bool:
    day = re.split("[.,]", cell)[0]
    return day.isdecimal() and SPREADSHEET_DAYS[0] <= float(day) < SPREADSHEET_DAYS[1]


def _is_of_units(row: Cells, numeric: set[int]) -> bool:
    """Say whether a row has known units above numbers, and nothing else."""
    filled = {place: cell for place, cell in enumerate(row) if not is_absent(cell)}
    units = (unit for cell in filled.values() for unit in cell.strip("[]()").lower().split("/"))
    return bool(filled) and filled.keys() <= numeric and UNITS.issuperset(units)


def _is_of_totals(rows: Sequence[Cells], numeric: set[int]) -> bool:
    """Say whether the last row is of totals. A firm may be called Total, so a label is not all."""
    *above, last = rows
    label, *rest = [cell for cell in last if cell] or [""]
    if not TOTAL.match(label):
        return False
    is_bare = all(map(is_number, rest)) and last.index(label) in numeric
    return is_bare or any(_adds_up([row[p] for row in above], last[p]) for p in numeric)


def _adds_up(cells: Cells, total: str) -> bool:
    *parts, whole = (number_readings(_without_currency(cell)) for cell in (*cells, total))
    return any(
        number and math.isclose(sum(part.get(mark, 0) for part in parts), number, rel_tol=1e-4)
        for mark, number in whole.items()
    )
