"""A real PostgreSQL server: its catalog and pg_stat_statements."""

from contextlib import suppress

import psycopg
import pytest

from downriver.model.errors import InputError
from tests.sources.query_logs.logs import eventually, following, reasons
from tests.support.graphs import column_edges, edges, stored_bytes
from tests.support.postgres import running_postgres

FILL = "INSERT INTO totals SELECT region, amount FROM orders WHERE amount > 1"
ORDERS, TOTALS = "postgres.public.orders", "postgres.public.totals"
RESET = "SELECT pg_stat_statements_reset()"


class Bank:
    def __init__(self, server):
        self.server = server
        self.url = server.url()

    def run(self, *queries):
        with psycopg.connect(self.url, autocommit=True) as connection:
            for query in queries:
                connection.execute(query)


@pytest.fixture(scope="module")
def server():
    settings = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all"}
    with running_postgres(**settings) as running:
        Bank(running).run("CREATE USER analyst", "CREATE DATABASE bare")
        yield running


@pytest.fixture
def bank(server):
    made = Bank(server)
    made.run(
        "DROP SCHEMA IF EXISTS public, mart CASCADE; CREATE SCHEMA public; CREATE SCHEMA mart",
        "REVOKE pg_read_all_stats FROM analyst; GRANT USAGE ON SCHEMA public TO analyst",
        "CREATE EXTENSION pg_stat_statements",
        "CREATE TABLE orders (id int, region varchar(9), amount int)",
        "CREATE TABLE totals (region text, amount int)",
        "INSERT INTO orders VALUES (1, 'north', 1), (2, 'south', 2), (3, 'south', 3)",
        RESET,
    )
    return made


def standing(catalog):
    return {dataset.name for dataset in catalog.lineage().datasets if not dataset.dropped}


def executions(catalog):
    runs = [event["run"] for event in catalog.export() if event.get("eventType") == "COMPLETE"]
    return [run["facets"]["downriver_statement"]["executions"] for run in runs]


def test_schemas_and_views(bank, catalog):
    bank.run(
        "COMMENT ON TABLE orders IS 'One row an order'",
        'CREATE VIEW mart."Large" AS SELECT id FROM orders WHERE amount > 2',
        'CREATE MATERIALIZED VIEW mart.kept AS SELECT * FROM mart."Large"',
        "CREATE TABLE days (day int) PARTITION BY LIST (day)",
        "CREATE TABLE first_day PARTITION OF days FOR VALUES IN (1)",
        RESET,
    )

    assert not catalog.ingest(bank.url.replace("postgresql", "postgresql+psycopg2")).rejected

    large, kept = "postgres.mart.Large", "postgres.mart.kept"
    assert standing(catalog) == {ORDERS, TOTALS, large, kept, "postgres.public.days"}
    assert column_edges(catalog.lineage(columns=True)) == {
        f"{ORDERS}.id -> {large}.id identity",
        f"{ORDERS}.amount -> {large} filter",
        f"{large}.id -> {kept}.id identity",
    }
    orders = catalog.dataset("orders")
    assert orders.dataset.namespace == f"postgres://127.0.0.1:{bank.server.port}"
    assert (orders.description, orders.columns[1].type) == (
        "One row an order",
        "character varying(9)",
    )
    assert catalog.ingest(bank.url).accepted == 0


def test_what_changes_vanishes_and_returns(bank, catalog):
    view = "CREATE VIEW latest AS SELECT id FROM orders"
    bank.run(view, RESET)
    catalog.ingest(bank.url)

    bank.run("DROP VIEW latest; DROP TABLE totals; ALTER TABLE orders ADD note text", RESET)
    catalog.ingest(bank.url)
    assert standing(catalog) == {ORDERS}
    assert len(catalog.dataset("orders").schema_history) == 2

    bank.run("CREATE TABLE latest (id int)", RESET)
    catalog.ingest(bank.url)
    assert not edges(catalog.lineage(), current=True)

    bank.run("DROP TABLE latest", view, RESET)
    catalog.ingest(bank.url)
    assert edges(catalog.lineage(), current=True) == {(ORDERS, "postgres.public.latest")}


