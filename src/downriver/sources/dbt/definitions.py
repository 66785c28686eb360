"""Read a dbt manifest as one version of a pipeline, for comparing it with another."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from downriver.model.builds import Need, Template
from downriver.model.definitions import Compile, Definition, Definitions, Source
from downriver.model.errors import InputError
from downriver.model.names import Name, id_of
from downriver.model.reports import Problem
from downriver.model.times import parse_time
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.configuration import build_of, hooks_of, placement_of
from downriver.sources.dbt.empty_schema import jinja_digest
from downriver.sources.dbt.files import checksums, seed_columns, seed_file
from downriver.sources.dbt.formats import Catalog, Manifest, Node, load
from downriver.sources.dbt.lookups import LOOKS_UP, Lookups, written_words
from downriver.sources.dbt.macros import CONFIG, Code, digest_of, words_of
from downriver.sources.dbt.project import Project, resource_type
from downriver.sources.dbt.readers import QUOTED_NAME, Readers
from downriver.sources.dbt.selection import selections
from downriver.sources.dbt.variables import variables_digest
from downriver.sources.files import InputFile, errors_at, open_file

if TYPE_CHECKING:
    from downriver.sources.dbt.uncompiled.compiler import Compiler

NAMING_MACROS = ("generate_database_name", "generate_schema_name", "generate_alias_name")
REFERENCE = re.compile(r"\b(?:ref|source)\([^()]*\)")
Schemas = dict[Name, dict[str, str | None]]

# Two versions share nearly all their code, and an ephemeral model's is in each of its readers.
_code = lru_cache(maxsize=16_384)(Code)


def read_manifest(file: InputFile, options: ReadOptions) -> Definitions:
    with errors_at(f"{file.label}: not a dbt manifest that can be read"):
        manifest = load(file, Manifest)
    return definitions_of(manifest, file.label, options, file.path)


def definitions_of(
    manifest: Manifest, label: str, options: ReadOptions, path: Path | None = None
) -> Definitions:
    """Give a manifest's definitions. `path` is its file, beside which a catalog may lie."""
    project, time = Project(manifest, label, options), None
    with suppress(InputError):
        time = parse_time(manifest.metadata.generated_at)
    compile_ = Compile(
        time,
        manifest.metadata.invocation_id,
        digest_of(project.macros.named(NAMING_MACROS)),
        {
            key: Source(table, node.relation_name, node.unrendered_place)
            for key, table in project.tables.items()
            if key not in project.built and (node := project.nodes[key])
        },
        _renderer(manifest, project),
        partial(variables_digest, path, project, manifest.metadata),
    )
    schemas, terms, definitions = _catalogued(project, path), selections(project), []
    for key, node in project.built.items():
        found = _table(project, key, node)
        if resource_type(key) == "seed":
            found = _seed(found, node, seed_file(node, path, time), schemas)
        elif found.sql:
            schemas.pop(found.target, None)
        definitions.append(found)
    definitions += [*map(project.definition, project.exposures), *Readers(project).definitions()]
    return Definitions(
        tuple(
            replace(one, selection=terms.get(one.key or ""), template=_template(project, one))
            for one in definitions
        ),
        schemas,
        tuple(item.problem for item in project.rejections),
        sources=frozenset(t for key, t in project.tables.items() if resource_type(key) == "source"),
        manifest=path,
        compile=compile_,
    )


def _renderer(manifest: Manifest, project: Project) -> Callable[[Definition], Definition]:
    @cache
    def compiler() -> "Compiler":
        # It brings in Jinja, which most comparisons of two manifests do without.
        from downriver.sources.dbt.uncompiled.compiler import compiler_of

        return compiler_of(manifest)

    def render(definition: Definition) -> Definition:
        key = definition.key or ""
        made = compiler().compile(key) if key in compiler().scope.nodes else {}
        if not (sql := project.statement(key, made.get("compiled_code"))):
            return replace(definition, sql=None, branches={})
        branches = {w: project.statement(key, code) or "" for w, code in made["branches"].items()}
        return replace(definition, sql=sql, branches=branches, gaps=tuple(made["unrendered"]))

    return render


def _catalogued(project: Project, manifest: Path | None) -> Schemas:
    if manifest and (path := manifest.with_name("catalog.json")).is_file():
        with suppress(InputError):
            tables, _ = load(open_file(str(path)), Catalog).tables(str(path))
            return {project.tables[k]: t.types for k, t in tables.items() if k in project.tables}
    return {}


