"""Baselines: the normal band of one metric, which scores its next point and learns from it.

It works on square roots, because noise grows with the level. Unlike a logarithm, a root takes zero.
"""

from datetime import datetime
from math import copysign, inf, isfinite, sqrt

from msgspec import Struct, field
from msgspec.structs import replace

from downriver.model.times import DAY, HOUR
from downriver.monitoring.baseline.collapse import Collapse, CollapseModel
from downriver.monitoring.baseline.forecast import Forecast, Sample, SeasonalModel, format_slot
from downriver.monitoring.baseline.precedents import Extremes, Origin, Precedent, Precedents
from downriver.monitoring.baseline.tolerance import Tolerance

LASTING_POINTS, SURELY_LASTING_POINTS = 7, 60
WARM_UP_POINTS = 14
CALM_TIME = 2.5 * HOUR
MIN_CALM_POINTS, MAX_CALM_POINTS = 9, 36
PRECEDENT_MARGIN = 1.55
NO_WIDTH = 100
"""A surprise that shows the band to have had no width."""
NOTABLE = 0.4
"""Precedents are looked up only for a point this far towards the band's edge."""
MAX_LEARNED = 0.75
"""The share of the way to the band's edge that one point can pull the forecast."""
MAX_ROOT = 1e75
"""Leaves room to square and cube without overflow."""


class Reading(Struct):
    """One value of a metric, in the scales that a baseline works in."""

    seconds: float
    value: float
    root: float
    amount: float
    """How much data it stands for, if the metric can collapse."""
    tolerance: Tolerance

    @classmethod
    def of(cls, time: datetime, value: float, tolerance: Tolerance) -> "Reading":
        root = to_root(value)
        amount = 0.0 if tolerance.empty is None else tolerance.amount_at(from_root(root))
        return cls(time.timestamp(), value, root, amount, tolerance)


class Score(Struct):
    """How one point compares with those before it."""

    value: float
    expected: float
    low: float
    high: float
    deviation: float
    """Signed, with magnitude 1 at the band's edge."""
    abnormal: bool = False
    alerts: bool = False
    """It is abnormal after a calm, so it opens an episode."""
    ongoing: bool = False
    """The metric has not yet calmed down."""
    season: str | None = None
    """What the expectation is for, such as "on Saturdays"."""
    surprise: float = 0.0
    """The departure in widths of the metric's own noise, whatever may excuse it."""
    settled: bool = False
    """The metric has just calmed down without going back to what it was."""
    forecast: Forecast | None = None
    collapse: Collapse | None = None
    """The one under way after this point."""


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


class Excursion(Struct, array_like=True):
    """One metric's stretch of abnormal points, which keeps its episode open while it flaps.

    It ends after some hours of calm, or after a run of calm points that grows with it.
    """

    start: float
    latest: float
    is_first_sight: bool
    """It began at an hour that had not been seen, so it may be part of a season."""
    abnormal: int = 0
    calm: int = 0
    has_collapsed: bool = False

    def ends_with_calm_at(self, seconds: float) -> bool:
        calm, quiet = self.calm + 1, seconds - self.latest
        if quiet >= (CALM_TIME if calm > 1 else DAY / 2):
            return True
        return calm >= min(MIN_CALM_POINTS + 3 * (self.abnormal - 1), MAX_CALM_POINTS)

    def after_calm_at(self, seconds: float) -> "Excursion | None":
        return None if self.ends_with_calm_at(seconds) else replace(self, calm=self.calm + 1)


