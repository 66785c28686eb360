"""Running totals of what runs did, of bounded size. Profiles and checkpoints are made of them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from statistics import median
from typing import Any

import msgspec

from downriver.model.facets import Scalar
from downriver.model.profiles import MetricSummary, ParameterSummary, RunBehaviour, ValueCount
from downriver.model.runs import Numbers, ParameterTotals, RunState, Totals
from downriver.monitoring.behaviour import MAX_VALUE_LENGTH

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
        if value < self.min:
            self.min = value
        elif value > self.max:
            self.max = value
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
    numbers: Numbers | None = None

    def add(self, count: int, values: Iterable[tuple[Scalar, int]], more: Numbers | None) -> None:
        self.count += count
        for value, times in values:
            self.values[value] = self.values.pop(value, 0) + times
        forget_oldest(self.values, VALUES_PER_PLACE)
        if more and (old := self.numbers):
            low, high = min(old.min, more.min), max(old.max, more.max)
            more = Numbers(old.count + more.count, old.total + more.total, low, high)
        self.numbers = more or self.numbers

    def summary(self) -> ParameterSummary:
        values = tuple(ValueCount(*item) for item in reversed(self.values.items()))
        if not (seen := self.numbers):
            return ParameterSummary(self.count, values, None, None, None)
        mean = seen.total / seen.count
        return ParameterSummary(self.count, values, float(seen.min), float(seen.max), mean)

    def totals(self, place: str) -> ParameterTotals:
        # A value that was cut short may end in a part of a secret, which `forget` could not find.
        values = [item for item in self.values.items() if len(str(item[0])) < MAX_VALUE_LENGTH]
        return ParameterTotals(place, self.count, values, self.numbers)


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
        for name, value in _main_metrics(run.metrics):
            metric = self.metrics.pop(name, None) or MetricHistory(value, value)
            self.metrics[name] = metric
            metric.add(value)
        forget_oldest(self.metrics, MAX_PLACES)

    def add_code(self, run: RunBehaviour) -> None:
        if run.functions:
            _tally(self.functions, run.functions.items(), run.executions)
        if run.types:
            _tally(self.types, run.types.items(), run.executions)
        for place, values in run.parameters.items():
            seen = self.parameters.pop(place, None) or ParameterHistory()
            self.parameters[place] = seen
            for value in values:
                if isinstance(value, int | float) and not isinstance(value, bool):
                    seen.add(1, [(value, 1)], Numbers(1, float(value), value, value))
                else:
                    seen.add(1, [(value, 1)], None)
        forget_oldest(self.parameters, MAX_PLACES)

    def summary(self) -> dict[str, Any]:
        """Give the fields of a `Profile`."""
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

    def totals(self) -> Totals:
        """Give the sums that a checkpoint keeps."""
        return Totals(
            executions=self.runs,
            failures=self.failures,
            functions=list(self.functions.items()),
            types=list(self.types.items()),
            metrics=[(n, Numbers(m.count, m.total, m.min, m.max)) for n, m in self.metrics.items()],
            parameters=[seen.totals(place) for place, seen in self.parameters.items()],
        )

    def add_totals(self, totals: Totals) -> None:
        self.runs += totals.executions
        self.failures += totals.failures
        _tally(self.functions, totals.functions, 1)
        _tally(self.types, totals.types, 1)
        for name, more in totals.metrics:
            fresh = MetricHistory(more.min, more.max, recent=[more.total / more.count])
            metric = self.metrics.setdefault(name, fresh)
            metric.min, metric.max = min(metric.min, more.min), max(metric.max, more.max)
            metric.count += more.count
            metric.total += more.total
        for each in totals.parameters:
            seen = self.parameters.setdefault(each.place, ParameterHistory())
            seen.add(each.count, each.values, each.numbers)
        forget_oldest(self.metrics, MAX_PLACES)
        forget_oldest(self.parameters, MAX_PLACES)


def forget_oldest(entries: dict[Any, Any], limit: int) -> None:
    while len(entries) > limit:
        del entries[next(iter(entries))]


def _main_metrics(metrics: Mapping[str, float]) -> Iterable[tuple[str, float]]:
    """Pick as many as a history holds. Those of the whole run come before those of one column."""
    if len(metrics) <= MAX_PLACES:
        return metrics.items()
    return sorted(metrics.items(), key=lambda item: ":" in item[0])[:MAX_PLACES]


def _tally(totals: dict[str, int], counts: Iterable[tuple[str, int]], times: int) -> None:
    for name, count in counts:
        totals[name] = min(totals.pop(name, 0) + count * times, 2**62)
    forget_oldest(totals, MAX_NAMES)


def _most_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
