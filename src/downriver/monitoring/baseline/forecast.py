"""Forecasting a metric from its trend and seasonality, and how far its noise reaches.

Days and hours are in UTC. Values are square roots, and times are seconds since 1970.
"""

from calendar import monthrange
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise
from math import inf, log
from statistics import median

from msgspec import Struct, field

from downriver.model.times import DAY, HOUR, WEEK

DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SATURDAY = 5
FIRST_DAY = date(1970, 1, 1)
ANY_HOUR = 24
SLOTS_A_DAY = 25
MONTH_EDGE_DAYS = 3

STEADY, WORKING_WEEK, WHOLE_WEEK = range(3)
"""The seasons, coarsest first: none, working days against weekends, and each day apart."""

SPREAD_GAIN = 0.024
TREND_GAIN = 0.04
TREND_SHRINKAGE = 12
DRIFT_KEPT = 0.992
MIN_ERRORS = 5
OVERFIT_PENALTY = 1.35

SPREADS = 6.3
"""Mean absolute errors, so five standard deviations of normal noise."""
FALL_SHARE = 0.8
"""Noise has a shorter tail below."""
TAIL_MARGIN = 1.8
TAIL_GAIN = 0.6
TAIL_POINTS = 1600
YOUNG_TAIL_POINTS = 9
SEASON_TAIL_SPREADS = 8
UNFAMILIAR = 3.5
MAX_UNFAMILIAR = 3
"""An unseen hour multiplies the noise, up to this many times the predicted root."""
FIRST_WEEKEND_FALL = 0.55
"""Of the root, so down to a fifth of the value."""
CLEAR_MISS = 3
MAX_FINER_ERROR = 2
"""After a miss of so many spreads, a finer season is tried unless it errs this much more."""
CROWDING = 0.27

MAX_ONE_OFFS = 2

Slots = tuple[int, int, int]
Forecast = tuple[Slots, float, int, float]
"""A moment's slots and clock, the season to go by, and what that predicts."""
Sample = tuple[float, float]
"""Seconds, and the root of the value."""


