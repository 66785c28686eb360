"""Read SQL files as definitions, and declare one job for each table that they write."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path, PurePosixPath

import msgspec

from downriver.model.definitions import Definition, Definitions, SqlFile
from downriver.model.events import storable
from downriver.model.facets import Gaps
from downriver.model.formatting import format_list
from downriver.model.gaps import Gap
from downriver.model.names import Name, id_of, identify, name_of_relation
from downriver.model.reports import Problem
from downriver.plugins.sources import ReadOptions, Rejected, SourceItem, notice
from downriver.sources.events import EventBuilder, stated
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.ledger import Ledger, code_facets, is_later_version
from downriver.sources.sql_folder.scripts import (
    FILE_ENDINGS,
    WRAPPERS,
    Parser,
    Script,
    TableSteps,
    as_one_script,
    name_models,
    steps_by_table,
)
from downriver.sources.sql_text import plain_sql
from downriver.sources.templates import NEEDS_RENDERING, render_template
from downriver.sql import known_dialect
from downriver.sql.dialects import require_dialect

BUILDER = EventBuilder("sql-files")
LEDGER_PREFIX = "sql-files "
DEFAULT_NAMESPACE = "sql"

SQL_FILE_NAME = re.compile(
    rf"\.(?:{'|'.join(FILE_ENDINGS)})(?:\.(?:{'|'.join(WRAPPERS)}))*\Z", re.IGNORECASE
)
STARTS_LIKE_SQL = re.compile(
    r"(?:[\s\ufeff(;]++|(?:--|#|\\)[^\n]*+|/\*.*?\*/|\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\})*+"
    r"(?:alter|begin|copy|create|declare|delete|drop|insert|merge|replace|select|set|truncate"
    r"|update|use|with)[\s;(*]",
    re.IGNORECASE | re.DOTALL,
)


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
    """What the ledger keeps of a job: its table, and the files that write it."""

    table: str
    places: list[Place]


@dataclass(eq=False)
class ParsedFile:
    file: InputFile
    place: Place
    scripts: dict[str, Script] = field(default_factory=lambda: {"": Script()})
    """One for each branch of a template, keyed as in `Rendering`."""
    problems: list[Problem] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    macro_arguments: set[str] = field(default_factory=set)


Writer = tuple[ParsedFile, dict[str, TableSteps]]
"""A file, with what each of its branches does to one table."""


class SqlFolder:
    """SQL files that are read together, for `ingest`, `impact --diff` and `rehearse` alike."""

    def __init__(
        self, files: Sequence[InputFile], options: ReadOptions, *, keeps_repeats: bool = False
    ) -> None:
        self.namespace = options.namespace or DEFAULT_NAMESPACE
        dialect = require_dialect(options.dialect) or known_dialect(self.namespace)
        defaults = options.default_database, options.default_schema
        self._parser = Parser(dialect, *defaults, keeps_repeats)
        # A file that is named as well as found counts once, and the order given does not count.
        found_last = sorted(files, key=lambda file: file.folder is not None)
        unique = {file.path.resolve() if file.path else file: file for file in found_last}
        self.files = list(map(self._parse, unique.values()))
        self.files.sort(key=lambda one: (one.place.relative, one.file.label))
        scripts = [
            (PurePosixPath(one.place.relative) if one.file.path else None, script)
            for one in self.files
            for script in one.scripts.values()
        ]
        name_models(scripts, self._parser)

    def tables(
        self, name_of: Callable[[str], str] = str
    ) -> dict[str, tuple[Definition, list[ParsedFile]]]:
        """Define each table that is written, or each group of them that `name_of` names alike."""
        writers: defaultdict[str, list[Writer]] = defaultdict(list)
        for one in self.files:
            made = {key: steps_by_table(script.steps) for key, script in one.scripts.items()}
            for table in dict.fromkeys(table for tables in made.values() for table in tables):
                branches = {key: tables.get(table, []) for key, tables in made.items()}
                writers[name_of(table)].append((one, branches))
        return {
            table: (self._definition(table, found), [one for one, _ in found])
            for table, found in writers.items()
        }

    def _definition(self, table: str, writers: Sequence[Writer]) -> Definition:
        firsts = [next(filter(None, branches.values())) for _, branches in writers]
        branches = {
            f"{one.place.relative}: {key}": as_one_script([steps] if steps else [])
            for (one, by_key), first in zip(writers, firsts, strict=True)
            for key, steps in by_key.items()
            if [step.text for step in steps] != [step.text for step in first]
        }
        steps = [step for _, by_key in writers for steps in by_key.values() for step in steps]
        own = {target for step in steps for target in step.targets}
        reads = sorted({read for step in steps for read in step.tables.reads} - own)
        return Definition(
            name_of_relation(table, self.namespace),
            f"{writers[0][0].file.label}:{firsts[0][-1].line}",
            as_one_script(firsts),
            self._parser.dialect,
            self._parser.default_database,
            self._parser.default_schema,
            tuple(name_of_relation(read, self.namespace) for read in reads),
            branches=branches,
            macro_arguments=frozenset(a for one, _ in writers for a in one.macro_arguments),
            gaps=tuple(gap for one, _ in writers for gap in one.gaps),
        )

    def _parse(self, file: InputFile) -> ParsedFile:
        one, parse = ParsedFile(file, Place.of(file)), self._parser.script
        try:
            if NEEDS_RENDERING.search(file.head):
                rendering = render_template(plain_sql(file.whole_text()), self._parser.dialect)
                one.scripts = {key: parse(StringIO(sql)) for key, sql in rendering.branches.items()}
                one.gaps = [Gap(one.place.relative, rendering.gap)] if rendering.gap else []
                one.macro_arguments = rendering.macro_arguments
            else:
                one.scripts[""] = parse(map(plain_sql, file.lines()))
        except READ_ERRORS as error:
            one.problems.append(Problem(file.label, describe_read_error(error)))
            one.gaps.append(Gap(one.place.relative, describe_read_error(error)))
        # A later branch may join conditions that never hold together, so it rejects nothing.
        for line, reason, _ in one.scripts[""].errors:
            one.problems.append(Problem(f"{file.label}:{line}", reason))
        errors = dict.fromkeys(e for script in one.scripts.values() for e in script.errors)
        # The projection finds the gaps in what is logged.
        left_out = (e for e in errors if e.is_left_out)
        one.gaps += [Gap(f"{one.place.relative}:{e.line}", e.reason) for e in left_out]
        return one


class SqlFiles:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        """Go by name alone in a folder, since prose too can begin with "Use" or "Create"."""
        if SQL_FILE_NAME.search(file.label):
            return True
        return file.folder is None and bool(STARTS_LIKE_SQL.match(file.head))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        folder = SqlFolder(files, options)
        yield from (Rejected(problem) for one in folder.files for problem in one.problems)
        queries = [
            f"{one.file.label}:{step.line}"
            for one in folder.files
            for step in one.scripts[""].steps
            if step.kind == "select" and not step.targets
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


def read_sql_files(files: Sequence[InputFile], options: ReadOptions) -> Definitions:
    """Read every statement, to compare or to run it. Files are named from their folder down."""
    for file in files:
        file.label = Place.of(file).relative
    folder = SqlFolder(files, options, keeps_repeats=True)
    tables = folder.tables().values()
    written: defaultdict[ParsedFile, set[str]] = defaultdict(set)
    for definition, writers in tables:
        for one in writers:
            written[one].add(definition.target.name.lower())
    return Definitions(
        tuple(definition for definition, _ in tables),
        problems=tuple(problem for one in folder.files for problem in one.problems),
        other_files={
            one.file.label: id_of(plain_sql(one.file.read()).split())
            for one in folder.files
            if not written[one]
        },
        files={
            one.file.label: SqlFile(frozenset(written[one]), next(iter(one.problems), None))
            for one in folder.files
        },
    )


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
        event = BUILDER.job_event(now, Name(namespace, job), code_facets(definition, namespace))
        yield ledger.declare(definition.where, job, event)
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
