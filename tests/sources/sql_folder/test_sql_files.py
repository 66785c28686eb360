import gzip
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from downriver.sources.executions import Execution, StatementReader
from tests.support.graphs import column_edges, edges, stored_bytes

CHAIN = {
    "a_report.sql": "CREATE VIEW report AS SELECT * FROM totals",
    "b/totals.sql": "CREATE TABLE totals AS SELECT book, sum(size) AS size FROM trades GROUP BY 1",
    "z_tables.sql": "CREATE TABLE trades (book text, size int);\nCREATE TABLE books (book text);",
}


def write(files, folder="sql"):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def current(catalog):
    return edges(catalog.lineage(), current=True)


def columns(catalog):
    return column_edges(catalog.lineage(columns=True))


def jobs(catalog):
    return sorted(edge.job.name for edge in catalog.lineage().edges if edge.current)


def test_files_resolve_in_dependency_order(catalog):
    report = catalog.ingest(write(CHAIN))
    assert not report.rejected + report.notices
    assert {"totals.size -> report.size identity", "trades.size -> totals.size aggregation"} <= (
        columns(catalog)
    )
    assert {dataset.namespace for dataset in catalog.lineage().datasets} == {"sql"}
    assert not catalog.status().unresolved


def test_an_unchanged_folder_logs_nothing_wherever_it_is_checked_out(catalog):
    catalog.ingest(write(CHAIN))
    assert catalog.ingest("sql").accepted == 0
    assert catalog.ingest(shutil.copytree("sql", "elsewhere")).accepted == 0
    assert catalog.ingest(*Path("sql").rglob("*.sql"), "sql").accepted == 0
    assert jobs(catalog) == ["report", "totals"]


@pytest.mark.parametrize("given", ["sql", "sql/a_report.sql"])
def test_an_edit_replaces_the_edges(catalog, given):
    catalog.ingest(write(CHAIN))
    write({"a_report.sql": "CREATE VIEW report AS SELECT book FROM books"})
    assert catalog.ingest(given).accepted == 1
    assert current(catalog) == {("trades", "totals"), ("books", "report")}


@pytest.mark.parametrize("checkout", ["sql", "elsewhere"])
def test_a_deleted_file_is_withdrawn_until_it_returns(catalog, checkout):
    catalog.ingest(write(CHAIN))
    Path(write(CHAIN, checkout), "a_report.sql").unlink()
    catalog.ingest(checkout)
    assert current(catalog) == {("trades", "totals")}
    catalog.ingest(write(CHAIN, checkout))
    assert ("totals", "report") in current(catalog)


def test_files_given_by_a_pattern_are_withdrawn_when_deleted(catalog):
    catalog.ingest(*Path(write(CHAIN)).glob("*.sql"))
    Path("sql/a_report.sql").unlink()
    catalog.ingest(*Path("sql").glob("*.sql"))
    assert current(catalog) == set()


def test_a_file_that_no_longer_parses_keeps_its_edges(catalog):
    catalog.ingest(write(CHAIN))
    assert catalog.ingest(write({"a_report.sql": "CRATE VIEW report 'oops"})).rejected
    assert ("totals", "report") in current(catalog)


def test_another_folder_takes_nothing_away(catalog):
    catalog.ingest(write(CHAIN))
    other = write({"fix.sql": "INSERT INTO totals SELECT book, size FROM fixes"}, "other")
    catalog.ingest(other)
    assert catalog.ingest("sql").accepted + catalog.ingest(other).accepted == 0
    assert jobs(catalog) == ["report", "totals", "totals (fix.sql)"]
    catalog.ingest("sql", other)
    assert jobs(catalog) == ["report", "totals", "totals"]


def test_the_statements_that_write_one_table_are_one_job(catalog):
    files = {
        "a_load.sql": "DELETE FROM t WHERE id IN (SELECT id FROM gone);\n"
        "INSERT INTO t SELECT x, y FROM fresh;",
        "b_define.sql": "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, size int);",
        "c_tear_down.sql": "DROP TABLE t; DROP TABLE fresh;",
    }
    catalog.ingest(write(files))
    assert current(catalog) - {("t", "t")} == {("gone", "t"), ("fresh", "t")}
    assert set(jobs(catalog)) == {"t"}
    assert "fresh.y -> t.size identity" in columns(catalog)


