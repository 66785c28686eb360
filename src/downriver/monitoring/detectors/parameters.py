"""The detector of shifts in parameters and literals, which knows that dates move with the runs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from downriver.model.anomalies import AnomalyKind, Finding, Severity
from downriver.model.facets import Scalar
from downriver.model.formatting import format_list, format_range
from downriver.model.times import DAY, EPOCH, from_seconds
from downriver.monitoring.detectors import known_values
from downriver.monitoring.detectors.known_values import NEW_VALUE_DISTANCE, Envelope, KnownValues
from downriver.monitoring.history import MAX_PLACES, forget_oldest
from downriver.plugins.detectors import LEARNING, Observation, Result

DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-/_]?)([01]\d)\2([0-3]\d)(?:[T _-]?\d\d(?:[:.+-]?\d\d+)*Z?)?(?!\d)"
)
ANY_DATE = "<date>"
# A number this near the run's own time, in seconds or milliseconds, is a timestamp.
NEAR_SECONDS = 400 * DAY
MIN_STALL_DAYS = 0.75
MIN_JUMP_DAYS = 3.5
MEMORY = known_values.MEMORY_DAYS * DAY

RANGES_BEYOND = 1.5
MIN_RATIO = 0.1
FEW_VALUES = 5
# With a new value in this many of its recent runs, a new one is normal.
MAX_CHANGES = 3


class Parameter(Struct, array_like=True):
    """What one parameter has been."""

    values: KnownValues = field(default_factory=KnownValues)
    numbers: Envelope = field(default_factory=Envelope)
    ages: Envelope = field(default_factory=Envelope)
    """Of the dates in it, in days before the run."""
    date: float | None = None
    date_moves: int = 0
    last: list[Scalar] = []
    time: float = 0.0
    shrunk: float = 0.0
    """When its list of values last lost one."""
    before_edit: list[Scalar] | None = None
    """What it was before a change that is reported only once."""


class Parameters(Struct, array_like=True):
    by_place: dict[str, Parameter] = {}


class Shift(NamedTuple):
    distance: float
    place: str
    values: list[Scalar]
    before: list[Scalar]
    usual: str
    begins: bool
    is_released: bool


class ParameterShift:
    """A value that a parameter does not take.

    A steady parameter is compared with its known values, a number that keeps changing with its
    range, and a date with its usual age at the time of the run.
    """

    kind = AnomalyKind.PARAMETER_SHIFT
    new_state = Parameters

    def detect(self, run: Observation, state: Parameters) -> Result | None:
        if not run.behaviour.parameters or run.is_backfill:
            return None
        shifts, is_learning, ongoing, settled = [], True, False, False
        for place, values in run.behaviour.parameters.items():
            state.by_place[place] = usual = state.by_place.pop(place, None) or Parameter()
            is_learning = is_learning and usual.values.is_learning_branches(run)
            if shift := self._observe(run, usual, place, values):
                shifts.append(shift)
            settled |= _has_settled(usual, values, shift)
            usual.last, usual.time = values, run.time
            ongoing = ongoing or usual.values.has_untrusted
        forget_oldest(state.by_place, MAX_PLACES)
        if not shifts:
            return LEARNING if is_learning else Result(ongoing=ongoing, settled=settled)
        return Result(
            max(shift.distance for shift in shifts),
            self._describe(shifts),
            begins=any(shift.begins for shift in shifts),
            settled=settled,
            accepted_ahead=all(shift.is_released for shift in shifts),
        )

    def _observe(
        self, run: Observation, usual: Parameter, place: str, values: list[Scalar]
    ) -> Shift | None:
        by_text, dates, numbers = {}, [], []
        for value in values:
            text, moment = _split_date(value, run.time)
            by_text[text] = value
            if moment is not None:
                dates.append(moment)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                numbers.append(value)
        moved = _date_shift(run, usual, max(dates)) if dates else None
        number = sorted(numbers)[len(numbers) // 2] if numbers else None
        far = _distance(number, usual.numbers) * run.sensitivity if number is not None else 0.0
        known, new = usual.values, []
        changes = known.novelty.bit_count()
        is_steady = changes < MAX_CHANGES and not known.is_learning_branches(run)
        # Any edit of a literal matters. Another number must leave its range.
        matters = run.behaviour.fingerprint or not (len(numbers) == len(values) == 1 and far <= 1)
        if is_steady and matters and by_text.keys() - known.present:
            new = known.new_among(by_text, run.time - MEMORY, may_recur=True)
        is_outlier = far > 1 and (bool(new) or changes >= MAX_CHANGES or usual.numbers.outliers > 0)
        if (new or is_outlier) and _follows_calendar(usual, values, run.time):
            new, is_outlier = [], False
        is_cut = _loses_a_value(run, usual, values)
        shift = None
        if new or is_outlier or moved or is_cut:
            span = usual.numbers.low, usual.numbers.high
            wanted = moved or (format_range(*span) if is_outlier else _format(usual.last))
            begins = bool(new or is_cut) and not usual.numbers.outliers
            distance = min(max(far, NEW_VALUE_DISTANCE), 3.0)
            is_released = run.lookups.are_released(run, place, values)
            shift = Shift(distance, place, values, usual.last, wanted, begins, is_released)
        accepted = self.kind in run.accepted or (shift is not None and shift.is_released)
        known.learn(by_text, run.time, new, accepted=accepted)
        if number is not None:
            usual.numbers.learn(number, run.time, is_outlier=is_outlier and not accepted)
        return shift

    def _describe(self, shifts: list[Shift]) -> Finding:
        first = shifts[0]
        others = format_list([f"`{shift.place}`" for shift in shifts[1:]], most=3)
        also = f"; {others} shifted too" if others else ""
        lines = [
            f"{sign}{shift.place}: {_format(values)}"
            for shift in shifts
            for sign, values in (("-", shift.before), ("+", shift.values))
        ]
        seen = f"`{first.place}` was {_format(first.values)}"
        details = f"{seen}, where {first.usual} was expected{also}."
        return Finding(self.kind, details, Severity.MEDIUM, diff="\n".join(lines))


def _has_settled(usual: Parameter, values: list[Scalar], shift: Shift | None) -> bool:
    """Say whether a shift is normal by now. A cut list or an edited date is from its next run."""
    before, usual.before_edit = usual.before_edit, None
    is_gradual = usual.values.has_untrusted or usual.numbers.outliers or usual.ages.outliers
    has_moved = usual.values.has_settled or usual.numbers.has_moved or usual.ages.has_moved
    if shift and not is_gradual:
        usual.before_edit = before or usual.last
    return has_moved or (shift is None and before is not None and values != before)


def _loses_a_value(run: Observation, usual: Parameter, values: list[Scalar]) -> bool:
    """Say whether a list in SQL, as of IN, is shorter than it was, and seldom is."""
    if not (run.behaviour.fingerprint and values and set(values) < set(usual.last)):
        return False
    earlier, usual.shrunk = usual.shrunk, run.time
    is_settled = not (usual.values.is_learning_branches(run) or usual.values.novelty)
    return is_settled and run.time - earlier > MEMORY


def _date_shift(run: Observation, usual: Parameter, moment: float) -> str | None:
    """Learn a date, and say what was expected if it is out of step."""
    is_abnormal = _is_out_of_step(usual, moment, usual.time, run.time)
    advances = usual.date_moves > 1
    accepted = AnomalyKind.PARAMETER_SHIFT in run.accepted
    ages = " to ".join(dict.fromkeys(f"{age:.0f}" for age in (usual.ages.low, usual.ages.high)))
    # A fixed date that was edited is reported once, and has no age to go back to.
    is_outlier = is_abnormal and advances and not accepted
    usual.ages.learn((run.time - moment) / DAY, run.time, is_outlier=is_outlier)
    usual.date_moves += usual.date is not None and moment > usual.date
    usual.date = moment
    if not is_abnormal:
        return None
    return f"a date {ages} days before the run" if advances else _format(usual.last)


def _distance(number: float, usual: Envelope) -> float:
    if usual.is_learning or usual.low <= number <= usual.high:
        return 0.0
    edge = usual.high if number > usual.high else usual.low
    room = max(RANGES_BEYOND * (usual.high - usual.low), MIN_RATIO * abs(edge))
    return abs(number - edge) / room if room else NEW_VALUE_DISTANCE


def _format(values: list[Scalar]) -> str:
    return ", ".join([*map(repr, values[:FEW_VALUES]), *["…"] * (len(values) > FEW_VALUES)])


def _split_date(value: Scalar, now: float) -> tuple[str, float | None]:
    """Split a value into its text without any date, and that date in seconds."""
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
    if found := DATE.search(text):
        with suppress(ValueError):
            day = date(int(found[1]), int(found[3]), int(found[4]))
            return DATE.sub(ANY_DATE, text), (day - EPOCH.date()).total_seconds()
    return text, None


def _follows_calendar(usual: Parameter, values: list[Scalar], now: float) -> bool:
    """Say whether a number moved with the calendar, as `month = 12` becomes `month = 1`."""
    digits = [str(value).replace("-", "") for value in (*usual.last, *values)]
    is_single = len(values) == len(usual.last) == 1
    if not (is_single and all(text.isdecimal() and len(text) <= 6 for text in digits)):
        return False
    pairs = zip(_calendar_numbers(usual.time), _calendar_numbers(now), strict=True)
    return (int(digits[0]), int(digits[1])) in pairs


def _calendar_numbers(seconds: float) -> Iterator[int]:
    """List the numbers that a job may take from today, from yesterday, or from last month."""
    today = from_seconds(seconds)
    for day in (today, today - timedelta(days=1), today - timedelta(days=today.day)):
        quarter, week = (day.month + 2) // 3, day.isocalendar().week
        yield from (day.year, day.month, day.day, day.hour)
        yield from (quarter, week, day.year * 100 + day.month)


def _is_out_of_step(usual: Parameter, moment: float, then: float, now: float) -> bool:
    """Say whether a date is much older or newer, for the run's time, than it has been."""
    ages, age = usual.ages, (now - moment) / DAY
    if ages.is_learning or usual.date is None:
        return False
    advances = usual.date_moves >= known_values.LEARNING_RUNS - 1
    slack = (ages.high - ages.low) / 4
    if moment == usual.date:
        return advances and age > ages.high + max(slack, MIN_STALL_DAYS)
    slack = max(slack, MIN_JUMP_DAYS)
    if ages.low - slack <= age <= ages.high + slack:
        return False
    return advances or not _turns_a_period(usual.date, moment, then, now)


def _turns_a_period(old: float, new: float, then: float, now: float) -> bool:
    """Say whether a date moved to the next week, month or year, which is too rare to learn."""
    step = (new - old - (now - then)) / DAY
    is_first = 1 in (from_seconds(new).day, from_seconds(new + DAY).day)
    new_month = from_seconds(now).month != from_seconds(then - 4 * DAY).month
    return new > old and (step <= 7 or (is_first and step <= (366 if new_month else 31)))
