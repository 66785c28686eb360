"""Many manifests of one project: edits, removals, partial runs and other targets."""

from itertools import permutations

import pytest

import downriver
from tests.sources.dbt.artifacts import (
    MODELS,
    catalog_of,
    manifest,
    result,
    run_results,
    short,
    target,
)
from tests.support.graphs import column_edges, edges

CHAIN = {"raw>a", "a>b", "b>c"}


def current(catalog):
    return short(edges(catalog.lineage(), current=True))


def followed_columns(catalog):
    return len(column_edges(catalog.lineage("raw", columns=True)))


def test_an_unchanged_manifest_logs_nothing(catalog):
    catalog.ingest(target("0", manifest(0), catalog_of(0, "x")))
    assert catalog.ingest(target("1", manifest(1), catalog_of(1, "x"))).accepted == 0


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_latest_manifest_stands_in_any_order(catalog, order):
    versions = [MODELS, MODELS | {"c": ["a"], "d": ["c"]}, MODELS]
    for day in order:
        artifacts = manifest(day, versions[day]), catalog_of(day, ["x", "xy", "x"][day])
        catalog.ingest(target(str(day), *artifacts))
    assert current(catalog) == CHAIN
    assert [column.name for column in catalog.dataset("raw").columns] == ["x"]


def test_an_archive_is_read_in_time_order_and_once(catalog):
    catalog.ingest(target("first", manifest(0)))
    for day, models in enumerate([MODELS | {"c": ["a"]}, MODELS | {"c": ["a"]}, MODELS], 1):
        target(f"archive/{9 - day}", manifest(day, models), run_results(day))
    assert not catalog.ingest("archive").notices
    assert current(catalog) == CHAIN
    assert catalog.profile("c").runs == 3
    assert catalog.ingest("archive").accepted == 0


def test_a_removed_model_is_withdrawn_until_it_returns(catalog):
    catalog.ingest(target("0", manifest(0)), target("1", manifest(1, {"a": ["raw"], "b": ["a"]})))
    assert current(catalog) == {"raw>a", "a>b"}
    catalog.ingest(target("2", manifest(2)))
    assert current(catalog) == CHAIN


@pytest.mark.parametrize(
    "other",
    [
        manifest(1, {"a": ["raw"]}),
        manifest(1, {"z": ["raw"]}),
        manifest(1, {"a": ["raw"], "b": ["a"]}, schema="tenant"),
        manifest(1, {"a": ["raw"], "b": ["a"]}, project="other"),
        manifest(1, {}),
    ],
    ids=["fragment", "namesake", "deployment", "project", "empty"],
)
def test_another_manifest_withdraws_nothing(catalog, other):
    catalog.ingest(target("0", manifest(0)), target("1", other))
    assert ("bank.main.b", "bank.main.c") in edges(catalog.lineage(), current=True)


def test_a_model_of_another_project_keeps_its_lineage(catalog):
    downstream = manifest(1, {"c": [], "d": ["c"]}, compiled="d", project="other")
    downstream["nodes"]["model.other.c"]["original_file_path"] = ""
    assert not catalog.ingest(target("0", manifest(0)), target("1", downstream)).notices
    assert current(catalog) == CHAIN | {"c>d"}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_compiling_a_selection_keeps_the_columns_of_the_rest(catalog, order):
    for day in order:
        catalog.ingest(target(str(day), manifest(day, compiled=["abc", "a", ""][day])))
    assert followed_columns(catalog) == 3
    assert not catalog.status().unresolved


def test_an_uncompiled_model_with_new_inputs_is_declared_anew(catalog):
    catalog.ingest(target("0", manifest(0)))
    report = catalog.ingest(target("1", manifest(1, MODELS | {"c": ["a"]}, compiled="")))
    assert "model.desk.c" in report.notices[0].reason
    assert current(catalog) == {"raw>a", "a>b", "a>c"}


def test_columns_stay_current_through_months_of_runs(catalog):
    catalog.ingest(*(target(str(d), manifest(d), run_results(d)) for d in range(0, 200, 40)))
    assert followed_columns(catalog) == 3


def test_columns_stay_current_through_months_of_runs_with_no_sql(catalog):
    catalog.ingest(target("compiled", manifest(0)))
    for day in range(1, 200, 40):
        catalog.ingest(target(str(day), manifest(day, compiled=""), run_results(day)))
    assert followed_columns(catalog) == 3


def test_an_owner_that_is_removed_goes(catalog):
    owned = manifest(0)
    owned["nodes"]["model.desk.a"]["meta"] = {"owner": ["Finance", "Risk"]}
    catalog.ingest(target("0", owned))
    assert catalog.dataset("a").dataset.owners == ("Finance", "Risk")
    catalog.ingest(target("1", manifest(1)))
    assert catalog.dataset("a").dataset.owners == ()
    assert catalog.ingest(target("2", manifest(2))).accepted == 0


def test_a_description_added_later_does_not_change_what_an_archive_said(catalog):
    for day, about in enumerate([{"description": "A"}, {"meta": {"owner": "Risk"}}]):
        described = manifest(day)
        described["nodes"]["model.desk.a"] |= about
        target(f"archive/{day}", described)
    catalog.ingest("archive")
    assert catalog.ingest("archive").accepted == 0


