"""Incidents that begin in a dataset with no job."""

import json

import pytest

import downriver
from tests.alerts.receivers import endpoint
from tests.alerts.runs import BEGAN
from tests.anomalies.nights import QUIET, nights
from tests.incidents.test_projection import HOUR, measured
from tests.support.entry_points import installed
from tests.support.events import day

START = (BEGAN - day(0)).days - QUIET - 1


def shrinking(after=-HOUR):
    """Have table `a` lose its rows, and the job that reads it write few."""
    rows = [1_000] * QUIET + [5]
    return [
        *(measured("a", day(START + n, after), count) for n, count in enumerate(rows)),
        *nights(*({"rows": count} for count in rows), start=START),
    ]


@pytest.mark.parametrize("after", [-HOUR, HOUR], ids=["measured before", "measured after"])
def test_a_dataset_is_the_cause_of_the_runs_that_read_it(either_catalog, after):
    either_catalog.ingest(shrinking(after))

    (incident,) = either_catalog.incidents()
    cause = incident.root_cause.to_dict()
    assert (cause["job"], cause["dataset"], incident.path) == (None, "a", ("a", "b"))
    assert {anomaly.job and anomaly.job.name for anomaly in incident.anomalies} == {None, "load"}
    assert [asset.name for asset in incident.at_risk] == ["a", "b"]


def test_the_job_that_wrote_it_comes_first(catalog):
    writer = nights(
        *[{"rows": 1_000}] * QUIET,
        {"rows": 5},
        start=START,
        job="feed",
        reads="z",
        writes="a",
        after=-2 * HOUR,
    )
    catalog.ingest(shrinking(), writer)

    assert [incident.root_cause.name for incident in catalog.incidents()] == ["feed"]


def test_it_is_shown_silenced_acknowledged_and_accepted(command, catalog):
    catalog.ingest(shrinking())
    (incident,) = catalog.incidents()

    assert "OPEN  a" in command.run("incidents", "show", incident.id).stdout
    assert catalog.silence(incident.id).job == catalog.silence(job="a").job == "a"
    acknowledged = catalog.acknowledge(incident.id)
    assert (acknowledged.status, bool(acknowledged.silenced_until)) == ("acknowledged", True)
    assert catalog.accept(incident.id).resolution == "accepted"


def test_it_alerts(store_at, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with endpoint() as hook:
        monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps({"team": hook.settings}))
        monkeypatch.setenv("DOWNRIVER_ALERT_AGE_HOURS", "100")
        with downriver.open(store_at) as catalog:
            catalog.ingest(shrinking())
            assert catalog.alerts()[0].subject.endswith("incident in a")
    (payload,) = hook.payloads
    told = payload["incident"]
    assert (told["cause"]["job"], told["cause"]["dataset"]) == (None, "a")
    assert [effect["job"]["name"] for effect in told["effects"]] == ["load"]


def test_a_kind_from_a_plug_in_is_grouped_silenced_and_accepted(store_at, tmp_path):
    rows = [*(1_000 + number % 2 for number in range(QUIET)), *[1_002] * 5]
    with (
        installed(tmp_path, "detectors", frozen_rows="acme_plugins.detectors:FrozenRows"),
        downriver.open(store_at) as catalog,
    ):
        catalog.ingest([measured("a", day(n, -HOUR), count) for n, count in enumerate(rows)])
        catalog.ingest(nights(*({"rows": count} for count in rows)))
        (incident,) = catalog.incidents()
        assert [cause.name for cause in incident.causes] == ["a", "load"]
        assert catalog.silence(job="a", kind="frozen_rows").kind == incident.anomalies[0].kind
        assert catalog.accept(incident.id).resolution == "accepted"