class Baseline(Struct):
    """The normal band of one metric, in bounded state and constant time.

    The band is the noise around a forecast (`SeasonalModel`), widened by departures that are
    frequent or due by the calendar (`Precedents`), and kept near all that was ever seen
    (`Extremes`). None of these excuses a collapse (`CollapseModel`), or learns from one.

    >>> from datetime import timedelta
    >>> baseline, start = Baseline(), datetime.fromisoformat("2026-03-02T02:00Z")
    >>> for night, rows in enumerate([1000] * 14 + [1001, 500]):
    ...     point = Reading.of(start + timedelta(days=night), rows, Tolerance(is_count=True))
    ...     baseline.learn(point, score := baseline.score(point))
    ...     if score:
    ...         print(rows, round(score.low), round(score.high), score.alerts)
    1001 700 1300 False
    500 700 1300 True
    """

    warm_up: list[Sample] = []
    model: SeasonalModel | None = None
    precedents: Precedents = field(default_factory=Precedents)
    extremes: Extremes = field(default_factory=Extremes)
    excursion: Excursion | None = None
    streak: Streak | None = None
    way_back: float | None = None
    """Once an excursion has become the new level: the error of a point at the former one."""
    collapses: CollapseModel | None = None

    @property
    def collapse(self) -> Collapse | None:
        return self.collapses.collapse if self.collapses else None

    def score(self, point: Reading) -> Score | None:
        """Compare a point with the band, and change nothing.

        It gives None for a value that is not finite, and in the warm-up but for a collapse.
        """
        if not isfinite(point.value):
            return None
        score = self._by_band(self.model, point) if self.model else None
        return self._by_collapse(self.collapses, point, score) if self.collapses else score

    def _by_band(self, model: SeasonalModel, point: Reading) -> Score:
        seconds, root, tolerance = point.seconds, point.root, point.tolerance
        excursion = self.excursion
        slots, _, season, predicted = forecast = model.forecast(seconds, root)
        expected, when = from_root(predicted), format_slot(season, slots)
        min_fall, min_rise = tolerance.min_departures(expected)
        below, above = model.reach(slots, season, predicted)
        sensitivity = tolerance.sensitivity
        fall = max((expected - from_root(predicted - below)) / sensitivity, min_fall)
        rise = max((from_root(predicted + above) - expected) / sensitivity, min_rise)
        error = root - predicted
        side, room = (1, rise) if error > 0 else (-1, fall)
        surprise = error / (abs(to_root(expected + side * room) - predicted) or inf)

        recurring = 0.0
        if abs(surprise) > NOTABLE and self.precedents.kept:
            before = excursion.start if excursion else inf
            points = self._points_to_excuse(error, tolerance)
            usual = self.precedents.frequent_size(seconds, error, before, model.gap, points)
            room = max(room, _room_for(predicted, side * (usual * model.leniency)) / sensitivity)
            fall, rise = (fall, room) if side > 0 else (room, rise)
            recurring, day = self.precedents.recurring_size(
                seconds, predicted, error, model.gap, points
            )
        if bounds := self.extremes.bounds(min_fall, min_rise):
            fall = max(min(fall, (expected - bounds[0]) / sensitivity), min_fall)
            rise = max(min(rise, (bounds[1] - expected) / sensitivity), min_rise)
        low, high = expected - fall, expected + rise
        if recurring:
            edge = expected + side * _room_for(predicted, side * recurring)
            if not low <= edge <= high:
                low, high = min(low, edge), max(high, edge)
                expected = from_root(predicted + side * min(recurring, abs(error)))
                when = day or when

        value = from_root(root)
        deviation = (value - expected) / ((high - expected if side > 0 else expected - low) or inf)
        abnormal = deviation > 1 or (deviation < -1 and not tolerance.rises_only)
        ongoing = abnormal or not (excursion is None or excursion.ends_with_calm_at(seconds))
        alerts = abnormal and excursion is None
        if self.way_back is not None:
            settled = abs(error) < abs(error - self.way_back)
        else:
            is_excused = surprise > 1 or (surprise < -1 and not tolerance.rises_only)
            settled = is_excused and excursion is not None and not ongoing
        band = (point.value, expected, low, high, deviation)
        return Score(*band, abnormal, alerts, ongoing, when, surprise, settled, forecast)

    def _points_to_excuse(self, error: float, tolerance: Tolerance) -> float:
        """Count the points in a row that a precedent must have lasted, to excuse this departure.

        It is infinite where an excuse would pass for the end of a fault.
        """
        if tolerance.empty is None:
            return 0
        is_at_fault = self.collapse or (self.excursion and not self.excursion.calm)
        points, is_loss = self._points_in_a_row(error), tolerance.is_loss(error)
        if (is_at_fault and (is_loss or points > 1)) or (is_loss and tolerance.follows_failure):
            return inf
        return points

    def _points_in_a_row(self, error: float) -> int:
        return self.streak.points + 1 if self.streak and self.streak.goes_on_with(error) else 1

    def _by_collapse(
        self, collapses: CollapseModel, point: Reading, score: Score | None
    ) -> Score | None:
        seconds, amount, tolerance = point.seconds, point.amount, point.tolerance
        is_far = score and (abs(score.surprise) > 1 or score.abnormal)
        earlier, missed = collapses.collapse, self._missed(point) if is_far else None
        collapse = collapses.score(seconds, amount, missed, tolerance)
        if earlier and score and _is_still_short(collapses, earlier, point, score):
            collapse = earlier
        if collapse is None:
            if earlier is None:
                return score
            if score and not earlier.is_gradual:
                return replace(score, alerts=False)
            return _beside(earlier, point)
        if score and not is_far:
            is_idle = collapses.is_idle(seconds) and not collapses.is_overdue(seconds)
            is_partial = not (collapse.is_gradual or tolerance.is_collapse(collapse.usual, amount))
            if earlier and (is_idle or is_partial):
                # Little at a time that is quiet anyway is no fault, and no recovery either.
                return replace(score, ongoing=True, collapse=collapse)
            score = None
        if score is None or not score.abnormal or collapse.is_gradual:
            score = _beside(collapse, point)
        alerts = earlier is None and not (self.excursion and self.excursion.has_collapsed)
        return replace(score, abnormal=True, alerts=alerts, ongoing=True, collapse=collapse)

    def _missed(self, point: Reading) -> float | None:
        """Return the amount that was forecast, unless this one is a former level."""
        if self.model is None:
            return None
        seconds, amount, tolerance = point.seconds, point.amount, point.tolerance
        for root in self.precedents.former_levels(seconds):
            if amount / 2 <= tolerance.amount_at(from_root(root)) <= amount * 2:
                return None
        *_, predicted = self.model.forecast(seconds, to_root(tolerance.value_at(amount)))
        return tolerance.amount_at(from_root(predicted))

    def learn(self, point: Reading, score: Score | None, *, accepted: bool = False) -> None:
        """Learn from a point, given its score, and whether a person accepted it as normal."""
        if not isfinite(point.value):
            return
        if accepted or not (score and score.ongoing):
            self.way_back = None
        if point.tolerance.empty is not None:
            collapses = self._learn_collapse(point, score, accepted)
            if score and score.abnormal and collapses.collapse:
                self._follow_collapse(point.seconds, point.root, is_warm=collapses.is_warm)
                return
        if self.model:
            self._learn_band(self.model, point, score, accepted)
            return
        self.excursion = None
        if not point.tolerance.collapses_only:
            self._learn_warm_up(point)

    def _learn_collapse(self, point: Reading, score: Score | None, accepted: bool) -> CollapseModel:
        collapses = self.collapses = self.collapses or CollapseModel()
        earlier, collapse = collapses.collapse, score.collapse if score else None
        # With the runs before it pruned, an accepted collapse is met while still learning.
        if accepted and (
            collapse or (not score and point.tolerance.is_collapse(collapses.level, point.amount))
        ):
            collapses.accept(point.amount)
            collapse = None
        elif earlier and earlier.is_gradual and collapse is None:
            self.warm_up, self.model, self.streak, self.extremes = [], None, None, Extremes()
        collapses.learn(point.seconds, point.amount, collapse, point.tolerance)
        return collapses

    def _follow_collapse(self, seconds: float, root: float, *, is_warm: bool) -> None:
        """Track a collapse without learning it, unless in the first week it may be seasonal."""
        self.streak, model = None, self.model
        if model is None:
            self._extend_excursion(seconds, is_unfamiliar=False).has_collapsed = True
            return
        slots, clock, _, predicted = model.forecast(seconds, root)
        is_unfamiliar = model.is_unfamiliar(slots) and self._may_be_first_sight
        model.advance(seconds, clock)
        excursion = self._extend_excursion(seconds, is_unfamiliar)
        excursion.has_collapsed = True
        if is_unfamiliar and model.may_be_seasonal(slots, root - predicted):
            model.learn_new_slots(slots, root)
        if not is_warm:
            departure = Precedent(seconds, seconds, predicted, root - predicted)
            self.precedents.note(departure, excursion.start)

    @property
    def _may_be_first_sight(self) -> bool:
        return not self.excursion or self.excursion.is_first_sight

    def _learn_band(
        self, model: SeasonalModel, point: Reading, score: Score | None, accepted: bool
    ) -> None:
        seconds, root = point.seconds, point.root
        self.extremes.learn(from_root(root))
        forecast = (score and score.forecast) or model.forecast(seconds, root)
        slots, clock, season, predicted = forecast
        is_unfamiliar = model.is_unfamiliar(slots) and self._may_be_first_sight
        model.advance(seconds, clock)
        error = root - predicted
        surprise = abs(score.surprise) if score else 0.0
        abnormal = score is not None and score.abnormal and not accepted
        points = self._points_in_a_row(error)
        self.precedents.follow_accepted(predicted, error, points)

        if score and (self.excursion or score.abnormal or surprise > NOTABLE):
            departure = Precedent(seconds, seconds, predicted, error, points=points)
            if accepted:
                self.excursion = None
                departure.origin, departure.goes_on = Origin.ACCEPTED, error != 0
                self.precedents.note(departure, since=-inf)
            elif abnormal:
                excursion = self._extend_excursion(seconds, is_unfamiliar)
                self.precedents.note(departure, excursion.start)
            else:
                self.excursion = self.excursion and self.excursion.after_calm_at(seconds)
                if surprise > 1:
                    since = self.excursion.start if self.excursion else seconds - HOUR
                    self.precedents.note(departure, since)

        limit = MAX_LEARNED * abs(error) / surprise if surprise else inf
        if surprise <= 1:
            self.streak = None
            model.learn_tail(error)
            model.learn(slots, root, season, limit)
        elif is_unfamiliar and model.may_be_seasonal(slots, error):
            model.learn_new_slots(slots, root)
        else:
            if not abnormal:
                # A band of no width, around a metric that was all zeros, could never grow.
                model.learn_outlier(slots, root, limit if surprise < NO_WIDTH else abs(error) / 2)
            self._follow_streak(model, point, predicted)

    def _learn_warm_up(self, point: Reading) -> None:
        self.warm_up.append((point.seconds, point.root))
        if len(self.warm_up) < WARM_UP_POINTS:
            return
        self.model, one_offs = SeasonalModel.warmed_up(self.warm_up)
        self.warm_up = []
        for moment, seen in one_offs:
            *_, predicted = self.model.forecast(moment, seen)
            self.precedents.note(Precedent(moment, moment, predicted, seen - predicted), inf)

    def _extend_excursion(self, seconds: float, is_unfamiliar: bool) -> Excursion:
        excursion = self.excursion = self.excursion or Excursion(seconds, seconds, is_unfamiliar)
        excursion.latest, excursion.calm = seconds, 0
        excursion.abnormal += 1
        return excursion

    def _follow_streak(self, model: SeasonalModel, point: Reading, predicted: float) -> None:
        seconds, root, streak = point.seconds, point.root, self.streak
        if streak is None or not streak.goes_on_with(root - predicted):
            self.streak = Streak(seconds, predicted, root)
            return
        streak.extend(predicted, root)
        if streak.has_lasted(seconds):
            model.move(streak.predicted, streak.seen, streak.noise)
            back = streak.predicted - streak.seen
            # Once the data is back, the level of its shortfall is none to return to in silence.
            is_return = self.excursion is None and self.precedents.former_levels(seconds)
            if not (is_return and point.tolerance.is_loss(back)):
                former = Precedent(seconds, seconds, streak.seen, back, Origin.FORMER_LEVEL)
                self.precedents.note(former, inf)
            self.precedents.settle_accepted()
            self.way_back = (self.way_back or 0.0) + back if self.excursion else None
            self.excursion = self.streak = None


