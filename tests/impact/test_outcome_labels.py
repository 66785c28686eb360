"""`raw` feeds `staged` and `other`; `staged` feeds `mart`. Each runs nightly, in that order."""

from datetime import UTC, datetime, timedelta

import pytest

import downriver
from downriver.api.changes import keep_predictions
from downriver.impact.outcome_labels import mine_changes
from downriver.store.store import Store
from tests.support.events import START, dataset, day, parent, run, schema

USUAL = ("id int", "amount int")


def written(name, columns=None, rows=1000):
    output = dataset(name, **({"schema": schema(*columns)} if columns else {}))
    return output | {"outputFacets": {"outputStatistics": {"rowCount": rows}}}


def night(number, columns=USUAL, rows=(), fails=(), skips=(), sql=()):
    jobs = {"raw": "feed", "staged": "raw", "other": "raw", "mart": "staged"}
    rows, sql = dict(rows), dict(sql)
    return [
        event
        for place, (name, source) in enumerate(jobs.items())
        if name not in skips
        for event in run(
            f"make_{name}",
            [source],
            [written(name, columns if name == "raw" else None, rows.get(name, 1000))],
            day(number, 60 * place),
            ending="FAIL" if name in fails else "COMPLETE",
            facets=parent("reporting") if name in ("staged", "mart") else {},
            **({"sql": {"query": sql[name]}} if name in sql else {}),
        )
    ]


def usual(nights, **options):
    return [event for number in range(nights) for event in night(number, **options)]


@pytest.fixture
def mined(catalog, store_at):
    def mine(*events):
        catalog.ingest(*events)
        store = Store(store_at)
        with store.reading() as connection:
            found = mine_changes(connection)
        store.close()
        return found

    return mine


def said(labelled):
    change = labelled.change
    return change.kind, change.dataset, change.column, change.to


def test_a_job_that_has_not_run_since_is_unknown(mined):
    [found] = mined(usual(2), night(2, ["id int"], fails=["staged"], skips=["mart"]))
    assert said(found) == ("drop", "raw", "amount", None)
    assert found.outcomes == {"staged": "fails", "other": "unaffected", "reporting": "fails"}
    assert day(1, 10) < found.time < day(2)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["id int", "total int"], [("rename", "raw", "amount", "total")]),
        (["id int", "amount text"], [("retype", "raw", "amount", "text")]),
        (["key text"], [("logic", "raw", None, None)]),
        (["id int", "amount int", "note"], []),
        (["AMOUNT INT", "id int"], []),
    ],
)
def test_what_a_new_schema_is_taken_for(mined, columns, expected):
    assert [said(found) for found in mined(usual(2), night(2, columns))] == expected


def test_lost_rows_are_one_change_however_far_they_spread(mined):
    [found] = mined(usual(30), night(30, rows={"raw": 400, "staged": 400, "mart": 400}))
    assert (found.change.kind, found.change.dataset) == ("lose_rows", "raw")
    assert found.change.fraction == pytest.approx(0.6, abs=0.01)
    changed = dict.fromkeys(["staged", "mart", "reporting"], "changes")
    assert found.outcomes == changed | {"other": "unaffected"}


def test_a_reader_that_never_saw_the_bad_data_is_unknown(mined):
    [found] = mined(usual(30), night(30, rows={"raw": 10}, skips=["other"]), night(31))
    assert set(found.outcomes) == {"staged", "mart", "reporting"}


def test_new_logic_is_mined_with_its_sql(mined):
    old, new = "SELECT id FROM raw", "SELECT id FROM raw WHERE amount > 0"
    [found] = mined(usual(30, sql={"staged": old}), night(30, sql={"staged": new}, fails=["mart"]))
    assert (found.change.kind, found.change.dataset, found.change.sql) == ("logic", "staged", new)
    assert found.outcomes == {"mart": "fails", "reporting": "fails"}


def test_a_job_that_was_failing_already_is_not_blamed_on_the_change(mined):
    [found] = mined(night(0), night(1, fails=["other"]), night(2, ["id int"], fails=["other"]))
    assert "other" not in found.outcomes


