"""A learned model that turns a candidate's features into a probability.

It is a conditional logit (McFadden, 1974): rivals, such as the possible parents of one column,
share a probability with "none of them". With no rivals that is logistic regression. It is fitted by
maximum likelihood, which calibrates it. `benchmarks/inference_training.py` makes `rankers.json`.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from downriver.infer.columns import Floats, Ints

WEIGHTS = files(__package__) / "rankers.json"


class Candidates(NamedTuple):
    features: Mapping[str, Floats]
    rivalry: Ints
    """Candidates with the same number exclude each other."""


class Ranker(NamedTuple):
    weights: Mapping[str, float]

    def probabilities(self, candidates: Candidates) -> Floats:
        scores = sum(weight * candidates.features[name] for name, weight in self.weights.items())
        odds = np.exp(np.clip(scores, -40, 40))
        return np.asarray(odds / (1 + np.bincount(candidates.rivalry, odds)[candidates.rivalry]))


@cache
def shipped(name: str) -> Ranker:
    return Ranker(json.loads(WEIGHTS.read_text())[name])


def stacked(rows: list[dict[str, float]]) -> dict[str, Floats]:
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]}
