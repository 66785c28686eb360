"""Copy a DuckDB database's tables into memory, where SQL can be tried and its results compared."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import sqlglot
from duckdb import DuckDBPyConnection
from sqlglot import exp

from downriver.connectors.base import quoted
from downriver.model.definitions import Definition
from downriver.model.errors import DownriverError, InputError

SAVED = "downriver_saved"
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
HARMLESS = "SELECT CREATE INSERT UPDATE DELETE MERGE_INTO ALTER DROP MULTI"
# These let a SELECT write a file. From DuckDB 2 on, the locked settings stop them too.
WRITES_A_FILE = re.compile(r"\benable_(?:logging|profiling)\b", re.IGNORECASE)
REFERENCES = re.compile(r"\breferences\b", re.IGNORECASE)
MACROS = """
    SELECT schema_name, function_name, parameters, function_type, macro_definition
    FROM duckdb_functions() WHERE database_name = ? AND macro_definition IS NOT NULL
"""
# Each table's columns and constraints: what follows its name, which may hold a bracket too.
DECLARATIONS = r"""
    SELECT lower(schema_name), lower(table_name), regexp_replace(sql, '^([^"(]|"[^"]*")*', '')
    FROM duckdb_tables() WHERE database_name = ?
"""


class Contents(NamedTuple):
    """A summary of a table, by which two versions can be compared without their rows."""

    columns: dict[str, str]
    rows: int
    checksums: tuple[int | None, ...]
    """Of whole rows, and then of each column. The order of the rows plays no part."""


class Version(StrEnum):
    ORIGINAL = "original"
    BASELINE = "baseline"


class CannotRunError(DownriverError):
    """A statement failed, or is of a kind that is not rehearsed."""


class Scratch:
    """The copy. Tables go by their names in the pipeline's code, qualified or not."""

    def __init__(self, connection: DuckDBPyConnection, catalog: str) -> None:
        self._connection = connection
        self._catalog = catalog
        self._saved: set[tuple[Version, str]] = set()
        self._declarations: dict[tuple[str, ...], str] = {}

    def copy(self, database: Path | None, tables: Sequence[str]) -> None:
        """Copy those of the tables that the database has. It is only read, and then closed."""
        run, catalog, macros = self._connection.execute, quoted(self._catalog), []
        run(f"ATTACH ':memory:' AS {SAVED}")
        if database:
            path = quoted(str(database), quote="'")
            try:
                run(f"ATTACH {path} AS {catalog} (READ_ONLY, TYPE duckdb)")
            except duckdb.Error as error:
                raise InputError(f"{database}: cannot be read: {first_line(error)}") from None
            run(f"USE {catalog}")
            for table in tables:
                with suppress(CannotRunError):
                    self.save(table, Version.ORIGINAL)
            macros = run(MACROS, [self._catalog]).fetchall()
            declared = run(DECLARATIONS, [self._catalog]).fetchall()
            self._declarations = {(schema, table): body for schema, table, body in declared}
            run(f"USE {SAVED}; DETACH {catalog}")
        run(f"ATTACH ':memory:' AS {catalog}; USE {catalog}")
        for schema in {_parts(table)[0] for table in tables} | {macro[0] for macro in macros}:
            run(f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)}")
        for table in tables:
            self.restore(table, Version.ORIGINAL)
        for schema, name, parameters, kind, body in macros:
            head = f"{quoted(schema, name)}({', '.join(map(quoted, parameters))})"
            with suppress(CannotRunError):
                self.run(f"CREATE MACRO {head} AS {'TABLE' * (kind == 'table_macro')} {body}")

    @contextmanager
    def session(self, schema: str | None = None) -> Iterator[DuckDBPyConnection]:
        """Open a connection whose temporary tables go with it."""
        with _running(), self._connection.cursor() as cursor:
            cursor.execute(f"USE {quoted(self._catalog, schema or 'main')}")
            yield cursor

    def run(self, sql: str, schema: str | None = None) -> None:
        with self.session(schema) as cursor:
            statements = cursor.extract_statements(sql)
            if refused := {statement.type.name for statement in statements} - set(HARMLESS.split()):
                raise CannotRunError(f"{min(refused)} statements are not rehearsed")
            if called := WRITES_A_FILE.search(sql):
                raise CannotRunError(f"{called[0]} is not rehearsed")
            keyless = [_without_foreign_keys(statement.query) for statement in statements]
            is_as_given = keyless == [statement.query for statement in statements]
            cursor.execute(sql if is_as_given else "\n;".join(keyless))

    def name(self, table: str, version: Version | None = None) -> str:
        """Format the SQL name of a table, or of a saved version of it."""
        if version:
            return f"{SAVED}.main.{quoted('.'.join([version, *_parts(table)]))}"
        return quoted(self._catalog, *_parts(table))

    def has(self, table: str, version: Version) -> bool:
        return (version, self.name(table)) in self._saved

    def save(self, table: str, version: Version) -> None:
        self._copy(self.name(table), self.name(table, version))
        self._saved.add((version, self.name(table)))

    def restore(self, table: str, version: Version) -> None:
        """Put a saved version back as a plain table. With none, only drop the table."""
        self.drop(table)
        if self.has(table, version):
            self._copy(self.name(table, version), self.name(table))

    def restore_as_declared(self, table: str) -> None:
        """Put the original back with its keys and defaults, which an INSERT may rely on."""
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
            rows = cursor.sql(f"FROM {self.name(table)}")
            columns = dict(zip(rows.columns, map(str, rows.types), strict=True))
            values = [_comparable(*column) for column in columns.items()]
            sums = ", ".join(f"sum(hash({value}))" for value in [", ".join(values), *values])
            query = f"SELECT count(*), {sums} FROM {self.name(table)}"
            [(count, *checksums)] = cursor.execute(query).fetchall()
        return Contents(columns, count, tuple(checksums))

    def _copy(self, source: str, target: str) -> None:
        with _running():
            self._connection.execute(f"CREATE OR REPLACE TABLE {target} AS FROM {source}")


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise CannotRunError(first_line(error)) from None


