import pytest

FAILS, DIFFERS = "fails", "differs"
TABLES = {
    "orders": "CREATE TABLE orders (id INT, amount INT, note VARCHAR(9))",
    "sums": "CREATE TABLE sums (total INT)",
    "notes": "CREATE TABLE notes (id INT, note VARCHAR(9))",
    "shown": "CREATE VIEW shown AS SELECT note FROM notes",
}
SUMS = "INSERT INTO sums (total) SELECT sum(amount) FROM orders WHERE amount > {}"
NOTES = "INSERT INTO notes (id, note) SELECT id, upper(note) FROM orders"
BODY = f"{SUMS.format('least_amount')};\n{NOTES};"
TSQL_BODY = f"DECLARE @least INT = 10;\n{SUMS.format('@least')};\n{NOTES};"
LOADERS = {
    "procedure": (
        "postgres",
        "CREATE PROCEDURE fill() LANGUAGE plpgsql AS $$ DECLARE least_amount INT := 10; BEGIN\n"
        f"{BODY} END $$;\nCALL fill();",
    ),
    "block": ("postgres", f"DO $$ DECLARE least_amount INT := 10; BEGIN\n{BODY} END $$"),
    "mysql": (
        "mysql",
        "DELIMITER //\nCREATE PROCEDURE fill() BEGIN DECLARE least_amount INT DEFAULT 10;\n"
        f"{BODY} END //\nDELIMITER ;\nCALL fill();",
    ),
    "oracle": (
        "oracle",
        f"CREATE PROCEDURE fill IS least_amount NUMBER := 10; BEGIN\n{BODY} END;\n/\n",
    ),
    "snowflake": (
        "snowflake",
        "CREATE PROCEDURE fill() RETURNS INT LANGUAGE SQL AS $$ DECLARE least_amount INT"
        f" DEFAULT 10; BEGIN\n{BODY.replace('least_', ':least_')} END $$",
    ),
    "bigquery": (
        "bigquery",
        f"CREATE PROCEDURE fill() BEGIN DECLARE least_amount INT64 DEFAULT 10;\n{BODY} END",
    ),
    "tsql": ("tsql", f"CREATE PROC fill AS BEGIN {TSQL_BODY} END\nGO\nEXEC fill"),
    "tsql without semicolons": ("tsql", f"CREATE PROC fill AS {TSQL_BODY.replace(';', '')}"),
}
ALL_FAIL = dict.fromkeys(["sums", "notes", "shown"], FAILS)
ALL_DIFFER = dict.fromkeys(ALL_FAIL, DIFFERS)
NOTES_DIFFER = {"notes": DIFFERS, "shown": DIFFERS}


@pytest.fixture
def edit(catalog, tmp_path):
    """Compares some files with the same after a replacement. Gives the harm, and if it blocks."""

    def compare(files, old, new, dialect="postgres"):
        assert any(old in sql for sql in (TABLES | files).values())
        for version, text in (("old", old), ("new", new)):
            (tmp_path / version).mkdir(exist_ok=True)
            for name, sql in (TABLES | files).items():
                (tmp_path / version / f"{name}.sql").write_text(sql.replace(old, text))
        found = catalog.impact_of_diff(tmp_path / "old", tmp_path / "new", dialect=dialect)
        blocks = any(asset.outcome == FAILS for asset in found.assets)
        blocks |= any(gap.blocking for gap in found.unchecked)
        return {
            asset.name.lower(): FAILS if asset.outcome == FAILS else DIFFERS
            for asset in found.assets
            if asset.outcome != "unaffected" and not asset.name.endswith(("()", ".sql"))
        }, blocks

    return compare


@pytest.mark.parametrize("kind", LOADERS)
def test_each_table_of_a_routine_is_judged_by_what_bears_on_it(edit, kind):
    dialect, sql = LOADERS[kind]
    assert edit({"fill": sql}, "upper(", "lower(", dialect) == (NOTES_DIFFER, False)
    assert edit({"fill": sql}, " 10", " 20", dialect) == ({"sums": DIFFERS}, False)
    assert edit({"fill": sql}, "sum(amount)", "sum(amuont)", dialect) == (ALL_FAIL, True)
    assert edit({"fill": sql}, "upper(note)", "upper(note", dialect)[0].items() >= ALL_FAIL.items()


