"""MERGED"""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from downriver.model.anomalies import AnomalyKind, Finding, Severity
from downriver.model.facets import Scalar
from downriver.model.formatting import format_list, format_range
from downriver.model.times import DAY, EPOCH, from_seconds
from downriver.monitoring.detector import LEARNING, Evidence, Opinion
from downriver.monitoring.detectors.changes import (
    NEWS_DISTANCE,
    NOVELTY_MEMORY_DAYS,
    is_still_learning,
)
from downriver.monitoring.history import MAX_PLACES, forget_oldest
from downriver.monitoring.job_baselines import LEARNING_RUNS, Envelope, Habit, JobBaselines

# MERGED anomalies.detectors.dates
# Parameters that follow the calendar, which is normal, and when they stop doing so.

DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-/_]?)([01]\d)\2([0-3]\d)(?:[T _-]?\d\d(?:[:.+-]?\d\d+)*Z?)?(?!\d)"
)
ANY_DATE = "<date>"
# A number this near the run's own time, in seconds or milliseconds, is a timestamp.
NEAR_SECONDS = 400 * DAY
MIN_STALL_DAYS = 0.75
MIN_JUMP_DAYS = 3.5
FIELDS: tuple[Callable[[datetime], int], ...] = (
    lambda moment: moment.year,
    lambda moment: moment.month,
    lambda moment: moment.day,
    lambda moment: moment.hour,
    lambda moment: (moment.month + 2) // 3,
    lambda moment: moment.isocalendar().week,
    lambda moment: moment.year * 100 + moment.month,
)
SHIFTS: tuple[Callable[[datetime], datetime], ...] = (
    lambda moment: moment,
    lambda moment: moment - timedelta(days=1),
    lambda moment: moment - timedelta(days=moment.day),
)


def split_date(value: Scalar, now: float) -> tuple[str, float | None]:
    """The value's spelling with any date taken out, and that date in seconds."""
    if isinstance(value, str):
        return _in_text(value)
    if isinstance(value, int | float) and value > 19_000_000:
        for seconds in (value, value / 1_000):
            if abs(seconds - now) < NEAR_SECONDS:
                return ANY_DATE, seconds
        if (found := _in_text(str(value)))[0] == ANY_DATE:
            return found
    return str(value), None


@lru_cache(maxsize=256)
def _in_text(text: str) -> tuple[str, float | None]:
    found = DATE.search(text)
    try:
        day = found and date(int(found[1]), int(found[3]), int(found[4]))
    except ValueError:
        day = None
    if not day:
        return text, None
    return DATE.sub(ANY_DATE, text), (day - EPOCH.date()).total_seconds()


def follows_calendar(old: Scalar, then: float, new: Scalar, now: float) -> bool:
    """True of `month = 12` becoming `month = 1` with the new year."""
    digits = [str(value).replace("-", "") for value in (old, new)]
    if not all(text.isdecimal() and len(text) <= 6 for text in digits):
        return False
    before, after = from_seconds(then), from_seconds(now)
    return any(
        field(shift(before)) == int(digits[0]) and field(shift(after)) == int(digits[1])
        for field in FIELDS
        for shift in SHIFTS
    )


def is_out_of_step(habit: Habit, moment: float, then: float, now: float) -> bool:
    """Whether a date is much older or newer, for the run's time, than it has been."""
    ages, age = habit.ages, (now - moment) / DAY
    if ages.is_learning or habit.date is None:
        return False
    advances = habit.date_moves >= LEARNING_RUNS - 1
    slack = (ages.high - ages.low) / 4
    if moment == habit.date:
        return advances and age > ages.high + max(slack, MIN_STALL_DAYS)
    slack = max(slack, MIN_JUMP_DAYS)
    if ages.low - slack <= age <= ages.high + slack:
        return False
    return advances or not _turns_a_period(habit.date, moment, then, now)


def _turns_a_period(old: float, new: float, then: float, now: float) -> bool:
    """The start of a week, month or year moves too seldom to have been learned."""
    step = (new - old - (now - then)) / DAY
    is_first = 1 in (from_seconds(new).day, from_seconds(new + DAY).day)
    new_month = from_seconds(now).month != from_seconds(then - 4 * DAY).month
    return new > old and (step <= 7 or (is_first and step <= (366 if new_month else 31)))


# MERGED anomalies.detectors.parameters

RANGES_BEYOND = 1.5
MIN_RATIO = 0.1
FEW_VALUES = 5
# With a new value in this many of its recent runs, a new one is no news.
UNSETTLED = 3


class Shift(NamedTuple):
    distance: float
    place: str
    values: list[Scalar]
    before: list[Scalar]
    usual: str
    begins: bool


