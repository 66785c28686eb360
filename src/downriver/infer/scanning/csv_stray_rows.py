"""Recognising the rows of units and totals that a spreadsheet has. One in doubt is data."""

import math
import re
from collections.abc import Sequence

from downriver.infer.scanning.csv_cells import (
    CELLS_TO_JUDGE_BY,
    CURRENCY,
    MOSTLY,
    Cells,
    is_absent,
    is_number,
)
from downriver.redaction.words import word_set
from downriver.sources.tabular.numbers import parse_number

MIN_ROWS = 5
TOTAL = re.compile(r"(?:grand )?(?:total[e]?|sum|summe|gesamt|totaal):?\Z", re.IGNORECASE)
UNITS = word_set(
    """$ € £ ¥ ₹ % ‰ # aud cad chf cny eur gbp inr jpy usd mg g kg t lb lbs oz mm cm m km ft mi m2
    m² m3 m³ ml l ms s sec min h hours days years °c °f k v w kw kwh mwh hz pa kpa bar kb mb gb
    bytes pcs units"""
)


def stray_rows(rows: Sequence[Cells], *, has_header: bool) -> dict[int, str]:
    """Say what each is, by its place among all of a file's rows."""
    if len(rows) < MIN_ROWS:
        return {}
    body = list(zip(*rows[1:-1][:CELLS_TO_JUDGE_BY], strict=True))
    numeric = {
        p for p, cells in enumerate(body) if sum(map(is_number, cells)) >= MOSTLY * len(cells)
    }
    stray = {}
    if has_header and _is_of_units(rows[0], numeric):
        stray[0] = "a row of units"
    if numeric and _is_of_totals(rows, numeric):
        stray[len(rows) - 1] = "a row of totals"
    return stray


def _is_of_units(row: Cells, numeric: set[int]) -> bool:
    """It has known units above numbers, and nothing else."""
    filled = {place: cell for place, cell in enumerate(row) if not is_absent(cell)}
    units = (unit for cell in filled.values() for unit in cell.strip("[]()").lower().split("/"))
    return bool(filled) and filled.keys() <= numeric and UNITS.issuperset(units)


def _is_of_totals(rows: Sequence[Cells], numeric: set[int]) -> bool:
    """A firm may be called Total, so the last row must also add up, or hold only figures."""
    *above, last = rows
    label, *rest = [cell for cell in last if cell] or [""]
    if not TOTAL.match(label):
        return False
    is_bare = all(map(is_number, rest)) and last.index(label) in numeric
    return is_bare or any(_adds_up([row[p] for row in above], last[p]) for p in numeric)


def _adds_up(cells: Cells, total: str) -> bool:
    numbers = [CURRENCY.sub("", cell, count=1) for cell in (*cells, total) if is_number(cell)]
    for mark in ".," if is_number(total) else ():
        *parts, whole = (_read(number, mark) for number in numbers)
        if whole and math.isclose(sum(parts), whole, rel_tol=1e-4):
            return True
    return False


def _read(number: str, decimal_mark: str) -> float:
    return parse_number(number, lambda: decimal_mark)
