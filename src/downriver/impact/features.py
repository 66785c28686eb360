"""Turn a change and what it reaches into a graph of features. No feature is a name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import blake2b
from itertools import accumulate
from math import log1p
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from downriver.impact.effects import FAILURE, NAME_LOST, Effect, Harm, direct_effects
from downriver.impact.spreading import Hit, Spread, Spreader, Step
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.tables import Family, family_of
from downriver.model.changes import Change, ChangeKind
from downriver.model.lineage import DatasetKind, column_key, postorder
from downriver.model.roles import Role

Array = NDArray[Any]

UNKNOWN = -1
# Three digits are enough for odds and logarithms, and a long history has millions of rows.
FEATURE = np.float16
OF_EDGES = ("edges", "edge_keys", "edge_odds", "senders", "receivers")
CAUSES = (Harm.RETYPED, Harm.NULLS, Harm.VALUES, Harm.ROWS, Harm.REPEATS, Harm.LATE)
ROLES = tuple(role for role in Role if role is not Role.UNUSED)
OPERATIONS = ("cast", "coalesce", "case", "arithmetic", "count", "comparison", "inner", "outer")
# A path is as weak as the least of the first group, and gathers the second.
BOTTLENECKS = (
    *("odds", "support", "variety", "rows_kept", "filled"),
    *("carried_least", "carried", "share_of_inputs"),
)
OBSTACLES = (
    *("looks_up", "summarises", "no_lineage", "passed_over"),
    *(f"role_{role}" for role in ROLES),
    *OPERATIONS,
)
STEP_FEATURES = (
    *BOTTLENECKS,
    *OBSTACLES,
    *("to_column", "same_type", "same_rows", "complexity", "columns_shared", "from_name_lost"),
    *(f"from_{harm.name.lower()}" for harm in CAUSES),
)
STRUCTURE_FEATURES = ("distance", "paths", "centrality", "inputs_reached", "odds_by_any_path")
MAX_PATHS = 1e12
USUAL_FRACTION = 0.3
PARTIAL = (ChangeKind.NULLS, ChangeKind.DUPLICATE_ROWS, ChangeKind.LOSE_ROWS)
LIKE = {
    Harm.ROWS: ChangeKind.LOSE_ROWS,
    Harm.VALUES: ChangeKind.RESCALE,
    Harm.RETYPED: ChangeKind.RETYPE,
}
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
    *(f"any_{name}" for name in OBSTACLES),
    *(f"last_{name}" for name in STEP_FEATURES),
)
EDGE_FEATURES = ("odds_of_the_way", *STEP_FEATURES)
NO_STEP = np.zeros(len(STEP_FEATURES), np.float32)
RECORD_NODE_FEATURES = (
    *("odds_on_record", "path_surprise", "path_trials"),
    *("asset_surprise", "asset_trials", "pair_surprise", "pair_trials"),
)
RECORD_EDGE_FEATURES = ("edge_surprise", "edge_trials", "way_surprise", "way_trials")
NODE_INPUTS = (*NODE_FEATURES, *RECORD_NODE_FEATURES)
EDGE_INPUTS = (*EDGE_FEATURES, *RECORD_EDGE_FEATURES)
PRIOR_TRIALS = 0.5
MAX_PATH_LENGTH = 12


@dataclass(frozen=True)
class Samples:
    """Many changes' graphs in flat arrays. A node is a dataset reached; the origin is first."""

    nodes: Array
    node_keys: Array
    """What a track record knows each node by."""
    change: Array
    """The number of each node's change, in rising order."""
    odds: Array
    confidence: Array
    settled: Array
    """The origin, and what must fail. No model has a say in these."""
    labels: Array
    """1 where it failed or changed, 0 where it did not, or `UNKNOWN`."""
    edges: Array
    edge_keys: Array
    edge_odds: Array
    senders: Array
    receivers: Array

    @property
    def learnable(self) -> Array:
        return np.asarray((self.labels != UNKNOWN) & ~self.settled)

    @property
    def passing_odds(self) -> Array:
        """The rules' odds that each edge passes on a change that has reached its source."""
        return np.asarray(self.edge_odds / np.maximum(self.odds[self.senders], 1e-9))

    def where(self, kept: Array) -> Self:
        """Keep the marked nodes, which must be those of whole changes."""
        renumbered = (np.cumsum(kept) - 1).astype(np.int32)
        linked = kept[self.senders]
        arrays = {
            name: own[linked if name in OF_EDGES else kept] for name, own in vars(self).items()
        }
        ends = {name: renumbered[arrays[name]] for name in ("senders", "receivers")}
        return replace(self, **arrays | ends)