class ParameterShift:
    """A value that a parameter does not take.

    A settled parameter is judged by its known values, a number that keeps changing by its range,
    and a date by its age at the time of the run.
    """

    kind = AnomalyKind.PARAMETER_SHIFT

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        if not run.behaviour.parameters:
            return None
        shifts, is_learning, troubled, settled = [], True, False, False
        for place, values in run.behaviour.parameters.items():
            habit = norms.habits.pop(place, None) or Habit()
            norms.habits[place] = habit
            is_learning = is_learning and is_still_learning(run, habit.values)
            if shift := self._observe(run, habit, place, values):
                shifts.append(shift)
            settled |= _has_settled(habit, values, shift)
            habit.last, habit.time = values, run.time
            troubled = troubled or habit.values.is_troubled
        forget_oldest(norms.habits, MAX_PLACES)
        if not shifts:
            return LEARNING if is_learning else Opinion(troubled=troubled, settled=settled)
        return Opinion(
            max(shift.distance for shift in shifts),
            self._describe(shifts),
            begins=any(shift.begins for shift in shifts),
            troubled=True,
            settled=settled,
            announced=all(run.records.are_released(run, s.place, s.values) for s in shifts),
        )

    def _observe(
        self, run: Evidence, habit: Habit, place: str, values: list[Scalar]
    ) -> Shift | None:
        spelled, dates, numbers = {}, [], []
        for value in values:
            text, moment = split_date(value, run.time)
            spelled[text] = value
            if moment is not None:
                dates.append(moment)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                numbers.append(value)
        moved = _date_shift(run, habit, max(dates)) if dates else None
        number = sorted(numbers)[len(numbers) // 2] if numbers else None
        far = _distance(number, habit.numbers) * run.sensitivity if number is not None else 0.0
        changes = habit.values.novelty.bit_count()
        news = (
            habit.values.news(spelled, run.time, NOVELTY_MEMORY_DAYS) if changes < UNSETTLED else []
        )
        # Any edit of a literal matters. Another number must leave its range.
        is_in_range = len(numbers) == len(values) == 1 and far <= 1
        if (
            news
            and not run.behaviour.fingerprint
            and (is_in_range or is_still_learning(run, habit.values))
        ):
            news = []
        is_stray = far > 1 and (bool(news) or changes >= UNSETTLED or habit.numbers.strays > 0)
        if (news or is_stray) and _is_calendar(run, habit, values):
            news, is_stray = [], False
        is_cut = _loses_a_value(run, habit, values)
        shift = None
        if news or is_stray or moved or is_cut:
            span = habit.numbers.low, habit.numbers.high
            usual = moved or (format_range(*span) if is_stray else _spell(habit.last))
            begins = bool(news or is_cut) and not habit.numbers.strays
            distance = min(max(far, NEWS_DISTANCE), 3.0)
            shift = Shift(distance, place, values, habit.last, usual, begins)
        expected = self.kind in run.expected or (
            shift is not None and run.records.are_released(run, place, values)
        )
        habit.values.learn(spelled, run.time, news, expected=expected)
        if number is not None:
            habit.numbers.learn(number, run.time, is_stray=is_stray and not expected)
        return shift

    def _describe(self, shifts: list[Shift]) -> Finding:
        first = shifts[0]
        others = format_list([f"`{shift.place}`" for shift in shifts[1:]], most=3)
        also = f"; {others} shifted too" if others else ""
        lines = [
            f"{sign}{shift.place}: {_spell(values)}"
            for shift in shifts
            for sign, values in (("-", shift.before), ("+", shift.values))
        ]
        return Finding(
            self.kind,
            f"`{first.place}` was {_spell(first.values)}, where {first.usual} was expected{also}.",
            Severity.MEDIUM,
            diff="\n".join(lines),
        )


def _has_settled(habit: Habit, values: list[Scalar], shift: Shift | None) -> bool:
    """Whether a shift is the norm by now. A cut list or an edited date is so from its next run."""
    before, habit.before_edit = habit.before_edit, None
    is_gradual = habit.values.is_troubled or habit.numbers.strays or habit.ages.strays
    has_moved = habit.values.has_settled or habit.numbers.has_moved or habit.ages.has_moved
    if shift and not is_gradual:
        habit.before_edit = before or habit.last
    return has_moved or (shift is None and before is not None and values != before)


def _loses_a_value(run: Evidence, habit: Habit, values: list[Scalar]) -> bool:
    """A list in SQL, as of IN, that is shorter than it was. One that often is, is no news."""
    if not (run.behaviour.fingerprint and values and set(values) < set(habit.last)):
        return False
    earlier, habit.shrunk = habit.shrunk, run.time
    is_settled = not (is_still_learning(run, habit.values) or habit.values.novelty)
    return is_settled and run.time - earlier > NOVELTY_MEMORY_DAYS * DAY


def _date_shift(run: Evidence, habit: Habit, moment: float) -> str | None:
    """What was expected of a date that is out of step."""
    is_odd = is_out_of_step(habit, moment, habit.time, run.time)
    advances = habit.date_moves > 1
    expected = AnomalyKind.PARAMETER_SHIFT in run.expected
    usual = " to ".join(dict.fromkeys(f"{age:.0f}" for age in (habit.ages.low, habit.ages.high)))
    # A fixed date that was edited is news once, and has no age to go back to.
    habit.ages.learn(
        (run.time - moment) / DAY, run.time, is_stray=is_odd and advances and not expected
    )
    habit.date_moves += habit.date is not None and moment > habit.date
    habit.date = moment
    if not is_odd:
        return None
    return f"a date {usual} days before the run" if advances else _spell(habit.last)


def _distance(number: float, usual: Envelope) -> float:
    if usual.is_learning or usual.low <= number <= usual.high:
        return 0.0
    edge = usual.high if number > usual.high else usual.low
    room = max(RANGES_BEYOND * (usual.high - usual.low), MIN_RATIO * abs(edge))
    return abs(number - edge) / room if room else NEWS_DISTANCE


def _is_calendar(run: Evidence, habit: Habit, values: list[Scalar]) -> bool:
    is_single = len(values) == len(habit.last) == 1
    return is_single and follows_calendar(habit.last[0], habit.time, values[0], run.time)


def _spell(values: list[Scalar]) -> str:
    return ", ".join([*map(repr, values[:FEW_VALUES]), *["…"] * (len(values) > FEW_VALUES)])
