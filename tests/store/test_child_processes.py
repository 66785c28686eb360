"""Projection in a child process changes no result, and no death or interrupt does harm."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

import downriver
from downriver.api import ingest
from downriver.projection import projector
from downriver.projection.child_process import ChildProcess
from downriver.server import intake as server_intake
from downriver.sources import intake
from downriver.store import progress
from downriver.store.store import Store
from tests.sources.query_logs.logs import eventually
from tests.store.servers import JOBS, assert_each_counts_once, serving, side_by_side, workload
from tests.support.events import day, event
from tests.support.serving import client, metrics, served_here

EVENTS = workload(100)
# It has no `__main__` guard.
SCRIPT = """
import json, sys, downriver
from downriver.api import ingest
ingest.MIN_EVENTS_FOR_CHILD, ingest.CORES = 1, 2
def events():
    yield from [json.loads(sys.argv[1])] * 1001
    print(flush=True)
    input()
downriver.open("store.db").ingest(events())
"""


@pytest.fixture
def children(monkeypatch):
    """The children that are started. `ingest` starts one after 20 events."""
    started, start = [], ChildProcess.__init__

    def record(child, make):
        start(child, make)
        started.append(child)

    monkeypatch.setattr(ChildProcess, "__init__", record)
    monkeypatch.setattr(ingest, "MIN_EVENTS_FOR_CHILD", 20)
    monkeypatch.setattr(ingest, "CORES", 2)
    monkeypatch.setattr(intake, "MAX_GROUP", 20)
    yield started
    assert all(child.exit_status is not None for child in started)


def backlog(location):
    with closing(Store(location)) as store, store.reading() as connection:
        return progress.read_backlog(connection)


def halfway(location, children, then=lambda: None):
    """Yields the events. In their midst, it waits until the child has projected some."""
    yield from EVENTS[:20]
    children[0].started.result()
    yield from EVENTS[20:40]
    eventually(lambda: backlog(location).position == 40)
    then()
    yield from EVENTS[40:]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_projects_and_takes_half_of_the_detection(location, children, monkeypatch):
    examined, examine = [], projector.examine
    monkeypatch.setattr(projector, "examine", lambda *a: examined.append(a[1]) or examine(*a))
    monkeypatch.setattr(projector, "RunProjection", None)
    monkeypatch.setattr(projector, "TURN_SECONDS", 60)

    def events():
        yield from EVENTS[:20]
        children[0].started.result()
        monkeypatch.setattr(ingest._SecondCore, "project_meanwhile", lambda *_: None)
        yield from EVENTS[20:]

    with downriver.open(location) as catalog, ThreadPoolExecutor(1) as thread:
        assert not thread.submit(catalog.ingest, events()).result().notices
    assert len(examined) == (JOBS + 1) // 2
    assert_each_counts_once(location, EVENTS)


def test_a_small_ingest_starts_no_child(catalog, children):
    catalog.ingest(EVENTS[:19])
    assert not children


@pytest.mark.parametrize("program", ["missing", "false"])
def test_an_ingest_does_without_a_child_that_cannot_start(tmp_path, children, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    with downriver.open(location := tmp_path / "store.db") as catalog:
        catalog.ingest(EVENTS)
    assert_each_counts_once(location, EVENTS)


def test_an_ingest_outlives_its_child(tmp_path, children):
    with downriver.open(location := tmp_path / "store.db") as catalog:
        catalog.ingest(halfway(location, children, lambda: psutil.Process(children[0].pid).kill()))
    assert backlog(location).is_empty
    assert_each_counts_once(location, EVENTS)


def test_an_interrupt_ends_the_child_and_blames_no_event(tmp_path, children):
    def interrupt():
        raise KeyboardInterrupt

    with downriver.open(location := tmp_path / "store.db") as catalog:
        with pytest.raises(KeyboardInterrupt):
            catalog.ingest(halfway(location, children, interrupt))
        with closing(Store(location)) as store, store.reading() as connection:
            assert progress.last_attempt(connection) is None
        assert catalog.status().runs == 20


def test_a_killed_script_leaves_no_child(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    line = [sys.executable, "script.py", json.dumps(EVENTS[0])]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        try:
            assert script.stdout.readline() == b"\n"
            (child,) = psutil.Process(script.pid).children()
        finally:
            script.kill()
    eventually(lambda: is_gone(child))


def test_a_servers_worker_is_restarted_and_ends_with_it(tmp_path):
    with serving(location := tmp_path / "store.db") as (server,):
        parent = psutil.Process(server.process.pid)
        for restarts in range(2):
            assert server.send(EVENTS[restarts]) == 200
            eventually(lambda: backlog(location).is_empty)
            assert metrics(server.client)["downriver_worker_restarts_total"] == restarts
            assert server.client.get("/healthz").status_code == 200
            (worker,) = parent.children()
            (parent if restarts else worker).kill()
            eventually(lambda worker=worker: is_gone(worker))


def test_intake_waits_for_a_projection_only_when_far_ahead_of_it(location, monkeypatch):
    monkeypatch.setattr(intake, "MAX_LAG", 1)
    with (
        served_here(location) as address,
        client(address) as http,
        closing(Store(location)) as store,
        ThreadPoolExecutor(1) as pool,
    ):

        def post(number):
            return http.post("/api/v1/lineage", json=event("job", time=day(number))).status_code

        with store.projecting():
            assert (post(0), post(1)) == (200, 200)
            third = pool.submit(post, 2)
            eventually(lambda: metrics(http)["downriver_queue_requests"] == 1)
            assert (third.done(), backlog(location).last) == (False, 2)
        assert third.result() == 200


def test_a_busy_server_commits_in_a_child_and_outlives_it(location, children, monkeypatch):
    monkeypatch.setattr(server_intake, "BUSY_GROUP", 1)
    here, commit = [], intake.Committer._append
    monkeypatch.setattr(intake.Committer, "_append", lambda *a: here.append(a) or commit(*a))
    with served_here(location) as address, client(address) as http:

        def post(sent):
            return http.post("/api/v1/lineage", json=sent).status_code

        assert post(EVENTS[0]) == 200
        pid = children[0].started.result()
        assert side_by_side(post, [{}, *EVENTS[:-1]]) == [400] + [200] * (len(EVENTS) - 1)
        assert len(here) == 1
        psutil.Process(pid).kill()
        assert (post(EVENTS[-1]), len(here)) == (200, 2)
        assert metrics(http)["downriver_events_total accepted"] == len(EVENTS)
    assert_each_counts_once(location, EVENTS)
