"""Detectors of the amount of data and of nulls, and what all detectors of metrics share.

Each metric has a `Baseline`: exponential smoothing with trend and seasons, after Holt and Winters.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list, format_metric
from downriver.model.profiles import BYTES, NULL_SHARE, ROWS
from downriver.monitoring.baseline.band import WARM_UP_POINTS, Baseline, Reading, Score
from downriver.monitoring.baseline.tolerance import COLLAPSED_SHARE, Tolerance, tolerance_for
from downriver.monitoring.behaviour import MAX_METRICS
from downriver.monitoring.history import forget_oldest
from downriver.plugins.detectors import Observation, Result, Standing

NOTABLE = 0.2
MILD_SHARE = 0.6
# Two at this distance are no deviation yet, since time and CPU time rise together.
MAX_MILD = 0.8
# Only the first that is stated has a band: the others would say the same again.
JOB_AMOUNTS = ("rows_written", "bytes_written", "rows_read", "bytes_read")
DATASET_AMOUNTS = (ROWS, BYTES)
OF_ONE_OUTPUT = "rows_written:"
BACKFILLS = "backfills"
GROSS_VOLUME = 2
GROSS_RISE = 0.2
DEVIATION = AnomalyKind.BEHAVIORAL_DEVIATION


class Metrics(Struct, array_like=True):
    baselines: dict[str, Baseline] = {}
    reported_runs: dict[str, int] = {}
    """For each count of a job's volume: how many runs in a row have given it."""
    unreported: list[str] = []
    """Those that it always gave, until its latest run."""
    backfills_may_be_empty: bool = False


class MetricDetector:
    """The base of the detectors that compare metrics with their baselines."""

    kind: AnomalyKind
    new_state: type = Metrics

    def describe(self, abnormal: dict[str, Score]) -> Finding:
        """Say what is wrong, given the abnormal metrics: new ones first, and then the worst."""
        raise NotImplementedError

    def tolerance(self, run: Observation, metric: str) -> Tolerance:
        return tolerance_for(metric, run.sensitivity, follows_failure=run.follows_failure)

    def score(self, baseline: Baseline, point: Reading) -> Score | None:
        """Score a point. A shift too small to matter alone counts for more among several."""
        score = baseline.score(point)
        if score and NOTABLE < abs(score.deviation) < MAX_MILD:
            keener = replace(point.tolerance, min_ratio=point.tolerance.min_ratio * MILD_SHARE)
            deviation = (baseline.score(replace(point, tolerance=keener)) or score).deviation
            score.deviation = max(-MAX_MILD, min(deviation, MAX_MILD))
        return score

    def is_accepted(self, run: Observation, score: Score | None) -> bool:
        """Say whether to learn a point as normal. Accepting a low similarity covers mild shifts."""
        is_mild = score is not None and not score.abnormal
        return self.kind in run.accepted or (is_mild and DEVIATION in run.accepted)

    def measure(
        self, run: Observation, state: Metrics, tolerances: Mapping[str, Tolerance]
    ) -> dict[str, Score]:
        """Score these metrics and learn from them. Those that are in their warm-up give none."""
        values, baselines = run.behaviour.metrics, state.baselines
        points, scores, faulty, beginning = {}, {}, set(), set()
        for name, tolerance in tolerances.items():
            point = points[name] = Reading.of(run.began, values[name], tolerance)
            baselines[name] = baseline = baselines.pop(name, None) or Baseline()
            if score := self.score(baseline, point):
                scores[name] = score
                if score.abnormal:
                    faulty.add(name)
                    if score.alerts or (score.collapse and not baseline.collapse):
                        beginning.add(name)
        excused = accepted_among(run, self.kind, faulty, beginning)
        for name, point in points.items():
            score = scores.get(name)
            is_fault = score and (score.abnormal or score.collapse)
            accepted = name in excused if is_fault else self.is_accepted(run, score)
            baselines[name].learn(point, score, accepted=accepted)
        forget_oldest(baselines, MAX_METRICS)
        return scores

    def report(self, scores: Mapping[str, Score], tolerance: Tolerance) -> Result:
        if not scores:
            return Result(is_learning=True, items={})
        distance, items, bands, abnormal = 0.0, {}, [], []
        for name, score in scores.items():
            items[name] = _standing(score)
            bands.append(band_of(name, score))
            if score.deviation > 0 or not tolerance.rises_only:
                distance = max(distance, abs(score.deviation))
            if score.abnormal:
                abnormal.append(name)
        if not abnormal:
            return Result(distance, items=items, bands=bands)
        abnormal.sort(key=lambda name: (not scores[name].alerts, -abs(scores[name].deviation)))
        finding = self.describe({name: scores[name] for name in abnormal})
        begins = scores[abnormal[0]].alerts
        return Result(max(distance, 1.0), finding, begins, items=items, bands=bands)


