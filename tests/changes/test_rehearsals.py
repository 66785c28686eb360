import duckdb
import httpx
import pytest

import downriver
from downriver.model.changes import ChangeKind
from downriver.model.errors import InputError, UnknownNameError

F, C, U = "fails", "changes", "unaffected"


@pytest.fixture
def rehearse(catalog, shop, database):
    def run(changes, **edits):
        return catalog.rehearse(shop("sql", **edits), changes, database=database)

    return run


def test_each_kind_of_change_is_really_made(rehearse):
    cases = [
        ({"kind": "drop", "column": "amount"}, [F, F, F, F]),
        ({"kind": "drop", "column": "NOTE"}, [C, U, U, F]),
        ({"kind": "drop"}, [F, F, F, F]),
        ({"kind": "rename", "column": "day", "to": 'a "day"'}, [C, F, F, U]),
        ({"kind": "retype", "column": "id", "to": "varchar"}, [C, U, U, C]),
        ({"kind": "nulls", "column": "note", "fraction": 0.5}, [C, U, U, C]),
        ({"kind": "nulls", "column": "note", "fraction": 0}, [U, U, U, U]),
        ({"kind": "rescale", "column": "amount", "factor": 100}, [C, C, C, U]),
        ({"kind": "duplicate_rows"}, [C, C, C, C]),
        ({"kind": "lose_rows", "fraction": 1}, [C, C, C, C]),
        ({"kind": "late"}, [C, C, C, C]),
        ({"kind": "logic", "sql": "SELECT * FROM orders ORDER BY id DESC"}, [U, U, U, U]),
    ]
    found = rehearse([{"dataset": "orders"} | change for change, _ in cases])
    tables = ("staged", "totals", "report", "notes")
    assert [one.outcomes for one in found.changes] == [
        dict(zip(tables, outcomes, strict=True)) for _, outcomes in cases
    ]
    assert found.changes[7].details["totals"] == "differs in total"
    assert found.changes[10].details["totals"] == "has 4 rows in place of 5"


def test_new_sql_is_run_in_place_of_the_old(rehearse):
    sql = "SELECT * FROM orders WHERE amount >= 0"
    [one] = rehearse([{"kind": "logic", "dataset": "staged", "sql": sql}]).changes
    assert one.outcomes == {"totals": U, "report": U, "notes": C}


def test_what_varies_or_cannot_run_is_set_aside(rehearse, database):
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE frozen AS SELECT 1 AS id")
    found = rehearse(
        [{"kind": "lose_rows", "dataset": "orders"}],
        sample="SELECT id, random() AS luck FROM staged",
        sampled="SELECT count(*) FROM sample",
        frozen="CREATE TABLE frozen AS SELECT no_such_function(id) AS id FROM staged",
        behind="SELECT * FROM frozen",
    )
    assert [problem.where for problem in found.set_aside] == ["frozen", "sample"]
    assert set(found.changes[0].outcomes) == {"staged", "totals", "report", "notes", "sampled"}


def test_a_table_that_is_added_to_starts_from_what_it_held(rehearse, database):
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE log AS SELECT 1 AS n; CREATE MACRO twice(x) AS x * 2")
    inserts = [f"INSERT INTO log SELECT twice(id) FROM staged WHERE id = {n};" for n in (1, 49)]
    found = rehearse([{"kind": "late", "dataset": "orders"}], log="\n".join(inserts))
    assert found.changes[0].details["log"] == "has 2 rows in place of 3"


def test_keys_and_defaults_are_no_obstacle(rehearse, database):
    with duckdb.connect(database) as connection:
        connection.execute(
            "CREATE TABLE days (day DATE PRIMARY KEY); INSERT INTO days SELECT DISTINCT day"
            " FROM orders; CREATE TABLE latest (day DATE PRIMARY KEY REFERENCES days (day),"
            " id INT, origin TEXT NOT NULL DEFAULT 'shop')"
        )
    found = rehearse(
        [{"kind": "late", "dataset": "orders"}],
        days="CREATE TABLE IF NOT EXISTS days (day DATE PRIMARY KEY)",
        latest="INSERT INTO latest (day, id) SELECT day, max(id) FROM orders GROUP BY day"
        " ON CONFLICT DO UPDATE SET id = excluded.id",
        busy="CREATE TABLE busy (a DATE REFERENCES days, b DATE, c DATE, FOREIGN KEY (b)"
        " REFERENCES days (day), CONSTRAINT k FOREIGN KEY (c) REFERENCES days (day)); -- a key\n"
        "INSERT INTO busy SELECT day, day, day FROM totals",
    )
    assert not found.set_aside
    details = found.changes[0].details
    assert details["latest"] == details["busy"] == "has 4 rows in place of 5"


def test_nothing_outside_the_copy_is_written(rehearse, database, shop, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    folder = shop("sql")
    before = files()
    for sql in (
        f"COPY orders TO '{tmp_path}/out.csv'",
        f"EXPLAIN ANALYZE COPY orders TO '{folder}/staged.sql'",
        "PREPARE p AS COPY orders TO 'out.csv'; EXECUTE p",
        f"ATTACH '{database}' AS original; DROP TABLE original.orders",
        "EXPORT DATABASE 'exported'",
        f"INSTALL '{tmp_path}/own.duckdb_extension'",
        "SET profiling_output = 'profile.json'",
        "PRAGMA enable_profiling",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = 'logs')",
        "SELECT * FROM enable_profiling(format = 'json', save_location = 'profile.json')",
        "FROM query('FROM enable_' || 'logging(storage = ''file'', storage_path = ''logs'')')",
        "CREATE PERSISTENT SECRET s (TYPE http)",
        "WITH saved AS (COPY orders TO 'out.csv') SELECT 1",
        "FROM json_execute_serialized_sql(json_serialize_sql("
        "'WITH saved AS (CO' || 'PY orders TO ''out.csv'') SELECT 1'))",
        "FROM query /* why */ ('SELECT 1')",
    ):
        script = f"CREATE TABLE staged AS FROM orders; {sql}"
        with pytest.raises(InputError, match=r"not rehearsed|locked|disabled"):
            rehearse([{"kind": "logic", "dataset": "staged", "sql": script}])
    assert files() == before


