"""Inferred edges: what inference last said of two tables, set beside verdicts and known lineage.

What is known outranks what was inferred. This is worked out on reading, so it does not matter
which of the two came first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import msgspec

from downriver.lineage.validity import Validity
from downriver.model.facets import InferredFlow
from downriver.model.graph import Direction, EdgeRecord, GraphRecords, total
from downriver.model.inference import FlowColumn, InferredTableEdge, Verdict
from downriver.model.lineage import ColumnEdge, Evidence, breadth_first, grouped
from downriver.model.names import Name
from downriver.model.roles import Role
from downriver.store.decisions import edge_id_of

CONFIRMED = "a person confirmed it"
KNOWN_ROUTE = "known jobs carry data this way"
KNOWN_ORIGINAL = "a known job makes the source, and none makes the target"
CERTAIN = (CONFIRMED, KNOWN_ROUTE)
"""Not `KNOWN_ORIGINAL`, which is only likely: no job makes a system of record either."""

# In place of links, an inferred edge's record holds its target's name and its facet.
STATEMENT = msgspec.msgpack.Decoder(tuple[Name, InferredFlow])

Hop = tuple[str, str]


class Ends(NamedTuple):
    """An edge as verdicts know it. A table's edge has no columns."""

    source: Name
    target: Name
    source_column: str | None = None
    target_column: str | None = None

    @property
    def id(self) -> str:
        return edge_id_of(*self)

    def reversed(self) -> "Ends":
        return Ends(self.target, self.source, self.target_column, self.source_column)

    def of(self, column: FlowColumn) -> "Ends":
        return Ends(self.source, self.target, column.source_column, column.target_column)


@dataclass(eq=False)
class InferredEdge:
    """`record`, `ends` and all that was found are the way round that inference put them."""

    record: EdgeRecord
    ends: Ends
    found: InferredTableEdge
    found_columns: list[FlowColumn]
    places: tuple[str, str]
    withdrawn: bool
    verdict: Verdict | None
    current: bool = False
    is_reversed: bool = False
    directed_by: str | None = None
    """What tells the direction, where that is more than the data."""
    explanation: tuple[Hop, ...] = ()
    """The known edges that account for it."""
    is_replaced: bool = False
    """A later run found it the other way round, and any verdict went with it."""
    is_edge: bool = False
    """It is an edge of its own in the graph."""

    @property
    def nodes(self) -> Hop:
        return self.record.source, self.record.target

    @property
    def source(self) -> str:
        return self.nodes[self.is_reversed]

    @property
    def target(self) -> str:
        return self.nodes[not self.is_reversed]

    @property
    def tables(self) -> tuple[str, str]:
        """The source and the target, as `database.table`."""
        found = self.found
        return (found.target, found.source) if self.is_reversed else (found.source, found.target)

    @property
    def confidence(self) -> float:
        return 1.0 if self.verdict is Verdict.CONFIRMED else self.found.confidence

    @property
    def is_rejected(self) -> bool:
        """Rejecting each of its columns rejects it too."""
        verdicts = {column.verdict for column in self.found_columns if column.target_column}
        return ({self.verdict} if self.verdict else verdicts) == {Verdict.REJECTED}

    @property
    def is_news(self) -> bool:
        """Whether it adds to the known lineage."""
        is_direct = self.explanation == ((self.source, self.target),)
        is_new = not self.explanation or (self.verdict is Verdict.CONFIRMED and not is_direct)
        return is_new and not self.is_rejected and not self.is_replaced

    @property
    def directed(self) -> bool:
        return self.found.directed or self.directed_by is not None

    @property
    def may_run_either_way(self) -> bool:
        return not self.found.directed and self.directed_by not in CERTAIN

    @cached_property
    def columns(self) -> list[FlowColumn]:
        if not self.is_reversed:
            return self.found_columns
        return [turned for column in self.found_columns if (turned := _reversed(column))]

    @property
    def links(self) -> list[FlowColumn]:
        return [column for column in self.columns if column.verdict is not Verdict.REJECTED]

    @property
    def match(self) -> float | None:
        return min((link.match for link in self.links if link.match is not None), default=None)

    def turned(self) -> "InferredEdge":
        return replace(self, is_reversed=not self.is_reversed)

    def column_edges(self, job_id: str | None, current: bool) -> list[ColumnEdge]:
        return [
            ColumnEdge(
                source=self.source,
                source_column=link.source_column,
                target=self.target,
                target_column=link.target_column,
                role=link.role,
                via_star=False,
                operations=(),
                job_id=job_id,
                evidence=Evidence.INFERRED,
                first_seen=self.record.seen.first,
                last_seen=self.record.seen.last,
                current=current,
                confidence=link.confidence,
                expression=link.expression,
                match=link.match,
                directed=self.directed,
            )
            for link in self.links
        ]