class Volume(MetricDetector):
    """Far more or far less data than usual, or no count from a job that always gave one."""

    kind = AnomalyKind.VOLUME

    def detect(self, run: Observation, state: Metrics) -> Result | None:
        if not run.completed:
            return None
        metrics = run.behaviour.metrics
        amounts = DATASET_AMOUNTS if run.is_dataset else JOB_AMOUNTS
        amount = next(filter(metrics.__contains__, amounts), None)
        if run.is_backfill:
            return self._backfill(run, state, amount) if amount else None
        outputs = [name for name in metrics if name.startswith(OF_ONE_OUTPUT)]
        names = [amount, *outputs] if amount else []
        result = self._amounts(run, state, names, amounts[1]) if names else None
        # Each event of a dataset may state another part of what is known about it.
        lost = [] if run.is_dataset else _newly_unreported(state, names, metrics)
        if not lost or (result and result.finding):
            return result
        result = result or Result()
        finding = Finding(self.kind, _format_unreported(lost, outputs), Severity.MEDIUM)
        items = {**(result.items or {}), **dict.fromkeys(lost, Standing.FAULTY)}
        return replace(result, finding=finding, items=items)

    def describe(self, abnormal: dict[str, Score]) -> Finding:
        name = max(abnormal, key=lambda name: (":" in name, not name.startswith(BYTES)))
        worst = abnormal[name]
        ratio = (worst.value + 1) / (abs(worst.expected) + 1)
        severity = Severity.MEDIUM if 1 / GROSS_VOLUME < ratio < GROSS_VOLUME else Severity.HIGH
        details = f"{_format_amount(name, worst.value)}, where {format_expected(name, worst)}."
        return Finding(self.kind, details, severity, band_of(name, worst))

    def _amounts(self, run: Observation, state: Metrics, names: list[str], size: str) -> Result:
        tolerance = self.tolerance(run, names[0])
        tolerances = dict.fromkeys(names, tolerance)
        if size in run.behaviour.metrics and size not in names:
            tolerances[size] = replace(self.tolerance(run, size), collapses_only=True)
        scores = self.measure(run, state, tolerances)
        if size in scores and size not in names:
            # Bytes that fall with the rows open no episode of their own.
            scores[size].alerts = False
        return self.report(scores, tolerance)

    def _backfill(self, run: Observation, state: Metrics, amount: str) -> Result | None:
        """Report a backfill that is next to empty. Any other size may be right for its day."""
        baseline, value = state.baselines.get(amount), run.behaviour.metrics[amount]
        seen = baseline.collapses if baseline else None
        if seen is None or not seen.is_warm or state.backfills_may_be_empty:
            return None
        items = (BACKFILLS, f"{BACKFILLS}:{run.behaviour.nominal_time}")
        if not self.tolerance(run, amount).is_collapse(seen.lowest, value / COLLAPSED_SHARE):
            return Result(items=dict.fromkeys(items, Standing.NORMAL))
        state.backfills_may_be_empty = self.kind in run.accepted
        least = format_metric(amount, seen.lowest)
        did = _format_amount(amount, value)
        details = f"{did} in a backfill, where its runs have had {least} or more."
        band = Measurement(amount, value, seen.lowest, seen.lowest, max(seen.level, seen.lowest))
        finding = Finding(self.kind, details, Severity.HIGH, band)
        return Result(1.0, finding, items=dict.fromkeys(items, Standing.BROKEN))


