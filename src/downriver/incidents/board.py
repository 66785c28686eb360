# mypy: ignore-errors
"""The incidents as they stand, and people's decisions about them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from msgspec.structs import asdict

from downriver.impact.prediction import LIKELY, reachable_datasets
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.incidents.anomalous_runs import OddRun, gather
from downriver.incidents.causality import REACH
from downriver.incidents.grouping import Group, group_by_cause
from downriver.incidents.outcomes import Outcomes, Outline
from downriver.incidents.root_cause import SEEN_BY_PEOPLE, affected_path, rank_causes
from downriver.incidents.symptoms import Symptom, horizon, read_symptoms
from downriver.lineage.graph import LineageGraph
from downriver.model.access import Action
from downriver.model.anomalies import Anomaly, AnomalyKind, Resolution, Severity
from downriver.model.changes import Change, ChangeKind, Outcome
from downriver.model.errors import TooManyEdgesError, UnknownNameError
from downriver.model.incidents import (
    AssetAtRisk,
    Incident,
    IncidentDetails,
    IncidentStatus,
    RootCause,
    Silence,
)
from downriver.monitoring.detection import matches
from downriver.store.access import actions_on, silencings
from downriver.store.decisions import read_decisions, read_silences

# MERGED incidents.risks
# What an incident puts at risk: its root cause, as a change for the impact model to follow.

# Each is a prediction of its own, so what lies past further outputs is listed at even odds.
MAX_CHANGES = 12
DELAYING = (AnomalyKind.FRESHNESS, AnomalyKind.DURATION, AnomalyKind.CPU, AnomalyKind.MEMORY)


class Risks:
    """Valid for one read transaction."""

    def __init__(self, graph: LineageGraph) -> None:
        self._graph = graph
        self._landscape = DownstreamSubgraph(graph)
        self._reached_by = cache(self._predict)

    def prepare(self, roots: Iterable[OddRun]) -> None:
        """Reading what lies downstream of many at once takes no more queries than of one."""
        self._landscape.survey(*(node for root in roots for node in root.writes))

    def of(self, root: OddRun) -> tuple[AssetAtRisk, ...]:
        broke = root.kind is AnomalyKind.FAILURE and not root.symptoms[0].is_failed_check
        odds = dict.fromkeys(
            sorted(root.writes), (1.0, Outcome.FAILS if broke else Outcome.CHANGES)
        )
        faults = _faults(root.symptoms[0].anomaly, broke)
        changes = [Change(dataset=node, **fault) for fault in faults for node in odds]
        for change in changes[:MAX_CHANGES]:
            for node, probability, outcome in self._reached_by(change):
                if probability > odds.get(node, (-1.0,))[0]:
                    odds[node] = probability, outcome
        unasked = root.writes - {change.dataset for change in changes[:MAX_CHANGES]}
        for node in self._graph.routes_from(unasked):
            odds.setdefault(node, (LIKELY, Outcome.CHANGES))
        known = self._graph.datasets(odds)
        assets = [
            AssetAtRisk(**asdict(known[node]), outcome=outcome, probability=probability)
            for node, (probability, outcome) in odds.items()
            if node in known
        ]
        return tuple(sorted(assets, key=lambda asset: -asset.probability))

    def _predict(self, change: Change) -> list[tuple[str, float, Outcome]]:
        try:
            assets = reachable_datasets(self._landscape, change.dataset, change)
        except TooManyEdgesError:
            # All that it may reach is at risk, though how likely each is cannot be worked out.
            routes = self._graph.routes_from([change.dataset])
            return [(node, LIKELY, Outcome.CHANGES) for node in routes]
        except UnknownNameError:
            # The column is an input's, or is gone already.
            whole = Change(ChangeKind.LOGIC, change.dataset)
            return [] if change == whole else self._reached_by(whole)
        return [(a.id, a.probability, a.outcome) for a in assets]


def _faults(anomaly: Anomaly, broke: bool) -> list[dict[str, Any]]:
    seen = anomaly.measurement
    if broke or anomaly.kind in DELAYING:
        return [{"kind": ChangeKind.LATE}]
    if anomaly.kind is AnomalyKind.NULLS and seen:
        fraction = round(seen.seen, 2)
        return [
            {"kind": ChangeKind.NULLS, "column": c, "fraction": fraction} for c in anomaly.columns
        ]
    if anomaly.kind is AnomalyKind.VOLUME and seen:
        kind = ChangeKind.LOSE_ROWS if seen.seen < seen.expected else ChangeKind.DUPLICATE_ROWS
        fraction = min(abs(seen.seen - seen.expected) / max(seen.expected, 1), 1.0)
        return [{"kind": kind, "fraction": round(fraction, 2)}]
    return [{"kind": ChangeKind.LOGIC, "column": column} for column in anomaly.columns or [None]]


# MERGED incidents.board

SHORTEST_ID = 4
BOARD_LIKELY = 0.5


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
    is_seen = any(a.kind in SEEN_BY_PEOPLE and a.probability >= BOARD_LIKELY for a in at_risk)
    return Severity.CRITICAL if gravest is Severity.HIGH and has_spread and is_seen else gravest


# MERGED incidents.recalling
# Reading only as far back as a question needs, so that years of incidents cost it nothing.

RECENT_ANOMALIES = 2_000
WIDENING = 8


def latest_incidents(
    graph: LineageGraph, status: IncidentStatus | None, limit: int
) -> list[Incident]:
    for board in _ever_longer(graph):
        if status not in (None, IncidentStatus.RESOLVED) or board.count_since() >= limit:
            break
    return board.incidents(status, limit)


def board_with(graph: LineageGraph, incident_id: str) -> IncidentBoard:
    """The whole board, where no shorter one has that incident."""
    for board in _ever_longer(graph):
        if board.has_whole(incident_id):
            break
    return board


def resolutions_of(graph: LineageGraph, anomaly_ids: Collection[str]) -> dict[str, Resolution]:
    """How the incidents of these anomalies ended. One that is open or gone has no entry."""
    for board in _ever_longer(graph):
        if board.has_all(anomaly_ids):
            break
    return board.resolutions(anomaly_ids)


def _ever_longer(graph: LineageGraph) -> Iterator[IncidentBoard]:
    count = RECENT_ANOMALIES
    while since := horizon(graph.connection, count):
        yield IncidentBoard(graph, since)
        count *= WIDENING
    yield IncidentBoard(graph)
