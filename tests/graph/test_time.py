import pytest

from tests.support.events import (
    dataset,
    dataset_event,
    day,
    event,
    job_event,
    lifecycle,
    nightly,
    run,
    schema,
)
from tests.support.graphs import edges

CHAIN = [event("make_b", ["a"], ["b"], day(0)), event("make_c", ["b"], ["c"], day(0, 60))]


def drop(name, time, **more):
    return event("drop", [], [dataset(name, lifecycleStateChange=lifecycle("DROP"))], time, **more)


def test_a_dropped_dataset_no_longer_connects_the_graph(either_catalog):
    either_catalog.ingest(CHAIN, drop("b", day(5)))
    assert not either_catalog.lineage("a").edges
    assert not either_catalog.impact({"kind": "late", "dataset": "a"}).assets
    assert edges(either_catalog.lineage(), current=False) == {("a", "b"), ("b", "c")}
    assert edges(either_catalog.lineage("a", at=day(4))) == {("a", "b"), ("b", "c")}
    assert [d.name for d in either_catalog.lineage(at=day(6)).datasets] == ["a", "c"]


def test_a_dataset_event_can_drop_it(catalog):
    gone = dataset("b", lifecycleStateChange=lifecycle("DROP"))
    catalog.ingest(CHAIN, dataset_event(gone, day(1)))
    assert catalog.dataset("b").dataset.dropped


def test_a_failed_drop_drops_nothing(catalog):
    catalog.ingest(CHAIN, drop("b", day(5), kind="FAIL"))
    assert edges(catalog.lineage("a")) == {("a", "b"), ("b", "c")}


def test_a_reader_that_fails_does_not_bring_a_dataset_back(catalog):
    catalog.ingest(CHAIN, drop("b", day(5)), run("make_c", ["b"], ["c"], day(6), ending="FAIL"))
    assert not catalog.lineage("c").edges


def test_a_dataset_made_again_keeps_its_readers_but_not_its_old_sources(catalog):
    catalog.ingest(CHAIN, drop("b", day(5)), event("remake_b", ["z"], ["b"], day(6)))
    assert edges(catalog.lineage("b")) == {("z", "b"), ("b", "c")}


def test_a_rename_carries_the_lineage_on(catalog):
    renamed = lifecycle("RENAME", previousIdentifier={"namespace": "db", "name": "c"})
    catalog.ingest(CHAIN, event("swap", [], [dataset("d", lifecycleStateChange=renamed)], day(1)))
    assert edges(catalog.lineage("d")) == {("a", "b"), ("b", "c"), ("c", "d")}


def test_an_edge_lapses_when_its_job_goes_on_without_it(either_catalog):
    either_catalog.ingest(
        nightly("load", ["old"], ["t"], range(10)), nightly("load", ["new"], ["t"], range(10, 40))
    )
    assert edges(either_catalog.lineage("t")) == {("new", "t")}
    assert edges(either_catalog.lineage(), current=False) == {("old", "t")}
    assert edges(either_catalog.lineage("t", at=day(5))) == {("old", "t")}
    assert edges(either_catalog.lineage("t", at=day(12))) == {("old", "t"), ("new", "t")}
    (then,) = either_catalog.lineage(at="2026-01-04T12:00:00Z").edges
    assert then.last_seen == day(3, 10)


def test_a_month_end_input_stays_current_between_month_ends(catalog):
    month_ends = [30, 58]
    catalog.ingest(
        nightly("load", ["daily"], ["t"], set(range(88)) - set(month_ends)),
        nightly("load", ["daily", "monthly"], ["t"], month_ends),
    )
    for time in (day(57), day(87)):
        assert ("monthly", "t") in edges(catalog.lineage("t", at=time))


def test_a_job_that_has_stopped_or_only_fails_keeps_its_edges(catalog):
    catalog.ingest(
        nightly("load", ["a"], ["t"], range(3)),
        nightly("load", [], ["t"], range(3, 60), ending="FAIL"),
    )
    assert edges(catalog.lineage("t")) == {("a", "t")}


