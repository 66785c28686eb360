"""What an incident puts at risk: its root cause, as a change for the impact model to follow."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec.structs import asdict

from downriver.graph.lineage_graph import LineageGraph
from downriver.impact.context.landscape import Landscape
from downriver.impact.prediction import LIKELY, reachable_datasets
from downriver.incidents.odd_runs import OddRun
from downriver.model.changes import Change, ChangeKind, Outcome
from downriver.model.errors import TooManyEdgesError, UnknownNameError
from downriver.model.findings import Anomaly, AnomalyKind
from downriver.model.incidents import AssetAtRisk

# Each is a prediction of its own, so what lies past further outputs is listed at even odds.
MOST_CHANGES = 12
DELAYING = (AnomalyKind.FRESHNESS, AnomalyKind.DURATION, AnomalyKind.CPU, AnomalyKind.MEMORY)


class Risks:
    """Valid for one read transaction."""

    def __init__(self, graph: LineageGraph) -> None:
        self._graph = graph
        self._landscape = Landscape(graph)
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
        for change in changes[:MOST_CHANGES]:
            for node, probability, outcome in self._reached_by(change):
                if probability > odds.get(node, (-1.0,))[0]:
                    odds[node] = probability, outcome
        unasked = root.writes - {change.dataset for change in changes[:MOST_CHANGES]}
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
