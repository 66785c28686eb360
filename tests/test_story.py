"""Every part feeding the next, through the command alone: watch, infer, alert, learn."""

import csv
import random
import sqlite3
import sys
from contextlib import closing

from downriver.impact.outcome_labels import mine_changes
from downriver.store.store import Store
from tests.alerts.receivers import SECRET, endpoint

RUNS_TO_LEARN = 7
JOB = """
import sqlite3, sys
from pathlib import Path

try:
    sqlite3.connect("shop.db").executescript(Path(sys.argv[1]).read_text())
except sqlite3.Error as error:
    sys.exit(str(error))
"""
BILLING = """
DROP TABLE IF EXISTS invoices;
CREATE TABLE invoices AS
SELECT order_id, customer, round(price * quantity, 2) AS {total} FROM orders;
"""
REPORTING = """
DROP TABLE IF EXISTS revenue;
CREATE TABLE revenue AS SELECT customer, sum(total) AS revenue FROM invoices GROUP BY customer;
"""


def make_shop(folder):
    draw = random.Random(0)
    orders = [
        (5_000 + 7 * n, f"customer {draw.randrange(40)}", draw.randrange(100, 9_999) / 100, n % 9)
        for n in range(600)
    ]
    with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE orders (order_id INT, customer TEXT, price REAL, quantity INT)")
        shop.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
    (folder / "job.py").write_text(JOB)
    (folder / "billing.sql").write_text(BILLING.format(total="total"))
    (folder / "reporting.sql").write_text(REPORTING)


def copy_invoices_unseen(folder):
    (folder / "sales").mkdir()
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        rows = shop.execute("SELECT order_id, customer, total FROM invoices WHERE total > 20")
        with (folder / "sales/deals.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("ref", "buyer", "worth"), *rows])


def test_a_change_of_logic_is_traced_announced_and_learned_from(command, tmp_path, monkeypatch):
    def watch(job, status=0):
        line = ("watch", "--job", job, "--", sys.executable, "job.py", f"{job}.sql")
        command.run(*line, status=status)

    make_shop(tmp_path)
    for _ in range(RUNS_TO_LEARN):
        watch("billing")
    watch("reporting")

    copy_invoices_unseen(tmp_path)
    command.run("infer", "shop=shop.db", "sales=sales")
    unexplained = [flow for flow in command.json("inferred")["flows"] if flow["unexplained"]]
    assert [(flow["from"], flow["to"]) for flow in unexplained] == [
        ("shop.invoices", "sales.deals")
    ]

    with endpoint() as hook:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DOWNRIVER_WEBHOOK_URL", hook.url)
        monkeypatch.setenv("DOWNRIVER_WEBHOOK_SECRET", SECRET)
        (tmp_path / "billing.sql").write_text(BILLING.format(total="amount"))
        watch("billing")
        watch("reporting", status=1)
        command.run("alerts", "send")
    # On a busy machine, an attempt may time out and be repeated under the same id.
    assert len({headers["webhook-id"] for headers, _ in hook.requests}) == 1
    alert = hook.payloads[0]["incident"]
    assert alert["cause"]["job"]["name"] == "billing"
    assert str(tmp_path / "sales/deals.csv") in alert["at_risk"]

    (incident,) = command.json("incidents", "--status", "open")["incidents"]
    found = {(one["job"]["name"], one["kind"]): one for one in incident["anomalies"]}
    assert ("reporting", "failure") in found
    assert "AS amount" in found["billing", "logic_change"]["diff"]

    assert command.json("train")["changes"] == {"mined": 1}
    with closing(Store(command.store)) as store, store.reading() as connection:
        (mined,) = mine_changes(connection)
    assert (mined.change.kind, mined.change.column) == ("rename", "total")
    assert mined.outcomes == {"main.revenue": "fails"}
