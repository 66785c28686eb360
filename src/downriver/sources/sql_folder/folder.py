"""Read a folder of SQL as the definitions of its tables."""

import ast
import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from io import StringIO
from itertools import chain
from operator import or_
from pathlib import Path, PurePosixPath

import msgspec
from sqlglot import exp

from downriver.model.definitions import Context, Definition, Definitions, SqlFile
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.formatting import format_list
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.migrations import UNDOES_A_MIGRATION, precedes
from downriver.model.names import Name, id_of, name_of_relation
from downriver.model.reports import Problem
from downriver.plugins.sources import ReadOptions
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.sql_folder import companions, sqlmesh, statements
from downriver.sources.sql_folder.companions import is_companion
from downriver.sources.sql_folder.naming import FILE_ENDINGS, WRAPPERS, PathNames, name_queries
from downriver.sources.sql_folder.routines import open_routines
from downriver.sources.sql_folder.scripts import (
    Parser,
    Script,
    TableSteps,
    as_one_script,
    steps_by_table,
)
from downriver.sources.sql_text import plain_sql
from downriver.sources.templates import NEEDS_RENDERING, render_template
from downriver.sql import known_dialect
from downriver.sql.dialects import require_dialect
from downriver.sql.text.templates import without_layout

DEFAULT_NAMESPACE = "sql"
SQL_FILE_NAME = re.compile(
    rf"\.(?:{'|'.join(FILE_ENDINGS)})(?:\.(?:{'|'.join(WRAPPERS)}))*\Z", re.IGNORECASE
)
MAKING_A_VIEW = re.compile(r"create\s+(?:\w+\s+){0,3}?view\s++(?!if\s)", re.IGNORECASE)
DOTTED_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)+")
NOT_SQL = "no column lineage: it is written in Python, which may read any table"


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


@dataclass(eq=False)
class ParsedFile:
    file: InputFile
    place: Place
    scripts: dict[str, Script]
    """One for each branch of a template, keyed as in `Rendering`."""
    problems: list[Problem] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    model: sqlmesh.Model = field(default_factory=sqlmesh.Model)
    content: str | None = None
    """The Python or the seed that makes the model's tables, where no SQL does."""

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.place.relative)

    @property
    def script(self) -> Script:
        return self.scripts[""]

    @property
    def asset(self) -> str | None:
        """The name of the asset that holds its queries. A SQLMesh model's are audits."""
        return None if self.model.sql else self.file.label

    @cached_property
    def text(self) -> str:
        return plain_sql(self.file.read())

    def reject(self, reason: str) -> None:
        self.problems.append(Problem(self.file.label, reason))
        self.gaps.append(Gap(self.place.relative, reason))


Writer = tuple[ParsedFile, dict[str, TableSteps]]
"""A file, with what each of its branches does to one table."""


