"""Writes this release's fixture: a store with something in every table, and its answers.

    python -m tests.releases.making

A fixture that has been released is never made again.
"""

import json
import lzma
import os
from contextlib import chdir, closing
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import downriver
from downriver.api.access import begin_session
from downriver.api.changes import keep_predictions
from downriver.sources.intake import prepare
from downriver.store import log
from downriver.store.formats import durable_tables
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store
from tests.alerts.receivers import endpoint
from tests.anomalies.nights import nights
from tests.catalogs import fakes
from tests.inferred.found import finding, flow
from tests.releases.answers import CHANGE, answers
from tests.support.events import day, event, nightly
from tests.support.warehouse import build_warehouse, past_changes

SQL = "insert into b (y) select sum(x) from a where n > 100"
QUERY_LOG = (
    "2026-01-02 03:00:00.000 UTC [7] etl@shop LOG:  duration: 2.5 ms  "
    "statement: insert into totals (amount) select sum(amount) from sales\n"
)


def fill_the_log(catalog):
    build_warehouse(catalog)
    failed = {"sql": SQL, "error": "disk full"}
    catalog.ingest(nights(*[{"sql": SQL}] * 14, failed, {"sql": SQL + " or true"}))
    catalog.ingest(nights(*[{}] * 3, {"error": "no route"}, job="feed", reads=[], writes=["a"]))
    catalog.ingest(nightly("archive", ["old"], ["older"], range(-260, 0)))
    catalog.ingest(finding(flow("b", "b_copy"), flow("b", "unrelated")))
    program = {"modules": ["# etl.py\nrun(...)"], "statements": [{"query": SQL}]}
    catalog.ingest(event("etl", ["a"], ["c"], downriver_program=program))
    Path("view.sql").write_text("create view v as select y from b")
    Path("postgresql.log").write_text(QUERY_LOG)
    catalog.ingest("view.sql", "postgresql.log", namespace="db")
    catalog.forget(secret=str(Path.cwd()))


def decide(catalog):
    for incident in catalog.incidents(status="open"):
        is_change = incident.anomalies[0].kind == "logic_change"
        decision = catalog.accept if is_change else catalog.acknowledge
        decision(incident.id, note="seen to", by="user:etl")
    catalog.silence(job="archive", duration=timedelta(days=7), by="user:etl")
    catalog.confirm_flow("b", "b_copy", by="user:etl")
    catalog.reject_flow("b", "unrelated", by="user:etl")
    catalog.accept_release("view.sql", by="user:etl")
    catalog.create_token("former", scope="admin", by="user:etl")
    catalog.revoke_token("former", by="user:etl")


def learn(catalog):
    Path("past.jsonl").write_text("\n".join(map(json.dumps, past_changes())))
    assert catalog.train("past.jsonl", gnn=False).adopted
    keep_predictions(catalog, [catalog.impact(CHANGE)])


def tell_others(file):
    with endpoint() as hook, fakes.running(fakes.Receiver()) as other:
        sends = other.settings | {"send": ["events", "lineage"]}
        os.environ.update(
            DOWNRIVER_RECEIVERS=json.dumps({"pager": hook.settings}),
            DOWNRIVER_CATALOGS=json.dumps({"other": sends}),
            DOWNRIVER_ALERT_AGE_HOURS="1000000",
        )
        with downriver.open(file) as catalog:
            catalog.send_alerts()
            catalog.publish()
    for name in ("RECEIVERS", "CATALOGS", "ALERT_AGE_HOURS"):
        del os.environ[f"DOWNRIVER_{name}"]


def make(file):
    with downriver.open(file) as catalog, closing(Store(file)) as store:
        fill_the_log(catalog)
        with store.writing() as connection:
            log.append(connection, [prepare(event("sent", ["c"], ["d"]), Scrubber())], "serve")
        tell_others(file)
        decide(catalog)
        begin_session(store, catalog.create_token("reader", scope="read", by="user:etl").token)
        catalog.incidents(overdue=True)
        learn(catalog)
        catalog.prune(before=day(10))
        catalog.rebuild()
        with store.reading() as connection:
            tables = durable_tables(connection).items()
            empty = [name for name, table in tables if not connection.execute(table.select()).all()]
        assert not empty, f"nothing is in {empty}"
        return answers(catalog)


if __name__ == "__main__":
    fixture = Path(__file__).with_name(version("downriver") + ".db.xz")
    assert not fixture.exists(), f"{fixture} is there already"
    with TemporaryDirectory() as folder, chdir(folder):
        given = make(Path("store.db"))
        fixture.write_bytes(lzma.compress(Path("store.db").read_bytes()))
    fixture.with_suffix("").with_suffix(".json").write_text(json.dumps(given, indent=1) + "\n")
