"""Older spellings, other warehouses, other ways to hand the files over, and damaged ones."""

import gzip
import json
from pathlib import Path

import pytest

from tests.sources.dbt.artifacts import catalog_of, manifest, result, run_results, short, target
from tests.support.events import as_lines
from tests.support.graphs import column_edges, edges, stored_bytes

A = "model.desk.a"


def with_node(artifact, key=A, **fields):
    artifact["nodes"][key] = artifact["nodes"].get(key, {"name": key.split(".")[2]}) | fields
    return artifact


@pytest.mark.parametrize(("version", "results"), [(4, 1), (6, 4), (7, 4), (9, 4), (11, 5), (12, 6)])
def test_each_version(catalog, version, results):
    report = catalog.ingest(target("t", manifest(version=version), run_results(version=results)))
    assert not report.rejected + report.notices
    assert "bank.main.a.x -> bank.main.b.x identity" in column_edges(catalog.lineage(columns=True))
    assert catalog.job("a").recent_runs[0].metrics == {"duration_seconds": 4}
    assert catalog.job("a").job.parent.name == "desk"


def test_artifacts_are_known_by_content_and_find_each_other(catalog):
    padded = manifest() | {"child_map": {f"{A}{n}": [] for n in range(5_000)}}
    Path("one").write_bytes(gzip.compress(json.dumps(padded, sort_keys=True).encode()))
    Path("two.txt").write_text(json.dumps(run_results(3)), encoding="utf-16")
    assert not catalog.ingest("two.txt", "one").rejected
    assert catalog.profile("a").runs == 1


def test_an_uncompiled_manifest_gives_tables_and_says_why_no_more(catalog):
    uncompiled = with_node(manifest(compiled=""), columns={"x": {"name": "x"}})
    (noticed,) = catalog.ingest(target("t", uncompiled)).notices
    assert "dbt compile" in noticed.reason
    assert short(edges(catalog.lineage())) == {"raw>a", "a>b", "b>c"}
    assert ["dbt compile" in gap.remedy for gap in catalog.status().unresolved] == [True] * 3
    assert catalog.dataset("a").columns == ()


def test_a_python_model_is_not_read_as_sql(catalog):
    catalog.ingest(target("t", with_node(manifest(), language="python", compiled_code="def model")))
    assert "raw>a" in short(edges(catalog.lineage()))
    assert [gap.reason for gap in catalog.status().unresolved] == [
        "no column lineage: the model is not written in SQL"
    ]


@pytest.mark.parametrize(
    ("adapter", "relation", "namespace", "name"),
    [
        ("bigquery", "`bank`.`main`.`a`", "bigquery", "bank.main.a"),
        ("snowflake", "bank.main.a", "snowflake", "bank.main.a"),
        ("sqlserver", '"bank"."main"."a"', "mssql", "bank.main.a"),
        ("spark", "main.a", "spark", "main.a"),
        ("vertica", '"bank"."main"."a"', "vertica", "bank.main.a"),
    ],
)
def test_names_follow_the_warehouse(catalog, adapter, relation, namespace, name):
    sql = "with s as (select x from bank.feeds.raw) select x from s"
    artifact = with_node(manifest(0, {"a": ["raw"]}), relation_name=relation, compiled_code=sql)
    artifact["metadata"]["adapter_type"] = adapter
    catalog.ingest(target("t", artifact))
    lineage = catalog.lineage(columns=True)
    assert {dataset.namespace for dataset in lineage.datasets} == {namespace}
    assert [edge.lower() for edge in column_edges(lineage)] == [
        f"bank.feeds.raw.x -> {name}.x identity"
    ]


def test_a_source_that_is_a_file(catalog):
    location = "read_parquet('s3://lake/raw.parquet')"
    artifact = with_node(manifest(0, {"a": ["raw"]}), compiled_code=f"select x from {location}")
    artifact["sources"]["source.desk.feeds.raw"]["relation_name"] = location
    catalog.ingest(target("t", artifact), namespace="duckdb://bank", dialect="duckdb")
    assert edges(catalog.lineage()) == {("raw.parquet", "bank.main.a")}


