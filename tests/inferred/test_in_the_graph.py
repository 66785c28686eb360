"""Inferred flows beside known lineage."""

import random

import pytest

import downriver
from downriver.model.errors import InputError
from tests.inferred.found import finding, flow
from tests.support.events import column_lineage, dataset, day, run, schema, symlink, used
from tests.support.graphs import column_edges, edges


def test_a_flow_is_an_edge_on_the_nodes_that_jobs_use(catalog):
    catalog.ingest(run("load", ["raw"], ["a"]), finding(flow("a", "b")))
    graph = catalog.lineage("raw", columns=True)
    assert edges(graph) == {("raw", "a"), ("a", "b")}
    observed, inferred = sorted(graph.edges, key=lambda edge: edge.job is None)
    assert "confidence" not in observed.to_dict()
    assert (inferred.evidence, inferred.confidence, inferred.match) == ("inferred", 0.9, 0.98)
    assert inferred.directed
    assert not inferred.columns_known
    (link,) = graph.columns
    assert (link.evidence, link.expression, link.match) == ("inferred", "x", 0.98)
    assert [f.unexplained for f in catalog.inferred().flows] == [True]


def test_a_job_known_by_its_tables_gains_columns(catalog):
    catalog.ingest(run("copy", ["a"], ["b"]), finding(flow("a", "b")))
    graph = catalog.lineage("a", columns=True)
    (edge,), (link,) = graph.edges, graph.columns
    assert (edge.evidence, edge.confidence, edge.columns_known) == ("observed", None, False)
    assert (link.evidence, link.job_id, link.confidence) == ("inferred", edge.job_id, 0.9)
    assert [(f.unexplained, f.explained_by) for f in catalog.inferred().flows] == [
        (False, ("copy",))
    ]


@pytest.mark.parametrize("known", [[], run("copy", ["a"], ["b"])], ids=["no job", "a job"])
@pytest.mark.parametrize("column", ["x", "z"], ids=["seen in the data", "unseen"])
def test_impact_hides_no_use_that_inference_cannot_see(catalog, known, column):
    report = dataset("report", columnLineage=column_lineage(n=[used("b.z")]))
    catalog.ingest(known, run("report", ["b"], [report]), finding(flow("a", "b")))
    assets = catalog.impact({"kind": "drop", "dataset": "a", "column": column}).assets
    assert {asset.name for asset in assets if asset.reachable} >= {"b", "report"}


def test_stated_columns_and_schemas_are_not_added_to(catalog):
    made = dataset("b", columnLineage=column_lineage(y=[used("a.z")]), schema=schema("y int"))
    catalog.ingest(run("copy", ["a"], [made]), finding(flow("a", "b"), on=1))
    assert column_edges(catalog.lineage("a", columns=True)) == {"a.z -> b.y identity"}
    assert [column.type for column in catalog.dataset("b").columns] == ["int"]
    assert [column.name for column in catalog.dataset("a").columns] == ["x", "y", "z"]
    assert catalog.dataset("a").usage == ()


def test_a_path_through_other_tables_explains_a_flow(catalog):
    catalog.ingest(run("one", ["a"], ["m"]), run("two", ["m"], ["b"]), finding(flow("a", "b")))
    assert edges(catalog.lineage()) == {("a", "m"), ("m", "b")}
    assert catalog.inferred().flows[0].explained_by == ("one", "two")


def test_two_copies_of_one_known_source_are_no_chain(catalog):
    known = run("one", ["p"], ["a"]) + run("two", ["p"], ["b"])
    catalog.ingest(known, finding(flow("a", "b", directed=False)))
    assert edges(catalog.lineage()) == {("p", "a"), ("p", "b")}
    assert catalog.inferred().flows[0].explained_by == ("one", "two")


@pytest.mark.parametrize("directed", [False, True])
def test_an_observed_edge_settles_the_direction(catalog, directed):
    catalog.ingest(run("copy", ["b"], ["a"]), finding(flow("a", "b", directed=directed)))
    for graph in (catalog.lineage(columns=True), catalog.lineage("a", columns=True)):
        assert edges(graph) == {("b", "a")}
        assert column_edges(graph) == {"b.y -> a.x identity"}
    with pytest.raises(InputError, match="the other way"):
        catalog.confirm_flow("a", "b")


def test_a_table_that_a_job_makes_is_the_original(catalog):
    catalog.ingest(run("build", ["raw"], ["b"]), finding(flow("a", "b", directed=False)))
    assert edges(catalog.lineage("raw", downstream=True)) == {("raw", "b"), ("b", "a")}
    assert edges(catalog.lineage("a", upstream=True)) == {("raw", "b"), ("b", "a")}


def test_impact_follows_an_edge_of_unknown_direction_either_way(catalog):
    twins = finding(flow("a", "b", directed=False), flow("b", "c", directed=False, z="y"))
    catalog.ingest(run("report", ["a"], ["report"]), twins)

    def reached(dataset, column):
        assets = catalog.impact({"kind": "drop", "dataset": dataset, "column": column}).assets
        return {asset.name: asset.why for asset in assets if asset.reachable}

    assert reached("c", "z").keys() == {"a", "b", "report"}
    assert reached("c", "z")["b"].endswith("unless it is the original")
    assert reached("a", "x").keys() == {"b", "c", "report"}
    catalog.confirm_flow("a", "b")
    assert reached("c", "z").keys() == {"b"}


def test_the_least_sure_edge_of_a_cycle_is_left_out(catalog):
    found = finding(flow("a", "b"), flow("c", "a", confidence=0.6))
    catalog.ingest(run("copy", ["b"], ["c"]), found)
    assert edges(catalog.lineage()) == edges(catalog.lineage("a")) == {("a", "b"), ("b", "c")}


def test_a_withdrawn_edge_stays_in_history(catalog):
    catalog.ingest(finding(flow("a", "b")), finding(on=2, gone=["ab"]))
    assert edges(catalog.lineage(), current=False) == {("a", "b")}
    assert edges(catalog.lineage("a")) == set()
    assert edges(catalog.lineage("a", at=day(1))) == {("a", "b")}
    catalog.ingest(finding(flow("a", "b"), on=3))
    assert edges(catalog.lineage("a")) == {("a", "b")}


def test_any_order_and_a_rebuild_give_the_same_graph(tmp_path):
    events = [
        *run("copy", ["b"], [dataset("c", symlinks=symlink("shop.c"))]),
        *finding(flow("a", "b"), flow("c", "b", directed=False), flow("c", "d")),
        *finding(flow("a", "b", z="x"), flow("d", "a", confidence=0.5), on=1, gone=["cd"]),
        *finding(flow("c", "d"), on=2),
    ]
    results = []
    for seed in range(3):
        with downriver.open(tmp_path / f"{seed}.db") as catalog:
            for event in random.Random(seed).sample(events, len(events)):
                catalog.ingest(event)
            if not seed:
                catalog.rebuild()
            results.append((catalog.lineage(columns=True), catalog.inferred()))
    assert results[0] == results[1] == results[2]
    assert edges(results[0][0]) == {("a", "b"), ("b", "shop.c"), ("shop.c", "d")}
