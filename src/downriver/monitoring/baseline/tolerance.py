"""Tolerances: for each metric, what is too small to matter and which direction does."""

from functools import lru_cache
from math import sqrt

from msgspec import Struct
from msgspec.structs import replace

from downriver.model.profiles import BYTES, CPU, DURATION, MEMORY, NULL_SHARE, ROWS

CHANCE_DEVIATIONS = 5
MIN_COUNT_FALL = 5
ROUNDING = 1e-9
COLLAPSED_SHARE = 0.1


class Tolerance(Struct, frozen=True):
    """Which departures of a metric are worth a person's time."""

    sensitivity: float = 1.0
    """2 halves the departure needed."""
    min_change: float = 0.0
    """A smaller change never matters."""
    min_ratio: float = 0.3
    """Nor does one smaller than this share of the expected value."""
    rises_only: bool = False
    is_count: bool = False
    """Small counts vary by chance, however steady they have been."""
    empty: float | None = None
    """The value at which there is no data left, for a metric that can collapse."""
    collapses_only: bool = False
    """Nothing short of a collapse matters, so it needs no forecast."""
    follows_failure: bool = False
    """The point is to show a recovery, which a loss that is merely tolerated does not."""

    def amount_at(self, value: float) -> float:
        """Convert a value to an amount of data: the rows, say, or the share that is not null."""
        empty = self.empty or 0.0
        amount = empty - value if self.rises_only else value - empty
        return amount if amount > 0 else 0.0

    def value_at(self, amount: float) -> float:
        return (self.empty or 0.0) + (-amount if self.rises_only else amount)

    def is_loss(self, change: float) -> bool:
        """Say whether a change of the value in this direction leaves less data."""
        return self.empty is not None and (change > 0) == self.rises_only

    def is_collapse(self, usual: float, amount: float) -> bool:
        """Say whether an amount is next to nothing beside a usual one, and the loss not trivial."""
        least = MIN_COUNT_FALL if self.is_count else self.min_change
        return amount <= COLLAPSED_SHARE * usual and usual - amount > least

    def min_departures(self, expected: float) -> tuple[float, float]:
        """Return the smallest fall and rise that matter."""
        size = abs(expected)
        least = max(self.min_change, self.min_ratio * size, ROUNDING * (size or 1))
        if not self.is_count:
            return least, least
        chance = (CHANCE_DEVIATIONS * sqrt(size + 1) + 2) / self.sensitivity
        # A small table that is steady does not empty by chance.
        emptying = max(0.9 * size, MIN_COUNT_FALL)
        return max(least, min(chance, emptying)), max(least, chance)


_TIME = Tolerance(min_change=0.5, min_ratio=0.75, rises_only=True)
_ROWS = Tolerance(is_count=True, min_ratio=0.1, empty=0)
_BYTES = Tolerance(min_change=4096, empty=0)

DEFAULT = Tolerance()
TOLERANCES = {
    DURATION: _TIME,
    CPU: _TIME,
    MEMORY: Tolerance(min_change=32 * 2**20, rises_only=True),
    **dict.fromkeys(("rows_written", "rows_read", ROWS), _ROWS),
    **dict.fromkeys(("bytes_written", "bytes_read", BYTES), _BYTES),
    NULL_SHARE: Tolerance(min_change=0.02, rises_only=True, empty=1),
    "calls": Tolerance(is_count=True),
}


@lru_cache(maxsize=256)
def tolerance_for(metric: str, sensitivity: float = 1.0, **flags: bool) -> Tolerance:
    """Return the tolerance of a known metric, or the default for any other, with these flags."""
    usual = TOLERANCES.get(metric, DEFAULT)
    return replace(usual, sensitivity=sensitivity, min_ratio=usual.min_ratio / sensitivity, **flags)
