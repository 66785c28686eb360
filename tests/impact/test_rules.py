from contextlib import nullcontext

import duckdb
import pytest

import downriver
from downriver.model.errors import InputError, UnknownNameError
from tests.support.events import (
    column_lineage,
    dataset,
    dataset_event,
    event,
    nightly,
    parent,
    schema,
    used,
)

QUERIES = {
    "copy": ("raw", "select * from raw"),
    "priced": ("copy", "select id, price * 2 as twice from copy"),
    "ids": ("priced", "select id from priced"),
    "live": ("raw", "select id from raw where status = 'live'"),
    "counted": ("live", "select count(*) as n from live"),
    "sorted": ("raw", "select id from raw order by price"),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with downriver.open(tmp_path_factory.mktemp("shop")) as catalog:
        raw = dataset("raw", schema=schema("id", "price", "status", "note"))
        catalog.ingest(dataset_event(raw), event("script", ["ids"], ["opaque"]))
        for table, (source, query) in QUERIES.items():
            sql = {"query": f"create table {table} as {query}"}
            facets = parent("pricing") if table == "priced" else {}
            catalog.ingest(event(f"make_{table}", [source], [table], sql=sql, facets=facets))
        yield catalog


def outcomes(catalog, **change):
    assets = catalog.impact({"dataset": "raw", **change}).assets
    return {
        outcome: " ".join(sorted(asset.name for asset in assets if asset.outcome == outcome))
        for outcome in ("fails", "changes")
    }


@pytest.mark.parametrize(
    ("change", "fails", "changes"),
    [
        ({"kind": "drop", "column": "price"}, "ids opaque priced pricing sorted", "copy"),
        ({"kind": "rename", "column": "STATUS", "to": "state"}, "counted live", "copy"),
        ({"kind": "drop", "column": "note"}, "", "copy"),
        ({"kind": "drop", "dataset": "live"}, "counted", ""),
        ({"kind": "rescale", "column": "price", "factor": 100}, "", "copy priced pricing"),
        ({"kind": "nulls", "column": "status", "fraction": 0.3}, "", "copy counted live"),
        ({"kind": "retype", "column": "price", "to": "BIGINT"}, "", "copy priced pricing"),
        ({"kind": "retype", "column": "price", "to": "TEXT"}, "ids opaque priced pricing", "copy"),
        ({"kind": "lose_rows", "dataset": "priced"}, "", "ids opaque"),
        ({"kind": "late", "dataset": "live"}, "", "counted"),
        ({"kind": "logic", "dataset": "priced", "column": "twice"}, "", ""),
        ({"kind": "drop", "dataset": "ids", "column": "id"}, "", "opaque"),
    ],
)
def test_rules(shop, change, fails, changes):
    assert outcomes(shop, **change) == {"fails": fails, "changes": changes}


def test_every_descendant_is_listed_with_its_path_and_reason(shop):
    impact = shop.impact({"kind": "rescale", "dataset": "raw", "column": "price"}).to_dict()
    assets = {asset["name"]: asset for asset in impact["assets"]}
    assert assets.keys() == {*QUERIES, "opaque", "pricing"}
    assert assets["priced"]["path"] == ["raw", "copy", "priced"]
    assert assets["priced"]["why"] == "makes twice from copy.price, which changes"
    assert (assets["sorted"]["outcome"], assets["sorted"]["reachable"]) == ("may_change", True)
    assert (assets["ids"]["probability"], assets["ids"]["reachable"]) == (0, False)


def test_without_a_schema_an_unknown_column_is_doubted_but_answered(catalog):
    copied = dataset("b", columnLineage=column_lineage(price=[used("a.price")]))
    catalog.ingest(event("copy", ["a"], [copied]))
    impact = catalog.impact({"kind": "drop", "dataset": "a", "column": "prize"})
    assert [asset.outcome for asset in impact.assets] == ["unaffected"]
    assert impact.notes[0].endswith("no lineage names 'prize'. Did you mean 'price'?")


def test_a_cycle_ends(catalog):
    catalog.ingest(event(f"make_{b}", [a], [b]) for a, b in ["ab", "bc", "cb", "cc", "ca"])
    assert outcomes(catalog, kind="drop", dataset="a") == {"fails": "b c", "changes": ""}


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"kind": "drop", "column": "prize"}, UnknownNameError, "Did you mean 'price'"),
        ({"kind": "drop", "dataset": "rew"}, UnknownNameError, "Did you mean 'raw'"),
        ({"kind": "explode"}, InputError, "the kinds are drop, rename"),
        ({"kind": "retype", "column": "price"}, InputError, "needs `to`"),
        ({"kind": "lose_rows", "fraction": 30}, InputError, "between 0 and 1"),
    ],
)
def test_a_bad_change_says_what_is_wrong(shop, change, error, words):
    with pytest.raises(error, match=words):
        outcomes(shop, **change)


