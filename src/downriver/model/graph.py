"""The records that the lineage graph is made of, and the interface that it reads them through."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum, auto
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from downriver.model.gaps import GapGroup
from downriver.model.inference import Verdict
from downriver.model.lineage import Column, ColumnEdge, Evidence, Usage
from downriver.model.names import Name
from downriver.model.roles import Role
from downriver.model.runs import Run

# Only SQL that feeds on its own output could need resolving for ever.
MAX_RESOLUTIONS = 100

Direction = Literal["upstream", "downstream"]
Sort = Literal["dataset", "job"]
Columns = tuple[Column, ...]
decode_columns = msgspec.json.Decoder(Columns).decode


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    DROP = "drop"
    MENTION = "mention"
    """No sign that it exists, or that it does not: a description, or a drop of one shard."""


class Fact(StrEnum):
    """Something said of a job or dataset, where the latest statement wins."""

    OWNERS = "owners"
    DESCRIPTION = "description"
    TYPE = "type"
    PARENT = "parent"
    ROWS = "rows"
    COLUMN_METRICS = "column_metrics"
    ASSERTIONS = "assertions"
    SURVEY = "survey"


class Trust(IntEnum):
    """How far a schema is believed. A reader may report only the columns that it used."""

    SEEN_BY_READER = auto()
    MADE_BY_SQL = auto()
    STATED_BY_WRITER = auto()


@dataclass(slots=True)
class Sightings:
    """When, and how often, runs or declarations had something."""

    first: datetime
    last: datetime
    count: int
    ever_declared: bool


def total(sightings: Iterable[Sightings]) -> Sightings:
    seen, *others = sightings
    for other in others:
        span = min(seen.first, other.first), max(seen.last, other.last)
        seen = Sightings(*span, seen.count + other.count, seen.ever_declared or other.ever_declared)
    return seen


class ColumnLink(NamedTuple):
    """A column's part in an edge, as it is packed into the edge's record."""

    source_column: str
    target_column: str | None
    role: Role
    evidence: Evidence
    via_star: bool = False
    operations: tuple[str, ...] = ()


def column_ends(link: ColumnLink | ColumnEdge) -> tuple[str, str]:
    """Name the two columns in lower case. The second is empty where the link is indirect."""
    return link.source_column.lower(), (link.target_column or "").lower()


class EdgeRecord(NamedTuple):
    """One signature's statement of an edge between two nodes, or of a whole bundle."""

    seen: Sightings
    signature_id: str
    job_id: str | None
    has_sql: bool
    evidence: str
    columns_known: bool = False
    links: bytes = b""
    source: str = ""
    target: str = ""
    source_id: str = ""
    """The dataset as it was named, which may be one of several in the node."""
    target_id: str = ""

    @property
    def recency(self) -> tuple[datetime, str]:
        return self.seen.last, self.signature_id


class AccessRecord(NamedTuple):
    name_id: str
    dataset_id: str
    access: Access
    schema_id: str | None
    schema_is_stated: bool


class FactRecord(NamedTuple):
    time: datetime
    tiebreak: int
    owner_id: str
    fact: str
    value: Any


class SchemaRecord(NamedTuple):
    """A schema that a signature gave a node."""

    first_seen: datetime
    signature_id: str
    last_seen: datetime
    node: str
    access: str
    is_stated: bool
    schema_id: str

    @property
    def trust(self) -> Trust:
        if self.access == Access.READ:
            return Trust.SEEN_BY_READER
        return Trust.STATED_BY_WRITER if self.is_stated else Trust.MADE_BY_SQL


class WriteRecord(NamedTuple):
    run_key: str
    state: str
    last_seen: datetime
    seconds: float | None


class JobActivity(NamedTuple):
    first: datetime
    last: datetime
    last_declared: datetime | None


class JobVersion(NamedTuple):
    """One signature of a job."""

    seen: Sightings
    is_code: bool
    """It has the job's own SQL, rather than none or one statement out of a query log."""
    targets: set[str]
    """The nodes that it makes from others."""


class ReadingRecord(NamedTuple):
    """A read of a node by a signature that writes nothing."""

    seen: Sightings
    signature_id: str
    job_id: str
    node: str
    user: str | None


class Spelling(NamedTuple):
    """A name that was used for a dataset, whose identity is the normal form of that name."""

    node: str
    dataset_id: str
    identity: Name
    name: Name


BundleRecord = tuple[list[str], list[str], list[EdgeRecord]]
"""Its sources, its targets, and each signature's statement of it."""
GapRecord = tuple[Sightings, str | None, list[GapGroup]]
"""A signature's sightings, its job's id, and its gaps."""
Symlink = tuple[Spelling, Spelling, bool]
"""A source, its target, and whether the target is a catalog's table."""


