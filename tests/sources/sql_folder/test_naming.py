"""Tables in a folder get the names that their project gives them."""

from pathlib import Path

import pytest

import downriver
from downriver.model.errors import InputError
from tests.sources.sql_folder.test_sql_files import columns, current, jobs, write

BY_TABLE = {
    "big-shop/sales_derived/daily_v1/query.sql": (
        "CREATE TEMP FUNCTION net(x INT64) AS (x * 2);\n"
        "SELECT day, net(sum(amount)) AS total FROM orders_v1 GROUP BY day"
    ),
    "big-shop/sales_derived/orders_v1/schema.yaml": (
        "fields:\n- name: day\n  type: DATE\n  description: !include x\n"
        "- name: amount\n  type: INTEGER\n"
    ),
    "big-shop/sales_derived/rates_v1/query.sql": "SELECT 1 AS rate",
    "big-shop/sales_derived/copy_v1/query.sql": "SELECT * FROM sales_derived.orders_v1",
    "big-shop/sales_derived/forecast_v1/query.py": "TABLE = 'sales_derived.daily_v1'",
    "big-shop/sales/daily/view.sql": (
        "CREATE VIEW `big-shop.sales.daily` AS SELECT total FROM `big-shop.sales_derived.daily_v1`"
    ),
}
MESH = {
    "config.yaml": "model_defaults:\n  dialect: duckdb\n",
    "external_models.yaml": "- name: raw.trips\n  columns:\n    id: int\n    day: date\n",
    "models/a.sql": (
        "/* Trips */\nMODEL (\n  name app.trips,\n  owner data,\n"
        "  kind INCREMENTAL_BY_TIME_RANGE (time_column (day, '%Y')),\n"
        "  audits (not_null(columns := (id)))\n);\n"
        "SELECT * FROM raw.trips WHERE day BETWEEN @start_ds AND @end_ds"
    ),
    "models/by/region.sql": (
        "MODEL (name app.@{place}_trips, blueprints ((place := north), (place := south)));\n"
        "SELECT id AS @{place}_id FROM app.trips"
    ),
    "models/app/unnamed.sql": "model (kind full);\nSELECT @DOUBLE(id) AS twice FROM app.trips;",
    "models/off.sql": "MODEL (name app.off, enabled false);\nSELECT id FROM app.trips",
    "models/fares.sql": "MODEL (name app.fares, kind SEED (path '../seeds/fares.csv'));",
    "seeds/fares.csv": "id,fare\n1,2\n",
    "models/priced.sql": (
        "MODEL (name app.priced);\nJINJA_QUERY_BEGIN;\n{% set c = 'fare' %}\n"
        "SELECT {{ c }} FROM app.fares;\nJINJA_END;"
    ),
    "models/scores.py": (
        "from sqlmesh import model\n\n@model('app.scores')\n"
        "def execute(context):\n    return context.resolve_table('app.trips')\n"
    ),
}


def diff(catalog, files, edits, **options):
    found = catalog.impact_of_diff(write(files, "old"), write(files | edits, "new"), **options)
    return found, {asset.name: asset.outcome for asset in found.assets}


@pytest.mark.parametrize("root", ["sql", "sql/big-shop"])
def test_a_folder_for_each_table(catalog, root):
    write(BY_TABLE)
    report = catalog.ingest(root, dialect="bigquery")
    assert not report.rejected + report.notices
    derived = "big-shop.sales_derived"
    assert current(catalog) == {
        (f"{derived}.orders_v1", f"{derived}.daily_v1"),
        (f"{derived}.orders_v1", f"{derived}.copy_v1"),
        (f"{derived}.daily_v1", f"{derived}.forecast_v1"),
        (f"{derived}.daily_v1", "big-shop.sales.daily"),
    }
    assert f"{derived}.orders_v1.amount -> {derived}.copy_v1.amount identity" in columns(catalog)
    assert f"{derived}.rates_v1" in {dataset.name for dataset in catalog.lineage().datasets}
    assert catalog.ingest(root, dialect="bigquery").accepted == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "table", "outcomes"),
    [
        ("daily_v1/query.sql", "AS total", "AS sum", "sales.daily", {"fails"}),
        ("daily_v1/query.sql", "x * 2", "x * 3", "sales.daily", {"changes", "may_change"}),
        ("orders_v1/schema.yaml", "amount", "price", "sales_derived.daily_v1", {"fails"}),
    ],
)
def test_edits_in_a_folder_for_each_table(catalog, file, old, new, table, outcomes):
    path = f"big-shop/sales_derived/{file}"
    edits = {path: BY_TABLE[path].replace(old, new)}
    assert diff(catalog, BY_TABLE, edits, dialect="bigquery")[1][f"big-shop.{table}"] in outcomes


