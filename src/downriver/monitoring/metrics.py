"""What the detectors of metrics share."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Finding, Measurement
from downriver.model.errors import InputError
from downriver.model.formatting import format_metric
from downriver.model.profiles import CPU, DURATION, MEMORY, NULL_SHARE
from downriver.monitoring.baseline.baseline import Baseline
from downriver.monitoring.baseline.results import Tolerance, Verdict
from downriver.monitoring.behaviour import MAX_METRICS
from downriver.monitoring.detector import Evidence, Opinion, Standing
from downriver.monitoring.history import forget_oldest
from downriver.monitoring.job_baselines import JobBaselines

# MERGED anomalies.tolerances
# What is too small to matter, and which direction does, for each metric.

MEBIBYTE = 2**20

_TIME = Tolerance(least_change=0.5, least_ratio=0.75, rises_only=True)
_ROWS = Tolerance(is_count=True, least_ratio=0.1, empty=0)
_BYTES = Tolerance(least_change=4096, empty=0)

DEFAULT = Tolerance()
TOLERANCES = {
    DURATION: _TIME,
    CPU: _TIME,
    MEMORY: Tolerance(least_change=32 * MEBIBYTE, rises_only=True),
    "rows_written": _ROWS,
    "rows_read": _ROWS,
    "bytes_written": _BYTES,
    "bytes_read": _BYTES,
    NULL_SHARE: Tolerance(least_change=0.02, rises_only=True, empty=1),
    "calls": Tolerance(is_count=True),
}


def tolerance_for(metric: str, sensitivity: float = 1.0) -> Tolerance:
    """The tolerance of a known metric, or the default for any other."""
    tolerance = TOLERANCES.get(metric, DEFAULT)
    if sensitivity == 1:
        return tolerance
    least_ratio = tolerance.least_ratio / sensitivity
    return replace(tolerance, sensitivity=sensitivity, least_ratio=least_ratio)


def chosen_tolerance(metric: str | None, sensitivity: float) -> Tolerance:
    """Like `tolerance_for`, but of what a person typed, which may be a mistake."""
    if metric is not None and metric not in TOLERANCES:
        raise InputError(f"no metric is called {metric!r}; choose from {', '.join(TOLERANCES)}")
    if not 0.1 <= sensitivity <= 10:
        raise InputError(f"sensitivity must be from 0.1 to 10, and is {sensitivity:g}")
    return tolerance_for(metric or "", sensitivity)


# MERGED anomalies.measuring

NOTABLE = 0.2
MILD_SHARE = 0.6
# Two at this distance are no deviation yet, since time and CPU time rise together.
MAX_MILD = 0.8


class Reading(NamedTuple):
    metric: str
    value: float
    verdict: Verdict

    @property
    def measurement(self) -> Measurement:
        verdict = self.verdict
        low = max(verdict.low, 0.0)
        return Measurement(self.metric, self.value, verdict.expected, low, verdict.high)

    @property
    def standing(self) -> Standing:
        verdict = self.verdict
        if verdict.abnormal:
            return Standing.BROKEN if verdict.collapse else Standing.FAULTY
        if verdict.troubled:
            return Standing.TROUBLED
        return Standing.SETTLED if verdict.settled else Standing.NORMAL

    @property
    def seen(self) -> str:
        return format_metric(self.metric, self.value)

    @property
    def usual(self) -> str:
        """Such as "about 20 s was expected on Saturdays"."""
        amount = format_metric(self.metric, max(self.verdict.expected, 0.0))
        return f"about {amount} was expected {self.verdict.cycle or ''}".rstrip()


def tolerance_of(run: Evidence, metric: str) -> Tolerance:
    tolerance = tolerance_for(metric.partition(":")[0], run.sensitivity)
    return replace(tolerance, follows_failure=True) if run.follows_failure else tolerance


def measure(
    run: Evidence,
    norms: JobBaselines,
    kind: AnomalyKind,
    name: str,
    value: float,
    tolerance: Tolerance,
) -> Verdict | None:
    """Judge a value by the baseline of this name, and then add it to that."""
    baseline = _baseline(norms, name)
    verdict = _judge(run, baseline, value, tolerance)
    expected = kind in run.expected or _is_accepted_shift(run, verdict)
    baseline.learn(run.began, value, tolerance, verdict, expected=expected)
    return verdict


def read_metrics(
    run: Evidence, norms: JobBaselines, kind: AnomalyKind, tolerances: Mapping[str, Tolerance]
) -> list[Reading]:
    """Judge these metrics and learn from them. Gives those that there is a verdict on."""
    values = run.behaviour.metrics
    baselines = {name: _baseline(norms, name) for name in tolerances}
    verdicts = {n: _judge(run, baselines[n], values[n], tolerances[n]) for n in tolerances}
    faulty = {name: verdict for name, verdict in verdicts.items() if verdict and verdict.abnormal}
    beginning = {
        name
        for name, verdict in faulty.items()
        if verdict.alerts or (verdict.collapse and not baselines[name].collapse)
    }
    accepted = run.accepted(kind, faulty, beginning)
    for name, verdict in verdicts.items():
        if name in faulty:
            expected = name in accepted
        elif verdict and verdict.collapse:
            expected = False
        else:
            expected = kind in run.expected or _is_accepted_shift(run, verdict)
        baselines[name].learn(run.began, values[name], tolerances[name], verdict, expected=expected)
    return [Reading(name, values[name], verdict) for name, verdict in verdicts.items() if verdict]


def _baseline(norms: JobBaselines, name: str) -> Baseline:
    """The one that has gone unused the longest makes room."""
    baseline = norms.baselines.pop(name, None) or Baseline()
    norms.baselines[name] = baseline
    forget_oldest(norms.baselines, MAX_METRICS)
    return baseline


def _judge(run: Evidence, baseline: Baseline, value: float, tolerance: Tolerance) -> Verdict | None:
    verdict = baseline.judge(run.began, value, tolerance)
    if verdict and NOTABLE < abs(verdict.deviation) < MAX_MILD:
        # A shift that is too small to matter alone counts for more as one of several.
        keener = replace(tolerance, least_ratio=tolerance.least_ratio * MILD_SHARE)
        deviation = (baseline.judge(run.began, value, keener) or verdict).deviation
        verdict = replace(verdict, deviation=max(-MAX_MILD, min(deviation, MAX_MILD)))
    return verdict


def _is_accepted_shift(run: Evidence, verdict: Verdict | None) -> bool:
    """Accepting a low similarity covers its mild shifts. An anomaly needs a word of its own."""
    is_mild = verdict is not None and not verdict.abnormal
    return is_mild and AnomalyKind.BEHAVIORAL_DEVIATION in run.expected


def opinion_on(
    run: Evidence, readings: Sequence[Reading], describe: Callable[[list[Reading]], Finding]
) -> Opinion:
    """`describe` is given the abnormal readings: new ones first, and then the worst."""
    if not readings:
        return Opinion(is_learning=True, subjects={})
    distance, abnormal = 0.0, []
    for reading in readings:
        run.bands.append(reading.measurement)
        verdict = reading.verdict
        if verdict.deviation > 0 or not tolerance_of(run, reading.metric).rises_only:
            distance = max(distance, abs(verdict.deviation))
        if verdict.abnormal:
            abnormal.append(reading)
    subjects = {reading.metric: reading.standing for reading in readings}
    if not abnormal:
        return Opinion(distance, subjects=subjects)
    abnormal.sort(key=lambda reading: (not reading.verdict.alerts, -abs(reading.verdict.deviation)))
    begins = abnormal[0].verdict.alerts
    return Opinion(max(distance, 1.0), describe(abnormal), begins, subjects=subjects)
