"""SQLite and DuckDB files."""

import gzip
import shutil
import sqlite3
from contextlib import closing

import duckdb
import pytest

from tests.sources.query_logs.logs import reasons
from tests.support.graphs import column_edges, edges

SCRIPT = """
    CREATE TABLE orders (id INTEGER, amount INTEGER);
    INSERT INTO orders VALUES (1, 2);
    CREATE VIEW large AS SELECT * FROM orders WHERE amount > 2;
"""
PREFIXES = {"sqlite": "main", "duckdb": "shop.main"}


def run(engine, path, script):
    path.parent.mkdir(exist_ok=True)
    if engine == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL; {script}")
    else:
        with duckdb.connect(path) as connection:
            connection.execute(script)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd #1 %20" / "shop.data"


@pytest.mark.parametrize("engine", PREFIXES)
def test_a_file_is_read_and_left_as_it_was(catalog, path, engine):
    run(engine, path, SCRIPT)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}

    assert not catalog.ingest(path.parent).rejected

    main = PREFIXES[engine]
    lineage = catalog.lineage(columns=True)
    assert f"{main}.orders.id -> {main}.large.id identity" in column_edges(lineage)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    assert catalog.ingest(f"{engine}:///{path}").accepted == 0


@pytest.mark.parametrize("engine", PREFIXES)
def test_a_table_that_vanishes_under_its_view(catalog, path, engine):
    run(engine, path, SCRIPT)
    catalog.ingest(path)
    run(engine, path, "DROP TABLE orders")

    assert not catalog.ingest(path).rejected

    assert catalog.dataset("orders").dataset.dropped
    assert not edges(catalog.lineage(), current=True)


@pytest.mark.parametrize("engine", PREFIXES)
def test_a_damaged_or_compressed_file_is_rejected(catalog, path, engine):
    run(engine, path, SCRIPT)
    path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    path.write_bytes(path.read_bytes()[:200])

    report = catalog.ingest(path.parent)

    assert [problem.where for problem in report.rejected] == [
        str(path),
        str(path.with_suffix(".gz")),
    ]


def test_what_a_sqlite_writer_has_not_checkpointed_is_seen(catalog, path):
    run("sqlite", path, SCRIPT)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("CREATE VIRTUAL TABLE notes USING fts5(body)")
        catalog.ingest(path)

    names = {dataset.name for dataset in catalog.lineage().datasets}
    assert names == {"main.orders", "main.large", "main.notes"}


def test_duckdb_views_in_other_schemas_and_over_files(catalog, path):
    rows = path.with_name("rows.csv")
    run("duckdb", path, f"{SCRIPT} COPY orders TO '{rows}'")
    views = f"CREATE VIEW mart.a AS FROM orders; CREATE VIEW mart.b AS FROM read_csv('{rows}')"
    run("duckdb", path, f"CREATE SCHEMA mart; {views}")

    catalog.ingest(path)

    assert edges(catalog.lineage()) >= {
        ("shop.main.orders", "shop.mart.a"),
        (str(rows), "shop.mart.b"),
    }


@pytest.mark.sqlite
def test_a_store_is_passed_over(catalog, command, tmp_path):
    catalog.close()
    shutil.copy(command.store, "other.db")

    report = catalog.ingest("other.db")

    assert (report.accepted, reasons(report.notices)) == (0, "passed over: it is a Downriver store")


def test_a_duckdb_view_over_tables_of_two_schemas(catalog):
    with duckdb.connect("shop.duckdb") as shop:
        shop.execute("CREATE SCHEMA mart; CREATE TABLE a (x int); CREATE TABLE mart.b (x int)")
        shop.execute("CREATE VIEW mart.v AS SELECT x FROM a JOIN b USING (x)")

    catalog.ingest("shop.duckdb")

    made = "shop.mart.v"
    assert edges(catalog.lineage()) == {("shop.main.a", made), ("shop.mart.b", made)}
