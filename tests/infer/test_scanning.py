import shutil
import sqlite3
from contextlib import closing

import duckdb
import pytest
from sqlalchemy.dialects import registry

from downriver.infer.pipeline import infer
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from tests.infer.saved import spelled


def expressions(found):
    assert not found.problems and not found.notices
    return {edge.target_column: (edge.source_column, edge.match) for edge in found.columns}


def test_bad_tables_are_reported_and_the_rest_goes_on(shop):
    odd = """SELECT order_id AS "a""b", status AS "select", freight AS "{0} %s", NULL AS nothing,
        [order_id] AS list, {'a': 1} AS struct, 'x'::BLOB AS blob, 'nan'::DOUBLE AS nan,
        'infinity'::DATE AS never, placed_at::TIMESTAMPTZ AS zoned,
        2::BIGINT << 60 AS huge FROM orders"""
    folder = shop.write(odd=odd, empty="FROM orders LIMIT 0", one="FROM orders LIMIT 1")
    (folder / "odd.parquet").rename(folder / "it's [odd].parquet")
    (folder / "cut.parquet").write_bytes((shop.folder / "orders.parquet").read_bytes()[:900])
    (folder / "void.csv").write_text("")
    found = infer({"shop": shop.folder, "db": folder}, ordered=True)
    assert [problem.where for problem in found.problems] == ["db.cut"]
    assert [notice.where for notice in found.notices] == ["db.empty", "db.void"]
    copied = {e.target_column for e in found.columns if e.target_table == "db.it's [odd]"}
    assert {'a"b', "select", "{0} %s"} <= copied


def test_a_folder_of_parts_is_one_table(shop, tmp_path):
    shop.connection.execute(
        f"COPY orders TO '{tmp_path}/sales' (FORMAT parquet, PARTITION_BY status)"
    )
    (table,) = infer({"db": tmp_path}).scanned
    assert (table.table, table.name, table.rows) == ("db.sales", f"{tmp_path}/sales", 600)
    assert "status" in [column.name for column in table.columns]


@pytest.mark.parametrize(
    ("paths", "tables"),
    [
        (["2026-01-31/t/part-0", "2026-01-31/t/part-1"], {"db.2026-01-31.t": 10}),
        (["t/part.0", "t/part.1", "t/_temporary/0/part-2"], {"db.t": 10}),
        (["day=1/a", "day=1/b", "day=2/a"], {"db.a": 10, "db.b": 5}),
    ],
)
def test_which_files_are_parts_of_one_table(shop, tmp_path, paths, tables):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shop.folder / "regions.parquet", tmp_path / f"{path}.parquet")
    assert {table.table: table.rows for table in infer({"db": tmp_path}).scanned} == tables


def test_what_is_passed_over_is_said(shop, tmp_path):
    for path in ("t.parquet", "budget.xlsx"):
        shutil.copy(shop.folder / "regions.parquet", tmp_path / path)
    found = infer({"db": tmp_path})
    assert [table.table for table in found.scanned] == ["db.t"]
    assert ["budget.xlsx" in notice.reason for notice in found.notices] == [True]


def test_a_table_given_twice_is_no_copy_of_itself(shop):
    found = infer({"all": shop.folder, "one": shop.folder / "orders.parquet"}, include=["orders"])
    assert found.tables == found.redundancy.removal_candidates == ()
    assert found.notices[0] == Problem("one.orders", "it is read as a part of all")


def test_a_key_must_share_out_the_whole_table(shop):
    """The first column varies in the first rows, but then holds one value."""
    rows = "SELECT least(n, 300) AS desk, n AS id, n * n % 977 AS size FROM range(9000) t(n)"
    folder = shop.write(a=rows, b=f"SELECT id, size FROM ({rows}) ORDER BY size")
    found = infer({"db": folder}, sample_rows=300)
    assert found.scanned[0].rows_read == found.scanned[1].rows_read
    assert [edge.coverage for edge in found.tables] == [1]


def test_whole_decimals_are_ids_to_the_last_digit(shop):
    rows = "SELECT (10000000000000000 + n)::{} AS id, n * n % 977 AS size FROM range(900) t(n)"
    folder = shop.write(a=rows.format("BIGINT"), b=rows.format("DECIMAL(38, 0)"))
    found = infer({"db": folder}, sample_rows=300)
    assert found.primary_keys["db.b"] == ("id",)
    assert expressions(found) == {"id": ("id", 1), "size": ("size", 1)}


