"""Nothing is called unaffected without proof, and what may use something that is gone blocks."""

from contextlib import nullcontext

import duckdb
import pytest

from downriver.impact.prediction import predict
from downriver.lineage.memory import memory_graph
from downriver.model.changes import read_change
from tests.support.events import (
    column_lineage,
    dataset,
    dataset_event,
    day,
    event,
    job_event,
    nightly,
    parent,
    schema,
    used,
)

A = dataset_event(dataset("a", schema=schema("id int", "x int", "y int")))
DROP = {"kind": "drop", "dataset": "a", "column": "x"}


def sql(query):
    return {"query": query, "dialect": "duckdb"}


def making(name, inputs, query):
    return event(f"make_{name}", inputs, [name], sql=sql(f"create table {name} as {query}"))


def ask(*events, **change):
    return predict(memory_graph(events), read_change(DROP | change))


def outcomes(found):
    return {asset.name: asset.outcome for asset in found.assets}


def blocking(found):
    return [gap.where for gap in found.unchecked if gap.blocking]


def stated(*columns, **fields):
    made = dataset("b", schema=schema(*columns), columnLineage=column_lineage(**fields))
    return event("job", ["a"], [made])


@pytest.mark.parametrize(
    "reader",
    [
        event("job", ["a"], ["b"]),
        event("job", ["a", *map(str, range(40))], ["b", *(f"t{n}" for n in range(40))]),
        stated("id", id=[{"namespace": "db", "name": "a", "field": "id"}]),
        event("job", ["a", "z"], ["b"], sql=sql("create table b as select id from z")),
        stated("id", "unlisted", id=[used("a.id")]),
        stated("id", id=[used("a.*")]),
        stated("id", id=[used("a.no_such_column")]),
    ],
    ids=["none", "bundle", "no roles", "beside its SQL", "some outputs", "a star", "other names"],
)
def test_lineage_that_cannot_rule_out_a_use_blocks_a_drop(reader):
    found = ask(A, reader)
    assert outcomes(found)["b"] != "unaffected"
    assert blocking(found) == ["job"]
    assert not blocking(ask(A, reader, kind="nulls"))


@pytest.mark.parametrize(
    ("field", "outcome"), [("id", "unaffected"), ("X", "fails"), ('"x"', "fails"), ("`X`", "fails")]
)
def test_full_lineage_settles_it_whatever_the_spelling(field, outcome):
    found = ask(A, stated("out", out=[used(f"a.{field}")]))
    assert (outcomes(found), found.unchecked) == ({"b": outcome}, ())


def test_a_lost_column_passes_through_a_star_of_unknown_columns():
    found = ask(making("b", ["a"], "select * from a"), making("c", ["b"], "select x from b"))
    assert outcomes(found)["c"] == "fails"


@pytest.mark.parametrize(("column", "blocks"), [("x", ["make_b"]), ("y", [])])
def test_sql_that_is_partly_read_blocks_only_if_it_has_the_name(column, blocks):
    found = ask(making("b", ["a", "z"], "select x from a, z"), column=column)
    assert (outcomes(found)["b"] != "unaffected", blocking(found)) == (True, blocks)


def test_all_behind_a_gap_may_change_though_no_edge_leads_there():
    events = [
        A,
        event("opaque", ["z"], ["b"], sql=sql("call refresh()")),
        event("after", ["b"], ["c"], facets=parent("nightly")),
        event("report", ["c"]),
    ]
    found = ask(*events)
    assert outcomes(found) == dict.fromkeys(["b", "c", "nightly", "report"], "may_change")
    assert blocking(found) == ["opaque"]
    assert not blocking(ask(*events, kind="nulls"))


@pytest.mark.parametrize(
    "query",
    [
        "select id from (select distinct * from a)",
        "select id from (select * from a union all select 1, 2, 3)",
        "select id from (select * from a except select 1, 2, 3)",
        "select to_json(t) as whole from a t",
    ],
)
def test_a_column_that_only_passes_through_a_star_can_still_matter(query):
    assert outcomes(ask(A, making("b", ["a"], query)))["b"] != "unaffected"


def test_a_new_column_may_reach_a_reader_with_no_lineage():
    events = A, making("b", ["a"], "select id from a"), event("job", ["b"], ["c"])
    found = ask(*events, kind="logic", dataset="b", column=None, sql="select id, x from a")
    assert outcomes(found) == {"c": "may_change"}


