from contextlib import closing

import pytest

from downriver.api.changes import keep_predictions
from downriver.model.errors import DownriverError
from downriver.store import engines
from tests.support.events import as_lines, dataset, event, parent
from tests.support.graphs import edges, stored_bytes


def test_a_wrong_ingest_can_be_taken_back_and_made_again(either_catalog, tmp_path):
    for name in ("right", "wrong"):
        (tmp_path / f"{name}.jsonl").write_text(as_lines([event(name, [name], ["t"])]))
    either_catalog.ingest("right.jsonl", "wrong.jsonl")

    assert either_catalog.forget(ingest="wrong.jsonl", dry_run=True).removed == 1
    assert either_catalog.status().events == 2
    assert either_catalog.forget(ingest="wrong.jsonl").removed == 1
    assert edges(either_catalog.lineage()) == {("right", "t")}
    assert not either_catalog.search("wrong")
    assert either_catalog.ingest("wrong.jsonl").accepted == 1


def test_a_forgotten_pipeline_leaves_its_tasks(either_catalog):
    either_catalog.ingest(event("dag"), event("task", ["a"], ["b"], facets=parent("dag")))
    assert either_catalog.forget(job="dag").to_dict() == {"removed": 1, "rewritten": 1}
    assert [(job.name, job.parent) for job in either_catalog.lineage().jobs] == [("task", None)]
    assert [ingest.events for ingest in either_catalog.status().ingests] == [1]


def test_a_forgotten_secret_leaves_no_trace_in_the_files(catalog, tmp_path):
    leaked = dataset("b", documentation={"description": "open it with sesame-1234"})
    catalog.ingest(
        event("load", ["a"], [leaked], sql={"query": "select 1 where k = 'sesame-1234'"})
    )
    assert b"sesame-1234" in stored_bytes(catalog, tmp_path)

    assert catalog.forget(secret="sesame-1234").rewritten == 1
    assert b"sesame-1234" not in stored_bytes(catalog, tmp_path)
    assert catalog.dataset("b").description == "open it with ***"
    assert edges(catalog.lineage()) == {("a", "b")}


def test_a_secret_goes_from_labelled_changes_and_predictions(either_catalog, tmp_path):
    either_catalog.ingest(event("load", ["a"], ["b", "opensesame"]))
    change = {"kind": "logic", "dataset": "b", "sql": "select x from a where k = 'opensesame'"}
    outcomes = {"b": "fails", "opensesame": "changes"}
    (tmp_path / "past.jsonl").write_text(as_lines([change | {"outcomes": outcomes}]))
    either_catalog.train("past.jsonl", gnn=False)
    keep_predictions(either_catalog, [either_catalog.impact({"kind": "late", "dataset": "a"})])
    assert either_catalog.predictions().predictions

    either_catalog.forget(secret="opensesame")

    assert b"opensesame" not in stored_bytes(either_catalog, tmp_path)
    assert either_catalog.train(gnn=False).changes == {"imported": 1}
    assert either_catalog.train("past.jsonl", reset=True, gnn=False).imported == 1


@pytest.mark.parametrize(
    "what",
    [{}, {"job": "load", "ingest": 1}, {"ingest": 9}, {"secret": "a"}, {"secret": "2026"}],
)
def test_a_refused_request_changes_nothing(catalog, what):
    sent = event("load", ["a"], ["b"])
    catalog.ingest(sent)
    with pytest.raises(DownriverError):
        catalog.forget(**what)
    assert list(catalog.export()) == [sent]


def test_a_secret_that_is_also_a_fields_name_leaves_the_structure(catalog):
    catalog.ingest(event("load", ["a"], ["b"], documentation={"description": "try inputs"}))
    catalog.forget(secret="inputs")
    assert (edges(catalog.lineage()), catalog.job("load").description) == ({("a", "b")}, "try ***")


@pytest.mark.sqlite
def test_it_says_so_when_a_reader_keeps_the_traces_alive(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "READERS_WAIT_SECONDS", 0)
    catalog.ingest(event("sesame-1234"), event("other"))
    with closing(catalog.export()) as reader:
        next(reader)
        with pytest.raises(DownriverError, match="another process is reading"):
            catalog.forget(secret="sesame-1234")
    catalog.rebuild()
    assert b"sesame-1234" not in stored_bytes(catalog, tmp_path)
