"""Ingest SQL files: declare one job for each table that they write."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from downriver.model.events import storable
from downriver.model.facets import Gaps, Schema, SchemaField
from downriver.model.formatting import format_list
from downriver.model.names import Name, identify, name_of_relation
from downriver.plugins.sources import ReadOptions, Rejected, SourceItem, notice
from downriver.sources.events import EventBuilder, stated
from downriver.sources.files import InputFile
from downriver.sources.ledger import Ledger, code_facets, is_later_version
from downriver.sources.sql_folder.folder import SQL_FILE_NAME, Place, SqlFolder, is_part_of_project

BUILDER = EventBuilder("sql-files")
LEDGER_PREFIX = "sql-files "

STARTS_LIKE_SQL = re.compile(
    r"(?:[\s\ufeff(;]++|(?:--|#|\\)[^\n]*+|/\*.*?\*/|\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\})*+"
    r"(?:alter|begin|copy|create|declare|delete|drop|insert|merge|replace|select|set|truncate"
    r"|update|use|with)[\s;(*]",
    re.IGNORECASE | re.DOTALL,
)


class Declared(msgspec.Struct, array_like=True):
    """What the ledger keeps of a job: its table, and the files that write it."""

    table: str
    places: list[Place]


class SqlFiles:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        """Go by name alone in a folder, since prose too can begin with "Use" or "Create"."""
        if is_part_of_project(file):
            return True
        return file.folder is None and bool(STARTS_LIKE_SQL.match(file.head))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        folder = SqlFolder(files, options)
        yield from (Rejected(problem) for one in folder.files for problem in one.problems)
        queries = [
            f"{one.file.label}:{step.line}"
            for one in folder.files
            for step in one.script.steps
            if step.kind == "select" and not (step.targets or step.context)
        ]
        if queries:
            others = f", like {len(queries) - 1:,} more" if queries[1:] else ""
            yield notice(queries[0], f"passed over{others}: a query that writes no table")
        yield from _declare(folder, options)

    def withdraw_missing(
        self, folder: str, files: Sequence[InputFile], options: ReadOptions
    ) -> Iterator[SourceItem]:
        """Withdraw the jobs that were declared from a folder which holds no SQL file any more."""
        if any(SQL_FILE_NAME.search(file.label) for file in files):
            return
        for key in sorted(options.bookmarks(LEDGER_PREFIX)):
            ledger = Ledger(key, dict[str, Declared], options)
            if gone := sorted(_outdated(ledger.state, {}, [], {storable(folder)})):
                yield notice(folder, f"holds no SQL any more: {format_list(gone)} withdrawn")
                yield from _withdraw(ledger, gone, key.removeprefix(LEDGER_PREFIX))


def _declare(folder: SqlFolder, options: ReadOptions) -> Iterator[SourceItem]:
    namespace, now = folder.namespace, datetime.now(UTC)
    ledger = Ledger(LEDGER_PREFIX + namespace, dict[str, Declared], options)
    tables = folder.tables(lambda table: _job_name(table, namespace))
    places = {table: [one.place for one in writers] for table, (_, writers) in tables.items()}
    roots = {one.place.root for one in folder.files if one.file.folder}
    outdated = _outdated(ledger.state, places, [one.place for one in folder.files], roots)
    taken = ledger.state.keys() - outdated
    for table, (definition, _) in tables.items():
        # To declare a job that other files have declared would lose their edges.
        names = (table, f"{table} ({places[table][0].relative})")
        job = next((n for n in names if n not in taken), f"{table} ({places[table][0].path})")
        outdated.discard(job)
        ledger.state[job] = Declared(table, places[table])
        # Lineage is parsed from SQL. Without any, it has to be stated.
        ends = () if definition.sql else (definition.inputs, [definition.target])
        datasets = ([BUILDER.dataset(name) for name in names] for names in ends)
        code = code_facets(definition, namespace)
        event = BUILDER.job_event(now, Name(namespace, job), code, *datasets)
        yield ledger.declare(definition.where, job, event)
    for name, columns in folder.schemas.items():
        schema = Schema(fields=[SchemaField(*column) for column in columns.items()])
        event = BUILDER.dataset_event(now, BUILDER.dataset(name, stated(schema)))
        yield ledger.declare(name.name, f"schema of {name.name}", event)
    writing = {one for _, writers in tables.values() for one in writers}
    for one in (one for one in folder.files if one.gaps and one.problems and one not in writing):
        # With no table to bear the gap, a job of its own does, and on the whole namespace.
        job, anything = f"unread ({one.place.relative})", (Name(namespace, "*"),)
        outdated.discard(job)
        ledger.state[job] = Declared("", [one.place])
        gaps = [msgspec.structs.replace(gap, reads=anything, writes=anything) for gap in one.gaps]
        event = BUILDER.job_event(now, Name(namespace, job), stated(Gaps(gaps=gaps)))
        yield ledger.declare(one.file.label, job, event)
    # A file that could not be read in full may still write its table.
    faulty = [one.place for one in folder.files if one.problems]
    kept = {name for place in faulty for name in (place.relative, str(place.path))}
    gone = [
        job
        for job in sorted(outdated)
        if not ledger.state[job].table
        or all(kept.isdisjoint((p.relative, str(p.path))) for p in ledger.state[job].places)
    ]
    yield from _withdraw(ledger, gone, namespace)


def _withdraw(
    ledger: Ledger[dict[str, Declared]], jobs: Sequence[str], namespace: str
) -> Iterator[SourceItem]:
    for job in jobs:
        del ledger.state[job]
        yield ledger.withdraw(job, Name(namespace, job), datetime.now(UTC), BUILDER)
    yield ledger.bookmark()


def _outdated(
    jobs: Mapping[str, Declared],
    writers: Mapping[str, list[Place]],
    files: Sequence[Place],
    folders: set[str],
) -> set[str]:
    """Find the jobs all of whose files were read again, in any checkout, or are gone."""
    writes = {(place.relative, table) for table, places in writers.items() for place in places}
    in_folders = {(p.relative, t) for t, ps in writers.items() for p in ps if p.root in folders}
    before: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for declared in jobs.values():
        for place in declared.places:
            before[place.root].add((place.relative, declared.table))
    checkouts = folders | {r for r in before if r and is_later_version(before[r], in_folders)}
    paths, roots = {place.path for place in files}, {place.root for place in files}

    def is_accounted_for(place: Place, table: str) -> bool:
        if (place.relative, table) in writes:
            return True
        return bool(place.root) and (
            place.path in paths
            or any(place.path.is_relative_to(folder) for folder in checkouts)
            or (place.root in roots and not place.path.exists())
        )

    return {
        job
        for job, declared in jobs.items()
        if all(is_accounted_for(place, declared.table) for place in declared.places)
    }


def _job_name(table: str, namespace: str) -> str:
    """Name a job as a query log does. One that writes a file keeps the whole address."""
    name = name_of_relation(table, namespace)
    return identify(name).name.name if name.namespace == namespace else table
