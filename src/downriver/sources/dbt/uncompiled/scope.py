"""What all the templates of one project can see: its nodes, macros, variables and target."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlglot import exp

from downriver.sources.dbt.formats import Macro
from downriver.sources.dbt.macros import WORD, Code, Macros
from downriver.sources.dbt.project import BUILT
from downriver.sources.dbt.uncompiled.blocks import Block
from downriver.sources.dbt.uncompiled.builtins import (
    PARTS,
    Relation,
    python_functions,
)
from downriver.sources.dbt.uncompiled.cross_database import cross_database_macros
from downriver.sources.dbt.uncompiled.sandbox import DbtSandbox

RawNode = dict[str, Any]
"""A node as `manifest.json` has it."""

Columns = dict[str, str | None]

CTE_PREFIX = "__dbt__cte__"
COMPUTED_VARIABLE = re.compile(r"""\bvar\s*\((?!\s*(['"])[\w:.-]+\1\s*[,)])""")
PARENT_ADAPTERS = {"redshift": "postgres", "databricks": "spark"}
ADAPTERS = {"athena", "bigquery", "clickhouse", "databricks", "duckdb", "fabric", "postgres"}
ADAPTERS |= {"redshift", "snowflake", "spark", "sqlserver", "trino"}


class Reference(NamedTuple):
    """The arguments of a `ref`, or of a `source`."""

    function: str
    scope: str | None
    """The package, or the source's name."""
    name: str
    version: str | None = None

    def __str__(self) -> str:
        version = f", v={self.version}" if self.version else ""
        names = ", ".join(repr(name) for name in (self.scope, self.name) if name)
        return f"{self.function}({names}{version})"


@dataclass
class Scope:
    sandbox: DbtSandbox
    root: str
    macros: dict[str, dict[str, Block]]
    """By package, and then by name."""
    target: dict[str, str | None] = field(default_factory=dict)
    dialect: str | None = None
    variables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the nodes of each package."""
    search_orders: dict[str, list[str]] = field(default_factory=dict)
    quoting: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, RawNode] = field(default_factory=dict)
    keys: dict[Reference, str] = field(default_factory=dict)
    """The enabled node that each reference means."""
    columns_of: Callable[[str], Columns | None] = lambda _: None
    """Gives the columns of a node's table, if the project's own code shows them all."""
    is_opaque: Callable[[str], bool] = lambda _: False
    """Tells whether nothing at hand lists a node's columns, so that it may have any."""
    former_macros: frozenset[str] = frozenset()
    """The names of the project's macros in the version before."""
    given_variables: frozenset[str] = frozenset()
    """Those that the version before needed and did not set, so that each run must give them."""
    unset_variables: set[str] = field(default_factory=set)
    absent_packages: list[tuple[str, str]] = field(default_factory=list)
    """What the project asks for, if some package is not installed."""
    _reachable: dict[frozenset[str], Macros] = field(default_factory=dict, init=False)

    @cached_property
    def cross_database(self) -> dict[str, Any]:
        return cross_database_macros(self.dialect)

    @cached_property
    def functions(self) -> dict[str, Any]:
        return python_functions(self.sandbox)

    @cached_property
    def quoted(self) -> str:
        return exp.to_identifier("{}", quoted=True).sql(self.dialect)

    @cached_property
    def manifest_macros(self) -> dict[str, Macro]:
        blocks = (one for found in self.macros.values() for one in found.values())
        return {one.key: Macro(one.name, one.package, one.file, one.text) for one in blocks}

    def code_behind(self, names: Collection[str], package: str) -> list[Code]:
        """List the macros that these names may lead to, in the packages named on the way."""
        packages, found = frozenset[str](), list[Code]()
        while packages != (named := self._packages_in(names, found) | {package, self.root}):
            packages = named
            if packages not in self._reachable:
                self._reachable[packages] = self._macros_in(packages)
            found = self._reachable[packages].named(names)
        return found

    def variables_behind(
        self, names: Iterable[str], code: Iterable[Code], package: str
    ) -> list[tuple[str, str]]:
        """List the variables of these names and those that this code may read, with values."""
        tags = " ".join(one.tags for one in code)
        words = {*names, *WORD.findall(tags)}
        # A name that is computed is made of the words at hand.
        is_computed = COMPUTED_VARIABLE.search(tags)
        parts = {part for word in words for part in word.split("_")} if is_computed else set()
        return sorted(
            (name, repr(value))
            for name, value in self.variables.get(package, {}).items()
            if name in words or parts >= set(filter(None, name.split("_")))
            # Those under a package's name are among that package's own.
            if not (name in self.macros and isinstance(value, dict))
        )

    def _packages_in(self, names: Collection[str], found: list[Code]) -> frozenset[str]:
        words = set(names).union(*(code.words for code in found))
        ordered = (one for word in words for one in self.search_orders.get(word, ()))
        return frozenset(one for one in self.macros if {one, one.lower()} & words).union(ordered)

    def _macros_in(self, packages: frozenset[str]) -> Macros:
        """Index these packages' macros, but for those of other adapters."""
        adapter = self.target.get("type") or ""
        others = ADAPTERS - {adapter, PARENT_ADAPTERS.get(adapter)} if adapter else set()
        macros = {
            key: macro
            for key, macro in self.manifest_macros.items()
            if macro.package_name in packages and macro.name.partition("__")[0] not in others
        }
        return Macros(macros, adapter)

    def is_like(self, other: "Scope") -> bool:
        """Tell whether a template sees the same here and there, but for other nodes."""
        parts = (
            "root",
            "macros",
            "target",
            "dialect",
            "search_orders",
            "quoting",
            "absent_packages",
        )
        is_same = all(getattr(self, part) == getattr(other, part) for part in parts)
        return is_same and repr(self.variables) == repr(other.variables)

    def macro(self, name: str, packages: Iterable[str]) -> Block | None:
        """Find a macro in the first of these packages that has it."""
        return next(filter(None, (self.macros.get(one, {}).get(name) for one in packages)), None)

    def add(self, node: RawNode) -> None:
        """Make a node the meaning of each reference to it. The first node of a name keeps it."""
        key, name = node["unique_id"], node["name"]
        self.nodes[key] = node
        if node["resource_type"] == "source":
            self.keys.setdefault(Reference("source", node["source_name"], name), key)
        elif node["resource_type"] in BUILT:
            version = None if node.get("version") is None else str(node["version"])
            is_latest = version is None or version == str(node.get("latest_version"))
            for package in (None, node["package_name"]):
                for known_as in {version, None} if is_latest else {version}:
                    self.keys.setdefault(Reference("ref", package, name, known_as), key)

    def key_of(self, reference: Reference, package: str) -> str | None:
        scopes = [reference.scope] if reference.scope else [package, self.root, None]
        found = (self.keys.get(reference._replace(scope=scope)) for scope in scopes)
        return next(filter(None, found), None)

    def name_of(self, key: str) -> str:
        return ".".join(filter(None, map(self.nodes[key].get, ("database", "schema", "alias"))))

    def relation(self, *names: Any, quoting: Mapping[str, Any] | None = None) -> Relation:
        is_usual = self.dialect not in (None, "snowflake")
        wanted = [(self.quoting if quoting is None else quoting).get(part) for part in PARTS]
        patterns = (
            self.quoted if quotes or (quotes is None and (is_usual or _is_odd(name))) else "{}"
            for name, quotes in zip(names, wanted, strict=True)
        )
        return Relation(names[0], names[1], names[2], tuple(patterns))

    def relation_of(self, node: RawNode) -> Relation:
        name = node.get("identifier") or node.get("alias") or node["name"]
        if is_ephemeral(node):
            return Relation(None, None, f"{CTE_PREFIX}{name}", is_cte=True)
        found = self.relation(node.get("database"), node.get("schema"), name)
        return replace(found, location=node.get("relation_name"), key=node["unique_id"])


def is_ephemeral(node: RawNode) -> bool:
    return bool(node.get("config", {}).get("materialized") == "ephemeral")


def _is_odd(name: Any) -> bool:
    return not re.fullmatch(r"[^\W\d]\w*", str(name))
