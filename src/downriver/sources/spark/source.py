"""Read an application's log as runs: one for each write, and one for the application."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from downriver.model.events import Document, Facets
from downriver.model.facets import Gaps
from downriver.model.times import EPOCH
from downriver.plugins.sources import (
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    notice,
    rejected,
)
from downriver.sources.events import error_facet, run_uuid, stated
from downriver.sources.files import InputFile
from downriver.sources.spark.application import Action, Application, applications, is_event_log
from downriver.sources.spark.work import BUILDER, Work, application_job, work_of, write_job

NO_START = "the log lacks its application's start; a rolling log needs its first file too"
UNFINISHED = "the application has not ended; ingest its log again once it has"


class SparkEventLogs:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        return is_event_log(file)

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        for application in applications(files):
            yield from _read_runs(application, options)


class Runs:
    """Makes an application's events. Ids depend only on its start, so a longer log adds to them."""

    def __init__(self, application: Application, options: ReadOptions) -> None:
        start = application.start
        assert start, "only an application that has started is given"
        self._started = start.timestamp
        self._end = application.end
        self._literal_key = options.settings.literal_key
        self._job = application_job(start.app_name)
        self._id = run_uuid("spark", start.app_id, start.app_attempt_id, start.timestamp)

    def of_application(
        self, work: Work, metrics: dict[str, float | None], latest: int
    ) -> Iterator[Document]:
        started, job_type = self._started, _job_type("APPLICATION")
        yield BUILDER.run_event("START", _moment(started), self._job, self._id, {}, job_type)
        kind, facets = "RUNNING", {}
        if end := self._end:
            kind, latest = "FAIL" if end.exit_code else "COMPLETE", max(latest, end.timestamp)
            facets = stated(work.behaviour(metrics, self._literal_key))
            if end.exit_code:
                facets |= error_facet(f"exited with status {end.exit_code}", "JAVA")
        # Each query reads only the columns it needs. Together they come closest to a schema.
        inputs, time = work.input_datasets(with_schemas=True), _moment(max(latest, started))
        yield BUILDER.run_event(kind, time, self._job, self._id, facets, _gaps(work), inputs)

    def of_write(self, action: Action, work: Work) -> Iterator[Document]:
        write = action.plans[action.id].write
        assert write, "only an action that writes is given"
        job = write_job(self._job, write.verb, write.place)
        run_id, started = run_uuid(self._id, action.id), _moment(action.started)
        parent = {"parent": {"run": {"runId": self._id}, "job": self._job.to_dict()}}
        yield BUILDER.run_event("START", started, job, run_id, parent, _job_type("SQL_JOB"))
        if action.ended is not None:
            kind = "FAIL" if action.error else "COMPLETE" if action.has_succeeded else "ABORT"
            time = action.ended
        elif self._end:
            kind, time = "ABORT", max(self._end.timestamp, action.started)
        elif _is_fully_named(action):
            kind, time = "RUNNING", action.started
        else:
            return
        facets = error_facet(action.error, "JAVA") if action.error else {}
        if kind != "RUNNING":
            facets |= stated(work.behaviour(action.costs.metrics(), self._literal_key))
        datasets = work.input_datasets(with_schemas=False), work.output_datasets()
        yield BUILDER.run_event(kind, _moment(time), job, run_id, facets, _gaps(work), *datasets)


def _read_runs(application: Application, options: ReadOptions) -> Iterator[SourceItem]:
    where = application.parts[0].label
    # A query that writes nothing has no lasting name, so it counts as the application's own.
    own, is_explained, latest = Work(), False, 0
    for action in application.replay():
        if not isinstance(action, Action):
            is_explained |= isinstance(action, Rejected) and action.problem.where == where
            yield action
        elif application.start:
            work = work_of(action, application, options.namespace)
            latest = max(latest, action.ended or action.started)
            if action.writes:
                own.add_inputs(work)
                events = Runs(application, options).of_write(action, work)
                yield from (SourceEvent(where, event) for event in events)
            else:
                own.add(work)
    if application.start:
        events = Runs(application, options).of_application(own, application.costs.metrics(), latest)
        yield from (SourceEvent(where, event) for event in events)
        if application.end is None:
            yield notice(where, UNFINISHED)
    elif not is_explained:
        yield rejected(where, NO_START)


def _is_fully_named(action: Action) -> bool:
    # The catalog shows only with the first job, and an older plan's database only at the end.
    places = [plan.write.place for plan in action.plans.values() if plan.write]
    tables = [place.table for place in places if place and place.table and not place.is_jdbc]
    return bool(action.stages) and all("." in table for table in tables)


def _gaps(work: Work) -> Facets:
    return stated(Gaps(sorted(work.gaps)))


def _job_type(kind: str) -> Facets:
    return {"jobType": {"processingType": "BATCH", "integration": "SPARK", "jobType": kind}}


def _moment(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)
