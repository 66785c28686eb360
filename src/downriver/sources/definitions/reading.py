"""Telling what kind of code a path holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from io import StringIO
from os.path import isfile
from pathlib import Path, PurePosixPath

from sqlglot import exp

from downriver.model.changes import Definition, Definitions, SqlFile
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name, id_of, name_of_relation
from downriver.sources.base import ReadOptions, Rejected
from downriver.sources.dbt.formats import (
    PROJECT_FILE,
    Catalog,
    CatalogTable,
    Manifest,
    convert_each,
    kind_of,
    load,
)
from downriver.sources.dbt.project import OWN_NAMESPACE, Project, resource_type
from downriver.sources.files import InputFile, open_file, open_files
from downriver.sources.sql_folder.scripts import (
    Parser,
    Recipe,
    Script,
    as_one_script,
    name_models,
    recipes_of,
)
from downriver.sources.sql_folder.source import DEFAULT_NAMESPACE, SQL_FILE_NAME
from downriver.sources.sql_text import plain_sql, read_sql_file
from downriver.sql import known_dialect, split_statements, sql_behaviour
from downriver.sql.dialects import require_dialect
from downriver.sql.text.templates import stand_in

# MERGED sources.definitions.manifests
# The definitions in a dbt manifest.


def of_manifest(file: InputFile, options: ReadOptions) -> Definitions:
    try:
        manifest = load(file, Manifest)
    except InputError as error:
        raise InputError(f"{file.label}: not a dbt manifest that can be read: {error}") from None
    project = Project(manifest, file.label, options)
    return Definitions(
        (*_models(project, manifest, file.label), *_exposures(project, file.label)),
        _catalogued(project, file),
        tuple(rejection.problem for rejection in project.rejections),
    )


def _models(project: Project, manifest: Manifest, label: str) -> Iterator[Definition]:
    for key, node in project.built.items():
        sql = project.sql(key)
        yield Definition(
            project.tables[key],
            node.original_file_path or f"{label}: {key}",
            sql,
            project.job_facets(key, sql).get("sql", {}).get("dialect"),
            node.database if project.tables[key].name.count(".") > 1 else None,
            node.schema,
            tuple(project.inputs(key)),
            owners=tuple(project.owners(key)),
            key=key,
            relation=node.relation_name,
            checksum=str(manifest.nodes[key].get("checksum")),
        )


def _exposures(project: Project, label: str) -> Iterator[Definition]:
    for key, node in project.nodes.items():
        if resource_type(key) == "exposure":
            yield Definition(
                Name(OWN_NAMESPACE, key.partition(".")[2]),
                node.original_file_path or f"{label}: {key}",
                inputs=tuple(project.inputs(key)),
                kind=DatasetKind.ML_MODEL if node.type == "ml" else DatasetKind.DASHBOARD,
                owners=tuple(project.owners(key)),
                key=key,
            )


def _catalogued(project: Project, manifest: InputFile) -> dict[Name, dict[str, str | None]]:
    if manifest.path is None or not (path := manifest.path.with_name("catalog.json")).is_file():
        return {}
    with suppress(InputError):
        catalog = load(open_file(str(path)), Catalog)
        tables, _ = convert_each(catalog.nodes | catalog.sources, CatalogTable, str(path))
        return {
            project.tables[key]: {
                column.name: column.type
                for column in sorted(table.columns.values(), key=lambda column: column.index)
            }
            for key, table in tables.items()
            if key in project.tables and not project.sql(key)
        }
    return {}


# MERGED sources.definitions.scripts
# The definitions in SQL files.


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
    return sql_behaviour(text, dialect).lineage_key == sql_behaviour(other, dialect).lineage_key


def _reads(recipes: Sequence[Recipe]) -> list[str]:
    steps = [step for recipe in recipes for step in recipe]
    own = {table for step in steps for table in step.targets}
    return sorted({table for step in steps for table in step.tables.reads} - own)


# MERGED sources.definitions.templates
# The definitions in a dbt project that is not compiled: its models, Jinja and all.

MODEL_PATHS = re.compile(r"^(?:model|source)-paths:(\s*\[.*?\]|(?:\s+-[^\n]+)+)", re.M | re.S)
RELATION = re.compile(r"\b(?:ref|source)\s*\([^()]*\)")
SET_BLOCK = re.compile(r"\{%-?\s*set\s+\w+\s*-?%\}.*?\{%-?\s*endset\s*-?%\}", re.S)
CONFIG = re.compile(r"""\{\{(-?\s*config\s*\((?:"[^"]*"|'[^']*'|[^"'])*?\)\s*-?)\}\}""")
QUOTED_NAME = re.compile(r"""\{\{-?\s*adapter\.quote\(\s*(['"])([^'"]+)\1\s*\)\s*-?\}\}""")
JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.S)


def of_templates(project: Path, options: ReadOptions) -> Definitions:
    listed = MODEL_PATHS.search(read_sql_file(str(project / PROJECT_FILE)))
    names = re.findall(r"[\w.][\w./-]*", listed[1]) if listed else ["models"]
    folders = [str(project / name) for name in names if (project / name).is_dir()]
    paths = [file.path for folder in folders for file in open_files(folder)]
    models = [path for path in paths if path and path.suffix == ".sql"]
    return Definitions(tuple(_model(path, project, options) for path in models))


def _as_one_tag(block: re.Match[str]) -> str:
    """What such a block holds is a variable's value, and no part of the query."""
    return f"{{% set {id_of(block[0].split())} %}}"


def _without_inner_tags(config: re.Match[str]) -> str:
    """A hook may hold `{{ this }}`, which does not end the tag around it."""
    return "{{" + re.sub(r"[{}]", " ", config[1]) + "}}"


def _model(path: Path, project: Path, options: ReadOptions) -> Definition:
    namespace = options.namespace or DEFAULT_NAMESPACE
    dialect = require_dialect(options.dialect) or known_dialect(namespace)
    text = read_sql_file(str(path))
    text = CONFIG.sub(_without_inner_tags, text)
    text = QUOTED_NAME.sub(lambda found: exp.to_identifier(found[2], True).sql(dialect), text)
    calls = RELATION.findall(JINJA_COMMENT.sub("", text))
    inputs = {stand_in(f"{{{{ {call} }}}}").lower() for call in calls}
    name = exp.to_identifier(path.stem).sql(dialect)
    return Definition(
        Name(namespace, path.stem.lower()),
        path.relative_to(project).as_posix(),
        f"CREATE VIEW {name} AS\n{SET_BLOCK.sub(_as_one_tag, text)}",
        dialect,
        inputs=tuple(Name(namespace, table) for table in sorted(inputs)),
    )


# MERGED sources.definitions.reading

MANIFESTS = ("manifest.json", "manifest.json.gz", "target/manifest.json")


def read_definitions(path: str, options: ReadOptions, *, compiled: bool = True) -> Definitions:
    """A dbt project with no manifest, or without `compiled`, is read as its models' templates."""
    if (manifest := manifest_in(path)) and (compiled or not is_dbt_project(path)):
        return of_manifest(open_file(manifest), options)
    if is_dbt_project(path):
        return of_templates(Path(path), options)
    files = open_files(path)
    if Path(path).is_dir():
        return of_scripts([file for file in files if SQL_FILE_NAME.search(file.label)], options)
    if files[0].suffix == ".json" or kind_of(files[0]):
        return of_manifest(files[0], options)
    return of_scripts(files, options)


def manifest_in(folder: str) -> str | None:
    return next(filter(isfile, (str(Path(folder, name)) for name in MANIFESTS)), None)


def is_dbt_project(path: str) -> bool:
    return isfile(Path(path, PROJECT_FILE))  # noqa: PTH113 (never raises)


def project_within(path: str, label: str) -> str:
    """The dbt project below a folder that holds no other SQL. With none, the path itself."""
    if not Path(path).is_dir() or is_dbt_project(path) or manifest_in(path):
        return path
    files = [file.path for file in open_files(path) if file.path]
    found = {file.parent for file in files if file.name == PROJECT_FILE}
    projects = sorted(folder for folder in found if found.isdisjoint(folder.parents))
    if not projects:
        return path
    if projects[1:] or any(
        SQL_FILE_NAME.search(file.name) and projects[0] not in file.parents for file in files
    ):
        names = ", ".join(Path(label, folder.relative_to(path)).as_posix() for folder in projects)
        raise InputError(
            f"{label} holds more than one pipeline, with dbt in {names}: name one folder to compare"
        )
    return str(projects[0])
