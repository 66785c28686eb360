"""The catalog: every command, route and script goes through it."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping
from functools import partial
from threading import Event
from typing import Any

from downriver.api import ingest as ingesting
from downriver.api.access import AccessMethods, token_warnings
from downriver.api.alerts import DeliveryMethods
from downriver.api.changes import ChangeMethods
from downriver.api.forget import ForgetMethods
from downriver.api.incidents import IncidentMethods
from downriver.api.inference import InferenceMethods
from downriver.api.lineage import LineageMethods
from downriver.api.maintenance import MaintenanceMethods
from downriver.api.profiles import ProfileMethods
from downriver.api.settings import load_settings, locate
from downriver.lineage.details import possible_duplicates, wide_events
from downriver.lineage.graph import stored_graph
from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.model.gaps import Gap
from downriver.model.reports import IngestReport, Progress, Status
from downriver.plugins.sources import ReadOptions
from downriver.projection.crash_recovery import Work, run_in_child
from downriver.projection.projector import catch_up, catch_up_to_read, refuse_if_stuck
from downriver.store import log, unredacted
from downriver.store.access import read_tokens
from downriver.store.formats import FORMAT, reset_derived
from downriver.store.progress import read_backlog
from downriver.store.runs import future_event_problems
from downriver.store.status import read_contents
from downriver.store.store import Store

logger = logging.getLogger(__name__)


class Catalog(
    ProfileMethods,
    IncidentMethods,
    DeliveryMethods,
    InferenceMethods,
    ChangeMethods,
    LineageMethods,
    MaintenanceMethods,
    AccessMethods,
    ForgetMethods,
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

    def status(self) -> Status:
        """Report what is loaded, what was not resolved, and which nodes look like duplicates."""
        behind = self._attempt(partial(catch_up_to_read, may_rebuild=not self._has_worker))
        with self._store.reading() as connection:
            if read_backlog(connection).rebuild:
                behind = behind or "the store is rebuilding"
            misdated = [Gap(p.where, p.reason) for p in sorted(future_event_problems(connection))]
            return Status(
                store=self._store.label,
                format=FORMAT,
                **read_contents(connection),
                unresolved=(*misdated, *stored_graph(connection).gaps()),
                possible_duplicates=tuple(possible_duplicates(connection)),
                token_warnings=tuple(token_warnings(read_tokens(connection).values())),
                wide_events=tuple(wide_events(connection)),
                behind=behind,
            )

    def export(self, *, numbered: bool = False) -> Generator[dict[str, Any], None, None]:
        """Yield the log's events, each once, in the order in which they came.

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


class IsolatingCatalog(Catalog):
    """A catalog whose `status`, `forget` and `rebuild` survive an event that kills or hangs.

    They project in a child process.
    """

    def _attempt(
        self, work: Work, progress: Progress | None = None, *, is_patient: bool = False
    ) -> str | None:
        return run_in_child(self._store, work, progress, is_patient=is_patient)


def open_catalog(store: str | os.PathLike[str] | None = None) -> Catalog:
    """Open the store at a file path or a `postgresql://` URL, creating it if need be.

    With none given, it is the one that the `downriver` command would use.
    """
    settings = load_settings()
    return Catalog(Store(locate(store, settings)), settings)
