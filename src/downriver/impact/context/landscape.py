"""The part of the graph that changes reach, read once however many are asked about."""

from collections import defaultdict
from datetime import datetime
from functools import cache
from typing import NamedTuple

from downriver.graph.bundles import Bundle
from downriver.graph.lineage_graph import Arc, LineageGraph, arc_in
from downriver.impact.context.inputs import InputSizes, inputs_but
from downriver.impact.context.readers import Reader
from downriver.impact.context.tables import Table, read_tables
from downriver.model.lineage import Job
from downriver.model.names import Name

DEEPEST = 3


class Descendants(NamedTuple):
    datasets: list[str]
    pipelines: dict[Job, list[str]]
    """With those of the datasets that each one's jobs write."""


class Landscape:
    """`at` must be the time that `graph` was opened at."""

    def __init__(self, graph: LineageGraph, at: datetime | None = None) -> None:
        self.graph = graph
        self.at = at
        self.tables: dict[str, Table] = {}
        self.readers: dict[str, list[Reader]] = {}
        """Without the readers in `bundles`, which `reader_in` makes when they are needed."""
        self.bundles: defaultdict[str, list[Bundle]] = defaultdict(list)
        """By source."""
        self._inputs: dict[str, list[Arc]] = {}
        self._bundles_into: defaultdict[str, tuple[Bundle, ...]] = defaultdict(tuple)
        self._sizes = cache(self._sum_up_inputs)
        self._bundled_sizes = cache(self._sum_up_bundles)
        self._with_columns: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
        """By target and job: the sources that have column lineage."""
        self._pipelines: dict[str | None, Job] = {}
        """By the id of a job in it."""

    def survey(self, *origins: str) -> None:
        """Read these datasets, all that is downstream of them, and the other inputs of those."""
        if all(origin in self.readers for origin in origins):
            return
        graph = self.graph
        nodes = sorted(graph.routes_from(origins).keys() - self.readers.keys())
        needed = {*nodes, *self._survey_inputs(nodes)}
        self.tables |= read_tables(graph, needed - self.tables.keys(), self.at)
        self.readers |= {node: [] for node in nodes}
        outgoing, bundled = (
            graph.unbundled_arcs(nodes, "downstream"),
            graph.bundles(nodes, "downstream"),
        )
        for arc in outgoing:
            self.readers[arc.source].append(self._reader(arc))
        for bundle, sources in bundled.items():
            for source in sources:
                self.bundles[source].append(bundle)
        jobs = graph.jobs([*(a.job_id for a in outgoing), *(b.job_id for b in bundled)]).values()
        by_name = {Name(job.namespace, job.name): job for job in jobs}
        self._pipelines |= {job.id: by_name[job.parent] for job in jobs if job.parent}

    def inputs_of(self, node: str) -> list[Arc]:
        return [arc for arc in self.graph.arcs([node], "upstream") if arc.source != node]

    def degrees(self, node: str) -> tuple[int, int]:
        """How many edges lead into a dataset, and how many out of it."""
        return (
            len(self._inputs[node]) + sum(len(b.sources) for b in self._bundles_into[node]),
            len(self.readers[node]) + sum(len(b.targets) for b in self.bundles[node]),
        )

    def reader_in(self, bundle: Bundle, source: str, target: str) -> Reader | None:
        """None where other runs of the job gave that edge column lineage, so it is in `readers`."""
        if source in self._with_columns.get((target, bundle.job_id), ()):
            return None
        return self._reader(arc_in(bundle, source, target))

    def descendants(self, origin: str) -> Descendants:
        found, seen, pipelines = [origin], {origin}, defaultdict(list)
        crossed: set[Bundle] = set()
        for node in found:
            onward = [(reader.arc.target, reader.arc.job_id) for reader in self.readers[node]]
            onward += [
                (target, bundle.job_id)
                for bundle in self.bundles[node]
                if bundle not in crossed
                for target in bundle.targets
            ]
            crossed.update(self.bundles[node])
            for target, job_id in onward:
                if target != origin and job_id in self._pipelines:
                    pipelines[self._pipelines[job_id]].append(target)
                if target not in seen:
                    seen.add(target)
                    found.append(target)
        return Descendants(found[1:], pipelines)

    def depth(self, node: str) -> int:
        """How many hops lead back from a dataset towards its sources, up to a few."""
        level = {node}
        for depth in range(DEEPEST):
            arcs = self.graph.spanning_arcs(sorted(level), "upstream")
            if not (level := {arc.source for arc in arcs if arc.source != arc.target}):
                return depth
        return DEEPEST

    def _survey_inputs(self, nodes: list[str]) -> set[str]:
        """Gives all that these datasets are made from."""
        sources = set()
        self._inputs |= {node: [] for node in nodes}
        for arc in self.graph.unbundled_arcs(nodes, "upstream"):
            if arc.source != arc.target:
                sources.add(arc.source)
                self._inputs[arc.target].append(arc)
                if arc.columns_known:
                    self._with_columns[arc.target, arc.job_id].add(arc.source)
        for bundle, targets in self.graph.bundles(nodes, "upstream").items():
            sources.update(bundle.sources)
            for target in targets:
                self._bundles_into[target] += (bundle,)
        return sources

    def _reader(self, arc: Arc) -> Reader:
        target = self.tables[arc.target]
        with_columns = self._with_columns.get((arc.target, arc.job_id), ())
        return Reader(
            self.graph,
            arc,
            source=self.tables[arc.source],
            target=target,
            others=inputs_but(arc.source, self._sizes(arc.target), target.rows),
            is_passed_over=not arc.columns_known
            and len(with_columns) > (arc.source in with_columns),
        )

    def _sum_up_inputs(self, target: str) -> tuple[InputSizes, InputSizes]:
        bundled = self._bundled_sizes(self._bundles_into[target])
        own = sorted({arc.source for arc in self._inputs[target] if arc.source not in bundled.rows})
        return bundled, InputSizes({node: self.tables[node].rows for node in own})

    def _sum_up_bundles(self, bundles: tuple[Bundle, ...]) -> InputSizes:
        return InputSizes({node: self.tables[node].rows for b in bundles for node in b.sources})
