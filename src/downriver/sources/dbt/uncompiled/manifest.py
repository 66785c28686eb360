"""Make a project's manifest: parse its nodes, link them, and compile each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec

from downriver.model.definitions import Definitions
from downriver.model.errors import InputError
from downriver.model.gaps import Gap
from downriver.model.reports import Problem
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.definitions import definitions_of
from downriver.sources.dbt.formats import PROJECT_FILE, Manifest, dialect_of
from downriver.sources.dbt.uncompiled.compiler import INSTALL, Compiler, place_of
from downriver.sources.dbt.uncompiled.configuration import HOOKS, as_list, as_name, new_node
from downriver.sources.dbt.uncompiled.macros import Block, Macros, blocks_in
from downriver.sources.dbt.uncompiled.packages import Package
from downriver.sources.dbt.uncompiled.parsing import PARAMETERS, TABLES, Parser
from downriver.sources.dbt.uncompiled.properties import names_in
from downriver.sources.dbt.uncompiled.sandbox import DbtSandbox
from downriver.sources.dbt.uncompiled.scope import RawNode, Reference, Scope

SECTIONS = {"source": "sources", "exposure": "exposures", "metric": "metrics", "group": "groups"}
SECTIONS |= {"semantic_model": "semantic_models", "saved_query": "saved_queries"}
SECTIONS |= {"unit_test": "unit_tests"}


class UncompiledProject:
    """One version of a project.

    `homes` are the folders to look in for a profile and installed packages, which git may ignore.
    What the version `before` had and this one lacks is known to be gone, and not just out of sight.
    """

    def __init__(
        self,
        folder: Path,
        dialect: str | None = None,
        homes: Sequence[Path] = (),
        before: "UncompiledProject | None" = None,
    ) -> None:
        self._documents: dict[str, object] = before._documents if before else {}
        root = Package(folder, documents=self._documents)
        packages = root.with_packages(homes)
        self.errors: list[Problem] = []
        """What fails the whole compile, and is no table's own fault."""
        sandbox = before._scope.sandbox if before else DbtSandbox()
        macros = Macros(packages, self._macros_of(packages, root, sandbox))
        self._scope: Scope = Scope(sandbox, root.name, macros)
        self._compiler, self._before = Compiler(self._scope), before
        self._projects = {project.get("name") for project in root.dependencies.projects or ()}
        self._fill_scope(root, packages, root.profile(homes), dialect)
        self._parser = Parser(self._compiler, packages)
        self.errors += self._parser.errors
        for key in self._upstream_first():
            self._link(self._scope.nodes[key])

    def definitions(self, options: ReadOptions) -> Definitions:
        found = definitions_of(self.manifest(), PROJECT_FILE, options)
        if found.problems:
            raise InputError(f"{found.problems[0].where}: {found.problems[0].reason}")
        return replace(found, errors=tuple(self.errors))

    def manifest(self) -> Manifest:
        scope = self._scope
        sections: dict[str, Any] = {"nodes": {}}
        for key, node in scope.nodes.items():
            sections.setdefault(SECTIONS.get(node["resource_type"], "nodes"), {})[key] = node
        sections["macros"] = {
            macro.key: {"name": macro.name, "package_name": macro.package}
            | {"original_file_path": macro.file, "macro_sql": macro.text}
            for macro in scope.macros
        }
        metadata = {"project_name": scope.root, "adapter_type": scope.target.get("type")}
        return msgspec.convert(sections | {"metadata": metadata | {"generated_at": ""}}, Manifest)

    def _macros_of(
        self, packages: Mapping[str, Package], root: Package, sandbox: DbtSandbox
    ) -> Iterator[Block]:
        files: dict[str, str] = {}
        for package in packages.values():
            generic = [f"{folder}/generic" for folder in package.settings.test_paths]
            for path, _ in package.files(package.settings.macro_paths + generic, ".sql"):
                file = package.place(path)
                for macro in blocks_in(package.text(path), package.name, file, self.errors):
                    if macro.key in files:
                        reason = f"the macro {macro.name} is also defined in {files[macro.key]}"
                        self.errors.append(Problem(f"{file}:{macro.line}", reason))
                    files[macro.key] = file
                    if package is root and (error := sandbox.syntax_error(macro.source)):
                        where = f"{file}:{macro.line + error.lineno - 1}"
                        self.errors.append(Problem(where, f"in {macro.name}: {error.message}"))
                    yield macro

    def _fill_scope(
        self,
        root: Package,
        packages: Mapping[str, Package],
        profile: tuple[Any, dict[str, dict[str, Any]]],
        dialect: str | None,
    ) -> None:
        scope, settings = self._scope, root.settings

        def setting(value: Any) -> Any:
            return Compiler(replace(scope)).setting(value, new_node("operation", "", "", ""))

        for name, package in packages.items():
            values = scope.variables[name] = {}
            for given in (package.settings.vars or {}, settings.vars or {}):
                values |= given | (given[name] if isinstance(given.get(name), dict) else {})
        default, targets = profile
        chosen = next((name for name in (str(setting(default)), *targets) if name in targets), "")
        scope.target = _target(setting(targets.get(chosen, {})), dialect) | {"name": chosen}
        scope.dialect = dialect_of(scope.target["type"]) or dialect
        scope.quoting = setting(settings.quoting or {})
        for rule in settings.dispatch or ():
            order = list(map(str, as_list(rule.get("search_order"))))
            scope.search_orders[str(rule.get("macro_namespace"))] = order
        if len(dict(root.pins)) >= len(packages):
            scope.absent_packages = sorted(root.pins)
        if self._before:
            was = self._before._scope
            scope.former_macros = frozenset(was.macros.by_package[was.root])

    def _link(self, node: RawNode) -> None:
        """Find a node's parents, and compile it. As in dbt, a test of nothing is left out."""
        key, kind, scope = node["unique_id"], node["resource_type"], self._scope
        references = parsed = self._parser.references[key]
        render = self._parser.renderers.get(key)
        if render or (
            "raw_code" in node
            and not node.get("test_metadata")
            and node.get("language") != "python"
        ):
            found = self._compiler.rendered(key, render)
            references = parsed + found.references
            node["depends_on"]["macros"] = sorted(macro.key for macro in found.macros)
            node |= self._compiler.compile(key)
            hidden = [one for one in found.certain if one not in parsed]
            if hidden and key in self._parser.fully_parsed and kind == "model":
                self._fail(node, hidden[0], "only in a branch: add a `-- depends_on:` comment")
        parents: dict[str, None] = {}
        for reference in dict.fromkeys(references):
            if parent := scope.key_of(reference, node["package_name"]) or self._foreign(
                reference, node
            ):
                parents[parent] = None
            elif reference not in parsed:
                # Only another target, or other rows in the warehouse, would lead there.
                continue
            elif kind == "test":
                del scope.nodes[key]
                return
            else:
                self._fail(node, reference, "which does not exist or is disabled")
        node["depends_on"]["nodes"] = [*parents, *dict.fromkeys(self._semantic_parents(node))]
        for hook in (hook for when in HOOKS for hook in node["config"].get(when, ())):
            hook["sql"] = self._compiler.hook(key, str(hook.get("sql")))
        is_table = kind in TABLES and node["config"]["materialized"] != "ephemeral"
        if not is_table and (error := node.pop("compile_error", None)):
            self.errors.append(error)

    def _fail(self, node: RawNode, reference: Reference, reason: str) -> None:
        problem = Problem(
            place_of(node, reference.name), f"{node['name']} uses {reference}, {reason}"
        )
        node["compile_error"] = problem

    def _foreign(self, reference: Reference, reader: RawNode) -> str | None:
        """Add a table that another project makes, or that may be in a package that is missing."""
        scope, was = self._scope, self._before and self._before._scope
        if reference.scope not in self._projects:
            former = was and was.key_of(reference, reader["package_name"])
            is_gone = was and former and was.nodes[former]["package_name"] == was.root
            is_here = reference.function == "ref" and reference.scope in scope.macros.by_package
            if is_gone or is_here or not scope.absent_packages:
                return None
            reason = f"{reference} is not here, and may be in a package that is not installed"
            gap = Gap(place_of(reader, reference.name), reason, INSTALL)
            reader["unrendered"] = [*reader.get("unrendered", ()), gap]
        node = new_node("model", reference.name, reference.scope or "package", "")
        scope.nodes[node["unique_id"]] = node | {"schema": reference.scope}
        return str(node["unique_id"])

    def _semantic_parents(self, node: RawNode) -> Iterator[str]:
        """Find the metrics that a node names, and the semantic models of its measures."""
        for kind, name in names_in({key: node.get(key) for key in (*PARAMETERS, "metrics")}):
            if key := self._semantic_keys.get((kind, name)):
                yield key
            elif not self._scope.absent_packages:
                reason = f"{node['name']} uses the {kind} {name}, which does not exist"
                node["compile_error"] = Problem(node["original_file_path"], reason)

    @cached_property
    def _semantic_keys(self) -> dict[tuple[str, str], str]:
        found = {}
        for key, node in self._scope.nodes.items():
            if node["resource_type"] == "metric":
                found["metric", node["name"]] = key
            for measure in (one for one in as_list(node.get("measures")) if isinstance(one, dict)):
                kinds = ("measure", "metric") if measure.get("create_metric") else ("measure",)
                found |= {(kind, str(measure.get("name"))): key for kind in kinds}
        return found

    def _upstream_first(self) -> list[str]:
        """Order the nodes so that a macro can ask for the columns of a model's parents."""
        scope, nodes = self._scope, self._scope.nodes
        parents = {}
        for key, references in self._parser.references.items():
            found = (scope.key_of(one, nodes[key]["package_name"]) for one in references)
            parents[key] = list(filter(None, found))
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            names = sorted({nodes[key]["name"] for key in error.args[1]})
            file = min(nodes[key]["original_file_path"] for key in error.args[1])
            self.errors.append(Problem(file, f"these depend on each other: {', '.join(names)}"))
            return list(nodes)


def _target(output: Mapping[str, Any], dialect: str | None) -> dict[str, str | None]:
    adapter = output.get("type") if "{{" not in str(output.get("type")) else None
    database, schema = as_name(output.get("database")), as_name(output.get("schema"))
    if adapter == "duckdb":
        # dbt-duckdb names the database after its file. What follows a `?` may be a token.
        path = str(output.get("path") or ":memory:").partition("?")[0]
        database = database or as_name(Path(path.removeprefix("md:").strip(":")).stem)
        schema = schema or "main"
    return {"type": str(adapter) if adapter else dialect, "database": database, "schema": schema}
