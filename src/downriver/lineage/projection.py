"""Keeping the graph's tables in step with the runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from downriver.lineage.edges import Access, Flows, Signature
from downriver.lineage.inferred.claims import Statement
from downriver.lineage.parsed_edges import add_parsed_flows, without_temporary_tables
from downriver.lineage.registry import Registry
from downriver.lineage.schemas import (
    Columns,
    choose_current_schemas,
    current_schemas,
    store_schemas,
)
from downriver.lineage.stated_edges import connect_the_rest, stated_flows
from downriver.model.lineage import Evidence
from downriver.model.names import Name, dataset_id, id_of
from downriver.store.entries import compress, decompress
from downriver.store.graph_tables import (
    accesses,
    bundle_ends,
    bundles,
    edges,
    signatures,
    sought,
    stale_signatures,
    unresolved,
)
from downriver.store.queries import delete_in, execute_many, insert, insert_new, select_in
from downriver.store.runs import runs

# MERGED graph.linking
# Working out a signature's edges, and working them out again when a schema that it uses changes.

NAMED = select(accesses.c.name_id, accesses.c.dataset_id)
BUNDLES = select(bundles.c.bundle_id)
# A run that states a dataset's schema, or makes it, does not depend on today's.
DEPENDENT = (
    select(accesses.c.signature_id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(signatures.c.has_sql, accesses.c.schema_id.is_(None))
)
SEEKING = select(sought.c.signature_id)


class Linker:
    """Lives for one transaction. Call `finish` last."""

    def __init__(self, connection: Connection, registry: Registry) -> None:
        self._connection = connection
        self._registry = registry
        self._unlinked: list[tuple[str, str]] = []

    def link(self, by_id: Mapping[str, Signature]) -> None:
        all_flows = {
            signature_id: self._flows(signature) for signature_id, signature in by_id.items()
        }
        self._registry.add_names(name for flows in all_flows.values() for name, _ in flows.accesses)
        schema_ids = store_schemas(
            self._connection,
            (
                columns
                for flows in all_flows.values()
                for columns in (*flows.stated_schemas.values(), *flows.derived_schemas.values())
            ),
        )
        rows: defaultdict[Any, list[dict[str, Any]]] = defaultdict(list)
        for signature_id, flows in all_flows.items():
            for table, made in (
                (accesses, self._access_rows(flows, schema_ids)),
                (edges, self._edge_rows(flows)),
                (sought, [{"dataset_id": self._registry.dataset_id(n)} for n in flows.sought]),
                (bundles, self._store_bundle_ends(flows)),
                (unresolved, [{"reason": reason} for reason in set(flows.unresolved)]),
            ):
                rows[table] += [{"signature_id": signature_id, **row} for row in made]
        for table, table_rows in rows.items():
            insert(self._connection, table, table_rows)

    def unlink(self, signature_ids: Collection[str]) -> None:
        rows = select_in(self._connection, NAMED, accesses.c.signature_id, signature_ids)
        self._unlinked += [(name, dataset) for name, dataset in rows]
        bundled = set(select_in(self._connection, BUNDLES, bundles.c.signature_id, signature_ids))
        for table in (accesses, edges, bundles, unresolved, sought, stale_signatures):
            delete_in(self._connection, table.c.signature_id, signature_ids)
        used = select_in(self._connection, BUNDLES, bundles.c.bundle_id, [k for (k,) in bundled])
        delete_in(self._connection, bundle_ends.c.bundle_id, [k for (k,) in bundled - set(used)])

    def relink(self, signature_ids: list[str]) -> None:
        bodies = select(signatures.c.id, signatures.c.body)
        stored = select_in(self._connection, bodies, signatures.c.id, signature_ids)
        self.unlink(signature_ids)
        self.link(
            {key: msgspec.json.decode(decompress(body), type=Signature) for key, body in stored}
        )

    def finish(self, sighted_datasets: Iterable[str] = ()) -> None:
        """Choose the schemas of all that was touched. SQL that uses a changed one goes stale."""
        unlinked = {dataset for _, dataset in self._unlinked}
        changed = choose_current_schemas(self._connection, unlinked.union(sighted_datasets))
        stale = set(select_in(self._connection, DEPENDENT, accesses.c.dataset_id, changed))
        stale.update(select_in(self._connection, SEEKING, sought.c.dataset_id, changed))
        insert_new(self._connection, stale_signatures, [{"signature_id": key} for (key,) in stale])
        self._registry.remove_unused({name for name, _ in self._unlinked}, unlinked)

    def _flows(self, signature: Signature) -> Flows:
        if signature.script:
            signature = without_temporary_tables(signature, signature.script)
        flows = stated_flows(signature)
        if signature.script:
            add_parsed_flows(flows, signature, signature.script, self._schemas_of)
        connect_the_rest(flows, signature)
        return flows

    def _schemas_of(self, names: Iterable[Name]) -> dict[Name, Columns]:
        ids = {name: self._registry.dataset_id(name) for name in names}
        known = current_schemas(self._connection, set(ids.values()))
        return {name: known[key] for name, key in ids.items() if key in known}

    def _access_rows(self, flows: Flows, schema_ids: dict[Columns, str]) -> list[dict[str, Any]]:
        rows = []
        for name, access in flows.accesses:
            is_part = self._registry.identities.of(name).is_part
            stated = flows.stated_schemas.get((name, access))
            derived = flows.derived_schemas.get(name) if access is Access.WRITE else None
            rows.append(
                {
                    "name_id": dataset_id(name),
                    "dataset_id": self._registry.dataset_id(name),
                    "access": Access.MENTION if access is Access.DROP and is_part else access,
                    "schema_id": schema_ids.get(stated or derived or ()),
                    "schema_is_stated": stated is not None,
                }
            )
        return rows

    def _store_bundle_ends(self, flows: Flows) -> list[dict[str, Any]]:
        """Gives the rows that tie the signature to its bundles."""
        rows = []
        for read, written, evidence in flows.bundles:
            sources, targets = (
                sorted(set(map(self._registry.dataset_id, names))) for names in (read, written)
            )
            key = id_of(sources, targets)
            ends = [
                {"bundle_id": key, "is_source": side is sources, "dataset_id": dataset}
                for side in (sources, targets)
                for dataset in side
            ]
            insert_new(self._connection, bundle_ends, ends)
            rows.append({"bundle_id": key, "evidence": evidence})
        return rows

    def _edge_rows(self, flows: Flows) -> list[dict[str, Any]]:
        known = [(ends, f.evidence, f.columns_known, f.links) for ends, f in flows.between.items()]
        inferred = [
            (ends, Evidence.INFERRED, False, Statement(ends[1], facet))
            for ends, facet in flows.inferred.items()
        ]
        return [
            {
                "source_id": self._registry.dataset_id(source),
                "target_id": self._registry.dataset_id(target),
                "evidence": evidence,
                "columns_known": columns_known,
                "columns": msgspec.msgpack.encode(packed),
            }
            for (source, target), evidence, columns_known, packed in [*known, *inferred]
        ]


def next_stale_signatures(connection: Connection) -> list[str]:
    """Those that read nothing which another stale one writes; in a cycle, all of them."""
    touches = select(*accesses.c["signature_id", "dataset_id", "access"]).where(
        accesses.c.signature_id.in_(select(stale_signatures.c.signature_id))
    )
    readers: list[tuple[str, str]] = []
    writers: defaultdict[str, set[str]] = defaultdict(set)
    for signature_id, dataset, access in connection.execute(touches):
        if access == Access.WRITE:
            writers[dataset].add(signature_id)
        else:
            readers.append((signature_id, dataset))
    everything = set(connection.scalars(select(stale_signatures.c.signature_id)))
    blocked = {
        signature_id
        for signature_id, dataset in readers
        if len(writers[dataset]) > (signature_id in writers[dataset])
    }
    return sorted(everything - blocked or everything)


# MERGED graph.writer

SPANS = select(*signatures.c["id", "first_seen", "last_seen", "sightings"])
SPANS_OF_RUNS = select(
    runs.c.signature_id, func.min(runs.c.first_seen), func.max(runs.c.last_seen), func.count()
).group_by(runs.c.signature_id)
WITH_SCHEMA = select(accesses.c.dataset_id).where(accesses.c.schema_id.is_not(None))
UPDATE = signatures.update().where(signatures.c.id == bindparam("signature"))


@dataclass
class _Sighted:
    job_id: str | None
    signature: Signature
    first: datetime
    last: datetime
    added: int = 0


class GraphWriter:
    """Told of each run's signature, then `write`s, all in the transaction that stored the runs."""

    def __init__(self, connection: Connection, registry: Registry) -> None:
        self._connection = connection
        self._linker = Linker(connection, registry)
        self._sighted: dict[str, _Sighted] = {}
        self._left: set[str] = set()

    def sight(
        self,
        signature_id: str,
        signature: Signature,
        job_id: str | None,
        during: tuple[datetime, datetime],
        *,
        is_new_to_run: bool,
    ) -> None:
        if (seen := self._sighted.get(signature_id)) is None:
            seen = self._sighted[signature_id] = _Sighted(job_id, signature, *during)
        seen.first, seen.last = min(seen.first, during[0]), max(seen.last, during[1])
        seen.added += is_new_to_run

    def leave(self, signature_id: str) -> None:
        """A run had this signature, until more of its events came."""
        self._left.add(signature_id)

    def write(self, merged_datasets: set[str]) -> None:
        new = self._count_sightings()
        self._linker.link(
            {signature_id: self._sighted[signature_id].signature for signature_id in new}
        )
        touched = select_in(
            self._connection, WITH_SCHEMA, accesses.c.signature_id, {*self._sighted, *self._left}
        )
        self._recount(self._left)
        self._linker.finish(merged_datasets | {dataset for (dataset,) in touched})

    def _count_sightings(self) -> list[str]:
        known = select_in(self._connection, SPANS, signatures.c.id, self._sighted)
        self._update_spans(
            (signature_id, min(first, seen.first), max(last, seen.last), count + seen.added)
            for signature_id, first, last, count in known
            for seen in [self._sighted[signature_id]]
        )
        new = self._sighted.keys() - {row.id for row in known}
        rows = [
            {
                "id": signature_id,
                "job_id": seen.job_id,
                "declared": seen.signature.declared,
                "has_sql": seen.signature.script is not None,
                "witness": seen.signature.witness,
                "reading": seen.signature.reading,
                "body": compress(msgspec.json.encode(seen.signature)),
                "first_seen": seen.first,
                "last_seen": seen.last,
                "sightings": seen.added,
            }
            for signature_id, seen in self._sighted.items()
            if signature_id in new
        ]
        insert(self._connection, signatures, rows)
        return list(new)

    def _recount(self, signature_ids: set[str]) -> None:
        remaining = select_in(self._connection, SPANS_OF_RUNS, runs.c.signature_id, signature_ids)
        self._update_spans(remaining)
        gone = signature_ids - {row.signature_id for row in remaining}
        self._linker.unlink(gone)
        delete_in(self._connection, signatures.c.id, gone)

    def _update_spans(self, spans: Iterable[Iterable[Any]]) -> None:
        keys = ("signature", "first_seen", "last_seen", "sightings")
        execute_many(self._connection, UPDATE, [dict(zip(keys, s, strict=True)) for s in spans])
