"""Run the clean history once, branch each trial from a copy of it, and keep all the events."""

import gzip
import shutil
from copy import deepcopy
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.faults.planning import OPENING_DAY, PIPELINES, days, reach
from downriver.example import warehouse
from downriver.example.bank import Fault, inject
from downriver.example.orchestrator import Orchestrator
from downriver.example.source_systems import SourceSystems
from downriver.example.warehouse import Night

MONTH_END_RUSH = 1.8


class Truth(msgspec.Struct):
    kind: str
    story: str
    cause: str
    reach: set[str]


class Branch(msgspec.Struct):
    """The nights of its faults, and then one without them."""

    truths: list[Truth]
    nights: list[list[dict]]


class Recorded(msgspec.Struct):
    """A clean night, and the branches that begin in its place."""

    day: date
    events: list[dict]
    branches: list[Branch]


def record(folder, nights, trials):
    folder.mkdir(parents=True, exist_ok=True)
    sources = SourceSystems(OPENING_DAY, MONTH_END_RUSH)
    with TemporaryDirectory() as scratch:
        bank = Path(scratch, "clean")
        warehouse.create(bank)
        for day in days(nights):
            branches = [_branch(bank, sources, trial) for trial in trials if trial.day == day]
            recorded = Recorded(day, run_night(bank, sources, day), branches)
            assert all(event["eventType"] != "FAIL" for event in recorded.events), day
            packed = gzip.compress(msgspec.json.encode(recorded), compresslevel=1)
            (folder / f"{day}.json.gz").write_bytes(packed)


def read(folder):
    for path in sorted(folder.glob("*.json.gz")):
        yield msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Recorded)


def _branch(bank, sources, trial):
    copy, sources = shutil.copytree(bank, bank.with_name("branch")), deepcopy(sources)
    *faulty, mended = days(trial.blows[0].fault.nights + 1, trial.day)
    mishaps = [blow.mishap for blow in trial.blows]
    nights = [run_night(copy, sources, day, mishaps) for day in faulty]
    nights.append(run_night(copy, sources, mended))
    shutil.rmtree(copy)
    truths = [Truth(f.kind, f.story, mishap.job, reach(mishap)) for f, mishap in trial.blows]
    return Branch(truths, nights)


def run_night(bank, sources, day, mishaps=()):
    sources.deliver(day, bank)
    for mishap in mishaps:
        if mishap.spoil:
            mishap.spoil(bank)
    pipelines = inject([Fault(m.job, "", m.apply) for m in mishaps if m.apply], PIPELINES)
    with warehouse.connect(bank) as database:
        return list(_schedule(Night(day, bank, database), pipelines, mishaps))


def _schedule(night, pipelines, mishaps):
    orchestrator = Orchestrator(night)
    paused = {mishap.job for mishap in mishaps if mishap.is_paused}
    hanging = {mishap.job for mishap in mishaps if mishap.hangs}
    for pipeline in pipelines:
        its_own = [m for m in mishaps if m.job.partition(".")[0] == pipeline.name]
        for mishap in its_own:
            night.idle(mishap.lateness)
        jobs = [job for job in pipeline.jobs if pipeline.name_of(job) not in paused]
        running = [] if pipeline.name in paused else [replace(pipeline, jobs=jobs)]
        for event in orchestrator.run(running):
            yield event
            if event["job"]["name"] in hanging:
                break
        if any(mishap.stops_the_night for mishap in its_own):
            return
