"""Filling one catalog's queues: with the conclusions that changed, and the events to relay."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from downriver.delivery.findings import Conclusions, demo_datasets, holds_only_the_demo
from downriver.delivery.publishers.base import PUBLISHERS
from downriver.delivery.publishers.payloads import Conclusion, Health, Letter, Relayed
from downriver.incidents.board import resolutions_of
from downriver.incidents.missing_runs import is_judged_through
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import Resolution
from downriver.model.errors import InputError, StoreError
from downriver.model.names import Name, id_of, job_id
from downriver.model.runs import OWN_PRODUCER, PUBLISHER
from downriver.model.settings import CatalogSettings, Topic
from downriver.projection.projector import catch_up, missing_notes, stored_identities
from downriver.redaction import without_login
from downriver.sources.http import expanded
from downriver.store import log, outbox, publications
from downriver.store.publications import Update
from downriver.store.queries import chunks
from downriver.store.store import Store

# Intake waits while this many are enqueued.
AT_ONCE = 200


class Feeder:
    """Any number of processes may feed one catalog, and each thing is enqueued once."""

    def __init__(self, store: Store, name: str, catalog: CatalogSettings, page: str) -> None:
        self._store = store
        self._name = name
        self._wanted = catalog.send
        self._publisher = PUBLISHERS[catalog.kind]
        # What went out in other terms, such as before the kind was put right, goes again.
        self._terms = catalog.kind, catalog.env
        self._address = _address_of(catalog)
        self._page = page
        self._queues = publications.queues_of(name)
        self.relays = Topic.EVENTS in catalog.send
        self.left_out: Counter[str] = Counter()

    def has_new_address(self, connection: Connection) -> bool:
        known = publications.read_address(connection, self._name)
        return bool(known and self._address and known != self._address)

    def note_address(self) -> None:
        """A new one may be another server's, so everything is sent again."""
        with self._store.writing() as connection:
            if self.has_new_address(connection):
                publications.start_over(connection, self._name)
            if self._address:
                publications.write_address(connection, self._name, self._address)

    def feed_conclusions(self, now: datetime) -> bool:
        """False where it must be called again, since another process got in the way."""
        through = projected(self._store)
        with self._store.reading() as snapshot:
            # Halfway through a rebuild, everything would seem to be gone.
            if not is_judged_through(snapshot, through):
                return False
            revision = publications.revision(snapshot, self._name)
            for updates in chunks(self.updates(snapshot, now), AT_ONCE):
                with self._store.writing() as connection:
                    if publications.revision(connection, self._name) != revision:
                        return False
                    publications.record(connection, self._name, updates, now)
                    revision = publications.revision(connection, self._name)
        return True

    def feed_events(self, now: datetime) -> bool:
        """Whether it moved along the log. The backlog of an outage stays in the log."""
        with self._store.reading() as connection:
            position = publications.read_position(connection, self._name)
            if publications.count_waiting(connection, self._queues.events) >= AT_ONCE:
                return False
            events, reached = self.events_after(connection, position or 0)
        if reached == position:
            return False
        with self._store.writing() as connection:
            if publications.read_position(connection, self._name) == position:
                for subject, body in events:
                    outbox.enqueue(connection, self._queues.events, subject, body, now)
                publications.write_position(connection, self._name, reached)
        return True

    def updates(
        self, connection: Connection, now: datetime, *, afresh: bool = False
    ) -> Iterator[Update]:
        def body(key: str, conclusion: Conclusion) -> str:
            if isinstance(conclusion, Health):
                conclusion = replace(conclusion, ended=self._ended(connection, key, conclusion))
            return msgspec.json.encode(Letter(key, now, self._page, conclusion)).decode()

        standing = publications.standing_digests(connection, self._name)
        conclusions = Conclusions(
            connection, self._wanted, self._publisher, self._made_up(connection)
        )
        for key, conclusion in conclusions:
            digest = id_of(self._terms, conclusion.digest())
            if standing.pop(key, None) != digest or afresh:
                withdrawal = msgspec.json.encode(conclusion.withdrawn()).decode()
                yield Update(key, conclusion.subject, body(key, conclusion), digest, withdrawal)
        # What seems to be gone may only have been set aside.
        absent = [] if missing_notes(connection) else [*standing]
        for key, stored in publications.withdrawals(connection, self._name, absent).items():
            gone: Conclusion = msgspec.json.decode(stored, type=Conclusion)
            yield Update(key, gone.subject, body(key, gone), "", None)
        self.left_out |= conclusions.left_out

    def _ended(self, connection: Connection, key: str, health: Health) -> dict[str, Resolution]:
        """The withdrawal that is stored for a dataset names the incidents last sent for it."""
        stored = publications.withdrawals(connection, self._name, [key]).get(key)
        sent = msgspec.json.decode(stored, type=Health).ended if stored else {}
        open_ids = {incident.id for incident in health.incidents}
        gone = {key: how for key, how in sent.items() if key not in open_ids}
        return gone | resolutions_of(LineageGraph(connection), gone) if gone else {}

    def events_after(self, connection: Connection, seq: int) -> tuple[list[tuple[str, str]], int]:
        """Subjects and bodies for the next events that came over HTTP, and the place reached."""
        page, reached = publications.read_from_source(connection, log.SERVED, seq, AT_ONCE)
        identities = stored_identities(connection)
        messages = []
        for logged in page:
            try:
                event = logged.document()
            except StoreError:
                self.left_out["damaged events"] += 1
                continue
            if reason := self._publisher.why_not_relay(event):
                self.left_out[reason] += 1
            # A conclusion that came back, or another Downriver's, would otherwise go round.
            elif event.get("producer") != OWN_PRODUCER + PUBLISHER:
                about = event.get("job") or event["dataset"]
                name = identities.mapped(Name(about["namespace"], about["name"]))
                body = msgspec.json.encode(Relayed(job_id(name), event)).decode()
                messages.append((f"the event of {name.name} at {event['eventTime']}", body))
        return messages, reached

    def _made_up(self, connection: Connection) -> set[str]:
        """To give a URL for a store of nothing else is to ask for the demo."""
        is_asked_for = "://" in self._name and holds_only_the_demo(connection)
        return set() if is_asked_for else demo_datasets(connection)


def _address_of(catalog: CatalogSettings) -> str | None:
    """A digest of the server's URL, less its login, options and lineage route."""
    with suppress(InputError):
        url = without_login(expanded(catalog.url)).rstrip("/")
        return id_of(url.removesuffix(PUBLISHERS[catalog.kind].route))
    return None


def projected(store: Store) -> int:
    """Catches up, and gives a place in the log that has been reached."""
    with store.reading() as connection:
        through = log.last_seq(connection)
    catch_up(store)
    return through
