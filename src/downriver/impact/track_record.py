"""How often each edge has passed a change on, beside how often the rules expected it to.

While training, a change sees only the record of those before it, as in the ordered target
statistics of Prokhorenkova et al., "CatBoost: unbiased boosting with categorical features" (2018).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from downriver.impact.features import FEATURE, Array, Cases

RECORD_NODE_FEATURES = (
    *("odds_on_record", "path_surprise", "path_trials"),
    *("asset_surprise", "asset_trials", "pair_surprise", "pair_trials"),
)
RECORD_EDGE_FEATURES = ("edge_surprise", "edge_trials", "way_surprise", "way_trials")
PRIOR_TRIALS = 0.5
LONGEST_PATH = 12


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
    def of(cls, cases: Cases, past: Array) -> Self:
        """`past` marks the changes that count."""
        keys, tallies = [], []
        for all_keys, trials in _trials(cases, past):
            tried = trials[:, 1] > 0
            unique, which = np.unique(all_keys[tried], return_inverse=True)
            keys.append(unique)
            tallies.append([np.bincount(which, column, len(unique)) for column in trials[tried].T])
        order = np.argsort(np.concatenate(keys))
        return cls(np.concatenate(keys)[order], np.hstack(tallies).T[order].astype(np.float32))

    def added_to(self, cases: Cases) -> Cases:
        columns = [*cases.node_keys.T, *cases.edge_keys.T]
        return _with_features(cases, [self._tallies_of(keys) for keys in columns])

    def _tallies_of(self, keys: Array) -> Array:
        if not len(self.keys):
            return np.zeros((len(keys), 2), np.float32)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray(self.tallies[places] * (self.keys[places] == keys)[:, None])


def with_running_record(cases: Cases, past: Array, wanted: Array) -> Cases:
    """The `wanted` changes, each with the record of the `past` ones before it."""
    nodes = wanted[cases.change]
    kept = [nodes, nodes, nodes[cases.senders], nodes[cases.senders]]
    tallies = [_tallies_before(*trials) for trials in _trials(cases, past)]
    return _with_features(
        cases.where(nodes), [t[rows] for t, rows in zip(tallies, kept, strict=True)]
    )


def _trials(cases: Cases, past: Array) -> list[tuple[Array, Array]]:
    """An edge is tried when its source was affected. Several share the credit for a success."""
    hit, known = cases.labels == 1, cases.learnable & past[cases.change]
    of_nodes = np.column_stack([hit, cases.odds]) * known[:, None]
    tried = hit[cases.senders] & known[cases.receivers]
    expected = np.minimum(cases.edge_odds / np.maximum(cases.odds[cases.senders], 1e-9), 1) * tried
    rivals = np.bincount(cases.receivers, expected, len(hit))[cases.receivers]
    passed = hit[cases.receivers] & tried
    credit = np.where(passed, expected / np.maximum(rivals, 1e-9), 1.0)
    of_edges = np.column_stack([passed, expected]) * credit[:, None]
    return [(keys, of_nodes) for keys in cases.node_keys.T] + [
        (keys, of_edges) for keys in cases.edge_keys.T
    ]


def _tallies_before(keys: Array, trials: Array) -> Array:
    """A change has each key at most once, so the earlier rows of a key are earlier changes'."""
    order = np.argsort(keys, kind="stable")
    before = np.cumsum(trials[order], axis=0, dtype=np.float64) - trials[order]
    tallies = np.empty(trials.shape, np.float32)
    tallies[order] = before - before[np.searchsorted(keys[order], keys[order])]
    return tallies.clip(min=0)


def _with_features(cases: Cases, tallies: list[Array]) -> Cases:
    asset, pair, edge, way = tallies
    edge_ratio = _ratio(edge, 1.0)
    way_ratio = _ratio(way, edge_ratio)
    odds, trials = _along_paths(cases, way_ratio, edge[:, 1])
    surprise = np.log(np.maximum(odds, 1e-6) / np.maximum(cases.odds, 1e-6))
    of_nodes = [odds, surprise, np.log1p(trials)]
    for tally in (asset, pair):
        of_nodes += [np.log(_ratio(tally, 1.0)), np.log1p(tally[:, 1])]
    of_edges = [np.log(edge_ratio), np.log1p(edge[:, 1]), np.log(way_ratio), np.log1p(way[:, 1])]
    return replace(
        cases,
        nodes=np.hstack([cases.nodes, np.column_stack(of_nodes)], dtype=FEATURE),
        edges=np.hstack([cases.edges, np.column_stack(of_edges)], dtype=FEATURE),
    )


def _ratio(tallies: Array, prior: Array | float) -> Array:
    return np.asarray((tallies[:, 0] + PRIOR_TRIALS * prior) / (tallies[:, 1] + PRIOR_TRIALS))


def _along_paths(cases: Cases, ratios: Array, trials: Array) -> tuple[Array, Array]:
    """The rules' odds again, with each edge's scaled by its record."""
    senders, receivers = cases.senders, cases.receivers
    passing = np.minimum(cases.edge_odds / np.maximum(cases.odds[senders], 1e-9) * ratios, 1)
    odds = cases.settled.astype(np.float64)
    for _ in range(LONGEST_PATH):
        before = odds.copy()
        np.maximum.at(odds, receivers, before[senders] * passing)
        if np.array_equal(odds, before):
            break
    most = np.zeros(len(odds))
    np.maximum.at(most, receivers, trials.astype(np.float64))
    return np.where(odds > 0, odds, cases.odds), most
