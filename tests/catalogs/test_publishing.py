"""What is published, and how it is delivered."""

import pytest

import downriver
from downriver.delivery import sending
from downriver.lineage import graph
from downriver.model.delivery import UndeliveredError
from downriver.model.errors import InputError, UnknownNameError
from downriver.sources import http
from tests.catalogs.fakes import TOKEN, Marquez, Receiver
from tests.catalogs.shop import failed, published, totalled
from tests.inferred.found import finding, flow
from tests.support.command import Command
from tests.support.events import (
    column_lineage,
    dataset,
    dataset_event,
    day,
    job_event,
    lifecycle,
    run,
    used,
)
from tests.support.graphs import column_edges, edges, stored_bytes
from tests.support.postgres import free_port


def test_another_downriver_comes_to_the_same_graph(catalog, tmp_path):
    left = dataset("left", columnLineage=column_lineage(x=[used("a.x")]))
    right = dataset("right", columnLineage=column_lineage(y=[used("b.y", "AGGREGATION")]))
    catalog.ingest(totalled(), run("split", ["a", "b"], [left, right]), finding(flow("b", "copy")))
    theirs = Command(tmp_path / "theirs.db")
    with theirs.serving() as url:
        (publication,) = catalog.publish(f"{url}/api/v1/lineage")
    assert (publication.sent, publication.refused) == (3, ())
    with downriver.open(theirs.store) as other:
        there, here = other.lineage(columns=True), catalog.lineage(columns=True)
        assert "confidence 0.90" in other.job("inferred.copy").description
    assert edges(there) == edges(here)
    assert ("a", "right") not in edges(there)
    assert column_edges(there) == column_edges(here)
    assert column_edges(there) >= {
        "shop.orders.Amount -> shop.totals.total aggregation",
        "b.x -> copy.y identity",
    }


def test_a_profile_is_sent_again_daily_and_holds_no_literals(facing):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled())
    published(catalog)
    catalog.ingest(totalled(0.1))
    assert published(catalog).sent == 0
    catalog.ingest(totalled(1))
    assert published(catalog).sent == 1
    facets = fake.events[-1]["job"]["facets"]
    assert facets["downriver_profile"]["runs"] == 3
    assert facets["downriver_profile"]["metrics"]["duration_seconds"]["median"] == 10
    assert "duration_seconds: usually 10" in facets["documentation"]["description"]
    assert "paid" not in str(fake.requests)


def test_a_loader_and_an_edge_with_no_job_are_sent_too(facing):
    fake, catalog = facing(Receiver)
    view = dataset("view", columnLineage=column_lineage(y=[used("raw.x")]))
    catalog.ingest(run("load", [], ["raw"]), dataset_event(view))
    published(catalog)
    assert sorted(fake.jobs) == ["declared.view", "load"]


def test_only_what_is_asked_for_is_sent(facing):
    fake, catalog = facing(Receiver, send=["lineage"])
    catalog.ingest(totalled(), failed(1))
    published(catalog)
    assert [event["job"]["facets"] for event in fake.events] == [{}]


def test_what_is_gone_is_withdrawn_once(facing):
    fake, catalog = facing(Receiver)
    catalog.ingest(job_event("view", ["a"], ["b"]))
    published(catalog)
    catalog.ingest(run("tidy", [], [dataset("b", lifecycleStateChange=lifecycle("DROP"))], day(1)))
    assert [published(catalog).sent for _ in range(2)] == [1, 0]
    assert [(len(e["inputs"]), len(e["outputs"])) for e in fake.events] == [(1, 1), (0, 0)]


def test_an_outage_loses_nothing_and_leaves_only_the_latest(facing, location):
    fake, catalog = facing(Receiver, at=location)
    fake.is_down = True
    for night in range(3):
        catalog.ingest(totalled(night))
        outcome = published(catalog)
        assert (outcome.sent, outcome.waiting, outcome.error) == (0, 1, "it answered 503")
    assert catalog.alerts() == []
    fake.is_down = False
    assert (published(catalog).sent, published(catalog).sent) == (1, 0)
    assert [event["job"]["facets"]["downriver_profile"]["runs"] for event in fake.events] == [3]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ([(422, {"message": f"no good, {TOKEN}"})], "it answered 422: no good, ***"),
        ([(500, {})] * 3, "it answered 500"),
        ([(200, {"status": "failure"})], "it answered 200, but with failure"),
    ],
)
def test_a_refusal_holds_up_nothing_else_and_is_tried_again(facing, answers, reason):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled(), run("copy", ["a"], ["b"]))
    fake.answers += answers
    outcome = published(catalog)
    assert (outcome.sent, [problem.reason for problem in outcome.refused]) == (1, [reason])
    outcome = published(catalog)
    assert (outcome.sent, outcome.refused) == (1, ())
    assert sorted(fake.jobs) == ["copy", "total"]


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((401, {}), "token"),
        ((403, {}), "token"),
        ((404, {}), "url"),
        ((302, {}), "redirect"),
        ((200, "<!doctype html>"), "web page"),
    ],
)
def test_a_wrong_setting_keeps_everything_waiting(facing, answer, advice):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled(), run("copy", ["a"], ["b"]))
    fake.answers += [answer] * 10
    outcome = published(catalog)
    assert (outcome.sent, outcome.waiting, outcome.refused) == (0, 2, ())
    assert advice in outcome.error