def joined(parts: Sequence[Samples]) -> Samples:
    starts = np.cumsum([0, *(len(part.nodes) for part in parts)]).tolist()

    def column(name: str) -> Array:
        arrays = [getattr(part, name) for part in parts]
        if name in ("senders", "receivers"):
            arrays = [array + start for array, start in zip(arrays, starts, strict=False)]
        return np.concatenate(arrays)

    return Samples(**{name: column(name) for name in vars(parts[0])})


def key_of(*parts: str) -> int:
    return int.from_bytes(blake2b("\0".join(parts).encode(), digest_size=8).digest(), signed=True)


class FeatureExtractor:
    def __init__(self, subgraph: DownstreamSubgraph) -> None:
        self._subgraph = subgraph
        self._step, self._table = cache(_encoded_step), cache(self._encoded_table)
        self._spreader, self._depth = Spreader(subgraph), cache(subgraph.depth)

    def describe(
        self, origin: str, change: Change, number: int = 0, odds: float = 1.0
    ) -> tuple[Samples, Spread]:
        """Apply the rules to a change, and extract its features in the order of the hits."""
        self._subgraph.survey(origin)
        spread = self._spreader.spread(origin, direct_effects(self._subgraph, origin, change, odds))
        reached, crossings = spread.hits, spread.crossings
        asked, change = change.kind, _as_injected(change, reached[origin])
        place = {node: index for index, node in enumerate(reached)}
        best = [_likeliest(hits) for hits in reached.values()]
        ends = [(place[a], place[b], odds) for (a, b), (odds, _) in crossings.items()]
        crossed = [self._step(step) for _, step in crossings.values()]
        tables = [self._table(node) for node in reached]
        fraction = USUAL_FRACTION if change.fraction is None else change.fraction
        fraction = fraction if change.kind in PARTIAL else 1.0
        blocks: list[Any] = [
            [_hit_features(hits, fraction) for hits in reached.values()],
            np.tile(self._change_features(change, origin, asked), (len(place), 1)),
            [features for features, _ in tables],
            structure_features(len(place), ends),
            self._path_features(best),
        ]
        links = np.array(ends).reshape(-1, 3)
        steps = np.array([features for features, _ in crossed]).reshape(-1, len(STEP_FEATURES))
        keys = np.array([key for _, key in tables], np.int64)
        samples = Samples(
            nodes=np.hstack(blocks, dtype=FEATURE),
            node_keys=np.column_stack([keys, keys ^ (keys[0] >> 1)]),
            change=np.full(len(place), number, np.int32),
            odds=np.array([hit.odds for hit in best], np.float32),
            confidence=np.array([hit.confidence for hit in best], np.float32),
            settled=np.array([True, *map(_must_fail, list(reached.values())[1:])]),
            labels=np.array([1] + [UNKNOWN] * (len(place) - 1), np.int8),
            edges=np.hstack([links[:, 2:], steps], dtype=FEATURE),
            edge_keys=np.array([key for _, key in crossed], np.int64).reshape(-1, 2),
            edge_odds=links[:, 2].astype(np.float32),
            senders=links[:, 0].astype(np.int32),
            receivers=links[:, 1].astype(np.int32),
        )
        return samples, spread

    def _path_features(self, best: list[Hit]) -> Array:
        paths = [[self._step(step)[0] for step in hit.steps] or [NO_STEP] for hit in best]
        bounds = [0, *accumulate(map(len, paths))]
        steps = np.array([features for path in paths for features in path])
        weak, obstacles = len(BOTTLENECKS), len(BOTTLENECKS) + len(OBSTACLES)
        least = np.minimum.reduceat(steps[:, :weak], bounds[:-1])
        met = np.maximum.reduceat(steps[:, weak:obstacles], bounds[:-1])
        return np.hstack([least, met, steps[np.array(bounds[1:]) - 1]])

    def _encoded_table(self, node: str) -> tuple[list[float], int]:
        table, degrees = self._subgraph.tables[node], self._subgraph.degrees(node)
        counts = table.rows, len(table.types), *degrees, *table.activity, table.schema_changes
        kinds = [float(table.dataset.kind is kind) for kind in ASSET_KINDS]
        return [*map(log1p, counts), *kinds], key_of(node)

    def _change_features(self, change: Change, origin: str, asked: ChangeKind) -> list[float]:
        table = self._subgraph.tables[origin]
        values = table.values(column_key(change.column or ""))
        becomes = family_of(change.to) if change.kind is ChangeKind.RETYPE else None
        return [
            *[kind in (change.kind, asked) for kind in ChangeKind],
            *[values.family is family for family in FAMILIES],
            *[becomes is family for family in BECOMES],
            *map(log1p, (table.rows, values.filled, values.distinct)),
            self._depth(origin),
            log1p(table.schema_changes),
        ]


