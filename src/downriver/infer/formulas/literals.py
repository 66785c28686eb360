"""Values in expressions. Results are stored, so only what is plainly a parameter may show."""

import math
from string import punctuation

import numpy as np

from downriver.infer.columns import SECONDS_A_DAY, Column, Kind, as_times
from downriver.redaction import is_plain
from downriver.redaction.column_names import place_of

HIDDEN = "?"
LONGEST_SHOWN = 24
MOST_CATEGORIES = 30
LEAST_ROWS_SHARING = 10
MOST_DIGITS_SHOWN = 3


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'" if len(text) <= LONGEST_SHOWN else HIDDEN


def fixed_text_literal(column: Column, text: str) -> str:
    """Spell a text that stands in each of a column's values, such as a separator or a prefix."""
    word = text.strip(punctuation + " ")
    return text_literal(text) if len(word) <= 1 or is_plain(word, place_of(column.name)) else HIDDEN


def number_literal(number: float) -> str:
    return f"{number:.12g}"


def offset_literal(number: float) -> str:
    """Spell a number that is added to make a column, which may be the start of an account's."""
    spelled = number_literal(number)
    return spelled if is_plain(spelled) else HIDDEN


def category_literal(column: Column, key: np.uint64) -> str:
    """Spell one of a column's few values, if many rows share it and it is plainly a category."""
    rows = np.flatnonzero(column.keys_at() == key)
    if column.distinct > MOST_CATEGORIES or len(rows) < LEAST_ROWS_SHARING:
        return HIDDEN
    (text,) = column.texts_at(rows[:1])
    if not is_plain(text, place_of(column.name)):
        return HIDDEN
    if column.kind is Kind.NUMBER and not column.spellings:
        is_flag = column.type.upper().startswith("BOOL")
        return str(text != "0").upper() if is_flag else text
    return text_literal(text)


def round_boundary(kind: Kind, below: float, above: float) -> str | None:
    """A round value over `below` and at most `above`, as a person would have chosen."""
    if kind is Kind.TIME:
        last = as_times(np.array([above]))
        days = (last.astype(f"datetime64[{unit}]").astype("datetime64[D]")[0] for unit in "YM")
        return next((f"'{day}'" for day in days if day.astype(int) * SECONDS_A_DAY > below), None)
    if below < 0 <= above:
        return "0"
    top = math.floor(math.log10(max(abs(above), abs(below))))
    steps = (10.0**power for power in range(top, top - MOST_DIGITS_SHOWN, -1))
    rounded = (math.floor(above / step + 1e-9) * step for step in steps)
    return next((number_literal(value) for value in rounded if value > below + 1e-9), None)
