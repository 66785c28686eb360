"""What a connection has set or begun bears on its later statements. The server is the judge."""

from contextlib import suppress

import psycopg
import pytest

from tests.sources.query_logs.logs import eventually, reasons
from tests.support.graphs import column_edges, edges

FILL = "INSERT INTO totals SELECT region, amount FROM orders"
FAILS = "SELECT 1 / 0"
TRANSACTIONS = [
    ("BEGIN", FILL, "COMMIT", "ROLLBACK"),
    ("BEGIN", FILL, "ROLLBACK"),
    (FILL, "BEGIN", "ROLLBACK"),
    (FILL, FAILS),
    ("START TRANSACTION", FILL, FAILS, "COMMIT"),
    ("BEGIN", FILL, FAILS),
    ("BEGIN", FILL, "SELEC oops"),
    ("BEGIN", FILL),
    ("BEGIN", FILL, "CREATE TABLE more (x int)", "ABORT"),
    ("BEGIN", FILL, "SAVEPOINT a", FAILS, "ROLLBACK TO a", "COMMIT"),
    ("BEGIN", FILL, "SAVEPOINT a", FAILS, "COMMIT"),
    ("BEGIN", "SAVEPOINT a", FILL, "SAVEPOINT b", "ROLLBACK TO SAVEPOINT a", "END"),
    ("BEGIN", "COMMIT AND CHAIN", FILL, "ROLLBACK"),
    (f"BEGIN; {FILL}", "ROLLBACK"),
]


def attempt(connection, *queries):
    for query in queries:
        with suppress(psycopg.Error):
            connection.execute(query)


def has_rows(bank):
    with bank.connect(log_min_duration_statement=-1) as connection:
        return connection.execute("SELECT EXISTS (SELECT FROM totals)").fetchone()[0]


@pytest.mark.parametrize("queries", TRANSACTIONS, ids=lambda q: "-".join(w[:8] for w in q))
def test_a_write_counts_only_if_it_lasts(bank, catalog, queries):
    with bank.connect(log_disconnections="on", log_statement="all") as connection:
        attempt(connection, *queries)
        connection.close()
    eventually(lambda: "disconnection: " in bank.log().read_text())

    catalog.ingest(bank.log())

    lasts, profile = has_rows(bank), catalog.profile("totals")
    assert bool(catalog.lineage().edges) == lasts
    assert (profile.runs, profile.failures) == (1, not lasts)


def test_a_rollback_in_a_later_ingest_opens_an_incident(bank, catalog):
    with bank.connect() as connection:
        attempt(connection, *[FILL] * 3, "BEGIN", "SELECT * FROM orders", FILL)
        attempt(connection, "CREATE TEMP TABLE work AS SELECT * FROM orders")
        catalog.ingest(bank.log())
        assert not catalog.incidents()
        attempt(connection, "ROLLBACK")

    assert catalog.ingest(bank.log()).accepted == 1
    (incident,) = catalog.incidents()
    assert "its transaction was rolled back" in incident.root_cause.details


@pytest.mark.both_engines
@pytest.mark.parametrize("log_first", [True, False])
def test_tables_are_found_anywhere_in_the_search_path(bank, catalog, log_first):
    bank.run("CREATE SCHEMA mart", "SET search_path = mart, public -- nightly", FILL)
    log = bank.log()
    options = {"namespace": "postgres://db:5432"}

    if log_first:
        catalog.ingest(log, **options)
        assert "orders may be in any of the schemas mart, public" in reasons(
            catalog.status().unresolved
        )
    catalog.ingest(bank.url, **options)
    catalog.ingest(log, **options)

    orders, totals = bank.table("orders"), bank.table("totals")
    lineage = catalog.lineage(columns=True)
    assert {dataset.name for dataset in lineage.datasets} == {orders, totals}
    assert f"{orders}.amount -> {totals}.amount identity" in column_edges(lineage)
    assert not catalog.status().unresolved


def test_a_new_table_is_in_the_first_schema_of_the_path(bank, catalog):
    copy = "CREATE TABLE totals AS SELECT * FROM public.totals JOIN orders USING (region, amount)"
    bank.run("CREATE SCHEMA mart", "SET search_path = mart, public", copy)

    catalog.ingest(bank.log(), bank.url, namespace="postgres://db:5432")

    made = bank.table("mart.totals")
    assert edges(catalog.lineage()) == {(bank.table(name), made) for name in ("orders", "totals")}
