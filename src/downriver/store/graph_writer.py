"""Writing the graph's tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, bindparam, exists, func, select

from downriver.model.graph import (
    Access,
    Columns,
    FactRecord,
    Projected,
    Sightings,
    Spelling,
    Symlink,
)
from downriver.model.lineage import breadth_first, with_nested
from downriver.model.names import Name, dataset_id, leaf_of
from downriver.store import graph_search as search
from downriver.store.entries import compress
from downriver.store.graph_tables import (
    accesses,
    bundle_ends,
    bundles,
    datasets,
    edges,
    facts,
    gap_keys,
    gaps,
    jobs,
    names,
    schema_columns,
    schemas,
    signatures,
    sought,
    stale_signatures,
    symlinks,
)
from downriver.store.queries import (
    chunks,
    delete_in,
    execute_many,
    insert,
    insert_new,
    select_in,
    upsert,
)
from downriver.store.runs import runs

IDS = {table: select(table.c.id) for table in (names, datasets, jobs, schemas)}
SYMLINKS = select(symlinks)
MEMBERS = select(*datasets.c["id", "node_id", "schema_id", "namespace", "name"])
UPDATE_DATASET = datasets.update().where(datasets.c.id == bindparam("dataset"))
SPANS = select(*signatures.c["id", "first_seen", "last_seen", "sightings"])
SPANS_OF_RUNS = select(
    runs.c.signature_id, func.min(runs.c.first_seen), func.max(runs.c.last_seen), func.count()
).group_by(runs.c.signature_id)
UPDATE_SIGNATURE = signatures.update().where(signatures.c.id == bindparam("signature"))
JOB_IDS = select(signatures.c.id, signatures.c.job_id)
ACCESSED = select(accesses.c.name_id, accesses.c.dataset_id)
WITH_SCHEMA = select(datasets.c.node_id).join(accesses, accesses.c.dataset_id == datasets.c.id)
WITH_SCHEMA = WITH_SCHEMA.where(accesses.c.schema_id.is_not(None))
BUNDLES = select(bundles.c.bundle_id)
# A run that states a dataset's schema, or makes it, does not depend on today's.
DEPENDENT = (
    select(accesses.c.signature_id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(signatures.c.has_sql, accesses.c.schema_id.is_(None))
)
SEEKING = select(sought.c.signature_id)


def write_facts(connection: Connection, records: Iterable[FactRecord]) -> None:
    rows = [
        {"owner_id": owner, "key": fact, "time": time, "tiebreak": tie, "value": _json(value)}
        for time, tie, owner, fact, value in records
    ]
    upsert(connection, facts, rows, if_greater=("time", "tiebreak"))


def add_jobs(connection: Connection, by_id: Mapping[str, Name]) -> None:
    new = _add_new(connection, jobs, {key: _name_columns(name) for key, name in by_id.items()})
    search.index_names(connection, "job", new)


def add_names(connection: Connection, used: Iterable[Spelling], *, pinned: bool = False) -> None:
    """Record these names and their datasets. A `pinned` name stays though no run uses it."""
    name_rows, dataset_rows = {}, {}
    for _, key, identity, name in set(used):
        name_rows[dataset_id(name)] = {"dataset_id": key, "pinned": pinned, **_name_columns(name)}
        dataset_rows[key] = {"node_id": key, **_name_columns(identity)}
    search.index_names(connection, "dataset", _add_new(connection, datasets, dataset_rows))
    new = _add_new(connection, names, name_rows)
    search.index_names(connection, "alias", {k: new[k] for k in new.keys() - dataset_rows.keys()})
    if pinned:
        upsert(connection, names, [{"id": key, **row} for key, row in name_rows.items()])


def remove_unused_names(connection: Connection, unlinked: Collection[tuple[str, str]]) -> None:
    """Delete those of these names and datasets that only a superseded view of a run had."""
    is_accessed = exists().where(accesses.c.name_id == names.c.id)
    is_named = exists().where(names.c.dataset_id == datasets.c.id)
    unused: list[tuple[search.Kind, set[str], ColumnElement[bool]]] = [
        ("alias", {name for name, _ in unlinked}, ~(names.c.pinned | is_accessed)),
        ("dataset", {dataset for _, dataset in unlinked}, ~is_named),
    ]
    for kind, ids, is_unused in unused:
        table = search.TABLES[kind]
        for chunk in chunks(ids):
            removal = table.delete().where(table.c.id.in_(chunk), is_unused)
            rows = connection.execute(removal.returning(table.c.id, table.c.lowered))
            search.unindex_names(connection, kind, {row.id: row.lowered for row in rows})


def add_symlinks(connection: Connection, links: Collection[Symlink]) -> set[str]:
    """Record these symlinks. Gives the new links' sources."""
    new = {(dataset_id(one.name), dataset_id(to.name), t): (one, to) for one, to, t in links}
    sources = {key[0] for key in new}
    for known in select_in(connection, SYMLINKS, symlinks.c.source_name_id, sources):
        new.pop((known.source_name_id, known.target_name_id, known.names_a_table), None)
    add_names(connection, (end for ends in new.values() for end in ends), pinned=True)
    rows = [
        (source, target, one.dataset_id, other.dataset_id, names_a_table)
        for (source, target, names_a_table), (one, other) in new.items()
    ]
    _insert(connection, symlinks, rows)
    return {source.dataset_id for source, _ in new.values()}


