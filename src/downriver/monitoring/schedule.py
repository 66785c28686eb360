"""A job's schedule, learned from when it ran. Times are seconds since 1970."""

from statistics import median

from msgspec import Struct

from downriver.model.anomalies import AnomalyKind
from downriver.model.profiles import MAX_WEEKEND, Due
from downriver.model.times import DAY, HOUR, MAX_CLOCK_LEAD, WEEK
from downriver.plugins.detectors import Observation

# Runs this close together are the statements or retries of one turn.
ONE_TURN = 600
LEARNING_GAPS = 9
GAPS_KEPT = 20
PAUSES_KEPT = 40
LAGS_KEPT = 9
PAUSE_MEMORY = 5 * WEEK
DOUBTED, TRUSTED = 1, 2
ALIKE = 0.25
REGULAR_SHARE = 0.65
# A job that has gone on for this long does not stop for the night.
MAX_WORKING_DAY = 18.5 * HOUR
SUMMER_TIME = HOUR
# Saturday or Sunday somewhere, from Thursday's start, with which 1970 began.
WEEKEND = (DAY + 18 * HOUR, 4 * DAY)


class Pause(Struct, array_like=True):
    start: float
    end: float
    trust: int
    """It takes `TRUSTED` to expect a pause, so one of less must come twice."""

    @property
    def length(self) -> float:
        return self.end - self.start

    def looks_like_a_rest(self, first_run: float) -> bool:
        """Say whether it is a night, a weekend, or a weekend's worth of the job's first week."""
        if self.length > MAX_WEEKEND + ALIKE * DAY:
            return False
        until_weekend = (WEEKEND[0] - self.start) % WEEK
        is_weekend = until_weekend < self.length or WEEKEND[0] <= self.start % WEEK < WEEKEND[1]
        return self.length < DAY or is_weekend or self.end - first_run < WEEK + ALIKE * DAY

    def left_at(self, time: float) -> float:
        """Measure how much of it would be left at `time`, if it came back each day or week."""
        early = SUMMER_TIME if self.length > 4 * SUMMER_TIME else 0
        into = (time + early - self.start) % (DAY if self.length < DAY else WEEK) - early
        return self.length - into

    def is_contradicted_by(self, time: float, interval: float) -> bool:
        """Say whether a run at `time` falls well inside it."""
        margin = interval / 2 + (SUMMER_TIME if self.length > 4 * SUMMER_TIME else 0)
        return margin < self.left_at(time) < self.length - margin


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
    min_gap: float = ONE_TURN
    """A run that comes sooner is an extra one, such as a retry, and does not move the schedule."""
    latest_nominal: float = 0.0
    lags: list[float] = []
    """How long after its nominal time each recent run began."""
    long_pauses: list[Pause] = []
    """The last two of a week or more, which have no place in the day or the week."""
    interval: float = 0.0
    """The usual gap. It is below the median, which for two runs a night could be the long gap."""
    is_kept: bool = False
    """The job is regular enough to be late."""

    @property
    def is_learning(self) -> bool:
        return len(self.gaps) < LEARNING_GAPS or self.watched < MAX_WORKING_DAY

    def is_new_turn(self, time: float) -> bool:
        return self.last is None or time - self.last >= self.min_gap

    def observe(self, run: Observation) -> None:
        """Note on a run how it stands to the schedule, and then learn from it."""
        run.interval = self.interval if self.is_kept else None
        nominal = run.behaviour.nominal_time
        run.is_backfill = bool(nominal and self._goes_back_to(nominal, run.time))
        if run.is_backfill or not self.is_new_turn(run.time):
            return
        run.due, run.is_schedule_learning = self.due(run.sensitivity), self.is_learning
        is_late = run.due is not None and run.due.is_missed_by(run.time)
        is_accepted = AnomalyKind.FRESHNESS in run.accepted
        self.learn(run.time, was_reported=is_late and not is_accepted, is_accepted=is_accepted)

    def _goes_back_to(self, nominal: float, time: float) -> bool:
        """Say whether a run at `time` is a backfill: for an earlier moment than one before it was.

        One that lags as the job's runs usually do is none. The other was then ahead of its turn.
        """
        lag = time - nominal
        if -lag > MAX_CLOCK_LEAD.total_seconds():
            return False
        if nominal < self.latest_nominal and lag > median(self.lags) + self.interval / 2:
            return True
        self.latest_nominal = max(self.latest_nominal, min(nominal, time))
        if self.is_new_turn(time) or not self.lags:
            self.lags = [*self.lags[1 - LAGS_KEPT :], lag]
        return False

    def due(self, sensitivity: float = 1.0) -> Due | None:
        """Predict the next run. None while learning, and for a job that keeps no schedule."""
        if self.last is None or not self.is_kept:
            return None
        interval = self.interval
        expected = self._next_after(self.last, interval)
        # Clocks may have been changed in a pause, or in a long interval.
        clock_change = min(SUMMER_TIME + ONE_TURN, (expected - self.last) / 2)
        jitter, limit = max(self.delays), _max_jitter(interval)
        if jitter > limit:
            jitter = max((delay for delay in self.delays if delay <= limit), default=0)
        grace = max(2 * ONE_TURN, clock_change, interval / 10, 3 * jitter)
        is_weekend = WEEKEND[0] <= expected % WEEK < WEEKEND[1]
        is_young = self.last - self.first < WEEK
        return Due(expected, expected + grace / sensitivity, interval, is_young and is_weekend)

    def learn(self, time: float, *, was_reported: bool, is_accepted: bool) -> None:
        last, self.last = self.last, time
        if last is None:
            self.first = time
            return
        gap = time - last
        interval = self.interval if self.gaps else gap
        delay = gap - interval
        if self.pauses:
            self._review_pauses(last, time, interval)
        if gap > HOUR and (delay > ALIKE * interval or not self.gaps):
            delay = time - self._next_after(last, interval)
            pause = Pause(last, time, DOUBTED)
            if is_accepted or (pause.looks_like_a_rest(self.first) and not was_reported):
                pause.trust = TRUSTED
            if gap < WEEK:
                self.pauses = [*self.pauses[1 - PAUSES_KEPT :], pause]
            else:
                self.long_pauses = [*self.long_pauses[-1:], pause]
        if len(self.gaps) == 1 and interval > max(MAX_WEEKEND + DAY, 2 * gap):
            # The first run was a trial, and the job's life begins with the second.
            self.first, self.watched = last, 0
        is_jitter = not was_reported and delay <= _max_jitter(interval)
        self.delays = [*self.delays[1 - GAPS_KEPT :], delay if is_jitter else 0.0]
        self.foreseen = (self.foreseen << 1 | (abs(delay) <= ALIKE * interval)) % 2**GAPS_KEPT
        self.gaps = [*self.gaps[1 - GAPS_KEPT :], gap]
        is_break = self.watched < MAX_WORKING_DAY and gap > max(DAY, 2 * interval)
        self.watched = 0 if is_break else self.watched + gap
        self.interval = sorted(self.gaps)[len(self.gaps) // 3]
        is_regular = self.foreseen.bit_count() >= REGULAR_SHARE * len(self.gaps)
        self.is_kept = is_regular and not self.is_learning
        self.min_gap = max(ONE_TURN, ALIKE * interval if self.is_kept else 0)

    def _review_pauses(self, last: float, time: float, interval: float) -> None:
        """Forget old pauses, and doubt those that the job has run through.

        Whole weeks in which it did not run say nothing of its pauses, and do not age them.
        """
        idle = (time - last) // WEEK * WEEK
        self.pauses = [
            Pause(
                pause.start + idle,
                pause.end + idle,
                DOUBTED if pause.is_contradicted_by(time, interval) else pause.trust,
            )
            for pause in self.pauses
            if pause.end + idle > time - PAUSE_MEMORY
        ]

    def _next_after(self, time: float, interval: float) -> float:
        """Find the next run: one interval on, or the end of a known pause that would begin here."""
        if not (self.pauses or self.long_pauses):
            return time + interval
        probe, ends = time + interval / 2, []
        for pause in self.pauses:
            if pause.length > (1 + ALIKE) * interval and (left := pause.left_at(probe)) > 0:
                ends += [probe + left] * pause.trust
        end = sorted(ends)[-TRUSTED] if len(ends) >= TRUSTED else time
        return max(time + interval, end, time + self._long_pause_at(time, interval))

    def _long_pause_at(self, time: float, interval: float) -> float:
        """Predict a long pause that came twice, if the job has run as long as it did between."""
        if len(self.long_pauses) < 2:
            return 0
        earlier, later = self.long_pauses
        shorter, longer = sorted((earlier.length, later.length))
        worked, usual = time - later.end, later.start - earlier.end
        is_its_time = abs(worked - usual) <= max(ALIKE * usual, interval / 2)
        return longer if is_its_time and longer <= (1 + ALIKE) * shorter else 0


def _max_jitter(interval: float) -> float:
    return max(ALIKE * interval, HOUR)
