"""The graph answers alike from memory, from SQLite and from PostgreSQL."""

import tempfile
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import downriver
from downriver.impact.prediction import predict
from downriver.lineage import stated_edges
from downriver.lineage.exploring import DIRECTIONS, around
from downriver.lineage.graph import stored_graph
from downriver.lineage.memory import memory_graph
from downriver.model.changes import read_change
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.names import Name
from tests.conftest import ENGINES, _new_store
from tests.graph.test_any_order import EVENTS, JOBS, SIDES, TIMES
from tests.support.events import (
    dataset,
    dataset_event,
    day,
    event,
    job_event,
    lifecycle,
    nightly,
    parent,
    schema,
    symlink,
)
from tests.support.graphs import column_edges, edges

UNREADABLE = "insert into report sel ect ?? from shop.orders"


@pytest.fixture(params=["memory", *ENGINES])
def graph_of(request, tmp_path):
    """Make the graph of some events or lists of them, in each form. Call it once."""

    def build(*given):
        events = [e for one in given for e in (one if isinstance(one, list) else [one])]
        if request.param == "memory":
            return memory_graph(events)
        place, stack = _new_store(request, tmp_path, request.param), ExitStack()
        request.addfinalizer(stack.close)
        catalog = stack.enter_context(downriver.open(place))
        assert not catalog.ingest(events).rejected
        return stored_graph(stack.enter_context(catalog._reading()))

    return build


def script(job, query, time=None):
    return job_event(
        job, time=time or day(0), sql={"query": query}, downriver_sql={"namespace": "db"}
    )


def lineage(graph, name, directions=DIRECTIONS, depth=None):
    focus = graph.find(name, None, "dataset", "job")
    return around(graph, focus, directions, depth, columns=True)


def impact(graph, kind, name, **more):
    return predict(graph, read_change({"kind": kind, "dataset": name, **more}))


def places(gaps):
    return sorted({gap.where for gap in gaps})


def test_sql_is_resolved_with_schemas_that_other_sql_makes(graph_of):
    graph = graph_of(
        script("third", "create table d as select * from c"),
        script("second", "create table c as select id from b where n > 0"),
        script("first", "create table b as select * from a"),
        dataset_event(dataset("a", schema=schema("id", "n", "spare"))),
    )
    assert "c.id -> d.id identity" in column_edges(lineage(graph, "d"))
    assert not graph.is_empty and not graph.gaps()
    outcomes = {
        column: {a.name: a.outcome for a in impact(graph, "drop", "a", column=column).assets}
        for column in ("n", "spare")
    }
    assert (outcomes["n"]["c"], outcomes["spare"]["c"]) == ("fails", "unaffected")
    edited = impact(graph, "logic", "c", sql="create table c as select id as k from b where n > 0")
    assert "renames" in edited.notes[0]


def test_names_are_merged_and_found(graph_of):
    path = dataset(
        "/wh/t", "file", symlinks=symlink("shop.t"), ownership={"owners": [{"name": "x"}]}
    )
    table = dataset("shop.t", "hive://metastore")
    graph = graph_of(
        event("dag.write", ["one.a", "two.a"], [path], facets=parent("dag")),
        event("read", [table], ["e_20260101", "e_20260102"]),
    )
    found = lineage(graph, "T")
    assert edges(found) == {("one.a", "shop.t"), ("two.a", "shop.t"), ("shop.t", "e_*")}
    assert graph.datasets(found.focus)[found.focus[0]].owners == ("x",)
    assert [job.name for job in found.jobs] == ["dag", "dag.write", "read"]
    with pytest.raises(AmbiguousNameError):
        graph.find("a", None, "dataset")
    with pytest.raises(UnknownNameError, match=r"Did you mean 'shop\.t'"):
        graph.find("shop.tt", None, "dataset")


def test_edges_lapse(graph_of):
    graph = graph_of(
        nightly("load", ["old"], ["t"], range(3)),
        nightly("load", ["new"], ["t"], range(3, 40, 6)),
        event("copy", ["t"], ["gone"]),
        dataset_event(dataset("gone", lifecycleStateChange=lifecycle("DROP")), day(1)),
        job_event("view", ["t"], ["v"], day(0)),
        job_event("view", ["new"], ["v"], day(1)),
    )
    assert edges(graph.whole(), current=True) == {("new", "t"), ("new", "v")}
    assert edges(graph.whole(), current=False) == {("old", "t"), ("t", "gone"), ("t", "v")}


def test_a_bundle_is_crossed(graph_of, monkeypatch):
    monkeypatch.setattr(stated_edges, "MAX_PAIRS_PER_DATASET", 0)
    graph = graph_of(event("wide", ["a", "b"], ["x", "y"]), event("look", ["y"]))
    assert graph.records.has_bundles
    assert edges(lineage(graph, "a")) == {("a", "x"), ("a", "y")}
    found = impact(graph, "drop", "a")
    assert [asset.name for asset in found.assets] == ["x", "y", "look"]


