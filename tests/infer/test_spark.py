"""Real local Spark, in one process of its own, against DuckDB on the same files."""

import gzip
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

from downriver.infer.pipeline import infer
from downriver.model.errors import InputError
from tests.infer.remaking import assert_remade, files_of
from tests.infer.saved import SAVED

SETTINGS = """
spark.master local[2]
spark.ui.enabled false
spark.log.level OFF
spark.driver.host 127.0.0.1
spark.driver.bindAddress 127.0.0.1
spark.driver.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
spark.driver.maxResultSize 1m
spark.sql.shuffle.partitions 1
spark.sql.session.timeZone Asia/Tokyo
spark.sql.codegen.wholeStage false
spark.sql.warehouse.dir {folder}/warehouse
spark.hadoop.fs.viewfs.mounttable.lake.link./all file://{root}
"""


def settle_in(folder):
    os.chdir(folder)
    os.environ.update(SPARK_CONF_DIR=str(folder), SPARK_LOCAL_IP="127.0.0.1")


def run_sql(*statements):
    from downriver.infer.scanning.spark import users_session

    return [users_session().sql(statement).collect() for statement in statements][-1]


class Spark:
    def __init__(self, pool, root):
        self._pool = pool
        self._root = root

    def call(self, function, *arguments, **options):
        return self._pool.submit(function, *arguments, **options).result(timeout=900)

    def infer(self, sources, **options):
        return self.call(infer, sources, engine="spark", **options)

    def uri(self, folder):
        """On a file system that only Spark's own configuration knows."""
        return f"viewfs://lake/all/{folder.relative_to(self._root)}"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("spark"), tmp_path_factory.getbasetemp()
    (folder / "spark-defaults.conf").write_text(SETTINGS.format(folder=folder, root=root))
    with ProcessPoolExecutor(1, get_context("spawn"), settle_in, (folder,)) as pool:
        yield Spark(pool, root)


def findings(found):
    sizes = [(t.table, t.columns, t.rows, t.rows_read, t.bytes) for t in found.scanned]
    return sizes, found.primary_keys, found.foreign_keys, found.tables, found.columns


def test_the_findings_are_duckdbs_where_tables_are_sampled(spark, shop):
    core = shop.write(orders="FROM orders", lines="FROM order_lines")
    mart = shop.write(
        totals="SELECT order_id, sum(price * quantity) AS total FROM order_lines GROUP BY 1"
    )
    shop.connection.execute(
        f"""COPY (SELECT order_id, round(freight * 1.19, 2) AS gross, placed_at::TIMESTAMPTZ AS at,
            status, year(placed_at) AS year FROM orders)
        TO '{mart}/taxed [é]' (FORMAT parquet, PARTITION_BY (year, status))"""
    )
    sources = {"core": core, "mart": mart}
    found = spark.infer(sources, sample_rows=300)
    assert found == infer(sources, sample_rows=300)
    assert all(table.rows_read < 0.6 * table.rows for table in found.scanned)
    assert {"round(freight * 1.19, 2)", "sum(quantity * price)"} <= {
        edge.expression for edge in found.columns
    }


def test_only_a_sample_reaches_the_driver(spark, shop):
    """Each table is ten times what this driver may receive."""
    rows = "SELECT n // 1000 AS lot, n AS id, sha256(n::VARCHAR) AS seal FROM range(150000) t(n)"
    folder = shop.write(seals=rows)
    shop.connection.execute(f"COPY ({rows}) TO '{folder}/seals_again.csv'")
    found = spark.infer({"lake": spark.uri(folder)}, sample_rows=1_000)
    assert found.problems == found.notices == ()
    assert len({(table.rows, table.rows_read) for table in found.scanned}) == 1
    assert (found.scanned[0].rows, found.scanned[0].namespace) == (150_000, "viewfs://lake")
    assert [(edge.target_column, edge.match) for edge in found.columns] == [
        ("lot", 1),
        ("id", 1),
        ("seal", 1),
    ]
    assert found.redundancy.not_offered[0].sql
    (problem,) = spark.infer({"lake": spark.uri(folder / "seals.parquet")}).problems
    assert problem.reason.startswith("Spark cannot read it")


def test_csv_as_people_save_it(spark, shop, tmp_path):
    for way in ("german", "unicode text", "titled"):
        (tmp_path / f"{way}.csv").write_bytes(SAVED[way](shop))
    rows = "".join(f'{n},"a ""quote"",\nand line {n}",{n * n}\n' for n in range(300))
    for year in (2025, 2026):
        (part := tmp_path / f"notes/year={year}/part-0.csv.gz").parent.mkdir(parents=True)
        part.write_bytes(gzip.compress(f'"id","note","size"\n{rows}'.encode("utf-8-sig")))
    found = spark.infer({"db": spark.uri(tmp_path)}, sample_rows=200)
    assert found.problems == found.notices == ()
    assert findings(found) == findings(infer({"db": tmp_path}, sample_rows=200))
    assert [table.rows for table in found.scanned] == [600] * 4


