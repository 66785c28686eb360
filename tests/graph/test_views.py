"""Bounded neighbourhoods, traces and changes."""

import pytest

from downriver.model.errors import InputError
from tests.support.events import (
    column_lineage,
    dataset,
    day,
    event,
    job_event,
    lifecycle,
    nightly,
    parent,
    schema,
    used,
)


def left_out(around):
    names = {found.id: found.name for found in around.lineage.datasets}
    return {names[key]: (s.upstream, s.downstream) for key, s in around.surroundings.items()}


def summary(changes):
    return {
        (change.kind, *(part.name for part in (change.source, change.dataset, change.job) if part))
        for change in changes
    }


def test_a_neighbourhood_is_bounded_and_counts_the_rest(either_catalog):
    either_catalog.ingest(
        event("fill", ["spring"], ["hub"], facets=parent("nightly")),
        event("copy", ["hub"], list("abcde")),
        event("on", ["a", "other"], [dataset("/z.csv", "file")]),
    )
    around = either_catalog.neighbourhood("hub", depth=1, fan=2)
    assert left_out(around) == {"spring": (0, 0), "hub": (0, 3), "a": (0, 1), "b": (0, 0)}
    assert around.surroundings[around.lineage.focus[0]].pipeline == "nightly"

    wider = either_catalog.neighbourhood("hub", fan=2, expand=[("hub", "downstream")])
    assert (left_out(wider)["hub"], left_out(wider)["/z.csv"]) == ((0, 1), (1, 0))
    assert len(either_catalog.neighbourhood("hub", limit=3).lineage.datasets) == 3
    assert left_out(either_catalog.neighbourhood("hub", without=["file"]))["a"] == (0, 0)
    hidden = either_catalog.neighbourhood("hub", without=["file"], expand=[("/z.csv", "upstream")])
    assert "/z.csv" not in left_out(hidden)
    assert set(left_out(either_catalog.neighbourhood("on", depth=0))) == {"a", "other", "/z.csv"}
    overview = either_catalog.overview()
    assert (overview.datasets, overview.hubs[0].dataset.name, overview.hubs[0].readers) == (
        9,
        "hub",
        5,
    )


def test_a_trace_follows_one_column_round_a_cycle_and_stops_at_a_filter(catalog):
    def making(table, whole=(), **fields):
        return dataset(table, columnLineage=column_lineage(whole, **fields))

    catalog.ingest(
        event("1", ["a"], [making("b", x=[used("a.x")], y=[used("a.y")])]),
        event("2", ["b"], [making("a", x=[used("b.x")])]),
        event("3", ["b"], [making("c", [used("b.x", "FILTER", "INDIRECT")], y=[used("b.y")])]),
        event("4", ["c"], [making("d", y=[used("c.y")])]),
    )
    around = catalog.neighbourhood("a", depth=0, trace=("a", "X"))
    assert set(left_out(around)) == {"a", "b", "c"}
    assert sorted(link.target_column or "" for link in around.lineage.columns) == ["", "x", "x"]
    assert not around.trace_is_cut
    assert catalog.neighbourhood("a", depth=0, limit=2, trace=("a", "x")).trace_is_cut


def test_recent_changes(either_catalog):
    assert either_catalog.recent_changes().changes == ()
    before, after = dataset("t", schema=schema("a", "b")), dataset("t", schema=schema("a"))
    either_catalog.ingest(
        nightly("build", ["old"], [before], range(20)),
        nightly("build", ["new"], [after], range(30, 40)),
        nightly("steady", ["t"], ["u"], range(40)),
        event("feed", ["doomed"], ["v"], day(0)),
        event("drop", [], [dataset("doomed", lifecycleStateChange=lifecycle("DROP"))], day(35)),
    )
    changes = either_catalog.recent_changes().changes
    assert summary(changes) == {
        ("new_edge", "new", "t", "build"),
        ("vanished_edge", "old", "t", "build"),
        ("schema", "t"),
        ("new_job", "drop"),
        ("vanished_edge", "doomed", "v", "feed"),
    }
    assert [change.details for change in changes if change.details] == ["Removed b."]


def test_changes_of_logic_are_recent_changes(either_catalog):
    old, new = ({"query": f"INSERT INTO t SELECT {total}(x) FROM s"} for total in ("sum", "max"))
    either_catalog.ingest(
        nightly("build", ["s"], ["t"], range(30), sql=old),
        nightly("build", ["s"], ["t"], [30], sql=new),
    )
    (change,) = either_catalog.recent_changes().changes
    assert (change.kind, change.job.name) == ("logic", "build")
    assert (
        "max(x)" in either_catalog.incident(change.incident_id).incident.anomalies[0].diff.lower()
    )

    either_catalog.ingest(nightly("build", ["s"], ["t"], [50], sql=new))
    assert either_catalog.recent_changes().changes == ()


@pytest.mark.both_engines
def test_a_neighbourhood_at_and_since_a_time(catalog):
    catalog.ingest(job_event("j", ["old"], ["t"], day(0)), job_event("j", ["new"], ["t"], day(9)))
    assert set(left_out(catalog.neighbourhood(at=day(1)))) == {"old", "t"}
    assert summary(catalog.neighbourhood("t", since=day(1)).changes) == {
        ("new_edge", "new", "t", "j"),
        ("vanished_edge", "old", "t", "j"),
    }
    assert [len(catalog.edge("old", "t", at=at).edges) for at in (day(1), None)] == [1, 0]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"without": ["tables"]}, "'tables' is not one of table"),
        ({"expand": [("a", "up")]}, "'up' is not one of upstream"),
        ({"fan": 0}, "at least 1"),
        ({"limit": 1}, "name one to start from"),
        ({"since": "yesterday"}, "not an ISO 8601 time"),
    ],
)
def test_a_bad_question_is_refused(catalog, asked, cause):
    catalog.ingest(event("j", ["a"], ["b"]))
    with pytest.raises(InputError, match=cause):
        catalog.neighbourhood(**asked)
