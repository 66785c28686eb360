"""Setting an inferred flow beside the known lineage: which way it runs, and whether it is news.

What is known outranks what was inferred. This is worked out on reading, so it does not matter
which of the two came first.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import msgspec

from downriver.lineage.edges import Direction
from downriver.lineage.inferred.claims import Claim, Claims, Ends
from downriver.model.inference import FlowColumn, InferredTableEdge, Verdict
from downriver.model.roles import Role

Hop = tuple[str, str]
Parents = Callable[[Sequence[str]], Iterable[Hop]]
"""The edges into some nodes."""

CONFIRMED = "a person confirmed it"
KNOWN_ROUTE = "known jobs carry data this way"
KNOWN_ORIGINAL = "a known job makes the source, and none makes the target"
SETTLED = (CONFIRMED, KNOWN_ROUTE)
"""Not `KNOWN_ORIGINAL`, which is only likely: no job makes a system of record either."""


@dataclass(eq=False)
class Placed:
    claim: Claim
    is_reversed: bool = False
    settled_by: str | None = None
    """What tells the direction, where that is more than the data."""
    explanation: tuple[Hop, ...] = ()
    """The known edges that account for it."""
    is_edge: bool = False
    """It is an edge of its own in the graph."""
    is_replaced: bool = False
    """A later run found it the other way round, and any verdict went with it."""

    @property
    def withdrawn(self) -> bool:
        return self.claim.withdrawn

    @property
    def current(self) -> bool:
        return self.claim.current

    @property
    def places(self) -> tuple[str, str]:
        return self.claim.places

    @property
    def ends(self) -> Ends:
        return self.claim.ends

    @property
    def found(self) -> InferredTableEdge:
        return self.claim.found

    @property
    def source(self) -> str:
        return self.claim.target if self.is_reversed else self.claim.source

    @property
    def target(self) -> str:
        return self.claim.source if self.is_reversed else self.claim.target

    @property
    def tables(self) -> tuple[str, str]:
        """The source and the target, as `database.table`."""
        found = self.claim.found
        return (found.target, found.source) if self.is_reversed else (found.source, found.target)

    @property
    def directed(self) -> bool:
        return self.claim.found.directed or self.settled_by is not None

    @property
    def may_run_either_way(self) -> bool:
        return not self.claim.found.directed and self.settled_by not in SETTLED

    def turned(self) -> "Placed":
        return replace(self, is_reversed=not self.is_reversed)

    @cached_property
    def columns(self) -> list[FlowColumn]:
        if not self.is_reversed:
            return self.claim.columns
        return [turned for column in self.claim.columns if (turned := _reversed(column))]

    @property
    def links(self) -> list[FlowColumn]:
        return [column for column in self.columns if column.verdict is not Verdict.REJECTED]

    @property
    def match(self) -> float | None:
        return min((link.match for link in self.links if link.match is not None), default=None)


class Placer:
    def __init__(
        self, claims: Claims, known_hops: Callable[[Sequence[str], Direction], list[Hop]]
    ) -> None:
        self._claims = claims
        self._known_hops = known_hops
        self._ancestors = cache(
            lambda node: _ancestors(node, lambda nodes: known_hops(nodes, "upstream"))
        )
        self._settled = cache(self._settle)
        self._placed = cache(self._place)

    def place_all(self, claims: Sequence[Claim]) -> list[Placed]:
        ends = sorted({end for claim in claims for end in (claim.source, claim.target)})
        # Read together, these would otherwise cost a query for each claim.
        self._known_hops(ends, "upstream")
        self._known_hops(ends, "downstream")
        self._claims.touching(ends)
        return [self._placed(claim) for claim in claims]

    def _place(self, claim: Claim) -> Placed:
        flow = self._settled(claim)
        if flow.is_edge and claim.current and self._gives_way(flow):
            return replace(flow, is_edge=False)
        return flow

    def _settle(self, claim: Claim) -> Placed:
        """By known lineage and verdicts alone."""
        flow = self._oriented(claim)
        flow.explanation = self._route(flow.source, flow.target) or self._as_siblings(claim)
        is_direct = flow.explanation == ((flow.source, flow.target),)
        is_news = not flow.explanation or (claim.verdict is Verdict.CONFIRMED and not is_direct)
        flow.is_replaced = claim.withdrawn and any(
            other is not claim and not other.withdrawn
            for other in self._claims.between(claim.source, claim.target)
        )
        flow.is_edge = is_news and not claim.is_rejected and not flow.is_replaced
        return flow

    def _oriented(self, claim: Claim) -> Placed:
        if self._route(claim.source, claim.target):
            return Placed(claim, False, KNOWN_ROUTE)
        if self._route(claim.target, claim.source):
            return Placed(claim, True, KNOWN_ROUTE)
        if claim.verdict is Verdict.CONFIRMED:
            return Placed(claim, claim.is_confirmed_backwards, CONFIRMED)
        if not claim.found.directed and self._is_made(claim.source) != self._is_made(claim.target):
            return Placed(claim, self._is_made(claim.target), KNOWN_ORIGINAL)
        return Placed(claim)

    def _is_made(self, node: str) -> bool:
        return any(source != node for source, _ in self._known_hops([node], "upstream"))

    def _route(self, source: str, target: str) -> tuple[Hop, ...]:
        if not self._known_hops([source], "downstream"):
            return ()
        onward, hops = self._ancestors(target), []
        while source in onward:
            hops.append((source, onward[source]))
            source = onward[source]
        return tuple(hops)

    def _as_siblings(self, claim: Claim) -> tuple[Hop, ...]:
        """In data, two tables that are made from a third look like a chain."""
        is_doubtful = not claim.found.directed or claim.found.alternatives
        if not (is_doubtful and self._is_made(claim.source) and self._is_made(claim.target)):
            return ()
        of_source = self._ancestors(claim.source)
        shared = next((node for node in self._ancestors(claim.target) if node in of_source), None)
        if shared is None:
            return ()
        return self._route(shared, claim.source) + self._route(shared, claim.target)

    def _gives_way(self, flow: Placed) -> bool:
        """Of the inferred edges that would close a cycle, the least sure is left out."""

        def steps_back(nodes: Sequence[str]) -> list[Hop]:
            """Against the arrows, since a copy has far fewer descendants than ancestors."""
            others = (self._settled(c) for c in self._claims.touching(nodes) if c.current)
            surer = [o for o in others if o.is_edge and _sureness(o) > _sureness(flow)]
            inferred = [(other.source, other.target) for other in surer if other.source in nodes]
            return [(to, of) for of, to in (*self._known_hops(nodes, "downstream"), *inferred)]

        is_confirmed = flow.claim.verdict is Verdict.CONFIRMED
        return not is_confirmed and flow.source in _ancestors(flow.target, steps_back)


def _sureness(flow: Placed) -> tuple[bool, float, str, str]:
    return flow.directed, flow.claim.confidence, flow.source, flow.target


def _ancestors(node: str, parents: Parents) -> dict[str, str]:
    """Nearest first, each with the next node on a shortest route to `node`."""
    onward: dict[str, str] = {}
    frontier = [node]
    while frontier:
        new = {s: t for s, t in parents(frontier) if s not in onward and s != node}
        onward |= new
        frontier = sorted(new)
    return onward


def _reversed(column: FlowColumn) -> FlowColumn | None:
    """Only values that go row for row can be read backwards, and their expression cannot."""
    if column.target_column is None or column.role not in (Role.IDENTITY, Role.TRANSFORMATION):
        return None
    return msgspec.structs.replace(
        column,
        source_column=column.target_column,
        target_column=column.source_column,
        expression=None,
    )
