"""Works out the columns of a CSV file: their names, their types and their clean values.

Names are stored and rows are not, so a first row is data unless there is evidence that it is not.
"""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple, TextIO, cast

from downriver.infer import names
from downriver.infer.scanning.base import RawColumn, objects
from downriver.infer.tables import NUMBER, TIME
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.redaction import column_names, has_personal_value, without_secrets
from downriver.redaction.personal import word_set
from downriver.sources.files import HEAD_BYTES, InputFile
from downriver.sources.tabular import delimited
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

MAX_UNIT_LENGTH = 5
MIN_ROWS_FOR_A_PATTERN = 3
MIN_TEXTS_ABOVE_NUMBERS = 3
YEARS = range(1950, 2100)
CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")
MAX_CONTROL_SHARE = 0.02


class Evidence(Enum):
    """What one cell of the first row shows, beside the cells under it."""

    NONE = "it could be one more of the values under it"
    LABEL = "it is empty, or counts up as a pivot table's labels do"
    VALUE = "it is like a value"
    PLAINER = "it is written more plainly than every value"
    WORD = "it is a word that columns are often named by"
    TEXT = "it is some text above numbers or dates, as a stray value would be too"
    NAME = "it is a column's word above numbers or dates, or only a column would be called so"


class Header(NamedTuple):
    layout: delimited.Layout
    names: list[str]
    """As they are written, made unique. Made up, if the file has no header."""
    width: int
    """How many cells its rows have, with any empty ones at their ends."""
    above: list[list[str]]
    """The cells of each line before the first row: titles, and last the header."""
    is_missing: bool
    """Whether it has no header, or one in doubt. The first line is then a row like any other."""
    first_row: list[str]
    is_utf_8: bool

    @property
    def escape(self) -> str:
        """What stands before a quote in a cell. Raises for a layout that no engine reads."""
        if self.layout.quoting.get("quoting") == csv.QUOTE_NONE:
            raise InputError("it has backslashes in place of quotes")
        return str(self.layout.quoting.get("escapechar", '"'))

    @property
    def has_titles(self) -> bool:
        """Whether any line with text stands above the header."""
        lines = filter(any, self.above[: len(self.above) - (not self.is_missing)])
        return any(not delimited.DECLARED_DELIMITER.match(cells[0]) for cells in lines)


def find_header(file: InputFile) -> Header | None:
    """Find a file's layout and its columns' names. None if the file is empty."""
    if len(CONTROL.findall(file.head)) > MAX_CONTROL_SHARE * len(file.head):
        raise InputError("it is not text; save it as CSV")
    head = ""
    for line in file.lines():
        if len(head := head + line) >= HEAD_BYTES:
            break
    if (grid := delimited.find_grid(head)) is None:
        return None
    delimiter, lines, top, width = grid
    body = [row for row in lines[top + 1 :] if len(row) == width and any(row)]
    if body and _is_title(lines[top], body):
        top, body = lines.index(body[0], top + 1), body[1:]
    labels = _labels(lines[top], body)
    is_missing, cells = labels is None, delimited.without_empty_end(lines[top])
    if labels is None:
        # What seemed a title may be a row with few values.
        top = next(n for n, row in enumerate(lines) if n == top or len(row) == width)
        cells = labels = [""] * width
    layout = delimited.layout_of(head, delimiter, top + (not is_missing), cells)
    names = _unique(labels[: len(cells)])
    above = [delimited.split_line(s, delimiter) for s in head.split("\n")[: layout.header_line]]
    with file.text() as text:
        is_utf_8 = cast(TextIO, text).encoding.startswith("utf-8")
    return Header(layout, names, width, above, is_missing, lines[top], is_utf_8)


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
    numeric = {place for place, cells in body if sum(map(_is_number, cells)) >= MOSTLY * len(cells)}
    found = {0: "a row of units"} if has_header and _is_of_units(rows[0], numeric) else {}
    return found | ({len(rows) - 1: "a row of totals"} if _is_of_totals(rows, numeric) else {})


def is_id(cell: str) -> bool:
    """Say whether a cell may be a key to sample by. Amounts and times vary in their format."""
    return bool(cell) and not (shown_decimal_mark(cell) or LIKE_A_DATE.match(cell))


def _is_absent(cell: str) -> bool:
    """Say whether a cell stands for no value, in a column of numbers or dates."""
    return cell in NULLS or cell.lower() in NO_NUMBER or bool(NO_VALUE.fullmatch(cell))


def _is_date(cell: str) -> bool:
    return bool(LIKE_A_DATE.match(cell) or TIME.fullmatch(cell.lower()))


def _is_number(cell: str) -> bool:
    return bool(WHOLE.fullmatch(cell) or number_readings(_without_currency(cell)))


def _without_currency(cell: str) -> str:
    return CURRENCY.sub("", cell, count=1)


def _clean(name: str, distinct: Cells, locale: Locale) -> tuple[str, dict[str, str]]:
    """Return a column's type, and the plain form of each cell that has another."""
    absent = {cell: "" for cell in distinct if _is_absent(cell)}
    present = [cell for cell in distinct if cell not in absent]
    if dates := _nearly_all(_is_date, present):
        return "TIMESTAMP", absent | _plain_times(name, dates, locale)
    if numbers := _nearly_all(_is_number, present):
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
    filled = {place: cell for place, cell in enumerate(row) if not _is_absent(cell)}
    units = (unit for cell in filled.values() for unit in cell.strip("[]()").lower().split("/"))
    return bool(filled) and filled.keys() <= numeric and UNITS.issuperset(units)


