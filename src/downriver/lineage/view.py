"""The graph as someone has chosen to see it: at a time or since one, and without some of it."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection, func, select

from downriver.lineage.edges import Access, Direction
from downriver.lineage.graph import Arc, LineageGraph
from downriver.model.lineage import Lineage
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import select_in

# MERGED graph.lens

DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")


def far_end(arc: Arc, direction: Direction) -> str:
    return arc.target if direction == "downstream" else arc.source


def key_of(arc: Arc) -> tuple[str, str, str | None]:
    return arc.source, arc.target, arc.job_id


class GraphView:
    """With `since`, the edges of that time are there too. `without` names kinds and evidence."""

    def __init__(
        self,
        connection: Connection,
        at: datetime | None = None,
        since: datetime | None = None,
        without: Collection[str] = (),
    ) -> None:
        self.graph = LineageGraph(connection, at)
        self.earlier = LineageGraph(connection, since) if since else None
        self.since = since
        self._at = at
        self._without = set(without)
        self._arcs: dict[tuple[str, Direction], list[Arc]] = {}

    def arcs(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        if unread := [node for node in nodes if (node, direction) not in self._arcs]:
            self._arcs |= {(node, direction): [] for node in unread}
            for arc in self._read(unread, direction):
                near = arc.source if direction == "downstream" else arc.target
                self._arcs[near, direction].append(arc)
        return [arc for node in nodes for arc in self._arcs[node, direction]]

    def standing(self, nodes: Iterable[str]) -> set[str]:
        """Those that exist at the lens's time, and are not of a kind that it leaves out."""
        if self._at:
            known = (
                select(datasets.c.node_id)
                .join(accesses, accesses.c.dataset_id == datasets.c.id)
                .join(signatures, signatures.c.id == accesses.c.signature_id)
                .where(signatures.c.first_seen <= self._at)
            )
            rows = select_in(self.graph.connection, known, datasets.c.node_id, nodes)
            nodes = {node for (node,) in rows}
        described = self.graph.datasets(nodes).values()
        return {d.id for d in described if not d.dropped and d.kind not in self._without}

    def _read(self, nodes: Sequence[str], direction: Direction) -> list[Arc]:
        then = self.earlier.arcs(nodes, direction) if self.earlier else []
        arcs = {key_of(arc): arc for arc in (*then, *self.graph.arcs(nodes, direction))}
        if not self._without:
            return list(arcs.values())
        ends = self.graph.datasets(end for key in arcs for end in key[:2])
        return [
            arc
            for arc in arcs.values()
            if self._without.isdisjoint(
                (arc.evidence, ends[arc.source].kind, ends[arc.target].kind)
            )
        ]


# MERGED graph.neighbourhood
# The part of the graph around a dataset or a job.


def around_dataset(
    graph: LineageGraph,
    node: str,
    directions: Sequence[Direction],
    depth: int | None,
    *,
    columns: bool,
) -> Lineage:
    arcs = [arc for direction in directions for arc in graph.walk([node], direction, depth)]
    return msgspec.structs.replace(graph.describe([node], arcs, columns=columns), focus=(node,))


def datasets_of_job(graph: LineageGraph, job_id: str) -> tuple[set[str], list[str]]:
    """What a job reads, going by its current edges where it has any; and what it writes."""
    touched = (
        select(datasets.c.node_id, accesses.c.access)
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .join(signatures, signatures.c.id == accesses.c.signature_id)
        .where(func.coalesce(signatures.c.credited_job_id, signatures.c.job_id) == job_id)
        .distinct()
    )
    rows = graph.connection.execute(touched).all()
    written = sorted(node for node, access in rows if access == Access.WRITE)
    read = {arc.source for arc in graph.spanning_arcs(written, "upstream") if arc.job_id == job_id}
    return read or {node for node, access in rows if access == Access.READ}, written


def around_job(
    graph: LineageGraph,
    job_id: str,
    directions: Sequence[Direction],
    depth: int | None,
    *,
    columns: bool,
) -> Lineage:
    """The job's own edges, then `depth` hops on from its inputs and from its outputs."""
    read, written = datasets_of_job(graph, job_id)
    own: list[Arc] = [arc for arc in graph.arcs(written, "upstream") if arc.job_id == job_id]
    starts = {"upstream": read, "downstream": set(written)}
    further = [arc for way in directions for arc in graph.walk(starts[way], way, depth)]
    lineage = graph.describe([*read, *written], own + further, columns=columns)
    jobs = {**graph.jobs([job_id]), **{job.id: job for job in lineage.jobs}}
    return msgspec.structs.replace(
        lineage,
        jobs=tuple(sorted(jobs.values(), key=lambda job: (job.namespace, job.name))),
        focus=tuple(written or sorted(read)),
        focus_job=job_id,
    )