def test_a_sample_of_first_rows_is_said_to_be(shop):
    found = infer({"db": shop.write(t="SELECT placed_at, freight FROM orders")}, sample_rows=100)
    assert "only its first rows" in found.notices[0].reason


@pytest.fixture
def mixed_file(shop, tmp_path):
    """SQLite lets each cell have a type of its own."""
    rows = shop.rows("SELECT order_id, freight::DOUBLE, status FROM orders")
    with closing(sqlite3.connect(tmp_path / "mixed.db")) as connection, connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE t (id, freight, status)")
        mixed = [
            (n, str(x) if n % 2 else x, s) if n % 50 else (n, "n/a", b"\xff\xfe")
            for n, x, s in rows
        ]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?)", mixed)
    return tmp_path / "mixed.db"


def test_mixed_types_compare_by_value_and_the_file_is_untouched(shop, mixed_file):
    before = mixed_file.read_bytes()
    assert expressions(infer({"shop": shop.folder, "db": mixed_file}, ordered=True)) == {
        "id": ("order_id", 1),
        "freight": ("freight", 0.98),
        "status": ("status", 0.98),
    }
    assert mixed_file.read_bytes() == before
    assert list(mixed_file.parent.iterdir()) == [mixed_file]


def test_files_and_other_dialects_sample_the_same_rows(shop, mixed_file, tmp_path):
    registry.register("otherdb", "sqlalchemy.dialects.sqlite.pysqlite", "SQLiteDialect_pysqlite")
    with duckdb.connect(tmp_path / "core.duckdb") as connection:
        connection.execute(f"CREATE TABLE t AS FROM '{shop.folder}/orders.parquet'")
        connection.execute("ALTER TABLE t ADD PRIMARY KEY (order_id)")
    (tmp_path / "t.csv").write_text(spelled(shop))
    sources = {
        "duck": tmp_path / "core.duckdb",
        "lite": f"sqlite:///{mixed_file}",
        "other": f"otherdb:///{mixed_file}",
        "text": tmp_path / "t.csv",
    }
    found = infer(sources, ordered=True, sample_rows=150)
    assert (found.scanned[0].namespace, found.scanned[0].name) == ("duckdb://core", "core.main.t")
    assert len({(table.rows, table.rows_read) for table in found.scanned}) == 1
    assert 100 < found.scanned[0].rows_read < 200
    assert [(edge.target, edge.coverage) for edge in found.tables] == [
        ("lite.t", 1),
        ("other.t", 1),
        ("text.t", 1),
    ]


def test_a_filter_and_a_foreign_key_show_through_a_sample(shop):
    paid = shop.write(paid="SELECT order_id, freight FROM orders WHERE status = 'paid'")
    found = infer({"shop": shop.folder, "mart": paid}, ordered=True, sample_rows=250)
    assert [edge.filter for edge in found.tables] == ["status = 'paid'"]
    assert ("shop.order_lines", "shop.orders") in {(k.source, k.target) for k in found.foreign_keys}


def test_patterns_choose_tables_and_progress_is_told(shop):
    told = []
    found = infer(
        {"db": shop.folder},
        include=["ORDER*", "db.regions"],
        exclude=["*lines"],
        progress=lambda *step: told.append(step),
    )
    assert [table.table for table in found.scanned] == ["db.orders", "db.regions"]
    assert ("Reading tables", 2, 2) in told


def test_a_pattern_that_matches_nothing_is_named(shop):
    found = infer({"db": shop.folder}, include=["regions", "ordrs"])
    assert found.notices == (Problem("ordrs", "no table matches"),)


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        ({"db": "missing"}, "db: missing: no such file"),
        ({"db": "sqlite:///missing.db"}, "db: no such file"),
        ({"db": "."}, "no table to read"),
        ({"a.b": "."}, "name may hold only"),
    ],
)
def test_an_unusable_call(sources, said, tmp_path):
    with pytest.raises(InputError, match=said):
        infer(sources)
    assert list(tmp_path.iterdir()) == []
