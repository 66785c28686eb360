"""A metric's past beyond its forecast: departures that excuse another, and its extremes."""

from enum import IntEnum
from math import inf

from msgspec import Struct

from downriver.model.times import DAY, HOUR, WEEK
from downriver.monitoring.baseline.forecast import WHOLE_WEEK, format_slot, month_places, slots_of

MAX_KEPT = 24
RECENT_MEMORY = 17 * DAY
WEEK_MEMORY = 5 * WEEK
MONTH_MEMORY = 100 * DAY
FREQUENT = 6 * HOUR
MAX_ERROR_WHEN_BACK = 0.25
"""The share of an accepted departure that may be left once it is over."""

MIN_POINTS = 700
POINT_MARGIN = 0.33
MEAN_MARGIN = 0.55
MEAN_GAIN = 0.09
CENTRE_POINTS = 500
LAG = 16
FADING = LAG / 12_000
MAX_JUMP = 20

Excuse = tuple[float, str | None]
"""The size of a departure, and when it is due."""


class Origin(IntEnum):
    SEEN = 0
    FORMER_LEVEL = 1
    ACCEPTED = 2


class Precedent(Struct, array_like=True):
    start: float
    end: float
    predicted: float
    error: float
    """The largest. Like the prediction, it is a root."""
    origin: Origin = Origin.SEEN
    points: int = 1
    """The most in a row that it lasted."""
    goes_on: bool = False
    """It was accepted, and the metric has not come back since."""

    def size_at(self, predicted: float) -> float:
        """Scale the departure with the metric's growth since."""
        growth = predicted / self.predicted if self.predicted else 1.0
        return abs(self.error) * min(max(growth, 1.0), 2.0)


class Precedents(Struct, array_like=True):
    """Earlier departures. Each is kept here and out of the forecast, and excuses no repeat alone.

    It must be frequent, fall on the same part of a week or a month, or be accepted. Neither a
    frequent nor an accepted one excuses a departure of more `points` in a row than it had.
    """

    kept: list[Precedent] = []

    def frequent_size(
        self, seconds: float, error: float, before: float, gap: float, points: float
    ) -> float:
        """Find the size of departure on this side that has lately been common, or was the level."""
        since = seconds - RECENT_MEMORY
        recent = [one for one in self.kept if one.error * error > 0 and since < one.end < before]
        seen = [each for each in recent if each.origin is Origin.SEEN and each.points >= points]
        sizes = sorted(abs(each.error) for each in seen)
        times = 2 if gap < FREQUENT else 3
        former = [abs(each.error) for each in recent if each.origin is Origin.FORMER_LEVEL]
        return max([sizes[-times] if len(sizes) >= times else 0.0, *former])

    def former_levels(self, seconds: float) -> list[float]:
        """List the roots of the levels that it has lately left."""
        return [
            each.predicted + each.error
            for each in self.kept
            if each.origin is Origin.FORMER_LEVEL and seconds - each.end < RECENT_MEMORY
        ]

    def recurring_size(
        self, seconds: float, predicted: float, error: float, gap: float, points: float
    ) -> Excuse:
        """Find the size of departure on this side that is due now or was accepted."""
        alike = [each for each in self.kept if each.error * error > 0]
        found: list[Excuse] = [(0.0, None)]
        found += [
            (each.size_at(predicted), None)
            for each in alike
            if each.origin is Origin.ACCEPTED and (each.goes_on or each.points >= points)
        ]
        if alike and gap < WEEK / 2 and points < inf:
            seen = [each for each in alike if each.origin is not Origin.FORMER_LEVEL]
            found += _monthly(seen, seconds, predicted) + _weekly(seen, seconds, predicted, gap)
        return max(found, key=lambda pair: pair[0])

    def follow_accepted(self, predicted: float, error: float, points: int) -> None:
        """Count a point towards the accepted departures that go on, or let it end them."""
        for each in self.kept:
            if not each.goes_on:
                continue
            if error / each.error > MAX_ERROR_WHEN_BACK:
                each.points = max(each.points, points)
            # An idle weekend is as forecast whether or not the weekdays are back.
            elif abs(predicted - each.predicted) < abs(each.error) / 2:
                each.goes_on = False

    def settle_accepted(self) -> None:
        """End the accepted departures that became the level: they excuse no long one later."""
        for each in self.kept:
            if each.goes_on:
                each.points, each.goes_on = 1, False

    def note(self, precedent: Precedent, since: float) -> None:
        """Add a departure, or extend the last of its kind if that went on until `since`."""
        for last in reversed(self.kept):
            if last.origin is precedent.origin and last.error * precedent.error > 0:
                if not since <= last.end <= precedent.end:
                    break
                last.end, last.goes_on = precedent.end, precedent.goes_on
                last.points = max(last.points, precedent.points)
                if abs(precedent.error) > abs(last.error):
                    last.predicted, last.error = precedent.predicted, precedent.error
                return
        if len(self.kept) >= MAX_KEPT:
            self.kept.remove(min(self.kept, key=lambda each: _worth(each, precedent.end)))
        self.kept.append(precedent)


