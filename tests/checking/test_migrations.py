"""Edits of DDL in a folder of SQL, with PostgreSQL as the oracle."""

from pathlib import Path

import psycopg
import pytest

from downriver.impact.gate import FailOn, judge

MADE = {
    "goals": "CREATE TABLE goals (country TEXT PRIMARY KEY, target INT NOT NULL, note TEXT)",
    "reached": "CREATE VIEW reached AS SELECT country, amount / target AS share"
    " FROM goals JOIN sales USING (country)",
    "best": "CREATE VIEW best AS SELECT country, share FROM reached WHERE share > 1",
}
FOLDER = {
    "sales.sql": "CREATE TABLE sales (country TEXT, amount INT);INSERT INTO sales VALUES ('de', 9)",
    "db/1_goals.sql": f"{MADE['goals']}; INSERT INTO goals VALUES ('de', 3, 'new')",
    "db/2_views.sql": f"{MADE['reached']}; {MADE['best']}",
    "db/3_visits.sql": "CREATE TABLE visits (id INT); INSERT INTO visits VALUES (1)",
}
LINES = (Path(__file__).parent / "migrations.txt").read_text().splitlines()
CASES = [line.format(**MADE) for line in LINES if line and not line.startswith("#")]


@pytest.fixture
def compare(catalog, tmp_path):
    def compare(before, after):
        for version, files in (("old", before), ("new", before | after)):
            for name, sql in files.items():
                (tmp_path / version / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / version / name).write_text(sql)
        return catalog.impact_of_diff(tmp_path / "old", tmp_path / "new", dialect="postgres")

    return compare


@pytest.fixture(scope="module")
def built(postgres):
    with psycopg.connect(postgres.url(postgres.new_database()), autocommit=True) as connection:
        connection.execute(";".join(FOLDER.values()))
        yield connection


def contents(connection):
    listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
    names = [name for (name,) in connection.execute(listed)]
    return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def is_blocked(found):
    return not judge(found, FailOn.FAILS, ()).passed


def outcomes(found):
    return {asset.name: asset.outcome for asset in found.assets}


@pytest.mark.parametrize("sql", CASES, ids=range(len(CASES)))
def test_a_migration_is_blocked_just_where_it_is_refused_or_loses_a_view(compare, built, sql):
    before, found = contents(built), compare(FOLDER, {"db/4_new.sql": sql})
    with built.transaction(force_rollback=True):
        try:
            built.execute(sql)
        except psycopg.Error:
            assert is_blocked(found), sql
            return
        after = contents(built)
    assert is_blocked(found) == ("best" not in after), sql
    changed = [name for name in before if before[name] != after.get(name)]
    assert "unaffected" not in [outcomes(found).get(name, "unaffected") for name in changed], sql


TABLE = "CREATE TABLE t (a INT, b INT)"
NARROW = "CREATE TABLE t (a INT)"
VIEW = "CREATE VIEW v AS SELECT b FROM t"
ADD, DROP = "ALTER TABLE t ADD COLUMN b INT", "ALTER TABLE t DROP COLUMN b"
INDEX, COPY = "CREATE INDEX i ON t (b)", "COPY t FROM '/data/t.csv' WITH (FORMAT CSV)"
RETYPE = "ALTER TABLE t ALTER b TYPE BIGINT"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"t.sql": f"{TABLE}; {INDEX}"}, {"t.sql": f"{NARROW}; {INDEX}"}, True),
        ({"t.sql": TABLE, "indexes.sql": INDEX}, {"t.sql": NARROW}, True),
        ({"t.sql": f"{NARROW}; {COPY}"}, {"t.sql": f"{TABLE}; {COPY}"}, True),
        ({"1.sql": f"{NARROW}; {COPY}"}, {"2.sql": ADD}, False),
        ({"t.sql": NARROW}, {"t.sql": TABLE, "db/1.sql": ADD}, False),
        ({"t.sql": TABLE}, {"t.sql": NARROW, "db/1.sql": DROP}, False),
        ({"t.sql": NARROW, "db/1.sql": ADD}, {"t.sql": TABLE}, False),
        ({"t.sql": NARROW}, {"a_index.sql": INDEX, "b_add.sql": ADD}, False),
        ({"V1__t.sql": NARROW, "V2__b.sql": ADD}, {"V2.1__i.sql": INDEX}, False),
        ({"1.sql": NARROW, "2.sql": f"{ADD};\n-- +goose Down\n{DROP}"}, {"3.sql": INDEX}, False),
        ({"1.sql": NARROW}, {"2.up.sql": ADD, "2.down.sql": DROP, "3.up.sql": INDEX}, False),
        ({"1.sql": NARROW, "2.sql": f"DO $$ BEGIN {ADD}; END $$"}, {"3.sql": INDEX}, False),
        ({"1.sql": TABLE, "v.sql": VIEW}, {"2.sql": "ALTER TABLE t RENAME b TO c"}, True),
        ({"t.sql": TABLE, "v.sql": VIEW}, {"t.sql": f"DROP TABLE IF EXISTS t; {TABLE}"}, False),
    ],
)
def test_only_an_order_that_is_known_counts(compare, before, after, expected):
    assert is_blocked(compare(before, after)) == expected


def test_an_edit_of_a_view_that_a_later_migration_replaces_is_seen(compare):
    again = "CREATE TABLE kept AS SELECT b FROM v; CREATE OR REPLACE VIEW v AS SELECT 1 AS b"
    before = {"1.sql": f"{TABLE}; {VIEW}", "2.sql": again}
    found = compare(before, {"1.sql": f"{TABLE}; {VIEW} WHERE a > 0"})
    assert outcomes(found)["kept"] in ("changes", "may_change")


def test_a_call_may_have_dropped_the_views(compare):
    found = compare({"1.sql": f"{TABLE}; {VIEW}"}, {"2.sql": f"CALL drop_views(); {RETYPE}"})
    assert outcomes(found)["t"] == "changes"


@pytest.mark.parametrize(
    "sql",
    [
        f"DROP TABLE IF EXISTS t; {TABLE}",
        f"{TABLE}; ALTER TABLE t DROP CONSTRAINT once",
        f"{TABLE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        f"{TABLE}; {DROP}; {ADD}",
    ],
)
def test_ddl_that_leaves_the_same_columns_is_not_cosmetic(compare, sql):
    found = compare({"t.sql": TABLE, "v.sql": VIEW}, {"t.sql": sql})
    assert outcomes(found).keys() == {"t", "v"}
    assert "unaffected" not in outcomes(found).values()


@pytest.mark.parametrize("call", ["own(a)", "array_size(a)"])
def test_a_function_that_was_never_called_leaves_all_behind_it_in_doubt(compare, call):
    view = "CREATE VIEW u AS SELECT {} AS a, b FROM t"
    before = {"t.sql": TABLE, "u.sql": view.format("a"), "v.sql": VIEW.replace("FROM t", "FROM u")}
    found = compare(before, {"u.sql": view.format(call)})
    assert (outcomes(found)["v"], is_blocked(found)) == ("may_change", False)


def test_a_query_beside_a_table_does_not_hide_its_columns(compare):
    load = f"{TABLE}; DO $$ DECLARE n INT; BEGIN TRUNCATE t; SELECT count(*) INTO n FROM t; END $$"
    found = compare({"t.sql": load, "v.sql": VIEW}, {"v.sql": f"{VIEW} WHERE a = b::TEXT"})
    assert outcomes(found) == {"v": "fails"}
