from dataclasses import replace

import numpy as np
import pytest

from downriver.impact.features import (
    NODE_FEATURES,
    TrackRecord,
    structure_features,
    with_running_record,
)
from downriver.impact.tables import Family, family_of
from downriver.impact.training import history as describing_history
from downriver.model.changes import Change, ChangeKind, LabelledChange, Origin, Outcome
from tests.support.events import dataset, day, run, schema


def night(number, rows, *columns, source="a", **more):
    facets = {"schema": schema(*columns), "dataQualityMetrics": {"rowCount": rows}}
    return run("copy", [source], [dataset("b", **facets)], day(number), **more)


def described(catalog, *times):
    change, outcomes = Change(ChangeKind.LOSE_ROWS, "a"), {"b": Outcome.CHANGES}
    labelled = [LabelledChange(change, outcomes, time, Origin.MINED) for time in times]
    with catalog._reading() as connection:
        return describing_history.describe_history(connection, labelled)


def test_a_change_is_described_by_what_was_known_before_it(either_catalog):
    catalog = either_catalog
    catalog.ingest(night(0, 10, "x"), night(1, 10, "x", ending="FAIL"), night(2, 20, "x", "y"))
    before = described(catalog, day(2.5))[0].samples.nodes
    features = dict(zip(NODE_FEATURES, np.expm1(before[1].astype(float)), strict=True))
    expected = {"rows": 20, "columns": 2, "updates_a_day": 1, "seconds": 10, "schema_changes": 1}
    expected["failure_rate"] = 1 / 3
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=0.01)

    catalog.ingest(night(3, 999, "z", seconds=500), night(4, 0, "z", source="c", ending="FAIL"))
    assert np.array_equal(described(catalog, day(2.5))[0].samples.nodes, before)
    assert not np.array_equal(described(catalog, None)[0].samples.nodes, before)


def test_a_change_from_before_the_lineage_is_left_out(catalog):
    catalog.ingest(night(5, 10, "x"))
    history, notes = described(catalog, day(1))
    assert history is None
    assert "no outcome is of anything then made from a" in notes[0]


def test_in_a_long_history_neighbours_share_an_earlier_view(catalog, monkeypatch):
    monkeypatch.setattr(describing_history, "MAX_EXACT_TIMES", 2)
    monkeypatch.setattr(describing_history, "SNAPSHOTS", 2)
    catalog.ingest(*(night(number, 1 + number, "x") for number in range(4)))
    nodes = described(catalog, *(day(number + 0.5) for number in range(4)))[0].samples.nodes
    assert np.expm1(nodes[1::2, NODE_FEATURES.index("rows")]).round().tolist() == [1, 1, 3, 3]


def test_a_track_record_holds_neither_a_changes_own_outcomes_nor_later_ones(history):
    samples, numbers = history.samples, np.arange(len(history.changes))
    everything, twentieth = numbers >= 0, numbers == 20
    running = with_running_record(samples, everything, twentieth).nodes
    assert not np.array_equal(running, with_running_record(samples, ~everything, twentieth).nodes)

    flipped = np.where(
        (samples.change >= 20) & samples.learnable, 1 - samples.labels, samples.labels
    )
    later = with_running_record(replace(samples, labels=flipped), everything, twentieth)
    assert np.array_equal(later.nodes, running)
    kept = TrackRecord.of(samples, numbers < 20).added_to(samples.where(samples.change == 20))
    assert kept.nodes == pytest.approx(running, abs=0.01)


def test_paths_are_counted_through_a_diamond_and_round_a_cycle():
    edges = [(0, 1, 1.0), (0, 2, 1.0), (1, 3, 0.5), (2, 3, 0.5), (3, 4, 0.5), (4, 3, 0.0)]
    distance, paths, centrality, _, any_path = np.array(structure_features(5, edges)).T
    assert np.expm1([distance, paths]).round().tolist() == [[0, 1, 1, 2, 3], [1, 1, 1, 2, 2]]
    assert centrality.tolist() == [1, 0.5, 0.5, 1, 1]
    assert any_path[3] == 0.75


@pytest.mark.parametrize(
    ("spelled", "family"),
    [
        ("enum('list','map')", Family.TEXT),
        ("LONGTEXT", Family.TEXT),
        ("longblob", Family.OTHER),
        ("long", Family.INTEGER),
        ("NUMBER(9,2)", Family.FRACTIONAL),
        ("datetime", Family.TIME),
    ],
)
def test_a_type_is_not_taken_for_one_that_its_name_happens_to_hold(spelled, family):
    assert family_of(spelled) is family
