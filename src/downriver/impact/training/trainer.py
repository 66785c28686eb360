"""Train a model on labelled changes, and decide whether to use it.

Models are tuned, combined and scored only on changes that they have not seen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from downriver.impact.ensemble import (
    RULES_ALONE,
    Model,
    ModelInUse,
    Scorer,
    as_probabilities,
    current_model,
    logistic,
    shipped_model,
)
from downriver.impact.features import Array, Samples, TrackRecord, with_running_record
from downriver.impact.prediction import LIKELY
from downriver.impact.training.history import ASSET_TYPES, CHANGE_KINDS, History, describe_history
from downriver.impact.training.learners import Learner, learners
from downriver.model.changes import LabelledChange
from downriver.model.reports import Progress
from downriver.model.training import CalibrationBin, Evaluation, ModelScores, Scores, Split
from downriver.store.store import Connection

FOLDS = 4
MIN_CHANGES = 12
LATEST_SHARE = 0.25
MIN_GAIN = 0.01
NO_TIMES = "Too few of the changes have a time for a split by time."
TOO_LITTLE = "There are too few outcomes of one kind or the other to trust these figures."
READY = {"rules": RULES_ALONE}

MIN_SHARE = 0.1
RIDGE = 0.02
"""How strongly weight is spread among models that say much the same."""
CALIBRATION_PRIOR = 5.0
"""How strongly calibration is drawn towards changing nothing, in outcomes' worth."""
# Bound the time and memory of a long history. All of it still counts in the track record.
MAX_TO_TUNE_ON = 20_000
MAX_TO_TEST_ON = 30_000
MAX_TO_FIT_ON = 500_000
Predictions = dict[str, dict[int, Array]]
"""Log odds, by model and setting."""

MIN_OF_EACH = 10
BINS = 5


class Trained(NamedTuple):
    model: Model | None
    """None where the one in use should stay."""
    verdict: str
    evaluation: Evaluation | None
    notes: tuple[str, ...]


class Blend(NamedTuple):
    shares: dict[str, float]
    slope: float
    bias: float

    @property
    def rounded_shares(self) -> dict[str, float]:
        return {name: round(share, 3) for name, share in self.shares.items()}


class Fold(NamedTuple):
    """Masks of the changes to fit on, and of those to test on."""

    past: Array
    tested: Array


class Tuning(NamedTuple):
    learners: list[Learner]
    """Each with its best setting alone."""
    blend: Blend

    def log_odds(self, tried: Predictions) -> dict[str, Array]:
        """Give each model's predictions with its best setting, and the `combined` ones."""
        predictions, (shares, slope, bias) = _as_tuned(self.learners, tried), self.blend
        mixed = sum(share * predictions[name] for name, share in shares.items())
        return predictions | {"combined": np.asarray(slope * mixed + bias)}


class Validation(NamedTuple):
    tested: Array
    log_odds: dict[str, Array]
    """Of each model, and of the `combined` one, for the nodes of the tested changes."""
    tuning: Tuning
    tunings: list[Tuning]
    """For each fold, what the others chose."""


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
    splits = [score_split("change", history, validation.tested, validation.log_odds)]
    if fold := _by_time(history):
        # With the settings and the blend that were already chosen.
        tried = _predictions(history.samples, [fold], validation.tuning.learners, ready)
        splits.append(score_split("time", history, fold.tested, validation.tuning.log_odds(tried)))
    notes += missing + (() if fold else (NO_TIMES,))
    notes += () if splits[0].models[-1].overall.enough else (TOO_LITTLE,)

    is_better, verdict = _compare(history, validation, current)
    shares = validation.tuning.blend.rounded_shares
    count, now = len(history.changes), datetime.now(UTC)
    evaluation = Evaluation("trained", now, count, tuple(splits), shares, is_better, notes)
    if not is_better:
        return Trained(None, verdict, evaluation, notes)
    everything = np.ones(count, bool)
    model = replace(
        fit_model(history.samples, everything, validation.tuning, ready),
        record=TrackRecord.of(history.samples, everything),
        seen=np.unique(history.changes["key"]),
        loss=_loss(history, validation.log_odds["combined"], validation.tested),
    )
    return Trained(model, verdict, evaluation, notes)


def _obstacle(history: History) -> str | None:
    affected = history.pairs["affected"]
    if affected.all() or not affected.any():
        outcome = "affected" if affected.all() else "unaffected"
        return f"Every labelled asset was {outcome}, and learning needs both outcomes"
    if not has_both_outcomes(history.samples):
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
    latest = draw(history.samples, times > border, MAX_TO_TEST_ON)
    return Fold(times <= border, latest) if latest.any() else None


