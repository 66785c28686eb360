"""Describe an incident: its likely causes, what it puts at risk, and the path between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from msgspec.structs import asdict

from downriver.impact.prediction import LIKELY, reachable_datasets
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.incidents.anomalous_runs import AnomalousRun
from downriver.incidents.causality import CONTENTS, STRUCTURE, built_in_kind
from downriver.incidents.grouping import USUAL_LAG, Group
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import CHANGES_OF_CODE, AnomalyKind, Severity
from downriver.model.changes import Change, ChangeKind, Outcome
from downriver.model.errors import TooManyEdgesError, UnknownNameError
from downriver.model.formatting import format_list
from downriver.model.incidents import AssetAtRisk, Incident, RootCause
from downriver.model.lineage import Dataset, DatasetKind, grouped, postorder
from downriver.store.job_activity import declared_schemas
from downriver.store.store import Connection

MAX_CAUSES = 5
# Each is a prediction of its own, so what lies past further outputs is listed at even odds.
MAX_CHANGES = 12
DELAYING = (AnomalyKind.FRESHNESS, AnomalyKind.DURATION, AnomalyKind.CPU, AnomalyKind.MEMORY)
SEEN_BY_PEOPLE = (DatasetKind.DASHBOARD, DatasetKind.ML_MODEL)

# How often an anomaly of each kind is the start of an incident, and not a symptom.
PRIORS: dict[str, float] = {
    **dict.fromkeys(AnomalyKind, 0.3),
    **dict.fromkeys((*CONTENTS, AnomalyKind.FRESHNESS), 0.5),
    **dict.fromkeys((*STRUCTURE, AnomalyKind.PARAMETER_SHIFT), 0.8),
    **dict.fromkeys(CHANGES_OF_CODE, 1.0),
}
EXPLAINED_AWAY = 0.25


class Describer:
    """Describes some incidents, within one read transaction."""

    def __init__(self, connection: Connection, graph: LineageGraph, groups: list[Group]) -> None:
        self._connection = connection
        self._graph = graph
        self._reached_by = cache(self._predict)
        self._subgraph = DownstreamSubgraph(graph, connection)
        # Reading what lies downstream of many takes no more queries than of one.
        self._subgraph.survey(*(node for group in groups for node in group.root.writes))

    def describe(self, group: Group) -> Incident:
        """Describe an incident, but for the silences, notes and actions that people add."""
        anomalies = tuple(stored.anomaly for stored in group.anomalies)
        causes, at_risk = self._rank_causes(group), self._at_risk(group.root)
        path = self._path(group, at_risk)
        owned: list[RootCause | AssetAtRisk] = [*causes, *at_risk]
        return Incident(
            id=group.root.id,
            status=group.status,
            severity=_severity(group, at_risk),
            opened=min(anomaly.time for anomaly in anomalies),
            updated=max(anomaly.time for anomaly in anomalies),
            silenced_until=None,
            root_cause=causes[0],
            causes=causes,
            anomalies=anomalies,
            path=tuple(dataset.name for dataset in path),
            path_ids=tuple(dataset.id for dataset in path),
            at_risk=at_risk,
            owners=tuple(dict.fromkeys(owner for one in owned for owner in one.owners)),
            notes=(),
            actions=(),
            resolution=group.resolution,
            gaps=self._graph.gaps_upstream(group.root.job_id or _node_of(group.root) or ""),
        )

    def _rank_causes(self, group: Group) -> tuple[RootCause, ...]:
        """Rank each job by the kind of its first anomaly, and by how many others it explains."""
        firsts = {run.subject_id: run for run in reversed(group.runs)}
        explains = _count_explained(group, {run.id for run in firsts.values()})
        weights = {
            run: PRIORS[built_in_kind(run.kind)]
            * (1 + explains[run.id])
            * (1 if run is group.root else EXPLAINED_AWAY)
            for run in reversed(firsts.values())
        }
        ranked = sorted(weights, key=lambda run: (run is not group.root, -weights[run]))
        del ranked[MAX_CAUSES:]
        total = sum(weights[run] for run in ranked)
        jobs = self._graph.jobs(run.job_id for run in ranked)
        datasets = self._graph.datasets(filter(None, map(_node_of, ranked)))
        owners = {key: one.owners for found in (jobs, datasets) for key, one in found.items()}
        return tuple(
            RootCause(
                job=run.name if run.job_id else None,
                job_id=run.job_id,
                run_id=run.run_id,
                details=_details(run),
                owners=owners.get(_node_of(run) or run.subject_id, ()),
                score=round(weights[run] / total, 3),
                why=self._why(run, group, explains[run.id]),
                dataset=None if run.job_id else run.name.name,
                dataset_id=_node_of(run),
            )
            for run in ranked
        )

    def _why(self, run: AnomalousRun, group: Group, explained: int) -> str:
        cause_id = group.cause_of.get(run.id)
        if group.is_outage and cause_id in (None, group.root.id):
            place = "one" if cause_id else "the first"
            return f"It was {place} of many at once, so suspect what they all run on."
        if cause_id:
            cause = next(other for other in group.runs if other.id == cause_id)
            return f"It went wrong too, but {cause.name.name} could explain that."
        if run.changed_code:
            how = "as announced" if run.anomalies[0].accepted_ahead else "unannounced"
            reasons = [f"Its code changed, {how}"]
        elif all(stored.subject_id != run.subject_id for stored in run.anomalies):
            reasons = ["It wrote the data in which a check found the fault"]
        elif not run.job_id:
            reasons = ["The dataset itself went wrong, with no known fault upstream"]
        elif altered := self._inputs_altered_before(run):
            reasons = [f"The schema of its input {format_list(altered)} changed just before"]
        else:
            reasons = ["Nothing upstream of it that could explain this went wrong"]
        if explained:
            reasons.append(f"it could explain {explained} other job{'s' * (explained > 1)}")
        return ", and ".join(reasons) + "."

    def _inputs_altered_before(self, run: AnomalousRun) -> list[str]:
        """Find the inputs whose declared schema had just changed, which is no job's doing."""
        since = min(run.previous or run.began, run.began - USUAL_LAG)
        latest: dict[str, str] = {}
        altered = set()
        for node, columns, time in declared_schemas(self._connection, run.reads):
            if time <= run.began + timedelta(seconds=1):
                if latest.get(node, columns) != columns and time >= since:
                    altered.add(node)
                latest[node] = columns
        return sorted(dataset.name for dataset in self._graph.datasets(altered).values())

    def _at_risk(self, root: AnomalousRun) -> tuple[AssetAtRisk, ...]:
        """Have the impact model follow the root cause, as if it were a change."""
        own = 1.0, Outcome.FAILS if root.has_failed else Outcome.CHANGES
        odds = dict.fromkeys(sorted(root.writes), own)
        changes = [Change(dataset=node, **fault) for fault in _as_changes(root) for node in odds]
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
            assets = reachable_datasets(self._subgraph, change.dataset, change)
        except TooManyEdgesError:
            # All that it may reach is at risk, though how likely each is cannot be worked out.
            routes = self._graph.routes_from([change.dataset])
            return [(node, LIKELY, Outcome.CHANGES) for node in routes]
        except UnknownNameError:
            # The column is an input's, or is gone already.
            whole = Change(ChangeKind.LOGIC, change.dataset)
            return [] if change == whole else self._reached_by(whole)
        return [(asset.id, asset.probability, asset.outcome) for asset in assets]

    def _path(self, group: Group, at_risk: Sequence[AssetAtRisk]) -> list[Dataset]:
        """Trace from the cause through one chain of anomalous runs, then on to a consumer."""
        path: list[str] = []
        routes = self._graph.routes_from(group.root.writes)
        for run in group.runs[1:]:
            if reached := sorted((run.writes & routes.keys()) - {*path, *group.root.writes}):
                path = [*path[:-1], *routes[reached[0]]]
                routes = self._graph.routes_from({path[-1]})
        if ends := [asset for asset in at_risk if asset.id in routes]:
            last = max(ends, key=lambda end: (end.kind in SEEN_BY_PEOPLE, len(routes[end.id])))
            path += routes[last.id]
        known = self._graph.datasets(path)
        return [known[node] for node in dict.fromkeys(path)]


