"""A DAG whose tasks name no datasets, as most of Airflow's operators do not."""

import pytest

from downriver.incidents.missing_runs import record_missing_runs
from tests.anomalies.nights import QUIET, night
from tests.support.events import day

HOUR = 3_600
TASKS = ("wait", "extract", "load", "notify")
FAILS = {"error": "boom"}


def dag_run(number, dag=None, **tasks):
    events = night(number, "dag", **{"reads": [], "writes": [], "seconds": 400} | (dag or {}))
    for place, task in enumerate(TASKS):
        if (told := tasks.get(task, {})) is not None:
            plain = {"reads": [], "writes": [], "pipeline": "dag", "after": 1 + 90 * place}
            events += night(number, task, **plain | told)
    return events


STORIES = {
    "those after a failure never run": (
        {"dag": FAILS, "extract": FAILS, "load": None, "notify": None},
        ["extract"],
    ),
    "or are failed for it": (
        {"dag": FAILS, "extract": FAILS, "load": {"error": "a"}, "notify": {"error": "b"}},
        ["extract"],
    ),
    "a sensor waits for hours": (
        {"dag": {"seconds": 5 * HOUR}, "wait": {"seconds": 4 * HOUR}}
        | {task: {"after": 4 * HOUR + 90 * place} for place, task in enumerate(TASKS) if place},
        ["wait"],
    ),
    "a task that is a minute slow holds back nothing": (
        {"wait": {"seconds": 130}, "notify": None},
        ["notify", "wait"],
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_tasks_are_linked_by_their_order(catalog, story):
    told, causes = STORIES[story]
    catalog.ingest(*map(dag_run, range(QUIET)), dag_run(14, **told))
    record_missing_runs(catalog._store, day(14, 6 * HOUR))
    assert sorted(incident.root_cause.job.name for incident in catalog.incidents()) == causes

    catalog.ingest(dag_run(15))
    assert [incident.status for incident in catalog.incidents()] == ["resolved"] * len(causes)