def test_a_run_after_its_input_was_mended_says_nothing_of_the_change(mined):
    broken = night(2, ["id int"], fails=["staged"], skips=["mart"])
    [found] = mined(usual(2), broken, night(3, ["id int"]))
    assert "mart" not in found.outcomes


def test_a_run_that_was_only_slow_is_unknown(mined):
    slow = run("make_other", ["raw"], [written("other")], day(30, 120), seconds=3000)
    [found] = mined(usual(30), night(30, ["id int"], skips=["other"]), slow)
    assert set(found.outcomes) == {"staged", "mart", "reporting"}


def test_a_cycle_ends(mined):
    back = [e for n in range(3) for e in run("back", ["mart"], ["staged"], day(n, 600))]
    [found] = mined(usual(2), night(2, ["id int"]), back)
    assert found.outcomes["mart"] == "unaffected"


def test_a_prediction_is_compared_with_what_then_happened(either_catalog):
    catalog, tomorrow = either_catalog, (datetime.now(UTC) - START) / timedelta(days=1) + 0.5
    catalog.ingest(night(tomorrow - 4), night(tomorrow - 3))
    asked = [{"kind": "drop", "dataset": "raw", "column": name} for name in ("amount", "id")]
    keep_predictions(catalog, [catalog.impact(change) for change in asked * 2])
    assert [kept.made for kept in catalog.predictions().predictions] == [None, None]

    catalog.ingest(night(tomorrow, ["id int"], fails=["staged"], skips=["mart"]))
    catalog.rebuild()
    found = catalog.predictions()
    by_column = {kept.change.column: kept for kept in found.predictions}
    assert (by_column["amount"].made, by_column["id"].made) == (day(tomorrow), None)
    assets = by_column["amount"].assets
    assert {asset.name: asset.observed for asset in assets} == {
        "staged": "fails",
        "reporting": "fails",
        "other": "unaffected",
        "mart": None,
    }
    assert found.right == sum(asset.predicted == asset.observed for asset in assets)
    assert found.right + found.missed + found.overstated == 3


def test_the_command_keeps_a_plan_but_not_a_survey(catalog, command):
    catalog.ingest(usual(1))
    survey = "".join(
        f'{{"kind": "lose_rows", "dataset": "raw", "fraction": 0.{n}1}}\n' for n in range(30)
    )
    command.run("impact", "--each", "-", stdin=survey)
    assert catalog.impact({"kind": "late", "dataset": "raw"}).assets
    assert not catalog.predictions().predictions
    command.run("impact", "--late", "staged")
    assert "late staged" in command.run("predictions").stdout


def test_forgetting_takes_the_predictions_that_name_it(catalog):
    catalog.ingest(usual(1))
    keep_predictions(catalog, [catalog.impact({"kind": "late", "dataset": "raw"})])
    catalog.forget(secret="other")
    assert not catalog.predictions().predictions


@pytest.mark.sqlite
def test_a_store_that_cannot_be_written_still_answers(catalog, tmp_path):
    catalog.ingest(usual(1))
    lock = tmp_path / "store.db.lock-queue"
    lock.unlink(missing_ok=True)
    lock.mkdir()
    keep_predictions(catalog, [catalog.impact({"kind": "late", "dataset": "raw"})])
    assert not catalog.predictions().predictions


def test_failures_that_recur_are_patterns(either_catalog):
    nights = [night(n, fails=["staged", "other"] if n % 3 == 1 else []) for n in range(9)]
    either_catalog.ingest(*nights, night(9, fails=["staged"]), night(10, fails=["mart"]))
    found = either_catalog.patterns()

    def counts(patterns):
        return [([asset.name for asset in p.assets], p.support, p.out_of) for p in patterns]

    assert counts(found.fail_together) == [(["other", "staged"], 3, 4)]
    assert counts(found.fragile_assets) == [(["staged"], 4, 11), (["other"], 3, 11)]


def test_a_read_only_database_keeps_nothing(postgres):
    url = postgres.url(postgres.new_database())
    with downriver.open(url) as catalog:
        catalog.ingest(usual(1))
    with downriver.open(f"{url}?options=-cdefault_transaction_read_only%3Don") as catalog:
        keep_predictions(catalog, [catalog.impact({"kind": "late", "dataset": "raw"})])
        assert not catalog.predictions().predictions
