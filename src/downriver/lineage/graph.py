"""The lineage graph, read a neighbourhood at a time from a store or from memory."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property, partial
from itertools import product

import msgspec

from downriver.lineage.bundles import MAX_EDGES, Bundle, Bundles
from downriver.lineage.inferred.edges import InferredEdge, InferredEdges
from downriver.lineage.search import Found, describe_datasets, describe_jobs, find_in, latest_facts
from downriver.lineage.validity import Validity
from downriver.model.errors import TooManyEdgesError
from downriver.model.gaps import Gap
from downriver.model.graph import (
    Access,
    ColumnLink,
    Columns,
    Direction,
    EdgeRecord,
    Fact,
    GraphRecords,
    Sightings,
    Sort,
    column_ends,
    total,
)
from downriver.model.lineage import ColumnEdge, Dataset, Edge, Evidence, Job, Lineage, grouped
from downriver.model.names import Name
from downriver.store.graph_reader import StoredRecords
from downriver.store.store import Connection

STRENGTH = list(Evidence).index
LINKS = msgspec.msgpack.Decoder(list[ColumnLink])


@dataclass(eq=False)
class GraphEdge:
    """One job's edge between two nodes, gathered from every signature that has it.

    An inferred edge has no job.
    """

    source: str
    target: str
    job_id: str | None
    records: list[EdgeRecord] = field(default_factory=list)
    current: bool = False
    columns_known: bool = False
    """Inference never makes this true: it cannot see every use of a column."""
    inferred: InferredEdge | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.target, self.job_id or ""

    @cached_property
    def seen(self) -> Sightings:
        return total(record.seen for record in self.records)

    @property
    def evidence(self) -> Evidence:
        return min((Evidence(record.evidence) for record in self.records), key=STRENGTH)

    @property
    def confidence(self) -> float | None:
        """None unless the edge itself is inferred, whatever its columns are."""
        return self.inferred.confidence if self.inferred else None

    @property
    def latest_record(self) -> EdgeRecord:
        return max(self.records, key=lambda record: record.recency)

    def near(self, direction: Direction) -> str:
        return self.source if direction == "downstream" else self.target

    def far(self, direction: Direction) -> str:
        return self.target if direction == "downstream" else self.source


def stored_graph(
    connection: Connection, at: datetime | None = None, closed: Collection[str] = ()
) -> "LineageGraph":
    """Open a store's graph for one transaction. With `at`, it knows nothing that happened later."""
    return LineageGraph(StoredRecords(connection, at), closed)


def edge_in(bundle: Bundle, source: str, target: str) -> GraphEdge:
    """Make one edge of a current bundle."""
    return GraphEdge(source, target, bundle.job_id, bundle.records, current=True)


