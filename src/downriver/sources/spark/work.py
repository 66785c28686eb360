"""Add up what Spark's actions read and wrote, under OpenLineage's names and in its facets."""

import re
from collections.abc import Mapping
from itertools import starmap
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from downriver.model import facets
from downriver.model.events import Document, Facets
from downriver.model.names import DEFAULT_SCHEMAS, Name, identify, scheme_of
from downriver.model.roles import Role
from downriver.redaction import Hasher
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.spark.application import Action, Application
from downriver.sources.spark.plans.scope import NUMBER, UNKNOWN, Column, Lineage, Place, Usage, Use
from downriver.sources.spark.plans.tracing import Traced

SPARK = "spark"
UNKNOWN_SERVER = "jdbc"
SESSION_CATALOGS = ("spark_catalog.", "hive_metastore.")

URI = re.compile(r"(?:([A-Za-z][\w+.-]*):)?(?://([^/]*))?(.*)", re.DOTALL)
JDBC_URL = re.compile(r"jdbc:(\w+)://([\w.:-]+)(?:/([\w-]+)|.*?;database(?:Name)?=([\w-]+))?", re.I)

_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_CLOCK = r"[T _-]?\d\d(?:[:_-]?\d\d){0,2}(?:\.\d+)?(?:Z|[+]\d\d:?\d\d)?"
_MOMENT = rf"(?:19|20)\d\d([-_/]?)\d\d\1\d\d(?:{_CLOCK})?"
OF_ONE_RUN = re.compile(
    rf"(?<![A-Za-z\d])(?:{_UUID}|{_MOMENT}|\d{{9,}}|[\da-f]{{32}})(?![A-Za-z\d])"
)

MAX_DATASETS = 10_000
MAX_NAMES_IN_A_GAP = 5

NO_TARGET = "it writes to a place that the plan does not name"
NO_QUERY = "the log does not show which query's columns were written"
NO_SERVER = "Spark leaves JDBC addresses out of its log, so such tables are in the namespace jdbc"
TOO_MANY = f"only the first {MAX_DATASETS} datasets that it reads and writes are kept"

Sources = dict[tuple[Name, str, Role], frozenset[str]]
"""A dataset's column in a role, and the operations on the way."""

BUILDER = EventBuilder("spark")
TRUTHS = {"true": True, "false": False}


class Dataset(NamedTuple):
    name: Name
    table: Name | None = None
    """The catalog's name for what is at a path."""

    @property
    def key(self) -> Name:
        """One name for all its partitions and days."""
        return identify(self.name).name


class Naming(NamedTuple):
    catalog: str
    """The namespace of the catalog's tables."""
    databases: dict[str, str]

    def dataset(self, place: Place) -> Dataset:
        if place.is_jdbc:
            return Dataset(_jdbc_name(place))
        table = Name(self.catalog, self._qualified(place.table)) if place.table else None
        if place.path is None and table:
            return Dataset(table)
        return Dataset(path_name(place.path or "/"), table)

    def _qualified(self, written: str) -> str:
        table = _table_name(written)
        return f"{self.databases[table]}.{table}" if table in self.databases else table


def catalog_namespace(metastore: str | None, warehouse: str | None) -> str:
    if host := re.match(r"thrift://([\w.:-]+)", metastore or ""):
        return f"hive://{host[1]}"
    return warehouse.rstrip("/") if warehouse and warehouse.strip("/") else SPARK


def path_name(uri: str) -> Name:
    found = URI.fullmatch(uri)
    assert found, "the pattern matches any text"
    scheme, authority, path = found[1] or "file", found[2], found[3].rstrip("/") or "/"
    if not authority or scheme == "file":
        return Name(scheme, path)
    is_bucket = not scheme.endswith(("hdfs", "ftp", "viewfs"))
    return Name(f"{scheme}://{authority}", (path.lstrip("/") or "/") if is_bucket else path)


def application_job(app_name: str) -> Name:
    """Name an application's job, without the dates and ids that schedulers put in a name."""
    words = re.findall(r"[^\W_]+", OF_ONE_RUN.sub(" ", app_name).lower())
    return Name(SPARK, "_".join(words)[:200] or "application")


def write_job(application: Name, verb: str, place: Place | None) -> Name:
    """Name a write's job, such as `nightly.append.shop.orders`."""
    target = "unknown"
    if place and place.table:
        target = identify(Name(SPARK, _table_name(place.table))).name.name
    elif place and place.path:
        target = identify(path_name(place.path)).name.name.strip("/")
    return Name(SPARK, f"{application.name}.{verb}.{OF_ONE_RUN.sub('*', target)}")


