"""The checker's rules, with real engines as the oracle."""

import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

import duckdb
import psycopg
import pymysql
import pytest

from downriver.impact.checking.engines import engine_of
from downriver.impact.checking.results import Certainty, TableSchema
from downriver.impact.checking.scripts import check
from downriver.sql.lineage.script import Names
from tests.support.mariadb import running_mariadb

TABLES = {
    "t": {"id": "INT", "n": "INT", "s": "TEXT", "d": "DATE", "b": "BOOLEAN", "u": "INT"},
    "k": {"id": "INT", "m": "INT", "s": "TEXT"},
}
ROWS = [
    "INSERT INTO t VALUES (1, 1, '1', '2020-01-01', true, 1)",
    "INSERT INTO k VALUES (1, 1, '1')",
]
ERRORS = (duckdb.Error, psycopg.Error, pymysql.Error, sqlite3.Error)
OF_ONE = [
    *("sum({})", "avg({})", "abs({})", "round({})", "-{}", "{} * 2", "{} + 1", "1 - {}", "{} % 2"),
    *(
        "upper({})",
        "trim({})",
        "length({})",
        "{} LIKE 'a'",
        "NOT {}",
        "CASE WHEN {} THEN 1 END",
        "b AND {}",
    ),
    *("extract(year FROM {})", "date_trunc('month', {})"),
]
OF_TWO = [
    *("{} = {}", "{} < {}", "{} IN ({})", "{} + {}", "{} - {}", "{} / {}", "nullif({}, {})"),
    *("coalesce({}, {})", "CASE WHEN b THEN {} ELSE {} END", "greatest({}, {})"),
    *("{0} BETWEEN {1} AND {1}", "CASE {} WHEN {} THEN 1 END"),
]
PAIRS = list(product("nsdb", repeat=2))
TYPED = [
    *(f"SELECT {form.format(one)} AS c FROM t" for form in OF_ONE for one in "nsdb"),
    *(f"SELECT {form.format(*pair)} AS c FROM t" for form in OF_TWO for pair in PAIRS),
    *(f"SELECT {one} FROM t UNION ALL SELECT {other} FROM t" for one, other in PAIRS),
    *(f"INSERT INTO t ({one}) SELECT {other} FROM t" for one, other in PAIRS),
]
MISSED = {("duckdb-untyped", f"SELECT {call} AS c FROM t") for call in ("sum(d)", "avg(b)")}


def cases():
    for line in (Path(__file__).parent / "cases.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            sql, _, missed_by = line.partition(" -- ")
            yield sql, missed_by.split()


class Oracle:
    def __init__(self, name, connection):
        self.name, self.dialect = name, name.partition("-")[0]
        self._cursor = connection.cursor()
        for table, types in TABLES.items():
            self._cursor.execute(
                f"CREATE TABLE {table} ({', '.join(map(' '.join, types.items()))})"
            )

    def refuses(self, sql, rows=()):
        """Try a statement, or storing a query's result, and undo it."""
        stored = sql if sql.startswith(("INSERT", "UPDATE", "DELETE")) else None
        self._cursor.execute("BEGIN")
        try:
            for statement in (*rows, stored or f"CREATE TEMPORARY TABLE made AS {sql}"):
                self._cursor.execute(statement)
        except ERRORS:
            return True
        finally:
            self._cursor.execute("ROLLBACK")
            self._cursor.execute("DROP TABLE IF EXISTS made")
        return False

    def verdicts(self, sql):
        schemas = {table: TableSchema(types, key=frozenset()) for table, types in TABLES.items()}
        if self.name == "duckdb-untyped":
            # One column of an unknown type leaves the types to the rules, and not to the binder.
            schemas["t"] = TableSchema(TABLES["t"] | {"u": None})
            sql = sql.replace(
                "FROM t", "FROM (SELECT * FROM t WHERE u = u) AS t", " AS c FROM t" in sql
            )
        found = check(sql, Names(self.dialect, None, None), schemas.get, "made")
        return {mistake.certainty for mistake in found.mistakes}


@pytest.fixture(scope="module", params=["duckdb", "duckdb-untyped", "postgres", "sqlite", "mysql"])
def oracle(request):
    if request.param == "mysql":
        with running_mariadb() as server, server.connect(server.new_database()) as connection:
            yield Oracle(request.param, connection)
        return
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        connection = psycopg.connect(server.url(server.new_database()), autocommit=True)
    elif request.param == "sqlite":
        connection = sqlite3.connect(":memory:", isolation_level=None)
    else:
        connection = duckdb.connect()
    with closing(connection):
        yield Oracle(request.param, connection)


def test_a_mistake_is_certain_just_where_the_engine_refuses_the_statement(oracle):
    wrong = []
    for sql, missed_by in cases():
        is_found = oracle.refuses(sql, ROWS) and oracle.name not in missed_by
        if (Certainty.CERTAIN in oracle.verdicts(sql)) != is_found:
            wrong.append(f"{'missed' if is_found else 'false'}: {sql}")
    assert not wrong, "\n".join(wrong)


def test_types_are_refused_by_the_rules_of_the_engine(oracle):
    wrong = []
    for sql in TYPED:
        is_refused, is_certain = oracle.refuses(sql), Certainty.CERTAIN in oracle.verdicts(sql)
        if is_certain != is_refused and (oracle.name, sql) not in MISSED:
            wrong.append(f"{'missed' if is_refused else 'false'}: {sql}")
    assert not wrong, "\n".join(wrong)


def test_the_functions_that_an_engine_is_said_to_lack_are_not_there(oracle):
    arguments = ["", "s", "d", "n", "s, s", "n, n", "d, d", "s, d", "b, n, n", "s, s, n", "s, d, d"]
    calls = product(sorted(engine_of(oracle.dialect).lacks_functions), arguments)
    queries = (f"SELECT {name}({given}) AS c FROM t" for name, given in calls)
    assert [sql for sql in queries if not oracle.refuses(sql)] == []
