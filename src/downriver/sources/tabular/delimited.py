"""Finds the layout of a CSV file and reads its rows, for `ingest`, `backtest` and `infer` alike."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import MAX_RECORD, InputFile

DELIMITERS = ",;\t|"
DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)
NOT_A_ROW = re.compile(r'# |"?sep=', re.IGNORECASE)
BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
MAX_LINES_ABOVE_HEADER = 30
MAX_SAMPLE_LINES = 200
PADDING = " \t\x1a\0"


class Layout(NamedTuple):
    header_line: int
    """How many lines come before the first row."""
    names: list[str]
    """As `column_name` gives them."""
    delimiter: str
    quoting: dict[str, Any]
    """Arguments for `csv.reader`."""


class Grid(NamedTuple):
    """A file's first lines, each split into cells. A comment or a `sep=` line has none."""

    delimiter: str
    lines: list[list[str]]
    top: int
    """The index of the first line that fills most of the width: the header, if there is one."""
    width: int


@lru_cache(maxsize=4_096)
def column_name(written: str) -> str:
    """Normalise a name: `QUERY_ID`, `Query ID`, `query.id` and `queryId` are all `query_id`."""
    return BETWEEN_WORDS.sub("_", written).strip("_").lower()


def find_layout(head: str, is_header: Callable[[frozenset[str]], object]) -> Layout | None:
    """Find the layout under which one of the first lines is a header with the wanted names."""
    for number, line in enumerate(_lines_of(head)[:MAX_LINES_ABOVE_HEADER], 1):
        for delimiter in _delimiters(head):
            cells = split_line(line, delimiter)
            if is_header(frozenset(map(column_name, cells))):
                return layout_of(head, delimiter, number, without_empty_end(cells))
    return None


def find_grid(head: str) -> Grid | None:
    """Split a file of unknown columns by the delimiter that most lines fit. None if it is empty."""
    written = _lines_of(head)[:MAX_SAMPLE_LINES]
    best, best_fit = None, (-1, 0)
    for delimiter in _delimiters(head):
        rows = [[] if NOT_A_ROW.match(line) else split_line(line, delimiter) for line in written]
        filled = [sum(map(bool, row)) for row in rows[:MAX_LINES_ABOVE_HEADER]]
        if not any(filled):
            continue
        widths = Counter(len(row) for row in rows if any(row))
        width = max(widths, key=lambda width: (widths[width], width))
        most = min(max(filled), width)
        top = next(n for n, count in enumerate(filled) if count >= min(most, max(2, most * 0.6)))
        named = len(without_empty_end(rows[top]))
        fit = sum(len(row) == width for row in rows[top:]) if named > 1 else 0, named
        if fit > best_fit:
            best, best_fit = Grid(delimiter, rows, top, width), fit
    return best


def layout_of(head: str, delimiter: str, header_line: int, header: list[str]) -> Layout:
    """Complete a layout with the way of quoting under which the most rows come out whole."""
    quotings: list[dict[str, Any]] = [{}]
    # Spark's writer puts a backslash before a quote.
    if '\\"' in head:
        quotings.append({"escapechar": "\\"})
    # Snowflake's unload quotes nothing, and puts a backslash before a delimiter or a line break.
    if any(f"\\{special}" in head for special in (delimiter, "\n", "\r")):
        quotings.append({"escapechar": "\\", "quoting": csv.QUOTE_NONE})

    def fit(layout: Layout) -> int:
        return sum(-1 if isinstance(row, str) else 1 for _, row in _parse(_lines_of(head), layout))

    names = list(map(column_name, header))
    return max((Layout(header_line, names, delimiter, quoting) for quoting in quotings), key=fit)


def read_rows(file: InputFile, layout: Layout) -> Iterator[tuple[str, list[str]] | Rejected]:
    """Yield each row's place, and as many cells as the header has. Raises one of `READ_ERRORS`."""
    for line, row in _parse(file.lines(), layout):
        if isinstance(row, str):
            yield rejected(f"{file.label}:{line}", row)
        # Files that were joined end to end repeat their header.
        elif not all(map(_is_name, row, layout.names)):
            yield f"{file.label}:{line}", row[: len(layout.names)]


def without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((n for n, cell in enumerate(cells, 1) if cell), default=0)]


def _lines_of(head: str) -> list[str]:
    return io.StringIO(head, newline=None).readlines()


def _delimiters(head: str) -> str:
    declared = DECLARED_DELIMITER.match(head)
    return declared[1] if declared else DELIMITERS


def split_line(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error, ValueError):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def _is_name(cell: str, name: str) -> bool:
    return len(cell) <= 2 * len(name) + 4 and column_name(cell) == name


def _parse(text: Iterable[str], layout: Layout) -> Iterator[tuple[int, list[str] | str]]:
    """Yield each row's first line, with its cells or with what is wrong with it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    unread, width = islice(enumerate(text, 1), layout.header_line, None), len(layout.names)
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()
    broken: list[int] = []

    def lines() -> Iterator[str]:
        while line := again.popleft() if again else next(unread, None):
            taken.append(line)
            yield line[1]

    options = {"delimiter": layout.delimiter, "skipinitialspace": True, **layout.quoting}
    while True:
        with suppress(csv.Error):
            for cells in csv.reader(lines(), strict=True, **options):
                filled = "".join(cells).strip(PADDING)
                if filled and len(cells) >= width and not "".join(cells[width:]).strip(PADDING):
                    yield from _quote_fault(broken)
                    yield taken[0][0], cells
                elif filled and broken:
                    break
                elif filled:
                    fault = f"the header has {width} columns, but this row has {len(cells)}"
                    yield taken[0][0], fault
                taken.clear()
        if not taken:
            yield from _quote_fault(broken)
            return
        # A stray quote swallows the rows after it, so those are read again.
        broken.append(taken[0][0])
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _quote_fault(broken: list[int]) -> Iterator[tuple[int, str]]:
    """Report the lines that were set aside since the last whole row, and forget them."""
    if broken:
        extent = f", which spoils all up to line {broken[-1]}" if len(broken) > 1 else ""
        yield broken[0], f"a quote is misplaced or never closed{extent}"
        broken.clear()