@pytest.mark.sqlite
def test_no_credential_is_stored_or_shown(facing, monkeypatch, tmp_path):
    monkeypatch.setenv("THEIR_TOKEN", TOKEN)
    fake, catalog = facing(Receiver, token="${THEIR_TOKEN}")
    catalog.ingest(totalled())
    assert published(catalog).sent == 1
    fake.answers.append((400, {"message": "hunter22 and k3y-in-query are wrong"}))
    url = fake.url.replace("//", "//me:hunter22@") + "/?key=k3y-in-query"
    (outcome,) = catalog.publish(url)
    assert fake.requests[-1][1] == "/api/v1/lineage?key=k3y-in-query"
    assert len(outcome.refused) == 1
    everything = stored_bytes(catalog, tmp_path) + repr(outcome).encode()
    assert [s for s in (TOKEN, "hunter22", "k3y-in-query") if s.encode() in everything] == []


@pytest.mark.both_engines
def test_a_forgotten_job_is_not_sent_afterwards(facing):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled(), run("secret_project", ["a"], ["b"]))
    fake.is_down = True
    published(catalog)
    catalog.forget(job="secret_project")
    fake.is_down = False
    published(catalog)
    assert fake.jobs == ["total"]


def test_a_kind_that_is_put_right_sends_everything_again(start, catalog):
    marquez = start(Marquez)
    marquez.answers.append((201, {}))
    catalog.ingest(totalled())
    assert catalog.publish(marquez.url)[0].sent == 1
    marquez.answers.append((201, {}))
    assert [catalog.publish(marquez.url, kind="marquez")[0].sent for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [("SSL_CERT_FILE", "gone.pem", "certificates"), ("all_proxy", "odd://127.0.0.1", "PROXY")],
)
def test_an_environment_that_allows_no_request(facing, monkeypatch, variable, value, complaint):
    fake, catalog = facing(Marquez)
    monkeypatch.setenv(variable, value)
    http._trusted.cache_clear()
    for attempt in (catalog.publish, lambda: catalog.ingest(fake.url)):
        with pytest.raises(InputError, match=complaint):
            attempt()
    with pytest.raises(UndeliveredError, match=complaint):
        sending.post_json(fake.url, b"{}")


def test_a_new_url_under_the_same_name_is_sent_everything(facing, configure, location):
    everything = {"send": ["lineage", "events"]}
    old, catalog = facing(Receiver, at=location, **everything)
    catalog.ingest(totalled(), label="serve")
    assert published(catalog).sent == 3
    new, catalog = facing(Receiver, at=location, **everything)
    assert catalog.publish(dry_run=True)[0].sent == published(catalog).sent == 3
    assert new.jobs == old.jobs
    configure(new, url=f"{new.url}/api/v1/lineage?key=other", **everything)
    with downriver.open(location) as respelled:
        assert published(respelled).sent == 0


@pytest.mark.both_engines
def test_the_demo_is_published_only_on_its_own_and_by_url(facing, start):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled(), failed(1), finding(flow("x", "y")), label="demo")
    assert published(catalog).sent == 0
    trial, other = start(Receiver), start(Receiver)
    trial.token = other.token = None
    catalog.publish(trial.url)
    assert {"total", "inferred.y", "incidents.shop.totals"} == set(trial.jobs)

    catalog.ingest(run("copy", ["a"], ["b"]))
    assert "datasets of the demo, with their jobs" in published(catalog).left_out
    catalog.publish(other.url)
    assert fake.jobs == other.jobs == ["copy"]


def test_a_reset_sends_everything_again(facing):
    fake, catalog = facing(Receiver)
    catalog.ingest(totalled())
    published(catalog)
    catalog.reset_publishing("theirs")
    published(catalog)
    assert fake.jobs == ["total", "total"]
    with pytest.raises(UnknownNameError):
        catalog.reset_publishing("ours")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"token": "${NOT_SET}"}, "theirs: the variable NOT_SET is not set"),
        ({"token": "two\nlines"}, "theirs: its token has characters"),
        ({"url": "localhost:5000"}, "theirs: its url is not of the form"),
        ({"tokn": "x"}, "the settings are kind, send, url, token"),
    ],
)
def test_unusable_settings_are_named(facing, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        facing(Receiver, **settings)[1].publish()


def test_the_command(command, catalog, start, configure):
    catalog.ingest(totalled())
    nowhere = command.run("publish", f"http://127.0.0.1:{free_port()}", status=1).stdout
    assert "1 waiting: it cannot be reached: connection refused" in nowhere
    configure(start(Marquez))
    assert command.run("publish", "--dry-run").stdout.startswith('POST /api/v1/lineage\n{"event')
    assert command.json("publish")["catalogs"][0]["sent"] == 1


def test_a_job_with_too_many_edges_is_left_out_and_holds_up_no_other(facing, monkeypatch):
    monkeypatch.setattr(graph, "MAX_EDGES", 2_000)
    fake, catalog = facing(Receiver)
    for job, width in (("wide", 40), ("too_wide", 50)):
        ins, outs = ([f"{side}{number}" for number in range(width)] for side in "io")
        catalog.ingest(run(job, ins, outs))
    report = published(catalog)
    assert [(sent["job"]["name"], len(sent["inputs"])) for sent in fake.events] == [("wide", 40)]
    assert "jobs with over" in str(report.left_out)


def test_what_a_rebuild_sets_aside_is_not_withdrawn(start, configure, store_at, monkeypatch):
    configure(start(Receiver))
    with downriver.open(store_at) as catalog:
        catalog.ingest(totalled())
        assert published(catalog).sent == 1
        monkeypatch.setattr("downriver.projection.runs.read_behaviour", None)
        catalog.rebuild()
        assert published(catalog).sent == 0