def test_a_query_log_runs_the_job_that_the_folder_declares(catalog):
    sql, namespace = "INSERT INTO totals SELECT size FROM trades", "postgres://db:5432"
    ran = Execution("log:1", "1", sql, namespace, datetime.now(UTC), 2.0, "bank", "public")
    catalog.ingest([found.event for found in StatementReader("log", "postgres").read(ran)])
    folder = write({"load.sql": sql})
    catalog.ingest(folder, namespace=namespace, default_database="bank", default_schema="public")
    assert jobs(catalog) == ["bank.public.totals"]
    assert catalog.profile("totals").runs == 1


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TEMP TABLE w AS SELECT x FROM a; INSERT INTO t (y) SELECT x FROM w",
        "CREATE TABLE w AS SELECT x FROM a; INSERT INTO t (y) SELECT x FROM w; DROP TABLE w",
        "CREATE TEMP TABLE v (x int); INSERT INTO v SELECT x FROM a;"
        "CREATE TEMP TABLE w AS SELECT * FROM v; CREATE TABLE t AS SELECT x AS y FROM w",
        "CREATE TABLE fresh AS SELECT x AS y FROM a; ALTER TABLE t RENAME TO stale;"
        "ALTER TABLE fresh RENAME TO t; DROP TABLE stale",
        "CREATE TEMP TABLE w AS SELECT x FROM unused; DROP TABLE w;"
        "CREATE TEMP TABLE w AS SELECT x FROM a; INSERT INTO t (y) SELECT x FROM w",
    ],
)
def test_scratch_tables_are_seen_through(catalog, script):
    catalog.ingest(write({"load.sql": script}), dialect="postgres")
    assert {dataset.name for dataset in catalog.lineage().datasets} == {"a", "t"}
    assert columns(catalog) == {"a.x -> t.y identity"}


def test_two_files_may_use_one_temporary_name(catalog):
    load = "CREATE TEMP TABLE w AS SELECT x FROM {}; INSERT INTO {} SELECT x FROM w"
    catalog.ingest(write({"1.sql": load.format("a", "t"), "2.sql": load.format("b", "u")}))
    assert current(catalog) == {("a", "t"), ("b", "u")}


@pytest.mark.parametrize(
    ("dialect", "switch", "prefix"),
    [
        ("postgres", "SET search_path = risk, public;", "bank.risk."),
        ("snowflake", "USE DATABASE firm; USE SCHEMA x; USE ROLE r; USE SCHEMA y;", "FIRM.Y."),
        ("mysql", "USE risk;", "risk."),
        ("tsql", "USE firm\nGO\n", "firm.main."),
    ],
)
def test_a_switch_of_schema_holds_to_the_end_of_its_file(catalog, dialect, switch, prefix):
    copy = "INSERT INTO t SELECT x FROM a"
    folder = write({"1.sql": f"{switch} {copy}", "2.sql": copy})
    catalog.ingest(folder, dialect=dialect, default_database="bank", default_schema="main")
    switched, default = sorted(current(catalog), key=lambda edge: not edge[0].startswith(prefix))
    assert [name.removeprefix(prefix).lower() for name in switched] == ["a", "t"]
    assert default[1].lower() in ("bank.main.t", "main.t")


def test_placeholders_are_tolerated(catalog):
    files = {
        "staged.sql": "{{ config(materialized='view') }}\nSELECT id FROM {{ source('raw', 'a') }}",
        "mart.sql.j2": "SELECT * FROM {{ ref('staged') }}{% if x %} WHERE id > {{ n }}{% endif %}",
        "load.sql": "INSERT INTO ${env}.copy SELECT id FROM mart WHERE day = '${day}'",
    }
    assert not catalog.ingest(write(files)).rejected
    assert current(catalog) == {("raw.a", "staged"), ("staged", "mart"), ("mart", "{env}.copy")}
    assert "staged.id -> mart.id identity" in columns(catalog)


