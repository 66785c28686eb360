"""The whole bank, rehearsed by the script that makes training data from it."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.whole_bank import whole_bank
from downriver.model.changes import ChangeKind

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "rehearse_example.py"


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsed")
    line = [sys.executable, SCRIPT, folder, "--changes", "20"]
    done = subprocess.run(line, check=True, capture_output=True, text=True)
    assert "Set aside" not in done.stdout
    return folder


def read(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def test_every_job_of_the_whole_bank_runs(rehearsed):
    pipelines = whole_bank()
    kinds = Counter(job.kind for pipeline in pipelines for job in pipeline.jobs)
    assert min(len(pipelines), kinds["DASHBOARD_REFRESH"], kinds["TRAINING"]) >= 10
    events = read(rehearsed / "events.jsonl.gz")
    assert {event["eventType"] for event in events} == {"START", "COMPLETE"}


def test_outcomes_are_of_the_assets_that_impact_lists(rehearsed, catalog):
    catalog.ingest(rehearsed / "events.jsonl.gz")
    changes = read(rehearsed / "changes.jsonl.gz")
    assert {change["kind"] for change in changes} == set(ChangeKind)
    seen = set()
    for change in changes:
        # A check makes nothing that a rehearsal could compare.
        kinds = {a.name: a.kind for a in catalog.impact(change).assets if a.kind != "check"}
        assert change["outcomes"].keys() == kinds.keys()
        seen |= {(kinds[name], outcome) for name, outcome in change["outcomes"].items()}
    assert len(seen) == 4 * 3
