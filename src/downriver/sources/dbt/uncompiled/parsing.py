"""Find a project's nodes, each with its configuration and its references, as `dbt parse` does."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from downriver.model.builds import HOOKS
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.sources.dbt.files import checksums, seed_columns
from downriver.sources.dbt.formats import PROJECT_FILE
from downriver.sources.dbt.project import BUILT, BUILT_IN_TESTS
from downriver.sources.dbt.uncompiled.blocks import blocks_in
from downriver.sources.dbt.uncompiled.builtins import PARTS, plain
from downriver.sources.dbt.uncompiled.compiler import Compiler, Parsed, Render, plain_references
from downriver.sources.dbt.uncompiled.configurer import (
    Configurer,
    as_list,
    as_name,
    new_node,
)
from downriver.sources.dbt.uncompiled.context import Context
from downriver.sources.dbt.uncompiled.packages import Package
from downriver.sources.dbt.uncompiled.properties import (
    Entry,
    columns_of,
    config_of,
    entries_of,
    fixture_of,
    generic_tests,
    versions_of,
    with_names,
)
from downriver.sources.dbt.uncompiled.scope import RawNode, Reference
from downriver.sources.files import describe_read_error

PARAMETERS = ("type_params", "query_params")
METRIC_CALL = re.compile(r"""\bmetric\(\s*\\?['"](\w+)""")
COPIED = ("version", "latest_version", "constraints", "deprecation_date")
# In YAML, these calls need no braces around them.
BARE_CALL = re.compile(r"\s*(?:ref|source|var|env_var|doc)\s*\(.+\)\s*", re.DOTALL)


class Parser:
    """Adds the enabled nodes of all packages to the compiler's scope."""

    def __init__(self, compiler: Compiler, packages: Mapping[str, Package]) -> None:
        self._compiler, self._scope = compiler, compiler.scope
        self._packages, self._configurer = packages, Configurer(compiler, packages)
        self.errors: list[Problem] = []
        self.unrendered_naming = self._configurer.unrendered_naming
        self.references: dict[str, Sequence[Reference]] = {}
        self.fully_parsed: set[str] = set()
        """The nodes in which dbt's first pass finds just these references."""
        self.disabled: dict[str, str] = {}
        """The code of each file whose node is not enabled."""
        self.renderers: dict[str, Render] = {}
        """For the tests that call a macro."""
        self._makers: dict[str, RawNode] = {}
        self._seeds: dict[str, Path] = {}
        self._tested: list[tuple[RawNode, Entry, str]] = []
        self._patches: dict[tuple[str, str, str], tuple[Entry, str]] = {}
        declared = [found for package in packages.values() for found in entries_of(package)]
        for node, entry in declared:
            self._note_patch(node, entry)
        for package in packages.values():
            for node in self._in_files(package):
                self._add_code(node)
        for node, entry in declared:
            self._add_declared(node, entry)
        for table, entry, file in self._tested:
            for test, config in generic_tests(table, entry, file):
                self._add_test(test, config)

    def _note_patch(self, node: RawNode, entry: Entry) -> None:
        """Keep what YAML says of a node, under the name of the file that holds the node's code."""
        kind, name, file = node["resource_type"], node["name"], node["original_file_path"]
        if kind not in (*BUILT, "test", "analysis"):
            return
        stems = {}
        for version in versions_of(entry):
            stems[version.get("defined_in") or f"{name}_v{version['v']}"] = version
            if str(version["v"]) == str(version["latest_version"]):
                stems.setdefault(name, version)
        for stem, patch in (stems or {name: entry}).items():
            if other := self._patches.get(key := (kind, node["package_name"], stem)):
                self.errors.append(Problem(file, f"{name} is also described in {other[1]}"))
            self._patches[key] = patch, file

    def _in_files(self, package: Package) -> Iterator[RawNode]:
        settings = package.settings
        for kind, folders, suffixes in (
            ("model", settings.model_paths, (".sql", ".py")),
            ("seed", settings.seed_paths, (".csv",)),
            ("snapshot", settings.snapshot_paths, (".sql",)),
            ("test", settings.test_paths, (".sql",)),
            ("analysis", settings.analysis_paths, (".sql",)),
        ):
            for path, within in package.files(folders, *suffixes):
                file = package.place(path)
                node = new_node(kind, path.stem, package.name, file, within)
                if kind == "seed":
                    self._seeds[file] = path
                    yield node | {"root_path": str(package.folder)}
                elif kind == "snapshot":
                    for block in blocks_in(package.text(path), package.name, file, self.errors):
                        node = new_node(kind, block.name, package.name, file, (*within, path.stem))
                        if block.kind == kind:
                            yield node | {"raw_code": block.body, "first_line": block.line}
                elif kind != "test" or within[:1] not in (("generic",), ("fixtures",)):
                    language = "python" if path.suffix == ".py" else "sql"
                    yield node | {"raw_code": package.text(path), "language": language}
        for moment, hooks in (("start", settings.on_run_start), ("end", settings.on_run_end)):
            for number, hook in enumerate(as_list(hooks)):
                name = f"{package.name}-on-run-{moment}-{number}"
                file = package.place(package.folder / PROJECT_FILE)
                yield new_node("operation", name, package.name, file) | {"raw_code": hook}

    def _add_code(self, node: RawNode) -> None:
        kind, package = node["resource_type"], node["package_name"]
        entry, file = self._patches.get((kind, package, node["name"]), ({}, ""))
        if "v" in entry:
            entry = entry | {"version": entry["v"]}
            node |= {"name": entry["name"], "unique_id": f"{kind}.{package}.{entry['name']}"}
            node["unique_id"] += f".v{entry['v']}"
            node["fqn"] = [*node["fqn"][:-1], entry["name"], f"v{entry['v']}"]
        node |= plain({key: entry[key] for key in COPIED if key in entry})
        node["columns"] = self._compiler.setting(columns_of(entry), node)
        node["patch_path"] = f"{package}://{file}" if file else None
        code, parsed = node.get("raw_code", ""), Parsed((), (), is_exact=False)
        if node.get("language") == "python":
            parsed = _parse_python(code)
        elif kind != "seed":
            parsed = self._compiler.parse(node)
        node["checksum"] = {"name": "sha256", "checksum": sha256(code.strip().encode()).hexdigest()}
        self._configurer.configure(node, [config_of(entry)], parsed.config_calls)
        if not node["config"]["enabled"]:
            self.disabled[node["original_file_path"]] = code
            return
        if kind == "seed":
            _read_seed(node, self._seeds[node["original_file_path"]])
        if kind in BUILT:
            self._configurer.name_table(node)
            table = node.get("relation_name") or node["unique_id"]
            if (first := self._makers.setdefault(table, node))["unique_id"] != node["unique_id"]:
                reason = f"{node['name']} and {first['name']} both make {table}"
                self.errors.append(Problem(node["original_file_path"], reason))
            self._tested.append((node, entry, file))
        references = parsed.references
        for hook in (hook for when in HOOKS for hook in node["config"].get(when, ())):
            references += self._compiler.parse(node | {"raw_code": str(hook.get("sql"))}).references
        self._add(node, references)
        if parsed.is_exact:
            self.fully_parsed.add(node["unique_id"])

    def _add_declared(self, node: RawNode, entry: Entry) -> None:
        """Add what exists in YAML alone."""
        kind = node["resource_type"]
        if kind == "source":
            for table in entry.get("tables") or ():
                self._add_source(node, entry, table)
        elif kind == "snapshot" and entry.get("relation"):
            self._add_code(node | {"raw_code": f"select * from {{{{ {entry['relation']} }}}}"})
        elif kind not in (*BUILT, "test", "analysis"):
            self._add_reader(node, entry)

    def _add_reader(self, node: RawNode, entry: Entry) -> None:
        """Add an exposure, a unit test, a metric or the like."""
        calls = [*as_list(entry.get("depends_on")), entry.get("model")]
        fields = {key: value for key, value in entry.items() if key not in node}
        fields |= {key: with_names(fields[key]) for key in PARAMETERS if key in fields}
        if node["resource_type"] == "unit_test":
            package, model = self._packages[node["package_name"]], entry.get("model")
            fields["given"] = [fixture_of(given, package) for given in entry.get("given") or ()]
            fields["expect"] = fixture_of(entry.get("expect"), package)
            calls = [f"ref({model!r})", *(given.get("input") for given in fields["given"])]
            node["unique_id"] = f"unit_test.{package.name}.{model}.{node['name']}"
        node |= plain(fields)
        node["metrics"] = [{"name": name} for name in METRIC_CALL.findall(str(calls))]
        source = "".join(f"{{{{ {call} }}}}" for call in calls if BARE_CALL.fullmatch(str(call)))
        self._configurer.configure(node, [config_of(entry)])
        self._add(node, self._compiler.parse(node | {"raw_code": source}).references)

    def _add_source(self, bare: RawNode, source: Entry, table: Entry) -> None:
        def setting(value: Any) -> Any:
            return self._compiler.setting(value, bare)

        name, table_name = setting(source["name"]), setting(table["name"])
        package, file = bare["package_name"], bare["original_file_path"]
        node = new_node("source", table_name, package, file, (*bare["fqn"][1:-1], name))
        node |= {"unique_id": f"source.{package}.{name}.{table_name}", "source_name": name}
        self._configurer.configure(node, [config_of(source), config_of(table)])

        def place(part: str, default: str | None) -> str | None:
            # Built tables' names leave out a target that is unknown, and a source may be one.
            given = as_name(setting(source.get(part)))
            return (re.sub(rf"\Atarget_{part}(?:_|\Z)", "", given) or None) if given else default

        names = (
            place("database", self._scope.target.get("database")),
            place("schema", name),
            as_name(setting(table.get("identifier"))) or table_name,
        )
        node |= dict(zip(PARTS, names, strict=True)) | {"columns": setting(columns_of(table))}
        quoting = (source.get("quoting") or {}) | (table.get("quoting") or {})
        node["relation_name"] = repr(self._scope.relation(*names, quoting=quoting))
        settings = node | node["meta"] | node["config"]
        if self._scope.dialect == "duckdb" and (location := settings.get("external_location")):
            # dbt-duckdb reads a file, or calls a function, in place of the table.
            text = re.sub(r"\{(\w+)\}", lambda m: str(settings.get(m[1], m[0])), str(location))
            node["relation_name"] = text if "(" in text or text[0] == "'" else f"'{text}'"
        if self._add(node, []):
            self._tested.append((node, table, file))

    def _add_test(self, node: RawNode, config: Entry) -> None:
        namespace, name, kwargs = (
            node["test_metadata"][k] for k in ("namespace", "name", "kwargs")
        )
        is_built_in = name in BUILT_IN_TESTS and not (
            namespace or self._scope.code_behind([f"test_{name}"], node["package_name"])
        )

        def argument(value: Any, context: Context) -> Any:
            if isinstance(value, dict):
                return {key: argument(part, context) for key, part in value.items()}
            if isinstance(value, list):
                return [argument(part, context) for part in value]
            if isinstance(value, str) and BARE_CALL.fullmatch(value):
                return context.value_of(f"{{{{ {value} }}}}")
            return context.value_of(value) if isinstance(value, str) and "{" in value else value

        def render(context: Context) -> Any:
            arguments = argument(kwargs, context)
            return None if is_built_in else context.call(namespace, f"test_{name}", arguments)

        node["raw_code"] = f"{{{{ test_{name}(**{kwargs!r}) }}}}"
        parsed = self._compiler.parse(node, render)
        self._configurer.configure(node, [*parsed.config_calls, config])
        while node["unique_id"] in self._scope.nodes:
            node["unique_id"] += "_"
        node["test_metadata"] = plain(node["test_metadata"])
        if self._add(node, parsed.references) and not is_built_in:
            self.renderers[node["unique_id"]] = render

    def _add(self, node: RawNode, references: Sequence[Reference]) -> bool:
        if not node["config"]["enabled"]:
            return False
        other = self._scope.nodes.get(node["unique_id"])
        if node["resource_type"] in BUILT and not other and node["version"] is None:
            same = Reference("ref", node["package_name"], node["name"])
            other = self._scope.nodes.get(self._scope.keys.get(same, ""))
        if other:
            reason = f"{node['name']} is also defined in {other['original_file_path']}"
            self.errors.append(Problem(node["original_file_path"], reason))
            return False
        self._scope.add(node)
        self.references[node["unique_id"]] = references
        return True


def _read_seed(node: RawNode, path: Path) -> None:
    try:
        node["checksum"]["checksum"] = next(checksums(path))
    except OSError as error:
        raise InputError(f"{node['original_file_path']}: {describe_read_error(error)}") from None
    node["seed_columns"] = seed_columns(path, node["config"].get("delimiter"))


def _parse_python(code: str) -> Parsed:
    """Find a Python model's calls of `dbt.ref` and `dbt.source`, and those of `dbt.config`."""
    references: list[Reference] = []
    calls: list[dict[str, Any]] = [{"materialized": "table"}]
    try:
        parts = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        references, parts = plain_references(code), []
    for call in parts:
        match call:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="dbt"), attr=function)):
                with suppress(ValueError, TypeError):
                    names = [None, *(str(ast.literal_eval(one)) for one in call.args)]
                    named = {str(one.arg): ast.literal_eval(one.value) for one in call.keywords}
                    if function == "config":
                        calls.append(named)
                    elif function in ("ref", "source") and names[-1]:
                        version = named.get("v", named.get("version"))
                        references.append(
                            Reference(function, names[-2], names[-1], version and str(version))
                        )
    return Parsed(tuple(references), tuple(calls), is_exact=False)
