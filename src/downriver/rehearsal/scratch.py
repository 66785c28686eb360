"""A copy of a DuckDB database's tables, in memory, in which anything may be tried."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import sqlglot
from duckdb import DuckDBPyConnection
from sqlglot import exp

from downriver.model.errors import DownriverError, InputError

# MERGED rehearsal.quoting
# Names and text, as DuckDB's SQL spells them.


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


# MERGED rehearsal.contents
# What a table holds, summed up so that two versions of it can be compared without their rows.


class Contents(NamedTuple):
    columns: dict[str, str]
    rows: int
    checksums: tuple[int | None, ...]
    """Of whole rows, and then of each column. The order of the rows plays no part."""


def contents_of(cursor: DuckDBPyConnection, table: str) -> Contents:
    relation = cursor.sql(f"FROM {table}")
    columns = dict(zip(relation.columns, map(str, relation.types), strict=True))
    values = [f"{_comparable(*column)} AS c{at}" for at, column in enumerate(columns.items())]
    names = [f"c{at}" for at in range(len(columns))]
    sums = ", ".join(f"sum(hash({name}))" for name in [", ".join(names), *names])
    query = f"SELECT count(*), {sums} FROM (SELECT {', '.join(values)} FROM {table})"
    [(rows, *checksums)] = cursor.execute(query).fetchall()
    return Contents(columns, rows, tuple(checksums))


def _comparable(column: str, type_: str) -> str:
    """To ten digits, since a sum's last ones depend on the order of its rows."""
    name = quoted(column)
    if type_ != "DOUBLE":
        return name
    scale = f"pow(10, floor(log10(abs({name}))))"
    rounded = f"round({name} / {scale}, 9) * {scale}"
    return f"CASE WHEN {name} = 0 OR NOT isfinite({name}) THEN {name} ELSE {rounded} END"


def difference(before: object, after: object) -> str:
    if isinstance(before, Contents) and isinstance(after, Contents):
        return "; ".join(_differences(before, after)) or "its values are paired differently"
    return "its result differs"


def altered_columns(before: Contents, after: Contents) -> set[str] | None:
    """Those that are gone, new or hold other values. None where the rows are others."""
    old, new = (set(zip(c.columns.items(), c.checksums[1:], strict=True)) for c in (before, after))
    altered = {name for (name, _), _ in old ^ new}
    return altered if altered and before.rows == after.rows else None


def _differences(before: Contents, after: Contents) -> Iterator[str]:
    old, new = before.columns, after.columns
    sums = [dict(zip(c.columns, c.checksums[1:], strict=True)) for c in (before, after)]
    kept = [name for name in old if name in new]
    groups = {
        "loses": [name for name in old if name not in new],
        "gains": [name for name in new if name not in old],
        "has another type in": [name for name in kept if old[name] != new[name]],
    }
    if before.rows != after.rows:
        yield f"has {after.rows:,} row{'s' * (after.rows != 1)} in place of {before.rows:,}"
    else:
        groups["differs in"] = [n for n in kept if old[n] == new[n] and sums[0][n] != sums[1][n]]
    yield from (f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)


# MERGED rehearsal.declarations
# A table's declaration, made fit for a copy in which its neighbours come and go.

REFERENCES = re.compile(r"\breferences\b", re.IGNORECASE)


def without_foreign_keys(statement: str) -> str:
    """DuckDB would not let the table that one refers to be replaced."""
    if not REFERENCES.search(statement):
        return statement
    with suppress(sqlglot.errors.SqlglotError):
        tree = sqlglot.parse_one(statement, "duckdb")
        if references := list(tree.find_all(exp.Reference)):
            for reference in references:
                holders = (exp.Constraint, exp.ColumnConstraint)
                key = reference.find_ancestor(*holders) or reference.find_ancestor(exp.ForeignKey)
                (key or reference).pop()
            return tree.sql("duckdb")
    return statement


# MERGED rehearsal.scratch

SHELF = "downriver_shelf"
SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    # Or a missing table would be looked for among this program's variables.
    "python_enable_replacements": False,
    # With more threads, the order of rows and so the last digits of sums vary from run to run.
    "threads": 1,
}
# Not COPY, ATTACH, EXPORT and the like, which could write outside the copy.
HARMLESS = {
    "SELECT",
    "CREATE",
    "INSERT",
    "UPDATE",
    "DELETE",
    "MERGE_INTO",
    "ALTER",
    "DROP",
    "MULTI",
}
# These let a SELECT write a file. From DuckDB 2 on, the locked settings stop them too.
WRITES_A_FILE = re.compile(r"\benable_(?:logging|profiling)\b", re.IGNORECASE)
MACROS = """
    SELECT schema_name, function_name, parameters, function_type, macro_definition
    FROM duckdb_functions() WHERE database_name = ? AND macro_definition IS NOT NULL
"""
# Each table's columns and constraints: what follows its name, which may hold a bracket too.
DECLARATIONS = r"""
    SELECT lower(schema_name), lower(table_name), regexp_replace(sql, '^([^"(]|"[^"]*")*', '')
    FROM duckdb_tables() WHERE database_name = ?
"""


class Version(StrEnum):
    ORIGINAL = "original"
    BASELINE = "baseline"


class CannotRunError(DownriverError):
    """A statement failed, or is of a kind that is not rehearsed."""


