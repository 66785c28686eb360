"""When a job runs, learned from when it ran."""

from statistics import median
from typing import NamedTuple

from msgspec import Struct

from downriver.model.times import MAX_CLOCK_LEAD
from downriver.profiles.seconds import DAY, HOUR, WEEK

# Runs this close together are the statements or retries of one turn.
ONE_TURN = 600
LEARNING_GAPS = 9
GAPS_KEPT = 20
PAUSES_KEPT = 40
LAGS_KEPT = 9
PAUSE_MEMORY = 5 * WEEK
ALIKE = 0.25
REGULAR_SHARE = 0.65
# A job that has gone on for this long does not stop for the night.
LONGEST_DAY = 18.5 * HOUR
SUMMER_TIME = HOUR
# Saturday or Sunday somewhere, from Thursday's start, with which 1970 began.
WEEKEND = (DAY + 18 * HOUR, 4 * DAY)
SHORTEST_WEEKEND = 20 * HOUR
LONGEST_WEEKEND = 3 * DAY


class Pause(Struct, array_like=True):
    start: float
    end: float
    trust: int
    """A pause that was reported counts half, so it must come twice before it is expected."""


class Due(NamedTuple):
    expected: float
    latest: float
    interval: float
    may_be_resting: bool
    """It is the job's first weekend, which it may well take off."""

    @property
    def overdue(self) -> float:
        """When a run that has not come is missing, even if the job rests at weekends."""
        return self.latest + (LONGEST_WEEKEND if self.may_be_resting else 0)

    def is_missed_by(self, time: float) -> bool:
        is_rest = self.may_be_resting and time - self.expected >= SHORTEST_WEEKEND
        return time > self.latest and not is_rest


class Schedule(Struct, array_like=True):
    """The usual gap between runs, and the longer pauses that come back each day or week."""

    first: float = 0.0
    last: float | None = None
    gaps: list[float] = []
    delays: list[float] = []
    pauses: list[Pause] = []
    foreseen: int = 0
    """One bit a gap, the latest lowest: whether it was about as long as expected."""
    watched: float = 0.0
    """For how long it has been seen, not counting what came before a first weekend off."""
    least_gap: float = ONE_TURN
    """A run that comes sooner is an extra one, such as a retry, and does not move the schedule."""
    latest_nominal: float = 0.0
    lags: list[float] = []
    """How long after its nominal time each recent run began."""

    @property
    def is_learning(self) -> bool:
        return len(self.gaps) < LEARNING_GAPS or self.watched < LONGEST_DAY

    def is_new_turn(self, time: float) -> bool:
        return self.last is None or time - self.last >= self.least_gap

    def goes_back_to(self, nominal: float, time: float) -> bool:
        """Whether a run at `time` is a backfill: for an earlier moment than one before it was.

        One that lags as the job's runs usually do is none. The other was then ahead of its turn.
        """
        lag = time - nominal
        if -lag > MAX_CLOCK_LEAD.total_seconds():
            return False
        slack = self._interval / 2 if self.gaps else 0
        if nominal < self.latest_nominal and lag > median(self.lags) + slack:
            return True
        self.latest_nominal = max(self.latest_nominal, min(nominal, time))
        if self.is_new_turn(time) or not self.lags:
            self.lags = [*self.lags[1 - LAGS_KEPT :], lag]
        return False

    def due(self, sensitivity: float = 1.0) -> Due | None:
        """None while learning, and for a job that keeps no schedule."""
        if self.last is None or not self._is_kept:
            return None
        interval = self._interval
        expected = self._next_after(self.last, interval)
        # Clocks may have been changed in a pause, or in a long interval.
        clock_change = min(SUMMER_TIME + ONE_TURN, (expected - self.last) / 2)
        grace = max(2 * ONE_TURN, clock_change, interval / 10, 3 * max(self.delays))
        is_weekend = WEEKEND[0] <= expected % WEEK < WEEKEND[1]
        is_young = self.last - self.first < WEEK
        return Due(expected, expected + grace / sensitivity, interval, is_young and is_weekend)

    def learn(self, time: float, *, was_reported: bool) -> None:
        last, self.last = self.last, time
        if last is None:
            self.first = time
            return
        gap = time - last
        interval = self._interval if self.gaps else gap
        delay = gap - interval
        if gap > HOUR and (delay > ALIKE * interval or not self.gaps):
            delay = time - self._next_after(last, interval)
            kept = [pause for pause in self.pauses if pause.end > time - PAUSE_MEMORY]
            self.pauses = [*kept[1 - PAUSES_KEPT :], Pause(last, time, 1 if was_reported else 2)]
        is_jitter = not was_reported and delay <= max(ALIKE * interval, HOUR)
        self.delays = [*self.delays[1 - GAPS_KEPT :], delay if is_jitter else 0.0]
        self.foreseen = (self.foreseen << 1 | (abs(delay) <= ALIKE * interval)) % 2**GAPS_KEPT
        self.gaps = [*self.gaps[1 - GAPS_KEPT :], gap]
        is_break = self.watched < LONGEST_DAY and gap > max(DAY, 2 * interval)
        self.watched = 0 if is_break else self.watched + gap
        self.least_gap = max(ONE_TURN, ALIKE * interval if self._is_kept else 0)

    @property
    def _is_kept(self) -> bool:
        return not self.is_learning and self.foreseen.bit_count() >= REGULAR_SHARE * len(self.gaps)

    @property
    def _interval(self) -> float:
        """Below the median, which for a job that runs twice a night could be its long gap."""
        return sorted(self.gaps)[len(self.gaps) // 3]

    def _next_after(self, time: float, interval: float) -> float:
        """One interval on, or the end of a known pause that would begin here."""
        probe, ends = time + interval / 2, []
        for pause in self.pauses:
            length = pause.end - pause.start
            early = SUMMER_TIME if length > 4 * SUMMER_TIME else 0
            into = (probe + early - pause.start) % (DAY if length < DAY else WEEK) - early
            if into < length and length > (1 + ALIKE) * interval:
                ends += [probe - into + length] * pause.trust
        return max(time + interval, sorted(ends)[-2] if len(ends) > 1 else time)
