"""Turning events and signatures into the graph's records, and keeping a store's up to date.

`mentions_in`, `Resolver` and `choose_schemas` write nothing, so the graph in memory uses them too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from downriver.lineage.parsed_edges import add_parsed_edges, without_temporary_tables
from downriver.lineage.signatures import Signature
from downriver.lineage.stated_edges import Resolution, connect_the_rest, resolve_stated
from downriver.model.events import Event, Facets
from downriver.model.facets import (
    DatasetType,
    Documentation,
    Facet,
    LegacyParent,
    OutputStatistics,
    Ownership,
    Parent,
    QualityAssertions,
    QualityMetrics,
    Reference,
    Survey,
    Symlinks,
    is_deleted,
    read_facet,
)
from downriver.model.gaps import GapGroup
from downriver.model.graph import (
    Access,
    AccessRecord,
    Columns,
    Fact,
    FactRecord,
    GraphRecords,
    Projected,
    SchemaRecord,
    Sightings,
    Spelling,
    Symlink,
    Trust,
)
from downriver.model.lineage import Evidence, grouped, postorder
from downriver.model.names import FILE_SYSTEMS, Identities, Name, dataset_id, id_of, scheme_of
from downriver.model.times import EPOCH
from downriver.store import graph_writer as tables
from downriver.store.graph_reader import StoredRecords
from downriver.store.store import Connection

FACT_READERS: tuple[tuple[Fact, type[Facet], Callable[[Any], object]], ...] = (
    (Fact.OWNERS, Ownership, lambda facet: sorted({owner.name for owner in facet.owners or ()})),
    (Fact.DESCRIPTION, Documentation, lambda facet: facet.description),
    (Fact.TYPE, DatasetType, lambda facet: facet.dataset_type.upper()),
    (Fact.ROWS, OutputStatistics, lambda facet: facet.row_count),
    (Fact.ROWS, QualityMetrics, lambda facet: facet.row_count),
    (Fact.COLUMN_METRICS, QualityMetrics, lambda facet: facet.column_metrics),
    (Fact.ASSERTIONS, QualityAssertions, lambda facet: facet.assertions),
    (Fact.SURVEY, Survey, lambda facet: facet),
)
NOTED_FACETS = frozenset({Symlinks.key, *(kind.key for _, kind, _ in FACT_READERS)})
ENCODE = msgspec.json.Encoder().encode
PACK = msgspec.msgpack.encode

Stated = list[tuple[datetime, Facets]]


class Mentions(NamedTuple):
    """What events say of jobs and datasets, whichever runs they belong to."""

    jobs: dict[str, Name]
    parts: list[Spelling]
    """Shards and partitions. A run's signature keeps only its latest, but all stay as aliases."""
    symlinks: list[Symlink]
    facts: list[FactRecord]


