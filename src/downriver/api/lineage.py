"""The catalog's methods for reading the lineage graph."""

from collections.abc import Collection, Sequence
from datetime import date
from itertools import compress

from msgspec.structs import replace

from downriver.api.base import OpenStore, bounded, find_id, moment_of
from downriver.lineage.details import dataset_details, job_details
from downriver.lineage.exploring import (
    DIRECTIONS,
    GraphView,
    Reach,
    around,
    explore,
    recent_changes,
)
from downriver.lineage.graph import stored_graph
from downriver.lineage.search import search
from downriver.model.errors import InputError
from downriver.model.lineage import (
    DatasetDetails,
    DatasetKind,
    DatasetPage,
    Evidence,
    GraphChanges,
    Hub,
    JobDetails,
    JobPage,
    Lineage,
    Match,
    Neighbourhood,
    Overview,
)
from downriver.model.names import normal_namespace
from downriver.projection.projector import missing_notes
from downriver.store import graph_queries as queries

MAX_HUBS = 20


class LineageMethods(OpenStore):
    def lineage(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        columns: bool = False,
        upstream: bool = False,
        downstream: bool = False,
        depth: int | None = None,
        at: date | str | None = None,
    ) -> Lineage:
        """The graph around a dataset or job, both ways unless one is asked for; or all of it."""
        if depth is not None and depth < 0:
            raise InputError(f"a depth cannot be negative: {depth}")
        moment = moment_of(at)
        with self._reading(monitored=False) as connection:
            graph = stored_graph(connection, moment)
            if name is None:
                lineage = graph.whole(columns=columns)
            else:
                asked = list(compress(DIRECTIONS, (upstream, downstream)))
                focus = graph.find(name, namespace, "dataset", "job")
                lineage = around(graph, focus, asked or DIRECTIONS, depth, columns=columns)
            return replace(lineage, notes=missing_notes(connection))

    def dataset(self, name: str, *, namespace: str | None = None) -> DatasetDetails:
        """A dataset's columns, schema history, quality checks and readers."""
        with self._reading(monitored=False) as connection:
            return dataset_details(connection, find_id(connection, name, namespace, "dataset"))

    def job(self, name: str, *, namespace: str | None = None) -> JobDetails:
        """A job's pipeline, tasks, latest SQL and recent runs."""
        with self._reading(monitored=False) as connection:
            return job_details(connection, find_id(connection, name, namespace, "job"))

    def datasets(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> DatasetPage:
        """A page of the datasets, by name. `after` is the `next` of the page before."""
        namespace = namespace and normal_namespace(namespace)
        with self._reading(monitored=False) as connection:
            ids, following = queries.page_of_ids(connection, "dataset", namespace, after, limit)
            described = stored_graph(connection).datasets(ids)
        return DatasetPage(tuple(described[key] for key in ids), following)

    def jobs(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> JobPage:
        """A page of the jobs, by name. `after` is the `next` of the page before."""
        with self._reading(monitored=False) as connection:
            ids, following = queries.page_of_ids(connection, "job", namespace, after, limit)
            described = stored_graph(connection).jobs(ids)
        return JobPage(tuple(described[key] for key in ids), following)

    def search(self, text: str, *, limit: int = 20) -> list[Match]:
        """The datasets, jobs and columns whose names hold every word of `text`."""
        with self._reading(monitored=False) as connection:
            return search(connection, text, bounded(limit))

    def neighbourhood(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        depth: int | None = None,
        fan: int = 10,
        limit: int = 150,
        expand: Sequence[tuple[str, str]] = (),
        trace: tuple[str, str] | None = None,
        without: Collection[str] = (),
        at: date | str | None = None,
        since: date | str | None = None,
    ) -> Neighbourhood:
        """Like `lineage`, but small enough to draw, and it counts what it leaves out.

        A hop adds at most `fan` datasets each way, up to `limit` in all. Each (dataset, direction)
        of `expand` adds another fan. `trace` is a (dataset, column). `without` names kinds of
        dataset and of evidence. `since` adds the edges of that time, and lists the changes.
        """
        if min(fan, limit) < 1 or (depth or 0) < 0:
            raise InputError("a fan and a limit are at least 1, and a depth is at least 0")
        _check(without, [*DatasetKind, *Evidence])
        _check([way for _, way in expand], DIRECTIONS)
        with self._reading() as connection:
            view = GraphView(connection, moment_of(at), moment_of(since), without)

            def node(dataset: str) -> str:
                return view.graph.find(dataset, None, "dataset").id

            ways = {str(way): way for way in DIRECTIONS}
            expansions = [(node(dataset), ways[way]) for dataset, way in expand]
            reach = Reach(depth, fan, limit, expansions, trace and (node(trace[0]), trace[1]))
            focus = None if name is None else view.graph.find(name, namespace, "dataset", "job")
            return explore(view, focus, reach)

    def edge(self, source: str, target: str, *, at: date | str | None = None) -> Lineage:
        """The edges from one dataset straight to another, with their columns."""
        with self._graph(moment_of(at)) as graph:
            ends = [graph.find(name, None, "dataset").id for name in (source, target)]
            edges = [edge for edge in graph.edges(ends[1:], "upstream") if edge.source == ends[0]]
            into = graph.gaps_touching(written=ends[1:])
            out = {(gap.where, gap.reason) for gap in graph.gaps_touching(read=ends[:1])}
            gaps = tuple(gap for gap in into if (gap.where, gap.reason) in out)
            return graph.describe(ends, edges, columns=True, gaps=gaps)

    def recent_changes(self, *, limit: int = 50) -> GraphChanges:
        """The latest two weeks' new jobs, new and vanished edges, and changed schemas and logic."""
        with self._reading() as connection:
            return recent_changes(connection, bounded(limit))

    def overview(self) -> Overview:
        """How many datasets and jobs there are, and the datasets with most readers."""
        with self._reading() as connection:
            counts = queries.most_read_nodes(connection, MAX_HUBS)
            described = stored_graph(connection).datasets(node for node, _ in counts)
            hubs = tuple(Hub(described[node], count) for node, count in counts)
            sizes = queries.count_nodes_and_jobs(connection)
            return Overview(*sizes, hubs, missing_notes(connection))


def id_if_job(catalog: OpenStore, name: str, namespace: str | None) -> str | None:
    """Find the id of the job with this name, or None where it is a dataset's."""
    with catalog._graph(monitored=False) as graph:
        found = graph.find(name, namespace, "dataset", "job")
    return found.id if found.sort == "job" else None


def _check(words: Collection[str], known: Sequence[str]) -> None:
    if unknown := [word for word in words if word not in known]:
        raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}")
