"""Drain the outbox: in order for each receiver, and each receiver in a thread of its own."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event, Thread
from time import monotonic

from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.model.errors import StoreError
from downriver.store import outbox
from downriver.store.outbox import Message
from downriver.store.store import Connection, Store

logger = logging.getLogger(__name__)

# Well over the time that a sender allows one attempt.
CLAIM = timedelta(minutes=1)
FIRST_BACKOFF = timedelta(seconds=5)
MAX_BACKOFF = timedelta(minutes=10)

Sender = Callable[[Message], None]
"""Delivers to one receiver, or raises `UndeliveredError`."""
Clock = Callable[[], datetime]
utc_now: Clock = partial(datetime.now, UTC)


@dataclass
class Dispatcher:
    """Sends what waits in the outbox.

    Any number may drain one store. A message is repeated only if its answer was lost.
    """

    store: Store
    senders: Mapping[str, Sender]
    clock: Clock
    keeps_sent: bool = True
    _threads: dict[str, Thread] = field(default_factory=dict)
    _stopping: Event = field(default_factory=Event)

    def start(self, *, eager: bool = False) -> None:
        """Begin to send what is due, without waiting. `eager` cuts any backoff short."""
        busy = {name for name, thread in self._threads.items() if thread.is_alive()}
        with self.store.reading() as connection:
            for name in self.senders.keys() - busy:
                if outbox.ready(connection, name, self.clock(), eager=eager):
                    thread = Thread(target=self._drain_or_warn, args=(name, eager), daemon=True)
                    self._threads[name] = thread
                    thread.start()

    def finish(self, patience_seconds: float, *, eager: bool = False) -> None:
        """Send what can be sent in that time, and then begin nothing more."""
        deadline = monotonic() + patience_seconds
        # A thread that was about to end has not seen the latest messages, hence the second turn.
        for is_eager in (eager, False):
            if monotonic() < deadline:
                self.start(eager=is_eager)
            self._join(deadline)
        self._stopping.set()

    def stop(self, patience_seconds: float) -> None:
        """Begin nothing more, and wait that long for the answers to what is under way."""
        self._stopping.set()
        self._join(monotonic() + patience_seconds)

    def drain(self, receiver: str, *, eager: bool = False) -> None:
        """Send in this thread, until nothing is left or a message must wait."""
        with self.store.writing() as connection:
            message = self._claim(connection, receiver, eager)
        while message:
            failure = attempt(self.senders[receiver], message)
            with self.store.writing() as connection:
                may_go_on = self._record_result(connection, message, failure)
                message = self._claim(connection, receiver, eager) if may_go_on else None

    def _join(self, deadline: float) -> None:
        for thread in self._threads.values():
            thread.join(max(deadline - monotonic(), 0))

    def _drain_or_warn(self, receiver: str, eager: bool) -> None:
        try:
            self.drain(receiver, eager=eager)
        except StoreError as error:
            logger.warning("cannot use the outbox, and will try again: %s", error)

    def _claim(self, connection: Connection, receiver: str, eager: bool) -> Message | None:
        if self._stopping.is_set():
            return None
        now = self.clock()
        return outbox.claim(connection, receiver, now, now + CLAIM, eager=eager)

    def _record_result(
        self, connection: Connection, message: Message, failure: UndeliveredError | None
    ) -> bool:
        """Record how an attempt went, and say whether the next message may follow."""
        now = self.clock()
        if failure is None:
            (outbox.mark_sent if self.keeps_sent else outbox.remove)(connection, message)
        elif isinstance(failure, RefusedError):
            outbox.mark_failed(connection, message, str(failure), now)
        else:
            due = now + min(FIRST_BACKOFF * (1 << min(message.attempt - 1, 16)), MAX_BACKOFF)
            outbox.postpone(connection, message, str(failure), due, now + failure.retry_after)
            return False
        return True


def attempt(send: Sender, message: Message) -> UndeliveredError | None:
    try:
        send(message)
    except UndeliveredError as failure:
        return failure
    except Exception as error:
        # Its text might quote the URL. It is final, since it would block the queue for ever.
        return RefusedError(f"sending raised {type(error).__name__}")
    return None