def copying(columns):
    return {"query": f"create table b as select {columns} from a"}


def test_a_reader_that_was_mended_is_safe_at_once(catalog):
    catalog.ingest(nightly("copy", ["a"], ["b"], range(20), sql=copying("x, y")))
    catalog.ingest(nightly("copy", ["a"], ["b"], [20], sql=copying("x")))
    assert outcomes(catalog, kind="drop", dataset="a", column="y") == {"fails": "", "changes": ""}


def test_old_column_lineage_does_not_vouch_for_todays_runs(catalog):
    catalog.ingest(nightly("copy", ["a"], ["b"], [0], sql=copying("x")))
    catalog.ingest(nightly("copy", ["a"], ["b"], range(1, 30)))
    found = catalog.impact({"kind": "drop", "dataset": "a", "column": "y"})
    assert (found.assets[0].reachable, found.unchecked[0].blocking) == (True, True)


def test_an_effect_travels_between_the_columns_of_one_table(catalog):
    catalog.ingest(
        event("fill", ["a"], ["a"], sql={"query": "update a set y = x + 1"}),
        event("copy", ["a"], ["b"], sql=copying("y")),
    )
    assert outcomes(catalog, kind="nulls", dataset="a", column="x")["changes"] == "b"


def test_an_input_that_feeds_a_column_in_an_unknown_way_may_use_any_of_its_own(catalog):
    whole = {"type": "DATASET", "namespace": "db", "name": "a"}
    fields = {"id": {"inputs": [{**whole, "field": "id"}]}, "flag": {"inputs": [whole]}}
    catalog.ingest(event("script", ["a"], [dataset("b", lineage={"fields": fields})]))
    found = catalog.impact({"kind": "drop", "dataset": "a", "column": "region"})
    assert (found.assets[0].reachable, found.unchecked[0].blocking) == (True, True)


def table(catalog, name, *columns, **facets):
    catalog.ingest(dataset_event(dataset(name, schema=schema(*columns), **facets)))


@pytest.mark.parametrize(
    ("statement", "change", "outcome"),
    [
        ("insert into b select * from a", {"kind": "drop"}, "fails"),
        ("insert into b (x, y) select * from a", {"kind": "drop"}, "fails"),
        ("insert into b select * from a", {"kind": "rename", "to": "z"}, "changes"),
        ("create table b as from a; insert into a values (1)", {"kind": "drop"}, "changes"),
        ("insert into b by name select * from a", {"kind": "drop"}, "changes"),
        ("insert into b select y, y from (select * from a)", {"kind": "drop"}, "unaffected"),
        ("create table b as select sum(x) as s from a", {"kind": "retype", "to": "text"}, "fails"),
        (
            "create table b as select max(x) as s from a",
            {"kind": "retype", "to": "text"},
            "changes",
        ),
        (
            "create table b as select sum(x) as s from a",
            {"kind": "retype", "to": "real"},
            "changes",
        ),
        (
            "create table b as select max(x) m, avg(y) n from a",
            {"kind": "retype", "to": "text"},
            "changes",
        ),
        (
            "create table b as select avg(z) m from (select x as z from a)",
            {"kind": "retype", "to": "text"},
            "fails",
        ),
    ],
)
def test_failures_that_only_the_sql_shows_are_those_of_a_real_engine(
    catalog, statement, change, outcome
):
    table(catalog, "a", "x int", "y int")
    if statement.startswith("insert"):
        table(catalog, "b", "x int", "y int")
    catalog.ingest(event("make", ["a"], ["b"], sql={"query": statement, "dialect": "duckdb"}))
    (asset,) = catalog.impact({"dataset": "a", "column": "x", **change}).assets
    assert (asset.outcome == "fails", asset.reachable) == (
        outcome == "fails",
        outcome != "unaffected",
    )

    alteration = {"drop": "drop x", "rename": "rename x to {to}", "retype": "alter x type {to}"}
    with duckdb.connect() as database:
        database.execute("create table a as select 1 as x, 2 as y")
        if statement.startswith("insert"):
            database.execute("create table b as from a")
        database.execute(f"alter table a {alteration[change['kind']].format(**change)}")
        with pytest.raises(duckdb.Error) if outcome == "fails" else nullcontext():
            database.execute(statement)


@pytest.mark.parametrize(
    ("query", "fails", "reached"),
    [
        ("SELECT c.id, c.price * 2 AS twice FROM copy AS c -- tidied", "", ""),
        ("select id, price * 3 as twice from copy", "", ""),
        ("select id, price * 2 as twice, note from copy", "", ""),
        ("select id + 1 as id, price * 2 as twice from copy", "", "ids opaque"),
        ("select id as key, price * 2 as twice from copy", "ids opaque", "ids opaque"),
        ("select id, price * 2 as twice from copy where price > 0", "", "ids opaque"),
        ("not even SQL (", "ids opaque priced pricing", "ids opaque priced pricing"),
    ],
)
def test_new_sql_is_compared_with_the_current_column_by_column(shop, query, fails, reached):
    change = {"kind": "logic", "dataset": "priced", "sql": query}
    assert outcomes(shop, **change)["fails"] == fails
    assert " ".join(sorted(a.name for a in shop.impact(change).assets if a.reachable)) == reached


