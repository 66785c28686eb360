"""Compile one node at a time as dbt does, in every branch that a run may take."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError, nodes

from downriver.model.builds import INCREMENTAL
from downriver.model.formatting import format_list
from downriver.model.gaps import Gap
from downriver.model.lineage import postorder
from downriver.model.names import id_of
from downriver.model.reports import Problem
from downriver.sources.dbt.formats import Manifest, dialect_of
from downriver.sources.dbt.macros import BUILT_IN_PACKAGES, WORD, Code, digest_of
from downriver.sources.dbt.uncompiled.blocks import Block, blocks_in
from downriver.sources.dbt.uncompiled.builtins import plain
from downriver.sources.dbt.uncompiled.context import CompileError, Context
from downriver.sources.dbt.uncompiled.packages import folder_of
from downriver.sources.dbt.uncompiled.sandbox import DbtSandbox
from downriver.sources.dbt.uncompiled.scope import Columns, RawNode, Reference, Scope, is_ephemeral
from downriver.sources.jinja_sandbox import describe_failure
from downriver.sql import sql_lineage

COMPILE = "compare two compiled manifests"
INSTALL = "run `dbt deps`"
PLAIN_REFERENCE = re.compile(
    r"""\b(ref|source)\s*\(\s*(?:['"]([\w.-]+)['"]\s*,\s*)?['"]([\w.-]+)['"]\s*\)"""
)
PLACEHOLDER = re.compile(r"\{\{ ([^{}]*) \}\}")
# Where only a query can stand, an unknown call is read as a table, so that the rest parses.
BLANK = r"(?:\s++|--[^\n]*+)*+"
WHOLE_QUERY = re.compile(
    rf"((?:\A|\b(?:as|from|join)\s*+\(|\bunion(?:\s++all)?){BLANK})"
    rf"(\{{\{{ [^{{}}]*+\}}\}})(?={BLANK}(?:\)|\Z|union\b))",
    re.IGNORECASE,
)
LEADING_WITH = re.compile(r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+with\b(?:\s+recursive\b)?", re.I | re.S)

Render = Callable[[Context], Any]


@dataclass
class Compiled:
    """What came of rendering a node."""

    branches: dict[str, str] = field(default_factory=dict)
    """The SQL by the conditions that are false, as in `Rendering`. Empty if there is none."""
    references: list[Reference] = field(default_factory=list)
    certain: list[Reference] = field(default_factory=list)
    """The references that rest on no guess."""
    macros: set[Block] = field(default_factory=set)
    columns: dict[str, Columns | None] = field(default_factory=dict)
    node: str = ""
    """The node as it was then."""
    gaps: list[Gap] = field(default_factory=list)
    error: Problem | None = None
    is_guessed: bool = False
    """Whether an unknown value has steered some branch."""
    digest: str = ""
    """Of what bears on the gaps and does not show in the SQL, so that its edit is seen."""

    def fields(self) -> RawNode:
        others = {
            key: sql for key, sql in self.branches.items() if key and sql != self.branches[""]
        }
        found = {"compiled_code": self.branches.get(""), "branches": others}
        return found | {"unrendered": self.gaps, "compile_error": self.error}


class Parsed(NamedTuple):
    """What dbt's first pass finds in a node."""

    references: tuple[Reference, ...]
    config_calls: tuple[dict[str, Any], ...]
    is_exact: bool
    """Whether dbt would find just these."""


class Compiler:
    """Renders nodes, using again what still holds of the version `before`."""

    def __init__(self, scope: Scope, before: "Compiler | None" = None) -> None:
        self.scope, self._sandbox = scope, scope.sandbox
        self._before = before if before and scope.is_like(before.scope) else None
        self._parsed: dict[str, Parsed] = self._before._parsed if self._before else {}
        self._compiled: dict[str, Compiled] = {}
        scope.columns_of = cache(self._columns_of)
        self.usual_columns = cache(self._usual_columns)

    def parse(self, node: RawNode, render: Render | None = None) -> Parsed:
        if (given := repr(node)) not in self._parsed:
            self._sandbox.start()
            context, is_exact = Context(self.scope, node), False
            with suppress(Exception):  # Compiling meets it again, and reports it.
                render(context) if render else context.render(node["raw_code"])
                is_exact = not (self._sandbox.is_guessing or self._sandbox.unexpanded)
            self._parsed[given] = Parsed((*context.references,), (*context.config_calls,), is_exact)
        return self._parsed[given]

    def render(self, node: RawNode, render: Render | None = None) -> Compiled:
        """Render a node's code, or whatever `render` makes of its context."""
        sandbox, source = self._sandbox, node.get("raw_code") or ""
        found = Compiled(node=repr(node))
        failures: list[str] = []
        refusals: list[str] = []
        variables: set[str] = set()

        def attempt() -> tuple[Context, Any]:
            context, sandbox.is_guessing = Context(self.scope, node, execute=True), False
            try:
                return context, str(render(context) if render else context.render(source))
            except Exception as error:  # A template can raise anything that Python can.
                return context, error

        sandbox.start()
        for key, (context, made) in sandbox.branches(attempt):
            found.references += context.references
            found.macros |= context.macros
            found.columns |= context.columns
            found.is_guessed |= sandbox.is_guessing
            variables |= context.variables
            faults = [Problem(place_of(node, name), reason) for name, reason in context.faults]
            if isinstance(made, str):
                sql = WHOLE_QUERY.sub(r"\1select * from \2", made) if sandbox.calls else made
                found.branches[key if found.branches else ""] = sql
            elif isinstance(made, TemplateSyntaxError) and sandbox.syntax_error(source):
                faults.append(Problem(place_of(node, line=made.lineno), str(made.message)))
                failures.append(describe_failure(made))
            elif isinstance(made, CompileError):
                faults.append(Problem(place_of(node), str(made)))
                refusals.append(describe_failure(made))
            else:
                failures.append(describe_failure(made))
            # A missing variable is met before any guess is made about it.
            if key in ("", INCREMENTAL) and (context.faults or not sandbox.is_guessing):
                found.error = found.error or next(iter(faults), None)
                found.certain += [] if sandbox.is_guessing else context.references
        failures += [] if found.branches else refusals
        found.references += plain_references(source) if failures else []
        self._note_gaps(node, found, failures, variables)
        return found

    def compile(self, key: str) -> RawNode:
        """Give the fields that compiling adds to a node, with its ephemeral parents inlined."""
        own = self.rendered(key)
        parents = {parent: self.rendered(parent) for parent in self._ephemeral_parents(key)}
        whole = Compiled(error=own.error, gaps=list(own.gaps))
        whole.gaps += [gap for parent in parents.values() for gap in parent.gaps]
        if all(one.branches for one in (own, *parents.values())):
            for branch in {b: None for one in (own, *parents.values()) for b in one.branches}:
                ctes = [
                    f"{self.scope.relation_of(self.scope.nodes[parent])} as "
                    f"(\n{one.branches.get(branch, one.branches[''])}\n)"
                    for parent, one in parents.items()
                ]
                whole.branches[branch] = _with_ctes(
                    own.branches.get(branch, own.branches[""]), ctes
                )
        if not whole.gaps:
            return whole.fields()
        digest = id_of([one.digest for one in (own, *parents.values()) if one.digest])
        return whole.fields() | {"checksum": {"name": "sha256", "checksum": digest}}

    def rendered(self, key: str, render: Render | None = None) -> Compiled:
        if key not in self._compiled:
            node = self.scope.nodes[key]
            self._compiled[key] = self._as_before(node) or self.render(node, render)
        return self._compiled[key]

    def hook(self, key: str, text: str) -> str:
        """Render a hook in all its branches. A digest stands for what is unknown in it.

        A fault in it becomes the node's `compile_error`.
        """
        if "{" not in text:
            return text
        node = self.scope.nodes[key]
        found = self.render(node | {"raw_code": text})
        if found.error and not node.get("compile_error"):
            node["compile_error"] = Problem(place_of(node), f"a hook: {found.error.reason}")
        sql = ";\n".join(dict.fromkeys(found.branches.values()))
        return f"{sql} /* {found.digest} */" if found.gaps else sql

    def setting(self, value: Any, node: RawNode) -> Any:
        """Render the Jinja in a value from YAML. Text that cannot be rendered stays as it is."""
        if isinstance(value, dict):
            return {str(key): self.setting(part, node) for key, part in value.items()}
        if isinstance(value, list):
            return [self.setting(part, node) for part in value]
        if isinstance(value, str) and ("{{" in value or "{%" in value):
            self._sandbox.start()
            with suppress(Exception):
                made = plain(Context(self.scope, node).value_of(value))
                if isinstance(made, str) and re.search(r"\bas_(?:bool|number|native)\b", value):
                    return _literal(made)
                return made
        return plain(value)

    def _as_before(self, node: RawNode) -> Compiled | None:
        """Give a node's former rendering, if the node and the tables that it names are the same."""
        found = self._before and self._before._compiled.get(node["unique_id"])
        if not self._before or not found or found.node != repr(node):
            return None

        def tables(scope: Scope) -> list[object]:
            keys = (scope.key_of(one, node["package_name"]) for one in set(found.references))
            return [key and scope.relation_of(scope.nodes[key]) for key in keys]

        if tables(self.scope) != tables(self._before.scope):
            return None
        is_same = all(
            repr(self.scope.columns_of(key)) == repr(was) for key, was in found.columns.items()
        )
        return found if is_same else None

    def _columns_of(self, key: str) -> Columns | None:
        """Find the columns of a seed, or of a model that is compiled and made anew by each run."""
        node = self.scope.nodes[key]
        if names := node.get("seed_columns"):
            return None if self.scope.dialect == "snowflake" else dict.fromkeys(names)
        if node["config"].get("materialized") not in ("table", "view") or key not in self._compiled:
            return None
        found = self.compile(key)
        is_sure = not (found["unrendered"] or found["branches"])
        return self._selected(key, self.scope.columns_of) if is_sure else None

    def _usual_columns(self, key: str) -> Columns | None:
        """Find the columns that a node's main branch shows, though its table may have others."""
        if names := self.scope.nodes[key].get("seed_columns"):
            return dict.fromkeys(names)
        return self._selected(key, self.usual_columns) if key in self._compiled else None

    def _selected(self, key: str, columns_of: Callable[[str], Columns | None]) -> Columns | None:
        if not (query := self.compile(key)["compiled_code"]):
            return None
        sql, dialect = f"create table t as {query}", self.scope.dialect
        if not (made := sql_lineage(sql, dialect).schemas):
            # A `*` needs its table's columns.
            parents = {
                p for one in (key, *self._ephemeral_parents(key)) for p in self._parents(one)
            }
            known = {self.scope.name_of(p): columns_of(p) for p in parents}
            made = sql_lineage(sql, dialect, {t: one for t, one in known.items() if one}).schemas
        columns = dict(next(iter(made.values()), ()))
        return None if any(name.lower().startswith(("_col_", "{")) for name in columns) else columns

    def _ephemeral_parents(self, key: str) -> list[str]:
        """List the ephemeral models that a node reads, each after those that it reads in turn."""

        def ephemeral(one: str) -> list[str]:
            nodes = (self.scope.nodes.get(parent, {}) for parent in reversed(self._parents(one)))
            return [n["unique_id"] for n in nodes if is_ephemeral(n)]

        return list(postorder([key], ephemeral))[:-1]

    def _parents(self, key: str) -> list[str]:
        package = self.scope.nodes[key]["package_name"]
        keys = (self.scope.key_of(one, package) for one in self.rendered(key).references)
        return list(filter(None, keys))

    def _note_gaps(
        self, node: RawNode, found: Compiled, failures: list[str], variables: Iterable[str]
    ) -> None:
        sandbox, scope, where = self._sandbox, self.scope, node.get("original_file_path") or ""
        found.gaps = [Gap(where, failure, COMPILE) for failure in failures[:1]]
        sandbox.forget_searched(" ".join(found.branches.values()))
        if not (left_out := sorted(sandbox.unexpanded)) and not failures:
            return
        owners = {re.split(r"[.(]", call)[0] for call in sandbox.calls if re.match(r"\w+\.", call)}
        absent = {o for o in owners if o not in Context(scope, node)}
        if left_out:
            remedy = INSTALL if absent else COMPILE
            found.gaps.append(Gap(where, f"not rendered: {format_list(left_out)}", remedy))
        pins = scope.absent_packages if absent else []
        packages = [pin for pin in pins if folder_of(pin[0]) in absent] or pins
        # Then the SQL shows all that the code does, but for what is behind the unknown calls.
        is_shown = not (failures or found.is_guessed or sandbox.has_more_branches)
        unseen = self._behind_calls(node, found) if is_shown else None
        unseen = unseen or self._behind_code(node, found, variables, is_whole=bool(failures))
        found.digest = id_of(unseen, packages)

    def _behind_calls(self, node: RawNode, found: Compiled) -> str | None:
        """Digest the macros and variables that the unknown calls may lead to."""
        sandbox = self._sandbox
        words = set(WORD.findall(" ".join(sandbox.calls)))
        # A macro that is passed on does not show its name.
        if not words.isdisjoint(("Function", "Macro")):
            return None
        macros = self.scope.code_behind(words, node["package_name"])
        printed = set(PLACEHOLDER.findall(" ".join(found.branches.values())))
        calls = {call for call in sandbox.calls if sandbox.placeholder(call) not in printed}
        used = self.scope.variables_behind(words, macros, node["package_name"])
        return id_of(digest_of(macros), used, sorted(calls))

    def _behind_code(
        self, node: RawNode, found: Compiled, variables: Iterable[str], *, is_whole: bool
    ) -> str:
        """Digest a node's Jinja, or its whole text, with the macros and variables that it names."""
        sandbox, code = self._sandbox, Code(source := node.get("raw_code") or "")
        called = {*WORD.findall(code.tags), *(w for m in found.macros for w in (m.name, m.package))}
        macros = self.scope.code_behind(called, node["package_name"])
        used = self.scope.variables_behind(variables, [code, *macros], node["package_name"])
        own = code.digest
        if not is_whole and "test_metadata" not in node:
            # What stands outside every block is always printed.
            blocks = (n for n in sandbox.tree_of(source).body if not isinstance(n, nodes.Output))
            own = " ".join(repr(list(blocks)).replace("\\n", " ").split())
        return id_of(own, digest_of(macros), used, sorted(sandbox.calls))


def compiler_of(manifest: Manifest) -> Compiler:
    """Compile the nodes of a manifest again. It holds no variables, so each takes its default."""
    adapter, root = manifest.metadata.adapter_type, manifest.metadata.project_name or ""
    scope = Scope(DbtSandbox(), root, {root: {}})
    for macro in (manifest.macros or {}).values():
        if (package := macro.package_name) not in (*BUILT_IN_PACKAGES, f"dbt_{adapter}"):
            for block in blocks_in(macro.macro_sql, package, macro.original_file_path, []):
                scope.macros.setdefault(package, {})[block.name] = block
    scope.target, scope.dialect = {"type": adapter}, dialect_of(adapter)
    for key, node in (manifest.nodes | (manifest.sources or {})).items():
        with suppress(KeyError, TypeError):
            scope.add({"resource_type": key.partition(".")[0], "unique_id": key} | node)
    return Compiler(scope)


def place_of(node: RawNode, word: str = "", line: int | None = None) -> str:
    """Name a node's file, with a line of its code or the first that holds this word."""
    source = node.get("raw_code") or ""
    if word and (found := re.search(rf"(?<!\w){re.escape(word)}(?=['\"]|\s*\()", source)):
        line = 1 + source.count("\n", 0, found.start())
    file = node.get("original_file_path") or ""
    return f"{file}:{line + node.get('first_line', 1) - 1}" if line else file


def plain_references(source: str) -> list[Reference]:
    """Find the references that code spells out, for when it cannot be run."""
    found = PLAIN_REFERENCE.findall(source)
    return [Reference(function, scope or None, name) for function, scope, name in found]


def _literal(text: str) -> Any:
    with suppress(ValueError):
        return int(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text)


def _with_ctes(sql: str, ctes: list[str]) -> str:
    if not ctes:
        return sql
    if found := LEADING_WITH.match(sql):
        return f"{found[0]} {', '.join(ctes)}, {sql[found.end() :]}"
    return f"with {', '.join(ctes)} {sql}"
