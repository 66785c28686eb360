"""Both versions of a SQL folder, run on a scratch copy."""

import json

import duckdb
import pytest

from downriver.model.errors import InputError
from tests.verification.conftest import contents, said, why, write

SECRET = "sesame"
SHOP = {
    "staged": "CREATE TABLE staged AS SELECT * FROM orders WHERE amount >= 0",
    "totals": "SELECT day, sum(amount) AS total FROM staged GROUP BY day",
    "report": "CREATE VIEW report AS SELECT day, total / 100 AS euros FROM totals",
    "notes": "CREATE TABLE notes AS SELECT id, upper(note) AS note FROM staged",
}


@pytest.fixture
def database(tmp_path):
    (tmp_path / "data").mkdir()
    with duckdb.connect(tmp_path / "data/shop.duckdb") as connection:
        connection.execute(
            "CREATE TABLE orders AS SELECT n::INT AS id, DATE '2020-01-01' + (n // 10)::INT AS day,"
            f" (n * 7 % 50)::INT AS amount, '{SECRET} ' || n AS note FROM range(50) AS numbers (n)"
        )
    return tmp_path / "data/shop.duckdb"


@pytest.fixture
def folders(tmp_path):
    def make(before, after):
        versions = {"old": before, "new": before | after}
        return [
            write(tmp_path / folder, {n if "." in n else f"{n}.sql": t for n, t in files.items()})
            for folder, files in versions.items()
        ]

    return make


@pytest.fixture
def verify(catalog, folders, database):
    def run(before, after, **options):
        options |= {"verify": True, "database": database, "dialect": "duckdb"}
        return catalog.impact_of_diff(*folders(before, after), **options)

    return run


def in_production(database, sql):
    with duckdb.connect(database) as connection:
        connection.execute(sql)


def test_predictions_become_facts(verify, database):
    before = contents(database.parent)
    found = verify(SHOP, {"staged": SHOP["staged"].replace(">=", ">")})
    assert said(found) == {
        "staged": "changes",
        "notes": "changes",
        "totals": "unaffected",
        "report": "unaffected",
    }
    assert [asset.probability for asset in found.assets] == [1, 1, 0, 0]
    assert why(found, "staged") == "of 50 rows, 1 lost"
    assert why(found, "report") == "all that it reads is the same"
    assert contents(database.parent) == before


def test_production_may_be_out_of_date(verify, database):
    """Its rows are not the yardstick, and a column that it has yet to gain is no mistake."""
    in_production(
        database,
        "CREATE TABLE staged AS SELECT id, day, amount FROM orders; "
        "CREATE TABLE totals AS SELECT 1 AS stale",
    )
    edits = {"totals": "SELECT day, sum(amount) AS total FROM staged WHERE note > '' GROUP BY day"}
    found = verify(SHOP, edits)
    assert said(found) == {"totals": "unaffected", "report": "unaffected"}


def test_what_fails_only_on_the_data_is_found_and_shows_no_value(verify, tmp_path):
    edit = {"staged": "SELECT id, day, note::INT AS amount, note FROM orders"}
    found = verify(SHOP, edit)
    # It is a view, so only those fail that read the column.
    assert said(found) == dict.fromkeys(SHOP, "fails") | {"notes": "unaffected"}
    assert why(found, "staged").startswith("Conversion Error (--show-rows")
    assert SECRET not in json.dumps(found.to_dict())
    assert SECRET in why(verify(SHOP, edit, show_rows=1), "staged")
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("store.db*"))


def test_rows_are_shown_when_asked_for(verify):
    edit = {"notes": "SELECT id, if(id = 7, note, upper(note)) AS note FROM staged"}
    assert SECRET not in json.dumps(verify(SHOP, edit).to_dict()).lower()
    [fact] = verify(SHOP, edit, show_rows=5).verification.facts
    [row] = fact.difference.rows
    assert (row.before["note"], row.after["note"]) == ("SESAME 7", "sesame 7")


