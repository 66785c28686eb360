"""What a publisher is, and how the outbox's messages reach one."""

from typing import ClassVar, Protocol

import msgspec

from downriver.delivery.publishers.client import Client
from downriver.delivery.publishers.datahub import DataHubPublisher
from downriver.delivery.publishers.openlineage import MarquezPublisher, OpenLineagePublisher
from downriver.delivery.publishers.openmetadata import OpenMetadataPublisher
from downriver.delivery.publishers.payloads import Health, JobLineage, Letter, Relayed
from downriver.model.events import Document
from downriver.model.lineage import DatasetKind
from downriver.model.settings import CatalogKind, CatalogSettings
from downriver.store.outbox import Message


class Publisher(Protocol):
    """A method that sends raises `UndeliveredError` unless the catalog took all of it."""

    route: ClassVar[str]
    """Where it takes OpenLineage events."""
    kinds: ClassVar[frozenset[DatasetKind]]
    """The kinds of dataset that it has a place for."""
    keeps_jobs: ClassVar[bool]
    """Where not, it keeps only edges and tests of tables, so a profile goes with the outputs."""

    def __init__(self, client: Client, catalog: CatalogSettings) -> None: ...

    @staticmethod
    def why_not_relay(event: Document) -> str | None:
        """What the event is, in the plural, where the catalog would only drop or refuse it."""

    def relay(self, event: Document) -> None: ...

    def send_lineage(self, letter: Letter, lineage: JobLineage) -> None: ...

    def send_health(self, letter: Letter, health: Health) -> None: ...


PUBLISHERS: dict[CatalogKind, type[Publisher]] = {
    CatalogKind.OPENLINEAGE: OpenLineagePublisher,
    CatalogKind.MARQUEZ: MarquezPublisher,
    CatalogKind.DATAHUB: DataHubPublisher,
    CatalogKind.OPENMETADATA: OpenMetadataPublisher,
}


def send_letter(publisher: Publisher, message: Message) -> None:
    letter = msgspec.json.decode(message.body, type=Letter)
    if isinstance(letter.conclusion, JobLineage):
        publisher.send_lineage(letter, letter.conclusion)
    else:
        publisher.send_health(letter, letter.conclusion)


def send_event(publisher: Publisher, message: Message) -> None:
    publisher.relay(msgspec.json.decode(message.body, type=Relayed).event)
