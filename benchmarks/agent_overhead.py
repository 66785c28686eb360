"""The CPU that the Python agent adds to a job, from paired runs with and without it.

    python benchmarks/agent_overhead.py [--python PATH] [--pairs N] [JOB…]

The two runs of a pair go at the same time on one core, so that they suffer the same noise.
Start-up (the interpreter, the agent and the job's imports) is stated apart from the work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from downriver.agent.journal import FOLDER_VARIABLE
from downriver.sources.watch.python import BOOT_FOLDER

FRAME = """\
import sys, time
{imports}
started = time.process_time()
print(flush=True)
sys.stdin.readline()
{work}
print(started, time.process_time() - started)
"""
PANDAS = "import numpy as np, pandas as pd, pyarrow.parquet"

VECTORISED = """
def enrich(orders, customers, floor):
    orders = orders[orders.amount > floor].merge(customers, on="customer")
    return orders.assign(net=orders.amount * (1 - orders.discount))

random, rows = np.random.default_rng(0), 1_000_000
pd.DataFrame({"customer": random.integers(0, 5000, rows), "amount": random.random(rows) * 100,
              "discount": random.random(rows)}).to_parquet("orders.parquet")
pd.DataFrame({"customer": range(5000), "region": [f"r{n % 40}" for n in range(5000)]}
             ).to_csv("customers.csv", index=False)
for floor in (5, 10, 20):
    both = enrich(pd.read_parquet("orders.parquet"), pd.read_csv("customers.csv"), floor)
    both.groupby("region").agg(total=("net", "sum")).to_csv("totals.csv")
    both.sort_values("net").to_parquet("enriched.parquet")
"""
SMALL_CALLS = """
def score(group, floor):
    chosen = group[group["amount"] > floor]
    chosen = chosen.assign(net=chosen["amount"] * (1 - chosen["discount"]))
    return chosen.rename(columns={"net": "score"})["score"].sum()

def band(amount):
    return "high" if amount > 50 else "low"

pd.DataFrame({"amount": range(100), "discount": 0.1}).to_csv("orders.csv", index=False)
orders = pd.read_csv("orders.csv")
for number in range(1500):
    group = orders.iloc[number % 80 : number % 80 + 20]
    score(group, 10)
    group["amount"].map(band)
"""
CELL_BY_CELL = """
pd.DataFrame({"amount": range(100), "discount": 0.1}).to_csv("orders.csv", index=False)
orders = pd.read_csv("orders.csv")
for _ in range(200):
    for number, row in orders.iterrows():
        row["amount"] * row["discount"] + orders.at[number, "amount"]
"""
OWN_FUNCTIONS = """
def net(amount, discount):
    return round(amount * (1 - discount), 2)

for number in range(2_000_000):
    net(number, 0.1)
"""
SINGLE_INSERTS = """
database = sqlite3.connect("shop.db")
database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, amount)")
for number in range(200_000):
    database.execute("INSERT INTO orders VALUES (?, ?)", (number, 1.5))
database.commit()
"""
JOBS = {
    "vectorised": (PANDAS, VECTORISED),
    "small-calls": (PANDAS, SMALL_CALLS),
    "cell-by-cell": (PANDAS, CELL_BY_CELL),
    "own-functions": ("", OWN_FUNCTIONS),
    "single-inserts": ("import sqlite3", SINGLE_INSERTS),
}


def start(python, source, folder, *, watched):
    reports = folder / "reports"
    reports.mkdir(parents=True)
    (folder / "job.py").write_text(source)
    agent = {"PYTHONPATH": str(BOOT_FOLDER), FOLDER_VARIABLE: str(reports)} if watched else {}
    variables = {**os.environ, **agent}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, "job.py"], cwd=folder, env=variables, **pipes)


def run_pair(python, source):
    """The seconds of start-up and of work: without the agent, and with it."""
    with tempfile.TemporaryDirectory() as folder:
        runs = [start(python, source, Path(folder, str(on)), watched=on) for on in (False, True)]
        for run in runs:
            run.stdout.readline()
        for run in runs:
            print(file=run.stdin, flush=True)
        return [tuple(map(float, run.communicate()[0].split())) for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--python", default=sys.executable, type=os.path.abspath)
    parser.add_argument("--pairs", default=7, type=int)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in options.jobs:
        imports, work = JOBS[name]
        source = FRAME.format(imports=imports, work=work)
        pairs = [run_pair(options.python, source) for _ in range(options.pairs)]
        overheads = [watched[1] / bare[1] - 1 for bare, watched in pairs]
        start_up = median(watched[0] - bare[0] for bare, watched in pairs)
        print(
            f"{name:15} work {median(bare[1] for bare, _ in pairs):.2f} s"
            f" {median(overheads):+.1%} ({min(overheads):+.1%} to {max(overheads):+.1%}),"
            f" start-up {median(bare[0] for bare, _ in pairs):.2f} s {start_up * 1000:+.0f} ms"
        )


if __name__ == "__main__":
    main()
