"""Anomalies become incidents: one for each fault, with its cause."""

from datetime import timedelta
from random import Random

import pytest

import downriver
from downriver.model.errors import InputError, UnknownNameError
from tests.anomalies.nights import QUIET, night, nights
from tests.support.events import (
    column_lineage,
    dataset,
    dataset_event,
    day,
    job_event,
    schema,
    used,
)

SQL = "insert into b select sum(x) from a"
EDITED = {"sql": "insert into b select sum(md5(x)) from a"}
SLOW, EMPTY = {"seconds": 400}, {"rows": 0}
BOARD = dataset(
    "board", datasetType={"datasetType": "DASHBOARD"}, ownership={"owners": [{"name": "cfo"}]}
)
COPIES = column_lineage(p=[used("b.x")], q=[used("b.y")])
PIPELINE = {
    "make_b": {"reads": ["a"], "writes": ["b"], "nulls": {"x": 0, "y": 0}},
    "make_y": {"reads": ["x"], "writes": ["y"]},
    "make_c": {"reads": ["b"], "writes": ["c"], "nulls": {"p": 0, "q": 0}, "lineage": COPIES},
    "make_side": {"reads": ["b"], "writes": ["side"]},
    "check_side": {"reads": ["side"], "writes": [], "checks": {"unique": True}},
    "make_d": {"reads": ["c", "y"], "writes": ["d"]},
    "refresh": {"reads": ["d"], "writes": [BOARD]},
}


def pipeline(numbers, **faults):
    return [
        event
        for number in numbers
        for place, (job, plain) in enumerate(PIPELINE.items())
        if (fault := faults.get(job, {})) is not None
        for event in night(number, job, **{"after": place * 600, "rows": 1000} | plain | fault)
    ]


def on_night_14(catalog, **faults):
    catalog.ingest(pipeline(range(QUIET)), pipeline([14], **faults))
    return causes(catalog)


def causes(catalog):
    return {
        incident.root_cause.job.name: list(dict.fromkeys(a.job.name for a in incident.anomalies))
        for incident in catalog.incidents()
    }


def test_a_fault_and_its_effects_are_one_incident(either_catalog):
    on_night_14(either_catalog, make_b=EMPTY, make_c=EMPTY, make_d=SLOW)

    (incident,) = either_catalog.incidents()
    assert [cause.job.name for cause in incident.causes] == ["make_b", "make_c", "make_d"]
    assert sum(cause.score for cause in incident.causes) == pytest.approx(1, abs=0.01)
    assert incident.causes[1].why == "It went wrong too, but make_b could explain that."
    assert incident.path == ("b", "c", "d", "board")
    assert {asset.name for asset in incident.at_risk} == {"b", "c", "side", "d", "board"}
    assert incident.owners == ("cfo",)
    shown = either_catalog.incident(incident.id).lineage
    assert {found.name for found in shown.datasets} == {"a", "b", "c", "side", "d", "board"}


GROUPINGS = {
    "two faults whose effects meet": (
        {"make_b": SLOW, "make_y": SLOW, "make_d": SLOW},
        {"make_b": ["make_b"], "make_y": ["make_y", "make_d"]},
    ),
    "lost rows are a likelier cause than a delay": (
        {"make_b": EMPTY, "make_y": SLOW, "make_d": SLOW},
        {"make_b": ["make_b", "make_d"], "make_y": ["make_y"]},
    ),
    "a slow job that ended in time loses no rows": (
        {"make_b": SLOW, "make_d": EMPTY},
        {"make_b": ["make_b"], "make_d": ["make_d"]},
    ),
    "unless it also wrote somewhat more than usual": (
        {"make_b": SLOW | {"rows": 1150}, "check_side": {"checks": {"unique": False}}},
        {"make_b": ["make_b", "check_side"]},
    ),
    "nulls that flow": (
        {"make_b": {"nulls": {"x": 500, "y": 0}}, "make_c": {"nulls": {"p": 500, "q": 0}}},
        {"make_b": ["make_b", "make_c"]},
    ),
    "nulls in a column that those do not reach": (
        {"make_b": {"nulls": {"x": 500, "y": 0}}, "make_c": {"nulls": {"p": 0, "q": 500}}},
        {"make_b": ["make_b"], "make_c": ["make_c"]},
    ),
    "a check blames whoever wrote the table": (
        {"check_side": {"checks": {"unique": False}}},
        {"make_side": ["check_side"]},
    ),
    "or what fed that": (
        {"make_b": {"rows": 2000}, "check_side": {"checks": {"unique": False}}},
        {"make_b": ["make_b", "check_side"]},
    ),
    "two readers of one table": (
        {"make_c": EMPTY, "make_side": EMPTY},
        {"make_c": ["make_c", "make_side"]},
    ),
    "a run that began after it": (
        {"make_b": {"after": 1500, "seconds": 200}, "make_c": {"seconds": 900}},
        {"make_b": ["make_b"], "make_c": ["make_c"]},
    ),
    "a clock that is a little ahead": (
        {"make_b": {"after": 1230, **EMPTY}, "make_c": EMPTY},
        {"make_b": ["make_b", "make_c"]},
    ),
}


