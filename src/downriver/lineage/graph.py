"""Reading the graph, a neighbourhood at a time, as it stood at any moment."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, reduce
from itertools import product
from operator import add
from typing import TYPE_CHECKING, Literal, get_args

import msgspec
from sqlalchemy import Connection, func, select

from downriver.lineage.assets import describe_datasets, describe_jobs
from downriver.lineage.bundles import MAX_EDGES, Bundle, Bundles
from downriver.lineage.edges import KNOWN_ROWS, SOURCE, TARGET, Direction, EdgeRow, Link
from downriver.lineage.facts import Fact, read_facts
from downriver.lineage.inferred.claims import Claim, Claims
from downriver.lineage.inferred.placement import Placed, Placer
from downriver.lineage.schemas import Columns, current_schemas
from downriver.lineage.status import unresolved_problems
from downriver.lineage.validity import Currency, Sightings
from downriver.model.errors import TooManyEdgesError
from downriver.model.gaps import Gap
from downriver.model.inference import FlowColumn
from downriver.model.lineage import ColumnEdge, Dataset, Edge, Evidence, Job, Lineage
from downriver.model.names import Name
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import select_in
from downriver.store.runs import runs

if TYPE_CHECKING:
    from downriver.lineage.search import Found

STRENGTH = list(Evidence).index
LINKS = msgspec.msgpack.Decoder(list[Link])

Pair = tuple[Bundle, str, str]


@dataclass(eq=False)
class Arc:
    """One job's edge between two nodes, gathered from every signature that has it.

    Or an inferred edge, which has no job.
    """

    source: str
    target: str
    job_id: str | None
    parts: list[tuple[EdgeRow, Sightings]] = field(default_factory=list)
    current: bool = False
    columns_known: bool = False
    """Inference never makes this true: it cannot see every use of a column."""
    inferred: Placed | None = None

    @cached_property
    def seen(self) -> Sightings:
        return reduce(add, (seen for _, seen in self.parts))

    @property
    def evidence(self) -> Evidence:
        return min((Evidence(row.evidence) for row, _ in self.parts), key=STRENGTH)

    @property
    def confidence(self) -> float | None:
        """None unless the edge itself is inferred, whatever its columns are."""
        return self.inferred.claim.confidence if self.inferred else None


class LineageGraph:
    """Valid for one read transaction. With `at`, it knows nothing that happened later.

    A wide job's edges are stored as bundles. `arcs`, `walk` and `whole` spell those out, and raise
    `TooManyEdgesError` past `MAX_EDGES` in all. What must never refuse takes `unbundled_arcs` and
    `bundles`, or else `spanning_arcs`.
    """

    def __init__(
        self, connection: Connection, at: datetime | None = None, closed: Collection[str] = ()
    ) -> None:
        """No walk leads into the nodes that are `closed`."""
        self._closed = closed
        self.connection = connection
        self._at = at
        self._currency = Currency(connection, at)
        self._bundles = Bundles(connection, self._sighted, self._currency, closed)
        self._spelled_out = 0
        # By node, direction, and whether bundles are included.
        self._neighbours: dict[tuple[str, Direction, bool], list[Arc]] = {}
        self._known: dict[tuple[str, Direction, bool], list[Arc]] = {}
        self._claims = Claims(connection, self._sighted, self._currency)
        self._placer = Placer(self._claims, self._known_hops)
        self._turned: set[Claim] = set()
        self._datasets: dict[str, Dataset] = {}
        self._column_edges: dict[Arc, list[ColumnEdge]] = {}

    def edges(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        return self.arcs(nodes, direction)

    def unbundled_edges(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        return self.unbundled_arcs(nodes, direction)

    def spanning_edges(
        self, nodes: Sequence[str], direction: Direction, crossed: set[Bundle] | None = None
    ) -> list[Arc]:
        return self.spanning_arcs(nodes, direction, crossed)

    def edges_of_jobs(self, job_ids: Collection[str | None], targets: Sequence[str]) -> list[Arc]:
        return self.arcs_of_jobs(job_ids, targets)

    def find(self, text: str, namespace: str | None, *sorts: Literal["dataset", "job"]) -> "Found":
        from downriver.lineage.search import find

        return find(self.connection, text, namespace, *sorts)

    def schemas(self, nodes: Iterable[str]) -> dict[str, Columns]:
        return current_schemas(self.connection, nodes)

    def descriptions(self, ids: Iterable[str]) -> dict[str, str]:
        found = read_facts(self.connection, {key: key for key in ids}, [Fact.DESCRIPTION])
        return {key: of[Fact.DESCRIPTION] for key, of in found.items() if of[Fact.DESCRIPTION]}

    def gaps(self) -> tuple[Gap, ...]:
        return tuple(Gap(p.where, p.reason) for p in unresolved_problems(self.connection))

    def gaps_upstream(self, job_id: str) -> tuple[Gap, ...]:
        return ()

    def whole(self, *, columns: bool = False) -> Lineage:
        """Every edge ever seen; with `at`, only what stood then."""
        pairs = self._pairs({b: b.sources for b in self._bundles.all()}, "downstream")
        arcs = self._gather(self.connection.execute(KNOWN_ROWS).all(), pairs)
        arcs += [_inferred_arc(flow) for flow in self.inferred() if flow.is_edge]
        nodes = select(datasets.c.node_id).distinct()
        if self._at is None:
            return self.describe(self.connection.scalars(nodes), arcs, columns=columns, lapsed=True)
        nodes = nodes.join(accesses, accesses.c.dataset_id == datasets.c.id)
        nodes = nodes.join(signatures, signatures.c.id == accesses.c.signature_id)
        known = set(self.connection.scalars(nodes.where(signatures.c.first_seen <= self._at)))
        self._currency.prepare(known)
        standing = [node for node in known if not self._currency.is_dropped(node)]
        return self.describe(standing, [arc for arc in arcs if arc.current], columns=columns)

    def walk(
        self, start: Iterable[str], direction: Direction, depth: int | None = None
    ) -> Iterator[Arc]:
        """The current edges that lead on from `start`, nearest first."""
        seen, frontier, hops = set(start), sorted(start), 0
        while frontier and (depth is None or hops < depth):
            arcs = self.arcs(frontier, direction)
            yield from arcs
            reached = {arc.target if direction == "downstream" else arc.source for arc in arcs}
            frontier, hops = sorted(reached - seen), hops + 1
            seen |= reached

    def spanning_walk(self, start: Iterable[str], direction: Direction) -> Iterator[Arc]:
        """Reaches what `walk` does, by routes as short, but crosses each bundle only once."""
        seen, frontier, crossed = set(start), sorted(start), set[Bundle]()
        while frontier:
            arcs = self.spanning_arcs(frontier, direction, crossed)
            yield from arcs
            reached = {arc.target if direction == "downstream" else arc.source for arc in arcs}
            frontier = sorted(reached - seen)
            seen |= reached

    def routes_from(self, start: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """A shortest route to each node of `start` and downstream of it, nearest first."""
        routes: dict[str, tuple[str, ...]] = {node: (node,) for node in sorted(start)}
        for arc in self.spanning_walk(list(routes), "downstream"):
            routes.setdefault(arc.target, (*routes[arc.source], arc.target))
        return routes

    @contextmanager
    def leading_away_from(self, origin: str) -> Iterator[None]:
        """Turn each inferred edge of unknown direction so that a change at `origin` follows it."""
        seen, frontier, turned = {origin}, [origin], []
        crossed: set[Bundle] = set()
        while frontier:
            reached = {arc.target for arc in self.spanning_arcs(frontier, "downstream", crossed)}
            for arc in self.unbundled_arcs(frontier, "upstream"):
                if arc.inferred and arc.inferred.may_run_either_way and arc.source not in seen:
                    turned.append(arc.inferred.claim)
                    reached.add(arc.source)
            frontier = sorted(reached - seen)
            seen |= reached
        self._turn(turned)
        try:
            yield
        finally:
            self._turn(turned)

    def _turn(self, claims: Sequence[Claim]) -> None:
        self._turned ^= set(claims)
        ends = {end for claim in claims for end in (claim.source, claim.target)}
        for key in product(ends, get_args(Direction), (False, True)):
            self._neighbours.pop(key, None)

    def sources_upstream(self, start: Iterable[str]) -> defaultdict[str, set[str]]:
        """What each node at or above `start` is made from. A bundle's key is a node too."""
        sources: defaultdict[str, set[str]] = defaultdict(set)
        seen, frontier = set(start), sorted(start)
        while frontier:
            reached = set()
            for arc in self.unbundled_arcs(frontier, "upstream"):
                sources[arc.target].add(arc.source)
                reached.add(arc.source)
            for bundle, targets in self.bundles(frontier, "upstream").items():
                if bundle.key not in sources:
                    sources[bundle.key].update(bundle.sources)
                    reached.update(bundle.sources)
                for target in targets:
                    sources[target].add(bundle.key)
            frontier = sorted(reached - seen)
            seen |= reached
        return sources

    def arcs(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        """The current edges out of, or into, these nodes."""
        return self._arcs(nodes, direction, self._bundles.exist)

    def unbundled_arcs(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        """Those of `arcs` that are not in `bundles`."""
        return self._arcs(nodes, direction, bundled=False)

    def bundles(
        self, nodes: Collection[str], direction: Direction, *, lapsed: bool = False
    ) -> dict[Bundle, list[str]]:
        """The current bundles out of, or into, these nodes, each with the nodes that it has."""
        if lapsed:
            return self._bundles.at(nodes, direction)
        found = {}
        for bundle, near in self._bundles.at(nodes, direction).items():
            if (current := bundle.current) and (live := current.among(near, direction)):
                found[current] = live
        return found

    def spanning_arcs(
        self, nodes: Sequence[str], direction: Direction, crossed: set[Bundle] | None = None
    ) -> list[Arc]:
        """Like `arcs`, with only enough of a bundle's to touch each of its ends.

        Bundles in `crossed` are left out, and the others are added to it.
        """
        arcs = self.unbundled_arcs(nodes, direction)
        return arcs + self._spanning(nodes, direction, set() if crossed is None else crossed)

    def known_arcs(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        """Those of `arcs` that are not inferred."""
        return self._known_arcs(nodes, direction, self._bundles.exist)

    def arcs_of_jobs(self, job_ids: Collection[str | None], targets: Sequence[str]) -> list[Arc]:
        """Those of `known_arcs` into the targets that are these jobs' own."""
        bundled = self._bundles.at(targets, "upstream")
        pairs = self._pairs({b: n for b, n in bundled.items() if b.job_id in job_ids}, "upstream")
        rows = select_in(self.connection, KNOWN_ROWS, TARGET.c.node_id, targets)
        arcs = self._gather([row for row in rows if row.job_id in job_ids], pairs)
        return [arc for arc in arcs if arc.current]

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

    def inferred(self) -> list[Placed]:
        """Every flow that inference ever found, whether or not it is an edge."""
        return self._placer.place_all(self._claims.all())

    def inferred_between(self, one: str, other: str) -> list[Placed]:
        return self._placer.place_all(self._claims.between(one, other))

    def column_edges(self, arc: Arc) -> list[ColumnEdge]:
        if arc not in self._column_edges:
            self._column_edges[arc] = self._read_column_edges(arc)
        return self._column_edges[arc]

    def datasets(self, nodes: Iterable[str]) -> dict[str, Dataset]:
        wanted = sorted(set(nodes))
        unread = [node for node in wanted if node not in self._datasets]
        self._currency.prepare(unread)
        self._datasets |= describe_datasets(self.connection, unread, self._currency.is_dropped)
        return {node: self._datasets[node] for node in wanted if node in self._datasets}

    def jobs(self, job_ids: Iterable[str | None]) -> dict[str, Job]:
        return describe_jobs(self.connection, filter(None, job_ids))

    def describe(
        self,
        nodes: Iterable[str],
        arcs: Iterable[Arc],
        *,
        columns: bool = False,
        lapsed: bool = False,
    ) -> Lineage:
        """These nodes and edges as values, in an order that depends only on their names."""
        unique = {(arc.source, arc.target, arc.job_id or ""): arc for arc in arcs}
        ordered = [unique[key] for key in sorted(unique)]
        described = self.datasets({*nodes, *(end for key in unique for end in key[:2])})
        jobs = self.jobs(arc.job_id for arc in ordered)
        links = (edge for arc in ordered for edge in self.column_edges(arc))
        return Lineage(
            datasets=tuple(sorted(described.values(), key=lambda d: (d.namespace, d.name, d.id))),
            jobs=tuple(sorted(jobs.values(), key=lambda job: (job.namespace, job.name))),
            edges=tuple(_edge(arc, jobs.get(arc.job_id or "")) for arc in ordered),
            columns=tuple(edge for edge in links if lapsed or edge.current) if columns else None,
        )

    def _arcs(self, nodes: Sequence[str], direction: Direction, bundled: bool) -> list[Arc]:
        unread = [node for node in nodes if (node, direction, bundled) not in self._neighbours]
        self._known_arcs(unread, direction, bundled)
        for node in unread:
            self._neighbours[node, direction, bundled] = [*self._known[node, direction, bundled]]
        asked = set(unread)
        for placed in self._placer.place_all(self._claims.touching(unread)):
            flow = placed.turned() if placed.claim in self._turned else placed
            near = flow.source if direction == "downstream" else flow.target
            if near in asked and flow.is_edge and flow.claim.current:
                self._neighbours[near, direction, bundled].append(_inferred_arc(flow))
        arcs = (arc for node in nodes for arc in self._neighbours[node, direction, bundled])
        return [arc for arc in arcs if arc.target not in self._closed]

    def _known_arcs(self, nodes: Sequence[str], direction: Direction, bundled: bool) -> list[Arc]:
        if unread := [node for node in nodes if (node, direction, bundled) not in self._known]:
            pairs = self._pairs(self._bundles.at(unread, direction) if bundled else {}, direction)
            end = SOURCE if direction == "downstream" else TARGET
            rows = select_in(self.connection, KNOWN_ROWS, end.c.node_id, unread)
            self._known |= {(node, direction, bundled): [] for node in unread}
            for arc in self._gather(rows, pairs):
                if arc.current:
                    near = arc.source if direction == "downstream" else arc.target
                    self._known[near, direction, bundled].append(arc)
        return [arc for node in nodes for arc in self._known[node, direction, bundled]]

    def _pairs(self, ends: Mapping[Bundle, Sequence[str]], direction: Direction) -> list[Pair]:
        """Spell out the edges that lead on from these ends of each bundle."""
        sizes = {bundle: len(near) * len(bundle.far(direction)) for bundle, near in ends.items()}
        if sizes:
            total = self._spelled_out + sum(sizes.values())
            self.check_edges(total, max(sizes, key=sizes.__getitem__))
            self._spelled_out = total
        return [
            (bundle, one, other) if direction == "downstream" else (bundle, other, one)
            for bundle, near in ends.items()
            for one, other in product(near, bundle.far(direction))
        ]

    def _spanning(
        self, nodes: Sequence[str], direction: Direction, crossed: set[Bundle]
    ) -> list[Arc]:
        arcs = []
        for bundle, (first, *others) in self.bundles(nodes, direction).items():
            if bundle not in crossed:
                crossed.add(bundle)
                far = bundle.far(direction)
                for pair in (*product([first], far), *product(others, far[:1])):
                    arcs.append(
                        arc_in(bundle, *(pair if direction == "downstream" else pair[::-1]))
                    )
        return arcs

    def _known_hops(self, nodes: Sequence[str], direction: Direction) -> list[tuple[str, str]]:
        arcs = self._known_arcs(nodes, direction, bundled=False)
        return [(arc.source, arc.target) for arc in arcs + self._spanning(nodes, direction, set())]

    def _sighted(self, rows: Sequence[EdgeRow]) -> Iterator[tuple[EdgeRow, Sightings]]:
        until_then = self._sightings_until_then(rows)
        for row in rows:
            if self._at is None or row.first_seen <= self._at:
                last, count = until_then.get(row.signature_id) or (row.last_seen, row.sightings)
                yield row, Sightings(row.first_seen, last, count, row.declared)

    def _gather(self, rows: Sequence[EdgeRow], pairs: Iterable[Pair]) -> list[Arc]:
        arcs: dict[tuple[str, str, str], Arc] = {}
        for row, seen in self._sighted(rows):
            key = (row.source, row.target, row.job_id or "")
            arc = arcs.get(key) or arcs.setdefault(key, Arc(row.source, row.target, row.job_id))
            arc.parts.append((row, seen))
        for bundle, source, target in pairs:
            key = (source, target, bundle.job_id or "")
            arc = arcs.get(key) or arcs.setdefault(key, Arc(source, target, bundle.job_id))
            arc.parts += bundle.parts
        self._currency.prepare({end for key in arcs for end in key[:2]}, {key[2] for key in arcs})
        for arc in arcs.values():
            arc.current = self._currency.is_current(arc.source, arc.target, arc.job_id, arc.seen)
            if known := [seen for row, seen in arc.parts if row.columns_known]:
                arc.columns_known = not arc.current or self._still_holds(arc, reduce(add, known))
        return [arcs[key] for key in sorted(arcs)]

    def _still_holds(self, arc: Arc, columns: Sightings) -> bool:
        is_current = self._currency.is_current(arc.source, arc.target, arc.job_id, columns)
        if is_current and not self._currency.is_replaced(arc.job_id, columns, arc.seen):
            return True
        # Runs that show neither columns nor SQL do not contradict what is declared.
        later = [row for row, seen in arc.parts if seen.last > columns.last]
        if not arc.current or any(row.columns_known for row in later):
            return False
        return self._currency.stays_declared(
            arc.job_id, columns, (row.signature_id for row in later)
        )

    def _sightings_until_then(self, rows: Sequence[EdgeRow]) -> dict[str, tuple[datetime, int]]:
        if (at := self._at) is None:
            return {}
        query = (
            select(runs.c.signature_id, func.max(runs.c.last_seen), func.count())
            .where(runs.c.first_seen <= at)
            .group_by(runs.c.signature_id)
        )
        straddling = {row.signature_id for row in rows if row.first_seen <= at < row.last_seen}
        found = select_in(self.connection, query, runs.c.signature_id, straddling)
        return {signature_id: (min(last, at), count) for signature_id, last, count in found}

    def _read_column_edges(self, arc: Arc) -> list[ColumnEdge]:
        if flow := arc.inferred:
            return [_inferred_column_edge(arc, flow, link) for link in flow.links]
        stated = self._stated_column_edges(arc)
        if arc.columns_known or not arc.current:
            return stated
        covered = {_ends(edge) for edge in stated if edge.current}
        supplied = [
            _inferred_column_edge(arc, flow, link)
            for flow in self.inferred_between(arc.source, arc.target)
            if flow.source == arc.source and flow.claim.current and not flow.claim.is_rejected
            for link in flow.links
        ]
        return stated + [edge for edge in supplied if _ends(edge) not in covered]

    def _stated_column_edges(self, arc: Arc) -> list[ColumnEdge]:
        found: defaultdict[tuple[str, str, str], list[tuple[Link, Sightings]]] = defaultdict(list)
        for row, seen in arc.parts:
            for link in LINKS.decode(row.links) if row.links else ():
                found[link.source_column, link.target_column or "", link.role].append((link, seen))
        return [self._column_edge(arc, found[key]) for key in sorted(found)]

    def _column_edge(self, arc: Arc, parts: list[tuple[Link, Sightings]]) -> ColumnEdge:
        seen = reduce(add, (seen for _, seen in parts))
        latest = [link for link, when in parts if when.last == seen.last]
        return ColumnEdge(
            source=arc.source,
            source_column=latest[0].source_column,
            target=arc.target,
            target_column=latest[0].target_column,
            role=latest[0].role,
            via_star=all(link.via_star for link in latest),
            operations=tuple(sorted({word for link in latest for word in link.operations})),
            job_id=arc.job_id,
            evidence=min((link.evidence for link, _ in parts), key=STRENGTH),
            first_seen=seen.first,
            last_seen=seen.last,
            current=self._still_holds(arc, seen),
        )


GraphEdge = Arc


def stored_graph(
    connection: Connection, at: datetime | None = None, closed: Collection[str] = ()
) -> LineageGraph:
    return LineageGraph(connection, at, closed)


def arc_in(bundle: Bundle, source: str, target: str) -> Arc:
    """One edge of a current bundle."""
    return Arc(source, target, bundle.job_id, bundle.parts, current=True)


def _edge(arc: Arc, job: Job | None) -> Edge:
    seen = arc.seen
    return Edge(
        source=arc.source,
        target=arc.target,
        job=Name(job.namespace, job.name) if job else None,
        job_id=arc.job_id,
        evidence=arc.evidence,
        first_seen=seen.first,
        last_seen=seen.last,
        current=arc.current,
        columns_known=arc.columns_known,
        confidence=arc.confidence,
        match=arc.inferred.match if arc.inferred else None,
        directed=arc.inferred.directed if arc.inferred else None,
    )


def _inferred_arc(flow: Placed) -> Arc:
    claim = flow.claim
    parts = [(claim.row, claim.seen)]
    return Arc(flow.source, flow.target, None, parts, current=claim.current, inferred=flow)


def _inferred_column_edge(arc: Arc, flow: Placed, link: FlowColumn) -> ColumnEdge:
    return ColumnEdge(
        source=arc.source,
        source_column=link.source_column,
        target=arc.target,
        target_column=link.target_column,
        role=link.role,
        via_star=False,
        operations=(),
        job_id=arc.job_id,
        evidence=Evidence.INFERRED,
        first_seen=flow.claim.seen.first,
        last_seen=flow.claim.seen.last,
        current=arc.current,
        confidence=link.confidence,
        expression=link.expression,
        match=link.match,
        directed=flow.directed,
    )


def _ends(edge: ColumnEdge) -> tuple[str, str]:
    return edge.source_column.lower(), (edge.target_column or "").lower()
