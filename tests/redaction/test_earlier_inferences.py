"""A store in which an earlier release took rows of CSV files for the names of their columns."""

import json
import lzma
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import duckdb
import pytest

import downriver
from downriver.model.names import Name
from downriver.store.decisions import edge_id_of
from downriver.store.entries import make_entry
from tests.redaction.planting import assert_none_in, shown, stored
from tests.redaction.test_earlier_stores import RELEASED
from tests.support.command import Command

PLANTED = dict.fromkeys(["Lovelace", "St James", "SW1Y", "Babbage"], "the old store")
PEOPLE = """SELECT 'p' || md5(n::VARCHAR)[:9] AS "Lovelace", md5('a' || n)[:9] AS "12 St James Sq.",
    10000 + n * 37 AS "SW1Y 4JH" FROM range(200) t(n)"""
ORDERS = """SELECT n + 1 AS "OrderID", 'p' || md5((n * 7 % 200)::VARCHAR)[:9] AS "Customer",
    n * 31 % 997 * 1.5 AS "Freight", ['paid', 'sent'][(hash(n) % 2)::INT + 1] AS "Status"
    FROM range(500) t(n)"""
TABLES = {
    "core/people": PEOPLE,
    "core/orders": ORDERS,
    "mart/letters": f"SELECT #1 AS last_name, #2 AS address, #3 AS postal_code FROM ({PEOPLE})",
    "mart/parcels": f"""SELECT OrderID AS order_id, Freight AS freight,
        "12 St James Sq." AS address,
        if(Status = 'paid', 'Babbage', 'Turing') AS sales_rep
        FROM ({ORDERS}) JOIN ({PEOPLE}) ON Customer = Lovelace""",
}


@pytest.fixture(scope="module")
def old_events(tmp_path_factory):
    """Parquet keeps whatever names it is given, so it stands in for what that release read."""
    folder = tmp_path_factory.mktemp("tables")
    for name, query in TABLES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        duckdb.sql(query).write_parquet(f"{folder / name}.parquet")
    with downriver.open(folder / "store.db") as catalog:
        catalog.infer({name: folder / name for name in ("core", "mart")}, ordered=True)
        events = list(catalog.export())
    redundancy = events[0]["job"]["facets"]["downriver_survey"]["redundancy"]
    redundancy |= {"removal_candidates": [], "not_offered": []}
    text = json.dumps(events).replace(".parquet", ".csv").replace("THEN ?", "THEN 'Babbage'")
    assert all(value in text for value in PLANTED)
    return [event | {"eventTime": "2026-01-01T00:00:00Z"} for event in json.loads(text)]


def old_store(folder, events, *statements):
    file = folder / "store.db"
    file.write_bytes(lzma.decompress(RELEASED.read_bytes()))
    with closing(sqlite3.connect(file)) as db, db:
        for entry in (make_entry(event, datetime.now(UTC)) for event in events):
            db.execute(
                "INSERT INTO events (digest, time, ingest_id, body)"
                " SELECT ?, max(time), max(ingest_id), ? FROM events",
                [entry.digest, entry.body],
            )
        for statement in statements:
            db.execute(*statement)
    return file


def findings(catalog):
    found = catalog.inferred("core", "mart")
    columns = {table.table: [column.name for column in table.columns] for table in found.scanned}
    return columns, found.primary_keys["core.people"], repr(found.flows)


def test_a_row_is_numbered_everywhere_and_a_header_stays(tmp_path, old_events):
    file = old_store(tmp_path, old_events)
    with downriver.open(file) as catalog:
        columns, key, flows = before = findings(catalog)
        answers = shown(catalog) + repr(catalog.inferred())
    assert columns["core.people"] == ["column1", "column2", "column3"]
    assert columns["core.orders"] == ["OrderID", "Customer", "Freight", "Status"]
    assert set(key) <= set(columns["core.people"])
    assert "people.column2" in flows
    assert "orders.Customer = people.column1" in flows
    assert "WHEN 'paid' THEN ?" in flows
    assert_none_in(answers, PLANTED)

    assert Command(file).json("forget", "--values")["removed"] == 0
    with downriver.open(file) as catalog:
        assert findings(catalog) == before
        assert_none_in(stored(catalog) + file.read_bytes().decode("latin-1"), PLANTED)


def test_flows_that_outlasted_their_survey_are_judged_too(tmp_path, old_events):
    file = old_store(tmp_path, old_events[1:])
    with downriver.open(file) as catalog:
        catalog.forget(values=True)
        assert_none_in(stored(catalog), PLANTED)


def test_a_verdict_follows_its_column(tmp_path, old_events):
    letters = next(e["dataset"] for e in old_events[1:] if "letters" in e["dataset"]["name"])
    source = letters["facets"]["downriver_inferred_flow"]["source"]
    ends = (Name(end["namespace"], end["name"]) for end in (source, letters))
    edge = edge_id_of(*ends, "Lovelace", "last_name")
    file = old_store(tmp_path, old_events, ("INSERT INTO verdicts VALUES (?, 'rejected')", [edge]))
    with downriver.open(file) as catalog:
        columns = [column for flow in catalog.inferred().flows for column in flow.columns]
    rejected = [(c.source_column, c.target_column) for c in columns if c.verdict == "rejected"]
    assert rejected == [("column1", "last_name")]


def test_what_waits_for_a_catalog_is_worded_again(tmp_path, old_events):
    waiting = """INSERT INTO outbox
        (id, receiver, subject, body, status, created, attempts, due, held_until)
        VALUES ('m', 'catalog:hub', 's', '{"column": "Lovelace"}', 'waiting', 0, 0, 0, 0)"""
    standing = """INSERT INTO publications (catalog, key, digest, message_id, withdrawal)
        VALUES ('hub', 'k', 'as sent', 'm', '{}')"""
    file = old_store(tmp_path, old_events, [waiting], [standing])
    downriver.open(file).close()
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("SELECT * FROM outbox WHERE id = 'm'").fetchall() == []
        assert db.execute("SELECT digest FROM publications WHERE key = 'k'").fetchall() == [("",)]
