"""Runs that never came, or never ended."""

from datetime import UTC, datetime

import pytest

from downriver.incidents.missing_runs import record_missing_runs
from downriver.monitoring.schedule import Schedule
from tests.anomalies.nights import QUIET, night, nights
from tests.support.events import START, day, run

HOUR = 3_600


def checked_at(catalog, moment):
    record_missing_runs(catalog._store, moment)
    return [(i.root_cause.job.name, i.status, i.root_cause.details) for i in catalog.incidents()]


def test_a_run_that_never_came_is_an_incident_until_it_does(either_catalog):
    either_catalog.ingest(nights(*[{}] * QUIET))
    words = "Did not run, where it runs every 24.0 h and was expected at 2026-01-15 02:00 UTC."

    assert checked_at(either_catalog, day(14, 2 * HOUR)) == []
    assert checked_at(either_catalog, day(14, 3 * HOUR)) == [("load", "open", words)]
    either_catalog.ingest(night(14, after=5 * HOUR))
    assert checked_at(either_catalog, day(14, 6 * HOUR)) == [("load", "resolved", words)]


def test_a_run_whose_events_were_only_delayed_was_never_missing(catalog):
    catalog.ingest(nights(*[{}] * QUIET))
    assert checked_at(catalog, day(14, 3 * HOUR))
    catalog.ingest(night(14))
    assert catalog.incidents() == []


@pytest.mark.both_engines
def test_a_run_that_never_ended(catalog):
    started, ended = night(14, seconds=2 * HOUR)
    catalog.ingest(nights(*[{}] * QUIET), started)

    assert checked_at(catalog, day(14, 300)) == []
    ((_, status, details),) = checked_at(catalog, day(14, HOUR))
    assert (status, details) == (
        "open",
        "Began at 2026-01-15 02:00 UTC and has not ended, where it takes about 60.0 s.",
    )
    waited = catalog.incidents()[0].id
    catalog.ingest(ended)
    (incident,) = catalog.incidents()
    assert {"freshness", "duration"} <= {anomaly.kind for anomaly in incident.anomalies}
    assert catalog.incident(waited).incident == incident


@pytest.mark.parametrize("idle", [2, 3, 5, 6, 30, 365])
@pytest.mark.parametrize("count", [10, 16, 45])
def test_a_gap_after_a_trial_run_is_no_usual_pause(idle, count):
    for first in range(7):
        schedule = learned([first, *range(first + idle + 1, first + idle + 1 + count)])
        assert schedule.due().overdue - schedule.last < 28 * HOUR


def learned(days):
    schedule = Schedule()
    for time in (day(number).timestamp() for number in days):
        due = schedule.due()
        schedule.learn(time, was_reported=bool(due and due.is_missed_by(time)), is_accepted=False)
    return schedule


def days_to_next(days):
    schedule = learned(days)
    return (schedule.due().expected - schedule.last) / (24 * HOUR)


def test_a_long_pause_is_expected_only_in_its_turn_once_it_has_come_twice():
    first_ten = [30 * month + number for month in range(3) for number in range(10)]
    assert [days_to_next(first_ten[:count]) for count in (20, 24, 30)] == [1, 1, 21]


def test_weekends_are_remembered_over_a_long_stop():
    weekdays = [n for n in (*range(4, 30), *range(95, 100)) if day(n).weekday() < 5]
    assert days_to_next(weekdays) == 3


def test_two_trial_runs_do_not_widen_the_grace():
    schedule = learned([0, 30, *range(66, 80)])
    assert schedule.due().overdue - schedule.last < 28 * HOUR


def test_a_job_with_a_trial_run_long_ago_is_missed_on_the_first_night(catalog):
    catalog.ingest(night(-365), nights(*[{}] * QUIET))
    ((_, status, details),) = checked_at(catalog, day(QUIET, 3 * HOUR))
    assert (status, details[:11]) == ("open", "Did not run")


@pytest.mark.both_engines
@pytest.mark.parametrize("is_killed", [False, True])
def test_runs_that_hang_are_one_incident_until_one_completes(catalog, is_killed):
    catalog.ingest(nights(*[{}] * QUIET))
    for number in range(QUIET, QUIET + 4):
        started, killed = night(number, seconds=2 * HOUR, error="timed out")
        catalog.ingest(started)
        assert [status for _, status, _ in checked_at(catalog, day(number, HOUR))] == ["open"]
        catalog.ingest([killed] if is_killed else [])
        assert open_ids(catalog) == [catalog.incidents()[0].id]
    catalog.ingest(nights({}, {}, start=QUIET + 4), night(QUIET + 6)[0])
    assert [status for _, status, _ in checked_at(catalog, day(QUIET + 6, HOUR))] == [
        "open",
        "resolved",
    ]


