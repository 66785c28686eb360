import gzip
import sys

import httpx
import pytest

import downriver
from downriver.impact.training.history import describe_history
from downriver.model.changes import Change, ChangeKind, LabelledChange, Origin, Outcome
from downriver.model.errors import InputError
from downriver.store.impact import replace_trained_model
from tests.support.events import as_lines, dataset, day, run, schema
from tests.support.warehouse import build_warehouse, past_changes

UNUSED = {"kind": "nulls", "dataset": "loans", "column": "fee"}


@pytest.fixture
def saved(tmp_path):
    def save(changes):
        path = tmp_path / "past.jsonl.gz"
        path.write_bytes(gzip.compress(as_lines(changes).encode()))
        return path

    return save


def script(catalog, change=UNUSED):
    return next(a for a in catalog.impact(change).assets if a.name == "loans_scores")


def test_history_teaches_what_no_rule_knows_and_hides_nothing(either_catalog, saved):
    build_warehouse(either_catalog)
    before = script(either_catalog)
    report = either_catalog.train(saved(past_changes()), gnn=False)
    assert (report.imported, report.changes, report.adopted) == (30, {"imported": 30}, True)
    assert either_catalog.evaluation() == report.evaluation

    after, used = script(either_catalog), script(either_catalog, UNUSED | {"column": "id"})
    assert (after.outcome, after.reachable) == ("may_change", True)
    assert 0 < after.probability < min(before.probability, used.probability)
    dropped = either_catalog.impact({"kind": "drop", "dataset": "loans", "column": "amount"})
    assert {a.name: a.probability for a in dropped.assets}["loans_total"] == 1


@pytest.mark.parametrize(
    ("sql", "is_learned"), [(None, True), ("select x from a where id > 0", False)]
)
def test_an_edit_that_did_nothing_is_learned_unless_it_was_likely_to_be_idle(
    catalog, sql, is_learned
):
    catalog.ingest(
        run("make", ["a"], ["b"], sql={"query": "select x from a"}), run("use", "b", "c")
    )
    edit = LabelledChange(
        Change(ChangeKind.LOGIC, "b", sql=sql), {"c": Outcome.UNAFFECTED}, None, Origin.VERIFIED
    )
    with catalog._reading() as connection:
        history, _ = describe_history(connection, [edit])
    assert (len(history.pairs), history.samples.learnable.any()) == (1, is_learned)


def test_the_report_scores_each_model_by_change_and_by_time(warehouse, saved):
    evaluation = warehouse.train(saved(past_changes())).evaluation
    by_change, by_time = evaluation.splits
    assert [(split.by, split.changes) for split in evaluation.splits] == [
        ("change", 30),
        ("time", 8),
    ]
    scores = {model.model: model for model in by_change.models}
    assert list(scores) == ["rules", "shipped", "forest", "boosting", "gnn", "combined"]
    assert [model.model for model in by_time.models] == list(scores)

    # The rules warn of all 30 scripts, of which 6 changed.
    rules = scores["rules"]
    assert (rules.overall.pairs, rules.overall.affected, rules.overall.recall) == (120, 72, 1)
    assert (rules.overall.precision, rules.overall.accuracy) == (0.75, 0.8)
    assert scores["combined"].overall.f1 > rules.overall.f1
    assert rules.by_change_kind.keys() == {"nulls", "rescale"}
    assert rules.by_asset_type["table"].enough
    assert (rules.by_asset_type["pipeline"].auc, rules.by_asset_type["pipeline"].enough) == (
        None,
        False,
    )
    assert sum(evaluation.weights.values()) == pytest.approx(1, abs=0.01)


def test_the_old_model_stays_unless_it_is_beaten_or_reset(warehouse, saved):
    shipped = script(warehouse)
    warehouse.train(saved(past_changes()), gnn=False)
    trained = script(warehouse)
    again = warehouse.train(saved(past_changes()), gnn=False)
    assert (again.imported, again.adopted, again.evaluation.adopted) == (0, False, False)
    assert "no better than the model trained earlier" in again.verdict
    assert script(warehouse) == trained != shipped
    warehouse.rebuild()
    assert script(warehouse) == trained

    assert warehouse.train(reset=True).changes == {}
    assert (script(warehouse), warehouse.evaluation().source) == (shipped, "shipped")


