"""Fit random forests (Breiman, 2001) and gradient boosting (Friedman, 2001) with scikit-learn."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_limits

from downriver.impact.ensemble import MAX_DEPTH, Scorer
from downriver.impact.features import NODE_INPUTS, Array, Samples
from downriver.plugins.extras import needs_extra

FOREST_SIZE = 60
ROWS_A_TREE = 30_000
LEAVES_A_TREE = 400
BOOSTING_ROUNDS = 100
# More of these never makes a change less likely, which keeps boosting sane on a new pipeline.
RISING = {
    *("odds", "odds_caught", "caught", "share"),
    *("odds_by_any_path", "odds_on_record", "odds_of_failing"),
    *("least_odds", "least_support", "last_odds", "last_support"),
    *("path_surprise", "asset_surprise", "pair_surprise"),
}
NO_GNN = needs_extra("The graph neural network was left out, since it", "gnn")


class Learner(NamedTuple):
    name: str
    fit: Callable[[Samples, int], Scorer]
    settings: tuple[int, ...]


def learners(*, gnn: bool) -> tuple[list[Learner], tuple[str, ...]]:
    """List the kinds of model, with a note if the network is wanted but not installed."""
    trees = [Learner("forest", fit_forest, (3, 12)), Learner("boosting", fit_boosting, (2, 5))]
    if not gnn:
        return trees, ()
    if not all(map(find_spec, ("jax", "equinox", "optax"))):
        return trees, (NO_GNN,)
    from downriver.impact.training.network_learner import fit_network

    return [*trees, Learner("gnn", fit_network, (2, 5))], ()


def fit_forest(samples: Samples, smallest_leaf: int) -> Scorer:
    labels = samples.labels[samples.learnable]
    forest = RandomForestClassifier(
        FOREST_SIZE,
        max_depth=MAX_DEPTH,
        max_leaf_nodes=LEAVES_A_TREE,
        min_samples_leaf=smallest_leaf,
        max_features=0.2,
        max_samples=min(len(labels), ROWS_A_TREE),
        random_state=0,
    )
    return forest_of(forest.fit(samples.nodes[samples.learnable], labels))


def forest_of(forest: RandomForestClassifier) -> Scorer:
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        splits = tree.feature, tree.threshold, tree.children_left, tree.children_right
        value = tree.value[:, 0, 1] / len(forest.estimators_)
        trees.append((tree.children_left < 0, *splits, value))
    return Scorer("forest", _flattened(trees))


def fit_boosting(samples: Samples, depth: int) -> Scorer:
    labels = samples.labels[samples.learnable]
    boosting = HistGradientBoostingClassifier(
        max_iter=BOOSTING_ROUNDS,
        learning_rate=0.07,
        max_depth=depth,
        min_samples_leaf=int(np.clip(len(labels) // 50, 3, 40)),
        l2_regularization=1.0,
        max_features=0.3,
        monotonic_cst=[int(name in RISING) for name in NODE_INPUTS],
        early_stopping=False,
        random_state=0,
    )
    # OpenMP's threads spin while they wait for each other: ten times slower on a busy machine.
    with threadpool_limits(1, "openmp"):
        return boosting_of(boosting.fit(samples.nodes[samples.learnable], labels))


def boosting_of(boosting: HistGradientBoostingClassifier) -> Scorer:
    # scikit-learn has no public way to these trees, so its version is capped and a test compares.
    start = boosting._baseline_prediction.item() / len(boosting._predictors)
    trees = []
    for nodes in (predictor.nodes for (predictor,) in boosting._predictors):
        splits = nodes["feature_idx"], nodes["num_threshold"], nodes["left"], nodes["right"]
        trees.append((nodes["is_leaf"].astype(bool), *splits, nodes["value"] + start))
    return Scorer("boosting", _flattened(trees))


def _flattened(trees: Iterable[tuple[Array, ...]]) -> dict[str, Array]:
    roots, features, thresholds, children, values = [0], [], [], [], []
    for is_leaf, feature, threshold, left, right, value in trees:
        own = np.arange(len(value))[:, None]
        children.append(roots[-1] + np.where(is_leaf[:, None], own, np.column_stack([left, right])))
        features.append(np.where(is_leaf, 0, feature))
        thresholds.append(np.where(is_leaf, 0, threshold))
        values.append(np.where(is_leaf, value, 0))
        roots.append(roots[-1] + len(own))
    return {
        "roots": np.array(roots[:-1], np.int32),
        "feature": np.concatenate(features).astype(np.int16),
        "threshold": np.concatenate(thresholds).astype(np.float32),
        "children": np.concatenate(children).astype(np.int32),
        "value": np.concatenate(values).astype(np.float32),
    }
