"""How well the default baseline alerts on public labelled series, and what it costs.

    python benchmarks/alert_quality.py FOLDER

FOLDER holds `nab`, `mscloud` and `flowbench`. Each has `NAME.csv.gz` files of `timestamp,value` and
a `labels.json` that maps each name to its inclusive windows. A window is found if an alert opens
in it, and any other alert is false, with no allowance for warm-up. FlowBench is scored by the share
of throttled runs flagged, and by flags in the first hundred runs of each series, which are clean.

Names are sorted and dealt alternately into two halves. The settings were chosen on the first.
"""

import argparse
import json
import time
from pathlib import Path

from downriver.monitoring.backtest import replay
from downriver.monitoring.baseline.tolerance import DEFAULT
from downriver.sources.files import open_file
from downriver.sources.series import read_series

CLEAN_RUNS = 100


def inside(timestamp, windows):
    return any(start <= timestamp <= end for start, end in windows)


def alert_quality(series):
    points = windows = found = false = 0
    for timestamps, spans, result in series:
        points += len(timestamps)
        windows += len(spans)
        found += sum(any(inside(t, [span]) for t in result.alerts) for span in spans)
        false += sum(not inside(t, spans) for t in result.alerts)
    f1 = 2 * found / (found + false + windows)
    return f"F1 {f1:.3f}, {found} of {windows} found, {1000 * false / points:.2f} false per 1,000"


def throttled_runs(series):
    slow, clean = [], []
    for timestamps, spans, result in series:
        flagged = set(result.flagged)
        slow += [t in flagged for t in timestamps if inside(t, spans)]
        clean += [t in flagged for t in timestamps[:CLEAN_RUNS]]
    return (
        f"{sum(slow) / len(slow):.1%} flagged, {1000 * sum(clean) / len(clean):.2f} per 1,000 clean"
    )


SCORES = {"nab": alert_quality, "mscloud": alert_quality, "flowbench": throttled_runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    reading = scoring = count = 0
    for collection, score in SCORES.items():
        labels = json.loads((folder / collection / "labels.json").read_text())
        series = []
        for name, windows in sorted(labels.items()):
            began = time.process_time()
            file = open_file(str(folder / collection / f"{name}.csv.gz"))
            points, _ = read_series(file, is_count=False)
            read = time.process_time()
            result = replay(name, points, DEFAULT).summary()
            reading, scoring = reading + read - began, scoring + time.process_time() - read
            count += len(points)
            series.append(([point.timestamp for point in points], windows, result))
        for part, chosen in (
            ("chosen on", series[::2]),
            ("held out", series[1::2]),
            ("all", series),
        ):
            print(f"{collection:10}{part:11}{score(chosen)}", flush=True)
    print(
        f"{scoring / count * 1e6:.1f} µs of CPU a point, {scoring / reading:.1f} times reading it"
    )


if __name__ == "__main__":
    main()
