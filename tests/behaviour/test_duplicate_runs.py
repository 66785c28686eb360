"""One run that two sources report counts once, whichever arrives first."""

from itertools import permutations

import pytest

import downriver
from downriver.sources.executions import Execution, StatementReader
from tests.support.events import day, event, run


def sent_by(source, events):
    return [{**sent, "producer": f"urn:downriver:{source}"} for sent in events]


MODEL = sent_by("dbt", run("model", ["a"], ["b"], day(0), seconds=1))
STATEMENT = sent_by(
    "log", [event("b", ["a"], ["b"], day(0, 1), facets={"downriver_statement": {}})]
)


@pytest.mark.parametrize(
    ("others", "counted"),
    [
        pytest.param([STATEMENT], {"model"}, id="its statement in a log"),
        pytest.param([run("task", ["a"], ["b"], day(0), seconds=2)], {"task"}, id="a task"),
        pytest.param(
            [[sent] for sent in run("task", ["a"], ["b"], day(0), seconds=200)],
            {"model", "task"},
            id="a task that encloses it",
        ),
    ],
)
def test_a_models_run_and(tmp_path, others, counted):
    for number, arrivals in enumerate(permutations([MODEL, *others])):
        with downriver.open(tmp_path / f"{number}.db") as catalog:
            for events in arrivals:
                catalog.ingest(events)
            assert {edge.job.name for edge in catalog.lineage().edges} == counted
            assert catalog.status().runs == len(counted)
            assert catalog.profile("model").runs == ("model" in counted)


def logged_in_three_formats(*statements):
    return [
        found.event
        for log in ("stderr", "csvlog", "jsonlog")
        for n, sql in enumerate(statements)
        for found in StatementReader(log, "postgres").read(
            Execution(log, str(n), sql, "postgres://db", day(0, n), user="ana")
        )
    ]


def test_a_read_in_several_formats_of_a_log_counts_once(either_catalog):
    either_catalog.ingest(logged_in_three_formats("SELECT x FROM a", "SELECT y FROM a"))

    assert [use.reads for use in either_catalog.dataset("a").usage] == [2]


def test_one_run_in_several_formats_makes_no_query_known(either_catalog):
    query = "SELECT x FROM a"
    either_catalog.ingest(logged_in_three_formats(query, f"CREATE TABLE b AS {query}"))

    assert not either_catalog.incidents()
