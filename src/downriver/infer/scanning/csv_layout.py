"""Finding the layout of a CSV file whose columns are not known beforehand."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from downriver.infer.scanning.csv_header import column_labels, is_title
from downriver.model.errors import InputError
from downriver.redaction.column_names import numbered
from downriver.sources.decoding import or_windows_1252
from downriver.sources.files import HEAD_BYTES, InputFile
from downriver.sources.tabular import delimited
from downriver.sources.tabular.delimited import Layout
from downriver.sources.tabular.rows import column_name

CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")
MOST_CONTROLS = 0.02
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
    if len(CONTROL.findall(head)) > MOST_CONTROLS * len(head):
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
    filled = [sum(map(bool, row)) for row in rows[: delimited.MOST_LINES_ABOVE_HEADER]]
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
