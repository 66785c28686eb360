"""Log predictions, and compare them with what then happened."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from downriver.impact.outcome_labels import Outcomes, find_outcomes
from downriver.lineage.graph import stored_graph
from downriver.model.changes import (
    SEVERITY,
    Change,
    ChangeKind,
    Impact,
    KeptPrediction,
    Outcome,
    PredictedAsset,
    PredictionList,
)
from downriver.model.lineage import grouped
from downriver.store.impact import add_predictions, read_predictions
from downriver.store.store import Connection


def log_predictions(connection: Connection, impacts: Iterable[Impact], now: datetime) -> None:
    """Log predictions, without their SQL, which has not been scrubbed."""
    graph, kept = stored_graph(connection), []
    for impact in impacts:
        node = graph.find(impact.change.dataset, impact.change.namespace, "dataset").id
        dataset = graph.datasets([node])[node]
        change = replace(impact.change, dataset=dataset.name, namespace=dataset.namespace, sql=None)
        assets = [
            PredictedAsset(a.id, a.name, a.kind, a.outcome, a.probability) for a in impact.assets
        ]
        kept.append((node, KeptPrediction(now, change, tuple(assets))))
    add_predictions(connection, kept)


def compare_with_history(connection: Connection) -> PredictionList:
    logged = read_predictions(connection)
    outcomes = grouped((one.cause.node, one) for one in find_outcomes(connection)) if logged else {}
    compared = [_beside(kept, outcomes.get(node, [])) for node, kept in logged]
    # Where one change was asked about on several days, the last answer counts.
    last = {(kept.change, kept.made): kept for kept in reversed(compared)}
    assets = (asset for kept in last.values() for asset in kept.assets)
    errors = [
        SEVERITY(asset.predicted) - SEVERITY(asset.observed)
        for asset in assets
        # "May change" is neither right nor wrong, unless the asset failed.
        if asset.observed
        and (asset.predicted is not Outcome.MAY_CHANGE or asset.observed is Outcome.FAILS)
    ]
    signs = Counter((error > 0) - (error < 0) for error in errors)
    return PredictionList(tuple(compared), right=signs[0], missed=signs[1], overstated=signs[-1])


def _beside(kept: KeptPrediction, history: list[Outcomes]) -> KeptPrediction:
    for cause, outcomes, _ in history:
        if cause.began >= kept.time and any(_is_like(kept.change, made) for made in cause.changes):
            assets = tuple(replace(asset, observed=outcomes.get(asset.id)) for asset in kept.assets)
            return replace(kept, assets=assets, made=cause.began)
    return kept


def _is_like(asked: Change, made: Change) -> bool:
    """Match changes loosely: a schema cannot tell a rename from a drop, nor SQL which column."""
    kinds = {asked.kind, made.kind}
    is_same_column = made.column is None or (asked.column or "").lower() == made.column.lower()
    return is_same_column and (len(kinds) == 1 or kinds == {ChangeKind.DROP, ChangeKind.RENAME})
