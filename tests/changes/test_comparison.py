from pathlib import Path

import pytest

from downriver.impact.diff.edits import compare

SCHEMA = {"t": ["id", "a", "b"], "u": ["id", "c"]}
TEXT = Path(__file__).with_name("comparisons.txt").read_text()
CASES = [case.splitlines() for case in TEXT.split("\n\n")[1:]]


@pytest.mark.parametrize(("before", "after", "expected"), CASES)
def test_two_versions_are_compared_column_by_column(before, after, expected):
    edits = compare(before, after, "v", dialect="duckdb", schema=SCHEMA)
    assert ", ".join(f"{edit.kind} {edit.column or ''}".strip() for edit in edits) == expected
    assert all((e.change is None) == (e.kind in ("added", "cosmetic")) for e in edits)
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
    ],
)
def test_an_edit_is_seen_however_it_reaches_the_table(dialect, script, expected):
    [edit] = compare(script.format(1), script.format(2), "s.v", dialect=dialect, schema=SCHEMA)
    assert edit.kind == expected
