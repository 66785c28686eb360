"""Several models' opinions, as one calibrated probability."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from downriver.impact.features import EDGE_FEATURES, NODE_FEATURES, Array, Cases
from downriver.impact.track_record import (
    LONGEST_PATH,
    RECORD_EDGE_FEATURES,
    RECORD_NODE_FEATURES,
    TrackRecord,
)
from downriver.model.training import Evaluation

# MERGED impact.models.scorers
# What every model is once it is fitted: named arrays that give log odds.

NODE_INPUTS = (*NODE_FEATURES, *RECORD_NODE_FEATURES)
EDGE_INPUTS = (*EDGE_FEATURES, *RECORD_EDGE_FEATURES)
SUREST = 0.995


class Scorer(Protocol):
    kind: ClassVar[str]
    arrays: Mapping[str, Array]

    def log_odds(self, cases: Cases) -> Array:
        """For each node. The cases must have their track record."""


class RulesScorer:
    kind: ClassVar[str] = "rules"

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self.arrays = arrays or {}

    def log_odds(self, cases: Cases) -> Array:
        return logit(cases.odds)


def logit(probabilities: Array) -> Array:
    bounded = np.clip(probabilities, 1 - SUREST, SUREST)
    return np.asarray(np.log(bounded / (1 - bounded)))


def logistic(log_odds: Array) -> Array:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


# MERGED impact.models.ensemble


@dataclass(frozen=True)
class Model:
    members: tuple[tuple[float, Scorer], ...]
    """Each with its weight in a sum of log odds."""
    bias: float = 0.0
    record: TrackRecord = field(default_factory=TrackRecord.empty)
    seen: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The keys of the changes that it was trained on."""
    evaluation: Evaluation | None = None
    loss: float | None = None
    """Its cross-validated log loss on those changes."""

    def log_odds(self, cases: Cases) -> Array:
        """The cases must have their track record."""
        opinions = [weight * scorer.log_odds(cases) for weight, scorer in self.members]
        return np.asarray(np.sum(opinions, axis=0) + self.bias)

    def probabilities(self, cases: Cases) -> Array:
        return as_probabilities(cases, self.log_odds(self.record.added_to(cases)))


RULES_ALONE = Model(((1.0, RulesScorer()),))


def as_probabilities(cases: Cases, log_odds: Array) -> Array:
    """What must fail does, and a dataset is no likelier to be affected than its inputs together."""
    likely = np.where(cases.settled, 1.0, logistic(log_odds))
    for _ in range(LONGEST_PATH):
        fed = np.bincount(cases.receivers, likely[cases.senders], len(likely))
        likely, before = np.where(cases.settled, 1.0, np.minimum(likely, fed)), likely
        if np.array_equal(likely, before):
            break
    return np.asarray(likely * cases.confidence)


# MERGED impact.models.trees
# Decision trees, all walked at once.

DEEPEST = 16
ROWS_AT_ONCE = 2_000


class Trees:
    """The arrays are `roots`, and for each node its `feature`, `threshold`, `children` and `value`.

    A leaf is its own child.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays

    def total(self, rows: Array) -> Array:
        """The sum, for each row, of the values of the leaves that it falls in."""
        starts = range(0, len(rows), ROWS_AT_ONCE)
        return np.concatenate([self._total(rows[at : at + ROWS_AT_ONCE]) for at in starts])

    def _total(self, rows: Array) -> Array:
        feature, threshold = self.arrays["feature"], self.arrays["threshold"]
        children, values = self.arrays["children"].ravel(), rows.astype(np.float32).ravel()
        offsets = np.arange(len(rows))[:, None] * rows.shape[1]
        places = np.tile(self.arrays["roots"], (len(rows), 1))
        for _ in range(DEEPEST):
            goes_right = values[offsets + feature[places]] > threshold[places]
            places, before = children[2 * places + goes_right], places
            if np.array_equal(places, before):
                break
        return np.asarray(self.arrays["value"][places].sum(axis=1))


class Forest(Trees):
    """Each leaf holds its share of a probability."""

    kind: ClassVar[str] = "forest"

    def log_odds(self, cases: Cases) -> Array:
        return logit(self.total(cases.nodes))


class Boosting(Trees):
    """Each leaf holds its share of the log odds."""

    kind: ClassVar[str] = "boosting"

    def log_odds(self, cases: Cases) -> Array:
        return self.total(cases.nodes)
