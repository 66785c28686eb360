"""The definitions in SQL files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from io import StringIO
from pathlib import Path, PurePosixPath

from downriver.model.definitions import Definition, Definitions, SqlFile
from downriver.model.names import id_of, name_of_relation
from downriver.sources.files import InputFile
from downriver.sources.source import ReadOptions, Rejected
from downriver.sources.sql_folder.models import name_models
from downriver.sources.sql_folder.reading import DEFAULT_NAMESPACE
from downriver.sources.sql_folder.recipes import Recipe, as_one_script, recipes_of
from downriver.sources.sql_folder.scripts import Parser, Script
from downriver.sources.sql_text import plain_sql
from downriver.sql import behaviour, known_dialect, split_statements
from downriver.sql.dialects import require_dialect


def of_scripts(files: Sequence[InputFile], options: ReadOptions) -> Definitions:
    namespace = options.namespace or DEFAULT_NAMESPACE
    dialect = require_dialect(options.dialect) or known_dialect(namespace)
    parser = Parser(dialect, options.default_database, options.default_schema)
    texts = {_place(file): list(StringIO(plain_sql(file.read()))) for file in files}
    scripts = {place: _whole_script(texts[place], str(place), parser) for place in texts}
    name_models(list(scripts.items()), parser)
    recipes: defaultdict[str, dict[str, Recipe]] = defaultdict(dict)
    by_place = {}
    for place, script in scripts.items():
        made = recipes_of(script.steps)
        for table, recipe in made.items():
            recipes[table][str(place)] = recipe
        tables = frozenset(name_of_relation(table, namespace).name.lower() for table in made)
        errors = (item.problem for item in script.problems if isinstance(item, Rejected))
        by_place[str(place)] = SqlFile(tables, next(errors, None))
    definitions = (
        Definition(
            name_of_relation(table, namespace),
            next(iter(by_file)),
            as_one_script(by_file.values()),
            dialect,
            parser.default_database,
            parser.default_schema,
            tuple(name_of_relation(read, namespace) for read in _reads(list(by_file.values()))),
        )
        for table, by_file in recipes.items()
    )
    problems = (item.problem for script in scripts.values() for item in script.problems)
    writing = {place for by_file in recipes.values() for place in by_file}
    others = {str(p): id_of("".join(texts[p]).split()) for p in texts if str(p) not in writing}
    return Definitions(tuple(definitions), {}, tuple(problems), others, by_place)


def _place(file: InputFile) -> PurePosixPath:
    path = (
        file.path.relative_to(file.folder) if file.path and file.folder else Path(file.label).name
    )
    return PurePosixPath(Path(path).as_posix())


def _whole_script(lines: list[str], label: str, parser: Parser) -> Script:
    """With the statements that differ from the one before only in values, which lineage skips."""
    script = parser.script(lines, label)
    kept, script.steps = script.steps[::-1], []
    for statement in split_statements(lines, parser.dialect):
        if kept and kept[-1].text == statement.text:
            script.steps.append(kept.pop())
        elif script.steps and _is_alike(script.steps[-1].text, statement.text, parser.dialect):
            script.steps.append(replace(script.steps[-1], line=statement.line, text=statement.text))
    return script


def _is_alike(text: str, other: str, dialect: str | None) -> bool:
    return behaviour(text, dialect).lineage_key == behaviour(other, dialect).lineage_key


def _reads(recipes: Sequence[Recipe]) -> list[str]:
    steps = [step for recipe in recipes for step in recipe]
    own = {table for step in steps for table in step.targets}
    return sorted({table for step in steps for table in step.tables.reads} - own)
