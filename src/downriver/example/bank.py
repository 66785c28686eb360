"""Runs the bank night after night, with faults on the last one."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from downriver.example import warehouse
from downriver.example.jobs import Job, Transform
from downriver.example.openlineage import Json
from downriver.example.orchestrator import JOB_NAMESPACE, Orchestrator
from downriver.example.pipelines import Pipeline, bank_pipelines
from downriver.example.source_systems import SourceSystems
from downriver.example.warehouse import Night
from downriver.model.events import map_strings
from downriver.model.names import Name

NIGHTS = 28
JOB = Name(JOB_NAMESPACE, "trading_review")
SCRIPT = Path(__file__).with_name("trading_review.py")

Watch = Callable[[Sequence[str], Name], list[Json]]
"""Runs a command as a job under `watch`, and gives the events."""


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong with a job. `apply` returns the job that runs instead."""

    job: str
    description: str
    apply: Callable[[Job], Job]


def edit_sql(replacements: Mapping[str, str]) -> Callable[[Job], Job]:
    """Make a fault as a careless commit would, by replacing pieces of a job's query."""

    def apply(job: Job) -> Job:
        if not isinstance(job, Transform):
            raise TypeError(f"{job.name} has no SQL to edit")
        query = job.query
        for old, new in replacements.items():
            if query.count(old) != 1:
                raise ValueError(f"{old!r} must occur exactly once in the SQL of {job.name}")
            query = query.replace(old, new)
        return replace(job, query=query)

    return apply


LOST_JOIN_CONDITION = Fault(
    "risk.simulate_scenarios",
    "An edit that floors returns loses a join condition, so every position meets every return.",
    edit_sql(
        {
            "* history.daily_return": "* greatest(history.daily_return, -0.25)",
            "history.instrument_id = positions.instrument_id\n    AND ": "",
        }
    ),
)
DEBT_TO_INCOME = "loans.outstanding / customers.annual_income"
ROUNDED_FEATURE = Fault(
    "analytics.build_loan_features",
    "A tidy-up rounds debt-to-income to a whole number, blunting a feature of the default model.",
    edit_sql({DEBT_TO_INCOME: f"round({DEBT_TO_INCOME})"}),
)

FAULTS = (LOST_JOIN_CONDITION, ROUNDED_FEATURE)


def inject(faults: Sequence[Fault], pipelines: Sequence[Pipeline]) -> list[Pipeline]:
    jobs = {pipeline.name_of(job): job for pipeline in pipelines for job in pipeline.jobs}
    for fault in faults:
        if fault.job not in jobs:
            raise ValueError(f"The bank has no job named {fault.job}")
        jobs[fault.job] = fault.apply(jobs[fault.job])
    return [
        replace(pipeline, jobs=[jobs[pipeline.name_of(job)] for job in pipeline.jobs])
        for pipeline in pipelines
    ]


def run_trading_review(watch: Watch, folder: Path, at: datetime) -> list[Json]:
    """Watch the pandas job, which sends no events of its own, and back-date its run to `at`."""
    root = folder.resolve()
    back = datetime.now(UTC) - at
    files = (SCRIPT, root / "landing", root / "reports" / "trading_review.csv")
    events = watch([sys.executable, *map(str, files)], JOB)
    return [
        map_strings(event, lambda text: text.replace(root.as_posix(), ""))
        | {"eventTime": (datetime.fromisoformat(event["eventTime"]) - back).isoformat()}
        for event in events
    ]


def run_bank(
    folder: Path,
    *,
    nights: int = NIGHTS,
    last_night: date,
    faults: Sequence[Fault] = FAULTS,
    watch: Watch | None = None,
) -> Iterator[list[Json]]:
    """Build `folder/bank.duckdb` anew, yielding each night's OpenLineage events once it has run.

    The faults apply on the last night only. The database is closed between nights, so the caller
    may open or copy it. With `watch`, the pandas job runs too, once a week.
    """
    clean = bank_pipelines()
    faulty = inject(faults, clean)
    first_night = last_night - timedelta(days=nights - 1)
    sources = SourceSystems(opening_day=first_night)
    warehouse.create(folder)
    for elapsed in range(nights):
        day = first_night + timedelta(days=elapsed)
        sources.deliver(day, folder)
        with warehouse.connect(folder) as database:
            night = Night(day, folder, database)
            events = list(Orchestrator(night).run(faulty if day == last_night else clean))
        if watch and day.weekday() == last_night.weekday():
            events += run_trading_review(watch, folder, night.now())
        yield events