@pytest.mark.parametrize(
    ("invocations", "setting", "counted"),
    [
        ([("dev", "main")], "", {"main"}),
        ([(None, "main"), ("dev", "main")], "", {"main"}),
        ([("dev", "mine"), (None, "main")], "", {"main"}),
        ([(None, "mine"), ("prod", "main"), ("snowflake", "theirs")], "", {"main"}),
        ([("ci", "pr_1"), ("pre-prod", "next"), ("default", "dbt_cloud_pr_7_1")], "", set()),
        ([("prod_eu", "eu"), ("prod_us", "us")], "", {"eu", "us"}),
        ([("dev", "main"), ("prod", "next")], "dev", {"main"}),
        ([(None, "main"), ("dev", "mine")], "prod", {"main"}),
    ],
)
def test_which_targets_are_production(tmp_path, monkeypatch, invocations, setting, counted):
    monkeypatch.setenv("DOWNRIVER_PRODUCTION_TARGETS", setting)
    for day, (name, schema) in enumerate(invocations):
        target(f"archive/{day}", manifest(day, schema=schema), run_results(day, target=name))
    with downriver.open(tmp_path / "store.db") as catalog:
        catalog.ingest("archive")
        assert {built.split(".")[1] for _, built in edges(catalog.lineage())} == counted


@pytest.mark.parametrize("args", [{"target": "dev"}, {"target": "prod", "empty": True}])
def test_trials_of_the_same_tables_leave_production_as_it_was(catalog, args):
    catalog.ingest(target("0", manifest(0), run_results(0, target="prod")))
    for day in range(40, 200, 40):
        target(f"trials/{day}", manifest(day, MODELS | {"c": ["a"]}), run_results(day, **args))
    assert len(catalog.ingest("trials").notices) == 1
    assert short(edges(catalog.lineage())) == current(catalog) == CHAIN
    assert catalog.profile("c").runs == 1


def test_an_uncompiled_model_whose_file_was_edited_loses_its_columns(catalog):
    before, after = manifest(0), manifest(1, compiled="")
    for artifact, edited in ((before, "old"), (after, "new")):
        for key, node in artifact["nodes"].items():
            node["checksum"] = {"name": "sha256", "checksum": edited if key[-1] == "c" else "same"}
    catalog.ingest(target("0", before))
    catalog.ingest(target("1", after))
    assert followed_columns(catalog) == 2


@pytest.mark.parametrize("order", list(permutations(range(2))))
def test_an_old_catalog_hides_no_column_that_a_model_has_gained(catalog, order):
    def selecting(day, columns):
        artifact = manifest(day)
        for name, listed in {"a": columns, "b": "*", "c": "*"}.items():
            node = artifact["nodes"][f"model.desk.{name}"]
            node["compiled_code"] = node["compiled_code"].replace("select x", f"select {listed}")
        return artifact

    old = catalog_of(0, ["x"])
    table = old["sources"]["source.desk.feeds.raw"]
    for name in MODELS:
        place = {"database": "bank", "schema": "main", "name": name}
        old["nodes"][f"model.desk.{name}"] = table | {"metadata": place}
    folders = [target("0", selecting(0, "x"), old), target("1", selecting(1, "x, x + 1 as y"))]
    for index in order:
        catalog.ingest(folders[index])

    assert [(c.name, c.type) for c in catalog.dataset("c").columns] == [("x", "int"), ("y", None)]
    found = catalog.impact({"kind": "drop", "dataset": "a", "column": "y"})
    assert [asset.outcome for asset in found.assets] == ["changes", "changes"]


def test_a_failed_test_stands_until_it_passes(catalog):
    def tested(day, **statuses):
        artifact = manifest(day)
        for name in ("unique", "not_null"):
            artifact["nodes"][f"test.desk.{name}"] = {"name": name, "attached_node": "model.desk.a"}
        results = [result(f"test.desk.{name}", day, status=s) for name, s in statuses.items()]
        report = catalog.ingest(target(str(day), artifact, run_results(day, results, which="test")))
        return report.accepted, [incident.status for incident in catalog.incidents()]

    assert tested(0, unique="fail", not_null="pass")[1] == ["open"]
    assert tested(1, not_null="pass")[1] == ["open"]
    assert tested(2, unique="pass")[1] == ["resolved"]
    assert tested(1, not_null="pass") == (0, ["resolved"])


@pytest.mark.parametrize("empty", [{"rows_inserted": 0}, {}], ids=["counted", "left out"])
def test_a_table_that_becomes_empty_on_snowflake(catalog, empty):
    full = {"rows_affected": 5_000, "rows_inserted": 5_000}
    for day, response in enumerate([*[full] * 15, {"rows_affected": 1, **empty}]):
        artifact = manifest(day, {"a": ["raw"]})
        artifact["metadata"]["adapter_type"] = "snowflake"
        ran = result("model.desk.a", day, adapter_response=response)
        catalog.ingest(target(str(day), artifact, run_results(day, [ran])))

    (incident,) = catalog.incidents(status="open")
    assert (
        incident.anomalies[0].kind,
        catalog.job("a").recent_runs[0].metrics["rows_written"],
    ) == ("volume", 0)
