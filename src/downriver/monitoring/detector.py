"""The contract of a detector."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple, Protocol

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, SimilarityPart
from downriver.model.facets import Scalar
from downriver.model.lineage import Column
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import RunState
from downriver.monitoring.job_baselines import JobBaselines
from downriver.monitoring.schedule import Schedule

# MERGED anomalies.detector


class Touched(NamedTuple):
    """Datasets, by id."""

    reads: list[str]
    writes: list[str]
    schemas: Mapping[str, str]
    """The id of each schema that the run states."""


class Records(Protocol):
    """What a detector may look up when it has something to explain. These cost a query."""

    def dataset_names(self, dataset_ids: Collection[str]) -> dict[str, str]: ...

    def other_names_of(self, dataset_ids: Collection[str]) -> set[str]:
        """The ids of all datasets that are one node with any of these."""

    def columns(self, schema_id: str) -> tuple[Column, ...]: ...

    def code_diff(self, earlier_run: str | None, later_run: str) -> str | None: ...

    def query_known_from(self, run: "Evidence") -> str | None:
        """Another job that had been running this run's query."""

    def is_released(self, run: "Evidence", fingerprints: Collection[str]) -> bool:
        """Whether these parts of the run's logic were accepted ahead of time."""

    def is_released_to_write(self, run: "Evidence", dataset_ids: Collection[str]) -> bool: ...

    def are_released(self, run: "Evidence", place: str, values: Collection[Scalar]) -> bool: ...


@dataclass(slots=True)
class Evidence:
    """All that is known of the run being judged."""

    key: str
    job_id: str
    signature_id: str | None
    began: datetime
    time: float
    """In seconds: when it began, or when a stream's window ended."""
    state: RunState
    behaviour: RunBehaviour
    touched: Touched
    user: str | None
    is_first: bool
    schedule: Schedule
    sensitivity: float
    expected: set[AnomalyKind]
    """The kinds that a person accepted for this run, which are to be learned as normal."""
    expected_before: Collection[AnomalyKind]
    """The same for the run before it."""
    records: Records
    is_backfill: bool = False
    is_released: bool = False
    follows_failure: bool = False
    bands: list[Measurement] = field(default_factory=list)
    """Where detectors leave each band that they judged by, for charts."""

    @property
    def completed(self) -> bool:
        return self.state is RunState.COMPLETED

    def announces(self, kind: AnomalyKind) -> bool:
        """Whether a change of this kind is accepted, or comes with logic that was."""
        return self.is_released or kind in self.expected

    def accepted(
        self, kind: AnomalyKind, faulty: Collection[str], beginning: Collection[str]
    ) -> Collection[str]:
        """Which of the run's faulty metrics or checks a person accepted.

        One that was faulty before the accepted incident began is part of another.
        """
        if kind not in self.expected:
            return ()
        return beginning if beginning or kind in self.expected_before else faulty


class Standing(Enum):
    """How a run finds one subject of a detector, such as one output or one check."""

    FAULTY = auto()
    BROKEN = auto()
    """Failed or collapsed, which no lack of evidence can end."""
    TROUBLED = auto()
    """Not faulty, but its trouble has not ended."""
    NORMAL = auto()
    SETTLED = auto()
    """Normal only by a new baseline."""


WHOLE_RUN = ""
"""The subject of a detector that has no others."""


class Opinion(NamedTuple):
    distance: float = 0.0
    """How unlike its history the run is: 0 is as ever, and 1 the edge of what is normal."""
    finding: Finding | None = None
    begins: bool = False
    """The finding is news, even if the job has a trouble of this kind already."""
    troubled: bool = False
    """An earlier trouble has not ended."""
    announced: bool = False
    """The finding was accepted ahead of time."""
    is_learning: bool = False
    settled: bool = False
    """What began a trouble has become the norm, so its end is no recovery."""
    subjects: Mapping[str, Standing] | None = None
    """In place of `troubled` and `settled`, where troubles of one kind end one by one."""
    retry_seconds: float | None = None
    """The finding stands only if no other try begins within this time."""

    @property
    def standings(self) -> Mapping[str, Standing]:
        if self.subjects is not None:
            return self.subjects
        if self.finding:
            return {WHOLE_RUN: Standing.FAULTY}
        return {WHOLE_RUN: Standing.TROUBLED if self.troubled else Standing.NORMAL}


NORMAL = Opinion()
LEARNING = Opinion(is_learning=True)


class Detector(Protocol):
    @property
    def kind(self) -> AnomalyKind: ...

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        """Judge the run by `norms`, and only then teach them. None if it lacks the measure."""


# MERGED anomalies.similarity
# One score for how like its history a run is, from its distance in each respect.
#
# Distances add up as the squares of independent deviations do, so several mild shifts count as one
# strong one. The score is exp(-RATE * that sum).
#
# >>> [score({"duration": d})[0] for d in (0, 0.5, 1, 3)]
# [1.0, 0.914, 0.698, 0.143]
# >>> score({"duration": 0.7, "memory": 0.7, "volume": 0.7})[0]
# 0.589

# One part at the edge of its band scores 0.7, so that it alone is no behavioural deviation.
RATE = 0.36
DEFAULT_THRESHOLD = 0.6
FARTHEST = 1e6


def similarity(distances: Mapping[str, float]) -> float:
    return round(math.exp(-RATE * sum(map(_weight, distances.values()))), 3)


def score(distances: Mapping[str, float]) -> tuple[float, tuple[SimilarityPart, ...]]:
    """The similarity, and the parts that make it up, the one that lowers it most first."""
    weights = {name: _weight(distance) for name, distance in distances.items()}
    total, whole = sum(weights.values()), similarity(distances)
    parts = [
        SimilarityPart(
            name,
            similarity=round(math.exp(-RATE * weight), 3),
            contribution=round((1 - whole) * weight / total, 3) if total else 0.0,
        )
        for name, weight in weights.items()
    ]
    return whole, tuple(sorted(parts, key=lambda part: part.similarity))


def _weight(distance: float) -> float:
    """Logarithmic beyond the edge, or one gross part would leave no trace of the others."""
    return distance * distance if distance <= 1 else 1 + 4 * math.log(min(distance, FARTHEST))
