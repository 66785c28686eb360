"""The catalog's methods for reading the lineage graph."""

from collections.abc import Collection, Sequence
from datetime import date

import msgspec
from msgspec.structs import replace

from downriver.api.base import OpenStore, bounded, moment_of
from downriver.lineage.details import dataset_details, job_details
from downriver.lineage.edges import Direction
from downriver.lineage.exploring import Reach, explore, overview
from downriver.lineage.history import recent_changes
from downriver.lineage.search import find, list_datasets, list_jobs, search
from downriver.lineage.view import (
    DIRECTIONS,
    GraphView,
    around_dataset,
    around_job,
    datasets_of_job,
)
from downriver.model.errors import InputError
from downriver.model.lineage import (
    DatasetDetails,
    DatasetKind,
    DatasetPage,
    Evidence,
    GraphChanges,
    JobDetails,
    JobPage,
    Lineage,
    Match,
    Neighbourhood,
    Overview,
)
from downriver.projection.projector import (
    missing_notes,
)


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
        with self._graph(moment, judged=False) as graph:
            if name is None:
                lineage = graph.whole(columns=columns)
            else:
                asked: dict[Direction, bool] = {"upstream": upstream, "downstream": downstream}
                directions = [way for way in asked if asked[way]] or list(asked)
                found = find(graph.connection, name, namespace, "dataset", "job")
                around = around_dataset if found.sort == "dataset" else around_job
                lineage = around(graph, found.id, directions, depth, columns=columns)
            return replace(lineage, notes=missing_notes(graph.connection))

    def dataset(self, name: str, *, namespace: str | None = None) -> DatasetDetails:
        """A dataset's columns, schema history, quality checks and readers."""
        with self._graph(judged=False) as graph:
            return dataset_details(graph, find(graph.connection, name, namespace, "dataset").id)

    def job(self, name: str, *, namespace: str | None = None) -> JobDetails:
        """A job's pipeline, tasks, latest SQL and recent runs."""
        with self._graph(judged=False) as graph:
            return job_details(graph, find(graph.connection, name, namespace, "job").id)

    def datasets(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> DatasetPage:
        """A page of the datasets, by name. `after` is the `next` of the page before."""
        with self._graph(judged=False) as graph:
            return list_datasets(graph, namespace, after, limit)

    def jobs(
        self, *, namespace: str | None = None, after: str | None = None, limit: int = 100
    ) -> JobPage:
        """A page of the jobs, by name. `after` is the `next` of the page before."""
        with self._graph(judged=False) as graph:
            return list_jobs(graph, namespace, after, limit)

    def search(self, text: str, *, limit: int = 20) -> list[Match]:
        """The datasets, jobs and columns whose names hold every word of `text`."""
        with self._graph(judged=False) as graph:
            return search(graph, text, bounded(limit))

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
        with self._graph() as graph:
            connection = graph.connection

            def node(dataset: str) -> str:
                return find(connection, dataset, None, "dataset").id

            lens = GraphView(connection, moment_of(at), moment_of(since), without)
            ways = {str(way): way for way in DIRECTIONS}
            expansions = [(node(dataset), ways[way]) for dataset, way in expand]
            reach = Reach(depth, fan, limit, expansions, trace and (node(trace[0]), trace[1]))
            if name is None:
                return explore(lens, None, reach)
            found = find(connection, name, namespace, "dataset", "job")
            if found.sort == "dataset":
                return _focused(explore(lens, [found.id], reach), focus=(found.id,))
            read, written = datasets_of_job(lens.graph, found.id)
            own = lens.graph.describe([*read, *written], ()).datasets
            foci = written or sorted(read)
            around = explore(lens, list(dict.fromkeys([*foci, *(d.id for d in own)])), reach)
            its = sorted(lens.graph.jobs([found.id]).values(), key=lambda j: (j.namespace, j.name))
            jobs = tuple(dict.fromkeys([*around.lineage.jobs, *its]))
            focus = tuple(key for key in foci if key in around.surroundings)
            return _focused(around, focus=focus, focus_job=found.id, jobs=jobs)

    def edge(self, source: str, target: str, *, at: date | str | None = None) -> Lineage:
        """The edges from one dataset straight to another, with their columns."""
        with self._graph(moment_of(at)) as graph:
            ends = [find(graph.connection, name, None, "dataset").id for name in (source, target)]
            arcs = [arc for arc in graph.arcs(ends[1:], "upstream") if arc.source == ends[0]]
            return graph.describe(ends, arcs, columns=True)

    def recent_changes(self, *, limit: int = 50) -> GraphChanges:
        """The latest two weeks' new jobs, new and vanished edges, and changed schemas and logic."""
        with self._graph() as graph:
            return recent_changes(graph.connection, bounded(limit))

    def overview(self) -> Overview:
        """How many datasets and jobs there are, and the datasets with most readers."""
        with self._graph() as graph:
            return msgspec.structs.replace(overview(graph), notes=missing_notes(graph.connection))


def id_if_job(catalog: OpenStore, name: str, namespace: str | None) -> str | None:
    """None where the name is a dataset's. Raises where it is nothing's."""
    with catalog._graph(judged=False) as graph:
        found = find(graph.connection, name, namespace, "dataset", "job")
    return found.id if found.sort == "job" else None


def _check(words: Collection[str], known: Sequence[str]) -> None:
    if unknown := [word for word in words if word not in known]:
        raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}")


def _focused(around: Neighbourhood, **focus: object) -> Neighbourhood:
    lineage = msgspec.structs.replace(around.lineage, **focus)
    return msgspec.structs.replace(around, lineage=lineage)
