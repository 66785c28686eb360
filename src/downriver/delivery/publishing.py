"""Publish to one catalog: fill its queues with what has changed and what to relay, and send it."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from threading import Thread
from time import monotonic, sleep

import msgspec
from msgspec.structs import replace

from downriver.delivery import plugin_tables
from downriver.delivery.dispatcher import Clock, Dispatcher, utc_now
from downriver.delivery.findings import Findings
from downriver.delivery.sending import CatalogClient, DryRunClient
from downriver.incidents.projection import update_incidents
from downriver.incidents.reading import IncidentReader, reading_incidents
from downriver.model.anomalies import Resolution
from downriver.model.delivery import CrashedError, Publication, RefusedError, UndeliveredError
from downriver.model.errors import InputError, StoreError, StoreUnavailableError
from downriver.model.events import Document
from downriver.model.names import Name, id_of, job_id
from downriver.model.reports import Progress
from downriver.model.runs import OWN_PRODUCER, PUBLISHER
from downriver.model.settings import CatalogSettings, Settings, Topic
from downriver.plugins.publishers import PUBLISHERS, Client, Content, Health, Payload
from downriver.projection.projector import catch_up, missing_notes, stored_identities
from downriver.redaction import without_login
from downriver.store import job_activity, log, outbox, publications
from downriver.store.decisions import last_activity
from downriver.store.incidents import is_current
from downriver.store.monitoring import unchecked_kinds
from downriver.store.publications import Update
from downriver.store.store import Connection, Store

logger = logging.getLogger(__name__)

# Intake waits while this many messages are enqueued.
MAX_AT_ONCE = 200
# A scan reads the whole graph, so it may take no more than a twentieth of the time.
MIN_REST = timedelta(seconds=30)
REST_PER_SECOND_OF_WORK = 20
SCAN_ANYWAY_AFTER = timedelta(hours=1)
MAX_SCANS = 10
# After this many, a message that is answered with 500 lets those behind it pass.
MAX_ATTEMPTS = 3
BETWEEN_WARNINGS = timedelta(minutes=5)
PAUSE_SECONDS = 0.5
PATIENCE_SECONDS = 5.0


class _Relayed(msgspec.Struct, frozen=True):
    job_id: str
    """By which `forget` finds it."""
    event: Document


class _Feed:
    """Works out one catalog's messages, and hands each to its publisher."""

    def __init__(
        self, name: str, catalog: CatalogSettings, page: str, dry_run: DryRunClient | None = None
    ) -> None:
        self._name, self._catalog, self._page = name, catalog, page
        self.queues = publications.queues_of(name)
        self.relays = Topic.EVENTS in catalog.send
        self.left_out: Counter[str] = Counter()
        self.clients = ExitStack()
        self.has_client = False
        self.address: str | None = None
        """A digest of the server's URL, less its login, options and lineage route."""

        def connect(url: str, token: str, route: str) -> Client:
            if "${" not in url:
                self.address = id_of(without_login(url).rstrip("/").removesuffix(route))
            self.has_client = True
            return dry_run or self.clients.enter_context(closing(CatalogClient(url, token, route)))

        self._publisher = plugin_tables.create(PUBLISHERS, catalog, connect, is_dry=bool(dry_run))

    def send(self, queue: str, body: str) -> None:
        with plugin_tables.calling(self._catalog.kind):
            if queue == self.queues.events:
                self._publisher.relay(msgspec.json.decode(body, type=_Relayed).event)
            else:
                self._publisher.publish(msgspec.json.decode(body, type=Payload))

    def has_new_address(self, connection: Connection) -> bool:
        known = publications.read_address(connection, self._name)
        return bool(known and self.address and known != self.address)

    def updates(self, reader: IncidentReader, now: datetime, *, afresh: bool) -> Iterator[Update]:
        """List the payloads for what has changed or gone since it was last enqueued."""

        def body(key: str, content: Content) -> str:
            if isinstance(content, Health):
                content = replace(content, ended=self._ended(reader, key, content))
            return msgspec.json.encode(Payload(key, now, self._page, content)).decode()

        connection = reader.connection
        sent = publications.sent_digests(connection, self._name)
        # To give a URL for a store of nothing but the demo is to ask for the demo.
        wants_demo = "://" in self._name and job_activity.holds_only_the_demo(connection)
        demo_nodes = set() if wants_demo else job_activity.demo_datasets(connection)
        findings = Findings(reader, self._catalog.send, self._publisher, demo_nodes)
        # What went out in other terms, such as before the kind was put right, goes again.
        terms = self._catalog.kind, self._publisher.environment
        for key, content in findings:
            digest = id_of(terms, content.digest())
            if sent.pop(key, None) != digest or afresh:
                withdrawal = msgspec.json.encode(content.withdrawn()).decode()
                yield Update(key, content.subject, body(key, content), digest, withdrawal)
        # What seems to be gone may only have been set aside, or have missed its detector.
        absent = [] if missing_notes(connection) else [*sent]
        is_unchecked = bool(unchecked_kinds(connection))
        for key, last in publications.last_sent(connection, self._name, absent).items():
            gone: Content = msgspec.json.decode(last.withdrawal, type=Content)
            if not (is_unchecked and isinstance(gone, Health)):
                yield Update(key, gone.subject, body(key, gone), "", None)
        self.left_out |= Counter({reason: len(ids) for reason, ids in findings.left_out.items()})

    def events_after(self, connection: Connection, seq: int) -> tuple[list[tuple[str, str]], int]:
        """List the next events that came over HTTP, as subject and body, and how far that is."""
        page, reached = publications.read_from_source(connection, log.SERVED, seq, MAX_AT_ONCE)
        identities = stored_identities(connection)
        messages = []
        for logged in page:
            try:
                event = logged.document()
            except StoreError:
                self.left_out["damaged events"] += 1
                continue
            if reason := self._why_not_relay(event):
                self.left_out[reason] += 1
            # A payload that came back, or another Downriver's, would otherwise go round.
            elif event.get("producer") != OWN_PRODUCER + PUBLISHER:
                about = event.get("job") or event["dataset"]
                name = identities.mapped(Name(about["namespace"], about["name"]))
                body = msgspec.json.encode(_Relayed(job_id(name), event)).decode()
                messages.append((f"the event of {name.name} at {event['eventTime']}", body))
        return messages, reached

    def _why_not_relay(self, event: Document) -> str | None:
        # If the plug-in fails here, the event is enqueued, and so is not lost.
        with suppress(UndeliveredError), plugin_tables.calling(self._catalog.kind):
            return self._publisher.why_not_relay(event)
        return None

    def _ended(self, reader: IncidentReader, key: str, health: Health) -> dict[str, Resolution]:
        """Say how a dataset's earlier incidents ended. Its stored withdrawal names them."""
        last = publications.last_sent(reader.connection, self._name, [key]).get(key)
        stored = last.withdrawal if last else None
        sent = msgspec.json.decode(stored, type=Health).ended if stored else {}
        open_ids = {incident.id for incident in health.incidents}
        return {
            key: next((one.group.resolution for one in reader.holding([key])), None) or how
            for key, how in sent.items()
            if key not in open_ids
        }