def _node_of(run: AnomalousRun) -> str | None:
    return None if run.job_id else min(run.writes, default=None)


def _severity(group: Group, at_risk: Sequence[AssetAtRisk]) -> Severity:
    """Raise a high severity to critical once the fault has spread, and is likely to be seen."""
    has_spread = len({run.subject_id for run in group.runs}) > 1
    is_seen = any(a.kind in SEEN_BY_PEOPLE and a.probability >= LIKELY for a in at_risk)
    is_critical = group.severity is Severity.HIGH and has_spread and is_seen
    return Severity.CRITICAL if is_critical else group.severity


def _count_explained(group: Group, firsts: set[str]) -> Mapping[str, int]:
    """Count the jobs that first went wrong through each run, directly or not."""
    effects = grouped((cause, effect) for effect, cause in group.cause_of.items())
    counts: Counter[str] = Counter()
    for run_id in postorder([group.root.id], effects.__getitem__):
        counts[run_id] = sum(counts[effect] + (effect in firsts) for effect in effects[run_id])
    return counts


def _details(run: AnomalousRun) -> str:
    specific = [s for s in run.anomalies if s.kind != AnomalyKind.BEHAVIORAL_DEVIATION]
    return " ".join(
        f"{found.job.name}: {found.details}"
        if found.job and found.job_id != run.job_id
        else found.details
        for found in (stored.anomaly for stored in specific or run.anomalies)
    )


def _as_changes(run: AnomalousRun) -> list[dict[str, Any]]:
    anomaly = run.anomalies[0].anomaly
    seen = anomaly.measurement
    if run.has_failed or run.kind in DELAYING:
        return [{"kind": ChangeKind.LATE}]
    if run.kind == AnomalyKind.NULLS and seen:
        nulls = {"kind": ChangeKind.NULLS, "fraction": round(seen.seen, 2)}
        return [{**nulls, "column": column} for column in anomaly.columns]
    if run.kind == AnomalyKind.VOLUME and seen:
        kind = ChangeKind.LOSE_ROWS if seen.seen < seen.expected else ChangeKind.DUPLICATE_ROWS
        fraction = min(abs(seen.seen - seen.expected) / max(seen.expected, 1), 1.0)
        return [{"kind": kind, "fraction": round(fraction, 2)}]
    return [{"kind": ChangeKind.LOGIC, "column": column} for column in anomaly.columns or [None]]