class InferredEdges:
    """The inferred edges of a graph, read and placed as they are needed."""

    def __init__(
        self,
        records: GraphRecords,
        validity: Validity,
        known_hops: Callable[[Sequence[str], Direction], list[Hop]],
    ) -> None:
        self._records = records
        self._validity = validity
        self._known_hops = known_hops
        self._read: set[Hop] = set()
        self._by_node: defaultdict[str, list[InferredEdge]] = defaultdict(list)
        self._complete: set[str] = set()
        self._has_read_all = False
        self._verdicts = cache(records.verdicts)
        self._ancestors = cache(self._find_ancestors)
        self._oriented = cache(self._orient)
        self._placed = cache(self._place)

    def touching(self, nodes: Sequence[str] | None) -> list[InferredEdge]:
        """List the edges at these nodes, or all. Only `placed` gives them their direction."""
        if nodes is None and not self._has_read_all:
            self._add(self._records.edges(None, "upstream", inferred=True))
            self._has_read_all = True
        if not self._has_read_all and (unread := set(nodes or ()) - self._complete):
            self._add(self._records.edges(unread, "upstream", inferred=True))
            self._add(self._records.edges(unread, "downstream", inferred=True))
            self._complete |= unread
        wanted = self._by_node if nodes is None else nodes
        found = {edge for node in wanted for edge in self._by_node.get(node, ())}
        return sorted(found, key=lambda edge: (edge.nodes, edge.ends))

    def between(self, one: str, other: str) -> list[InferredEdge]:
        near = self.touching([one if one in self._complete else other])
        return [edge for edge in near if set(edge.nodes) == {one, other}]

    def placed(self, edges: Sequence[InferredEdge]) -> list[InferredEdge]:
        """Work out which way each runs, and whether it is an edge of the graph."""
        # Read together, these would otherwise cost a query for each edge.
        if ends := sorted({end for edge in edges for end in edge.nodes}):
            self._known_hops(ends, "upstream")
            self._known_hops(ends, "downstream")
            self.touching(ends)
        return [self._placed(edge) for edge in edges]

    def _add(self, records: Iterable[EdgeRecord]) -> None:
        pairs = (((r.source_id, r.target_id), r) for r in records if r.source != r.target)
        histories = grouped((pair, record) for pair, record in pairs if pair not in self._read)
        self._read.update(histories)
        edges = list(filter(None, map(self._latest_of, histories.values())))
        self._validity.prepare(end for edge in edges for end in edge.nodes)
        for edge in edges:
            verdicts = {edge.verdict, *(column.verdict for column in edge.found_columns)}
            stands = Verdict.CONFIRMED in verdicts or not edge.withdrawn
            edge.current = stands and self._validity.dropped.isdisjoint(edge.nodes)
            for node in edge.nodes:
                self._by_node[node].append(edge)

    def _latest_of(self, history: list[EdgeRecord]) -> InferredEdge | None:
        history.sort(key=lambda record: record.recency, reverse=True)
        for age, record in enumerate(history):
            target, facet = STATEMENT.decode(record.links)
            if facet.found:
                ends = Ends(Name(facet.source.namespace, facet.source.name), target)
                earlier = (STATEMENT.decode(older.links)[1] for older in history[age + 1 :])
                return InferredEdge(
                    record._replace(seen=total(one.seen for one in history[age:])),
                    ends,
                    facet.found,
                    self._columns(ends, facet, earlier),
                    facet.places or ("", ""),
                    withdrawn=age > 0,
                    verdict=self._verdict(ends),
                )
        return None

    def _columns(
        self, ends: Ends, facet: InferredFlow, earlier: Iterable[InferredFlow]
    ) -> list[FlowColumn]:
        """List the columns that were found, and confirmed ones that only an earlier run found."""
        if not self._verdicts():
            return list(_columns_in(facet))
        columns = [self._with_verdict(ends, column) for column in _columns_in(facet)]
        met = set(map(ends.of, columns))
        for column in (column for older in earlier for column in _columns_in(older)):
            if ends.of(column) not in met and self._verdict(ends.of(column)) is Verdict.CONFIRMED:
                met.add(ends.of(column))
                columns.append(self._with_verdict(ends, column))
        return columns

    def _with_verdict(self, ends: Ends, column: FlowColumn) -> FlowColumn:
        verdict = self._verdict(ends.of(column))
        confidence = 1.0 if verdict is Verdict.CONFIRMED else column.confidence
        return msgspec.structs.replace(column, verdict=verdict, confidence=confidence)

    def _verdict(self, ends: Ends) -> Verdict | None:
        # Either way round, since the next run may guess the other.
        return self._verdicts().get(ends.id) or self._verdicts().get(ends.reversed().id)

    def _place(self, edge: InferredEdge) -> InferredEdge:
        edge.is_edge = self._oriented(edge).is_news and not (edge.current and self._gives_way(edge))
        return edge

    def _orient(self, edge: InferredEdge) -> InferredEdge:
        """Direct and explain an edge by known lineage and verdicts alone."""
        source, target = edge.nodes
        if (forward := self._route(source, target)) or self._route(target, source):
            edge.is_reversed, edge.directed_by = not forward, KNOWN_ROUTE
        elif edge.verdict is Verdict.CONFIRMED:
            backwards = self._verdicts().get(edge.ends.reversed().id)
            edge.is_reversed, edge.directed_by = backwards is Verdict.CONFIRMED, CONFIRMED
        elif not edge.found.directed and self._is_made(source) != self._is_made(target):
            edge.is_reversed, edge.directed_by = self._is_made(target), KNOWN_ORIGINAL
        edge.explanation = self._route(edge.source, edge.target) or self._as_siblings(edge)
        others = self.between(source, target) if edge.withdrawn else ()
        edge.is_replaced = any(not other.withdrawn for other in others)
        return edge

    def _is_made(self, node: str) -> bool:
        return any(source != node for source, _ in self._known_hops([node], "upstream"))

    def _find_ancestors(self, node: str) -> dict[str, str]:
        """Map each known ancestor, nearest first, to the next node on a shortest route down."""
        onward: dict[str, str] = {}
        frontier = [node]
        while frontier:
            hops = self._known_hops(frontier, "upstream")
            new = {source: to for source, to in hops if source not in onward and source != node}
            onward |= new
            frontier = sorted(new)
        return onward

    def _route(self, source: str, target: str) -> tuple[Hop, ...]:
        if not self._known_hops([source], "downstream"):
            return ()
        onward, hops = self._ancestors(target), []
        while source in onward:
            hops.append((source, onward[source]))
            source = onward[source]
        return tuple(hops)

    def _as_siblings(self, edge: InferredEdge) -> tuple[Hop, ...]:
        """Explain an edge by a shared ancestor: in data, two siblings look like a chain."""
        one, other = edge.nodes
        is_doubtful = not edge.found.directed or edge.found.alternatives
        if not (is_doubtful and self._is_made(one) and self._is_made(other)):
            return ()
        shared = next((n for n in self._ancestors(other) if n in self._ancestors(one)), None)
        return self._route(shared, one) + self._route(shared, other) if shared else ()

    def _gives_way(self, edge: InferredEdge) -> bool:
        """Say whether it is the least sure of the inferred edges that would close a cycle."""

        # From its target onward, since a copy has far fewer descendants than ancestors.
        def onward(nodes: Sequence[str]) -> list[str]:
            others = (self._oriented(other) for other in self.touching(nodes) if other.current)
            surer = [o for o in others if o.is_news and _sureness(o) > _sureness(edge)]
            known = [target for _, target in self._known_hops(nodes, "downstream")]
            return known + [other.target for other in surer if other.source in nodes]

        is_confirmed = edge.verdict is Verdict.CONFIRMED
        return not is_confirmed and edge.source in breadth_first([edge.target], onward)


def _columns_in(facet: InferredFlow) -> Iterator[FlowColumn]:
    for c in facet.columns:
        yield FlowColumn(
            c.source_column, c.target_column, c.role, c.confidence, c.expression, c.match
        )
    if facet.found:
        for used in facet.found.uses:
            yield FlowColumn(used.column, None, used.role, facet.found.confidence)


def _reversed(column: FlowColumn) -> FlowColumn | None:
    """Read a column backwards, if its values go row for row. Its expression is lost."""
    if column.target_column is None or column.role not in (Role.IDENTITY, Role.TRANSFORMATION):
        return None
    swapped = {"source_column": column.target_column, "target_column": column.source_column}
    return msgspec.structs.replace(column, **swapped, expression=None)


def _sureness(edge: InferredEdge) -> tuple[bool, float, str, str]:
    return edge.directed, edge.confidence, edge.source, edge.target
