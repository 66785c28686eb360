"""Reading what is to be published: the current lineage, profiles and unresolved incidents."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from sqlalchemy import Connection, select

from downriver.graph.bundles import BUNDLED_TARGETS, MAX_EDGES
from downriver.graph.edge_rows import KNOWN_ROWS
from downriver.graph.facts import Fact, read_facts
from downriver.graph.flows import Access
from downriver.graph.lineage_graph import Arc, LineageGraph
from downriver.graph.schemas import current_schemas
from downriver.incidents.recalling import latest_incidents
from downriver.model.errors import TooManyEdgesError
from downriver.model.facets import Spread, UsualBehaviour
from downriver.model.incidents import Incident, IncidentStatus
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.model.settings import Matter
from downriver.outbound.publishers.letters import (
    Asset,
    Conclusion,
    Health,
    JobLineage,
    OpenIncident,
)
from downriver.outbound.publishers.publisher import Publisher
from downriver.profiles.stored import read_profile
from downriver.publishing.stated_lineage import inputs_and_outputs, stand_in_jobs
from downriver.redaction import redact_text
from downriver.store.derived import accesses, datasets, shapes
from downriver.store.queries import chunks, select_in

# A graph remembers all that it has read, so each batch has its own.
BATCH = 200
NO_JOB = ""
TOUCHED = (
    select(shapes.c.job_id, datasets.c.node_id)
    .join(accesses, accesses.c.shape_id == shapes.c.id)
    .join(datasets, datasets.c.id == accesses.c.dataset_id)
    .distinct()
)

Keyed = tuple[str, Conclusion]


class Conclusions:
    """Valid for one read transaction."""

    def __init__(
        self,
        connection: Connection,
        wanted: Collection[Matter],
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
        if {Matter.LINEAGE, Matter.PROFILES} & {*self._wanted}:
            for batch in chunks(sorted(self._outputs_by_job().items()), BATCH):
                yield from self._jobs(dict(batch))
        if Matter.LINEAGE in self._wanted:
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
        is_own = shapes.c.job_id.is_not(None) & shapes.c.credited_job_id.is_(None)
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
        if NO_JOB in outputs and Matter.LINEAGE in self._wanted:
            yield from stand_in_jobs("declared", graph, arcs[NO_JOB], assets)
        jobs = graph.jobs(outputs)
        facts = read_facts(self._connection, {key: key for key in outputs}, [Fact.DESCRIPTION])
        for job_id in sorted(outputs.keys() - {NO_JOB}):
            loaded = [node for node, has_edge in outputs[job_id].items() if not has_edge]
            written = {*loaded, *(arc.target for arc in arcs[job_id])} & assets.keys()
            name = Name(jobs[job_id].namespace, jobs[job_id].name)
            profile = self._profile(job_id, name, written) if written else None
            if written and Matter.LINEAGE in self._wanted:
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
        profile = _usual(self._connection, job_id) if Matter.PROFILES in self._wanted else None
        if profile and not self._publisher.keeps_jobs:
            for node in written:
                self._profiles_by_output[node][job.name] = profile
            return None
        return profile

    def _health(self) -> Iterator[Keyed]:
        graph = LineageGraph(self._connection)
        incidents: defaultdict[str, list[OpenIncident]] = defaultdict(list)
        for incident in _unresolved(graph) if Matter.INCIDENTS in self._wanted else ():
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
        rows = select_in(self._connection, query, shapes.c.job_id, [incident.root_cause.job_id])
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
