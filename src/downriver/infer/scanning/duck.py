"""Sample what DuckDB reads by itself: its own files, and Parquet."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from numpy.typing import NDArray

from downriver.connectors.base import Database
from downriver.connectors.duckdb import SETTINGS
from downriver.connectors.urls import existing_file
from downriver.infer.scanning import base
from downriver.infer.scanning.base import Listed, RawColumn, Rows, file_id
from downriver.infer.scanning.file_tables import FileTable, Snapshot
from downriver.infer.tables import Batches, Declared, DeclaredReference, FullScan
from downriver.model.errors import InputError
from downriver.model.names import Name, quoted
from downriver.plugins.connectors import Relation

NUMBERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "DOUBLE", "DECIMAL", "BOOLEAN")
WHOLE = re.compile(r"(?:[A-Z]*INT(?:EGER)?|DECIMAL\(\d+,0\))\Z")
TEXTS = ("VARCHAR", "UUID")
MAX_EXACT = 1e15
# With no folder to spill to, DuckDB writes nothing.
READING_FILES: dict[str, Any] = {**SETTINGS, "temp_directory": "", "threads": 1}
READING_FILES["enable_external_access"] = True
# DuckDB reads a very wide decimal as a float, and so a column that is a float in only some parts.
INEXACT_COLUMNS = """
    SELECT name FROM parquet_schema({}) GROUP BY name
    HAVING max(precision) > 38 OR count(DISTINCT type IN ('FLOAT', 'DOUBLE')) > 1
"""
CONSTRAINTS = """
    SELECT constraint_column_names, referenced_table, referenced_column_names
    FROM duckdb_constraints()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?
      AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
    ORDER BY constraint_index
