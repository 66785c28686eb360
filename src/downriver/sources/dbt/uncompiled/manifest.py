"""Make a project's manifest: parse its nodes, link them, and compile each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec

from downriver.model.builds import HOOKS
from downriver.model.definitions import Definitions
from downriver.model.errors import InputError
from downriver.model.gaps import Gap
from downriver.model.reports import Problem
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.definitions import NAMING_MACROS, definitions_of
from downriver.sources.dbt.formats import PROJECT_FILE, Manifest, dialect_of, is_dbt_project
from downriver.sources.dbt.macros import digest_of
from downriver.sources.dbt.project import BUILT
from downriver.sources.dbt.relocation import NAMING
from downriver.sources.dbt.uncompiled.blocks import Block, blocks_in
from downriver.sources.dbt.uncompiled.compiler import INSTALL, Compiled, Compiler, place_of
from downriver.sources.dbt.uncompiled.configurer import as_list, as_name, new_node
from downriver.sources.dbt.uncompiled.packages import Package
from downriver.sources.dbt.uncompiled.parsing import PARAMETERS, Parser
from downriver.sources.dbt.uncompiled.properties import OUTSIDE_NODES, names_in
from downriver.sources.dbt.uncompiled.sandbox import DbtSandbox
from downriver.sources.dbt.uncompiled.scope import RawNode, Reference, Scope, is_ephemeral

MANIFEST_SECTIONS = {kind: section for section, kind in OUTSIDE_NODES.items()}
PRODUCTION = ("prod", "production")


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
        macros = {
            name: self._macros_of(one, one is root, sandbox) for name, one in packages.items()
        }
        self._scope: Scope = Scope(sandbox, root.name, macros)
        self._before = before
        self._projects = {project.get("name") for project in root.dependencies.projects or ()}
        self._absent: set[str] = set()
        self._broken_ephemerals: dict[str, Problem] = {}
        # Both versions take the same profile, which says where they run and is no part of either.
        profiles = (Package(home).profile() for home in homes or [folder] if is_dbt_project(home))
        self._fill_scope(
            root, packages, next((one for one in profiles if one[1]), (None, {})), dialect
        )
        self._compiler: Compiler = Compiler(self._scope, before._compiler if before else None)
        self._scope.is_opaque = lambda key: not self._compiler.usual_columns(key)
        self._parser = Parser(self._compiler, packages)
        self.errors += self._parser.errors
        for key in self._upstream_first():
            self._link(self._scope.nodes[key])

    def definitions(self, options: ReadOptions) -> Definitions:
        found = definitions_of(self.manifest(), PROJECT_FILE, options)
        if found.problems:
            raise InputError(f"{found.problems[0].where}: {found.problems[0].reason}")
        return replace(found, errors=tuple(self.errors), problems=self._naming_problems())

    def manifest(self) -> Manifest:
        scope = self._scope
        sections: dict[str, Any] = {"nodes": {}}
        for key, node in scope.nodes.items():
            sections.setdefault(MANIFEST_SECTIONS.get(node["resource_type"], "nodes"), {})[key] = (
                node
            )
        metadata = {"project_name": scope.root, "adapter_type": scope.target.get("type")}
        sections |= {"metadata": metadata | {"generated_at": ""}, "macros": scope.manifest_macros}
        return msgspec.convert(sections, Manifest)

    def notes(self) -> list[str]:
        """Name the edits that count for nothing here, though other settings might enable them."""
        if not self._before:
            return []
        was, now = self._before._parser, self._parser.disabled
        built = {node["original_file_path"] for node in self._before._scope.nodes.values()}
        files = [file for file, code in now.items() if was.disabled.get(file) != code]
        files = sorted(set(files) - built)
        others = f" and {len(files) - 1} more" if files[1:] else ""
        return [f"Edited but disabled, and so not checked: {files[0]}{others}."] if files else []

    def _naming_problems(self) -> tuple[Problem, ...]:
        """Find an edit of the macros that name tables, where what they give is not known."""
        versions = (self._before, self) if self._before else ()
        files = {file for one in versions for file in one._parser.unrendered_naming}
        scopes = (one._scope for one in versions if files)
        digests = {digest_of(scope.code_behind(NAMING_MACROS, scope.root)) for scope in scopes}
        return (Problem(min(files), NAMING),) if len(digests) > 1 else ()

    def _macros_of(self, package: Package, is_root: bool, sandbox: DbtSandbox) -> dict[str, Block]:
        found: dict[str, Block] = {}
        generic = [f"{folder}/generic" for folder in package.settings.test_paths]
        for path, _ in package.files(package.settings.macro_paths + generic, ".sql"):
            file = package.place(path)
            for macro in blocks_in(package.text(path), package.name, file, self.errors):
                if (first := found.setdefault(macro.name, macro)) is not macro:
                    reason = f"the macro {macro.name} is also defined in {first.file}"
                    self.errors.append(Problem(f"{file}:{macro.line}", reason))
                if is_root and (error := sandbox.syntax_error(macro.source)):
                    where = f"{file}:{macro.line + error.lineno - 1}"
                    self.errors.append(Problem(where, f"in {macro.name}: {error.message}"))
        return found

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
        # What a change would break in production is what matters, and a store has its names.
        kind = targets.get(chosen, {}).get("type")
        alike = (name for name in PRODUCTION if name in targets and targets[name]["type"] == kind)
        chosen = next(alike, chosen)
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
            scope.former_macros = frozenset(was.macros[was.root])
            scope.given_variables = frozenset(was.unset_variables)

    def _link(self, node: RawNode) -> None:
        """Compile a node and find its parents. As in dbt, a test of nothing is left out."""
        key, kind, scope = node["unique_id"], node["resource_type"], self._scope
        parsed = {one: self._parent(one, node) for one in self._parser.references[key]}
        if kind == "test" and None in parsed.values():
            del scope.nodes[key]
            return
        found = self._compile(node)
        parents = {one: self._parent(one, node) for one in found.references} | parsed
        for reference, parent in parents.items():
            if reason := self._fault_in(reference, node, parent, parsed, found):
                said = f"{node['name']} uses {reference}, {reason}"
                node["compile_error"] = Problem(place_of(node, reference.name), said)
        keys = (*parsed.values(), *parents.values(), *self._semantic_parents(node))
        node["depends_on"]["nodes"] = list(filter(None, dict.fromkeys(keys)))
        if absent := [one for one, key in parents.items() if key in self._absent]:
            reason = f"{absent[0]} is not here, and may be in a package that is not installed"
            gap = Gap(place_of(node, absent[0].name), reason, INSTALL)
            node["unrendered"] = [*node.get("unrendered", ()), gap]
        is_table = kind in BUILT and not is_ephemeral(node)
        errors = (self._broken_ephemerals.get(one) for one in node["depends_on"]["nodes"])
        error = node.get("compile_error") or next(filter(None, errors), None)
        if is_table:
            node["compile_error"] = error
        elif own := node.pop("compile_error", None):
            self.errors.append(own)
        if error and is_ephemeral(node):
            self._broken_ephemerals[key] = error

    def _compile(self, node: RawNode) -> Compiled:
        key, found = node["unique_id"], Compiled()
        render = self._parser.renderers.get(key)
        is_template = "raw_code" in node and node.get("language") != "python"
        if render or (is_template and "test_metadata" not in node):
            found = self._compiler.rendered(key, render)
            node |= self._compiler.compile(key)
        for hook in (hook for when in HOOKS for hook in node["config"].get(when, ())):
            hook["sql"] = self._compiler.hook(key, str(hook.get("sql")))
        return found

    def _fault_in(
        self,
        reference: Reference,
        node: RawNode,
        parent: str | None,
        parsed: Mapping[Reference, str | None],
        found: Compiled,
    ) -> str | None:
        """Say why dbt would refuse a reference. One that only another target makes is let be."""
        if reference not in parsed and reference not in found.certain:
            return None
        if parent is None:
            return "which does not exist or is disabled"
        if node["resource_type"] != "model" or reference.function != "ref":
            return None
        if parent not in parsed.values() and node["unique_id"] in self._parser.fully_parsed:
            return "only in a branch: add a `-- depends_on:` comment"
        config = self._scope.nodes[parent]["config"]
        if config.get("access") == "private" and config.get("group") != node["config"].get("group"):
            return f"which is private to the group {config.get('group')}"
        return None

    def _parent(self, reference: Reference, reader: RawNode) -> str | None:
        """Find a reference's node. One is added for another project's, or a missing package's."""
        scope, was = self._scope, self._before and self._before._scope
        if key := scope.key_of(reference, reader["package_name"]):
            return key
        node = new_node("model", reference.name, reference.scope or "package", "")
        if reference.scope not in self._projects:
            former = was and was.key_of(reference, reader["package_name"])
            is_gone = was and former and was.nodes[former]["package_name"] == was.root
            is_here = reference.function == "ref" and reference.scope in scope.macros
            if is_gone or is_here or not scope.absent_packages:
                return None
            self._absent.add(node["unique_id"])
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