def _compare(history: History, validation: Validation, current: ModelInUse) -> tuple[bool, str]:
    """Compare losses on the changes that the current model has not seen, or else each one's own."""
    samples, model, wrong = history.samples, current.model, [0, 0]
    unseen = validation.tested & ~np.isin(history.changes["key"], model.seen)
    if model.loss is None or (unseen[samples.change] & samples.learnable).any():
        own = unseen[samples.change]
        predicted = np.zeros(len(own))
        predicted[own] = model.log_odds(model.record.added_to(samples.where(own)))
        both = predicted, validation.log_odds["combined"]
        old, new = (_loss(history, log_odds, unseen) for log_odds in both)
        wrong = [_wrong_outcomes(history, log_odds, unseen) for log_odds in both]
    else:
        old, new = model.loss, _loss(history, validation.log_odds["combined"], validation.tested)
    losses = f"log loss {new:.3f} against {old:.3f}"
    if wrong[1] > wrong[0]:
        # Bolder probabilities can lower the loss while more assets get the wrong outcome.
        losses += f", and {wrong[1]:,} wrong outcomes against {wrong[0]:,}"
    elif new < old * (1 - MIN_GAIN):
        return True, f"The new model beats {current.name} ({losses}), and is now in use."
    return False, f"The new model is no better than {current.name} ({losses}), which stays in use."


def _loss(history: History, log_odds: Array, changes: Array) -> float:
    scored = changes[history.samples.change] & history.samples.learnable
    return log_loss(log_odds[scored], history.samples.labels[scored])


def _wrong_outcomes(history: History, log_odds: Array, changes: Array) -> int:
    said = history.by_pair(as_probabilities(history.samples, log_odds)) >= LIKELY
    return int((said != history.pairs["affected"])[changes[history.pairs["change"]]].sum())


def log_loss(log_odds: Array, labels: Array) -> float:
    return float(np.mean(np.logaddexp(0, log_odds) - labels * log_odds)) if len(labels) else 0.0


def fit_blend(predictions: Mapping[str, Array], labels: Array) -> Blend:
    """Weigh and calibrate held-out log odds, dropping any model that earns little weight.

    This is a logistic regression with no negative weight: see Breiman, "Stacked regressions"
    (1996).
    """
    names = list(predictions)
    while True:
        weights, bias = _stack(np.column_stack([predictions[name] for name in names]), labels)
        slope = float(weights.sum())
        if weights.min() >= MIN_SHARE * slope:
            return Blend(dict(zip(names, (weights / slope).tolist(), strict=True)), slope, bias)
        del names[weights.argmin()]


def _stack(predictions: Array, labels: Array) -> tuple[Array, float]:
    count, size = max(len(labels), 1), predictions.shape[1]
    prior = CALIBRATION_PRIOR / count

    def cost(terms: Array) -> tuple[float, Array]:
        weights, bias = terms[:-1], terms[-1]
        predicted = predictions @ weights + bias
        errors = (logistic(predicted) - labels) / count
        uneven, excess = weights - weights.mean(), weights.sum() - 1
        penalty = RIDGE * uneven @ uneven + prior * (excess**2 + bias**2)
        slopes = errors @ predictions + RIDGE * uneven + prior * excess
        gradient = np.append(slopes, errors.sum() + prior * bias)
        return log_loss(predicted, labels) + penalty / 2, gradient

    bounds = [*[(1e-6, None)] * size, (None, None)]
    terms = minimize(cost, [*[1 / size] * size, 0.0], jac=True, bounds=bounds).x
    return terms[:-1], float(terms[-1])


def validate(
    history: History,
    folds: Sequence[Fold],
    learners: Sequence[Learner],
    ready: Mapping[str, Model],
    progress: Progress = lambda *_: None,
) -> Validation:
    """Cross-validate. The `ready` models are not fitted, but see the track record.

    A fold is scored with the settings and the blend that the other folds chose.
    """
    samples = history.samples
    folds = [fold._replace(tested=draw(samples, fold.tested, MAX_TO_TEST_ON)) for fold in folds]
    tried = _predictions(samples, folds, learners, ready, progress)
    tested = np.any([fold.tested for fold in folds], axis=0)
    # The folds are sampled to one size, so that a large pipeline does not choose for all.
    most = int(np.median([fold.tested[samples.change].sum() for fold in folds]))
    drawn = np.any([draw(samples, fold.tested, most) for fold in folds], axis=0)
    scored = drawn[samples.change] & samples.learnable
    log_odds = {name: np.zeros(len(scored), np.float32) for name in [*tried, "combined"]}
    tunings = []
    for fold in folds:
        own = fold.tested[samples.change]
        tunings.append(_choose(tried, learners, samples.labels, scored & ~own))
        for name, predicted in tunings[-1].log_odds(tried).items():
            log_odds[name][own] = predicted[own]
    return Validation(tested, log_odds, _choose(tried, learners, samples.labels, scored), tunings)


def fit_model(
    samples: Samples, changes: Array, tuning: Tuning, ready: Mapping[str, Model]
) -> Model:
    """Fit a tuned ensemble to the marked changes."""
    shares, slope, bias = tuning.blend
    members: list[tuple[float, Scorer]] = []
    for name in sorted(shares.keys() & ready.keys()):
        members += [(slope * shares[name] * weight, one) for weight, one in ready[name].members]
        bias += slope * shares[name] * ready[name].bias
    if chosen := [learner for learner in tuning.learners if learner.name in shares]:
        training = with_running_record(samples, changes, draw(samples, changes, MAX_TO_FIT_ON))
        members += [(slope * shares[name], fit(training, best)) for name, fit, (best,) in chosen]
    return Model(tuple(members), bias)


