"""What a real PostgreSQL server logs."""

import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

import downriver
from tests.sources.query_logs.logs import SUFFIXES, reasons
from tests.support.graphs import column_edges, edges, stored_bytes

FILL = "INSERT INTO totals\nSELECT region, sum(amount)\n\tFROM orders WHERE amount > %s GROUP BY 1"
every_format = pytest.mark.parametrize("log_format", SUFFIXES)


def nights(count):
    return ["DELETE FROM totals", (FILL, [3])] * count


def spread_over_nights(log):
    """The same lines, a day apart at each DELETE, and without this machine's noisy durations."""
    text = re.sub(r"duration: [\d.]+", "duration: 5.000", log.read_text())
    parts = re.split(r"(?m)^(?=.*(?:statement|execute \S+): DELETE)", text)
    first = datetime.now(UTC) - timedelta(days=len(parts) - 1, hours=1)
    log.write_text(
        "".join(
            re.sub(r"(?m)^\d\S+ \S+ \S+", f"{first + timedelta(days=day):%F %T} UTC", part)
            for day, part in enumerate(parts)
        )
    )
    return log


def anomaly_kinds(catalog):
    return {anomaly.kind for incident in catalog.incidents() for anomaly in incident.anomalies}


@every_format
@pytest.mark.parametrize(
    ("settings", "timed"),
    [
        ({}, 3),
        ({"log_statement": "all"}, 3),
        ({"log_statement": "all", "log_min_duration_statement": -1}, 0),
        ({"log_statement": "mod", "log_min_duration_statement": -1, "log_duration": "on"}, 3),
        ({"log_statement": "all", "log_error_verbosity": "verbose"}, 3),
    ],
)
def test_each_execution_is_one_run(bank, catalog, log_format, settings, timed):
    began = datetime.now(UTC).replace(microsecond=0)
    bank.run((FILL, [3]), (FILL, [3]), FILL % 5, **settings)

    report = catalog.ingest(bank.log(log_format))

    assert (report.accepted, report.rejected) == (3, ())
    assert "postgres://localhost:5432" in reasons(report.notices)
    orders, totals = bank.table("orders"), bank.table("totals")
    assert edges(catalog.lineage()) == {(orders, totals)}
    profile = catalog.profile(totals)
    duration = profile.metrics.get("duration_seconds")
    assert (profile.runs, duration.count if duration else 0) == (3, timed)
    assert {(v.value, v.count) for v in profile.parameters["amount > ?"].values} == {(3, 2), (5, 1)}
    assert began <= profile.first_run <= datetime.now(UTC)


@pytest.mark.parametrize(
    "prefix",
    [
        "%t [%p]: [%l-1] user=%u,db=%d,app=%a,client=%h ",
        "%t:%r:%u@%d:[%p]:",
        "%m [%p]: [%l-1] db=%d,user=%u ",
        "%n %c %q%u@%d/%a ",
        "%s %m [%7p] %-10u@%-20d ",
        "< %m %p %u@%d %v %x %e %i > ",
    ],
)
def test_usual_prefixes(bank, catalog, prefix):
    with bank.configured("log_line_prefix", prefix):
        with bank.connect(log_statement="all") as etl, bank.connect("analyst") as analyst:
            etl.execute("SET search_path = nowhere")
            analyst.execute("SELECT * FROM orders WHERE id = %s", [4])
        log = bank.log()

    assert not catalog.ingest(log).rejected
    (usage,) = catalog.dataset(bank.table("orders")).usage
    assert (usage.user, usage.reads) == ("analyst", 1)
    assert abs((datetime.now(UTC) - usage.last_read).total_seconds()) < 600


def test_a_prefix_without_the_database_takes_it_from_the_login(bank, catalog):
    with bank.configured("log_line_prefix", "%m [%p] "):
        with bank.configured("log_connections", "on"):
            bank.run("SELECT * FROM orders")
        bank.run("SELECT * FROM totals")
        log = bank.log()

    assert "--default-database" in reasons(catalog.ingest(log).notices)
    names = {dataset.name for dataset in catalog.lineage().datasets}
    assert names == {bank.table("orders"), "public.totals"}


def test_a_nightly_delete_then_insert_is_one_job_with_two_steps(bank, catalog):
    bank.run(*nights(15))

    catalog.ingest(spread_over_nights(bank.log()))

    assert [step.runs for step in catalog.profile("totals").steps] == [15, 15]
    assert not catalog.incidents()


