"""A picture of replayed histories: values, the band of normal, flags and alerts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from downriver.model.errors import InputError
from downriver.monitoring.backtest import Replay
from downriver.plugins.extras import needs_extra

MAX_PANELS = 60
FORMATS = (".png", ".svg", ".pdf")
INCHES_WIDE, INCHES_A_PANEL = 12, 2.8
HEADROOM = 1.5
INK, BAND, TROUBLE = "#1f2933", "#bcd7f0", "#d12f2f"


def check_plot(path: Path, panels: int) -> None:
    """Fails before the replay, which may be long."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(FORMATS)}")
    if panels > MAX_PANELS:
        raise InputError(f"a plot holds at most {MAX_PANELS} files, and {panels} were given")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError(needs_extra("a plot", "plot")) from None


def save_plot(replays: Sequence[Replay], path: Path, *, rises_only: bool) -> None:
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


def _draw(panel: Any, replay: Replay, rises_only: bool) -> None:
    panel.set_title(ascii(replay.file)[1:-1], loc="left", fontsize=10, parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    values = [point.value for point in replay.points]
    panel.plot([point.time for point in replay.points], values, INK, lw=0.8, label="value")
    bottom = min([0.0, *values])
    # A band that is wide for a while would otherwise flatten the values.
    ceiling = bottom + HEADROOM * (max(values, default=0.0) - bottom)
    panel.fill_between(
        [point.time for point, _ in replay.judged],
        [bottom if rises_only else max(verdict.low, bottom) for _, verdict in replay.judged],
        [min(verdict.high, ceiling) for _, verdict in replay.judged],
        color=BAND,
        linewidth=0,
        label="normal",
    )
    flagged = [point for point, verdict in replay.judged if verdict.abnormal]
    alerts = [point for point, verdict in replay.judged if verdict.alerts]
    for label, points, style in (
        ("flagged", flagged, {"s": 10, "color": TROUBLE}),
        ("alert", alerts, {"s": 110, "facecolors": "none", "edgecolors": TROUBLE}),
    ):
        times = [point.time for point in points]
        panel.scatter(times, [point.value for point in points], label=label, zorder=3, **style)
