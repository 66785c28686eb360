"""A DuckDB instance in which SQL can read a production database, and write only to scratch copies.

A child process imports this module, so it imports nothing slow.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from downriver.model.errors import DownriverError, InputError
from downriver.model.names import quoted

PRODUCTION = "downriver_production"
MAX_MEMORY_BYTES = 4 * 2**30
MAX_SPILLED_BYTES = 50 * 2**30

Settings = Mapping[str, Any]
SETTINGS: Settings = {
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
COPY = re.compile("copy", re.IGNORECASE)
# These run SQL that is made at run time, which cannot be checked.
DYNAMIC_SQL = re.compile(
    r"\bquery(?=[^\w,)]*?(?:\(|--|/\*))"
    r"|json_execute_serialized_sql|external_resource\b|grammar_extension",
    re.IGNORECASE,
)
SANDBOX_ERRORS = (
    duckdb.PermissionException,
    duckdb.InterruptException,
    duckdb.OutOfMemoryException,
)
NEEDS_MORE = re.compile(
    r"in the \w+ extension|require[ds] (?:the )?extension|Extension \"\w+\""
    r"|configuration has been locked|read-only mode|Catalog \S+ does not exist"
    # A table of production is a view in the copy.
    r"|is not an? table|Can only \w+ (?:\w+ )?base table"
)
RELATIONS = r"""
    SELECT schema_name, table_name, regexp_replace(sql, '^([^"(]|"[^"]*")*', ''), table_oid
    FROM duckdb_tables() WHERE database_name = $1
    UNION ALL
    SELECT schema_name, view_name, NULL, view_oid
    FROM duckdb_views() WHERE database_name = $1 AND NOT internal
    ORDER BY 4
"""


class CannotRunError(DownriverError):
    """A statement failed. The message is DuckDB's, and may quote a value."""


class RefusedError(CannotRunError):
    """A statement needs what the sandbox withholds, so it may well run elsewhere."""


class Stored(NamedTuple):
    """A table or view of production."""

    schema: str
    name: str
    declaration: str | None
    """A table's columns and constraints, in brackets."""


