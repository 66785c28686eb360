"""What a comparison may conclude when CI's scripts carry on after an error, as psql's do."""

from contextlib import suppress

import psycopg
import pytest

from tests.verification.conftest import said, why, write

pytestmark = pytest.mark.parametrize("new_warehouse", ["postgresql"], indirect=True)

LOAD = """
CREATE PROCEDURE load() LANGUAGE plpgsql AS $$
DECLARE
    started TIMESTAMP := clock_timestamp();
    ended TIMESTAMP;
BEGIN
    -- Select what is due; time it.
    INSERT INTO loaded (id, amount, batch) SELECT id, amount, started FROM orders;
    ended := clock_timestamp();
    RAISE NOTICE 'took; %', extract(epoch FROM clock_timestamp() - started);
END $$"""
SHOP = {
    "1": [
        "CREATE TABLE orders (id INT, amount INT, note TEXT)",
        "INSERT INTO orders VALUES (1, 0, 'a'), (2, 5, 'b')",
    ],
    "2": [
        "CREATE TABLE clean (id INT, amount INT, made TIMESTAMP DEFAULT CURRENT_TIMESTAMP)",
        "INSERT INTO clean (id, amount) SELECT id, amount FROM orders WHERE id > 0",
    ],
    "3": ["CREATE VIEW shown AS SELECT id, amount, made FROM clean"],
    "4": ["CREATE TABLE loaded (id INT, amount INT, batch TIMESTAMP)"],
    "5": [LOAD, "CALL load()"],
    "6": ["CREATE VIEW total AS SELECT sum(amount) AS total FROM loaded"],
    "7": ["CREATE VIEW aged AS SELECT id, now() > '2020-01-01' AS is_late FROM orders"],
}


def edited(file, old, new):
    return SHOP | {file: [statement.replace(old, new) for statement in SHOP[file]]}


def built(warehouse, files):
    for statement in (statement for script in files.values() for statement in script):
        with suppress(psycopg.Error):
            warehouse.run(statement)
    return warehouse.url


@pytest.fixture(scope="module")
def production(new_warehouse):
    return built(new_warehouse(), SHOP)


@pytest.fixture
def verify(catalog, tmp_path, production, new_warehouse):
    def run(after, *also_in_ci):
        versions = (
            write(tmp_path / folder, {f"{n}.sql": ";\n".join(sql) for n, sql in files.items()})
            for folder, files in (("old", SHOP), ("new", after))
        )
        ci = built(new_warehouse(), after | {"more": also_in_ci})
        options = {"dialect": "postgres", "database": production, "ci": ci}
        return catalog.impact_of_diff(*versions, verify=True, **options)

    return run


@pytest.mark.parametrize(
    "after",
    [
        pytest.param(edited("2", "SELECT id, amount", "SELECT id, amuont"), id="empty table"),
        pytest.param(SHOP | {"2": ["DROP TABLE EXISTS IF clean", *SHOP["2"]]}, id="syntax"),
        pytest.param(SHOP | {"8": ["ALTER TABLE clean DROP COLUMN amount"]}, id="old table"),
    ],
)
def test_a_table_in_ci_does_not_lift_a_failure(verify, after):
    found = verify(after)
    assert said(found)["shown"].startswith("fails")
    assert said(found)["clean"] not in ("unaffected", "changes")
    assert "cosmetic" not in [edit.kind for edit in found.edits if edit.dataset == "clean"]


def test_what_ci_lost_out_of_the_edits_reach_is_not_passed_over(verify):
    found = verify(
        edited("3", "id, amount", "id AS id, amount"), "DROP VIEW total", "TRUNCATE clean"
    )
    assert said(found).items() >= {"total": "may_change?", "clean": "may_change?"}.items()
    assert why(found, "clean").endswith("of 2 rows, 2 lost")
    assert [gap.writes[0].name for gap in found.unchecked if gap.blocking] == ["total"]
    assert not any("--verify" in gap.remedy for gap in found.unchecked)


def test_a_default_of_the_clock_is_set_aside(verify):
    found = verify(edited("2", "id > 0", "id > -1"))
    assert said(found) == {"clean": "unaffected", "shown": "unaffected"}
    assert why(found, "shown") == "has the same 2 rows; made varies by itself"


def test_a_column_that_may_vary_and_is_equal_leaves_no_doubt(verify):
    found = verify(edited("7", "FROM orders", "FROM orders WHERE id > 0"))
    assert why(found, "aged") == "has the same 2 rows"


def test_a_procedure_that_times_itself_varies_only_where_it_stores_the_time(verify):
    found = verify(edited("5", "FROM orders", "FROM orders WHERE id = 2"))
    assert why(found, "loaded") == "of 2 rows, 1 lost; batch varies by itself"
    assert (said(found)["loaded"], said(found)["total"]) == ("changes", "unaffected")
