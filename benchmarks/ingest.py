"""The time of `ingest`, against only decoding the same events and committing them.

    python benchmarks/ingest.py [--jobs N] [--nights N] [--rounds N] [--postgres URL]

`ingest` takes a file through scrubbing, the log, the graph, profiles and detection. The floor
decodes each line with `json` and inserts it into a table with no index, in groups of the same size
and as durably, in one process. Each is timed in a fresh process, after its imports, and with the
collector set as the command sets it.

Two ratios are given. Wall time gains from a second core. CPU time counts the process and its
children, with their start-up, but not a PostgreSQL server.
"""

import argparse
import gc
import json
import os
import sqlite3
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import producers
from sending import add_postgres_option, new_store

import downriver
from downriver.cli import GC_THRESHOLD
from downriver.sources.intake import MAX_GROUP

WORKLOADS = {"real-sized": producers.real_sized, "small": producers.small}
MEASURES = ("wall", "CPU")


@contextmanager
def timed():
    """Fill a list with the block's wall and CPU seconds."""
    took, wall, cpu = [], time.perf_counter(), sum(os.times()[:4])
    yield took
    took += time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def floor(events, store):
    if isinstance(store, Path):
        database, insert = sqlite3.connect(store), "INSERT INTO events (time, body) VALUES (?, ?)"
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE events (seq INTEGER PRIMARY KEY, time TEXT, body BLOB)")
    else:
        import psycopg

        database, insert = psycopg.connect(store), "INSERT INTO events (time, body) VALUES (%s, %s)"
        database.execute("SET synchronous_commit = on")
        database.execute("CREATE TABLE events (seq BIGSERIAL PRIMARY KEY, time TEXT, body BYTEA)")
    database.commit()
    with closing(database), events.open("rb") as lines, timed() as took:
        while rows := [(json.loads(line)["eventTime"], line) for line in islice(lines, MAX_GROUP)]:
            database.cursor().executemany(insert, rows)
            database.commit()
    return took


def ingest(events, store):
    with downriver.open(store) as catalog:
        with timed() as took:
            report = catalog.ingest(events)
        assert not (report.rejected or report.duplicates or report.notices), report
        assert catalog.profile("build_table_0").runs
        return took


def afresh(work, events, postgres):
    with (
        new_store(postgres) as store,
        ProcessPoolExecutor(1, get_context("spawn"), gc.set_threshold, [GC_THRESHOLD]) as process,
    ):
        return process.submit(work, events, store).result()


def compare(name, events, given):
    sizes = [len(line) for line in events.read_bytes().splitlines()]
    rounds = [
        [afresh(work, events, given.postgres) for work in (floor, ingest)]
        for _ in range(given.rounds)
    ]
    print(f"{len(sizes):,} {name} events of {statistics.mean(sizes):,.0f} bytes")
    for index, measure in enumerate(MEASURES):
        pairs = [(least[index], ours[index]) for least, ours in rounds]
        ratios = [ours / least for least, ours in pairs]
        least, ours = (statistics.median(s) / len(sizes) * 1e6 for s in zip(*pairs, strict=True))
        print(
            f"  {measure}: {ours:.0f} µs each against {least:.0f}, "
            f"ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=90)
    parser.add_argument("--nights", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workload", choices=WORKLOADS, help="by default, each")
    add_postgres_option(parser)
    given = parser.parse_args()
    for name in [given.workload] if given.workload else WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            events = Path(folder, "events.jsonl")
            with events.open("w") as file:
                for event in WORKLOADS[name](given.jobs, given.nights):
                    print(json.dumps(event, separators=(",", ":")), file=file)
            compare(name, events, given)


if __name__ == "__main__":
    main()
