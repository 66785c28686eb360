"""Rows of CSV and its relatives, under whatever stands above the header."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import InputFile, bounded_lines, or_windows_1252
from downriver.sources.tabular.rows import Columns, Record, column_name

DELIMITERS = ",;\t|"
DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)
MAX_LINES_ABOVE_HEADER = 30
LONGEST_CELL = 1 << 26
PADDING = " \t\x1a\0"


class Layout(NamedTuple):
    header_line: int
    names: list[str]
    delimiter: str
    quoting: dict[str, Any]


class _Parsed(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None


def find_layout(head: str, is_header: Callable[[Columns], object]) -> Layout | None:
    lines = io.StringIO(head, newline=None).readlines()
    declared = DECLARED_DELIMITER.match(head)
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], 1):
        for delimiter in declared[1] if declared else DELIMITERS:
            names = _names(line, delimiter)
            if is_header(frozenset(names)):
                return best_quoting(head, Layout(number, names, delimiter, {}))
    return None


def best_quoting(head: str, layout: Layout) -> Layout:
    lines = io.StringIO(head, newline=None).readlines()
    layouts = [layout._replace(quoting=quoting) for quoting in _quotings(head, layout.delimiter)]
    return max(layouts, key=lambda layout: _fit(lines, layout))


def records(file: InputFile, layout: Layout) -> Iterator[Record | Rejected]:
    # Where two columns have one name, the first counts.
    places = {name: layout.names.index(name) for name in layout.names if name}
    for row in cells(file, layout):
        if isinstance(row, Rejected):
            yield row
        else:
            line, found = row
            yield Record(f"{file.label}:{line}", {name: found[at] for name, at in places.items()})


def cells(file: InputFile, layout: Layout) -> Iterator[tuple[int, list[str]] | Rejected]:
    """Each row's line, and at least as many cells as the header has."""
    with file.text() as text:
        for line, found, fault in _parse(map(or_windows_1252, bounded_lines(text)), layout):
            if fault:
                yield rejected(f"{file.label}:{line}", fault)
            elif not _repeats_header(found, layout):
                yield line, found


def _names(line: str, delimiter: str) -> list[str]:
    names = []
    with suppress(csv.Error, ValueError):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = [column_name(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _quotings(head: str, delimiter: str) -> Iterator[dict[str, Any]]:
    """The standard way, then those that the text shows signs of."""
    yield {}
    # Spark's writer puts a backslash before a quote.
    if '\\"' in head:
        yield {"escapechar": "\\"}
    # Snowflake's unload quotes nothing, and puts a backslash before a delimiter or a line break.
    if any(f"\\{special}" in head for special in (delimiter, "\n", "\r")):
        yield {"escapechar": "\\", "quoting": csv.QUOTE_NONE}


def _fit(lines: list[str], layout: Layout) -> int:
    """How many rows come out whole, less those that do not."""
    return sum(-1 if row.fault else 1 for row in _parse(lines, layout))


def _repeats_header(cells: list[str], layout: Layout) -> bool:
    """As it does where files were joined end to end."""
    return all(
        len(cell) <= 2 * len(name) + 4 and column_name(cell) == name
        for cell, name in zip(cells, layout.names, strict=False)
    )


class _Lines:
    """Counts lines, and can give those of a broken row again."""

    def __init__(self, lines: Iterable[str], skipped: int) -> None:
        self._lines = islice(lines, skipped, None)
        self._again: deque[str] = deque()
        self._of_row: list[str] = []
        self.row_start = skipped + 1

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self._of_row.append(self._again.popleft() if self._again else next(self._lines))
        return self._of_row[-1]

    def start_row(self) -> None:
        self.row_start += len(self._of_row)
        self._of_row = []

    def give_back_all_but_first(self) -> None:
        self._again.extendleft(reversed(self._of_row[1:]))
        del self._of_row[1:]


def _parse(text: Iterable[str], layout: Layout) -> Iterator[_Parsed]:
    """A stray quote would swallow the rows after it, so those are read again."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    lines = _Lines(text, layout.header_line)
    reader = csv.reader(
        lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True, **layout.quoting
    )
    broken: tuple[int, int] | None = None
    while True:
        lines.start_row()
        line = lines.row_start
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            lines.give_back_all_but_first()
            broken = (broken[0] if broken else line, line)
            continue
        if not any(cell.strip(PADDING) for cell in cells):
            continue
        fault = _width_fault(cells, len(layout.names))
        if broken and fault:
            lines.give_back_all_but_first()
            broken = (broken[0], line)
            continue
        if broken:
            yield _quote_fault(*broken)
            broken = None
        yield _Parsed(line, cells, fault)
    if broken:
        yield _quote_fault(*broken)


def _width_fault(cells: list[str], width: int) -> str | None:
    if len(cells) >= width and not any(cell.strip(PADDING) for cell in cells[width:]):
        return None
    return f"the header has {width} columns, but this row has {len(cells)}"


def _quote_fault(first: int, last: int) -> _Parsed:
    extent = f", which spoils all up to line {last}" if last > first else ""
    return _Parsed(first, [], f"a quote is misplaced or never closed{extent}")
