import subprocess
import sys
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_info

from benchmarks.pretraining import Pretraining
from downriver.impact import ensemble
from downriver.impact.ensemble import Model, UnusableModelError, logistic, read_model, write_model
from downriver.impact.features import with_running_record
from downriver.impact.training import network_learner
from downriver.impact.training.learners import (
    boosting_of,
    fit_boosting,
    fit_forest,
    forest_of,
    learners,
)
from downriver.impact.training.trainer import fit_blend, log_loss

LEARNERS = learners(gnn=True)[0]


@pytest.fixture(scope="module")
def samples(history):
    everything = np.ones(len(history.changes), bool)
    return with_running_record(history.samples, everything, everything)


@pytest.fixture(scope="module")
def saved_forest(samples):
    return write_model(Model(((1.0, fit_forest(samples, 3)),)))


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.name)
def test_each_model_beats_the_rules_and_survives_being_saved(learner, samples):
    model = Model(((1.0, learner.fit(samples, learner.settings[-1])),))
    said, rules = model.log_odds(samples), ensemble.RULES_ALONE.log_odds(samples)
    labels = samples.labels[samples.learnable]
    assert log_loss(said[samples.learnable], labels) < log_loss(rules[samples.learnable], labels)
    assert np.array_equal(read_model(write_model(model)).log_odds(samples), said)


def test_plain_trees_agree_with_scikit_learn():
    chance = np.random.default_rng(0)
    rows = chance.normal(size=(2_500, 6)).astype(np.float16)
    labels = rows[:, 0] * rows[:, 1] + chance.normal(size=len(rows)) > 0.5
    forest = RandomForestClassifier(5, max_depth=16, random_state=0).fit(rows, labels)
    boosting = HistGradientBoostingClassifier(max_iter=10).fit(rows, labels)
    assert forest_of(forest).total(rows) == pytest.approx(
        forest.predict_proba(rows)[:, 1], abs=1e-5
    )
    assert boosting_of(boosting).total(rows) == pytest.approx(
        boosting.decision_function(rows), abs=1e-5
    )


def test_boosting_keeps_to_one_thread(samples, monkeypatch):
    fit, threads = HistGradientBoostingClassifier.fit, set()

    def watched(*arguments):
        threads.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")
        return fit(*arguments)

    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", watched)
    fit_boosting(samples, 2)
    assert threads == {1}


@pytest.fixture(scope="module")
def trained_network(samples):
    return network_learner.fit_network(samples, 5)


def test_numpy_runs_the_network_as_jax_does(trained_network, samples):
    weights = trained_network.arrays
    inputs = ensemble.inputs_of(samples, weights)
    in_jax = np.asarray(ensemble.embed(weights, inputs, network_learner.JAX))
    assert in_jax.shape == (len(samples.nodes), network_learner.WIDTH)
    assert ensemble.embed(weights, inputs, ensemble.NUMPY) == pytest.approx(in_jax, abs=1e-4)


def test_what_is_on_an_edge_reaches_what_is_downstream_of_it_alone(trained_network, samples):
    first = samples.where(samples.change == 0)
    weights = trained_network.arrays
    inputs = ensemble.inputs_of(first, weights)

    def moved_by(edge):
        edges = inputs.edges + (np.arange(len(inputs.edges)) == edge)[:, None]
        embeddings = (
            ensemble.embed(weights, i, ensemble.NUMPY)
            for i in (inputs, inputs._replace(edges=edges))
        )
        return np.flatnonzero(~np.isclose(*embeddings).all(axis=1)).tolist()

    assert (first.senders.tolist(), first.receivers.tolist()) == ([0, 1], [1, 2])
    assert (moved_by(0), moved_by(1)) == ([1, 2], [2])