@pytest.mark.parametrize("story", GROUPINGS)
@pytest.mark.both_engines
def test_grouping(catalog, story):
    faults, expected = GROUPINGS[story]

    assert on_night_14(catalog, **faults) == expected


def test_jobs_that_feed_each_other_blame_the_first(catalog):
    for job, reads, writes, after in (("one", "b", "a", 0), ("two", "a", "b", 20)):
        told = [{"rows": 1000}] * QUIET + [EMPTY]
        catalog.ingest(nights(*told, job=job, reads=[reads], writes=[writes], after=after))

    assert causes(catalog) == {"one": ["one", "two"]}


def test_faults_days_apart_are_two_incidents(catalog):
    on_night_14(catalog, make_b=SLOW)
    catalog.ingest(pipeline(range(15, 24)), pipeline([24], make_d=SLOW))

    assert [(i.root_cause.job.name, i.status) for i in catalog.incidents()] == [
        ("make_d", "open"),
        ("make_b", "resolved"),
    ]
    assert len(catalog.incidents(limit=1)) == 1


def test_a_new_fault_does_not_hide_in_one_that_goes_on(catalog):
    on_night_14(catalog, make_b=SLOW)
    catalog.ingest(pipeline([15], make_b=SLOW | {"nulls": {"x": 900, "y": 0}}))

    assert [incident.anomalies[0].kind for incident in catalog.incidents()] == ["nulls", "duration"]


def test_jobs_held_back_by_a_failure_are_part_of_it_and_recover_with_it(catalog):
    on_night_14(catalog, make_c={"error": "deadlock"}, make_d=None, refresh=None)
    catalog.ingest(pipeline([15]))

    assert causes(catalog) == {"make_c": ["make_c", "make_d", "refresh"]}
    assert catalog.incidents()[0].status == "resolved"


def test_a_slow_pipeline_is_put_down_to_its_slow_task(catalog):
    told = [{}] * QUIET + [SLOW]
    catalog.ingest(
        nights(*told, job="dag", reads=[], writes=[]), nights(*told, job="task", pipeline="dag")
    )

    assert causes(catalog) == {"task": ["task", "dag"]}


def test_a_source_table_that_was_altered_is_named(catalog):
    seen = [
        dataset_event(dataset("a", schema=schema(*c)), day(n)) for n, c in ((0, "xy"), (13.9, "x"))
    ]
    catalog.ingest(seen, nights(*[{}] * QUIET, {"error": "no column y"}))

    (incident,) = catalog.incidents()
    assert (incident.root_cause.dataset, incident.causes[1].name) == ("a", "load")


def test_so_is_one_that_a_job_declares_anew(catalog):
    seen = [
        job_event("feed", [], [dataset("a", schema=schema(*c))], day(n))
        for n, c in ((0, "xy"), (13.9, "x"))
    ]
    catalog.ingest(seen, nights(*[{}] * QUIET, {"error": "no column y"}))

    assert catalog.incidents()[0].root_cause.why == "The schema of its input a changed just before."


