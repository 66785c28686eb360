"""Old entry points, until their callers have moved."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from downriver.model.graph import Columns as Columns
from downriver.model.graph import decode_columns as decode_columns
from downriver.store.graph_reader import StoredRecords
from downriver.store.graph_tables import accesses, datasets, signatures

SIGHTINGS = (
    select(datasets.c.node_id, accesses, signatures.c.last_seen)
    .join(accesses, accesses.c.dataset_id == datasets.c.id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(accesses.c.schema_id.is_not(None))
)


def current_schemas(connection: Connection, dataset_ids: Iterable[str]) -> dict[str, Columns]:
    return StoredRecords(connection).current_schemas(dataset_ids)
