"""Parts of the graph to show: what is around a dataset or job, and what has lately changed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise

from msgspec.structs import replace

from downriver.lineage.details import schema_history
from downriver.lineage.graph import GraphEdge, LineageGraph, stored_graph
from downriver.lineage.search import Found
from downriver.model.errors import InputError
from downriver.model.graph import Direction, column_ends
from downriver.model.lineage import (
    Column,
    ColumnEdge,
    GraphChange,
    GraphChanges,
    Lineage,
    Neighbourhood,
    Surroundings,
    breadth_first,
    compare_columns,
    grouped,
)
from downriver.model.lineage import GraphChangeKind as Kind
from downriver.model.roles import Role
from downriver.store import graph_queries as queries
from downriver.store.store import Connection

DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")
RECENT = timedelta(days=14)
# Every change brings a new signature, so only the newest signatures' jobs and datasets are read.
MAX_SIGNATURES = 200
MAX_COLUMNS_NAMED = 5
MAX_EDGES_COMPARED = 25_000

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


class GraphView:
    """The graph at a time. `since` adds the edges of then. `without` names kinds and evidence."""

    def __init__(
        self,
        connection: Connection,
        at: datetime | None = None,
        since: datetime | None = None,
        without: Collection[str] = (),
    ) -> None:
        self.graph = stored_graph(connection, at)
        self._connection = connection
        self._earlier = stored_graph(connection, since) if since else None
        self._since = since
        self._without = set(without)
        self._edges: dict[tuple[str, Direction], list[GraphEdge]] = {}

    def edges(self, nodes: Sequence[str], direction: Direction) -> list[GraphEdge]:
        if unread := [node for node in nodes if (node, direction) not in self._edges]:
            self._edges |= {(node, direction): [] for node in unread}
            then = self._earlier.edges(unread, direction) if self._earlier else []
            found = {edge.key: edge for edge in (*then, *self.graph.edges(unread, direction))}
            ends = self.graph.datasets(end for key in found for end in key[:2] if self._without)
            left_out = {node for node, dataset in ends.items() if dataset.kind in self._without}
            for edge in found.values():
                if left_out.isdisjoint(edge.key[:2]) and edge.evidence not in self._without:
                    self._edges[edge.near(direction), direction].append(edge)
        return [edge for node in nodes for edge in self._edges[node, direction]]

    def standing(self, nodes: Iterable[str]) -> set[str]:
        """Pick the nodes that exist at the view's time, but for the kinds that it leaves out."""
        return {d.id for d in self.graph.standing(nodes) if d.kind not in self._without}

    def changes(self, edges: Sequence[GraphEdge], nodes: Iterable[str]) -> Iterator[GraphChange]:
        """Yield the edges that stand at only one of the two times, then the nodes' new schemas."""
        if self._earlier is None or self._since is None:
            return
        graph, targets = self.graph, sorted({edge.target for edge in edges})
        now, then = ({e.key for e in g.edges(targets, "upstream")} for g in (graph, self._earlier))
        changed = {edge.key: edge for edge in edges if (edge.key in now) != (edge.key in then)}
        ends = graph.datasets(end for key in changed for end in key[:2])
        jobs = graph.jobs(edge.job_id for edge in changed.values())
        for key, edge in changed.items():
            kind, time = Kind.NEW_EDGE, edge.seen.first
            if key not in now:
                # An edge that was read as of an earlier time does not know how long it went on.
                signature_ids = [record.signature_id for record in edge.records]
                last = queries.last_sighting(self._connection, signature_ids)
                kind, time = Kind.VANISHED_EDGE, last or edge.seen.last
            yield GraphChange(kind, time, ends[edge.target], ends[edge.source], jobs.get(key[2]))
        varying = queries.nodes_with_several_schemas(self._connection, nodes)
        for node, dataset in graph.datasets(varying).items():
            for before, after in pairwise(schema_history(self._connection, node)):
                if after.since > self._since:
                    details = _format_difference(before.columns, after.columns)
                    yield GraphChange(Kind.SCHEMA, after.since, dataset, details=details)


