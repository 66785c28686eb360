import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

import downriver
from downriver.api.worker import Worker
from downriver.server import intake
from downriver.store import outbox, publications
from downriver.store.store import Store
from tests.alerts.receivers import eventually
from tests.support.events import day, event
from tests.support.postgres import running_postgres
from tests.support.serving import client, metrics, served_here

ONE = "/api/v1/lineage"


@contextmanager
def held(location):
    """Nobody else can write meanwhile."""
    with closing(Store(location)) as store, store.writing():
        yield


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_metrics(location, either_catalog, monkeypatch):
    monkeypatch.setattr(Worker, "_work", lambda _: None)
    with closing(Store(location)) as store, store.writing() as connection:
        outbox.enqueue(connection, "slack", "late", "{}", datetime.now(UTC) - timedelta(hours=1))
        publications.write_position(connection, "marquez", 1)
    with served_here(location) as address, client(address) as http:
        for number in (0, 1, 2, 2):
            http.post(ONE, json=event("job", time=day(number)))
        http.post(ONE, json={})
        http.put("/made/up")
        before = metrics(http)
        http.get("/api/v1/jobs/job/profile")
        after = metrics(http)

    expected = {
        "downriver_events_total accepted": 3,
        "downriver_events_total duplicate": 1,
        "downriver_projection_lag_events": 3,
        "downriver_relay_lag_events": 2,
        "downriver_outbox_messages waiting": 1,
        "downriver_outbox_messages failed": 0,
        "downriver_queue_requests": 0,
        "downriver_queue_bytes": 0,
        "downriver_store_up": 1,
        f"downriver_request_seconds_count POST {ONE} 200": 4,
        f"downriver_request_seconds_count POST {ONE} 400": 1,
        "downriver_request_seconds_count PUT other 404": 1,
    }
    assert {name: before.get(name) for name in expected} == expected
    assert before["downriver_outbox_oldest_seconds"] >= 3_600
    assert after["downriver_projection_lag_events"] == 0
    assert after["downriver_request_seconds_count GET /api/v1/jobs/{job_id}/profile 200"] == 1


@pytest.mark.parametrize("bound", [("MAX_REQUESTS", 3), ("MAX_BYTES", 35_000)], ids=str)
def test_a_full_queue_answers_503_and_recovers(location, either_catalog, monkeypatch, bound):
    monkeypatch.setattr(intake, *bound)
    with served_here(location) as address, client(address) as http, ThreadPoolExecutor(3) as pool:

        def post(number):
            return http.post(ONE, content=json.dumps(event("job", time=day(number))).ljust(10_000))

        with held(location):
            waiting = pool.map(post, range(3))
            eventually(lambda: metrics(http)["downriver_queue_requests"] == 3)
            refused = post(3)
            assert metrics(http)["downriver_queue_bytes"] == 30_000
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert [answer.status_code for answer in (*waiting, post(4))] == [200] * 4
    assert either_catalog.profile("job").runs == 4


def test_a_server_that_a_newer_release_has_overtaken_is_not_ready(location):
    with served_here(location) as address, client(address) as http:
        assert http.get("/healthz").status_code == 200
        with closing(Store(location)) as store, store.writing() as connection:
            connection.exec_driver_sql("UPDATE downriver_format SET version_num = '999'")
        assert (http.get("/healthz").status_code, http.get("/livez").status_code) == (503, 200)


def test_while_the_store_is_away_it_is_alive_but_not_ready():
    with running_postgres() as postgres:
        location = postgres.url()
        with downriver.open(location) as catalog:
            token = catalog.create_token("prometheus", scope="read").token
        with served_here(location) as address, client(address, token) as http:
            assert http.get("/healthz").status_code == 200
            postgres.stop()
            try:
                unready = http.get("/healthz")
                assert (unready.status_code, str(postgres.port) in unready.text) == (503, False)
                assert http.get("/livez").status_code == 200
                assert metrics(http)["downriver_store_up"] == 0
                # It may be a new one, and a client would not try again after a 401.
                assert http.post(ONE, headers={"authorization": "Bearer drv_0"}).status_code == 503
            finally:
                postgres.start()
            eventually(lambda: http.get("/healthz").status_code == 200)


def test_sigterm_answers_what_has_begun_and_the_log_is_json(command, catalog, monkeypatch):
    token = catalog.create_token("airflow", scope="admin").token
    monkeypatch.setenv("DOWNRIVER_LOG_FORMAT", "json")
    line = command.line("serve", "--port", 0)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stderr.readline())["address"]
            with client(address, token) as http, ThreadPoolExecutor(1) as pool:
                http.post(f"{ONE}?key=hunter2", content="{")
                http.head("/healthz")
                with held(command.store):
                    begun = pool.submit(http.post, ONE, json=event("last"))
                    eventually(lambda: metrics(http)["downriver_queue_requests"] == 1)
                    server.terminate()
                    eventually(lambda: is_refused(int(address.rpartition(":")[2])))
                assert begun.result().status_code == 200
            said = server.communicate(timeout=120)[1]
        finally:
            server.kill()

    assert server.returncode == 0
    assert catalog.profile("last").runs == 1
    refusal, stopped = map(json.loads, said.splitlines())
    assert (refusal["path"], refusal["status"], refusal["token"]) == (ONE, 400, "airflow")
    assert "not valid JSON" in refusal["reason"]
    assert (stopped["level"], stopped["message"]) == ("info", "stopped")
    assert token not in said and "hunter2" not in said
