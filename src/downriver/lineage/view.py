"""The stored graph as someone has chosen to see it, and what has changed in it since some time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from downriver.lineage.details import schema_history
from downriver.lineage.graph import GraphEdge, stored_graph
from downriver.model.graph import Direction
from downriver.model.lineage import Column, GraphChange, GraphChanges, compare_columns
from downriver.model.lineage import GraphChangeKind as Kind
from downriver.store import graph_queries as queries
from downriver.store.store import Connection

RECENT = timedelta(days=14)
# Every change brings a new signature, so only the newest signatures' jobs and datasets are read.
MAX_SIGNATURES = 200
MAX_COLUMNS_NAMED = 5
MAX_EDGES_COMPARED = 25_000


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
