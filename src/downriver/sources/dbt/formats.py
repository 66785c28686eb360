"""Recognise dbt's artifacts, and decode the parts of them that are used, in any version."""

import os
import re
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from downriver.model.errors import InputError
from downriver.model.events import map_strings, storable
from downriver.model.gaps import Gap
from downriver.model.reports import Problem
from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.json_values import decode_json
from downriver.sql import known_dialect

T = TypeVar("T")

MAY_BE_UNSTORABLE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")

DIALECTS = {"glue": "spark", "fabricspark": "spark", "impala": "hive", "starburst": "trino"}
MIN_ARTIFACT_LENGTH = 100
PROJECT_FILE = "dbt_project.yml"
PROFILE_FILES = ("profiles.yml", "profiles/profiles.yml", ".dbt/profiles.yml")
PACKAGE_FOLDERS = {"dbt_packages", "dbt_modules", "dbt_internal_packages"}
ONLY_IN_A_TARGET = ("manifest.json", "manifest.json.gz", "run_results.json", "graph.gpickle")
TARGET_FOLDERS = {"compiled", "run", "assets"}
TARGET_FILES = {"graph.gpickle", "graph_summary.json", "index.html", "static_index.html"}
TARGET_FILES |= {"partial_parse.msgpack", "perf_info.json", "semantic_manifest.json"}
TARGET_FILES |= {"osi_document.json"}

SCHEMA_VERSION = re.compile(r'"dbt_schema_version"\s*:\s*"[^"]*dbt\\?/([\w-]+)\\?/v\d+')
# With its keys sorted or reordered, a manifest's metadata comes too late to be seen.
MANIFEST_SECTION = re.compile(
    r'\s*\{\s*"(?:child_map|parent_map|nodes|unit_tests)"\s*:\s*\{\s*'
    r'"(?:analysis|exposure|metric|model|operation|seed|snapshot|source|test|unit_test)\.\w+\.'
)
LOG_LINE = re.compile(
    r'^\{(?!.*"(?:dbt_schema_version|eventTime)")'
    r'(?=.*"invocation_id":)(?=.*"code": ?"[A-Z]\d{3}")',
    re.MULTILINE,
)


class Kind(Enum):
    MANIFEST = "manifest"
    RUN_RESULTS = "run-results"
    CATALOG = "catalog"
    LOG = "log"
    OTHER = "other"


KINDS = {kind.value: kind for kind in (Kind.MANIFEST, Kind.RUN_RESULTS, Kind.CATALOG)}


class Metadata(Struct):
    generated_at: str
    invocation_id: str | None = None
    project_name: str | None = None
    project_id: str | None = None
    adapter_type: str | None = None


class Dependencies(Struct):
    nodes: list[str] | None = None


class Enforcement(Struct):
    enforced: bool | None = None


class Config(Struct):
    materialized: str | None = None
    enabled: bool | None = None
    group: str | None = None
    meta: dict[str, Any] | None = None
    contract: Enforcement | None = None
    where: Any = None


class GenericTest(Struct):
    name: str
    kwargs: dict[str, Any] = {}
    namespace: str | None = None


class Constraint(Struct):
    type: str
    expression: str | None = None
    columns: list[str] | None = None


class Column(Struct):
    data_type: str | None = None
    constraints: list[Constraint] | None = None


class Fixture(Struct):
    """A unit test's `given` or `expect`. dbt has already turned CSV into rows."""

    input: str = ""
    rows: list[dict[str, Any]] | str | None = None


class Element(Struct):
    """An entity, a dimension or a measure of a semantic model."""

    name: str
    expr: str | float | bool | None = None
    agg_time_dimension: str | None = None

    @property
    def sql(self) -> str:
        return self.name if self.expr is None else str(self.expr)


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
    """Before v7, `raw_code` and `compiled_code` were named `raw_sql` and `compiled_sql`."""

    meta: dict[str, Any] | None = None
    source_meta: dict[str, Any] | None = None
    group: str | None = None
    owner: Any = None
    type: str | None = None

    test_metadata: GenericTest | None = None
    column_name: str | None = None
    attached_node: str | None = None
    root_path: str | None = None

    fqn: list[str] = []
    version: Any = None
    unrendered_config: dict[str, Any] = {}
    unrendered_database: str | None = None
    unrendered_schema: str | None = None
    columns: dict[str, Column] = {}
    constraints: list[Constraint] = []

    given: list[Fixture] = []
    expect: Fixture | None = None
    overrides: dict[str, Any] | None = None

    entities: list[Element] = []
    measures: list[Element] = []
    listed_dimensions: list[Element | str] = field(default_factory=list, name="dimensions")
    """Before v10, a metric has the names of its dimensions here."""
    defaults: dict[str, Any] | None = None

    # dbt writes none of these. They come from reading a project's templates.
    branches: dict[str, str] = {}
    """For each condition, the code that it compiles to when that is false."""
    unrendered: list[Gap] = []
    compile_error: Problem | None = None
    seed_columns: list[str] = []

    def __post_init__(self) -> None:
        self.raw_code = self.raw_code or self.raw_sql
        self.compiled_code = self.compiled_code or self.compiled_sql

    @property
    def parents(self) -> list[str]:
        return (self.depends_on and self.depends_on.nodes) or []

    @property
    def dimensions(self) -> list[Element]:
        return [one for one in self.listed_dimensions if isinstance(one, Element)]

    @property
    def digest(self) -> str | None:
        """The SHA-256 of its file, which dbt does not take of a seed over 1 MB."""
        is_given = isinstance(self.checksum, dict) and self.checksum.get("name") == "sha256"
        return str(self.checksum.get("checksum")) if is_given else None

    @property
    def unrendered_place(self) -> str:
        """A source's database and schema as they are written, if the target may decide them."""
        written = f"{self.unrendered_database}.{self.unrendered_schema}"
        return written if "target." in written else ""


