"""Formats amounts, times and lists for messages."""

from collections.abc import Sequence
from datetime import datetime

from downriver.model.profiles import NULL_SHARE
from downriver.model.times import format_duration, format_time

MAX_NAMED = 6


def format_metric(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    unit = metric.partition(":")[0]
    if "seconds" in unit:
        return format_duration(value)
    if "bytes" in unit:
        return _format_bytes(value)
    if unit == NULL_SHARE:
        return f"{value:.0%}" if value >= 0.1 or not value else f"{value:.1%}"
    return format_number(round(value) if unit.startswith("rows") else value)


def format_number(value: float) -> str:
    is_whole = abs(value) < 1e15 and (abs(value) >= 100 or value == int(value))
    return f"{value:,.0f}" if is_whole else f"{value:.3g}"


def format_range(low: float, high: float) -> str:
    """Format a range, as one number if both ends read the same."""
    return " to ".join(dict.fromkeys(map(format_number, (low, high))))


def _format_bytes(amount: float) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if amount >= 10**power:
            return f"{amount / 10**power:,.1f} {unit}"
    return f"{amount:.0f} bytes"


def format_list(items: Sequence[str], most: int = MAX_NAMED) -> str:
    """Join items as a sentence does, and count those past the limit.

    >>> format_list(["a", "b", "c"])
    'a, b and c'
    """
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def when(time: datetime | None) -> str:
    return format_time(time) if time else "never"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float | None) -> str:
    """Format a share so that nearly all does not read as all, nor a little as none."""
    if share is None:
        return ""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def format_column(dataset: str, column: str | None) -> str:
    """Name what an edge bears on: one column, or the whole dataset."""
    return f"{dataset}.{column}" if column else f"{dataset} (all rows)"
