"""Which functions a run calls, and how often."""

import math

from downriver.anomalies.detector import LEARNING, Evidence, Opinion
from downriver.anomalies.detectors.novelty import opinion_on_news
from downriver.model.findings import AnomalyKind, Finding, Measurement, Severity
from downriver.model.wording import listed, spell_range
from downriver.profiles.history import MOST_NAMES, forget_oldest
from downriver.profiles.norms import Norms
from downriver.profiles.norms.envelope import Envelope

SIZES = ("rows_read", "bytes_read", "rows_written")
LEAST_CALLS = 4
RATIO = 2.0
# A function that a job calls on some nights only may be missing from a week of them by chance.
RUNS_TO_MISS = 13


class NewFunction:
    kind = AnomalyKind.NEW_FUNCTION

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
        # A program that breaks calls its handlers of errors, which is no change of code.
        if run.behaviour.functions is None or not (run.completed or run.behaviour.fingerprint):
            return None

        def describe(news: list[str]) -> Finding:
            named = listed([f"{name}()" for name in news])
            return Finding(self.kind, f"Called {named}, which it does not usually.", Severity.HIGH)

        return opinion_on_news(run, norms, self.kind, run.behaviour.functions, describe)


class CallFrequency:
    """A function called twice as often as ever, half as often, or not at all.

    The band stretches with the size of the input, since calls often come one a row.
    """

    kind = AnomalyKind.CALL_FREQUENCY

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
        called = run.behaviour.functions
        if called is None or not run.completed or not (called or norms.calls):
            return None
        growth = _growth(run, norms)
        is_learning = all(usual.is_learning for usual in norms.calls.values())
        expected = run.announces(self.kind)
        distance, odd = 0.0, []
        for name, usual in norms.calls.items():
            count = called.get(name, 0)
            is_stray = False
            if not (usual.low <= count <= usual.high or usual.is_learning):
                far = _distance(count, usual, growth) * run.sensitivity
                distance, is_stray = max(distance, far), far > 1
                if is_stray:
                    odd.append((-far, name, _band(name, count, usual)))
            usual.learn(count, run.time, is_stray=is_stray and not expected)
        for name in [name for name in called if name not in norms.calls]:
            norms.calls.setdefault(name, Envelope()).learn(called[name], run.time)
        forget_oldest(norms.calls, MOST_NAMES)
        if not odd:
            return LEARNING if is_learning else Opinion(distance)
        finding = self._describe([(name, band) for _, name, band in sorted(odd)])
        settled = any(usual.has_moved for usual in norms.calls.values())
        return Opinion(distance, finding, troubled=True, announced=run.is_released, settled=settled)

    def _describe(self, odd: list[tuple[str, Measurement]]) -> Finding:
        name, band = odd[0]
        usual = spell_range(band.low, band.high)
        others = listed([f"{other}()" for other, _ in odd[1:]], most=3)
        details = f"Called {name}() {band.seen:,.0f} times, where {usual} was expected"
        also = f"; the calls of {others} changed too" if others else ""
        return Finding(self.kind, f"{details}{also}.", Severity.MEDIUM, band)


def _growth(run: Evidence, norms: Norms) -> float:
    for name in SIZES:
        if size := run.behaviour.metrics.get(name):
            sizes = norms.scaling(f"calls/{name}")
            growth = sizes.growth(size)
            sizes.learn(size, 0.0)
            return growth
    return 1.0


def _distance(count: int, usual: Envelope, growth: float) -> float:
    if count == 0 and usual.count >= RUNS_TO_MISS and growth > 1 / RATIO:
        return 1.2
    if count > usual.high:
        edge = usual.high * max(growth, 1)
        room = max(edge * (RATIO - 1), 3 * math.sqrt(edge), LEAST_CALLS)
        return max(count - edge, 0) / room
    edge = usual.low * min(growth, 1)
    room = max(edge * (1 - 1 / RATIO), 3 * math.sqrt(edge), LEAST_CALLS, edge * _spread(usual))
    return max(edge - count, 0) / room


def _spread(usual: Envelope) -> float:
    return 1 - usual.low / usual.high


def _band(name: str, count: int, usual: Envelope) -> Measurement:
    return Measurement(f"calls:{name}", count, (usual.low + usual.high) / 2, usual.low, usual.high)
