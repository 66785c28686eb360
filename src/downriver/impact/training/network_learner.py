"""Train the graph neural network, with JAX, Equinox and Optax: the `gnn` extra."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from downriver.impact.ensemble import HEADS, ROUNDS, Backend, Inputs, Scorer, inputs_of, predict
from downriver.impact.features import EDGE_INPUTS, NODE_INPUTS, Array, Samples

WIDTH = 24
DROPOUT = 0.2
LEARNING_RATE = 0.004
# Every batch is padded to one shape, so that the step is compiled once.
NODES_A_BATCH = 256
MIN_STEPS, MAX_STEPS = 20, 1_500
JAX = Backend(jnp, jax.ops.segment_sum)
OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0), optax.scale_by_adam(), optax.add_decayed_weights(0.1)
)
Layers = dict[str, eqx.nn.Linear]


class _Batch(NamedTuple):
    inputs: Inputs
    labels: Array
    counted: Array


def fit_network(samples: Samples, epochs: int) -> Scorer:
    scales = _scales("nodes", samples.nodes) | _scales("edges", samples.edges)
    random = np.random.default_rng(0)
    batches = list(islice(_batches(samples, scales, random), MAX_STEPS))
    steps = int(np.clip(epochs * len(batches), MIN_STEPS, MAX_STEPS))
    layers, state = _start()
    for number, batch in enumerate(islice(cycle(batches), steps)):
        rate = np.array(LEARNING_RATE * (1 - number / steps), np.float32)
        layers, state = _step(layers, state, _with_dropout(batch, random), rate)
    return Scorer("gnn", scales | {name: np.asarray(w) for name, w in _weights(layers).items()})


def _weights(layers: Layers) -> dict[str, Any]:
    parts = ("weight", "bias")
    return {f"{name}.{part}": getattr(layers[name], part) for name in layers for part in parts}


@eqx.filter_jit
def _start() -> tuple[Layers, Any]:
    shapes = {"node": (len(NODE_INPUTS), WIDTH), "edge": (len(EDGE_INPUTS), WIDTH)}
    for turn in range(ROUNDS):
        shapes[f"message{turn}"] = 3 * WIDTH, WIDTH
        shapes[f"attention{turn}"] = WIDTH, HEADS
        shapes[f"update{turn}"] = 2 * WIDTH, WIDTH
    shapes["out"] = WIDTH, 1
    keys = jax.random.split(jax.random.key(0, impl="rbg"), len(shapes))
    layers = {name: eqx.nn.Linear(*shapes[name], key=keys[n]) for n, name in enumerate(shapes)}
    return layers, OPTIMISER.init(layers)


@eqx.filter_jit
def _step(layers: Layers, state: Any, batch: _Batch, rate: Array) -> tuple[Layers, Any]:
    def loss(layers: Layers) -> Any:
        log_odds = predict(_weights(layers), batch.inputs, JAX)
        losses = optax.sigmoid_binary_cross_entropy(log_odds, batch.labels)
        return (losses * batch.counted).sum() / jnp.maximum(batch.counted.sum(), 1)

    updates, state = OPTIMISER.update(jax.grad(loss)(layers), state, layers)
    return eqx.apply_updates(layers, jax.tree.map(lambda step: -rate * step, updates)), state


def _scales(name: str, values: Array) -> dict[str, Array]:
    """Give the means and scales that standardise features. One that never varied is ignored."""
    sample = values[:: len(values) // 50_000 + 1].astype(np.float32)
    spread = sample.std(axis=0)
    scale = np.where(spread > 1e-3, 1 / np.maximum(spread, 0.3), 0).astype(np.float32)
    return {f"{name}.mean": sample.mean(axis=0), f"{name}.scale": scale}


def _with_dropout(batch: _Batch, random: np.random.Generator) -> _Batch:
    def thinned(values: Array) -> Array:
        kept = random.random(values.shape, np.float32) > DROPOUT
        return np.asarray(values * kept / (1 - DROPOUT))

    inputs = batch.inputs
    inputs = inputs._replace(nodes=thinned(inputs.nodes), edges=thinned(inputs.edges))
    return batch._replace(inputs=inputs)


def _batches(
    samples: Samples, scales: dict[str, Array], random: np.random.Generator
) -> Iterator[_Batch]:
    """Pack whole changes into batches, in a random order."""
    sizes = np.bincount(samples.change)
    links = np.bincount(samples.change[samples.senders], minlength=len(sizes))
    room = NODES_A_BATCH
    while room <= sizes.max() or 2 * room < links.max():
        room *= 2
    chosen: list[int] = []
    nodes = edges = 0
    for change in random.permutation(np.unique(samples.change[samples.learnable])):
        if nodes + sizes[change] >= room or edges + links[change] > 2 * room:
            yield _padded(samples, chosen, scales, room)
            chosen, nodes, edges = [], 0, 0
        chosen.append(change)
        nodes, edges = nodes + int(sizes[change]), edges + int(links[change])
    yield _padded(samples, chosen, scales, room)


def _padded(samples: Samples, changes: list[int], scales: dict[str, Array], room: int) -> _Batch:
    """Pad some changes to one shape. The spare edges join the last spare node to itself."""

    def pad(values: Array, size: int, filler: int = 0) -> Array:
        padded = np.full((size, *values.shape[1:]), filler, np.int32 if filler else np.float32)
        padded[: len(values)] = values
        return padded

    samples = samples.where(np.isin(samples.change, changes, kind="table"))
    nodes, edges, senders, receivers, log_odds = inputs_of(samples, scales)
    ends = pad(senders, 2 * room, room - 1), pad(receivers, 2 * room, room - 1)
    inputs = Inputs(pad(nodes, room), pad(edges, 2 * room), *ends, pad(log_odds, room))
    return _Batch(inputs, pad(samples.labels == 1, room), pad(samples.learnable, room))