def around(
    graph: LineageGraph, focus: Found, ways: Sequence[Direction], depth: int | None, columns: bool
) -> Lineage:
    """Describe `depth` hops from a dataset; or a job's own edges, and as many hops from those."""
    job_id = focus.id if focus.sort == "job" else None
    read, written = graph.datasets_of_job(job_id) if job_id else ({focus.id}, [focus.id])
    edges = [e for e in graph.edges(written if job_id else [], "upstream") if e.job_id == job_id]
    # A gap bears on the answer if it may hide an edge from a node that the walk went on from.
    expanded = {way: set[str]() for way in DIRECTIONS}
    for way in ways if depth != 0 else ():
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
    surroundings = _surroundings(view, {dataset.id for dataset in lineage.datasets})
    return Neighbourhood(lineage, surroundings, tuple(view.changes(edges, shown)), trace.is_cut)


def recent_changes(connection: Connection, limit: int) -> GraphChanges:
    """List the changes of the two weeks up to the latest event, newest first."""
    if (latest := queries.last_sighting(connection)) is None:
        return GraphChanges(None, ())
    since = latest - RECENT
    view = GraphView(connection, since=since)
    job_ids, nodes = queries.newest_signatures(connection, MAX_SIGNATURES)
    began = {key: its.first for key, its in view.graph.records.activity(job_ids).items()}
    new_jobs = {key: time for key, time in sorted(began.items()) if time > since}
    logic = queries.logic_changes(connection, since, limit)
    jobs = view.graph.jobs([*new_jobs, *(job_id for _, job_id, *_ in logic)])
    changes = [
        GraphChange(Kind.LOGIC, time, job=jobs[job_id], details=said, incident_id=key)
        for key, job_id, time, details, accepted_ahead in logic
        for said in [f"{details} It was announced." if accepted_ahead else details]
    ]
    changes += [GraphChange(Kind.NEW_JOB, t, job=jobs[k]) for k, t in new_jobs.items()]
    edges = [edge for edge in _comparable_edges(view, nodes) if edge.job_id not in new_jobs]
    changes += view.changes(edges, nodes)
    changes.sort(key=lambda change: change.time, reverse=True)
    return GraphChanges(since, tuple(changes[:limit]))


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


def _surroundings(view: GraphView, shown: set[str]) -> dict[str, Surroundings]:
    into, out = view.edges(sorted(shown), "upstream"), view.edges(sorted(shown), "downstream")
    above = grouped((e.target, e.source) for e in into if e.source not in shown)
    below = grouped((e.source, e.target) for e in out if e.target not in shown)
    writers = {edge.target: edge.job_id for edge in into if edge.job_id}
    jobs = view.graph.jobs(writers.values())
    pipelines = {key: job.parent.name for key, job in jobs.items() if job.parent}
    return {
        n: Surroundings(len({*above[n]}), len({*below[n]}), pipelines.get(writers.get(n, "")))
        for n in sorted(shown)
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


def _comparable_edges(view: GraphView, nodes: Sequence[str]) -> list[GraphEdge]:
    """List the edges into these nodes and out of the dropped ones, but for the widest bundles'."""
    dropped = [dataset.id for dataset in view.graph.datasets(nodes).values() if dataset.dropped]
    touching = {
        *view.graph.bundles(nodes, "upstream", lapsed=True),
        *view.graph.bundles(dropped, "downstream", lapsed=True),
    }
    wide, compared = set[str](), 0
    for bundle in sorted(touching, key=lambda b: (len(b.sources) * len(b.targets), b.key)):
        compared += len(bundle.sources) * len(bundle.targets)
        if compared > MAX_EDGES_COMPARED:
            wide.update(bundle.targets, set(bundle.sources).intersection(dropped))
    edges = view.edges([node for node in nodes if node not in wide], "upstream")
    edges += view.edges([node for node in dropped if node not in wide], "downstream")
    return [edge for edge in edges if edge.target not in wide]


def _format_difference(before: Iterable[Column], after: Iterable[Column]) -> str:
    added, removed, retyped = compare_columns(before, after)
    sentences = [
        f"{verb} {', '.join(names[:MAX_COLUMNS_NAMED])}{f' and {rest:,} more' if rest > 0 else ''}."
        for verb, names in {"Removed": removed, "Changed": retyped, "Added": added}.items()
        if names
        for rest in [len(names) - MAX_COLUMNS_NAMED]
    ]
    return " ".join(sentences) or "Reordered the columns."