class Sandbox:
    """Copies of production go by the name `catalog` in turn, so that SQL runs as it is written."""

    def __init__(
        self, folder: Path, database: Path | None, catalog: str, others: Sequence[Path] = ()
    ) -> None:
        """Spill to `folder`. `others` are more databases to read, each under its file's name."""
        if database and not database.is_file():
            raise InputError(f"{database}: no such file")
        config = {**SETTINGS, "temp_directory": str(folder)}
        self._connection = duckdb.connect(folder / "downriver_scratch.duckdb", config=config)
        self._catalog, self._in_use = catalog, ""
        files = {PRODUCTION: database} if database else {}
        for name, file in (files | {other.stem: other for other in others}).items():
            path = quoted(str(file), quote="'")
            try:
                self._connection.execute(
                    f"ATTACH {path} AS {quoted(name)} (READ_ONLY, TYPE duckdb)"
                )
            except duckdb.Error as error:
                self.close()
                raise InputError(f"{file}: cannot be read: {first_line(error)}") from None
        found = self._connection.execute(RELATIONS, [PRODUCTION]).fetchall()
        self._stored = [Stored(*row[:3]) for row in found]

    def close(self) -> None:
        self._connection.close()

    def stored(self) -> list[Stored]:
        return self._stored

    def add_copy(self, name: str) -> None:
        """Add a copy of production's schema, whose tables are views of production's."""
        self.rows(f"ATTACH ':memory:' AS {name}")
        self.use(name)
        if not self._stored:
            return
        tables = [table[:2] for table in self._stored if table.declaration]
        statements = [f"COPY FROM DATABASE {PRODUCTION} TO {quoted(self._catalog)} (SCHEMA)"]
        # A table goes before those that its foreign keys refer to.
        for table in reversed(tables):
            own = quoted(self._catalog, *table)
            statements += [
                f"DROP TABLE {own}",
                f"CREATE VIEW {own} AS FROM {quoted(PRODUCTION, *table)}",
            ]
        self.rows(";".join(statements))

    def use(self, copy: str) -> None:
        """Give a copy the name of the catalog. The others go by their own names."""
        if copy == self._in_use:
            return
        rename = "ALTER DATABASE {} SET ALIAS TO {}".format
        if self._in_use:
            self._connection.execute(rename(quoted(self._catalog), self._in_use))
        self._connection.execute(rename(copy, quoted(self._catalog)))
        self._in_use = copy

    def lock(self, settings: Settings) -> None:
        """Apply the last settings, and allow no more."""
        for name, value in {**settings, "lock_configuration": True}.items():
            self._connection.execute(f"SET GLOBAL {name} = ?", [value])

    def confine(
        self, project: Path, files: Sequence[str], seconds: float, threads: int = 1
    ) -> None:
        """Lock the sandbox for untrusted SQL. This also limits the process, and moves it."""
        os.chdir(project)
        if sys.platform == "linux":
            import resource

            # DuckDB's own limit leaves out the values of one expression.
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            limit = min(2 * MAX_MEMORY_BYTES, sys.maxsize if hard < 0 else hard)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        self.lock(
            {
                "allowed_paths": list(files),
                "memory_limit": f"{MAX_MEMORY_BYTES}B",
                "max_temp_directory_size": f"{MAX_SPILLED_BYTES}B",
                "max_execution_time": max(1, round(seconds * 1000)),
                "threads": threads,
                "enable_external_access": False,
            }
        )

    @contextmanager
    def session(self, schema: str | None = None) -> Iterator[DuckDBPyConnection]:
        """Open a connection whose temporary tables go with it."""
        try:
            with self._connection.cursor() as cursor:
                if self._in_use:
                    cursor.execute(f"USE {quoted(self._catalog, schema or 'main')}")
                yield cursor
        except duckdb.Error as error:
            said = first_line(error)
            is_refused = isinstance(error, SANDBOX_ERRORS) or NEEDS_MORE.search(said)
            raise (RefusedError if is_refused else CannotRunError)(said) from None

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run SQL that holds none of a user's."""
        with self.session() as cursor:
            return cursor.execute(sql).fetchall()

    def run(self, sql: str, schema: str | None = None) -> tuple[Any, ...] | None:
        """Run a user's SQL, unless it could write outside the copy. Gives the first row."""
        with self.session(schema) as cursor:
            sql = _without_comments(sql) if DYNAMIC_SQL.search(sql) else sql
            if refused := {one.type.name for one in cursor.extract_statements(sql)} - HARMLESS:
                raise RefusedError(f"{min(refused)} statements are not rehearsed")
            if called := DYNAMIC_SQL.search(sql):
                raise RefusedError(f"{called[0]} is not rehearsed")
            if COPY.search(sql):
                # A SELECT may hold a COPY in a CTE. Only then does the word matter to the parser.
                try:
                    cursor.extract_statements(COPY.sub("kopy", sql))
                except duckdb.ParserException:
                    raise RefusedError("COPY statements are not rehearsed") from None
            return cursor.execute(sql).fetchone()

    def drop(self, name: str) -> None:
        """Drop a table or a view, by its name in SQL."""
        with suppress(CannotRunError):
            self.rows(f"DROP VIEW IF EXISTS {name}")
        self.rows(f"DROP TABLE IF EXISTS {name}")


def attempt(sandbox: Sandbox, method: str, *arguments: object) -> object:
    """Call a method, and return its error if it raises one, so that it reaches another process."""
    try:
        return getattr(sandbox, method)(*arguments)
    except CannotRunError as error:
        return error


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _without_comments(sql: str) -> str:
    text = sql.encode()
    tokens = pairwise([*duckdb.tokenize(sql), (len(text), None)])
    comment = duckdb.token_type.comment
    parts = (b" " if kind == comment else text[start:end] for (start, kind), (end, _) in tokens)
    return b"".join(parts).decode()
