"""The requests that publishing would make."""

from datetime import datetime

from downriver.model.publishing import Publication
from downriver.model.settings import OtherCatalog
from downriver.outbound.publishers.client import DryRun
from downriver.outbound.publishers.publisher import PUBLISHERS, send_event, send_letter
from downriver.publishing.feeding import Feeder, projected
from downriver.store import cursors, log, publications
from downriver.store.outbox import Message
from downriver.store.store import Store


def foresee_requests(
    store: Store, name: str, catalog: OtherCatalog, page: str, now: datetime
) -> Publication:
    feeder, queues = Feeder(store, name, catalog, page), publications.queues_of(name)
    projected(store)
    with store.reading() as connection:
        afresh = feeder.has_new_address(connection)
        events = [] if afresh else publications.unsent(connection, queues.events)
        position = 0 if afresh else cursors.read_position(connection, name) or 0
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
