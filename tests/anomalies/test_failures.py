"""Blips that pass on another try are quiet, and hide no failure that stays."""

from datetime import UTC, datetime, timedelta

import pytest

from downriver.sources.executions import Execution, StatementReader
from tests.anomalies.nights import flagged, night, nights
from tests.support.events import day, event, run

BUSY = {"error": "busy"}
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def blips(count):
    return [night(n, **BUSY) + night(n, after=300) for n in range(count)]


def attempt(time, number, ending="FAIL", task=0):
    airflow = {"task": {"retries": 2}, "taskInstance": {"try_number": number}}
    return run(
        "load", time=time, ending=ending, facets={"airflow": airflow}, run_id=f"{time}{task}"
    )


def statuses(catalog):
    return [incident.resolution or incident.status for incident in catalog.incidents()]


def test_a_flaky_job_is_quiet_until_a_failure_stays(either_catalog):
    either_catalog.ingest(*blips(7))
    assert flagged(either_catalog, "failure") == [0, 1, 2, 3]

    either_catalog.ingest(nights(BUSY, BUSY, start=7))
    assert flagged(either_catalog, "failure") == [0, 1, 2, 3, 7, 8]
    assert len(either_catalog.incidents(status="open")) == 1


def test_a_retry_that_arrives_late_or_is_forgotten_counts_in_its_place(either_catalog):
    either_catalog.ingest(attempt(day(0), 1))
    assert statuses(either_catalog) == ["open"]
    either_catalog.ingest(attempt(day(0, 300), 2, "COMPLETE"), label="retry")
    assert statuses(either_catalog) == []
    either_catalog.forget(ingest="retry")
    assert statuses(either_catalog) == ["open"]


def test_a_task_is_given_time_to_try_again(catalog):
    catalog.ingest(attempt(datetime.now(UTC) - MINUTE, 1))
    assert statuses(catalog) == []


def test_a_retry_that_is_under_way_is_waited_for(catalog):
    catalog.ingest(attempt(day(0), 1), event("load", time=day(0, 300), kind="START"))
    assert statuses(catalog) == []


def test_the_next_run_of_its_dag_is_no_retry(catalog):
    catalog.ingest(*(attempt(day(0) + hours * HOUR, 1) for hours in range(3)))
    assert (statuses(catalog), len(catalog.incidents()[0].anomalies)) == (["open"], 3)


def test_each_of_a_mapped_tasks_failures_needs_its_own_retry(catalog):
    catalog.ingest(*(attempt(day(0, n), 1, task=n) for n in range(2)))
    catalog.ingest(attempt(day(0, 300), 2, "COMPLETE"))
    assert len(flagged(catalog, "failure")) == 1
    catalog.ingest(attempt(day(0, 301), 2, "COMPLETE"))
    assert statuses(catalog) == []


@pytest.mark.parametrize(
    ("times", "is_found"),
    [
        ([0, 1, 2, 3], False),
        ([0, 180], False),
        ([0, 1_440], True),
        ([0, 60, 120], True),
    ],
)
def test_a_logged_write_that_never_worked_is_no_typo_once_it_keeps_coming(catalog, times, is_found):
    reader = StatementReader("test", "postgres")
    executions = [
        Execution(
            where="log",
            key=str(minutes),
            sql="INSERT INTO total SELECT cuont(*) FROM trades",
            namespace="postgres://db",
            ended=day(0) + minutes * MINUTE,
            error="no such function",
        )
        for minutes in times
    ]
    catalog.ingest([found.event for one in executions for found in reader.read(one)])

    assert statuses(catalog) == ["open"] * is_found


def test_a_check_that_keeps_coming_back_is_found_each_time(catalog):
    catalog.ingest(nights(*[{"checks": {"unique": ok}} for ok in (True, False) * 6]))

    assert flagged(catalog, "failure") == [1, 3, 5, 7, 9, 11]


def test_a_check_that_does_not_run_has_not_passed(catalog):
    catalog.ingest(nights({"checks": {"unique": False}}, *[{"checks": {"other": True}}, {}] * 8))

    assert statuses(catalog) == ["open"]