@pytest.mark.parametrize(
    "more",
    [
        "- name: shop\n  type: RECORD\n  fields:\n  - {name: city, type: STRING, description: a}\n",
        "- !include-field {file: other.yaml, field: city, description: a}\n",
    ],
    ids=["nested", "included"],
)
def test_any_edit_of_a_schema_counts_but_one_of_a_description(catalog, more):
    path = "big-shop/sales_derived/orders_v1/schema.yaml"
    files = BY_TABLE | {path: BY_TABLE[path] + more}
    for old, new, counts in (("city", "town", True), ("description: a", "description: b", False)):
        found, _ = diff(catalog, files, {path: files[path].replace(old, new)}, dialect="bigquery")
        assert bool(found.edits or found.unchecked) is counts


def test_folders_that_the_sql_does_not_name_are_left_out(catalog):
    files = {"a/b/pnl/query.sql": "SELECT x FROM t", "a/b/top/query.sql": "SELECT x FROM pnl"}
    catalog.ingest(write(files))
    assert current(catalog) == {("t", "pnl"), ("pnl", "top")}


def test_one_reader_shows_that_a_folder_is_a_schema(catalog):
    files = {"risk/pnl.sql": "SELECT x FROM raw.t", "desk/top.sql": "SELECT x FROM bank.risk.pnl"}
    catalog.ingest(write(files))
    assert jobs(catalog) == ["bank.desk.top", "bank.risk.pnl"]


def test_a_query_of_no_table_is_a_view_if_it_is_read(catalog):
    files = {"rates.sql": "SELECT 1 AS r", "call.sql": "SELECT f()", "a.sql": "SELECT * FROM rates"}
    catalog.ingest(write(files))
    assert columns(catalog) == {"rates.r -> a.r identity"}
    assert {dataset.name for dataset in catalog.lineage().datasets} == {"rates", "a"}


def test_a_pattern_in_the_settings(tmp_path):
    Path("downriver.toml").write_text('table_patterns = ["{schema}/*/load_{table}.sql"]')
    files = {"risk/daily/load_pnl.sql": "SELECT x FROM t", "other.sql": "SELECT x FROM t"}
    with downriver.open(tmp_path / "store.db") as catalog:
        catalog.ingest(write(files))
        assert jobs(catalog) == ["other", "risk.pnl"]
        found, _ = diff(catalog, files, {"risk/daily/load_pnl.sql": "SELECT y FROM t"})
    assert {edit.dataset for edit in found.edits} == {"risk.pnl"}


@pytest.mark.parametrize("pattern", ["{name}.sql", "{database}/{table}.sql", "{table}/{table}"])
def test_a_pattern_that_names_no_table(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("DOWNRIVER_TABLE_PATTERNS", pattern)
    with downriver.open(tmp_path / "s.db") as catalog, pytest.raises(InputError, match="pattern"):
        catalog.ingest(write({"a.sql": "SELECT x FROM t"}))


def test_a_sqlmesh_project(catalog):
    assert not catalog.ingest(write(MESH)).rejected
    assert current(catalog) == {
        ("raw.trips", "app.trips"),
        ("app.trips", "app.north_trips"),
        ("app.trips", "app.south_trips"),
        ("app.trips", "app.unnamed"),
        ("app.trips", "app.scores"),
        ("app.fares", "app.priced"),
    }
    assert {
        "raw.trips.day -> app.trips.day identity",
        "app.trips.id -> app.south_trips.south_id identity",
        "app.trips.id -> app.unnamed.twice transformation",
        "app.fares.fare -> app.priced.fare identity",
    } <= columns(catalog)


@pytest.mark.parametrize(
    ("file", "old", "new", "table", "outcomes"),
    [
        ("models/a.sql", "*", "day", "app.north_trips", {"fails"}),
        ("models/a.sql", "*", "id", "app.trips", {"fails"}),
        ("models/a.sql", "(day, '%Y')", "id", "app.north_trips", {"changes", "may_change"}),
        ("seeds/fares.csv", "1,2", "1,3", "app.priced", {"changes", "may_change"}),
        ("seeds/fares.csv", "fare", "price", "app.priced", {"fails"}),
    ],
)
def test_edits_of_a_sqlmesh_project(catalog, file, old, new, table, outcomes):
    edits = {file: new.join(MESH[file].rsplit(old, 1))}
    assert diff(catalog, MESH, edits)[1][table] in outcomes


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("a/b/c/schema.yaml", "fields:\n- name: [x\n", "line 3"),
        ("a/b/c/schema.yaml", "fields: " + "\n" + "- " * 500, "nests more than"),
        ("a/b/c/query.py", "def (", "line 1"),
        ("m.sql", "MODEL (name a.b\nSELECT 1", "does not end"),
        ("m.sql", "MODEL (name a.b, audits (x(y);\nSELECT 1", "does not end"),
    ],
    ids=["yaml", "deep", "python", "header", "bracket"],
)
def test_a_file_that_cannot_be_read_is_named(catalog, file, text, reason):
    [problem] = catalog.ingest(write({file: text, "ok.sql": "SELECT x FROM t"})).rejected
    assert file in problem.where
    assert reason in problem.reason
    assert jobs(catalog) == ["ok"]