def test_changed_logic_stays_open_until_a_person_decides(either_catalog):
    either_catalog.ingest(nights(*[{}] * QUIET, EDITED, {}, {}, sql=SQL))
    (incident,) = either_catalog.incidents(status="open")

    assert either_catalog.acknowledge(incident.id[:6]).status == "acknowledged"
    resolved = either_catalog.resolve(incident.id, note="undone; password=hunter2")
    assert (resolved.status, resolved.notes) == ("resolved", ("undone; password=***",))
    assert either_catalog.acknowledge(incident.id).status == "resolved"

    either_catalog.ingest(nights(EDITED, start=17))
    either_catalog.rebuild()
    assert [found.status for found in either_catalog.incidents()] == ["open", "resolved"]


def test_accepting_a_slow_job_does_not_accept_a_far_slower_one(catalog):
    catalog.ingest(nights(*[{}] * QUIET, {"seconds": 200}))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights({"seconds": 210}, {"seconds": 5000}, start=15))

    assert [(i.status, len(i.anomalies)) for i in catalog.incidents()] == [
        ("open", 2),
        ("resolved", 2),
    ]


def test_a_decision_outlasts_a_new_mapping_of_namespaces(catalog, store_at, monkeypatch):
    catalog.ingest(nights(*[{}] * QUIET, EDITED, sql=SQL))
    catalog.accept(catalog.incidents()[0].id)
    monkeypatch.setenv("DOWNRIVER_NAMESPACES", "etl=scheduler")
    with downriver.open(store_at) as mapped:
        (incident,) = mapped.incidents()
    assert (incident.root_cause.job.namespace, incident.status) == ("scheduler", "resolved")


def test_an_id_still_works_after_a_late_cause_regroups_the_incident(catalog):
    last = pipeline([14], make_b=SLOW, make_d=SLOW)
    catalog.ingest(pipeline(range(QUIET)), last[2:])
    (symptom,) = catalog.incidents()
    catalog.acknowledge(symptom.id)
    catalog.ingest(last[:2])

    regrouped = catalog.incident(symptom.id).incident
    assert (regrouped.root_cause.job.name, regrouped.status) == ("make_b", "acknowledged")
    with pytest.raises(UnknownNameError):
        catalog.incident("nothing")


def test_a_backfill_can_explain_an_anomaly_away(catalog):
    catalog.ingest(nights(*[{}] * 9, EDITED, sql=SQL, start=1))
    assert catalog.incidents()
    catalog.ingest(nights(EDITED))
    assert not catalog.incidents()


def test_a_silence_covers_its_cause_and_no_other(either_catalog):
    on_night_14(either_catalog, make_b=SLOW, make_y=SLOW)
    slow_b = next(i for i in either_catalog.incidents() if i.root_cause.job.name == "make_b")
    silence = either_catalog.silence(slow_b.id, duration=timedelta(hours=2), note="migrating")
    either_catalog.ingest(pipeline([15], make_b={"error": "boom"}))

    silenced = [i for i in either_catalog.incidents() if i.silenced_until]
    assert [(i.id, i.silenced_until, i.notes) for i in silenced] == [
        (slow_b.id, silence.until, ("migrating",))
    ]

    either_catalog.unsilence(silence.id[:6])
    either_catalog.silence(job="make_*")
    assert [s.job for s in either_catalog.silences()] == ["make_*"]
    assert all(incident.silenced_until for incident in either_catalog.incidents())


def test_a_silence_that_would_do_nothing_is_refused(catalog):
    catalog.ingest(nights({}))
    with pytest.raises(UnknownNameError, match="load"):
        catalog.silence(job="laod")
    with pytest.raises(UnknownNameError, match="matches"):
        catalog.silence(job="x*")
    with pytest.raises(InputError, match="duration, cpu"):
        catalog.silence(job="load", kind="slow")


def test_events_in_any_order_give_the_incidents_of_a_rebuild(catalog):
    events = [
        *pipeline(range(QUIET)),
        *pipeline([14], make_b=EMPTY, make_c=EMPTY, make_y={"error": "boom"}, make_d=None),
        *pipeline([15], make_b=EMPTY, check_side={"checks": {"unique": False}}),
        *pipeline([16]),
        *pipeline([17], make_c={"reads": ["b", "z"]}, make_d=SLOW),
    ]
    Random(4).shuffle(events)
    for start in range(0, len(events), 25):
        catalog.ingest(events[start : start + 25])
    arrived = catalog.incidents()

    catalog.rebuild()

    assert catalog.incidents() == arrived
    assert causes(catalog).keys() == {"make_b", "make_y", "make_c"}
