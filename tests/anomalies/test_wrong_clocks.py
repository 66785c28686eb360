"""Events that are dated in the future."""

import lzma
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import downriver
from downriver.store.entries import make_entry
from downriver.store.queries import microseconds
from tests.anomalies.nights import QUIET, night, nights
from tests.sources.dbt import artifacts as dbt
from tests.support.events import (
    START,
    dataset,
    dataset_event,
    day,
    event,
    job_event,
    lifecycle,
    run,
    schema,
)

NOW = datetime.now(UTC)
NEXT_YEAR = (NOW - START).days + 365


def standing(catalog):
    return [(i.root_cause.job.name, i.anomalies[0].kind) for i in catalog.incidents(status="open")]


def current(catalog):
    graph = catalog.lineage()
    names = {one.id: one.name.split(".")[-1] for one in graph.datasets}
    return {f"{names[e.source]}>{names[e.target]}" for e in graph.edges if e.current}


def test_a_run_dated_next_year_hides_no_failure(either_catalog):
    report = either_catalog.ingest(nights(*[{}] * QUIET), night(NEXT_YEAR))
    either_catalog.ingest(night(QUIET, error="down"))

    for _ in range(2):
        assert standing(either_catalog) == [("load", "failure")]
        assert either_catalog.profile("load").schedule.next_due < day(QUIET + 2)
        (told,) = either_catalog.status().unresolved
        either_catalog.rebuild()
    assert (told.where, told.reason) == ("load", report.notices[0].reason)
    assert f"2 events were dated up to {day(NEXT_YEAR):%Y-%m-%d}" in told.reason
    assert all(one in list(either_catalog.export()) for one in night(NEXT_YEAR))


def test_a_start_dated_next_year_does_not_undo_its_failure(catalog):
    start, ending = run("load", ending="FAIL")
    catalog.ingest({**start, "eventTime": day(NEXT_YEAR).isoformat()}, ending)
    assert standing(catalog) == [("load", "failure")]


def test_a_failure_dated_next_year_counts_from_its_arrival(catalog):
    catalog.ingest(night(0), night(NEXT_YEAR, error="down"))
    (incident,) = catalog.incidents(status="open")
    assert NOW <= incident.opened <= datetime.now(UTC)
    catalog.rebuild()
    assert catalog.incidents() == [incident]

    catalog.ingest(event("load", ["a"], ["b"], datetime.now(UTC)))
    assert standing(catalog) == []


def test_a_heartbeat_dated_next_year_is_no_sign_of_life(catalog):
    stream = {"kind": "RUNNING", "run_id": "r", "jobType": {"processingType": "STREAMING"}}
    times = [*(day(0, 900 * beat) for beat in range(200)), day(NEXT_YEAR)]
    catalog.ingest(event("enrich", ["a"], ["b"], time, **stream) for time in times)
    assert "Has said nothing" in catalog.incidents(overdue=True)[0].root_cause.details


def test_a_local_time_taken_for_utc_is_examined_as_ever(catalog):
    ahead = NOW + timedelta(hours=13)
    assert not catalog.ingest(run("load", time=ahead, ending="FAIL")).notices
    assert standing(catalog) == [("load", "failure")]
    catalog.ingest(run("load", time=ahead + timedelta(minutes=5)))
    assert standing(catalog) == []


def test_one_run_some_hours_ahead_does_not_clear_the_next_failure(catalog):
    catalog.ingest(run("load", time=NOW + timedelta(hours=13)))
    catalog.ingest(run("load", time=NOW, ending="FAIL"))
    assert standing(catalog) == [("load", "failure")]


@pytest.mark.parametrize("ahead", [400, 0.9, 0.5])
def test_a_nominal_time_ahead_makes_no_backfills_of_later_runs(catalog, ahead):
    def dated(number, nominal, rows=1_000):
        facet = {"nominalTime": {"nominalStartTime": nominal.isoformat()}}
        return [
            {**one, "run": {**one["run"], "facets": one["run"]["facets"] | facet}}
            for one in night(number, rows=rows)
        ]

    catalog.ingest(one for n in range(QUIET) for one in dated(n, day(n - 3)))
    catalog.ingest(dated(QUIET, day(QUIET + ahead)), dated(QUIET + 1, day(QUIET - 2), rows=0))
    assert standing(catalog) == [("load", "volume")]


def test_statements_from_the_future_outrank_nothing(catalog):
    then = day(NEXT_YEAR)
    catalog.ingest(
        job_event("load", ["wrong"], ["b"], then),
        dataset_event(dataset("b", schema=schema("wrong")), then),
        event("tidy", [], [dataset("a", lifecycleStateChange=lifecycle("DROP"))], then),
    )
    catalog.ingest(job_event("load", ["a"], [dataset("b", schema=schema("x"))]))

    assert current(catalog) == {"a>b"}
    assert [column.name for column in catalog.dataset("b").columns] == ["x"]
    assert [problem.where for problem in catalog.status().unresolved] == ["b", "load", "tidy"]


@pytest.mark.parametrize(
    "wrong", [dbt.MODELS, {"a": ["raw"], "b": ["raw"]}, {"a": ["raw"], "b": ["a"]}]
)
def test_a_manifest_from_the_future_does_not_hold_back_the_next(catalog, wrong):
    catalog.ingest(dbt.target("first", dbt.manifest(0)))
    assert catalog.ingest(dbt.target("wrong", dbt.manifest(NEXT_YEAR + 365, wrong))).notices
    catalog.ingest(dbt.target("next", dbt.manifest(1, {"a": ["raw"], "b": ["raw"]})))
    assert current(catalog) == {"raw>a", "raw>b"}


def test_a_released_store_is_mended_as_it_opens(tmp_path):
    file, released = tmp_path / "old.db", Path(__file__).parents[1] / "releases/0.1.0.db.xz"
    file.write_bytes(lzma.decompress(released.read_bytes()))
    with closing(sqlite3.connect(file)) as old, old:
        for one in [*night(0, "blinded", error="down"), *night(NEXT_YEAR, "blinded")]:
            entry, time = make_entry(one, START), datetime.fromisoformat(one["eventTime"])
            old.execute(
                "INSERT INTO events (digest, time, ingest_id, body) "
                "SELECT ?, ?, min(id), ? FROM ingests",
                (entry.digest, microseconds(time), entry.body),
            )

    with downriver.open(file) as catalog:
        assert ("blinded", "failure") in standing(catalog)
        assert "blinded" in [problem.where for problem in catalog.status().unresolved]
