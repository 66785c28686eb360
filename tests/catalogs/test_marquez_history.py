"""Pulling the events that Marquez already holds."""

import json
from datetime import UTC, datetime, timedelta
from threading import Event, Thread

import pytest

from downriver.model.errors import InputError
from downriver.sources import marquez as source
from tests.alerts.receivers import eventually
from tests.catalogs.fakes import Marquez
from tests.catalogs.shop import published, totalled
from tests.support.events import day, event, job_event
from tests.support.postgres import free_port


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(source, "PAGE", 4)


def nights(*numbers):
    return [event(f"night{number}", ["a"], ["b"], day(number)) for number in numbers]


def ago(job, days):
    return event(job, time=datetime.now(UTC) - timedelta(days=days))


def names(catalog):
    return sorted(logged["job"]["name"] for logged in catalog.export())


def test_every_run_event_comes_once_and_as_it_was_sent(facing):
    marquez, catalog = facing(Marquez)
    at_one_moment = [event(f"tied{number}", time=day(3)) for number in range(11)]
    runs = nights(*range(9), 9_000) + at_one_moment
    marquez.events += [*runs, job_event("declared")]
    report = catalog.ingest(marquez.url)
    assert (report.accepted, report.duplicates, report.rejected) == (21, 0, ())
    assert sorted(catalog.export(), key=lambda e: e["job"]["name"]) == sorted(
        runs, key=lambda e: e["job"]["name"]
    )
    assert "1 of its 22 events are Job or Dataset events" in str(report.notices)


def test_a_second_pull_reads_only_the_last_day_again(facing):
    marquez, catalog = facing(Marquez)
    marquez.events += [ago(f"night{days}", days + 0.1) for days in range(0, 20, 2)]
    catalog.ingest(marquez.url)
    marquez.events += [ago("late", 0.5), ago("new", 0)]
    report = catalog.ingest(f"{marquez.url}/api/v1/lineage")
    assert (report.accepted, report.duplicates) == (2, 1)


@pytest.mark.parametrize(("days_late", "read_again"), [(5, 2), (100, 3)])
def test_an_event_that_reaches_marquez_late_is_found(facing, days_late, read_again):
    marquez, catalog = facing(Marquez)
    marquez.events += [ago("old", 200), ago("recent", 10), ago("today", 0)]
    catalog.ingest(marquez.url)
    marquez.events.append(ago("late", days_late))
    report = catalog.ingest(marquez.url)
    assert (report.accepted, report.duplicates) == (1, read_again)
    assert catalog.ingest(marquez.url).duplicates == 1


def test_a_pull_that_breaks_off_keeps_what_it_got_and_goes_on(facing):
    marquez, catalog = facing(Marquez)
    marquez.events += nights(*range(-400, -390))
    marquez.answers += [(200, {"events": marquez.events[:4], "totalCount": 10})] * 3 + [(500, {})]
    report = catalog.ingest(marquez.url)
    assert report.accepted == 4
    assert "it answered 500" in report.rejected[0].reason
    assert catalog.ingest(marquez.url).accepted == 6


def test_what_we_published_there_is_not_pulled_back(facing):
    marquez, catalog = facing(Marquez)
    catalog.ingest(totalled())
    assert published(catalog).sent == 1
    report = catalog.ingest(marquez.url)
    assert (report.accepted, report.notices) == (0, ())


@pytest.mark.both_engines
def test_following(facing, monkeypatch):
    monkeypatch.setattr(source, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(source, "RECOUNT_SECONDS", 0.2)
    marquez, catalog = facing(Marquez, send=[])
    follower = Thread(
        target=catalog.ingest, args=[marquez.url], kwargs={"follow": (stop := Event())}
    )
    follower.start()
    try:
        eventually(lambda: marquez.requests)
        marquez.events += nights(-400)
        eventually(lambda: names(catalog) == ["night-400"])
        marquez.events += nights(-500)
        eventually(lambda: names(catalog) == ["night-400", "night-500"])
    finally:
        stop.set()
        follower.join()


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [((401, {}), "it answered 401"), ((200, "<html>"), "not Marquez's list of events")],
)
def test_something_else_at_that_address(start, catalog, answer, complaint):
    marquez = start(Marquez)
    marquez.answers.append(answer)
    with pytest.raises(InputError, match=complaint):
        catalog.ingest(marquez.url)


def test_an_unreachable_server_is_named_without_its_password(catalog):
    with pytest.raises(InputError, match=r"127\.0\.0\.1.*cannot be reached") as raised:
        catalog.ingest(f"http://me:hunter22@127.0.0.1:{free_port()}")
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter/2@127.0.0.1:{}",
        "http://me:hunter?2@127.0.0.1:{}",
        "http://127.0.0.1:{}99999999999999999999",
        "http://127.0.0..1:{}",
    ],
)
def test_a_malformed_url_is_not_quoted(catalog, url):
    with pytest.raises(InputError, match="not of the form") as raised:
        catalog.ingest(url.format(free_port()))
    assert "hunter" not in str(raised.value)


def test_an_event_that_is_nested_too_deeply_costs_only_itself(start, catalog):
    marquez = start(Marquez)
    page = json.dumps({"events": [event("deep", facets={"deep": "HERE"}), event("plain")]})
    marquez.answers += [(200, page.replace('"HERE"', "[" * 600 + "]" * 600))] * 3
    report = catalog.ingest(marquez.url)
    assert report.accepted + len(report.rejected) == 2
    assert catalog.job("plain")
