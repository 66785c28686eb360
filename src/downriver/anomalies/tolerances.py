"""What is too small to matter, and which direction does, for each metric."""

from msgspec.structs import replace

from downriver.model.errors import InputError
from downriver.model.profiles import CPU, DURATION, MEMORY, NULL_SHARE
from downriver.profiles.baseline import Tolerance

MEBIBYTE = 2**20

_TIME = Tolerance(least_change=0.5, least_ratio=0.75, rises_only=True)
_ROWS = Tolerance(is_count=True, least_ratio=0.1, empty=0)
_BYTES = Tolerance(least_change=4096, empty=0)

DEFAULT = Tolerance()
TOLERANCES = {
    DURATION: _TIME,
    CPU: _TIME,
    MEMORY: Tolerance(least_change=32 * MEBIBYTE, rises_only=True),
    "rows_written": _ROWS,
    "rows_read": _ROWS,
    "bytes_written": _BYTES,
    "bytes_read": _BYTES,
    NULL_SHARE: Tolerance(least_change=0.02, rises_only=True, empty=1),
    "calls": Tolerance(is_count=True),
}


def tolerance_for(metric: str, sensitivity: float = 1.0) -> Tolerance:
    """The tolerance of a known metric, or the default for any other."""
    tolerance = TOLERANCES.get(metric, DEFAULT)
    if sensitivity == 1:
        return tolerance
    least_ratio = tolerance.least_ratio / sensitivity
    return replace(tolerance, sensitivity=sensitivity, least_ratio=least_ratio)


def chosen_tolerance(metric: str | None, sensitivity: float) -> Tolerance:
    """Like `tolerance_for`, but of what a person typed, which may be a mistake."""
    if metric is not None and metric not in TOLERANCES:
        raise InputError(f"no metric is called {metric!r}; choose from {', '.join(TOLERANCES)}")
    if not 0.1 <= sensitivity <= 10:
        raise InputError(f"sensitivity must be from 0.1 to 10, and is {sensitivity:g}")
    return tolerance_for(metric or "", sensitivity)