def mentions_in(events: Iterable[Event], identities: Identities) -> Mentions:
    """Gather the events' jobs, names, symlinks and latest facts, decoding each facet only once."""
    jobs: defaultdict[Name, Stated] = defaultdict(list)
    datasets: defaultdict[tuple[str, str], Stated] = defaultdict(list)
    parents: dict[tuple[Name, Name, Name | None], datetime] = {}
    decoded: dict[bytes, tuple[Name, Name | None] | None] = {}
    for event in events:
        time, facets = event.time, event.run_facets
        if job := event.job:
            stated = jobs[job]
            if not NOTED_FACETS.isdisjoint(event.job_facets):
                stated.append((time, event.job_facets))
            said = ENCODE((facets.get(Parent.key), facets.get(LegacyParent.key)))
            if above := decoded.get(said) or decoded.setdefault(said, _parent_and_root(facets)):
                line = (job, *above)
                if parents.setdefault(line, time) < time:
                    parents[line] = time
        for dataset in (*event.inputs, *event.outputs):
            stated, facets = datasets[dataset.namespace, dataset.name], dataset.all_facets
            if not NOTED_FACETS.isdisjoint(facets):
                stated.append((time, facets))

    job_id, named = identities.job_id, {Name(*key): stated for key, stated in datasets.items()}
    owned = [(job_id(job), stated) for job, stated in jobs.items() if stated]
    owned += [(identities.dataset_id(name), stated) for name, stated in named.items() if stated]
    facts = [fact for owner_id, stated in owned for fact in _latest(owner_id, stated)]
    job_names = set(jobs)
    for (job, pipeline, root), time in parents.items():
        if pipeline != job:
            job_names.add(pipeline)
            facts.append(_fact(job_id(job), Fact.PARENT, job_id(pipeline), time))
            if root and root not in (job, pipeline):
                # The root may be further up, so the pipeline's own word on its parent beats this.
                job_names.add(root)
                facts.append(_fact(job_id(pipeline), Fact.PARENT, job_id(root), EPOCH))
    links = [
        (_spelling(name, identities), _spelling(target, identities), is_table)
        for name, stated in named.items()
        for target, is_table in _symlinks(stated)
    ]
    facts += [_fact(to.dataset_id, Fact.TYPE, "TABLE", EPOCH) for _, to, table in links if table]
    latest = {(fact.owner_id, fact.fact): fact for fact in sorted(facts, key=itemgetter(0, 1))}
    return Mentions(
        {job_id(name): identities.mapped(name) for name in job_names},
        [_spelling(name, identities) for name in named if identities.of(name).is_part],
        links,
        list(latest.values()),
    )


def facts_in(facets: Facets) -> Iterator[tuple[Fact, object]]:
    for fact, kind, value_of in FACT_READERS:
        if kind.key not in facets:
            continue
        if is_deleted(facets[kind.key]):
            yield fact, None
        elif (facet := read_facet(facets, kind)) and (value := value_of(facet)) is not None:
            yield fact, msgspec.to_builtins(value)


def merged_nodes(symlinks: Sequence[Symlink]) -> dict[str, str]:
    """Map the datasets that symlinks join to their node: the one of them that people would name."""
    pairs = [pair for one, to, _ in symlinks for pair in ((one, to), (to, one))]
    joined = grouped((one.dataset_id, other.dataset_id) for one, other in pairs)
    names, nodes = {one.dataset_id: one.identity for one, _ in pairs}, dict[str, str]()
    in_catalog = {target.dataset_id for _, target, is_table in symlinks if is_table}

    def rank(key: str) -> tuple[bool, bool, Name]:
        return key not in in_catalog, scheme_of(names[key].namespace) in FILE_SYSTEMS, names[key]

    for key in sorted(names, key=rank):
        if key not in nodes:
            nodes |= dict.fromkeys(postorder([key], joined.__getitem__), key)
    return nodes


