"""What `infer` finds in data alone. A table is `database.table`, under the user's name for it.

Nothing here holds a row of users' data: an expression or a filter shows `?` for a value.
"""

from datetime import datetime
from enum import StrEnum

from msgspec import field
from msgspec.structs import replace

from downriver.model.reports import Problem
from downriver.model.roles import Role
from downriver.model.values import Value

DEFAULT_SAMPLE_ROWS = 200_000
NEEDS_A_VALUE = "its query needs a value of the data, which is never stored"
MAY_BE_THE_ORIGINAL = "it can be made again, but may be the original: confirm the flow if it is not"


class ScannedColumn(Value, frozen=True):
    name: str
    type: str


class ScannedTable(Value, frozen=True):
    table: str
    database: str
    namespace: str
    name: str
    """With `namespace`, the dataset as every other source names it."""
    columns: tuple[ScannedColumn, ...]
    rows: int
    rows_read: int
    """Fewer than `rows` where the table was sampled."""
    bytes: int
    """Of the values themselves, uncompressed, so that engines compare."""


class ForeignKey(Value, frozen=True):
    source: str = field(name="from")
    source_columns: tuple[str, ...] = field(name="from_columns")
    target: str = field(name="to")
    target_columns: tuple[str, ...] = field(name="to_columns")
    confidence: float
    declared: bool


class InferredColumnEdge(Value, frozen=True):
    source: str = field(name="from")
    target: str = field(name="to")
    source_table: str = field(name="from_table")
    source_column: str = field(name="from_column")
    target_table: str = field(name="to_table")
    target_column: str = field(name="to_column")
    role: Role
    expression: str
    """SQL for the whole target column. A column with several inputs has an edge from each."""
    match: float
    """The share of the rows checked in which the expression gives the target's value."""
    rows_checked: int
    confidence: float
    directed: bool
    direction: str
    """Why data is taken to flow this way, or why that cannot be told."""


class UsedColumn(Value, frozen=True):
    """A source's column that bears on the whole target: in a join, a filter or a grouping."""

    column: str
    role: Role


