"""CSV as people save it, read so that its values are those of a clean file."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from string import whitespace

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from downriver.connectors.base import quoted
from downriver.infer.scanning import base
from downriver.infer.scanning.base import RawColumn, Rows, file_id
from downriver.infer.scanning.csv_cells import (
    CELLS_TO_JUDGE_BY,
    CURRENCY,
    MOSTLY,
    Cells,
    Habits,
    cleaned,
    is_absent,
    is_id,
    is_number,
)
from downriver.infer.scanning.csv_layout import Header, find_header
from downriver.infer.scanning.duck import file_list, text_literal
from downriver.infer.scanning.encoding import objects
from downriver.infer.tables import FullScan
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.redaction.personal import word_set
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.tabular import delimited
from downriver.sources.tabular.rows import NULLS, column_name, parse_number

# MERGED infer.scanning.csv_stray_rows
# Recognising the rows of units and totals that a spreadsheet has. One in doubt is data.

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
        *parts, whole = (_read_csv_stray_rows(number, mark) for number in numbers)
        if whole and math.isclose(sum(parts), whole, rel_tol=1e-4):
            return True
    return False


def _read_csv_stray_rows(number: str, decimal_mark: str) -> float:
    return parse_number(number, lambda: decimal_mark)


# MERGED infer.scanning.csv_files

MAX_PROBLEMS = 5
PADDING = whitespace + "\0\x1a\u00a0\ufeff"
Partition = Mapping[str, str]


def read_csv(parts: Mapping[InputFile, Partition], limit: int) -> Rows:
    """Several files are the parts of one table, each with the values that its folders name."""
    try:
        return _read(parts, limit)
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None


def _read(parts: Mapping[InputFile, Partition], limit: int) -> Rows:
    headers = {file: header for file in parts if (header := find_header(file))}
    if not headers:
        return Rows([], 0)
    first_file, first = next(iter(headers.items()))
    headers = {file: _continuing(first, header) for file, header in headers.items()}
    names = _all_names([*(h.names for h in headers.values()), *map(list, parts.values())])
    problems: dict[Problem, None] = {}

    def every_row() -> Iterator[Cells]:
        for file, header in headers.items():
            own, folders = header.names, list(parts[file].values())
            places = _places(names, [*own, *parts[file]])
            for row in delimited.cells(file, header.layout):
                if isinstance(row, tuple):
                    cells = [*row[1][: len(own)], *folders, ""]
                    yield [cells[place].strip(PADDING) for place in places]
                else:
                    problems[row.problem] = None

    rest = every_row()
    start = list(islice(rest, max(limit, base.HEAD_ROWS)))
    total = len(start) + sum(1 for _ in rest)
    rows, place = base.draw(
        total,
        limit,
        lambda: only_ids(start[: base.HEAD_ROWS]),
        lambda cut: cut.of(start if cut.place is None else every_row()),
        len,
    )
    table = table_of(first_file.label, first._replace(names=names), rows, total, place)
    full = _full_scan(headers, parts, names)
    return table._replace(problems=_few(list(problems), first_file), full_scan=full)


def _full_scan(
    headers: Mapping[InputFile, Header], parts: Mapping[InputFile, Partition], names: list[str]
) -> FullScan:
    """Read each cell as the text that it is. One that is empty and not quoted is null."""

    def batches(scratch: DuckDBPyConnection, wanted: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        for file, header in headers.items():
            folders = (text_literal(value) if value else "NULL" for value in parts[file].values())
            cells = [*(f"c{place}" for place in range(len(header.names))), *folders, "NULL"]
            places = dict(zip(names, _places(names, [*header.names, *parts[file]]), strict=True))
            chosen = ", ".join(f"{cells[places[n]]}::VARCHAR AS {quoted(n)}" for n in wanted)
            yield scratch.sql(f"SELECT {chosen} FROM {_as_texts(file, header)}")

    return FullScan(
        batches,
        frozenset(file_id(file.label) for file in headers),
        is_streamed=len(headers) > 1,
        has_titles=any(header.has_titles for header in headers.values()),
    )


def _as_texts(file: InputFile, header: Header) -> str:
    layout = header.layout
    if layout.quoting.get("quoting") == csv.QUOTE_NONE:
        raise InputError("it has backslashes in place of quotes")
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(header.names)))
    escape = layout.quoting.get("escapechar", '"')
    return f"""read_csv({file_list([file.label])}, columns = {{{columns}}}, auto_detect = false,
        header = false, skip = {layout.header_line}, delim = {text_literal(layout.delimiter)},
        quote = '"', escape = '{escape}', allow_quoted_nulls = false, hive_partitioning = false)"""


def _continuing(first: Header, later: Header) -> Header:
    """A part that names none of the first one's columns was cut from it, and has no header."""
    names, line = list(map(column_name, later.first_row)), later.layout.header_line
    if later.is_missing and not first.is_missing and sorted(names) == sorted(first.layout.names):
        layout = later.layout._replace(header_line=line + 1, names=names)
        above = [*later.above, later.first_row]
        return later._replace(layout=layout, names=later.first_row, above=above, is_missing=False)
    if later.is_missing or not set(first.layout.names) & set(later.layout.names):
        return first._replace(layout=first.layout._replace(header_line=0))
    return later


def _all_names(headers: Sequence[Sequence[str]]) -> list[str]:
    names = list(headers[0])
    for header in headers[1:]:
        places = _places(header, names)
        names += [name for name, place in zip(header, places, strict=True) if place < 0]
    return names


def _places(wanted: Sequence[str], held: Sequence[str]) -> list[int]:
    """By their very names, or else however they are spelled. -1 for one that is not held."""
    exact = {name: place for place, name in enumerate(held)}
    loose = {column_name(name): place for name, place in exact.items()}
    return [exact.get(name, loose.get(column_name(name), -1)) for name in wanted]


def only_ids(head: Sequence[Cells]) -> base.Head:
    return [[cell if is_id(cell) else None for cell in row] for row in head]


def table_of(
    label: str, header: Header, rows: Sequence[Cells], total: int, key: int | None
) -> Rows:
    """From a file's rows, or from a sample of them by the column at `key`."""
    stray = stray_rows(rows, has_header=not header.is_missing) if total == len(rows) else {}
    rows = [row for place, row in enumerate(rows) if place not in stray]
    notices = [Problem(label, f"passed over {what}") for what in stray.values()]
    if header.is_missing:
        notices.append(Problem(label, "it has no clear header, so its columns are numbered"))
    habits, columns = Habits.of(rows, header.layout.delimiter), []
    by_column = list(zip(*rows, strict=True)) if rows else [()] * len(header.names)
    for name, cells in zip(header.names, by_column, strict=True):
        try:
            type_name, clean = cleaned(name, cells, habits)
        except InputError as error:
            type_name, clean = "VARCHAR", {}
            notices.append(Problem(f"{label}: {name}", f"read as it is spelled: {error}"))
        values = objects(None if cell in NULLS else clean.get(cell, cell) for cell in cells)
        columns.append(RawColumn(name, type_name, values))
    sampled_by = None if key is None else header.names[key]
    return Rows(columns, total - len(stray), sampled_by, notices=notices)


def _few(problems: list[Problem], file: InputFile) -> list[Problem]:
    more = len(problems) - MAX_PROBLEMS
    rest = [Problem(file.label, f"{more:,} more rows are malformed")] if more > 0 else []
    return problems[:MAX_PROBLEMS] + rest