class Resolver:
    """Works out what signatures add to the graph, given the schemas that `records` has.

    Where it has none, a schema from a signature upstream stands in, so that SQL which arrives
    together is mostly parsed once. `outdated` then finds where that guess was wrong.
    """

    def __init__(self, records: GraphRecords, identities: Identities) -> None:
        self._records = records
        self._identities = identities
        self._known: dict[str, Columns | None] = {}
        self._guessed: dict[str, Columns] = {}
        self._used: dict[str, Columns | None] = {}

    def resolve(self, by_id: Mapping[str, Signature]) -> dict[str, Projected]:
        signatures = {key: without_temporary_tables(one) for key, one in by_id.items()}
        found = {key: resolve_stated(signature) for key, signature in signatures.items()}
        key_of = self._identities.dataset_id
        stated = [item for one in found.values() for item in one.stated_schemas.items()]
        for (name, _), columns in sorted(stated, key=lambda item: item[0][1] is Access.WRITE):
            self._guessed[key_of(name)] = columns
        writers = grouped((key_of(n), key) for key, s in signatures.items() for n, _ in s.outputs)
        self._read(key_of(n) for s in signatures.values() if s.script for n, _ in s.datasets)

        # Datasets are steps of their own, or many writers and readers of one would be quadratic.
        def upstream(key: str) -> list[str]:
            return [key_of(n) for n, _ in signatures[key].inputs] if key in found else writers[key]

        order = (key for key in postorder(reversed(signatures), upstream) if key in found)
        return {key: self._complete(signatures[key], found[key]) for key in order}

    def outdated(self, resolved: Mapping[str, Projected]) -> set[str]:
        """Find the signatures that were resolved with other schemas than are now current."""
        used = {dataset for projected in resolved.values() for dataset in projected.used_schemas}
        current = self._records.current_schemas(used)
        return {
            key
            for key, projected in resolved.items()
            if any(current.get(dataset) != was for dataset, was in projected.used_schemas.items())
        }

    def _complete(self, signature: Signature, found: Resolution) -> Projected:
        self._used = {}
        if signature.script:
            add_parsed_edges(found, signature, signature.script, self._schemas_of)
        connect_the_rest(found, signature)
        for name, columns in found.derived_schemas.items():
            self._guessed.setdefault(self._identities.dataset_id(name), columns)
        return self._projected(found)

    def _read(self, dataset_ids: Iterable[str]) -> None:
        unread = {key for key in dataset_ids if key not in self._known}
        known = self._records.current_schemas(unread)
        self._known |= {key: known.get(key) for key in unread}

    def _schemas_of(self, names: Iterable[Name]) -> dict[Name, Columns]:
        ids = {name: self._identities.dataset_id(name) for name in names}
        unread = set(ids.values()) - self._used.keys()
        self._read(unread)
        self._used |= {key: self._known[key] or self._guessed.get(key) for key in unread}
        return {name: columns for name, key in ids.items() if (columns := self._used[key])}

    def _projected(self, found: Resolution) -> Projected:
        identities, key_of = self._identities, self._identities.dataset_id
        projected = Projected(sought=set(map(key_of, found.sought)), gaps=self._gaps(found))
        # A run that states a dataset's schema, or makes it, does not depend on today's.
        dependent = set(projected.sought)
        for name, access in found.accesses:
            stated = found.stated_schemas.get((name, access))
            made = found.derived_schemas.get(name) if access is Access.WRITE else None
            columns = stated or made
            if schema_id := id_of(columns) if columns else None:
                projected.schemas[schema_id] = columns or ()
            else:
                dependent.add(key_of(name))
            is_partial = access is Access.DROP and identities.of(name).is_part
            ids, how = (dataset_id(name), key_of(name)), Access.MENTION if is_partial else access
            projected.accesses.append(AccessRecord(*ids, how, schema_id, stated is not None))
            projected.spellings.append(_spelling(name, identities))
        projected.used_schemas = {key: self._used[key] for key in dependent & self._used.keys()}
        for pair, evidence in found.evidence.items():
            ends, links = (key_of(pair[0]), key_of(pair[1])), PACK(found.links[pair])
            projected.edges.append((*ends, evidence, pair in found.columns_known, links))
        for (source, target), facet in found.inferred.items():
            ends, links = (key_of(source), key_of(target)), PACK((target, facet))
            projected.edges.append((*ends, Evidence.INFERRED, False, links))
        for read, written, evidence in found.bundles:
            sources, targets = (sorted(set(map(key_of, names))) for names in (read, written))
            projected.bundles.append((id_of(sources, targets), sources, targets, evidence))
        return projected

    def _gaps(self, found: Resolution) -> list[GapGroup]:
        """Give each gap that names no dataset all those of its signature."""

        def normal(names: Iterable[Name]) -> list[Name]:
            return sorted({self._identities.of(name).name for name in names})

        plain = [gap for gap in found.gaps if not (gap.reads or gap.writes)]
        unplaced = [*([GapGroup(plain, [], [], [], [])] if plain else ()), *found.sql_gaps]
        reads = normal(name for name, how in found.accesses if unplaced and how is Access.READ)
        writes = normal(name for name, how in found.accesses if unplaced and how is not Access.READ)
        placed = [gap for gap in found.gaps if gap.reads or gap.writes]
        return [
            *(GapGroup(gaps, reads, writes, normal(r), normal(w)) for gaps, _, _, r, w in unplaced),
            *(GapGroup([gap], normal(gap.reads), normal(gap.writes), [], []) for gap in placed),
        ]


