"""Detectors of runs that fail, checks that fail, and runs that are late."""

from math import remainder

from msgspec import Struct

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list
from downriver.model.profiles import FAILED_CHECKS
from downriver.model.runs import RunState
from downriver.model.times import DAY, HOUR, format_duration, format_time, from_seconds
from downriver.monitoring.behaviour import MAX_CHECKS, digest_of_check
from downriver.monitoring.detectors.metrics import accepted_among
from downriver.monitoring.episodes import WHOLE_RUN
from downriver.monitoring.history import forget_oldest
from downriver.monitoring.schedule import ALIKE
from downriver.plugins.detectors import LEARNING, NORMAL, Observation, Result, Standing

RUNS_REMEMBERED = 32
FLAKY_STREAKS = 4
MAX_FLAKY_STREAK = 3
RUNS_OF_FLAPPING = 8
CALM_SECONDS = 3 * HOUR
# Long enough for the next run of an hourly job.
RETRY_SECONDS = 1.5 * HOUR
# Nobody makes one typing mistake night after night, nor again and again for an hour.
NEXT_NIGHT = 20 * HOUR
MAX_TYPOS = 2
MAX_ERROR_LENGTH = 200
MEMORY_DAYS = 35
DISTANCE = 2.0


class Failures(Struct, array_like=True):
    successes: int = 0
    failures: int = 0
    """One bit a run, the latest lowest."""
    last_failure: float = 0.0
    first_failure: float | None = None
    failing_checks: list[str] = []
    accepted_checks: dict[str, float] = {}
    """Those that a person said may fail, and when each last did."""


class Failure:
    """A run that failed, or a failed check of data.

    A task with tries left, or a job that fails now and then as a matter of course, has some time
    in which to try again. A job that keeps failing and recovering is in one episode until it has
    been calm for some hours. A logged statement that never worked is somebody's typing mistake,
    unless it keeps coming.
    """

    kind = AnomalyKind.FAILURE
    new_state = Failures

    def detect(self, run: Observation, state: Failures) -> Result | None:
        if run.behaviour.will_be_retried:
            return self._failure(run, may_retry=True)
        failed_checks = run.behaviour.failed_checks
        # dbt fails a run for its failed checks.
        broke = not run.completed and not failed_checks
        earlier = state.failures
        state.failures = (earlier << 1 | broke) % 2**RUNS_REMEMBERED
        state.successes += not broke
        if broke:
            state.last_failure = run.time
            if run.behaviour.statement_kind and not state.successes and _is_typo(run, state):
                return None
            return self._failure(run, may_retry=_is_flakiness(earlier))
        if not earlier and failed_checks is None:
            return NORMAL
        is_fresh = earlier and run.time - state.last_failure < CALM_SECONDS
        is_flapping = is_fresh and _streaks(earlier % 2**RUNS_OF_FLAPPING) > 1
        items = {WHOLE_RUN: Standing.ONGOING if is_flapping else Standing.NORMAL}
        if failed_checks is None:
            return Result(items=items)
        return self._checks(run, state, failed_checks, items)

    def _failure(self, run: Observation, *, may_retry: bool) -> Result:
        first_line = (run.behaviour.error or "").strip().partition("\n")[0]
        error, aborted = first_line[:MAX_ERROR_LENGTH].rstrip("."), run.state is RunState.ABORTED
        what = f"{'Was aborted' if aborted else 'Failed'}, where it should have completed"
        details = f"{what}: {error}." if error else f"{what}."
        finding = Finding(self.kind, details, Severity.MEDIUM if aborted else Severity.HIGH)
        items = {WHOLE_RUN: Standing.BROKEN}
        if may_retry:
            return Result(finding=finding, items=items, retry_seconds=RETRY_SECONDS)
        return Result(DISTANCE, finding, items=items)

    def _checks(
        self, run: Observation, state: Failures, failed: list[str], items: dict[str, Standing]
    ) -> Result:
        """Report a check each time that it fails, until it passes or a person accepts it."""
        accepted, failing = state.accepted_checks, set(state.failing_checks)
        passed = set(run.behaviour.passed_checks) if failing else set()
        fixed = {check for check in failing.difference(failed) if digest_of_check(check) in passed}
        since = run.time - MEMORY_DAYS * DAY
        faulty = [check for check in failed if accepted.get(check, since) <= since]
        new = [check for check in faulty if check not in failing]
        excused = {*accepted_among(run, self.kind, faulty, new), *set(failed).difference(faulty)}
        accepted |= dict.fromkeys(sorted(excused), run.time)
        forget_oldest(accepted, MAX_CHECKS)
        still = [check for check in (*state.failing_checks, *new) if check not in fixed]
        state.failing_checks = [check for check in still if check not in excused][-MAX_CHECKS:]
        items |= dict.fromkeys(fixed, Standing.NORMAL)
        items |= dict.fromkeys(excused, Standing.SETTLED)
        items |= dict.fromkeys(faulty, Standing.BROKEN)
        if not faulty:
            return Result(items=items)
        named = new or faulty
        details = f"The check {format_list(named, most=3)} failed, where it should have passed."
        count = Measurement(FAILED_CHECKS, len(failed), *[len(failed) - len(faulty)] * 3)
        finding = Finding(self.kind, details, Severity.HIGH, count)
        return Result(DISTANCE, finding, begins=bool(new), items=items)


class Lateness(Struct, array_like=True):
    shift: float = 0.0
    """By how many seconds the latest runs, if they were late, have moved the schedule."""


class Freshness:
    """A run that began well after it was due. One that never begins is a missing run."""

    kind = AnomalyKind.FRESHNESS
    new_state = Lateness

    def detect(self, run: Observation, state: Lateness) -> Result | None:
        if (due := run.due) is None:
            return LEARNING if run.is_schedule_learning else None
        is_late = due.is_missed_by(run.time)
        delay = run.time - due.expected
        distance = max(delay, 0) / (due.latest - due.expected)
        shift = state.shift + delay
        state.shift = shift if is_late else 0.0
        if not is_late:
            # On time after a late run, it has kept the later hour unless it came early by as much.
            has_moved = abs(remainder(shift, due.interval)) > due.latest - due.expected
            return Result(distance if distance <= 1 else 0.0, settled=has_moved)
        expected = format_time(from_seconds(due.expected))
        details = (
            f"Began {format_duration(delay)} late, where it was expected at {expected}."
            if delay < (1 - ALIKE) * due.interval
            else f"Ran again {format_duration(delay)} after it missed its run of {expected}."
        )
        return Result(distance, Finding(self.kind, details, Severity.MEDIUM))


def _is_typo(run: Observation, state: Failures) -> bool:
    state.first_failure = state.first_failure or run.time
    is_repeated = state.failures.bit_count() > MAX_TYPOS
    return run.time - state.first_failure < (HOUR if is_repeated else NEXT_NIGHT)


def _streaks(failures: int) -> int:
    return (failures & ~(failures >> 1)).bit_count()


def _is_flakiness(earlier: int) -> bool:
    streak = (earlier ^ (earlier + 1)).bit_length()
    return _streaks(earlier) - (earlier & 1) >= FLAKY_STREAKS and streak < MAX_FLAKY_STREAK
