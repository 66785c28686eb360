"""Rehearse changes on the whole example bank, and write them with its events.

    python benchmarks/rehearse_example.py FOLDER [--changes 400] [--seed 0]

FOLDER gets `events.jsonl.gz`, for `ingest`, and `changes.jsonl.gz`, for `train --history`. Every
outcome comes from running: tables are compared by their contents, dashboards by what their tiles
show, and models by their coefficients. A pipeline fares as the worst of its jobs that run again.
The same seed gives the same changes and outcomes; the events hold each run's real timing.
"""

import argparse
import gzip
import json
import time
from collections import Counter
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from whole_bank import whole_bank

from downriver.example import warehouse
from downriver.example.jobs import Check, RefreshDashboard, TrainModel, Transform
from downriver.example.orchestrator import Orchestrator
from downriver.example.source_systems import SourceSystems
from downriver.example.warehouse import Night
from downriver.model.changes import SEVERITY
from downriver.model.definitions import Definition
from downriver.model.names import Name
from downriver.rehearsal.pipeline import Pipeline
from downriver.rehearsal.projects import rehearse_random
from downriver.rehearsal.sandbox import CannotRunError, first_line
from downriver.rehearsal.scratch import Contents, scratch_copy

DAYS = [date(2025, 3, 4) + timedelta(days=elapsed) for elapsed in range(3)]


def run_nights(folder, pipelines):
    sources = SourceSystems(opening_day=DAYS[0])
    warehouse.create(folder)
    for day in DAYS:
        sources.deliver(day, folder)
        with warehouse.connect(folder) as database:
            yield from Orchestrator(Night(day, folder, database)).run(pipelines)


class PipelineWithReaders(Pipeline):
    """Also runs the dashboards, models and checks, which read tables and make none."""

    def __init__(self, scratch, definitions, readers):
        self._readers = {name_of(job): job for job in readers}
        super().__init__(scratch, definitions)

    def _run(self, name, sql=None):
        if name not in self._readers:
            return super()._run(name, sql)
        with self.scratch.session() as cursor:
            try:
                return Contents({}, 1, (result(self._readers[name], cursor),))
            except Exception as error:
                raise CannotRunError(first_line(error)) from None

    def _keep(self, name):
        if name not in self._readers:
            super()._keep(name)


def definition(job):
    inputs = tuple(Name(*dataset) for dataset in job.inputs)
    sql = job.statement(DAYS[-1]) if isinstance(job, Transform) else None
    return Definition(Name("", name_of(job)), job.name, sql, "duckdb", inputs=inputs)


def result(job, database):
    """To ten digits, like the tables."""
    if isinstance(job, Check):
        job.run(Night(DAYS[-1], Path(), database))
        return None
    made = job.fit(database).coefficients if isinstance(job, TrainModel) else job.show(database)
    return json.loads(
        json.dumps(made, default=repr), parse_float=lambda text: f"{float(text):.10g}"
    )


def name_of(job):
    return job.output.name if job.output else job.name


def with_pipelines(outcomes, pipelines):
    """A check makes no asset, but its failure is its pipeline's."""
    assets = {}
    for pipeline in pipelines:
        ran = {
            job.name: outcomes[name_of(job)] for job in pipeline.jobs if name_of(job) in outcomes
        }
        made = {
            job.output.name: ran[job.name]
            for job in pipeline.jobs
            if job.output and job.name in ran
        }
        if made:
            assets |= made | {pipeline.name: min(ran.values(), key=SEVERITY)}
    return assets


def write(path, documents):
    lines = "".join(json.dumps(document) + "\n" for document in documents)
    path.write_bytes(gzip.compress(lines.encode(), mtime=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--changes", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    pipelines = whole_bank()
    jobs = [job for pipeline in pipelines for job in pipeline.jobs]
    readers = [job for job in jobs if isinstance(job, RefreshDashboard | TrainModel | Check)]
    transforms = [job for job in jobs if isinstance(job, Transform)]
    definitions = [definition(job) for job in transforms + readers]
    with TemporaryDirectory() as bank:
        events = list(run_nights(Path(bank), pipelines))
        with scratch_copy(Path(bank, "bank.duckdb"), definitions) as scratch:
            rehearsed = PipelineWithReaders(scratch, definitions, readers)
            done = rehearse_random(rehearsed, arguments.changes, arguments.seed)
    changes = [
        one.change.to_dict() | {"outcomes": outcomes}
        for one in done
        if (outcomes := with_pipelines(one.outcomes, pipelines))
    ]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write(arguments.folder / "events.jsonl.gz", events)
    write(arguments.folder / "changes.jsonl.gz", changes)

    print(f"{len(changes)} changes in {time.process_time():.0f} CPU seconds")
    print(dict(Counter(change["kind"] for change in changes)))
    kinds = {name_of(job): type(job).__name__ for job in jobs}
    tally = Counter(
        (kinds.get(name, "Pipeline"), outcome)
        for change in changes
        for name, outcome in change["outcomes"].items()
    )
    for (kind, outcome), count in sorted(tally.items()):
        print(f"{kind:18} {outcome:11} {count:6}")
    for table, why in rehearsed.set_aside.items():
        print(f"Set aside: {table} {why}")


if __name__ == "__main__":
    main()