def choose_schemas(
    records: GraphRecords, nodes: Collection[str]
) -> tuple[dict[str, str | None], dict[str, Columns]]:
    """Choose the id of each node's current schema. Also gives the schemas that this makes up.

    The most trusted one stands, unless the table's SQL has since given it another column.
    """
    chosen: dict[str, str | None] = dict.fromkeys(nodes)
    merged = {}
    for node, its in grouped((one.node, one) for one in records.schema_records(nodes)).items():
        its.sort(key=lambda one: (one.trust, one.last_seen, one.schema_id, one.signature_id))
        best = its[-1]
        made = next((one for one in reversed(its) if one.trust is Trust.MADE_BY_SQL), best)
        chosen[node] = best.schema_id
        if made.schema_id != best.schema_id and (columns := _extended(records, best, made)):
            chosen[node], merged[id_of(columns)] = id_of(columns), columns
    return chosen, merged


def record_mentions(connection: Connection, mentions: Mentions) -> set[str]:
    """Store what events say of jobs and datasets. Gives the datasets that were merged."""
    tables.write_facts(connection, mentions.facts)
    tables.add_names(connection, mentions.parts, pinned=True)
    tables.add_jobs(connection, mentions.jobs)
    linked = tables.add_symlinks(connection, mentions.symlinks)
    nodes = merged_nodes(tables.symlinks_around(connection, linked))
    tables.set_nodes(connection, nodes)
    return set(nodes)


class GraphWriter:
    """Keeps a store's graph in step with its runs, in the transaction that stores them."""

    def __init__(self, connection: Connection, identities: Identities) -> None:
        self._connection = connection
        self._records = StoredRecords(connection)
        self._resolver = Resolver(self._records, identities)
        self._signatures: dict[str, tuple[Signature, str | None]] = {}
        self._seen: dict[str, Sightings] = {}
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
        """Note that a run has this signature."""
        if (seen := self._seen.get(signature_id)) is None:
            seen = self._seen[signature_id] = Sightings(*during, 0, signature.declared)
            self._signatures[signature_id] = signature, job_id
        seen.first, seen.last = min(seen.first, during[0]), max(seen.last, during[1])
        seen.count += is_new_to_run

    def leave(self, signature_id: str) -> None:
        """Note that a run no longer has this signature."""
        self._left.add(signature_id)

    def write(self, merged_datasets: Iterable[str] = ()) -> None:
        """Store all that was noted, once the runs are stored."""
        connection = self._connection
        unknown = tables.add_sightings(connection, self._seen)
        new = {key: one for key, one in self._signatures.items() if key in unknown}
        tables.add_signatures(connection, (self._row(key, *one) for key, one in new.items()))
        resolved = self._resolver.resolve({key: signature for key, (signature, _) in new.items()})
        tables.link(connection, resolved)
        gone = tables.recount_signatures(connection, self._left)
        resolved = {key: projected for key, projected in resolved.items() if key not in gone}
        unlinked = tables.unlink(connection, gone)
        self._settle(resolved, {*self._seen, *self._left}, merged_datasets, unlinked)

    def resolve_again(self, signature_ids: Collection[str]) -> None:
        """Work out these signatures' edges again, after a schema that they use has changed."""
        bodies = self._records.signatures(signature_ids)
        unlinked = tables.unlink(self._connection, signature_ids)
        resolved = self._resolver.resolve(
            {key: msgspec.json.decode(body, type=Signature) for key, body in bodies.items()}
        )
        tables.link(self._connection, resolved)
        self._settle(resolved, resolved, (), unlinked)

    def _settle(
        self,
        resolved: Mapping[str, Projected],
        sighted: Iterable[str],
        merged: Iterable[str],
        unlinked: Collection[tuple[str, str]],
    ) -> None:
        """Choose the schemas of all that was touched. SQL that uses a changed one goes stale."""
        connection = self._connection
        touched = {*merged, *(dataset for _, dataset in unlinked)}
        nodes = tables.nodes_with_schemas(connection, sighted, touched)
        chosen, made_up = choose_schemas(self._records, nodes)
        tables.add_schemas(connection, made_up)
        stale = tables.set_current_schemas(connection, chosen) - resolved.keys()
        tables.mark_stale(connection, stale | self._resolver.outdated(resolved))
        tables.remove_unused_names(connection, unlinked)

    def _row(self, key: str, signature: Signature, job_id: str | None) -> dict[str, Any]:
        return {
            "id": key,
            "job_id": job_id,
            "declared": signature.declared,
            "has_sql": signature.script is not None,
            "priority": signature.priority,
            "reading": signature.reading,
            "body": ENCODE(signature),
            "first_seen": self._seen[key].first,
            "last_seen": self._seen[key].last,
            "sightings": self._seen[key].count,
        }