@pytest.mark.parametrize(
    ("files", "models"),
    [
        (["marts/pnl.sql"], {"pnl"}),
        (["risk.pnl.sql"], {"risk.pnl"}),
        (["risk/pnl.sql", "desk/pnl.sql", "desk/fees.sql"], {"risk.pnl", "desk.pnl", "fees"}),
        (["pnl/query.sql"], {"pnl"}),
        (["01 daily-pnl.sql", "select.sql"], {"01 daily-pnl", "select"}),
        (["trades.sql"], set()),
    ],
)
def test_a_bare_query_is_a_model_named_after_its_file(catalog, files, models):
    catalog.ingest(write(dict.fromkeys(files, "-- why\nSELECT size FROM trades;\n")))
    assert current(catalog) == {("trades", model) for model in models}


def test_bare_queries_are_in_the_schema_that_the_others_read_them_from(catalog):
    files = {
        "fills.sql": "SELECT size FROM `my-bank.raw.trades`",
        "desks.sql": "SELECT name FROM `my-bank.raw.desks`",
        "pnl.sql": "SELECT size, name FROM `my-bank.mart.fills`, `my-bank.mart.desks`",
    }
    catalog.ingest(write(files), dialect="bigquery")
    assert {(a.removeprefix("my-bank."), b) for a, b in current(catalog)} == {
        ("raw.trades", "my-bank.mart.fills"),
        ("raw.desks", "my-bank.mart.desks"),
        ("mart.fills", "my-bank.mart.pnl"),
        ("mart.desks", "my-bank.mart.pnl"),
    }


def test_bare_queries_are_not_taken_for_the_sources_that_they_are_named_after(catalog):
    files = {
        "trades.sql": "SELECT size FROM raw.trades, raw.desks, raw.fees",
        "desks.sql": "SELECT name FROM hr.teams",
        "fees.sql": "SELECT rate FROM hr.rates",
    }
    catalog.ingest(write(files))
    assert {target for _, target in current(catalog)} == {"trades", "desks", "fees"}


def test_other_queries_make_one_notice(catalog):
    files = {"checks.sql": "SELECT 1 FROM a;\nSELECT 2 FROM b", "totals.sql": "SELECT 3 FROM c"}
    (noticed,) = catalog.ingest(write(CHAIN | files)).notices
    assert noticed.where == "sql/checks.sql:1"
    assert "2 more" in noticed.reason
    assert current(catalog) == {("trades", "totals"), ("totals", "report")}


def test_bad_statements_are_rejected_with_their_place_and_the_rest_loads(command, catalog):
    enormous = "INSERT INTO big SELECT " + " + ".join(["column_a"] * 60_000) + " FROM a"
    statements = [
        "INSERT INTO t SELECT x FROM a",
        "INSERT INTO u SELECT x +* FROM b WHERE",
        enormous,
        "INSERT INTO v SELECT x FROM c",
        "INSERT INTO t SELECT 'unclosed FROM d",
    ]
    files = {"1.sql": ";\n".join(statements), "2.sql": "INSERT INTO t SELECT x FROM e"}
    report = command.json("ingest", write(files), status=1)
    places = sorted(problem["where"] for problem in report["rejected"])
    assert places == ["sql/1.sql:2", "sql/1.sql:3", "sql/1.sql:5"]
    assert current(catalog) == {("a", "t"), ("b", "u"), ("c", "v"), ("e", "t")}


def test_a_damaged_archive_is_rejected(catalog):
    Path("a.sql.gz").write_bytes(gzip.compress(b"INSERT INTO t SELECT x FROM a")[:-9])
    assert "cut short" in catalog.ingest("a.sql.gz").rejected[0].reason


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(catalog, encoding):
    Path("A.SQL").write_bytes("-- café\r\nINSERT INTO t\r\nSELECT x FROM a;\r\n".encode(encoding))
    assert not catalog.ingest("A.SQL").rejected
    assert current(catalog) == {("a", "t")}


def test_a_file_that_is_not_unicode_is_rejected_with_the_remedy(catalog):
    Path("a.sql").write_bytes("-- café\nINSERT INTO t SELECT x FROM a".encode("cp1252"))
    assert "UTF-8" in catalog.ingest("a.sql").rejected[0].reason


