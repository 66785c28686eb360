"""Judging a metric's history point by point, as live runs are judged."""

from collections.abc import Iterable
from typing import NamedTuple

from downriver.model.anomalies import Point, ReplayedSeries
from downriver.model.formatting import format_number
from downriver.monitoring.baseline.baseline import Baseline
from downriver.monitoring.baseline.results import Tolerance, Verdict


class Replay(NamedTuple):
    file: str
    points: list[Point]
    judged: list[tuple[Point, Verdict]]

    def summary(self) -> ReplayedSeries:
        alerts = [(point, verdict) for point, verdict in self.judged if verdict.alerts]
        return ReplayedSeries(
            self.file,
            points=len(self.points),
            judged=len(self.judged),
            alerts=tuple(point.timestamp for point, _ in alerts),
            reasons=tuple(_reason(point.value, verdict) for point, verdict in alerts),
            flagged=tuple(point.timestamp for point, verdict in self.judged if verdict.abnormal),
        )


def replay(file: str, points: Iterable[Point], tolerance: Tolerance) -> Replay:
    baseline = Baseline()
    result = Replay(file, list(points), [])
    for point in result.points:
        verdict = baseline.judge(point.time, point.value, tolerance)
        baseline.learn(point.time, point.value, tolerance, verdict)
        if verdict:
            result.judged.append((point, verdict))
    return result


def _reason(value: float, verdict: Verdict) -> str:
    cycle = f" {verdict.cycle}" if verdict.cycle else ""
    bound, edge = ("most", verdict.high) if verdict.deviation > 0 else ("least", verdict.low)
    seen, expected, limit = map(format_number, (value, verdict.expected, edge))
    return f"Was {seen}, where about {expected} was expected{cycle}, and at {bound} {limit}."
