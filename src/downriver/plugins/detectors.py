"""The protocol of a detector, which finds one kind of anomaly in jobs or datasets.

An entry point in the group `downriver.detectors` names the class. The entry point's name is the
`kind` of every finding that the detector makes.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from downriver.model.anomalies import Finding as Finding
from downriver.model.anomalies import Measurement as Measurement
from downriver.model.anomalies import Severity as Severity
from downriver.model.facets import Scalar
from downriver.model.lineage import Column
from downriver.model.profiles import Due, RunBehaviour
from downriver.model.runs import RunState
from downriver.plugins.registry import Registry

State = TypeVar("State")


class Lookups(Protocol):
    """What a detector can ask the store. Each call may cost a query, so ask only to explain."""

    def names(self, ids: Collection[str]) -> dict[str, str]:
        """Name jobs and datasets, by id."""

    def aliases(self, dataset_ids: Collection[str]) -> set[str]:
        """List the ids of all datasets that are the same as any of these."""

    def columns(self, schema_id: str) -> tuple[Column, ...]: ...

    def code_diff(self, earlier_run: str | None, later_run: str) -> str | None: ...

    def query_known_from(self, run: "Observation") -> str | None:
        """Name another job that had been running this run's query."""

    def is_released(self, run: "Observation", fingerprints: Collection[str]) -> bool:
        """Say whether these parts of the run's logic were accepted ahead."""

    def is_released_to_write(self, run: "Observation", dataset_ids: Collection[str]) -> bool: ...

    def are_released(self, run: "Observation", place: str, values: Collection[Scalar]) -> bool: ...


class Observation(Struct, kw_only=True):
    """One run of a job, one window of a stream, or one Dataset event."""

    id: str
    run_key: str
    subject_id: str
    """The id of the job or the dataset."""
    is_dataset: bool
    began: datetime
    time: float
    """In seconds since 1970: when it began, or when a stream's window ended."""
    state: RunState
    completed: bool
    behaviour: RunBehaviour
    """Its metrics, calls, parameters, types and checks."""
    reads: Sequence[str]
    writes: Sequence[str]
    schemas: Mapping[str, str]
    """By dataset id, the id of each schema that it states."""
    signature_id: str | None
    user: str | None
    is_first: bool
    follows_failure: bool
    sensitivity: float
    """At 2, half the usual deviation should be abnormal."""
    accepted: Collection[str]
    """The kinds that a person accepted for it. Learn those as normal."""
    accepted_before: Collection[str]
    """The same for the observation before it."""
    lookups: Lookups
    is_backfill: bool = False
    """It is for an earlier period, and so has another day's size and dates."""
    accepted_ahead: bool = False
    """Its logic is new, and was accepted before it ran."""
    interval: float | None = None
    """The seconds between the job's runs, if it keeps a schedule."""
    due: Due | None = None
    """When it was expected, if it is a scheduled run and no extra one."""
    is_schedule_learning: bool = False


class Standing(Enum):
    """The state of one item that a detector watches, such as one output or one check."""

    FAULTY = auto()
    BROKEN = auto()
    """Failed or collapsed. The episode stays open even if the item is no longer reported."""
    ONGOING = auto()
    """Not faulty now, but its episode has not ended."""
    NORMAL = auto()
    SETTLED = auto()
    """Normal only by a new baseline."""


class Result(Struct, frozen=True):
    """A detector's answer. A finding opens or continues an episode, and `Result()` ends it."""

    distance: float = 0.0
    """How unlike its history the observation is: 0 is as usual, and 1 the edge of normal."""
    finding: Finding | None = None
    begins: bool = False
    """The finding opens a new episode, even if one of this kind is open."""
    ongoing: bool = False
    """An open episode has not ended, though there may be no finding."""
    settled: bool = False
    """What opened the episode has become normal, so its end is no recovery."""
    is_learning: bool = False
    accepted_ahead: bool = False
    items: Mapping[str, Standing] | None = None
    """In place of `ongoing` and `settled`, where several things fail and recover one by one."""
    retry_seconds: float | None = None
    """The finding counts only if no other try begins within this time."""
    bands: Sequence[Measurement] = ()
    """The band in which each metric was expected, for charts."""


NORMAL = Result()
LEARNING = Result(is_learning=True)


class Detector(Protocol[State]):
    """Examines the observations of each job and dataset, in event time.

    The same observations must give the same results, because late events replay a history.
    """

    def new_state(self) -> State:
        """Make the empty state of one history: a dataclass or msgspec struct of bounded size."""

    def detect(self, observation: Observation, state: State, /) -> Result | None:
        """Examine an observation, then learn from it by changing `state`, which is saved.

        Return None if it lacks what the detector measures. That is no recovery.
        """


DETECTORS: Registry[Detector[Any]] = Registry("detectors")