class Nulls(MetricDetector):
    """A rise in the share of a column that is null."""

    kind = AnomalyKind.NULLS

    def detect(self, run: Observation, state: Metrics) -> Result | None:
        names = [name for name in run.behaviour.metrics if name.startswith(NULL_SHARE)]
        if not names:
            return None
        tolerance = self.tolerance(run, NULL_SHARE)
        return self.report(self.measure(run, state, dict.fromkeys(names, tolerance)), tolerance)

    def describe(self, abnormal: dict[str, Score]) -> Finding:
        name, worst = next(iter(abnormal.items()))
        places = [metric.partition(":")[2].rpartition(":") for metric in abnormal]
        where, columns = places[0][0], [column for *_, column in places]
        seen, usual = format_metric(name, worst.value), format_expected(name, worst)
        also = f"; {format_list(columns[1:])} rose too" if columns[1:] else ""
        is_gross = worst.collapse or worst.value - worst.expected >= GROSS_RISE
        return Finding(
            self.kind,
            f"{seen} of {where}.{columns[0]} was null, where {usual}{also}.",
            Severity.HIGH if is_gross else Severity.MEDIUM,
            band_of(name, worst),
            where if all(place[0] == where for place in places) else None,
            tuple(columns),
        )


def accepted_among(
    run: Observation, kind: str, faulty: Collection[str], beginning: Collection[str]
) -> Collection[str]:
    """Pick the faulty metrics or checks that a person accepted.

    One that was faulty before the accepted incident began is part of another.
    """
    if kind not in run.accepted:
        return ()
    return beginning if beginning or kind in run.accepted_before else faulty


def band_of(metric: str, score: Score) -> Measurement:
    return Measurement(metric, score.value, score.expected, max(score.low, 0.0), score.high)


def format_expected(metric: str, score: Score) -> str:
    """Give a clause such as "about 20 s was expected on Saturdays"."""
    amount = format_metric(metric, max(score.expected, 0.0))
    return f"about {amount} was expected {score.season or ''}".rstrip()


def _standing(score: Score) -> Standing:
    if score.abnormal:
        return Standing.BROKEN if score.collapse else Standing.FAULTY
    if score.ongoing:
        return Standing.ONGOING
    return Standing.SETTLED if score.settled else Standing.NORMAL


def _newly_unreported(state: Metrics, names: list[str], metrics: Collection[str]) -> list[str]:
    """List the counts that a job always gave, and has left out twice. Once may be a lost event."""
    lost = [name for name in state.unreported if name not in metrics]
    before = state.reported_runs
    state.reported_runs = {name: before.get(name, 0) + 1 for name in names}
    gone = [name for name in before if name not in metrics and before[name] >= WARM_UP_POINTS]
    # An output that gives way to another is a new destination, which is reported already.
    state.unreported = gone if gone and all(name in before for name in names[1:]) else []
    return lost


def _format_unreported(lost: list[str], outputs: list[str]) -> str:
    # A job's only output has no count of its own, so which one is left is not known.
    what = f"its {lost[0].replace('_', ' ')}"
    if lost[0].startswith(OF_ONE_OUTPUT):
        datasets = format_list([name.removeprefix(OF_ONE_OUTPUT) for name in lost], most=3)
        what = f"its rows written to {'' if outputs else 'all but one of '}{datasets}"
    return f"Has stopped reporting {what}, so a loss would not show."


def _format_amount(metric: str, value: float) -> str:
    """Give a clause such as "Wrote 5 rows to core.loans"."""
    amount, _, dataset = metric.partition(":")
    verb = {"written": "Wrote", "read": "Read", "": "Had"}[amount.partition("_")[2]]
    unit = f" row{'s' * (value != 1)}" if amount.startswith("rows") else ""
    return f"{verb} {format_metric(metric, value)}{unit}{f' to {dataset}' if dataset else ''}"
