"""Decides whether the first row of a CSV file names its columns.

Names are stored and rows are not, so a first row is data unless there is evidence that it is not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from downriver.infer.scanning.csv_cells import MOSTLY, Cells, is_absent, is_date, is_number
from downriver.model.errors import InputError
from downriver.redaction import has_personal_value, without_secrets
from downriver.redaction.column_names import (
    is_header_word,
    is_identifier,
    is_key_name,
    is_like_a_value,
    is_only_a_name,
    may_be_a_name,
    numbered,
)
from downriver.sources.files import HEAD_BYTES, InputFile
from downriver.sources.tabular.delimited import (
    DECLARED_DELIMITER,
    Layout,
    find_grid,
    layout_of,
    split_line,
    without_empty_end,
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
    layout: Layout
    names: list[str]
    """As they are written, made unique. Made up, if the file has no header."""
    width: int
    """How many cells its rows have, with any empty ones at their ends."""
    above: list[list[str]]
    """The cells of each line before the first row: titles, and last the header."""
    is_missing: bool
    """Whether it has no header, or one in doubt. The first line is then a row like any other."""
    first_row: list[str]

    @property
    def has_titles(self) -> bool:
        """Whether any line with text stands above the header."""
        lines = filter(any, self.above[: len(self.above) - (not self.is_missing)])
        return any(not DECLARED_DELIMITER.match(cells[0]) for cells in lines)


def find_header(file: InputFile) -> Header | None:
    """Find a file's layout and its columns' names. None if the file is empty."""
    if len(CONTROL.findall(file.head)) > MAX_CONTROL_SHARE * len(file.head):
        raise InputError("it is not text; save it as CSV")
    head = ""
    for line in file.lines():
        if len(head := head + line) >= HEAD_BYTES:
            break
    if (grid := find_grid(head)) is None:
        return None
    delimiter, lines, top, width = grid
    body = [row for row in lines[top + 1 :] if len(row) == width and any(row)]
    if body and _is_title(lines[top], body):
        top, body = lines.index(body[0], top + 1), body[1:]
    labels = _labels(lines[top], body)
    is_missing, cells = labels is None, without_empty_end(lines[top])
    if labels is None:
        # What seemed a title may be a row with few values.
        top = next(n for n, row in enumerate(lines) if n == top or len(row) == width)
        cells = labels = [""] * width
    layout = layout_of(head, delimiter, top + (not is_missing), cells)
    names = _unique(labels[: len(cells)])
    above = [split_line(line, delimiter) for line in head.split("\n")[: layout.header_line]]
    return Header(layout, names, width, above, is_missing, lines[top])


def _labels(first: Cells, rows: Sequence[Cells]) -> list[str] | None:
    """Give the row's names, with a blank for any that may be a value. None if it may be data."""
    if any(has_personal_value(cell) or without_secrets(cell) != cell for cell in first):
        return None
    evidence = _evidence_in(first, rows[1:] if len(rows) > 1 and _are_units(rows) else rows)
    count = Counter(evidence)
    hints, judged = (
        count[Evidence.WORD] + count[Evidence.PLAINER],
        len(evidence) - count[Evidence.LABEL],
    )
    is_worded = count[Evidence.WORD] and 2 * hints > judged
    is_plainer = hints == judged and len(rows) >= MIN_ROWS_FOR_A_PATTERN
    is_outvoted = count[Evidence.NAME] + count[Evidence.TEXT] + hints <= 2 * count[Evidence.VALUE]
    is_named = count[Evidence.NAME] or is_worded or is_plainer or _are_enough_texts(first, evidence)
    if is_outvoted or not is_named:
        return None
    return [
        "" if kind is Evidence.VALUE else cell for cell, kind in zip(first, evidence, strict=True)
    ]


def _are_enough_texts(first: Cells, evidence: Sequence[Evidence]) -> bool:
    """Say whether the texts above numbers, with other hints, outweigh the possible values."""
    paired = list(zip(first, evidence, strict=True))
    texts = len({cell for cell, kind in paired if kind is Evidence.TEXT})
    hints = sum(
        s is Evidence.WORD or (s is Evidence.PLAINER and cell.islower()) for cell, s in paired
    )
    is_most = texts + hints > max(evidence.count(Evidence.NONE), 1)
    return texts >= MIN_TEXTS_ABOVE_NUMBERS or bool(texts and is_most)


def _is_title(first: Cells, rows: Sequence[Cells]) -> bool:
    """Say whether the row after it has the better claim to be the header."""
    second, *rest = rows
    if second == first or all(map(is_header_word, first)):
        return False
    is_named = 2 * sum(map(is_header_word, second)) >= len(second)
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
    values = [cell for cell in column if not is_absent(cell)]
    if not top:
        return Evidence.LABEL
    if _is_typed(top) or is_absent(top) or is_like_a_value(top) or top in values:
        return Evidence.VALUE
    typed = sum(map(_is_typed, values))
    if _is_worded(top) and sum(map(_is_worded, values)) <= (1 - MOSTLY) * len(values):
        is_typed = values and typed >= MOSTLY * len(values)
        return (
            Evidence.NAME
            if (is_typed and is_only_a_name(top)) or is_key_name(top)
            else Evidence.WORD
        )
    if not may_be_a_name(top):
        return Evidence.NONE
    if values and typed == len(values):
        return Evidence.TEXT
    shapes = set(map(_shape, values))
    is_unlike = all(shape > _shape(top) for shape in shapes)
    return Evidence.PLAINER if is_unlike and values else Evidence.NONE


def _shape(cell: str) -> frozenset[str]:
    """Name the kinds of character in it that a plain name lacks."""
    kinds = {"digit": str.isdecimal, "capital": str.isupper, "at": "@".__eq__}
    return frozenset(kind for kind, is_of in kinds.items() if any(map(is_of, cell)))


def _is_typed(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_worded(cell: str) -> bool:
    return (is_identifier(cell) or is_header_word(cell)) and may_be_a_name(cell)


def _is_year(cell: str) -> bool:
    return cell.isdecimal() and len(cell) == 4 and int(cell) in YEARS


def _are_units(rows: Sequence[Cells]) -> bool:
    """Say whether the first row has only short words where the next has numbers."""
    above = [unit for unit, cell in zip(rows[0], rows[1], strict=True) if is_number(cell)]
    return any(above) and not any(is_number(u) or len(u) > MAX_UNIT_LENGTH for u in above)


def _unique(cells: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        name = cell or numbered(number)
        names.append(f"{name}_{number}" if name in names else name)
    return names
