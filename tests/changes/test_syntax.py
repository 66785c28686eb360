"""SQL that the parser forgives and an engine does not. `^` marks where the fault is."""

import duckdb
import pytest

from downriver.sql.syntax import first_fault, placed_in

REFUSED_EVERYWHERE = [
    "SELECT a,\n  CAST^(b AS INT FROM t",
    "SELECT a FROM t WHERE a IN ^(1, 2",
    "CREATE TABLE v AS ^(SELECT a FROM t",
    "SELECT a FROM t^)",
    "SELECT a,^, b FROM t",
    "SELECT ^, a FROM t",
    "SELECT a FROM t WHERE a > 1^, GROUP BY a",
    "SELECT a FROM t^, LEFT JOIN u ON TRUE",
    "SELECT a FROM t GROUP ^BY",
    "SELECT a ^AS",
    "SELECT a FROM t LEFT ^JOIN u",
    "SELECT CASE ^WHEN a > 1 'x' END FROM t",
    "WITH s ^(SELECT 1) SELECT * FROM s",
    "CREATE TABLE ^v",
    "CREATE OR ^REPLACE",
    "INSERT INTO v (a, b^)",
    "UPDATE v SET ^a",
    "/* one\ntwo */ SELECT 'it''s', ^'open FROM t",
    "SELECT 1;\nSELECT a ^/* open",
    "CREATE VIEW v AS\nSELECT 'é', a b ^c FROM t",
]
TRAILING_COMMAS = {
    "SELECT a^, FROM t": {"duckdb", "bigquery", "snowflake"},
    "SELECT a FROM t GROUP BY a^,": {"duckdb"},
    "CREATE TABLE v (a INT^,)": {"duckdb", "bigquery", "tsql"},
    "WITH s AS (SELECT 1 AS a)^, SELECT a FROM s": {"duckdb", "snowflake"},
}
VALID = [
    ("duckdb", "CREATE TABLE v AS FROM t UNION FROM u"),
    ("duckdb", "SELECT t.order, t.from FROM t NATURAL LEFT JOIN u POSITIONAL JOIN w"),
    ("duckdb", "SELECT 1 AS limit, 2 AS group, 3 AS join"),
    ("postgres", "SELECT 1 FROM t WHERE EXISTS (SELECT FROM u) AND trim(FROM a) = ')'"),
    ("postgres", "GRANT SELECT, INSERT ON t TO reader; CREATE SCHEMA s"),
    ("postgres", "INSERT INTO t DEFAULT VALUES"),
    ("mysql", "SELECT a FROM t JOIN u"),
    ("snowflake", "SELECT v:from, v:order FROM t"),
    ("tsql", "SET NOCOUNT ON; CREATE TABLE t (a INT) WITH (MEMORY_OPTIMIZED = ON)"),
]


def place(marked):
    lines = marked.partition("^")[0].split("\n")
    return len(lines), len(lines[-1]) + 1


@pytest.mark.parametrize("marked", REFUSED_EVERYWHERE)
def test_a_fault_is_found_where_it_is(marked):
    sql = marked.replace("^", "")
    with pytest.raises(duckdb.ParserException):
        duckdb.extract_statements(sql)
    assert first_fault(sql, "duckdb")[:2] == first_fault(sql, "postgres")[:2] == place(marked)


@pytest.mark.parametrize("marked", TRAILING_COMMAS)
def test_a_trailing_comma_is_for_the_dialect_to_allow(marked):
    dialects = ("duckdb", "bigquery", "snowflake", "tsql", "postgres", "mysql")
    faults = {dialect: first_fault(marked.replace("^", ""), dialect) for dialect in dialects}
    assert {dialect for dialect, fault in faults.items() if not fault} == TRAILING_COMMAS[marked]
    assert faults["postgres"][:2] == place(marked)


@pytest.mark.parametrize(("dialect", "sql"), VALID)
def test_what_only_looks_wrong_passes(dialect, sql):
    assert first_fault(sql, dialect) is None


def test_a_fault_is_placed_in_the_template():
    source = "{{ config(tags=['a']) }}\n\nselect {{ cents('a') }}, round^(b\nfrom {{ ref('t') }}"
    sql = 'create table v as\nselect (a\n / 100), round(b\nfrom "db"."t"'
    fault = placed_in(source.replace("^", ""), sql, first_fault(sql, "duckdb"))
    assert fault[:2] == place(source)
