"""What is found where schemas are partly known, and in dialects that no engine here runs."""

import random
import re

import pytest

from downriver.impact.checking.results import Kind, TableSchema
from downriver.impact.checking.scripts import check
from downriver.redaction import Hasher
from downriver.sql.lineage.script import Names
from downriver.sql.redaction import redact_executed
from tests.checking.test_engines import cases

SCHEMAS = {
    "t": TableSchema({"n": "INT", "s": "VARCHAR", "d": "DATE", "b": "BOOLEAN", "u": None}),
    "keyed": TableSchema({"id": "INT", "status": "TEXT", "name": "TEXT"}),
    "nested": TableSchema({"place": "STRUCT<city STRING, point STRUCT<x INT64>>"}),
    "partial": TableSchema({"s": "VARCHAR"}, is_partial=True),
    "open": TableSchema(),
    "other": TableSchema(),
}


def checked(sql, dialect="duckdb", schemas=SCHEMAS):
    return check(sql, Names(dialect, None, None), schemas.get, "made")


def verdict(mistakes):
    return " ".join(sorted({mistake.certainty.name.lower() for mistake in mistakes}))


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("bigquery", "SELECT n FROM t WHERE d > '2020-01-01'", ""),
        ("bigquery", "SELECT n FROM t WHERE n = '1'", "certain"),
        ("bigquery", "SELECT n FROM t WHERE n = @count AND d > '{{ ds }}'", ""),
        ("bigquery", "SELECT place.point.x + 1 AS x FROM nested", ""),
        ("bigquery", "SELECT place.point.y FROM nested", "certain"),
        ("bigquery", "SELECT place.city + 1 AS x FROM nested", "certain"),
        ("bigquery", "SELECT own(s).*, d, count(*) AS c FROM t GROUP BY 1, 2, 3", ""),
        ("bigquery", "SELECT place.city FROM open", "unknown"),
        ("trino", "SELECT n FROM t WHERE d > '2020-01-01'", "certain"),
        ("trino", "SELECT n + 1 AS x FROM t GROUP BY x", "certain"),
        ("snowflake", "SELECT s * 2 AS x FROM t", "possible"),
        ("snowflake", "SELECT n + 1 AS x, x + 1 AS y FROM t WHERE x > 1", ""),
        ("snowflake", "SELECT o.id FROM open", "certain"),
        ("snowflake", "SELECT coalese(n, 0) AS x FROM t", "suspect"),
        ("snowflake", "SELECT countt(n) AS x FROM t", "suspect"),
        ("snowflake", "SELECT lengthb(s) AS x, own(n) AS y FROM t", ""),
        ("redshift", "SELECT s + s AS x FROM t", ""),
        ("tsql", "SELECT s + 'a' AS x FROM t", ""),
        ("tsql", "SELECT sum(s) AS x FROM t", "certain"),
        ("spark", "SELECT sum(s) AS x FROM t", "possible"),
        ("spark", "SELECT n + 1 AS x FROM t WHERE x > 1", "certain"),
        ("mysql", "SELECT s, n FROM t GROUP BY s", "possible"),
        ("postgres", "SELECT id, name FROM keyed GROUP BY id", "possible"),
        ("postgres", "SELECT status, name FROM keyed GROUP BY status", "suspect"),
        ("postgres", "SELECT id, name FROM (SELECT * FROM keyed) k GROUP BY id", "certain"),
        ("postgres", "SELECT u - 'key' AS x, u - s AS y FROM t WHERE n = $1", ""),
        ("postgres", "SELECT {{ keys }}, s, count(*) AS c FROM t GROUP BY 1, 2, 3", ""),
        *(
            (dialect, f"SELECT {key} AS x FROM open GROUP BY {key}", "")
            for dialect in ("postgres", "duckdb", "snowflake")
            for key in ("date_trunc('month', a)", "a + INTERVAL '1 day'", "j ->> 'a'", "a[1]")
        ),
        (
            "postgres",
            "SELECT date_trunc('day', u) FROM t GROUP BY date_trunc('week', u)",
            "certain",
        ),
        ("postgres", "SELECT relname FROM pg_class", ""),
        ("", "SELECT s, n FROM t GROUP BY s", "suspect"),
        ("", "SELECT s * 2 AS x, n AS x FROM t", ""),
        ("duckdb", "SELECT a, b, count(*) FROM open GROUP BY a", "certain"),
        ("duckdb", "SELECT a, b FROM open, other WHERE year(a) > b AND upper(a) = 'A'", ""),
        ("duckdb", "SELECT coalesce(u, '2020-01-01') > d FROM t", ""),
        ("duckdb", "SELECT a, s * 2 FROM partial", "certain"),
        ("duckdb", "SELECT ascii(x) FROM (SELECT a::INT + 1 AS x FROM open)", "certain"),
        ("duckdb", "SELECT ascii(x) FROM (SELECT a + 1 AS x FROM open)", ""),
        ("duckdb", "SELECT list_transform([n], x -> x + 1) FROM t", ""),
        ("duckdb", "SELECT year(getvariable('day')), 'a'\n'b' FROM t", ""),
        ("duckdb", "SELECT k FROM (SELECT unnest(u) FROM t)", ""),
        ("duckdb", "SELECT k FROM (SELECT u.* FROM t)", ""),
        ("duckdb", "SELECT * FROM open GROUP BY 1, 2, 3", ""),
        ("duckdb", "SELECT n FROM t AT (VERSION => 1)", ""),
        ("duckdb", "SELECT tools.own(n) FROM t", "unknown"),
        ("duckdb", "\ufeffSELECT n\r\nFROM t\r\n", ""),
        ("duckdb", "SELECT a FROM (SELECT * EXCLUDE (a) FROM open)", "certain"),
        (
            "duckdb",
            "CREATE TABLE x AS SELECT * EXCLUDE (a) FROM open; UPDATE x SET a = 1",
            "certain",
        ),
        ("duckdb", "SELECT sum(a) AS c, list(c) AS b FROM open", ""),
        ("duckdb", "SELECT a::TEXT AS c FROM open WHERE c > 1", ""),
        ("duckdb", "CREATE OR REPLACE TABLE open AS FROM open", ""),
        ("duckdb", "SELECT nvl(a, 0) FROM open", "certain"),
        ("duckdb", "SELECT starts_with(a, 'a'), epoch_ms(a, 1, 2) FROM open", "certain"),
        ("duckdb", "SELECT a b c FROM open", "certain"),
        ("duckdb", "SELECT s::txet FROM t", "certain"),
        ("duckdb", "CREATE MACRO twice(x) AS x * 2; SELECT twice(n) FROM t", ""),
        ("duckdb", "SELECT st_area(u) FROM t", ""),
        ("duckdb", "SELECT a FROM (PIVOT t ON s USING sum(n))", ""),
        ("duckdb", "SELECT n FROM {{ ref('t') }} WHERE list_sum(s) > 1", "certain"),
        ("duckdb", "CREATE TABLE a AS SELECT n::TEXT AS x FROM t; SELECT sum(x) FROM a", "certain"),
    ],
)
def test_the_certainty_of_a_mistake(dialect, sql, expected):
    assert verdict(checked(sql, dialect).mistakes) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("SELECT own(n) FROM t", "SELECT own(n), s FROM t", ""),
        ("SELECT own(n) FROM t", "SELECT own(n), s * 2 FROM t", "certain"),
        ("SELECT stale FROM t", "SELECT n,\nstale FROM t", ""),
        ("SELECT a FROM new", "SELECT a FROM new WHERE a > 1", ""),
        ("SELECT n FROM t", "SELECT t.n FROM t, new", "unknown"),
        ("WITH few AS (FROM t) SELECT 1 FROM few", "SELECT 1 FROM few", "certain"),
        ("SELECT late.a FROM open, other AS late", "SELECT late.a FROM open", "certain"),
        ("SELECT late.* FROM open AS late", "SELECT late.* FROM open", "certain"),
        (
            "SELECT q FROM (SELECT *, 1 AS q FROM open)",
            "SELECT q FROM (FROM open)",
            "suspect unknown",
        ),
        ("SELECT a AS q FROM open", "SELECT q FROM other", "unknown"),
        ("SELECT customer_id FROM open", "SELECT custmer_id FROM open", "suspect unknown"),
        ("SELECT address_1 FROM open", "SELECT address_1, address_2 FROM open", "unknown"),
        ("SELECT offset_x FROM open", "SELECT offset_x, offset_y FROM open", "unknown"),
    ],
)
def test_only_what_the_old_version_lacked_is_a_mistake(before, after, expected):
    assert verdict(checked(after).since(checked(before))) == expected


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("duckdb", "SELECT sum(n) AS a, max(d) AS b FROM t", {"a": "HUGEINT", "b": "DATE"}),
        (
            "duckdb",
            "SELECT u + 1 AS a, u::DATE AS b, n / 2 AS c FROM t",
            {"a": None, "b": "DATE", "c": "DOUBLE"},
        ),
        (
            "duckdb",
            "SELECT count(a) AS a, coalesce(max(b), 0) AS b FROM open",
            {"a": "BIGINT", "b": None},
        ),
        (
            "postgres",
            "SELECT n, n * 2 AS a, 'x' AS b FROM t",
            {"n": "INT", "a": Kind.NUMBER, "b": Kind.TEXT},
        ),
        ("postgres", "SELECT NULL AS d UNION ALL SELECT d FROM t", {"d": "DATE"}),
        (
            "postgres",
            "CREATE TABLE made AS SELECT d FROM t; ALTER TABLE made ADD e INT",
            {"d": "DATE", "e": "INT"},
        ),
    ],
)
def test_the_types_of_the_result(dialect, sql, expected):
    schema = checked(sql, dialect).schema
    assert (schema.types, schema.is_complete) == (expected, True)


