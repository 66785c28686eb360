"""The impact models, as plain arrays that numpy alone evaluates, and their archives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from io import BytesIO
from types import ModuleType
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from downriver.impact.features import (
    EDGE_INPUTS,
    MAX_PATH_LENGTH,
    NODE_INPUTS,
    Array,
    Samples,
    TrackRecord,
)
from downriver.model.errors import DownriverError
from downriver.model.training import Evaluation
from downriver.store.impact import read_evaluation, read_trained_model, trained_model_id
from downriver.store.store import Connection

MAX_PROBABILITY = 0.995
MAX_DEPTH = 16
ROWS_AT_ONCE = 2_000
ROUNDS = 3
HEADS = 2
# Bounds the inputs, in standard deviations, and the attention scores.
MAX_MAGNITUDE = 5.0
SHIPPED = files("downriver.impact") / "shipped.npz"


Kind = Literal["rules", "forest", "boosting", "gnn"]


@dataclass(frozen=True)
class Scorer:
    """A fitted model: named arrays that give log odds."""

    kind: Kind
    arrays: Mapping[str, Array]

    def log_odds(self, samples: Samples) -> Array:
        """Score each node. The samples must have their track record."""
        if self.kind == "rules":
            return logit(samples.odds)
        if self.kind == "gnn":
            return np.asarray(predict(self.arrays, inputs_of(samples, self.arrays), NUMPY))
        # A forest's leaves hold shares of a probability, and boosting's of the log odds.
        total = self.total(samples.nodes)
        return logit(total) if self.kind == "forest" else total

    def total(self, rows: Array) -> Array:
        batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
        return np.concatenate([_sum_of_leaves(self.arrays, batch) for batch in batches])


def logit(probabilities: Array) -> Array:
    bounded = np.clip(probabilities, 1 - MAX_PROBABILITY, MAX_PROBABILITY)
    return np.asarray(np.log(bounded / (1 - bounded)))


def logistic(log_odds: Array) -> Array:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _sum_of_leaves(trees: Mapping[str, Array], rows: Array) -> Array:
    """Walk all the trees at once, and sum for each row the values of the leaves that it falls in.

    The arrays are `roots`, and for each node its `feature`, `threshold`, `children` and `value`. A
    leaf is its own child.
    """
    children, values = trees["children"].ravel(), rows.astype(np.float32).ravel()
    offsets = np.arange(len(rows))[:, None] * rows.shape[1]
    places = np.tile(trees["roots"], (len(rows), 1))
    for _ in range(MAX_DEPTH):
        goes_right = values[offsets + trees["feature"][places]] > trees["threshold"][places]
        places, before = children[2 * places + goes_right], places
        if np.array_equal(places, before):
            break
    return np.asarray(trees["value"][places].sum(axis=1))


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


@dataclass(frozen=True)
class Model:
    """An ensemble of scorers, which gives one calibrated probability."""

    members: tuple[tuple[float, Scorer], ...]
    """Each with its weight in a sum of log odds."""
    bias: float = 0.0
    record: TrackRecord = field(default_factory=TrackRecord)
    seen: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The keys of the changes that it was trained on."""
    evaluation: Evaluation | None = None
    loss: float | None = None
    """Its cross-validated log loss on those changes."""

    def log_odds(self, samples: Samples) -> Array:
        """Score each node. The samples must have their track record."""
        predictions = [weight * scorer.log_odds(samples) for weight, scorer in self.members]
        return np.asarray(np.sum(predictions, axis=0) + self.bias)

    def probabilities(self, samples: Samples) -> Array:
        return as_probabilities(samples, self.log_odds(self.record.added_to(samples)))


RULES_ALONE = Model(((1.0, Scorer("rules", {})),))


def as_probabilities(samples: Samples, log_odds: Array) -> Array:
    """Convert log odds. What must fail does, and no dataset is likelier than its inputs."""
    likely = np.where(samples.settled, 1.0, logistic(log_odds))
    for _ in range(MAX_PATH_LENGTH):
        fed = np.bincount(samples.receivers, likely[samples.senders], len(likely))
        likely, before = np.where(samples.settled, 1.0, np.minimum(likely, fed)), likely
        if np.array_equal(likely, before):
            break
    return np.asarray(likely * samples.confidence)


def inputs_of(samples: Samples, scales: Mapping[str, Array]) -> Inputs:
    def scaled(name: str, values: Array) -> Any:
        standard = (values - scales[f"{name}.mean"]) * scales[f"{name}.scale"]
        return standard.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)

    nodes, edges = scaled("nodes", samples.nodes), scaled("edges", samples.edges)
    return Inputs(nodes, edges, samples.senders, samples.receivers, logit(samples.odds))