class LineageGraph:
    """Traversal over `GraphRecords`. Open one with `stored_graph` or `memory_graph`.

    A wide job's edges are kept as bundles. `edges`, `walk` and `whole` list those, and raise
    `TooManyEdgesError` past `MAX_EDGES` in all. What must never refuse takes `unbundled_edges` and
    `bundles`, or else `spanning_edges`. No walk leads into the nodes that are `closed`.
    """

    def __init__(
        self, records: GraphRecords, closed: Collection[str] = (), *, keeps_seldom: bool = False
    ) -> None:
        self.records = records
        self.closed = closed
        self.validity = Validity(records, keeps_seldom=keeps_seldom)
        self._bundles = Bundles(records, self.validity, closed)
        self._listed_from_bundles = 0
        self._known = defaultdict[tuple[Direction, bool], dict[str, list[GraphEdge]]](dict)
        """By direction and whether bundles are included, then by node."""
        self._inferred = InferredEdges(records, self.validity, self._known_hops)
        self._turned: set[InferredEdge] = set()
        self._inferred_edge = cache(_inferred_edge)
        self._datasets: dict[str, Dataset] = {}
        self.column_edges = cache(self._read_column_edges)

    @cached_property
    def with_seldom_inputs(self) -> "LineageGraph":
        """The same graph, where what a job reads only now and then is still current."""
        return LineageGraph(self.records, self.closed, keeps_seldom=True)

    @property
    def is_empty(self) -> bool:
        return not self.records.nodes(1)

    def find(self, text: str, namespace: str | None, *sorts: Sort) -> Found:
        """Find the dataset or job that a person means, or raise an error that helps them."""
        return find_in(self.records, text, namespace, sorts)

    def datasets(self, nodes: Iterable[str]) -> dict[str, Dataset]:
        wanted = sorted(set(nodes))
        if unread := [node for node in wanted if node not in self._datasets]:
            self.validity.prepare(unread)
            self._datasets |= describe_datasets(self.records, unread, self.validity.dropped)
        return {node: self._datasets[node] for node in wanted if node in self._datasets}

    def jobs(self, job_ids: Iterable[str | None]) -> dict[str, Job]:
        """Describe these jobs, and the pipelines above them."""
        return describe_jobs(self.records, filter(None, job_ids))

    def schemas(self, nodes: Iterable[str]) -> dict[str, Columns]:
        return self.records.current_schemas(nodes)

    def descriptions(self, ids: Collection[str]) -> dict[str, str]:
        """Read the descriptions of these nodes and jobs."""
        read = partial(latest_facts, self.records)
        found = read("job", ids, Fact.DESCRIPTION) | read("dataset", ids, Fact.DESCRIPTION)
        return {key: of[Fact.DESCRIPTION] for key, of in found.items() if of[Fact.DESCRIPTION]}

    def datasets_of_job(self, job_id: str) -> tuple[set[str], list[str]]:
        """List what a job reads, by its current edges where it has any, and what it writes."""
        touched = self.records.accesses_of_job(job_id)
        written = sorted(node for node, access in touched if access == Access.WRITE)
        read = {e.source for e in self.spanning_edges(written, "upstream") if e.job_id == job_id}
        return read or {node for node, access in touched if access == Access.READ}, written

    def whole(self, *, columns: bool = False) -> Lineage:
        """Describe every edge ever seen; with `at`, only what stood then."""
        nodes = self.records.nodes()
        bundled = self._bundles.at(nodes, "downstream")
        edges = self._gather(self.records.edges(None, "downstream"), bundled, "downstream")
        edges += [self._inferred_edge(edge, False) for edge in self.inferred() if edge.is_edge]
        if at := self.records.at:
            nodes = [dataset.id for dataset in self.standing(nodes)]
            edges = [edge for edge in edges if edge.current]
        return self.describe(nodes, edges, columns=columns, lapsed=not at, gaps=self.gaps())

    def standing(self, nodes: Iterable[str]) -> list[Dataset]:
        """Describe those of these nodes that exist at the graph's time."""
        known = self.datasets(self.records.seen_by_then(nodes))
        return [dataset for dataset in known.values() if not dataset.dropped]

    def describe(
        self,
        nodes: Iterable[str],
        edges: Iterable[GraphEdge],
        *,
        columns: bool = False,
        lapsed: bool = False,
        gaps: tuple[Gap, ...] = (),
    ) -> Lineage:
        """Turn these nodes and edges into values, in an order that depends only on their names."""
        unique = {edge.key: edge for edge in edges}
        ordered = [unique[key] for key in sorted(unique)]
        described = self.datasets({*nodes, *(end for key in unique for end in key[:2])})
        jobs = self.jobs(edge.job_id for edge in ordered)
        links = (link for edge in ordered for link in self.column_edges(edge))
        return Lineage(
            datasets=tuple(sorted(described.values(), key=lambda d: (d.namespace, d.name, d.id))),
            jobs=tuple(sorted(jobs.values(), key=lambda job: (job.namespace, job.name))),
            edges=tuple(_described(edge, jobs.get(edge.job_id or "")) for edge in ordered),
            gaps=gaps,
            columns=tuple(link for link in links if lapsed or link.current) if columns else None,
        )

    def edges(
        self, nodes: Sequence[str], direction: Direction, *, bundled: bool = True
    ) -> list[GraphEdge]:
        """List the current edges out of, or into, these nodes."""
        edges = self.known_edges(nodes, direction, bundled=bundled)
        if found := self._inferred.placed(self._inferred.touching(nodes)):
            place = {node: index for index, node in enumerate(nodes)}
            inferred = (self._inferred_edge(e, e in self._turned) for e in found if e.is_edge)
            edges += [edge for edge in inferred if edge.current and edge.near(direction) in place]
            edges.sort(key=lambda edge: place[edge.near(direction)])
        return [edge for edge in edges if edge.target not in self.closed]

    def unbundled_edges(self, nodes: Sequence[str], direction: Direction) -> list[GraphEdge]:
        """List those of `edges` that are not in `bundles`."""
        return self.edges(nodes, direction, bundled=False)

    def known_edges(
        self, nodes: Sequence[str], direction: Direction, *, bundled: bool = True
    ) -> list[GraphEdge]:
        """List those of `edges` that are not inferred."""
        known = self._known[direction, bundled and self.records.has_bundles]
        if unread := [node for node in nodes if node not in known]:
            bundles = self._bundles.at(unread, direction) if bundled else {}
            edges = self._gather(self.records.edges(unread, direction), bundles, direction)
            by_node = grouped((edge.near(direction), edge) for edge in edges if edge.current)
            known |= {node: by_node[node] for node in unread}
        return [edge for node in nodes for edge in known[node]]

    def spanning_edges(
        self, nodes: Sequence[str], direction: Direction, crossed: set[Bundle] | None = None
    ) -> list[GraphEdge]:
        """List `edges`, with only enough of a bundle's to touch each of its ends.

        Bundles in `crossed` are left out, and the others are added to it.
        """
        edges = self.unbundled_edges(nodes, direction)
        return edges + self._spanning(nodes, direction, set() if crossed is None else crossed)

    def edges_of_jobs(
        self, job_ids: Collection[str | None], targets: Sequence[str]
    ) -> list[GraphEdge]:
        """List those of `known_edges` into the targets that are these jobs' own."""
        bundled = self._bundles.at(targets, "upstream")
        bundled = {bundle: near for bundle, near in bundled.items() if bundle.job_id in job_ids}
        records = [r for r in self.records.edges(targets, "upstream") if r.job_id in job_ids]
        return [edge for edge in self._gather(records, bundled, "upstream") if edge.current]

    def bundles(
        self, nodes: Collection[str], direction: Direction, *, lapsed: bool = False
    ) -> dict[Bundle, list[str]]:
        """Find the current bundles out of, or into, these nodes, each with its nodes."""
        found = self._bundles.at(nodes, direction)
        if lapsed:
            return found
        return {
            current: live
            for bundle, near in found.items()
            if (current := bundle.current)
            if (live := [node for node in near if node in current.near[direction]])
        }

    def check_edges(self, count: int, widest: Bundle) -> None:
        """Refuse to go on where a question takes so many edges of bundles."""
        if count > MAX_EDGES:
            job = self.jobs([widest.job_id]).get(widest.job_id or "")
            raise TooManyEdgesError(
                f"the answer takes over {MAX_EDGES:,} edges, which is the limit: "
                f"{f'the job {job.name}' if job else 'an event'} joins each of "
                f"{len(widest.sources):,} inputs to each of {len(widest.targets):,} outputs. "
                "Ask about one dataset, to a smaller depth"
            )

    def inferred(self, between: tuple[str, str] | None = None) -> list[InferredEdge]:
        """List all that inference ever found, or that between two nodes, edges or not."""
        found = self._inferred.between(*between) if between else self._inferred.touching(None)
        return self._inferred.placed(found)

    def walk(
        self, start: Iterable[str], way: Direction, depth: int | None = None, spanning: bool = False
    ) -> Iterator[GraphEdge]:
        """Yield the current edges that lead on from `start`, nearest first."""
        step = partial(self.spanning_edges, crossed=set()) if spanning else self.edges
        seen = set(start)
        frontier, hops = sorted(seen), 0
        while frontier and hops != depth:
            edges = step(frontier, way)
            yield from edges
            frontier, hops = sorted({edge.far(way) for edge in edges} - seen), hops + 1
            seen.update(frontier)

    def spanning_walk(self, start: Iterable[str], direction: Direction) -> Iterator[GraphEdge]:
        """Reach what `walk` does, by routes as short, but cross each bundle only once."""
        return self.walk(start, direction, spanning=True)

    def routes_from(self, start: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Find a shortest route to each node of `start` and downstream of it, nearest first."""
        routes: dict[str, tuple[str, ...]] = {node: (node,) for node in sorted(start)}
        for edge in self.spanning_walk(list(routes), "downstream"):
            routes.setdefault(edge.target, (*routes[edge.source], edge.target))
        return routes

    def sources_upstream(self, start: Collection[str]) -> defaultdict[str, set[str]]:
        """Map each node at or above `start` to what it is made from. A bundle's key is a node."""
        nodes = sorted({*start, *(edge.source for edge in self.spanning_walk(start, "upstream"))})
        sources = defaultdict(set)
        for edge in self.unbundled_edges(nodes, "upstream"):
            sources[edge.target].add(edge.source)
        for bundle, targets in self.bundles(nodes, "upstream").items():
            sources[bundle.key].update(bundle.sources)
            for target in targets:
                sources[target].add(bundle.key)
        return sources

    @contextmanager
    def leading_away_from(self, origin: str) -> Iterator[None]:
        """Turn each inferred edge of unknown direction so that a change at `origin` follows it."""
        seen, frontier, crossed, turned = {origin}, [origin], set[Bundle](), set()
        while frontier:
            reached = {e.target for e in self.spanning_edges(frontier, "downstream", crossed)}
            for edge in self.unbundled_edges(frontier, "upstream"):
                if edge.inferred and edge.inferred.may_run_either_way and edge.source not in seen:
                    turned.add(edge.inferred)
                    reached.add(edge.source)
            frontier = sorted(reached - seen)
            seen |= reached
        self._turned = turned
        try:
            yield
        finally:
            self._turned = set()

    def gaps(self) -> tuple[Gap, ...]:
        """List every current gap."""
        return self.validity.gaps(None)

    def gaps_touching(
        self, *, read: Iterable[str] = (), written: Iterable[str] = (), job_id: str | None = None
    ) -> tuple[Gap, ...]:
        """List the current gaps that may read these nodes, or write those, or are this job's."""
        return self.validity.gaps((read, written, job_id))

    def gaps_upstream(self, job_or_node: str) -> tuple[Gap, ...]:
        """List a job's or dataset's own gaps, and those that may write anything upstream of it."""
        if not self.records.has_gaps:
            return ()
        start = self.datasets_of_job(job_or_node)[0] or {job_or_node}
        above = {edge.source for edge in self.spanning_walk(start, "upstream")}
        return self.gaps_touching(written=start | above, job_id=job_or_node)

    def _known_hops(self, nodes: Sequence[str], direction: Direction) -> list[tuple[str, str]]:
        edges = self.known_edges(nodes, direction, bundled=False)
        return [(e.source, e.target) for e in edges + self._spanning(nodes, direction, set())]

    def _spanning(
        self, nodes: Sequence[str], direction: Direction, crossed: set[Bundle]
    ) -> list[GraphEdge]:
        edges = []
        for bundle, (first, *others) in self.bundles(nodes, direction).items():
            if bundle not in crossed:
                crossed.add(bundle)
                far = bundle.far(direction)
                pairs = (*_pairs([first], far, direction), *_pairs(others, far[:1], direction))
                edges += [edge_in(bundle, *pair) for pair in pairs]
        return edges

    def _gather(
        self,
        records: Iterable[EdgeRecord],
        bundled: Mapping[Bundle, Sequence[str]],
        direction: Direction,
    ) -> list[GraphEdge]:
        """Make edges of these records, and of each bundle's pairs that lead on from some nodes."""
        if sizes := {b: len(near) * len(b.far(direction)) for b, near in bundled.items()}:
            count = self._listed_from_bundles + sum(sizes.values())
            self.check_edges(count, max(sizes, key=sizes.__getitem__))
            self._listed_from_bundles = count
        found = grouped(((one.source, one.target, one.job_id), one) for one in records)
        for bundle, near in bundled.items():
            for source, target in _pairs(near, bundle.far(direction), direction):
                found[source, target, bundle.job_id] += bundle.records
        self.validity.prepare({end for key in found for end in key[:2]}, {k[2] for k in found})
        edges = [GraphEdge(*key, its) for key, its in found.items()]
        for key, edge in zip(found, edges, strict=True):
            edge.current = self.validity.is_current(*key, edge.seen)
            if known := [record.seen for record in edge.records if record.columns_known]:
                edge.columns_known = not edge.current or self._columns_hold(edge, total(known))
        return sorted(edges, key=lambda edge: edge.key)

    def _columns_hold(
        self, edge: GraphEdge, seen: Sightings, grace: timedelta = timedelta(0)
    ) -> bool:
        """Say whether column lineage that was `seen` on an edge is still current."""
        validity, job_id = self.validity, edge.job_id
        # An edit to the columns shows soon, so they get no grace of their own.
        is_edited = validity.has_gone_on(job_id, seen, edge.seen.last, grace)
        if not is_edited and validity.is_current(edge.source, edge.target, job_id, seen):
            return True
        # Runs that show neither columns nor SQL do not contradict what is declared.
        later = (record for record in edge.records if record.seen.last > seen.last)
        is_contradicted = any(record.columns_known or record.has_sql for record in later)
        return edge.current and not is_contradicted and validity.is_still_declared(job_id, seen)

    def _read_column_edges(self, edge: GraphEdge) -> list[ColumnEdge]:
        if edge.inferred:
            return edge.inferred.column_edges(edge.job_id, edge.current)
        found = grouped(
            ((link.source_column, link.target_column or "", link.role), (link, record.seen))
            for record in edge.records
            for link in (LINKS.decode(record.links) if record.links else ())
        )
        stated = [self._column_edge(edge, found[key]) for key in sorted(found)]
        if edge.columns_known or not edge.current:
            return stated
        covered = {column_ends(link) for link in stated if link.current}
        return stated + [
            link
            for other in self.inferred((edge.source, edge.target))
            if other.source == edge.source and other.current and not other.is_rejected
            for link in other.column_edges(edge.job_id, edge.current)
            if column_ends(link) not in covered
        ]

    def _column_edge(self, edge: GraphEdge, said: list[tuple[ColumnLink, Sightings]]) -> ColumnEdge:
        seen = total(seen for _, seen in said)
        latest = [link for link, when in said if when.last == seen.last]
        return ColumnEdge(
            source=edge.source,
            source_column=latest[0].source_column,
            target=edge.target,
            target_column=latest[0].target_column,
            role=latest[0].role,
            via_star=all(link.via_star for link in latest),
            operations=tuple(sorted({word for link in latest for word in link.operations})),
            job_id=edge.job_id,
            evidence=min((link.evidence for link, _ in said), key=STRENGTH),
            first_seen=seen.first,
            last_seen=seen.last,
            current=self._columns_hold(edge, seen, self.validity.seldom_grace(edge.job_id, seen)),
        )


def _pairs(near: Sequence[str], far: Sequence[str], way: Direction) -> Iterator[tuple[str, str]]:
    return product(near, far) if way == "downstream" else product(far, near)


def _inferred_edge(found: InferredEdge, is_turned: bool) -> GraphEdge:
    found = found.turned() if is_turned else found
    return GraphEdge(found.source, found.target, None, [found.record], found.current, False, found)


def _described(edge: GraphEdge, job: Job | None) -> Edge:
    return Edge(
        source=edge.source,
        target=edge.target,
        job=Name(job.namespace, job.name) if job else None,
        job_id=edge.job_id,
        evidence=edge.evidence,
        first_seen=edge.seen.first,
        last_seen=edge.seen.last,
        current=edge.current,
        columns_known=edge.columns_known,
        confidence=edge.confidence,
        match=edge.inferred.match if edge.inferred else None,
        directed=edge.inferred.directed if edge.inferred else None,
    )
