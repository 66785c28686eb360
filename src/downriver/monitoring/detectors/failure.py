"""MERGED"""

from math import remainder

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list
from downriver.model.profiles import FAILED_CHECKS
from downriver.model.runs import RunState
from downriver.model.times import DAY, HOUR, format_duration, format_time, from_seconds
from downriver.monitoring.behaviour import MAX_CHECKS, digest_of_check
from downriver.monitoring.detector import LEARNING, WHOLE_RUN, Evidence, Opinion, Standing
from downriver.monitoring.history import forget_oldest
from downriver.monitoring.job_baselines import JobBaselines
from downriver.monitoring.schedule import ALIKE

# MERGED anomalies.detectors.failure

RUNS_REMEMBERED = 32
FLAKY_SPELLS = 4
FLAKY_STREAK = 3
RUNS_OF_FLAPPING = 8
CALM_SECONDS = 3 * HOUR
# Long enough for the next run of an hourly job.
RETRY_SECONDS = 1.5 * HOUR
# Nobody makes one typing mistake night after night, nor again and again for an hour.
NEXT_NIGHT = 20 * HOUR
MAX_TYPOS = 2
LONGEST_ERROR = 200
MEMORY_DAYS = 35
DISTANCE = 2.0


class Failure:
    """A run that failed, or a data check that it found failing.

    A task with tries left, or a job that fails now and then as a matter of course, has some time
    in which to try again. A job that keeps failing and recovering is in one trouble until it has
    been calm for some hours. A logged statement that never worked is somebody's typing mistake,
    unless it keeps coming.
    """

    kind = AnomalyKind.FAILURE

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        if run.behaviour.will_be_retried:
            return self._breakage(run, may_retry=True)
        failed_checks = run.behaviour.failed_checks
        # dbt fails a run for its failed checks.
        broke = not run.completed and not failed_checks
        earlier = norms.failures
        norms.failures = (earlier << 1 | broke) % 2**RUNS_REMEMBERED
        norms.successes += not broke
        if broke:
            norms.last_failure = run.time
            if run.behaviour.statement_kind and not norms.successes and _is_typo(run, norms):
                return None
            return self._breakage(run, may_retry=_is_flakiness(earlier))
        is_fresh = earlier and run.time - norms.last_failure < CALM_SECONDS
        is_flapping = is_fresh and _spells(earlier % 2**RUNS_OF_FLAPPING) > 1
        subjects = {WHOLE_RUN: Standing.TROUBLED if is_flapping else Standing.NORMAL}
        if failed_checks is None:
            return Opinion(subjects=subjects)
        return self._checks(run, norms, failed_checks, subjects)

    def _breakage(self, run: Evidence, *, may_retry: bool) -> Opinion:
        error = (run.behaviour.error or "").strip().partition("\n")[0][:LONGEST_ERROR].rstrip(".")
        aborted = run.state is RunState.ABORTED
        details = f"{'Was aborted' if aborted else 'Failed'}, where it should have completed"
        finding = Finding(
            self.kind,
            f"{details}: {error}." if error else f"{details}.",
            Severity.MEDIUM if aborted else Severity.HIGH,
        )
        subjects = {WHOLE_RUN: Standing.BROKEN}
        if may_retry:
            return Opinion(finding=finding, subjects=subjects, retry_seconds=RETRY_SECONDS)
        return Opinion(DISTANCE, finding, subjects=subjects)

    def _checks(
        self, run: Evidence, norms: JobBaselines, failed: list[str], subjects: dict[str, Standing]
    ) -> Opinion:
        """A check is faulty each time that it fails, until it passes or a person accepts it."""
        accepted, failing = norms.accepted_checks, set(norms.failing_checks)
        passed = set(run.behaviour.passed_checks) if failing else set()
        mended = {check for check in failing.difference(failed) if digest_of_check(check) in passed}
        since = run.time - MEMORY_DAYS * DAY
        faulty = [check for check in failed if accepted.get(check, since) <= since]
        news = [check for check in faulty if check not in failing]
        excused = {*run.accepted(self.kind, faulty, news), *set(failed).difference(faulty)}
        accepted |= dict.fromkeys(sorted(excused), run.time)
        forget_oldest(accepted, MAX_CHECKS)
        still = [check for check in (*norms.failing_checks, *news) if check not in mended]
        norms.failing_checks = [check for check in still if check not in excused][-MAX_CHECKS:]
        subjects |= dict.fromkeys(mended, Standing.NORMAL)
        subjects |= dict.fromkeys(excused, Standing.SETTLED)
        subjects |= dict.fromkeys(faulty, Standing.BROKEN)
        if not faulty:
            return Opinion(subjects=subjects)
        named = news or faulty
        details = f"The check {format_list(named, most=3)} failed, where it should have passed."
        count = Measurement(FAILED_CHECKS, len(failed), *[len(failed) - len(faulty)] * 3)
        finding = Finding(self.kind, details, Severity.HIGH, count)
        return Opinion(DISTANCE, finding, begins=bool(news), subjects=subjects)


def _is_typo(run: Evidence, norms: JobBaselines) -> bool:
    norms.first_failure = norms.first_failure or run.time
    is_repeated = norms.failures.bit_count() > MAX_TYPOS
    return run.time - norms.first_failure < (HOUR if is_repeated else NEXT_NIGHT)


def _spells(failures: int) -> int:
    return (failures & ~(failures >> 1)).bit_count()


def _is_flakiness(earlier: int) -> bool:
    streak = (earlier ^ (earlier + 1)).bit_length()
    return _spells(earlier) - (earlier & 1) >= FLAKY_SPELLS and streak < FLAKY_STREAK


# MERGED anomalies.detectors.freshness


class Freshness:
    """A run that began well after it was due. `incidents.absences` sees to one that never does."""

    kind = AnomalyKind.FRESHNESS

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        schedule = run.schedule
        if not schedule.is_new_turn(run.time):
            return None
        is_learning, due = schedule.is_learning, schedule.due(run.sensitivity)
        is_late = due is not None and due.is_missed_by(run.time)
        is_accepted = self.kind in run.expected
        schedule.learn(run.time, was_reported=is_late and not is_accepted, is_accepted=is_accepted)
        if due is None:
            return LEARNING if is_learning else None
        delay = run.time - due.expected
        distance = max(delay, 0) / (due.latest - due.expected)
        shift = norms.schedule_shift + delay
        norms.schedule_shift = shift if is_late else 0.0
        if not is_late:
            # On time after a late run, it has kept the later hour unless it came early by as much.
            has_moved = abs(remainder(shift, due.interval)) > due.latest - due.expected
            return Opinion(distance if distance <= 1 else 0.0, settled=has_moved)
        expected = format_time(from_seconds(due.expected))
        details = (
            f"Began {format_duration(delay)} late, where it was expected at {expected}."
            if delay < (1 - ALIKE) * due.interval
            else f"Ran again {format_duration(delay)} after it missed its run of {expected}."
        )
        return Opinion(distance, Finding(self.kind, details, Severity.MEDIUM), troubled=True)
