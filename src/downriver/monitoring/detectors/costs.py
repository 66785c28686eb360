"""Detectors of what a run costs, allowing for the size of its input: time, memory and calls."""

import math

from msgspec import Struct
from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list, format_metric, format_range
from downriver.model.profiles import CPU, DURATION, MEMORY
from downriver.monitoring.baseline.band import Baseline, Reading, Score
from downriver.monitoring.baseline.tolerance import Tolerance
from downriver.monitoring.detectors.known_values import NEW_VALUE_DISTANCE, Envelope
from downriver.monitoring.detectors.metrics import MetricDetector, band_of, format_expected
from downriver.monitoring.history import MAX_NAMES, forget_oldest
from downriver.plugins.detectors import LEARNING, Observation, Result

INPUT_SIZES = ("rows_read", "bytes_read")
# Sorts and joins cost a little more than in proportion to their input.
MAX_EXPONENT = 1.1
NOTABLE_GROWTH = 1.25
GROSS_COST = 5
FORGETTING = 0.97
MIN_WEIGHT = 4.5
MIN_SPREAD = 0.1
MIN_FIT = 0.6
SIZES = (*INPUT_SIZES, "rows_written")
MIN_CALLS = 4
RATIO = 2.0
# A function that a job calls on some nights only may be missing from a week of them by chance.
RUNS_TO_MISS = 13


class Scaling(Struct, array_like=True):
    """A least-squares line through recent (size, cost) pairs, kept as decaying sums."""

    weight: float = 0.0
    size: float = 0.0
    cost: float = 0.0
    size_squared: float = 0.0
    product: float = 0.0
    cost_squared: float = 0.0

    def learn(self, size: float, cost: float) -> None:
        self.weight = self.weight * FORGETTING + 1
        self.size = self.size * FORGETTING + size
        self.cost = self.cost * FORGETTING + cost
        self.size_squared = self.size_squared * FORGETTING + size * size
        self.product = self.product * FORGETTING + size * cost
        self.cost_squared = self.cost_squared * FORGETTING + cost * cost

    def growth(self, size: float) -> float:
        """Divide a size by the usual one."""
        return size * self.weight / self.size if self.size else 1.0

    def predict(self, size: float) -> float | None:
        """Predict a cost, if sizes have varied and the cost has risen with them."""
        if self.weight < MIN_WEIGHT:
            return None
        mean_size, mean_cost = self.size / self.weight, self.cost / self.weight
        of_size = self.size_squared / self.weight - mean_size * mean_size
        of_cost = self.cost_squared / self.weight - mean_cost * mean_cost
        together = self.product / self.weight - mean_size * mean_cost
        if of_size <= MIN_SPREAD**2 * mean_size * mean_size or together <= 0:
            return None
        if together * together < MIN_FIT * of_size * of_cost:
            return None
        slope = together / of_size
        # A line that misses the origin would make any cost look large for a tiny input.
        fixed = max(mean_cost - slope * mean_size, 0.1 * mean_cost)
        return fixed + (mean_cost - fixed) * size / mean_size


class Costs(Struct, array_like=True):
    baselines: dict[str, Baseline] = {}
    """Of the cost itself, and of its ratio to what each kind of size predicts."""
    scalings: dict[str, Scaling] = {}


class Cost(MetricDetector):
    """A cost well above its baseline.

    Where the cost has followed the size of the input, its ratio to what that size predicts is
    scored instead. Otherwise a larger input than usual raises the band in proportion.
    """

    metric: str
    wording: str
    new_state = Costs

    def detect(self, run: Observation, state: Costs) -> Result | None:
        metrics = run.behaviour.metrics
        if self.metric not in metrics or not run.completed or run.is_backfill:
            return None
        tolerance = self.tolerance(run, self.metric)
        score = self._measure(run, state, self.metric, metrics[self.metric], tolerance)
        if size_name := next(filter(metrics.get, INPUT_SIZES), None):
            score = self._for_its_size(run, state, size_name, score)
        return self.report({self.metric: score} if score else {}, tolerance)

    def describe(self, abnormal: dict[str, Score]) -> Finding:
        score = abnormal[self.metric]
        seen = self.wording.format(format_metric(self.metric, score.value))
        is_gross = score.value > GROSS_COST * score.expected
        severity = Severity.MEDIUM if is_gross or self.metric == DURATION else Severity.LOW
        details = f"{seen}, where {format_expected(self.metric, score)}."
        return Finding(self.kind, details, severity, band_of(self.metric, score))

    def _measure(
        self, run: Observation, state: Costs, name: str, value: float, tolerance: Tolerance
    ) -> Score | None:
        baseline = state.baselines.get(name) or state.baselines.setdefault(name, Baseline())
        point = Reading.of(run.began, value, tolerance)
        score = self.score(baseline, point)
        baseline.learn(point, score, accepted=self.is_accepted(run, score))
        return score

    def _for_its_size(
        self, run: Observation, state: Costs, size_name: str, score: Score | None
    ) -> Score | None:
        value, size = run.behaviour.metrics[self.metric], run.behaviour.metrics[size_name]
        scaling = state.scalings.setdefault(size_name, Scaling())
        growth, relative = scaling.growth(size), None
        if predicted := scaling.predict(size):
            tolerance = self.tolerance(run, self.metric)
            tolerance = replace(tolerance, min_change=tolerance.min_change / predicted)
            relative = self._measure(run, state, size_name, value / predicted, tolerance)
        unit = " rows" if "rows" in size_name else ""
        season = f"for {format_metric(size_name, size)}{unit} read"
        if relative and predicted:
            score = _scaled(relative, predicted, value, season)
        elif score and growth > NOTABLE_GROWTH and score.deviation > 0:
            score = _scaled(score, growth**MAX_EXPONENT, value, season)
        if not (score and score.abnormal) or self.kind in run.accepted:
            scaling.learn(size, value)
        return score


