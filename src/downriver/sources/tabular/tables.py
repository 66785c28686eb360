"""Finds the table in a CSV, JSON or Parquet file, and reads its cells as typed values."""

import ast
import glob
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from downriver.model.errors import InputError
from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error, errors_at
from downriver.sources.json_values import Located, decode_json, read_values
from downriver.sources.tabular.delimited import Layout, column_name, find_layout, read_rows
from downriver.sources.tabular.locale import NO_NUMBER, NULLS, Locale

Columns = frozenset[str]
Records = Iterator[Located | Rejected]

STARTS_WITH_OBJECT = re.compile(r'[\s\[]*\{\s*"')
JSON_AFTER_A_BANNER = re.compile(r'(?:.*\n){1,5}[\[{][\s{]*"')
MAX_SAMPLE_ROWS = 200
PARQUET_MAGIC = "PAR1"
PARQUET_SCAN = "read_parquet(?, hive_partitioning = false)"
FETCHED_AT_ONCE = 500
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", "falso"), False)


@dataclass(frozen=True, slots=True)
class Row:
    """One row. A missing or null cell reads as None, and a malformed one raises `InputError`."""

    where: str
    cells: Mapping[str, Any]
    locale: Locale

    def text(self, column: str) -> str | None:
        text = self._written(column)
        return None if text in NULLS else text

    def required(self, column: str) -> str:
        """Read text that is never null, so that the word NULL means itself."""
        if text := self._written(column):
            return text
        raise InputError(f"{column} is empty")

    def number(self, column: str, *, whole: bool = False) -> float | None:
        if (text := self.text(column)) is None or text.lower() in NO_NUMBER:
            return None
        if isinstance(self.cells[column], float):
            return float(text)
        with errors_at(column):
            return self.locale.number(text, column, whole=whole)

    def count(self, column: str) -> float | None:
        return self.number(column, whole=True)

    def time(self, column: str) -> datetime | None:
        """Read a time into UTC. One without a zone is taken to be in UTC."""
        if (text := self.text(column)) is None:
            return None
        with errors_at(column):
            return self.locale.time(text, column)

    def flag(self, column: str) -> bool | None:
        if (text := self.text(column)) is None:
            return None
        if text.lower() not in TRUTHS:
            raise InputError(f"{column} is neither true nor false")
        return TRUTHS[text.lower()]

    def structure(self, column: str) -> Any:
        """Read an object or an array, given as such or as text. Other text comes back as it is."""
        value = self.cells.get(column)
        if isinstance(value, dict | list):
            return value
        text = self.text(column)
        if text is None or not text.startswith(("{", "[")):
            return text
        with errors_at(column):
            return _decode(text)

    def record(self, column: str) -> "Row":
        """Read the fields of a struct: nested, as JSON text, or flattened into `column.field`."""
        nested = self.structure(column)
        if isinstance(nested, dict):
            # BigQuery's console wraps a struct in an object under its own name.
            inner = nested.get(column)
            fields = by_column(inner if isinstance(inner, dict) else nested)
        else:
            prefix = f"{column}_"
            fields = {k[len(prefix) :]: v for k, v in self.cells.items() if k.startswith(prefix)}
        return Row(self.where, fields, self.locale)

    def _written(self, column: str) -> str:
        value = self.cells.get(column)
        if isinstance(value, str):
            return value.replace("\r\n", "\n").replace("\r", "\n").strip()
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return "" if value is None else str(value)


@dataclass(frozen=True)
class Table:
    label: str
    columns: Columns
    """In snake case. JSON may leave out nulls, so there a later row can have more."""
    records: Callable[[], Records]
    delimiter: str = ","

    def rows(self) -> Iterator[Row | Rejected]:
        """Yield the rows. A malformed one is rejected with its place, and reading goes on."""
        locale = Locale(self._cells, self.delimiter)
        try:
            for record in self.records():
                yield record if isinstance(record, Rejected) else Row(*record, locale)
        except READ_ERRORS as error:
            yield rejected(self.label, describe_read_error(error))

    def _cells(self, column: str | None) -> Iterator[object]:
        for row in self.rows():
            if isinstance(row, Row):
                yield from [row.cells.get(column)] if column else row.cells.values()


def find_table(file: InputFile, is_wanted: Callable[[Columns], object]) -> Table | None:
    """Find a file's table, if it has the wanted columns. They also tell a header from a title."""
    is_json = STARTS_WITH_OBJECT.match(file.head)
    if is_parquet(file):
        table = Table(file.label, _parquet_columns(file), partial(_parquet_records, file))
    elif not is_json and (layout := find_layout(file.head, is_wanted)):
        records = partial(_csv_records, file, layout)
        table = Table(file.label, frozenset(layout.names), records, layout.delimiter)
    elif is_json or JSON_AFTER_A_BANNER.match(file.head):
        # The file itself is read only if its first row outgrows the head.
        head = InputFile(file.label, file.head.encode(errors="replace"))
        columns = _json_columns(head) or _json_columns(file if is_json else head)
        table = Table(file.label, columns, partial(_json_records, file))
    else:
        return None
    return table if is_wanted(table.columns) else None


def is_parquet(file: InputFile) -> bool:
    # A header line may begin with the same letters, but no control character follows them.
    return file.head.startswith(PARQUET_MAGIC) and file.head[4:5] < " "


def by_column(cells: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_name(str(key)): value for key, value in cells.items()}


def _csv_records(file: InputFile, layout: Layout) -> Records:
    # Where two columns have one name, the first counts.
    places = {name: layout.names.index(name) for name in layout.names if name}
    for row in read_rows(file, layout):
        if isinstance(row, Rejected):
            yield row
        else:
            yield Located(row[0], {name: row[1][place] for name, place in places.items()})


def _json_records(file: InputFile) -> Records:
    for item in read_values(file):
        yield Located(item.where, by_column(item.value)) if isinstance(item, Located) else item


def _json_columns(file: InputFile) -> Columns:
    sample = islice(_json_records(file), MAX_SAMPLE_ROWS)
    return frozenset(key for row in sample if isinstance(row, Located) for key in row.value)


def _parquet_records(file: InputFile) -> Records:
    # As JSON, cells need no further packages to reach Python, and read like any other JSON's.
    rows = _query_parquet(file, f"SELECT to_json(whole_row) FROM {PARQUET_SCAN} AS whole_row")
    for number, (row,) in enumerate(rows, 1):
        yield Located(f"{file.label}:{number}", by_column(decode_json(row)))


def _parquet_columns(file: InputFile) -> Columns:
    with suppress(*READ_ERRORS):
        described = _query_parquet(file, f"DESCRIBE FROM {PARQUET_SCAN}")
        return frozenset(column_name(name) for name, *_ in described)
    return frozenset()


def _query_parquet(file: InputFile, sql: str) -> Iterator[tuple[Any, ...]]:
    import duckdb

    with ExitStack() as stack:
        path = file.path
        # Parquet is read from its end, so piped or compressed input is copied out first.
        if path is None or stack.enter_context(path.open("rb")).read(4) != PARQUET_MAGIC.encode():
            path = Path(stack.enter_context(TemporaryDirectory())) / "table.parquet"
            with file.binary() as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        try:
            with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as db:
                db.execute(sql, [glob.escape(str(path.absolute()))])
                while rows := db.fetchmany(FETCHED_AT_ONCE):
                    yield from rows
        except duckdb.Error as error:
            raise OSError("the Parquet file is damaged or cut short") from error


def _decode(text: str) -> Any:
    try:
        return decode_json(text)
    except InputError:
        # pandas saves a struct as Python prints it.
        failures = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
        raise
