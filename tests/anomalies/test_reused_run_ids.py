"""A job that gives every run the same id."""

import random
from contextlib import closing

import pytest
from sqlalchemy import select

import downriver
from downriver.projection import run_events
from downriver.store.graph_tables import signatures as signatures_table
from downriver.store.runs import heartbeats as heartbeats_table
from downriver.store.runs import runs as runs_table
from downriver.store.runs import superseded as superseded_table
from downriver.store.store import Store
from tests.anomalies.nights import QUIET, nights
from tests.store.test_retention import HORIZON, assert_pruning_keeps_the_picture, load
from tests.support.events import dataset, day, event

MINUTE, HOUR, DAY = 60, 3_600, 86_400
STREAMING = {"jobType": {"processingType": "STREAMING"}}


def reusing(events, run_id="nightly"):
    return [{**one, "run": {**one["run"], "runId": run_id}} for one in events]


def troubles(catalog):
    return [(i.status, [(a.kind, a.time) for a in i.anomalies]) for i in catalog.incidents()]


@pytest.mark.parametrize("order", [list, reversed, lambda e: random.Random(1).sample(e, len(e))])
def test_each_night_is_examined_as_if_it_had_its_own_id(either_catalog, tmp_path, order):
    events = list(nights(*[{}] * QUIET, {"error": "down"}, {}, {"rows": 0}, rows=1_000))
    for one in order(reusing(events)):
        either_catalog.ingest(one)

    with downriver.open(tmp_path / "apart.db") as apart:
        apart.ingest(events)
        assert either_catalog.profile("load") == apart.profile("load")
        assert either_catalog.lineage() == apart.lineage()
        assert troubles(either_catalog) == troubles(apart)
    assert [status for status, _ in troubles(either_catalog)] == ["open", "resolved"]


@pytest.mark.parametrize(
    ("told", "states"),
    [
        ({0: "START", 9: "FAIL", 5 * MINUTE: "START", 6 * MINUTE: "COMPLETE"}, ["completed"]),
        (
            {0: "START", 3 * HOUR: "FAIL", 3 * HOUR + 9: "START", 6 * HOUR: "COMPLETE"},
            ["completed"],
        ),
        ({0: "START", 9: "FAIL", HOUR: "START", HOUR + 9: "COMPLETE"}, ["failed", "completed"]),
        ({0: "START", 9: "COMPLETE", MINUTE: "START", 69: "FAIL"}, ["completed", "failed"]),
        ({0: "START", DAY: "START", DAY + 9: "COMPLETE"}, ["running", "completed"]),
        (
            {0: "FAIL", 5 * MINUTE: "COMPLETE", 10 * MINUTE: "FAIL"},
            ["failed", "completed", "failed"],
        ),
        ({0: "RUNNING", 9: "COMPLETE", DAY: "RUNNING"}, ["completed", "running"]),
        ({0: "COMPLETE", 5: "START", DAY: "FAIL", DAY + 5: "START"}, ["completed", "failed"]),
        ({0: "START", 9: "COMPLETE", 2 * MINUTE: "COMPLETE", DAY: "OTHER"}, ["completed"]),
        ({0: "START", 2 * DAY: "COMPLETE"}, ["completed"]),
    ],
)
def test_where_one_run_ends_and_the_next_begins(catalog, told, states):
    catalog.ingest(event("j", time=day(0, at), kind=kind, run_id="r") for at, kind in told.items())
    assert [run.state for run in reversed(catalog.job("j").recent_runs)] == states


def test_hours_of_frequent_failures_are_not_one_retry(catalog):
    for number in range(40):
        kinds = ["START", "FAIL" if number < 39 else "COMPLETE"]
        catalog.ingest(
            event("j", time=day(0, number * 5 * MINUTE + n), kind=kind, run_id="r")
            for n, kind in enumerate(kinds)
        )
    assert catalog.profile("j").failures == 3


def test_a_restarted_stream_stays_one_run(catalog):
    told = {0: "START", HOUR: "FAIL", DAY: "START", DAY + 9: "RUNNING"}
    for at, kind in reversed(told.items()):
        facets = {} if at else STREAMING
        catalog.ingest(event("j", time=day(0, at), kind=kind, run_id="r", **facets))
    assert [run.state for run in catalog.job("j").recent_runs] == ["running"]


@pytest.mark.parametrize("seed", range(8))
def test_any_order_gives_what_a_rebuild_does(catalog, store_at, seed):
    def stored():
        tables = (runs_table, heartbeats_table, superseded_table, signatures_table)
        with closing(Store(store_at)) as store, store.reading() as connection:
            return [set(connection.execute(select(table))) for table in tables], troubles(catalog)

    chance, at, events = random.Random(seed), 0, []
    for number in range(36):
        at += chance.choice([0, 5, 40, 4 * MINUTE, 8 * MINUTE, 40 * MINUTE, DAY])
        kind = chance.choice(["START", "START", "COMPLETE", "FAIL", "OTHER", *["RUNNING"] * 5])
        written = dataset(chance.choice("bbbbc"), outputStatistics={"rowCount": number})
        facets = STREAMING if seed % 4 == 0 and number == 25 else {}
        events.append(event("j", ["a"], [written], day(0, at), kind=kind, run_id="r", **facets))
    chance.shuffle(events)
    while events:
        size = chance.randint(1, 3)
        catalog.ingest(events[:size])
        del events[:size]

    expected = stored()
    catalog.rebuild()
    assert stored() == expected


def test_a_new_night_reads_only_its_neighbour(catalog, monkeypatch):
    catalog.ingest(reusing(load(-200, -100) + load(-99)))
    read, reader = [], run_events.read_logged_event
    monkeypatch.setattr(run_events, "read_logged_event", lambda e: read.append(e) or reader(e))

    catalog.ingest(reusing(load(0, 1) + load(-100, -99)))
    assert catalog.profile("load").runs == 201
    assert len(read) <= 6


def test_old_nights_are_pruned_and_forgotten(catalog):
    catalog.ingest(reusing(load(-230), "id-sesame"))
    assert assert_pruning_keeps_the_picture(catalog, HORIZON)
    catalog.forget(secret="sesame")
    assert catalog.profile("load").runs == 230
    assert catalog.forget(job="load").removed == 460
