from msgspec.structs import replace

from downriver.anomalies.detector import Evidence, Opinion, Standing
from downriver.anomalies.measuring import Reading, opinion_on, read_metrics, tolerance_of
from downriver.model.findings import AnomalyKind, Finding, Measurement, Severity
from downriver.model.wording import spell_metric
from downriver.profiles.baseline.baseline import LEARNING_POINTS
from downriver.profiles.baseline.verdicts import COLLAPSED_SHARE
from downriver.profiles.norms import Norms

# The first that a run reports is judged: the others would only say the same again.
AMOUNTS = ("rows_written", "bytes_written", "rows_read", "bytes_read")
OF_ONE_OUTPUT = "rows_written:"
BYTES = "bytes_written"
GROSS = 2
# One run without its counts may have lost an event.
UNREPORTED_RUNS = 2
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
        opinion = self._amounts(run, norms, amount) if amount else None
        usual = norms.usual_amount
        if usual and usual not in metrics and norms.reported_runs >= LEARNING_POINTS:
            return self._unreported(norms, usual, opinion)
        is_steady = amount == usual and not norms.unreported_runs
        norms.reported_runs = norms.reported_runs + 1 if is_steady else 1
        norms.usual_amount, norms.unreported_runs = amount, 0
        return opinion

    def _amounts(self, run: Evidence, norms: Norms, amount: str) -> Opinion:
        metrics = run.behaviour.metrics
        names = [amount, *(name for name in metrics if name.startswith(OF_ONE_OUTPUT))]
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

    def _unreported(self, norms: Norms, usual: str, opinion: Opinion | None) -> Opinion | None:
        norms.unreported_runs += 1
        if norms.unreported_runs < UNREPORTED_RUNS:
            return opinion
        norms.usual_amount = None
        if opinion and opinion.finding:
            return opinion
        details = f"Has stopped reporting its {usual.replace('_', ' ')}, so a loss would not show."
        subjects = {**(opinion.standings if opinion else {}), usual: Standing.FAULTY}
        finding = Finding(self.kind, details, Severity.MEDIUM)
        return Opinion(opinion.distance if opinion else 0.0, finding, subjects=subjects)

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


def _did(metric: str, value: float) -> str:
    """Such as "Wrote 5 rows to core.loans"."""
    amount, _, dataset = metric.partition(":")
    verb = "Wrote" if amount.endswith("written") else "Read"
    unit = f" row{'s' * (value != 1)}" if amount.startswith("rows") else ""
    return f"{verb} {spell_metric(metric, value)}{unit}{f' to {dataset}' if dataset else ''}"
