"""Read the current version of a Delta Lake table from its log, as the Delta protocol says."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import msgspec

from downriver.infer.scanning.duck import file_list, text_literal
from downriver.infer.scanning.file_tables import DELTA_LOG, Snapshot, file_within, no_rows
from downriver.model.errors import InputError
from downriver.model.names import quoted

COMMIT = re.compile(r"(\d{20})\.json")
CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[\w-]+)?\.(?:parquet|json)")
MAX_READER_VERSION = 3
# The first two are refused only where the table makes use of them.
READER_FEATURES = frozenset(
    {"deletionVectors", "columnMapping", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
)
TYPES = {
    "byte": "TINYINT",
    "short": "SMALLINT",
    "long": "BIGINT",
    "timestamp": "TIMESTAMPTZ",
    "timestamp_ntz": "TIMESTAMP",
}
SAME_IN_DUCKDB = re.compile(r"string|integer|float|double|boolean|date|decimal\(\d+, ?\d+\)")
FILE = "_downriver_file"


class _Struct(msgspec.Struct, rename="camel", frozen=True):
    """A part of the log, whose fields are in camel case there."""


class _DeletionVector(_Struct, frozen=True):
    path_or_inline_dv: str
    offset: int | None = None


class _File(_Struct, frozen=True):
    path: str
    partition_values: dict[str, str | None] | None = None
    deletion_vector: _DeletionVector | None = None

    @property
    def key(self) -> tuple[str, _DeletionVector | None]:
        return unquote(self.path), self.deletion_vector


class _Metadata(_Struct, frozen=True):
    schema_string: str
    partition_columns: list[str]
    configuration: dict[str, str | None] | None = None


class _Protocol(_Struct, frozen=True):
    min_reader_version: int
    reader_features: list[str] | None = None


class _Action(_Struct, frozen=True):
    add: _File | None = None
    remove: _File | None = None
    sidecar: _File | None = None
    meta_data: _Metadata | None = None
    protocol: _Protocol | None = None


class _Field(_Struct, frozen=True):
    name: str
    type: Any


class _Schema(_Struct, frozen=True):
    fields: list[_Field]


ACTION = msgspec.json.Decoder(_Action)


def current_snapshot(connection: duckdb.DuckDBPyConnection, folder: Path) -> Snapshot:
    try:
        files, metadata, protocol = _replay(connection, folder / DELTA_LOG)
        fields = msgspec.json.decode(metadata.schema_string, type=_Schema).fields
    except (OSError, UnicodeError, msgspec.DecodeError, duckdb.Error):
        raise InputError("its Delta log is damaged or unreadable") from None
    if feature := next(_unread_features(files, metadata, protocol), None):
        raise InputError(f"it is a Delta table with {feature}, which only Spark's catalog reads")
    paths = [file_within(folder, unquote(file.path)) for file in files]
    empty = no_rows([field.name for field in fields])
    if not files:
        return Snapshot(f"({empty})", [])
    partitions = [field for field in fields if field.name in metadata.partition_columns]
    values = ", ".join(
        f"({', '.join([text_literal(str(path)), *(_partition(file, p) for p in partitions)])})"
        for path, file in zip(paths, files, strict=True)
    )
    columns = ", ".join(f"{'p' if f in partitions else 'f'}.{quoted(f.name)}" for f in fields)
    # A column that was added later is null in the files that came before it.
    relation = f"""(SELECT {columns} FROM (
        FROM read_parquet({file_list(paths)}, union_by_name = true, hive_partitioning = false,
            filename = '{FILE}')
        UNION ALL BY NAME {empty}
    ) f JOIN (VALUES {values}) p({", ".join([FILE, *(quoted(p.name) for p in partitions)])})
    USING ({FILE}))"""
    return Snapshot(relation, paths)


def _replay(
    connection: duckdb.DuckDBPyConnection, log: Path
) -> tuple[list[_File], _Metadata, _Protocol]:
    files: dict[object, _File] = {}
    metadata, protocol = None, None
    for path in _log_files(log):
        actions = list(_actions(connection, path))
        for action in actions:
            if action.remove:
                files.pop(action.remove.key, None)
        for action in actions:
            if action.add:
                files[action.add.key] = action.add
            metadata, protocol = action.meta_data or metadata, action.protocol or protocol
    if metadata is None or protocol is None:
        raise InputError("its Delta log has no schema")
    return sorted(files.values(), key=lambda file: file.path), metadata, protocol


def _log_files(log: Path) -> list[Path]:
    """List the parts of the last complete checkpoint, and then each later commit."""
    commits, checkpoints = {}, defaultdict(list)
    for path in sorted(log.iterdir()):
        if found := COMMIT.fullmatch(path.name):
            commits[int(found[1])] = path
        elif found := CHECKPOINT.fullmatch(path.name):
            checkpoints[int(found[1]), int(found[2] or 1)].append(path)
    whole = {n: own[:parts] for (n, parts), own in checkpoints.items() if len(own) >= parts}
    start = max(whole, default=-1)
    later = sorted(version for version in commits if version > start)
    if later != list(range(start + 1, start + 1 + len(later))):
        raise InputError("its Delta log lacks some of its commits")
    return [*whole.get(start, ()), *(commits[version] for version in later)]


def _actions(connection: duckdb.DuckDBPyConnection, path: Path) -> Iterator[_Action]:
    if path.suffix == ".json":
        actions = ACTION.decode_lines(path.read_bytes())
    else:
        query = f"""SELECT to_json(action) FROM (
            SELECT COLUMNS('^(add|sidecar|metaData|protocol)$')
            FROM read_parquet({file_list([path])}, hive_partitioning = false)) action"""
        actions = [ACTION.decode(text) for (text,) in connection.execute(query).fetchall()]
    for action in actions:
        yield action
        if action.sidecar and path.parent.name == DELTA_LOG:
            name = unquote(action.sidecar.path).rpartition("/")[2]
            yield from _actions(connection, path.parent / "_sidecars" / name)


def _unread_features(files: list[_File], metadata: _Metadata, protocol: _Protocol) -> Iterator[str]:
    if protocol.min_reader_version > MAX_READER_VERSION:
        yield "a newer protocol"
    if any(file.deletion_vector for file in files):
        yield "deletion vectors"
    if (metadata.configuration or {}).get("delta.columnMapping.mode", "none") != "none":
        yield "column mapping"
    for feature in sorted(set(protocol.reader_features or ()) - READER_FEATURES):
        yield f"the feature {feature}"


def _partition(file: _File, field: _Field) -> str:
    """Render a file's value of a partition column, which the log gives. An empty one is null."""
    type_name = TYPES.get(str(field.type), str(field.type))
    if type_name not in TYPES.values() and not SAME_IN_DUCKDB.fullmatch(type_name):
        raise InputError(f"it is partitioned by {field.name}, whose type is not read here")
    value = (file.partition_values or {}).get(field.name)
    if value and type_name == "TIMESTAMPTZ" and "T" not in value:
        value += "Z"
    return f"CAST({text_literal(value) if value else 'NULL'} AS {type_name})"
