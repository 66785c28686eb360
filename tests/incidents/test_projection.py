"""The stored incidents equal those that are grouped from scratch, however they came about."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from downriver.incidents import projection, reading
from downriver.incidents.description import Describer
from downriver.incidents.missing_runs import record_missing_runs
from downriver.store import incidents
from tests.anomalies.nights import QUIET, night, nights
from tests.inferred.found import finding, flow
from tests.support.events import dataset, dataset_event, day, run, symlink

HOUR = 3_600
JOBS = 7
NIGHTS = QUIET + 6
FAULTS = [
    {"error": "the warehouse is down"},
    {"rows": 3},
    {"seconds": 3_000},
    {"nulls": {"x": 900}},
    {"after": 9 * HOUR},
    {"reads": ["t0", "t5"]},
    None,
]


def history(chance):
    """Make the events of a random pipeline, with faults in its last nights."""
    events = []
    for job in range(JOBS):
        reads = [f"t{source}" for source in range(job) if chance.random() < 0.3] or [f"in{job}"]
        usual = {"reads": reads, "writes": [f"t{job}"], "after": 300 * job, "rows": 1_000}
        usual |= {"job": f"j{job}", "nulls": {"x": 0}, "pipeline": chance.choice([None, "dag"])}
        faults = [chance.choice(FAULTS) if chance.random() < 0.4 else {} for _ in range(6)]
        faults[2] = FAULTS[0] if chance.random() < 0.7 else faults[2]
        events += nights(*[{}] * QUIET, *faults, **usual)
    for number in range(NIGHTS):
        is_sound = number < QUIET or chance.random() < 0.6
        check = {"reads": ["t1"], "writes": [], "checks": {"unique": is_sound}, "after": HOUR}
        events += night(number, "check", **check)
        rows = 1_000 if number < QUIET or chance.random() < 0.7 else 5
        events.append(measured("in0", day(number, -HOUR), rows))
    for _ in range(3):
        source, target = (f"t{number}" for number in sorted(chance.sample(range(JOBS), 2)))
        events += run(f"link_{source}_{target}", [source], [target], day(chance.randrange(NIGHTS)))
    alias = dataset(f"t{chance.randrange(JOBS)}", symlinks=symlink(f"in{JOBS - 1}", "db"))
    events.append(dataset_event(alias, day(chance.randrange(NIGHTS))))
    return events


def measured(name, time, rows):
    facets = {"dataQualityMetrics": {"rowCount": rows, "columnMetrics": {}}}
    return {"eventTime": time.isoformat(), "dataset": dataset(name) | {"facets": facets}}


def listed(catalog):
    """Leave out what rests on probabilities, which may lag the statistics of tables by a day."""
    return [
        replace(found, at_risk=sorted(asset.id for asset in found.at_risk), path=(), path_ids=())
        for found in catalog.incidents(limit=1_000)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_batching_gives_the_incidents_of_a_rebuild(seed, either_catalog, monkeypatch):
    catalog, chance = either_catalog, random.Random(seed)
    events = history(chance)
    lateness = timedelta(days=chance.choice([0, 2, 30]))
    events.sort(key=lambda e: datetime.fromisoformat(e["eventTime"]) + chance.random() * lateness)
    monkeypatch.setattr(projection, "MAX_AT_ONCE", chance.choice([3, 1_000]))
    monkeypatch.setattr(projection, "MIN_AT_ONCE", 3)
    size = len(events) // 2
    while events:
        batch, events, size = events[:size], events[size:], chance.randrange(1, 30)
        catalog.ingest(batch)
        if chance.random() < 0.3:
            record_missing_runs(catalog._store, datetime.fromisoformat(batch[-1]["eventTime"]))
        if (found := catalog.incidents(limit=3)) and chance.random() < 0.3:
            decide = chance.choice([catalog.acknowledge, catalog.accept, catalog.resolve])
            decide(chance.choice(found).id)
    kept = listed(catalog)

    monkeypatch.setattr(projection, "MIN_AT_ONCE", 1_000)
    monkeypatch.setattr(projection, "MAX_AT_ONCE", 1_000)
    catalog.rebuild()
    assert kept == listed(catalog) != []


def at_risk(catalog):
    return sorted(asset.name for asset in catalog.incidents()[0].at_risk)


@pytest.fixture
def described(monkeypatch):
    """List the incidents as they are described."""
    ids, describe = [], Describer.describe
    monkeypatch.setattr(Describer, "describe", lambda s, g: ids.append(g.root.id) or describe(s, g))
    return ids


def test_ordinary_runs_leave_incidents_as_they_are(either_catalog, described, monkeypatch):
    others = [("feed", ["z"], ["a"]), ("report", ["b"], ["c"]), ("sibling", ["a"], ["d"])]
    either_catalog.ingest(night(0, error="boom"), *(run(*other, day(0)) for other in others))
    before = either_catalog.incidents()

    monkeypatch.setattr(projection, "gather_runs", None)
    for number in range(1, 4):
        either_catalog.ingest(*(run(*other, day(number)) for other in others))
        assert either_catalog.incidents() == before
    assert len(described) == 1


def test_what_is_at_risk_follows_the_lineage(either_catalog):
    either_catalog.ingest(night(0, error="boom"))
    assert at_risk(either_catalog) == ["b"]
    either_catalog.ingest(night(1, "report", reads="b", writes="c"))
    assert at_risk(either_catalog) == ["b", "c"]
    either_catalog.ingest(nights(*[{}] * 20, start=2, job="report", reads="x", writes="c"))
    assert at_risk(either_catalog) == ["b"]


def test_so_it_does_an_inferred_edge_and_its_rejection(catalog):
    catalog.ingest(night(0, error="boom"))
    assert at_risk(catalog) == ["b"]
    catalog.ingest(finding(flow("b", "copy")))
    assert at_risk(catalog) == ["b", "copy"]
    catalog.reject_flow("b", "copy")
    assert at_risk(catalog) == ["b"]


def test_a_reader_that_comes_during_a_prediction_is_not_missed(catalog, monkeypatch):
    catalog.ingest(night(0, error="boom"))
    save = reading.IncidentReader.save

    def save_late(reader, store):
        catalog.ingest(night(1, "report", reads="b", writes="c"))
        projection.update_incidents(store)
        save(reader, store)

    with monkeypatch.context() as patch:
        patch.setattr(reading.IncidentReader, "save", save_late)
        assert at_risk(catalog) == ["b"]
    assert at_risk(catalog) == ["b", "c"]


def test_a_new_model_or_a_new_day_predicts_again(catalog, described, monkeypatch):
    catalog.ingest(night(0, error="boom"))
    catalog.incidents()
    monkeypatch.setattr(reading, "trained_model_id", lambda _: "another")
    monkeypatch.setattr(reading, "MAX_DESCRIPTION_AGE", timedelta(0))
    for _ in range(2):
        catalog.incidents()
    assert len(described) == 3


def test_a_failure_counts_once_its_retry_is_overdue(either_catalog, monkeypatch):
    now = datetime.now(UTC)
    retry = {"airflow": {"taskInstance": {"try_number": 1}, "task": {"retries": 2}}}
    either_catalog.ingest(run("load", time=now - timedelta(minutes=2), ending="FAIL", facets=retry))
    assert either_catalog.incidents() == []

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return now + timedelta(days=2)

    monkeypatch.setattr(projection, "datetime", Later)
    assert [found.status for found in either_catalog.incidents()] == ["open"]
    with either_catalog._store.reading() as connection:
        assert incidents.is_current(connection, 0)


def test_a_gap_upstream_is_carried_even_if_it_comes_later(either_catalog):
    either_catalog.ingest(night(0, error="boom"), night(0, "aside", reads="p", writes="q"))
    assert either_catalog.incidents()[0].gaps == ()

    unread = {"downriver_gaps": {"reasons": ["a cursor was not read"]}}
    either_catalog.ingest(
        night(1, "feed", reads="z", writes="a", job_facets=unread),
        night(1, "aside", reads="p", writes="q", job_facets=unread),
    )
    assert [gap.job.name for gap in either_catalog.incidents()[0].gaps] == ["feed"]