def test_an_edited_query_is_the_same_step(bank, catalog):
    bank.run(*nights(15), "DELETE FROM totals")
    bank.run((FILL.replace("sum(", "max("), [3]))

    catalog.ingest(spread_over_nights(bank.log()))

    assert [step.runs for step in catalog.profile("totals").steps] == [16, 16]
    assert anomaly_kinds(catalog) & {"logic_change", "new_function"}


def test_a_known_query_writing_somewhere_new_is_a_new_destination(bank, catalog):
    bank.run("CREATE TABLE leak (LIKE totals)")
    bank.skip()
    bank.run(*nights(15), (FILL.replace("totals", "leak"), [3]))

    catalog.ingest(spread_over_nights(bank.log()))

    assert anomaly_kinds(catalog) >= {"new_destination"}


def test_reads_are_usage_and_add_no_edges(bank, catalog):
    bank.run(*["SELECT * FROM orders JOIN totals USING (region)"] * 3, login="analyst")
    bank.run("SELECT count(*) FROM orders", "SELECT 1", "SELECT * FROM pg_class")

    assert catalog.ingest(bank.log()).accepted == 4

    assert {(u.user, u.reads) for u in catalog.dataset("orders").usage} == {
        ("analyst", 3),
        ("etl", 1),
    }
    assert not catalog.lineage().edges


def test_one_run_in_three_formats_counts_once(bank, catalog):
    bank.run(*nights(2))

    for log_format in SUFFIXES:
        catalog.ingest(bank.log(log_format))

    assert catalog.profile("totals").runs == 4


def test_the_log_and_the_live_database_agree_on_tables_and_runs(bank, command, tmp_path):
    live = f"postgres://127.0.0.1:{bank.server.port}"
    (tmp_path / "downriver.toml").write_text(f'[namespaces]\n"postgres://localhost" = "{live}"\n')
    bank.run("CREATE EXTENSION pg_stat_statements", "SELECT pg_stat_statements_reset()")
    with downriver.open(command.store) as catalog:
        catalog.ingest(bank.url)
        bank.run(*nights(3))
        catalog.ingest(bank.url)

    command.json("ingest", bank.log())

    lineage = command.json("lineage")
    assert sorted((d["namespace"], d["name"]) for d in lineage["datasets"]) == [
        (live, bank.table("orders")),
        (live, bank.table("totals")),
    ]
    assert len(lineage["edges"]) == 1
    assert command.json("profile", "totals")["runs"] == 6


@every_format
def test_a_query_of_several_statements(bank, catalog, log_format):
    bank.run(
        "CREATE TABLE kept AS SELECT id FROM orders WHERE region = 'a;b'; DROP TABLE kept;"
        "CREATE TABLE kept AS SELECT amount FROM totals;"
        "CREATE TABLE gone (x int); DROP TABLE gone",
        "BEGIN; DELETE FROM totals; COMMIT",
    )

    catalog.ingest(bank.log(log_format))

    assert edges(catalog.lineage(), current=True) == {(bank.table("totals"), bank.table("kept"))}
    assert catalog.dataset("gone").dataset.dropped
    assert "duration_seconds" in catalog.profile("totals").metrics
    assert "duration_seconds" not in catalog.profile("kept").metrics


@every_format
@pytest.mark.parametrize("log_statement", ["none", "all"])
def test_errors_are_failed_runs_without_their_values(
    bank, catalog, tmp_path, log_format, log_statement
):
    with bank.connect(log_statement=log_statement) as connection:
        for query in [
            ("INSERT INTO orders VALUES (%s, %s)", [1, "private"]),
            ("INSERT INTO orders VALUES ('private')",),
            ("UPDATE orders SET missing = 1",),
            ("DO $$ BEGIN DELETE FROM orders; RAISE 'no %', 'pri' || 'vate'; END $$",),
            ("INSRT INTO orders VALUES ('private')",),
        ]:
            with suppress(psycopg.Error):
                connection.execute(*query)

    assert not catalog.ingest(bank.log(log_format)).rejected

    assert (catalog.profile("orders").runs, catalog.profile("orders").failures) == (4, 4)
    assert {run.error for run in catalog.job("orders").recent_runs} == {
        'duplicate key value violates unique constraint "orders_pkey"',
        "invalid input syntax for type integer ***",
        'column "missing" of relation "orders" does not exist',
        "raised by a routine",
    }
    assert b"private" not in stored_bytes(catalog, tmp_path)