def _monthly(seen: list[Precedent], now: float, predicted: float) -> list[Excuse]:
    places = month_places(now, now)
    return [
        (each.size_at(predicted), "at month end" if min(places)[1] < 0 else "as a month begins")
        for each in seen
        if places
        and 3 * WEEK < now - each.end < MONTH_MEMORY
        and places & month_places(each.start, each.end)
    ]


def _weekly(seen: list[Precedent], now: float, predicted: float, gap: float) -> list[Excuse]:
    slack = max(gap / 2, HOUR / 2)
    sizes = sorted(
        each.size_at(predicted)
        for each in seen
        if DAY < now - each.end < WEEK_MEMORY
        and (now - each.start + slack) % WEEK <= each.end - each.start + 2 * slack
    )
    if len(sizes) < 2:
        return []
    return [(sizes[-2], format_slot(WHOLE_WEEK, slots_of(now, by_hour=gap < FREQUENT)))]


def _worth(precedent: Precedent, now: float) -> tuple[bool, float]:
    age = now - precedent.end
    if precedent.origin is Origin.ACCEPTED:
        return age < MONTH_MEMORY, precedent.end
    memory = MONTH_MEMORY if month_places(precedent.start, precedent.end) else WEEK_MEMORY
    return age < memory, abs(precedent.error)


class Extremes(Struct, array_like=True):
    """Extremes of single values and of their short moving mean, incidents included.

    A busy metric has a wide band, and a forecast follows a slow slide. Going well past all that
    was ever seen is abnormal in either case. Extremes only narrow the band, and mask nothing.
    """

    points: int = 0
    centre: float = 0.0
    mean: float = 0.0
    lowest: float = inf
    highest: float = -inf
    lowest_mean: float = inf
    highest_mean: float = -inf
    limits: tuple[float, ...] | None = None
    """Set only now and then, or a steady climb would keep raising its own limit."""

    def bounds(self, min_fall: float, min_rise: float) -> tuple[float, float] | None:
        """Find the next values that would pass an extreme by more than is trivial."""
        if self.limits is None:
            return None
        low, high, low_mean, high_mean = self.limits
        mean, centre = self.mean, self.centre
        return (
            max(low, min(low_mean, centre - min_fall, mean + (low_mean - mean) / MEAN_GAIN)),
            min(high, max(high_mean, centre + min_rise, mean + (high_mean - mean) / MEAN_GAIN)),
        )

    def learn(self, value: float) -> None:
        self.points = points = self.points + 1
        centre = self.centre
        if value > self.highest:
            if self.limits and self.highest > centre:
                value = min(value, centre + MAX_JUMP * (self.highest - centre))
            self.highest = value
        if value < self.lowest:
            if self.limits and self.lowest < centre:
                value = max(value, centre + MAX_JUMP * (self.lowest - centre))
            self.lowest = value
        self.centre += (value - centre) / (points if points < CENTRE_POINTS else CENTRE_POINTS)
        if points * MEAN_GAIN < 1:
            self.mean = self.centre
            return
        self.mean = mean = self.mean + (value - self.mean) * MEAN_GAIN
        if mean > self.highest_mean:
            self.highest_mean = mean
        if mean < self.lowest_mean:
            self.lowest_mean = mean
        if points >= MIN_POINTS and points % LAG == 0:
            self._set_limits()

    def _set_limits(self) -> None:
        extremes = (self.lowest, self.highest, self.lowest_mean, self.highest_mean)
        margins = (POINT_MARGIN, POINT_MARGIN, MEAN_MARGIN, MEAN_MARGIN)
        self.limits = tuple(map(self._beyond, extremes, margins))
        faded = (self._beyond(extreme, -FADING) for extreme in extremes)
        self.lowest, self.highest, self.lowest_mean, self.highest_mean = faded

    def _beyond(self, extreme: float, margin: float) -> float:
        return extreme + margin * (extreme - self.centre)
