"""Work out what a catalog should now hold: current lineage, profiles and unresolved incidents."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from downriver.incidents.reading import IncidentReader
from downriver.lineage.bundles import MAX_EDGES
from downriver.lineage.graph import GraphEdge, LineageGraph, stored_graph
from downriver.model.errors import TooManyEdgesError
from downriver.model.facets import Spread, UsualBehaviour
from downriver.model.graph import Access
from downriver.model.incidents import Incident
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.model.settings import Topic
from downriver.monitoring.profiles import read_profile
from downriver.plugins import publishers
from downriver.plugins.publishers import Asset, ColumnFlow, Health, JobLineage, OpenIncident, Output
from downriver.redaction import redact_text
from downriver.store import job_activity

# A graph remembers all that it has read, so each batch has its own.
BATCH_SIZE = 200
NO_JOB = ""

Keyed = tuple[str, publishers.Content]
T = TypeVar("T")


@dataclass
class Findings:
    """Lists what to publish, each by its key, within one read transaction."""

    reader: IncidentReader
    wanted: Collection[Topic]
    publisher: publishers.Publisher
    demo_nodes: Collection[str]
    left_out: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By reason: the ids of what the catalog has no place for."""
    _profiles_by_output: dict[str, dict[str, UsualBehaviour]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Keyed]:
        """List lineage first, since a catalog needs a dataset before an incident there."""
        if {Topic.LINEAGE, Topic.PROFILES} & {*self.wanted}:
            outputs = job_activity.outputs_by_job(self.reader.connection).items()
            for batch in _batches(sorted((job or NO_JOB, nodes) for job, nodes in outputs)):
                yield from self._jobs(dict(batch))
        if Topic.LINEAGE in self.wanted:
            flows = stored_graph(self.reader.connection).inferred()
            for targets in _batches(sorted({flow.target for flow in flows})):
                graph = stored_graph(self.reader.connection)
                edges = [e for e in graph.unbundled_edges(targets, "upstream") if e.inferred]
                assets = self._assets(graph, {end for e in edges for end in (e.source, e.target)})
                yield from _Batch(graph, assets).placeholder_jobs("inferred", edges)
        yield from self._health()

    def _jobs(self, outputs: Mapping[str, Mapping[str, bool]]) -> Iterator[Keyed]:
        graph = stored_graph(self.reader.connection)
        targets = sorted({node for nodes in outputs.values() for node in nodes})
        edges: defaultdict[str, list[GraphEdge]] = defaultdict(list)
        try:
            for edge in graph.edges_of_jobs({job_id or None for job_id in outputs}, targets):
                edges[edge.job_id or NO_JOB].append(edge)
        except TooManyEdgesError:
            if len(outputs) == 1:
                self.left_out[f"jobs with over {MAX_EDGES:,} edges"].update(outputs)
            for job_id in outputs if len(outputs) > 1 else ():
                yield from self._jobs({job_id: outputs[job_id]})
            return
        sources = {edge.source for job_id in outputs for edge in edges[job_id]}
        batch = _Batch(graph, self._assets(graph, {*targets, *sources}))
        if NO_JOB in outputs and Topic.LINEAGE in self.wanted:
            yield from batch.placeholder_jobs("declared", edges[NO_JOB])
        jobs, descriptions = graph.jobs(outputs), graph.descriptions(outputs)
        for job_id in sorted(outputs.keys() - {NO_JOB}):
            loaded = [node for node, has_edge in outputs[job_id].items() if not has_edge]
            written = {*loaded, *(edge.target for edge in edges[job_id])} & batch.assets.keys()
            name = Name(jobs[job_id].namespace, jobs[job_id].name)
            profile = self._profile(job_id, name, written) if written else None
            if written and Topic.LINEAGE in self.wanted:
                inputs, made = batch.inputs_and_outputs(edges[job_id], written)
                if inputs or self.publisher.keeps_jobs:
                    yield job_id, JobLineage(name, descriptions.get(job_id), inputs, made, profile)
            elif profile:
                yield job_id, JobLineage(name, profile=profile)

    def _profile(self, job_id: str, job: Name, written: Iterable[str]) -> UsualBehaviour | None:
        """Read a job's profile, or keep it for its outputs if the catalog has no jobs."""
        full = Topic.PROFILES in self.wanted and read_profile(self.reader.connection, job_id)
        if not full or full.last_run is None:
            return None
        # The others are each of one column or function, and can run to thousands.
        metrics = {n: Spread(m.median, m.p95) for n, m in full.metrics.items() if ":" not in n}
        last_run = full.last_run.isoformat()
        profile = UsualBehaviour(
            full.runs, full.failures, last_run, metrics, full.functions, full.types
        )
        if self.publisher.keeps_jobs:
            return profile
        for node in written:
            self._profiles_by_output.setdefault(node, {})[job.name] = profile
        return None

    def _health(self) -> Iterator[Keyed]:
        graph, profiles = stored_graph(self.reader.connection), self._profiles_by_output
        incidents: defaultdict[str, list[OpenIncident]] = defaultdict(list)
        unresolved = self.reader.unresolved() if Topic.INCIDENTS in self.wanted else []
        for stored, incident in zip(unresolved, self.reader.describe(unresolved), strict=True):
            for node in (origins := self._origins(incident)):
                incidents[node].append(_in_brief(incident, stored.group.root.name))
            if not origins:
                self.left_out["incidents of jobs that name no dataset"].add(incident.id)
        for nodes in _batches(sorted({*incidents, *profiles})):
            for node, asset in sorted(self._assets(graph, nodes).items()):
                if asset.kind is DatasetKind.TABLE or self.publisher.keeps_jobs:
                    found = tuple(sorted(incidents[node], key=lambda one: one.id))
                    named = Asset(asset.name, asset.kind, asset.description)
                    yield f"state {node}", Health(named, found, profiles.get(node, {}))
                else:
                    self.left_out["profiles and incidents of files and topics"].add(node)

    def _origins(self, incident: Incident) -> Sequence[str]:
        """Find where its path begins; else what its cause writes; else what that reads."""
        if incident.path_ids:
            return incident.path_ids[:1]
        job_id = incident.root_cause.job_id or ""
        usual = job_activity.accesses_of_jobs(self.reader.connection, [job_id])
        return sorted(usual[job_id, Access.WRITE] or usual[job_id, Access.READ])

    def _assets(self, graph: LineageGraph, nodes: Iterable[str]) -> dict[str, Asset]:
        """Describe those of the nodes that exist, and that the catalog has a place for."""
        found, assets = graph.datasets(nodes), {}
        schemas, words = graph.schemas(found), graph.descriptions(found)
        for node, dataset in found.items():
            if node in self.demo_nodes:
                self.left_out["datasets of the demo, with their jobs"].add(node)
            elif dataset.kind not in self.publisher.kinds:
                self.left_out["dashboards and models"].add(node)
            elif not dataset.dropped:
                name = Name(dataset.namespace, dataset.name)
                assets[node] = Asset(name, dataset.kind, words.get(node), schemas.get(node, ()))
        return assets


