"""A history of runs, of bounded size, that takes one run at a time."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from statistics import median
from typing import Any

import msgspec

from downriver.model.facets import Scalar
from downriver.model.profiles import (
    MetricSummary,
    ParameterSummary,
    RunBehaviour,
    ValueCount,
)
from downriver.model.runs import RunState

RECENT_VALUES = 200
MOST_NAMES = 2_000
MOST_PLACES = 200
VALUES_PER_PLACE = 20


class MetricHistory(msgspec.Struct, array_like=True):
    min: float
    max: float
    count: int = 0
    total: float = 0.0
    recent: list[float] = []

    def add(self, value: float) -> None:
        self.min, self.max = min(self.min, value), max(self.max, value)
        self.count += 1
        self.total += value
        self.recent.append(value)
        del self.recent[:-RECENT_VALUES]

    def summary(self) -> MetricSummary:
        ordered = sorted(self.recent)
        below, share = divmod(0.95 * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        return MetricSummary(
            count=self.count,
            median=median(ordered),
            p95=low + share * (high - low),
            min=self.min,
            max=self.max,
            mean=self.total / self.count,
            last=self.recent[-1],
        )


class ParameterHistory(msgspec.Struct, array_like=True):
    count: int = 0
    values: dict[Scalar, int] = {}
    min: float | None = None
    max: float | None = None
    numbers: int = 0
    total: float = 0.0

    def add(self, value: Scalar) -> None:
        self.count += 1
        self.values[value] = self.values.pop(value, 0) + 1
        forget_oldest(self.values, VALUES_PER_PLACE)
        if isinstance(value, int | float) and not isinstance(value, bool):
            self.min = value if self.min is None else min(self.min, value)
            self.max = value if self.max is None else max(self.max, value)
            self.numbers += 1
            self.total += value

    def summary(self) -> ParameterSummary:
        values = tuple(ValueCount(*item) for item in reversed(self.values.items()))
        mean = self.total / self.numbers if self.numbers else None
        return ParameterSummary(self.count, values, self.min, self.max, mean)


class History(msgspec.Struct):
    runs: int = 0
    failures: int = 0
    first_run: datetime | None = None
    last_run: datetime | None = None
    functions: dict[str, int] = {}
    parameters: dict[str, ParameterHistory] = {}
    types: dict[str, int] = {}
    metrics: dict[str, MetricHistory] = {}

    def add(self, run: RunBehaviour, state: RunState, time: datetime) -> None:
        self.runs += run.executions
        self.first_run, self.last_run = self.first_run or time, time
        self.add_code(run)
        if state is not RunState.COMPLETED:
            # What a run cost before it broke says nothing of what it usually costs.
            self.failures += 1
            return
        for name, value in _most_telling(run.metrics):
            metric = self.metrics.pop(name, None) or MetricHistory(value, value)
            self.metrics[name] = metric
            metric.add(value)
        forget_oldest(self.metrics, MOST_PLACES)

    def add_code(self, run: RunBehaviour) -> None:
        tally(self.functions, run.functions or {}, run.executions)
        tally(self.types, run.types, run.executions)
        for place, values in run.parameters.items():
            self.parameters[place] = history = (
                self.parameters.pop(place, None) or ParameterHistory()
            )
            for value in values:
                history.add(value)
        forget_oldest(self.parameters, MOST_PLACES)

    def summary(self) -> dict[str, Any]:
        """The fields of a `Profile`."""
        return {
            "runs": self.runs,
            "failures": self.failures,
            "first_run": self.first_run,
            "last_run": self.last_run,
            "functions": _most_first(self.functions),
            "parameters": {p: self.parameters[p].summary() for p in sorted(self.parameters)},
            "types": _most_first(self.types),
            "metrics": {name: self.metrics[name].summary() for name in sorted(self.metrics)},
        }


def _most_telling(metrics: Mapping[str, float]) -> Iterable[tuple[str, float]]:
    """As many as a history holds. Those of the whole run come before those of one column."""
    if len(metrics) <= MOST_PLACES:
        return metrics.items()
    return sorted(metrics.items(), key=lambda item: ":" in item[0])[:MOST_PLACES]


def tally(totals: dict[str, int], counts: Mapping[str, int], times: int) -> None:
    for name, count in counts.items():
        totals[name] = min(totals.pop(name, 0) + count * times, 2**62)
    forget_oldest(totals, MOST_NAMES)


def forget_oldest(entries: dict[Any, Any], most: int) -> None:
    while len(entries) > most:
        del entries[next(iter(entries))]


def _most_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