def symlinks_around(connection: Connection, dataset_ids: set[str]) -> list[Symlink]:
    """Read every symlink that is connected to one of these datasets, through any chain."""

    def linked(ids: list[str]) -> Iterator[str]:
        yield from (r.target_id for r in select_in(connection, SYMLINKS, symlinks.c.source_id, ids))
        yield from (r.source_id for r in select_in(connection, SYMLINKS, symlinks.c.target_id, ids))

    members = list(breadth_first(dataset_ids, linked))
    links = select_in(connection, SYMLINKS, symlinks.c.source_id, members)
    named = {
        row.id: Spelling(row.node_id, row.id, name, name)
        for row in select_in(connection, MEMBERS, datasets.c.id, members)
        for name in [Name(row.namespace, row.name)]
    }
    return [(named[source], named[target], is_table) for *_, source, target, is_table in links]


def set_nodes(connection: Connection, by_dataset: Mapping[str, str]) -> None:
    rows = [{"dataset": key, "node_id": node} for key, node in by_dataset.items()]
    execute_many(connection, UPDATE_DATASET, rows)


def add_schemas(connection: Connection, by_id: Mapping[str, Columns]) -> None:
    known = {key for (key,) in select_in(connection, IDS[schemas], schemas.c.id, by_id)}
    new = {key: columns for key, columns in by_id.items() if key not in known}
    _insert(connection, schemas, [(key, _json(columns)) for key, columns in new.items()])
    held = {
        (column.name.lower()[: search.MAX_INDEXED_LENGTH], key)
        for key, columns in new.items()
        for column in with_nested(columns)
    }
    _insert(connection, schema_columns, sorted(held))
    search.index_names(connection, "column", {name: name for name, _ in held})


def nodes_with_schemas(
    connection: Connection, signature_ids: Iterable[str], dataset_ids: Iterable[str]
) -> set[str]:
    """Find the nodes of these datasets, and of those that these signatures give a schema."""
    given = select_in(connection, WITH_SCHEMA, accesses.c.signature_id, signature_ids)
    return {r.node_id for r in given + select_in(connection, MEMBERS, datasets.c.id, dataset_ids)}


def set_current_schemas(connection: Connection, by_node: Mapping[str, str | None]) -> set[str]:
    """Give each node its schema. Gives the signatures whose SQL uses one that changed."""
    changed = {
        row.id: by_node[row.node_id]
        for row in select_in(connection, MEMBERS, datasets.c.node_id, by_node)
        if row.schema_id != by_node[row.node_id]
    }
    rows = [{"dataset": key, "schema_id": schema_id} for key, schema_id in changed.items()]
    execute_many(connection, UPDATE_DATASET, rows)
    stale = select_in(connection, DEPENDENT, accesses.c.dataset_id, changed)
    return {key for (key,) in stale + select_in(connection, SEEKING, sought.c.dataset_id, changed)}


def mark_stale(connection: Connection, signature_ids: Iterable[str]) -> None:
    insert_new(connection, stale_signatures, [{"signature_id": key} for key in signature_ids])


def next_stale_signatures(connection: Connection) -> list[str]:
    """List the stale signatures that read nothing which another writes; in a cycle, all of them."""
    stale = select(stale_signatures.c.signature_id)
    touches = select(*accesses.c["signature_id", "dataset_id", "access"])
    rows = connection.execute(touches.where(accesses.c.signature_id.in_(stale))).all()
    writers = defaultdict(set)
    for key, dataset, access in rows:
        if access == Access.WRITE:
            writers[dataset].add(key)
    blocked = {
        key
        for key, dataset, access in rows
        if access != Access.WRITE and len(writers[dataset]) > (key in writers[dataset])
    }
    everything = set(connection.scalars(stale))
    return sorted(everything - blocked or everything)