def _table(project: Project, key: str, node: Node) -> Definition:
    found = project.definition(key)
    build = build_of(node, found.config, project.macros)
    needs = list(build.needs)
    if found.config.get("incremental_strategy") == "microbatch":
        for parent in set(node.parents) & project.tables.keys():
            if isinstance(column := project.config(parent).get("event_time"), str):
                table = project.tables[parent]
                needs.append(
                    Need(
                        "its batches' filter", words_of(column), table, column.isidentifier(), True
                    )
                )
                settings = {f"event_time of {project.nodes[parent].name}": id_of(column)}
                build = replace(build, settings={**build.settings, **settings})
    if node.language == "python":
        found = _python(found, node.raw_code or "")
    else:
        needs += _macro_queries(project, key)
    unreferenced = project.tables_named(found.query, {found.target, *found.inputs})
    inputs = tuple(sorted({*found.inputs, *unreferenced}))
    gaps = tuple(structs.replace(gap, where=found.where) for gap in found.gaps)
    return replace(found, inputs=inputs, gaps=gaps, build=replace(build, needs=tuple(needs)))


def _macro_queries(project: Project, key: str) -> Iterator[Need]:
    """Find the tables that macros may query, for a node or an ephemeral model that it includes."""
    for one in (key, *project.inlined(key)):
        code = _code(project.nodes[one].raw_code or "")
        if "rows" in project.macros.consulted_by(code):
            words = words_of(" ".join(QUOTED_NAME.findall(REFERENCE.sub("", code.tags))))
            for table in sorted({project.tables[source] for source in project.sources_of(one)}):
                yield Need("a macro's query", words, table, False, True)


def _python(model: Definition, code: str) -> Definition:
    """Digest a Python model without its comments, docstrings and layout."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        where = f"{model.where}:{getattr(error, 'lineno', None) or 1}"
        return replace(model, error=Problem(where, "it is not valid Python"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            del node.body[: ast.get_docstring(node) is not None]
    return replace(model, checksum=id_of(ast.dump(tree)))


def _seed(seed: Definition, node: Node, file: Path | None, schemas: Schemas) -> Definition:
    """Note a seed's columns. dbt gives a large one no checksum, so it has only its file's."""
    columns = seed_columns(file, seed.config.get("delimiter")) if file else node.seed_columns
    if columns:
        declared = seed.config.get("column_types")
        given = schemas.get(seed.target, {}) | (declared if isinstance(declared, dict) else {})
        types = {name.lower(): type_ and str(type_) for name, type_ in given.items()}
        schemas[seed.target] = {column: types.get(column.lower()) for column in columns}
    if node.digest or not node.checksum:
        return replace(seed, file=file)
    return replace(seed, file=file, checksum=next(checksums(file)) if file else None)


def _branch_reads_variables(code: Code, project: Project) -> bool:
    """Tell whether a variable may be printed, or tested, where `is_incremental()` decides."""
    part = code.incremental_part
    is_passed_in = part.words & code.assigned or (part.text and "endmacro" in code.words)
    return bool(is_passed_in) or "variables" in project.macros.consulted_by(part)


def _template(project: Project, definition: Definition) -> Template:
    key = definition.key or ""
    node = project.nodes[key]
    inlined = [project.nodes[one] for one in project.inlined(key)]
    own = [_code(one.raw_code or "") for one in (node, *inlined)]
    if node.test_metadata:
        own.append(_code(f"{{{{ {sorted(node.test_metadata.kwargs.items())} }}}}"))
    called = list({id(m): m for code in own for m in project.macros.used_by(code)}.values())
    consults = frozenset[str]().union(*(code.consults for code in own + called))
    # The settings are compared by themselves.
    bodies = [_code(CONFIG.sub("", code.text)) for code in own]
    template = Template(
        id_of(digest_of(bodies + called), sorted(project.sources_of(key)), node.config.where),
        placement_of(node, definition.config),
        reads_variables=not consults.isdisjoint({"variables", "project"}),
        reads_project="project" in consults,
        hook_reads_variables=any(
            "variables" in project.macros.consulted_by(hook) for hook in hooks_of(definition.config)
        ),
        branch_reads_variables={"state", "variables"} <= consults
        and any(_branch_reads_variables(code, project) for code in own + called),
        reads_clock="clock" in consults,
        reads_target="target" in consults,
        is_incremental="state" in consults,
        inlined={one.name: code.digest for one, code in zip(inlined, own[1:], strict=False)},
    )
    if consults.isdisjoint(LOOKS_UP):
        return template
    lookups, *others = (Lookups(code, project.macros) for code in bodies)
    is_inherited = any(other.decide_columns() for other in others)
    return replace(
        template,
        introspects=True,
        jinja=jinja_digest(own, called),
        reads_rows="rows" in consults,
        has_open_columns=lookups.decide_columns(of_inputs=is_inherited),
        lists=lookups.lists(),
        fixed_words=written_words(bodies, called),
        words=words_of(REFERENCE.sub("", " ".join(code.text for code in bodies))),
        macro_words=frozenset(name for code in called for name in code.names),
    )