def test_a_new_column_passes_through_a_star_until_an_insert_refuses_it(catalog):
    table(catalog, "a", "x", "y")
    table(catalog, "d", "x")
    statements = ["create table b as select x from a", "create table c as select * from b"]
    for (source, target), sql in zip(
        ["ab", "bc", "cd"], [*statements, "insert into d select * from c"], strict=True
    ):
        catalog.ingest(event(f"make_{target}", [source], [target], sql={"query": sql}))
    found = outcomes(catalog, kind="logic", dataset="b", sql="select x, y from a")
    assert found == {"fails": "d", "changes": "c"}


def test_new_sql_for_a_job_whose_sql_is_unknown_may_change_anything(shop):
    impact = shop.impact({"kind": "logic", "dataset": "raw", "sql": "select 1"})
    assert all(asset.reachable for asset in impact.assets)
    assert "cannot be compared" in impact.notes[0]


def test_a_column_that_is_always_null_is_reached_but_unlikely_to_change(catalog):
    metrics = {"rowCount": 500, "columnMetrics": {"x": {"nullCount": 500, "distinctCount": 0}}}
    table(catalog, "a", "x int", "y int", dataQualityMetrics=metrics)
    catalog.ingest(event("copy", ["a"], ["b"], sql=copying("x, y")))
    (empty,), (full,) = (
        catalog.impact({"kind": "rescale", "dataset": "a", "column": name}).assets for name in "xy"
    )
    assert (empty.outcome, empty.reachable, full.outcome) == ("may_change", True, "changes")
    assert "statistics show no row" in empty.why


def inferred(source, target, confidence, *columns):
    ends = {"directed": True, "direction": "given", "confidence": confidence}
    links = [
        ends
        | {"from": f"{source}.{name}", "from_table": source, "from_column": name}
        | {"to": f"{target}.{name}", "to_table": target, "to_column": name}
        | {"role": "identity", "expression": name, "match": 1, "rows_checked": 100}
        for name in columns
    ]
    found = ends | {"from": source, "to": target, "coverage": 1}
    flow = {"source": {"namespace": "db", "name": source}, "found": found, "columns": links}
    return dataset_event(dataset(target, downriver_inferred_flow=flow))


def test_inferred_edges_count_by_their_confidence(catalog):
    table(catalog, "a", "x")
    catalog.ingest(inferred("a", "b", 0.9, "x"), inferred("b", "c", 0.5, "x"))
    b, c = catalog.impact({"kind": "drop", "dataset": "a", "column": "x"}).assets
    assert (b.outcome, b.probability) == ("fails", 0.9)
    assert (c.outcome, c.probability, c.reachable) == ("may_change", 0.45, True)
    assert b.why.endswith("(inferred, with confidence 0.90)")


def test_a_doubtful_column_does_not_make_a_known_edge_doubtful(catalog):
    catalog.ingest(event("script", ["a"], ["b"]), inferred("a", "b", 0.3, "x"))
    assert outcomes(catalog, kind="nulls", dataset="a", column="x")["changes"] == "b"


@pytest.mark.parametrize(
    "facets",
    [
        {"outputStatistics": {"rowCount": 0}},
        {"outputStatistics": {"rowCount": -1}},
        {"dataQualityMetrics": {"rowCount": 900, "columnMetrics": {"x": {"nullCount": 7000}}}},
    ],
)
def test_the_count_of_one_append_does_not_make_a_table_seem_empty(catalog, facets):
    catalog.ingest(event("copy", ["a"], [dataset("b", **facets)], sql=copying("x")))
    assert outcomes(catalog, kind="rescale", dataset="a", column="x")["changes"] == "b"


def test_what_is_reached_through_a_gap_is_never_unaffected(catalog):
    sql = {"query": "create table known as select id from raw order by note"}
    catalog.ingest(
        dataset_event(dataset("raw", schema=schema("id", "note"))),
        event("read", ["raw"], ["known"], sql=sql),
        event("unread", ["known"], ["opaque"], downriver_gaps={"reasons": ["no agent"]}),
        event("after", ["opaque"], ["behind"], facets=parent("nightly")),
    )
    found = catalog.impact({"kind": "nulls", "dataset": "raw", "column": "note"})
    assert {asset.name: asset.outcome for asset in found.assets} == {
        "known": "may_change",
        "opaque": "may_change",
        "behind": "may_change",
        "nightly": "may_change",
    }
