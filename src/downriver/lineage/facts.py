"""Old entry points, until their callers have moved."""

from collections.abc import Iterable
from typing import Any

from downriver.lineage.search import latest_facts
from downriver.model.graph import Fact as Fact
from downriver.store.graph_reader import StoredRecords
from downriver.store.store import Connection


def read_facts(connection: Connection, owners: Iterable[str], wanted: Iterable[Fact]) -> Any:
    return latest_facts(StoredRecords(connection), "job", owners, *wanted)
