"""A job with many inputs and many outputs costs their sum, and answers as a narrow one does."""

import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import downriver
from downriver.lineage import graph as lineage_graph
from downriver.lineage import stated_edges
from downriver.model.errors import TooManyEdgesError
from tests.graph.test_any_order import EVENTS
from tests.support.capped import run_capped
from tests.support.events import column_lineage, dataset, day, event, run, schema, symlink, used

WIDTH = 3_000


def names(prefix, count=WIDTH):
    return [f"{prefix}{number}" for number in range(count)]


def answers(events, pairs_per_dataset):
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as folder,
        downriver.open(folder) as catalog,
    ):
        patch.setattr(stated_edges, "MAX_PAIRS_PER_DATASET", pairs_per_dataset)
        for sent in (events[:3], events[3:]):
            catalog.ingest(sent)
        graph = catalog.lineage(columns=True)
        assert not catalog.status().skipped_events
        return (
            graph,
            catalog.lineage(at=day(20, 1)),
            catalog.recent_changes(),
            [catalog.lineage(named.id) for named in (*graph.datasets, *graph.jobs)],
            [
                {
                    (a.id, a.outcome)
                    for a in catalog.impact({"kind": "late", "dataset": d.id}).assets
                }
                for d in graph.datasets
            ],
        )


@settings(max_examples=6)
@given(st.lists(EVENTS, min_size=6, max_size=14))
def test_bundles_give_the_answers_that_single_edges_do(events):
    assert answers(events, pairs_per_dataset=0) == answers(events, pairs_per_dataset=100)


def ask_everything(location):
    """Runs under the cap."""
    ins, outs = names("in"), names("out")
    with downriver.open(location) as catalog:
        report = catalog.ingest(
            run("feed", ["root"], ins),
            run("wide", ins, outs, day(0, 20), ending="FAIL"),
            run("report", ["out77"], ["last"], day(0, 40), ending="FAIL"),
        )
        assert (report.accepted, report.notices) == (6, ())
        status = catalog.status()
        assert status.datasets == 2 * WIDTH + 2
        assert [wide.where for wide in status.wide_events] == ["events 3 and 4"]
        assert len(catalog.lineage("in5", downstream=True).edges) == WIDTH + 1
        assert len(catalog.lineage("out5", depth=1).edges) == WIDTH
        for name in (None, "wide", "root"):
            with pytest.raises(TooManyEdgesError, match="job wide joins each of 3,000 inputs"):
                catalog.lineage(name)
        late = catalog.impact({"kind": "late", "dataset": "root"}).assets
        assert {asset.name for asset in late if asset.reachable} == {*ins, *outs, "last"}
        (incident,) = catalog.incidents()
        assert incident.root_cause.job.name == "wide"
        assert {anomaly.job.name for anomaly in incident.anomalies} == {"wide", "report"}
        assert {asset.name for asset in incident.at_risk} == {*outs, "last"}
        assert len(catalog.incident(incident.id).lineage.datasets) == 2 * WIDTH + 1
        assert catalog.neighbourhood("in5").surroundings
        assert catalog.overview().hubs[1].readers == WIDTH
        assert {change.job.name for change in catalog.recent_changes().changes} >= {"wide"}
        assert catalog.forget(event=3).removed == catalog.forget(event=4).removed == 1
        assert len(catalog.lineage().edges) == WIDTH + 1


def test_nine_million_edges_under_a_cap(location, request):
    code = f"from {__name__} import ask_everything; ask_everything(sys.argv[1])"
    run_capped(code, location, cwd=request.config.rootpath)


def load_other_wide_events(location):
    """Runs under the cap."""
    ins, outs, columns = names("in"), names("out"), names("c", 10_000)
    piecemeal = [
        event("piecemeal", [source], [target], day(0, n), kind="RUNNING", run_id="one")
        for n, (source, target) in enumerate(zip(ins, outs, strict=True))
    ]
    aliased = [dataset(name, symlinks=symlink("table")) for name in names("path")]
    copied = {
        name: {"inputFields": [{**used(f"big.{name}"), "transformations": []}]} for name in columns
    }
    big = dataset("big", schema=schema(*columns))
    copy = dataset("copy", schema=schema(*columns), columnLineage={"fields": copied})
    stars = ";".join(f"create table {name} as select * from big" for name in names("t", 300))
    with downriver.open(location) as catalog:
        report = catalog.ingest(
            piecemeal,
            event("aliases", aliased, outs),
            event("columns", [big], [copy], sql={"query": "insert into copy select c0 from big"}),
            event("stars", [big], names("t", 300), sql={"query": stars}),
            event("x" * 20_000),
            event("crowd", names("in", 100_001)),
        )
        assert [problem.reason for problem in report.rejected] == [
            "a name and its namespace have at most 10,000 characters",
            "an event names at most 100,000 datasets, not 100,001",
        ]
        status = catalog.status()
        assert not status.skipped_events
        assert any("its stars stand for" in problem.reason for problem in status.unresolved)
        assert len(catalog.lineage("out5", depth=1).edges) == WIDTH + 1
        assert len(catalog.lineage("copy", columns=True).columns) == len(columns)


def test_other_ways_to_be_wide_under_a_cap(store_at, request):
    code = f"from {__name__} import load_other_wide_events as load; load(sys.argv[1])"
    run_capped(code, store_at, cwd=request.config.rootpath)


def test_a_change_crosses_a_bundle_from_whichever_input_it_reaches(either_catalog):
    ins, outs = names("in", 40), names("out", 40)
    made = [
        dataset(
            name, columnLineage=column_lineage(v=[used("root.x" if name == "in7" else "root.y")])
        )
        for name in ins
    ]
    either_catalog.ingest(event("feed", ["root"], made), event("wide", ins, outs))
    assets = either_catalog.impact({"kind": "drop", "dataset": "root", "column": "x"}).assets
    assert {asset.name for asset in assets if asset.outcome == "fails"} == {"in7", *outs}


def test_a_job_whose_edges_are_past_the_limit_can_be_shown(catalog, command):
    catalog.ingest(event("wide", names("in", 600), names("out", 600)))
    assert "250,000 edges, which is the limit" in command.run("lineage", "wide", status=2).stderr
    assert command.json("show", "wide")["job"]["name"] == "wide"


def test_an_incident_is_listed_where_its_impact_is_past_the_limit(catalog, monkeypatch):
    monkeypatch.setattr(lineage_graph, "MAX_EDGES", 10)
    catalog.ingest(
        run("feed", [], ["in0"], ending="FAIL"), event("w", names("in", 40), names("out", 40))
    )
    with pytest.raises(TooManyEdgesError):
        catalog.impact({"kind": "late", "dataset": "in0"})
    assert len(catalog.incidents()[0].at_risk) == 41
