"""The facets that Downriver understands: OpenLineage's standard ones, and its own."""

from functools import cache
from typing import Any, ClassVar, TypeVar

import msgspec

from downriver.model.events import Facets
from downriver.model.gaps import Gap
from downriver.model.inference import (
    ForeignKey,
    InferredColumnEdge,
    InferredTableEdge,
    Redundancy,
    ScannedTable,
)

Scalar = str | int | float | bool | None


class Part(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Facet(Part):
    key: ClassVar[str]


F = TypeVar("F", bound=Facet)


def read_facet(facets: Facets, kind: type[F], problems: list[str] | None = None) -> F | None:
    """Decode a facet. A malformed one reads as absent, so the rest of its event still counts."""
    if (stated := facets.get(kind.key)) is None or is_deleted(stated):
        return None
    try:
        if isinstance(stated, msgspec.Raw):
            facet: F | None = _decoder(kind).decode(stated)
            return facet
        return msgspec.convert(stated, kind, strict=False)
    except msgspec.ValidationError as error:
        if problems is not None:
            problems.append(f"the {kind.key} facet is malformed: {error}")
        return None


def is_deleted(facet: object) -> bool:
    if isinstance(facet, msgspec.Raw) and b'"_deleted"' in bytes(facet):
        facet = msgspec.json.decode(facet)
    return isinstance(facet, dict) and facet.get("_deleted") is True


def plain_facet(facets: Facets, key: str) -> Any:
    stated = facets.get(key)
    return msgspec.json.decode(stated) if isinstance(stated, msgspec.Raw) else stated


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind | None, strict=False)


class Reference(Part):
    namespace: str
    name: str
    type: str | None = None


class SchemaField(Part):
    name: str
    type: str | None = None
    fields: list["SchemaField"] | None = None
    ordinal_position: int | None = msgspec.field(name="ordinal_position", default=None)


class Schema(Facet):
    key = "schema"
    fields: list[SchemaField] | None = None


class Transformation(Part):
    type: str | None = None
    subtype: str | None = None
    description: str | None = None


class InputField(Part):
    namespace: str
    name: str
    field: str
    transformations: list[Transformation] | None = None


class OutputField(Part):
    input_fields: list[InputField] | None = None
    transformation_type: str | None = None


class ColumnLineage(Facet):
    key = "columnLineage"
    fields: dict[str, OutputField] | None = None
    dataset: list[InputField] | None = None


class LineageInput(Part):
    type: str = "DATASET"
    namespace: str | None = None
    name: str | None = None
    field: str | None = None
    transformations: list[Transformation] | None = None


class LineageField(Part):
    inputs: list[LineageInput] = []


class DatasetLineage(Facet):
    key = "lineage"
    inputs: list[LineageInput] | None = None
    fields: dict[str, LineageField] | None = None


class JobLineage(Facet):
    key = "lineage"
    entries: list[dict[str, Any]]


class Symlinks(Facet):
    key = "symlinks"
    identifiers: list[Reference] | None = None


class Lifecycle(Facet):
    key = "lifecycleStateChange"
    lifecycle_state_change: str
    previous_identifier: Reference | None = None


class DatasetType(Facet):
    key = "datasetType"
    dataset_type: str


class Owner(Part):
    name: str


class Ownership(Facet):
    key = "ownership"
    owners: list[Owner] | None = None


class Documentation(Facet):
    key = "documentation"
    description: str


class Statistics(Facet):
    row_count: float | None = None
    size: float | None = None


class OutputStatistics(Statistics):
    key = "outputStatistics"


class InputStatistics(Statistics):
    key = "inputStatistics"


class ColumnMetrics(Part):
    null_count: float | None = None
    distinct_count: float | None = None


class QualityMetrics(Facet):
    key = "dataQualityMetrics"
    row_count: float | None = None
    bytes: float | None = None
    column_metrics: dict[str, ColumnMetrics] | None = None


class Assertion(Part):
    assertion: str
    success: bool
    column: str | None = None
    name: str | None = None


class QualityAssertions(Facet):
    key = "dataQualityAssertions"
    assertions: list[Assertion]


class ParentRoot(Part):
    job: Reference


class Parent(Facet):
    key = "parent"
    job: Reference
    root: ParentRoot | None = None


class LegacyParent(Parent):
    key = "parentRun"


class NominalTime(Facet):
    key = "nominalTime"
    nominal_start_time: str


