"""Parquet and CSV files on this machine."""

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb

from downriver.connectors.duckdb import SETTINGS
from downriver.infer.scanning import delta
from downriver.infer.scanning.base import Rows, file_id
from downriver.infer.scanning.csv_files import read_csv
from downriver.infer.scanning.duck import file_list, read_relation, selected
from downriver.infer.scanning.file_tables import FileTable, Snapshot, TableFormat
from downriver.infer.tables import FullScan
from downriver.model.errors import InputError
from downriver.plugins.extras import needs_extra
from downriver.sources.files import InputFile

# With no folder to spill to, DuckDB writes nothing.
READING_FILES: dict[str, Any] = SETTINGS | {
    "enable_external_access": True,
    "temp_directory": "",
    "threads": 1,
}
# DuckDB reads a very wide decimal as a float, and so a column that is a float in only some parts.
INEXACT_COLUMNS = """
    SELECT name FROM parquet_schema({}) GROUP BY name
    HAVING max(precision) > 38 OR count(DISTINCT type IN ('FLOAT', 'DOUBLE')) > 1
"""


def absolute(path: str | Path) -> PurePosixPath:
    """Links stay as they are, as in the paths that a watched job reports."""
    return PurePosixPath(Path(os.path.abspath(path)).as_posix())  # noqa: PTH100


def read_files(connection: duckdb.DuckDBPyConnection, table: FileTable, limit: int) -> Rows:
    if not table.is_parquet:
        parts = {InputFile(str(part), Path(part)): table.partition(part) for part in table.parts}
        return read_csv(parts, limit)
    is_partitioned = bool(table.partition(table.parts[0]))
    options = f"union_by_name = {len(table.parts) > 1}, hive_partitioning = {is_partitioned}"
    relation = f"read_parquet({file_list(table.parts)}, {options})"
    return _read_parquet(connection, Snapshot(relation, list(map(Path, table.parts))), limit)


def read_versioned(
    connection: duckdb.DuckDBPyConnection, folder: Path, table_format: TableFormat, limit: int
) -> Rows:
    """Read only the current version of a table that keeps its old ones."""
    if table_format is TableFormat.DELTA:
        return _read_parquet(connection, delta.current_snapshot(connection, folder), limit)
    if not (find_spec("pyiceberg") and find_spec("pyarrow")):
        raise InputError(needs_extra("reading an Iceberg table", "iceberg"))
    from downriver.infer.scanning import iceberg

    return _read_parquet(connection, iceberg.current_snapshot(connection, folder), limit)


def _read_parquet(connection: duckdb.DuckDBPyConnection, snapshot: Snapshot, limit: int) -> Rows:
    relation, files, doubt = snapshot
    try:
        rows = read_relation(connection, relation, limit)
    except (duckdb.Error, UnicodeError):
        raise InputError("the Parquet file is damaged, cut short or unreadable") from None

    def batches(
        scratch: duckdb.DuckDBPyConnection, names: Sequence[str]
    ) -> Iterator[duckdb.DuckDBPyRelation]:
        if doubt:
            raise InputError(doubt)
        if (
            inexact := files
            and scratch.execute(INEXACT_COLUMNS.format(file_list(files))).fetchall()
        ):
            raise InputError(f"{inexact[0][0]} cannot be read to its last digit")
        yield selected(scratch, relation, names)

    return rows._replace(full_scan=FullScan(batches, frozenset(map(file_id, files))))
