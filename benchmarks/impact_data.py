"""Pipelines with executed changes: folders that hold `events.jsonl.gz` and `changes.jsonl.gz`."""

import gzip
import json
import random
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import downriver
from downriver.impact.training.history import describe_history
from downriver.sources.changes import read_history


def pipelines_in(*folders):
    found = sorted(file.parent for folder in folders for file in folder.rglob("changes.jsonl.gz"))
    return {folder.name: folder for folder in found}


def lines_of(path):
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def labelled_changes(folder):
    return [labelled for _, labelled in read_history(str(folder / "changes.jsonl.gz"))]


def hide_lineage(events, seed, schemas_too):
    """A third of the jobs state neither column lineage nor SQL; half of those, maybe no columns."""
    jobs = sorted({event["job"]["name"] for event in events if event.get("outputs")})
    hidden = random.Random(seed).sample(jobs, round(len(jobs) / 3))
    for event in events:
        if event.get("job", {}).get("name") in hidden:
            event["job"].get("facets", {}).pop("sql", None)
            for output in event.get("outputs", ()):
                facets = output.get("facets", {})
                facets.pop("columnLineage", None)
                if schemas_too and event["job"]["name"] in hidden[1::2]:
                    facets.pop("schema", None)
                    facets.get("dataQualityMetrics", {}).pop("columnMetrics", None)


@contextmanager
def catalog_of(folder, hiding_seed=None, *, schemas_too=False):
    events = lines_of(folder / "events.jsonl.gz")
    if hiding_seed is not None:
        hide_lineage(events, hiding_seed, schemas_too)
    with TemporaryDirectory() as scratch, downriver.open(Path(scratch, "store.db")) as catalog:
        catalog.ingest(events)
        yield catalog


def histories_of(folder):
    """As it is, and with some of its column lineage hidden."""
    found = []
    for hiding_seed in (None, 0):
        with (
            catalog_of(folder, hiding_seed, schemas_too=True) as catalog,
            catalog._reading() as connection,
        ):
            found.append(describe_history(connection, labelled_changes(folder))[0])
    return found