def test_sql_that_was_not_read_is_unchecked_only_for_what_it_may_read(graph_of):
    graph = graph_of(
        event("load", ["raw"], ["shop.orders"]),
        event("apart", ["other.orders"], ["elsewhere"]),
        event("far", [dataset("shop.orders", "lake")], [dataset("copy", "lake")]),
        script("report", UNREADABLE),
    )
    (gap,) = impact(graph, "drop", "raw").unchecked
    assert (gap.where, gap.job) == ("report", Name("etl", "report"))
    assert gap.reads == (Name("db", "shop.orders"),) and gap.remedy
    assert not impact(graph, "drop", "other.orders").unchecked
    assert not impact(graph, "drop", "shop.orders", namespace="lake").unchecked
    assert places(lineage(graph, "raw").gaps) == ["report"]
    assert not lineage(graph, "raw", depth=1).gaps
    assert not lineage(graph, "raw", ["upstream"]).gaps


def test_a_call_may_touch_any_table_of_its_namespace(graph_of):
    graph = graph_of(
        event("load", ["raw"], ["orders"]),
        event("far", [dataset("a", "lake")], [dataset("b", "lake")]),
        script("nightly", "call refresh_all()"),
    )
    assert places(impact(graph, "drop", "orders").unchecked) == ["nightly"]
    assert places(lineage(graph, "raw", ["upstream"]).gaps) == ["nightly"]
    assert not impact(graph, "drop", "a").unchecked


def test_sql_with_no_namespace_is_unchecked_for_the_tables_that_it_names(graph_of):
    graph = graph_of(
        event("load", ["raw"], ["shop.orders"]),
        event("apart", ["x"], ["y"]),
        event("bare", sql={"query": "create table totals as select id from orders"}),
    )
    assert places(impact(graph, "drop", "raw").unchecked) == ["bare"]
    assert not impact(graph, "drop", "x").unchecked


def test_a_source_states_gaps_with_their_places_or_by_reason_alone(graph_of):
    named = {"where": "b.py:7", "reason": "a cursor", "reads": [{"namespace": "db", "name": "x"}]}
    unsampled = {"gaps": [{"where": "", "reason": "sampled", "remedy": "Read it whole."}]}
    graph = graph_of(
        event("make_b", ["a"], ["b"], downriver_gaps={"reasons": ["no agent"], "gaps": [named]}),
        event("make_c", ["b"], ["c"]),
        event("make_y", ["x"], ["y"]),
        dataset_event(dataset("y", downriver_gaps=unsampled)),
    )
    assert [(gap.where, gap.reason) for gap in graph.gaps()] == [
        ("b.py:7", "a cursor"),
        ("make_b", "no agent"),
        ("y", "sampled"),
    ]
    assert places(impact(graph, "drop", "a").unchecked) == ["make_b"]
    assert places(impact(graph, "drop", "x").unchecked) == ["b.py:7"]
    assert not impact(graph, "drop", "b").unchecked

    def upstream_of(name):
        return places(graph.gaps_upstream(graph.find(name, None, "dataset", "job").id))

    assert upstream_of("make_c") == upstream_of("c") == ["make_b"]
    assert upstream_of("make_b") == ["b.py:7", "make_b"]
    assert (upstream_of("make_y"), upstream_of("y")) == ([], ["y"])


def test_a_gap_lapses_as_an_edge_does(graph_of):
    unseen = {"downriver_gaps": {"reasons": ["no agent"]}}
    graph = graph_of(
        script("mended", UNREADABLE, day(0)),
        script("mended", "create table r as select id from t", day(1)),
        nightly("went_on", ["a"], ["b"], range(3), **unseen),
        nightly("went_on", ["a"], ["b"], range(3, 40, 6)),
        nightly("just_once", ["a"], ["c"], [0], **unseen),
        nightly("just_once", ["a"], ["c"], [1]),
    )
    assert places(graph.gaps()) == ["just_once"]


def answers(graph):
    whole = graph.whole(columns=True)
    nodes = [dataset.id for dataset in whole.datasets]
    return (
        whole,
        graph.schemas(nodes),
        [lineage(graph, one.id, depth=2) for one in (*whole.datasets, *whole.jobs)],
        [impact(graph, kind, node) for node in nodes for kind in ("drop", "late")],
    )


WITH_GAPS = st.one_of(
    st.builds(script, JOBS, st.sampled_from(["call p()", "insert into c sel ?? from a"]), TIMES),
    st.builds(event, JOBS, SIDES, SIDES, TIMES, downriver_gaps=st.just({"reasons": ["unseen"]})),
)


@settings(max_examples=25)
@given(st.lists(st.one_of(EVENTS, EVENTS, WITH_GAPS), min_size=5, max_size=12))
def test_memory_agrees_with_the_store(events):
    # The log settles a tie in time by digest, which memory does not have.
    events = [
        {**one, "eventTime": one["eventTime"].replace("+", f".{number:06}+")}
        for number, one in enumerate(events)
    ]
    with tempfile.TemporaryDirectory() as folder, downriver.open(folder) as catalog:
        catalog.ingest(events)
        with catalog._reading() as connection:
            assert answers(memory_graph(events)) == answers(stored_graph(connection))