def add_sightings(connection: Connection, spans: Mapping[str, Sightings]) -> set[str]:
    """Add sightings to the signatures that are known. Gives the ids of the others."""
    known = select_in(connection, SPANS, signatures.c.id, spans)
    rows = [
        (key, min(first, spans[key].first), max(last, spans[key].last), count + spans[key].count)
        for key, first, last, count in known
    ]
    _update_spans(connection, rows)
    return spans.keys() - {row.id for row in known}


def add_signatures(connection: Connection, rows: Iterable[Mapping[str, Any]]) -> None:
    insert(connection, signatures, [{**row, "body": compress(row["body"])} for row in rows])


def recount_signatures(connection: Connection, signature_ids: set[str]) -> set[str]:
    """Count these signatures' runs again, and delete those with none. Gives the deleted."""
    remaining = select_in(connection, SPANS_OF_RUNS, runs.c.signature_id, signature_ids)
    _update_spans(connection, remaining)
    gone = signature_ids - {row.signature_id for row in remaining}
    delete_in(connection, signatures.c.id, gone)
    return gone


def link(connection: Connection, by_signature: Mapping[str, Projected]) -> None:
    """Store what these signatures add to the graph."""
    every = by_signature.values()
    add_names(connection, (name for projected in every for name in projected.spellings))
    add_schemas(connection, {key: of for one in every for key, of in one.schemas.items()})
    with_gaps = [key for key, projected in by_signature.items() if projected.gaps]
    job_ids = {row[0]: row[1] for row in select_in(connection, JOB_IDS, signatures.c.id, with_gaps)}
    rows: defaultdict[Table, list[tuple[Any, ...]]] = defaultdict(list)
    for key, projected in by_signature.items():
        rows[accesses] += [(key, *access) for access in projected.accesses]
        rows[edges] += [(key, *edge) for edge in projected.edges]
        rows[sought] += [(key, dataset) for dataset in projected.sought]
        for bundle, sources, targets, evidence in projected.bundles:
            rows[bundles].append((key, bundle, evidence))
            rows[bundle_ends] += [(bundle, True, end) for end in sources]
            rows[bundle_ends] += [(bundle, False, end) for end in targets]
        if projected.gaps:
            rows[gaps].append((key, msgspec.msgpack.encode(projected.gaps)))
            leaves = {leaf for group in projected.gaps for leaf in group.leaves}
            rows[gap_keys] += [(key, leaf) for leaf in {job_ids.get(key) or "", *leaves}]
    for table, its_rows in rows.items():
        _insert(connection, table, its_rows)


def unlink(connection: Connection, signature_ids: Collection[str]) -> set[tuple[str, str]]:
    """Undo `link`. Gives the ids of the names and datasets that the signatures used."""
    used = select_in(connection, ACCESSED, accesses.c.signature_id, signature_ids)
    bundled = set(select_in(connection, BUNDLES, bundles.c.signature_id, signature_ids))
    for table in (accesses, edges, bundles, gaps, gap_keys, sought, stale_signatures):
        delete_in(connection, table.c.signature_id, signature_ids)
    kept = select_in(connection, BUNDLES, bundles.c.bundle_id, [key for (key,) in bundled])
    delete_in(connection, bundle_ends.c.bundle_id, [key for (key,) in bundled - set(kept)])
    return {(name, dataset) for name, dataset in used}


def _insert(connection: Connection, table: Table, rows: Iterable[tuple[Any, ...]]) -> None:
    keys = table.c.keys()
    insert_new(connection, table, [dict(zip(keys, row, strict=True)) for row in rows])


def _add_new(
    connection: Connection, table: Table, rows: Mapping[str, Mapping[str, Any]]
) -> dict[str, str]:
    """Insert the rows whose ids are new. Gives their names in lower case, by id."""
    new = rows.keys() - {key for (key,) in select_in(connection, IDS[table], table.c.id, rows)}
    insert(connection, table, [{"id": key, **rows[key]} for key in new])
    return {key: rows[key]["lowered"] for key in new}


def _update_spans(connection: Connection, spans: Iterable[Iterable[Any]]) -> None:
    keys = ("signature", "first_seen", "last_seen", "sightings")
    execute_many(connection, UPDATE_SIGNATURE, [dict(zip(keys, s, strict=True)) for s in spans])


def _name_columns(name: Name) -> dict[str, str]:
    lowered, leaf = name.name.lower(), leaf_of(name.name)
    return {"namespace": name.namespace, "name": name.name, "leaf": leaf, "lowered": lowered}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
