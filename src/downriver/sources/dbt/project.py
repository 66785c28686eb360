"""Read the nodes of a dbt manifest as tables and jobs."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from hashlib import md5
from statistics import mode
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.model.definitions import Definition
from downriver.model.events import Facets
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name, id_of, identify, name_of_relation, scheme_of
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.formats import Manifest, Node, convert_each, dialect_of
from downriver.sources.dbt.macros import Macros
from downriver.sources.events import EventBuilder
from downriver.sources.ledger import code_facets, ownership
from downriver.sql.redaction import redact_code

BUILDER = EventBuilder("dbt")
OWN_NAMESPACE = "dbt"
"""For what is not in the warehouse: projects and exposures."""

BUILT = ("model", "seed", "snapshot")
BUILT_IN_TESTS = ("unique", "not_null", "accepted_values", "relationships")
SCHEMES = {"athena": "awsathena", "fabric": "fabric-warehouse"}
# dbt-duckdb lets a file, or a call that reads one, stand in for a source's table.
EXTERNAL_LOCATION = re.compile(r"(?:\w+\(\s*\[?)?'([^']*[/.][^']*)'")
BETWEEN_QUOTES = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])""")
QUOTES = re.compile(r"""["'`\[\]]""")
TABLE_NAME = re.compile(r"""\b(?:from|join|into|update|table|on)\s+([\w.'"`\[\]-]+)""", re.I)
CTE_NAME = re.compile(
    r"""\b(\w++)["`\]]?\s*+(?:\([^()]*+\)\s*+)?as\s*+(?:materialized\s*)?\(""", re.I
)
NOT_COMPILED = "no column lineage: the manifest holds no compiled SQL"
NOT_SQL = "no column lineage: the model is not written in SQL"
COMPILE = "run `dbt compile`"


def resource_type(key: str) -> str:
    return key.partition(".")[0]


