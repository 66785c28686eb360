"""Relaying, and publishing from processes that stay up."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import downriver
from downriver.api.settings import load_settings
from downriver.delivery import publishing
from downriver.delivery.publishing import Publishing
from downriver.store import log, publications
from downriver.store.store import Store
from tests.alerts import runs
from tests.alerts.receivers import endpoint, eventually
from tests.catalogs.fakes import DataHub, Marquez, OpenMetadata, Receiver
from tests.catalogs.shop import published, totalled
from tests.support.command import Command
from tests.support.events import dataset, day, event, job_event, nightly, run


def receive(catalog, *events):
    catalog.ingest(events, label="serve")


def lag(location):
    with closing(Store(location)) as store, store.reading() as connection:
        position = publications.lowest_position(connection)
        return None if position is None else log.last_seq(connection) - position


def test_only_what_was_received_is_relayed_and_it_is_scrubbed(facing):
    fake, catalog = facing(Receiver, send=["events"])
    leaky = event("load", ["a"], ["b"], sql={"query": "INSERT INTO b VALUES ('private')"})
    catalog.ingest(event("from_a_file"))
    receive(catalog, leaky, {**event("our_own"), "producer": "urn:downriver:publish"})
    assert len(catalog.publish(dry_run=True)[0].requests) == 1
    assert (published(catalog).sent, published(catalog).sent) == (1, 0)
    assert fake.events == [e for e in catalog.export() if e["job"]["name"] == "load"]
    assert "private" not in str(fake.events)


def test_a_backlog_stays_in_the_log_and_leaves_in_order(facing, location, monkeypatch):
    monkeypatch.setattr(publishing, "MAX_AT_ONCE", 4)
    fake, catalog = facing(Receiver, at=location, send=["events"])
    jobs = [f"job{number}" for number in range(10)]
    receive(catalog, *map(event, jobs))
    fake.is_down = True
    assert (published(catalog).waiting, lag(location)) == (4, 6)
    fake.is_down = False
    assert (published(catalog).sent, fake.jobs, lag(location)) == (10, jobs, 0)
    catalog.reset_publishing("theirs")
    assert lag(location) is None


def test_retention_keeps_what_is_yet_to_be_relayed(facing):
    _, catalog = facing(Receiver, send=["events"])
    published(catalog)
    history = nightly("load", ["a"], ["b"], range(-900, -400))
    receive(catalog, *history)
    catalog.prune(day(-401))
    assert catalog.status().events == len(history)
    catalog.reset_publishing("theirs")
    catalog.prune(day(-401))
    assert catalog.status().events < len(history)


def test_a_forgotten_jobs_events_are_not_relayed_afterwards(facing):
    fake, catalog = facing(Receiver, send=["events"])
    receive(catalog, event("secret_project"), event("load"))
    fake.is_down = True
    published(catalog)
    catalog.forget(job="secret_project")
    fake.is_down = False
    published(catalog)
    assert fake.jobs == ["load"]


@pytest.mark.both_engines
@pytest.mark.parametrize(("source", "relayed"), [("serve", []), ("a file", ["load"])])
def test_nor_are_those_of_a_forgotten_source(facing, source, relayed):
    fake, catalog = facing(Receiver, send=["events"])
    receive(catalog, event("load"))
    catalog.ingest(event("other"), label="a file")
    fake.is_down = True
    published(catalog)
    catalog.forget(ingest=source)
    fake.is_down = False
    published(catalog)
    assert fake.jobs == relayed


def test_datahub_is_relayed_what_it_would_crash_on_or_drop(facing):
    datahub, catalog = facing(DataHub, send=["events"])
    stray = event("load", [dataset("my table", "postgres://h")], run_id="night-1")
    del stray["eventType"]
    receive(catalog, stray, job_event("declared"))
    outcome = published(catalog)
    assert (outcome.sent, outcome.left_out) == (1, {"Job and Dataset events": 1})
    assert datahub.datasets == {"urn:li:dataset:(urn:li:dataPlatform:postgres,my table,PROD)"}


def test_openmetadata_is_relayed_only_what_makes_edges(facing):
    openmetadata, catalog = facing(OpenMetadata, send=["events"])
    openmetadata.tables = {"service.a", "service.b"}
    receive(catalog, *run("load", ["a"], ["b"]), event("partly", ["a", "unknown"], ["b"]))
    outcome = published(catalog)
    assert (outcome.sent, sum(outcome.left_out.values())) == (1, 1)
    assert outcome.refused[0].reason.startswith("it made 1 of 2 edges")


def test_a_server_sends_changes_and_tries_refusals_again(facing, store_at):
    fake, catalog = facing(Receiver)
    now = datetime.now(UTC)

    def until(check):
        def turn():
            nonlocal now
            now += timedelta(seconds=10)
            publishing.advance()
            return check()

        eventually(turn)

    with closing(Store(store_at)) as store:
        settings = load_settings().all_catalogs()["theirs"]
        with closing(Publishing(store, "theirs", settings, "", lambda: now)) as publishing:
            fake.answers.append((400, {}))
            catalog.ingest(totalled())
            until(lambda: "total" in fake.jobs)
            catalog.ingest(run("copy", ["a"], ["b"]))
            until(lambda: "copy" in fake.jobs)


def test_of_two_servers_one_sends_each_thing(start, configure, location):
    configure(marquez := start(Marquez), send=["events", "lineage"])
    command = Command(location)
    with downriver.open(location) as catalog:
        catalog.ingest(totalled())
    jobs = [f"job{number}" for number in range(20)]
    with ExitStack() as stack:
        urls = [stack.enter_context(command.serving()) for _ in range(2)]
        for number, job in enumerate(jobs):
            url = f"{urls[number % 2]}/api/v1/lineage"
            httpx.post(url, json=event(job), timeout=120).raise_for_status()
        eventually(lambda: {*jobs, "total"} <= {*marquez.jobs})
    assert sorted(marquez.jobs) == sorted([*jobs, "total"])


def test_a_catalog_that_hangs_delays_neither_intake_nor_alerts(
    start, configure, command, monkeypatch
):
    configure(fake := start(Receiver), send=["events", "lineage", "incidents"])
    fake.is_awake.clear()
    with endpoint() as hook:
        monkeypatch.setenv("DOWNRIVER_WEBHOOK_URL", hook.url)
        monkeypatch.setenv("DOWNRIVER_WEBHOOK_SECRET", hook.settings["secret"])
        monkeypatch.setenv("DOWNRIVER_ALERT_WAIT_SECONDS", "0")
        with command.serving() as url:
            batch = f"{url}/api/v1/lineage/batch"
            httpx.post(batch, json=runs.usual(), timeout=120).raise_for_status()
            eventually(lambda: fake.requests)
            httpx.post(batch, json=runs.failed("load"), timeout=120).raise_for_status()
            eventually(lambda: hook.heard == [("opened", "load")])
            fake.is_awake.set()
            eventually(lambda: "FAIL" in [sent.get("eventType") for sent in fake.events])


@pytest.mark.parametrize("key", ["", "a key"])
def test_an_event_that_comes_back_goes_no_further(facing, monkeypatch, key):
    monkeypatch.setenv("DOWNRIVER_LITERAL_KEY", key)
    fake, catalog = facing(Receiver, send=["events"])
    receive(catalog, *totalled())
    assert published(catalog).sent == 2
    receive(catalog, *fake.events)
    assert published(catalog).sent == 0
