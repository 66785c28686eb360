"""A scratch copy of a DuckDB pipeline's tables, where SQL can be tried and then undone."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from enum import StrEnum
from os.path import isfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import sqlglot
from duckdb import DuckDBPyConnection
from sqlglot import exp

from downriver.model.definitions import Definition
from downriver.model.names import quoted
from downriver.rehearsal.sandbox import PRODUCTION, CannotRunError, Sandbox
from downriver.sources.dbt.formats import PROFILE_FILES, is_dbt_project
from downriver.sql import analysis_of, split_statements

SAVED = "downriver_saved"
REFERENCES = re.compile(r"\breferences\b", re.IGNORECASE)


class Contents(NamedTuple):
    """A summary of a table, by which two versions can be compared without their rows."""

    columns: dict[str, str]
    rows: int
    checksums: tuple[int | None, ...]
    """Of whole rows, and then of each column. The order of the rows plays no part."""


class Saved(StrEnum):
    """A table as production has it, or as the unchanged pipeline makes it."""

    ORIGINAL = "original"
    BASELINE = "baseline"


class Scratch:
    """The copy. Tables go by their names in the pipeline's code, qualified or not."""

    def __init__(self, sandbox: Sandbox, catalog: str, alias: str | None = None) -> None:
        """`alias` is another name for the catalog, which compiled SQL may have."""
        self._alias = alias
        self.sandbox = sandbox
        self.catalog = catalog
        self._stored = {(t.schema.lower(), t.name.lower()): t for t in sandbox.stored()}
        self._saved: set[str] = set()

    def add_schemas(self, tables: Iterable[str]) -> None:
        # A schema of that name would make every reference to production ambiguous.
        for schema in {_parts(table)[0] for table in tables} - {PRODUCTION}:
            self.sandbox.rows(f"CREATE SCHEMA IF NOT EXISTS {quoted(self.catalog, schema)}")

    def session(self, schema: str | None = None) -> AbstractContextManager[DuckDBPyConnection]:
        return self.sandbox.session(schema)

    def run(self, sql: str, schema: str | None = None) -> tuple[Any, ...] | None:
        """Run a user's SQL, and give the first row."""
        if self._alias:
            sql = sql.replace(f"{quoted(self._alias)}.", f"{quoted(self.catalog)}.")
        return self.sandbox.run(_without_foreign_keys(sql), schema)

    def make(self, table: str, sql: str, schema: str | None = None, prelude: str = "") -> None:
        """Run the SQL that writes a table. A bare query's result becomes the table."""
        if analysis_of(sql, "duckdb").kind == "select":
            sql = f"CREATE OR REPLACE TABLE {self.name(table)} AS\n{sql}"
        self.run(prelude + sql, schema)

    def name(self, table: str, version: Saved | None = None) -> str:
        """Format the SQL name of a table, or of a saved version of it."""
        if version is Saved.BASELINE:
            return quoted(SAVED, "main", ".".join(_parts(table)))
        return self.name_in(PRODUCTION if version else self.catalog, table)

    def name_in(self, copy: str, table: str) -> str:
        return quoted(copy, *("main", *table.split("."))[-2:])

    def has(self, table: str, version: Saved) -> bool:
        if version is Saved.ORIGINAL:
            return _parts(table) in self._stored
        return self.name(table, version) in self._saved

    def save_baseline(self, table: str) -> None:
        self.copy(self.name(table), self.name(table, Saved.BASELINE))
        self._saved.add(self.name(table, Saved.BASELINE))

    def restore(self, table: str, version: Saved) -> None:
        """Put a saved version back as a plain table. With none, only drop the table."""
        self.drop(table)
        if self.has(table, version):
            self.copy(self.name(table, version), self.name(table))

    def restore_as_declared(self, table: str) -> None:
        """Put the original back with its keys and defaults, which an INSERT may rely on."""
        name, original = self.name(table), self.name(table, Saved.ORIGINAL)
        if (stored := self._stored.get(_parts(table))) and stored.declaration:
            self.drop(table)
            with suppress(CannotRunError):
                self.run(f"CREATE TABLE {name} {stored.declaration}")
                self.sandbox.rows(f"INSERT INTO {name} FROM {original}")
                return
        self.restore(table, Saved.ORIGINAL)

    def link(self, table: str) -> None:
        """Make a table a view of production's. If production has none, only drop it."""
        self.drop(table)
        if self.has(table, Saved.ORIGINAL):
            original = self.name(table, Saved.ORIGINAL)
            self.sandbox.rows(f"CREATE VIEW {self.name(table)} AS FROM {original}")

    def columns(self, name: str) -> dict[str, str]:
        """Give the columns of a table, by its name in SQL, with their types."""
        return {column: type_ for column, type_, *_ in self.sandbox.rows(f"DESCRIBE {name}")}

    def drop(self, table: str) -> None:
        self.sandbox.drop(self.name(table))

    def rename(self, name: str, table: str) -> None:
        """Give a table, by its name in SQL, the name of another in its schema."""
        self.sandbox.rows(f"ALTER TABLE {name} RENAME TO {quoted(table.rpartition('.')[2])}")

    def copy(self, source: str, target: str) -> None:
        self.sandbox.rows(f"CREATE OR REPLACE TABLE {target} AS FROM {source}")

    def contents(self, table: str) -> Contents:
        columns = self.columns(self.name(table))
        values = [_comparable(*column) for column in columns.items()]
        sums = ", ".join(f"sum(hash({value}))" for value in [", ".join(values), *values])
        query = f"SELECT count(*), {sums} FROM {self.name(table)}"
        [(count, *checksums)] = self.sandbox.rows(query)
        return Contents(columns, count, tuple(checksums))


