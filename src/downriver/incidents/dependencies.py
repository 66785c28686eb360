"""Record what each incident was worked out from, and find the incidents that a change affects.

An incident depends on other anomalies and runs within spans of event time, and on the lineage
around some jobs and datasets. It keeps a digest of that lineage, so an ordinary run, which leaves
the lineage as it was, affects no incident.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from enum import StrEnum

from downriver.incidents.anomalous_runs import AnomalousRun
from downriver.incidents.causality import TOGETHER
from downriver.incidents.grouping import CauseFinder, Group, cause_window, labels_of, outage_label
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import StoredAnomaly
from downriver.model.lineage import grouped
from downriver.model.names import id_of
from downriver.store import incidents, job_activity
from downriver.store.graph_reader import StoredRecords
from downriver.store.incidents import FOR_EVER, Dependency, Dependent
from downriver.store.store import Connection


class On(StrEnum):
    """The sorts of thing that an incident can depend on."""

    LABEL = "label"
    """A run of it has a label, and so may be the cause of others."""
    CAUSE = "cause"
    """A run of it may be caused by any run with a label."""
    SHARED = "shared"
    """It shares a run, an episode or a possible outage with others, and is grouped with them."""
    FAULTS = "faults"
    """How it ended depends on its subject's other anomalies."""
    RUNS = "runs"
    """It depends on the runs that touched a dataset until some time."""
    UPSTREAM = "upstream"
    """Its grouping depends on the lineage into a dataset, or on what a job touches."""
    DOWNSTREAM = "downstream"
    """What it puts at risk depends on all that is known of a dataset or a job."""

    def key(self, *parts: object) -> str:
        return id_of(self, *parts)


class Digests:
    """Digests of the lineage around jobs and datasets. Valid for one transaction."""

    def __init__(self, on: On, connection: Connection, graph: LineageGraph) -> None:
        self.connection = connection
        self._on = on
        self._graph = graph
        self._digests: dict[str, str] = {}
        self._writers: defaultdict[str, set[str]] = defaultdict(set)

    def around(self, ids: set[str]) -> list[Dependency]:
        """Depend on these, and on the jobs that write them, whose edges may later be withdrawn."""
        self.of(ids)
        everything = ids.union(*(self._writers[key] for key in ids))
        found = self.of(everything)
        return [Dependency(self._on.key(key), digest=found[key]) for key in everything]

    def of(self, ids: Collection[str]) -> Mapping[str, str]:
        if unread := sorted(key for key in ids if key not in self._digests):
            parts = grouped((key, id_of(part)) for key, part in self._parts(unread))
            self._digests |= {key: id_of(sorted(parts[key])) for key in unread}
        return self._digests

    def _parts(self, ids: list[str]) -> Iterator[tuple[str, object]]:
        graph, in_full = self._graph, self._on is On.DOWNSTREAM
        jobs = graph.jobs(ids)
        datasets = graph.datasets(key for key in ids if key not in jobs)
        for key, job in jobs.items():
            yield key, job if in_full else job.parent
        for (job_id, access), nodes in job_activity.accesses_of_jobs(self.connection, jobs).items():
            yield str(job_id), (access, nodes)
        yield from job_activity.tasks_of(self.connection, jobs).items()
        for key, dataset in datasets.items():
            yield key, dataset if in_full else (dataset.name, dataset.dropped)
        for edge in graph.unbundled_edges(list(datasets), "upstream"):
            links = graph.column_edges(edge)
            columns = [(c.source_column, c.target_column, c.role, c.current) for c in links]
            yield edge.target, (edge.source, edge.job_id, edge.columns_known, columns)
            self._writers[edge.target].update(filter(None, [edge.job_id]))
        for bundle, targets in graph.bundles(list(datasets), "upstream").items():
            digest = id_of(bundle.job_id, bundle.sources)
            yield from ((target, digest) for target in targets)
        if in_full:
            yield from graph.schemas(datasets).items()
            yield from job_activity.latest_sql(self.connection, jobs).items()


def offered(on: On, runs: Iterable[AnomalousRun]) -> list[Dependency]:
    """List the labels of these runs, each at the time when its run ended."""
    return [Dependency(on.key(label), r.ended, r.ended) for r in runs for label in labels_of(r)]


def sought(on: On, runs: Iterable[AnomalousRun], finder: CauseFinder) -> list[Dependency]:
    """List the labels that a cause of these runs could have, each with when."""
    return _joined(
        Dependency(on.key(label), *cause_window(run))
        for run in runs
        for label in finder.labels_sought_by(run)
    )


def shared(runs: Iterable[AnomalousRun]) -> list[Dependency]:
    """List the run, episodes and possible outage that each of these runs is part of."""
    found = []
    for run in runs:
        parts = (run.key, *(stored.episode for stored in run.anomalies))
        found += [Dependency(On.SHARED.key(part)) for part in parts]
        if label := outage_label(run):
            found.append(Dependency(On.SHARED.key(label), run.began, run.began + TOGETHER))
    return _joined(found)