class Publishing:
    """Publishes to one catalog. Any number of processes may, and each thing is enqueued once."""

    def __init__(
        self, store: Store, name: str, catalog: CatalogSettings, page: str, clock: Clock = utc_now
    ) -> None:
        """Contact nothing, and raise `InputError` if this process cannot use the catalog."""
        self._store, self._name, self._clock = store, name, clock
        self._feed = _Feed(name, catalog, page)
        self._queues = self._feed.queues
        senders = {queue: partial(self._send, queue) for queue in self._queues}
        self._dispatcher = Dispatcher(store, senders, clock, keeps_sent=False)
        self._sent = 0
        self._has_noted_address = False
        self._progress: Progress | None = None
        self._scanning: Thread | None = None
        self._seen: Hashable = None
        self._rest_until = self._scan_anyway = self._quiet_until = clock()

    def advance(self) -> None:
        """Take one turn of a long-running process, without waiting for the catalog or a scan."""
        self._note_address()
        self._enqueue_events()
        if self._clock() >= self._rest_until and not (self._scanning and self._scanning.is_alive()):
            self._scanning = Thread(target=self._scan, daemon=True)
            self._scanning.start()
        self._dispatcher.start()

    def finish(self, progress: Progress | None = None) -> Publication:
        """Send all that is new, waiting or refused, for as long as the catalog takes it."""
        self._progress = progress
        # The result says what failed.
        self._quiet_until = datetime.max.replace(tzinfo=UTC)
        self._note_address()
        if not self._enqueue_changes():
            raise StoreUnavailableError("other processes kept the store too busy to publish")
        with self._store.writing() as connection:
            publications.retry_refused(connection, self._name, self._clock(), eager=True)
        while self._drain(self._queues.events) and self._enqueue_events():
            pass
        self._drain(self._queues.payloads)
        with self._store.reading() as connection:
            waiting = publications.count_waiting(connection, *self._queues)
            error, refused = publications.failures(connection, self._name)
        if waiting and not error:
            error = "another process is sending them"
        left_out = dict(self._feed.left_out)
        return Publication(self._name, self._sent, waiting, error, refused, left_out, ())

    def close(self) -> None:
        self._dispatcher.stop(PATIENCE_SECONDS)
        if self._scanning:
            self._scanning.join(PATIENCE_SECONDS)
        self._feed.clients.close()

    def _note_address(self) -> None:
        """Have everything sent again if the address is new, since it may be another server's."""
        # Only once, or two processes whose settings differ would start over by turns.
        if self._feed.address and not self._has_noted_address:
            with self._store.writing() as connection:
                if self._feed.has_new_address(connection):
                    publications.start_over(connection, self._name)
                publications.write_address(connection, self._name, self._feed.address)
            self._has_noted_address = True

    def _enqueue_changes(self) -> bool:
        return any(self._try_to_enqueue_changes(self._clock()) for _ in range(MAX_SCANS))

    def _try_to_enqueue_changes(self, now: datetime) -> bool:
        """Enqueue what has changed. Return False if another process got in the way."""
        with self._store.reading() as connection:
            through = log.last_seq(connection)
        catch_up(self._store)
        update_incidents(self._store)
        with self._store.reading() as snapshot:
            # Halfway through a rebuild, everything would seem to be gone.
            if not is_current(snapshot, through):
                return False
            reader, revision = IncidentReader(snapshot), outbox.revision(snapshot, self._name)
            updates = self._feed.updates(reader, now, afresh=False)
            while some := list(islice(updates, MAX_AT_ONCE)):
                with self._store.writing() as connection:
                    if outbox.revision(connection, self._name) != revision:
                        return False
                    revision = publications.record(connection, self._name, some, now)
        reader.save(self._store)
        return True

    def _enqueue_events(self) -> bool:
        """Enqueue a few events to relay, and say whether the cursor moved along the log."""
        if not self._feed.relays:
            return False
        with self._store.reading() as connection:
            position = publications.read_position(connection, self._name)
            if publications.count_waiting(connection, self._queues.events) >= MAX_AT_ONCE:
                return False
            events, reached = self._feed.events_after(connection, position or 0)
        if reached == position:
            return False
        with self._store.writing() as connection:
            if publications.read_position(connection, self._name) == position:
                for subject, body in events:
                    outbox.enqueue(connection, self._queues.events, subject, body, self._clock())
                publications.write_position(connection, self._name, reached)
        return True

    def _drain(self, queue: str) -> bool:
        """Send from a queue until it stalls, and say whether it was emptied."""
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

    def _scan(self) -> None:
        began, now = monotonic(), self._clock()
        try:
            with self._store.writing() as connection:
                publications.retry_refused(connection, self._name, now, eager=False)
                activity = last_activity(connection)
            if (activity != self._seen or now >= self._scan_anyway) and self._enqueue_changes():
                self._seen, self._scan_anyway = activity, now + SCAN_ANYWAY_AFTER
        except Exception as error:
            self._warn(str(error))
        rest = timedelta(seconds=(monotonic() - began) * REST_PER_SECOND_OF_WORK)
        self._rest_until = self._clock() + max(rest, MIN_REST)

    def _send(self, queue: str, message: outbox.Message) -> None:
        try:
            self._feed.send(queue, message.body)
        except UndeliveredError as failure:
            self._warn(str(failure))
            if isinstance(failure, CrashedError) and message.attempt >= MAX_ATTEMPTS:
                raise RefusedError(str(failure)) from None
            raise
        self._sent += 1
        if self._progress:
            self._progress(f"Sending to {self._name}", self._sent, None)

    def _warn(self, reason: str) -> None:
        if self._clock() >= self._quiet_until:
            self._quiet_until = self._clock() + BETWEEN_WARNINGS
            logger.warning("cannot publish to %s, and will try again: %s", self._name, reason)


