"""Runs one night's pipelines, measures each job, and reports it in OpenLineage."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from threading import Event, Thread
from time import thread_time
from uuid import uuid4

import psutil
from duckdb import DuckDBPyConnection

from downriver.example import warehouse
from downriver.example.jobs import Job, Outcome
from downriver.example.openlineage import PRODUCER, RUN_EVENT_SCHEMA, Dataset, Json, facet
from downriver.example.pipelines import Pipeline
from downriver.example.warehouse import Night

JOB_NAMESPACE = "bank"
SAMPLE_SECONDS = 0.01


@contextmanager
def metering() -> Iterator[dict[str, float]]:
    """Measure a block's CPU time and memory. Jobs share a process, so memory is what one added."""
    process, ended = psutil.Process(), Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            sizes.append(process.memory_info().rss)

    metrics: dict[str, float] = {}
    sampler = Thread(target=sample, daemon=True)
    sampler.start()
    cpu_before = thread_time()
    try:
        yield metrics
    finally:
        metrics["cpu_seconds"] = round(thread_time() - cpu_before, 6)
        ended.set()
        sampler.join()
        metrics["peak_memory_bytes"] = max(*sizes, process.memory_info().rss) - sizes[0]


def count_rows(database: DuckDBPyConnection, table: str) -> int:
    [(rows,)] = database.execute(f"SELECT count(*) FROM {table}").fetchall()
    return int(rows)


@dataclass(frozen=True)
class Run:
    job_name: str
    job_facets: Json
    facets: Json
    id: str = field(default_factory=lambda: str(uuid4()))

    def as_parent(self) -> Json:
        job = {"namespace": JOB_NAMESPACE, "name": self.job_name}
        return facet("parent", run={"runId": self.id}, job=job)

    def event(
        self, event_type: str, at: datetime, facets: Json | None = None, **datasets: list[Json]
    ) -> Json:
        return {
            "eventType": event_type,
            "eventTime": at.isoformat(timespec="microseconds"),
            "producer": PRODUCER,
            "schemaURL": RUN_EVENT_SCHEMA,
            "run": {"runId": self.id, "facets": self.facets | (facets or {})},
            "job": {"namespace": JOB_NAMESPACE, "name": self.job_name, "facets": self.job_facets},
            **datasets,
        }


class Orchestrator:
    """Runs pipelines in order. A job that fails holds back only those downstream of it."""

    def __init__(self, night: Night) -> None:
        self._night = night
        self._nominal_time = facet("nominalTime", nominalStartTime=night.start.isoformat())
        self._unwritten: set[Dataset | None] = set()
        self._unfinished: list[str] = []
        self._sizes: dict[Dataset, int] = {}

    def run(self, pipelines: Iterable[Pipeline]) -> Iterator[Json]:
        for pipeline in pipelines:
            yield from self._run_pipeline(pipeline)

    def _run_pipeline(self, pipeline: Pipeline) -> Iterator[Json]:
        jobs = pipeline.in_dependency_order()
        job_facets = _job_facets("DAG", pipeline.owner, pipeline.description)
        parent = Run(pipeline.name, job_facets, self._nominal_time)
        self._unfinished.clear()
        yield parent.event("START", self._night.now())
        for job in jobs:
            if self._unwritten.isdisjoint(job.inputs):
                yield from self._run_job(job, pipeline, parent)
            else:
                self._give_up(job)
        if self._unfinished:
            error = _error_facet(f"Jobs failed or were held back: {', '.join(self._unfinished)}")
            yield parent.event("FAIL", self._night.now(), error)
        else:
            yield parent.event("COMPLETE", self._night.now())

    def _run_job(self, job: Job, pipeline: Pipeline, parent: Run) -> Iterator[Json]:
        about = _job_facets(job.kind, pipeline.owner, job.description) | job.facets(self._night.day)
        run = Run(pipeline.name_of(job), about, self._nominal_time | parent.as_parent())
        inputs = [dataset._asdict() for dataset in job.inputs]
        outputs = [job.output._asdict()] if job.output else []
        yield run.event("START", self._night.now(), inputs=inputs, outputs=outputs)
        try:
            with metering() as metrics:
                outcome = job.run(self._night)
        except Exception as error:
            self._give_up(job)
            facets = _error_facet(str(error))
            yield run.event("FAIL", self._night.now(), facets, inputs=inputs, outputs=outputs)
            return
        finished = self._night.now()
        inputs = [self._describe_input(dataset, outcome) for dataset in job.inputs]
        outputs = [self._describe_output(job.output, outcome)] if job.output else []
        behaviour = facet("downriver_behaviour", metrics=metrics, **outcome.behaviour)
        yield run.event("COMPLETE", finished, behaviour, inputs=inputs, outputs=outputs)

    def _describe_input(self, dataset: Dataset, outcome: Outcome) -> Json:
        facets = dict(outcome.input_facets)
        if dataset.namespace == warehouse.NAMESPACE:
            rows = self._sizes.get(dataset) or count_rows(self._night.database, dataset.name)
            facets |= facet("inputStatistics", rowCount=rows)
        return dataset._asdict() | {"inputFacets": facets}

    def _describe_output(self, dataset: Dataset, outcome: Outcome) -> Json:
        described: Json = dataset._asdict() | {"facets": dict(outcome.output_facets)}
        if outcome.rows_written is not None:
            described["outputFacets"] = facet("outputStatistics", rowCount=outcome.rows_written)
            if dataset.namespace == warehouse.NAMESPACE:
                described["facets"] |= self._inspect(dataset, outcome.rows_written)
        return described

    def _inspect(self, table: Dataset, rows_written: int) -> Json:
        """Describe a table's schema, and the nulls among the rows that were last written."""
        database = self._night.database
        columns = warehouse.column_types(database, table.name)
        self._sizes[table] = rows = count_rows(database, table.name)
        query = f"SELECT count(COLUMNS(*)) FROM {table.name} WHERE rowid >= {rows - rows_written}"
        [filled] = database.execute(query).fetchall()
        nulls = {c: {"nullCount": rows_written - n} for c, n in zip(columns, filled, strict=True)}
        quality = facet("dataQualityMetrics", rowCount=rows_written, columnMetrics=nulls)
        fields = [{"name": name, "type": kind} for name, kind in columns.items()]
        return facet("schema", fields=fields) | quality

    def _give_up(self, job: Job) -> None:
        self._unfinished.append(job.name)
        self._unwritten.add(job.output)


def _job_facets(kind: str, owner: str, description: str) -> Json:
    return (
        facet("jobType", processingType="BATCH", integration="DOWNRIVER_EXAMPLE", jobType=kind)
        | facet("ownership", owners=[{"name": owner, "type": "MAINTAINER"}])
        | facet("documentation", description=description)
    )


def _error_facet(message: str) -> Json:
    return facet("errorMessage", message=message, programmingLanguage="python")
