"""What befalls a running server."""

import random
import resource
import time
from contextlib import suppress
from itertools import count
from threading import Thread

import httpx
import psutil
import pytest

import downriver
from tests.alerts.receivers import eventually
from tests.store.servers import assert_each_counts_once, serving, side_by_side, workload
from tests.support.postgres import running_postgres

KILLS = 3


def send_until_killed(server, events, answers, then_seconds):
    """Gives the events that were acknowledged. A reader keeps the projection at work."""
    answered = count(1)

    def send(event):
        status = server.send(event)
        if next(answered) == answers:
            time.sleep(then_seconds)
            server.process.kill()
        return status

    def read():
        with suppress(httpx.TransportError):
            while True:
                server.status()

    reader = Thread(target=read)
    reader.start()
    statuses = side_by_side(send, events)
    reader.join()
    assert set(statuses) <= {200, None}
    return [event for event, status in zip(events, statuses, strict=True) if status == 200]


def test_a_killed_server_loses_nothing_acknowledged_and_counts_nothing_twice(location):
    chance, events, acknowledged = random.Random(9), workload(150), []
    for _ in range(KILLS):
        # Repeats are among them, as from a sender that never saw its answer.
        shuffled = chance.sample(events, len(events))
        with serving(location) as (server,):
            moment = chance.randrange(20, 100), chance.uniform(0, 0.02)
            acknowledged += send_until_killed(server, shuffled, *moment)
        with downriver.open(location) as catalog:
            logged = list(catalog.export())
        assert [event for event in acknowledged if event not in logged] == []
    with downriver.open(location) as catalog:
        catalog.ingest([event for event in events if event not in acknowledged], label="serve")
        # An event that was alone in the projection at two kills is taken for their cause.
        if len(catalog.status().skipped_events) == 1:
            catalog.rebuild()
    assert_each_counts_once(location, events)


def assert_recovers(server, location, events):
    eventually(lambda: server.send(events[0]) == 200)
    assert set(side_by_side(server.send, events)) == {200}
    assert server.status().json()["events"] == len(events)
    assert_each_counts_once(location, events)


def test_a_full_disk_under_sqlite(tmp_path):
    """The system refuses to let the server's files grow."""
    location, events = tmp_path / "store.db", workload(30)
    with serving(location) as (server,):
        assert server.send(events[0]) == 200
        room = (tmp_path / "store.db-wal").stat().st_size + 100_000
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        eventually(psutil.Process(server.process.pid).children)
        family = [server.process, *psutil.Process(server.process.pid).children()]
        for member in family:
            resource.prlimit(member.pid, resource.RLIMIT_FSIZE, (room, usual[1]))
        statuses = [server.send(event) for event in events]
        assert (set(statuses), statuses[-1]) == ({200, 503}, 503)

        for member in family:
            resource.prlimit(member.pid, resource.RLIMIT_FSIZE, usual)
        assert server.status().json()["events"] == statuses.count(200)
        assert_recovers(server, location, events)


@pytest.fixture(scope="module")
def own_postgres():
    with running_postgres() as postgres:
        yield postgres


def test_a_full_disk_under_postgresql(own_postgres):
    """The log's file is /dev/full, where every write finds no space left."""
    database, events = own_postgres.new_database(), workload(10)
    location = own_postgres.url(database)
    with serving(location) as (server,):
        assert server.status().status_code == 200
        ((path,),) = own_postgres.execute("SELECT pg_relation_filepath('events')", database)
        file, aside = own_postgres.data / path, own_postgres.folder / "aside"
        file.rename(aside)
        file.symlink_to("/dev/full")
        own_postgres.end_connections(database)
        refused = server.client.post("/api/v1/lineage", json=events[0])
        assert (refused.status_code, "No space left" in refused.text) == (503, True)

        aside.rename(file)
        own_postgres.end_connections(database)
        assert_recovers(server, location, events)


def test_postgresql_turning_read_only_and_restarting(own_postgres):
    database, events = own_postgres.new_database(), workload(10)
    location = own_postgres.url(database)
    with serving(location) as (server,):
        assert server.send(events[0]) == 200
        own_postgres.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
        own_postgres.end_connections(database)
        assert server.send(events[1]) == 503
        own_postgres.execute(f"ALTER DATABASE {database} RESET ALL")

        own_postgres.stop()
        try:
            assert (server.send(events[1]), server.status().status_code) == (503, 503)
        finally:
            own_postgres.start()
        assert_recovers(server, location, events)
