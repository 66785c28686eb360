"""Taking events from many senders at once, through one writer that commits in groups."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from downriver.model.errors import StoreUnavailableError
from downriver.store import log
from downriver.store.entries import Entry
from downriver.store.store import Store

logger = logging.getLogger(__name__)

MAX_REQUESTS = 1_000
MAX_BYTES = 256 << 20
ENOUGH_FOR_A_GROUP = 256
FULL = "too many events are waiting to be stored"

Delivery = tuple[list[Entry], asyncio.Future[None]]


class CommitQueue:
    """For use within one event loop."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.requests = self.bytes = 0
        """What has been let in, and not yet answered."""
        self.accepted = self.duplicates = 0
        self._waiting: list[Delivery] = []
        self._writing: asyncio.Task[None] | None = None
        self._writer = ThreadPoolExecutor(1, "commits")
        self._last_failure: str | None = None

    def commit(self, entries: list[Entry]) -> asyncio.Future[None]:
        committed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((entries, committed))
        self._writing = self._writing or asyncio.create_task(self._write())
        return committed

    async def close(self) -> None:
        if self._writing:
            await self._writing
        self._writer.shutdown()

    async def _write(self) -> None:
        while self._waiting:
            await self._gather()
            group, self._waiting = self._waiting, []
            failure = await asyncio.get_running_loop().run_in_executor(
                self._writer, self._append, [entry for entries, _ in group for entry in entries]
            )
            for committed in (committed for _, committed in group if not committed.cancelled()):
                committed.set_exception(failure) if failure else committed.set_result(None)
        self._writing = None

    async def _gather(self) -> None:
        """A commit costs as much as twenty events, so requests that have arrived join first."""
        gathered = 0
        while gathered < len(self._waiting) < ENOUGH_FOR_A_GROUP:
            gathered = len(self._waiting)
            # One turn of the loop reads the sockets, and the next runs their requests.
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    def _append(self, entries: list[Entry]) -> Exception | None:
        try:
            with self._store.writing() as connection:
                added = log.append(connection, entries, log.SERVED)
        except Exception as error:
            if str(error) != self._last_failure:
                logger.warning("cannot store events: %s", error)
            self._last_failure = str(error)
            return error
        self._last_failure = None
        self.accepted += added
        self.duplicates += len(entries) - added
        return None


class Place:
    """One request's share of the queue, from its first byte until it is answered."""

    def __init__(self, queue: CommitQueue) -> None:
        self._queue = queue
        self._bytes = 0
        self._is_counted = False

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.bytes -= self._bytes
        self._queue.requests -= self._is_counted

    def grow(self, size: int) -> None:
        if self._queue.bytes + size > MAX_BYTES:
            raise StoreUnavailableError(FULL)
        self._queue.bytes += size
        self._bytes += size

    def join(self) -> None:
        """Once its body is whole, so that idle connections cannot fill the queue."""
        if self._queue.requests >= MAX_REQUESTS:
            raise StoreUnavailableError(FULL)
        self._queue.requests += 1
        self._is_counted = True