@dataclass
class Projected:
    """What one signature adds to the graph. Datasets are given by their ids."""

    spellings: list[Spelling] = field(default_factory=list)
    schemas: dict[str, Columns] = field(default_factory=dict)
    accesses: list[AccessRecord] = field(default_factory=list)
    edges: list[tuple[str, str, Evidence, bool, bytes]] = field(default_factory=list)
    """The source, the target, the evidence, whether the columns are known, and the links."""
    bundles: list[tuple[str, list[str], list[str], Evidence]] = field(default_factory=list)
    gaps: list[GapGroup] = field(default_factory=list)
    sought: set[str] = field(default_factory=set)
    """Where a search path says that its tables may be."""
    used_schemas: dict[str, Columns | None] = field(default_factory=dict)
    """The schemas that its SQL was resolved with, and that it depends on."""


class GraphRecords(Protocol):
    """All that traversal and impact prediction read, from a store or from memory.

    A node is one dataset, or several that symlinks join. `None` for a collection means all.
    """

    at: datetime | None
    """The time after which edges, gaps, drops and runs are left out."""

    @property
    def has_bundles(self) -> bool: ...

    @property
    def has_gaps(self) -> bool: ...

    def nodes(self, limit: int | None = None) -> list[str]: ...

    def seen_by_then(self, nodes: Iterable[str]) -> set[str]:
        """Pick the nodes that something had touched by `at`."""

    def edges(
        self, nodes: Collection[str] | None, direction: Direction, *, inferred: bool = False
    ) -> list[EdgeRecord]:
        """Read the known edges that lead on from these nodes, or else the inferred ones."""

    def bundles(self, nodes: set[str], but: set[str]) -> dict[str, BundleRecord]:
        """Read the bundles that touch these nodes, by id, `but` for those with certain ids."""

    def gaps(self, keys: set[str] | None) -> list[GapRecord]:
        """Read the gaps under these keys, each a job's id or the leaf of a dataset's name."""

    def verdicts(self) -> dict[str, Verdict]:
        """Read what people said of inferred edges."""

    def activity(self, job_ids: Collection[str]) -> dict[str, JobActivity]: ...

    def completions(self, job_id: str, limit: int) -> list[datetime]:
        """List when the job's latest runs with lineage completed, latest first."""

    def versions(self, job_id: str) -> list[JobVersion]: ...

    def last_drops(self, nodes: Collection[str]) -> dict[str, datetime]: ...

    def is_seen_after(self, node: str, drop: datetime) -> bool:
        """Say whether the node was later written, described, or read by a run that completed."""

    def accesses_of_job(self, job_id: str) -> set[tuple[str, str]]:
        """List each node that the job ever touched, with the access."""

    def spellings(self, nodes: Iterable[str]) -> list[Spelling]: ...

    def job_names(self, job_ids: Iterable[str]) -> dict[str, Name]: ...

    def named(self, sort: Sort, leaf: str | None) -> list[tuple[str, Name]]:
        """List the names with this leaf, each after the id of its node or job."""

    def resolve_ids(self, sort: Sort, ids: Iterable[str]) -> dict[str, str]:
        """Map the ids of names, datasets or jobs to those of their nodes or jobs."""

    def facts(self, sort: Sort, ids: Iterable[str] | None, *wanted: Fact) -> list[FactRecord]:
        """Read the latest facts of these nodes or jobs, whatever `at` is, oldest first."""

    def schemas(self, schema_ids: Iterable[str]) -> dict[str, Columns]: ...

    def current_schemas(self, dataset_ids: Iterable[str]) -> dict[str, Columns]: ...

    def schema_records(self, nodes: Iterable[str]) -> list[SchemaRecord]: ...

    def input_schemas(self, signature_id: str) -> dict[str, str | None]:
        """Map each node that the signature reads to the id of its current schema."""

    def recent_writes(self, nodes: Iterable[str], limit: int) -> dict[str, list[WriteRecord]]:
        """List the last runs and declarations that wrote each node, latest first."""

    def usage(self, nodes: Collection[str]) -> Sequence[Usage]:
        """Count the reads that wrote nothing, by user or else by job, the most frequent first."""

    def readings(self, nodes: Collection[str]) -> list[ReadingRecord]:
        """List the reads of these nodes that write nothing, run or declared, once for each user."""

    def signatures(self, signature_ids: Iterable[str]) -> dict[str, bytes]:
        """Read these signatures as JSON."""

    def latest_run(self, signature_id: str) -> Run | None: ...

    def run(self, run_key: str) -> Run | None: ...
