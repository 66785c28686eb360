"""Publishing to one catalog, for a process that runs once or for a long time."""

import logging
from collections.abc import Callable, Hashable
from datetime import datetime, timedelta
from functools import partial
from threading import Thread
from time import monotonic, sleep

from downriver.delivery.dispatcher import Clock, Dispatcher, utc_now
from downriver.delivery.feed import Feeder, projected
from downriver.delivery.publishers.base import PUBLISHERS, send_event, send_letter
from downriver.delivery.publishers.client import CrashedError, DryRun, HttpClient
from downriver.delivery.sending import RefusedError, Sender, UndeliveredError
from downriver.model.delivery import Publication
from downriver.model.errors import InputError, StoreUnavailableError
from downriver.model.reports import Progress
from downriver.model.settings import CatalogSettings, Settings
from downriver.store import log, outbox, publications
from downriver.store.outbox import Message
from downriver.store.progress import WITH_ABSENCES
from downriver.store.store import Store

# MERGED publishing.publishing

logger = logging.getLogger(__name__)

# A look reads the whole graph, so it may take no more than a twentieth of the time.
SHORTEST_REST = timedelta(seconds=30)
REST_PER_SECOND_OF_WORK = 20
LOOK_ANYWAY_AFTER = timedelta(hours=1)
# After this many, a message that is answered with 500 lets those behind it pass.
MAX_ATTEMPTS = 3
MAX_LOOKS = 10
BETWEEN_WARNINGS = timedelta(minutes=5)
PAUSE_SECONDS = 0.5
PATIENCE_SECONDS = 5.0


class Publishing:
    def __init__(
        self, store: Store, name: str, catalog: CatalogSettings, page: str, clock: Clock = utc_now
    ) -> None:
        """Contacts nothing. Raises `InputError` where this process cannot use the catalog."""
        kind = PUBLISHERS[catalog.kind]
        self._client = HttpClient(catalog, kind.route)
        publisher = kind(self._client, catalog)
        self._store = store
        self._name = name
        self._clock = clock
        self._feeder = Feeder(store, name, catalog, page)
        self._queues = publications.queues_of(name)
        senders: dict[str, Sender] = {
            self._queues.conclusions: partial(self._send, partial(send_letter, publisher)),
            self._queues.events: partial(self._send, partial(send_event, publisher)),
        }
        self._dispatcher = Dispatcher(store, senders, clock, keeps_sent=False)
        self._sent = 0
        self._has_noted_address = False
        self._on_sent: Callable[[], None] = lambda: None
        self._on_failure: Callable[[str], None] = self._warn
        self._looking: Thread | None = None
        self._seen: Hashable = None
        self._rest_until = self._look_anyway = self._quiet_until = clock()

    def advance(self) -> None:
        """One turn of a long-running process. It waits neither for the catalog nor for a look."""
        self._note_address()
        self._feed_events()
        if self._clock() >= self._rest_until and not (self._looking and self._looking.is_alive()):
            self._looking = Thread(target=self._look, daemon=True)
            self._looking.start()
        self._dispatcher.start()

    def finish(self, progress: Progress | None = None) -> Publication:
        """Send all that is new, waiting or refused, for as long as the catalog takes it."""
        if progress:
            self._on_sent = lambda: progress(f"Sending to {self._name}", self._sent, None)
        self._on_failure = lambda _: None
        self._note_address()
        if not self._feed_conclusions():
            raise StoreUnavailableError("other processes kept the store too busy to publish")
        with self._store.writing() as connection:
            publications.retry_refused(connection, self._name, self._clock(), eager=True)
        while self._drain(self._queues.events) and self._feed_events():
            pass
        self._drain(self._queues.conclusions)
        with self._store.reading() as connection:
            waiting = publications.count_waiting(connection, *self._queues)
            error = publications.why_waiting(connection, self._name)
            refused = tuple(publications.refusals(connection, self._name))
        if waiting and not error:
            error = "another process is sending them"
        left_out = dict(self._feeder.left_out)
        return Publication(self._name, self._sent, waiting, error, refused, left_out, ())

    def close(self) -> None:
        self._dispatcher.stop(PATIENCE_SECONDS)
        if self._looking:
            self._looking.join(PATIENCE_SECONDS)
        self._client.close()

    def _note_address(self) -> None:
        """Only once, or two processes whose settings differ would start over by turns."""
        if not self._has_noted_address:
            self._feeder.note_address()
            self._has_noted_address = True

    def _feed_conclusions(self) -> bool:
        return any(self._feeder.feed_conclusions(self._clock()) for _ in range(MAX_LOOKS))

    def _feed_events(self) -> bool:
        return self._feeder.relays and self._feeder.feed_events(self._clock())

    def _drain(self, queue: str) -> bool:
        """Whether it was emptied."""
        left, stalls = None, 0
        while stalls < MAX_ATTEMPTS:
            self._dispatcher.drain(queue, eager=True)
            with self._store.reading() as connection:
                before, left = left, publications.count_waiting(connection, queue)
                is_held = not outbox.ready(connection, queue, self._clock(), eager=True)
            if not left:
                return True
            stalls = stalls + 1 if left == before else 1
            if is_held:
                sleep(PAUSE_SECONDS)
        return False

    def _look(self) -> None:
        began, now = monotonic(), self._clock()
        try:
            with self._store.writing() as connection:
                publications.retry_refused(connection, self._name, now, eager=False)
                news = tuple(connection.execute(WITH_ABSENCES).one())
            if (news != self._seen or now >= self._look_anyway) and self._feed_conclusions():
                self._seen, self._look_anyway = news, now + LOOK_ANYWAY_AFTER
        except Exception as error:
            self._warn(str(error))
        rest = timedelta(seconds=(monotonic() - began) * REST_PER_SECOND_OF_WORK)
        self._rest_until = self._clock() + max(rest, SHORTEST_REST)

    def _send(self, send: Sender, message: outbox.Message) -> None:
        try:
            send(message)
        except UndeliveredError as failure:
            self._on_failure(str(failure))
            if isinstance(failure, CrashedError) and message.attempt >= MAX_ATTEMPTS:
                raise RefusedError(str(failure)) from None
            raise
        self._sent += 1
        self._on_sent()

    def _warn(self, reason: str) -> None:
        if self._clock() >= self._quiet_until:
            self._quiet_until = self._clock() + BETWEEN_WARNINGS
            logger.warning("cannot publish to %s, and will try again: %s", self._name, reason)


