"""Read the current snapshot of an Apache Iceberg table, whose manifests PyIceberg decodes."""

import re
from collections import defaultdict
from pathlib import Path

import duckdb
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.metadata import TableMetadata

from downriver.infer.scanning.duck import file_list
from downriver.infer.scanning.file_tables import ICEBERG_METADATA, Snapshot, file_within, no_rows
from downriver.model.errors import InputError
from downriver.model.names import quoted

METADATA_FILE = re.compile(r"(v?)(\d+)[-.].*metadata\.json(?:\.gz)?")
ONLY_THE_CATALOG = "only its catalog can confirm that its newest metadata file is current"


class _Files(PyArrowFileIO):
    """Opens only what lies in the table's folder, wherever the table was when it was written."""

    def __init__(self, folder: Path, location: str = "") -> None:
        super().__init__()
        self._folder, self._location = folder, _without_scheme(location).rstrip("/") + "/"

    def path_of(self, location: str) -> Path:
        return file_within(self._folder, _without_scheme(location).removeprefix(self._location))

    def new_input(self, location: str) -> PyArrowFile:
        return self.opened(self.path_of(location))

    def opened(self, path: Path) -> PyArrowFile:
        return PyArrowFile(str(path), str(path), self.fs_by_scheme("file", None))


def current_snapshot(connection: duckdb.DuckDBPyConnection, folder: Path) -> Snapshot:
    try:
        newest, is_committed = _newest_metadata(folder / ICEBERG_METADATA)
        metadata = FromInputFile.table_metadata(_Files(folder).opened(newest))
        io, snapshot = _Files(folder, metadata.location), metadata.current_snapshot()
        manifests = snapshot.manifests(io) if snapshot else []
        files = [entry.data_file for own in manifests for entry in own.fetch_manifest_entry(io)]
    except InputError:
        raise
    except Exception:
        # Damaged Avro and JSON raise errors of many kinds.
        raise InputError("its Iceberg metadata is damaged or unreadable") from None
    _refuse_unread(metadata, files)
    paths = sorted(io.path_of(file.file_path) for file in files)
    selects = _selects(connection, metadata, paths) if paths else []
    empty = no_rows([field.name for field in metadata.schema().fields])
    relation = f"({' UNION ALL '.join([*selects, empty])})"
    return Snapshot(relation, paths, None if is_committed else ONLY_THE_CATALOG)


def _newest_metadata(folder: Path) -> tuple[Path, bool]:
    """Find the newest file, and whether it was surely committed, as `v7.metadata.json` was."""
    versions = defaultdict(list)
    for path in folder.iterdir():
        if found := METADATA_FILE.fullmatch(path.name):
            versions[int(found[2])].append((path, bool(found[1])))
    newest = versions[max(versions, default=0)]
    if len(newest) != 1:
        raise InputError("only its catalog can tell which of its Iceberg metadata files is current")
    return newest[0]


def _refuse_unread(metadata: TableMetadata, files: list[DataFile]) -> None:
    nested = {f.field_id: f.field_type for f in metadata.schema().fields}
    nested = {key: own for key, own in nested.items() if not own.is_primitive}
    earlier = (field for schema in metadata.schemas for field in schema.fields)
    if any(file.content != DataFileContent.DATA for file in files):
        raise _unread("delete files")
    if any(file.file_format != FileFormat.PARQUET for file in files):
        raise _unread("files that are not Parquet")
    if any(nested.get(field.field_id, field.field_type) != field.field_type for field in earlier):
        raise _unread("nested columns that were altered")


def _selects(
    connection: duckdb.DuckDBPyConnection, metadata: TableMetadata, paths: list[Path]
) -> list[str]:
    """Write a query for each layout of files. Columns are found by id, as names may change."""
    query = f"""SELECT file_name, list(field_id ORDER BY field_id), list(name ORDER BY field_id)
        FROM parquet_schema({file_list(paths)}) GROUP BY 1 ORDER BY 1"""
    try:
        layouts = connection.execute(query).fetchall()
    except (duckdb.Error, UnicodeError):
        raise InputError("a Parquet file of it is damaged, cut short or unreadable") from None
    fields, alike = metadata.schema().fields, defaultdict(list)
    partitioned = {field.source_id for spec in metadata.partition_specs for field in spec.fields}
    for path, ids, names in layouts:
        held = dict(zip(ids, names, strict=True))
        absent = [field for field in fields if field.field_id not in held]
        if not any(ids):
            raise _unread("imported files")
        if any(f.initial_default is not None or f.field_id in partitioned for f in absent):
            raise _unread("values that are not in its files")
        cells = (quoted(held[f.field_id]) if f.field_id in held else "NULL" for f in fields)
        columns = (f"{cell} AS {quoted(f.name)}" for cell, f in zip(cells, fields, strict=True))
        alike[", ".join(columns)].append(path)
    return [
        f"SELECT {columns} FROM read_parquet({file_list(own)}, union_by_name = true, "
        "hive_partitioning = false)"
        for columns, own in alike.items()
    ]


def _unread(feature: str) -> InputError:
    return InputError(f"it is an Iceberg table with {feature}, which only Spark's catalog reads")


def _without_scheme(location: str) -> str:
    return re.sub(r"\Afile:/+", "/", location)
