"""The catalog's methods for looking after the store."""

import os
from datetime import UTC, date, datetime

from downriver.catalog.methods.base import OpenStore
from downriver.catalog.retaining import horizon_of
from downriver.catalog.settings import locate
from downriver.model.errors import InputError
from downriver.model.reports import Copied, Progress, Pruned
from downriver.model.times import parse_time, spell_time
from downriver.retention.pruning import prune_in_steps
from downriver.store.copying import copy_store, move_store


class KeepingMethods(OpenStore):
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
            raise InputError(f"cannot prune up to {spell_time(horizon)}, which is yet to come")
        pruned = 0
        for count in prune_in_steps(self._store, horizon):
            pruned += count
            if progress:
                progress("Pruning", pruned, None)
        return Pruned(pruned, horizon)
