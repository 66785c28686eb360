"""`forget` reaches the outbox, and any other durable table."""

import pytest
from sqlalchemy import text

import downriver
from downriver.model.names import Name, job_id
from tests.alerts.runs import BEGAN, failed, ran, usual
from tests.support.events import dataset, dataset_event
from tests.support.graphs import stored_bytes

LEAK = 'sesame"1234'


@pytest.fixture
def unreachable(location, configure, hook):
    """A catalog whose receiver is down until its `answers` are cleared."""
    configure(team=hook.settings)
    hook.answers = [(503, {}, "")] * 100
    with downriver.open(location) as opened:
        opened.ingest(usual())
        yield opened


@pytest.mark.parametrize("secret", [LEAK, "high", "waiting"])
def test_a_secret_leaves_an_alert_that_can_still_be_sent(unreachable, hook, secret):
    unreachable.ingest(failed("load", error=f"tried {secret}"))
    unreachable.acknowledge(unreachable.incidents()[0].id, note=f"saw {secret}")
    unreachable.forget(secret=secret)
    hook.answers = []
    unreachable.send_alerts()
    assert hook.payloads[0]["incident"]["cause"]["details"].endswith("tried ***.")
    assert unreachable.incidents()[0].notes == ("saw ***",)


@pytest.mark.parametrize("what", [{"secret": "sesame"}, {"job": "load"}])
def test_the_files_keep_no_trace(configure, hook, tmp_path, what):
    configure(team=hook.settings)
    with downriver.open(tmp_path / "store.db") as catalog:
        catalog.ingest(failed("load", error="sesame"))
        catalog.acknowledge(catalog.incidents()[0].id, note="sesame")
        catalog.ingest(ran("load", hours=1))
        catalog.forget(**what, dry_run=True)
        assert len(catalog.alerts()) == 2
        catalog.forget(**what)
        assert b"sesame" not in stored_bytes(catalog, tmp_path)


def test_an_unsent_alert_is_made_again_without_a_forgotten_job(unreachable, hook):
    unreachable.ingest(failed("load"), failed("transform"))
    unreachable.forget(job="transform")
    hook.answers = []
    unreachable.send_alerts()
    assert [payload["incident"]["effects"] for payload in hook.payloads] == [[]]


def test_a_sent_alert_is_not_repeated_and_still_recovers(unreachable, hook):
    hook.answers = []
    unreachable.ingest(failed("load"), failed("transform"))
    unreachable.forget(job="transform")
    unreachable.send_alerts()
    unreachable.ingest(ran("load", hours=1))
    assert [p["type"] for p in hook.payloads] == ["incident.opened", "incident.recovered"]


def test_a_table_that_nobody_listed_is_covered(either_catalog, store):
    either_catalog.ingest(usual())
    rows = [("a", "say sesame"), ("b", '["sesame"]'), ("sesame", ""), ("c", "kept")]
    rows.append(("d", f'{{"job": "{job_id(Name("etl", "load"))}"}}'))
    with store.writing() as connection:
        connection.execute(text("CREATE TABLE later (id text PRIMARY KEY, body text)"))
        insert = text("INSERT INTO later VALUES (:id, :body)")
        connection.execute(insert, [{"id": key, "body": body} for key, body in rows])

    either_catalog.forget(secret="sesame")
    either_catalog.forget(job="load")

    with store.reading() as connection:
        left = connection.execute(text("SELECT * FROM later ORDER BY id")).all()
    assert left == [("a", "say ***"), ("b", '["***"]'), ("c", "kept")]


def test_a_dataset_event_that_loses_a_secret_does_not_alert_again(unreachable, hook):
    hook.answers = []
    checks = {"assertions": [{"assertion": "unique", "success": False}]}
    event = dataset_event(dataset("feed", dataQualityAssertions=checks), BEGAN)
    unreachable.ingest(event | {"note": "sesame"})
    assert unreachable.forget(secret="sesame").rewritten == 1
    unreachable.send_alerts()
    assert [payload["type"] for payload in hook.payloads] == ["incident.opened"]