def lasting(stored: StoredAnomaly) -> Dependency:
    """Give the span in which an anomaly may have superseded another of its subject."""
    until = max(stored.began, stored.cleared or FOR_EVER)
    return Dependency(On.FAULTS.key(stored.subject_id), stored.began, until)


def of_grouping(group: Group, finder: CauseFinder, digests: Digests) -> list[Dependency]:
    """List all that an incident's runs, causes, status and resolution depend on."""
    runs, anomalies = group.runs, group.anomalies
    ends = {(stored.subject_id, stored.cleared) for stored in anomalies if group.resolution}
    checks = {(node, s.anomaly.time) for run in runs for node in run.checked for s in run.anomalies}
    spans = [
        *offered(On.LABEL, runs),
        *(Dependency(On.FAULTS.key(subject), time, time) for subject, time in ends if time),
        *(Dependency(On.RUNS.key(node), until=time) for node, time in checks),
    ]
    jobs = {job for run in runs for job in (run.subject_id, *run.pipelines)}
    jobs.update(stored.subject_id for stored in anomalies)
    pipelines = {run.subject_id for run in runs if run.is_pipeline}
    jobs.update(*job_activity.tasks_of(digests.connection, pipelines).values())
    lineage = digests.around(finder.nodes_above(runs) | jobs)
    return [*_joined(spans), *sought(On.CAUSE, runs, finder), *shared(runs), *lineage]


def of_description(
    group: Group, ids: Iterable[str], digests: Digests, expires: datetime
) -> list[Dependency]:
    """List what a description depends on. `ids` are the datasets and jobs that it draws on."""
    root = group.root
    return [
        *(Dependency(On.RUNS.key(node), until=root.began) for node in root.reads),
        *(found._replace(until=expires) for found in digests.around(set(ids))),
    ]


def affected_by_lineage(
    connection: Connection, graph: LineageGraph, changed: Collection[str], now: datetime
) -> set[Dependent]:
    """Find the incidents for which the lineage around these ids is no longer as it was."""
    touched = _datasets_touched(connection, changed)
    jobs = {*changed, *job_activity.jobs_of(connection, changed)}
    nodes = set().union(*touched.values())
    ids = {*jobs, *job_activity.parents_of(connection, jobs).values(), *nodes}
    meanings = {on.key(key): (on, key) for on in (On.UPSTREAM, On.DOWNSTREAM) for key in ids}
    stored = incidents.stored_digests(connection, meanings)
    found: set[Dependent] = set()
    for on in (On.UPSTREAM, On.DOWNSTREAM):
        watched = [(meanings[key][1], digest) for key, digest in stored if meanings[key][0] is on]
        current = Digests(on, connection, graph).of({key for key, _ in watched})
        for key, digest in watched:
            if current[key] != digest:
                found |= incidents.dependents_of_digest(connection, on.key(key), digest)
        if watched and on is On.DOWNSTREAM:
            found |= _with_new_readers(connection, graph, sorted(nodes), now)
    return found


def affected_by_runs(connection: Connection, earliest: Mapping[str, datetime]) -> set[Dependent]:
    """Find the incidents that a late run of one of these jobs may bear on."""
    touched = _datasets_touched(connection, earliest)
    spans = (Dependency(On.RUNS.key(n), earliest[key]) for key in touched for n in touched[key])
    return set().union(*incidents.dependents(connection, spans).values())


def _datasets_touched(connection: Connection, ids: Collection[str]) -> dict[str, set[str]]:
    """Find the nodes of each id that is of a job, a signature or a dataset."""
    touched: defaultdict[str, set[str]] = defaultdict(set)
    for read in (job_activity.accesses_of_jobs, job_activity.accesses_of_signatures):
        for (key, _), nodes in read(connection, set(ids) - touched.keys()).items():
            touched[str(key)] |= nodes
    rest = set(ids) - touched.keys()
    for key, node in StoredRecords(connection).resolve_ids("dataset", rest).items():
        touched[key].add(node)
    return touched


def _with_new_readers(
    connection: Connection, graph: LineageGraph, nodes: list[str], now: datetime
) -> set[Dependent]:
    """Find the descriptions that cover a source of one of these nodes, but not the node."""
    flows = [([e.source], [e.target]) for e in graph.unbundled_edges(nodes, "upstream")]
    flows += [(list(b.sources), targets) for b, targets in graph.bundles(nodes, "upstream").items()]
    keys = {node: On.DOWNSTREAM.key(node) for flow in flows for side in flow for node in side}
    found = incidents.dependents(connection, (Dependency(key, now) for key in keys.values()))
    covering = {node: found.get(key, set()) for node, key in keys.items()}
    return {
        dependent
        for sources, targets in flows
        for dependent in set().union(*(covering[node] for node in sources))
        if not all(dependent in covering[node] for node in targets)
    }


def _joined(spans: Iterable[Dependency]) -> list[Dependency]:
    """Join the spans of one key that overlap."""
    joined: list[Dependency] = []
    for span in sorted(spans):
        if joined and joined[-1].key == span.key and span.since <= joined[-1].until:
            joined[-1] = joined[-1]._replace(until=max(span.until, joined[-1].until))
        else:
            joined.append(span)
    return joined
