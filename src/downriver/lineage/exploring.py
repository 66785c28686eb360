"""The part of the graph around a dataset or job: whole, or small enough to draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from downriver.lineage.graph import LineageGraph
from downriver.lineage.search import Found
from downriver.lineage.view import GraphView
from downriver.model.errors import InputError
from downriver.model.graph import Direction, column_ends
from downriver.model.lineage import (
    ColumnEdge,
    Lineage,
    Neighbourhood,
    Surroundings,
    breadth_first,
    grouped,
)
from downriver.model.roles import Role

DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")

Place = tuple[str, str]
"""A dataset's id, and a column's name in lower case."""


@dataclass(frozen=True)
class Reach:
    depth: int | None
    fan: int
    """The most datasets that one hop adds in one direction."""
    limit: int
    """The most datasets in all, before any expansion or trace."""
    expansions: Sequence[tuple[str, Direction]] = ()
    """Each adds one more fan of a dataset's neighbours."""
    traced: tuple[str, str] | None = None


def around(
    graph: LineageGraph,
    focus: Found,
    directions: Sequence[Direction],
    depth: int | None,
    *,
    columns: bool,
) -> Lineage:
    """Describe `depth` hops from a dataset; or a job's own edges, and as many hops from those."""
    job_id = focus.id if focus.sort == "job" else None
    read, written = graph.datasets_of_job(job_id) if job_id else ({focus.id}, [focus.id])
    edges = [e for e in graph.edges(written if job_id else [], "upstream") if e.job_id == job_id]
    # A gap bears on the answer if it may hide an edge from a node that the walk went on from.
    expanded = {way: set[str]() for way in DIRECTIONS}
    for way in directions if depth != 0 else ():
        start = read if way == "upstream" else written
        edges += graph.walk(start, way, depth)
        nearer = graph.walk(start, way, depth and depth - 1)
        expanded[way] = {*start, *(edge.far(way) for edge in nearer)}
    above, below = expanded["upstream"], expanded["downstream"]
    gaps = graph.gaps_touching(read=below, written=above, job_id=job_id)
    lineage = graph.describe([*read, *written], edges, columns=columns, gaps=gaps)
    return _focused(graph, lineage, written or sorted(read), job_id)


def explore(view: GraphView, focus: Found | None, reach: Reach) -> Neighbourhood:
    """Describe a bounded part of the graph. A further expansion never takes a dataset away."""
    graph, job_id = view.graph, focus.id if focus and focus.sort == "job" else None
    foci = start = [focus.id] if focus else []
    if job_id:
        read, written = graph.datasets_of_job(job_id)
        foci, own = written or sorted(read), graph.describe([*read, *written], ()).datasets
        start = list(dict.fromkeys([*foci, *(dataset.id for dataset in own)]))
    shown = _spread(view, start, reach) if focus else _everything(view, reach.limit)
    trace = _Trace(view, reach)
    shown |= trace.datasets
    standing = view.standing(node for node, _ in reach.expansions)
    for node, direction in reach.expansions:
        if node in shown or node in standing:
            shown.add(node)
            shown.update(_next_fan(view, [node], direction, shown, reach.fan))
    edges = [edge for edge in view.edges(sorted(shown), "upstream") if edge.source in shown]
    gaps = graph.gaps_touching(read=shown, written=shown, job_id=job_id)
    lineage = graph.describe(shown, edges, gaps=gaps)
    if reach.traced:
        lineage = replace(lineage, columns=tuple(dict.fromkeys(trace.edges)))
    if focus:
        lineage = _focused(graph, lineage, [node for node in foci if node in shown], job_id)
    surroundings = _surroundings(view, sorted(dataset.id for dataset in lineage.datasets))
    return Neighbourhood(lineage, surroundings, tuple(view.changes(edges, shown)), trace.is_cut)


