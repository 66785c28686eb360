"""What DuckDB scans: its own files, and Parquet."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from numpy.typing import NDArray
from sqlalchemy import URL

from downriver.connectors import duckdb as engine
from downriver.connectors.base import quoted
from downriver.connectors.urls import existing_file
from downriver.infer.scanning import base
from downriver.infer.scanning.base import Listed, RawColumn, Rows, file_id
from downriver.infer.tables import Declared, DeclaredReference, FullScan
from downriver.model.errors import InputError
from downriver.model.names import Name

NUMBERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "DOUBLE", "DECIMAL", "BOOLEAN")
WHOLE = re.compile(r"(?:[A-Z]*INT(?:EGER)?|DECIMAL\(\d+,0\))\Z")
TEXTS = ("VARCHAR", "UUID")
LARGEST_EXACT = 1e15
CONSTRAINTS = """
    SELECT constraint_column_names, referenced_table, referenced_column_names
    FROM duckdb_constraints()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?
      AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
    ORDER BY constraint_index
"""


@contextmanager
def duckdb_tables(url: URL) -> Iterator[list[Listed]]:
    with engine.look(url) as snapshot, engine.connect(url) as connection:
        listed = []
        for relation in snapshot.relations.values():
            prefix = f"{snapshot.database}.{relation.schema}."
            bare = relation.name.removeprefix(prefix)
            name = bare if relation.schema == "main" else f"{relation.schema}.{bare}"
            schema = Name(snapshot.namespace, prefix)
            full = _full_scan(existing_file(url), relation.schema, bare, is_view=relation.is_view)
            read = partial(_read_table, connection, schema, relation.schema, bare, full)
            listed.append(
                Listed(name, Name(schema.namespace, relation.name), read, relation.is_view)
            )
        yield listed


def _full_scan(path: Path, schema: str, table: str, *, is_view: bool) -> FullScan:
    def batches(scratch: DuckDBPyConnection, names: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        file, alias = text_literal(str(path)), file_id(path)
        scratch.execute(f"ATTACH IF NOT EXISTS {file} AS {quoted(alias)} (READ_ONLY)")
        yield selected(scratch, quoted(alias, schema, table), names)

    return FullScan(batches, frozenset([] if is_view else [f"{file_id(path)}/{schema}/{table}"]))


def file_list(paths: Iterable[str | PurePath]) -> str:
    """Spell paths as a list for DuckDB, which would take them for patterns."""
    return "[" + ", ".join(text_literal(glob.escape(str(path))) for path in paths) + "]"


def text_literal(text: str) -> str:
    return quoted(text, quote="'")


def selected(scratch: DuckDBPyConnection, relation: str, names: Sequence[str]) -> DuckDBPyRelation:
    return scratch.sql(f"SELECT {', '.join(map(quoted, names))} FROM {relation}")


def _read_table(
    connection: DuckDBPyConnection,
    prefix: Name,
    schema: str,
    table: str,
    full: FullScan,
    limit: int,
) -> Rows:
    found = connection.execute(CONSTRAINTS, [schema, table]).fetchall()
    key = next((tuple(columns) for columns, parent, _ in found if not parent), ())
    references = tuple(
        DeclaredReference(tuple(own), Name(prefix.namespace, prefix.name + parent), tuple(theirs))
        for own, parent, theirs in found
        if parent
    )
    try:
        rows = read_relation(connection, quoted(schema, table), limit, key)
    except duckdb.Error as error:
        # The message may quote a value.
        raise InputError(f"cannot be read: {type(error).__name__}") from None
    return rows._replace(declared=Declared(key, references), full_scan=full)


def read_relation(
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


def raw_columns(relation: DuckDBPyRelation) -> list[RawColumn]:
    types = _types(relation)
    arrays = relation.select(", ".join(_comparable(*column) for column in types)).fetchnumpy()
    columns = []
    for (name, type_name), array in zip(types, arrays.values(), strict=True):
        values = _unmasked(array)
        if WHOLE.match(type_name) and (np.abs(values) >= LARGEST_EXACT).any():
            (digits,) = relation.select(f"{quoted(name)}::VARCHAR").fetchnumpy().values()
            values = _unmasked(digits)
        columns.append(RawColumn(name, type_name, values))
    return columns


def _types(relation: DuckDBPyRelation) -> list[tuple[str, str]]:
    return list(zip(relation.columns, map(str, relation.types), strict=True))


def _comparable(name: str, type_name: str) -> str:
    column = quoted(name)
    if type_name.endswith("]"):
        return f"{column}::VARCHAR"
    if type_name == "FLOAT":
        # By way of its shortest spelling, so that 0.1 stays 0.1.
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