def test_the_first_poll_gives_lineage_and_later_ones_runs(bank, catalog):
    bank.run(*[FILL] * 5)
    catalog.ingest(bank.url)
    assert (edges(catalog.lineage()), catalog.profile("totals").runs) == ({(ORDERS, TOTALS)}, 0)

    bank.run(FILL, FILL, FILL, "SELECT * FROM totals")
    catalog.ingest(bank.url)

    assert sorted(executions(catalog)) == [0, 1, 3]
    metrics = catalog.profile("totals").metrics
    assert (metrics["rows_written"].last, metrics["duration_seconds"].last > 0) == (2, True)
    assert [(u.user, u.reads) for u in catalog.dataset("totals").usage] == [("postgres", 1)]
    assert catalog.ingest(bank.url).accepted == 0


@pytest.mark.parametrize(
    ("upset", "calls"),
    [
        (RESET, 4),
        ("SELECT pg_stat_statements_reset(0, 0, queryid) FROM pg_stat_statements", 1),
        ("DROP TABLE totals; CREATE TABLE totals (region text, amount int)", 4),
    ],
    ids=["reset", "eviction", "new queryid"],
)
def test_a_counter_that_starts_again(bank, catalog, upset, calls):
    bank.run(FILL, FILL)
    catalog.ingest(bank.url)
    bank.run(upset, *[FILL] * calls)

    catalog.ingest(bank.url)

    assert max(executions(catalog)) == calls
    assert edges(catalog.lineage(), current=True) == {(ORDERS, TOTALS)}


def test_counters_have_no_order_and_no_search_path(bank, catalog):
    catalog.ingest(bank.url)
    bank.run(
        "SET search_path = mart, public",
        "CREATE TABLE scratch AS SELECT * FROM public.orders",
        "CREATE TEMP TABLE work (id int)",
        "INSERT INTO work SELECT id FROM public.orders",
        "CREATE TABLE report AS SELECT id FROM work",
        "DROP TABLE scratch",
    )

    catalog.ingest(bank.url)

    assert standing(catalog) == {ORDERS, TOTALS, "postgres.mart.report"}
    assert edges(catalog.lineage(), current=True) == {(ORDERS, "postgres.mart.report")}
    assert catalog.profile("report").runs == 1


def test_a_login_that_gains_privileges_does_not_count_history_as_new(bank, catalog):
    url = bank.server.url(login="analyst")
    bank.run(FILL, FILL)
    assert "pg_read_all_stats" in reasons(catalog.ingest(url).notices)

    bank.run("GRANT pg_read_all_stats TO analyst")
    catalog.ingest(url)

    assert (standing(catalog), executions(catalog)) == ({ORDERS, TOTALS}, [0])


def test_without_the_extension_it_says_how_to_get_statements(server, catalog):
    assert "pg_stat_statements" in reasons(catalog.ingest(server.url("bare")).notices)


def test_no_password_or_value_is_stored(bank, catalog, tmp_path):
    url = bank.server.url(login="postgres:private%40word") + "?sslpassword=private"
    catalog.ingest(url)
    bank.run("ALTER USER analyst PASSWORD 'private'", "INSERT INTO totals VALUES ('private', 1)")

    report = catalog.ingest(url)

    assert b"private" not in stored_bytes(catalog, tmp_path) + repr(report).encode()


@pytest.mark.parametrize("password", ["12/private", "a private", 'a"private', "12;private"])
def test_a_password_that_is_not_percent_encoded_is_not_stored(bank, catalog, tmp_path, password):
    with suppress(InputError):
        catalog.ingest(bank.server.url(login=f"postgres:{password}"))

    assert b"private" not in stored_bytes(catalog, tmp_path)


def test_following_polls_again_and_outlasts_a_restart(bank, catalog):
    with following(catalog, f"{bank.url}?poll_seconds=1") as follower:
        bank.server.stop()
        follower.let_a_round_pass()
        bank.server.start()
        bank.run(FILL, FILL)
        eventually(lambda: sum(executions(catalog)) == 2)

    assert "a poll was missed" in reasons(follower.report.notices)


def test_a_counters_tables_are_each_found_in_their_own_schema(bank, catalog):
    bank.run("ALTER TABLE totals SET SCHEMA mart", RESET, "SET search_path = mart, public", FILL)

    catalog.ingest(bank.url)

    assert standing(catalog) == {ORDERS, "postgres.mart.totals"}
    (edge,) = catalog.lineage().edges
    assert edge.job.name == "postgres.mart.totals"
    assert edges(catalog.lineage()) == {(ORDERS, "postgres.mart.totals")}