def _focused(graph: LineageGraph, lineage: Lineage, foci: list[str], job_id: str | None) -> Lineage:
    jobs = {*lineage.jobs, *graph.jobs([job_id]).values()}
    ordered = tuple(sorted(jobs, key=lambda job: (job.namespace, job.name)))
    return replace(lineage, jobs=ordered, focus=tuple(foci), focus_job=job_id)


def _everything(view: GraphView, limit: int) -> set[str]:
    nodes = view.graph.records.nodes(limit + 1)
    if len(nodes) > limit:
        raise InputError(f"there are more than {limit:,} datasets: name one to start from")
    joined = {end for edge in view.edges(nodes, "upstream") for end in (edge.source, edge.target)}
    return joined | view.standing(set(nodes) - joined)


def _spread(view: GraphView, start: Sequence[str], reach: Reach) -> set[str]:
    first = list(start[: min(2 * reach.fan, reach.limit)])
    shown, frontiers, hops = set(first), dict.fromkeys(DIRECTIONS, first), 0
    while any(frontiers.values()) and hops != reach.depth:
        for direction, frontier in frontiers.items():
            room = min(reach.fan, reach.limit - len(shown))
            frontiers[direction] = _next_fan(view, frontier, direction, shown, room)
            shown.update(frontiers[direction])
        hops += 1
    return shown


def _next_fan(
    view: GraphView, frontier: Sequence[str], direction: Direction, shown: set[str], room: int
) -> list[str]:
    """Pick the first neighbours that are not shown yet: by whose they are, and then by name."""
    place = {node: index for index, node in enumerate(frontier)}
    found: dict[str, int] = {}
    for edge in view.edges(frontier, direction):
        if (far := edge.far(direction)) not in shown:
            found.setdefault(far, place[edge.near(direction)])
    spellings = view.graph.records.spellings(found)
    names = {s.node: s.identity.name.lower() for s in spellings if s.dataset_id == s.node}
    return sorted(found, key=lambda far: (found[far], names[far], far))[:room]


def _surroundings(view: GraphView, shown: list[str]) -> dict[str, Surroundings]:
    known, into, out = set(shown), view.edges(shown, "upstream"), view.edges(shown, "downstream")
    above = grouped((e.target, e.source) for e in into if e.source not in known)
    below = grouped((e.source, e.target) for e in out if e.target not in known)
    writers = {edge.target: edge.job_id for edge in into if edge.job_id}
    jobs = view.graph.jobs(writers.values())
    pipelines = {key: job.parent.name for key, job in jobs.items() if job.parent}
    return {
        n: Surroundings(len({*above[n]}), len({*below[n]}), pipelines.get(writers.get(n, "")))
        for n in shown
    }


class _Trace:
    """The traced column, followed both ways until it only filters, joins, groups or sorts."""

    def __init__(self, view: GraphView, reach: Reach) -> None:
        self._view, self._reach = view, reach
        start = [(reach.traced[0], reach.traced[1].lower())] if reach.traced else []
        self.datasets = {node for node, _ in start}
        self.edges: list[ColumnEdge] = []
        self.is_cut = False
        for direction in DIRECTIONS:
            list(breadth_first(start, partial(self._hop, direction)))

    def _hop(self, direction: Direction, places: list[Place]) -> Iterator[Place]:
        frontier, room = set(places), min(len(self.datasets) + self._reach.fan, self._reach.limit)
        for edge in self._view.edges(sorted({node for node, _ in frontier}), direction):
            is_full = edge.far(direction) not in self.datasets and len(self.datasets) >= room
            for link in () if is_full and self.is_cut else self._view.graph.column_edges(edge):
                source, target = zip((link.source, link.target), column_ends(link), strict=True)
                near, far = (source, target) if direction == "downstream" else (target, source)
                if near not in frontier or not link.current or link.role is Role.UNUSED:
                    continue
                if is_full:
                    self.is_cut = True
                    break
                self.datasets.add(edge.far(direction))
                self.edges.append(link)
                if link.target_column:
                    yield far
