"""Delta and Iceberg tables, as their own libraries write them."""

import json
import shutil
import sys
from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.types import StringType

from downriver.infer.pipeline import infer
from downriver.infer.scanning.scan import Selection, scan

ORDERS = "SELECT order_id::BIGINT AS id, status, shipped_on, freight::DOUBLE AS freight FROM orders"


def arrow(shop, query=ORDERS):
    return shop.connection.sql(query).to_arrow_table()


def current(table):
    return DeltaTable(table).to_pyarrow_table(engine="datafusion")


def read(folder):
    (table,) = scan({"db": folder}, Selection((), (), 5_000), lambda *_: None).tables
    return table


def assert_reads_as(folder, expected, tmp_path):
    """Cell for cell, as a plain Parquet file of the library's own reading does."""
    pq.write_table(expected, tmp_path / "expected.parquet")
    ours, theirs = read(folder), read(tmp_path / "expected.parquet")
    assert [column.name for column in ours.columns] == expected.column_names
    rows = (
        sorted(zip(*(c.keys_at().tolist() for c in t.columns), strict=True)) for t in (ours, theirs)
    )
    assert next(rows) == next(rows)


def refusal(folder):
    found = infer({"db": folder})
    assert found.scanned == ()
    (problem,) = found.problems
    return problem.reason


@pytest.fixture
def delta(shop, tmp_path):
    """Five versions: overwritten, deleted from, updated, and given another column."""
    write_deltalake(tmp_path / "t", arrow(shop, f"{ORDERS} LIMIT 50"), partition_by=["status"])
    write_deltalake(tmp_path / "t", arrow(shop), mode="overwrite")
    DeltaTable(tmp_path / "t").delete("id > 1500")
    DeltaTable(tmp_path / "t").update({"status": "'a/b = 100%'"}, predicate="id < 1010")
    late = "SELECT 1::BIGINT AS id, NULL::TEXT AS status, 'late' AS note"
    write_deltalake(tmp_path / "t", arrow(shop, late), mode="append", schema_mode="merge")
    return tmp_path / "t"


def test_only_the_current_version_of_a_delta_table_is_read(delta, tmp_path):
    table, moved = delta, tmp_path / "lake [1]" / "orders"
    expected = current(table)
    assert expected.num_rows == 501
    assert_reads_as(shutil.copytree(table, moved).parent, expected, tmp_path)
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("status = 'void'")
    for version in range(5):
        (table / f"_delta_log/{version:020}.json").unlink()
    (table / f"_delta_log/{5:020}.checkpoint.{1:010}.{2:010}.parquet").write_text("unfinished")
    assert_reads_as(table, current(table), tmp_path)


def test_a_checkpoint_whose_files_are_in_a_sidecar(delta, tmp_path):
    table = delta
    expected, log = current(table), table / "_delta_log"
    DeltaTable(table).create_checkpoint()
    (log / "_sidecars").mkdir()
    whole = (log / f"{4:020}.checkpoint.parquet").rename(tmp_path / "whole.parquet")
    duckdb.sql(f"SELECT add FROM '{whole}'").write_parquet(str(log / "_sidecars/a.parquet"))
    head = duckdb.sql(f"SELECT to_json(t) FROM (SELECT metaData, protocol FROM '{whole}') t")
    actions = [*(text for (text,) in head.fetchall()), '{"sidecar": {"path": "a.parquet"}}']
    (log / f"{4:020}.checkpoint.80a083e8-7026-4e79-81be.json").write_text("\n".join(actions))
    assert_reads_as(table, expected, tmp_path)


def test_partitions_keep_their_types_and_a_table_may_be_emptied(tmp_path):
    at = datetime(2026, 1, 31, 2, tzinfo=UTC)
    rows = pa.table({"n": [1], "day": [date(2026, 1, 31)], "at": [at], "year": [2026]})
    write_deltalake(tmp_path / "t", rows, partition_by=["day", "at", "year"])
    assert_reads_as(tmp_path / "t", rows, tmp_path)
    DeltaTable(tmp_path / "t").delete()
    assert (read(tmp_path / "t").total_rows, len(read(tmp_path / "t").columns)) == (0, 4)


def test_a_row_that_only_an_old_version_holds_is_not_held_twice(shop, tmp_path):
    write_deltalake(tmp_path / "t", arrow(shop))
    sources = {"lake": tmp_path / "t", "mart": shop.write(t=ORDERS)}
    assert len(infer(sources, ordered=True).redundancy.removal_candidates) == 1
    DeltaTable(tmp_path / "t").delete("id = 1007")
    found = infer(sources, ordered=True).redundancy
    assert (found.removal_candidates, found.drifted[0].extra_rows) == ((), 1)


