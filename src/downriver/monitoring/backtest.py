"""Backtests: replaying a metric's history through a live baseline, and drawing the result."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from downriver.model.anomalies import Point, ReplayedSeries
from downriver.model.errors import InputError
from downriver.model.formatting import format_number
from downriver.monitoring.baseline.band import Baseline, Reading, Score
from downriver.monitoring.baseline.tolerance import TOLERANCES, Tolerance, tolerance_for
from downriver.plugins.extras import needs_extra

MAX_PANELS = 60
FORMATS = (".png", ".svg", ".pdf")
INCHES_WIDE, INCHES_A_PANEL = 12, 2.8
HEADROOM = 1.5
INK, BAND, ABNORMAL = "#1f2933", "#bcd7f0", "#d12f2f"


class ScoredSeries(NamedTuple):
    file: str
    points: list[Point]
    scored: list[tuple[Point, Score]]

    def summary(self) -> ReplayedSeries:
        alerts = [(point, score) for point, score in self.scored if score.alerts]
        return ReplayedSeries(
            self.file,
            points=len(self.points),
            judged=len(self.scored),
            alerts=tuple(point.timestamp for point, _ in alerts),
            reasons=tuple(_reason(score) for _, score in alerts),
            flagged=tuple(point.timestamp for point, score in self.scored if score.abnormal),
        )


def chosen_tolerance(metric: str | None, sensitivity: float) -> Tolerance:
    """Check the metric and sensitivity that a person typed, and return their tolerance."""
    if metric is not None and metric not in TOLERANCES:
        raise InputError(f"no metric is called {metric!r}; choose from {', '.join(TOLERANCES)}")
    if not 0.1 <= sensitivity <= 10:
        raise InputError(f"sensitivity must be from 0.1 to 10, and is {sensitivity:g}")
    return tolerance_for(metric or "", sensitivity)


def replay(file: str, points: Iterable[Point], tolerance: Tolerance) -> ScoredSeries:
    baseline = Baseline()
    result = ScoredSeries(file, list(points), [])
    for point in result.points:
        reading = Reading.of(point.time, point.value, tolerance)
        baseline.learn(reading, score := baseline.score(reading))
        if score:
            result.scored.append((point, score))
    return result


def _reason(score: Score) -> str:
    season = f" {score.season}" if score.season else ""
    bound, edge = ("most", score.high) if score.deviation > 0 else ("least", score.low)
    seen, expected, limit = map(format_number, (score.value, score.expected, edge))
    return f"Was {seen}, where about {expected} was expected{season}, and at {bound} {limit}."


def check_plot(path: Path, panels: int) -> None:
    """Refuse a plot that cannot be drawn, before the replay, which may be long."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(FORMATS)}")
    if panels > MAX_PANELS:
        raise InputError(f"a plot holds at most {MAX_PANELS} files, and {panels} were given")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError(needs_extra("a plot", "plot")) from None


def save_plot(replays: Sequence[ScoredSeries], path: Path, *, rises_only: bool) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((INCHES_WIDE, INCHES_A_PANEL * len(replays) + 0.4), layout="constrained")
    panels = figure.subplots(len(replays), squeeze=False)[:, 0]
    with rc_context({"date.converter": "concise"}):
        for panel, replay in zip(panels, replays, strict=True):
            _draw(panel, replay, rises_only)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    try:
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}".rstrip()) from None
    except (ValueError, OverflowError):
        raise InputError(f"{path}: the times or values are too extreme to draw") from None


def _draw(panel: Any, replay: ScoredSeries, rises_only: bool) -> None:
    panel.set_title(ascii(replay.file)[1:-1], loc="left", fontsize=10, parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    values = [point.value for point in replay.points]
    panel.plot([point.time for point in replay.points], values, INK, lw=0.8, label="value")
    bottom = min([0.0, *values])
    # A band that is wide for a while would otherwise flatten the values.
    ceiling = bottom + HEADROOM * (max(values, default=0.0) - bottom)
    panel.fill_between(
        [point.time for point, _ in replay.scored],
        [bottom if rises_only else max(score.low, bottom) for _, score in replay.scored],
        [min(score.high, ceiling) for _, score in replay.scored],
        color=BAND,
        linewidth=0,
        label="normal",
    )
    flagged = [point for point, score in replay.scored if score.abnormal]
    alerts = [point for point, score in replay.scored if score.alerts]
    for label, points, style in (
        ("flagged", flagged, {"s": 10, "color": ABNORMAL}),
        ("alert", alerts, {"s": 110, "facecolors": "none", "edgecolors": ABNORMAL}),
    ):
        times = [point.time for point in points]
        panel.scatter(times, [point.value for point in points], label=label, zorder=3, **style)
