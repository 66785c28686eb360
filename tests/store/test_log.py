import json
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import downriver
from downriver.projection import runs
from tests.support.events import as_lines, dataset, day, event, nightly
from tests.support.graphs import edges


def test_a_repeat_is_known_however_it_is_laid_out(either_catalog, tmp_path):
    sent = event("load", ["a"], ["b"])
    (tmp_path / "again.json").write_text(json.dumps(sent, indent=3, sort_keys=True))
    report = either_catalog.ingest(sent, sent, "again.json")
    assert (report.accepted, report.duplicates) == (1, 2)


def test_export_returns_unknown_facets_and_fields(either_catalog):
    mine = {"_producer": "x", "nested": {"list": [1, 2.5, None, True, 10**30], "text": "é\n"}}
    sent = event("load", [dataset("a", mine=mine)], facets={"mine": mine}, mine=mine)
    sent["extension"] = {"kept": True}
    either_catalog.ingest(sent)
    assert list(either_catalog.export()) == [sent]


def test_an_event_that_trips_the_projection_blocks_nothing(location, monkeypatch):
    def observe(run, sql, real=runs.read_behaviour):
        if run.job.name == "cursed":
            raise ZeroDivisionError("a fault of ours")
        return real(run, sql)

    sent = [event(job, [job], ["t"]) for job in ("one", "cursed", "two", "three")]
    with downriver.open(location) as catalog:
        with monkeypatch.context() as patch:
            patch.setattr(runs, "read_behaviour", observe)
            catalog.ingest(sent)
        assert edges(catalog.lineage()) == {("one", "t"), ("two", "t"), ("three", "t")}
        (skipped,) = catalog.status().skipped_events
        assert (skipped.where, skipped.reason) == ("event 2", "ZeroDivisionError: a fault of ours")

        catalog.rebuild()
        assert (len(catalog.lineage().edges), catalog.status().skipped_events) == (4, ())


def test_writers_that_open_a_new_store_at_once(vacancy):
    def write(number):
        with downriver.open(vacancy) as catalog:
            return catalog.ingest(
                nightly(f"job{number}", ["a"], [f"t{number}"], range(20))
            ).accepted

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(4))) == [40] * 4
    with downriver.open(vacancy) as catalog:
        assert [catalog.profile(f"job{number}").runs for number in range(4)] == [20] * 4


@pytest.mark.parametrize(
    "has_begun", ["SELECT max(seq) FROM events", "SELECT seq FROM derived_cursor"]
)
@pytest.mark.sqlite
def test_an_ingest_that_is_killed_can_be_run_again(command, tmp_path, has_begun):
    sent = [event(f"job{n % 50}", ["a"], [f"t{n % 50}"], day(0, n)) for n in range(8_000)]
    (tmp_path / "events.jsonl").write_text(as_lines(sent))
    downriver.open(command.store).close()
    with (
        closing(sqlite3.connect(command.store)) as watcher,
        subprocess.Popen(command.line("ingest", "events.jsonl")) as ingest,
    ):
        while ingest.poll() is None and not watcher.execute(has_begun).fetchone()[0]:
            time.sleep(0.005)
        ingest.kill()
    assert ingest.returncode < 0

    report = command.json("ingest", "events.jsonl")
    assert report["duplicates"] > 0
    assert report["accepted"] + report["duplicates"] == command.json("status")["runs"] == len(sent)
    assert command.json("profile", "job7")["runs"] == 160
