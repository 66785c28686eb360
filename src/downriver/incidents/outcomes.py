# mypy: ignore-errors
"""Deciding whether an incident is over, and how it ended."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from downriver.incidents.grouping import Group
from downriver.incidents.symptoms import Symptom
from downriver.model.anomalies import Anomaly, AnomalyKind, Resolution, Severity
from downriver.model.incidents import Decision, Incident, IncidentStatus
from downriver.store.decisions import Made

# MERGED incidents.outcomes

BY_DECISION = {Decision.ACCEPTED: Resolution.ACCEPTED, Decision.RESOLVED: Resolution.CLOSED}
OF_OUTPUT = (AnomalyKind.FAILURE, AnomalyKind.VOLUME, AnomalyKind.NULLS)
DEVIATION = AnomalyKind.BEHAVIORAL_DEVIATION


class Outcomes:
    """`symptoms` are those of all incidents, oldest first."""

    def __init__(self, symptoms: Sequence[Symptom], decisions: Mapping[str, Made]) -> None:
        self._symptoms = symptoms
        self._decisions = {key: made.decision for key, made in decisions.items()}

    def status(self, group: Group) -> IncidentStatus:
        symptoms = [symptom for run in group.runs for symptom in run.symptoms]
        made = {symptom: self._decisions.get(symptom.anomaly.id) for symptom in symptoms}
        # A job that was held up by the fault has caught up by running.
        caught_up = {
            symptom
            for run in group.runs
            if run.kind is AnomalyKind.FRESHNESS and group.runs[0].kind is not run.kind
            for symptom in run.symptoms
            if not symptom.is_absence
        }
        if all(s.cleared or s in caught_up or made[s] in BY_DECISION for s in symptoms):
            return IncidentStatus.RESOLVED
        is_known = Decision.ACKNOWLEDGED in made.values()
        return IncidentStatus.ACKNOWLEDGED if is_known else IncidentStatus.OPEN

    def resolution(self, group: Group) -> Resolution | None:
        """An episode's last anomaly tells, since one that a person closed may have gone on."""
        if self.status(group) is not IncidentStatus.RESOLVED:
            return None
        symptoms = [symptom for run in group.runs for symptom in run.symptoms]
        last = {s.episode: s for s in sorted(symptoms, key=attrgetter("anomaly.time"))}
        found = {self._resolution(symptom, last) for symptom in last.values()}
        return next(resolution for resolution in Resolution if resolution in found)

    def _resolution(self, symptom: Symptom, own: Mapping[str, Symptom]) -> Resolution:
        decision = self._decisions.get(symptom.anomaly.id)
        # A low similarity beside other findings clears at once, and so has no end of its own.
        if symptom.kind is DEVIATION and symptom.cleared and symptom.resolution is None:
            return Resolution.RECOVERED
        if decision in BY_DECISION:
            return BY_DECISION[decision]
        if symptom.resolution is not Resolution.ACCEPTED and self._gave_way(symptom, own):
            return Resolution.SUPERSEDED
        return symptom.resolution or Resolution.RECOVERED

    def _gave_way(self, symptom: Symptom, own: Mapping[str, Symptom]) -> bool:
        """Whether it cleared while its job had a newer fault, or was still short of its rows."""
        if (cleared := symptom.cleared) is None:
            return False
        return any(
            fault.episode not in own
            and fault.began <= cleared
            and (fault.cleared is None or fault.cleared > cleared)
            and (fault.began >= symptom.began or self._is_undecided_loss(fault))
            for fault in self._first_faults.get(symptom.anomaly.job_id, ())
        )

    def _is_undecided_loss(self, fault: Symptom) -> bool:
        is_loss = fault.kind is AnomalyKind.VOLUME and fault.anomaly.severity is Severity.HIGH
        return is_loss and self._decisions.get(fault.anomaly.id) not in BY_DECISION

    @cached_property
    def _first_faults(self) -> dict[str, list[Symptom]]:
        """By job: the start of each episode in which it failed or wrote the wrong data."""
        first = {s.episode: s for s in reversed(self._symptoms) if s.kind in OF_OUTPUT}
        by_job: defaultdict[str, list[Symptom]] = defaultdict(list)
        for symptom in first.values():
            by_job[symptom.anomaly.job_id].append(symptom)
        return by_job


# MERGED incidents.outlines
# An incident without its causes and assets at risk, which cost far more to work out.


class Outline(NamedTuple):
    status: IncidentStatus
    anomalies: tuple[Anomaly, ...]
    in_full: Callable[[], Incident]
    """Valid as long as the board is."""
    missing: frozenset[str] = frozenset()
    """The ids of its anomalies that are runs which still have not come, or not ended."""