def test_what_varies_between_identical_runs(verify):
    before = {
        "stamped": "SELECT id, now() AS made, current_date AS d, uuid() AS u FROM orders",
        "shifted": "SELECT id, now() AS moment FROM orders",
        "lucky": "SELECT id, amount, random() AS luck FROM orders ORDER BY id",
        "luck": "SELECT id, luck * 2 AS twice FROM lucky",
        "amounts": "SELECT id, amount, luck FROM lucky",
        "shuffled": "SELECT id, random() AS luck FROM (FROM orders ORDER BY id)",
        "scaled": "SELECT id, random() AS luck FROM orders",
        "sampled": "SELECT id FROM orders WHERE random() < 0.5",
    }
    found = verify(
        before,
        {
            "stamped": before["stamped"] + " WHERE id < 99",
            "shifted": "SELECT id, now() - INTERVAL 1 DAY AS moment FROM orders",
            "lucky": "SELECT id, amount + 1 AS amount, random() AS luck FROM orders",
            "shuffled": before["shuffled"].replace("id)", "id DESC)"),
            "scaled": "SELECT id, random() * 2 AS luck FROM orders",
            "sampled": "SELECT id FROM orders WHERE random() < 0.6",
        },
    )
    assert said(found) == {
        "stamped": "unaffected",
        "shifted": "changes",
        "lucky": "changes",
        "luck": "unaffected?",
        "amounts": "changes",
        "shuffled": "may_change?",
        "scaled": "may_change?",
        "sampled": "changes?",
    }
    assert why(found, "amounts").endswith("differs in amount (50); luck varies by itself")


def test_running_a_table_does_not_mend_another_statement_of_its_file(verify):
    found = verify(SHOP, {"notes": f"DROP TABLE EXISTS IF notes;\n{SHOP['notes']}"})
    assert said(found) == {"notes": "fails"}
    assert [edit.kind for edit in found.edits] == ["broken"]


def test_scripts_macros_files_and_views(verify, database, tmp_path):
    (tmp_path / "data/rates.csv").write_text("id,rate\n1,2\n")
    in_production(
        database,
        "CREATE TABLE log (n INT PRIMARY KEY, origin TEXT DEFAULT 'shop'); "
        "INSERT INTO log (n) VALUES (1); CREATE MACRO plus(a, b := 1) AS a + b",
    )
    before = {
        "orders": "CREATE TABLE IF NOT EXISTS orders (id INT, day DATE, amount INT, note TEXT)",
        "log": "INSERT INTO log (n) SELECT plus(id) FROM orders WHERE id = 5",
        "macros": "CREATE MACRO twice(x) AS x * 2",
        "doubled": "SELECT twice(id) AS n FROM orders",
        "own.csv": "id\n1\n2\n",
        "rated": "SELECT id, rate FROM 'own.csv' JOIN read_csv('../data/rates.csv') USING (id)",
        "pair": "SELECT id, amount FROM orders",
        "stacked": "CREATE TABLE stacked AS SELECT 1 AS a, 2 AS b UNION ALL SELECT * FROM pair",
        "fixed": "SELECT nothing FROM orders",
        "hopeless": "SELECT nothing FROM orders",
    }
    found = verify(
        before,
        {
            "orders": before["orders"].replace("TEXT", "TEXT, extra INT"),
            "log": before["log"].replace("= 5", "= 0"),
            "macros": "CREATE MACRO twice(x) AS x + x + (x = 3)::INT",
            "rated": before["rated"].replace("id, rate", "id, rate + 1 AS rate"),
            "pair": "SELECT amount, id FROM orders",
            "fixed": "SELECT id FROM orders",
            "hopeless": "SELECT nothing FROM orders WHERE id > 1",
        },
    )
    assert why(found, "orders") == "gains extra"
    assert why(found, "log").startswith("Constraint Error")
    assert why(found, "doubled") == "of 50 rows, 1 added, 1 lost"
    assert why(found, "rated") == "of 1 row, 1 changed; differs in rate (1)"
    assert why(found, "pair") == "has its columns in another order"
    assert said(found)["stacked"] == said(found)["fixed"] == "changes"
    assert why(found, "hopeless").startswith("the old version fails too: Binder Error")