def test_a_file_that_exports_is_set_aside(rehearse, tmp_path):
    found = rehearse(3, export=f"COPY (SELECT * FROM staged) TO '{tmp_path}/out.csv'")
    assert not (tmp_path / "out.csv").exists()
    assert "COPY statements are not rehearsed" in found.set_aside[0].reason


def test_no_value_of_the_data_is_stored(rehearse, database, tmp_path):
    """DuckDB quotes the value that it cannot cast."""
    cast = "SELECT CAST(CASE WHEN amount IS NULL THEN note ELSE '1' END AS INT) AS n FROM orders"
    with duckdb.connect(database) as connection:
        connection.execute("UPDATE orders SET note = 'sesame'")
    found = rehearse(60, cast=cast, staged=None, totals=None, report=None, notes=None)
    assert any("sesame" in detail for one in found.changes for detail in one.details.values())
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.glob("store.db*"))


def test_drawn_changes_are_of_every_kind_repeatable_and_feed_patterns(rehearse, catalog, shop):
    catalog.ingest(shop("declared"), dialect="duckdb")
    found = rehearse(40)
    assert {one.change.kind for one in found.changes} == set(ChangeKind)
    assert len({one.change for one in found.changes}) == 40
    assert rehearse(40) == found

    patterns = catalog.patterns()
    path = next(p for p in patterns.propagation_paths if p.assets[-1].name == "report")
    origin, *rest = (asset.name for asset in path.assets)

    def is_hit(one, name):
        return one.change.dataset == name or one.outcomes.get(name, U) != U

    assert path.out_of == sum(is_hit(one, origin) for one in found.changes)
    assert path.support == sum(
        all(is_hit(one, n) for n in (origin, *rest)) for one in found.changes
    )
    column = patterns.risky_columns[0]
    assert (column.assets[0].name, column.column, column.support) == ("orders", "amount", 4)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"dataset": "order"}, UnknownNameError, "Did you mean 'orders'"),
        ({"column": "amont"}, UnknownNameError, "Did you mean 'amount'"),
        ({"kind": "retype", "column": "note", "to": "INT"}, InputError, "cannot make this change"),
        ({"kind": "retype", "column": "id", "to": "nonsense"}, InputError, "has no type"),
        ({"kind": "rename", "column": "id", "to": "Note"}, InputError, "'Note' already"),
        ({"kind": "logic"}, InputError, "give the new SQL"),
    ],
)
def test_a_change_that_cannot_be_made_is_explained(rehearse, change, error, words):
    with pytest.raises(error, match=words):
        rehearse([{"kind": "drop", "dataset": "orders"} | change])


def test_values_that_the_sql_writes_are_not_stored(rehearse, tmp_path):
    people = "CREATE TABLE people AS SELECT id FROM staged; INSERT INTO people VALUES (987654321)"
    found = rehearse(60, people=people, heads="SELECT count(*) AS n FROM people")
    assert any("987654321" in (one.change.sql or "") for one in found.changes)
    assert not any(b"987654321" in file.read_bytes() for file in tmp_path.glob("store.db*"))


def test_a_wrong_database_is_explained(catalog, shop, tmp_path):
    folder = shop("sql", orders=None)
    (tmp_path / "text.duckdb").write_text("not a database")
    cases = {None: "--database", "missing.duckdb": "no such file", "text.duckdb": "cannot be read"}
    for database, words in cases.items():
        with pytest.raises(InputError, match=words):
            catalog.rehearse(folder, database=database)


@pytest.mark.sqlite
def test_the_command(command, shop, database):
    arguments = ("rehearse", shop("sql", orders=None), "--database", database)
    done = command.run(*arguments, "--drop", "staged.note", "--fail-on", "fails", status=1)
    assert "drop staged.note: 1 fails, 2 unaffected" in done.stdout
    assert not command.store.exists()
    done = command.run(*arguments, "--changes", 12)
    assert "Rehearsed 12 changes" in done.stdout
    assert "Ingest the pipeline" in done.stderr
    with downriver.open(command.store) as catalog:
        catalog.ingest(shop("declared"))
    assert "Riskiest columns" in command.run("patterns").stdout


def test_recurring_chains_are_served(command, catalog, shop):
    days = "SELECT day, count(*) AS n FROM staged GROUP BY day"
    catalog.ingest(shop("sql", days=days, doubled="SELECT n * 2 AS n FROM days"))
    with command.serving() as address:
        answer = httpx.get(
            f"{address}/api/v1/patterns", params={"limit": 1}, trust_env=False, timeout=120
        )
        assert (
            httpx.get(
                f"{address}/api/v1/patterns?limit=0", trust_env=False, timeout=120
            ).status_code
            == 400
        )
    [chain] = answer.json()["transformation_chains"]
    assert (chain["steps"], chain["support"]) == (["filter", "aggregate", "derive"], 2)