def open_ids(catalog):
    return [found.id for found in catalog.incidents(status="open")]


@pytest.mark.both_engines
def test_a_miss_that_is_over_does_not_open_again_as_it_ages(catalog):
    catalog.ingest(nights(*[{}] * QUIET))
    checked_at(catalog, day(QUIET, 3 * HOUR))
    catalog.ingest(night(QUIET + 1))

    assert open_ids(catalog) == []
    catalog.ingest(nights({}, {}, {}, start=QUIET + 2))
    assert open_ids(catalog) == []


def test_a_pipeline_that_did_not_run_is_one_incident(catalog):
    plain = [{}] * QUIET
    catalog.ingest(
        nights(*plain, job="dag", reads=[], writes=[]),
        nights(*plain, job="one", pipeline="dag", after=1),
        nights(*plain, job="two", pipeline="dag", reads=["x"], writes=["y"], after=1),
        nights(*plain, job="report", reads=["y"], writes=["z"], after=HOUR),
    )

    assert [name for name, *_ in checked_at(catalog, day(15))] == ["dag"]
    assert len(catalog.incidents()[0].anomalies) == 4


def test_weekends_and_ad_hoc_jobs_are_not_waited_for(catalog):
    weekdays = ([{}] * 2 + [None] * 2 + [{}] * 3) * 3 + [{}] * 2
    by_hand = [event for n in range(30) for event in night(0, "by_hand", after=n * 900)]
    catalog.ingest(nights(*weekdays), by_hand)

    assert checked_at(catalog, day(24, 20 * HOUR)) == []
    assert [name for name, *_ in checked_at(catalog, day(25, 3 * HOUR))] == ["load"]


def test_a_new_job_that_stops_before_its_first_weekend_is_missed_after_it(catalog):
    catalog.ingest(event for hour in range(46) for event in night(0, after=hour * HOUR))

    assert checked_at(catalog, day(4)) == []
    assert [name for name, *_ in checked_at(catalog, day(6))] == ["load"]


def test_a_trial_run_does_not_stand_in_for_the_missing_one(catalog):
    trial = {"downriver_environment": {"name": "ci", "production": False}}
    catalog.ingest(nights(*[{}] * QUIET), run("load", time=day(QUIET), facets=trial))
    assert [status for _, status, _ in checked_at(catalog, day(30))] == ["open"]


def test_the_demo_is_not_waited_for(catalog):
    catalog.ingest(nights(*[{}] * QUIET), label="demo")
    assert checked_at(catalog, day(90)) == []


def test_fail_on_looks_for_overdue_runs(command, catalog):
    today = (datetime.now(UTC) - START).days
    catalog.ingest(nights(*[{}] * QUIET, start=today - QUIET - 2))

    assert command.json("incidents") == {"incidents": []}
    command.run("incidents", "--fail-on", "critical")
    assert "Did not run" in command.run("incidents", "--fail-on", "high", status=1).stdout
    assert "until" in command.run("incidents", "silence", "--job", "load", "--for", "2h").stdout
    command.run("incidents", "--fail-on", "any")
    assert "low, medium" in command.run("incidents", "--fail-on", "bad", status=2).stderr


def test_an_empty_variable_in_a_script_is_not_taken_for_nothing_asked(command, catalog):
    catalog.ingest(nights({}))

    assert "low, medium" in command.run("incidents", "--fail-on", "", status=2).stderr
    assert "a job" in command.run("incidents", "silence", "--for", "2h", status=2).stderr
    assert "has the id" in command.run("incidents", "accept", "", status=2).stderr


def test_a_silence_is_lifted_only_when_nothing_else_is_asked(command, catalog):
    catalog.ingest(nights({}))
    made = catalog.silence(job="load")

    mixed = command.run("incidents", "silence", "--lift", made.id, "--for", "2h", status=2)
    assert "give --lift alone" in mixed.stderr
    assert catalog.silences() == [made]
    assert command.json("incidents", "silence", "--lift", made.id) == {"silences": []}
