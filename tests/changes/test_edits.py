"""What each kind of edit of a folder reaches, and what stands in its way unread."""

import re

import pytest

from tests.changes.conftest import SHOP
from tests.changes.test_diffs import RENAMED, dashboard, edits, harmed

C, F, M = "changes", "fails", "may_change"
REPORT = SHOP["report"]
MACRO = "CREATE MACRO {}(x) AS {}"
UNPARSED = "CREATE VIEW odd AS SELECT {} FROM totals QUUX QUUX"


@pytest.fixture
def diff(catalog, shop):
    def compare(both, after, dialect="duckdb"):
        old, new = shop("old", **both), shop("new", **both | after)
        return catalog.impact_of_diff(old, new, dialect=dialect)

    return compare


def reached(found):
    """Give the outcomes, without the model's choice between a likely and a possible change."""
    return {name: F if outcome == F else C for name, outcome in harmed(found).items()}


MIGRATIONS = {
    "DROP TABLE totals": {"totals": C, "report": F},
    "ALTER TABLE totals RENAME TO sums": {"totals": C, "sums": C, "report": F},
    "ALTER TABLE orders DROP COLUMN note": {"orders": C, "staged": C, "notes": F},
    "ALTER TABLE orders RENAME note TO text": {"orders": C, "staged": C, "notes": F},
    "ALTER TABLE orders ALTER note TYPE INT": {"orders": C, "staged": C, "notes": F},
    "ALTER TABLE orders ADD COLUMN paid BOOLEAN": {"orders": C, "staged": C},
    "ALTER TABLE notes ALTER note SET NOT NULL": {"notes": C},
    "TRUNCATE notes": {"notes": C},
    "ALTER TABLE raw.fares DROP COLUMN fare": {"raw.fares": C, "wide": C, "paid": F},
    "ALTER TABLE raw.fares DROP COLUMN other": {"raw.fares": C, "wide": C},
    "DELETE FROM raw.fares WHERE fare < 0": {"raw.fares": C, "wide": C, "paid": C},
    "DROP TABLE raw.fares": {"raw.fares": C, "wide": F, "paid": F},
    "CREATE TABLE kept AS FROM notes; DROP TABLE notes": {"notes": C, "kept": C},
    "SET lock_timeout = 5; CREATE INDEX i ON orders (id); GRANT ALL ON orders TO x": {},
}


@pytest.mark.parametrize("sql", MIGRATIONS)
def test_a_new_migration(diff, sql):
    outside = {"wide": "SELECT * FROM raw.fares", "paid": "SELECT fare FROM wide"}
    found = diff(outside, {"z_migration": sql})
    assert reached(found) == MIGRATIONS[sql]
    assert not any(gap.blocking for gap in found.unchecked)


@pytest.mark.parametrize("first", ["", "DROP TABLE IF EXISTS t;"])
def test_a_loader_counts_though_its_table_is_made_under_a_use(diff, first):
    load = "INSERT INTO db.t SELECT {} FROM db.s"
    files = {"ddl": f"USE db; {first} CREATE TABLE t (x INT)", "v": "SELECT x FROM db.t"}
    found = diff(files | {"load": load.format("x")}, {"load": load.format("x + 1")}, "mysql")
    assert reached(found) == {"db.t": C, "v": C}


def test_numbered_files_run_in_order(diff):
    made = {"9_t": "CREATE TABLE t (a INT, b INT)", "v": "SELECT c FROM t"}
    made["10_t"] = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME x TO c"
    assert not diff(made, {"1_reset": "DROP TABLE t", "9_t.down": "DROP TABLE t"}).edits
    assert reached(diff(made, {"11_t": "DROP TABLE t"})) == {"t": C, "v": F}