PROCEDURE = f"""CREATE PROCEDURE fill(path TEXT) LANGUAGE plpgsql AS $$
DECLARE n INT; highest INT;
BEGIN
  RAISE NOTICE 'starting from %', path;
  EXECUTE format('COPY orders FROM %L', path || '/orders.csv');
  -- the sums
  SELECT max(id) INTO highest FROM limits;
  {SUMS.format("highest")};
  {NOTES};
  SELECT count(note) INTO n FROM notes;
END $$"""
FILES = {
    "fill": PROCEDURE,
    "limits": "CREATE VIEW limits AS SELECT 5 AS id",
    "run": "CALL fill('/data');",
}
EVERYTHING = ALL_DIFFER | {"orders": DIFFERS}
EDITS = {
    "a comment": ("the sums", "totals", {}),
    "a message": ("starting from", "reading", {}),
    "a message that lacks its value": ("from %", "from % %", EVERYTHING),
    "a query that fills a variable": ("max(id)", "min(id)", {"sums": DIFFERS}),
    "what that query reads": ("5 AS id", "6 AS id", {"limits": DIFFERS, "sums": DIFFERS}),
    "a query whose result is not used": ("count(note)", "count(id)", {}),
    "an early return": ("-- the sums", "IF path = '' THEN RETURN; END IF;", EVERYTHING),
    "the order of columns that a file fills": (
        "id INT, amount INT",
        "amount INT, id INT",
        EVERYTHING,
    ),
    "a call that is removed": ("CALL fill('/data');", "", EVERYTHING),
    "a call that is repeated": ("CALL fill('/data');", "CALL fill('/data');" * 2, EVERYTHING),
    "an argument": ("'/data'", "'/other'", EVERYTHING),
    "a rename that its call follows": (" fill(", " refill(", {}),
}


@pytest.mark.parametrize("case", EDITS)
def test_a_good_edit_around_the_statements_of_a_procedure(edit, case):
    old, new, harm = EDITS[case]
    assert edit(FILES, old, new) == (harm, False)


@pytest.mark.parametrize(
    ("old", "new"),
    [("END $$", "$$"), ("-- the sums", "IF path = '' THEN RETURN;"), ("END $$", "END; END $$")],
)
def test_a_block_that_does_not_end_as_it_began_fails(edit, old, new):
    assert edit(FILES, old, new) == (ALL_FAIL | {"orders": FAILS}, True)


def test_the_order_of_statements_matters_where_one_reads_what_another_writes(edit):
    count = "INSERT INTO sums (total) SELECT count(*) FROM notes;"
    files = {"fill": f"DO $$ BEGIN {NOTES}; {count} END $$"}
    assert edit(files, f"{NOTES}; {count}", f"{count} {NOTES};") == ({"sums": DIFFERS}, False)


def test_dynamic_sql_blocks_only_if_it_or_what_builds_it_is_edited(edit):
    dynamic = "DECLARE t TEXT := 'a'; BEGIN RAISE NOTICE 'go'; EXECUTE 'TRUNCATE ' || t;"
    files = {"fill": f"CREATE PROCEDURE fill() AS $$ {dynamic} {SUMS.format(1)}; {NOTES}; END $$"}
    assert edit(files, "'go'", "'start'") == ({}, False)
    assert edit(files, "upper(", "lower(") == (NOTES_DIFFER, False)
    assert edit(files, "'a'", "'b'") == (ALL_DIFFER, True)
    assert edit(files, "TRUNCATE", "DROP TABLE") == (ALL_DIFFER, True)


def test_a_routine_is_followed_to_its_callers(edit):
    body = "BEGIN IF k > 0 THEN RETURN (SELECT note FROM shown LIMIT k); END IF; END"
    files = {
        "first": f"CREATE FUNCTION first_note(k INT) RETURNS TEXT LANGUAGE plpgsql AS $$ {body} $$",
        "top": "CREATE TABLE top AS SELECT first_note(1) AS note",
    }
    renamed = edit(files, "note FROM notes", "note AS text FROM notes")
    assert renamed == ({"shown": DIFFERS, "top": FAILS}, True)
    assert edit(files, "FROM notes", "FROM notes WHERE id > 1")[0]["top"] == DIFFERS
    assert edit(files, "k > 0", "k > 1") == ({"top": DIFFERS}, False)
    assert edit(files, "FUNCTION first_note", "FUNCTION a_note") == ({"top": FAILS}, True)


