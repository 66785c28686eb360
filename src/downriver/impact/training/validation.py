"""Tune, combine and score the models on changes that they have not seen."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from downriver.impact.ensemble import Model, Scorer, as_probabilities, logistic
from downriver.impact.features import Array, Samples, TrackRecord, with_running_record
from downriver.impact.prediction import LIKELY
from downriver.impact.training.history import ASSET_TYPES, CHANGE_KINDS, History
from downriver.impact.training.learners import Learner
from downriver.model.reports import Progress
from downriver.model.training import CalibrationBin, ModelScores, Scores, Split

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


class Blend(NamedTuple):
    shares: dict[str, float]
    slope: float
    bias: float

    @property
    def rounded_shares(self) -> dict[str, float]:
        return {name: round(share, 3) for name, share in self.shares.items()}

    def log_odds(self, predictions: Mapping[str, Array]) -> Array:
        mixed = sum(share * predictions[name] for name, share in self.shares.items())
        return np.asarray(self.slope * mixed + self.bias)


class Fold(NamedTuple):
    """Masks of the changes to fit on, and of those to test on."""

    past: Array
    tested: Array


class Tuning(NamedTuple):
    learners: list[Learner]
    """Each with its best setting alone."""
    blend: Blend


class Validation(NamedTuple):
    tested: Array
    log_odds: dict[str, Array]
    """Of each model, and of the `combined` one, for the nodes of the tested changes."""
    tuning: Tuning
    tunings: list[Tuning]
    """For each fold, what the others chose."""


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
    judged = _with_equal_say(samples, folds)[samples.change] & samples.learnable
    log_odds = {name: np.zeros(len(judged), np.float32) for name in [*tried, "combined"]}
    tunings = []
    for fold in folds:
        own = fold.tested[samples.change]
        tunings.append(_choose(tried, learners, samples.labels, judged & ~own))
        for name, predicted in _following(tunings[-1], tried).items():
            log_odds[name][own] = predicted[own]
    return Validation(tested, log_odds, _choose(tried, learners, samples.labels, judged), tunings)


def validate_once(
    history: History, fold: Fold, earlier: Validation, ready: Mapping[str, Model]
) -> Validation:
    """Validate on one fold, with the settings and the blend that were chosen `earlier`."""
    fold = fold._replace(tested=draw(history.samples, fold.tested, MAX_TO_TEST_ON))
    tried = _predictions(history.samples, [fold], earlier.tuning.learners, ready)
    return earlier._replace(tested=fold.tested, log_odds=_following(earlier.tuning, tried))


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


def _with_equal_say(samples: Samples, folds: Sequence[Fold]) -> Array:
    """Sample the folds to one size, so that a large pipeline does not choose for all."""
    most = int(np.median([fold.tested[samples.change].sum() for fold in folds]))
    return np.asarray(np.any([draw(samples, fold.tested, most) for fold in folds], axis=0))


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
    tried: Predictions, learners: Sequence[Learner], labels: Array, judged: Array
) -> Tuning:
    def best(found: Mapping[int, Array]) -> int:
        return min(found, key=lambda setting: log_loss(found[setting][judged], labels[judged]))

    tuned = [learner._replace(settings=(best(tried[learner.name]),)) for learner in learners]
    predictions = {name: predicted[judged] for name, predicted in _as_tuned(tuned, tried).items()}
    return Tuning(tuned, fit_blend(predictions, labels[judged]))


def _as_tuned(learners: Sequence[Learner], tried: Predictions) -> dict[str, Array]:
    settings = {learner.name: learner.settings[0] for learner in learners}
    return {name: found[settings.get(name, 0)] for name, found in tried.items()}


def _following(tuning: Tuning, tried: Predictions) -> dict[str, Array]:
    predictions = _as_tuned(tuning.learners, tried)
    return predictions | {"combined": tuning.blend.log_odds(predictions)}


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
    by: Literal["change", "time", "pipeline"], history: History, validation: Validation
) -> Split:
    """Score each model on the changes that were held out."""
    scored = validation.tested[history.pairs["change"]]
    pairs = history.pairs[scored]
    affected, kinds = pairs["affected"], history.changes["kind"][pairs["change"]]
    by_pair = {
        name: history.by_pair(as_probabilities(history.samples, log_odds))[scored]
        for name, log_odds in validation.log_odds.items()
    }

    def apart(codes: Array, names: Sequence[str], predicted: Array) -> dict[str, Scores]:
        return {
            str(names[code]): scores_of(affected[codes == code], predicted[codes == code])
            for code in np.unique(codes)
        }

    models = []
    for name, odds in by_pair.items():
        parts = apart(pairs["type"], ASSET_TYPES, odds), apart(kinds, CHANGE_KINDS, odds)
        models.append(ModelScores(name, scores_of(affected, odds), *parts))
    changes = len(np.unique(pairs["change"]))
    return Split(by, changes, tuple(models), _calibration(affected, by_pair["combined"]))


def _calibration(affected: Array, probabilities: Array) -> tuple[CalibrationBin, ...]:
    """Bin the predictions for what the rules reach. The rest is given no chance at all."""
    places = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    bins = [(places == place) & (probabilities > 0) for place in range(BINS)]

    def mean(values: Array) -> float:
        return round(float(values.mean()), 3)

    filled = ((probabilities[own], affected[own]) for own in bins if own.any())
    return tuple(CalibrationBin(len(odds), mean(odds), mean(seen)) for odds, seen in filled)


def _ratio(part: float, whole: float) -> float | None:
    return round(float(part / whole), 3) if whole else None