class SqlFolder:
    """SQL files that are read together, for `ingest`, `impact --diff` and `rehearse` alike."""

    def __init__(
        self, files: Sequence[InputFile], options: ReadOptions, *, keeps_repeats: bool = False
    ) -> None:
        self.namespace = options.namespace or DEFAULT_NAMESPACE
        configs = (f for f in files if Path(f.label).stem == "config" and is_companion(f))
        dialect = (
            require_dialect(options.dialect)
            or known_dialect(self.namespace)
            or known_dialect(next((companions.default_dialect(f.head) for f in configs), None))
        )
        defaults = options.default_database, options.default_schema
        self._parser = Parser(dialect, *defaults, keeps_repeats)
        self.schemas: dict[Name, companions.Columns] = {}
        """The columns that the project states for its tables."""
        # A file that is named as well as found counts once, and the order given does not count.
        found_last = sorted(files, key=lambda file: file.folder is not None)
        unique = {file.path.resolve() if file.path else file: file for file in found_last}
        self.files = list(map(self._parse, unique.values()))
        self.files.sort(key=lambda one: (_in_number_order(one.place.relative), one.file.label))
        # Piped SQL has no path, and stays a query.
        named = [one for one in self.files if one.file.path and not one.model.sql]
        scripts = [(one.path, script) for one in named for script in one.scripts.values()]
        described = [one.path for one in named if one.path.name in companions.SCHEMA_FILES]
        names = PathNames(options.settings.table_patterns, scripts, described)
        name_queries(scripts, names)
        open_routines([(s, one.asset) for one in self.files for s in one.scripts.values()])
        for one in self.files:
            if is_companion(one.file):
                self._read_companion(one, ".".join(names.of_folder(one.path)))

    def tables(
        self, name_of: Callable[[str], str] = str
    ) -> dict[str, tuple[Definition, list[ParsedFile]]]:
        """Define each table that is written, or each group of them that `name_of` names alike."""
        writers: defaultdict[str, list[Writer]] = defaultdict(list)
        lasting: dict[ParsedFile, dict[str, None]] = {}
        for one in self.files:
            made = {key: steps_by_table(script.steps) for key, script in one.scripts.items()}
            lasting[one] = dict.fromkeys(table for tables in made.values() for table in tables)
            for table in lasting[one]:
                branches = {key: tables.get(table, []) for key, tables in made.items()}
                writers[name_of(table)].append((one, branches))

        def is_own(written: str, table: str, one: ParsedFile) -> bool:
            return written not in lasting[one] or name_of(written) == table

        tables = {
            table: (self._definition(table, _current(found), is_own), [one for one, _ in found])
            for table, found in writers.items()
        }
        without_sql = {
            name_of(self._completed(one, name)): one
            for one in self.files
            for name in one.model.names
            if one.content is not None
        }
        known = {name: t for t in (*tables, *without_sql) for name in (t.partition(".")[2], t)}
        for table, one in without_sql.items():
            words = () if one.model.seed else DOTTED_NAME.findall(one.content or "")
            reads = {known[word] for word in words if word in known} - {table}
            tables.setdefault(table, (self._without_sql(table, sorted(reads), one), [one]))
        return tables

    def _without_sql(self, table: str, reads: Sequence[str], one: ParsedFile) -> Definition:
        return Definition(
            Name(self.namespace, table),
            one.file.label,
            inputs=tuple(Name(self.namespace, read) for read in reads),
            owners=one.model.owners,
            checksum=id_of(one.content or "", str(one.model.settings)),
            gaps=() if one.model.seed else (Gap(one.place.relative, NOT_SQL),),
        )

    def _completed(self, one: ParsedFile, name: str) -> str:
        """Give a table the name that SQL which reads it would get."""
        parser = one.script.parser
        quoted = ".".join(exp.to_identifier(part).sql(parser.dialect) for part in name.split("."))
        return next(iter(parser.step(1, f"SELECT 1 FROM {quoted}", ()).tables.reads), name)

    def _read_companion(self, one: ParsedFile, table: str) -> None:
        """Read a file that is not SQL. `table` is the one in whose own folder it lies, if any."""
        schemas = {}
        try:
            text = one.file.whole_text()
            if one.path.suffix == ".py":
                one.model.names = list(companions.python_models(text, one.path))
                one.model.names += (
                    [table] if table and one.path.name == companions.PYTHON_QUERY else []
                )
                one.content = ast.dump(ast.parse(text))
            elif one.path.name in companions.SCHEMA_FILES and table:
                schemas = {table: companions.read_schema(text)}
            elif "external_models" in one.place.relative:
                schemas = companions.read_external_models(text)
        except READ_ERRORS as error:
            one.reject(describe_read_error(error))
        except (ValueError, SyntaxError, RecursionError, MemoryError) as error:
            one.reject(f"cannot be read: {error}")
        self._add_schemas(one, schemas)

    def _add_schemas(self, one: ParsedFile, schemas: Mapping[str, companions.Columns]) -> None:
        for name, columns in schemas.items():
            if columns:
                self.schemas[Name(self.namespace, self._completed(one, name))] = columns

    def _definition(
        self, table: str, writers: Sequence[Writer], is_own: Callable[[str, str, ParsedFile], bool]
    ) -> Definition:
        firsts = [next(filter(None, branches.values())) for _, branches in writers]
        branches = {
            f"{one.place.relative}: {key}": as_one_script([steps] if steps else [])
            for (one, by_key), first in zip(writers, firsts, strict=True)
            for key, steps in by_key.items()
            if [step.text for step in steps] != [step.text for step in first]
        }
        steps = [step for _, by_key in writers for steps in by_key.values() for step in steps]
        own = {
            target
            for one, by_key in writers
            for step in chain(*by_key.values())
            for target in step.targets
            if is_own(target, table, one)
        }
        reads = sorted({read for step in steps for read in step.tables.reads} - own)
        parser = writers[0][0].script.parser
        return Definition(
            name_of_relation(table, self.namespace),
            f"{writers[0][0].file.label}:{firsts[0][-1].line}",
            as_one_script(firsts),
            parser.dialect,
            parser.default_database,
            parser.default_schema,
            tuple(name_of_relation(read, self.namespace) for read in reads),
            owners=writers[0][0].model.owners,
            branches=branches,
            config=writers[0][0].model.settings,
            gaps=tuple(gap for one, _ in writers for gap in one.gaps),
            context=reduce(or_, (step.context for step in steps if step.context), Context()),
        )

    def _parse(self, file: InputFile) -> ParsedFile:
        one = ParsedFile(file, Place.of(file), {"": Script(self._parser)})
        if is_companion(file):
            return one
        try:
            if sqlmesh.HEADER.match(plain_sql(file.head)):
                self._parse_model(one)
            elif NEEDS_RENDERING.search(file.head):
                _parse_template(one, plain_sql(file.whole_text()), self._parser)
            else:
                one.scripts[""] = self._parser.script(map(plain_sql, file.lines()))
        except READ_ERRORS as error:
            one.reject(describe_read_error(error))
        except InputError as error:
            one.reject(str(error))
        # A later branch may join conditions that never hold together, so it rejects nothing.
        for line, reason, _ in one.script.errors:
            one.problems.append(Problem(f"{file.label}:{line}", reason))
        errors = dict.fromkeys(e for script in one.scripts.values() for e in script.errors)
        # The projection finds the gaps in what is logged.
        left_out = (e for e in errors if e.is_left_out)
        one.gaps += [Gap(f"{one.place.relative}:{e.line}", e.reason) for e in left_out]
        return one

    def _parse_model(self, one: ParsedFile) -> None:
        text = plain_sql(one.file.whole_text())
        one.model = model = sqlmesh.read_model(text, companions.inferred_name(one.path))
        dialect = known_dialect(model.dialect) or self._parser.dialect
        _parse_template(one, model.sql, replace(self._parser, dialect=dialect))
        if model.macros:
            names = format_list([f"@{name}" for name in sorted(model.macros)])
            one.gaps.append(Gap(one.place.relative, f"not run: the macro {names}"))
        if model.seed and one.file.path:
            seed = (one.file.path.parent / model.seed).resolve()
            if seed.is_relative_to(one.place.root):
                one.content = InputFile(model.seed, seed).whole_text()
                header = next(csv.reader(StringIO(one.content.partition("\n")[0])), [])
                self._add_schemas(one, dict.fromkeys(model.names, dict.fromkeys(header)))


