"""A store of the release that kept values in clear: whole, but giving none out."""

import json
import lzma
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import downriver
from downriver.store.entries import make_entry
from tests.alerts.receivers import endpoint
from tests.redaction.planting import assert_none_in, shown, stored
from tests.support.command import Command
from tests.support.events import event

RELEASED = Path(__file__).parents[1] / "releases/0.1.0.db.xz"
NOW = datetime.now(UTC)
PLANTED = dict.fromkeys(["ada@example.org", "Lovelace", "swordfish"], "the old store")
ERROR = "Command '['load', '--password', 'swordfish']' returned non-zero exit status 1."


def erasure(ago, name="Lovelace"):
    sql = {"query": f"DELETE FROM people WHERE email = 'ada@example.org' AND name = '{name}'"}
    return event("erase", [], ["people"], NOW - timedelta(days=ago, hours=1), sql=sql)


FAILURE = event("copy", [], ["u"], NOW, kind="FAIL", facets={"errorMessage": {"message": ERROR}})
EVENTS = [*map(erasure, range(12, 1, -1)), FAILURE]


@pytest.fixture
def old_store(tmp_path):
    """The released store, with more of what that release would have written."""
    file = tmp_path / "store.db"
    file.write_bytes(lzma.decompress(RELEASED.read_bytes()))
    with closing(sqlite3.connect(file)) as db, db:
        (source,) = db.execute("SELECT id FROM ingests WHERE source = 'serve'").fetchone()
        for entry in (make_entry(sent, NOW) for sent in EVENTS):
            db.execute(
                "INSERT INTO events (digest, time, ingest_id, body)"
                " SELECT ?, max(time), ?, ? FROM events",
                [entry.digest, source, entry.body],
            )
        db.execute(
            "UPDATE outbox SET status = 'waiting', receiver = 'hook',"
            " body = json_set(body, '$.incident.cause.details', ?) WHERE receiver NOT LIKE '%:%'",
            [f"Failed, where it should have completed: {ERROR}"],
        )
        parameter = {"place": "name = ?", "count": 1, "values": [["Lovelace", 1]], "numbers": None}
        db.execute(
            "UPDATE checkpoints SET body = json_set(body, '$.totals.parameters', json(?))",
            [json.dumps([parameter])],
        )
        remembered = [
            *["2026-01-01T00:00:00Z"] * 2,
            *"kkkkk",
            erasure(0)["job"]["facets"]["sql"]["query"],
            1,
        ]
        db.execute(
            "INSERT INTO bookmarks VALUES ('warehouse-temporary:snowflake:2026-01-01:k', ?, ?)",
            [json.dumps(remembered), source],
        )
    return file


def test_its_values_reach_no_answer_alert_or_catalog(old_store, monkeypatch):
    with endpoint() as hook, endpoint() as other:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps({"hook": hook.settings}))
        relay = {"kind": "openlineage", "url": other.url, "send": ["events", "incidents"]}
        monkeypatch.setenv("DOWNRIVER_CATALOGS", json.dumps({"other": relay}))
        with downriver.open(old_store) as catalog:
            catalog.send_alerts()
            catalog.publish()
            answers = shown(catalog)
            assert list(catalog.export())[-len(EVENTS) :] == EVENTS

    alerts, relayed = " ".join(hook.texts), repr(other.requests)
    assert alerts.count("load --password ***") >= 2
    assert "DELETE FROM people" in relayed
    assert_none_in(answers + alerts + relayed, PLANTED)


def test_a_parameter_from_before_the_upgrade_matches_the_same_one_after(old_store):
    def shifts():
        anomalies = [a for incident in catalog.incidents() for a in incident.anomalies]
        return [a for a in anomalies if a.job.name == "erase" and a.kind == "parameter_shift"]

    with downriver.open(old_store) as catalog:
        assert catalog.ingest(EVENTS).accepted == 0
        catalog.ingest(erasure(1))
        assert not shifts()
        catalog.ingest(erasure(0, "Babbage"))
        assert len(shifts()) == 1


def test_one_command_purges_it(old_store):
    command = Command(old_store)
    assert "forget --values" in command.run("export").stderr
    before = command.json("status")
    assert before["unredacted_events"] == before["events"]

    assert command.json("forget", "--values")["removed"] == 0

    after = command.json("status")
    assert (after["unredacted_events"], after["runs"]) == (0, before["runs"])
    assert not command.run("export").stderr
    with downriver.open(old_store) as catalog:
        assert_none_in(stored(catalog) + old_store.read_bytes().decode("latin-1"), PLANTED)
        assert catalog.ingest(EVENTS).accepted == 0
