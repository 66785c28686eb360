"""Work out what a catalog should now hold: current lineage, profiles and unresolved incidents."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from downriver.incidents.reading import IncidentReader
from downriver.lineage.bundles import MAX_EDGES
from downriver.lineage.graph import GraphEdge, LineageGraph, stored_graph
from downriver.model.errors import TooManyEdgesError
from downriver.model.facets import Spread, UsualBehaviour
from downriver.model.graph import Access
from downriver.model.incidents import Incident
from downriver.model.lineage import ColumnEdge, DatasetKind
from downriver.model.names import Name
from downriver.model.settings import Topic
from downriver.monitoring.profiles import read_profile
from downriver.plugins.publishers import (
    Asset,
    ColumnFlow,
    Content,
    Health,
    JobLineage,
    OpenIncident,
    Output,
    Publisher,
)
from downriver.redaction import redact_text
from downriver.store import job_activity
from downriver.store.store import Connection

# A graph remembers all that it has read, so each batch has its own.
BATCH_SIZE = 200
NO_JOB = ""

Keyed = tuple[str, Content]
T = TypeVar("T")


class Findings:
    """Lists what to publish, each by its key, within one read transaction."""

    def __init__(
        self,
        reader: IncidentReader,
        wanted: Collection[Topic],
        publisher: Publisher,
        demo_nodes: Collection[str],
    ) -> None:
        self._reader = reader
        self._connection = reader.connection
        self._wanted = wanted
        self._publisher = publisher
        self._demo_nodes = demo_nodes
        self._profiles_by_output: defaultdict[str, dict[str, UsualBehaviour]] = defaultdict(dict)
        self._left_out: defaultdict[str, set[str]] = defaultdict(set)

    def __iter__(self) -> Iterator[Keyed]:
        """List lineage first, since a catalog needs a dataset before an incident there."""
        if {Topic.LINEAGE, Topic.PROFILES} & {*self._wanted}:
            outputs = job_activity.outputs_by_job(self._connection).items()
            for batch in _batches(sorted((job or NO_JOB, nodes) for job, nodes in outputs)):
                yield from self._jobs(dict(batch))
        if Topic.LINEAGE in self._wanted:
            flows = stored_graph(self._connection).inferred()
            for targets in _batches(sorted({flow.target for flow in flows})):
                yield from self._inferred(targets)
        yield from self._health()

    @property
    def left_out(self) -> Counter[str]:
        return Counter({reason: len(ids) for reason, ids in self._left_out.items()})

    def _jobs(self, outputs: Mapping[str, Mapping[str, bool]]) -> Iterator[Keyed]:
        graph = stored_graph(self._connection)
        targets = sorted({node for nodes in outputs.values() for node in nodes})
        edges: defaultdict[str, list[GraphEdge]] = defaultdict(list)
        try:
            found = graph.edges_of_jobs({job_id or None for job_id in outputs}, targets)
        except TooManyEdgesError:
            if len(outputs) == 1:
                self._left_out[f"jobs with over {MAX_EDGES:,} edges"].update(outputs)
            for job_id in outputs if len(outputs) > 1 else ():
                yield from self._jobs({job_id: outputs[job_id]})
            return
        for edge in found:
            edges[edge.job_id or NO_JOB].append(edge)
        sources = {edge.source for job_id in outputs for edge in edges[job_id]}
        assets = self._assets(graph, {*targets, *sources})
        if NO_JOB in outputs and Topic.LINEAGE in self._wanted:
            yield from _placeholder_jobs("declared", graph, edges[NO_JOB], assets)
        jobs = graph.jobs(outputs)
        descriptions = graph.descriptions(outputs)
        for job_id in sorted(outputs.keys() - {NO_JOB}):
            loaded = [node for node, has_edge in outputs[job_id].items() if not has_edge]
            written = {*loaded, *(edge.target for edge in edges[job_id])} & assets.keys()
            name = Name(jobs[job_id].namespace, jobs[job_id].name)
            profile = self._profile(job_id, name, written) if written else None
            if written and Topic.LINEAGE in self._wanted:
                inputs, made = _inputs_and_outputs(graph, edges[job_id], written, assets)
                if inputs or self._publisher.keeps_jobs:
                    yield job_id, JobLineage(name, descriptions.get(job_id), inputs, made, profile)
            elif profile:
                yield job_id, JobLineage(name, profile=profile)

    def _inferred(self, targets: Sequence[str]) -> Iterator[Keyed]:
        graph = stored_graph(self._connection)
        edges = [edge for edge in graph.unbundled_edges(targets, "upstream") if edge.inferred]
        assets = self._assets(graph, {end for edge in edges for end in (edge.source, edge.target)})
        return _placeholder_jobs("inferred", graph, edges, assets)

    def _profile(self, job_id: str, job: Name, written: Iterable[str]) -> UsualBehaviour | None:
        """Read a job's profile, or keep it for its outputs if the catalog has no jobs."""
        profile = _profile_of(self._connection, job_id) if Topic.PROFILES in self._wanted else None
        if profile and not self._publisher.keeps_jobs:
            for node in written:
                self._profiles_by_output[node][job.name] = profile
            return None
        return profile

    def _health(self) -> Iterator[Keyed]:
        graph = stored_graph(self._connection)
        incidents: defaultdict[str, list[OpenIncident]] = defaultdict(list)
        unresolved = self._reader.unresolved() if Topic.INCIDENTS in self._wanted else []
        for stored, incident in zip(unresolved, self._reader.describe(unresolved), strict=True):
            for node in (origins := self._origins(incident)):
                incidents[node].append(_in_brief(incident, stored.group.root.name))
            if not origins:
                self._left_out["incidents of jobs that name no dataset"].add(incident.id)
        for nodes in _batches(sorted({*incidents, *self._profiles_by_output})):
            for node, asset in sorted(self._assets(graph, nodes).items()):
                if asset.kind is DatasetKind.TABLE or self._publisher.keeps_jobs:
                    found = tuple(sorted(incidents[node], key=lambda one: one.id))
                    named = Asset(asset.name, asset.kind, asset.description)
                    yield f"state {node}", Health(named, found, self._profiles_by_output[node])
                else:
                    self._left_out["profiles and incidents of files and topics"].add(node)

    def _origins(self, incident: Incident) -> list[str]:
        """Find where its path begins; else what its cause writes; else what that reads."""
        if incident.path_ids:
            return [incident.path_ids[0]]
        job_id = incident.root_cause.job_id or ""
        usual = job_activity.accesses_of_jobs(self._connection, [job_id])
        return sorted(usual[job_id, Access.WRITE] or usual[job_id, Access.READ])

    def _assets(self, graph: LineageGraph, nodes: Iterable[str]) -> dict[str, Asset]:
        """Describe those of the nodes that exist, and that the catalog has a place for."""
        found = graph.datasets(nodes)
        schemas, descriptions = graph.schemas(found), graph.descriptions(found)
        assets = {}
        for node, dataset in found.items():
            if node in self._demo_nodes:
                self._left_out["datasets of the demo, with their jobs"].add(node)
            elif dataset.kind not in self._publisher.kinds:
                self._left_out["dashboards and models"].add(node)
            elif not dataset.dropped:
                name = Name(dataset.namespace, dataset.name)
                words = descriptions.get(node)
                assets[node] = Asset(name, dataset.kind, words, schemas.get(node, ()))
        return assets


