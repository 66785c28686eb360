"""A change and what it reaches, as a graph of numbers. No feature is a name."""

from itertools import accumulate
from math import log1p

import numpy as np

from downriver.impact.context.landscape import Landscape
from downriver.impact.context.types import Family, family_of
from downriver.impact.features.cases import FEATURE, UNKNOWN, Array, Cases, key_of
from downriver.impact.features.steps import BOTTLENECKS, HURDLES, STEP_FEATURES, step_features
from downriver.impact.features.structure import STRUCTURE_FEATURES, structure_features
from downriver.impact.rules.effects import FAILURE, Effect
from downriver.impact.rules.spread import Hit, Spread, Step
from downriver.model.changes import Change, ChangeKind
from downriver.model.lineage import DatasetKind

USUAL_FRACTION = 0.3
PARTIAL = (ChangeKind.NULLS, ChangeKind.DUPLICATE_ROWS, ChangeKind.LOSE_ROWS)
FAMILIES = (Family.TEXT, Family.INTEGER, Family.FRACTIONAL, Family.TIME)
BECOMES = (Family.TEXT, Family.FRACTIONAL)
ASSET_KINDS = (DatasetKind.DASHBOARD, DatasetKind.ML_MODEL)

CHANGE_FEATURES = (
    *(f"kind_{kind}" for kind in ChangeKind),
    *(f"was_{family}" for family in FAMILIES),
    *(f"becomes_{family}" for family in BECOMES),
    *("origin_rows", "origin_filled", "origin_distinct", "origin_depth", "origin_schema_changes"),
)
TABLE_FEATURES = (
    *("rows", "columns", "in_degree", "out_degree"),
    *("updates_a_day", "seconds", "failure_rate", "schema_changes"),
    *(f"is_{kind}" for kind in ASSET_KINDS),
)
HIT_FEATURES = ("odds", "odds_of_failing", "effects", "steps", "odds_caught", "caught", "share")
NODE_FEATURES = (
    *HIT_FEATURES,
    *CHANGE_FEATURES,
    *TABLE_FEATURES,
    *STRUCTURE_FEATURES,
    *(f"least_{name}" for name in BOTTLENECKS),
    *(f"any_{name}" for name in HURDLES),
    *(f"last_{name}" for name in STEP_FEATURES),
)
EDGE_FEATURES = ("odds_of_the_way", *STEP_FEATURES)
NO_STEP = np.zeros(len(STEP_FEATURES), np.float32)


