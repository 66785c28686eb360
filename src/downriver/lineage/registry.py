"""Old entry points, until their callers have moved."""

from collections.abc import Sequence

from downriver.lineage.projection import mentions_in, record_mentions
from downriver.model.events import Event
from downriver.model.names import Identities
from downriver.model.names import leaf_of as leaf_of
from downriver.store.store import Connection


class Registry(Identities):
    def __init__(self, connection: Connection, identities: Identities) -> None:
        self._connection = connection
        self._namespaces = identities._namespaces

    def record(self, events: Sequence[Event]) -> set[str]:
        return record_mentions(self._connection, mentions_in(events, self))
