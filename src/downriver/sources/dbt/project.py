"""A manifest's nodes in OpenLineage's terms: their datasets, jobs, inputs and SQL."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from hashlib import md5
from statistics import mode
from typing import Any

from downriver.model.events import Facets
from downriver.model.facets import Sql, SqlContext
from downriver.model.names import Name, identify, name_of_relation, scheme_of
from downriver.sources.base import ReadOptions
from downriver.sources.dbt.formats import Manifest, Node, convert_each
from downriver.sources.events import EventBuilder, stated
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code

# MERGED sources.dbt.owners
# Who owns a node. dbt has a field for that only on exposures and groups.


def owners_of(node: Node, group_owners: Mapping[str, Any]) -> list[str]:
    """The most particular statement wins."""
    metas = [meta or {} for meta in (node.meta, node.config.meta, node.source_meta)]
    group = node.group or node.config.group
    statements = [
        node.owner,
        *(meta.get(key) for meta in metas for key in ("owner", "owners")),
        group_owners.get(group or ""),
        group,
    ]
    return next((names for stated in statements if (names := sorted(set(_names(stated))))), [])


def ownership(owners: list[str]) -> dict[str, Any]:
    return {"owners": [{"name": name} for name in owners]}


def _names(stated: object) -> Iterator[str]:
    for owner in stated if isinstance(stated, list) else [stated]:
        name = (owner.get("name") or owner.get("email")) if isinstance(owner, dict) else owner
        for text in name if isinstance(name, list) else [name]:
            if isinstance(text, str) and text.strip():
                yield text.strip()


# MERGED sources.dbt.project

BUILDER = EventBuilder("dbt")
OWN_NAMESPACE = "dbt"
"""For what is not in the warehouse: projects and exposures."""

BUILT = ("model", "seed", "snapshot")
SCHEMES = {"athena": "awsathena", "fabric": "fabric-warehouse"}
DIALECTS = {"glue": "spark", "fabricspark": "spark", "impala": "hive", "starburst": "trino"}
# dbt-duckdb lets a file, or a call that reads one, stand in for a source's table.
EXTERNAL_LOCATION = re.compile(r"(?:\w+\(\s*\[?)?'([^']*[/.][^']*)'")
BETWEEN_QUOTES = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])""")


def resource_type(unique_id: str) -> str:
    return unique_id.partition(".")[0]


class Project:
    def __init__(self, manifest: Manifest, label: str, options: ReadOptions) -> None:
        nodes, self.rejections = convert_each(manifest.all_nodes, Node, label)
        self.nodes = {key: node for key, node in nodes.items() if node.config.enabled is not False}
        self.name = manifest.metadata.project_name or self._root_package(manifest)
        self.adapter = adapter = manifest.metadata.adapter_type or ""
        self.namespace = options.namespace or self._default_namespace()
        self._dialect = known_dialect(DIALECTS.get(adapter, adapter)) or options.dialect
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

    @property
    def schemas(self) -> list[str]:
        """Where each model is built. That is what differs between targets."""
        return [
            f"{node.database}.{node.schema}".lower()
            for key, node in self.built.items()
            if resource_type(key) == "model" and not node.deferred
        ]

    def job(self, unique_id: str) -> Name:
        """Named after its table, as the job is that a query log sees."""
        table = self.tables[unique_id]
        identity = identify(table)
        return Name(self.namespace, table.name if identity.is_part else identity.name.name)

    def inputs(self, unique_id: str) -> list[Name]:
        return sorted(set(self._tables_under(unique_id)))

    def owners(self, unique_id: str) -> list[str]:
        return owners_of(self.nodes[unique_id], self._group_owners)

    def job_facets(self, unique_id: str, sql: str | None = None) -> Facets:
        job_type = resource_type(unique_id).upper()
        facets: Facets = {
            "jobType": {"processingType": "BATCH", "integration": "DBT", "jobType": job_type},
            "ownership": ownership(self.owners(unique_id)),
        }
        if sql:
            node = self.nodes[unique_id]
            context = SqlContext(self.namespace, _database_of(node), node.schema)
            facets |= stated(Sql(self._without_variables(sql, node), self._dialect), context)
        return facets

    def sql(self, unique_id: str, as_run: str | None = None) -> str | None:
        """The compiled query, in the statement that makes its result the model's columns."""
        node = self.nodes[unique_id]
        query = (as_run or node.compiled_code or node.compiled_sql or "").strip()
        if not query or node.language not in (None, "sql"):
            return None
        if resource_type(unique_id) != "model" or not node.relation_name:
            # A snapshot has more columns than its query does.
            return query
        what = "view" if node.config.materialized == "view" else "table"
        return f"create {what} {node.relation_name} as\n{query}"

    def _without_variables(self, sql: str, node: Node) -> str:
        """What `var` or `env_var` filled in is a run's argument, and no part of the code."""
        if not (source := node.raw_code or node.raw_sql):
            return sql
        return redact_code(
            sql, self._dialect, is_written=lambda value: value in source or value in self._literals
        )

    @cached_property
    def _literals(self) -> set[str]:
        """Those of the macros and ephemeral models, which are compiled into other models."""
        ephemeral = [n for n in self.nodes.values() if n.config.materialized == "ephemeral"]
        sources = [node.raw_code or node.raw_sql or "" for node in ephemeral]
        sources += [macro.macro_sql for macro in self._macros.values()]
        return {text for source in sources for text in BETWEEN_QUOTES.findall(source)}

    def _default_namespace(self) -> str:
        """A manifest names no host. DuckDB has none, and goes by its file's name instead."""
        databases = [
            node.database for key, node in self.nodes.items() if resource_type(key) in BUILT
        ]
        if self.adapter == "duckdb" and any(databases):
            return f"duckdb://{mode(filter(None, databases))}"
        return SCHEMES.get(self.adapter) or scheme_of(self.adapter) or OWN_NAMESPACE

    def _table(self, node: Node) -> Name:
        if external := EXTERNAL_LOCATION.match(node.relation_name or ""):
            return name_of_relation(external[1], self.namespace)
        parts = (_database_of(node), node.schema, node.identifier or node.alias or node.name)
        return Name(self.namespace, ".".join(part.strip('"`') for part in parts if part))

    def _tables_under(self, unique_id: str) -> Iterator[Name]:
        """Looks through what has no table: ephemeral models, metrics and semantic models."""
        waiting, seen = list(self.nodes[unique_id].parents), {unique_id}
        while waiting:
            if (key := waiting.pop()) in self.tables:
                yield self.tables[key]
            elif key in self.nodes and key not in seen:
                seen.add(key)
                waiting += self.nodes[key].parents

    def _root_package(self, manifest: Manifest) -> str:
        """Before v10, the manifest holds only a digest of the project's name."""
        packages = [node.package_name for node in self.nodes.values() if node.package_name]
        for package in set(packages):
            digest = md5(package.encode(), usedforsecurity=False).hexdigest()
            if digest == manifest.metadata.project_id:
                return package
        return mode(packages or ["project"])


def _database_of(node: Node) -> str | None:
    """Where names have two parts, as in MySQL and Spark, dbt may repeat the schema here."""
    has_two_parts = node.relation_name is not None and node.relation_name.count(".") == 1
    return None if has_two_parts else node.database or None
