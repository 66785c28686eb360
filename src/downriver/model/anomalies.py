"""Anomalies: what was expected of a job or a dataset, and what was seen."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from downriver.model.names import Name
from downriver.model.reports import Problem
from downriver.model.values import Value


class AnomalyKind(StrEnum):
    """The built-in kinds. A detector from another package adds its own, so a kind is any text."""

    DURATION = "duration"
    CPU = "cpu"
    MEMORY = "memory"
    VOLUME = "volume"
    NULLS = "nulls"
    FRESHNESS = "freshness"
    FAILURE = "failure"
    SCHEMA = "schema"
    NEW_FUNCTION = "new_function"
    CALL_FREQUENCY = "call_frequency"
    PARAMETER_SHIFT = "parameter_shift"
    TYPE_USAGE = "type_usage"
    LOGIC_CHANGE = "logic_change"
    NEW_SOURCE = "new_source"
    NEW_DESTINATION = "new_destination"
    BEHAVIORAL_DEVIATION = "behavioral_deviation"


CAUSES_FIRST = (
    AnomalyKind.LOGIC_CHANGE,
    AnomalyKind.NEW_SOURCE,
    AnomalyKind.NEW_DESTINATION,
    AnomalyKind.NEW_FUNCTION,
    AnomalyKind.PARAMETER_SHIFT,
    AnomalyKind.SCHEMA,
    AnomalyKind.TYPE_USAGE,
    AnomalyKind.FAILURE,
    AnomalyKind.VOLUME,
    AnomalyKind.NULLS,
    AnomalyKind.CALL_FREQUENCY,
    AnomalyKind.FRESHNESS,
    AnomalyKind.DURATION,
    AnomalyKind.CPU,
    AnomalyKind.MEMORY,
)
"""The built-in detectors, in the order in which they run: changes before their effects."""

CHANGES_OF_CODE = frozenset(CAUSES_FIRST[: CAUSES_FIRST.index(AnomalyKind.NEW_FUNCTION) + 1])
"""Nothing upstream explains these, and they stay open until a person accepts them."""


def cause_order(kind: str) -> tuple[int, str]:
    """Sort the built-in kinds causes first, then other kinds by name, and the summary last."""
    if kind in CAUSES_FIRST:
        return CAUSES_FIRST.index(kind), kind
    return len(CAUSES_FIRST) + (kind == AnomalyKind.BEHAVIORAL_DEVIATION), kind


class Resolution(StrEnum):
    """How an episode ended. An incident takes the first of these that any part of it has."""

    ACCEPTED = "accepted"
    """A person said that it was expected."""
    CLOSED = "closed"
    """A person said that it is over."""
    SUPERSEDED = "superseded"
    """It gave way to another fault of the same job."""
    UNMEASURED = "unmeasured"
    """What showed it is no longer reported."""
    SETTLED = "settled"
    """It lasted, and is the new baseline."""
    RECOVERED = "recovered"
    """All is back to what it was."""
    WITHDRAWN = "withdrawn"
    """Later events, a setting or `forget` took its anomalies away. Only an alert ends so."""

    @property
    def words(self) -> str:
        return _RESOLUTIONS[self]


_RESOLUTIONS = {
    Resolution.ACCEPTED: "Accepted as expected",
    Resolution.CLOSED: "Closed by a person",
    Resolution.SUPERSEDED: "Replaced by another fault",
    Resolution.UNMEASURED: "No longer measured",
    Resolution.SETTLED: "Settled at a new level",
    Resolution.RECOVERED: "Recovered",
    Resolution.WITHDRAWN: "Withdrawn",
}


class Severity(StrEnum):
    """How urgent an anomaly is, mildest first."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Measurement(Value, frozen=True):
    """A value beside the band in which it was expected."""

    metric: str
    seen: float
    expected: float
    low: float
    high: float


class SimilarityPart(Value, frozen=True):
    name: str
    similarity: float
    contribution: float
    """How much of the run's distance from 1 is due to this part."""


class Finding(Value, frozen=True, omit_defaults=True):
    """What a detector found wrong. With its time and place, it becomes an `Anomaly`."""

    kind: str
    details: str
    """One sentence: what was expected, and what was seen."""
    severity: Severity
    measurement: Measurement | None = None
    dataset: str | None = None
    columns: tuple[str, ...] = ()
    """The columns concerned, where it is known that the others are not."""
    diff: str | None = None
    """For changed logic, parameters or schemas: a unified diff from the run before."""


class Anomaly(Value, frozen=True):
    """Something abnormal in one run of a job, or in one Dataset event."""

    id: str
    job: Name | None
    """None for a dataset's own anomaly. Then `dataset` says where it is."""
    job_id: str | None
    run_id: str | None
    """None for a missing run, and where there is no job."""
    time: datetime
    kind: str
    severity: Severity
    similarity: float
    """From 0 to 1: how like its history the whole run is."""
    parts: tuple[SimilarityPart, ...]
    details: str
    measurement: Measurement | None
    dataset: str | None
    columns: tuple[str, ...]
    diff: str | None
    user: str | None
    """Who ran it."""
    dataset_id: str | None = None
    """Set where there is no job."""


@dataclass(eq=False)
class StoredAnomaly:
    """An anomaly, with the episode that it is part of."""

    anomaly: Anomaly
    subject_id: str
    """The id of its job or dataset."""
    observation_id: str
    episode: str
    signature_id: str | None
    previous: datetime | None
    """When the observation before this one began."""
    began: datetime
    cleared: datetime | None
    resolution: Resolution | None = None
    accepted_ahead: bool = False
    is_missing_run: bool = False

    @property
    def kind(self) -> str:
        return self.anomaly.kind

    @property
    def is_failed_check(self) -> bool:
        return self.kind == AnomalyKind.FAILURE and self.anomaly.measurement is not None

    @property
    def is_late_run(self) -> bool:
        return self.kind == AnomalyKind.FRESHNESS and not self.is_missing_run


class Point(NamedTuple):
    """One value in the history of a metric."""

    time: datetime
    value: float
    timestamp: str
    """The time as its file writes it."""


class ReplayedSeries(Value, frozen=True):
    file: str
    points: int
    judged: int
    """The points that came after the baseline's warm-up."""
    alerts: tuple[str, ...]
    """When a person would have been alerted."""
    reasons: tuple[str, ...]
    """For each alert, what was seen and what was expected."""
    flagged: tuple[str, ...]
    """Every abnormal point."""


class Backtest(Value, frozen=True):
    series: tuple[ReplayedSeries, ...]
    rejected: tuple[Problem, ...]
