"""Anomalies in what Dataset events state, where there is no job."""

import random
from pathlib import Path

import pytest

import downriver
from tests.anomalies.nights import QUIET, anomalies, flagged, kinds
from tests.support.events import dataset, dataset_event, day, schema

USUAL = {"rows": 1_000}
FAULTS = {
    "rows": ("volume", USUAL, {"rows": 5}, "Had 5 rows, where about 1,000 was expected"),
    "bytes": ("volume", {"size": 10**7}, {"size": 10**4}, "Had 10.0 kB, where about 10.0 MB"),
    "nulls": ("nulls", USUAL | {"nulls": 0}, USUAL | {"nulls": 400}, "40% of feed.x was null"),
    "check": ("failure", {"passes": True}, {"passes": False}, "The check unique of feed failed"),
    "schema": ("schema", {"columns": "xy"}, {"columns": "x"}, "feed lost y"),
}


def measurement(number, rows=None, size=None, nulls=None, passes=None, columns=None, by="a/1.0"):
    per_column = {} if nulls is None else {"x": {"nullCount": nulls}}
    facets = {}
    if rows is not None or size is not None:
        facets["dataQualityMetrics"] = {
            "rowCount": rows,
            "bytes": size,
            "columnMetrics": per_column,
        }
    if passes is not None:
        facets["dataQualityAssertions"] = {
            "assertions": [{"assertion": "unique", "success": passes}]
        }
    if columns:
        facets["schema"] = schema(*columns)
    return dataset_event(dataset("feed", **facets), day(number)) | {"producer": f"https://{by}"}


def measured(*days, start=0):
    return [measurement(number, **stated) for number, stated in enumerate(days, start)]


def statuses(catalog):
    return sorted(incident.resolution or incident.status for incident in catalog.incidents())


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_opens_an_incident_with_no_job_and_recovers(catalog, case):
    kind, plain, faulty, words = FAULTS[case]
    catalog.ingest(measured(*[plain] * QUIET, faulty))

    [found] = [anomaly for anomaly in anomalies(catalog) if anomaly.kind == kind]
    assert (found.job, found.run_id, found.dataset) == (None, None, "feed")
    assert words in found.details
    assert (kinds(catalog), statuses(catalog)) == ({kind}, ["open"])

    catalog.ingest(measured(plain, start=QUIET + 1))
    assert statuses(catalog) == ["recovered"]


def test_order_of_arrival_and_a_rebuild_change_nothing(either_catalog):
    events = measured(*[USUAL] * QUIET, {"rows": 5}, {"rows": 4}, USUAL, {"rows": 3})
    random.Random(0).shuffle(events)
    for event in events:
        either_catalog.ingest(event)

    assert flagged(either_catalog, "volume") == [14, 15, 17]
    assert statuses(either_catalog) == ["open", "recovered"]
    found = anomalies(either_catalog)
    either_catalog.rebuild()
    assert anomalies(either_catalog) == found


def test_an_accepted_level_is_normal(catalog):
    catalog.ingest(measured(*[USUAL] * QUIET, {"rows": 5}))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(measured(*[{"rows": 5}] * 3, start=QUIET + 1))

    assert (flagged(catalog, "volume"), statuses(catalog)) == ([14], ["accepted"])


def test_forgetting_the_event_takes_its_anomaly_away(catalog):
    catalog.ingest(measured(*[USUAL] * QUIET, {"rows": 5}))
    catalog.forget(event=QUIET + 1)

    assert catalog.incidents() == []


def test_silence_and_partial_events_are_no_fault(catalog):
    catalog.ingest(measured(*[USUAL] * 20, *[{"passes": True}] * 3, start=-100))
    catalog.ingest(measured(USUAL, start=-20))

    assert catalog.incidents(overdue=True) == []


def test_a_source_that_reports_only_changes_shows_each_loss_at_once(catalog):
    catalog.ingest(measured(*({"columns": each} for each in ("abc", "abcd", "bcd", "bd", "d"))))

    assert flagged(catalog, "schema") == [2, 3, 4]


def test_each_producer_has_its_own_baseline_which_outlasts_an_upgrade(catalog):
    sample = {"rows": 10, "columns": "x", "by": "b/2.0"}
    catalog.ingest(measured(*[USUAL | {"columns": "xy"}, sample] * QUIET))
    assert catalog.incidents() == []

    catalog.ingest(measured({"rows": 10, "by": "a/1.1.0"}, start=2 * QUIET))
    assert flagged(catalog, "volume") == [2 * QUIET]
    assert anomalies(catalog)[0].details.endswith("(Reported by https://a/*)")


def test_sensitivity_applies_to_a_datasets_name(catalog, store_at):
    catalog.ingest(measured(*[{"rows": 10**6}] * QUIET, {"rows": 930_000}))
    assert flagged(catalog, "volume") == []

    Path("downriver.toml").write_text("[sensitivity]\nfeed = 2")
    with downriver.open(store_at) as keener:
        assert flagged(keener, "volume") == [QUIET]


def test_old_measurements_are_pruned_and_an_open_incident_stays(either_catalog):
    old = measured({"columns": "xy"}, *[USUAL] * 20, {"rows": 5}, *[USUAL] * 260, start=-300)
    either_catalog.ingest([*old, *measured(*[{"rows": 5}] * 8, start=-18)])
    [incident] = either_catalog.incidents(status="open")

    assert either_catalog.prune(day(-12)).events > 50
    assert either_catalog.incidents() == [incident]
    either_catalog.rebuild()
    assert either_catalog.incidents() == [incident]
    assert [column.name for column in either_catalog.dataset("feed").columns] == ["x", "y"]
    assert either_catalog.ingest(old).accepted == 0


def test_an_event_that_loses_a_secret_stays_accepted(either_catalog):
    events = measured(*[USUAL] * QUIET, {"rows": 5})
    either_catalog.ingest([event | {"note": "sesame"} for event in events])
    either_catalog.accept(either_catalog.incidents()[0].id, note="a holiday")

    assert either_catalog.forget(secret="sesame").rewritten == QUIET + 1
    [incident] = either_catalog.incidents()
    assert (incident.resolution, incident.notes) == ("accepted", ("a holiday",))
