"""Anomalies: what was expected of a run, and what was seen."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from downriver.model.names import Name
from downriver.model.reports import Problem
from downriver.model.values import Value

# MERGED model.findings


class AnomalyKind(StrEnum):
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


CHANGES_OF_CODE = frozenset(
    {
        AnomalyKind.LOGIC_CHANGE,
        AnomalyKind.NEW_FUNCTION,
        AnomalyKind.NEW_SOURCE,
        AnomalyKind.NEW_DESTINATION,
    }
)
"""Nothing upstream explains these, and they stay open until a person accepts them."""


class Resolution(StrEnum):
    """How a trouble ended. An incident takes the first of these that any part of it has."""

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
    """Mildest first."""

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
    """A detector's verdict on one run."""

    kind: AnomalyKind
    details: str
    """One sentence: what was expected, and what was seen."""
    severity: Severity
    measurement: Measurement | None = None
    dataset: str | None = None
    columns: tuple[str, ...] = ()
    """The columns concerned, where it is known that the others are not."""
    diff: str | None = None
    """For changed logic or parameters: a unified diff from the run before."""


class Anomaly(Value, frozen=True):
    id: str
    job: Name
    job_id: str
    run_id: str | None
    """None for a run that never came."""
    time: datetime
    kind: AnomalyKind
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


# MERGED model.backtests
# The history of one metric, and what `backtest` makes of it.


class Point(NamedTuple):
    time: datetime
    value: float
    timestamp: str
    """The time as its file spells it."""


class ReplayedSeries(Value, frozen=True):
    file: str
    points: int
    judged: int
    """The points that came after the baseline had learned enough."""
    alerts: tuple[str, ...]
    """When a person would have been told."""
    reasons: tuple[str, ...]
    """For each alert, what was seen and what was expected."""
    flagged: tuple[str, ...]
    """Every point that was judged abnormal."""


class Backtest(Value, frozen=True):
    series: tuple[ReplayedSeries, ...]
    rejected: tuple[Problem, ...]
