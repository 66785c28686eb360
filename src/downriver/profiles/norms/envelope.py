"""The range of a number: cheap enough to keep for every function and parameter."""

from msgspec import Struct

from downriver.profiles.norms.repertoire import LEARNING_RUNS
from downriver.profiles.seconds import DAY

# Longer than a month, so that a month's end is always in one of the two generations.
GENERATION_SECONDS = 35 * DAY
LASTING_STRAYS = 7


class Envelope(Struct, array_like=True):
    """The extremes of this generation of values and the one before, so old ones are forgotten."""

    count: int = 0
    low: float = 0.0
    high: float = 0.0
    young_low: float = 0.0
    young_high: float = 0.0
    born: float = 0.0
    strays: int = 0
    """How many values in a row were left out."""
    has_moved: bool = False
    """The latest value was a stray that made a new level."""

    @property
    def is_learning(self) -> bool:
        return self.count < LEARNING_RUNS

    def learn(self, value: float, time: float, *, is_stray: bool = False) -> None:
        """A stray is left out, unless it is the last of so many as to be a new level."""
        self.has_moved = is_stray and self.strays + 1 >= LASTING_STRAYS
        if is_stray and not self.has_moved:
            self.strays += 1
            return
        if self.count == 0:
            self.low = self.high = self.young_low = self.young_high = value
            self.born = time
        elif time - self.born > GENERATION_SECONDS and not self.is_learning:
            self.low, self.high, self.born = self.young_low, self.young_high, time
            self.young_low = self.young_high = value
        self.count, self.strays = self.count + 1, 0
        if value < self.young_low:
            self.young_low = value
        elif value > self.young_high:
            self.young_high = value
        if value < self.low:
            self.low = value
        elif value > self.high:
            self.high = value
