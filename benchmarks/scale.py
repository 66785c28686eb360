"""Reading a large store over HTTP while events arrive.

    python benchmarks/scale.py FOLDER [--sizes 0.1 1] [--requests N] [--rate N] [--build-only]
    python benchmarks/scale.py FOLDER --sizes 1 --store postgresql://…

Size 1 is 100,000 datasets, a million column edges and a million runs of 26,250 jobs. Every run
names datasets. Each store is made by `ingest` and kept in the folder, or in the empty database
that `--store` names. A build that was stopped goes on where it was.

One client reads, request after request, while another sends `--rate` new runs a second. Each
read sees all that was acknowledged before it, so its time includes projecting what has just come.
The server's CPU time during a read counts intake too, and shows through a busy machine's noise.
"""

import argparse
import gc
import json
import random
import re
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx
import measuring
import psutil
from warehouse import NIGHTS, Warehouse

import downriver
from downriver.cli import GC_THRESHOLD
from downriver.model.names import Name, id_of, job_id

JOBS_AT_FULL_SIZE = 25_000
JOBS_AT_ONCE = 2_500
WARM_UP = 5


def build(warehouse, store, notes):
    """Ingest the warehouse's history. Gives the seconds that it took, and the events stored."""
    done = json.loads(notes.read_text()) if notes.exists() else {"jobs": 0, "seconds": 0}
    with downriver.open(store) as catalog:
        for first in range(done["jobs"], warehouse.jobs, JOBS_AT_ONCE):
            began, last = time.perf_counter(), min(first + JOBS_AT_ONCE, warehouse.jobs)
            report = catalog.ingest(warehouse.history(range(first, last)))
            assert not report.rejected, report.rejected[0]
            done = {"jobs": last, "seconds": done["seconds"] + time.perf_counter() - began}
            notes.write_text(json.dumps(done))
        catalog.incidents()
        return done["seconds"], catalog.status().events


@contextmanager
def serving(store):
    command = measuring.downriver(store, "serve", "--port", "0")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for line in server.stderr for word in line.split() if "://" in word)
            yield f"{address}/api/v1", psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def arriving(address, events, rate):
    """Gives a list of the times at which events were acknowledged."""
    stop, acknowledged = threading.Event(), []

    def send():
        began = time.perf_counter()
        with httpx.Client(timeout=60) as client:
            while not stop.wait(began + len(acknowledged) / rate - time.perf_counter()):
                client.post(f"{address}/lineage", json=next(events)).raise_for_status()
                acknowledged.append(time.perf_counter())

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        sender.join()


def new_runs(warehouse, logged):
    """Yield runs that go on from those of earlier measurements."""
    for number in count(max(logged - warehouse.runs, 0)):
        night, job = divmod(number, warehouse.jobs)
        yield from warehouse.builds(job, [NIGHTS + night])


def questions(warehouse, chance):
    def any_job():
        return chance.randrange(warehouse.jobs)

    def any_job_id():
        return job_id(Name(**warehouse.job_name(any_job())))

    def words():
        name = warehouse.output(any_job())
        column = chance.choice(warehouse.columns(name))
        return chance.choice([name, name.split("_")[-1], name.split(".")[-1][:5], column, "absent"])

    return {
        "nothing (the floor)": lambda: "../../healthz",
        "lineage, 3 hops": lambda: f"lineage?name={warehouse.output(any_job())}&depth=3",
        "the same with columns": lambda: (
            f"lineage?name={warehouse.output(any_job())}&depth=3&columns=true"
        ),
        "search": lambda: f"search?q={words()}",
        "100 jobs": lambda: f"jobs?after={any_job_id()}",
        "100 datasets": lambda: "datasets",
        "a job's last 60 runs": lambda: f"jobs/{job_id(Name(**warehouse.loader_name(any_job())))}",
        "20 incidents": lambda: "incidents?limit=20",
    }


def cpu_seconds(process):
    """Sum the time of a process and its children. The operating system counts in hundredths."""
    return sum(sum(one.cpu_times()[:2]) for one in [process, *process.children()])


def spread(values):
    return statistics.median(values), statistics.quantiles(values, n=20, method="inclusive")[-1]


def measure(warehouse, store, logged, requests, rate, only):
    """Take each question's p50, p95 and the server's CPU time, and print the server's memory."""
    figures, memory = {}, 0
    with (
        serving(store) as (address, server),
        httpx.Client(base_url=address, timeout=600) as client,
        arriving(address, new_runs(warehouse, logged), rate) as acknowledged,
    ):
        for name, path in questions(warehouse, random.Random(0)).items():
            if not re.search(only, name):
                continue
            for _ in range(WARM_UP):
                client.get(path())
            times, used = [], []
            for _ in range(requests):
                asked, began, before = path(), time.perf_counter(), cpu_seconds(server)
                client.get(asked).raise_for_status()
                times.append(time.perf_counter() - began)
                used.append(cpu_seconds(server) - before)
                memory = max(memory, server.memory_info().rss)
            figures[name] = [*spread(times), statistics.mean(used), spread(used)[1]]
    arrived = len(acknowledged) / (acknowledged[-1] - acknowledged[0])
    print(f"  server: {memory / 1e6:.0f} MB at most; {arrived:.0f} events arrived a second")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--rate", type=float, default=20)
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--only", default="", help="the questions whose names match this pattern")
    parser.add_argument("--store", metavar="URL", help="a PostgreSQL database, for one size")
    given = parser.parse_args()
    if given.store and len(given.sizes) > 1:
        parser.error("--store holds one size: give it with --sizes")
    given.folder.mkdir(parents=True, exist_ok=True)
    gc.set_threshold(GC_THRESHOLD)
    for size in given.sizes:
        warehouse = Warehouse(round(size * JOBS_AT_FULL_SIZE))
        file = given.folder / f"{warehouse.jobs}-jobs.db"
        store = given.store or file
        notes = file.with_suffix(f".{id_of(given.store)}.json" if given.store else ".json")
        seconds, logged = build(warehouse, store, notes)
        size = "" if given.store else f", {file.stat().st_size / 1e6:,.0f} MB"
        print(f"{warehouse}: built in {seconds:,.0f} seconds{size}", flush=True)
        if given.build_only:
            continue
        figures = measure(warehouse, store, logged, given.requests, given.rate, given.only)
        print(f"  {'milliseconds':<22}{'p50':>8}{'p95':>8}{'CPU':>8}{'CPU p95':>8}")
        for name, row in figures.items():
            print(f"  {name:<22}" + "".join(f"{seconds * 1_000:8.1f}" for seconds in row))


if __name__ == "__main__":
    main()
