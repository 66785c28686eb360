"""Judging a metric's next point, and learning from it."""

from datetime import UTC, datetime
from math import inf, isfinite, sqrt

from msgspec import Struct, field
from msgspec.structs import replace

from downriver.model.times import DAY, HOUR
from downriver.monitoring.baseline.collapse import Floor
from downriver.monitoring.baseline.forecast import (
    Norm,
    Sample,
    Slots,
    fit_opening,
    is_weekend,
    spell_slot,
)
from downriver.monitoring.baseline.precedents import Origin, Precedent, Precedents, Records
from downriver.monitoring.baseline.results import Collapse, Tolerance, Verdict

# MERGED profiles.baseline.episodes
# Stretches of trouble, each worth one alert, and departures that last.

CALM_TIME = 2.5 * HOUR
MIN_CALM_POINTS, MAX_CALM_POINTS = 9, 36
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
        return calm >= min(MIN_CALM_POINTS + 3 * (self.abnormal - 1), MAX_CALM_POINTS)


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


# MERGED profiles.baseline.scales
# The scales that a baseline works in: seconds, and square roots of values.
#
# Noise grows with a metric's level, and a root evens that out. Unlike a logarithm, it takes zero.

LARGEST_ROOT = 1e75
"""Leaves room to square and cube without overflow."""


