"""The CPU time of `ingest`, against only decoding the same events and committing them to SQLite.

    python benchmarks/ingest.py [--jobs N] [--nights N] [--rounds N]

`ingest` takes a file through scrubbing, the log, the graph, profiles and detection. The floor
decodes each line with `json` and inserts it into a table with no index, in groups of the same size
and as durably. Each is timed in a fresh process, after its imports, and with the collector set as
the command sets it.
"""

import argparse
import gc
import json
import sqlite3
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import producers

import downriver
from downriver.cli import GC_THRESHOLD
from downriver.sources.intake import MAX_GROUP

WORKLOADS = {"real-sized": producers.real_sized, "small": producers.small}


def floor(events, store):
    with closing(sqlite3.connect(store)) as database, events.open("rb") as lines:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE events (seq INTEGER PRIMARY KEY, time TEXT, body BLOB)")
        began = time.process_time()
        while rows := [(json.loads(line)["eventTime"], line) for line in islice(lines, MAX_GROUP)]:
            with database:
                database.executemany("INSERT INTO events (time, body) VALUES (?, ?)", rows)
        return time.process_time() - began


def ingest(events, store):
    with downriver.open(store) as catalog:
        began = time.process_time()
        report = catalog.ingest(events)
        took = time.process_time() - began
        assert not report.rejected and not report.duplicates, report
        assert catalog.profile("build_table_0").runs
        return took


def afresh(work, events):
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), gc.set_threshold, [GC_THRESHOLD]) as process,
    ):
        return process.submit(work, events, Path(folder, "store.db")).result()


def compare(name, events, rounds):
    sizes = [len(line) for line in events.read_bytes().splitlines()]
    pairs = [(afresh(floor, events), afresh(ingest, events)) for _ in range(rounds)]
    ratios = [ours / least for least, ours in pairs]
    least, ours = (statistics.median(side) / len(sizes) * 1e6 for side in zip(*pairs, strict=True))
    print(
        f"{len(sizes):,} {name} events of {statistics.mean(sizes):,.0f} bytes: "
        f"{ours:.0f} µs each against {least:.0f}, "
        f"ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=90)
    parser.add_argument("--nights", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for name, workload in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            events = Path(folder, "events.jsonl")
            with events.open("w") as file:
                for event in workload(given.jobs, given.nights):
                    print(json.dumps(event, separators=(",", ":")), file=file)
            compare(name, events, given.rounds)


if __name__ == "__main__":
    main()