def draw(samples: Samples, changes: Array, most: int) -> Array:
    """Draw some of these changes at random, with about `most` nodes between them."""
    sizes = np.bincount(samples.change, minlength=len(changes)) * changes
    shuffled = np.random.default_rng(0).permutation(len(changes))
    kept = np.zeros(len(changes), bool)
    kept[shuffled[np.cumsum(sizes[shuffled]) - sizes[shuffled] < most]] = True
    return np.asarray(kept & changes)


def has_both_outcomes(samples: Samples) -> bool:
    return len(np.unique(samples.labels[samples.learnable])) == 2


def _predictions(
    samples: Samples,
    folds: Sequence[Fold],
    learners: Sequence[Learner],
    ready: Mapping[str, Model],
    progress: Progress = lambda *_: None,
) -> Predictions:
    """Predict each fold from its past. Where that has nothing to learn from, the rules stand in."""
    settings = dict.fromkeys(ready, (0,)) | {name: tried for name, _, tried in learners}
    predictions = {
        name: {setting: np.zeros(len(samples.change), np.float32) for setting in tried}
        for name, tried in settings.items()
    }
    for number, fold in enumerate(folds):
        progress("Cross-validating", number, len(folds))
        own = fold.tested[samples.change]
        drawn = draw(samples, fold.past, MAX_TO_TUNE_ON)
        training = with_running_record(samples, fold.past, drawn)
        testing = TrackRecord.of(samples, fold.past).added_to(samples.where(own))
        for name, model in ready.items():
            predictions[name][0][own] = model.log_odds(testing)
        for name, fit, tried in learners:
            for setting in tried:
                scorer = fit(training, setting) if has_both_outcomes(training) else ready["rules"]
                predictions[name][setting][own] = scorer.log_odds(testing)
    return predictions


def _choose(
    tried: Predictions, learners: Sequence[Learner], labels: Array, scored: Array
) -> Tuning:
    def best(found: Mapping[int, Array]) -> int:
        return min(found, key=lambda setting: log_loss(found[setting][scored], labels[scored]))

    tuned = [learner._replace(settings=(best(tried[learner.name]),)) for learner in learners]
    predictions = {name: predicted[scored] for name, predicted in _as_tuned(tuned, tried).items()}
    return Tuning(tuned, fit_blend(predictions, labels[scored]))


def _as_tuned(learners: Sequence[Learner], tried: Predictions) -> dict[str, Array]:
    settings = {learner.name: learner.settings[0] for learner in learners}
    return {name: found[settings.get(name, 0)] for name, found in tried.items()}


def scores_of(affected: Array, probabilities: Array) -> Scores:
    predicted, hits = probabilities >= LIKELY, int(affected.sum())
    right, spared = (predicted & affected).sum(), len(affected) - hits
    return Scores(
        pairs=len(affected),
        affected=hits,
        accuracy=_ratio((predicted == affected).sum(), len(affected)),
        precision=_ratio(right, predicted.sum()),
        recall=_ratio(right, hits),
        f1=_ratio(2 * right, predicted.sum() + hits),
        auc=round(float(roc_auc_score(affected, probabilities)), 3) if hits and spared else None,
        enough=min(hits, spared) >= MIN_OF_EACH,
    )


def score_split(
    by: Literal["change", "time", "pipeline"],
    history: History,
    tested: Array,
    log_odds: Mapping[str, Array],
) -> Split:
    """Score each model on the changes that were held out."""
    scored = tested[history.pairs["change"]]
    pairs = history.pairs[scored]
    affected, kinds = pairs["affected"], history.changes["kind"][pairs["change"]]

    def apart(codes: Array, names: Sequence[str], predicted: Array) -> dict[str, Scores]:
        return {
            str(names[code]): scores_of(affected[codes == code], predicted[codes == code])
            for code in np.unique(codes)
        }

    models, by_pair = [], {}
    for name, of_nodes in log_odds.items():
        odds = by_pair[name] = history.by_pair(as_probabilities(history.samples, of_nodes))[scored]
        parts = apart(pairs["type"], ASSET_TYPES, odds), apart(kinds, CHANGE_KINDS, odds)
        models.append(ModelScores(name, scores_of(affected, odds), *parts))
    changes = len(np.unique(pairs["change"]))
    return Split(by, changes, tuple(models), _calibration(affected, by_pair["combined"]))


def _calibration(affected: Array, probabilities: Array) -> tuple[CalibrationBin, ...]:
    """Bin the predictions for what the rules reach. The rest is given no chance at all."""
    places = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    return tuple(
        CalibrationBin(int(own.sum()), _mean(probabilities[own]), _mean(affected[own]))
        for place in range(BINS)
        if (own := (places == place) & (probabilities > 0)).any()
    )


def _mean(values: Array) -> float:
    return round(float(values.mean()), 3)


def _ratio(part: float, whole: float) -> float | None:
    return round(float(part / whole), 3) if whole else None