VECTOR = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
MAPPED = {
    "schemaString": '{"fields": []}',
    "partitionColumns": [],
    "configuration": {"delta.columnMapping.mode": "name"},
}


@pytest.mark.parametrize(
    ("version", "action", "said"),
    [
        (1, {"add": {"path": "a.parquet", "deletionVector": VECTOR}}, "deletion vectors"),
        (1, {"metaData": MAPPED}, "column mapping"),
        (
            1,
            {"protocol": {"minReaderVersion": 3, "readerFeatures": ["catalogManaged"]}},
            "catalogM",
        ),
        (1, {"protocol": {"minReaderVersion": 4}}, "a newer protocol"),
        (1, {"add": {"path": "gone.parquet"}}, "is missing"),
        (1, {"add": {"path": "../other/a.parquet"}}, "outside its folder"),
        (1, {"add": 7}, "damaged"),
        (2, {}, "lacks some of its commits"),
    ],
)
def test_a_delta_table_that_cannot_be_read_right_is_named(shop, tmp_path, version, action, said):
    write_deltalake(tmp_path / "t", arrow(shop))
    (tmp_path / f"t/_delta_log/{version:020}.json").write_text(json.dumps(action))
    assert said in refusal(tmp_path)


def test_a_part_of_such_a_table_and_hudi_are_named(delta, shop):
    assert "only a part of a table" in refusal(delta / "status=paid")
    folder = shop.write(t=ORDERS)
    (folder / ".hoodie").mkdir()
    assert "Hudi" in refusal(folder)


@pytest.fixture
def iceberg(shop, tmp_path):
    """Overwritten and deleted from, and then one column renamed and another replaced."""
    uri = f"sqlite:///{tmp_path}/catalog.db"
    with SqlCatalog("lake", uri=uri, warehouse=f"file://{tmp_path}/lake") as catalog:
        catalog.create_namespace("sales")
        table = catalog.create_table("sales.orders", arrow(shop).schema)
        table.append(arrow(shop, f"{ORDERS} LIMIT 50"))
        table.overwrite(arrow(shop))
        table.delete("id > 1500")
        table.update_schema().rename_column("freight", "cost").delete_column("status").commit()
        table.update_schema().add_column("status", StringType()).commit()
        table.append(table.scan(limit=2).to_arrow())
        yield table, tmp_path / "lake/sales/orders"


def test_only_the_current_snapshot_of_an_iceberg_table_is_read(iceberg, tmp_path):
    table, folder = iceberg
    expected = table.scan().to_arrow()
    assert (expected.num_rows, expected["status"].null_count) == (502, 502)
    assert read(tmp_path / "lake").label == "db.sales.orders"
    assert_reads_as(folder.rename(tmp_path / "moved"), expected, tmp_path)
    (tmp_path / "moved").rename(folder)
    first = table.snapshots()[0].snapshot_id
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    assert read(folder).total_rows == 50


def test_a_snapshot_that_may_never_have_been_committed_proves_nothing(iceberg, shop, tmp_path):
    table, folder = iceberg
    pq.write_table(table.scan().to_arrow(), tmp_path / "t.parquet")
    sources = {"lake": folder, "mart": tmp_path / "t.parquet"}
    (kept,) = infer(sources, ordered=True).redundancy.not_offered
    assert "only its catalog" in kept.why
    newest = max(folder.glob("metadata/*.json"))
    rival = shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-rival.metadata.json"))
    assert "which of its Iceberg metadata files is current" in refusal(folder)
    rival.rename(folder / "metadata/v99.metadata.json")
    assert len(infer(sources, ordered=True).redundancy.removal_candidates) == 1


def test_an_iceberg_table_that_cannot_be_read_right_is_named(iceberg, monkeypatch):
    table, folder = iceberg
    (next(folder.glob(f"metadata/snap-{table.current_snapshot().snapshot_id}-*"))).write_text("x")
    assert "damaged" in refusal(folder)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    assert "[iceberg]" in refusal(folder)


def test_delete_files_are_not_passed_over(iceberg):
    table, folder = iceberg
    held = next(iter(table.scan().plan_files())).file
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=f"{table.location()}/data/deletes.parquet",
        file_format=held.file_format,
        partition=held.partition,
        record_count=1,
        file_size_in_bytes=1,
    )
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(deletes)
    assert "delete files" in refusal(folder)