@contextmanager
def scratch_copy(
    database: Path | None, definitions: Sequence[Definition], files: Path | None = None
) -> Iterator[Scratch]:
    """Open a copy for the user's own SQL. `files` is where it finds files by a relative path."""
    catalog = catalog_of(definitions) or (database.stem if database else "memory")
    with (
        TemporaryDirectory(prefix="downriver-") as folder,
        closing(Sandbox(Path(folder), database, catalog)) as sandbox,
    ):
        sandbox.rows(f"ATTACH ':memory:' AS {SAVED}")
        sandbox.add_copy("downriver_copy")
        sandbox.lock({"file_search_path": str(files)} if files else {})
        scratch = Scratch(sandbox, catalog)
        scratch.add_schemas(name.name for d in definitions for name in (d.target, *d.inputs))
        yield scratch


def folder_of(project: str) -> Path:
    """Find the folder from which the SQL of a project, a manifest or a file is run."""
    folder = Path(project) if Path(project).is_dir() else Path(project).parent
    is_target = not is_dbt_project(str(folder)) and is_dbt_project(str(folder.absolute().parent))
    return folder.absolute().parent if is_target else folder


def database_in(folder: Path, catalog: str | None) -> Path | None:
    """Find a DuckDB file by its database, which dbt names after it: in a folder, or its profile."""
    if not catalog:
        return None
    names = [f"{catalog}.duckdb", f"{catalog}.db"]
    path = re.compile(rf"""(?<![^\s'"])[^\s'"]*/{re.escape(catalog)}\.(?:duck)?db\b""")
    for profiles in PROFILE_FILES:
        with suppress(OSError):
            names += path.findall((folder / profiles).read_text(errors="replace"))
    return next(filter(isfile, (folder / name for name in names)), None)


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


def _parts(table: str) -> tuple[str, str]:
    *_, schema, name = "main", *table.lower().split(".")
    return schema, name


def _comparable(column: str, type_: str) -> str:
    """Round a DOUBLE to ten digits, since a sum's last ones depend on the order of its rows."""
    name = quoted(column)
    if type_ != "DOUBLE":
        return name
    scale = f"pow(10, floor(log10(abs({name}))))"
    rounded = f"round({name} / {scale}, 9) * {scale}"
    return f"CASE WHEN {name} = 0 OR NOT isfinite({name}) THEN {name} ELSE {rounded} END"


def _without_foreign_keys(sql: str) -> str:
    """Remove foreign keys, since DuckDB would not let the table they refer to be replaced."""
    if not REFERENCES.search(sql):
        return sql
    return "\n;".join(_without_references(one.text) for one in split_statements(sql, "duckdb"))


def _without_references(statement: str) -> str:
    with suppress(sqlglot.errors.SqlglotError):
        tree = sqlglot.parse_one(statement, "duckdb")
        if references := list(tree.find_all(exp.Reference)):
            for reference in references:
                holders = (exp.Constraint, exp.ColumnConstraint)
                key = reference.find_ancestor(*holders) or reference.find_ancestor(exp.ForeignKey)
                (key or reference).pop()
            return tree.sql("duckdb")
    return statement
