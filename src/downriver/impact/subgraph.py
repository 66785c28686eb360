"""The part of the graph that changes reach, read once however many are asked about."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial

import msgspec

from downriver.impact.job_sql import JobSql
from downriver.impact.reader import InputSizes, Reader
from downriver.impact.tables import USUAL_ROWS, Table, names_of, read_tables
from downriver.lineage.bundles import Bundle
from downriver.lineage.graph import GraphEdge, LineageGraph, edge_in
from downriver.lineage.search import look_up
from downriver.lineage.signatures import Script, Signature, signature_of, sql_of
from downriver.model.errors import AmbiguousNameError
from downriver.model.lineage import Job, column_key
from downriver.model.names import Name, has_suffix, scheme_of
from downriver.redaction import Hasher
from downriver.store.properties import read_hasher
from downriver.store.store import Connection

MAX_DEPTH = 3


class DownstreamSubgraph:
    """The datasets downstream of some origins, and how each is read.

    `connection` is to the store whose trained model and hasher apply, if there is one.
    """

    def __init__(self, graph: LineageGraph, connection: Connection | None = None) -> None:
        self.graph = graph
        self.connection = connection
        self.tables: dict[str, Table] = {}
        self.readers: dict[str, list[Reader]] = {}
        """Without the readers in `bundles`, which `reader_in` makes when they are needed."""
        self.bundles: defaultdict[str, list[Bundle]] = defaultdict(list)
        """By source."""
        self._inputs: dict[str, list[GraphEdge]] = {}
        self._bundles_into: defaultdict[str, tuple[Bundle, ...]] = defaultdict(tuple)
        self._sizes = cache(self._sum_up_inputs)
        self._bundled_sizes = cache(self._sum_up_bundles)
        self._with_columns: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
        """By target and job: the sources that have column lineage."""
        self._pipelines: dict[str, Job] = {}
        """By the id of a job in it."""
        self._scripts: dict[str, Script | None] = {}
        self.has_sql = False
        """Whether any reader's SQL is known."""
        self.sql_of = cache(self._read_sql)
        self.tables_read = cache(self._read_tables_of)
        self.unexplained = cache(self._find_unexplained)

    @property
    def hasher(self) -> Hasher | None:
        return read_hasher(self.connection) if self.connection else None

    def current_sql(self, node: str) -> JobSql:
        """Read the SQL that last made a dataset. It is empty if unknown, or if several jobs do."""
        edges, dataset = self.inputs_of(node), self.tables[node].dataset
        script = None
        if len({edge.job_id for edge in edges}) == 1:
            edge = max(edges, key=lambda edge: edge.seen.last)
            # A signature stands for runs whose literals differ, so these come from the last run.
            run = self.graph.records.latest_run(edge.latest_record.signature_id)
            found = run and signature_of(run, edge.job_id, sql_of(run))
            script = found[1].script if found else None
        near = [self.tables[node], *(self.tables[edge.source] for edge in edges)]
        script = script or Script("", scheme_of(dataset.namespace), None)
        return JobSql(script, dataset.name, cache(partial(self._table_named, near)))

    def scripts(self, signature_ids: Sequence[str]) -> dict[str, Script]:
        """Read the SQL of those of these signatures that have any."""
        unread = [key for key in signature_ids if key not in self._scripts]
        for key, body in self.graph.records.signatures(unread).items():
            self._scripts[key] = msgspec.json.decode(body, type=Signature).script
        return {key: script for key in signature_ids if (script := self._scripts.get(key))}

    def pipelines_of(self, job_ids: Collection[str | None]) -> dict[str, Job]:
        """Find the pipeline of each of these jobs that has one, by the job's id."""
        jobs = self.graph.jobs(job_ids).values()
        by_name = {Name(job.namespace, job.name): job for job in jobs}
        return {job.id: by_name[job.parent] for job in jobs if job.parent and job.id in job_ids}

    def survey(self, *origins: str) -> None:
        """Read these datasets, all that is downstream of them, and the other inputs of those."""
        if all(origin in self.readers for origin in origins):
            return
        graph = self.graph
        nodes = sorted(graph.routes_from(origins).keys() - self.readers.keys())
        needed = {*nodes, *self._survey_inputs(nodes)}
        self.tables |= read_tables(graph, needed - self.tables.keys())
        self.readers |= {node: [] for node in nodes}
        outgoing = graph.unbundled_edges(nodes, "downstream")
        bundled = graph.bundles(nodes, "downstream")
        for edge in outgoing:
            self.readers[edge.source].append(self._reader(edge))
        for bundle, sources in bundled.items():
            for source in sources:
                self.bundles[source].append(bundle)
        self._pipelines |= self.pipelines_of(
            {a.job_id for a in outgoing} | {b.job_id for b in bundled}
        )
        self.has_sql |= any(record.has_sql for edge in outgoing for record in edge.records)

    def inputs_of(self, node: str) -> list[GraphEdge]:
        return [edge for edge in self.graph.edges([node], "upstream") if edge.source != node]

    def degrees(self, node: str) -> tuple[int, int]:
        """Count the edges into a dataset, and those out of it."""
        into = len(self._inputs[node]) + sum(len(b.sources) for b in self._bundles_into[node])
        return into, len(self.readers[node]) + sum(len(b.targets) for b in self.bundles[node])

    def reader_in(self, bundle: Bundle, source: str, target: str) -> Reader | None:
        """Make the reader of one edge of a bundle, unless it has columns and so is in `readers`."""
        if source in self._with_columns.get((target, bundle.job_id), ()):
            return None
        return self._reader(edge_in(bundle, source, target))

    def descendants(self, origin: str, *others: str) -> tuple[list[str], dict[Job, list[str]]]:
        """List the datasets downstream, and each pipeline with those that its jobs write."""
        found, seen, pipelines = [origin, *others], {origin, *others}, defaultdict(list)
        crossed: set[Bundle] = set()
        for node in found:
            onward = [(reader.edge.target, reader.edge.job_id) for reader in self.readers[node]]
            for bundle in self.bundles[node]:
                if bundle not in crossed:
                    crossed.add(bundle)
                    onward += [(target, bundle.job_id) for target in bundle.targets]
            for target, job_id in onward:
                if target != origin and job_id and job_id in self._pipelines:
                    pipelines[self._pipelines[job_id]].append(target)
                if target not in seen:
                    seen.add(target)
                    found.append(target)
        return found[1:], pipelines

    def depth(self, node: str) -> int:
        """Count the hops that lead back from a dataset towards its sources, up to a few."""
        level = {node}
        for depth in range(MAX_DEPTH):
            edges = self.graph.spanning_edges(sorted(level), "upstream")
            if not (level := {edge.source for edge in edges if edge.source != edge.target}):
                return depth
        return MAX_DEPTH

    def _read_sql(self, signature_id: str, target: str | None) -> JobSql | None:
        if (script := self.scripts([signature_id]).get(signature_id)) is None:
            return None

        def find(name: str) -> Table | None:
            own = [self.tables[target]] if target else []
            return self._table_named([*own, *self.tables_read(signature_id)], name)

        return JobSql(script, target and self.tables[target].dataset.name, cache(find))

    def _read_tables_of(self, signature_id: str) -> list[Table]:
        return self._tables(sorted(self.graph.records.input_schemas(signature_id)))

    def _tables(self, nodes: Sequence[str]) -> list[Table]:
        if unread := set(nodes) - self.tables.keys():
            self.tables |= read_tables(self.graph, unread)
        return [self.tables[node] for node in nodes]

    def _table_named(self, near: Sequence[Table], text: str) -> Table | None:
        """Find a table by its name in SQL, first among those that the job is known to touch."""
        text = text.lower()
        spelt = [(name.name.lower(), table) for table in near for name in names_of(table.dataset)]
        for is_match in (str.__eq__, has_suffix, lambda name, text: has_suffix(text, name)):
            if found := {t.dataset.id: t for name, t in spelt if is_match(name, text)}:
                first, *others = found.values()
                return Table(first.dataset, USUAL_ROWS) if others else first
        with suppress(AmbiguousNameError):
            namespace = near[0].dataset.namespace if near else None
            if stored := look_up(self.graph.records, text, namespace, ["dataset"]):
                return self._tables([stored.id])[0]
        return None

    def _find_unexplained(self, node: str) -> list[str]:
        """List the columns that vary, though full lineage gives them no source: counts, mostly."""
        edges = self._inputs.get(node, [])
        if not edges or not all(edge.columns_known for edge in edges):
            return []
        links = (link for edge in edges for link in self.graph.column_edges(edge) if link.current)
        made, table = {column_key(link.target_column or "") for link in links}, self.tables[node]
        names = map(column_key, table.schema.types)
        return [name for name in names if name not in made and table.values(name).distinct > 1]

    def _survey_inputs(self, nodes: list[str]) -> set[str]:
        """Read the edges into these datasets. Gives all that they are made from."""
        sources = set()
        self._inputs |= {node: [] for node in nodes}
        for edge in self.graph.unbundled_edges(nodes, "upstream"):
            if edge.source != edge.target:
                sources.add(edge.source)
                self._inputs[edge.target].append(edge)
                if edge.columns_known:
                    self._with_columns[edge.target, edge.job_id].add(edge.source)
        for bundle, targets in self.graph.bundles(nodes, "upstream").items():
            sources.update(bundle.sources)
            for target in targets:
                self._bundles_into[target] += (bundle,)
        return sources

    def _reader(self, edge: GraphEdge) -> Reader:
        source, target = self.tables[edge.source], self.tables[edge.target]
        stated = self._with_columns.get((edge.target, edge.job_id), ())
        is_passed_over = not edge.columns_known and len(stated) > (edge.source in stated)
        return Reader(self, edge, source, target, self._sizes(edge.target), is_passed_over)

    def _sum_up_inputs(self, target: str) -> tuple[InputSizes, InputSizes]:
        bundled = self._bundled_sizes(self._bundles_into[target])
        own = sorted({e.source for e in self._inputs[target] if e.source not in bundled.rows})
        return bundled, InputSizes({node: self.tables[node].rows for node in own})

    def _sum_up_bundles(self, bundles: tuple[Bundle, ...]) -> InputSizes:
        return InputSizes({node: self.tables[node].rows for b in bundles for node in b.sources})