def test_a_declaration_replaces_the_one_before(catalog):
    catalog.ingest(job_event("load", ["a"], ["t"], day(0)), job_event("load", ["b"], ["t"], day(1)))
    catalog.ingest(job_event("load", time=day(2), documentation={"description": "Only words."}))
    assert edges(catalog.lineage("t")) == {("b", "t")}
    assert edges(catalog.lineage("t", at=day(0, 1))) == {("a", "t")}


def test_nothing_exists_before_it_was_seen(catalog):
    catalog.ingest(CHAIN)
    assert not catalog.lineage(at="2025-12-31").datasets


def test_schema_history_follows_event_time_and_believes_writers(either_catalog):
    def wrote(number, *columns):
        return event("load", [], [dataset("t", schema=schema(*columns))], day(number))

    either_catalog.ingest(wrote(3, "id"), wrote(0, "id"), wrote(2, "id", "name"), wrote(1, "id"))
    either_catalog.ingest(event("read", [dataset("t", schema=schema("pruned"))], [], day(9)))
    details = either_catalog.dataset("t")
    assert [(v.since, [c.name for c in v.columns]) for v in details.schema_history] == [
        (day(0), ["id"]),
        (day(2), ["id", "name"]),
        (day(3), ["id"]),
    ]
    assert [column.name for column in details.columns] == ["id"]


def test_a_description_does_not_bring_a_dropped_dataset_back(catalog):
    owned = dataset("b", ownership={"owners": [{"name": "team"}]})
    catalog.ingest(CHAIN, drop("b", day(5)), dataset_event(owned, day(6)))
    catalog.ingest(job_event("make_b", ["a"], ["b"], day(7)))
    assert catalog.dataset("b").dataset.dropped
    catalog.ingest(dataset_event(dataset("b", schema=schema("id")), day(8)))
    assert not catalog.dataset("b").dataset.dropped


def test_a_run_that_failed_did_not_change_the_schema(catalog):
    catalog.ingest(
        event("load", [], [dataset("t", schema=schema("old"))], day(0)),
        event("load", [], [dataset("t", schema=schema("new"))], day(1), kind="FAIL"),
    )
    assert [column.name for column in catalog.dataset("t").columns] == ["old"]


def test_a_stream_keeps_every_partition_as_an_alias_but_not_every_heartbeat(catalog):
    def heartbeat(number):
        written = dataset(f"out/batch={number}", "s3://lake")
        return event("stream", ["a"], [written], day(0, number), kind="RUNNING", run_id="r")

    for start in (200, 0, 100):
        catalog.ingest(map(heartbeat, range(start, start + 100)))
    graph = catalog.lineage()
    assert (edges(graph), len(catalog.dataset("out").dataset.aliases)) == ({("a", "out")}, 300)
    assert (graph.edges[0].first_seen, graph.edges[0].last_seen) == (day(0), day(0, 299))
    catalog.rebuild()
    assert catalog.lineage() == graph


def selecting(source, nights, **more):
    sql = {"query": f"insert into t select x from {source}"}
    return nightly("load", [source], ["t"], nights, sql=sql, **more)


@pytest.mark.parametrize(
    ("later", "sources"),
    [
        (selecting("new", [5]), {"new"}),
        (selecting("new", [5, 7]) + selecting("old", [6]), {"old", "new"}),
        (selecting("new", [5], ending="FAIL"), {"old", "new"}),
        (selecting("new", [5], facets={"downriver_statement": {}}), {"old", "new"}),
        (nightly("load", ["new"], ["t"], [5]), {"old", "new"}),
        (nightly("load", ["new"], ["u"], [5], sql={"query": "insert into u from new"}), {"old"}),
        ([job_event("load", ["new"], ["t"], day(5), sql={"query": "select x from new"})], {"new"}),
    ],
    ids=["replaced", "alternates", "failed", "logged", "no SQL", "other target", "declared"],
)
def test_an_input_that_new_sql_replaces_ends_at_once(either_catalog, later, sources):
    either_catalog.ingest(later[::-1])
    either_catalog.ingest(selecting("old", range(5)), later)
    assert edges(either_catalog.lineage("t")) == {(source, "t") for source in sources}
    assert edges(either_catalog.lineage("t", at=day(4, 60))) == {("old", "t")}