class _Batch(NamedTuple):
    """Describes edges of a graph, but for those with an end that is not among the `assets`."""

    graph: LineageGraph
    assets: Mapping[str, Asset]

    def inputs_and_outputs(
        self, edges: Iterable[GraphEdge], written: Iterable[str]
    ) -> tuple[tuple[Asset, ...], tuple[Output, ...]]:
        into = self._by_target(edges)
        sources = sorted({edge.source for edges in into.values() for edge in edges})
        outputs = (self._output(self.assets[node], into[node]) for node in sorted(written))
        return tuple(self.assets[node] for node in sources), tuple(outputs)

    def placeholder_jobs(self, word: str, edges: Iterable[GraphEdge]) -> Iterator[Keyed]:
        """Give each target a job that is named for it, as OpenLineage has no edge without one."""
        for node, into in sorted(self._by_target(edges).items()):
            target = self.assets[node].name
            job = Name(target.namespace, f"{word}.{target.name}")
            said = " ".join(self._format_confidence(edge) for edge in into if edge.inferred)
            inputs, outputs = self.inputs_and_outputs(into, [node])
            yield f"{word} {node}", JobLineage(job, said or None, inputs, outputs)

    def _by_target(self, edges: Iterable[GraphEdge]) -> dict[str, list[GraphEdge]]:
        into = defaultdict(list)
        for edge in sorted(edges, key=lambda edge: edge.source):
            if edge.source in self.assets and edge.target in self.assets:
                into[edge.target].append(edge)
        return into

    def _output(self, target: Asset, edges: Sequence[GraphEdge]) -> Output:
        flows, in_target = [], _column_speller(target)
        for edge in edges:
            source = self.assets[edge.source]
            in_source = _column_speller(source)
            for link in (link for link in self.graph.column_edges(edge) if link.current):
                column = in_source(link.source_column)
                made = link.target_column and in_target(link.target_column)
                how = (link.expression,) if link.expression else link.operations
                flows.append(ColumnFlow(source.name, column, made, link.role, how))
        return Output(target, tuple(self.assets[edge.source].name for edge in edges), tuple(flows))

    def _format_confidence(self, edge: GraphEdge) -> str:
        source = self.assets[edge.source].name
        said = f"Inferred to come from {source.name}, with confidence {edge.confidence:.2f}"
        is_directed = edge.inferred and edge.inferred.directed
        return f"{said}." if is_directed else f"{said}, though either could be the original."


def _in_brief(incident: Incident, name: Name) -> OpenIncident:
    cause, details = incident.root_cause, redact_text(incident.root_cause.details)
    kind = min(incident.anomalies, key=lambda anomaly: anomaly.job_id != cause.job_id).kind
    return OpenIncident(incident.id, name, kind, incident.severity, incident.opened, details)


def _column_speller(asset: Asset) -> Callable[[str], str]:
    """Spell columns as the schema does, since catalogs match them to the letter."""
    names = [column.name for column in asset.columns]
    known = {name.lower(): name for name in names} | {name: name for name in names}
    return lambda column: known.get(column) or known.get(column.lower(), column)


def _batches(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
