"""SQL files as declarations: one job for each table that they write."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import IO

from downriver.model.events import storable
from downriver.model.facets import Sql, SqlContext
from downriver.model.identity import identify
from downriver.model.names import Name, name_of_relation
from downriver.model.wording import listed
from downriver.sources.building import EventBuilder, stated
from downriver.sources.decoding import NOT_UTF_8, UNDECODED_BYTE, or_windows_1252
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.source import Found, Reading, ReadOptions, notice, rejected
from downriver.sources.sql_folder.ledger import (
    Place,
    Settlement,
    Survey,
    namespaces_declared_from,
    settle,
)
from downriver.sources.sql_folder.models import FILE_ENDINGS, WRAPPERS, name_models
from downriver.sources.sql_folder.recipes import Recipe, as_one_script, recipes_of
from downriver.sources.sql_folder.scripts import Parser, Script
from downriver.sources.sql_text import plain_sql
from downriver.sql import known_dialect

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

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[Reading]:
        namespace = options.namespace or DEFAULT_NAMESPACE
        dialect = options.dialect or known_dialect(namespace)
        parser = Parser(dialect, options.default_database, options.default_schema)
        scripts = {file: _parse(file, parser) for file in _each_once(files)}
        yield from (problem for script in scripts.values() for problem in script.problems)
        name_models([(_path_of(file), script) for file, script in scripts.items()], parser)
        yield from _note_queries(scripts)
        yield from _declare(scripts, parser, namespace, options)


def withdraw_folder(folder: str, options: ReadOptions) -> list[Reading]:
    """Withdraws the jobs that were declared from a folder which holds no SQL file any more."""
    readings: list[Reading] = []
    for namespace in namespaces_declared_from(storable(folder), options):
        settlement = settle(Survey(folders={storable(folder)}), namespace, options)
        if settlement.withdrawn:
            reason = f"holds no SQL any more: {listed(settlement.withdrawn)} withdrawn"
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


def _note_queries(scripts: Mapping[InputFile, Script]) -> Iterator[Reading]:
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
) -> Iterator[Reading]:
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
        yield Found(where[table], event, _subject(namespace, job))
    yield from _withdrawals(settlement, namespace)


def _withdrawals(settlement: Settlement, namespace: str) -> Iterator[Reading]:
    now = datetime.now(UTC)
    for job in settlement.withdrawn:
        yield Found(job, BUILDER.withdrawal(now, Name(namespace, job)), _subject(namespace, job))
    yield settlement.bookmark


def _job_name(table: str, namespace: str) -> str:
    """As a query log names the job that writes the table. A file keeps its whole address."""
    name = name_of_relation(table, namespace)
    return identify(name).name.name if name.namespace == namespace else table


def _subject(namespace: str, job: str) -> str:
    return f"sql-files {namespace} {job}"
