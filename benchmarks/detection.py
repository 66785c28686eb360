"""What one more run costs a job with a long history, against one with a short history.

    python benchmarks/detection.py [--short N] [--long N] [--runs N]

Each job has SQL with an advancing date, and noisy times and row counts. The runs that are timed
arrive one at a time, turn about in the two stores, and go through the log, the graph, the profile
and every detector.
"""

import argparse
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import downriver

SQL = "INSERT INTO totals SELECT region, sum(amount) FROM sales WHERE day = '{}' GROUP BY region"


def run(number, chance):
    moment = datetime(2010, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    seconds = chance.lognormvariate(4, 0.1)
    costs = {"duration_seconds": seconds, "cpu_seconds": seconds / 2, "peak_memory_bytes": 2e8}
    written = {"outputStatistics": {"rowCount": round(chance.gauss(5_000, 200))}}
    return {
        "eventType": "COMPLETE",
        "eventTime": moment.isoformat(),
        "run": {"runId": str(number), "facets": {"downriver_behaviour": {"metrics": costs}}},
        "job": {
            "namespace": "etl",
            "name": "total",
            "facets": {"sql": {"query": SQL.format(moment.date()), "dialect": "postgres"}},
        },
        "inputs": [{"namespace": "db", "name": "sales"}],
        "outputs": [{"namespace": "db", "name": "totals", "outputFacets": written}],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--short", type=int, default=1_000)
    parser.add_argument("--long", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=400)
    given = parser.parse_args()
    chance = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        downriver.open(Path(folder, "short.db")) as short,
        downriver.open(Path(folder, "long.db")) as long,
    ):
        stores = {given.short: short, given.long: long}
        for count, catalog in stores.items():
            catalog.ingest(run(number, chance) for number in range(count))
        costs = {count: [] for count in stores}
        for extra in range(given.runs):
            for count, catalog in stores.items():
                event, began = run(count + extra, chance), time.process_time()
                catalog.ingest(event)
                costs[count].append(time.process_time() - began)
        for count, catalog in stores.items():
            assert catalog.profile("total").runs == count + given.runs
            alarms = len(catalog.incidents(limit=count))
            cost = statistics.mean(costs[count]) * 1_000
            print(f"after {count:,} runs: {cost:.2f} ms of CPU a run; {alarms} false incidents")
    ratio = statistics.mean(costs[given.long]) / statistics.mean(costs[given.short])
    print(f"ratio: {ratio:.2f}")


if __name__ == "__main__":
    main()