class ErrorMessage(Facet):
    key = "errorMessage"
    message: str


class SparkException(ErrorMessage):
    key = "spark.exception"


class AirflowTask(Facet):
    """Run facet. Airflow spells these objects' own keys in snake case."""

    key = "airflow"
    task: dict[str, Any] = {}
    task_instance: dict[str, Any] = {}

    @property
    def try_number(self) -> int:
        """From 1, or 0 where it is not known."""
        tries = self.task_instance.get("try_number")
        return tries if isinstance(tries, int) and 0 < tries < 2**31 else 0

    @property
    def has_tries_left(self) -> bool:
        retries = self.task.get("retries")
        return isinstance(retries, int) and 0 < self.try_number <= retries


class ExecutionParameter(Part):
    key: str
    value: Scalar = None


class ExecutionParameters(Facet):
    key = "executionParameters"
    parameters: list[ExecutionParameter] = []


class JobType(Facet):
    key = "jobType"
    integration: str | None = None
    job_type: str | None = None
    processing_type: str | None = None


class SourceCode(Facet):
    key = "sourceCode"
    source_code: str


class Sql(Facet):
    key = "sql"
    query: str
    dialect: str | None = None


class SqlContext(Facet):
    """Job facet: where the job's SQL runs, so that its table names can be resolved."""

    key = "downriver_sql"
    namespace: str
    default_database: str | None = None
    default_schema: str | None = None
    temporary_tables: list[str] = []
    """Earlier statements of the same connection that filled the temporary tables it reads."""
    search_path: list[str] = []
    """The schemas in which unqualified tables are sought, where there are several."""


class Statement(Facet):
    """Run facet: the run is one statement of a query log, or one poll of a query counter."""

    key = "downriver_statement"
    user: str | None = None
    binds: dict[str, str | None] = {}
    executions: int | None = None
    """From a counter: how many executions the run stands for. Its metrics are their mean."""


class Behaviour(Facet):
    """Run facet: what the run did and cost, where the standard has no place for it."""

    key = "downriver_behaviour"
    metrics: dict[str, float | None] = {}
    functions: dict[str, int] = {}
    parameters: dict[str, list[Scalar]] = {}
    types: dict[str, int] = {}


class ProgramStatement(Part):
    query: str
    dialect: str | None = None


class Program(Facet):
    """Job facet: the parts of its logic that a run used. Its data decides which it comes to."""

    key = "downriver_program"
    modules: list[str] = []
    statements: list[ProgramStatement] = []


class Environment(Facet):
    """Run facet: a run outside production stays out of profiles and is not judged."""

    key = "downriver_environment"
    name: str
    production: bool


class Gaps(Facet):
    """Job or dataset facet: what the source could not read."""

    key = "downriver_gaps"
    reasons: list[str] = []
    """Gaps of which only the reason is known."""
    gaps: list[Gap] = []

    @property
    def all(self) -> list[Gap]:
        return [*(Gap("", reason) for reason in self.reasons), *self.gaps]


class InferredFlow(Facet):
    """Dataset facet: the data shows that this dataset comes from `source`.

    It replaces the last one for the same source. With no `found`, it withdraws that one.
    """

    key = "downriver_inferred_flow"
    source: Reference
    found: InferredTableEdge | None = None
    columns: list[InferredColumnEdge] = []
    places: tuple[str, str] | None = None
    """Digests of where the source's and the target's databases are."""


class PrimaryKey(Part):
    table: str
    columns: list[str]


class Survey(Facet):
    """Job facet: the keys and the redundancy that inference found among the job's inputs."""

    key = "downriver_survey"
    scanned: list[ScannedTable]
    primary_keys: list[PrimaryKey]
    foreign_keys: list[ForeignKey]
    redundancy: Redundancy


class Spread(Part):
    median: float
    p95: float


class UsualBehaviour(Facet):
    """Job facet, in what is published: the job's profile, without its parameters' values."""

    key = "downriver_profile"
    runs: int
    failures: int
    last_run: str
    metrics: dict[str, Spread]
    functions: dict[str, int]
    types: dict[str, int]


OWN_FACETS: tuple[type[Facet], ...] = (
    SqlContext,
    Statement,
    Behaviour,
    Program,
    Environment,
    Gaps,
    InferredFlow,
    Survey,
    UsualBehaviour,
)
