"""The base of the catalog's methods, and the helpers that several of them use."""

import getpass
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, date, datetime
from typing import Literal, Self

from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.model.access import Action, ActionKind
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.reports import Progress
from downriver.model.settings import Settings
from downriver.model.times import parse_time
from downriver.monitoring.projection import use_detection_settings
from downriver.projection.crash_recovery import Work, run_here
from downriver.projection.projector import catch_up_to_read, reading_caught_up, use_namespaces
from downriver.redaction import without_secrets
from downriver.store.monitoring import has_observations
from downriver.store.store import Connection, Store

MAX_LISTED = 10**9


class OpenStore:
    """An open store and its settings, which each group of the catalog's methods builds on."""

    def __init__(self, store: Store, settings: Settings, *, has_worker: bool = False) -> None:
        """With `has_worker`, a rebuild is left to the process's `Worker`, and no read does one."""
        self._has_worker = has_worker
        self._store = store
        self._settings = settings
        if settings.namespaces is not None:
            use_namespaces(store, settings.namespaces)
        use_detection_settings(store, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store. Leaving a `with` block does this too."""
        self._store.close()

    def _attempt(
        self, work: Work, progress: Progress | None = None, *, is_patient: bool = False
    ) -> str | None:
        """Catch up, for a method that must work anyway. Return why that could not be finished."""
        return run_here(self._store, work, progress)

    def _catch_up_to_read(self) -> bool:
        return catch_up_to_read(self._store, may_rebuild=not self._has_worker)

    def _reading(self, *, monitored: bool = True) -> AbstractContextManager[Connection]:
        """Catch up with the log, then read. Only anomalies need the runs to be `monitored`."""
        return reading_caught_up(self._store, monitored=monitored, may_rebuild=not self._has_worker)

    @contextmanager
    def _graph(
        self, at: datetime | None = None, *, monitored: bool = True
    ) -> Iterator[LineageGraph]:
        with self._reading(monitored=monitored) as connection:
            yield stored_graph(connection, at)


def bounded(limit: int) -> int:
    """Bring a limit into the range that a database takes."""
    return min(max(limit, 0), MAX_LISTED)


def moment_of(time: date | str | None) -> datetime | None:
    return None if time is None else parse_time(str(time))


def find_id(
    connection: Connection, name: str, namespace: str | None, sort: Literal["dataset", "job"]
) -> str:
    return stored_graph(connection).find(name, namespace, sort).id


def require_monitored_runs(store: Store) -> None:
    """Raise `InputError` unless some job or dataset has been monitored. Catch up first."""
    with store.reading() as connection:
        if not has_observations(connection):
            raise InputError(
                f"nothing to judge: {store.label} holds no finished production run. "
                "`downriver status` shows what it holds and what was set aside"
            )


def action_by(
    by: str | None, action: ActionKind, subject: str, note: str | None = None, **about: str | None
) -> Action:
    """Make the audit record of something done now, by `by` or the operating system's user."""
    actor = storable(by or f"user:{_user()}")
    safe_note = note and storable(without_secrets(note))
    return Action(datetime.now(UTC), actor, action, storable(subject), safe_note, **about)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container may run as a number that has no name.
        return str(os.getuid())
