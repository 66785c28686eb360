"""SQL files as declarations: one job for each table that they write."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from downriver.model.events import storable
from downriver.model.facets import Sql, SqlContext
from downriver.model.formatting import format_list
from downriver.model.names import Name, identify, name_of_relation
from downriver.sources.base import Bookmark, ReadOptions, SourceEvent, SourceItem, notice, rejected
from downriver.sources.events import EventBuilder, stated
from downriver.sources.files import (
    NOT_UTF_8,
    READ_ERRORS,
    UNDECODED_BYTE,
    InputFile,
    describe_read_error,
    or_windows_1252,
)
from downriver.sources.sql_folder.scripts import (
    FILE_ENDINGS,
    WRAPPERS,
    Parser,
    Recipe,
    Script,
    as_one_script,
    name_models,
    recipes_of,
)
from downriver.sources.sql_text import plain_sql
from downriver.sql import known_dialect

# MERGED sources.sql_folder.ledger
# Which files each job was last declared from, so that it can be replaced or withdrawn.

PREFIX = "sql-files "


class Place(msgspec.Struct, frozen=True, order=True, array_like=True):
    root: str
    """The folder that was ingested, or that holds a file given alone. Empty for piped SQL."""
    relative: str

    @classmethod
    def of(cls, file: InputFile) -> "Place":
        if file.path is None:
            return cls("", "standard input")
        root = file.folder or file.path.parent
        return cls(storable(str(root.resolve())), storable(file.path.relative_to(root).as_posix()))

    @property
    def path(self) -> Path:
        return Path(self.root, self.relative)


class Declared(msgspec.Struct, array_like=True):
    table: str
    places: list[Place]


@dataclass
class Survey:
    """What one ingest looked at."""

    writers: dict[str, list[Place]] = field(default_factory=dict)
    """The files that write each table."""
    files: set[Place] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    faulty: set[Place] = field(default_factory=set)
    """Files with a part that could not be read, and that may therefore write more."""


@dataclass
class Settlement:
    jobs: dict[str, str]
    """The job to declare for each table."""
    withdrawn: list[str]
    bookmark: Bookmark


def namespaces_declared_from(folder: str, options: ReadOptions) -> list[str]:
    """Those in which a job stands that a file under this folder declared."""
    return [
        key.removeprefix(PREFIX)
        for key, stored in sorted(options.bookmarks(PREFIX).items())
        if any(
            place.root and place.path.is_relative_to(folder)
            for declared in msgspec.json.decode(stored, type=dict[str, Declared]).values()
            for place in declared.places
        )
    ]


def settle(survey: Survey, namespace: str, options: ReadOptions) -> Settlement:
    """A table's job bears its name, unless files outside this ingest have declared that job.

    Declaring it again would then lose their edges, so these files get a job of their own.
    """
    key = PREFIX + namespace
    stored = options.bookmarks(key).get(key, "{}")
    ledger = msgspec.json.decode(stored, type=dict[str, Declared])
    outdated = _outdated(ledger, survey)
    standing = ledger.keys() - outdated
    jobs = {
        table: _free_name(table, places[0], standing) for table, places in survey.writers.items()
    }
    faulty = {place.relative for place in survey.faulty} | {str(p.path) for p in survey.faulty}
    withdrawn = [
        job
        for job in sorted(outdated - set(jobs.values()))
        if not any({place.relative, str(place.path)} & faulty for place in ledger[job].places)
    ]
    for job in withdrawn:
        del ledger[job]
    ledger |= {job: Declared(table, survey.writers[table]) for table, job in jobs.items()}
    return Settlement(jobs, withdrawn, Bookmark(key, msgspec.json.encode(ledger).decode()))


def _outdated(ledger: Mapping[str, Declared], survey: Survey) -> set[str]:
    """The jobs all of whose files were read again, here or in another checkout, or are gone."""
    writes = {(p.relative, table) for table, places in survey.writers.items() for p in places}
    paths = {place.path for place in survey.files}
    roots = {place.root for place in survey.files}
    folders = survey.folders | _other_checkouts(ledger, survey)

    def is_accounted_for(place: Place, table: str) -> bool:
        if (place.relative, table) in writes:
            return True
        return bool(place.root) and (
            place.path in paths
            or any(place.path.is_relative_to(folder) for folder in folders)
            or (place.root in roots and not place.path.exists())
        )

    return {
        job
        for job, declared in ledger.items()
        if all(is_accounted_for(place, declared.table) for place in declared.places)
    }


def _other_checkouts(ledger: Mapping[str, Declared], survey: Survey) -> set[str]:
    """Earlier folders, at least half of whose files are in these ones and write what they did."""
    now = {
        (place.relative, table)
        for table, places in survey.writers.items()
        for place in places
        if place.root in survey.folders
    }
    before: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for declared in ledger.values():
        for place in declared.places:
            before[place.root].add((place.relative, declared.table))
    return {
        root for root, writes in before.items() if root and 2 * len(writes & now) >= len(writes)
    }


def _free_name(table: str, place: Place, taken: Collection[str]) -> str:
    names = (table, f"{table} ({place.relative})")
    return next((name for name in names if name not in taken), f"{table} ({place.path})")


# MERGED sources.sql_folder.reading

BUILDER = EventBuilder("sql-files")
DEFAULT_NAMESPACE = "sql"
LONGEST_LINE = 1_000_000

SQL_FILE_NAME = re.compile(
    rf"\.(?:{'|'.join(FILE_ENDINGS)})(?:\.(?:{'|'.join(WRAPPERS)}))*\Z", re.IGNORECASE
)
STARTS_LIKE_SQL = re.compile(
    r"(?:[\s\ufeff(;]++|(?:--|#|\\)[^\n]*+|/\*.*?\*/|\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\})*+"
    r"(?:alter|begin|copy|create|declare|delete|drop|insert|merge|replace|select|set|truncate"
    r"|update|use|with)[\s;(*]",
    re.IGNORECASE | re.DOTALL,
)


class SqlFiles:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        """In a folder only by name, since prose too can begin with "Use" or "Create"."""
        if SQL_FILE_NAME.search(file.label):
            return True
        return file.folder is None and bool(STARTS_LIKE_SQL.match(file.head))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        namespace = options.namespace or DEFAULT_NAMESPACE
        dialect = options.dialect or known_dialect(namespace)
        parser = Parser(dialect, options.default_database, options.default_schema)
        scripts = {file: _parse(file, parser) for file in _each_once(files)}
        yield from (problem for script in scripts.values() for problem in script.problems)
        name_models([(_path_of(file), script) for file, script in scripts.items()], parser)
        yield from _note_queries(scripts)
        yield from _declare(scripts, parser, namespace, options)


def withdraw_folder(folder: str, options: ReadOptions) -> list[SourceItem]:
    """Withdraws the jobs that were declared from a folder which holds no SQL file any more."""
    readings: list[SourceItem] = []
    for namespace in namespaces_declared_from(storable(folder), options):
        settlement = settle(Survey(folders={storable(folder)}), namespace, options)
        if settlement.withdrawn:
            reason = f"holds no SQL any more: {format_list(settlement.withdrawn)} withdrawn"
            readings += [notice(folder, reason), *_withdrawals(settlement, namespace)]
    return readings


def _each_once(files: Sequence[InputFile]) -> list[InputFile]:
    """In an order that does not depend on how the arguments were given."""
    found_in_folders_last = sorted(files, key=lambda file: file.folder is not None)
    unique = {file.path.resolve() if file.path else file: file for file in found_in_folders_last}
    return sorted(unique.values(), key=lambda file: (Place.of(file).relative, file.label))


def _parse(file: InputFile, parser: Parser) -> Script:
    undecoded: list[int] = []
    try:
        with file.text() as stream:
            script = parser.script(_lines(stream, undecoded), file.label)
    except READ_ERRORS as error:
        return Script(problems=[rejected(file.label, describe_read_error(error))])
    for line in undecoded:
        script.problems.append(notice(f"{file.label}:{line}", f"read as Windows-1252: {NOT_UTF_8}"))
    return script


def _lines(stream: IO[str], undecoded: list[int]) -> Iterator[str]:
    """A very long line comes in parts. The first line that is not UTF-8 goes in `undecoded`."""
    number = 1
    while line := stream.readline(LONGEST_LINE):
        if not undecoded and UNDECODED_BYTE.search(line):
            undecoded.append(number)
        number += line.endswith("\n")
        yield plain_sql(or_windows_1252(line))


def _path_of(file: InputFile) -> PurePosixPath | None:
    return PurePosixPath(Place.of(file).relative) if file.path else None


def _note_queries(scripts: Mapping[InputFile, Script]) -> Iterator[SourceItem]:
    places = [
        f"{file.label}:{step.line}"
        for file, script in scripts.items()
        for step in script.steps
        if step.kind == "select" and not step.targets
    ]
    if places:
        others = f", like {len(places) - 1:,} more" if len(places) > 1 else ""
        yield notice(places[0], f"passed over{others}: a query that writes no table")


def _declare(
    scripts: Mapping[InputFile, Script], parser: Parser, namespace: str, options: ReadOptions
) -> Iterator[SourceItem]:
    survey = Survey()
    recipes: defaultdict[str, list[Recipe]] = defaultdict(list)
    where: dict[str, str] = {}
    for file, script in scripts.items():
        place = Place.of(file)
        survey.files.add(place)
        if file.folder:
            survey.folders.add(place.root)
        if script.is_faulty:
            survey.faulty.add(place)
        for written, recipe in recipes_of(script.steps).items():
            table = _job_name(written, namespace)
            recipes[table].append(recipe)
            survey.writers.setdefault(table, []).append(place)
            where.setdefault(table, f"{file.label}:{recipe[-1].line}")

    settlement = settle(survey, namespace, options)
    now = datetime.now(UTC)
    context = SqlContext(namespace, parser.default_database, parser.default_schema)
    for table, job in settlement.jobs.items():
        facets = stated(Sql(as_one_script(recipes[table]), parser.dialect), context)
        event = BUILDER.job_event(now, Name(namespace, job), facets)
        yield SourceEvent(where[table], event, _subject(namespace, job))
    yield from _withdrawals(settlement, namespace)


def _withdrawals(settlement: Settlement, namespace: str) -> Iterator[SourceItem]:
    now = datetime.now(UTC)
    for job in settlement.withdrawn:
        yield SourceEvent(
            job, BUILDER.withdrawal(now, Name(namespace, job)), _subject(namespace, job)
        )
    yield settlement.bookmark


def _job_name(table: str, namespace: str) -> str:
    """As a query log names the job that writes the table. A file keeps its whole address."""
    name = name_of_relation(table, namespace)
    return identify(name).name.name if name.namespace == namespace else table


def _subject(namespace: str, job: str) -> str:
    return f"sql-files {namespace} {job}"
