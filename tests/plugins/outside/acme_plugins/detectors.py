"""A detector of a feed that has frozen: it has exactly the same number of rows again and again."""

from dataclasses import dataclass

from downriver.model.anomalies import Finding, Severity
from downriver.plugins.detectors import Observation, Result


@dataclass
class Repeats:
    rows: float | None = None
    times: int = 0


class FrozenRows:
    """The same count of rows, `times` times in a row."""

    @dataclass
    class Settings:
        times: int = 5

    def __init__(self, settings: Settings) -> None:
        self._times = settings.times

    def new_state(self) -> Repeats:
        return Repeats()

    def detect(self, observation: Observation, state: Repeats) -> Result | None:
        rows = observation.behaviour.metrics.get(
            "rows" if observation.is_dataset else "rows_written"
        )
        if rows is None:
            return None
        state.rows, state.times = rows, state.times + 1 if rows == state.rows else 1
        if state.times != self._times:
            return Result(ongoing=state.times > self._times)
        details = f"Had exactly {rows:,.0f} rows {state.times} times in a row."
        return Result(1.0, Finding("frozen_rows", details, Severity.MEDIUM))