"""


def duckdb_tables(database: Database) -> Iterator[Listed]:
    with database.snapshot() as snapshot:
        relations = list(snapshot.relations.values())
    for relation in relations:
        prefix = Name(snapshot.namespace, f"{snapshot.database}.{relation.schema}.")
        bare = relation.name.removeprefix(prefix.name)
        name = bare if relation.schema == "main" else f"{relation.schema}.{bare}"
        read = partial(_read_table, database, prefix, relation)
        yield Listed(name, Name(snapshot.namespace, relation.name), read, relation.is_view)


def parquet_snapshot(table: FileTable) -> Snapshot:
    is_partitioned = bool(table.partition(table.parts[0]))
    options = f"union_by_name = {len(table.parts) > 1}, hive_partitioning = {is_partitioned}"
    relation = f"read_parquet({file_list(table.parts)}, {options})"
    return Snapshot(relation, list(map(Path, table.parts)))


def read_parquet(connection: DuckDBPyConnection, snapshot: Snapshot, limit: int) -> Rows:
    try:
        rows = _sample(connection, snapshot.relation, limit)
    except (duckdb.Error, UnicodeError):
        raise InputError("the Parquet file is damaged, cut short or unreadable") from None
    storage = frozenset(map(file_id, snapshot.files))
    return rows._replace(full_scan=FullScan(partial(_scan_parquet, snapshot), storage))


def file_list(paths: Iterable[str | PurePath]) -> str:
    """Render paths as a list for DuckDB, which would take them for patterns."""
    return "[" + ", ".join(text_literal(glob.escape(str(path))) for path in paths) + "]"


def text_literal(text: str) -> str:
    return quoted(text, quote="'")


def raw_columns(relation: DuckDBPyRelation) -> list[RawColumn]:
    types = _types(relation)
    arrays = relation.select(", ".join(_comparable(*column) for column in types)).fetchnumpy()
    columns = []
    for (name, type_name), array in zip(types, arrays.values(), strict=True):
        values = _unmasked(array)
        if WHOLE.match(type_name) and (np.abs(values) >= MAX_EXACT).any():
            (digits,) = relation.select(f"{quoted(name)}::VARCHAR").fetchnumpy().values()
            values = _unmasked(digits)
        columns.append(RawColumn(name, type_name, values))
    return columns


def _scan_parquet(snapshot: Snapshot, scratch: DuckDBPyConnection, names: Sequence[str]) -> Batches:
    relation, files, doubt = snapshot
    if doubt:
        raise InputError(doubt)
    if files and (inexact := scratch.execute(INEXACT_COLUMNS.format(file_list(files))).fetchall()):
        raise InputError(f"{inexact[0][0]} cannot be read to its last digit")
    yield scratch.sql(f"SELECT {', '.join(map(quoted, names))} FROM {relation}")


def _scan_table(
    path: Path, name: str, scratch: DuckDBPyConnection, names: Sequence[str]
) -> Batches:
    alias = quoted(file_id(path))
    scratch.execute(f"ATTACH IF NOT EXISTS {text_literal(str(path))} AS {alias} (READ_ONLY)")
    yield scratch.sql(f"SELECT {', '.join(map(quoted, names))} FROM {alias}.{name}")


def _read_table(database: Database, prefix: Name, relation: Relation, limit: int) -> Rows:
    table = relation.name.removeprefix(prefix.name)
    path, name = existing_file(database.url), quoted(relation.schema, table)
    try:
        # A file that stayed open would be inherited by workers, without DuckDB's threads.
        with database.connect() as connection:
            found = connection.execute(CONSTRAINTS, [relation.schema, table]).fetchall()
            key = next((tuple(columns) for columns, parent, _ in found if not parent), ())
            rows = _sample(connection, name, limit, key)
    except duckdb.Error as error:
        # The message may quote a value.
        raise InputError(f"cannot be read: {type(error).__name__}") from None
    references = tuple(
        DeclaredReference(tuple(own), Name(prefix.namespace, prefix.name + parent), tuple(theirs))
        for own, parent, theirs in found
        if parent
    )
    storage = [] if relation.is_view else [f"{file_id(path)}/{relation.schema}/{table}"]
    full = FullScan(partial(_scan_table, path, name), frozenset(storage))
    return rows._replace(declared=Declared(key, references), full_scan=full)


def _sample(
    connection: DuckDBPyConnection, relation: str, limit: int, key: tuple[str, ...] = ()
) -> Rows:
    whole = connection.sql(f"FROM {relation}")
    ((total,),) = whole.aggregate("count(*)").fetchall()

    def head() -> base.Head:
        ids = (quoted(n) if WHOLE.match(t) or t in TEXTS else "NULL" for n, t in _types(whole))
        return whole.limit(base.HEAD_ROWS).select(", ".join(ids)).fetchall()

    def fetch(cut: base.Cut) -> list[RawColumn]:
        if cut.place is None:
            return raw_columns(whole.limit(cut.most))
        digest = f"md5(lower(trim({quoted(whole.columns[cut.place])}::VARCHAR)))"
        return raw_columns(whole.filter(f"{digest} < '{cut.below}'").limit(cut.most))

    preferred = whole.columns.index(key[0]) if key else None
    columns, place = base.draw(total, limit, head, fetch, lambda c: len(c[0].values), preferred)
    return Rows(columns, total, None if place is None else whole.columns[place])


def _types(relation: DuckDBPyRelation) -> list[tuple[str, str]]:
    return list(zip(relation.columns, map(str, relation.types), strict=True))


def _comparable(name: str, type_name: str) -> str:
    column = quoted(name)
    if type_name.endswith("]"):
        return f"{column}::VARCHAR"
    if type_name == "FLOAT":
        # By way of its shortest text, so that 0.1 stays 0.1.
        return f"{column}::VARCHAR::DOUBLE"
    if type_name.removeprefix("U").startswith(NUMBERS):
        return f"{column}::DOUBLE"
    if type_name.startswith(("DATE", "TIMESTAMP")):
        return f"CASE WHEN isfinite({column}) THEN make_timestamp(epoch_us({column})) END"
    return f"md5({column})" if type_name == "BLOB" else f"{column}::VARCHAR"


def _unmasked(array: Any) -> NDArray[Any]:
    values = np.array(np.ma.getdata(array))
    values[np.ma.getmaskarray(array)] = None
    return values
