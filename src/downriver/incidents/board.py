"""The incidents as they stand, and people's decisions about them."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache, partial

from downriver.anomalies.tuning import matches
from downriver.graph.lineage_graph import LineageGraph
from downriver.incidents.grouping import Group, group_by_cause
from downriver.incidents.odd_runs import gather
from downriver.incidents.outcomes import Outcomes
from downriver.incidents.outlines import Outline
from downriver.incidents.paths import SEEN_BY_PEOPLE, affected_path
from downriver.incidents.ranking import rank_causes
from downriver.incidents.risks import Risks
from downriver.incidents.suspects import REACH
from downriver.incidents.symptoms import Symptom, read_symptoms
from downriver.model.audit import Action
from downriver.model.errors import UnknownNameError
from downriver.model.findings import Anomaly, Resolution, Severity
from downriver.model.incidents import (
    AssetAtRisk,
    Incident,
    IncidentDetails,
    IncidentStatus,
    RootCause,
    Silence,
)
from downriver.store.audit import actions_on, silencings
from downriver.store.decisions import read_decisions
from downriver.store.silences import read_silences

SHORTEST_ID = 4
LIKELY = 0.5


class IncidentBoard:
    """Valid for one read transaction. With `since`, it leaves out what was over before then."""

    def __init__(self, graph: LineageGraph, since: datetime | None = None) -> None:
        connection = graph.connection
        symptoms = read_symptoms(connection, since - REACH if since else None)
        self._graph = graph
        self._since = since
        self._groups = group_by_cause(gather(connection, symptoms), graph)
        self._decisions = read_decisions(connection, (s.anomaly.id for s in symptoms))
        self._outcomes = Outcomes(symptoms, self._decisions)
        self._silences = read_silences(connection, datetime.now(UTC))
        self._actions = actions_on(connection, (s.anomaly.id for s in symptoms))
        self._silencings = silencings(connection, (silence.id for silence in self._silences))
        self._risks = Risks(graph)

    def incidents(self, status: IncidentStatus | None, limit: int) -> list[Incident]:
        """Open ones first, the gravest of them first; otherwise the latest first."""
        standing: list[Group] = []
        resolved: list[Group] = []
        for group in reversed(self._groups):
            if status in (None, now := self._status(group)):
                (resolved if now is IncidentStatus.RESOLVED else standing).append(group)
        standing.sort(key=lambda g: (self._status(g) is not IncidentStatus.OPEN, -_gravest(g).rank))
        shown = [*standing, *resolved][:limit]
        self._risks.prepare(group.runs[0] for group in shown)
        listed = [self._describe(group) for group in shown]
        listed[: len(standing)] = sorted(
            listed[: len(standing)],
            key=lambda found: (found.status is not IncidentStatus.OPEN, -found.severity.rank),
        )
        return listed

    def outlines(self) -> list[Outline]:
        return [
            Outline(
                self._status(group),
                tuple(symptom.anomaly for symptom in _symptoms(group)),
                cache(partial(self._describe, group)),
                frozenset(s.anomaly.id for s in _symptoms(group) if s.is_absence and not s.cleared),
            )
            for group in self._groups
        ]

    def details(self, incident_id: str) -> IncidentDetails:
        group = self._named(incident_id)
        root, graph = group.runs[0], self._graph
        incoming = graph.spanning_arcs(sorted(root.writes), "upstream")
        arcs = [arc for arc in incoming if arc.job_id == root.job_id]
        arcs += graph.spanning_walk(root.writes, "downstream")
        lineage = graph.describe(root.reads | root.writes, arcs)
        return IncidentDetails(self._describe(group), lineage)

    def symptoms(self, incident_id: str) -> list[Symptom]:
        return _symptoms(self._named(incident_id))

    def count_since(self) -> int:
        """Of the resolved incidents that are not cut short by `since`."""
        resolved = (g for g in self._groups if self._status(g) is IncidentStatus.RESOLVED)
        return sum(map(self._is_whole, resolved))

    def has_whole(self, incident_id: str) -> bool:
        return any(map(self._is_whole, self._holding(incident_id)))

    def has_all(self, anomaly_ids: Iterable[str]) -> bool:
        whole = filter(self._is_whole, self._groups)
        return {s.anomaly.id for group in whole for s in _symptoms(group)}.issuperset(anomaly_ids)

    def _is_whole(self, group: Group) -> bool:
        return self._since is None or group.runs[0].began >= self._since

    def _holding(self, start_of_id: str) -> list[Group]:
        return [
            group
            for group in self._groups
            if any(symptom.anomaly.id.startswith(start_of_id) for symptom in _symptoms(group))
        ]

    def _named(self, incident_id: str) -> Group:
        """By any of its anomalies' ids, so an id still works after late events regroup them."""
        found = self._holding(incident_id) if len(incident_id) >= SHORTEST_ID else []
        if len(found) != 1:
            raise UnknownNameError(
                f"no one incident has the id {incident_id!r}; `downriver incidents` lists them"
            )
        return found[0]

    def resolutions(self, anomaly_ids: Collection[str]) -> dict[str, Resolution]:
        """How the resolved incidents that hold these anomalies ended, by anomaly."""
        return {
            key: resolution
            for group in self._groups
            if (keys := [s.anomaly.id for s in _symptoms(group) if s.anomaly.id in anomaly_ids])
            if (resolution := self._outcomes.resolution(group))
            for key in keys
        }

    def _status(self, group: Group) -> IncidentStatus:
        return self._outcomes.status(group)

    def _describe(self, group: Group) -> Incident:
        anomalies = tuple(symptom.anomaly for symptom in _symptoms(group))
        causes, at_risk = rank_causes(group, self._graph), self._risks.of(group.runs[0])
        silences = self._silencing(group, causes[0])
        notes = [
            *(made.note for a in anomalies if (made := self._decisions.get(a.id))),
            *(silence.note for silence in silences),
        ]
        path = affected_path(self._graph, group.runs, at_risk)
        owners = [
            *(o for cause in causes for o in cause.owners),
            *(o for a in at_risk for o in a.owners),
        ]
        return Incident(
            id=anomalies[0].id,
            status=self._status(group),
            severity=_severity(group, at_risk),
            opened=min(anomaly.time for anomaly in anomalies),
            updated=max(anomaly.time for anomaly in anomalies),
            silenced_until=max((silence.until for silence in silences), default=None),
            root_cause=causes[0],
            causes=causes,
            anomalies=anomalies,
            path=tuple(dataset.name for dataset in path),
            path_ids=tuple(dataset.id for dataset in path),
            at_risk=at_risk,
            owners=tuple(dict.fromkeys(owners)),
            notes=tuple(dict.fromkeys(filter(None, notes))),
            actions=self._done_to(anomalies, silences),
            resolution=self._outcomes.resolution(group),
        )

    def _done_to(self, anomalies: Iterable[Anomaly], silences: list[Silence]) -> tuple[Action, ...]:
        own = {action for anomaly in anomalies for action in self._actions.get(anomaly.id, ())}
        covering = {self._silencings[s.id] for s in silences if s.id in self._silencings}
        return tuple(sorted(own | covering, key=lambda action: action.time))

    def _silencing(self, group: Group, cause: RootCause) -> list[Silence]:
        return [
            silence
            for silence in self._silences
            if matches(cause.job.name, silence.job)
            and silence.namespace in (None, cause.job.namespace)
            and silence.kind in (None, group.runs[0].kind)
        ]


def _symptoms(group: Group) -> list[Symptom]:
    return [symptom for run in group.runs for symptom in run.symptoms]


def _gravest(group: Group) -> Severity:
    symptoms = _symptoms(group)
    unannounced = [symptom.anomaly.severity for symptom in symptoms if not symptom.announced]
    return max(unannounced, key=lambda severity: severity.rank, default=Severity.LOW)


def _severity(group: Group, at_risk: tuple[AssetAtRisk, ...]) -> Severity:
    """A grave fault is critical once it has spread, and is likely to reach people."""
    gravest = _gravest(group)
    has_spread = len({run.job_id for run in group.runs}) > 1
    is_seen = any(a.kind in SEEN_BY_PEOPLE and a.probability >= LIKELY for a in at_risk)
    return Severity.CRITICAL if gravest is Severity.HIGH and has_spread and is_seen else gravest
