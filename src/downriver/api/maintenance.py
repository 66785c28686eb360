"""Copies and prunes the store, on request or on the schedule of `retention_days`."""

import logging
import os
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from time import monotonic

from downriver.api.base import OpenStore
from downriver.api.settings import locate
from downriver.model.errors import InputError
from downriver.model.reports import Copied, Progress, Pruned
from downriver.model.times import format_time, parse_time
from downriver.retention.pruning import prune_in_steps
from downriver.store.copying import copy_store, move_store
from downriver.store.store import Store

logger = logging.getLogger(__name__)

EVERY_SECONDS = 86_400
RETRY_SECONDS = 600
TURN_SECONDS = 0.25


def horizon_of(retention_days: int) -> datetime:
    return datetime.now(UTC) - timedelta(days=retention_days)


class ScheduledPruning:
    """Prunes at the start and then daily, a little at a time, so that alerts do not wait."""

    def __init__(self, store: Store, retention_days: int) -> None:
        self._store = store
        self._days = retention_days
        self._due = monotonic()
        self._steps: Iterator[int] | None = None
        self._pruned = 0

    def advance(self) -> None:
        if self._steps is None:
            if monotonic() < self._due:
                return
            self._steps, self._pruned = prune_in_steps(self._store, horizon_of(self._days)), 0
        steps, self._steps, began = self._steps, None, monotonic()
        self._due = began + RETRY_SECONDS
        for count in steps:
            self._pruned += count
            if monotonic() > began + TURN_SECONDS:
                self._steps = steps
                return
        self._due = began + EVERY_SECONDS
        if self._pruned:
            logger.info("pruned %d events from over %d days ago", self._pruned, self._days)


class MaintenanceMethods(OpenStore):
    def copy(
        self,
        destination: str | os.PathLike[str],
        *,
        move: bool = False,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy the store as of one moment to a new file, or to an empty PostgreSQL database.

        A copy's tokens are suspended. With `move` they keep working, no write is missed, and the
        old place refuses all further use.
        """
        if not os.fspath(destination):
            raise InputError("say where to copy the store: a file path or a postgresql:// URL")
        transfer = move_store if move else copy_store
        return transfer(self._store, locate(destination, self._settings), progress)

    def prune(
        self, before: date | str | None = None, *, progress: Progress | None = None
    ) -> Pruned:
        """Take old runs out of the log for good, keeping the graph, profiles and open incidents.

        By default, those from more than `retention_days` ago.
        """
        if before is not None:
            horizon = parse_time(str(before))
        elif days := self._settings.retention_days:
            horizon = horizon_of(days)
        else:
            raise InputError("say what is old: give a time, or set `retention_days`")
        if horizon > datetime.now(UTC):
            raise InputError(f"cannot prune up to {format_time(horizon)}, which is yet to come")
        pruned = 0
        for count in prune_in_steps(self._store, horizon):
            pruned += count
            if progress:
                progress("Pruning", pruned, None)
        return Pruned(pruned, horizon)
