"""Very many anomalies at once, or over the years."""

from downriver.incidents import grouping, projection
from downriver.incidents.missing_runs import record_missing_runs
from tests.anomalies.nights import QUIET, night, nights
from tests.support.events import day

HOUR = 3_600


def apart(number):
    return {"job": f"job_{number}", "reads": [f"in_{number}"], "writes": [f"out_{number}"]}


def causes(catalog):
    return sorted(incident.root_cause.job.name for incident in catalog.incidents())


def test_a_scheduler_that_stops_is_one_incident(catalog):
    for number in range(6):
        catalog.ingest(nights(*[{}] * QUIET, after=number * HOUR / 2, **apart(number)))

    record_missing_runs(catalog._store, day(14, 3 * HOUR))
    assert causes(catalog) == ["job_0", "job_1"]
    record_missing_runs(catalog._store, day(14, 6 * HOUR))
    (incident,) = catalog.incidents()
    assert incident.causes[0].why.startswith("It was the first of many")


def test_so_are_two_whole_pipelines_that_do_not_start(catalog):
    for number in range(2):
        dag = f"dag_{number}"
        catalog.ingest(
            nights(*[{}] * QUIET, job=dag, reads=[], writes=[], after=600 * number),
            nights(*[{}] * QUIET, pipeline=dag, after=600 * number + 1, **apart(number)),
        )
    record_missing_runs(catalog._store, day(14, 6 * HOUR))

    assert causes(catalog) == ["dag_0"]


def test_many_jobs_with_one_error_are_one_incident(catalog):
    errors = ["the warehouse is down"] * 6 + ["no such column"]
    catalog.ingest(
        [e for n, error in enumerate(errors) for e in night(0, error=error, after=n, **apart(n))]
    )

    assert causes(catalog) == ["job_0", "job_6"]


def test_a_run_is_weighed_against_few_others_however_many_there_are(catalog, monkeypatch):
    count, weighed = 300, []
    weigh = grouping.cause_weight
    monkeypatch.setattr(projection, "QUICK_SECONDS", 0)  # As on the slowest of machines.
    monkeypatch.setattr(grouping, "cause_weight", lambda *a: weighed.append(1) or weigh(*a))
    catalog.ingest(
        night(0, "first", writes=["t_0"], error="no file"),
        [
            event
            for n in range(1, count)
            for event in night(
                0, f"j{n}", reads=[f"t_{n // 50}"], writes=[f"t_{n}"], after=60 * n, error=f"{n}"
            )
        ],
    )

    assert causes(catalog) == ["first"]
    assert len(weighed) < 30 * count


def test_old_incidents_are_neither_read_nor_regrouped(either_catalog, monkeypatch):
    either_catalog.ingest(nights(*[{"error": "boom"}, *[{}] * 9] * 12))
    record_missing_runs(either_catalog._store, day(121))
    either_catalog.ingest(nights(*[{"error": "boom"}, *[{}] * 9] * 4, start=122))
    old = either_catalog.incidents()

    read, gather = [], projection.gather_runs
    monkeypatch.setattr(
        projection, "gather_runs", lambda *a: read.extend(runs := gather(*a)) or runs
    )
    either_catalog.ingest(night(162, error="boom"))
    new, *rest = either_catalog.incidents()
    assert (new.status, rest) == ("open", old)
    assert min(run.ended for run in read) > day(150)
    assert either_catalog.incidents(limit=2) == [new, old[0]]
    assert either_catalog.incident(old[-1].id).incident == old[-1]
