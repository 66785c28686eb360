"""Reading the projections: whole and up to date, or else a prompt refusal that says why."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep

from sqlalchemy import Connection, func, select

from downriver.model.errors import ProjectionBusyError
from downriver.model.reports import Progress
from downriver.projection.projector import BACKLOG, REBUILD, RebuildBeganError, advance
from downriver.store.derived import skipped
from downriver.store.store import Store

# A log as short as this is projected in about the time that waiting would take.
MAX_SHORT_LOG = 2_000
# Whoever rebuilds holds the write lock nearly all the time.
ABANDONED_SECONDS = 1
REBUILD_WAIT_SECONDS = 2
POLL_SECONDS = 0.02

SKIPPED = select(func.count()).select_from(skipped)


@contextmanager
def reading_caught_up(store: Store, *, judged: bool, may_rebuild: bool) -> Iterator[Connection]:
    """A read transaction that sees all that was in the log, and never half a rebuild."""
    while True:
        catch_up_to_read(store, judged=judged, may_rebuild=may_rebuild)
        with store.reading() as connection:
            if connection.scalar(REBUILD) is None:
                yield connection
                return


def catch_up_to_read(
    store: Store, progress: Progress | None = None, *, judged: bool = True, may_rebuild: bool = True
) -> None:
    """Like `catch_up`, but raises `ProjectionBusyError` while another process rebuilds.

    A rebuild that nobody is at, as after an upgrade, is done here if `may_rebuild`.
    """
    while True:
        with store.reading() as connection:
            backlog = connection.execute(BACKLOG).one()
        if backlog.rebuild and backlog.last > MAX_SHORT_LOG and _is_rebuilt(store, may_rebuild):
            continue
        with suppress(RebuildBeganError):
            return advance(store, backlog, progress, judged=judged)


def _is_rebuilt(store: Store, may_rebuild: bool) -> bool:
    """Waits a moment for that. False where the rebuild is left to the caller."""
    began, is_attended = monotonic(), not may_rebuild
    while True:
        with store.reading() as connection:
            backlog = connection.execute(BACKLOG).one()
        if backlog.rebuild is None:
            return True
        is_attended = is_attended or store.is_locked()
        if not is_attended and monotonic() > began + ABANDONED_SECONDS:
            return False
        if is_attended and monotonic() > began + REBUILD_WAIT_SECONDS:
            share = min(backlog.position / max(backlog.last, 1), 0.99)
            raise ProjectionBusyError(f"the store is rebuilding ({share:.0%} done); try again soon")
        sleep(POLL_SECONDS)


def missing_notes(connection: Connection) -> tuple[str, ...]:
    """A caveat for any answer, where part of the log is not in the projections."""
    if count := connection.scalar(SKIPPED):
        parts = "1 part of the log" if count == 1 else f"{count:,} parts of the log"
        return (
            f"{parts} could not be projected, so this may be incomplete. "
            "`downriver status` says why.",
        )
    return ()