def _as_injected(change: Change, effects: Iterable[Effect]) -> Change:
    """Give the plain change that an edit of logic is most like, since those are better known."""
    effect = next(iter(effects), None)
    if change.kind is not ChangeKind.LOGIC or effect is None:
        return change
    kind = LIKE.get(effect.harm, ChangeKind.DROP)
    return Change(kind, change.dataset, effect.column, effect.becomes, change.fraction)


def _encoded_step(step: Step) -> tuple[Array, tuple[int, int]]:
    """Give a step's features, and the keys of its edge and of its way over that edge."""
    edge, way = step.reader.edge, step.cause.column or step.cause.harm.name
    keys = key_of(edge.source, edge.target), key_of(edge.source, edge.target, way)
    reader, link, output = step.reader, step.link, step.effect.column
    source, target = reader.source, reader.target
    column = column_key(link.source_column) if link else step.cause.column
    was = source.values(column) if column else None
    made = target.values(output) if output else None
    roles = (link.role,) if link else reader.roles
    operations = link.operations if link else reader.operations
    features = [
        step.odds,
        log1p(step.support),
        log1p(min([step.support, *(values.distinct for values in (was, made) if values)])),
        _share(target.rows, source.rows),
        _share(made.filled if made else reader.matched, target.rows),
        *reader.carried,
        _share(target.rows, reader.rows_read),
        not reader.leads,
        reader.summarises,
        not reader.edge.columns_known,
        reader.is_passed_over,
        *[role in roles for role in ROLES],
        *[word in operations for word in OPERATIONS],
        made is not None,
        bool(was and made and was.family is made.family),
        source.rows == target.rows,
        log1p(len(reader.links)),
        reader.columns_shared,
        step.cause.harm in NAME_LOST,
        *[step.cause.harm is harm for harm in CAUSES],
    ]
    return np.array(features, np.float32), keys


def _share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0


def structure_features(size: int, edges: Sequence[tuple[int, int, float]]) -> list[list[float]]:
    """Place each node in the graph. Node 0 is the origin, and each edge has its way's odds.

    `centrality` is the share of the paths from the origin to the graph's ends that pass through a
    dataset. In a cycle, the edges that lead back are left out.
    """
    onward: list[list[int]] = [[] for _ in range(size)]
    reached, missed = [0] * size, [1.0] * size
    for sender, receiver, odds in edges:
        onward[sender].append(receiver)
        reached[receiver] += 1
        missed[receiver] *= 1 - odds
    finished = list(postorder([0], lambda node: reversed(onward[node])))
    place = {node: index for index, node in enumerate(finished)}
    ahead = [[far for far in onward[node] if place[far] < place[node]] for node in range(size)]
    distance, paths_in, paths_out = [size] * size, [0.0] * size, [1.0] * size
    distance[0], paths_in[0] = 0, 1.0
    for node in reversed(finished):
        for far in ahead[node]:
            distance[far] = min(distance[far], distance[node] + 1)
            paths_in[far] = min(paths_in[far] + paths_in[node], MAX_PATHS)
    for node in finished:
        paths_out[node] = min(sum([paths_out[far] for far in ahead[node]]), MAX_PATHS) or 1.0
    centrality = [min(a * b / paths_out[0], 1.0) for a, b in zip(paths_in, paths_out, strict=True)]
    return [
        [log1p(distance[n]), log1p(paths_in[n]), centrality[n], log1p(reached[n]), 1 - missed[n]]
        for n in range(size)
    ]


def _likeliest(hits: dict[Effect, Hit]) -> Hit:
    """Give a dataset's likeliest hit. The origin of a harmless change has none."""
    return next(iter(hits.values()), Hit(1.0, 1.0, ()))


def _must_fail(hits: dict[Effect, Hit]) -> bool:
    failure = hits.get(FAILURE)
    return bool(failure and failure.odds == 1 and failure.confidence >= _likeliest(hits).confidence)


def _hit_features(hits: dict[Effect, Hit], fraction: float) -> list[float]:
    best, failure = _likeliest(hits), hits.get(FAILURE)
    caught, share = _exposure(best, fraction)
    of_failing, counts = failure.odds if failure else 0.0, (len(hits), len(best.steps))
    return [best.odds, of_failing, *map(log1p, counts), best.odds * caught, caught, share]


