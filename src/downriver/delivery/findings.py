# mypy: ignore-errors
"""Reading what is to be published: the current lineage, profiles and unresolved incidents."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
from sqlalchemy import Connection, select

from downriver.delivery.publishers.base import Publisher
from downriver.delivery.publishers.payloads import (
    Asset,
    ColumnFlow,
    Conclusion,
    Health,
    JobLineage,
    OpenIncident,
    Output,
)
from downriver.incidents.board import latest_incidents
from downriver.incidents.missing_runs import DEMO
from downriver.lineage.bundles import BUNDLED_TARGETS, MAX_EDGES
from downriver.lineage.edges import KNOWN_ROWS, Access
from downriver.lineage.facts import Fact, read_facts
from downriver.lineage.graph import Arc, LineageGraph
from downriver.lineage.schemas import current_schemas
from downriver.model.errors import TooManyEdgesError
from downriver.model.facets import Spread, UsualBehaviour
from downriver.model.incidents import Incident, IncidentStatus
from downriver.model.lineage import ColumnEdge, DatasetKind
from downriver.model.names import Name
from downriver.model.settings import Topic
from downriver.monitoring.profiles import read_profile
from downriver.redaction import redact_text
from downriver.store.durable import events, ingests
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import chunks, select_in
from downriver.store.runs import runs

# MERGED publishing.stated_lineage
# Edges of the graph, in the form in which they are published.


def inputs_and_outputs(
    graph: LineageGraph, arcs: Iterable[Arc], written: Iterable[str], assets: Mapping[str, Asset]
) -> tuple[tuple[Asset, ...], tuple[Output, ...]]:
    """An edge is left out unless both of its ends are among the `assets`."""
    into = _by_target(arcs, assets)
    sources = sorted({arc.source for arcs in into.values() for arc in arcs})
    outputs = (_output(graph, assets[node], into[node], assets) for node in sorted(written))
    return tuple(assets[node] for node in sources), tuple(outputs)


def stand_in_jobs(
    word: str, graph: LineageGraph, arcs: Iterable[Arc], assets: Mapping[str, Asset]
) -> Iterator[tuple[str, JobLineage]]:
    """OpenLineage has no edge without a job, so each target gets one that is named for it."""
    for node, into in sorted(_by_target(arcs, assets).items()):
        target = assets[node].name
        job = Name(target.namespace, f"{word}.{target.name}")
        doubts = " ".join(_doubt(arc, assets[arc.source].name) for arc in into if arc.inferred)
        lineage = JobLineage(job, doubts or None, *inputs_and_outputs(graph, into, [node], assets))
        yield f"{word} {node}", lineage


def _by_target(arcs: Iterable[Arc], assets: Mapping[str, Asset]) -> defaultdict[str, list[Arc]]:
    into: defaultdict[str, list[Arc]] = defaultdict(list)
    for arc in sorted(arcs, key=lambda arc: arc.source):
        if arc.source in assets and arc.target in assets:
            into[arc.target].append(arc)
    return into


def _output(
    graph: LineageGraph, target: Asset, arcs: Sequence[Arc], assets: Mapping[str, Asset]
) -> Output:
    flows: list[ColumnFlow] = []
    for arc in arcs:
        edges = [edge for edge in graph.column_edges(arc) if edge.current]
        flows += _flows(edges, assets[arc.source], target)
    return Output(target, tuple(assets[arc.source].name for arc in arcs), tuple(flows))


def _flows(edges: Iterable[ColumnEdge], source: Asset, target: Asset) -> Iterator[ColumnFlow]:
    """Columns are spelled as in the schemas, since catalogs match them to the letter."""
    in_source, in_target = _spellings(source), _spellings(target)
    for edge in edges:
        column, made = edge.source_column, edge.target_column
        yield ColumnFlow(
            source.name,
            in_source.get(column) or in_source.get(column.lower(), column),
            made and (in_target.get(made) or in_target.get(made.lower(), made)),
            edge.role,
            (edge.expression,) if edge.expression else edge.operations,
        )


def _spellings(asset: Asset) -> dict[str, str]:
    names = [column.name for column in asset.columns]
    return {name.lower(): name for name in names} | {name: name for name in names}


def _doubt(arc: Arc, source: Name) -> str:
    said = f"Inferred to come from {source.name}, with confidence {arc.confidence:.2f}"
    is_directed = arc.inferred and arc.inferred.directed
    return f"{said}." if is_directed else f"{said}, though either could be the original."


# MERGED publishing.conclusions

# A graph remembers all that it has read, so each batch has its own.
BATCH = 200
NO_JOB = ""
TOUCHED = (
    select(signatures.c.job_id, datasets.c.node_id)
    .join(accesses, accesses.c.signature_id == signatures.c.id)
    .join(datasets, datasets.c.id == accesses.c.dataset_id)
    .distinct()
)

Keyed = tuple[str, Conclusion]


class Conclusions:
    """Valid for one read transaction."""

    def __init__(
        self,
        connection: Connection,
        wanted: Collection[Topic],
        publisher: type[Publisher],
        made_up: Collection[str],
    ) -> None:
        self._connection = connection
        self._wanted = wanted
        self._publisher = publisher
        self._made_up = made_up
        self._profiles_by_output: defaultdict[str, dict[str, UsualBehaviour]] = defaultdict(dict)
        self._left_out: defaultdict[str, set[str]] = defaultdict(set)

    def __iter__(self) -> Iterator[Keyed]:
        """Lineage first, since a catalog needs a dataset before it takes an incident there."""
        if {Topic.LINEAGE, Topic.PROFILES} & {*self._wanted}:
            for batch in chunks(sorted(self._outputs_by_job().items()), BATCH):
                yield from self._jobs(dict(batch))
        if Topic.LINEAGE in self._wanted:
            flows = LineageGraph(self._connection).inferred()
            for targets in chunks(sorted({flow.target for flow in flows}), BATCH):
                yield from self._inferred(targets)
        yield from self._health()

    @property
    def left_out(self) -> Counter[str]:
        return Counter({reason: len(ids) for reason, ids in self._left_out.items()})

    def _outputs_by_job(self) -> dict[str, dict[str, bool]]:
        """For each output, whether the job has ever had an edge to it. A loader has none."""
        outputs: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        is_own = signatures.c.job_id.is_not(None) & signatures.c.credited_job_id.is_(None)
        writes = TOUCHED.where(accesses.c.access == Access.WRITE, is_own)
        for job_id, node in self._connection.execute(writes):
            outputs[job_id][node] = False
        edges = KNOWN_ROWS.subquery()
        for job_id, node in self._connection.execute(
            select(edges.c.job_id, edges.c.target).distinct()
        ):
            outputs[job_id or NO_JOB][node] = True
        for job_id, node in self._connection.execute(BUNDLED_TARGETS):
            outputs[job_id or NO_JOB][node] = True
        return outputs

    def _jobs(self, outputs: Mapping[str, Mapping[str, bool]]) -> Iterator[Keyed]:
        graph = LineageGraph(self._connection)
        targets = sorted({node for nodes in outputs.values() for node in nodes})
        arcs: defaultdict[str, list[Arc]] = defaultdict(list)
        try:
            found = graph.arcs_of_jobs({job_id or None for job_id in outputs}, targets)
        except TooManyEdgesError:
            if len(outputs) == 1:
                self._left_out[f"jobs with over {MAX_EDGES:,} edges"].update(outputs)
            for job_id in outputs if len(outputs) > 1 else ():
                yield from self._jobs({job_id: outputs[job_id]})
            return
        for arc in found:
            arcs[arc.job_id or NO_JOB].append(arc)
        sources = {arc.source for job_id in outputs for arc in arcs[job_id]}
        assets = self._assets(graph, {*targets, *sources})
        if NO_JOB in outputs and Topic.LINEAGE in self._wanted:
            yield from stand_in_jobs("declared", graph, arcs[NO_JOB], assets)
        jobs = graph.jobs(outputs)
        facts = read_facts(self._connection, {key: key for key in outputs}, [Fact.DESCRIPTION])
        for job_id in sorted(outputs.keys() - {NO_JOB}):
            loaded = [node for node, has_edge in outputs[job_id].items() if not has_edge]
            written = {*loaded, *(arc.target for arc in arcs[job_id])} & assets.keys()
            name = Name(jobs[job_id].namespace, jobs[job_id].name)
            profile = self._profile(job_id, name, written) if written else None
            if written and Topic.LINEAGE in self._wanted:
                inputs, made = inputs_and_outputs(graph, arcs[job_id], written, assets)
                description = facts[job_id].get(Fact.DESCRIPTION)
                if inputs or self._publisher.keeps_jobs:
                    yield job_id, JobLineage(name, description, inputs, made, profile)
            elif profile:
                yield job_id, JobLineage(name, profile=profile)

    def _inferred(self, targets: Sequence[str]) -> Iterator[Keyed]:
        graph = LineageGraph(self._connection)
        arcs = [arc for arc in graph.unbundled_arcs(targets, "upstream") if arc.inferred]
        assets = self._assets(graph, {end for arc in arcs for end in (arc.source, arc.target)})
        return stand_in_jobs("inferred", graph, arcs, assets)

    def _profile(self, job_id: str, job: Name, written: Iterable[str]) -> UsualBehaviour | None:
        """Or None, having kept it for the job's outputs where the catalog needs it there."""
        profile = _usual(self._connection, job_id) if Topic.PROFILES in self._wanted else None
        if profile and not self._publisher.keeps_jobs:
            for node in written:
                self._profiles_by_output[node][job.name] = profile
            return None
        return profile

    def _health(self) -> Iterator[Keyed]:
        graph = LineageGraph(self._connection)
        incidents: defaultdict[str, list[OpenIncident]] = defaultdict(list)
        for incident in _unresolved(graph) if Topic.INCIDENTS in self._wanted else ():
            for node in (origins := self._origins(incident)):
                incidents[node].append(_in_brief(incident))
            if not origins:
                self._left_out["incidents of jobs that name no dataset"].add(incident.id)
        for nodes in chunks(sorted({*incidents, *self._profiles_by_output}), BATCH):
            for node, asset in sorted(self._assets(graph, nodes).items()):
                if asset.kind is DatasetKind.TABLE or self._publisher.keeps_jobs:
                    found = tuple(sorted(incidents[node], key=lambda one: one.id))
                    named = Asset(asset.name, asset.kind, asset.description)
                    yield f"state {node}", Health(named, found, self._profiles_by_output[node])
                else:
                    self._left_out["profiles and incidents of files and topics"].add(node)

    def _origins(self, incident: Incident) -> list[str]:
        """Where its path begins; else what its cause writes; else what that reads."""
        if incident.path_ids:
            return [incident.path_ids[0]]
        query = TOUCHED.add_columns(accesses.c.access)
        rows = select_in(self._connection, query, signatures.c.job_id, [incident.root_cause.job_id])
        written = [row.node_id for row in rows if row.access == Access.WRITE]
        return written or [row.node_id for row in rows if row.access == Access.READ]

    def _assets(self, graph: LineageGraph, nodes: Iterable[str]) -> dict[str, Asset]:
        """Those that stand, and that the catalog has a place for."""
        found = graph.datasets(nodes)
        schemas = current_schemas(self._connection, found)
        facts = read_facts(self._connection, {node: node for node in found}, [Fact.DESCRIPTION])
        assets = {}
        for node, dataset in found.items():
            if node in self._made_up:
                self._left_out["datasets of the demo, with their jobs"].add(node)
            elif dataset.kind not in self._publisher.kinds:
                self._left_out["dashboards and models"].add(node)
            elif not dataset.dropped:
                name = Name(dataset.namespace, dataset.name)
                words = facts[node].get(Fact.DESCRIPTION)
                assets[node] = Asset(name, dataset.kind, words, schemas.get(node, ()))
        return assets