def all_said(outcome):
    return [c | {"outcomes": dict.fromkeys(c["outcomes"], outcome)} for c in past_changes()]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([], "no labelled changes"),
        (all_said("changes"), "Every labelled asset was affected"),
        (all_said("unaffected"), "Every labelled asset was unaffected"),
        (past_changes()[:5], "needs 12 different changes that the rules do not settle"),
    ],
)
def test_too_little_to_learn_from_leaves_the_shipped_model(warehouse, saved, changes, words):
    before = script(warehouse)
    report = warehouse.train(saved(changes))
    assert words in report.verdict
    assert report.verdict.endswith("goes on using the shipped model.")
    assert (report.adopted, report.evaluation, script(warehouse)) == (False, None, before)


def test_one_odd_outcome_is_too_few_to_judge_by(warehouse, saved):
    changes = all_said("changes")
    changes[0]["outcomes"]["trades_scores"] = "unaffected"
    assert "too few outcomes" in warehouse.train(saved(changes), gnn=False).notes[-1]


def test_a_bad_line_is_named_and_the_rest_are_kept(warehouse, saved):
    good = past_changes()[0]
    report = warehouse.train(
        saved(
            [
                good,
                good | {"dataset": "tradez"},
                good | {"outcomes": {"trades_copy": "broke"}},
                good | {"outcomes": None},
                good | {"time": "last week"},
                good | {"column": "amuont"},
                good
                | {
                    "column": "fee",
                    "outcomes": {"trades_copy": "Changes", "elsewhere": "fails", "nightly": None},
                },
            ]
        )
    )
    assert report.imported == 3
    assert [problem.where[-2:] for problem in report.rejected] == [":2", ":3", ":4", ":5"]
    words = ["Did you mean 'trades'", "not 'broke'", "needs `outcomes`", "time: not a date"]
    for expected, problem in zip(words, report.rejected, strict=True):
        assert expected in problem.reason
    assert "Did you mean 'amount'" in report.notes[0]
    assert "elsewhere" in report.notes[1]
    with pytest.raises(InputError, match=r"no change could be used.*past\.jsonl\.gz:1"):
        warehouse.train(saved([{"kind": "explode"}]), reset=True)
    assert warehouse.train().changes == {"imported": 3}


@pytest.mark.sqlite
def test_imported_sql_keeps_no_values_that_it_writes(warehouse, saved, tmp_path):
    sql = "insert into trades values ('ada-lovelace')"
    warehouse.train(saved([past_changes()[0] | {"kind": "logic", "sql": sql}]))
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"insert into trades" in stored
    assert b"ada-lovelace" not in stored


def test_without_the_extra_the_trees_train_and_a_note_says_how_to_get_it(
    warehouse, saved, monkeypatch
):
    monkeypatch.setitem(sys.modules, "jax", None)
    report = warehouse.train(saved(past_changes()))
    assert report.adopted
    assert "needs the gnn extra: pip install" in report.notes[0]


def test_a_damaged_model_is_named_and_then_replaced(warehouse, saved):
    shipped = script(warehouse)
    with warehouse._store.writing() as connection:
        replace_trained_model(connection, b"not a model")
    assert script(warehouse) == shipped
    assert "model is damaged, so Downriver uses the shipped" in warehouse.impact(UNUSED).notes[0]
    warehouse.train(saved(past_changes()), gnn=False)
    assert warehouse.impact(UNUSED).notes == ()


def test_the_command_and_the_route(command, saved):
    with downriver.open(command.store) as catalog:
        build_warehouse(catalog)
    with command.serving() as address:
        route = f"{address.rstrip('/')}/api/v1/impact/evaluation"
        shipped = httpx.get(route).json()
        assert (shipped["source"], shipped["splits"][0]["by"]) == ("shipped", "pipeline")
        done = command.run("train", "--history", saved([*past_changes(), {}]), "--no-gnn", status=1)
        assert httpx.get(route).json()["changes"] == 30
    assert "past.jsonl.gz:31: not a change" in done.stderr
    for words in ("30 imported", "Held out by time", "too few to judge", "is now in use"):
        assert words in done.stdout


def test_changes_that_happened_are_mined_from_the_store(catalog):
    copy = {"query": "create table b as select x, y from a"}
    for number in range(8):
        columns, ending = ("xy", "COMPLETE") if number < 7 else ("x", "FAIL")
        catalog.ingest(run("load", [], [dataset("a", schema=schema(*columns))], day(number)))
        catalog.ingest(run("copy", ["a"], ["b"], day(number, 60), ending=ending, sql=copy))
    report = catalog.train()
    assert (report.changes, report.notes) == ({"mined": 1}, ())
    assert report.verdict.startswith("Every labelled asset was affected")
