"""Parts of the graph that are small enough to draw, and what has changed in it."""

from datetime import datetime
from enum import StrEnum

from downriver.model.lineage import Dataset, Job, Lineage
from downriver.model.values import Value


class GraphChangeKind(StrEnum):
    NEW_JOB = "new_job"
    NEW_EDGE = "new_edge"
    VANISHED_EDGE = "vanished_edge"
    SCHEMA = "schema"
    LOGIC = "logic"


class GraphChange(Value, frozen=True):
    kind: GraphChangeKind
    time: datetime
    """When it was first seen; for a vanished edge, when it was last seen."""
    dataset: Dataset | None = None
    """The dataset whose schema changed, or that the edge leads to."""
    source: Dataset | None = None
    job: Job | None = None
    details: str | None = None
    incident_id: str | None = None
    """For a change of logic: the incident that holds its diff."""


class GraphChanges(Value, frozen=True):
    since: datetime | None
    changes: tuple[GraphChange, ...]


class Surroundings(Value, frozen=True):
    """What a neighbourhood leaves out around one of its datasets."""

    upstream: int
    """How many of its direct sources are left out."""
    downstream: int
    pipeline: str | None
    """The pipeline that writes it."""


class Neighbourhood(Value, frozen=True):
    lineage: Lineage
    """Its `columns` are those of the trace."""
    surroundings: dict[str, Surroundings]
    changes: tuple[GraphChange, ...]
    trace_is_cut: bool
    """The traced column reaches more datasets than these."""


class Hub(Value, frozen=True):
    dataset: Dataset
    readers: int
    """How many datasets have ever been made straight from it."""


class Overview(Value, frozen=True):
    datasets: int
    jobs: int
    hubs: tuple[Hub, ...]
    notes: tuple[str, ...] = ()
    """Reasons to doubt every answer from the store."""
