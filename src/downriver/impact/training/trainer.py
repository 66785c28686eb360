"""Train a model on labelled changes, and decide whether to use it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

import numpy as np

from downriver.impact.ensemble import RULES_ALONE, Model, ModelInUse, current_model, shipped_model
from downriver.impact.features import Array, Samples, TrackRecord, joined
from downriver.impact.training.history import History, describe_history
from downriver.impact.training.learners import learners
from downriver.impact.training.validation import (
    Blend,
    Fold,
    Tuning,
    Validation,
    fit_model,
    has_both_outcomes,
    log_loss,
    score_split,
    validate,
    validate_once,
)
from downriver.model.changes import LabelledChange
from downriver.model.reports import Progress
from downriver.model.training import Evaluation
from downriver.store.store import Connection

FOLDS = 4
MIN_CHANGES = 12
LATEST_SHARE = 0.25
MIN_GAIN = 0.01
NO_TIMES = "Too few of the changes have a time for a split by time."
TOO_LITTLE = "There are too few outcomes of one kind or the other to trust these figures."
READY = {"rules": RULES_ALONE}


class Trained(NamedTuple):
    model: Model | None
    """None where the one in use should stay."""
    verdict: str
    evaluation: Evaluation | None
    notes: tuple[str, ...]


def train(
    connection: Connection, labelled: Sequence[LabelledChange], progress: Progress, *, gnn: bool
) -> Trained:
    current = current_model(connection)
    history, notes = describe_history(connection, labelled, progress)
    notes = current.notes + notes
    if history is None or (obstacle := _obstacle(history)):
        cause = obstacle if history else "There are no labelled changes to learn from"
        return Trained(None, f"{cause}, so Downriver goes on using {current.name}.", None, notes)

    kinds, missing = learners(gnn=gnn)
    shipped = shipped_model().model
    ready = READY if shipped is RULES_ALONE else READY | {"shipped": shipped}
    validation = validate(history, _by_change(history), kinds, ready, progress)
    splits = [score_split("change", history, validation)]
    if fold := _by_time(history):
        splits.append(score_split("time", history, validate_once(history, fold, validation, ready)))
    notes += missing + (() if fold else (NO_TIMES,))
    notes += () if splits[0].models[-1].overall.enough else (TOO_LITTLE,)

    is_better, verdict = _compare(history, validation, current)
    shares = validation.tuning.blend.rounded_shares
    count, now = len(history.changes), datetime.now(UTC)
    evaluation = Evaluation("trained", now, count, tuple(splits), shares, is_better, notes)
    model = _final_model(history, validation, ready) if is_better else None
    return Trained(model, verdict, evaluation, notes)


def _final_model(history: History, validation: Validation, ready: dict[str, Model]) -> Model:
    everything = np.ones(len(history.changes), bool)
    return replace(
        fit_model(history.samples, everything, validation.tuning, ready),
        record=TrackRecord.of(history.samples, everything),
        seen=np.unique(history.changes["key"]),
        loss=_loss(history, validation.log_odds["combined"], validation.tested),
    )


def _obstacle(history: History) -> str | None:
    samples = history.samples
    if history.pairs["affected"].all() or not history.pairs["affected"].any():
        outcome = "affected" if history.pairs["affected"].all() else "unaffected"
        return f"Every labelled asset was {outcome}, and learning needs both outcomes"
    if not has_both_outcomes(samples):
        return "Among the assets that the rules leave open there is at most one outcome"
    if (count := len(_open_groups(history))) < MIN_CHANGES:
        needed = f"{MIN_CHANGES} different changes that the rules do not settle"
        return f"Training needs {needed}, and there are {count}"
    return None


def _open_groups(history: History) -> Array:
    return np.unique(history.changes["group"][history.samples.change[history.samples.learnable]])


def _by_change(history: History) -> list[Fold]:
    """Deal groups into folds in turn, so that each has changes that the rules leave open."""
    groups, opened = history.changes["group"], _open_groups(history)
    places = np.where(np.isin(groups, opened), np.searchsorted(opened, groups), groups) % FOLDS
    return [Fold(places != fold, places == fold) for fold in range(FOLDS)]


def _by_time(history: History) -> Fold | None:
    times = history.changes["time"]
    if len(known := times[~np.isnan(times)]) < MIN_CHANGES:
        return None
    border = np.quantile(known, 1 - LATEST_SHARE)
    return Fold(times <= border, times > border) if (times > border).any() else None


def _compare(history: History, validation: Validation, current: ModelInUse) -> tuple[bool, str]:
    """Compare losses on the changes that the current model has not seen, or else each one's own."""
    samples, model = history.samples, current.model
    unseen = validation.tested & ~np.isin(history.changes["key"], model.seen)
    if model.loss is None or (unseen[samples.change] & samples.learnable).any():
        own = unseen[samples.change]
        predicted = np.zeros(len(own))
        predicted[own] = model.log_odds(model.record.added_to(samples.where(own)))
        old, new = (_loss(history, s, unseen) for s in (predicted, validation.log_odds["combined"]))
    else:
        old, new = model.loss, _loss(history, validation.log_odds["combined"], validation.tested)
    losses = f"log loss {new:.3f} against {old:.3f}"
    if new < old * (1 - MIN_GAIN):
        return True, f"The new model beats {current.name} ({losses}), and is now in use."
    return False, f"The new model is no better than {current.name} ({losses}), which stays in use."


def _loss(history: History, log_odds: Array, changes: Array) -> float:
    judged = changes[history.samples.change] & history.samples.learnable
    return log_loss(log_odds[judged], history.samples.labels[judged])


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
        split = score_split("pipeline", whole, validation._replace(tested=tested))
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
