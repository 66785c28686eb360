"""Rehearsing a dbt project or a folder of SQL."""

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
from downriver.rehearsal.generation import play_many, without_unstable
from downriver.rehearsal.pipeline import Reader, Stage
from downriver.rehearsal.scratch import scratch_copy
from downriver.sources.base import ReadOptions
from downriver.sources.definitions.reading import is_dbt_project, read_definitions


def rehearse(
    project: str,
    database: Path | None,
    changes: Sequence[Change] | int,
    seed: int,
    progress: Progress | None,
) -> Rehearsal:
    """These changes, or so many drawn at random."""
    read = read_definitions(project, ReadOptions(dialect="duckdb"))
    definitions = _runnable(project, read.definitions)
    folder = Path(project) if Path(project).is_dir() else Path(project).parent
    folder = folder.parent if is_dbt_project(str(folder.parent)) else folder
    database = database or _database_of(folder, definitions)
    with staged(database, definitions, files=folder) as stage:
        if not any(map(stage.can_run, stage.definitions)):
            why = "".join(f". {table} {why}" for table, why in list(stage.set_aside.items())[:1])
            advice = "" if database else ". Name the database that it reads with --database"
            raise InputError(f"{project}: nothing in it runs{why}{advice}")
        if isinstance(changes, int):
            played = play_many(stage, changes, seed, progress)
        else:
            exact = [_as_spelled(change, stage) for change in changes]
            played = without_unstable(stage, [stage.play(change, seed) for change in exact])
    set_aside = [Problem(*item) for item in sorted(stage.set_aside.items())]
    return Rehearsal(tuple(played), (*read.problems, *set_aside))


@contextmanager
def staged(
    database: Path | None,
    definitions: Sequence[Definition],
    readers: Sequence[Reader] = (),
    files: Path | None = None,
) -> Iterator[Stage]:
    if database and not database.is_file():
        raise InputError(f"{database}: no such file")
    tables = {name.name for d in definitions for name in (d.target, *d.inputs)}
    tables |= {name for reader in readers for name in reader.inputs}
    catalog = _catalog(definitions) or (database.stem if database else "memory")
    with scratch_copy(database, catalog, sorted(tables), files) as scratch:
        yield Stage(scratch, definitions, readers)


def _runnable(project: str, definitions: Sequence[Definition]) -> list[Definition]:
    """Seeds and snapshots are taken as the database has them. A snapshot keeps its inputs."""
    snapshots = [d for d in definitions if (d.key or "").startswith("snapshot.")]
    tables = [d for d in definitions if d.kind is DatasetKind.TABLE]
    tables = [d for d in tables if not d.key or d.key.startswith("model.")]
    is_compiled = not is_dbt_project(project) or any(d.key for d in tables)
    if not is_compiled or not any(d.sql for d in tables):
        advice = ": run `dbt compile` first" if not is_compiled or tables else ""
        raise InputError(f"{project} holds no SQL that can be run{advice}")
    if others := {d.dialect for d in tables if d.sql} - {"duckdb"}:
        raise InputError(f"{project} is compiled for {others.pop()}: only DuckDB is rehearsed")
    return [*tables, *(replace(snapshot, sql=None) for snapshot in snapshots)]


def _catalog(definitions: Sequence[Definition]) -> str | None:
    names = [name.name.split(".") for d in definitions for name in (d.target, *d.inputs)]
    databases = Counter(parts[0] for parts in names if len(parts) == 3)
    return max(databases, key=databases.__getitem__, default=None)


def _database_of(folder: Path, definitions: Sequence[Definition]) -> Path | None:
    """dbt names the database after its file."""
    catalog = _catalog(definitions)
    paths = (folder / f"{catalog}{suffix}" for suffix in (".duckdb", ".db"))
    return next((path for path in paths if catalog and path.is_file()), None)


def _as_spelled(change: Change, stage: Stage) -> Change:
    name, column = change.dataset, change.column
    if (
        column is None
        and "." in name
        and not _named(name, stage)
        and _named(name.rpartition(".")[0], stage)
    ):
        name, _, column = name.rpartition(".")
    if len(tables := _named(name, stage)) > 1:
        raise AmbiguousNameError(f"{name!r} could be any of {', '.join(tables)}")
    if not tables:
        raise UnknownNameError(f"no table that runs is named {name!r}{suggest(name, stage.tables)}")
    columns = {spelled.lower(): spelled for spelled in stage.tables[tables[0]].columns}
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


def _named(name: str, stage: Stage) -> list[str]:
    tables = [table for table in sorted(stage.tables) if has_suffix(table.lower(), name.lower())]
    return [table for table in tables if table.lower() == name.lower()] or tables
