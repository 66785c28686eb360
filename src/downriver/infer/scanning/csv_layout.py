"""Finding the layout of a CSV file whose columns are not known beforehand."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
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
from downriver.sources.files import HEAD_BYTES, InputFile, or_windows_1252
from downriver.sources.tabular import delimited
from downriver.sources.tabular.delimited import Layout
from downriver.sources.tabular.rows import column_name

# MERGED infer.scanning.csv_header
# Deciding whether a CSV file's first row names its columns.
#
# Names are stored and rows are not, so a first row is data unless there is evidence that it is not.

MAX_UNIT_LENGTH = 5
MIN_ROWS_FOR_A_PATTERN = 3
ENOUGH_TEXTS_ABOVE_NUMBERS = 3
YEARS = range(1950, 2100)


class Sign(Enum):
    """What one cell of the first row shows, beside the cells under it."""

    NONE = "it could be one more of the values under it"
    LABEL = "it is empty, or counts up as a pivot table's labels do"
    VALUE = "it is like a value"
    SPELLING = "it is spelled more plainly than every value"
    WORD = "it is a word that columns are often named by"
    TEXT = "it is some text above numbers or dates, as a stray value would be too"
    NAME = "it is a column's word above numbers or dates, or only a column would be called so"


def column_labels(first: Cells, rows: Sequence[Cells]) -> list[str] | None:
    """Give the row's names, with a blank for any that may be a value. None if it may be data."""
    if any(has_personal_value(cell) or without_secrets(cell) != cell for cell in first):
        return None
    signs = _signs(first, rows[1:] if len(rows) > 1 and _are_units(rows) else rows)
    count = Counter(signs)
    hints, judged = count[Sign.WORD] + count[Sign.SPELLING], len(signs) - count[Sign.LABEL]
    is_worded = count[Sign.WORD] and 2 * hints > judged
    is_spelled = hints == judged and len(rows) >= MIN_ROWS_FOR_A_PATTERN
    is_outvoted = count[Sign.NAME] + count[Sign.TEXT] + hints <= 2 * count[Sign.VALUE]
    is_named = count[Sign.NAME] or is_worded or is_spelled or _are_enough_texts(first, signs)
    if is_outvoted or not is_named:
        return None
    return ["" if sign is Sign.VALUE else cell for cell, sign in zip(first, signs, strict=True)]


def _are_enough_texts(first: Cells, signs: Sequence[Sign]) -> bool:
    """Whether the texts above numbers, with other hints, outweigh the cells that may be values."""
    signed = list(zip(first, signs, strict=True))
    texts = len({cell for cell, sign in signed if sign is Sign.TEXT})
    hints = sum(s is Sign.WORD or (s is Sign.SPELLING and cell.islower()) for cell, s in signed)
    is_most = texts + hints > max(signs.count(Sign.NONE), 1)
    return texts >= ENOUGH_TEXTS_ABOVE_NUMBERS or bool(texts and is_most)


def is_title(first: Cells, rows: Sequence[Cells]) -> bool:
    """Whether the row after it has the better claim to be the header."""
    second, *rest = rows
    if second == first or all(map(is_header_word, first)):
        return False
    is_named = 2 * sum(map(is_header_word, second)) >= len(second)
    return is_named and Sign.NAME in _signs(second, rest) and bool(column_labels(second, rest))


def _signs(first: Cells, rows: Sequence[Cells]) -> list[Sign]:
    # Files that were joined end to end repeat their header.
    columns = list(zip(*(row for row in rows if row != first), strict=True))
    columns += [()] * (len(first) - len(columns))
    signs = [_sign(top, column) for top, column in zip(first, columns, strict=False)]
    numbered = [place for place, top in enumerate(first) if top.isdecimal() and len(top) <= 4]
    labels = [int(first[place]) for place in numbered]
    if len(labels) > 1 and all(later == label + 1 for label, later in pairwise(labels)):
        for place, label in zip(numbered, labels, strict=True):
            are_years = label in YEARS and not any(map(_is_year, columns[place]))
            signs[place] = Sign.WORD if are_years and columns[place] else Sign.LABEL
    return signs