class InferredTableEdge(Value, frozen=True):
    source: str = field(name="from")
    target: str = field(name="to")
    directed: bool
    direction: str
    confidence: float
    coverage: float
    """The share of the target's rows that were aligned with rows of the source."""
    joins: tuple[str, ...] = ()
    """The conditions that tie this source to the target's other sources."""
    filter: str | None = None
    group_by: tuple[str, ...] = ()
    union: bool = False
    """Other sources supply the rest of the target's rows."""
    uses: tuple[UsedColumn, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Tables that would explain the same columns as well: a chain looks like two siblings."""


class ReplicaGroup(Value, frozen=True):
    """Tables that hold much the same rows and columns."""

    tables: tuple[str, ...]
    original: str
    certain: bool
    why: str
    redundant_rows: int
    redundant_bytes: int


class ColumnReplication(Value, frozen=True):
    """An original column, and where its values are repeated, directly or through other copies."""

    column: str
    copies: tuple[str, ...]
    degree: float
    """How many times its values are held, itself included: 1.5 is one copy of half of them."""


class TableReplication(Value, frozen=True):
    table: str
    degree: float
    """The mean of its columns' degrees."""
    copied: float
    """The share of its cells that repeat another table's."""
    derivable: float
    """The share of its cells that are copied or computed from other tables."""
    redundant_rows: int
    """Rows in which every cell is copied."""
    redundant_bytes: int


class DatabaseReplication(Value, frozen=True):
    source: str = field(name="from")
    target: str = field(name="to")
    tables: int
    columns: int
    redundant_bytes: int
    share: float
    """Of the target database's bytes."""


class Drift(Value, frozen=True):
    """A copy that no longer agrees with its source."""

    table: str
    source: str
    columns: tuple[str, ...]
    match: float
    """The share of aligned rows that agree in every copied column."""
    differing_rows: int
    missing_rows: int
    """Rows of the source that the copy lacks, where no filter accounts for them."""
    extra_rows: int
    sampled: bool = False
    """The copy or its source was sampled, so the counts are estimates."""


class RemovalKind(StrEnum):
    COPY = "copy"
    DERIVABLE = "derivable"
    DRIFTED = "drifted"


class RemovalCandidate(Value, frozen=True):
    """A table that mostly repeats others. `why` says why it is offered for removal, or is not."""

    table: str
    kind: RemovalKind
    sources: tuple[str, ...]
    bytes: int
    derivable: float
    why: str
    feeds: tuple[str, ...]
    """Tables that were inferred to come from it."""
    read_by: tuple[str, ...] = ()
    """Jobs and users that the store knows to read it."""
    usage_known: bool = False
    """The store has seen queries of its database. Otherwise an empty `read_by` says nothing."""
    sql: str | None = None
    """The DuckDB query that was run, and gave exactly its rows. None where that was not shown."""

    def offered(self) -> "RemovalCandidate":
        how = "repeats another table's" if self.kind is RemovalKind.COPY else "can be computed"
        return replace(self, why=f"compared in full, every cell {how}")


class Redundancy(Value, frozen=True):
    total_rows: int = 0
    total_bytes: int = 0
    redundant_rows: int = 0
    redundant_bytes: int = 0
    groups: tuple[ReplicaGroup, ...] = ()
    columns: tuple[ColumnReplication, ...] = ()
    tables: tuple[TableReplication, ...] = ()
    databases: tuple[DatabaseReplication, ...] = ()
    drifted: tuple[Drift, ...] = ()
    removal_candidates: tuple[RemovalCandidate, ...] = ()
    """Shown by a full comparison to follow from their sources. Best first."""
    not_offered: tuple[RemovalCandidate, ...] = ()
    """Those that look as if they could go, but are not shown to."""
    sampled: tuple[str, ...] = ()
    """Tables of which only a sample was analysed. Counts that involve them are estimates."""


class Inference(Value, frozen=True):
    scanned: tuple[ScannedTable, ...]
    primary_keys: dict[str, tuple[str, ...]]
    """Empty for a table that has none."""
    foreign_keys: tuple[ForeignKey, ...]
    tables: tuple[InferredTableEdge, ...]
    columns: tuple[InferredColumnEdge, ...]
    redundancy: Redundancy
    problems: tuple[Problem, ...]
    """Tables and rows that could not be read. The rest went on."""
    notices: tuple[Problem, ...] = ()
    """What is worth knowing but lost nothing, such as an empty table."""


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    REJECTED = "rejected"


class FlowColumn(Value, frozen=True):
    source_column: str = field(name="from_column")
    target_column: str | None = field(name="to_column")
    """None for a column that joins, filters or groups."""
    role: Role
    confidence: float
    expression: str | None = None
    match: float | None = None
    verdict: Verdict | None = None


class Flow(Value, frozen=True):
    """A table comes from another. Both are `database.table`, and the ids are the graph's."""

    source: str = field(name="from")
    target: str = field(name="to")
    source_id: str = field(name="from_id")
    target_id: str = field(name="to_id")
    source_database: str = field(name="from_database")
    target_database: str = field(name="to_database")
    directed: bool
    direction: str
    """Why data is taken to flow this way, or why that cannot be told."""
    confidence: float
    match: float | None
    """That of its column that matches least."""
    coverage: float
    joins: tuple[str, ...]
    filter: str | None
    group_by: tuple[str, ...]
    columns: tuple[FlowColumn, ...]
    explained_by: tuple[str, ...]
    """The known jobs that account for it."""
    unexplained: bool
    """No known lineage accounts for it, and nobody has rejected it."""
    verdict: Verdict | None


class FlowRequest(Value, frozen=True, forbid_unknown_fields=True):
    """Names a flow by its tables' ids or names, or one edge of it by a column of each."""

    source: str = field(name="from")
    target: str = field(name="to")
    columns: tuple[str, str] | None = None


class Database(Value, frozen=True):
    name: str
    tables: int
    rows: int
    bytes: int
    as_of: datetime
    """When a run last found something new in it."""


class DatabaseFlow(Value, frozen=True):
    """Counts of the flows between two databases, or within one, that nobody has rejected."""

    source: str = field(name="from")
    target: str = field(name="to")
    flows: int
    unexplained: int
    undirected: int


class InferenceReport(Value, frozen=True):
    """What `infer` last found, as the store holds it beside known jobs and verdicts."""

    databases: tuple[Database, ...]
    database_flows: tuple[DatabaseFlow, ...]
    scanned: tuple[ScannedTable, ...]
    dataset_ids: dict[str, str]
    """Each scanned table's id in the graph."""
    primary_keys: dict[str, tuple[str, ...]]
    foreign_keys: tuple[ForeignKey, ...]
    flows: tuple[Flow, ...]
    redundancy: Redundancy
