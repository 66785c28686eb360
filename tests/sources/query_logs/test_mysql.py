"""What a real MariaDB server logs, and where MySQL's format differs."""

import shutil
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import downriver
from tests.sources.query_logs.logs import eventually, following, reasons, statements
from tests.support.graphs import edges, stored_bytes
from tests.support.mariadb import running_mariadb

FILL = "INSERT INTO totals\n# Time: a comment\nSELECT region, sum(amount) FROM orders GROUP BY 1"


@pytest.fixture(scope="module")
def server():
    with running_mariadb(slow_query_log=1, long_query_time=0, log_slow_verbosity="explain") as it:
        it.run("CREATE USER etl@localhost", "GRANT ALL ON *.* TO etl@localhost")
        yield it


@pytest.fixture
def shop(server):
    database = server.new_database()
    server.run(
        "CREATE TABLE orders (id int AUTO_INCREMENT PRIMARY KEY, region text, amount int)",
        "CREATE TABLE totals (region text, amount int)",
        "INSERT INTO orders (region, amount) VALUES ('north', 1), ('south', 2), ('south', 3)",
        database=database,
    )
    return database


@pytest.fixture
def log(server, shop):
    path = server.folder / f"{shop}-slow.log"
    server.run(f"SET GLOBAL slow_query_log_file = '{path}'")
    return path


@pytest.fixture
def run(server, shop, log):
    return partial(server.run, database=shop, login="etl")


def test_a_nightly_job_with_its_rows_and_user(catalog, shop, log, run):
    run(*["DELETE FROM totals", FILL] * 12, "SELECT * FROM totals")

    report = catalog.ingest(log)

    assert (report.accepted, report.rejected) == (25, ())
    lineage = catalog.lineage()
    assert edges(lineage) == {(f"{shop}.orders", f"{shop}.totals")}
    assert {dataset.namespace for dataset in lineage.datasets} == {"mysql://localhost:3306"}
    _, insert = catalog.profile("totals").steps
    assert (insert.runs, insert.metrics["rows_written"].median) == (12, 2)
    assert [(usage.user, usage.reads) for usage in catalog.dataset("totals").usage] == [("etl", 1)]
    assert catalog.ingest(log).accepted == 0


def test_each_statement_runs_in_its_connections_database(server, catalog, shop, log, run):
    other = server.new_database()
    run("CREATE TABLE a (x int)", f"USE {other}", "CREATE TABLE b (x int)")
    run("CREATE TABLE c (x int)")

    catalog.ingest(log)

    names = {dataset.name for dataset in catalog.lineage().datasets}
    assert names == {f"{shop}.a", f"{other}.b", f"{shop}.c"}


def test_drop_then_create_within_a_second_leaves_the_table(catalog, log, run):
    run(*["DROP TABLE totals", "CREATE TABLE totals AS SELECT region FROM orders"] * 5)

    catalog.ingest(log)

    assert len(edges(catalog.lineage(), current=True)) == 1


def test_a_long_statement_is_placed_at_its_end(catalog, log, run):
    began = datetime.now(UTC)
    run("INSERT INTO totals SELECT 'a', sleep(1.5)")

    catalog.ingest(log)

    assert began + timedelta(seconds=0.5) <= catalog.profile("totals").last_run <= datetime.now(UTC)


def test_temporaries_routines_and_secrets(catalog, shop, log, run, tmp_path):
    run(
        "CREATE TEMPORARY TABLE work AS SELECT region, amount FROM orders",
        "INSERT INTO totals SELECT * FROM work",
        "INSERT INTO orders (region) VALUES ('private')",
        f"CREATE USER {shop}@localhost IDENTIFIED BY 'private'",
        "CREATE PROCEDURE keep() BEGIN\nINSERT INTO kept SELECT * FROM totals;\nEND",
    )

    assert not catalog.ingest(log).rejected

    pairs = {("orders", "totals"), ("totals", "kept")}
    assert edges(catalog.lineage()) == {(f"{shop}.{a}", f"{shop}.{b}") for a, b in pairs}
    assert b"private" not in stored_bytes(catalog, tmp_path)


def test_following_through_rotations_that_repeat_the_banner(server, catalog, log, run):
    deletes = [f"DELETE FROM totals WHERE amount = {number}" for number in range(4)]
    with following(catalog, log) as follower:
        run(deletes[0])
        eventually(lambda: statements(catalog))
        run(deletes[1], "FLUSH SLOW LOGS")
        log.rename(f"{log}.2")
        server.run("FLUSH SLOW LOGS")
        run(deletes[2])
        shutil.copy(log, f"{log}.1")
        log.write_bytes(b"")
        run(deletes[3])

    assert (statements(catalog), follower.report.duplicates) == (deletes, 0)


