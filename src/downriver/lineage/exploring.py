"""A neighbourhood of bounded size, which says how much lies beyond each of its datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import Connection, func, select, union

from downriver.lineage.edges import Direction
from downriver.lineage.graph import LineageGraph
from downriver.lineage.history import edge_changes, schema_changes
from downriver.lineage.view import DIRECTIONS, GraphView, far_end
from downriver.model.errors import InputError
from downriver.model.lineage import (
    ColumnEdge,
    Evidence,
    Hub,
    Lineage,
    Neighbourhood,
    Overview,
    Surroundings,
)
from downriver.model.roles import Role
from downriver.store.graph_tables import bundle_ends, datasets, edges, jobs
from downriver.store.queries import select_in

# MERGED graph.tracing
# Following one column to where it comes from and where it goes.

Place = tuple[str, str]
"""A dataset's id, and a column's name in lower case."""


@dataclass
class Trace:
    datasets: set[str] = field(default_factory=set)
    edges: list[ColumnEdge] = field(default_factory=list)
    is_cut: bool = False


def trace_column(lens: GraphView, node: str, column: str, fan: int, limit: int) -> Trace:
    """It ends where the column only filters, joins, groups or sorts."""
    trace = Trace({node})
    for direction in DIRECTIONS:
        seen = frontier = {(node, column.lower())}
        while frontier:
            room = min(len(trace.datasets) + fan, limit)
            frontier = _hop(lens, frontier, direction, trace, room) - seen
            seen = seen | frontier
    trace.edges = list(dict.fromkeys(trace.edges))
    return trace


def _hop(
    lens: GraphView, frontier: set[Place], direction: Direction, trace: Trace, room: int
) -> set[Place]:
    reached = set()
    for arc in lens.arcs(sorted({node for node, _ in frontier}), direction):
        other = far_end(arc, direction)
        is_full = other not in trace.datasets and len(trace.datasets) >= room
        if is_full and trace.is_cut:
            continue
        for edge in lens.graph.column_edges(arc):
            source = edge.source, edge.source_column.lower()
            target = edge.target, (edge.target_column or "").lower()
            near, far = (source, target) if direction == "downstream" else (target, source)
            if near not in frontier or not edge.current or edge.role is Role.UNUSED:
                continue
            if is_full:
                trace.is_cut = True
                break
            trace.datasets.add(other)
            trace.edges.append(edge)
            if edge.target_column:
                reached.add(far)
    return reached


# MERGED graph.exploring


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


def explore(lens: GraphView, start: Sequence[str] | None, reach: Reach) -> Neighbourhood:
    """Around `start`, or else everything. A further expansion never takes a dataset away."""
    shown = _everything(lens, reach.limit) if start is None else _spread(lens, start, reach)
    trace = trace_column(lens, *reach.traced, reach.fan, reach.limit) if reach.traced else Trace()
    shown |= trace.datasets
    standing = lens.standing(node for node, _ in reach.expansions)
    for node, direction in reach.expansions:
        if node in shown or node in standing:
            shown.add(node)
            shown.update(_next_fan(lens, [node], direction, shown, reach.fan))
    arcs = [arc for arc in lens.arcs(sorted(shown), "upstream") if arc.source in shown]
    lineage = lens.graph.describe(shown, arcs)
    if reach.traced:
        lineage = msgspec.structs.replace(lineage, columns=tuple(trace.edges))
    changes = (*edge_changes(lens, arcs), *schema_changes(lens, shown))
    return Neighbourhood(lineage, _surroundings(lens, lineage), changes, trace.is_cut)


def _everything(lens: GraphView, limit: int) -> set[str]:
    query = select(datasets.c.id).where(datasets.c.id == datasets.c.node_id).limit(limit + 1)
    nodes = list(lens.graph.connection.scalars(query))
    if len(nodes) > limit:
        raise InputError(f"there are more than {limit:,} datasets: name one to start from")
    joined = {end for arc in lens.arcs(nodes, "upstream") for end in (arc.source, arc.target)}
    return joined | lens.standing(set(nodes) - joined)


def _spread(lens: GraphView, start: Sequence[str], reach: Reach) -> set[str]:
    first = list(start[: min(2 * reach.fan, reach.limit)])
    shown, frontiers, hops = set(first), dict.fromkeys(DIRECTIONS, first), 0
    while any(frontiers.values()) and hops != reach.depth:
        for direction, frontier in frontiers.items():
            room = min(reach.fan, reach.limit - len(shown))
            frontiers[direction] = _next_fan(lens, frontier, direction, shown, room)
            shown.update(frontiers[direction])
        hops += 1
    return shown


def _next_fan(
    lens: GraphView, frontier: Sequence[str], direction: Direction, shown: set[str], room: int
) -> list[str]:
    """The first neighbours that are not shown yet: by whose they are, and then by name."""
    place = {node: index for index, node in enumerate(frontier)}
    found: dict[str, int] = {}
    for arc in lens.arcs(frontier, direction):
        far = far_end(arc, direction)
        if far not in shown:
            found.setdefault(far, place[arc.source if far == arc.target else arc.target])
    query = select(datasets.c.id, datasets.c.lowered)
    names = {
        row[0]: row[1] for row in select_in(lens.graph.connection, query, datasets.c.id, found)
    }
    return sorted(found, key=lambda far: (found[far], names[far], far))[:room]


def _surroundings(lens: GraphView, lineage: Lineage) -> dict[str, Surroundings]:
    shown = {dataset.id for dataset in lineage.datasets}
    for direction in DIRECTIONS:
        lens.arcs(sorted(shown), direction)
    writer = {arc.target: arc.job_id for arc in lens.arcs(sorted(shown), "upstream") if arc.job_id}
    jobs = lens.graph.jobs(writer.values())

    def left_out(node: str, direction: Direction) -> int:
        return len({far_end(arc, direction) for arc in lens.arcs([node], direction)} - shown)

    def pipeline(node: str) -> str | None:
        job = jobs.get(writer.get(node, ""))
        return job.parent.name if job and job.parent else None

    return {
        node: Surroundings(left_out(node, "upstream"), left_out(node, "downstream"), pipeline(node))
        for node in sorted(shown)
    }


# MERGED graph.overview
# The size of the graph, and good places to start from.

MAX_HUBS = 20
_TARGETS = bundle_ends.alias()
BUNDLED_READERS = (
    select(datasets.c.node_id, _TARGETS.c.dataset_id)
    .join(bundle_ends, (bundle_ends.c.dataset_id == datasets.c.id) & bundle_ends.c.is_source)
    .join(_TARGETS, (_TARGETS.c.bundle_id == bundle_ends.c.bundle_id) & ~_TARGETS.c.is_source)
)


def overview(graph: LineageGraph) -> Overview:
    connection = graph.connection
    # Counting rows needs only an index, so it picks the few whose readers are then counted.
    most_rows = select(edges.c.source_id).group_by(edges.c.source_id)
    most_rows = most_rows.order_by(func.count().desc(), edges.c.source_id).limit(5 * MAX_HUBS)
    readers = select(datasets.c.node_id, edges.c.target_id).join(
        edges, edges.c.source_id == datasets.c.id
    )
    candidates = [*connection.scalars(most_rows), *_sources_of_the_widest(connection)]
    pairs = union(
        readers.where(datasets.c.id.in_(candidates), edges.c.evidence != Evidence.INFERRED),
        BUNDLED_READERS.where(datasets.c.id.in_(candidates)),
    ).subquery()
    hubs = connection.execute(
        select(pairs.c.node_id, func.count())
        .group_by(pairs.c.node_id)
        .order_by(func.count().desc(), pairs.c.node_id)
        .limit(MAX_HUBS)
    ).all()
    described = graph.datasets(node for node, _ in hubs)
    return Overview(
        datasets=connection.scalar(select(func.count(datasets.c.node_id.distinct()))) or 0,
        jobs=connection.scalar(select(func.count()).select_from(jobs)) or 0,
        hubs=tuple(Hub(described[node], count) for node, count in hubs),
    )


def _sources_of_the_widest(connection: Connection) -> list[str]:
    """The first few of the bundle with most targets, which has enough to fill the list."""
    widest = (
        select(_TARGETS.c.bundle_id)
        .where(~_TARGETS.c.is_source)
        .group_by(_TARGETS.c.bundle_id)
        .order_by(func.count().desc(), _TARGETS.c.bundle_id)
        .limit(1)
    )
    query = select(bundle_ends.c.dataset_id).where(
        bundle_ends.c.bundle_id == widest.scalar_subquery(), bundle_ends.c.is_source
    )
    return list(connection.scalars(query.order_by(bundle_ends.c.dataset_id).limit(MAX_HUBS)))
