import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from downriver.sql import behaviour, redact, redact_binds, split_statements, sql_lineage
from tests.sql.lineage_cases import read_cases

DIALECTS = st.sampled_from([None, "postgres", "mysql", "snowflake", "bigquery", "tsql", "oracle"])
WORDS = (
    "INSERT INTO VALUES UPDATE SET WHERE SELECT FROM PASSWORD IDENTIFIED BY DO AS CASE END NULL t"
    " CREATE PROCEDURE BEGIN DECLARE WITH ( ) ( ) , , ; = - . 1 2.5 'a' 'pwd=x' ' \" $$ $1 ? :n"
    " /* */ -- \\ {{ }} {% %} # [ ] é \0"
)
soup = st.lists(st.sampled_from([*WORDS.split(), "\n"]), max_size=25).map(" ".join)
truncated = st.builds(
    lambda case, length: case.sql[:length], st.sampled_from(list(read_cases())), st.integers(0, 200)
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(soup | truncated | st.text(), DIALECTS, st.sampled_from([None, b"key"]))
def test_any_text_is_handled(text, dialect, key):
    redacted = redact(text, dialect, hash_key=key)
    assert redact(redacted, dialect, hash_key=key) == redacted
    redact_binds(text, dialect, {"1": text}, hash_key=key)
    behaviour(text, dialect, {"1": text})
    list(split_statements(text, dialect))
    sql_lineage(text, dialect).without_temporaries().to_dict()


def doubling_ctes(count):
    ctes = "".join(f", c{n + 1} AS (SELECT * FROM c{n} x, c{n} y)" for n in range(count))
    return f"WITH c0 AS (SELECT a FROM t){ctes} SELECT * FROM c{count}"


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        pytest.param(f"SELECT {'(' * 5000}a{')' * 5000} FROM t", "nested", id="deep"),
        pytest.param(f"SELECT {'NOT ' * 5000}a FROM t", "nested", id="negated"),
        pytest.param(f"SELECT a {'FROM ' * 5000}t", "nested", id="from first"),
        pytest.param(f"SELECT a{'.f(b)[1]' * 2000} FROM t", "nested", id="chained"),
        pytest.param(f"SELECT {'a, ' * 60_000}a FROM t", "longer", id="long"),
        pytest.param(doubling_ctes(40), "too complex", id="exponential result"),
        pytest.param(f"SELECT 1 FROM t{' JOIN t' * 40} ON", "cannot parse", id="backtracking"),
    ],
)
def test_an_oversized_statement_is_reported_and_the_rest_go_on(query, reason):
    found = sql_lineage(f"SELECT 1;\nINSERT INTO u {query};\nCREATE VIEW v AS SELECT b FROM w")
    (problem,) = found.unresolved
    assert problem.line == 2
    assert reason in problem.reason
    assert found.tables == (("t", "u"), ("w", "v"))


@pytest.mark.parametrize(
    "sql",
    [
        pytest.param("SELECT " + " + ".join(["a"] * 3000) + " AS n FROM t", id="sum"),
        pytest.param("SELECT a FROM t WHERE " + " OR ".join(["a = 1"] * 3000), id="or"),
        pytest.param(" UNION ALL ".join(["SELECT a FROM t"] * 1500), id="union"),
        pytest.param("INSERT INTO t VALUES " + ", ".join(["(1, 'a')"] * 20_000), id="rows"),
    ],
)
def test_long_generated_statements_resolve(sql):
    assert sql_lineage(sql).unresolved == ()
    assert behaviour(sql).error is None


def test_recursion_in_the_compiled_parser_does_not_end_the_process():
    assert sql_lineage("FROM " * 30_000, "duckdb").unresolved


def test_the_parser_logs_no_sql(caplog):
    with caplog.at_level(logging.DEBUG):
        sql_lineage("ALTER TABLE private FROBNICATE")
    assert caplog.records == []


@pytest.mark.parametrize("text", ["SELECT 'x FROM d", "SELECT 1 /* x", "hello", "{'a': 1}"])
def test_what_is_not_a_whole_statement_has_an_error(text):
    assert behaviour("SELECT 'x'").error is None
    assert behaviour(text).error
