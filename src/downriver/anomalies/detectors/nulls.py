from downriver.anomalies.detector import Evidence, Opinion
from downriver.anomalies.measuring import Reading, opinion_on, read_metrics, tolerance_of
from downriver.model.findings import AnomalyKind, Finding, Severity
from downriver.model.profiles import NULL_SHARE
from downriver.model.wording import listed
from downriver.profiles.norms import Norms

GROSS_RISE = 0.2


class Nulls:
    """A rise in the share of a column that is null."""

    kind = AnomalyKind.NULLS

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
        names = [name for name in run.behaviour.metrics if name.startswith(NULL_SHARE)]
        if not names:
            return None
        tolerances = dict.fromkeys(names, tolerance_of(run, NULL_SHARE))
        return opinion_on(run, read_metrics(run, norms, self.kind, tolerances), self._describe)

    def _describe(self, readings: list[Reading]) -> Finding:
        worst = readings[0]
        places = [reading.metric.partition(":")[2].rpartition(":") for reading in readings]
        where, columns = places[0][0], [column for *_, column in places]
        also = f"; {listed(columns[1:])} rose too" if columns[1:] else ""
        is_gross = worst.verdict.collapse or worst.value - worst.verdict.expected >= GROSS_RISE
        return Finding(
            self.kind,
            f"{worst.seen} of {where}.{columns[0]} was null, where {worst.usual}{also}.",
            Severity.HIGH if is_gross else Severity.MEDIUM,
            worst.measurement,
            where if all(place[0] == where for place in places) else None,
            tuple(columns),
        )