def test_a_first_row_of_texts_is_not_stored(spark, tmp_path):
    (tmp_path / "t.csv").write_text("Ada Byron,London\nAlan Turing,Wilmslow\n")
    found = spark.infer({"db": spark.uri(tmp_path)})
    assert found.scanned[0].rows == 2
    assert "Ada" not in str(found.to_dict())


def test_old_versions_at_a_uri_are_not_read_as_data(spark, shop, tmp_path):
    markers = ["d/_delta_log/0.json", "h/.hoodie/hoodie.properties", "i/metadata/v1.metadata.json"]
    for marker in (*markers, "plain/metadata/notes.json"):
        (tmp_path / marker).parent.mkdir(parents=True)
        (tmp_path / marker).write_text("{}")
        shutil.copy(
            shop.folder / "regions.parquet", (tmp_path / marker).parents[1] / "part-0.parquet"
        )
    found = spark.infer({"db": spark.uri(tmp_path)})
    assert [table.table for table in found.scanned] == ["db.plain"]
    assert [problem.where for problem in found.problems] == ["db.d", "db.h", "db.i"]


def test_what_spark_reads_is_compared_in_full(spark, shop):
    rows = """SELECT order_id, if(order_id % 9 = 0, NULL, status) AS status, shipped_on, freight,
        placed_at::TIMESTAMPTZ AS placed FROM orders"""
    core, mart = shop.write(t=rows), shop.write(same=rows)
    plain = f"SELECT * EXCLUDE (placed) FROM ({rows})"
    blank = f"SELECT * REPLACE (if(order_id = 1008, '', status) AS status) FROM ({plain})"
    shop.connection.sql(blank).write_csv(str(mart / "blank.csv"))
    sources = {"core": spark.uri(core), "mart": spark.uri(mart)}
    found = spark.infer(sources, ordered=True, sample_rows=200).redundancy
    (candidate,), (kept,) = found.removal_candidates, found.not_offered
    assert_remade(candidate, files_of(core=core, mart=mart))
    assert kept.table == "mart.blank"
    assert kept.why == "compared in full, some of its values of status differ"


def test_a_database_of_the_catalog(spark, shop):
    spark.call(
        run_sql,
        "CREATE DATABASE sales",
        f"CREATE TABLE sales.orders USING parquet LOCATION '{shop.folder}/orders.parquet'",
        "CREATE VIEW sales.paid AS SELECT * FROM sales.orders WHERE status = 'paid'",
        "CREATE VIEW sales.unasked AS SELECT 1 AS one",
    )
    found = spark.infer({"db": "catalog://sales"}, include=["o*", "paid"])
    assert [table.name for table in found.scanned] == ["sales.orders", "sales.paid"]
    assert [(e.source, e.target, e.filter) for e in found.tables] == [
        ("db.orders", "db.paid", "status = 'paid'")
    ]


def test_what_spark_does_not_read_is_said(spark, shop, tmp_path):
    folder = shop.write(fine="SELECT placed_at::TIMESTAMP_NS AS at FROM orders")
    (folder / "ragged.csv").write_text("1,x\n2\n3,z\n")
    (folder / "parts").mkdir()
    (folder / "parts/part-0.csv").write_text("id,b\n1,x\n")
    (folder / "parts/part-1.csv").write_text("b,id\ny,2\n")
    with closing(sqlite3.connect(tmp_path / "lite.db")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS one")
    found = spark.infer({"db": folder, "lite": tmp_path / "lite.db"})
    assert [table.rows for table in found.scanned] == [600, 2, 2, 1]
    assert [said.reason for said in found.notices + found.problems] == [
        "it is sampled by its database, not by Spark",
        "read on this machine, as Spark cannot read it: PARQUET_TYPE_ILLEGAL",
        "read on this machine, as Spark needs the same header in each of its parts",
        "it has no clear header, so its columns are numbered",
        "malformed rows were passed over: 1",
    ]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("viewfs://lake/all/missing", r"db: Spark cannot list it: \[PATH_NOT_FOUND\]"),
        ("catalog://missing", r"db: Spark cannot list it: \[SCHEMA_NOT_FOUND\]"),
        ("viewfs://me:open-sesame@lake/all", "db: give credentials in Spark's configuration"),
    ],
)
def test_an_unusable_source(spark, source, said):
    with pytest.raises(InputError, match=said):
        spark.infer({"db": source})


def test_what_is_missing_is_named(shop, monkeypatch):
    with pytest.raises(InputError, match="reading s3a:// needs --engine spark"):
        infer({"db": "s3a://bucket/tables"})
    with pytest.raises(InputError, match="the engine is one of duckdb, spark"):
        infer({"db": shop.folder}, engine="flink")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(InputError, match=r"pip install .*\[spark\]"):
        infer({"db": shop.folder}, engine="spark")
