"""Keeping predictions, and comparing them with what then happened."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select

from downriver.impact.outcome_labels import Aftermath, find_aftermaths
from downriver.lineage.graph import LineageGraph
from downriver.lineage.search import find
from downriver.model.changes import (
    SEVERITY,
    Change,
    ChangeKind,
    Impact,
    KeptPrediction,
    PredictedAsset,
    PredictionList,
)
from downriver.model.names import id_of
from downriver.store.impact import predictions
from downriver.store.queries import upsert

MAX_KEPT = 1_000
KEPT = msgspec.msgpack.Decoder(KeptPrediction)
NEWEST_FIRST = (predictions.c.time.desc(), predictions.c.id)


def keep(connection: Connection, impacts: Iterable[Impact], now: datetime) -> None:
    """One question is kept once a day, and without its SQL, which has not been scrubbed."""
    rows = {}
    for impact in impacts:
        node = find(connection, impact.change.dataset, impact.change.namespace, "dataset").id
        dataset = LineageGraph(connection).datasets([node])[node]
        change = replace(impact.change, dataset=dataset.name, namespace=dataset.namespace, sql=None)
        assets = (
            PredictedAsset(a.id, a.name, a.kind, a.outcome, a.probability) for a in impact.assets
        )
        key = id_of(change, now.date())
        body = msgspec.msgpack.encode(KeptPrediction(now, change, tuple(assets)))
        rows[key] = {"id": key, "time": now, "dataset_id": node, "body": body}
    upsert(connection, predictions, list(rows.values()))
    newest = select(predictions.c.id).order_by(*NEWEST_FIRST).limit(MAX_KEPT)
    connection.execute(predictions.delete().where(predictions.c.id.not_in(newest)))


def compare_with_history(connection: Connection) -> PredictionList:
    rows = connection.execute(select(predictions).order_by(*NEWEST_FIRST)).all()
    aftermaths: dict[str, list[Aftermath]] = {}
    for found in find_aftermaths(connection) if rows else ():
        aftermaths.setdefault(found.cause.node, []).append(found)
    compared = [_beside(KEPT.decode(row.body), aftermaths.get(row.dataset_id, [])) for row in rows]
    # Where one change was asked about on several days, the last answer counts.
    last = {(kept.change, kept.made): kept for kept in reversed(compared)}
    errors = [
        SEVERITY(asset.predicted) - SEVERITY(asset.observed)
        for kept in last.values()
        for asset in kept.assets
        if asset.observed
    ]
    signs = Counter((error > 0) - (error < 0) for error in errors)
    return PredictionList(tuple(compared), right=signs[0], missed=signs[1], overstated=signs[-1])


def _beside(kept: KeptPrediction, aftermaths: list[Aftermath]) -> KeptPrediction:
    for found in aftermaths:
        if found.cause.began >= kept.time and any(
            _is_like(kept.change, c) for c in found.cause.changes
        ):
            assets = (
                replace(asset, observed=found.outcomes.get(asset.id)) for asset in kept.assets
            )
            return replace(kept, assets=tuple(assets), made=found.cause.began)
    return kept


def _is_like(asked: Change, made: Change) -> bool:
    """From a schema alone, a rename cannot be told from a drop; nor from SQL, which column."""
    kinds = {asked.kind, made.kind}
    is_same_column = made.column is None or (asked.column or "").lower() == made.column.lower()
    return is_same_column and (len(kinds) == 1 or kinds == {ChangeKind.DROP, ChangeKind.RENAME})
