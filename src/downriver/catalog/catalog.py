"""The catalog: every command, route and script goes through it."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping
from datetime import date
from functools import partial
from threading import Event
from typing import Any

from msgspec.structs import replace

from downriver.catalog import forgetting, ingesting
from downriver.catalog.methods.access import AccessMethods
from downriver.catalog.methods.alerts import AlertMethods
from downriver.catalog.methods.arguments import bounded, moment_of
from downriver.catalog.methods.changes import ChangeMethods
from downriver.catalog.methods.impact import ImpactMethods
from downriver.catalog.methods.incidents import IncidentMethods
from downriver.catalog.methods.inference import InferenceMethods
from downriver.catalog.methods.keeping import KeepingMethods
from downriver.catalog.methods.profiles import ProfileMethods
from downriver.catalog.methods.publishing import PublishMethods
from downriver.catalog.methods.views import ViewMethods
from downriver.catalog.status import read_status
from downriver.graph.details import dataset_details, job_details
from downriver.graph.lineage_graph import Direction
from downriver.graph.listing import list_datasets, list_jobs
from downriver.graph.lookup import find
from downriver.graph.neighbourhood import around_dataset, around_job
from downriver.graph.search import search
from downriver.model.errors import InputError, StoreError, StoreUnavailableError
from downriver.model.lineage import DatasetDetails, DatasetPage, JobDetails, JobPage, Lineage, Match
from downriver.model.reports import Forgotten, IngestReport, Progress, Status
from downriver.projection.isolation import Work, attempt_here, attempt_in_child
from downriver.projection.projector import REBUILD, catch_up, refuse_if_stuck
from downriver.projection.reading import catch_up_to_read, missing_notes
from downriver.sources.source import ReadOptions
from downriver.store import log, unredacted
from downriver.store.formats import reset_derived

logger = logging.getLogger(__name__)


class Catalog(
    ProfileMethods,
    IncidentMethods,
    ImpactMethods,
    AlertMethods,
    InferenceMethods,
    ChangeMethods,
    ViewMethods,
    PublishMethods,
    KeepingMethods,
    AccessMethods,
):
    """An open store, from `downriver.open`. Safe to share between threads.

    Each method that reads first catches up with the log. Results have `to_dict()`, which gives
    what the command prints with `--json`. Failures are `DownriverError`s.
    """

    def ingest(
        self,
        *sources: str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]],
        namespace: str | None = None,
        dialect: str | None = None,
        default_database: str | None = None,
        default_schema: str | None = None,
        label: str = "python",
        follow: Event | None = None,
        progress: Progress | None = None,
    ) -> IngestReport:
        """Read files, folders, `-`, database URLs, or OpenLineage events as dictionaries.

        `label` names the dictionaries in `status` and `forget`. With `follow`, logs and databases
        are read until it is set. `progress` is given a stage, how much is done, and any total.
        """
        options = ReadOptions(
            namespace, dialect, default_database, default_schema, self._settings, follow=follow
        )
        return ingesting.ingest(self._store, sources, options, label, progress)

    def lineage(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        columns: bool = False,
        upstream: bool = False,
        downstream: bool = False,
        depth: int | None = None,
        at: date | str | None = None,
    ) -> Lineage:
        """The graph around a dataset or job, both ways unless one is asked for; or all of it."""
        if depth is not None and depth < 0:
            raise InputError(f"a depth cannot be negative: {depth}")
        moment = moment_of(at)
        with self._graph(moment, judged=False) as graph:
            if name is None:
                lineage = graph.whole(columns=columns)
            else:
                asked: dict[Direction, bool] = {"upstream": upstream, "downstream": downstream}
                directions = [way for way in asked if asked[way]] or list(asked)
                found = find(graph.connection, name, namespace, "dataset", "job")
                around = around_dataset if found.sort == "dataset" else around_job
                lineage = around(graph, found.id, directions, depth, columns=columns)
            return replace(lineage, notes=missing_notes(graph.connection))

    def dataset(self, name: str, *, namespace: str | None = None) -> DatasetDetails:
        """A dataset's columns, schema history, quality checks and readers."""
        with self._graph(judged=False) as graph:
            return dataset_details(graph, find(graph.connection, name, namespace, "dataset").id)

    def job(self, name: str, *, namespace: str | None = None) -> JobDetails:
        """A job's pipeline, tasks, latest SQL and recent runs."""
        with self._graph(judged=False) as graph:
            return job_details(graph, find(graph.connection, name, namespace, "job").id)

    def datasets(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> DatasetPage:
        """A page of the datasets, by name. `after` is the `next` of the page before."""
        with self._graph(judged=False) as graph:
            return list_datasets(graph, namespace, after, limit)

    def jobs(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> JobPage:
        """A page of the jobs, by name. `after` is the `next` of the page before."""
        with self._graph(judged=False) as graph:
            return list_jobs(graph, namespace, after, limit)

    def search(self, text: str, *, limit: int = 20) -> list[Match]:
        """The datasets, jobs and columns whose names hold every word of `text`."""
        with self._graph(judged=False) as graph:
            return search(graph, text, bounded(limit))

    def status(self) -> Status:
        """What is loaded, what was not resolved, and which nodes look like duplicates."""
        behind = self._attempt(partial(catch_up_to_read, may_rebuild=not self._has_worker))
        with self._store.reading() as connection:
            if connection.scalar(REBUILD):
                behind = behind or "the store is rebuilding"
            return read_status(connection, self._store.label, behind)

    def export(self, *, numbered: bool = False) -> Generator[dict[str, Any], None, None]:
        """The log's events, each once, in the order in which they came.

        With `numbered`, each is `{"number": …, "event": …}`. A damaged one is raised at the end.
        """
        damage = None
        with self._store.reading() as connection:
            if unredacted.last_seq(connection):
                logger.warning(unredacted.REMEDY)
            for logged in log.read_all(connection):
                try:
                    event = logged.document()
                except StoreError as error:
                    damage = damage or error
                else:
                    yield {"number": logged.seq, "event": event} if numbered else event
        if damage:
            raise damage

    def rebuild(self, *, progress: Progress | None = None) -> None:
        """Make the graph, profiles and anomalies again from the log. Decisions are kept."""
        refuse_if_stuck(self._store)
        with self._store.writing() as connection:
            reset_derived(connection)
        if behind := self._attempt(catch_up, progress, is_patient=True):
            raise StoreUnavailableError(behind)
        self._store.erase_deleted()

    def forget(
        self,
        *,
        ingest: int | str | None = None,
        event: int | None = None,
        job: str | None = None,
        secret: str | None = None,
        values: bool = False,
        namespace: str | None = None,
        dry_run: bool = False,
    ) -> Forgotten:
        """Take one thing out of the log for good, leaving no trace in the store's files.

        `ingest` is a number or a source from `status`; what other sources brought too stays.
        `event` is a number from `status` or `export`. A `secret` is replaced wherever it stands.
        `values` redacts what an earlier release stored in clear.
        """
        what = forgetting.Request(
            ingest, job, secret, namespace, event, values, self._settings.literal_key
        )
        return forgetting.forget(
            self._store, what, partial(self._attempt, catch_up), dry_run=dry_run
        )

    def _attempt(
        self, work: Work, progress: Progress | None = None, *, is_patient: bool = False
    ) -> str | None:
        """Catch up, for a method that must work anyway. Gives why that could not be finished."""
        return attempt_here(self._store, work, progress)


class IsolatingCatalog(Catalog):
    """Its `status`, `forget` and `rebuild` survive an event that kills a process, or hangs.

    They fork, so this is for a command that has nothing else open.
    """

    def _attempt(
        self, work: Work, progress: Progress | None = None, *, is_patient: bool = False
    ) -> str | None:
        return attempt_in_child(self._store, work, progress, is_patient=is_patient)
