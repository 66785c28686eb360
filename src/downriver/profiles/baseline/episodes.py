"""Stretches of trouble, each worth one alert, and departures that last."""

from msgspec import Struct

from downriver.profiles.seconds import DAY, HOUR

CALM_TIME = 2.5 * HOUR
LEAST_CALM_POINTS, MOST_CALM_POINTS = 9, 36
LASTING_POINTS, SURELY_LASTING_POINTS = 7, 60


class Episode(Struct, array_like=True):
    """It ends after some hours of calm, or after a run of calm points that grows with it."""

    start: float
    latest: float
    is_first_sight: bool
    """It began at an hour that had not been seen, so it may be part of a cycle."""
    abnormal: int = 0
    calm: int = 0
    has_collapsed: bool = False

    def ends_with_calm_at(self, seconds: float) -> bool:
        calm, quiet = self.calm + 1, seconds - self.latest
        if quiet >= (CALM_TIME if calm > 1 else DAY / 2):
            return True
        return calm >= min(LEAST_CALM_POINTS + 3 * (self.abnormal - 1), MOST_CALM_POINTS)


class Streak(Struct, array_like=True):
    """Successive points beyond the noise on one side: a new level, if they go on."""

    start: float
    predicted: float
    seen: float
    points: int = 1
    noise: float = 0.0

    def goes_on_with(self, error: float) -> bool:
        return (self.seen > self.predicted) == (error > 0)

    def extend(self, predicted: float, seen: float) -> None:
        self.points += 1
        gain = max(1 / self.points, 0.3)
        unforeseen = seen - predicted - (self.seen - self.predicted)
        self.noise += (abs(unforeseen) - self.noise) / self.points
        self.predicted += (predicted - self.predicted) * gain
        self.seen += (seen - self.seen) * gain

    def has_lasted(self, seconds: float) -> bool:
        is_long = self.points >= LASTING_POINTS and seconds - self.start >= DAY
        return is_long or self.points >= SURELY_LASTING_POINTS
