"""The parts of dbt's artifacts that are read, in the spellings of all their versions."""

from typing import Any

from msgspec import Struct, field


class Metadata(Struct):
    generated_at: str
    invocation_id: str | None = None
    project_name: str | None = None
    project_id: str | None = None
    adapter_type: str | None = None


class Dependencies(Struct):
    nodes: list[str] | None = None


class Config(Struct):
    materialized: str | None = None
    enabled: bool | None = None
    group: str | None = None
    meta: dict[str, Any] | None = None


class GenericTest(Struct):
    name: str
    kwargs: dict[str, Any] = {}


class Node(Struct):
    """A model, seed, snapshot, source, test, exposure or metric."""

    name: str
    package_name: str = ""
    original_file_path: str | None = None
    description: str | None = None
    depends_on: Dependencies | None = None
    config: Config = field(default_factory=Config)
    deferred: bool | None = None

    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    relation_name: str | None = None

    checksum: Any = None
    language: str | None = None
    raw_code: str | None = None
    compiled_code: str | None = None
    raw_sql: str | None = None
    compiled_sql: str | None = None
    """This and `raw_sql` are the names of those two before v7."""

    meta: dict[str, Any] | None = None
    source_meta: dict[str, Any] | None = None
    group: str | None = None
    owner: Any = None
    type: str | None = None

    test_metadata: GenericTest | None = None
    column_name: str | None = None
    attached_node: str | None = None

    @property
    def parents(self) -> list[str]:
        return (self.depends_on and self.depends_on.nodes) or []


class Macro(Struct):
    macro_sql: str = ""


class Group(Struct):
    name: str
    owner: Any = None


class Manifest(Struct):
    """Nodes are left as JSON, so that a malformed one costs only itself."""

    metadata: Metadata
    nodes: dict[str, Any]
    sources: dict[str, Any] | None = None
    exposures: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    semantic_models: dict[str, Any] | None = None
    saved_queries: dict[str, Any] | None = None
    groups: dict[str, Group] | None = None
    macros: dict[str, Macro] | None = None

    @property
    def all_nodes(self) -> dict[str, Any]:
        others = (self.sources, self.exposures, self.metrics, self.semantic_models)
        sections = (self.nodes, *others, self.saved_queries)
        return {key: node for section in sections for key, node in (section or {}).items()}


class Timing(Struct):
    name: str
    started_at: str | None = None
    completed_at: str | None = None


class AdapterResponse(Struct):
    rows_affected: float | None = None
    bytes_processed: float | None = None
    rows_inserted: float | None = None
    rows_updated: float | None = None
    rows_deleted: float | None = None


class Result(Struct):
    unique_id: str
    status: str
    timing: list[Timing] | None = None
    execution_time: float | None = None
    adapter_response: AdapterResponse | None = None
    message: str | int | float | None = None
    compiled_code: str | None = None
    relation_name: str | None = None


class Arguments(Struct):
    which: str | None = None
    target: str | None = None
    empty: bool | None = None
    sample: Any = None


class RunResults(Struct):
    metadata: Metadata
    results: list[Any]
    args: Arguments = field(default_factory=Arguments)


class CatalogColumn(Struct):
    name: str
    index: float = 0
    type: str | None = None


class Relation(Struct):
    name: str
    schema: str | None = None
    database: str | None = None


class CatalogTable(Struct):
    metadata: Relation
    columns: dict[str, CatalogColumn]


class Catalog(Struct):
    metadata: Metadata
    nodes: dict[str, Any]
    sources: dict[str, Any] = {}