def _exposure(hit: Hit, share: float) -> tuple[float, float]:
    """Give the odds that a touched row gets all the way, and the share touched at the end.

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


@dataclass(frozen=True)
class TrackRecord:
    """How often each edge passed a change on, beside how often the rules expected it to."""

    keys: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """In rising order."""
    tallies: Array = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    """For each key: the times that it was affected, and the times that were expected."""

    @classmethod
    def of(cls, samples: Samples, past: Array) -> Self:
        """Tally the changes that `past` marks."""
        keys, tallies = [], []
        for all_keys, trials in _trials(samples, past):
            tried = trials[:, 1] > 0
            unique, which = np.unique(all_keys[tried], return_inverse=True)
            keys.append(unique)
            tallies.append([np.bincount(which, column, len(unique)) for column in trials[tried].T])
        order = np.argsort(np.concatenate(keys))
        return cls(np.concatenate(keys)[order], np.hstack(tallies).T[order].astype(np.float32))

    def added_to(self, samples: Samples) -> Samples:
        columns = [*samples.node_keys.T, *samples.edge_keys.T]
        return _with_features(samples, [self._tallies_of(keys) for keys in columns])

    def _tallies_of(self, keys: Array) -> Array:
        if not len(self.keys):
            return np.zeros((len(keys), 2), np.float32)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray(self.tallies[places] * (self.keys[places] == keys)[:, None])


def with_running_record(samples: Samples, past: Array, wanted: Array) -> Samples:
    """Give the `wanted` changes, each with the record of the `past` ones before it.

    These are the ordered target statistics of Prokhorenkova et al., "CatBoost: unbiased boosting
    with categorical features" (2018).
    """
    nodes = wanted[samples.change]
    kept = [nodes, nodes, nodes[samples.senders], nodes[samples.senders]]
    tallies = [_tallies_before(*trials) for trials in _trials(samples, past)]
    own = [tally[rows] for tally, rows in zip(tallies, kept, strict=True)]
    return _with_features(samples.where(nodes), own)


def _trials(samples: Samples, past: Array) -> list[tuple[Array, Array]]:
    """Tally outcomes. An edge is tried when its source was affected, and rivals share a success."""
    hit, known = samples.labels == 1, samples.learnable & past[samples.change]
    of_nodes = np.column_stack([hit, samples.odds]) * known[:, None]
    tried = hit[samples.senders] & known[samples.receivers]
    expected = np.minimum(samples.passing_odds, 1) * tried
    rivals = np.bincount(samples.receivers, expected, len(hit))[samples.receivers]
    passed = hit[samples.receivers] & tried
    credit = np.where(passed, expected / np.maximum(rivals, 1e-9), 1.0)
    of_edges = np.column_stack([passed, expected]) * credit[:, None]
    by_node = [(keys, of_nodes) for keys in samples.node_keys.T]
    return by_node + [(keys, of_edges) for keys in samples.edge_keys.T]


def _tallies_before(keys: Array, trials: Array) -> Array:
    """Sum the earlier rows of each key, which are earlier changes': each has a key only once."""
    order = np.argsort(keys, kind="stable")
    before = np.cumsum(trials[order], axis=0, dtype=np.float64) - trials[order]
    tallies = np.empty(trials.shape, np.float32)
    tallies[order] = before - before[np.searchsorted(keys[order], keys[order])]
    return tallies.clip(min=0)


def _with_features(samples: Samples, tallies: list[Array]) -> Samples:
    asset, pair, edge, way = tallies
    edge_ratio = _ratio(edge, 1.0)
    way_ratio = _ratio(way, edge_ratio)
    odds, trials = _along_paths(samples, way_ratio, edge[:, 1])
    surprise = np.log(np.maximum(odds, 1e-6) / np.maximum(samples.odds, 1e-6))
    of_nodes = [odds, surprise, np.log1p(trials)]
    for tally in (asset, pair):
        of_nodes += [np.log(_ratio(tally, 1.0)), np.log1p(tally[:, 1])]
    of_edges = [np.log(edge_ratio), np.log1p(edge[:, 1]), np.log(way_ratio), np.log1p(way[:, 1])]
    nodes = np.hstack([samples.nodes, np.column_stack(of_nodes)], dtype=FEATURE)
    edges = np.hstack([samples.edges, np.column_stack(of_edges)], dtype=FEATURE)
    return replace(samples, nodes=nodes, edges=edges)


def _ratio(tallies: Array, prior: Array | float) -> Array:
    return np.asarray((tallies[:, 0] + PRIOR_TRIALS * prior) / (tallies[:, 1] + PRIOR_TRIALS))


def _along_paths(samples: Samples, ratios: Array, trials: Array) -> tuple[Array, Array]:
    """Compute the rules' odds again, with each edge's scaled by its record."""
    senders, receivers = samples.senders, samples.receivers
    passing = np.minimum(samples.passing_odds * ratios, 1)
    odds = samples.settled.astype(np.float64)
    for _ in range(MAX_PATH_LENGTH):
        before = odds.copy()
        np.maximum.at(odds, receivers, before[senders] * passing)
        if np.array_equal(odds, before):
            break
    most = np.zeros(len(odds))
    np.maximum.at(most, receivers, trials.astype(np.float64))
    return np.where(odds > 0, odds, samples.odds), most