@contextmanager
def scratch_copy(
    database: Path | None, definitions: Sequence[Definition], files: Path | None = None
) -> Iterator[Scratch]:
    """Copy what the definitions name. `files` is where SQL finds files by a relative path."""
    if database and not database.is_file():
        raise InputError(f"{database}: no such file")
    tables = sorted({name.name for d in definitions for name in (d.target, *d.inputs)})
    with TemporaryDirectory(prefix="downriver-") as folder:
        path = Path(folder, "downriver_scratch.duckdb")
        with duckdb.connect(path, config=SETTINGS | {"temp_directory": folder}) as connection:
            if files:
                connection.execute("SET GLOBAL file_search_path = " + quoted(str(files), quote="'"))
            connection.execute("SET lock_configuration = true")
            catalog = catalog_of(definitions) or (database.stem if database else "memory")
            scratch = Scratch(connection, catalog)
            scratch.copy(database, tables)
            yield scratch


def catalog_of(definitions: Sequence[Definition]) -> str | None:
    """Find the database that the definitions name most often."""
    names = [name.name.split(".") for d in definitions for name in (d.target, *d.inputs)]
    databases = Counter(parts[0] for parts in names if len(parts) == 3)
    return max(databases, key=databases.__getitem__, default=None)


def difference(before: Contents, after: Contents) -> str:
    """Say how a table has changed."""
    old, new = before.columns, after.columns
    sums = [dict(zip(c.columns, c.checksums[1:], strict=True)) for c in (before, after)]
    kept, said = [name for name in old if name in new], []
    groups = {
        "loses": [name for name in old if name not in new],
        "gains": [name for name in new if name not in old],
        "has another type in": [name for name in kept if old[name] != new[name]],
    }
    if before.rows != after.rows:
        said.append(f"has {after.rows:,} row{'s' * (after.rows != 1)} in place of {before.rows:,}")
    else:
        groups["differs in"] = [n for n in kept if old[n] == new[n] and sums[0][n] != sums[1][n]]
    said += [f"{verb} {', '.join(names)}" for verb, names in groups.items() if names]
    return "; ".join(said) or "its values are paired differently"


def altered_columns(before: Contents, after: Contents) -> set[str] | None:
    """Find the columns that are gone, new or different. None if the rows are others."""
    old, new = (set(zip(c.columns.items(), c.checksums[1:], strict=True)) for c in (before, after))
    altered = {name for (name, _), _ in old ^ new}
    return altered if altered and before.rows == after.rows else None


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _parts(table: str) -> tuple[str, ...]:
    return ("main", *table.lower().split("."))[-2:]


def _comparable(column: str, type_: str) -> str:
    """Round a DOUBLE to ten digits, since a sum's last ones depend on the order of its rows."""
    name = quoted(column)
    if type_ != "DOUBLE":
        return name
    scale = f"pow(10, floor(log10(abs({name}))))"
    rounded = f"round({name} / {scale}, 9) * {scale}"
    return f"CASE WHEN {name} = 0 OR NOT isfinite({name}) THEN {name} ELSE {rounded} END"


def _without_foreign_keys(statement: str) -> str:
    """Remove foreign keys, since DuckDB would not let the table they refer to be replaced."""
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