def _current(writers: Sequence[Writer]) -> Sequence[Writer]:
    """Leave out the migrations whose view a later one makes again."""
    makers = [
        one.place.relative
        for one, branches in writers
        if any(MAKING_A_VIEW.match(step.text) for step in branches.get("", ()))
        and not UNDOES_A_MIGRATION.search(one.place.relative)
    ]
    if not makers[1:]:
        return writers
    return [writer for writer in writers if not precedes(writer[0].place.relative, makers[-1])]


def _parse_template(one: ParsedFile, text: str, parser: Parser) -> None:
    rendering = render_template(text, parser.dialect)
    one.scripts = {key: parser.script(StringIO(sql)) for key, sql in rendering.branches.items()}
    one.gaps += [Gap(one.place.relative, rendering.gap)] if rendering.gap else []


def is_part_of_project(file: InputFile) -> bool:
    return bool(SQL_FILE_NAME.search(file.label)) or is_companion(file)


def read_sql_files(files: Sequence[InputFile], options: ReadOptions) -> Definitions:
    """Read every statement, to compare or to run it. Files are named from their folder down."""
    for file in files:
        file.label = Place.of(file).relative
    folder = SqlFolder(files, options, keeps_repeats=True)
    for one in folder.files:
        for script in one.scripts.values():
            statements.adopt_statements(script, one.asset)
    written: defaultdict[ParsedFile, set[str]] = defaultdict(set)
    definitions = []
    for table, (made, writers) in folder.tables().items():
        definitions.append(found := _for_comparing(Name(folder.namespace, table), made, writers))
        for one in writers:
            written[one].add(found.target.name.lower())
    drops = statements.lasting_drops([(one.path, one.script) for one in folder.files])
    unfollowed = {one: _unfollowed(one, is_writer=bool(written[one])) for one in folder.files}
    return Definitions(
        tuple(definitions),
        folder.schemas,
        problems=tuple(problem for one in folder.files for problem in one.problems),
        other_files={one.file.label: id_of(words) for one, words in unfollowed.items() if words},
        files={
            one.file.label: SqlFile(
                frozenset(written[one]), next(iter(one.problems), None), one.text, dropped
            )
            for one, dropped in zip(folder.files, drops, strict=True)
        },
    )


def _for_comparing(name: Name, made: Definition, writers: Sequence[ParsedFile]) -> Definition:
    """Add a definition's kind, its file's text, and the settings that its files run it under."""
    if name.name == writers[0].file.label or name.name.endswith("()"):
        kind = DatasetKind.FUNCTION if name.name.endswith("()") else DatasetKind.CHECK
        made = replace(made, target=name, kind=kind)
    if settings := [s.text for one in writers for s in statements.settings_of(one.script)]:
        made = replace(
            made, config={**made.config, "settings": without_layout("\n".join(settings))}
        )
    return made if writers[1:] else replace(made, source=writers[0].text)


def _unfollowed(one: ParsedFile, *, is_writer: bool) -> list[str]:
    """Give the words of what a file does that no definition holds."""
    scripts = one.scripts.values()
    if one.path.name in companions.SCHEMA_FILES and not one.problems:
        return companions.schema_structure(one.text)
    if not is_writer and not one.problems:
        is_unplaced = any(step.targets for script in scripts for step in script.steps)
        if is_unplaced or one.gaps or is_companion(one.file):
            # Python goes by its syntax tree, since its layout has meaning.
            return [one.content] if one.content else without_layout(one.text)
    found = [other for script in scripts for other in statements.not_followed(script)]
    placed = {other for script in scripts for other in statements.settings_of(script) if is_writer}
    return [word for other in found if other not in placed for word in without_layout(other.text)]


def _in_number_order(path: str) -> str:
    """Sort migration 9 before migration 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
