"""Format the literals of a formula. Results are stored, so only plain parameters are shown."""

import math
from string import punctuation

import numpy as np

from downriver.infer.tables import SECONDS_A_DAY, Column, Kind, as_times
from downriver.redaction import is_plain
from downriver.redaction.column_names import place_of

HIDDEN = "?"
MAX_LENGTH_SHOWN = 24
MAX_CATEGORIES = 30
MIN_ROWS_SHARING = 10
MAX_DIGITS_SHOWN = 3


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'" if len(text) <= MAX_LENGTH_SHOWN else HIDDEN


def fixed_text_literal(column: Column, text: str) -> str:
    """Format a text that stands in each of a column's values, such as a separator or a prefix."""
    word = text.strip(punctuation + " ")
    return text_literal(text) if len(word) <= 1 or is_plain(word, place_of(column.name)) else HIDDEN


def number_literal(number: float) -> str:
    return f"{number:.12g}"


def offset_literal(number: float) -> str:
    """Format a number that is added to make a column, which may be the start of an account's."""
    rendered = number_literal(number)
    return rendered if is_plain(rendered) else HIDDEN


def category_literal(column: Column, key: np.uint64) -> str:
    """Format one of a column's few values, if many rows share it and it is plainly a category."""
    rows = np.flatnonzero(column.keys_at() == key)
    if column.distinct > MAX_CATEGORIES or len(rows) < MIN_ROWS_SHARING:
        return HIDDEN
    (text,) = column.texts_at(rows[:1])
    if not is_plain(text, place_of(column.name)):
        return HIDDEN
    if column.kind is Kind.NUMBER and not column.texts:
        is_flag = column.type.upper().startswith("BOOL")
        return str(text != "0").upper() if is_flag else text
    return text_literal(text)


def round_boundary(kind: Kind, below: float, above: float) -> str | None:
    """Format a round value over `below` and at most `above`, as a person would choose."""
    if kind is Kind.TIME:
        last = as_times(np.array([above]))
        days = (last.astype(f"datetime64[{unit}]").astype("datetime64[D]")[0] for unit in "YM")
        return next((f"'{day}'" for day in days if day.astype(int) * SECONDS_A_DAY > below), None)
    if below < 0 <= above:
        return "0"
    top = math.floor(math.log10(max(abs(above), abs(below))))
    steps = (10.0**power for power in range(top, top - MAX_DIGITS_SHOWN, -1))
    rounded = (math.floor(above / step + 1e-9) * step for step in steps)
    return next((number_literal(value) for value in rounded if value > below + 1e-9), None)