def test_a_lost_field_fails_only_those_who_name_it():
    fields = [{"name": "city", "type": "text"}, {"name": "zip", "type": "text"}]
    struct = {"fields": [{"name": "place", "type": "struct", "fields": fields}]}
    found = ask(
        dataset_event(dataset("a", schema=struct)),
        making("whole", ["a"], "select place as p from a"),
        making("cities", ["whole"], "select p.city as town from whole"),
        making("zips", ["whole"], "select p.zip as code from whole"),
        column="place.city",
    )
    assert [name for name, outcome in outcomes(found).items() if outcome == "fails"] == ["cities"]


@pytest.mark.parametrize(
    ("joined", "value"),
    [
        ("select id, count(*) as v from a group by id", "n.v"),
        ("select id, count(1) as v, sum(x) as s from a group by id", "d.size - coalesce(n.v, 0)"),
        ("select distinct id, true as v from a", "coalesce(n.v, false)"),
        ("select id, row_number() over () as v from a", "n.v"),
        ("select 1 as id", "exists (select 1 from a where a.id = d.id)"),
        ("select 1 as id", "(select count(*) from a where a.id = d.id)"),
    ],
)
def test_a_value_made_from_rows_changes_when_they_do(joined, value):
    query = f"with n as ({joined}) select d.id, {value} as out from d left join n on n.id = d.id"
    found = ask(
        A,
        dataset_event(dataset("d", schema=schema("id int", "size int"))),
        making("b", ["a", "d"], query),
        making("c", ["b"], "select out from b"),
        kind="logic",
        column=None,
    )
    assert outcomes(found) == {"b": "changes", "c": "changes"}


def query_by(user, text, second=0):
    return event(
        "queries",
        ["a"],
        [],
        day(0, second),
        sql=sql(text),
        facets={"downriver_statement": {"user": user}},
    )


def asserting(column):
    assertion = {"assertion": "not_null", "success": True, "column": column}
    return dataset("a", dataQualityAssertions={"assertions": [assertion]})


def test_readers_that_write_nothing_are_judged_by_their_columns(either_catalog):
    test = {"jobType": "TEST"}
    either_catalog.ingest(
        A,
        query_by("names_it", "select id from a"),
        query_by("names_it", "select id from a where x > 0", 1),
        query_by("stars", "select * from a", 2),
        query_by("spares_it", "select count(*), max(y) from a", 3),
        job_event("x_is_set", ["a"], sql=sql("select 1 from a where x is null"), jobType=test),
        event("audit", ["a"], sql=sql("select sum(x) from a"), facets=parent("nightly")),
        event("export", ["a"]),
        event("asserts_it", [asserting("x")]),
        event("asserts_other", [asserting("y")]),
        event("load", ["a"], [], day(1), kind="FAIL"),
        event("load", ["a"], ["b"], sql=sql("create table b as select id from a")),
    )
    found = either_catalog.impact(DROP)
    assert {asset.name: (asset.kind, asset.outcome) for asset in found.assets} == {
        "names_it": ("user", "fails"),
        "stars": ("user", "changes"),
        "spares_it": ("user", "unaffected"),
        "x_is_set": ("check", "fails"),
        "asserts_it": ("check", "fails"),
        "asserts_other": ("check", "unaffected"),
        "audit": ("job", "fails"),
        "nightly": ("pipeline", "fails"),
        "export": ("job", "may_change"),
        "b": ("table", "unaffected"),
    }
    assert blocking(found) == ["export"]
    audit = next(asset for asset in found.assets if asset.name == "audit")
    assert (audit.path, audit.why) == (("a", "audit"), "names a.x, which is gone")
    nulls = outcomes(either_catalog.impact(DROP | {"kind": "nulls"}))
    assert (nulls["x_is_set"], nulls["audit"]) == ("may_change", "changes")


@pytest.mark.parametrize(("column", "outcome"), [("x", "fails"), ("y", "unaffected")])
def test_a_run_of_tests_is_judged_by_their_declared_sql(column, outcome):
    assertion = {"assertion": "expression_is_true", "success": True, "name": "positive"}
    tested = dataset("a", dataQualityAssertions={"assertions": [assertion]})
    declared = job_event("shop.test:positive", ["a"], sql=sql("select 1 from a where x < 0"))
    found = ask(A, declared, event("a.tests", [tested]), column=column)
    assert (outcomes(found)["a.tests"], found.unchecked) == (outcome, ())