def test_a_pull_request_can_neither_write_nor_read_outside(verify, database, tmp_path):
    (tmp_path / "private.csv").write_text(f"x\n{SECRET}\n")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/link.csv").symlink_to(tmp_path / "private.csv")
    queries = [
        "WITH saved AS (COPY orders TO 'out.csv') FROM orders",
        f"WITH saved AS (COPY orders TO '{database}') FROM orders",
        "FROM query('FROM orders')",
        "WITH gone AS (DELETE FROM downriver_production.orders) FROM orders",
        "FROM read_xlsx('book.xlsx')",
        "FROM '../private.csv'",
        f"FROM read_text('{tmp_path}/private.csv')",
        "FROM 'link.csv'",
        "FROM glob('../*')",
        "FROM read_text('.hidden/token.txt')",
        "FROM read_text('profiles.yml')",
        "FROM range(100000000000) AS endless (n) WHERE hash(n) = 1",
    ]
    before = {f"t{n}": f"CREATE TABLE t{n} AS SELECT id FROM orders" for n in range(len(queries))}
    after = {f"t{n}": f"CREATE TABLE t{n} AS {query}" for n, query in enumerate(queries)}
    after |= {".hidden/token.txt": SECRET, "profiles.yml": f"password: {SECRET}"}
    before |= {"behind": "SELECT * FROM t7"}
    data = contents(database.parent)
    found = verify(before, after, timeout=0.5, show_rows=5)
    assert not [fact for fact in found.verification.facts if fact.name.startswith("t")]
    assert said(found)["behind"] in ("changes?", "may_change?")
    assert SECRET not in json.dumps(found.to_dict())
    assert contents(database.parent) == data
    assert not (tmp_path / "new/out.csv").exists()


def test_sql_that_runs_is_not_blocked_for_being_unread(verify, catalog, folders):
    edit = {"notes": SHOP["notes"] + " WHERE (id % 9)! > 0"}
    unverified = catalog.impact_of_diff(*folders(SHOP, edit), dialect="duckdb")
    assert unverified.unchecked or unverified.edits[0].kind == "broken"
    found = verify(SHOP, edit)
    assert said(found) == {"notes": "unaffected"}
    assert not found.unchecked
    assert all(edit.kind != "broken" for edit in found.edits)


def test_the_stores_assets_follow_and_train_learns(verify, catalog, folders, tmp_path):
    readers = {"daily": "SELECT * FROM report", "letters": "SELECT note FROM notes"}
    catalog.ingest(write(tmp_path / "all", {f"{n}.sql": t for n, t in (SHOP | readers).items()}))
    edit = {"staged": SHOP["staged"].replace(">=", ">")}
    for _ in range(2):
        found = said(verify(SHOP, edit))
        assert found["daily"] == "unaffected?"
        assert found["letters"] in ("changes?", "may_change?")
    report = catalog.train(gnn=False)
    assert report.changes == {"verified": 1}
    assert not any("left out" in note or "not scored" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"database": "missing.duckdb"}, "missing.duckdb: neither a URL nor a file"),
        ({"database": f"host=here password={SECRET}"}, "^the database: neither"),
        ({"database": "old/staged.sql"}, "staged.sql: cannot be read"),
        ({"ci": "pr_1"}, "--ci needs production too"),
        ({"dialect": "postgres"}, "only DuckDB's can be run"),
        ({"show_rows": -1}, "--show-rows is from 0"),
        ({"timeout": 0}, "--timeout is above 0"),
        ({"verify": False, "ci": "pr_1"}, "go with --verify"),
    ],
)
def test_bad_options(catalog, folders, options, words):
    with pytest.raises(InputError, match=words):
        catalog.impact_of_diff(*folders(SHOP, {"notes": None}), **{"verify": True} | options)