@every_format
def test_parallel_workers_do_not_repeat_a_failure(bank, catalog, log_format):
    eager = ["parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"]
    failing = "CREATE TABLE ratios AS SELECT 1 / (amount - 1) AS x FROM orders"
    with pytest.raises(psycopg.errors.DivisionByZero, match="parallel worker"):
        bank.run("SELECT 1", failing, parallel_leader_participation=0, **dict.fromkeys(eager, 0))

    assert catalog.ingest(bank.log(log_format)).accepted == 1


@every_format
def test_each_connection_has_its_own_search_path(bank, catalog, log_format):
    bank.run("CREATE SCHEMA mart", 'CREATE SCHEMA "Raw"')
    with bank.connect() as first, bank.connect() as second:
        first.execute('SET search_path TO "$user", mart, public')
        second.execute("CREATE TABLE a (x int)")
        first.execute("CREATE TABLE b (x int)")
        first.execute('BEGIN; SET LOCAL search_path = "Raw"; CREATE TABLE c (x int); COMMIT')
        first.execute("CREATE TABLE d (x int)")
        first.execute("RESET search_path; CREATE TABLE e (x int)")
        second.execute("SELECT set_config('search_path', 'mart', false); CREATE TABLE f (x int)")

    catalog.ingest(bank.log(log_format))

    expected = {bank.table(name) for name in ["a", "mart.b", "Raw.c", "mart.d", "e", "mart.f"]}
    assert {dataset.name for dataset in catalog.lineage().datasets} == expected


def test_temporary_tables_collapse_even_across_ingests(bank, catalog):
    with bank.connect(log_statement="all") as connection:
        connection.execute("CREATE TEMP TABLE work AS SELECT region, amount FROM orders")
        catalog.ingest(bank.log())
        connection.execute("INSERT INTO totals (region) SELECT region FROM work")
        connection.execute("DROP TABLE work")
    catalog.ingest(bank.log())

    lineage = catalog.lineage(columns=True)
    orders, totals = bank.table("orders"), bank.table("totals")
    assert {dataset.name for dataset in lineage.datasets} == {orders, totals}
    assert f"{orders}.region -> {totals}.region identity" in column_edges(lineage)


def test_a_prepared_statement_runs_when_it_is_executed(bank, catalog):
    bank.run(f"PREPARE fill (int) AS {FILL % '$1'}", "EXECUTE fill (4)", "EXECUTE fill (4)")

    catalog.ingest(bank.log())

    profile = catalog.profile("totals")
    assert (profile.runs, profile.parameters["amount > ?"].max) == (2, 4)


@every_format
def test_written_values_and_passwords_are_not_stored(bank, catalog, tmp_path, log_format):
    bank.run(
        "INSERT INTO orders VALUES (100, 'private-1', 1)",
        ("INSERT INTO orders VALUES (101, %s, 1)", ["private-2"]),
        ("UPDATE orders SET region = %s WHERE region = %s", ["private-3", "it's\nsouth"]),
        "ALTER USER analyst PASSWORD 'private-4'",
    )

    catalog.ingest(bank.log(log_format))

    assert b"private" not in stored_bytes(catalog, tmp_path)
    hashed = catalog._store.hasher(None).text("it's\nsouth")
    assert catalog.profile("orders").parameters["region = ?"].values[0].value == hashed


def test_with_a_literal_key_literals_and_binds_are_only_hashes(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNRIVER_LITERAL_KEY", "a key for this test")
    delete = "DELETE FROM totals WHERE region = %s"
    bank.run(delete % "'private'", (delete, ["private"]))

    with downriver.open(tmp_path / "store.db") as catalog:
        catalog.ingest(bank.log())

        assert b"private" not in stored_bytes(catalog, tmp_path)
        (seen,) = catalog.profile("totals").parameters["region = ?"].values
        assert seen.count == 2


def test_what_the_servers_own_tools_run_is_not_rejected(bank, catalog, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c log_min_duration_statement=0")
    for tool in (["pg_dump"], ["psql", "-X", "-c", r"\d+ orders", "-c", r"\dt", "-c", r"\l"]):
        subprocess.run([*tool, bank.url], check=True, capture_output=True)
    catalog.ingest(bank.url)

    assert not catalog.ingest(bank.log()).rejected
    dumped = catalog.dataset("orders", namespace="postgres://localhost:5432")
    assert [usage.reads for usage in dumped.usage] == [1]