def _sign(top: str, column: Cells) -> Sign:
    values = [cell for cell in column if not is_absent(cell)]
    if not top:
        return Sign.LABEL
    if _is_typed(top) or is_absent(top) or is_like_a_value(top) or top in values:
        return Sign.VALUE
    typed = sum(map(_is_typed, values))
    if _is_worded(top) and sum(map(_is_worded, values)) <= (1 - MOSTLY) * len(values):
        is_typed = values and typed >= MOSTLY * len(values)
        return Sign.NAME if (is_typed and is_only_a_name(top)) or is_key_name(top) else Sign.WORD
    if not may_be_a_name(top):
        return Sign.NONE
    if values and typed == len(values):
        return Sign.TEXT
    shapes = set(map(_shape, values))
    is_unlike = all(shape > _shape(top) for shape in shapes)
    return Sign.SPELLING if is_unlike and values else Sign.NONE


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
    """Whether the first row has only short words where the next has numbers."""
    above = [unit for unit, cell in zip(rows[0], rows[1], strict=True) if is_number(cell)]
    return any(above) and not any(is_number(u) or len(u) > MAX_UNIT_LENGTH for u in above)


# MERGED infer.scanning.csv_layout

CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")
MAX_CONTROLS = 0.02
LINES_TO_JUDGE_BY = 200


class Header(NamedTuple):
    layout: Layout
    names: list[str]
    """As they are spelled, made unique. Made up, if the file has no header."""
    width: int
    """How many cells its rows have, with any empty ones at their ends."""
    above: list[list[str]]
    """The cells of each line before the first row: titles, and last the header."""
    is_missing: bool
    """Or in doubt. The first line is then a row like any other."""
    first_row: list[str]

    @property
    def has_titles(self) -> bool:
        """Whether any line with text stands above the header."""
        lines = filter(any, self.above[: len(self.above) - (not self.is_missing)])
        return any(not delimited.DECLARED_DELIMITER.match(cells[0]) for cells in lines)


class _Guess(NamedTuple):
    merit: tuple[int, int]
    delimiter: str
    rows: list[list[str]]
    place: int = 0
    width: int = 0


def find_header(file: InputFile) -> Header | None:
    """None if the file is empty."""
    with file.text() as text:
        head = "".join(map(or_windows_1252, text.readlines(HEAD_BYTES)))
    if len(CONTROL.findall(head)) > MAX_CONTROLS * len(head):
        raise InputError("it is not text; save it as CSV")
    written = io.StringIO(head, newline=None).readlines()[:LINES_TO_JUDGE_BY]
    declared = delimited.DECLARED_DELIMITER.match(head)
    lines = ["\n", *written[1:]] if declared else written
    guesses = [_guess(lines, d) for d in (declared[1] if declared else delimited.DELIMITERS)]
    _, delimiter, rows, place, width = max(guesses, key=lambda guess: guess.merit)
    if not width:
        return None
    body = [row for row in rows[place + 1 :] if len(row) == width and any(row)]
    if body and is_title(rows[place], body):
        place, body = rows.index(body[0], place + 1), body[1:]
    labels = column_labels(rows[place], body)
    is_missing, cells = labels is None, _without_empty_end(rows[place])
    if labels is None:
        # What seemed a title may be a row with few values.
        place = next(n for n, row in enumerate(rows) if n == place or len(row) == width)
        cells = labels = [""] * width
    names, skipped = _unique(labels[: len(cells)]), place + (not is_missing)
    layout = Layout(skipped, [column_name(cell) for cell in cells], delimiter, {})
    above = [_cells(line, delimiter) for line in written[:skipped]]
    return Header(
        delimited.best_quoting(head, layout), names, width, above, is_missing, rows[place]
    )


def _guess(lines: list[str], delimiter: str) -> _Guess:
    """The header is the first line that fills most of the width that the rows have."""
    rows = [[] if line.startswith("# ") else _cells(line, delimiter) for line in lines]
    widths = Counter(len(row) for row in rows if any(row))
    if not widths:
        return _Guess((0, 0), delimiter, rows)
    width, _ = max(widths.items(), key=lambda item: (item[1], item[0]))
    filled = [sum(map(bool, row)) for row in rows[: delimited.MAX_LINES_ABOVE_HEADER]]
    most = min(max(filled), width)
    place = next(n for n, count in enumerate(filled) if count >= min(most, max(2, most * 0.6)))
    named = len(_without_empty_end(rows[place]))
    fitting = sum(len(row) == width for row in rows[place:]) if named > 1 else 0
    return _Guess((fitting, named), delimiter, rows, place, width if named else 0)


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error, ValueError):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((n for n, cell in enumerate(cells, 1) if cell), default=0)]


def _unique(cells: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        name = cell or numbered(number)
        names.append(f"{name}_{number}" if name in names else name)
    return names
