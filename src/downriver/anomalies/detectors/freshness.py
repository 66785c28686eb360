from math import remainder

from downriver.anomalies.detector import LEARNING, Evidence, Opinion
from downriver.model.findings import AnomalyKind, Finding, Severity
from downriver.model.times import from_seconds, spell_duration, spell_time
from downriver.profiles.norms import Norms
from downriver.profiles.norms.schedule import ALIKE


class Freshness:
    """A run that began well after it was due. `incidents.absences` sees to one that never does."""

    kind = AnomalyKind.FRESHNESS

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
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
        expected = spell_time(from_seconds(due.expected))
        details = (
            f"Began {spell_duration(delay)} late, where it was expected at {expected}."
            if delay < (1 - ALIKE) * due.interval
            else f"Ran again {spell_duration(delay)} after it missed its run of {expected}."
        )
        return Opinion(distance, Finding(self.kind, details, Severity.MEDIUM), troubled=True)
