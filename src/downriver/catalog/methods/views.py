"""The catalog's methods for drawing the graph."""

from collections.abc import Collection, Sequence
from datetime import date

import msgspec

from downriver.catalog.methods.arguments import bounded, moment_of
from downriver.catalog.methods.base import OpenStore
from downriver.graph.exploring import Reach, explore
from downriver.graph.history import recent_changes
from downriver.graph.lens import DIRECTIONS, Lens
from downriver.graph.lookup import find
from downriver.graph.neighbourhood import datasets_of_job
from downriver.graph.overview import overview
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind, Evidence, Lineage
from downriver.model.views import GraphChanges, Neighbourhood, Overview
from downriver.projection.reading import missing_notes


class ViewMethods(OpenStore):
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

            lens = Lens(connection, moment_of(at), moment_of(since), without)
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