def _name(reference: Reference) -> Name:
    return Name(reference.namespace, reference.name)


def _parent_and_root(run_facets: Facets) -> tuple[Name, Name | None] | None:
    parent = read_facet(run_facets, Parent) or read_facet(run_facets, LegacyParent)
    return (_name(parent.job), _name(parent.root.job) if parent.root else None) if parent else None


def _spelling(name: Name, identities: Identities) -> Spelling:
    key = identities.dataset_id(name)
    return Spelling(key, key, identities.of(name).name, name)


def _fact(owner_id: str, fact: Fact, value: object, time: datetime) -> FactRecord:
    return FactRecord(time, crc32(ENCODE(value)), owner_id, fact, value)


def _latest(owner_id: str, stated: Stated) -> Iterator[FactRecord]:
    """Yield the facts that may be the latest. A facet that a later one outdates is not decoded."""
    stated.sort(key=itemgetter(0), reverse=True)
    keys = set[str]().union(*map(itemgetter(1), stated))
    for fact, kind, _ in FACT_READERS:
        found_at = None
        for time, facets in stated if kind.key in keys else ():
            if found_at and time < found_at:
                break
            for said, value in facts_in({kind.key: facets[kind.key]}) if kind.key in facets else ():
                if said is fact:
                    found_at = time
                    yield _fact(owner_id, fact, value, time)


def _symlinks(stated: Stated) -> set[tuple[Name, bool]]:
    distinct = {ENCODE(f[Symlinks.key]): f for _, f in stated if Symlinks.key in f}
    return {
        (_name(link), (link.type or "").upper() == "TABLE")
        for facets in distinct.values()
        for link in (read_facet(facets, Symlinks) or Symlinks()).identifiers or ()
        if link.name
    }


def _extended(records: GraphRecords, best: SchemaRecord, made: SchemaRecord) -> Columns | None:
    """Take the columns that SQL has made since a schema was stated, if it lacks any of them."""
    columns = records.schemas({best.schema_id, made.schema_id})
    stated = {column.name.lower(): column for column in columns[best.schema_id]}
    if all(column.name.lower() in stated for column in columns[made.schema_id]):
        return None
    if made.last_seen <= best.last_seen:
        # Older SQL makes newer columns only if an input has a schema that none stated by then.
        inputs = records.input_schemas(made.signature_id)
        then = [r for r in records.schema_records(inputs) if r.is_stated]
        then = [r for r in then if r.first_seen <= best.last_seen]
        if {r.node for r in then} == {r.node for r in then if r.schema_id == inputs[r.node]}:
            return None
    return tuple(stated.get(column.name.lower(), column) for column in columns[made.schema_id])
