"""Really execute the example bank with faults of every kind, and see what a webhook is told.

    python -m benchmarks.faults [--seed 0] [--nights 105] [--pairs 8] [--keep FOLDER]
    python -m benchmarks.faults --replay FOLDER

Eight pipelines run clean, night after night. Each trial branches from a copy of that history: one
fault or two strike for a night or a few, and a night without them follows. The events then go
through a store in their order, with the clock at each night, and with default settings.

A fault is caught if an alert names a job that it could have disturbed, and the incident has an
anomaly of the fault's kind. Several mild shifts may be reported as any kind. Every incident of the
clean history is false. Its runs are counted from the fifteenth night, when learning is over.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults.catalogue import FAULTS
from benchmarks.faults.executing import read, record
from benchmarks.faults.planning import plan
from benchmarks.faults.scoring import report
from benchmarks.faults.watching import watch


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="picks the jobs and nights to strike")
    parser.add_argument("--nights", type=int, default=105)
    parser.add_argument("--pairs", type=int, default=8, help="nights with two unrelated faults")
    parser.add_argument("--keep", type=Path, help="a new folder for the events")
    parser.add_argument("--replay", type=Path, help="examine kept events, and execute nothing")
    given = parser.parse_args()
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists already")
    with TemporaryDirectory() as scratch:
        folder = given.replay or given.keep or Path(scratch)
        if not given.replay:
            record(folder, given.nights, plan(FAULTS, given.nights, given.pairs, given.seed))
        report(watch(read(folder)))
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
