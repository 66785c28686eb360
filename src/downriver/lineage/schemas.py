"""Each dataset's schema: today's, and its history."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from downriver.lineage.edges import Access
from downriver.model.lineage import Column, SchemaVersion, with_nested
from downriver.model.names import id_of
from downriver.store.graph_tables import (
    accesses,
    column_names,
    datasets,
    schema_columns,
    schemas,
    signatures,
)
from downriver.store.queries import execute_many, insert_new, select_in
from downriver.store.runs import runs

Columns = tuple[Column, ...]

SIGHTINGS = (
    select(datasets.c.node_id, accesses, signatures.c.last_seen)
    .join(accesses, accesses.c.dataset_id == datasets.c.id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(accesses.c.schema_id.is_not(None))
)
CURRENT = select(datasets.c.id, schemas.c.columns).join(
    schemas, schemas.c.id == datasets.c.schema_id
)
CANDIDATES = SIGHTINGS.with_only_columns(
    datasets.c.node_id,
    signatures.c.last_seen,
    *accesses.c["access", "schema_is_stated", "schema_id", "signature_id"],
)
CHOSEN = select(*datasets.c["id", "node_id", "schema_id"])
CHOOSE = datasets.update().where(datasets.c.id == bindparam("dataset"))
COLUMNS = msgspec.json.Decoder(Columns)
LONGEST_SOUGHT = 300
SEEN_BY_READER, MADE_BY_SQL, STATED_BY_WRITER = range(3)


class _Candidate(NamedTuple):
    trust: int
    last_seen: datetime
    schema_id: str
    signature_id: str


def store_schemas(connection: Connection, all_columns: Iterable[Columns]) -> dict[Columns, str]:
    ids = {columns: id_of(columns) for columns in set(all_columns)}
    rows = [{"id": key, "columns": msgspec.json.encode(of).decode()} for of, key in ids.items()]
    insert_new(connection, schemas, rows)
    held = sorted(
        {
            (column.name.lower()[:LONGEST_SOUGHT], schema_id)
            for columns, schema_id in ids.items()
            for column in with_nested(columns)
        }
    )
    insert_new(connection, column_names, [{"lowered": name} for name in dict(held)])
    insert_new(connection, schema_columns, [{"lowered": n, "schema_id": key} for n, key in held])
    return ids


def current_schemas(connection: Connection, dataset_ids: Iterable[str]) -> dict[str, Columns]:
    rows = select_in(connection, CURRENT, datasets.c.id, dataset_ids)
    return {dataset: decode_columns(columns) for dataset, columns in rows}


def decode_columns(stored: str) -> Columns:
    return COLUMNS.decode(stored)


def choose_current_schemas(connection: Connection, dataset_ids: Iterable[str]) -> set[str]:
    """Bring these datasets' schemas up to date. Gives the datasets whose schema changed."""
    nodes = {row.node_id for row in select_in(connection, CHOSEN, datasets.c.id, dataset_ids)}
    candidates: defaultdict[str, list[_Candidate]] = defaultdict(list)
    sighted = select_in(connection, CANDIDATES, datasets.c.node_id, nodes)
    for node, last_seen, access, is_stated, schema_id, signature_id in sighted:
        candidates[node].append(
            _Candidate(_trust(access, is_stated), last_seen, schema_id, signature_id)
        )
    chosen = {node: _current(connection, found) for node, found in candidates.items()}
    changes = [
        {"dataset": key, "schema_id": chosen.get(node)}
        for key, node, schema_id in select_in(connection, CHOSEN, datasets.c.node_id, nodes)
        if schema_id != chosen.get(node)
    ]
    execute_many(connection, CHOOSE, changes)
    return {str(change["dataset"]) for change in changes}


def _current(connection: Connection, candidates: list[_Candidate]) -> str:
    """The most trusted schema, unless the table's SQL has since given it another column."""
    best = max(candidates)
    made = max((one for one in candidates if one.trust == MADE_BY_SQL), default=best)
    if made.schema_id == best.schema_id:
        return best.schema_id
    rows = select_in(connection, select(schemas), schemas.c.id, {best.schema_id, made.schema_id})
    columns = {row.id: decode_columns(row.columns) for row in rows}
    stated = {column.name.lower(): column for column in columns[best.schema_id]}
    if all(column.name.lower() in stated for column in columns[made.schema_id]):
        return best.schema_id
    if made.last_seen <= best.last_seen and not _has_new_input(connection, made, best.last_seen):
        return best.schema_id
    merged = tuple(stated.get(column.name.lower(), column) for column in columns[made.schema_id])
    return store_schemas(connection, [merged])[merged]


def _has_new_input(connection: Connection, made: _Candidate, then: datetime) -> bool:
    """Whether a table that the SQL reads has another schema than any that was stated by then."""
    read = select(datasets.c.node_id).join(accesses, accesses.c.dataset_id == datasets.c.id)
    read = read.where(
        accesses.c.signature_id == made.signature_id, accesses.c.access == Access.READ
    )
    stated = SIGHTINGS.with_only_columns(
        datasets.c.node_id, datasets.c.schema_id == accesses.c.schema_id
    ).where(accesses.c.schema_is_stated, signatures.c.first_seen <= then)
    rows = select_in(connection, stated, datasets.c.node_id, set(connection.scalars(read)))
    return {node for node, _ in rows} != {node for node, still_holds in rows if still_holds}


def schema_history(connection: Connection, node_id: str) -> list[SchemaVersion]:
    rows = connection.execute(SIGHTINGS.where(datasets.c.node_id == node_id)).all()
    best = max((_trust(row.access, row.schema_is_stated) for row in rows), default=0)
    schema_of = {
        row.signature_id: row.schema_id
        for row in sorted(rows, key=lambda row: row.schema_id)
        if _trust(row.access, row.schema_is_stated) == best
    }
    seen = select(runs.c.last_seen, runs.c.signature_id)
    timeline = sorted(
        (time, schema_of[signature])
        for time, signature in select_in(connection, seen, runs.c.signature_id, schema_of)
    )
    stored = select_in(connection, select(schemas), schemas.c.id, set(schema_of.values()))
    columns = {row.id: decode_columns(row.columns) for row in stored}
    versions: list[SchemaVersion] = []
    for time, schema_id in timeline:
        if not versions or versions[-1].columns != columns[schema_id]:
            versions.append(SchemaVersion(time, columns[schema_id]))
    return versions


def _trust(access: str, is_stated: bool) -> int:
    """A reader may report only the columns that it used, so a writer's word beats it."""
    if access == Access.READ:
        return SEEN_BY_READER
    return STATED_BY_WRITER if is_stated else MADE_BY_SQL