def test_a_log_read_as_it_is_written_gives_what_the_whole_gives(log, run, tmp_path):
    run(FILL, "DELETE FROM totals WHERE region = ';\n'")
    whole, growing = log.read_bytes(), tmp_path / "growing.log"
    line_ends = [index + 1 for index, byte in enumerate(whole) if byte == ord("\n")]

    def read(store, cuts):
        with downriver.open(tmp_path / store) as catalog:
            for cut in cuts:
                growing.write_bytes(whole[:cut])
                assert not catalog.ingest(growing).rejected
            profile = catalog.profile("totals")
            return statements(catalog), profile.runs, profile.parameters, profile.metrics

    cuts = sorted({*line_ends, *(end + 3 for end in line_ends)})
    assert read("pieces.db", cuts) == read("whole.db", [len(whole)])


def test_the_live_database_leaves_only_readable_statements_in_the_log(server, catalog, shop, log):
    catalog.ingest(server.url(shop))

    report = catalog.ingest(log)

    assert (report.accepted, report.rejected) == (0, ())


def mysql_entry(sql, second, before="", extra=""):
    return (
        f"# Time: 2026-03-01T03:00:{second:02}.250000+01:00\n"
        "# User@Host: etl[etl] @  [10.0.0.7]  Id:    12\n"
        f"# Query_time: 1.500000  Lock_time: 0.000002 Rows_sent: 0  Rows_examined: 9{extra}\n"
        f"{before}SET insert_id=4,timestamp={1772330398 + second};\n{sql};\n"
    )


def test_mysqls_own_format(catalog, tmp_path):
    (tmp_path / "slow.log").write_text(
        "/usr/sbin/mysqld, Version: 8.4.3 (MySQL Community Server - GPL). started with:\n"
        "Tcp port: 3306  Unix socket: /var/run/mysqld/mysqld.sock\n"
        "Time                 Id Command    Argument\n"
        + mysql_entry("DELETE FROM totals", 2, before="use shop;\n")
        + mysql_entry("# administrator command: Quit", 4)
        + mysql_entry("DELETE FROM totals", 6, extra=" Thread_id: 12 Errno: 1205 Killed: 0")
        + mysql_entry("DELETE FROM", 8)[:-2]
        + "\n"
        + mysql_entry("DELETE FROM totals", 10)
    )

    report = catalog.ingest("slow.log", namespace="mysql://db:3306")

    assert "cut short" in reasons(report.rejected)
    profile = catalog.profile("shop.totals")
    assert (profile.runs, profile.failures) == (3, 1)
    assert profile.first_run == datetime(2026, 3, 1, 2, 0, 2, 250_000, UTC)
    assert set(profile.metrics) == {"duration_seconds", "rows_read"}


@pytest.mark.parametrize(
    ("sql", "is_asked"), [("SET NAMES utf8mb4", False), ("DELETE FROM a", True)]
)
def test_a_database_is_asked_for_only_where_a_table_needs_one(catalog, tmp_path, sql, is_asked):
    (tmp_path / "slow.log").write_text(mysql_entry(sql, 2))

    assert ("--default-database" in reasons(catalog.ingest("slow.log").notices)) == is_asked


@pytest.mark.parametrize(
    ("before", "after", "lasts"),
    [
        ("BEGIN", ["ROLLBACK"], False),
        ("SET autocommit = 0", ["ROLLBACK"], False),
        ("SET autocommit = 0", ["COMMIT", "ROLLBACK"], True),
        ("START TRANSACTION", ["CREATE TABLE more (x int)", "ROLLBACK"], True),
    ],
)
def test_a_write_counts_only_if_it_lasts(catalog, server, shop, log, run, before, after, lasts):
    run(before, FILL, *after)

    catalog.ingest(log)

    with server.connect(shop) as connection, connection.cursor() as cursor:
        assert bool(cursor.execute("SELECT * FROM totals")) == lasts
    assert bool(catalog.lineage().edges) == lasts


def test_what_a_mysql_client_leaves_open_is_rolled_back(catalog, tmp_path):
    said = ["BEGIN", "DELETE FROM totals", "# administrator command: Quit"]
    (tmp_path / "slow.log").write_text("".join(mysql_entry(sql, n) for n, sql in enumerate(said)))

    catalog.ingest("slow.log")

    assert catalog.profile("totals").failures == 1
