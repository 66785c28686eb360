"""Time and memory of `downriver infer` on many tables: on one core, and then on all.

    python benchmarks/inference_scale.py [--tables N ...] [--keep FOLDER] [--postgres [URL]]

With `--postgres`, the tables are loaded into a server, by default a temporary one, and read there.
Memory is the greatest sum of the processes' proportional set sizes, so this needs Linux.
The tables are made up. They have 10 columns and 10,000 rows on average, and 4 in 10 are copies,
extracts, joins or summaries of others. No order is given. That most known edges are found shows
that the work was done; it is no measure of accuracy on real data.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import NamedTemporaryFile, TemporaryDirectory, TemporaryFile
from urllib.parse import urlsplit

import duckdb
import numpy as np
import psutil
from inference_data import Maker
from measuring import downriver

SOURCE_TABLES, DERIVED_TABLES = 30, 20
WIDTH, MEAN_ROWS = 11, 13_500


def write(folder, tables):
    """Returns the known edges. Ten databases share whatever number of tables is asked for."""
    known = []
    for number in range(tables // (SOURCE_TABLES + DERIVED_TABLES)):
        maker = Maker(10_000 + number)
        sizes = np.geomspace(20, 50_000, SOURCE_TABLES)
        source = maker.database((sizes * MEAN_ROWS / sizes.mean()).astype(int), WIDTH)
        derived = maker.derived(source, DERIVED_TABLES, WIDTH)
        for layer, made in (("source", source), ("mart", derived)):
            database = folder / f"{layer}{number % 5}"
            database.mkdir(exist_ok=True)
            for name, frame in made.tables.items():
                duckdb.from_df(frame).write_parquet(str(database / f"{name}.parquet"))
        known += [
            (f"source{number % 5}.{table}.{column}", f"mart{number % 5}.{'.'.join(target)}")
            for target, (origins, _) in derived.origins.items()
            for table, column in origins
        ]
    return known


def load(folder, server, stack):
    """Copy a folder's tables into a new database, which is dropped when the stack closes."""
    import psycopg

    name = f"infer_{os.getpid()}_{folder.parent.name}_{folder.name}"
    admin = stack.enter_context(psycopg.connect(server, autocommit=True))
    admin.execute(f"CREATE DATABASE {name}")
    stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
    url = urlsplit(server)._replace(path=f"/{name}").geturl()
    with psycopg.connect(url) as connection, NamedTemporaryFile(suffix=".csv") as file:
        for path in folder.iterdir():
            rows = duckdb.read_parquet(str(path))
            types = (str(own).partition("_")[0].replace("DOUBLE", "FLOAT8") for own in rows.types)
            columns = ", ".join(map('"{}" {}'.format, rows.columns, types))
            rows.write_csv(file.name, header=False, use_tmp_file=False)
            connection.execute(f'CREATE TABLE "{path.stem}" ({columns})')
            with connection.cursor().copy(f'COPY "{path.stem}" FROM STDIN (FORMAT csv)') as copy:
                copy.write(Path(file.name).read_bytes())
    return url


def infer(sources, cores):
    """Run the command on these cores. Give its answer, wall and CPU seconds, and megabytes."""
    with TemporaryDirectory() as scratch, TemporaryFile() as output:
        command = downriver(Path(scratch, "store.db"), "infer", *sources, "--json")
        began, cpu_before, peak = time.perf_counter(), sum(getrusage(RUSAGE_CHILDREN)[:2]), 0
        pin = partial(os.sched_setaffinity, 0, cores)
        process = subprocess.Popen(command, stdout=output, preexec_fn=pin)
        while process.returncode is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children()]
                peak = max(peak, sum(one.memory_full_info().pss for one in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)  # Reading the sizes takes CPU, which the workers would miss.
        wall, cpu = time.perf_counter() - began, sum(getrusage(RUSAGE_CHILDREN)[:2]) - cpu_before
        if process.returncode:
            sys.exit(f"infer ended with status {process.returncode}")
        output.seek(0)
        return json.load(output), wall, cpu, peak / 1e6


def run(folder, tables, server, stack):
    notes = folder / "known.json"
    if not notes.exists():
        folder.mkdir(parents=True)
        notes.write_text(json.dumps(write(folder, tables)))
    known = {tuple(edge) for edge in json.loads(notes.read_text())}
    folders = [path for path in sorted(folder.iterdir()) if path.is_dir()]
    sources = [f"{f.name}={load(f, server, stack) if server else f}" for f in folders]
    cores, answers, walls = os.sched_getaffinity(0), [], []
    for some in ({min(cores)}, cores):
        found, wall, cpu, megabytes = infer(sources, some)
        answers.append(found)
        walls.append(wall)
        print(f"on {len(some)} of the cores: {wall:.1f} s, {cpu:.1f} CPU s, {megabytes:,.0f} MB")
    edges = {(edge["from"], edge["to"]) for edge in found["columns"]}
    right = sum(edge in known or edge[::-1] in known for edge in edges)
    print(
        f"{walls[0] / walls[1]:.2f} times as fast at a load of {os.getloadavg()[0]:.1f}, with "
        f"{'the same' if answers[0] == answers[1] else 'ANOTHER'} answer\n"
        f"{len(found['scanned']):,} tables, {sum(len(t['columns']) for t in found['scanned']):,} "
        f"columns, {found['redundancy']['total_rows']:,} rows; "
        f"{right:,} of {len(known):,} known edges among {len(edges):,}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, nargs="+", default=[100, 1_000])
    parser.add_argument("--keep", type=Path, help="make the tables here, or use those made before")
    parser.add_argument("--postgres", nargs="?", const="", metavar="URL")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(TemporaryDirectory()))
        if (server := arguments.postgres) == "":
            sys.path.append(str(Path(__file__).parents[1]))
            from tests.support.postgres import running_postgres

            server = stack.enter_context(running_postgres()).url()
        for tables in arguments.tables:
            run(folder / str(tables), tables, server, stack)


if __name__ == "__main__":
    main()