def test_a_crowd_of_readers_is_cut_to_the_worst(monkeypatch):
    monkeypatch.setattr("downriver.impact.prediction.MAX_CONSUMERS", 2)
    queries = [query_by(f"u{n}", f"select {c} from a", n) for n, c in enumerate("yyyx")]
    found = ask(A, *queries)
    assert list(outcomes(found).items()) == [("u3", "fails"), ("u0", "unaffected")]
    assert "2 worst of 4" in found.notes[0]


def loading(inputs, nights, *, with_sql=True):
    query = " union all ".join(f"select x from {name}" for name in inputs)
    facets = {"sql": sql(f"insert into t {query}")} if with_sql else {}
    return nightly("load", inputs, ["t"], nights, **facets)


@pytest.mark.parametrize("with_sql", [True, False])
@pytest.mark.parametrize(
    ("read_on", "until", "outcome"),
    [
        ([20, 50], 70, "fails"),
        ([10, 375], 700, "fails"),
        ([10], 300, "may_change"),
        ([10], 500, None),
    ],
    ids=["monthly", "yearly", "once", "over a year ago"],
)
def test_an_input_that_is_seldom_read_stays_within_reach(read_on, until, outcome, with_sql):
    usual = [*range(5), *range(5, until - 3, 14), *range(until - 3, until)]
    events = loading(["z"], usual, with_sql=with_sql) + loading("za", read_on, with_sql=with_sql)
    found = ask(*events, column=None)
    assert outcomes(found).get("t") == outcome
    for asset in found.assets:
        assert asset.probability < 1
        assert f"last read on {day(read_on[-1]):%Y-%m-%d}" in asset.why


def test_a_column_that_is_seldom_read_stays_within_reach():
    def reading(column, nights):
        return nightly(
            "load", ["a"], ["t"], nights, sql=sql(f"insert into t select {column} from a")
        )

    assert outcomes(ask(A, *reading("y", [*range(5), *range(6, 90, 9)]), *reading("x", [5]))) == {
        "t": "may_change"
    }


@pytest.mark.parametrize(
    ("query", "fails"),
    [
        ("select cast(x * 2 as int) as v from a", True),
        ("select id from (select id, x * 2 as unused from a)", True),
        ("select id from a where x > 0", True),
        ("select round(x) as v from a", True),
        ("select cast(x as int) * 2 as v from a", False),
        ("select max(x) as v from a", False),
        ("select l.id from a l join copied r on l.x < r.x", False),
        ("select x + 1 as v from copied", True),
    ],
)
def test_a_retype_fails_what_the_engine_would_refuse(query, fails):
    inputs = [name for name in ("a", "copied") if f" {name}" in query.replace(" as ", " ")]
    events = A, making("copied", ["a"], "select * from a"), making("b", inputs, query)
    assert (outcomes(ask(*events, kind="retype", to="varchar"))["b"] == "fails") == fails
    with duckdb.connect() as database, pytest.raises(duckdb.Error) if fails else nullcontext():
        database.execute("create table a (id int, x varchar, y int); create table copied as from a")
        database.execute(query)


@pytest.mark.parametrize(
    "change", [{"kind": "rename", "to": "size"}, {"kind": "drop"}], ids=["clash", "width"]
)
def test_a_reader_can_fail_without_naming_the_column(change):
    query = "select size from a, d union all select id from (select * from a union select 1, 2, 3)"
    d = dataset_event(dataset("d", schema=schema("size int")))
    assert outcomes(ask(A, d, making("b", ["a", "d"], query), **change)) == {"b": "fails"}


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("select idd from a", "idd"),
        ("select id, sum(x) as x from a", "id"),
        ("select (id from a", "line 1"),
    ],
)
def test_new_sql_that_cannot_run_fails_its_own_table_and_all_behind(query, why):
    change = {"kind": "logic", "dataset": "b", "column": None, "sql": query}
    events = A, making("b", ["a"], "select id from a")
    (own,) = ask(*events, **change).assets
    assert (own.name, own.outcome, why in own.why) == ("b", "fails", True)
    assert outcomes(ask(*events, event("job", ["b"], ["c"]), **change))["c"] == "fails"


def test_a_hashed_literal_is_no_edit_though_the_sql_has_its_word_elsewhere(catalog):
    query = "select 'securitisation' as risk from securitisation"
    catalog.ingest(making("b", ["securitisation"], query), event("job", ["b"], ["c"]))
    found = catalog.impact({"kind": "logic", "dataset": "b", "sql": query})
    assert outcomes(found) == {"c": "unaffected"}
