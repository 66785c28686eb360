"""What an orchestrator asks: whether to send requests here, and whether to restart the process."""

import asyncio
from time import monotonic

from starlette.requests import Request
from starlette.responses import Response

from downriver.model.errors import StoreError
from downriver.projection import attempts
from downriver.server.responses import REASON, as_json, failure
from downriver.store.backlog import Position, read_position
from downriver.store.store import Store

PATIENCE_SECONDS = 3


class Readiness:
    """A backlog that advances is no fault, and nor is a rebuild: intake goes on during both."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting_at: Position | None = None
        self._since = monotonic()

    async def route(self, request: Request) -> Response:
        # Anyone may ask, so where the store is and what it holds stay in the log.
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                # Not in the routes' pool of threads, which slow questions may have filled.
                position, why_stuck = await asyncio.to_thread(self._look)
        except (StoreError, TimeoutError) as error:
            request.scope[REASON] = str(error)
            return failure("the store does not answer", 503)
        if why_stuck:
            request.scope[REASON] = why_stuck
            return failure("the projection is stuck; `downriver status` says where", 503)
        if position.is_rebuilding:
            return as_json({"status": "rebuilding"})
        return as_json({"status": "incomplete" if position.has_skipped else "ok"})

    def _look(self) -> tuple[Position, str | None]:
        with self._store.reading() as connection:
            position = read_position(connection, self._store.label)
        if stuck := attempts.what_hangs(self._store):
            return position, stuck
        if not position.has_backlog or position != self._waiting_at:
            self._waiting_at, self._since = position, monotonic()
        elif monotonic() - self._since > attempts.STUCK_SECONDS:
            return position, f"the projection has not advanced for {attempts.STUCK_SECONDS} s"
        return position, None


async def alive(_: Request) -> Response:
    """A restart would not bring the store back, so this does not ask it."""
    return as_json({"status": "ok"})
