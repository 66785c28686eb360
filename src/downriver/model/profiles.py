"""Profiles: how a job behaves, in one run and over its history."""

from datetime import datetime

import msgspec

from downriver.model.anomalies import Measurement, SimilarityPart
from downriver.model.facets import Scalar
from downriver.model.names import Name
from downriver.model.runs import RunState
from downriver.model.times import DAY, HOUR
from downriver.model.values import Value

MIN_WEEKEND, MAX_WEEKEND = 20 * HOUR, 3 * DAY

DURATION = "duration_seconds"
CPU = "cpu_seconds"
MEMORY = "peak_memory_bytes"
ROWS, BYTES = "rows", "bytes"
"""The size of a dataset, as its own events state it."""
FAILED_CHECKS = "failed_checks"
NULL_SHARE = "null_share"
"""A metric of one thing has that after a colon, as in `null_share:core.loans:rate`."""


class RunBehaviour(msgspec.Struct, omit_defaults=True):
    """What one run did, or what one Dataset event states."""

    metrics: dict[str, float] = {}
    functions: dict[str, int] | None = None
    """None where the run showed no code, which is not the same as calling nothing."""
    parameters: dict[str, list[Scalar]] = {}
    types: dict[str, int] = {}
    error: str | None = None
    will_be_retried: bool = False
    """It failed, but its scheduler has more tries for it."""
    try_number: int = 0
    fingerprint: str | None = None
    logic_parts: list[str] = []
    """In place of a fingerprint: one for each module and statement of a program."""
    statement_kind: str | None = None
    """Set where the run is one statement of several that make up its job."""
    sources: list[str] = []
    executions: int = 1
    failed_checks: list[str] | None = None
    """None where the run checked nothing."""
    passed_checks: list[int] = []
    """Their digests, since a check that did not run has not passed."""
    nominal_time: float | None = None
    """In seconds: the moment that the run is for, where its scheduler says."""
    producer: str | None = None
    """For a Dataset event: who sent it, without a version."""


class Due(msgspec.Struct, frozen=True):
    """When a scheduled run is expected, in seconds since 1970."""

    expected: float
    latest: float
    interval: float
    may_be_resting: bool
    """It is the job's first weekend, which it may well take off."""

    @property
    def overdue(self) -> float:
        """When a run that has not come is missing, even if the job rests at weekends."""
        return self.latest + (MAX_WEEKEND if self.may_be_resting else 0)

    def is_missed_by(self, time: float) -> bool:
        is_rest = self.may_be_resting and time - self.expected >= MIN_WEEKEND
        return time > self.latest and not is_rest


class MetricSummary(Value, frozen=True):
    """One metric over a history. `median` and `p95` are of recent runs, the others of all."""

    count: int
    median: float
    p95: float
    min: float
    max: float
    mean: float
    last: float


class ValueCount(Value, frozen=True):
    value: Scalar
    count: int


class ParameterSummary(Value, frozen=True):
    count: int
    values: tuple[ValueCount, ...]
    """The most recently seen values, latest first."""
    min: float | None
    max: float | None
    mean: float | None


class Profile(Value, frozen=True, kw_only=True):
    runs: int
    """Finished runs, failed ones included."""
    failures: int
    first_run: datetime | None
    last_run: datetime | None
    functions: dict[str, int]
    parameters: dict[str, ParameterSummary]
    types: dict[str, int]
    metrics: dict[str, MetricSummary]


class StepProfile(Profile, frozen=True, kw_only=True):
    name: str


class ScheduleSummary(Value, frozen=True):
    interval_seconds: float
    next_due: datetime
    """With no run begun by then, the job is late."""


class TransformationProfile(Profile, frozen=True, kw_only=True):
    job: Name
    learning: tuple[str, ...]
    """The kinds of anomaly that the job has too little history for, as yet."""
    similarity: float | None
    """That of its latest run."""
    schedule: ScheduleSummary | None
    steps: tuple[StepProfile, ...]
    """Each statement's own profile, for a job that is made of several."""


class ScoredRun(Value, frozen=True):
    """A run, or a window of a stream, beside what was expected of it."""

    run_id: str
    time: datetime
    state: RunState
    step: str | None
    metrics: dict[str, float]
    bands: tuple[Measurement, ...]
    """For the metrics that had a baseline by then."""
    similarity: float | None
    parts: tuple[SimilarityPart, ...]
    anomalies: tuple[str, ...]


class RunHistory(Value, frozen=True):
    runs: tuple[ScoredRun, ...]


class Difference(Value, frozen=True):
    name: str
    before: float | None
    after: float | None


class ParameterDifference(Value, frozen=True):
    name: str
    before: tuple[Scalar, ...]
    after: tuple[Scalar, ...]


class Comparison(Value, frozen=True):
    """Two runs or periods. Metrics are medians; calls and uses are per run, where they differ."""

    job: Name
    before: Profile
    after: Profile
    metrics: tuple[Difference, ...]
    functions: tuple[Difference, ...]
    types: tuple[Difference, ...]
    parameters: tuple[ParameterDifference, ...]
    diff: str | None
    """Between the code of each one's last run."""


class Cost(Value, frozen=True):
    job: Name
    job_id: str
    step: str | None
    """One of the job's statements, or of its timed functions."""
    seconds: float
    """The median of recent runs."""
    runs_per_day: float | None
    growth: float | None
    """The latest third of recent runs over the earliest third, where they clearly differ."""


class Leg(Value, frozen=True):
    job: Name
    job_id: str
    dataset: str
    dataset_id: str
    seconds: float


class Bottlenecks(Value, frozen=True):
    critical_path: tuple[Leg, ...]
    """The chain of jobs that takes longest, which no more machines can shorten."""
    costliest: tuple[Cost, ...]
    fastest_growing: tuple[Cost, ...]
