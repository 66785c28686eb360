"""Fit an impact model to several pipelines, as the shipped one is."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from downriver.impact.ensemble import Model
from downriver.impact.features import Samples, joined
from downriver.impact.training.history import History
from downriver.impact.training.learners import learners
from downriver.impact.training.trainer import (
    READY,
    Blend,
    Fold,
    Tuning,
    fit_model,
    score_split,
    validate,
)
from downriver.model.training import Evaluation


class Pretraining:
    """Makes the shipped model from several pipelines, leaving each out in turn.

    A pipeline's first history is scored, and any others are variants. Each history is learned
    twice: with its track record, and with none, as on a first day.
    """

    def __init__(self, pipelines: Sequence[Sequence[History]], *, gnn: bool = True) -> None:
        parts: list[History] = []
        owners, scored = [], []
        for owner, histories in enumerate(pipelines):
            for (variant, history), remembers in product(enumerate(histories), (False, True)):
                samples = _apart(history.samples, len(parts), remembers=remembers)
                parts.append(replace(history, samples=samples))
                owners += [owner] * len(history.changes)
                scored += [not variant and not remembers] * len(history.changes)
        self._whole, self._scored = _together(parts), np.array(scored)
        left_out = (np.equal(owners, owner) for owner in range(len(pipelines)))
        self._folds = [Fold(~own, own) for own in left_out]
        self._validation = validate(self._whole, self._folds, learners(gnn=gnn)[0], READY)

    def model(self, *notes: str) -> Model:
        """Fit the model, with no track record, since these pipelines are nobody else's."""
        whole, validation = self._whole, self._validation
        tested = validation.tested & self._scored
        split = score_split("pipeline", whole, tested, validation.log_odds)
        shares = validation.tuning.blend.rounded_shares
        evaluation = Evaluation("shipped", None, split.changes, (split,), shares, True, notes)
        everything = np.ones(len(whole.changes), bool)
        model = fit_model(whole.samples, everything, validation.tuning, READY)
        return replace(model, evaluation=evaluation)

    def without(self, pipeline: int) -> dict[str, Model]:
        """Give each model alone, and combined, as fitted to and tuned on the other pipelines."""
        samples, past = self._whole.samples, self._folds[pipeline].past
        tuned, blend = self._validation.tunings[pipeline]
        alone = READY | {
            one.name: fit_model(samples, past, Tuning([one], Blend({one.name: 1}, 1, 0)), {})
            for one in tuned
        }
        return alone | {"combined": fit_model(samples, past, Tuning([], blend), alone)}


def _apart(samples: Samples, seed: int, *, remembers: bool) -> Samples:
    """Salt the keys, so that no other history has them, or no other change."""
    salts = np.random.default_rng(seed).integers(2**62, size=(samples.change[-1] + 1, 1))
    salt = salts[samples.change * (not remembers)]
    nodes, edges = samples.node_keys ^ salt, samples.edge_keys ^ salt[samples.senders]
    return replace(samples, node_keys=nodes, edge_keys=edges)


def _together(parts: Sequence[History]) -> History:
    samples, pairs, members = [], [], []
    changes, before = 0, np.zeros(2, np.int32)
    for part in parts:
        samples.append(replace(part.samples, change=part.samples.change + changes))
        pairs.append(part.pairs.copy())
        pairs[-1]["change"] += changes
        members.append(part.members + before)
        changes += len(part.changes)
        before = before + np.array([len(part.pairs), len(part.samples.change)], np.int32)
    all_changes = np.concatenate([part.changes for part in parts])
    return History(joined(samples), all_changes, np.concatenate(pairs), np.concatenate(members))
