"""Detecting a collapse: a fall to next to no data, which only a person can declare normal."""

from math import ceil, inf
from statistics import median_low

from msgspec import Struct

from downriver.model.times import DAY, HOUR
from downriver.monitoring.baseline.tolerance import COLLAPSED_SHARE, Tolerance

DAYS_KEPT = 35
MIN_DAYS_FOR_A_LEVEL = 3
MAX_WARM_UP_DAYS = 14
# A long weekend.
MIN_LOW_DAYS = 3
# Two weeks, so that one busy weekend does not end the habit of idle ones.
IDLE_LAGS = (7 * 24, 14 * 24)
BACK_TO_USUAL = 0.7
"""A collapse goes on at least until this share of the usual amount is back."""
BACK_TO_LOWEST = 0.9


class Collapse(Struct, frozen=True, array_like=True):
    """A fall to next to no data. `usual` and `ends_above` are amounts."""

    start: float
    usual: float
    ends_above: float
    is_gradual: bool = False
    """The forecast has gone along with it, and so knows nothing of the usual amount."""


class CollapseModel(Struct, array_like=True):
    """The least data that is normal, learned apart from the forecast.

    A forecast follows a slow decline, learns whatever it meets first, and has a band that reaches
    zero if the metric is noisy. So an amount has collapsed if it is a tenth or less of any of:

    - the forecast, and outside its noise, at an hour that is not usually idle;
    - the lowest of the last five weeks;
    - the highest level that it has kept up, for far more days in a row than ever before.
    """

    days: list[int] = []
    """The latest days that had a point which was no collapse, counted from 1970."""
    lows: list[float] = []
    peaks: list[float] = []
    """The least and the most of each of those days."""
    lowest: float = inf
    level: float = 0.0
    """The most that the median of the days' peaks has been. Only a person's word lowers it."""
    today: int | None = None
    has_seen_a_week: bool = False
    is_warm: bool = False
    low_days: int = 0
    """How many days in a row have had nothing above a tenth of the level."""
    usual_low_days: int = 0
    idle_hours: list[int] = []
    """The latest hours that had next to no data as a matter of course, counted from 1970."""
    accepted: float | None = None
    """The lowest collapse that a person said was expected."""
    is_accepted_now: bool = False
    low_points: int = 0
    """How many points in a row have had a tenth or less of the level, leaving idle hours out."""
    accepted_points: int = 0
    """The most of them that an accepted collapse had."""
    collapse: Collapse | None = None
    """The one under way."""

    def score(
        self, seconds: float, amount: float, missed: float | None, tolerance: Tolerance
    ) -> Collapse | None:
        """Find the collapse that goes on or begins here. `missed` is a forecast far from it."""
        if self.collapse and amount <= self.collapse.ends_above:
            return self.collapse
        falls_from = tolerance.is_collapse
        # A trend can carry a forecast far past anything that was seen.
        missed = missed and min(missed, self._highest)
        if not self._is_accepted(amount, tolerance):
            if missed and falls_from(missed, amount) and not self.is_idle(seconds):
                return self._sudden_collapse(seconds, missed, COLLAPSED_SHARE * missed)
            if falls_from(self.lowest, amount) and self._knows_day_of(seconds):
                usual = max(self.level, self.lowest)
                return self._sudden_collapse(seconds, usual, BACK_TO_LOWEST * self.lowest)
        if falls_from(self.level, amount) and not self.is_accepted_now and self.is_overdue(seconds):
            return Collapse(seconds, self.level, BACK_TO_USUAL * self.level, is_gradual=True)
        return None

    @property
    def usual_lowest(self) -> float:
        """The least of an ordinary day lately, which a few dips do not lower."""
        return median_low(self.lows[-7:] or [0.0])

    def _sudden_collapse(self, seconds: float, usual: float, least: float) -> Collapse:
        return Collapse(seconds, usual, max(least, BACK_TO_USUAL * min(usual, self.usual_lowest)))

    def _is_accepted(self, amount: float, tolerance: Tolerance) -> bool:
        if self.accepted is None or tolerance.is_collapse(self.accepted, amount):
            return False
        is_brief = self.low_points < self.accepted_points and not tolerance.follows_failure
        return self.is_accepted_now or is_brief

    def _knows_day_of(self, seconds: float) -> bool:
        """Say whether so little cannot be a day of rest that the job has yet to show.

        A job that runs less than daily may never meet all seven days of the week.
        """
        if self.is_warm_at(seconds):
            return True
        days_ago = [int(seconds // DAY) - day for day in self.days]
        if len(days_ago) < MIN_DAYS_FOR_A_LEVEL:
            return False
        is_infrequent = days_ago[0] >= MAX_WARM_UP_DAYS and days_ago[-1] > 1
        return is_infrequent or any(ago > 0 and ago % 7 == 0 for ago in days_ago[1:])

    def is_warm_at(self, seconds: float) -> bool:
        return self.is_warm or (self.has_seen_a_week and seconds // DAY != self.today)

    def is_overdue(self, seconds: float) -> bool:
        """Say whether a low amount now would make too many low days in a row."""
        low_days = self.low_days + (seconds // DAY != self.today)
        return low_days > MIN_LOW_DAYS + 2 * self.usual_low_days

    def is_idle(self, seconds: float) -> bool:
        """Say whether this hour was idle in an earlier week, give or take a change of clocks.

        Before a week has been seen, yesterday is all that there is to go by.
        """
        hour, lags = int(seconds // HOUR), IDLE_LAGS if self.is_warm else (24, *IDLE_LAGS)
        return any(hour - lag + off in self.idle_hours for lag in lags for off in (-1, 0, 1))

    def learn(
        self, seconds: float, amount: float, collapse: Collapse | None, tolerance: Tolerance
    ) -> None:
        """Learn from a point. `collapse` is what `score` gave, unless a person accepted it."""
        is_new_day, self.is_warm = seconds // DAY != self.today, self.is_warm_at(seconds)
        if not tolerance.is_collapse(self.level, amount):
            self._end_low_days(is_new_day)
        elif self.is_accepted_now and self.is_overdue(seconds):
            self.days, self.lows, self.peaks = [], [], []
            self.level, self.low_days, self.is_accepted_now = 0.0, 0, False
        else:
            self.low_days += is_new_day
        if self.collapse and collapse is None and not self._knows_day_of(self.collapse.start):
            self._learn_first_rest(self.collapse.start, seconds)
        self.today, self.collapse = int(seconds // DAY), collapse
        is_low = tolerance.is_collapse(self.level or self._highest, amount)
        if not is_low:
            self.low_points = 0
        elif not self.is_idle(seconds):
            self.low_points += 1
            if self.is_accepted_now:
                self.accepted_points = max(self.accepted_points, self.low_points)
            # Learned as ordinary, an accepted collapse would excuse one of any length.
            if self.accepted is not None and self.low_points <= self.accepted_points:
                return
        if collapse is None:
            self._learn_day(self.today, amount)
        if is_low and (collapse is None or self.is_idle(seconds)):
            self._learn_idle_hour(int(seconds // HOUR))

    def accept(self, amount: float) -> None:
        """Make so little normal for as long as it goes on, and for as long again later."""
        self.accepted_points = max(self.accepted_points, 1)
        self.accepted = amount if self.accepted is None else min(self.accepted, amount)
        self.is_accepted_now, self.collapse = True, None

    @property
    def _highest(self) -> float:
        return max(self.peaks, default=0.0)

    def _end_low_days(self, is_new_day: bool) -> None:
        was_accepted = 0 < self.low_points <= self.accepted_points
        if self.low_days and self.collapse is None and not was_accepted:
            self.usual_low_days = max(self.usual_low_days, self.low_days - (not is_new_day))
        self.low_days, self.is_accepted_now = 0, False

    def _learn_day(self, number: int, amount: float) -> None:
        days, lows, peaks = self.days, self.lows, self.peaks
        if days and days[-1] == number:
            if amount < lows[-1]:
                lows[-1], self.lowest = amount, min(self.lowest, amount)
            peaks[-1] = max(peaks[-1], amount)
            return
        days.append(number)
        lows.append(amount)
        peaks.append(amount)
        del days[:-DAYS_KEPT], lows[:-DAYS_KEPT], peaks[:-DAYS_KEPT]
        self.lowest = min(lows)
        if len(days) >= MIN_DAYS_FOR_A_LEVEL:
            middle = max(len(peaks) // 2, MIN_DAYS_FOR_A_LEVEL - 1)
            self.level = max(self.level, sorted(peaks)[-1 - middle])
        if not self.has_seen_a_week:
            # The first day may have been seen only in part.
            weekdays = {day % 7 for day in days[1:]}
            self.has_seen_a_week = len(weekdays) == 7 or len(days) >= MAX_WARM_UP_DAYS

    def _learn_first_rest(self, start: float, end: float) -> None:
        """Take a short collapse in the first week for a night or a weekend."""
        if end - start <= MIN_LOW_DAYS * DAY:
            self.lows[-1] = self.lowest = 0.0
            for hour in range(int(start // HOUR), ceil(end / HOUR)):
                self._learn_idle_hour(hour)

    def _learn_idle_hour(self, hour: int) -> None:
        if hour not in self.idle_hours:
            recent = [idle for idle in self.idle_hours if abs(hour - idle) <= max(IDLE_LAGS) + 1]
            self.idle_hours = [*recent, hour]
