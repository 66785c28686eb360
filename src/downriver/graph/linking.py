"""Working out a shape's edges, and working them out again when a schema that it uses changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from downriver.graph.corrections import without_temporary_tables
from downriver.graph.flows import Access, Flows
from downriver.graph.inferred.claims import Statement
from downriver.graph.parsed_flows import add_parsed_flows
from downriver.graph.registry import Registry
from downriver.graph.schemas import Columns, choose_current_schemas, current_schemas, store_schemas
from downriver.graph.shapes import Shape
from downriver.graph.stated_flows import connect_the_rest, stated_flows
from downriver.model.lineage import Evidence
from downriver.model.names import Name, dataset_id, id_of
from downriver.store.derived import (
    accesses,
    bundle_ends,
    bundles,
    edges,
    shapes,
    sought,
    stale_shapes,
    unresolved,
)
from downriver.store.entries import decompress
from downriver.store.queries import delete_in, insert, insert_new, select_in

NAMED = select(accesses.c.name_id, accesses.c.dataset_id)
BUNDLES = select(bundles.c.bundle_id)
# A run that states a dataset's schema, or makes it, does not depend on today's.
DEPENDENT = (
    select(accesses.c.shape_id)
    .join(shapes, shapes.c.id == accesses.c.shape_id)
    .where(shapes.c.has_sql, accesses.c.schema_id.is_(None))
)
SEEKING = select(sought.c.shape_id)


class Linker:
    """Lives for one transaction. Call `finish` last."""

    def __init__(self, connection: Connection, registry: Registry) -> None:
        self._connection = connection
        self._registry = registry
        self._unlinked: list[tuple[str, str]] = []

    def link(self, by_id: Mapping[str, Shape]) -> None:
        all_flows = {shape_id: self._flows(shape) for shape_id, shape in by_id.items()}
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
        for shape_id, flows in all_flows.items():
            for table, made in (
                (accesses, self._access_rows(flows, schema_ids)),
                (edges, self._edge_rows(flows)),
                (sought, [{"dataset_id": self._registry.dataset_id(n)} for n in flows.sought]),
                (bundles, self._store_bundle_ends(flows)),
                (unresolved, [{"reason": reason} for reason in set(flows.unresolved)]),
            ):
                rows[table] += [{"shape_id": shape_id, **row} for row in made]
        for table, table_rows in rows.items():
            insert(self._connection, table, table_rows)

    def unlink(self, shape_ids: Collection[str]) -> None:
        rows = select_in(self._connection, NAMED, accesses.c.shape_id, shape_ids)
        self._unlinked += [(name, dataset) for name, dataset in rows]
        bundled = set(select_in(self._connection, BUNDLES, bundles.c.shape_id, shape_ids))
        for table in (accesses, edges, bundles, unresolved, sought, stale_shapes):
            delete_in(self._connection, table.c.shape_id, shape_ids)
        used = select_in(self._connection, BUNDLES, bundles.c.bundle_id, [k for (k,) in bundled])
        delete_in(self._connection, bundle_ends.c.bundle_id, [k for (k,) in bundled - set(used)])

    def relink(self, shape_ids: list[str]) -> None:
        bodies = select(shapes.c.id, shapes.c.body)
        stored = select_in(self._connection, bodies, shapes.c.id, shape_ids)
        self.unlink(shape_ids)
        self.link({key: msgspec.json.decode(decompress(body), type=Shape) for key, body in stored})

    def finish(self, sighted_datasets: Iterable[str] = ()) -> None:
        """Choose the schemas of all that was touched. SQL that uses a changed one goes stale."""
        unlinked = {dataset for _, dataset in self._unlinked}
        changed = choose_current_schemas(self._connection, unlinked.union(sighted_datasets))
        stale = set(select_in(self._connection, DEPENDENT, accesses.c.dataset_id, changed))
        stale.update(select_in(self._connection, SEEKING, sought.c.dataset_id, changed))
        insert_new(self._connection, stale_shapes, [{"shape_id": key} for (key,) in stale])
        self._registry.remove_unused({name for name, _ in self._unlinked}, unlinked)

    def _flows(self, shape: Shape) -> Flows:
        if shape.script:
            shape = without_temporary_tables(shape, shape.script)
        flows = stated_flows(shape)
        if shape.script:
            add_parsed_flows(flows, shape, shape.script, self._schemas_of)
        connect_the_rest(flows, shape)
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
        """Gives the rows that tie the shape to its bundles."""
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


def next_stale_shapes(connection: Connection) -> list[str]:
    """Those that read nothing which another stale one writes; in a cycle, all of them."""
    touches = select(*accesses.c["shape_id", "dataset_id", "access"]).where(
        accesses.c.shape_id.in_(select(stale_shapes.c.shape_id))
    )
    readers: list[tuple[str, str]] = []
    writers: defaultdict[str, set[str]] = defaultdict(set)
    for shape_id, dataset, access in connection.execute(touches):
        if access == Access.WRITE:
            writers[dataset].add(shape_id)
        else:
            readers.append((shape_id, dataset))
    everything = set(connection.scalars(select(stale_shapes.c.shape_id)))
    blocked = {
        shape_id
        for shape_id, dataset in readers
        if len(writers[dataset]) > (shape_id in writers[dataset])
    }
    return sorted(everything - blocked or everything)
