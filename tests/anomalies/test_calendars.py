"""Schedules as people really keep them: office hours, summer time, retries and backfills."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from downriver.incidents.missing_runs import record_missing_runs
from tests.anomalies.nights import anomalies, flagged, kinds
from tests.support.events import dataset, day, run

HOUR = timedelta(hours=1)
MINUTE = timedelta(minutes=1)
MONDAY = day(4)


def turn(began, nominal=None, rows=1000, **more):
    """A run for the day of `nominal`, which it states."""
    facets = {"nominalTime": {"nominalStartTime": nominal.isoformat()}} if nominal else {}
    sql = f"insert into b select x from a where d = '{nominal or began:%Y-%m-%d}'"
    output = dataset("b", outputStatistics={"rowCount": rows})
    return run("load", ["a"], [output], began, facets=facets, sql={"query": sql}, **more)


def local(zone, first, days, hours, weekdays=7):
    moments = (
        datetime(*first, hour, tzinfo=ZoneInfo(zone)) + timedelta(days=elapsed)
        for elapsed in range(days)
        for hour in hours
    )
    return [moment.astimezone(UTC) for moment in moments if moment.weekday() < weekdays]


def every(interval, count, first=MONDAY):
    return [first + interval * number for number in range(count)]


OFFICE = range(8, 19)
KEPT = {
    "office hours as summer time ends": local("Europe/Berlin", (2025, 10, 6), 26, OFFICE, 5),
    "office hours as it begins": local("America/New_York", (2026, 2, 16), 26, OFFICE, 5),
    "office hours far to the east": local("Australia/Sydney", (2026, 1, 5), 17, OFFICE, 5),
    "office hours far to the west": local("America/Vancouver", (2026, 1, 5), 17, OFFICE, 5),
    "office hours from a Friday": local("Europe/Berlin", (2026, 1, 9), 17, OFFICE, 5),
    "every hour of a weekday": local("America/New_York", (2026, 1, 5), 17, range(24), 5),
    "morning and evening": local("Europe/Berlin", (2025, 10, 6), 26, (6, 22)),
    "every six hours": [
        moment + MINUTE * (number % 2 if number > 70 else 0)
        for number, moment in enumerate(local("Europe/Berlin", (2025, 10, 6), 26, (0, 6, 12, 18)))
    ],
    "on the first of the month": [
        datetime(2024 + n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in range(24)
    ],
    "Monday, Wednesday and Friday": [m for m in every(24 * HOUR, 70) if m.weekday() in (0, 2, 4)],
    "Tuesday to Saturday": [m for m in every(24 * HOUR, 50) if 1 <= m.weekday() <= 5],
}


@pytest.mark.parametrize("story", KEPT)
def test_a_schedule_that_is_kept_raises_nothing(catalog, story):
    catalog.ingest([event for moment in KEPT[story] for event in turn(moment)])

    assert [anomaly.details for anomaly in anomalies(catalog)] == []


@pytest.mark.parametrize("first", [MONDAY, day(0), day(2)], ids=["Monday", "Thursday", "Saturday"])
@pytest.mark.parametrize("count", [24, 60])
def test_a_young_hourly_job_is_late_on_any_day(catalog, first, count):
    moments = every(HOUR, count, first)
    catalog.ingest([event for m in [*moments, moments[-1] + 6 * HOUR] for event in turn(m)])

    assert kinds(catalog) == {"freshness"}


def test_a_job_that_runs_every_minute_is_missed_within_the_hour(catalog):
    moments = every(MINUTE, 1_500)
    catalog.ingest([event for moment in moments for event in turn(moment)])
    record_missing_runs(catalog._store, moments[-1] + HOUR)

    (incident,) = catalog.incidents()
    assert "every 10.0 min or less" in incident.root_cause.details


def daily_rows(moment):
    return 300 if moment.weekday() >= 5 else 1000


def test_a_backfill_is_examined_by_the_days_that_it_is_for(catalog):
    nights = every(24 * HOUR, 30)
    again = every(15 * MINUTE, 25, nights[-1] + 8 * HOUR)
    catalog.ingest(
        [event for night in nights for event in turn(night, night, daily_rows(night))],
        [
            e
            for at, night in zip(again, nights, strict=False)
            for e in turn(at, night, daily_rows(night))
        ],
    )
    record_missing_runs(catalog._store, nights[-1] + 23 * HOUR)
    assert [anomaly.details for anomaly in anomalies(catalog)] == []

    record_missing_runs(catalog._store, nights[-1] + 28 * HOUR)
    assert kinds(catalog) == {"freshness"}


def test_a_burst_of_runs_by_hand_is_no_new_schedule(catalog):
    nights = every(24 * HOUR, 20)
    burst = every(15 * MINUTE, 25, nights[-1] + 8 * HOUR)
    catalog.ingest([event for moment in nights + burst for event in turn(moment)])
    record_missing_runs(catalog._store, nights[-1] + 23 * HOUR)

    assert flagged(catalog, "freshness") == []


def test_a_job_that_is_moved_to_a_faster_schedule_learns_it(catalog):
    nights = every(24 * HOUR, 20)
    hours = every(HOUR, 5 * 24, nights[-1] + HOUR)
    catalog.ingest([event for moment in nights + hours for event in turn(moment)])
    assert flagged(catalog, "freshness") == []

    record_missing_runs(catalog._store, hours[-1] + 2 * HOUR)
    assert "freshness" in kinds(catalog)


def test_retries_are_one_incident_that_ends_with_their_success(catalog):
    nights = every(24 * HOUR, 20)
    tries = every(20 * MINUTE, 3, nights[-1] + 24 * HOUR)
    catalog.ingest(
        [event for night in nights for event in turn(night, night)],
        [event for at in tries[:2] for event in turn(at, tries[0], ending="FAIL")],
        turn(tries[2], tries[0]),
        turn(tries[0] + 24 * HOUR, tries[0] + 24 * HOUR),
    )

    assert [incident.status for incident in catalog.incidents()] == ["resolved"]
    assert kinds(catalog) == {"failure"}


def test_a_job_that_flaps_is_in_one_episode_until_it_is_calm(catalog):
    endings = ["COMPLETE", "COMPLETE", "FAIL"] * 10 + ["COMPLETE"] * 8
    moments = every(30 * MINUTE, len(endings))
    catalog.ingest(*(turn(at, ending=how) for at, how in zip(moments, endings, strict=True)))

    assert [incident.status for incident in catalog.incidents()] == ["resolved"] * 2
