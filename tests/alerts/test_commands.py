"""The real commands, sending to real endpoints."""

import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import downriver
from downriver.api.settings import load_settings
from downriver.api.watch import record_command, route_to
from downriver.model.names import Name
from downriver.plugins.sources import ReadOptions
from tests.alerts.receivers import SECRET, TOKEN, endpoint, eventually
from tests.alerts.runs import failed, ran
from tests.support.events import as_lines, run


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setenv("DOWNRIVER_ALERT_WAIT_SECONDS", "0")


def test_serve_alerts_while_another_receiver_hangs(command, configure, hook, other_hook):
    other_hook.is_awake.clear()
    configure(hanging=other_hook.settings, team=hook.settings)
    with command.serving() as address:
        httpx.post(f"{address}/api/v1/lineage/batch", json=failed("load"), timeout=120)
        eventually(lambda: hook.heard and other_hook.requests)
        httpx.post(f"{address}/api/v1/lineage/batch", json=ran("load", hours=1), timeout=120)
        eventually(lambda: len(hook.heard) == 2)
        other_hook.is_awake.set()
    assert hook.heard == [("opened", "load"), ("recovered", "load")]
    assert hook.payloads[0]["link"].startswith(f"{address}/#/incidents/")


def test_serve_notices_a_run_that_never_came_with_no_receiver(command, catalog):
    """With weeks of history, or a first weekend off would be excused."""
    last = datetime.now(UTC) - timedelta(hours=6)
    hourly = [run("load", ["a"], ["b"], last - timedelta(hours=n)) for n in range(15 * 24)]
    catalog.ingest(*hourly)
    with command.serving():
        eventually(catalog.incidents)
    assert [anomaly.kind for anomaly in catalog.incidents()[0].anomalies] == ["freshness"]


def stopped(job, days_ago):
    last = datetime.now(UTC) - timedelta(days=days_ago)
    return [e for n in range(15) for e in run(job, [], [job], last - timedelta(days=n))]


def test_serve_alerts_of_a_job_that_is_weeks_late(command, catalog, configure, hook):
    catalog.ingest(stopped("load", 40))
    configure(team=hook.settings)
    with command.serving():
        eventually(lambda: hook.heard)
    assert hook.heard == [("opened", "load")]


def test_send_finds_missing_runs_and_groups_the_old_ones(command, catalog, configure, hook):
    catalog.ingest(stopped("recent", 1.5), *(stopped(f"old{n}", 20 + 3 * n) for n in range(8)))
    configure(team=hook.settings)

    command.run("alerts", "send")
    command.run("alerts", "send")
    assert hook.heard == [("opened", "old0"), ("opened", "recent")]
    listed = [effect["job"]["name"] for effect in hook.payloads[0]["incident"]["effects"]]
    assert listed == [f"old{n}" for n in range(1, 8)]


def test_ingest_outlasts_a_hanging_receiver_and_keeps_the_alert(command, catalog, configure, hook):
    hook.is_awake.clear()
    configure(team=hook.settings)
    assert (
        "an alert is not sent" in command.run("ingest", "-", stdin=as_lines(failed("load"))).stderr
    )
    assert [delivery.status for delivery in catalog.alerts()] == ["waiting"]


def test_a_following_ingest_alerts_as_it_goes(command, configure, hook, tmp_path):
    configure(team=hook.settings)
    (tmp_path / "events.jsonl").write_text(as_lines(failed("load")))
    (tmp_path / "server.log").touch()
    line = command.line("ingest", "--follow", "events.jsonl", "server.log")
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as following:
        try:
            eventually(lambda: hook.heard)
            assert following.poll() is None
        finally:
            following.send_signal(signal.SIGINT)
    assert (following.returncode, hook.heard) == (0, [("opened", "load")])


def test_watch_alerts_and_keeps_the_jobs_status(hook, monkeypatch):
    monkeypatch.setenv("DOWNRIVER_WEBHOOK_URL", hook.url)
    monkeypatch.setenv("DOWNRIVER_WEBHOOK_SECRET", SECRET)
    settings, failing = load_settings(), [sys.executable, "-c", "exit(3)"]
    route = route_to(None, "store.db", settings)
    report = record_command(
        failing, Name("watch", "nightly"), route, ReadOptions(settings=settings)
    )
    assert (report.status, report.problems, hook.heard) == (3, [], [("opened", "nightly")])


def test_listing_and_sending_from_cron(command, catalog, configure, hook):
    catalog.ingest(failed("load"))
    assert "no receiver is configured" in command.run("alerts", "send", status=2).stderr
    configure(team=hook.settings, unset={**hook.settings, "url": "${ELSEWHERE}"})
    hook.answers = [(404, {}, "")]
    assert "ELSEWHERE is not set" in command.run("alerts", "send", status=1).stdout
    assert "it answered 404" in command.run("alerts", "--status", "failed").stdout

    handled = command.json("alerts", "send", "--failed", status=1)["alerts"]
    assert [(d["receiver"], d["status"]) for d in handled] == [
        ("team", "sent"),
        ("unset", "waiting"),
    ]


@pytest.mark.sqlite
def test_the_test_reaches_each_receiver_and_needs_no_store(command, hook, tmp_path, monkeypatch):
    settings = f'[receivers.team]\nkind = "webhook"\nurl = "{hook.url}"\nsecret = "${{SIGNING}}"\n'
    (tmp_path / "downriver.toml").write_text(f'page_url = "https://example.com/dr"\n{settings}')
    monkeypatch.setenv("SIGNING", SECRET)
    with endpoint("slack") as slack:
        monkeypatch.setenv("DOWNRIVER_SLACK_URL", slack.url)
        slack.fail_once()
        shown = command.run("alerts", "test", status=1).stdout
        assert command.json("alerts", "test", "slack")["alerts"][0]["status"] == "sent"
    assert shown.split() == ["sent", "team", "failed", "slack", "it", "answered", "503"]
    assert [(p["type"], p["link"]) for p in hook.payloads] == [
        ("alert.test", "https://example.com/dr/")
    ]
    assert not command.store.exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (f'url = "{TOKEN}"', "missing required field `kind`"),
        (f'kind = "slack"\nurl = "{TOKEN}"\nseverity = "bad"', "severity"),
        (f'kind = "slack"\nurl = {TOKEN}', "line 3"),
    ],
)
def test_a_bad_receiver_is_named_without_its_url(tmp_path, table, words):
    (tmp_path / "downriver.toml").write_text(f"[receivers.team]\n{table}")
    with pytest.raises(downriver.DownriverError, match=words) as error:
        load_settings()
    assert TOKEN not in str(error.value)


@pytest.mark.sqlite
def test_a_misspelt_kind_is_reported_with_the_installed_ones(command, catalog, tmp_path):
    catalog.ingest(ran("load"))
    tables = '[receivers.team]\nkind = "slak"\n[catalogs.theirs]\nkind = "markez"'
    (tmp_path / "downriver.toml").write_text(tables)
    said = [command.run(name).stderr for name in ("status", "alerts")]
    line = command.line("serve", "--port", 0)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            # Two lines give its address.
            said.append("".join(server.stderr.readline() for _ in range(4)))
        finally:
            server.terminate()
            server.communicate(timeout=60)
    for text in (" ".join(text.split()) for text in said):
        assert "named 'slak'. These are installed: apprise, slack, webhook" in text
        assert "named 'markez'. These are installed: datahub, marquez" in text
