"""The statements of a log as the steps of jobs, night after night."""

from datetime import timedelta

import pytest

from downriver.sources.executions import Execution, StatementReader
from tests.support.events import day

CLEAR = "DELETE FROM total WHERE day = 1"
FILL = "INSERT INTO total (n) SELECT sum(x) FROM trades WHERE day = 1"
STAGE = "CREATE TEMP TABLE work AS SELECT x FROM trades"
PUBLISH = "INSERT INTO total (n) SELECT x FROM work"


def load(catalog, *nights):
    """A night maps each statement to its seconds."""
    reader = StatementReader("test", "postgres")
    executions = [
        Execution(
            where="log",
            key=f"{number} {place}",
            sql=sql,
            namespace="postgres://db",
            ended=day(number) + timedelta(minutes=place),
            seconds=seconds,
            connection=str(number),
        )
        for number, night in enumerate(nights)
        for place, (sql, seconds) in enumerate(night.items())
    ]
    catalog.ingest([found.event for one in executions for found in reader.read(one)])
    found = [anomaly for incident in catalog.incidents() for anomaly in incident.anomalies]
    return {anomaly.kind: anomaly for anomaly in found if anomaly.kind != "behavioral_deviation"}


def runs_by_step(catalog):
    return [step.runs for step in catalog.profile("total").steps]


def test_an_anomaly_names_its_step(catalog):
    (slow,) = load(catalog, *[{CLEAR: 1, FILL: 30}] * 14, {CLEAR: 20, FILL: 30}).values()

    assert slow.details.endswith("(Step 1: delete)")


@pytest.mark.parametrize("sql", [FILL, "CREATE TABLE total AS SELECT x FROM trades"])
def test_a_query_pointed_at_another_table_is_the_same_step(catalog, sql):
    edited = sql.replace("trades", "trades_v2").replace("x", "md5(x)")

    found = load(catalog, *[{CLEAR: 1, sql: 5}] * 8, {CLEAR: 1, edited: 5})

    assert found.keys() == {"logic_change", "new_source", "new_function"}
    assert runs_by_step(catalog) == [9, 9]


def test_an_unlike_query_of_another_table_is_a_new_step(catalog):
    other = "INSERT INTO total (n) SELECT max(y) FROM fees"

    assert load(catalog, *[{FILL: 5}] * 8, {other: 50, FILL: 5}) == {}


def test_a_new_statement_in_a_scheduled_job_is_a_change_of_logic(catalog):
    other = "DELETE FROM total WHERE n > 5"

    (found,) = load(catalog, *[{FILL: 5}] * 14, {FILL: 5, other: 1}).values()

    assert (found.kind, found.diff.splitlines()[-1]) == ("logic_change", f"+{other}")


def test_a_step_keeps_its_baseline_when_a_like_one_is_added_before_it(catalog):
    added = FILL + " AND x > 0"
    nights = [{FILL: 5}] * 14 + [{added: 1, FILL: 5}, {added: 1, FILL: 50}]

    found = load(catalog, *nights)

    assert (found.keys(), len(runs_by_step(catalog))) == ({"logic_change", "duration"}, 2)


def test_slow_work_in_a_temporary_table_counts_for_the_first_table_that_it_feeds(catalog):
    copy = PUBLISH.replace("total", "copied")
    nights = [{STAGE: seconds, PUBLISH: 1, copy: 1} for seconds in [5] * 14 + [50]]

    (slow,) = load(catalog, *nights).values()

    assert (slow.kind, slow.job.name) == ("duration", "total")
    assert catalog.profile("total").metrics["duration_seconds"].median == 6


def test_a_new_function_in_a_temporary_table_is_found(catalog):
    edited = STAGE.replace("SELECT x", "SELECT md5(x) AS x")

    found = load(catalog, *[{STAGE: 1, PUBLISH: 1}] * 8, {edited: 1, PUBLISH: 1})

    assert found["new_function"].job.name == "total"


def test_a_known_query_may_not_quietly_write_into_another_jobs_table(catalog):
    read = "SELECT name FROM customers"
    nights = [{read: 1, FILL: 1}] * 4 + [{FILL: 1, f"INSERT INTO total (n) {read}": 1}]

    (found,) = load(catalog, *nights).values()

    assert (found.kind, found.job.name) == ("new_destination", "total")


def test_a_reader_that_begins_to_write_is_described_as_such(catalog):
    read = "SELECT name FROM customers"

    (found,) = load(catalog, *[{read: 1}] * 4, {f"CREATE TABLE dump AS {read}": 1}).values()

    assert found.details.endswith("a query that until now only read.")