CASES = {
    "an appended drop": ({}, {"notes": f"{SHOP['notes']}; DROP TABLE notes"}, {"notes": C}),
    "an emptied file": ({}, {"totals": "-- soon"}, {"totals": C, "report": F}),
    "another schema": (
        {"last": "SELECT euros FROM report"},
        {"report": REPORT.replace("report", "mart.report")},
        {"report": C, "mart.report": C, "last": F},
    ),
    "another table filled": (
        {"load": "INSERT INTO a SELECT id FROM orders", "last": "SELECT id FROM a"},
        {"load": "INSERT INTO b SELECT id FROM orders"},
        {"a": C, "b": C, "last": C},
    ),
    "the default schema": (
        {"last": "SELECT total FROM main.totals"},
        {"totals": RENAMED},
        {"totals": C, "report": F, "last": F},
    ),
    "a file of queries": (
        {"checks": "SELECT max(total) FROM totals; SELECT id FROM notes"},
        {"totals": RENAMED},
        {"totals": C, "report": F, "checks.sql": F},
    ),
    "a function": (
        {
            "inner": MACRO.format("cents", "x * 100"),
            "outer": MACRO.format("price", "cents(x) + 1"),
            "priced": "SELECT price(amount) AS p FROM orders",
        },
        {"inner": MACRO.format("cents", "x * 10")},
        {"cents()": C, "price()": C, "priced": C},
    ),
    "a removed function": (
        {"macros": MACRO.format("cents", "x"), "priced": "SELECT cents(amount) AS p FROM orders"},
        {"macros": None},
        {"cents()": C, "priced": F},
    ),
    "a setting": ({}, {"notes": f"SET TimeZone = 'UTC'; {SHOP['notes']}"}, {"notes": C}),
    "a column beside a star": (
        {"wide": "SELECT *, 1 AS one FROM raw.a", "last": "SELECT one FROM wide, raw.b"},
        {"wide": "SELECT * FROM raw.a"},
        {"wide": C, "last": F},
    ),
    "a new column that a joined table has too": (
        {"last": "SELECT id FROM totals JOIN raw.a USING (day)"},
        {"totals": SHOP["totals"].replace(" FROM", ", 1 AS id FROM")},
        {"totals": C, "last": F},
    ),
    "a wider side of a UNION with a star": (
        {"both": "SELECT * FROM totals UNION ALL SELECT * FROM raw.a"},
        {"totals": SHOP["totals"].replace(" FROM", ", 1 AS id FROM")},
        {"totals": C, "both": F},
    ),
    "a lost column that is also an alias": (
        {"last": "SELECT p AS id FROM raw.a WHERE id > 1"},
        {"drop": "ALTER TABLE raw.a DROP COLUMN id"},
        {"raw.a": C, "last": C},
    ),
    "both sides wider": (
        {"both": "SELECT *, 1 AS p FROM raw.a UNION ALL SELECT *, 2 FROM raw.b"},
        {"both": "SELECT *, 1 AS p, 1 AS q FROM raw.a UNION ALL SELECT *, 2, 2 FROM raw.b"},
        {"both": C},
    ),
    "more columns by position": (
        {"load": "INSERT INTO a SELECT * FROM totals"},
        {"totals": SHOP["totals"].replace(" FROM", ", 1 AS id FROM")},
        {"totals": C, "a": F},
    ),
    "other columns by position": (
        {"load": "INSERT INTO a SELECT id, amount FROM orders", "last": "SELECT id FROM a"},
        {"load": "INSERT INTO a SELECT amount, id FROM orders"},
        {"a": C, "last": C},
    ),
    "other aliases by position": (
        {"load": "INSERT INTO a SELECT id, amount FROM orders", "last": "SELECT id FROM a"},
        {"load": "INSERT INTO a SELECT id AS n, amount FROM orders"},
        {},
    ),
    "logic moved to a table": (
        {},
        {
            "paid": "SELECT day, amount AS cents FROM staged",
            "totals": "SELECT day, sum(cents) AS total FROM paid GROUP BY day",
        },
        {"paid": C},
    ),
    "a lookup by a grouped table's key": (
        {"last": "SELECT o.id FROM orders AS o LEFT JOIN totals AS t ON t.day = o.day"},
        {"totals": SHOP["totals"].replace("GROUP", "WHERE id > 1 GROUP")},
        {"totals": C, "report": C},
    ),
    "an order that a reader keeps": (
        {"top": "SELECT id FROM notes LIMIT 1", "every": "SELECT id FROM notes"},
        {"notes": f"{SHOP['notes']} ORDER BY id DESC"},
        {"top": C},
    ),
    "a table that reads itself": (
        {
            "log": "INSERT INTO log SELECT id, amount FROM staged"
            " WHERE day > (SELECT max(amount) FROM log)",
            "last": "SELECT id FROM log",
        },
        {
            "log": "INSERT INTO log SELECT id, -amount AS amount FROM staged"
            " WHERE day > (SELECT max(amount) FROM log)"
        },
        {"log": C, "last": C},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_an_edit_reaches(diff, case):
    both, after, expected = CASES[case]
    assert reached(diff(both, after)) == expected


def test_a_name_that_loses_its_case(diff):
    both = {"t": 'CREATE TABLE t AS SELECT 1 AS "Total"', "v": 'SELECT "Total" FROM t'}
    found = diff(both, {"t": "CREATE TABLE t AS SELECT 1 AS Total"}, "postgres")
    assert harmed(found) == {"t": C, "v": F}


UNREAD = {
    "names what is gone": ({"odd": UNPARSED.format("total")}, True),
    "takes every column": ({"odd": UNPARSED.format("*")}, True),
    "names another column": ({"odd": UNPARSED.format("day")}, False),
    "writes who knows what": ({"odd": "QUUX total OF totals"}, True),
    "is cut off by a quote": ({"odd": "SELECT 'a, total FROM totals"}, True),
    "gives a macro what is gone": ({"odd": "SELECT {{ f('total') }} AS x FROM totals"}, True),
    "gives a macro another column": ({"odd": "SELECT {{ f('day') }} AS x FROM totals"}, False),
    "calls a macro that may do anything": ({"odd": "SELECT {{ f() }} AS x FROM totals"}, True),
    "is unrelated": ({"odd": UNPARSED.format("total").replace("totals", "notes")}, None),
}


@pytest.mark.parametrize("case", UNREAD)
def test_what_is_unread_blocks_if_it_may_use_what_is_gone(diff, case):
    both, blocking = UNREAD[case]
    found = diff(both | {"report": None}, {"totals": RENAMED})
    assert [gap.blocking for gap in found.unchecked] == [blocking] * (blocking is not None)
    assert all(gap.where.startswith("odd.sql") and gap.remedy for gap in found.unchecked)
    assert F not in harmed(found).values()


@pytest.mark.parametrize(
    ("before", "after", "blocks"),
    [
        (UNPARSED.format("day"), UNPARSED.format("total"), True),
        (UNPARSED.format("day"), UNPARSED.format("day -- why\n"), False),
        ("QUUX 1", "QUUX 2", True),
        ("SELECT {{ f(1) }} AS x FROM totals", "SELECT {{ f(2) }} AS x FROM totals", True),
        ("SELECT {{ f(1) }} AS x FROM totals", "SELECT {{ f(1) }} AS x, day FROM totals", False),
    ],
)
def test_what_is_unread_blocks_if_it_is_edited(diff, before, after, blocks):
    assert any(gap.blocking for gap in diff({"odd": before}, {"odd": after}).unchecked) == blocks


@pytest.mark.parametrize(
    "keyed",
    [
        "SELECT {{ key(['day', 'total']) }} AS k FROM totals",
        "WITH u AS ({{ stacked('totals') }}) SELECT u.total FROM u, totals",
    ],
)
def test_a_rename_carried_through_a_macro_does_not_block(diff, keyed):
    after = {"totals": RENAMED, "keyed": re.sub(r"total\b", "cents", keyed)}
    found = diff({"keyed": keyed, "report": None}, after)
    assert not any(gap.blocking for gap in found.unchecked)
    assert F not in harmed(found).values()


@pytest.mark.parametrize(
    ("file", "sql", "place"),
    [
        ("report", f"-- In euros.\n\n  {REPORT} WHERE (total > 0", "report.sql:3:76"),
        ("fresh", "SELECT id,\n\tnote,, day FROM orders", "fresh.sql:2:7"),
        ("fresh", "{% set n = 1 %}\n\nSELECT {{ n }} + abs(id FROM orders", "fresh.sql:3"),
    ],
)
def test_a_syntax_error_has_its_place_in_the_file(diff, file, sql, place):
    [edit] = diff({}, {file: sql}).edits
    assert (edit.kind, place in edit.what) == ("broken", True), edit.what


@pytest.mark.parametrize(("edit", "blocks"), [(("2", "3"), False), (("score", "rank"), True)])
def test_an_edited_python_model_blocks_if_it_loses_a_name_in_use(catalog, shop, edit, blocks):
    code = "from sqlmesh import model\n@model('app.py')\ndef execute(): return {'score': 2}"
    old, new = (shop(name, last="SELECT score FROM app.py") for name in ("old", "new"))
    (old / "models").mkdir(), (old / "models/py.py").write_text(code)
    (new / "models").mkdir(), (new / "models/py.py").write_text(code.replace(*edit))
    found = catalog.impact_of_diff(old, new)
    assert harmed(found) == {"app.py": M, "last": M}
    assert any(gap.blocking for gap in found.unchecked) == blocks


@pytest.mark.parametrize(
    ("value", "may_fail"),
    [
        ("CAST(note AS INT)", True),
        ("strptime(note, '%Y')", True),
        ("(SELECT id FROM orders)", True),
        ("(SELECT max(unheard_of) FROM raw.a)", True),
        ("TRY_CAST(note AS INT)", False),
        ("CAST(id AS TEXT)", False),
        ("(SELECT max(id) FROM orders)", False),
    ],
)
def test_what_lies_behind_sql_that_is_not_shown_to_run_may_change(diff, value, may_fail):
    found = diff({}, {"staged": SHOP["staged"].replace("*", f"*, {value} AS extra")})
    behind = dict.fromkeys(["totals", "report", "notes"] * may_fail, M)
    assert harmed(found) == {"staged": C} | behind
    assert not any(gap.blocking for gap in found.unchecked)


def test_a_new_function_of_a_column_of_unknown_type_is_not_shown_to_run(diff):
    sql = "SELECT id, born, place, extract(YEAR FROM {}) AS year FROM raw.people"
    both = {"people": sql.format("born"), "ids": "SELECT id FROM people"}
    assert harmed(diff(both, {"people": sql.format("place")}))["ids"] == M


def test_an_edit_that_seldom_matters_may_change_its_table(diff):
    joined = "SELECT o.id FROM orders AS o JOIN notes AS n ON n.id = o.id"
    assert harmed(diff({"t": joined}, {"t": joined.replace("JOIN", "LEFT JOIN")})) == {"t": M}


def test_a_count_that_is_joined_on_changes_with_the_counted_rows(diff):
    counted = "(SELECT day, count(*) AS n FROM staged GROUP BY day)"
    last = f"SELECT o.id, c.n FROM orders AS o LEFT JOIN {counted} AS c ON c.day = o.day"
    assert harmed(diff({"last": last}, {"staged": SHOP["staged"] + "5"}))["last"] == C


def test_the_stores_assets_are_listed_and_lead_back_in(diff, catalog, shop):
    last = "SELECT day, score FROM totals, scores"
    catalog.ingest(shop("deployed", last=last), namespace="db")
    catalog.ingest([dashboard("scores", "totals.total"), dashboard("days", "totals.day")])
    found = diff({"last": last}, {"totals": SHOP["totals"].replace("amount", "-amount")})
    assert reached(found) == dict.fromkeys(["totals", "report", "scores", "last"], C)
    found = diff({"last": last}, {"totals": SHOP["totals"].lower()})
    assert not harmed(found)
    assert {"scores", "days"} <= {asset.name for asset in found.assets}


def test_an_asset_names_each_edit_that_reaches_it(diff):
    both = {"last": "SELECT euros, note FROM report, notes"}
    found = diff(both, {"totals": RENAMED, "notes": SHOP["notes"].replace("upper", "lower")})
    [last] = [asset for asset in found.assets if asset.name == "last"]
    causes = [(cause.dataset, cause.column, cause.outcome) for cause in last.causes]
    assert causes == [("totals", "total", F), ("notes", "note", M)]
    assert last.path == ("totals", "report", "last")
    assert len(edits(found)) == 2
