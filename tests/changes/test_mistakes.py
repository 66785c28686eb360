"""Columns that do not exist, and names that only look like such."""

import duckdb
import pytest

from tests.changes.test_diffs import edits, harmed

MISTAKEN = [
    "SELECT day, sum(amont) AS total FROM staged GROUP BY day",
    "SELECT day, sum(total) AS total FROM staged GROUP BY day",
    "SELECT s.day, s.amont AS total FROM staged s",
    "SELECT x.day, amount AS total FROM staged s",
    "SELECT day, amount AS total FROM staged WHERE idd > 1",
    "WITH s AS (SELECT day FROM staged) SELECT day, amount AS total FROM s",
    "SELECT day, amount AS total FROM staged s JOIN notes n ON n.amount = s.id",
    "SELECT day, amount AS total FROM staged JOIN notes USING (day)",
    "SELECT day, (SELECT max(idd) FROM notes) AS total FROM staged",
    "SELECT day, amount AS total FROM staged UNION ALL SELECT dy, id FROM orders",
    "CREATE TABLE totals (day DATE, total INT); INSERT INTO totals (totl) SELECT id FROM staged",
]
SOUND = [
    "SELECT day, amount * 2 AS twice, twice AS total FROM staged WHERE total > 1",
    "SELECT day, rowid AS total FROM staged",
    "SELECT day, list_sum([x * 2 FOR x IN [amount]]) AS total FROM staged",
    "SELECT day, list_sum(list_transform([id], lambda x: x + amount)) AS total FROM staged",
    "SELECT day, struct_pack(k := amount).k AS total FROM staged",
    "SELECT day, (SELECT max(id) FROM notes WHERE id < amount) AS total FROM staged",
    "SELECT day, k AS total FROM (SELECT day, unnest({k: 1, j: 2}) FROM staged)",
    "SELECT day, amount AS total FROM (SELECT COLUMNS('a') FROM staged)",
    "SELECT day, range AS total FROM staged, range(3)",
    "SELECT day, j AS total FROM staged, (SELECT 1 AS k UNION BY NAME SELECT 2 AS j)",
    "SELECT day, col1 AS total FROM staged, (VALUES (1, 2)) AS v (k)",
]


@pytest.mark.parametrize("sql", MISTAKEN + SOUND)
def test_a_table_is_broken_just_where_duckdb_refuses_it(catalog, shop, database, sql):
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE staged AS FROM orders")
        connection.execute("CREATE TABLE notes AS SELECT id, note FROM orders")
        if sql in MISTAKEN:
            with pytest.raises(duckdb.BinderException):
                connection.execute(sql)
        else:
            connection.execute(sql)
    found = catalog.impact_of_diff(shop("old"), shop("new", totals=sql), dialect="duckdb")
    outcomes = [harmed(found).get(table) == "fails" for table in ("totals", "report")]
    assert outcomes == [sql in MISTAKEN] * 2


REPORT = "CREATE VIEW report AS SELECT day, total / 100 AS euros FROM totals"
GARBLED = [
    f"<<<<<<< HEAD\n{REPORT}\n=======\n{REPORT} WHERE total > 0\n>>>>>>> theirs",
    f"<<<<<<< HEAD\n{REPORT};\n=======\n{REPORT} WHERE total > 0;\n>>>>>>> theirs",
    f"{REPORT};\n>>>>>>> theirs",
    f"{REPORT} WHERE ((",
    f"{REPORT} WHERE day = '2026",
    f"{REPORT} /* in euros",
    REPORT.replace("SELECT", "SELEC"),
    REPORT.replace("CREATE", "CRATE"),
]


@pytest.mark.parametrize("sql", GARBLED)
def test_a_file_that_no_longer_parses_is_broken(catalog, shop, sql):
    found = catalog.impact_of_diff(shop("old"), shop("new", report=sql))
    assert (edits(found), harmed(found)) == ([("report", "broken", None)], {"report": "fails"})
    assert "report.sql:" in found.edits[0].what


@pytest.mark.parametrize("sql", ["SELEC day FROM staged", "SELECT day FROM staged WHERE (("])
def test_the_readers_of_a_query_that_no_longer_parses_fail(catalog, shop, sql):
    found = catalog.impact_of_diff(shop("old"), shop("new", totals=sql))
    assert harmed(found) == {"totals": "fails", "report": "fails"}


