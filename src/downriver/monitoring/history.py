"""A history of runs, of bounded size, that takes one run at a time."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from statistics import median
from typing import Any

import msgspec

from downriver.model.facets import Scalar
from downriver.model.profiles import MetricSummary, ParameterSummary, RunBehaviour, ValueCount
from downriver.model.runs import Numbers, ParameterTotals, RunState, Totals
from downriver.monitoring.behaviour import LONGEST_VALUE

# MERGED profiles.history

RECENT_VALUES = 200
MAX_NAMES = 2_000
MAX_PLACES = 200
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
        forget_oldest(self.metrics, MAX_PLACES)

    def add_code(self, run: RunBehaviour) -> None:
        tally(self.functions, run.functions or {}, run.executions)
        tally(self.types, run.types, run.executions)
        for place, values in run.parameters.items():
            self.parameters[place] = history = (
                self.parameters.pop(place, None) or ParameterHistory()
            )
            for value in values:
                history.add(value)
        forget_oldest(self.parameters, MAX_PLACES)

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
    if len(metrics) <= MAX_PLACES:
        return metrics.items()
    return sorted(metrics.items(), key=lambda item: ":" in item[0])[:MAX_PLACES]


def tally(totals: dict[str, int], counts: Mapping[str, int], times: int) -> None:
    for name, count in counts.items():
        totals[name] = min(totals.pop(name, 0) + count * times, 2**62)
    forget_oldest(totals, MAX_NAMES)


def forget_oldest(entries: dict[Any, Any], most: int) -> None:
    while len(entries) > most:
        del entries[next(iter(entries))]


def _most_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


# MERGED profiles.totals
# A history's sums, as a checkpoint keeps them.


def totals_of(history: History) -> Totals:
    return Totals(
        executions=history.runs,
        failures=history.failures,
        functions=list(history.functions.items()),
        types=list(history.types.items()),
        metrics=[(n, Numbers(m.count, m.total, m.min, m.max)) for n, m in history.metrics.items()],
        parameters=[_parameter_totals(*item) for item in history.parameters.items()],
    )


def _parameter_totals(place: str, seen: ParameterHistory) -> ParameterTotals:
    # A value that was cut short may end in a part of a secret, which `forget` could not tell.
    values = [item for item in seen.values.items() if len(str(item[0])) < LONGEST_VALUE]
    if seen.min is None or seen.max is None:
        return ParameterTotals(place, seen.count, values, None)
    numbers = Numbers(seen.numbers, seen.total, seen.min, seen.max)
    return ParameterTotals(place, seen.count, values, numbers)


def add_totals(history: History, totals: Totals) -> None:
    history.runs += totals.executions
    history.failures += totals.failures
    tally(history.functions, dict(totals.functions), 1)
    tally(history.types, dict(totals.types), 1)
    for name, more in totals.metrics:
        fresh = MetricHistory(more.min, more.max, recent=[more.total / more.count])
        metric = history.metrics.setdefault(name, fresh)
        metric.min, metric.max = min(metric.min, more.min), max(metric.max, more.max)
        metric.count += more.count
        metric.total += more.total
    for parameter in totals.parameters:
        _add_parameter(
            history.parameters.setdefault(parameter.place, ParameterHistory()), parameter
        )
    forget_oldest(history.metrics, MAX_PLACES)
    forget_oldest(history.parameters, MAX_PLACES)


def _add_parameter(seen: ParameterHistory, totals: ParameterTotals) -> None:
    seen.count += totals.count
    for value, count in totals.values:
        seen.values[value] = seen.values.pop(value, 0) + count
    forget_oldest(seen.values, VALUES_PER_PLACE)
    if more := totals.numbers:
        seen.min = more.min if seen.min is None else min(seen.min, more.min)
        seen.max = more.max if seen.max is None else max(seen.max, more.max)
        seen.numbers += more.count
        seen.total += more.total