class Input(Struct):
    dataset: Dataset
    types: dict[str, str | None] = {}
    """Of the columns that were read, which need not be all."""


class Output(Struct):
    dataset: Dataset
    inputs: set[Name] = set()
    types: dict[str, str | None] = {}
    """Of all its columns, or empty where they are not all known."""
    columns: dict[str, Sources] = {}
    whole_result: Sources = {}
    rows: int | None = None
    size: int | None = None

    def add(self, later: "Output") -> None:
        self.dataset = later.dataset if later.dataset.table else self.dataset
        self.inputs |= later.inputs
        self.types = later.types or self.types
        self.whole_result |= later.whole_result
        for name, sources in later.columns.items():
            self.columns[name] = self.columns.get(name, {}) | sources
        if later.rows is not None:
            self.rows = (self.rows or 0) + later.rows
            self.size = (self.size or 0) + (later.size or 0)


class Work(Struct):
    inputs: dict[Name, Input] = {}
    outputs: dict[Name, Output] = {}
    usage: Usage = field(default_factory=Usage)
    gaps: set[str] = set()

    def add(self, other: "Work") -> None:
        self.add_inputs(other)
        self.usage.add(other.usage)
        self.gaps |= other.gaps
        for name, output in other.outputs.items():
            if self._has_room(name):
                self.outputs.setdefault(name, Output(output.dataset)).add(output)

    def add_inputs(self, other: "Work") -> None:
        for name, read in other.inputs.items():
            if self._has_room(name):
                self.inputs.setdefault(name, Input(read.dataset)).types |= read.types

    def input_datasets(self, *, with_schemas: bool) -> list[Document]:
        return [
            _dataset(read.dataset, stated(_schema(read.types) if with_schemas else None))
            for _, read in sorted(self.inputs.items())
        ]

    def output_datasets(self) -> list[Document]:
        return [_output(output) for output in self.outputs.values()]

    def behaviour(self, metrics: dict[str, float | None], key: str | None) -> facets.Behaviour:
        usage = self.usage
        values = {place: [_value(v, key) for v in seen] for place, seen in usage.parameters.items()}
        return facets.Behaviour(metrics, dict(usage.functions), values, dict(usage.types))

    def _has_room(self, name: Name) -> bool:
        is_known = name in self.inputs or name in self.outputs
        if is_known or len(self.inputs) + len(self.outputs) < MAX_DATASETS:
            return True
        self.gaps.add(TOO_MANY)
        return False


def work_of(action: Action, application: Application, namespace: str | None) -> Work:
    catalog = namespace or catalog_namespace(application.metastore, application.warehouse)
    naming, work = Naming(catalog, action.databases), Work()
    for plan in action.plans.values():
        findings = plan.findings
        # Table formats run queries of their own, which read no dataset and are not the job's.
        if plan.write or findings.reads:
            work.usage.add(findings.usage)
            work.gaps |= findings.gaps
        for place, types in findings.reads.items():
            dataset = _named(place, naming, work)
            work.inputs.setdefault(dataset.key, Input(dataset)).types |= types
    if action.writes:
        _add_output(work, action, naming)
    return work


def _table_name(written: str) -> str:
    name = re.sub(r'[`"\[\]]', "", written).lower()
    for catalog in SESSION_CATALOGS:
        name = name.removeprefix(catalog)
    return name or "unknown"


def _jdbc_name(place: Place) -> Name:
    table = _table_name(place.table or "")
    url = JDBC_URL.match(place.url or "")
    if url is None:
        return Name(UNKNOWN_SERVER, table)
    scheme = scheme_of(url[1])
    levels = [url[3] or url[4], *filter(None, [DEFAULT_SCHEMAS.get(scheme)])]
    missing = levels[: max(len(levels) - table.count("."), 0)]
    return Name(f"{scheme}://{url[2]}", ".".join([*filter(None, missing), table]))