def test_a_call_of_a_procedure_that_is_gone_blocks(edit):
    assert edit(FILES, "PROCEDURE fill", "PROCEDURE refill")[1]


def test_a_procedure_is_called_through_another(edit):
    outer = "CREATE PROCEDURE nightly() AS $$ BEGIN CALL fill('/data'); END $$; CALL nightly();"
    assert edit(FILES | {"run": outer}, "CALL nightly();", "") == (EVERYTHING, False)


SEVERAL = {
    "postgres": "WITH moved AS (DELETE FROM notes WHERE id > 1 RETURNING id)"
    " INSERT INTO sums SELECT id FROM moved",
    "snowflake": "INSERT ALL WHEN id > 1 THEN INTO notes (id) VALUES (id)"
    " ELSE INTO sums (total) VALUES (amount) SELECT id, amount FROM orders",
}


@pytest.mark.parametrize("dialect", SEVERAL)
def test_one_statement_that_writes_several_tables_defines_each(edit, dialect):
    assert edit({"fill": SEVERAL[dialect]}, "> 1", "> 2", dialect) == (ALL_DIFFER, False)


BRANCHES = {
    "bigquery": f"IF 1 > 5 THEN {SUMS.format(1)}; {NOTES}; END IF;",
    "tsql": f"IF 1 > 5 {SUMS.format(1)}; ELSE BEGIN PRINT 'no'; {NOTES}; END",
}


@pytest.mark.parametrize("dialect", BRANCHES)
def test_a_condition_in_a_script_bears_on_all_of_its_branches(edit, dialect):
    assert edit({"fill": BRANCHES[dialect]}, "> 5", "< 5", dialect) == (ALL_DIFFER, False)
    assert edit({"fill": BRANCHES[dialect]}, "upper(", "lower(", dialect) == (NOTES_DIFFER, False)


QUIET = [
    "DO $$ BEGIN IF NOT EXISTS (SELECT 1 FROM pg_roles) THEN CREATE ROLE reader; END IF; END $$",
    "REFRESH MATERIALIZED VIEW kept",
]


@pytest.mark.parametrize("sql", QUIET)
def test_a_migration_that_changes_no_table(edit, sql):
    files = {"kept": "CREATE MATERIALIZED VIEW kept AS SELECT id FROM orders", "later": "-- soon"}
    assert edit(files, "-- soon", sql) == ({}, False)


def test_a_view_that_is_no_longer_refreshed_may_differ(edit):
    files = {"kept": "CREATE MATERIALIZED VIEW kept AS SELECT id FROM orders", "later": QUIET[1]}
    assert edit(files, QUIET[1], "") == ({"kept": DIFFERS}, False)


def test_another_query_in_a_file_of_checks_drops_no_column(catalog, shop):
    checks = "SELECT id FROM notes; SELECT day FROM totals;"
    old, new = shop("old", checks=checks), shop("new", checks=f"{checks} SELECT note FROM notes")
    assert [edit.kind for edit in catalog.impact_of_diff(old, new).edits] == ["rows"]


def test_a_table_depends_on_the_function_of_its_trigger(edit):
    files = {
        "tidy": "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " NEW.note := upper(NEW.note); RETURN NEW; END $$",
        "trigger": "CREATE TRIGGER t BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION tidy()",
    }
    assert edit(files, "upper(", "lower(") == (NOTES_DIFFER, False)


def test_ingest_gives_each_table_of_a_procedure_its_own_inputs(catalog, tmp_path):
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql" / "fill.sql").write_text(PROCEDURE)
    catalog.ingest(tmp_path / "sql", dialect="postgres")

    def reached(table):
        found = catalog.impact({"kind": "drop", "dataset": table})
        return {asset.name for asset in found.assets if asset.reachable} - {table}

    assert reached("orders") == {"notes", "sums"}
    assert not reached("notes")
