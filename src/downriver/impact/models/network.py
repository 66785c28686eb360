"""A graph neural network with edge-aware attention.

Each round, a dataset hears from those that feed it. A message and its attention are both made from
the two ends and the edge between them, as in Brody et al., "How Attentive are Graph Attention
Networks?" (2022). The network gives a correction to the rules' odds.

One forward pass serves both numpy, to predict, and JAX, to train.
"""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from downriver.impact.features import Array, Cases
from downriver.impact.models.ensemble import logit

ROUNDS = 3
HEADS = 2
# Bounds the inputs, in standard deviations, and the attention scores.
FURTHEST = 5.0


class Backend(NamedTuple):
    numpy: ModuleType
    sum_by: Callable[[Any, Any, int], Any]
    """Sums rows into a number of groups."""


class Inputs(NamedTuple):
    nodes: Any
    edges: Any
    senders: Any
    receivers: Any
    rules_log_odds: Any


def inputs_of(cases: Cases, scales: Mapping[str, Array]) -> Inputs:
    nodes, edges = (
        ((values - scales[f"{name}.mean"]) * scales[f"{name}.scale"]).clip(-FURTHEST, FURTHEST)
        for name, values in (("nodes", cases.nodes), ("edges", cases.edges))
    )
    return Inputs(nodes, edges, cases.senders, cases.receivers, logit(cases.odds))


def embed(weights: Mapping[str, Any], inputs: Inputs, backend: Backend) -> Any:
    """A vector for each node."""
    xp, size, receivers = backend.numpy, len(inputs.nodes), inputs.receivers

    def layer(name: str, *parts: Any) -> Any:
        return xp.maximum(_linear(weights, name, xp.concatenate(parts, axis=1)), 0)

    states, edges = layer("node", inputs.nodes), layer("edge", inputs.edges)
    width = states.shape[1]
    for turn in range(ROUNDS):
        messages = layer(f"message{turn}", states[inputs.senders], edges, states[receivers])
        scores = _linear(weights, f"attention{turn}", messages)
        heed = xp.exp(FURTHEST * xp.tanh(scores / FURTHEST))
        attention = heed / backend.sum_by(heed, receivers, size)[receivers]
        weighted = messages * xp.repeat(attention, width // HEADS, axis=1)
        states = states + layer(f"update{turn}", states, backend.sum_by(weighted, receivers, size))
    return states


def read_out(weights: Mapping[str, Any], embeddings: Any, inputs: Inputs) -> Any:
    return _linear(weights, "out", embeddings)[:, 0] + inputs.rules_log_odds


def _linear(weights: Mapping[str, Any], name: str, values: Any) -> Any:
    return values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _sum_by(rows: Array, groups: Array, size: int) -> Array:
    sums = np.zeros((size, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    return sums


NUMPY = Backend(np, _sum_by)


class Network:
    kind: ClassVar[str] = "gnn"

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays

    def log_odds(self, cases: Cases) -> Array:
        inputs = inputs_of(cases, self.arrays)
        return np.asarray(read_out(self.arrays, embed(self.arrays, inputs, NUMPY), inputs))
