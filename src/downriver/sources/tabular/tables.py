"""Finding the table in a file, whatever its format."""

import glob
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.json_values import Located, decode_json, read_values
from downriver.sources.tabular import delimited
from downriver.sources.tabular.rows import Columns, Conventions, Record, Row, by_column, column_name

# MERGED sources.tabular.json_rows
# Rows as JSON objects: in an array, or one a line.

STARTS_WITH_OBJECT = re.compile(r'[\s\[]*\{\s*"')
AFTER_A_BANNER = re.compile(r'(?:.*\n){1,5}[\[{][\s{]*"')
SAMPLED_ROWS = 200


def is_json(file: InputFile) -> bool:
    return bool(STARTS_WITH_OBJECT.match(file.head))


def has_json_after_banner(file: InputFile) -> bool:
    """Command lines greet before they print. The greeting is rejected like any bad row."""
    return bool(AFTER_A_BANNER.match(file.head))


def columns(file: InputFile) -> Columns:
    """The keys of the first rows. Only one that outgrows the head has the file itself read."""
    head = InputFile(file.label, file.head.encode(errors="replace"))
    return _first_keys(head) or _first_keys(file if is_json(file) else head)


def records(file: InputFile) -> Iterator[Record | Rejected]:
    for item in read_values(file):
        yield Record(item.where, by_column(item.value)) if isinstance(item, Located) else item


def _first_keys(file: InputFile) -> Columns:
    sample = islice(records(file), SAMPLED_ROWS)
    return frozenset(key for row in sample if isinstance(row, Record) for key in row.cells)


# MERGED sources.tabular.parquet
# Rows of a Parquet file, through DuckDB.

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAGIC = "PAR1"
SCAN = "read_parquet(?, hive_partitioning = false)"
FETCHED_AT_ONCE = 500


def is_parquet(file: InputFile) -> bool:
    # A header line may begin with the same letters, but no control character follows them.
    return file.head.startswith(MAGIC) and file.head[len(MAGIC) : len(MAGIC) + 1] < " "


def columns_parquet(file: InputFile) -> Columns:
    """Empty where the file cannot be read."""
    with suppress(*READ_ERRORS), _query(file, f"DESCRIBE FROM {SCAN}") as result:
        return frozenset(column_name(name) for name, *_ in result.fetchall())
    return frozenset()


def records_parquet(file: InputFile) -> Iterator[Record]:
    # As JSON, cells need no further packages to reach Python, and read like any other JSON's.
    with _query(file, f"SELECT to_json(whole_row) FROM {SCAN} AS whole_row") as result:
        rows = (row for rows in iter(lambda: result.fetchmany(FETCHED_AT_ONCE), []) for row in rows)
        for number, (row,) in enumerate(rows, 1):
            yield Record(f"{file.label}:{number}", by_column(decode_json(row)))


@contextmanager
def _query(file: InputFile, sql: str) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    settings = {"autoinstall_known_extensions": False, "threads": 1}
    try:
        with _on_disk(file) as path, duckdb.connect(config={**settings}) as connection:
            yield connection.execute(sql, [glob.escape(str(path.absolute()))])
    except duckdb.Error as error:
        raise OSError("the Parquet file is damaged or cut short") from error


@contextmanager
def _on_disk(file: InputFile) -> Iterator[Path]:
    """Parquet is read from its end, so piped or compressed input is copied out first."""
    with ExitStack() as stack:
        if file.path and stack.enter_context(file.path.open("rb")).read(4) == MAGIC.encode():
            yield file.path
            return
        path = Path(stack.enter_context(TemporaryDirectory())) / "table.parquet"
        with file.binary() as stream, path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield path


# MERGED sources.tabular.tables


@dataclass(frozen=True)
class Table:
    label: str
    columns: Columns
    """In snake case. JSON may leave out nulls, so there a later row can have more."""
    records: Callable[[], Iterator[Record | Rejected]]
    usual_decimal_mark: str | None = "."

    def rows(self) -> Iterator[Row | Rejected]:
        """A malformed row is rejected with its place, and reading goes on with the next."""
        conventions = Conventions(self._cells, self.usual_decimal_mark)
        for record in self._readable_records():
            yield record if isinstance(record, Rejected) else Row(*record, conventions)

    def is_empty(self) -> bool:
        return next(self._readable_records(), None) is None

    def _cells(self) -> Iterator[tuple[str, object]]:
        for record in self._readable_records():
            if not isinstance(record, Rejected):
                yield from record.cells.items()

    def _readable_records(self) -> Iterator[Record | Rejected]:
        try:
            yield from self.records()
        except READ_ERRORS as error:
            yield rejected(self.label, describe_read_error(error))


def find_table(file: InputFile, is_wanted: Callable[[Columns], object]) -> Table | None:
    """The file's table, if it has the columns wanted. They also tell a header from a title."""
    if is_parquet(file):
        table = Table(file.label, columns_parquet(file), partial(records_parquet, file))
    elif not is_json(file) and (layout := delimited.find_layout(file.head, is_wanted)):
        read = partial(delimited.records, file, layout)
        # Spreadsheets turn to other delimiters where the comma is the decimal mark.
        mark = "." if layout.delimiter == "," else None
        table = Table(file.label, frozenset(layout.names), read, mark)
    elif is_json(file) or has_json_after_banner(file):
        table = Table(file.label, columns(file), partial(records, file))
    else:
        return None
    return table if is_wanted(table.columns) else None
