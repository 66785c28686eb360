"""MERGED"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list, format_metric
from downriver.model.profiles import CPU, DURATION, MEMORY, NULL_SHARE
from downriver.monitoring.baseline.baseline import LEARNING_POINTS
from downriver.monitoring.baseline.results import COLLAPSED_SHARE, Verdict
from downriver.monitoring.detector import Evidence, Opinion, Standing
from downriver.monitoring.job_baselines import JobBaselines
from downriver.monitoring.metrics import Reading, measure, opinion_on, read_metrics, tolerance_of

# MERGED anomalies.detectors.volume

# The first that a run reports is judged: the others would only say the same again.
AMOUNTS = ("rows_written", "bytes_written", "rows_read", "bytes_read")
OF_ONE_OUTPUT = "rows_written:"
BYTES = "bytes_written"
GROSS = 2
BACKFILLS = "backfills"


class Volume:
    """Far more or far less data than usual, or no word of how much from a job that always said."""

    kind = AnomalyKind.VOLUME

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        if not run.completed:
            return None
        metrics = run.behaviour.metrics
        amount = next((name for name in AMOUNTS if name in metrics), None)
        if run.is_backfill:
            return self._backfill(run, norms, amount) if amount else None
        outputs = [name for name in metrics if name.startswith(OF_ONE_OUTPUT)]
        names = [amount, *outputs] if amount else []
        opinion = self._amounts(run, norms, names) if names else None
        lost = _newly_unreported(norms, names, metrics)
        if not lost or (opinion and opinion.finding):
            return opinion
        opinion = opinion or Opinion(subjects={})
        return opinion._replace(
            finding=Finding(self.kind, _spell_unreported(lost, outputs), Severity.MEDIUM),
            subjects={**opinion.standings, **dict.fromkeys(lost, Standing.FAULTY)},
        )

    def _amounts(self, run: Evidence, norms: JobBaselines, names: list[str]) -> Opinion:
        metrics, amount = run.behaviour.metrics, names[0]
        tolerances = dict.fromkeys(names, tolerance_of(run, amount))
        if BYTES in metrics and amount != BYTES:
            tolerances[BYTES] = replace(tolerance_of(run, BYTES), collapses_only=True)
        readings = read_metrics(run, norms, self.kind, tolerances)
        # Bytes that go with the rows are no news of their own.
        readings = [
            reading._replace(verdict=replace(reading.verdict, alerts=False))
            if tolerances[reading.metric].collapses_only
            else reading
            for reading in readings
        ]
        return opinion_on(run, readings, self._describe)

    def _backfill(self, run: Evidence, norms: JobBaselines, amount: str) -> Opinion | None:
        """It has another day's size, so only next to nothing is a fault. A full rerun ends it."""
        baseline, value = norms.baselines.get(amount), run.behaviour.metrics[amount]
        floor = baseline.floor if baseline else None
        if floor is None or not floor.is_warm or norms.backfills_may_be_empty:
            return None
        subjects = (BACKFILLS, f"{BACKFILLS}:{run.behaviour.nominal_time}")
        if not tolerance_of(run, amount).is_collapse(floor.lowest, value / COLLAPSED_SHARE):
            return Opinion(subjects=dict.fromkeys(subjects, Standing.NORMAL))
        norms.backfills_may_be_empty = self.kind in run.expected
        least = format_metric(amount, floor.lowest)
        details = f"{_did(amount, value)} in a backfill, where its runs have had {least} or more."
        band = Measurement(
            amount, value, floor.lowest, floor.lowest, max(floor.level, floor.lowest)
        )
        finding = Finding(self.kind, details, Severity.HIGH, band)
        return Opinion(1.0, finding, subjects=dict.fromkeys(subjects, Standing.BROKEN))

    def _describe(self, readings: list[Reading]) -> Finding:
        worst = max(readings, key=lambda reading: (":" in reading.metric, reading.metric != BYTES))
        is_gross = not 1 / GROSS < (worst.value + 1) / (abs(worst.verdict.expected) + 1) < GROSS
        return Finding(
            self.kind,
            f"{_did(worst.metric, worst.value)}, where {worst.usual}.",
            Severity.HIGH if is_gross else Severity.MEDIUM,
            worst.measurement,
        )


def _newly_unreported(norms: JobBaselines, names: list[str], metrics: Collection[str]) -> list[str]:
    """The counts that it always gave, and has now left out twice. Once may be a lost event."""
    lost = [name for name in norms.unreported if name not in metrics]
    before = norms.reported_runs
    norms.reported_runs = {name: before.get(name, 0) + 1 for name in names}
    steady = [name for name, runs in before.items() if runs >= LEARNING_POINTS]
    # An output that gives way to another is a new destination, which is news already.
    is_moved = any(name not in before for name in names[1:])
    norms.unreported = [] if is_moved else [name for name in steady if name not in metrics]
    return lost


def _spell_unreported(lost: list[str], outputs: list[str]) -> str:
    """Of a job's only output there is no separate count, so which one is left is not known."""
    what = f"its {lost[0].replace('_', ' ')}"
    if lost[0].startswith(OF_ONE_OUTPUT):
        datasets = format_list([name.removeprefix(OF_ONE_OUTPUT) for name in lost], most=3)
        what = f"its rows written to {'' if outputs else 'all but one of '}{datasets}"
    return f"Has stopped reporting {what}, so a loss would not show."


