"""Record how often each edge passed a change on, beside how often the rules expected it to.

While training, a change sees only the record of those before it, as in the ordered target
statistics of Prokhorenkova et al., "CatBoost: unbiased boosting with categorical features" (2018).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from downriver.impact.features import FEATURE, Array, Samples

RECORD_NODE_FEATURES = (
    *("odds_on_record", "path_surprise", "path_trials"),
    *("asset_surprise", "asset_trials", "pair_surprise", "pair_trials"),
)
RECORD_EDGE_FEATURES = ("edge_surprise", "edge_trials", "way_surprise", "way_trials")
PRIOR_TRIALS = 0.5
MAX_PATH_LENGTH = 12


@dataclass(frozen=True)
class TrackRecord:
    keys: Array
    """In rising order."""
    tallies: Array
    """For each key: the times that it was affected, and the times that were expected."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros((0, 2), np.float32))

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
    """Give the `wanted` changes, each with the record of the `past` ones before it."""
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
    expected = (
        np.minimum(samples.edge_odds / np.maximum(samples.odds[samples.senders], 1e-9), 1) * tried
    )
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
    passing = np.minimum(samples.edge_odds / np.maximum(samples.odds[senders], 1e-9) * ratios, 1)
    odds = samples.settled.astype(np.float64)
    for _ in range(MAX_PATH_LENGTH):
        before = odds.copy()
        np.maximum.at(odds, receivers, before[senders] * passing)
        if np.array_equal(odds, before):
            break
    most = np.zeros(len(odds))
    np.maximum.at(most, receivers, trials.astype(np.float64))
    return np.where(odds > 0, odds, samples.odds), most