class Macro(Struct):
    name: str = ""
    package_name: str = ""
    original_file_path: str = ""
    macro_sql: str = ""


class Group(Struct):
    name: str
    owner: Any = None


class Manifest(Struct):
    """A `manifest.json`. Its nodes stay JSON, so that a malformed one costs only itself."""

    metadata: Metadata
    nodes: dict[str, Any]
    sources: dict[str, Any] | None = None
    exposures: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    semantic_models: dict[str, Any] | None = None
    saved_queries: dict[str, Any] | None = None
    unit_tests: dict[str, Any] | None = None
    disabled: dict[str, list[Any]] | list[Any] | None = None
    groups: dict[str, Group] | None = None
    macros: dict[str, Macro] | None = None

    @property
    def all_nodes(self) -> dict[str, Any]:
        others = (self.sources, self.exposures, self.metrics, self.semantic_models)
        sections = (self.nodes, *others, self.saved_queries, self.unit_tests)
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
    vars: Any = None
    project_dir: Any = None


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

    @property
    def types(self) -> dict[str, str | None]:
        return {c.name: c.type for c in sorted(self.columns.values(), key=lambda c: c.index)}


class Catalog(Struct):
    metadata: Metadata
    nodes: dict[str, Any]
    sources: dict[str, Any] = {}

    def tables(self, label: str) -> tuple[dict[str, CatalogTable], list[Rejected]]:
        return convert_each(self.nodes | self.sources, CatalogTable, label)


class LogInfo(Struct):
    name: str
    invocation_id: str
    ts: str


class NodeRelation(Struct):
    relation_name: str | None = None


class NodeInfo(Struct):
    unique_id: str
    node_relation: NodeRelation | None = None
    node_started_at: str | None = None
    node_finished_at: str | None = None


class LogData(Struct):
    args: dict[str, Any] = {}
    target_name: str | None = None
    node_info: NodeInfo | None = None
    run_result: dict[str, Any] | None = None


class LogLine(Struct):
    info: LogInfo
    data: LogData


def dialect_of(adapter: str | None) -> str | None:
    return known_dialect(DIALECTS.get(adapter or "", adapter or ""))


def load(file: InputFile, form: type[T]) -> T:
    """Read a whole artifact. Raises `InputError` with the cause."""
    try:
        return decode(file.whole_text(), form)
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None


def decode(text: str, form: type[T]) -> T:
    value = decode_json(text.rstrip("\x1a"))
    if MAY_BE_UNSTORABLE.search(text):
        # Names become keys in the store before intake has cleaned them.
        value = map_strings(value, storable)
    return _convert(value, form)


def _convert(value: object, form: type[T]) -> T:
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"not as dbt writes it: {error}") from None


def convert_each(
    values: Mapping[str, Any], form: type[T], label: str
) -> tuple[dict[str, T], list[Rejected]]:
    """Convert each entry by itself, so that a malformed one is rejected alone."""
    converted, rejections = {}, []
    for key, value in values.items():
        try:
            converted[key] = _convert(_without_nulls(value), form)
        except InputError as error:
            rejections.append(rejected(f"{label}: {key}", str(error)))
    return converted, rejections


def _without_nulls(value: object) -> object:
    """Leave out null fields, which some versions write in place of an empty list."""
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def kind_of(file: InputFile) -> Kind | None:
    """Recognise an artifact by its content, or by its name if it is too damaged for that."""
    head = file.head
    if len(head) < MIN_ARTIFACT_LENGTH and "}" not in head and file.path and project_of(file):
        return KINDS.get(file.path.name.partition(".json")[0].replace("_", "-"))
    if '"invocation_id"' in head and LOG_LINE.search(head):
        return Kind.LOG
    is_json = file.suffix == ".json" or head.lstrip().startswith("{")
    if not is_json or '"eventTime"' in head:
        return None
    if version := SCHEMA_VERSION.search(head):
        return KINDS.get(version[1], Kind.OTHER)
    return Kind.MANIFEST if MANIFEST_SECTION.match(head) else None


def project_of(file: InputFile) -> Path | None:
    """Find the outermost dbt project around a file, within the folder that the user named."""
    return next((f for f in _folders_above(file) if is_dbt_project(f)), None)


def is_dbt_project(folder: str | Path) -> bool:
    return _holds(Path(folder), PROJECT_FILE)


def is_in_a_package(file: InputFile) -> bool:
    """Tell whether a file is an installed package's, which may ship artifacts of its own."""
    return any(folder.name in PACKAGE_FOLDERS for folder in _folders_above(file)[1:])


def is_by_product(file: InputFile) -> bool:
    """Tell whether dbt wrote a file into a target folder, beside the artifacts."""
    parts = [folder for folder in _folders_above(file)[1:] if folder.name in TARGET_FOLDERS]
    parts += [file.path] if file.folder and file.path and file.path.name in TARGET_FILES else []
    return any(_holds(part.parent, name) for part in parts for name in ONLY_IN_A_TARGET)


def _folders_above(file: InputFile) -> list[Path]:
    """List a file's folders, from the one that the user named downwards."""
    if file.path is None or file.folder is None:
        return []
    return [file.folder / folder for folder in reversed(file.path.relative_to(file.folder).parents)]


def _holds(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (never raises)
