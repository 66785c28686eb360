"""Tuning and combining the models on changes that they have not seen."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from downriver.impact.features import Array, Cases
from downriver.impact.models.ensemble import Model, Scorer, as_probabilities, logistic
from downriver.impact.prediction import LIKELY
from downriver.impact.track_record import TrackRecord, with_running_record
from downriver.impact.training.history import ASSET_TYPES, CHANGE_KINDS, History
from downriver.impact.training.learners import Learner
from downriver.model.reports import Progress
from downriver.model.training import CalibrationBin, ModelScores, Scores, Split

# MERGED impact.training.blending
# Choosing which models to combine, and calibrating the result.

MIN_SHARE = 0.1
SHARING = 0.02
"""How strongly weight is spread among models that say much the same."""
CAUTION = 5.0
"""How strongly calibration is drawn towards changing nothing, in outcomes' worth."""


class Blend(NamedTuple):
    shares: dict[str, float]
    slope: float
    bias: float

    @property
    def rounded_shares(self) -> dict[str, float]:
        return {name: round(share, 3) for name, share in self.shares.items()}

    def log_odds(self, opinions: Mapping[str, Array]) -> Array:
        mixed = sum(share * opinions[name] for name, share in self.shares.items())
        return np.asarray(self.slope * mixed + self.bias)


def log_loss(log_odds: Array, labels: Array) -> float:
    return float(np.mean(np.logaddexp(0, log_odds) - labels * log_odds)) if len(labels) else 0.0


def fit_blend(opinions: Mapping[str, Array], labels: Array) -> Blend:
    """The opinions are log odds, from models that had not seen these labels.

    A logistic regression on them, with no negative weight, both combines and calibrates them: see
    Breiman, "Stacked regressions" (1996). A model that earns little weight is dropped.
    """
    names = list(opinions)
    while True:
        weights, bias = _stack(np.column_stack([opinions[name] for name in names]), labels)
        slope = float(weights.sum())
        if weights.min() >= MIN_SHARE * slope:
            return Blend(dict(zip(names, (weights / slope).tolist(), strict=True)), slope, bias)
        del names[weights.argmin()]


def _stack(opinions: Array, labels: Array) -> tuple[Array, float]:
    count, size = max(len(labels), 1), opinions.shape[1]

    def cost(terms: Array) -> tuple[float, Array]:
        weights, bias = terms[:-1], terms[-1]
        said = opinions @ weights + bias
        errors = (logistic(said) - labels) / count
        uneven, excess, caution = weights - weights.mean(), weights.sum() - 1, CAUTION / count
        penalty = SHARING * uneven @ uneven + caution * (excess**2 + bias**2)
        slopes = errors @ opinions + SHARING * uneven + caution * excess
        return log_loss(said, labels) + penalty / 2, np.append(
            slopes, errors.sum() + caution * bias
        )

    bounds = [*[(1e-6, None)] * size, (None, None)]
    terms = minimize(cost, [*[1 / size] * size, 0.0], jac=True, bounds=bounds).x
    return terms[:-1], float(terms[-1])


# MERGED impact.training.validation

# Bound the time and memory of a long history. All of it still counts in the track record.
MAX_TO_TUNE_ON = 20_000
MAX_TO_TEST_ON = 30_000
MAX_TO_FIT_ON = 500_000

Opinions = dict[str, dict[int, Array]]
"""Log odds, by model and setting."""


class Fold(NamedTuple):
    """Each marks changes."""

    past: Array
    tested: Array


class Recipe(NamedTuple):
    learners: list[Learner]
    """Each with its best setting alone."""
    blend: Blend


class Validation(NamedTuple):
    tested: Array
    log_odds: dict[str, Array]
    """Of each model, and of the `combined` one, for the nodes of the tested changes."""
    recipe: Recipe
    recipes: list[Recipe]
    """For each fold, what the others chose."""