def test_an_exposure_of_a_metric_reads_its_model(catalog):
    artifact = manifest() | {
        "exposures": {"exposure.desk.e": {"name": "e", "depends_on": {"nodes": ["metric.desk.m"]}}},
        "metrics": {"metric.desk.m": {"name": "m", "depends_on": {"nodes": [A]}}},
    }
    catalog.ingest(target("t", artifact))
    assert "a>e" in short(edges(catalog.lineage()))


def test_an_old_relationship_test_is_about_its_own_model(catalog):
    kwargs = {"column_name": "x", "model": "{{ get_where_subquery(ref('a')) }}", "to": "ref('b')"}
    artifact = with_node(
        manifest(version=4),
        "test.desk.t",
        test_metadata={"name": "relationships", "kwargs": kwargs},
        depends_on={"nodes": [A, "model.desk.b"]},
    )
    warned = run_results(0, [result("test.desk.t", status="warn", message=3)], which="test")
    catalog.ingest(target("t", artifact, warned))
    assert [(check.column, check.passed) for check in catalog.dataset("a").checks] == [("x", False)]
    assert catalog.dataset("b").checks == ()
    assert catalog.job("a.tests").recent_runs[0].state == "completed"


def test_an_old_failure_has_no_timings_and_what_it_skipped_did_not_run(catalog):
    results = [
        result(A, status="error", timing=[], execution_time=2.5, message="no such table"),
        result("model.desk.b", status="skipped"),
    ]
    catalog.ingest(target("t", manifest(), run_results(0, results, version=2)))
    (run,) = catalog.job("a").recent_runs
    assert (run.state, run.error, run.metrics["duration_seconds"]) == (
        "failed",
        "no such table",
        2.5,
    )
    assert catalog.job("b").recent_runs == ()


@pytest.mark.parametrize(
    ("adapter", "affected", "written"),
    [("postgres", 0, 0), ("postgres", -1, None), ("snowflake", 1, None), ("snowflake", 7, 7)],
)
def test_rows_affected(catalog, adapter, affected, written):
    artifact, ran = manifest(), result(A, adapter_response={"rows_affected": affected})
    artifact["metadata"]["adapter_type"] = adapter
    catalog.ingest(target("t", artifact, run_results(0, [ran])))
    assert catalog.job("a").recent_runs[0].metrics.get("rows_written") == written


@pytest.mark.parametrize(
    ("materialized", "counts", "written"),
    [
        ("table", {"rows_inserted": 0}, 0),
        ("table", {"rows_inserted": 1}, 1),
        ("incremental", {"rows_inserted": 0, "rows_updated": 0, "rows_deleted": 0}, 0),
        ("incremental", {"rows_inserted": 0, "rows_updated": 1}, 1),
        ("incremental", {}, 1),
        ("dynamic_table", {"rows_inserted": 0}, None),
    ],
)
@pytest.mark.parametrize("is_logged", [False, True])
def test_snowflakes_one_row(catalog, materialized, counts, written, is_logged):
    artifact, ran = manifest(), result(A, adapter_response={"rows_affected": 1.0, **counts})
    artifact["metadata"]["adapter_type"] = "snowflake"
    artifact["nodes"][A]["config"]["materialized"] = materialized
    folder = target("t", artifact, *([] if is_logged else [run_results(0, [ran])]))
    if is_logged:
        info = {"code": "Q025", "invocation_id": "i", "ts": artifact["metadata"]["generated_at"]}
        finished = {"node_info": {"unique_id": A}, "run_result": ran}
        lines = [
            {"info": info | {"name": name}, "data": data}
            for name, data in (("LogModelResult", {}), ("NodeFinished", finished))
        ]
        Path(folder, "dbt.log").write_text(as_lines(lines))
    catalog.ingest(folder)
    assert catalog.job("a").recent_runs[0].metrics.get("rows_written") == written