def usable_catalogs(store: Store, settings: Settings) -> dict[str, Publishing]:
    """Prepare the catalogs that this process can use, and warn of the others."""
    usable = {}
    for name, catalog in settings.all_catalogs().items():
        try:
            usable[name] = Publishing(store, name, catalog, settings.page_address())
        except InputError as error:
            logger.warning("nothing will be published to %s: %s", name, error)
    return usable


def dry_run(store: Store, name: str, catalog: CatalogSettings, page: str) -> Publication:
    """List the requests that publishing would make."""
    feed = _Feed(name, catalog, page, client := DryRunClient())
    with reading_incidents(store, partial(catch_up, store)) as reader:
        connection, queues = reader.connection, feed.queues
        afresh = feed.has_new_address(connection)
        events = [] if afresh else [*publications.unsent(connection, queues.events).values()]
        position = 0 if afresh else publications.read_position(connection, name) or 0
        while feed.relays and position < log.last_seq(connection):
            found, position = feed.events_after(connection, position)
            events += [body for _, body in found]
        updates = {u.key: u.body for u in feed.updates(reader, utc_now(), afresh=afresh)}
        waiting = publications.unsent(connection, queues.payloads)
        for replaced in publications.last_sent(connection, name, updates).values():
            waiting.pop(replaced.message_id, None)
    messages = [(queues.events, body) for body in events]
    messages += [(queues.payloads, body) for body in (*waiting.values(), *updates.values())]
    try:
        # A publisher that took no client would really send.
        for queue, body in messages if feed.has_client else ():
            feed.send(queue, body)
    except UndeliveredError as error:
        raise InputError(str(error)) from None
    return Publication(name, len(messages), 0, None, (), dict(feed.left_out), (*client.requests,))
