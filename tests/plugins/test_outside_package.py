"""An outside package is installed by pip, and adds a plug-in of each kind."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.anomalies.nights import nights
from tests.support.command import PROGRAM
from tests.support.events import as_lines

SETTINGS = """
alert_age_hours = 1e6

[plugins.sources.flows]
namespace = "plant"

[plugins.connectors.acme]
folder = "vault"

[plugins.detectors.frozen_rows]
times = 3

[receivers.book]
kind = "logbook"
path = "alerts.txt"

[catalogs.ours]
kind = "inventory"
path = "inventory.txt"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    package = Path(__file__).with_name("outside")
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", folder, package], check=True)
    return folder


@pytest.fixture
def run(site):
    Path("downriver.toml").write_text(SETTINGS)

    def run(*words, status=0, is_installed=True):
        environment = os.environ | ({"PYTHONPATH": str(site)} if is_installed else {})
        line = [PROGRAM, *words, "--json"]
        done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run


def test_its_source_is_ingested_and_its_publisher_is_sent_the_lineage(run):
    Path("a.flows").write_text("ore -> iron\n")
    assert run("ingest", "a.flows")["accepted"] == 1
    assert run("ingest", "a.flows")["duplicates"] == 1
    datasets = run("lineage")["datasets"]
    assert {(d["namespace"], d["name"]) for d in datasets} == {("plant", "ore"), ("plant", "iron")}
    run("publish")
    assert "ore to iron" in Path("inventory.txt").read_text()


def test_its_connector_serves_ingest_and_infer(run):
    Path("vault").mkdir()
    with closing(sqlite3.connect("vault/shop.db")) as shop, shop:
        shop.execute("CREATE TABLE orders (id int, amount int)")
        shop.executemany("INSERT INTO orders VALUES (?, ?)", [(n, n % 7) for n in range(50)])
    run("ingest", "acme://shop")
    assert [d["name"] for d in run("lineage")["datasets"]] == ["main.orders"]
    assert run("infer", "shop=acme://shop")["primary_keys"] == {"shop.orders": ["id"]}


def test_its_detector_opens_an_incident_of_which_its_notifier_is_told(run):
    Path("events.jsonl").write_text(as_lines(nights(*[{"rows": 100}] * 3)))
    run("ingest", "events.jsonl")
    (incident,) = run("incidents")["incidents"]
    assert [anomaly["kind"] for anomaly in incident["anomalies"]] == ["frozen_rows"]
    run("alerts", "send")
    assert "Had exactly 100 rows 3 times in a row." in Path("alerts.txt").read_text()


def test_a_misspelt_setting_is_named(run):
    Path("downriver.toml").write_text('[plugins.sources.flows]\nnamespce = "plant"\n')
    Path("a.flows").write_text("ore -> iron\n")
    assert "namespce" in run("ingest", "a.flows", status=2)


def test_settings_for_a_plugin_that_is_not_installed_are_refused(run):
    Path("downriver.toml").write_text('[plugins.sources.flows]\nnamespace = "plant"\n')
    Path("events.jsonl").write_text(as_lines(nights({})))
    assert "'flows'" in run("ingest", "events.jsonl", status=2, is_installed=False)