@pytest.mark.parametrize("which", ["compile", "generate"])
def test_compiling_is_not_running(catalog, which):
    catalog.ingest(target("t", manifest(), run_results(which=which)))
    assert catalog.status().runs == 0


def test_results_and_catalogs_of_another_target_are_not_misplaced(catalog):
    elsewhere = run_results(1, [result(A, relation_name='"bank"."mine"."a"')])
    report = catalog.ingest(target("t", manifest(), elsewhere, catalog_of(1, "x", "mine")))
    assert len(report.notices) == 2
    assert (catalog.status().runs, catalog.dataset("raw").columns) == (0, ())


def test_the_artifacts_of_installed_packages_are_not_the_projects(catalog):
    target("desk/target", manifest())
    target("desk/dbt_packages/utils/docs", manifest(1, {"z": ["raw"]}, project="utils"))
    for name in ("dbt_project.yml", "dbt_packages/utils/dbt_project.yml", "macro.sql"):
        Path("desk", name).write_text("{% macro")
    report = catalog.ingest("desk")
    assert not report.rejected + report.notices
    assert short(edges(catalog.lineage())) == {"raw>a", "a>b", "b>c"}


def test_what_is_missing_is_named(command):
    Path(target("desk"), "dbt_project.yml").write_text("name: desk")
    assert "dbt compile" in command.run("ingest", "desk", status=2).stderr
    assert "manifest.json" in command.run("ingest", target("t", run_results()), status=2).stderr


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:-200], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: text.replace("2025-01-01T", "noon"), "ISO 8601"),
        (lambda text: text.replace('"nodes": {', '"nodes": 1, "x": {'), "$.nodes"),
    ],
)
def test_a_damaged_manifest_is_rejected_and_the_others_load(catalog, damage, reason):
    path = Path(target("desk/bad", manifest(0)), "manifest.json")
    path.write_text(damage(path.read_text()))
    Path(target("desk/good", manifest(1))).with_name("dbt_project.yml").touch()
    (problem,) = catalog.ingest("desk").rejected
    assert problem.where == str(path)
    assert reason in problem.reason
    assert len(edges(catalog.lineage())) == 3


def test_a_malformed_node_or_result_costs_only_itself(catalog):
    catalog.ingest(target("0", manifest(0)))
    results = [result(A, 1), 7, result("model.desk.b", timing=[], execution_time=1e300)]
    damaged = with_node(manifest(1), "model.desk.c", depends_on="b")
    report = catalog.ingest(target("1", damaged, run_results(1, results)))
    assert [problem.where for problem in report.rejected] == [
        "1/manifest.json: model.desk.c",
        "1/run_results.json: result 2",
        "1/run_results.json: model.desk.b",
    ]
    assert len(edges(catalog.lineage(), current=True)) == 3
    assert catalog.profile("a").runs == 1


@pytest.mark.parametrize(
    ("said", "first_line"),
    [
        ("Binder Error: no column x\n  LINE 3: x", "Binder Error: no column x"),
        ("SQL compilation error:\n  no such object", "SQL compilation error: no such object"),
    ],
)
def test_an_error_begins_with_its_cause(catalog, said, first_line):
    failed = result(
        A, status="error", message=f"Database Error in model a (models/a.sql)\n  {said}"
    )
    catalog.ingest(target("t", manifest(), run_results(0, [failed])))
    assert catalog.job("a").recent_runs[0].error.splitlines()[0] == first_line


def test_a_name_that_is_not_valid_unicode_is_mended(catalog):
    assert not catalog.ingest(target("t", with_node(manifest(), alias="a\ud800"))).rejected
    assert "raw>a\ufffd" in short(edges(catalog.lineage()))


def test_no_credentials_are_stored(catalog, tmp_path):
    artifact = with_node(manifest(), meta={"api_key": "private"})
    artifact["metadata"]["env"] = {"TOKEN": "private"}
    failed = result(A, status="error", message="cannot reach postgres://etl:private@db/bank")
    catalog.ingest(target("t", artifact, run_results(0, [failed], vars={"key": "private"})))
    assert b"private" not in stored_bytes(catalog, tmp_path)
