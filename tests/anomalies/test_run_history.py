"""A job's runs, comparisons and bottlenecks."""

import msgspec
import pytest
from sqlalchemy import Engine, event

from downriver.model.errors import UnknownNameError
from downriver.monitoring.profiles import load_history
from tests.anomalies.nights import QUIET, night, nights
from tests.support.events import day

OLD = {"sql": "insert into b select sum(x) from a where n > 1", "rows": 100}
NEW = {"sql": "insert into b select avg(x) from a where n > 2", "rows": 10, "seconds": 600}


def test_runs_show_the_bands_that_they_were_judged_by(either_catalog):
    either_catalog.ingest(nights(*[{}] * QUIET, {"seconds": 600}, {}))

    first, *_, slow, after = either_catalog.runs("load")
    (incident,) = either_catalog.incidents()
    assert (first.bands, slow.anomalies[0], after.anomalies) == ((), "duration", ())
    assert (slow.bands[0], slow.similarity) == (
        incident.anomalies[0].measurement,
        incident.anomalies[0].similarity,
    )
    assert either_catalog.runs("load", limit=1, until=slow.time) == [slow]


def test_a_history_stays_the_same_size_and_old_runs_can_still_be_shown(catalog):
    def size():
        with catalog._store.reading() as connection:
            return len(msgspec.msgpack.encode(load_history(connection, job_id)[0]))

    def runs(numbers):
        return (
            night(n / 4, seconds=60 + n % 7, functions={f"f{n}": 1}, parameters={"id": [f"v{n}"]})[
                1
            ]
            for n in numbers
        )

    catalog.ingest(runs(range(2_100)))
    job_id = catalog.job("load").job.id
    before = size()
    catalog.ingest(runs(range(2_100, 3_000)))

    assert size() < 1.1 * before
    assert [run.time.date() for run in catalog.runs("load", limit=1, until=day(100.1))] == [
        day(100).date()
    ]


def test_the_new_runs_of_many_jobs_are_read_together(either_catalog):
    def count(*_):
        statements.append(None)

    jobs, statements = [f"job_{number}" for number in range(100)], []
    either_catalog.ingest(sent for job in jobs for sent in nights({}, job=job, writes=[job]))
    event.listen(Engine, "before_cursor_execute", count)
    try:
        either_catalog.ingest(sent for job in jobs for sent in night(1, job, writes=[job]))
    finally:
        event.remove(Engine, "before_cursor_execute", count)
    # One by one, each job would take four.
    assert 0 < len(statements) < 3 * len(jobs)
    assert [len(either_catalog.runs(job)) for job in jobs[::33]] == [2] * 4


@pytest.mark.both_engines
def test_two_runs_or_periods_are_compared(command, catalog):
    catalog.ingest(nights(*[OLD] * 3, NEW))

    compared = catalog.compare("load", "2026-01-01..2026-01-03", "last")
    assert (compared.before.runs, compared.after.runs) == (3, 1)
    assert [(d.name, d.before, d.after) for d in (*compared.metrics, *compared.functions)] == [
        ("duration_seconds", 60, 600),
        ("rows_written", 100, 10),
        ("avg", None, 1),
        ("sum", 1, None),
    ]
    assert [(p.name, p.before, p.after) for p in compared.parameters] == [("n > ?", (1,), (2,))]
    run_id = catalog.runs("load")[-1].run_id
    assert catalog.compare("load", "..2026-01-03", run_id[:8]) == compared
    assert "-90%" in command.run("profile", "load", "--compare", "previous", "last").stdout
    with pytest.raises(UnknownNameError, match="a run's id"):
        catalog.compare("load", "yesterday", "last")
    with pytest.raises(UnknownNameError, match="no finished run"):
        catalog.compare("load", "2020-01-01", "last")


@pytest.mark.both_engines
def test_bottlenecks(command, catalog):
    jobs = {
        "quick": ("a", "b", 10),
        "slow": ("x", "y", 500),
        "join": ("by", "c", 30),
        "back": ("c", "a", 1),
    }
    for job, (reads, writes, seconds) in jobs.items():
        catalog.ingest(nights(*[{}] * 12, job=job, reads=reads, writes=writes, seconds=seconds))
    growing = [{"metrics": {"seconds:parse": 1 + n}, "seconds": 20} for n in range(12)]
    catalog.ingest(nights(*growing, job="aside", reads="p", writes="q"))

    to_c, of_all = catalog.bottlenecks("c"), catalog.bottlenecks(limit=3)

    assert [(leg.job.name, leg.seconds) for leg in to_c.critical_path] == [
        ("slow", 500),
        ("join", 30),
    ]
    assert "aside" not in {cost.job.name for cost in to_c.costliest}
    assert [cost.job.name for cost in of_all.costliest] == ["slow", "join", "aside"]
    assert [(cost.job.name, cost.step) for cost in of_all.fastest_growing] == [("aside", "parse")]
    assert "Critical path to c: 8.8 min" in command.run("profile", "c", "--bottlenecks").stdout