class Duration(Cost):
    """A run that takes far longer than usual."""

    kind, metric, wording = AnomalyKind.DURATION, DURATION, "Took {}"


class CpuTime(Cost):
    """A run that uses far more CPU time than usual."""

    kind, metric, wording = AnomalyKind.CPU, CPU, "Used {} of CPU time"


class PeakMemory(Cost):
    """A run that uses far more memory than usual."""

    kind, metric, wording = AnomalyKind.MEMORY, MEMORY, "Used {} of memory"


class Calls(Struct, array_like=True):
    calls: dict[str, Envelope] = {}
    sizes: dict[str, Scaling] = {}


class CallFrequency:
    """A function called twice as often as ever, half as often, or not at all.

    The band stretches with the size of the input, since calls often come one a row.
    """

    kind = AnomalyKind.CALL_FREQUENCY
    new_state = Calls

    def detect(self, run: Observation, state: Calls) -> Result | None:
        called = run.behaviour.functions
        if called is None or not run.completed or run.is_backfill or not (called or state.calls):
            return None
        growth = _growth(run, state)
        is_learning = all(usual.is_learning for usual in state.calls.values())
        accepted = run.accepted_ahead or self.kind in run.accepted
        distance, abnormal = 0.0, []
        for name, usual in state.calls.items():
            count, far = called.get(name, 0), 0.0
            low, high = usual.low, usual.high
            if not (low <= count <= high or usual.is_learning):
                far = _distance(count, usual, growth) * run.sensitivity
                distance = max(distance, far)
            if far > 1:
                band = Measurement(f"calls:{name}", count, (low + high) / 2, low, high)
                abnormal.append((-far, name, band))
            usual.learn(count, run.time, is_outlier=far > 1 and not accepted)
        for name in [name for name in called if name not in state.calls]:
            state.calls.setdefault(name, Envelope()).learn(called[name], run.time)
        forget_oldest(state.calls, MAX_NAMES)
        if not abnormal:
            return LEARNING if is_learning else Result(distance)
        (_, name, band), *rest = sorted(abnormal)
        others = format_list([f"{other}()" for _, other, _ in rest], most=3)
        also = f"; the calls of {others} changed too" if others else ""
        expected = format_range(band.low, band.high)
        details = f"Called {name}() {band.seen:,.0f} times, where {expected} was expected{also}."
        finding = Finding(self.kind, details, Severity.MEDIUM, band)
        settled = any(usual.has_moved for usual in state.calls.values())
        return Result(distance, finding, accepted_ahead=run.accepted_ahead, settled=settled)


def _growth(run: Observation, state: Calls) -> float:
    for name in SIZES:
        if size := run.behaviour.metrics.get(name):
            sizes = state.sizes.setdefault(name, Scaling())
            growth = sizes.growth(size)
            sizes.learn(size, 0.0)
            return growth
    return 1.0


def _distance(count: int, usual: Envelope, growth: float) -> float:
    if count == 0 and usual.count >= RUNS_TO_MISS and growth > 1 / RATIO:
        return NEW_VALUE_DISTANCE
    if count > usual.high:
        edge = usual.high * max(growth, 1)
        room = max(edge * (RATIO - 1), 3 * math.sqrt(edge), MIN_CALLS)
        return max(count - edge, 0) / room
    edge = usual.low * min(growth, 1)
    room = max(edge * (1 - min(1 / RATIO, usual.low / usual.high)), 3 * math.sqrt(edge), MIN_CALLS)
    return max(edge - count, 0) / room


def _scaled(score: Score, factor: float, value: float, season: str) -> Score:
    expected, high = score.expected * factor, score.high * factor
    deviation = (value - expected) / (high - expected) if high > expected else score.deviation
    abnormal = score.abnormal and value > high
    scaled = replace(score, value=value, expected=expected, low=score.low * factor, high=high)
    scaled.deviation, scaled.season = deviation, season
    scaled.abnormal, scaled.alerts = abnormal, score.alerts and abnormal
    return scaled