def validate(
    history: History,
    folds: Sequence[Fold],
    learners: Sequence[Learner],
    ready: Mapping[str, Model],
    progress: Progress | None,
) -> Validation:
    """The `ready` models are not fitted, but see the track record.

    A fold is scored with the settings and the blend that the other folds chose.
    """
    cases = history.cases
    folds = [fold._replace(tested=sample(cases, fold.tested, MAX_TO_TEST_ON)) for fold in folds]
    tried = _opinions(cases, folds, learners, ready, progress)
    tested = np.any([fold.tested for fold in folds], axis=0)
    judged = _with_equal_say(cases, folds)[cases.change] & cases.learnable
    log_odds = {name: np.zeros(len(judged), np.float32) for name in [*tried, "combined"]}
    recipes = []
    for fold in folds:
        own = fold.tested[cases.change]
        recipes.append(_choose(tried, learners, cases.labels, judged & ~own))
        for name, said in _following(recipes[-1], tried).items():
            log_odds[name][own] = said[own]
    return Validation(tested, log_odds, _choose(tried, learners, cases.labels, judged), recipes)


def validate_once(
    history: History, fold: Fold, earlier: Validation, ready: Mapping[str, Model]
) -> Validation:
    """With the settings and the blend that were chosen `earlier`."""
    fold = fold._replace(tested=sample(history.cases, fold.tested, MAX_TO_TEST_ON))
    tried = _opinions(history.cases, [fold], earlier.recipe.learners, ready, None)
    return earlier._replace(tested=fold.tested, log_odds=_following(earlier.recipe, tried))


def probabilities_of(history: History, validation: Validation) -> dict[str, Array]:
    cases = history.cases
    return {name: as_probabilities(cases, said) for name, said in validation.log_odds.items()}


def fit_model(cases: Cases, changes: Array, recipe: Recipe, ready: Mapping[str, Model]) -> Model:
    """To the marked changes."""
    shares, slope, bias = recipe.blend
    members: list[tuple[float, Scorer]] = []
    for name in sorted(shares.keys() & ready.keys()):
        members += [(slope * shares[name] * weight, one) for weight, one in ready[name].members]
        bias += slope * shares[name] * ready[name].bias
    if chosen := [learner for learner in recipe.learners if learner.name in shares]:
        training = with_running_record(cases, changes, sample(cases, changes, MAX_TO_FIT_ON))
        members += [(slope * shares[name], fit(training, best)) for name, fit, (best,) in chosen]
    return Model(tuple(members), bias)


def sample(cases: Cases, changes: Array, most: int) -> Array:
    """Some of these changes at random, with about `most` nodes between them."""
    sizes = np.bincount(cases.change, minlength=len(changes)) * changes
    shuffled = np.random.default_rng(0).permutation(len(changes))
    kept = np.zeros(len(changes), bool)
    kept[shuffled[np.cumsum(sizes[shuffled]) - sizes[shuffled] < most]] = True
    return np.asarray(kept & changes)


def has_both_outcomes(cases: Cases) -> bool:
    return len(np.unique(cases.labels[cases.learnable])) == 2


def _with_equal_say(cases: Cases, folds: Sequence[Fold]) -> Array:
    """So that one large pipeline does not choose for all."""
    most = int(np.median([fold.tested[cases.change].sum() for fold in folds]))
    return np.asarray(np.any([sample(cases, fold.tested, most) for fold in folds], axis=0))


def _opinions(
    cases: Cases,
    folds: Sequence[Fold],
    learners: Sequence[Learner],
    ready: Mapping[str, Model],
    progress: Progress | None,
) -> Opinions:
    """Where a fold has nothing to learn from, the rules stand in."""
    settings = dict.fromkeys(ready, (0,)) | {name: tried for name, _, tried in learners}
    opinions = {
        name: {setting: np.zeros(len(cases.change), np.float32) for setting in tried}
        for name, tried in settings.items()
    }
    for number, fold in enumerate(folds):
        if progress:
            progress("Cross-validating", number, len(folds))
        own = fold.tested[cases.change]
        training = with_running_record(cases, fold.past, sample(cases, fold.past, MAX_TO_TUNE_ON))
        testing = TrackRecord.of(cases, fold.past).added_to(cases.where(own))
        for name, model in ready.items():
            opinions[name][0][own] = model.log_odds(testing)
        for name, fit, tried in learners:
            for setting in tried:
                scorer = fit(training, setting) if has_both_outcomes(training) else ready["rules"]
                opinions[name][setting][own] = scorer.log_odds(testing)
    return opinions