def usable_catalogs(store: Store, settings: Settings) -> dict[str, Publishing]:
    """The others are left to a process that can use them."""
    usable = {}
    for name, catalog in settings.catalogs.items():
        try:
            usable[name] = Publishing(store, name, catalog, settings.page_address())
        except InputError as error:
            logger.warning("nothing will be published to %s: %s", name, error)
    return usable


# MERGED publishing.dry_run
# The requests that publishing would make.


def dry_run_requests(
    store: Store, name: str, catalog: CatalogSettings, page: str, now: datetime
) -> Publication:
    feeder, queues = Feeder(store, name, catalog, page), publications.queues_of(name)
    projected(store)
    with store.reading() as connection:
        afresh = feeder.has_new_address(connection)
        events = [] if afresh else publications.unsent(connection, queues.events)
        position = 0 if afresh else publications.read_position(connection, name) or 0
        while feeder.relays and position < log.last_seq(connection):
            found, position = feeder.events_after(connection, position)
            events += [Message("", body) for _, body in found]
        updates = list(feeder.updates(connection, now, afresh=afresh))
        replaced = publications.message_ids(connection, name, [update.key for update in updates])
        waiting = publications.unsent(connection, queues.conclusions)
    letters = [message for message in waiting if message.id not in replaced]
    letters += [Message("", update.body) for update in updates]
    client = DryRun()
    publisher = PUBLISHERS[catalog.kind](client, catalog)
    for message in events:
        send_event(publisher, message)
    for message in letters:
        send_letter(publisher, message)
    count, requests = len(events) + len(letters), tuple(client.requests)
    return Publication(name, count, 0, None, (), dict(feeder.left_out), requests)
