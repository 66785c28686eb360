"""Executions as runs, whichever log or history they came from."""

from datetime import UTC, datetime, timedelta

import pytest

from downriver.plugins.sources import Rejected, SourceEvent
from downriver.sources.executions import UNPARSED, Execution, StatementReader
from tests.support.graphs import edges

NIGHT = datetime(2026, 3, 1, 2, tzinfo=UTC)


def execution(sql, second=0, connection="1", **more):
    ended = NIGHT + timedelta(seconds=second)
    place = {"database": "bank", "schema": "public", "connection": connection}
    return Execution(f"log:{second}", str(second), sql, "postgres://db", ended, **place, **more)


def read(*executions):
    reader = StatementReader("test", "postgres")
    return [reading for one in executions for reading in reader.read(one)]


def load(catalog, *executions):
    catalog.ingest([reading.event for reading in read(*executions)])


@pytest.mark.parametrize(
    ("sql", "job"),
    [
        ("INSERT INTO a SELECT * FROM b", "bank.public.a"),
        ("DELETE FROM mart.a", "bank.mart.a"),
        ("CREATE TABLE events_20260301 AS SELECT * FROM b", "bank.public.events_*"),
        ("SELECT * FROM a", "queries"),
    ],
)
def test_a_job_is_named_for_the_table_that_it_writes(sql, job):
    (found,) = read(execution(sql))

    assert found.event["job"]["name"] == job


@pytest.mark.parametrize(
    ("dialect", "table", "is_read"),
    [
        ("snowflake", "raw.replica.pg_orders", True),
        ("bigquery", "raw.mysql.orders", True),
        ("postgres", "bank.sys.users", True),
        ("postgres", "pg_class", False),
        ("mysql", "mysql.user", False),
        ("snowflake", "snowflake.account_usage.query_history", False),
        ("databricks", "system.query.history", False),
    ],
)
def test_only_the_engines_own_tables_are_passed_over(dialect, table, is_read):
    found = StatementReader("test", dialect).read(execution(f"SELECT * FROM {table}"))

    assert len(list(found)) == is_read


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN",
        "SET work_mem = '1GB'",
        "SELECT 1",
        "SELECT * FROM information_schema.tables",
        "SELECT relname FROM pg_catalog.pg_class WHERE oid =",
        "CREATE FUNCTION one() RETURNS int AS $$ SELECT 1 $$ LANGUAGE sql",
    ],
)
def test_what_touches_no_users_table_gives_nothing(sql):
    assert read(execution(sql)) == []


def test_a_swap_by_renaming_belongs_to_the_table_that_is_replaced():
    swap = execution("RENAME TABLE a TO a_before, a_after TO a")

    (found,) = StatementReader("test", "mysql").read(swap)

    assert found.event["job"]["name"].endswith(".a")


def test_an_unparseable_statement_is_rejected_with_its_place():
    bad, good = read(execution("SELECT 1 +", 1), execution("DELETE FROM a", 2))

    assert (type(bad), bad.problem.where, type(good)) == (Rejected, "log:1", SourceEvent)


def test_an_unparseable_statement_leaves_a_gap_on_the_tables_that_it_names(catalog):
    load(catalog, execution("INSERT INTO other SELECT * FROM apart"))
    load(catalog, execution("SELECT * FROM b", 2))
    bad, unread = read(execution("INSERT INTO a SELECT * FROM b WHERE planted =", 3))
    catalog.ingest([unread.event])

    assert type(bad) is Rejected and "planted" not in str(unread.event)
    assert UNPARSED in [gap.reason for gap in catalog.lineage("bank.public.b").gaps]
    assert UNPARSED not in [gap.reason for gap in catalog.lineage("bank.public.apart").gaps]


def test_an_unparseable_statement_that_failed_leaves_no_gap():
    (bad,) = read(execution("INSERT INTO a SELECT * FROM b WHERE x =", error="syntax error"))

    assert type(bad) is Rejected


def test_a_temporary_table_belongs_to_its_connection(catalog):
    load(
        catalog,
        execution("CREATE TEMP TABLE work AS SELECT x FROM a", 1),
        execution("INSERT INTO b SELECT x FROM work", 2),
        execution("INSERT INTO c SELECT x FROM work", 3, connection="2"),
    )

    pairs = {("a", "b"), ("work", "c")}
    assert edges(catalog.lineage()) == {(f"bank.public.{a}", f"bank.public.{b}") for a, b in pairs}


def test_the_drop_of_a_temporary_table_may_be_given_twice():
    drop = execution("DROP TABLE work", 2)

    assert read(execution("CREATE TEMP TABLE work (x int)", 1), drop, drop) == []


def test_defining_a_routine_declares_its_lineage_and_runs_nothing(catalog):
    body = "BEGIN INSERT INTO b SELECT x FROM a; END"
    load(catalog, execution(f"CREATE PROCEDURE mart.fill() AS $$ {body} $$ LANGUAGE plpgsql"))

    (edge,) = catalog.lineage().edges
    assert edge.job.name == "bank.mart.fill()"
    assert not catalog.job("fill()").recent_runs


def test_a_counter_with_no_executions_gives_lineage_but_no_profile(catalog):
    load(catalog, execution("INSERT INTO b SELECT x FROM a", executions=0))

    assert (len(catalog.lineage().edges), catalog.profile("b").runs) == (1, 0)