def _profile_of(connection: Connection, job_id: str) -> UsualBehaviour | None:
    profile = read_profile(connection, job_id)
    if profile.last_run is None:
        return None
    # The others are each of one column or function, and can run to thousands.
    whole = {name: metric for name, metric in profile.metrics.items() if ":" not in name}
    return UsualBehaviour(
        runs=profile.runs,
        failures=profile.failures,
        last_run=profile.last_run.isoformat(),
        metrics={name: Spread(metric.median, metric.p95) for name, metric in whole.items()},
        functions=profile.functions,
        types=profile.types,
    )


def _in_brief(incident: Incident, name: Name) -> OpenIncident:
    cause = incident.root_cause
    kind = min(incident.anomalies, key=lambda anomaly: anomaly.job_id != cause.job_id).kind
    return OpenIncident(
        incident.id, name, kind, incident.severity, incident.opened, redact_text(cause.details)
    )


def _inputs_and_outputs(
    graph: LineageGraph,
    edges: Iterable[GraphEdge],
    written: Iterable[str],
    assets: Mapping[str, Asset],
) -> tuple[tuple[Asset, ...], tuple[Output, ...]]:
    """Describe a job's edges, but for those with an end that is not among the `assets`."""
    into = _by_target(edges, assets)
    sources = sorted({edge.source for edges in into.values() for edge in edges})
    outputs = (_output(graph, assets[node], into[node], assets) for node in sorted(written))
    return tuple(assets[node] for node in sources), tuple(outputs)


def _placeholder_jobs(
    word: str, graph: LineageGraph, edges: Iterable[GraphEdge], assets: Mapping[str, Asset]
) -> Iterator[tuple[str, JobLineage]]:
    """Give each target a job that is named for it, since OpenLineage has no edge without one."""
    for node, into in sorted(_by_target(edges, assets).items()):
        target = assets[node].name
        job = Name(target.namespace, f"{word}.{target.name}")
        confidences = " ".join(
            _format_confidence(edge, assets[edge.source].name) for edge in into if edge.inferred
        )
        lineage = JobLineage(
            job, confidences or None, *_inputs_and_outputs(graph, into, [node], assets)
        )
        yield f"{word} {node}", lineage


def _by_target(
    edges: Iterable[GraphEdge], assets: Mapping[str, Asset]
) -> defaultdict[str, list[GraphEdge]]:
    into: defaultdict[str, list[GraphEdge]] = defaultdict(list)
    for edge in sorted(edges, key=lambda edge: edge.source):
        if edge.source in assets and edge.target in assets:
            into[edge.target].append(edge)
    return into


def _output(
    graph: LineageGraph, target: Asset, edges: Sequence[GraphEdge], assets: Mapping[str, Asset]
) -> Output:
    flows: list[ColumnFlow] = []
    for edge in edges:
        links = [link for link in graph.column_edges(edge) if link.current]
        flows += _flows(links, assets[edge.source], target)
    return Output(target, tuple(assets[edge.source].name for edge in edges), tuple(flows))


def _flows(edges: Iterable[ColumnEdge], source: Asset, target: Asset) -> Iterator[ColumnFlow]:
    """Name the columns as the schemas do, since catalogs match them to the letter."""
    in_source, in_target = _column_names(source), _column_names(target)
    for edge in edges:
        column, made = edge.source_column, edge.target_column
        yield ColumnFlow(
            source.name,
            in_source.get(column) or in_source.get(column.lower(), column),
            made and (in_target.get(made) or in_target.get(made.lower(), made)),
            edge.role,
            (edge.expression,) if edge.expression else edge.operations,
        )


def _column_names(asset: Asset) -> dict[str, str]:
    names = [column.name for column in asset.columns]
    return {name.lower(): name for name in names} | {name: name for name in names}


def _format_confidence(edge: GraphEdge, source: Name) -> str:
    said = f"Inferred to come from {source.name}, with confidence {edge.confidence:.2f}"
    is_directed = edge.inferred and edge.inferred.directed
    return f"{said}." if is_directed else f"{said}, though either could be the original."


def _batches(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
