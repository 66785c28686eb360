"""A model as bytes: a numpy archive of plain arrays, with a JSON header. Nothing in it is code."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection

from downriver.impact.features import Array, Cases
from downriver.impact.models.ensemble import (
    EDGE_INPUTS,
    NODE_INPUTS,
    RULES_ALONE,
    Boosting,
    Forest,
    Model,
    RulesScorer,
    Scorer,
)
from downriver.impact.models.network import Network
from downriver.impact.track_record import TrackRecord
from downriver.model.errors import DownriverError
from downriver.model.training import Evaluation
from downriver.store.impact import read_evaluation, read_trained_model, trained_model_id

# MERGED impact.models.files

SCORERS: dict[str, Callable[[Mapping[str, Array]], Scorer]] = {
    scorer.kind: scorer for scorer in (RulesScorer, Forest, Boosting, Network)
}


class UnusableModelError(DownriverError):
    """Its message completes the sentence "The model …"."""


class _Header(msgspec.Struct):
    inputs: tuple[str, ...]
    members: list[tuple[float, str]]
    bias: float
    evaluation: Evaluation | None
    loss: float | None


def write_model(model: Model) -> bytes:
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
        model = _assembled(arrays)
        _check(model, arrays)
    except UnusableModelError:
        raise
    except Exception as error:
        # The archive, its compression and numpy each have errors of their own.
        raise UnusableModelError("is damaged") from error
    return model


def _assembled(arrays: Mapping[str, Array]) -> Model:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    if header.inputs != NODE_INPUTS + EDGE_INPUTS:
        raise UnusableModelError("was trained by another release of Downriver")

    def under(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    members = tuple(
        (weight, SCORERS[kind](under(f"{number}.")))
        for number, (weight, kind) in enumerate(header.members)
    )
    record = TrackRecord(**under("record."))
    return Model(members, header.bias, record, arrays["seen"], header.evaluation, header.loss)


def _check(model: Model, arrays: Mapping[str, Array]) -> None:
    """Every number is finite, every index leads somewhere, and the shapes fit together."""
    sound = all(np.isfinite(array).all() for array in arrays.values())
    sound &= model.record.tallies.shape == (len(model.record.keys), 2)
    sound &= bool((model.record.tallies >= 0).all())
    for _, scorer in model.members:
        if isinstance(scorer, Forest | Boosting):
            trees, size = scorer.arrays, len(scorer.arrays["value"])
            sound &= len(trees["threshold"]) == len(trees["feature"]) == size
            sound &= trees["children"].shape == (size, 2) and _within(trees["children"], size)
            sound &= _within(trees["roots"], size) and _within(trees["feature"], len(NODE_INPUTS))
    if not sound or model.log_odds(_trial()).shape != (2,):
        raise UnusableModelError("is damaged")


def _within(indexes: Array, size: int) -> bool:
    return bool(indexes.min() >= 0 and indexes.max() < size)


def _trial() -> Cases:
    """Two nodes and an edge."""
    two, one = np.zeros(2, np.int32), np.zeros(1, np.int32)
    nodes, edges = np.zeros((2, len(NODE_INPUTS))), np.zeros((1, len(EDGE_INPUTS)))
    return Cases(nodes, two, two, two, two, two, two, edges, one, one, one, one + 1)


# MERGED impact.models.choosing
# The model in use: the store's own, or else the shipped one, or else the rules alone.

SHIPPED = files("downriver.impact.models") / "shipped.npz"


class Chosen(NamedTuple):
    model: Model
    name: str
    notes: tuple[str, ...] = ()
    """Why a better one could not be used."""


_last_read: dict[str, Chosen] = {}


def current_model(connection: Connection) -> Chosen:
    if (digest := trained_model_id(connection)) is None:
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


def _trained_model(data: bytes) -> Chosen:
    try:
        return Chosen(read_model(data), "the model trained earlier")
    except UnusableModelError as error:
        model, name, notes = shipped_model()
        note = (
            f"The store's model {error}, so Downriver uses {name}. `downriver train` replaces it."
        )
        return Chosen(model, name, (note, *notes))


@cache
def shipped_model() -> Chosen:
    try:
        return Chosen(read_model(SHIPPED.read_bytes()), "the shipped model")
    except (UnusableModelError, OSError) as error:
        cause = "cannot be read" if isinstance(error, OSError) else error
        note = f"The shipped model {cause}, so the odds are the rules' own. Reinstall Downriver."
        return Chosen(RULES_ALONE, "the rules", (note,))