def _usual(connection: Connection, job_id: str) -> UsualBehaviour | None:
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


def _unresolved(graph: LineageGraph) -> Iterator[Incident]:
    for status in (IncidentStatus.OPEN, IncidentStatus.ACKNOWLEDGED):
        yield from latest_incidents(graph, status, sys.maxsize)


def _in_brief(incident: Incident) -> OpenIncident:
    cause = incident.root_cause
    kind = min(incident.anomalies, key=lambda anomaly: anomaly.job_id != cause.job_id).kind
    return OpenIncident(
        incident.id, cause.job, kind, incident.severity, incident.opened, redact_text(cause.details)
    )


# MERGED publishing.made_up
# Telling the demo's datasets from real ones, which may share a store with them.

LATEST_RUNS_EVENTS = (
    select(runs.c.events)
    .where(runs.c.signature_id == signatures.c.id)
    .order_by(runs.c.last_seen.desc())
    .limit(1)
    .scalar_subquery()
)
USES = select(accesses.c.signature_id, datasets.c.node_id).join(
    datasets, datasets.c.id == accesses.c.dataset_id
)


def holds_only_the_demo(connection: Connection) -> bool:
    return set(connection.scalars(select(ingests.c.source).where(ingests.c.events > 0))) == {DEMO}


def demo_datasets(connection: Connection) -> set[str]:
    """Gives the nodes that the demo names, and nothing else does."""
    demo = connection.scalar(select(ingests.c.id).where(ingests.c.source == DEMO))
    if demo is None:
        return set()
    its_events = set(connection.scalars(select(events.c.seq).where(events.c.ingest_id == demo)))
    its_signatures = {
        signature_id
        for signature_id, places in connection.execute(select(signatures.c.id, LATEST_RUNS_EVENTS))
        if places and its_events.issuperset(msgspec.msgpack.decode(places, type=list[int]))
    }
    made_up: set[str] = set()
    real: set[str] = set()
    for signature_id, node in connection.execute(USES):
        (made_up if signature_id in its_signatures else real).add(node)
    return made_up - real