class Scratch:
    """Tables go by their names in the pipeline's code, with or without a database and schema."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, catalog: str) -> None:
        self._connection = connection
        self._catalog = catalog
        self._shelved: set[tuple[Version, str]] = set()
        self._declarations: dict[tuple[str, ...], str] = {}
        connection.execute(f"ATTACH ':memory:' AS {SHELF}")

    def copy(self, database: Path | None, tables: Iterable[str]) -> None:
        """Those of the tables that the database has. It is opened for reading only, and closed."""
        tables, run = list(tables), self._connection.execute
        catalog, macros = quoted(self._catalog), []
        if database:
            try:
                run(f"ATTACH {literal(str(database))} AS {catalog} (READ_ONLY, TYPE duckdb)")
            except duckdb.Error as error:
                raise InputError(f"{database}: cannot be read: {first_line(error)}") from None
            run(f"USE {catalog}")
            for table in tables:
                with suppress(CannotRunError):
                    self.shelve(table, Version.ORIGINAL)
            macros = run(MACROS, [self._catalog]).fetchall()
            declared = run(DECLARATIONS, [self._catalog]).fetchall()
            self._declarations = {(schema, table): body for schema, table, body in declared}
            run(f"USE {SHELF}; DETACH {catalog}")
        run(f"ATTACH ':memory:' AS {catalog}; USE {catalog}")
        for schema in {_parts(table)[0] for table in tables} | {macro[0] for macro in macros}:
            run(f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)}")
        for table in tables:
            self.restore(table, Version.ORIGINAL)
        for schema, name, parameters, kind, body in macros:
            head = f"{quoted(schema)}.{quoted(name)}({', '.join(map(quoted, parameters))})"
            with suppress(CannotRunError):
                self.run(
                    f"CREATE MACRO {head} AS {'TABLE' if kind == 'table_macro' else ''} {body}"
                )

    @contextmanager
    def session(self, schema: str | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection of its own, whose temporary tables go with it."""
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(f"USE {quoted(self._catalog)}.{quoted(schema or 'main')}")
                yield cursor
        except duckdb.Error as error:
            raise CannotRunError(first_line(error)) from None

    def run(self, sql: str, schema: str | None = None) -> None:
        with self.session(schema) as cursor:
            statements = cursor.extract_statements(sql)
            if refused := {statement.type.name for statement in statements} - HARMLESS:
                raise CannotRunError(f"{min(refused)} statements are not rehearsed")
            if called := WRITES_A_FILE.search(sql):
                raise CannotRunError(f"{called[0]} is not rehearsed")
            keyless = [without_foreign_keys(statement.query) for statement in statements]
            is_as_given = keyless == [statement.query for statement in statements]
            cursor.execute(sql if is_as_given else "\n;".join(keyless))

    def name(self, table: str, version: Version | None = None) -> str:
        """As SQL: the table itself, or a version of it on the shelf."""
        if version:
            return f"{SHELF}.main.{quoted('.'.join([version, *_parts(table)]))}"
        return ".".join(map(quoted, (self._catalog, *_parts(table))))

    def has(self, table: str, version: Version) -> bool:
        return (version, self.name(table)) in self._shelved

    def shelve(self, table: str, version: Version) -> None:
        self._copy(self.name(table), self.name(table, version))
        self._shelved.add((version, self.name(table)))

    def restore(self, table: str, version: Version) -> None:
        """As a plain table, or not at all where there is no such version."""
        self.drop(table)
        if self.has(table, version):
            self._copy(self.name(table, version), self.name(table))

    def restore_as_declared(self, table: str) -> None:
        """The original with its keys and defaults, which SQL that adds to it may rely on."""
        name, original = self.name(table), self.name(table, Version.ORIGINAL)
        if body := self._declarations.get(_parts(table)):
            self.drop(table)
            with suppress(CannotRunError):
                self.run(f"CREATE TABLE {name} {body}; INSERT INTO {name} FROM {original}")
                return
        self.restore(table, Version.ORIGINAL)

    def drop(self, table: str) -> None:
        try:
            self.run(f"DROP TABLE IF EXISTS {self.name(table)}")
        except CannotRunError:
            self.run(f"DROP VIEW IF EXISTS {self.name(table)}")

    def contents(self, table: str) -> Contents:
        with self.session() as cursor:
            return contents_of(cursor, self.name(table))

    def _copy(self, source: str, target: str) -> None:
        try:
            self._connection.execute(f"CREATE OR REPLACE TABLE {target} AS FROM {source}")
        except duckdb.Error as error:
            raise CannotRunError(first_line(error)) from None


@contextmanager
def scratch_copy(
    database: Path | None, catalog: str, tables: Iterable[str], files: Path | None = None
) -> Iterator[Scratch]:
    """`files` is where SQL that reads a file by a relative path finds it."""
    with TemporaryDirectory(prefix="downriver-") as folder:
        settings = SETTINGS | {"temp_directory": folder}
        with duckdb.connect(
            Path(folder, "downriver_scratch.duckdb"), config=settings
        ) as connection:
            if files:
                connection.execute(f"SET GLOBAL file_search_path = {literal(str(files))}")
            connection.execute("SET lock_configuration = true")
            scratch = Scratch(connection, catalog)
            scratch.copy(database, tables)
            yield scratch


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _parts(table: str) -> tuple[str, ...]:
    return ("main", *table.lower().split("."))[-2:]