def seconds_of(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def to_root(value: float) -> float:
    root = sqrt(abs(value))
    if root > LARGEST_ROOT:
        root = LARGEST_ROOT
    return root if value >= 0 else -root


def from_root(root: float) -> float:
    return root * abs(root)


# MERGED profiles.baseline.baseline

LEARNING_POINTS = 14
PRECEDENT_MARGIN = 1.55
NO_WIDTH = 100
"""A surprise that shows the band to have had no width."""
NOTABLE = 0.4
"""Precedents are looked up only for a point this far towards the band's edge."""
MAX_LEARNED = 0.75
"""The share of the way to the band's edge that one point can pull the norm."""


class Baseline(Struct):
    """The normal band of one metric, in bounded state and constant time.

    The band is the noise around a forecast (`Norm`), widened by what has become a habit or is due
    by the calendar (`Precedents`), and kept near all that was ever seen (`Records`). None of these
    excuses a collapse (`Floor`), and none learns from one.

    >>> from datetime import timedelta
    >>> baseline, tolerance = Baseline(), Tolerance(is_count=True)
    >>> for night, rows in enumerate([1000] * 14 + [1001, 500]):
    ...     time = datetime.fromisoformat("2026-03-02T02:00Z") + timedelta(days=night)
    ...     verdict = baseline.judge(time, rows, tolerance)
    ...     baseline.learn(time, rows, tolerance, verdict)
    ...     if verdict:
    ...         print(rows, round(verdict.low), round(verdict.high), verdict.alerts)
    1001 700 1300 False
    500 700 1300 True
    """

    opening: list[Sample] = []
    norm: Norm | None = None
    precedents: Precedents = field(default_factory=Precedents)
    records: Records = field(default_factory=Records)
    episode: Episode | None = None
    streak: Streak | None = None
    way_back: float | None = None
    """Once an episode has become the new level: the error of a point at the former one."""
    floor: Floor | None = None

    @property
    def is_learning(self) -> bool:
        return self.norm is None

    @property
    def collapse(self) -> Collapse | None:
        return self.floor.collapse if self.floor else None

    def judge(self, time: datetime, value: float, tolerance: Tolerance) -> Verdict | None:
        """None for a value that is not finite, and while learning but for a collapse or its end.

        It changes nothing.
        """
        if not isfinite(value):
            return None
        seconds, root = seconds_of(time), to_root(value)
        verdict = self._by_band(self.norm, seconds, root, tolerance) if self.norm else None
        if self.floor is None:
            return verdict
        return self._by_floor(self.floor, seconds, from_root(root), tolerance, verdict)

    def _by_band(self, norm: Norm, seconds: float, root: float, tolerance: Tolerance) -> Verdict:
        episode = self.episode
        slots, _, cycle, predicted = norm.forecast(seconds, root)
        expected, when = from_root(predicted), spell_slot(cycle, slots)
        least_fall, least_rise = tolerance.least_departures(expected)
        below, above = norm.reach(slots, cycle, predicted)
        sensitivity = tolerance.sensitivity
        fall = max((expected - from_root(predicted - below)) / sensitivity, least_fall)
        rise = max((from_root(predicted + above) - expected) / sensitivity, least_rise)
        error = root - predicted
        side, room = (1, rise) if error > 0 else (-1, fall)
        surprise = error / (abs(to_root(expected + side * room) - predicted) or inf)

        custom = 0.0
        if abs(surprise) > NOTABLE and self.precedents.kept:
            before = episode.start if episode else inf
            points = self._points_to_excuse(error, tolerance)
            habit = self.precedents.habit(seconds, error, before, norm.gap, points) * norm.leniency
            room = max(room, _room_for(predicted, side * habit) / sensitivity)
            fall, rise = (fall, room) if side > 0 else (room, rise)
            custom, occasion = self.precedents.custom(seconds, predicted, error, norm.gap, points)
        lowest, highest = self.records.bounds(least_fall, least_rise)
        low = expected - max(min(fall, (expected - lowest) / sensitivity), least_fall)
        high = expected + max(min(rise, (highest - expected) / sensitivity), least_rise)
        if custom:
            edge = expected + side * _room_for(predicted, side * custom)
            if not low <= edge <= high:
                low, high = min(low, edge), max(high, edge)
                expected = from_root(predicted + side * min(custom, abs(error)))
                when = occasion or when

        value = from_root(root)
        deviation = (value - expected) / ((high - expected if side > 0 else expected - low) or inf)
        abnormal = deviation > 1 or (deviation < -1 and not tolerance.rises_only)
        troubled = abnormal or not (episode is None or episode.ends_with_calm_at(seconds))
        alerts = abnormal and episode is None
        if self.way_back is not None:
            settled = abs(error) < abs(error - self.way_back)
        else:
            is_excused = surprise > 1 or (surprise < -1 and not tolerance.rises_only)
            settled = is_excused and episode is not None and not troubled
        found = (expected, low, high, deviation, abnormal, alerts, troubled, when, surprise)
        return Verdict(*found, settled=settled)

    def _points_to_excuse(self, error: float, tolerance: Tolerance) -> float:
        """How many points in a row a precedent must have lasted, to excuse this departure.

        It is infinite where an excuse would pass for the end of a fault.
        """
        if tolerance.empty is None:
            return 0
        is_at_fault = self.collapse or (self.episode and not self.episode.calm)
        points, is_loss = self._points_in_a_row(error), tolerance.is_loss(error)
        if (is_at_fault and (is_loss or points > 1)) or (is_loss and tolerance.follows_failure):
            return inf
        return points

    def _points_in_a_row(self, error: float) -> int:
        return self.streak.points + 1 if self.streak and self.streak.goes_on_with(error) else 1

    def _by_floor(
        self,
        floor: Floor,
        seconds: float,
        value: float,
        tolerance: Tolerance,
        verdict: Verdict | None,
    ) -> Verdict | None:
        amount, earlier = tolerance.amount_at(value), floor.collapse
        missed = self._missed(seconds, amount, tolerance, verdict) if verdict else None
        collapse = floor.judge(seconds, amount, missed, tolerance)
        if earlier and verdict and _is_still_short(floor, earlier, value, tolerance, verdict):
            collapse = earlier
        if collapse is None:
            if earlier is None:
                return verdict
            if verdict and not earlier.is_gradual:
                return replace(verdict, alerts=False)
            return _beside(earlier, value, tolerance)
        if verdict and abs(verdict.surprise) <= 1 and not verdict.abnormal:
            is_idle = floor.is_idle(seconds) and not floor.is_overdue(seconds)
            is_partial = not (collapse.is_gradual or tolerance.is_collapse(collapse.usual, amount))
            if earlier and (is_idle or is_partial):
                # Little at a time that is quiet anyway is no fault, and no recovery either.
                return replace(verdict, troubled=True, collapse=collapse)
            verdict = None
        if verdict is None or not verdict.abnormal or collapse.is_gradual:
            verdict = _beside(collapse, value, tolerance)
        alerts = earlier is None and not (self.episode and self.episode.has_collapsed)
        return replace(verdict, abnormal=True, alerts=alerts, troubled=True, collapse=collapse)

    def _missed(
        self, seconds: float, amount: float, tolerance: Tolerance, verdict: Verdict
    ) -> float | None:
        """The amount that was forecast, if this is outside its noise and no former level."""
        if self.norm is None or (abs(verdict.surprise) <= 1 and not verdict.abnormal):
            return None
        for root in self.precedents.former_levels(seconds):
            if amount / 2 <= tolerance.amount_at(from_root(root)) <= amount * 2:
                return None
        *_, predicted = self.norm.forecast(seconds, to_root(tolerance.value_at(amount)))
        return tolerance.amount_at(from_root(predicted))

    def learn(
        self,
        time: datetime,
        value: float,
        tolerance: Tolerance,
        verdict: Verdict | None,
        *,
        expected: bool = False,
    ) -> None:
        """`verdict` is what `judge` gave. `expected` is a person's word that the point is fine."""
        if not isfinite(value):
            return
        seconds, root = seconds_of(time), to_root(value)
        if expected or not (verdict and verdict.troubled):
            self.way_back = None
        if tolerance.empty is not None:
            amount = tolerance.amount_at(from_root(root))
            floor = self._learn_floor(seconds, amount, tolerance, verdict, expected)
            if verdict and verdict.abnormal and floor.collapse:
                self._follow_collapse(seconds, root, is_warm=floor.is_warm)
                if self.episode:
                    self.episode.has_collapsed = True
                return
        if self.norm:
            self._learn_band(self.norm, seconds, root, tolerance, verdict, expected)
            return
        self.episode = None
        if not tolerance.collapses_only:
            self._learn_opening(seconds, root)

    def _learn_floor(
        self,
        seconds: float,
        amount: float,
        tolerance: Tolerance,
        verdict: Verdict | None,
        expected: bool,
    ) -> Floor:
        floor = self.floor = self.floor or Floor()
        earlier, collapse = floor.collapse, verdict.collapse if verdict else None
        # With the runs before it pruned, an accepted collapse is met while still learning.
        is_low = verdict is None and tolerance.is_collapse(floor.level, amount)
        if expected and (collapse or is_low):
            floor.accept(amount)
            collapse = None
        elif earlier and earlier.is_gradual and collapse is None:
            self.opening, self.norm, self.streak, self.records = [], None, None, Records()
        floor.learn(seconds, amount, collapse, tolerance)
        return floor

    def _follow_collapse(self, seconds: float, root: float, *, is_warm: bool) -> None:
        """It teaches nothing, except that in the first week it may be how the week goes."""
        self.streak, norm = None, self.norm
        if norm is None:
            self._follow_episode(seconds, abnormal=True, is_unfamiliar=False)
            return
        slots, clock, _, predicted = norm.forecast(seconds, root)
        is_unfamiliar = self._is_unfamiliar(norm, slots)
        norm.advance(seconds, clock)
        self._follow_episode(seconds, abnormal=True, is_unfamiliar=is_unfamiliar)
        if is_unfamiliar and _may_be_a_cycle(norm, slots, root - predicted):
            norm.learn_new_slots(slots, root)
        if self.episode and not is_warm:
            departure = Precedent(seconds, seconds, predicted, root - predicted)
            self.precedents.note(departure, self.episode.start)

    def _is_unfamiliar(self, norm: Norm, slots: Slots) -> bool:
        return norm.is_unfamiliar(slots) and (not self.episode or self.episode.is_first_sight)

    def _learn_band(
        self,
        norm: Norm,
        seconds: float,
        root: float,
        tolerance: Tolerance,
        verdict: Verdict | None,
        expected: bool,
    ) -> None:
        self.records.learn(from_root(root))
        slots, clock, cycle, predicted = norm.forecast(seconds, root)
        is_unfamiliar = self._is_unfamiliar(norm, slots)
        norm.advance(seconds, clock)
        error = root - predicted
        surprise = abs(verdict.surprise) if verdict else 0.0
        abnormal = verdict is not None and verdict.abnormal and not expected
        points = self._points_in_a_row(error)
        self.precedents.follow_accepted(predicted, error, points)

        if verdict and (self.episode or verdict.abnormal or surprise > NOTABLE):
            departure = Precedent(seconds, seconds, predicted, error, points=points)
            if expected:
                self._accept(departure)
            else:
                self._follow_episode(seconds, abnormal, is_unfamiliar)
                if abnormal or surprise > 1:
                    since = self.episode.start if self.episode else seconds - HOUR
                    self.precedents.note(departure, since)

        limit = MAX_LEARNED * abs(error) / surprise if surprise else inf
        if surprise <= 1:
            self.streak = None
            norm.learn_tail(error)
            norm.learn(slots, root, cycle, limit)
        elif is_unfamiliar and _may_be_a_cycle(norm, slots, error):
            norm.learn_new_slots(slots, root)
        else:
            if not abnormal:
                # A band of no width, around a metric that was all zeros, could never grow.
                norm.learn_stray(slots, root, limit if surprise < NO_WIDTH else abs(error) / 2)
            self._follow_streak(norm, seconds, predicted, root, tolerance)

    def _learn_opening(self, seconds: float, root: float) -> None:
        self.opening.append((seconds, root))
        if len(self.opening) < LEARNING_POINTS:
            return
        self.norm, one_offs = fit_opening(self.opening)
        self.opening = []
        for moment, seen in one_offs:
            *_, predicted = self.norm.forecast(moment, seen)
            self.precedents.note(Precedent(moment, moment, predicted, seen - predicted), inf)

    def _accept(self, departure: Precedent) -> None:
        self.episode = None
        departure.origin, departure.goes_on = Origin.EXPECTED, departure.error != 0
        self.precedents.note(departure, since=-inf)

    def _follow_episode(self, seconds: float, abnormal: bool, is_unfamiliar: bool) -> None:
        episode = self.episode
        if abnormal:
            self.episode = episode = episode or Episode(seconds, seconds, is_unfamiliar)
            episode.latest, episode.calm = seconds, 0
            episode.abnormal += 1
        elif episode and episode.ends_with_calm_at(seconds):
            self.episode = None
        elif episode:
            episode.calm += 1

    def _follow_streak(
        self, norm: Norm, seconds: float, predicted: float, root: float, tolerance: Tolerance
    ) -> None:
        streak = self.streak
        if streak is None or not streak.goes_on_with(root - predicted):
            self.streak = Streak(seconds, predicted, root)
            return
        streak.extend(predicted, root)
        if streak.has_lasted(seconds):
            norm.move(streak.predicted, streak.seen, streak.noise)
            back = streak.predicted - streak.seen
            # Once the data is back, the level of its shortfall is none to return to in silence.
            is_return = self.episode is None and self.precedents.former_levels(seconds)
            if not (is_return and tolerance.is_loss(back)):
                former = Precedent(seconds, seconds, streak.seen, back, Origin.FORMER_LEVEL)
                self.precedents.note(former, inf)
            self.precedents.settle_accepted()
            self.way_back = (self.way_back or 0.0) + back if self.episode else None
            self.episode = self.streak = None


def _may_be_a_cycle(norm: Norm, slots: Slots, error: float) -> bool:
    return norm.clock <= DAY or (error < 0) == is_weekend(slots)


def _is_still_short(
    floor: Floor, collapse: Collapse, value: float, tolerance: Tolerance, verdict: Verdict
) -> bool:
    """Whether there is too little by the band, and by the amount from before the collapse too.

    The band alone will not do, since its trend has gone on unchecked.
    """
    usual = tolerance.value_at(max(collapse.usual, floor.usual_lowest))
    is_short = tolerance.is_loss(value - usual) and (
        abs(value - usual) > min(tolerance.least_departures(usual))
    )
    return is_short and verdict.abnormal and tolerance.is_loss(verdict.deviation)


def _beside(collapse: Collapse, value: float, tolerance: Tolerance) -> Verdict:
    """A verdict with no fault, whose band is around the amount from before the collapse."""
    expected, edge = map(tolerance.value_at, (collapse.usual, collapse.ends_above))
    reach = abs(expected - edge)
    deviation = (value - expected) / reach
    if tolerance.amount_at(value) > collapse.usual:
        deviation = 0.0
    return Verdict(expected, expected - reach, expected + reach, deviation, False, False, False)


def _room_for(predicted: float, error: float) -> float:
    return abs(from_root(predicted + PRECEDENT_MARGIN * error) - from_root(predicted))