class Project:
    """The nodes of one manifest. Each goes by its `unique_id`, here called its key."""

    def __init__(self, manifest: Manifest, label: str, options: ReadOptions) -> None:
        self._entries = manifest.all_nodes
        nodes, self.rejections = convert_each(self._entries, Node, label)
        self.nodes = {key: node for key, node in nodes.items() if node.config.enabled is not False}
        self.name = manifest.metadata.project_name or self._root_package(manifest)
        self.adapter = adapter = manifest.metadata.adapter_type or ""
        self.namespace = options.namespace or self._default_namespace()
        self.dialect = dialect_of(adapter) or options.dialect
        self._label = label
        self._macros = manifest.macros or {}
        self._group_owners = {g.name: g.owner for g in (manifest.groups or {}).values()}
        self.tables = {
            key: self._table(node)
            for key, node in self.nodes.items()
            if resource_type(key) in (*BUILT, "source") and node.config.materialized != "ephemeral"
        }
        self.built = {
            key: self.nodes[key]
            for key in self.tables
            # A model of another project stands in the manifest without a file.
            if resource_type(key) in BUILT and self.nodes[key].original_file_path != ""
        }
        self.exposures = [key for key in self.nodes if resource_type(key) == "exposure"]

    @property
    def schemas(self) -> list[str]:
        """List the schema of each model, which is what differs between targets."""
        return [
            f"{node.database}.{node.schema}".lower()
            for key, node in self.built.items()
            if resource_type(key) == "model" and not node.deferred
        ]

    def job(self, key: str) -> Name:
        """Name a node's job after its table, as a query log does."""
        table = self.tables[key]
        identity = identify(table)
        return Name(self.namespace, table.name if identity.is_part else identity.name.name)

    def upstream_first(self) -> list[str]:
        """Order the built nodes so that each one's columns are known before its readers'."""
        parents = {key: node.parents for key, node in self.nodes.items()}
        with suppress(CycleError):
            return [key for key in TopologicalSorter(parents).static_order() if key in self.built]
        return list(self.built)

    def owners(self, key: str) -> list[str]:
        """Find a node's owners. The most specific setting wins."""
        node = self.nodes[key]
        metas = [meta or {} for meta in (node.meta, node.config.meta, node.source_meta)]
        group = node.group or node.config.group
        settings = [
            node.owner,
            *(meta.get(field) for meta in metas for field in ("owner", "owners")),
            self._group_owners.get(group or ""),
            group,
        ]
        return next(filter(None, (sorted(set(_owner_names(one))) for one in settings)), [])

    def definition(self, key: str, as_run: str | None = None) -> Definition:
        """Describe how a node is made. `as_run` is the SQL that a run compiled for it."""
        node, sql = self.nodes[key], self.statement(key, as_run or self.nodes[key].compiled_code)
        kind, gaps = DatasetKind.TABLE, []
        if resource_type(key) == "exposure":
            kind = DatasetKind.ML_MODEL if node.type == "ml" else DatasetKind.DASHBOARD
        elif node.language not in (None, "sql"):
            gaps = [Gap(key, NOT_SQL)]
        elif not sql and resource_type(key) != "seed":
            gaps = [Gap(key, NOT_COMPILED, COMPILE)]
        return Definition(
            self.tables.get(key) or Name(OWN_NAMESPACE, key.partition(".")[2]),
            node.original_file_path or f"{self._label}: {key}",
            sql,
            self.dialect,
            _database_of(node),
            node.schema,
            tuple(sorted({self.tables[source] for source in self.sources_of(key)})),
            kind,
            tuple(self.owners(key)),
            key,
            node.relation_name,
            id_of(node.checksum) if node.checksum else "",
            {when: self.statement(key, code) or "" for when, code in node.branches.items()},
            gaps=tuple(node.unrendered or gaps),
            error=node.compile_error,
            config=self.config(key),
            source=node.raw_code,
        )

    def job_facets(self, key: str, definition: Definition | None = None) -> Facets:
        """Give a node's job facets, with its code if there is a definition."""
        job_type = resource_type(key).upper()
        facets: Facets = {
            "jobType": {"processingType": "BATCH", "integration": "DBT", "jobType": job_type},
            "ownership": ownership(self.owners(key)),
        }
        if definition is None:
            return facets
        if definition.sql and (source := self.nodes[key].raw_code):
            # What `var` or `env_var` filled in is a run's argument, and no part of the code.
            def is_written(value: str) -> bool:
                return value in source or value in self._literals

            sql = redact_code(definition.sql, self.dialect, is_written=is_written)
            definition = replace(definition, sql=sql)
        return facets | code_facets(definition, self.namespace)

    def entry(self, key: str) -> Mapping[str, Any]:
        """Give a node as the manifest has it."""
        entry: Mapping[str, Any] = self._entries[key]
        return entry

    def config(self, key: str) -> Mapping[str, Any]:
        return self.entry(key).get("config") or {}

    def inlined(self, key: str) -> list[str]:
        """List the ephemeral models that are compiled into a node."""
        return [k for k in self._above(key) if self.nodes[k].config.materialized == "ephemeral"]

    def sources_of(self, key: str) -> list[str]:
        """List the nodes whose tables a node reads, through ephemeral models and metrics."""
        return [parent for parent in self._above(key) if parent in self.tables]

    def tables_of(self, key: str) -> list[Name]:
        """Give a node's table or, if it has none, those that it reads."""
        return [self.tables[one] for one in ([key] if key in self.tables else self.sources_of(key))]

    def tables_named(self, sql: str, known: Collection[Name]) -> set[Name]:
        """Find the project's other tables that SQL names without `ref`."""

        def others(names: Iterable[str]) -> set[Name]:
            found = (self._by_name.get(QUOTES.sub("", name).lower()) for name in names)
            return {table for table in found if table and table not in known}

        if not (names := {name for name in set(TABLE_NAME.findall(sql)) if others([name])}):
            return set()
        ctes = {name.lower() for name in CTE_NAME.findall(sql)}
        if ctes.issuperset(map(str.lower, names)):
            return set()
        # Only the parser can tell a table from a word in a comment, but it is slow.
        with suppress(SqlglotError, RecursionError):
            trees = filter(None, sqlglot.parse(sql, self.dialect))
            tables = (table for tree in trees for table in tree.find_all(exp.Table))
            names = {".".join(part.name for part in table.parts) for table in tables}
            return others(name for name in names if name.lower() not in ctes)
        return others(name for name in names if "." in name)

    @cached_property
    def macros(self) -> Macros:
        return Macros(self._macros, self.adapter)

    @cached_property
    def _by_name(self) -> dict[str, Name]:
        """Index the built tables by their names, with and without database and schema."""
        parts = {self.tables[key]: self.tables[key].name.lower().split(".") for key in self.built}
        return {".".join(name[-n:]): table for n in (1, 2, 3) for table, name in parts.items()}

    def statement(self, key: str, code: str | None) -> str | None:
        """Wrap the compiled query in the statement that makes its result the model's columns."""
        node = self.nodes[key]
        query = (code or "").strip()
        if not query or node.language not in (None, "sql"):
            return None
        if resource_type(key) != "model" or not node.relation_name:
            # A snapshot has more columns than its query does.
            return query
        what = "view" if node.config.materialized == "view" else "table"
        return f"create {what} {node.relation_name} as\n{query}"

    @cached_property
    def _literals(self) -> set[str]:
        """Collect the strings of the macros and ephemeral models, which end up in other models."""
        ephemeral = [n for n in self.nodes.values() if n.config.materialized == "ephemeral"]
        sources = [node.raw_code or "" for node in ephemeral]
        sources += [macro.macro_sql for macro in self._macros.values()]
        return {text for source in sources for text in BETWEEN_QUOTES.findall(source)}

    def _default_namespace(self) -> str:
        """Name the warehouse by its kind, as a manifest has no host. DuckDB goes by its file."""
        databases = [n.database for key, n in self.nodes.items() if resource_type(key) in BUILT]
        if self.adapter == "duckdb" and any(databases):
            return f"duckdb://{mode(filter(None, databases))}"
        return SCHEMES.get(self.adapter) or scheme_of(self.adapter) or OWN_NAMESPACE

    def _table(self, node: Node) -> Name:
        if external := EXTERNAL_LOCATION.match(node.relation_name or ""):
            return name_of_relation(external[1], self.namespace)
        parts = (_database_of(node), node.schema, node.identifier or node.alias or node.name)
        return Name(self.namespace, ".".join(part.strip('"`') for part in parts if part))

    def _above(self, key: str) -> Iterator[str]:
        """Yield a node's ancestors, as far up as the first that have tables."""
        waiting, seen = list(self.nodes[key].parents), set()
        while waiting:
            if (key := waiting.pop()) in self.nodes and key not in seen:
                seen.add(key)
                yield key
                waiting += [] if key in self.tables else self.nodes[key].parents

    def _root_package(self, manifest: Manifest) -> str:
        """Find the project's name. Before v10, a manifest holds only a digest of it."""
        packages = [node.package_name for node in self.nodes.values() if node.package_name]
        for package in set(packages):
            digest = md5(package.encode(), usedforsecurity=False).hexdigest()
            if digest == manifest.metadata.project_id:
                return package
        return mode(packages or ["project"])


def _owner_names(setting: object) -> Iterator[str]:
    for owner in setting if isinstance(setting, list) else [setting]:
        name = (owner.get("name") or owner.get("email")) if isinstance(owner, dict) else owner
        for text in name if isinstance(name, list) else [name]:
            if isinstance(text, str) and text.strip():
                yield text.strip()


def _database_of(node: Node) -> str | None:
    """Give a node's database. With two-part names, as in MySQL, dbt may put the schema there."""
    has_two_parts = node.relation_name is not None and node.relation_name.count(".") == 1
    return None if has_two_parts else node.database or None