def _is_still_short(
    collapses: CollapseModel, collapse: Collapse, point: Reading, score: Score
) -> bool:
    """Say whether there is too little by the band, and by the amount from before the collapse too.

    The band alone will not do, since its trend has gone on unchecked.
    """
    value, tolerance = from_root(point.root), point.tolerance
    usual = tolerance.value_at(max(collapse.usual, collapses.usual_lowest))
    change = value - usual
    is_short = tolerance.is_loss(change) and abs(change) > min(tolerance.min_departures(usual))
    return is_short and score.abnormal and tolerance.is_loss(score.deviation)


def _beside(collapse: Collapse, point: Reading) -> Score:
    """Make a score with no fault, whose band is around the amount from before the collapse."""
    expected, edge = map(point.tolerance.value_at, (collapse.usual, collapse.ends_above))
    reach = abs(expected - edge)
    deviation = 0.0 if point.amount > collapse.usual else (from_root(point.root) - expected) / reach
    return Score(point.value, expected, expected - reach, expected + reach, deviation)


def _room_for(predicted: float, error: float) -> float:
    return abs(from_root(predicted + PRECEDENT_MARGIN * error) - from_root(predicted))


def to_root(value: float) -> float:
    root = sqrt(value) if value >= 0 else -sqrt(-value)
    return root if -MAX_ROOT < root < MAX_ROOT else copysign(MAX_ROOT, root)


def from_root(root: float) -> float:
    return root * abs(root)