def test_a_file_that_is_moved_and_garbled_is_broken(catalog, shop):
    found = catalog.impact_of_diff(shop("old"), shop("new", report=None, euros=GARBLED[0]))
    assert harmed(found) == {"report": "fails"}
    assert "euros.sql" in found.edits[0].what


@pytest.mark.parametrize("garbage", ["\n=======\nSELECT 1", " WHERE a = 'open"])
def test_a_dbt_model_that_no_longer_parses_is_broken(catalog, tmp_path, garbage):
    for version, ending in (("old", ""), ("new", garbage)):
        (tmp_path / version / "models").mkdir(parents=True)
        (tmp_path / version / "dbt_project.yml").write_text("name: shop")
        (tmp_path / version / "models/leaf.sql").write_text("SELECT a FROM {{ ref('t') }}" + ending)
    found = catalog.impact_of_diff(tmp_path / "old", tmp_path / "new")
    assert harmed(found) == {"leaf": "fails"}
    assert "models/leaf.sql" in found.edits[0].what


def test_edited_sql_that_cannot_be_parsed_trips_the_gate(command, shop):
    def gate(case, file, before, after):
        old, new = shop(case, **{file: before}), shop(f"{case}_edited", **{file: after})
        return command.run("impact", "--diff", old, new, "--fail-on", "fails", status=1).stdout

    assert "report.sql:1" in gate("broken", "report", REPORT, f"{REPORT} WHERE ((")
    assert "word by word" in gate("unread", "report", f"{REPORT} WHERE (", f"{REPORT} WHERE ((")
    said = gate("merged", "setup", "SET threads = 2;", "SET threads = 2;\n>>>>>>> theirs")
    assert ("setup.sql:2" in said, "harmless" in said) == (True, False)


def test_a_new_table_is_checked_too_and_a_near_name_is_offered(catalog, shop):
    found = catalog.impact_of_diff(shop("old"), shop("new", extra="SELECT amont FROM staged"))
    [asset] = found.assets
    assert (asset.name, asset.outcome) == ("extra", "fails")
    assert asset.why == "names amont, which its source lacks (line 1); the nearest is amount"


@pytest.mark.parametrize(
    ("dialect", "source", "reader"),
    [
        ("postgres", "SELECT * FROM elsewhere", "SELECT b FROM source"),
        ("postgres", "SELECT count(*) FROM elsewhere", "SELECT count FROM source"),
        ("postgres", "INSERT INTO source (a) SELECT 1", "SELECT b FROM source"),
        ("postgres", "CREATE TABLE source (LIKE other, a INT)", "SELECT b FROM source"),
        ("postgres", "SELECT 1 AS a {{ more() }} FROM t", "SELECT b FROM source"),
        ("hive", "CREATE TABLE source (a INT) PARTITIONED BY (b INT)", "SELECT b FROM source"),
        ("bigquery", "SELECT a, own(t).* FROM t", "SELECT b FROM source"),
        ("bigquery", "SELECT AS VALUE a FROM t", "SELECT b FROM source"),
        ("snowflake", "SELECT 1 AS a", "SELECT own(month, a), ids.nextval FROM source"),
        (
            "bigquery",
            "SELECT current_date AS a",
            "SELECT date_trunc(a, WEEK), _PARTITIONTIME FROM source",
        ),
        (
            "bigquery",
            "SELECT 1 AS a",
            "DECLARE b INT64; CREATE TABLE reader AS SELECT b FROM source",
        ),
    ],
)
def test_a_name_that_may_exist_is_no_mistake(catalog, shop, dialect, source, reader):
    old, new = shop("old", source=source), shop("new", source=source, reader=reader)
    found = catalog.impact_of_diff(old, new, dialect=dialect)
    assert set(harmed(found).values()) == {"changes"}
    assert not any(gap.blocking for gap in found.unchecked)


def test_a_misspelt_table_that_may_be_a_new_source_is_unchecked(catalog, shop):
    found = catalog.impact_of_diff(shop("old"), shop("new", notes="SELECT id FROM stagd"))
    [gap] = found.unchecked
    assert gap.reason == "reads stagd, which nothing here makes (line 1); the nearest is staged"
    assert gap.blocking
