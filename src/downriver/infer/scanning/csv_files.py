"""Samples a table that is one or more CSV files, and scans all of it when asked."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from string import whitespace

from duckdb import DuckDBPyConnection

from downriver.infer.scanning import base, csv_columns
from downriver.infer.scanning.base import Rows, file_id
from downriver.infer.scanning.csv_columns import Cells, Header, find_header, is_id, summary_rows
from downriver.infer.scanning.duck import file_list, text_literal
from downriver.infer.scanning.file_tables import FileTable
from downriver.infer.tables import Batches, FullScan
from downriver.model.errors import InputError
from downriver.model.names import quoted
from downriver.model.reports import Problem
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.tabular.delimited import column_name, read_rows

MAX_PROBLEMS = 5
PADDING = whitespace + "\0\x1a\u00a0\ufeff"
Partition = Mapping[str, str]


def read_csv(table: FileTable, limit: int) -> Rows:
    parts = {InputFile(str(part), Path(part)): table.partition(part) for part in table.parts}
    try:
        return _read(parts, limit)
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None


def only_ids(head: Sequence[Cells]) -> base.Head:
    return [[cell if is_id(cell) else None for cell in row] for row in head]


def table_of(
    label: str, header: Header, rows: Sequence[Cells], total: int, key: int | None
) -> Rows:
    """Make a table of a file's rows, or of a sample of them by the column at `key`."""
    dropped = summary_rows(rows, has_header=not header.is_missing) if total == len(rows) else {}
    rows = [row for place, row in enumerate(rows) if place not in dropped]
    notices = [Problem(label, f"passed over {what}") for what in dropped.values()]
    if header.is_missing:
        notices.append(Problem(label, "it has no clear header, so its columns are numbered"))
    columns, doubts = csv_columns.typed_columns(label, header.names, rows, header.layout.delimiter)
    sampled_by = None if key is None else header.names[key]
    return Rows(columns, total - len(dropped), sampled_by, notices=notices + doubts)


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
            for row in read_rows(file, header.layout):
                if isinstance(row, tuple):
                    cells = [*row[1], *folders, ""]
                    yield [cells[place].strip(PADDING) for place in places]
                else:
                    problems[row.problem] = None

    rest = every_row()
    start = list(islice(rest, max(limit, base.HEAD_ROWS)))
    total = len(start) + sum(1 for _ in rest)

    def fetch(cut: base.Cut) -> list[Cells]:
        return cut.of(start if cut.place is None else every_row())

    rows, place = base.draw(total, limit, lambda: only_ids(start[: base.HEAD_ROWS]), fetch, len)
    table = table_of(first_file.label, first._replace(names=names), rows, total, place)
    full = FullScan(
        partial(_scan, headers, parts, names),
        frozenset(file_id(file.label) for file in headers),
        is_streamed=len(headers) > 1,
        has_titles=any(header.has_titles for header in headers.values()),
    )
    reported = list(problems)[:MAX_PROBLEMS]
    if more := len(problems) - len(reported):
        reported.append(Problem(first_file.label, f"{more:,} more rows are malformed"))
    return table._replace(problems=reported, full_scan=full)


def _scan(
    headers: Mapping[InputFile, Header],
    parts: Mapping[InputFile, Partition],
    names: list[str],
    scratch: DuckDBPyConnection,
    wanted: Sequence[str],
) -> Batches:
    """Read each cell as the text that it is. One that is empty and not quoted is null."""
    for file, header in headers.items():
        folders = (text_literal(value) if value else "NULL" for value in parts[file].values())
        cells = [*(f"c{place}" for place in range(len(header.names))), *folders, "NULL"]
        places = dict(zip(names, _places(names, [*header.names, *parts[file]]), strict=True))
        chosen = ", ".join(f"{cells[places[n]]}::VARCHAR AS {quoted(n)}" for n in wanted)
        yield scratch.sql(f"SELECT {chosen} FROM {_as_texts(file, header)}")


def _as_texts(file: InputFile, header: Header) -> str:
    if not header.is_utf_8:
        raise InputError("it is not UTF-8")
    layout = header.layout
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(header.names)))
    return f"""read_csv({file_list([file.label])}, columns = {{{columns}}}, auto_detect = false,
        header = false, skip = {layout.header_line}, delim = {text_literal(layout.delimiter)},
        quote = '"', escape = '{header.escape}', allow_quoted_nulls = false,
        hive_partitioning = false)"""


def _continuing(first: Header, later: Header) -> Header:
    """Settle a later part's header. One with none of the first's names was cut from it."""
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
    """Find each wanted column by its exact name, else by its normalised one, else as -1."""
    exact = {name: place for place, name in enumerate(held)}
    loose = {column_name(name): place for name, place in exact.items()}
    return [exact.get(name, loose.get(column_name(name), -1)) for name in wanted]