class Describer:
    def __init__(self, landscape: Landscape) -> None:
        self._landscape = landscape
        self._steps: dict[Step, tuple[Array, tuple[int, ...]]] = {}
        self._tables: dict[str, tuple[list[float], int]] = {}
        self._depths: dict[str, int] = {}

    def describe(self, change: Change, spread: Spread, number: int = 0) -> Cases:
        """Its nodes are in the order of `spread.hits`."""
        place = {node: index for index, node in enumerate(spread.hits)}
        best = [_likeliest(hits) for hits in spread.hits.values()]
        ends = [(place[a], place[b], odds) for (a, b), (odds, _) in spread.crossings.items()]
        crossed = [self._step(step) for _, step in spread.crossings.values()]
        tables = [self._table(node) for node in spread.hits]
        fraction = _fraction(change)
        nodes = np.hstack(
            [
                [_hit_features(hits, fraction) for hits in spread.hits.values()],
                np.tile(self._change_features(change, spread.origin), (len(place), 1)),
                [features for features, _ in tables],
                structure_features(len(place), ends),
                self._path_features(best),
            ],
            dtype=FEATURE,
        )
        links = np.array(ends).reshape(-1, 3)
        steps = np.array([features for features, _ in crossed]).reshape(-1, len(STEP_FEATURES))
        keys = np.array([key for _, key in tables], np.int64)
        return Cases(
            nodes=nodes,
            node_keys=np.column_stack([keys, keys ^ (keys[0] >> 1)]),
            change=np.full(len(place), number, np.int32),
            odds=np.array([hit.odds for hit in best], np.float32),
            confidence=np.array([hit.confidence for hit in best], np.float32),
            settled=np.array([True, *map(_must_fail, list(spread.hits.values())[1:])]),
            labels=np.array([1] + [UNKNOWN] * (len(place) - 1), np.int8),
            edges=np.hstack([links[:, 2:], steps], dtype=FEATURE),
            edge_keys=np.array([key for _, key in crossed], np.int64).reshape(-1, 2),
            edge_odds=links[:, 2].astype(np.float32),
            senders=links[:, 0].astype(np.int32),
            receivers=links[:, 1].astype(np.int32),
        )

    def _path_features(self, best: list[Hit]) -> Array:
        paths = [[self._step(step)[0] for step in hit.steps] or [NO_STEP] for hit in best]
        bounds = [0, *accumulate(map(len, paths))]
        steps = np.array([features for path in paths for features in path])
        weak, hurdles = len(BOTTLENECKS), len(BOTTLENECKS) + len(HURDLES)
        return np.hstack(
            [
                np.minimum.reduceat(steps[:, :weak], bounds[:-1]),
                np.maximum.reduceat(steps[:, weak:hurdles], bounds[:-1]),
                steps[np.array(bounds[1:]) - 1],
            ]
        )

    def _step(self, step: Step) -> tuple[Array, tuple[int, ...]]:
        if (known := self._steps.get(step)) is None:
            arc = step.reader.arc
            way = step.cause.column or step.cause.harm.name
            keys = key_of(arc.source, arc.target), key_of(arc.source, arc.target, way)
            known = self._steps[step] = np.array(step_features(step), np.float32), keys
        return known

    def _table(self, node: str) -> tuple[list[float], int]:
        if node not in self._tables:
            landscape, table = self._landscape, self._landscape.tables[node]
            degrees = landscape.degrees(node)
            counts = table.rows, len(table.types), *degrees, *table.activity, table.schema_changes
            kinds = [float(table.dataset.kind is kind) for kind in ASSET_KINDS]
            self._tables[node] = [*map(log1p, counts), *kinds], key_of(node)
        return self._tables[node]

    def _change_features(self, change: Change, origin: str) -> list[float]:
        table = self._landscape.tables[origin]
        values = table.values((change.column or "").lower())
        becomes = family_of(change.to) if change.kind is ChangeKind.RETYPE else None
        if origin not in self._depths:
            self._depths[origin] = self._landscape.depth(origin)
        return [
            *[change.kind is kind for kind in ChangeKind],
            *[values.family is family for family in FAMILIES],
            *[becomes is family for family in BECOMES],
            *map(log1p, (table.rows, values.filled, values.distinct)),
            self._depths[origin],
            log1p(table.schema_changes),
        ]


def _likeliest(hits: dict[Effect, Hit]) -> Hit:
    """The origin of a harmless change has none."""
    return next(iter(hits.values()), Hit(1.0, 1.0, ()))


def _must_fail(hits: dict[Effect, Hit]) -> bool:
    failure = hits.get(FAILURE)
    return bool(failure and failure.odds == 1 and failure.confidence >= _likeliest(hits).confidence)


def _fraction(change: Change) -> float:
    """The share of the rows that the change touches."""
    if change.kind not in PARTIAL:
        return 1.0
    return USUAL_FRACTION if change.fraction is None else change.fraction


def _hit_features(hits: dict[Effect, Hit], fraction: float) -> list[float]:
    best, failure = _likeliest(hits), hits.get(FAILURE)
    caught, share = _exposure(best, fraction)
    return [
        best.odds,
        failure.odds if failure else 0.0,
        log1p(len(hits)),
        log1p(len(best.steps)),
        best.odds * caught,
        caught,
        share,
    ]


def _exposure(hit: Hit, share: float) -> tuple[float, float]:
    """The chance that a touched row gets all the way, and the share of rows touched at the end.

    A fault in a share of the rows can miss a reader that keeps few. But a group is touched if any
    of its rows is, so a small summary of a large table is touched throughout.
    """
    caught = 1.0
    for step in hit.steps:
        rows = max(step.support, 1.0)
        caught = min(caught, 1 - (1 - share) ** rows)
        if step.reader.summarises:
            share = 1 - (1 - share) ** max(rows / max(step.reader.target.rows, 1.0), 1.0)
    return caught, share
