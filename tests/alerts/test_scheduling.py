"""One alert for each problem, and one notice of its end, from real events to a real endpoint."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import downriver
from downriver.api.alerts import Alerting
from downriver.api.settings import load_settings
from downriver.delivery.alerts import AlertScheduler
from downriver.incidents.description import Describer
from downriver.store import log, outbox
from downriver.store.formats import reset_derived
from tests.alerts.receivers import SECRET, TOKEN
from tests.alerts.runs import BEGAN, failed, ran, usual
from tests.anomalies.nights import QUIET, nights
from tests.support.events import day, run
from tests.support.graphs import stored_bytes


@pytest.fixture
def quiet(either_catalog):
    """A process that has no receivers."""
    either_catalog.ingest(usual())
    return either_catalog


@pytest.fixture
def alerting(quiet, location, configure, hook):
    configure(team=hook.settings)
    with downriver.open(location) as opened:
        yield opened


def test_a_fault_is_alerted_once_as_it_grows_and_recovers_once(alerting, hook):
    alerting.ingest(failed("load"))
    alerting.ingest(failed("transform"))
    alerting.ingest(failed("load", hours=1))
    alerting.rebuild()
    assert alerting.send_alerts() == []
    (payload,) = hook.payloads
    told = payload["incident"]
    assert ("disk full" in told["cause"]["details"], told["path"][0]) == (True, "raw")
    assert {"mart", "summary"} <= set(told["at_risk"])
    assert payload["link"] == f"http://127.0.0.1:7575/#/incidents/{alerting.incidents()[0].id}"

    alerting.ingest(ran("load", hours=2))
    assert len(hook.heard) == 1
    alerting.ingest(ran("transform", hours=2))
    alerting.rebuild()
    alerting.send_alerts()
    assert hook.heard == [("opened", "load"), ("recovered", "load")]

    alerting.ingest(failed("load", hours=4))
    assert hook.heard[2:] == [("opened", "load")]


def test_a_late_cause_changes_the_id_and_alerts_nobody(alerting, hook):
    alerting.ingest(failed("transform"))
    (before,) = alerting.incidents()
    alerting.ingest(failed("load"))
    (after,) = alerting.incidents()
    alerting.ingest(ran("transform", hours=1))
    assert (after.root_cause.job.name, after.id != before.id) == ("load", True)
    assert hook.heard == [("opened", "transform")]


@pytest.mark.parametrize("at_once", [False, True])
def test_two_that_merge_share_one_recovery(alerting, hook, at_once):
    """A late run shows that `apart` reads what `load` writes."""
    alerting.ingest(failed("load"), failed("apart", hours=0.5))
    link = run("link", ["raw"], ["elsewhere"], BEGAN + timedelta(minutes=5))
    if not at_once:
        alerting.ingest(link)
    alerting.ingest(link, ran("load", hours=1), ran("apart", hours=1.5))
    assert len(alerting.incidents()) == 1
    assert [kind for kind, _ in hook.heard] == ["opened", "opened", "recovered"]


def test_history_and_the_demo_alert_nobody(alerting, hook):
    alerting.ingest(ran("apart", "ABORT", hours=-20))
    alerting.ingest(run("retired", time=BEGAN - timedelta(days=40), ending="FAIL"))
    alerting.ingest(failed("load"), label="demo")
    assert len(alerting.incidents(status="open")) == 3
    assert (alerting.send_alerts(), hook.requests) == ([], [])


def test_a_failure_that_is_still_open_is_alerted_though_it_is_days_old(alerting, hook):
    alerting.ingest(run("weekly", time=BEGAN - timedelta(days=5), ending="FAIL"))
    assert hook.heard == [("opened", "weekly")]


def test_what_came_since_a_receiver_was_set_up_is_alerted_however_late(
    quiet, alerting, store, hook, clock
):
    alerting.send_alerts()
    quiet.ingest(ran("load", "ABORT"))
    clock.advance(days=7)
    Alerting(store, load_settings(), clock).finish(120)
    assert hook.heard == [("opened", "load")]


@pytest.mark.parametrize(
    ("rows", "ending"),
    [
        ([0] * 10, []),
        ([0] * 9 + [100_000], [("incident.recovered", "recovered")]),
        ([40_000] * 10, [("incident.closed", "settled")]),
    ],
)
def test_only_a_return_to_what_it_was_is_a_recovery(
    catalog, store_at, configure, hook, rows, ending
):
    configure(team=hook.settings)
    told = [{"rows": count} for count in [100_000] * QUIET + rows]
    events = nights(*told, start=(BEGAN - day(0)).days - len(told))
    with downriver.open(store_at) as alerting:
        alerting.ingest(events[: 2 * (QUIET + 1)])
        alerting.ingest(events)
    said = [(payload["type"], payload["resolution"]) for payload in hook.payloads]
    assert said == [("incident.opened", None), *ending]


def test_one_that_is_open_again_is_alerted_again(alerting, hook):
    alerting.ingest(failed("load"))
    alerting.ingest(ran("load", hours=1), label="wrong")
    alerting.forget(ingest="wrong")
    alerting.send_alerts()
    assert [kind for kind, _ in hook.heard] == ["opened", "recovered", "opened"]


def test_what_is_attended_to_is_not_alerted(quiet, alerting, hook):
    quiet.ingest(failed("load"), failed("apart"), ran("apart", hours=1))
    quiet.acknowledge(quiet.incidents(status="open")[0].id)
    assert (alerting.send_alerts(), hook.requests) == ([], [])


def test_a_silence_holds_an_alert_back_until_it_ends(quiet, alerting, store, hook, clock):
    quiet.ingest(failed("load"))
    quiet.silence(job="load", duration=timedelta(hours=2))
    alerting.send_alerts()
    assert hook.heard == []
    clock.advance(hours=3)
    Alerting(store, load_settings(), clock).finish(120)
    assert hook.heard == [("opened", "load")]


@pytest.mark.parametrize(("decision", "how"), [("accept", "accepted"), ("resolve", "closed")])
def test_an_incident_that_a_person_ends_has_not_recovered(alerting, hook, decision, how):
    alerting.ingest(failed("load"))
    alerting.acknowledge(alerting.incidents()[0].id)
    assert alerting.send_alerts() == []
    getattr(alerting, decision)(alerting.incidents()[0].id)
    alerting.send_alerts()
    assert hook.heard == [("opened", "load"), ("closed", "load")]
    assert hook.payloads[1]["resolution"] == how


def test_one_that_vanishes_is_withdrawn(alerting, hook):
    alerting.ingest(failed("load"), label="wrong")
    alerting.forget(ingest="wrong")
    alerting.send_alerts()
    assert hook.heard == [("opened", "load"), ("closed", "load")]
    assert hook.payloads[1]["resolution"] == "withdrawn"


def test_a_rebuild_under_way_is_no_recovery(alerting, store, hook, clock):
    alerting.ingest(failed("load"))
    with store.writing() as connection:
        reset_derived(connection)
        through = log.last_seq(connection)
    assert not AlertScheduler(store, load_settings()).enqueue_due(through, clock(), timedelta(0))
    assert len(alerting.alerts()) == 1


def test_a_rise_in_severity_reaches_only_those_who_had_not_heard(
    quiet, location, configure, hook, other_hook
):
    configure(team=hook.settings, pager={**other_hook.settings, "severity": "high"})
    with downriver.open(location) as catalog:
        catalog.ingest(ran("load", "ABORT"))
        assert (len(hook.heard), other_hook.heard) == (1, [])
        catalog.ingest(failed("load", hours=1))
        catalog.ingest(ran("load", hours=2))
    assert hook.heard == other_hook.heard == [("opened", "load"), ("recovered", "load")]


def test_routes_by_owner_and_namespace(catalog, configure, hook, store_at):
    routes = {
        "owner": {"owners": ["nobody", "TEAM:lo*"]},
        "other-owner": {"owners": ["team:apart"]},
        "job-namespace": {"namespaces": ["etl"]},
        "asset-namespace": {"namespaces": ["d?"]},
        "half": {"owners": ["team:load"], "namespaces": ["staging"]},
    }
    configure(**{name: {**hook.settings, **route} for name, route in routes.items()})
    with downriver.open(store_at) as routed:
        routed.ingest(usual(), failed("load"))
        routed.ingest(ran("load", hours=1))
    reached = sorted(delivery.receiver for delivery in catalog.alerts())
    assert reached == sorted(["owner", "job-namespace", "asset-namespace"] * 2)


def test_the_wait_lets_a_cause_and_its_symptom_arrive_as_one(quiet, alerting, store, hook, clock):
    running = Alerting(store, load_settings(), clock)
    for events in (failed("transform"), failed("load"), []):
        quiet.ingest(events)
        assert quiet.alerts() == []
        running.advance()
        clock.advance(seconds=10)
    running.advance()
    assert len(quiet.alerts()) == 1
    running.finish(120)
    (payload,) = hook.payloads
    assert hook.heard == [("opened", "load")]
    assert [effect["job"]["name"] for effect in payload["incident"]["effects"]] == ["transform"]


def test_an_idle_process_does_not_read_incidents(quiet, alerting, store, clock, monkeypatch):
    checks = []
    monkeypatch.setattr(AlertScheduler, "enqueue_due", lambda *_: checks.append(clock()) or True)
    running = Alerting(store, load_settings(), clock)
    for _ in range(18):
        running.advance()
        clock.advance(seconds=5)
    assert [check - checks[0] for check in checks] == [timedelta(0), timedelta(minutes=1)]


def test_an_incident_is_not_worked_out_at_every_check(
    quiet, configure, store, hook, clock, monkeypatch
):
    configure(team=hook.settings, others={**hook.settings, "owners": ["nobody"]})
    quiet.ingest(failed("load"), failed("apart"))
    asked, describe = [], Describer.describe
    monkeypatch.setattr(Describer, "describe", lambda *given: asked.append(1) or describe(*given))
    scheduler, counts = AlertScheduler(store, load_settings()), []
    for minutes in (0, 1, 1, 1, 10):
        clock.advance(minutes=minutes)
        scheduler.enqueue_due(0, clock(), timedelta(seconds=30))
        counts.append(len(asked))
    assert (counts, scheduler.next_due(clock())) == ([0, 2, 2, 2, 2], None)


def test_several_processes_alert_once(quiet, alerting, location, hook):
    quiet.ingest(failed("load"), failed("apart"))

    def send(_):
        with downriver.open(location) as own:
            own.send_alerts()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    assert sorted(hook.heard) == [("opened", "apart"), ("opened", "load")]


def test_a_receiver_that_is_down_gets_everything_later_in_order(alerting, hook):
    hook.answers = [(503, {}, "")] * 100
    report = alerting.ingest(failed("load"))
    alerting.ingest(ran("load", hours=1))
    assert [n.reason for n in report.notices] == ["an alert is not sent: it answered 503"]

    hook.answers = []
    assert [delivery.status for delivery in alerting.send_alerts()] == ["sent", "sent"]
    assert hook.heard == [("opened", "load"), ("recovered", "load")]
    assert len({headers["webhook-id"] for headers, _ in hook.requests}) == 2


def test_old_records_go_but_not_those_of_an_open_incident(alerting, store, hook, clock):
    alerting.ingest(failed("load"), failed("apart"))
    alerting.ingest(ran("apart", hours=1))
    clock.advance(days=40)
    with store.writing() as connection:
        outbox.prune_alerts(connection, clock())
    assert [delivery.subject for delivery in alerting.alerts()] == [
        "High-severity incident in load"
    ]


def test_no_url_and_no_secret_reaches_the_store(catalog, configure, hook, store_at, tmp_path):
    configure(team=hook.settings)
    hook.answers = [(503, {}, f"no way to {hook.url}")] * 100
    with downriver.open(store_at) as opened:
        opened.ingest(failed("load"))
    stored = stored_bytes(catalog, tmp_path)
    assert b"it answered 503" in stored
    assert [text for text in (TOKEN, SECRET[6:], "hooks/") if text.encode() in stored] == []
