"""Rehearse changes to a dbt project or a folder of SQL."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from downriver.lineage.search import suggest
from downriver.model.changes import Change, ChangeKind, Definition, Rehearsal
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import has_suffix
from downriver.model.reports import Problem, Progress
from downriver.plugins.sources import ReadOptions
from downriver.rehearsal.generation import rehearse_random
from downriver.rehearsal.pipeline import Pipeline, Reader
from downriver.rehearsal.scratch import scratch_copy
from downriver.sources.versions import is_dbt_project, read_definitions


def rehearse(
    project: str,
    database: Path | None,
    changes: Sequence[Change] | int,
    seed: int,
    progress: Progress | None,
) -> Rehearsal:
    """Rehearse these changes, or this many drawn at random."""
    read = read_definitions(project, ReadOptions(dialect="duckdb"))
    definitions = _runnable(project, read.definitions)
    folder = Path(project) if Path(project).is_dir() else Path(project).parent
    folder = folder.parent if is_dbt_project(str(folder.parent)) else folder
    database = database or _database_of(folder, definitions)
    with open_pipeline(database, definitions, files=folder) as pipeline:
        if not any(map(pipeline.can_run, pipeline.definitions)):
            why = "".join(f". {table} {why}" for table, why in list(pipeline.set_aside.items())[:1])
            advice = "" if database else ". Name the database that it reads with --database"
            raise InputError(f"{project}: nothing in it runs{why}{advice}")
        if isinstance(changes, int):
            done = rehearse_random(pipeline, changes, seed, progress)
        else:
            exact = [_with_exact_names(change, pipeline) for change in changes]
            done = pipeline.without_unstable([pipeline.rehearse(change, seed) for change in exact])
    set_aside = [Problem(*item) for item in sorted(pipeline.set_aside.items())]
    return Rehearsal(tuple(done), (*read.problems, *set_aside))


@contextmanager
def open_pipeline(
    database: Path | None,
    definitions: Sequence[Definition],
    readers: Sequence[Reader] = (),
    files: Path | None = None,
) -> Iterator[Pipeline]:
    if database and not database.is_file():
        raise InputError(f"{database}: no such file")
    tables = {name.name for d in definitions for name in (d.target, *d.inputs)}
    tables |= {name for reader in readers for name in reader.inputs}
    catalog = _catalog(definitions) or (database.stem if database else "memory")
    with scratch_copy(database, catalog, sorted(tables), files) as scratch:
        yield Pipeline(scratch, definitions, readers)


def _runnable(project: str, definitions: Sequence[Definition]) -> list[Definition]:
    """Choose what to run. Seeds and snapshots stay as the database has them."""
    snapshots = [d for d in definitions if (d.key or "").startswith("snapshot.")]
    tables = [d for d in definitions if d.kind is DatasetKind.TABLE]
    tables = [d for d in tables if not d.key or d.key.startswith("model.")]
    is_compiled = not is_dbt_project(project) or any(d.key for d in tables)
    if not is_compiled or not any(d.sql for d in tables):
        advice = ": run `dbt compile` first" if not is_compiled or tables else ""
        raise InputError(f"{project} holds no SQL that can be run{advice}")
    if others := {d.dialect for d in tables if d.sql} - {"duckdb"}:
        raise InputError(f"{project} is compiled for {others.pop()}: only DuckDB is rehearsed")
    return [replace(d, sql=None) if d.branches or d in snapshots else d for d in tables + snapshots]


def _catalog(definitions: Sequence[Definition]) -> str | None:
    names = [name.name.split(".") for d in definitions for name in (d.target, *d.inputs)]
    databases = Counter(parts[0] for parts in names if len(parts) == 3)
    return max(databases, key=databases.__getitem__, default=None)


def _database_of(folder: Path, definitions: Sequence[Definition]) -> Path | None:
    """Find a dbt project's DuckDB file, after which dbt names the database."""
    catalog = _catalog(definitions)
    paths = (folder / f"{catalog}{suffix}" for suffix in (".duckdb", ".db"))
    return next((path for path in paths if catalog and path.is_file()), None)


def _with_exact_names(change: Change, pipeline: Pipeline) -> Change:
    name, column = change.dataset, change.column
    if (
        column is None
        and "." in name
        and not _named(name, pipeline)
        and _named(name.rpartition(".")[0], pipeline)
    ):
        name, _, column = name.rpartition(".")
    if len(tables := _named(name, pipeline)) > 1:
        raise AmbiguousNameError(f"{name!r} could be any of {', '.join(tables)}")
    if not tables:
        raise UnknownNameError(
            f"no table that runs is named {name!r}{suggest(name, pipeline.tables)}"
        )
    columns = {exact.lower(): exact for exact in pipeline.tables[tables[0]].columns}
    if column and column.lower() not in columns:
        raise UnknownNameError(f"{tables[0]} has no column {column!r}{suggest(column, columns)}")
    taken = columns.keys() - {column.lower()} if column else set()
    if change.kind is ChangeKind.RENAME and (change.to or "").lower() in taken:
        raise InputError(f"{tables[0]} has a column {change.to!r} already")
    if change.kind is ChangeKind.LOGIC and not change.sql:
        raise InputError("to rehearse a change of logic, give the new SQL with --sql FILE")
    return msgspec.structs.replace(
        change, dataset=tables[0], column=column and columns[column.lower()]
    )


def _named(name: str, pipeline: Pipeline) -> list[str]:
    tables = [table for table in sorted(pipeline.tables) if has_suffix(table.lower(), name.lower())]
    return [table for table in tables if table.lower() == name.lower()] or tables