def slots_of(seconds: float, *, by_hour: bool) -> Slots:
    """Find a moment's slot in each season."""
    days, hour = divmod(int(seconds // HOUR), 24)
    weekday = (days + 3) % 7
    if not by_hour:
        hour = ANY_HOUR
    return 0, (weekday >= SATURDAY) * SLOTS_A_DAY + hour, weekday * SLOTS_A_DAY + hour


def is_weekend(slots: Slots) -> bool:
    return slots[WORKING_WEEK] >= SLOTS_A_DAY


@lru_cache(maxsize=1024)
def format_slot(season: int, slots: Slots) -> str | None:
    if season == STEADY:
        return None
    weekday, hour = divmod(slots[WHOLE_WEEK], SLOTS_A_DAY)
    if season == WHOLE_WEEK:
        days = f"on {DAY_NAMES[weekday]}s"
    else:
        days = "at weekends" if is_weekend(slots) else "on weekdays"
    return days if hour == ANY_HOUR else f"at this hour {days}"


def month_places(start: float, end: float) -> set[tuple[bool, int]]:
    """List a span's days at the edge of a month: (counts working days only, 1 or -1 or …)."""
    first = int(start // DAY)
    days = range(first, min(int(end // DAY), first + 2 * MONTH_EDGE_DAYS) + 1)
    return {place for day in days for place in _places_of_day(day)}


@lru_cache(maxsize=256)
def _places_of_day(number: int) -> tuple[tuple[bool, int], ...]:
    try:
        day = FIRST_DAY + timedelta(number)
    except OverflowError:
        return ()
    length = monthrange(day.year, day.month)[1]
    sign = 1 if day.day < 15 else -1
    outwards = range(1, day.day + 1) if sign > 0 else range(day.day, length + 1)
    working = sum(day.replace(day=each).weekday() < SATURDAY for each in outwards)
    places = [(False, len(outwards)), *([(True, working)] if day.weekday() < SATURDAY else [])]
    return tuple((kind, sign * count) for kind, count in places if count <= MONTH_EDGE_DAYS)


class Forecaster(Struct, array_like=True):
    """A mean for each slot of a season, plus a trend that they share, plus the recent drift.

    This is exponential smoothing after Holt and Winters (1960), except that the trend is a
    regression within slots, which is right from a slot's second point and needs no first guess.
    """

    slot_gain: float
    drift_gain: float
    slots: dict[int, tuple[float, float, int]] = {}
    """Mean value, mean time and count."""
    drift: float = 0.0
    slope: float = 0.0
    covariance: float = 0.0
    time_variance: float = 0.0
    spread: float = 0.0
    """The mean absolute error."""
    errors: int = 0

    def predict(self, slot: int, time: float) -> float:
        mean, mean_time, _ = self.slots[slot]
        return mean + self.slope * (time - mean_time) + self.drift

    def penalised(self, slot: int) -> float:
        """Return the spread, raised since a season can fit by luck."""
        if self.errors < MIN_ERRORS or slot not in self.slots:
            return inf
        return self.spread * (OVERFIT_PENALTY + 0.5 / self.errors)

    def learn(self, slot: int, time: float, value: float, limit: float, weight: float) -> None:
        """Learn a value, with its error cut to `limit`. Points that share an hour weigh less."""
        mean, mean_time, count = self.slots[slot]
        elapsed = time - mean_time
        explained = self.slope * elapsed + self.drift
        error = value - mean - explained
        size = abs(error)
        if size > limit:
            size, error = limit, limit if error > 0 else -limit
        change = explained + error
        self.errors = errors = self.errors + 1
        gain = 1 / errors if errors * SPREAD_GAIN < 1 else SPREAD_GAIN
        self.spread = spread = self.spread + (size - self.spread) * gain
        self.drift = (self.drift + error * self.drift_gain) * DRIFT_KEPT

        count += 1
        gain = self.slot_gain * weight
        if count * gain < 1:
            gain = 1 / count
        self.slots[slot] = (mean + gain * change, mean_time + gain * elapsed, count)

        kept = 1 - TREND_GAIN * weight
        self.covariance = covariance = self.covariance * kept + elapsed * change
        self.time_variance = variance = self.time_variance * kept + elapsed * elapsed
        if variance > 1:
            # A slope that noise could explain is shrunk towards none.
            slope = covariance / variance
            signal = slope * covariance
            self.slope = slope * signal / (signal + TREND_SHRINKAGE * spread * spread or 1)

    def move(self, factor: float, shift: float, min_spread: float) -> None:
        """Carry the season over to a new level."""
        for slot, (mean, time, count) in self.slots.items():
            self.slots[slot] = (mean * factor + shift, time, count)
        self.drift *= factor
        self.slope *= factor
        self.covariance *= factor
        self.spread = max(self.spread, min_spread)


def _forecasters() -> list[Forecaster]:
    return [Forecaster(0.02, 0.13), Forecaster(0.33, 0.03), Forecaster(0.33, 0.03)]


class SeasonalModel(Struct, array_like=True):
    """One forecaster for each season, of which the one that has erred least is used.

    The noise reaches a multiple of its mean error, or a margin beyond its largest ordinary errors
    if that is more. So a heavy tail widens the band, and no distribution is assumed.
    """

    gap: float
    """The usual seconds between points."""
    latest: float
    clock: float = 0.0
    """Seconds since the first point, less pauses."""
    points: int = 0
    forecasters: list[Forecaster] = field(default_factory=_forecasters)
    rise_tail: float = 0.0
    fall_tail: float = 0.0
    """Near the largest ordinary errors on each side, slowly fading."""
    weight: float = 1.0
    """A point's share of an hour."""
    leniency: float = 1.0
    """Grows with the points in an hour, each of which is one more chance of a false alert."""

    @staticmethod
    def warmed_up(samples: list[Sample]) -> tuple["SeasonalModel", list[Sample]]:
        """Fit a model to the first points, leaving out one-offs such as a first full load.

        The highest or lowest point is a one-off if the forecasts err half as much without it.
        """
        kept, one_offs = samples, []
        model = _fit(kept)
        for _ in range(MAX_ONE_OFFS):
            ranked = sorted(kept, key=lambda sample: sample[1])
            trials = [[s for s in kept if s is not out] for out in (ranked[0], ranked[-1])]
            refit, rest = min(((_fit(rest), rest) for rest in trials), key=lambda t: _error(t[0]))
            if _error(refit) >= _error(model) / 2:
                break
            one_offs.append(ranked[0] if rest is trials[0] else ranked[-1])
            model, kept = refit, rest
        return model, one_offs

    def slots_at(self, seconds: float) -> Slots:
        return slots_of(seconds, by_hour=self.gap < 0.75 * DAY)

    def is_pause(self, elapsed: float) -> bool:
        return abs(elapsed) > 4 * (self.gap + DAY)

    def forecast(self, seconds: float, root: float) -> Forecast:
        """Predict a point. Its own value only breaks a tie, after a pause or a clear miss."""
        slots = self.slots_at(seconds)
        steady, working, whole = forecasters = self.forecasters
        season, errors = STEADY, (steady.spread, inf, inf)
        if not self.is_unfamiliar(slots):
            errors = steady.spread, working.penalised(slots[1]), whole.penalised(slots[2])
            season = errors.index(min(errors))
        best = forecasters[season]
        clock = self.clock + seconds - self.latest
        if self.is_pause(seconds - self.latest):
            clock = self._after_pause(seconds, root - best.predict(slots[season], self.clock), best)
        predicted = best.predict(slots[season], clock)
        miss = abs(root - predicted)
        if miss > CLEAR_MISS * best.spread:
            # A finer season that foresaw this point is used, though it is not yet proven.
            for finer in range(season + 1, len(forecasters)):
                if errors[finer] < MAX_FINER_ERROR * best.spread:
                    other = forecasters[finer].predict(slots[finer], clock)
                    if CLEAR_MISS * abs(root - other) < miss:
                        return slots, clock, finer, other
        return slots, clock, season, predicted

    def reach(self, slots: Slots, season: int, predicted: float) -> tuple[float, float]:
        """Measure how far below and above the prediction the noise goes."""
        best = self.forecasters[season]
        usual = SPREADS * best.spread * (1 + 1.5 / best.errors) * self.leniency**0.45
        fall, rise = self.fall_tail, self.rise_tail
        if season != STEADY:
            # The largest errors may date from before the season was known.
            most = SEASON_TAIL_SPREADS * best.spread
            fall, rise = min(fall, most), min(rise, most)
        margin = TAIL_MARGIN * self.leniency
        fall, rise = fall * margin, rise * margin
        if self.is_unfamiliar(slots):
            usual = max(usual, min(UNFAMILIAR * usual, MAX_UNFAMILIAR * abs(predicted)))
            if usual and is_weekend(slots) and self.clock > DAY:
                fall = max(fall, FIRST_WEEKEND_FALL * predicted)
        return max(FALL_SHARE * usual, fall), max(usual, rise)

    def is_unfamiliar(self, slots: Slots) -> bool:
        """Say whether, in the first week, this hour has not been seen on this kind of day."""
        if not HOUR < self.clock < WEEK:
            return False
        seen = self.forecasters[WORKING_WEEK].slots.get(slots[WORKING_WEEK])
        return self.clock < DAY or seen is None or self.clock - seen[1] < 0.9 * HOUR

    def may_be_seasonal(self, slots: Slots, error: float) -> bool:
        return self.clock <= DAY or (error < 0) == is_weekend(slots)

    def advance(self, seconds: float, clock: float) -> None:
        self.points += 1
        self.gap += (min(abs(seconds - self.latest), 4 * self.gap + 60) - self.gap) * 0.05
        self.latest, self.clock = seconds, clock
        if self.gap < HOUR:
            self.weight = max(self.gap, 60) / HOUR
            self.leniency = 1 - CROWDING * log(self.weight)
        else:
            self.weight = self.leniency = 1.0

    def learn(self, slots: Slots, root: float, chosen: int = STEADY, limit: float = inf) -> None:
        """Learn a point. The seasons not chosen bear their whole error, so a wrong one loses."""
        for season, forecaster in enumerate(self.forecasters):
            slot = slots[season]
            if slot in forecaster.slots:
                most = limit if season == chosen else inf
                forecaster.learn(slot, self.clock, root, most, self.weight)
            else:
                forecaster.slots[slot] = (root - forecaster.drift, self.clock, 1)

    def learn_outlier(self, slots: Slots, root: float, limit: float) -> None:
        """Nudge each season towards a point that is beyond the noise but excused."""
        for forecaster, slot in zip(self.forecasters, slots, strict=True):
            if slot in forecaster.slots:
                forecaster.learn(slot, self.clock, root, limit, self.weight)

    def learn_new_slots(self, slots: Slots, root: float) -> None:
        """Take what an hour first shows as normal for it, however unlike the other hours."""
        for forecaster, slot in zip(self.forecasters[1:], slots[1:], strict=True):
            count = forecaster.slots[slot][2] if slot in forecaster.slots else 0
            forecaster.slots[slot] = (root - forecaster.drift, self.clock, count + 1)

    def learn_tail(self, error: float) -> None:
        kept = 1 - self.weight**0.2 / min(TAIL_POINTS, YOUNG_TAIL_POINTS * self.points)
        self.rise_tail *= kept
        self.fall_tail *= kept
        if error > self.rise_tail:
            self.rise_tail += (error - self.rise_tail) * TAIL_GAIN
        elif -error > self.fall_tail:
            self.fall_tail += (-error - self.fall_tail) * TAIL_GAIN

    def move(self, old: float, new: float, noise: float) -> None:
        """Move to a new level: in proportion where that makes sense, as seasons mostly scale."""
        factor = new / old if old and 0.1 < new / old < 10 else 1.0
        for forecaster in self.forecasters:
            forecaster.move(factor, new - old * factor, noise)

    def _after_pause(self, seconds: float, change: float, forecaster: Forecaster) -> float:
        """Advance the clock by as much of a pause as the trend seems to have gone on for."""
        needed = change / forecaster.slope if forecaster.slope else 0.0
        _, elapsed, _ = sorted((0.0, needed, seconds - self.latest))
        return self.clock + elapsed


def _fit(samples: list[Sample]) -> SeasonalModel:
    gap = median(abs(later[0] - earlier[0]) for earlier, later in pairwise(samples))
    model = SeasonalModel(gap, latest=samples[0][0])
    for seconds, root in samples:
        elapsed = seconds - model.latest
        model.advance(seconds, model.clock + (0 if model.is_pause(elapsed) else elapsed))
        model.learn(model.slots_at(seconds), root)
    return model


def _error(model: SeasonalModel) -> float:
    return min(each.spread for each in model.forecasters if each.errors >= MIN_ERRORS)
