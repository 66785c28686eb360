from collections.abc import Collection

from msgspec.structs import replace

from downriver.anomalies.detector import Evidence, Opinion, Standing
from downriver.anomalies.measuring import Reading, opinion_on, read_metrics, tolerance_of
from downriver.model.findings import AnomalyKind, Finding, Measurement, Severity
from downriver.model.wording import listed, spell_metric
from downriver.profiles.baseline.baseline import LEARNING_POINTS
from downriver.profiles.baseline.verdicts import COLLAPSED_SHARE
from downriver.profiles.norms import Norms

# The first that a run reports is judged: the others would only say the same again.
AMOUNTS = ("rows_written", "bytes_written", "rows_read", "bytes_read")
OF_ONE_OUTPUT = "rows_written:"
BYTES = "bytes_written"
GROSS = 2
BACKFILLS = "backfills"


class Volume:
    """Far more or far less data than usual, or no word of how much from a job that always said."""

    kind = AnomalyKind.VOLUME

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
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

    def _amounts(self, run: Evidence, norms: Norms, names: list[str]) -> Opinion:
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

    def _backfill(self, run: Evidence, norms: Norms, amount: str) -> Opinion | None:
        """It has another day's size, so only next to nothing is a fault. A full rerun ends it."""
        baseline, value = norms.baselines.get(amount), run.behaviour.metrics[amount]
        floor = baseline.floor if baseline else None
        if floor is None or not floor.is_warm or norms.backfills_may_be_empty:
            return None
        subjects = (BACKFILLS, f"{BACKFILLS}:{run.behaviour.nominal_time}")
        if not tolerance_of(run, amount).is_collapse(floor.lowest, value / COLLAPSED_SHARE):
            return Opinion(subjects=dict.fromkeys(subjects, Standing.NORMAL))
        norms.backfills_may_be_empty = self.kind in run.expected
        least = spell_metric(amount, floor.lowest)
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


def _newly_unreported(norms: Norms, names: list[str], metrics: Collection[str]) -> list[str]:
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
        datasets = listed([name.removeprefix(OF_ONE_OUTPUT) for name in lost], most=3)
        what = f"its rows written to {'' if outputs else 'all but one of '}{datasets}"
    return f"Has stopped reporting {what}, so a loss would not show."


def _did(metric: str, value: float) -> str:
    """Such as "Wrote 5 rows to core.loans"."""
    amount, _, dataset = metric.partition(":")
    verb = "Wrote" if amount.endswith("written") else "Read"
    unit = f" row{'s' * (value != 1)}" if amount.startswith("rows") else ""
    return f"{verb} {spell_metric(metric, value)}{unit}{f' to {dataset}' if dataset else ''}"