def _choose(tried: Opinions, learners: Sequence[Learner], labels: Array, judged: Array) -> Recipe:
    def best(found: Mapping[int, Array]) -> int:
        return min(found, key=lambda setting: log_loss(found[setting][judged], labels[judged]))

    tuned = [learner._replace(settings=(best(tried[learner.name]),)) for learner in learners]
    opinions = {name: said[judged] for name, said in _as_tuned(tuned, tried).items()}
    return Recipe(tuned, fit_blend(opinions, labels[judged]))


def _as_tuned(learners: Sequence[Learner], tried: Opinions) -> dict[str, Array]:
    settings = {learner.name: learner.settings[0] for learner in learners}
    return {name: found[settings.get(name, 0)] for name, found in tried.items()}


def _following(recipe: Recipe, tried: Opinions) -> dict[str, Array]:
    opinions = _as_tuned(recipe.learners, tried)
    return opinions | {"combined": recipe.blend.log_odds(opinions)}


# MERGED impact.training.scoring
# Predictions against outcomes.

ENOUGH_OF_EACH = 10
BINS = 5


def scores_of(affected: Array, probabilities: Array) -> Scores:
    said, hits = probabilities >= LIKELY, int(affected.sum())
    right, spared = (said & affected).sum(), len(affected) - hits
    return Scores(
        pairs=len(affected),
        affected=hits,
        accuracy=_ratio((said == affected).sum(), len(affected)),
        precision=_ratio(right, said.sum()),
        recall=_ratio(right, hits),
        f1=_ratio(2 * right, said.sum() + hits),
        auc=round(float(roc_auc_score(affected, probabilities)), 3) if hits and spared else None,
        enough=min(hits, spared) >= ENOUGH_OF_EACH,
    )


def score_split(
    by: Literal["change", "time", "pipeline"],
    history: History,
    tested: Array,
    probabilities: Mapping[str, Array],
) -> Split:
    """`tested` marks the changes that were held out. Each model gives a probability a node."""
    scored = tested[history.pairs["change"]]
    pairs = history.pairs[scored]
    affected, kinds = pairs["affected"], history.changes["kind"][pairs["change"]]
    by_pair = {name: history.by_pair(nodes)[scored] for name, nodes in probabilities.items()}

    def apart(codes: Array, names: Sequence[str], said: Array) -> dict[str, Scores]:
        return {
            str(names[code]): scores_of(affected[codes == code], said[codes == code])
            for code in np.unique(codes)
        }

    models = tuple(
        ModelScores(
            name,
            scores_of(affected, said),
            apart(pairs["type"], ASSET_TYPES, said),
            apart(kinds, CHANGE_KINDS, said),
        )
        for name, said in by_pair.items()
    )
    changes = len(np.unique(pairs["change"]))
    return Split(by, changes, models, _calibration(affected, by_pair["combined"]))


def _calibration(affected: Array, probabilities: Array) -> tuple[CalibrationBin, ...]:
    """Of what the rules reach, since the rest is given no chance at all."""
    places = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    bins = [(places == place) & (probabilities > 0) for place in range(BINS)]
    return tuple(
        CalibrationBin(
            int(inside.sum()),
            round(float(probabilities[inside].mean()), 3),
            round(float(affected[inside].mean()), 3),
        )
        for inside in bins
        if inside.any()
    )


def _ratio(part: float, whole: float) -> float | None:
    return round(float(part / whole), 3) if whole else None
