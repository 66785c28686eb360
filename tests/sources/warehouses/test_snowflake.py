import csv

import pytest

from tests.sources.warehouses.exports import save, snowflake

PURGE = "DELETE FROM raw.orders WHERE amount < ?"


@pytest.mark.parametrize(
    "binds",
    [
        {"1": {"type": "FIXED", "value": "25"}},
        [{"POSITION": 1, "NAME": None, "TYPE": "FIXED", "VALUE": "25"}],
        [25],
    ],
)
def test_bind_values_are_parameters(catalog, binds):
    catalog.ingest(save("history.csv", [snowflake(0, PURGE, bind_values=binds)]))

    assert catalog.profile("raw.orders").parameters["amount < ?"].max == 25


def test_unreadable_bind_values_lose_no_statement(catalog):
    report = catalog.ingest(save("history.csv", [snowflake(0, PURGE, bind_values='{"1": ')]))

    assert (report.accepted, report.rejected) == (1, ())
    assert any("bind_values" in notice.reason for notice in report.notices)


@pytest.mark.parametrize("deleted", [0, 3])
def test_rows_changed_beat_rows_rewritten(catalog, deleted):
    catalog.ingest(save("history.csv", [snowflake(0, PURGE, rows_deleted=deleted)]))

    assert catalog.profile("raw.orders").metrics["rows_written"].last == deleted


def test_an_unload_with_default_options_reads_like_a_download(catalog):
    row = snowflake(0)
    unloaded = {key.upper(): r"\N" if value is None else value for key, value in row.items()}
    unloaded["START_TIME"] = "2026-01-30 18:00:00.123 -0800"
    unloaded["END_TIME"] = "2026-01-31 02:00:01.623 Z"
    catalog.ingest(save("download.csv", [row]))
    unload = save("data_0_0_0.csv.gz", [unloaded], quoting=csv.QUOTE_NONE, escapechar="\\")

    assert catalog.ingest(unload).duplicates == 1


@pytest.mark.parametrize(
    ("sql", "rows"), [("SELECT * FROM a", 40), ("CREATE TABLE b AS SELECT * FROM a", None)]
)
def test_rows_written_to_the_result_count_only_for_a_query(catalog, sql, rows):
    row = snowflake(0, sql, rows_produced=None, rows_written_to_result=40)
    catalog.ingest(save("history.csv", [row]))

    (event,) = catalog.export()
    metrics = event["run"]["facets"]["downriver_behaviour"]["metrics"]
    assert [value for name, value in metrics.items() if "rows" in name] == [rows] * bool(rows)


@pytest.mark.parametrize(("rolling_back", "edges"), [("1", 0), ("2", 1)])
def test_a_write_that_its_own_session_rolls_back(catalog, rolling_back, edges):
    rows = [
        snowflake(0, "BEGIN", session_id="1"),
        snowflake(1, "INSERT INTO mart.totals SELECT * FROM raw.orders", session_id="1"),
        snowflake(2, "ROLLBACK", session_id=rolling_back),
    ]
    catalog.ingest(save("history.csv", rows))

    assert len(catalog.lineage().edges) == edges
