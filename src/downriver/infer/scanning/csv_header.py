"""Deciding whether a CSV file's first row names its columns.

Names are stored and rows are not, so a first row is data unless there is evidence that it is not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise

from downriver.infer import names
from downriver.infer.scanning.csv_cells import MOSTLY, Cells, is_absent, is_date, is_number
from downriver.redaction import has_personal_value, is_personal_name, without_secrets
from downriver.redaction.personal import CATEGORIES, names_a_person
from downriver.redaction.words import word_set

MAX_NAME_LENGTH = 255
MAX_UNIT_LENGTH = 5
MIN_ROWS_FOR_A_PATTERN = 3
YEARS = range(1950, 2100)
LIKE_A_VALUE = re.compile(r"\S@\S|://|\d{5}|\d[-/.: ]\d+[-/.: ]\d")
PLACEHOLDERS = word_set("missing nil none null pending redacted tba tbc tbd unknown xxx ?")
COLUMN_WORDS = (
    names.KEY_WORDS
    | CATEGORIES
    | word_set(
        """amount balance city comment company count county date day department description item
        label month name note price quantity rate row text time title total town url value year"""
    )
)


class Sign(Enum):
    """What one cell of the first row shows, beside the cells under it."""

    NONE = "it shows nothing"
    LABEL = "it is empty, or counts up as a pivot table's labels do"
    VALUE = "it is like a value"
    SPELLING = "it is spelled more plainly than every value"
    WORD = "it is a word that columns are often named by"
    NAME = "it stands above numbers or dates, or only a column would be called so"


def column_labels(first: Cells, rows: Sequence[Cells]) -> list[str] | None:
    """Give the row's names, with a blank for any that may be a value. None if it may be data."""
    if any(has_personal_value(cell) or without_secrets(cell) != cell for cell in first):
        return None
    signs = _signs(first, rows[1:] if len(rows) > 1 and _are_units(rows) else rows)
    count = Counter(signs)
    hints, judged = count[Sign.WORD] + count[Sign.SPELLING], len(signs) - count[Sign.LABEL]
    is_worded = count[Sign.WORD] and 2 * hints > judged
    is_spelled = hints == judged and len(rows) >= MIN_ROWS_FOR_A_PATTERN
    is_outvoted = count[Sign.NAME] + hints <= 2 * count[Sign.VALUE]
    if is_outvoted or not (count[Sign.NAME] or is_worded or is_spelled):
        return None
    return ["" if sign is Sign.VALUE else cell for cell, sign in zip(first, signs, strict=True)]


def is_title(first: Cells, rows: Sequence[Cells]) -> bool:
    """Whether the row after it has the better claim to be the header."""
    second, *rest = rows
    if second == first or all(map(_is_column_word, first)):
        return False
    is_named = 2 * sum(map(_is_column_word, second)) >= len(second)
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
    if _is_typed(top) or _is_like_a_value(top) or top in values:
        return Sign.VALUE
    if values and all(map(_is_typed, values)):
        return Sign.NAME
    if _is_column_word(top) and sum(map(_is_column_word, values)) <= (1 - MOSTLY) * len(values):
        is_typed = values and sum(map(_is_typed, values)) >= MOSTLY * len(values)
        words = names.words(top)
        is_compound = len(words) > 1 and words[-1] in ("id", "name", "code")
        return Sign.NAME if is_typed or is_compound else Sign.WORD
    shapes = set(map(_shape, values))
    is_unlike = all(shape > _shape(top) for shape in shapes)
    return Sign.SPELLING if is_unlike and values else Sign.NONE


def _shape(cell: str) -> frozenset[str]:
    """Name the kinds of character in it that a plain name lacks."""
    kinds = {"digit": str.isdecimal, "capital": str.isupper, "at": "@".__eq__}
    return frozenset(kind for kind, is_of in kinds.items() if any(map(is_of, cell)))


def _is_typed(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_like_a_value(cell: str) -> bool:
    is_placeholder = is_absent(cell) or cell.lower() in PLACEHOLDERS
    return is_placeholder or len(cell) > MAX_NAME_LENGTH or bool(LIKE_A_VALUE.search(cell))


def _is_column_word(cell: str) -> bool:
    """Whether it ends as the names of columns do. A place may too, as `Mexico City` does."""
    words = names.words(cell)
    is_known = [w in COLUMN_WORDS or is_personal_name(w) or names_a_person(w) for w in words]
    is_proper = " " in cell and cell.istitle() and words[-1] not in ("name", *names.KEY_WORDS)
    return (all(is_known) if is_proper else is_known[-1]) and not LIKE_A_VALUE.search(cell)


def _is_year(cell: str) -> bool:
    return cell.isdecimal() and len(cell) == 4 and int(cell) in YEARS


def _are_units(rows: Sequence[Cells]) -> bool:
    """Whether the first row has only short words where the next has numbers."""
    above = [unit for unit, cell in zip(rows[0], rows[1], strict=True) if is_number(cell)]
    return any(above) and not any(is_number(u) or len(u) > MAX_UNIT_LENGTH for u in above)