def _did(metric: str, value: float) -> str:
    """Such as "Wrote 5 rows to core.loans"."""
    amount, _, dataset = metric.partition(":")
    verb = "Wrote" if amount.endswith("written") else "Read"
    unit = f" row{'s' * (value != 1)}" if amount.startswith("rows") else ""
    return f"{verb} {format_metric(metric, value)}{unit}{f' to {dataset}' if dataset else ''}"


# MERGED anomalies.detectors.nulls

GROSS_RISE = 0.2


class Nulls:
    """A rise in the share of a column that is null."""

    kind = AnomalyKind.NULLS

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        names = [name for name in run.behaviour.metrics if name.startswith(NULL_SHARE)]
        if not names:
            return None
        tolerances = dict.fromkeys(names, tolerance_of(run, NULL_SHARE))
        return opinion_on(run, read_metrics(run, norms, self.kind, tolerances), self._describe)

    def _describe(self, readings: list[Reading]) -> Finding:
        worst = readings[0]
        places = [reading.metric.partition(":")[2].rpartition(":") for reading in readings]
        where, columns = places[0][0], [column for *_, column in places]
        also = f"; {format_list(columns[1:])} rose too" if columns[1:] else ""
        is_gross = worst.verdict.collapse or worst.value - worst.verdict.expected >= GROSS_RISE
        return Finding(
            self.kind,
            f"{worst.seen} of {where}.{columns[0]} was null, where {worst.usual}{also}.",
            Severity.HIGH if is_gross else Severity.MEDIUM,
            worst.measurement,
            where if all(place[0] == where for place in places) else None,
            tuple(columns),
        )


# MERGED anomalies.detectors.costs
# Time and memory, allowing for the size of the input.

SIZES = ("rows_read", "bytes_read")
# Sorts and joins cost a little more than in proportion to their input.
STEEPEST = 1.1
NOTABLE_GROWTH = 1.25
COSTS_GROSS = 5


@dataclass(frozen=True)
class Cost:
    """A cost well above its baseline.

    Where the cost has followed the size of the input, its ratio to what that size predicts is
    judged instead. Otherwise a larger input than usual raises the band in proportion.
    """

    kind: AnomalyKind
    metric: str
    wording: str

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        metrics = run.behaviour.metrics
        value = metrics.get(self.metric)
        if value is None or not run.completed:
            return None
        verdict = measure(run, norms, self.kind, self.metric, value, tolerance_of(run, self.metric))
        if size := next((name for name in SIZES if metrics.get(name)), None):
            verdict = self._for_its_size(run, norms, size, verdict)
        readings = [Reading(self.metric, value, verdict)] if verdict else []
        return opinion_on(run, readings, self._describe)

    def _for_its_size(
        self, run: Evidence, norms: JobBaselines, size_name: str, verdict: Verdict | None
    ) -> Verdict | None:
        value, size = run.behaviour.metrics[self.metric], run.behaviour.metrics[size_name]
        key = f"{self.metric}/{size_name}"
        scaling = norms.scaling(key)
        growth, relative = scaling.growth(size), None
        if predicted := scaling.predict(size):
            tolerance = tolerance_of(run, self.metric)
            tolerance = replace(tolerance, least_change=tolerance.least_change / predicted)
            relative = measure(run, norms, self.kind, key, value / predicted, tolerance)
        cycle = f"for {format_metric(size_name, size)}{' rows' if 'rows' in size_name else ''} read"
        if relative and predicted:
            verdict = _scaled(relative, predicted, value, cycle)
        elif verdict and growth > NOTABLE_GROWTH and verdict.deviation > 0:
            verdict = _scaled(verdict, growth**STEEPEST, value, cycle)
        if not (verdict and verdict.abnormal) or self.kind in run.expected:
            scaling.learn(size, value)
        return verdict

    def _describe(self, readings: list[Reading]) -> Finding:
        [reading] = readings
        is_gross = reading.value > COSTS_GROSS * reading.verdict.expected
        return Finding(
            self.kind,
            f"{self.wording.format(reading.seen)}, where {reading.usual}.",
            Severity.MEDIUM if is_gross or self.kind is AnomalyKind.DURATION else Severity.LOW,
            reading.measurement,
        )


def _scaled(verdict: Verdict, factor: float, value: float, cycle: str) -> Verdict:
    expected, high = verdict.expected * factor, verdict.high * factor
    deviation = (value - expected) / (high - expected) if high > expected else verdict.deviation
    abnormal = verdict.abnormal and value > high
    return replace(
        verdict,
        expected=expected,
        low=verdict.low * factor,
        high=high,
        deviation=deviation,
        abnormal=abnormal,
        alerts=verdict.alerts and abnormal,
        cycle=cycle,
    )


WALL_TIME = Cost(AnomalyKind.DURATION, DURATION, "Took {}")
CPU_TIME = Cost(AnomalyKind.CPU, CPU, "Used {} of CPU time")
PEAK_MEMORY = Cost(AnomalyKind.MEMORY, MEMORY, "Used {} of memory")
