from pathlib import Path

import pytest

from downriver.impact.diff.edits import compare
from downriver.impact.diff.scripts import CanonicalScript
from downriver.sql import sql_lineage
from downriver.sql.dialects import require_dialect
from downriver.sql.lineage.script import Names
from tests.sql.lineage_cases import read_cases

SCHEMA = {"t": ["id", "a", "b"], "u": ["id", "c"]}
FILES = sorted(Path(__file__).parent.glob("*comparisons.txt"))
CASES = [case.splitlines() for file in FILES for case in file.read_text().split("\n\n")[1:]]


@pytest.mark.parametrize(("before", "after", "expected"), CASES)
def test_two_versions_are_compared_column_by_column(before, after, expected):
    edits = compare(before, after, "v", dialect="duckdb", schema=SCHEMA)
    assert ", ".join(f"{edit.kind} {edit.column or ''}".strip() for edit in edits) == expected
    assert all((e.change is None) == (e.kind in ("added", "cosmetic", "reordered")) for e in edits)
    assert compare(after, after, "v", dialect="duckdb", schema=SCHEMA) == []


@pytest.mark.parametrize(
    ("after", "aspect"),
    [
        ("SELECT a FROM t JOIN u ON t.id = u.id WHERE b > 2", "filters"),
        ("SELECT a FROM t JOIN u ON t.b = u.id WHERE b > 1", "joins"),
        ("SELECT a FROM t JOIN u ON t.id = u.id WHERE b > 1 GROUP BY a", "grouping"),
    ],
)
def test_a_change_of_rows_says_what_caused_it(after, aspect):
    before = "SELECT a FROM t JOIN u ON t.id = u.id WHERE b > 1"
    [edit] = compare(before, after, "v", schema=SCHEMA)
    assert edit.what == f"changes its {aspect}, so any row may differ"


BUILT = "CREATE TABLE s.fresh AS SELECT a + {} AS a FROM t; "
MADE = "CREATE TABLE s.v AS SELECT a FROM t; "


@pytest.mark.parametrize(
    ("dialect", "script", "expected"),
    [
        (
            "postgres",
            BUILT + "ALTER TABLE s.v RENAME TO old; ALTER TABLE s.fresh RENAME TO v",
            "expression",
        ),
        ("snowflake", BUILT + "ALTER TABLE s.v SWAP WITH s.fresh", "expression"),
        ("snowflake", BUILT + "CREATE TABLE s.v CLONE s.fresh", "expression"),
        ("postgres", MADE + "ALTER TABLE s.v ALTER COLUMN a TYPE INT USING a * {}", "rows"),
        ("hive", MADE + "ALTER TABLE s.v DROP PARTITION (day = {})", "rows"),
        ("spark", MADE + "ALTER TABLE s.v ADD PARTITION (day = {})", "rows"),
        ("spark", MADE + "ALTER TABLE s.v SET LOCATION 's3://lake/{}'", "rows"),
        ("clickhouse", MADE + "ALTER TABLE s.v DELETE WHERE a > {}", "rows"),
        ("clickhouse", MADE + "ALTER TABLE s.v UPDATE a = {} WHERE a > 0", "rows"),
        ("hive", "CREATE EXTERNAL TABLE s.v (a INT) LOCATION 's3://lake/{}'", "rows"),
        ("hive", "INSERT INTO s.v PARTITION (day = {}) SELECT a FROM t", "rows"),
        ("mysql", BUILT + "RENAME TABLE s.v TO s.old, s.fresh TO s.v", "expression"),
        ("tsql", BUILT + "EXEC sp_rename 's.fresh', 'v'", "expression"),
        (
            "postgres",
            "SET search_path = s; " + BUILT + "CREATE TABLE v AS SELECT a FROM fresh",
            "expression",
        ),
        (
            "bigquery",
            "DECLARE n INT64 DEFAULT {}; CREATE TABLE s.v AS SELECT a * n AS a FROM t",
            "rows",
        ),
        ("bigquery", "IF {} > 1 THEN " + MADE + "END IF", "rows"),
        (
            "tsql",
            "DECLARE @r TABLE (n int) INSERT INTO @r SELECT {} FROM t SELECT n INTO s.v FROM @r",
            "expression",
        ),
    ],
)
def test_an_edit_is_seen_however_it_reaches_the_table(dialect, script, expected):
    [edit] = compare(script.format(1), script.format(2), "s.v", dialect=dialect, schema=SCHEMA)
    assert edit.kind == expected


@pytest.mark.parametrize("case", list(read_cases()), ids=lambda case: case.title)
def test_whatever_lineage_resolves_is_compared_by_its_logic(case):
    dialect = require_dialect(case.arguments.get("dialect"))
    script = CanonicalScript(lambda _: None, Names(dialect, None, None)).read(case.sql, "v")
    reasons = {gap.reason for gap in sql_lineage(case.sql, dialect).unresolved}
    assert script.unread in {None, *reasons}
    assert all(column.term for column in script.result.columns.values())


@pytest.mark.parametrize(
    ("before", "after", "same_in", "differs_in"),
    [
        ("NOT a < 1", "a >= 1", "postgres", "bigquery"),
        ("a + b", "b + a", "postgres", "tsql"),
        ("a = b", "b = a", "mysql", "sqlite"),
        ("a", '"A"', "snowflake", "postgres"),
        ("a", "A", "postgres", "clickhouse"),
    ],
)
def test_a_rewrite_is_the_same_only_in_some_engines(before, after, same_in, differs_in):
    queries = [f"SELECT {value} AS c FROM t" for value in (before, after)]
    found = [compare(*queries, "v", dialect=d, schema=SCHEMA) for d in (same_in, differs_in)]
    assert [edits[0].kind == "cosmetic" for edits in found] == [True, False]
