"""What a baseline is asked, and what it answers."""

from math import sqrt

from msgspec import Struct

CHANCE_DEVIATIONS = 5
MIN_COUNT_FALL = 5
ROUNDING = 1e-9
COLLAPSED_SHARE = 0.1


class Tolerance(Struct, frozen=True):
    """Which departures of a metric are worth a person's time."""

    sensitivity: float = 1.0
    """2 halves the departure needed."""
    least_change: float = 0.0
    """A smaller change never matters."""
    least_ratio: float = 0.3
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
        """How much data there is at this value: the rows, say, or the share that is not null."""
        empty = self.empty or 0.0
        return max(empty - value if self.rises_only else value - empty, 0.0)

    def value_at(self, amount: float) -> float:
        return (self.empty or 0.0) + (-amount if self.rises_only else amount)

    def is_loss(self, change: float) -> bool:
        """Whether a change of the value in this direction leaves less data."""
        return self.empty is not None and (change > 0) == self.rises_only

    def is_collapse(self, usual: float, amount: float) -> bool:
        """Whether an amount is next to nothing beside a usual one, by more than is trivial."""
        least = MIN_COUNT_FALL if self.is_count else self.least_change
        return amount <= COLLAPSED_SHARE * usual and usual - amount > least

    def least_departures(self, expected: float) -> tuple[float, float]:
        """The smallest fall and rise that matter."""
        size = abs(expected)
        least = max(self.least_change, self.least_ratio * size, ROUNDING * (size or 1))
        if not self.is_count:
            return least, least
        chance = (CHANCE_DEVIATIONS * sqrt(size + 1) + 2) / self.sensitivity
        # A small table that is steady does not empty by chance.
        emptying = max(0.9 * size, MIN_COUNT_FALL)
        return max(least, min(chance, emptying)), max(least, chance)


class Collapse(Struct, frozen=True, array_like=True):
    """A fall to next to no data. `usual` and `ends_above` are amounts."""

    start: float
    usual: float
    ends_above: float
    is_gradual: bool = False
    """The forecast has gone along with it, and so knows nothing of the usual amount."""


class Verdict(Struct, frozen=True):
    """How one point compares with those before it."""

    expected: float
    low: float
    high: float
    deviation: float
    """Signed, with magnitude 1 at the band's edge."""
    abnormal: bool
    alerts: bool
    """It is abnormal and begins an episode, so a person would be told."""
    troubled: bool
    """An episode is under way after this point."""
    cycle: str | None = None
    """The part of a cycle that the expectation is for, such as "on Saturdays"."""
    surprise: float = 0.0
    """For `learn`: the departure in widths of the metric's own noise, whatever may excuse it."""
    collapse: Collapse | None = None
    """The one under way after this point."""
    settled: bool = False
    """An episode has just ended without the metric going back to what it was."""