def test_a_mistake_has_its_line_and_the_nearest_name_and_no_literal():
    sql = "WITH k AS (SELECT name\nFROM keyed)\nSELECT name,\n  nam\nFROM k"
    assert list(map(str, checked(sql).mistakes)) == [
        "names nam, which its source lacks (line 4); the nearest is name"
    ]
    [refused] = checked("SELECT 'é',\n 'é',\n strftime(d, 'secret %Q')\nFROM t").mistakes
    assert ("DuckDB" in refused.what, "secret" in refused.what) == (True, False)
    [refused] = checked("SELECT 'éééééééé',\n ascii(n),\n n FROM t").mistakes
    assert refused.line == 2


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_hashed_literals_neither_make_a_mistake_nor_hide_one(dialect):
    sql = "SELECT d + 30 AS e, ascii(s) AS a FROM t WHERE d > '2020-01-01' AND n * 7 <> '12'"
    stored = redact_executed(sql, dialect, Hasher(b"key", hashes_all=True))
    retyped = {"t": TableSchema({**SCHEMAS["t"].types, "n": "VARCHAR"})}
    assert "2020" not in stored
    assert verdict(checked(stored, dialect).mistakes) == ""
    assert verdict(checked(stored, dialect, retyped).mistakes) == "certain"


def test_duckdb_runs_nothing_and_reaches_no_file(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n")
    read = checked(f"SELECT a FROM read_csv('{tmp_path}/rows.csv')")
    assert (read.mistakes, read.schema.types) == ((), {"a": None})
    checked(f"COPY (SELECT 1) TO '{tmp_path}/out.csv'; ATTACH '{tmp_path}/out.db'")
    assert [file.name for file in tmp_path.iterdir()] == ["rows.csv"]
    endless = checked("SELECT sum(range) AS a, error('ran') AS b FROM range(1000000000000000)")
    assert (endless.mistakes, endless.schema.types["a"]) == ((), "HUGEINT")


def test_a_query_that_doubles_with_each_alias_is_left_to_the_rules():
    aliases = "".join(f", a{i} + a{i} AS a{i + 1}" for i in range(60))
    assert checked(f"SELECT n AS a0 {aliases} FROM t").schema.types["a60"] is Kind.NUMBER


def test_odd_names_and_types_stay_text():
    odd = {'a"); DROP TABLE t; --': "INT", "b": "INT); SELECT (1", "c": "(" * 10_000, "s": "TEXT"}
    found = checked(
        'SELECT b, c, ascii(s) AS s FROM "Temp"."x y".z', schemas={"temp.x y.z": TableSchema(odd)}
    )
    assert not found.mistakes
    assert checked(
        "SELECT ascii(n) FROM memory.main.t", schemas={"memory.main.t": SCHEMAS["t"]}
    ).mistakes


def test_garbled_sql_never_raises():
    chance, queries = random.Random(0), [re.findall(r"\w+|\S", sql) for sql, _ in cases()]
    for _ in range(200):
        words = list(chance.choice(queries))
        words[chance.randrange(len(words))] = chance.choice(
            [*chance.choice(queries), "\0", "\ud800", "{{ x }}"]
        )
        found = checked(" ".join(words), chance.choice(["duckdb", "postgres", "bigquery"]))
        assert all(mistake.what for mistake in found.mistakes)