def embed(weights: Mapping[str, Any], inputs: Inputs, backend: Backend) -> Any:
    """Compute a vector for each node: with numpy to predict, or with JAX to train.

    In each round a dataset gets a message from each input. A message and its attention are both
    made from the two ends and the edge between them, as in Brody et al., "How Attentive are Graph
    Attention Networks?" (2022).
    """
    xp, size, receivers = backend.numpy, len(inputs.nodes), inputs.receivers

    def layer(name: str, *parts: Any) -> Any:
        return xp.maximum(_linear(weights, name, xp.concatenate(parts, axis=1)), 0)

    states, edges = layer("node", inputs.nodes), layer("edge", inputs.edges)
    width = states.shape[1]
    for turn in range(ROUNDS):
        messages = layer(f"message{turn}", states[inputs.senders], edges, states[receivers])
        scores = _linear(weights, f"attention{turn}", messages)
        exponents = xp.exp(MAX_MAGNITUDE * xp.tanh(scores / MAX_MAGNITUDE))
        attention = exponents / backend.sum_by(exponents, receivers, size)[receivers]
        weighted = messages * xp.repeat(attention, width // HEADS, axis=1)
        states = states + layer(f"update{turn}", states, backend.sum_by(weighted, receivers, size))
    return states


def predict(weights: Mapping[str, Any], inputs: Inputs, backend: Backend) -> Any:
    """Give the graph neural network's log odds for each node, as a correction to the rules'."""
    return _linear(weights, "out", embed(weights, inputs, backend))[:, 0] + inputs.rules_log_odds


def _linear(weights: Mapping[str, Any], name: str, values: Any) -> Any:
    return values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _sum_by(rows: Array, groups: Array, size: int) -> Array:
    sums = np.zeros((size, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    return sums


NUMPY = Backend(np, _sum_by)


class UnusableModelError(DownriverError):
    """Its message completes the sentence "The model …"."""


class _Header(msgspec.Struct):
    inputs: tuple[str, ...]
    members: list[tuple[float, Kind]]
    bias: float
    evaluation: Evaluation | None
    loss: float | None


def write_model(model: Model) -> bytes:
    """Encode a model as a numpy archive with a JSON header. Nothing in it is code."""
    members = [(weight, scorer.kind) for weight, scorer in model.members]
    header = _Header(NODE_INPUTS + EDGE_INPUTS, members, model.bias, model.evaluation, model.loss)
    arrays = {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "record.keys": model.record.keys,
        "record.tallies": model.record.tallies,
        "seen": model.seen,
    }
    for number, (_, scorer) in enumerate(model.members):
        arrays |= {f"{number}.{name}": array for name, array in scorer.arrays.items()}
    file = BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def read_model(data: bytes) -> Model:
    try:
        with np.load(BytesIO(data), allow_pickle=False) as archive:
            arrays = dict(archive)
        header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
        if header.inputs != NODE_INPUTS + EDGE_INPUTS:
            raise UnusableModelError("was trained by another release of Downriver")
        members = tuple(
            (weight, Scorer(kind, _under(f"{number}.", arrays)))
            for number, (weight, kind) in enumerate(header.members)
        )
        record = TrackRecord(**_under("record.", arrays))
        model = Model(members, header.bias, record, arrays["seen"], header.evaluation, header.loss)
        _check(model, arrays)
    except UnusableModelError:
        raise
    except Exception as error:
        # The archive, its compression and numpy each have errors of their own.
        raise UnusableModelError("is damaged") from error
    return model


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def _check(model: Model, arrays: Mapping[str, Array]) -> None:
    """Check that numbers are finite, indexes lead somewhere, and the shapes fit together."""
    sound = all(np.isfinite(array).all() for array in arrays.values())
    sound &= model.record.tallies.shape == (len(model.record.keys), 2)
    sound &= bool((model.record.tallies >= 0).all())
    for _, scorer in model.members:
        if scorer.kind in ("forest", "boosting"):
            trees, size = scorer.arrays, len(scorer.arrays["value"])
            sound &= len(trees["threshold"]) == len(trees["feature"]) == size
            sound &= trees["children"].shape == (size, 2) and _within(trees["children"], size)
            sound &= _within(trees["roots"], size) and _within(trees["feature"], len(NODE_INPUTS))
    two, one = np.zeros(2, np.int32), np.zeros(1, np.int32)
    nodes, edges = np.zeros((2, len(NODE_INPUTS))), np.zeros((1, len(EDGE_INPUTS)))
    one_edge = Samples(nodes, two, two, two, two, two, two, edges, one, one, one, one + 1)
    if not sound or model.log_odds(one_edge).shape != (2,):
        raise UnusableModelError("is damaged")


def _within(indexes: Array, size: int) -> bool:
    return bool(indexes.min() >= 0 and indexes.max() < size)


class ModelInUse(NamedTuple):
    model: Model
    name: str
    notes: tuple[str, ...] = ()
    """Why a better one could not be used."""


_last_read: dict[str, ModelInUse] = {}


def current_model(connection: Connection | None) -> ModelInUse:
    """Give the store's own model, or else the shipped one, or else the rules alone."""
    if connection is None or (digest := trained_model_id(connection)) is None:
        return shipped_model()
    if (chosen := _last_read.get(digest)) is None:
        chosen = _trained_model(read_trained_model(connection))
        _last_read.clear()
        _last_read[digest] = chosen
    return chosen


def latest_evaluation(connection: Connection) -> Evaluation:
    if found := read_evaluation(connection) or shipped_model().model.evaluation:
        return found
    return Evaluation("shipped", None, 0, (), {}, adopted=False, notes=shipped_model().notes)


def _trained_model(data: bytes) -> ModelInUse:
    try:
        return ModelInUse(read_model(data), "the model trained earlier")
    except UnusableModelError as error:
        model, name, notes = shipped_model()
        note = f"The store's model {error}, so Downriver uses {name}."
        return ModelInUse(model, name, (f"{note} `downriver train` replaces it.", *notes))


@cache
def shipped_model() -> ModelInUse:
    try:
        return ModelInUse(read_model(SHIPPED.read_bytes()), "the shipped model")
    except (UnusableModelError, OSError) as error:
        cause = "cannot be read" if isinstance(error, OSError) else error
        note = f"The shipped model {cause}, so the odds are the rules' own. Reinstall Downriver."
        return ModelInUse(RULES_ALONE, "the rules", (note,))