def test_noise_earns_no_place_and_overconfidence_is_calibrated():
    chance = np.random.default_rng(0)
    truth = chance.normal(size=5_000) * 2
    labels = chance.random(len(truth)) < logistic(truth)
    assert fit_blend({"right": truth, "noise": chance.normal(size=len(truth))}, labels).shares == {
        "right": 1
    }
    blend = fit_blend({"bold": 3 * truth + 3}, labels)
    assert (blend.slope, blend.bias) == pytest.approx((1 / 3, -1), abs=0.1)


def test_pretraining_scores_each_pipeline_once_and_keeps_no_record_of_it(history):
    pretraining = Pretraining([[history, history], [history]], gnn=False)
    assert list(pretraining.without(0)) == ["rules", "forest", "boosting", "combined"]
    model = pretraining.model("a note")
    (split,) = model.evaluation.splits
    assert (split.by, split.changes, model.evaluation.notes) == ("pipeline", 60, ("a note",))
    assert (len(model.record.keys), len(model.seen)) == (0, 0)


@settings(max_examples=40)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_file_that_is_cut_or_altered_is_refused_or_unharmed(saved_forest, where, is_cut):
    place = int(where * len(saved_forest))
    rest = b"" if is_cut else bytes([saved_forest[place] ^ 0xFF]) + saved_forest[place + 1 :]
    try:
        model = read_model(saved_forest[:place] + rest)
    except UnusableModelError:
        return
    for name, array in read_model(saved_forest).members[0][1].arrays.items():
        assert np.array_equal(model.members[0][1].arrays[name], array)


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("0.children", lambda array: array + 1, "damaged"),
        ("0.feature", lambda array: array - 1, "damaged"),
        ("0.value", lambda array: array * np.nan, "damaged"),
        ("0.threshold", lambda array: array[:-1], "damaged"),
        ("seen", lambda _: np.array([print]), "damaged"),
        (
            "header",
            lambda a: np.frombuffer(a.tobytes().replace(b"odds", b"luck"), np.uint8),
            "another release",
        ),
    ],
)
def test_arrays_that_do_not_fit_are_refused(saved_forest, name, spoil, words):
    with np.load(BytesIO(saved_forest)) as archive:
        arrays = dict(archive)
    file = BytesIO()
    np.savez(file, **arrays | {name: spoil(arrays[name])})
    with pytest.raises(UnusableModelError, match=words):
        read_model(file.getvalue())


def test_no_dataset_is_likelier_than_its_inputs(history):
    model = replace(ensemble.RULES_ALONE, bias=-6.0)
    samples = replace(history.samples, odds=np.linspace(1, 0.1, len(history.samples.odds))[::-1])
    likely = model.probabilities(samples)
    assert (likely[samples.receivers] <= likely[samples.senders]).all()


def test_a_damaged_shipped_model_leaves_the_rules(warehouse, tmp_path, monkeypatch, request):
    (tmp_path / "shipped.npz").write_bytes(ensemble.SHIPPED.read_bytes()[:1000])
    monkeypatch.setattr(ensemble, "SHIPPED", tmp_path / "shipped.npz")
    ensemble.shipped_model.cache_clear()
    request.addfinalizer(ensemble.shipped_model.cache_clear)
    impact = warehouse.impact({"kind": "nulls", "dataset": "loans", "column": "fee"})
    assert "The shipped model is damaged" in impact.notes[0]
    assert {a.name: a.probability for a in impact.assets}["loans_scores"] == 0.75
    assert warehouse.evaluation().splits == ()


def test_the_shipped_model_loads_and_predicts_with_numpy_alone(warehouse, store_at):
    program = (
        "import sys, downriver\n"
        "with downriver.open(sys.argv[1]) as catalog:\n"
        "    print(catalog.impact({'kind': 'late', 'dataset': 'loans'}).notes)\n"
        "print(sorted({'jax', 'sklearn', 'scipy'} & sys.modules.keys()))"
    )
    said = subprocess.check_output([sys.executable, "-c", program, store_at], text=True)
    assert said.split() == ["()", "[]"]
