"""Several processes on one store."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import downriver
from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.store import engines
from downriver.store.engines import postgres as engine
from downriver.store.store import Store
from tests.alerts.receivers import endpoint, eventually
from tests.alerts.runs import failed, ran
from tests.store.servers import assert_each_counts_once, serving, side_by_side, workload
from tests.support.events import event
from tests.support.graphs import edges
from tests.support.postgres import running_pgbouncer

SLOW_WRITER = """
import json, sys
from downriver.sources.intake import prepare
from downriver.store.scrubbing import Scrubber
from downriver.store import log
from downriver.store.store import Store

with Store(sys.argv[1]).writing(log_only=True) as connection:
    log.append(connection, [prepare(json.loads(sys.argv[2]), Scrubber())], "slow")
    print(flush=True)
    input()
"""


@contextmanager
def slow_writer(url):
    """A process that has numbered an event, and commits it once it is given a line."""
    line = [sys.executable, "-c", SLOW_WRITER, url, json.dumps(event("slow", ["a"], ["slow"]))]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


def test_servers_project_each_event_once_and_send_each_alert_once(location, monkeypatch):
    events = workload(100)
    with endpoint() as hook:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps({"team": hook.settings}))
        monkeypatch.setenv("DOWNRIVER_ALERT_WAIT_SECONDS", "0")
        with serving(location, 3) as servers:

            def send_to_two(number):
                first, second = servers[number % 3], servers[(number + 1) % 3]
                statuses = {first.send(events[number]), second.send(events[number])}
                return statuses if number % 20 else statuses | {first.status().status_code}

            assert set().union(*side_by_side(send_to_two, range(len(events)))) == {200}
            assert_each_counts_once(location, events)

            expected = []
            for news, sent in (("opened", failed("load")), ("recovered", ran("load", hours=1))):
                side_by_side(lambda server, sent=sent: list(map(server.send, sent)), servers)
                expected.append((news, "load"))
                eventually(lambda: expected[-1] in hook.heard)
            # As it stops, each sends whatever it still holds to be unsent.
            for server in servers:
                server.process.terminate()
            for server in servers:
                server.process.wait(120)
        assert hook.heard == expected


def test_no_event_overtakes_one_that_is_slow_to_commit(postgres):
    database = postgres.new_database()
    url = postgres.url(database)
    # Under this default, a writer that had waited would not see what it had waited for.
    postgres.execute(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory'"
    with serving(url) as (server,), ThreadPoolExecutor() as pool, slow_writer(url) as slow:
        quick = pool.submit(server.send, event("quick", ["a"], ["quick"]))
        eventually(lambda: quick.done() or postgres.execute(waiting))
        assert server.status().json()["events"] == 0
        slow.communicate(b"\n")
        assert quick.result() == 200
        assert server.status().json()["runs"] == 2


def test_a_writer_that_hangs_is_waited_for_and_then_cut_off(postgres, monkeypatch):
    url = postgres.url(postgres.new_database())
    monkeypatch.setattr(engine, "LOCK_TRY_SECONDS", 0.05)
    with downriver.open(url) as catalog, slow_writer(url) as slow:
        slow.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as impatient, pytest.raises(StoreUnavailableError, match="lock"):
            impatient.setattr(engines, "LOCK_WAIT_SECONDS", 0.2)
            impatient.setattr(engine, "SILENT_HOLDER_SECONDS", 3_600)
            catalog.ingest(event("quick", ["a"], ["quick"]))

        monkeypatch.setattr(engine, "SILENT_HOLDER_SECONDS", 0.1)
        catalog.ingest(event("quick", ["a"], ["quick"]))
        assert edges(catalog.lineage()) == {("a", "quick")}


def test_a_rebuild_does_not_disturb_a_reader(either_catalog, location, monkeypatch):
    monkeypatch.setattr(engines, "READERS_WAIT_SECONDS", 0)
    either_catalog.ingest(event("load", ["a"], ["b"]))
    with closing(Store(location)) as store, store.reading() as reader:
        assert reader.exec_driver_sql("SELECT count(*) FROM derived_jobs").scalar() == 1
        with pytest.raises(StoreUnavailableError, match=r"^done, .* another process is reading"):
            either_catalog.forget(job="load")
        assert reader.exec_driver_sql("SELECT count(*) FROM derived_edges").scalar() == 1
    assert not either_catalog.lineage().edges


def test_behind_pgbouncer_pooling_by_transaction(postgres):
    database, events = postgres.new_database(), workload(30)
    with running_pgbouncer(postgres, database) as url:

        def write(number):
            with downriver.open(url) as catalog:
                for sent in events[number::6]:
                    catalog.ingest(sent)

        side_by_side(write, range(6))
        with downriver.open(url) as catalog:
            catalog.rebuild()
            assert catalog.copy("backup.db").events == len(events)
        assert_each_counts_once(url, events)


def test_a_database_that_cannot_hold_every_name_is_refused(postgres):
    database = postgres.new_database("TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    with pytest.raises(StoreError, match="has the encoding LATIN1"):
        downriver.open(postgres.url(database))


def test_plans_are_kept_only_on_a_connection_of_our_own(postgres):
    def prepared(url):
        with closing(Store(url)) as store:
            for _ in range(5):
                with store.reading() as connection:
                    count = "SELECT count(*) FROM pg_prepared_statements"
                    found = connection.exec_driver_sql(count).scalar()
            return found

    database = postgres.new_database()
    assert prepared(postgres.url(database))
    with running_pgbouncer(postgres, database) as url:
        assert not prepared(url)


def test_only_a_projection_commits_without_waiting_for_the_disk(postgres):
    database, setting = postgres.new_database(), "SHOW synchronous_commit"
    postgres.execute(f"ALTER DATABASE {database} SET synchronous_commit = off")
    with closing(Store(postgres.url(database))) as store:
        with store.projecting() as (connection, _):
            assert connection.exec_driver_sql(setting).scalar() == "off"
        for log_only in (True, False):
            with store.writing(log_only=log_only) as connection:
                assert connection.exec_driver_sql(setting).scalar() == "local"


def test_rare_changes_are_planned_for_their_values(postgres):
    with closing(Store(postgres.url(postgres.new_database()))) as store:
        for log_only, mode in ((False, "auto"), (True, "force_generic_plan")):
            with store.writing(log_only=log_only) as connection:
                assert connection.exec_driver_sql("SHOW plan_cache_mode").scalar() == mode


def test_a_log_that_has_grown_is_sampled_without_autovacuum(postgres, monkeypatch):
    """Or its plans, made while it was empty, would go on reading all of it."""
    monkeypatch.setattr(engine, "SAMPLE_EVERY_SECONDS", 0)
    database = postgres.new_database()
    with downriver.open(postgres.url(database)) as catalog:
        postgres.execute("ALTER TABLE events SET (autovacuum_enabled = off)", database)
        catalog.ingest(event(f"load_{number}", [], []) for number in range(1_000))
    size = "SELECT reltuples FROM pg_class WHERE relname = 'events'"
    assert postgres.execute(size, database) == [(1_000,)]
