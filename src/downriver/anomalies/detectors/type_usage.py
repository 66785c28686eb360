from collections.abc import Mapping

from downriver.anomalies.detector import Evidence, Opinion
from downriver.anomalies.detectors.novelty import opinion_on_news
from downriver.model.findings import AnomalyKind, Finding, Severity
from downriver.model.wording import listed
from downriver.profiles.norms import Norms

# `2` one night and `1.5` the next is one parameter's doing.
OF_LITERALS = {"int", "decimal"}
LEAST_USES = 10
LARGE_SHIFT = 0.25
LEARNING_RATE = 0.1


class TypeUsage:
    """A type that the job never used, or a quarter of all uses going over to other types."""

    kind = AnomalyKind.TYPE_USAGE

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
        uses = run.behaviour.types
        if not uses and run.behaviour.fingerprint is None:
            return None

        def describe(news: list[str]) -> Finding | None:
            if run.behaviour.fingerprint and OF_LITERALS.issuperset(news):
                return None
            usual = listed(sorted(norms.repertoire(self.kind).present))
            where = f"where it used only {usual}" if usual else "which it did not before"
            return Finding(self.kind, f"Used the type {listed(news)}, {where}.", Severity.LOW)

        opinion = opinion_on_news(run, norms, self.kind, uses, describe)
        total = sum(uses.values())
        if total < LEAST_USES or not run.completed:
            return opinion
        shares = {name: count / total for name, count in uses.items()}
        usual = norms.type_shares or shares
        is_settled = opinion.finding or run.announces(self.kind)
        norms.type_shares = shares if is_settled or usual == shares else _blend(usual, shares)
        if opinion.finding or opinion.is_learning or usual == shares:
            return opinion
        return self._shift(run, usual, shares, opinion)

    def _shift(
        self, run: Evidence, usual: Mapping[str, float], now: Mapping[str, float], opinion: Opinion
    ) -> Opinion:
        gains = {name: share - usual.get(name, 0) for name, share in now.items()}
        distance = sum(max(gain, 0) for gain in gains.values()) * run.sensitivity / LARGE_SHIFT
        if distance <= 1:
            # The usual shares creep towards a lasting shift, which thus never quite goes.
            return opinion._replace(distance=distance, settled=opinion.settled or distance > 0.5)
        name = max(gains, key=gains.__getitem__)
        details = (
            f"{now[name]:.0%} of its uses of types were of {name}, "
            f"where about {usual.get(name, 0):.0%} was expected."
        )
        finding = Finding(self.kind, details, Severity.LOW)
        return Opinion(distance, finding, troubled=True, announced=run.is_released)


def _blend(usual: Mapping[str, float], now: Mapping[str, float]) -> dict[str, float]:
    blended = {
        name: usual.get(name, 0) + LEARNING_RATE * (now.get(name, 0) - usual.get(name, 0))
        for name in {**usual, **now}
    }
    return {name: share for name, share in blended.items() if share > 0.001}