def _add_output(work: Work, action: Action, naming: Naming) -> None:
    plans = action.plans.values()
    places = [plan.write.place for plan in reversed(plans) if plan.write and plan.write.place]
    if not places:
        work.gaps.add(NO_TARGET)
        return
    # A command names the table, and the execution nested in it the path.
    path = next((place.path for place in places if place.path), None)
    table = next((place.table for place in places if place.table), None)
    dataset = _named(places[0]._replace(path=path, table=table), naming, work)
    work.outputs[dataset.key] = output = Output(dataset)
    output.inputs = {read.dataset.name for read in work.inputs.values()}
    totals = action.costs.totals
    # Some connectors report nothing, which must not pass for an empty load.
    if action.has_succeeded and (totals["rows_written"] or path):
        output.rows, output.size = totals["rows_written"], totals["bytes_written"]
    queries = [plan for plan in plans if plan.result]
    queries = [q for q in queries if q.write] or [q for q in queries if q.findings.reads] or queries
    if len(queries) == 1:
        _add_columns(output, queries[0], naming, work.gaps)
    else:
        work.gaps.add(NO_QUERY)


def _add_columns(output: Output, query: Traced, naming: Naming, gaps: set[str]) -> None:
    def sources(uses: Mapping[Use, frozenset[str]]) -> Sources:
        return {
            (naming.dataset(use.place).name, use.column, use.role): operations
            for use, operations in uses.items()
        }

    columns, are_all = _written_columns(query)
    columns |= dict.fromkeys(query.write.constant_columns if query.write else (), Lineage())
    output.columns = {name: sources(lineage.uses) for name, lineage in columns.items()}
    output.whole_result = sources(dict.fromkeys(query.findings.whole_result(), frozenset()))
    if are_all:
        output.types = {name: lineage.type for name, lineage in columns.items()}
    gaps |= query.findings.column_gaps
    if untraced := [name for name, lineage in columns.items() if not lineage.is_complete]:
        more = ", …" if len(untraced) > MAX_NAMES_IN_A_GAP else ""
        shown = ", ".join(untraced[:MAX_NAMES_IN_A_GAP]) + more
        gaps.add(f"not every source is known of {shown} in {output.dataset.name.name}")
    if not are_all:
        gaps.add(f"not every column of {output.dataset.name.name} is known")


def _written_columns(query: Traced) -> tuple[dict[str, Lineage], bool]:
    """Give the written columns by the write's own names, and whether those are all."""
    assert query.result, "only a query is given"
    stated = list(query.write.column_names) if query.write else []
    is_cut = bool(stated) and stated[-1].endswith(" more fields")
    stated = stated[:-1] if is_cut else stated
    found = query.result.columns
    if not query.result.is_ordered:
        by_name = {column.attribute.name: _typed(column) for column in found}
        return {name: by_name.get(name, UNKNOWN) for name in stated}, bool(stated) and not is_cut
    names = [column.attribute.name for column in found]
    if len(stated) == len(names) or is_cut:
        names[: len(stated)] = stated
    pairs = zip(names, found, strict=False)
    return {name: _typed(column) for name, column in pairs if name}, all(names)


def _typed(column: Column) -> Lineage:
    return replace(column.lineage, type="bigint") if column.attribute.is_long else column.lineage


def _named(place: Place, naming: Naming, work: Work) -> Dataset:
    if place.is_jdbc and place.url is None:
        work.gaps.add(NO_SERVER)
    return naming.dataset(place)


def _output(output: Output) -> Document:
    fields = {name: facets.OutputField(_fields(found)) for name, found in output.columns.items()}
    lineage = facets.ColumnLineage(fields, _fields(output.whole_result)) if fields else None
    said = stated(_schema(output.types), lineage)
    if output.rows is not None:
        said["outputStatistics"] = {"rowCount": output.rows, "size": output.size}
    # Without this, whatever else the run reads would be taken to feed the output.
    inputs = [{"type": "DATASET", **name.to_dict()} for name in sorted(output.inputs)]
    return _dataset(output.dataset, said | {facets.DatasetLineage.key: {"inputs": inputs}})


def _dataset(dataset: Dataset, said: Facets) -> Document:
    if table := dataset.table:
        said |= stated(facets.Symlinks([facets.Reference(table.namespace, table.name, "TABLE")]))
    return BUILDER.dataset(dataset.name, said)


def _schema(types: dict[str, str | None]) -> facets.Schema | None:
    return facets.Schema(list(starmap(facets.SchemaField, types.items()))) if types else None


def _fields(sources: Sources) -> list[facets.InputField]:
    return [input_field(*source, operations) for source, operations in sorted(sources.items())]


def _value(text: str, key: str | None) -> facets.Scalar:
    if text in TRUTHS:
        return TRUTHS[text]
    if key:
        return Hasher.for_setting(key).text(text)
    if not NUMBER.fullmatch(text) or (text.startswith("0") and text[1:2].isdigit()):
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)