def test_a_file_that_cannot_be_read_is_a_gap_until_it_is_mended(catalog):
    folder = write({"a.sql": "CREATE TABLE a AS SELECT amt FROM raw"})
    text = "-- café\nCREATE TABLE b AS SELECT amt FROM a"
    Path(folder, "b.sql").write_bytes(text.encode("cp1252"))
    catalog.ingest(folder)
    drop = {"kind": "drop", "dataset": "a", "column": "amt"}
    assert [gap.where for gap in catalog.impact(drop).unchecked] == ["b.sql"]
    assert "UTF-8" in catalog.status().unresolved[0].reason

    Path(folder, "b.sql").write_text(text, encoding="utf-8")
    catalog.ingest(folder)
    assert (catalog.impact(drop).unchecked, catalog.status().unresolved) == ((), ())
    assert [(asset.name, asset.outcome) for asset in catalog.impact(drop).assets] == [
        ("b", "fails")
    ]


def test_a_loop_gives_each_of_its_columns(catalog):
    loop = "{% for c in ['x', 'y'] %}sum({{ c }}) AS {{ c }}_sum{{ ',' if not loop.last }}"
    catalog.ingest(write({"sums.sql.j2": "SELECT " + loop + "{% endfor %} FROM a"}))
    assert columns(catalog) == {"a.x -> sums.x_sum aggregation", "a.y -> sums.y_sum aggregation"}
    assert not catalog.status().unresolved


def test_every_branch_of_a_template_is_read(catalog):
    sql = "SELECT {% if full %} x FROM a {% elif day > 3 %} x FROM b {% else %} y AS x FROM c"
    catalog.ingest(write({"v.sql": sql + "{% endif %}"}))
    assert columns(catalog) == {"a.x -> v.x identity", "b.x -> v.x identity", "c.y -> v.x identity"}


def test_what_is_not_read_is_a_gap_on_the_graph(catalog):
    files = {
        "v.sql": "SELECT x {% for c in columns_of('a') %}, {{ c }}{% endfor %} FROM a",
        "t.sql": "INSERT INTO t SELECT x FROM a;\nINSERT INTO t SELECT 'unclosed FROM b",
    }
    catalog.ingest(write(files))
    gaps = {gap.where: gap.reason for gap in catalog.status().unresolved}
    assert "the macro columns_of" in gaps["v.sql"]
    assert "not read from here on" in gaps["t.sql:2"]


def test_standard_input_adds_to_the_graph(command, catalog):
    command.run("ingest", "-", stdin="/* nightly */ insert into t select x from a")
    command.run("ingest", "-", stdin="insert into u select x from t")
    assert current(catalog) == {("a", "t"), ("t", "u")}


def test_neither_rows_nor_credentials_are_stored(catalog, tmp_path):
    dump = (
        "CREATE TABLE t (name text);\n"
        + "".join(f"INSERT INTO t VALUES ('private-{row}');\n" for row in range(200))
        + "COPY t (name) FROM stdin;\nprivate-row\n\\.\n"
        + "CREATE USER loader PASSWORD 'private-word';\n"
        + "INSERT INTO t SELECT name FROM a;\n"
    )
    catalog.ingest(write({"dump.sql": dump}), dialect="postgres")
    assert current(catalog) == {("a", "t")}
    assert catalog.job("t").sql.count("VALUES") == 1
    assert b"private" not in stored_bytes(catalog, tmp_path)


def test_a_folder_whose_last_file_is_deleted_withdraws_its_jobs(catalog):
    catalog.ingest(write({"v.sql": "CREATE VIEW v AS SELECT x FROM t"}), namespace="db")
    catalog.ingest(write({"w.sql": "CREATE VIEW w AS SELECT x FROM t"}, "other"), namespace="db")
    Path("sql/v.sql").unlink()

    assert "v withdrawn" in catalog.ingest("sql").notices[0].reason
    assert current(catalog) == {("t", "w")}
    assert not catalog.ingest("sql").accepted