def _is_of_totals(rows: Sequence[Cells], numeric: set[int]) -> bool:
    """Say whether the last row is of totals. A firm may be called Total, so a label is not all."""
    *above, last = rows
    label, *rest = [cell for cell in last if cell] or [""]
    if not TOTAL.match(label):
        return False
    is_bare = all(map(_is_number, rest)) and last.index(label) in numeric
    return is_bare or any(_adds_up([row[p] for row in above], last[p]) for p in numeric)


def _adds_up(cells: Cells, total: str) -> bool:
    *parts, whole = (number_readings(_without_currency(cell)) for cell in (*cells, total))
    return any(
        number and math.isclose(sum(part.get(mark, 0) for part in parts), number, rel_tol=1e-4)
        for mark, number in whole.items()
    )


def _labels(first: Cells, rows: Sequence[Cells]) -> list[str] | None:
    """Give the row's names, with a blank for any that may be a value. None if it may be data."""
    if any(has_personal_value(cell) or without_secrets(cell) != cell for cell in first):
        return None
    evidence = _evidence_in(first, rows[1:] if len(rows) > 1 and _are_units(rows) else rows)
    count = Counter(evidence)
    hints = count[Evidence.WORD] + count[Evidence.PLAINER]
    counted = len(evidence) - count[Evidence.LABEL]
    is_worded = count[Evidence.WORD] and 2 * hints > counted
    is_plainer = hints == counted and len(rows) >= MIN_ROWS_FOR_A_PATTERN
    is_outvoted = count[Evidence.NAME] + count[Evidence.TEXT] + hints <= 2 * count[Evidence.VALUE]
    is_named = count[Evidence.NAME] or is_worded or is_plainer or _are_enough_texts(first, evidence)
    names = ["" if s is Evidence.VALUE else cell for cell, s in zip(first, evidence, strict=True)]
    return names if is_named and not is_outvoted else None


def _are_enough_texts(first: Cells, evidence: Sequence[Evidence]) -> bool:
    """Say whether the texts above numbers, with other hints, outweigh the possible values."""
    paired = list(zip(first, evidence, strict=True))
    texts = len({cell for cell, kind in paired if kind is Evidence.TEXT})
    plainer = sum(cell.islower() for cell, kind in paired if kind is Evidence.PLAINER)
    hints = evidence.count(Evidence.WORD) + plainer
    is_most = texts + hints > max(evidence.count(Evidence.NONE), 1)
    return texts >= MIN_TEXTS_ABOVE_NUMBERS or bool(texts and is_most)


def _is_title(first: Cells, rows: Sequence[Cells]) -> bool:
    """Say whether the row after it has the better claim to be the header."""
    second, *rest = rows
    if second == first or all(map(column_names.is_header_word, first)):
        return False
    is_named = 2 * sum(map(column_names.is_header_word, second)) >= len(second)
    return is_named and Evidence.NAME in _evidence_in(second, rest) and bool(_labels(second, rest))


def _evidence_in(first: Cells, rows: Sequence[Cells]) -> list[Evidence]:
    # Files that were joined end to end repeat their header.
    columns = list(zip(*(row for row in rows if row != first), strict=True))
    columns += [()] * (len(first) - len(columns))
    evidence = [_evidence_of(top, column) for top, column in zip(first, columns, strict=False)]
    numbered = [place for place, top in enumerate(first) if top.isdecimal() and len(top) <= 4]
    labels = [int(first[place]) for place in numbered]
    if len(labels) > 1 and all(later == label + 1 for label, later in pairwise(labels)):
        for place, label in zip(numbered, labels, strict=True):
            are_years = label in YEARS and not any(map(_is_year, columns[place]))
            evidence[place] = Evidence.WORD if are_years and columns[place] else Evidence.LABEL
    return evidence


def _evidence_of(top: str, column: Cells) -> Evidence:
    values = [cell for cell in column if not _is_absent(cell)]
    if not top:
        return Evidence.LABEL
    if _is_typed(top) or _is_absent(top) or column_names.is_like_a_value(top) or top in values:
        return Evidence.VALUE
    typed = sum(map(_is_typed, values))
    if _is_worded(top) and sum(map(_is_worded, values)) <= (1 - MOSTLY) * len(values):
        is_typed = values and typed >= MOSTLY * len(values)
        is_name = (is_typed and column_names.is_only_a_name(top)) or column_names.is_key_name(top)
        return Evidence.NAME if is_name else Evidence.WORD
    if not column_names.may_be_a_name(top):
        return Evidence.NONE
    if values and typed == len(values):
        return Evidence.TEXT
    classes = set(map(_character_classes, values))
    is_unlike = all(own > _character_classes(top) for own in classes)
    return Evidence.PLAINER if is_unlike and values else Evidence.NONE


def _character_classes(cell: str) -> frozenset[str]:
    """Name the kinds of character in it that a plain name lacks."""
    kinds = {"digit": str.isdecimal, "capital": str.isupper, "at": "@".__eq__}
    return frozenset(kind for kind, is_of in kinds.items() if any(map(is_of, cell)))


def _is_typed(cell: str) -> bool:
    return _is_number(cell) or _is_date(cell)


def _is_worded(cell: str) -> bool:
    is_like_a_name = column_names.is_identifier(cell) or column_names.is_header_word(cell)
    return is_like_a_name and column_names.may_be_a_name(cell)


def _is_year(cell: str) -> bool:
    return cell.isdecimal() and len(cell) == 4 and int(cell) in YEARS


def _are_units(rows: Sequence[Cells]) -> bool:
    """Say whether the first row has only short words where the next has numbers."""
    above = [unit for unit, cell in zip(rows[0], rows[1], strict=True) if _is_number(cell)]
    return any(above) and not any(_is_number(u) or len(u) > MAX_UNIT_LENGTH for u in above)


def _unique(cells: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        name = cell or column_names.numbered(number)
        names.append(f"{name}_{number}" if name in names else name)
    return names
