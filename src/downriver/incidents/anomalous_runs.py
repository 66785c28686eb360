"""Gather anomalies by the run to blame for them, with what that run read and wrote."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import CHANGES_OF_CODE, StoredAnomaly, cause_order
from downriver.model.anomalies import AnomalyKind as Kind
from downriver.model.graph import Access
from downriver.model.lineage import grouped
from downriver.model.names import Name
from downriver.store import job_activity
from downriver.store.job_activity import Accesses
from downriver.store.store import Connection

OF_DATA = (Kind.VOLUME, Kind.NULLS, Kind.SCHEMA)
# These come and go at the edges of their bands while one fault lasts.
COSTS = (Kind.DURATION, Kind.CPU, Kind.MEMORY, Kind.CALL_FREQUENCY, Kind.BEHAVIORAL_DEVIATION)


@dataclass(eq=False)
class AnomalousRun:
    """A run of a job, with its anomalies.

    A dataset's own anomalies count as a run with no job, which reads and writes that dataset.
    """

    key: str
    subject_id: str
    name: Name
    job_id: str | None
    run_id: str | None
    signature_id: str | None
    previous: datetime | None
    began: datetime
    ended: datetime
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)
    """The datasets in which a job that writes nothing found one of these anomalies."""
    pipelines: tuple[str, ...] = ()
    """The ids of the job's parent, the parent of that, and so on."""
    is_pipeline: bool = False
    anomalies: list[StoredAnomaly] = field(default_factory=list)
    """The likeliest to have caused the others comes first."""
    continues: str | None = None
    """The id of the run with which its episode began."""

    @property
    def id(self) -> str:
        return self.anomalies[0].anomaly.id

    @property
    def order(self) -> tuple[datetime, str]:
        return self.ended, f"{self.key} {'continued' if self.continues else 'new'}"

    @property
    def kind(self) -> str:
        return self.anomalies[0].kind

    @property
    def changed_code(self) -> bool:
        return self.kind in CHANGES_OF_CODE

    @property
    def is_unstarted(self) -> bool:
        """Whether it began late or not at all, as against one that began and never ended."""
        first = self.anomalies[0]
        return first.is_late_run or (first.is_missing_run and self.run_id is None)

    @property
    def has_failed(self) -> bool:
        return self.kind == Kind.FAILURE and not self.anomalies[0].is_failed_check

    @property
    def error(self) -> str:
        return self.anomalies[0].anomaly.details.partition(":")[2] if self.has_failed else ""

    @property
    def cleared(self) -> datetime | None:
        times = [stored.cleared for stored in self.anomalies]
        return max(filter(None, times)) if all(times) else None


def gather_runs(
    connection: Connection, graph: LineageGraph, anomalies: Iterable[StoredAnomaly]
) -> list[AnomalousRun]:
    """Gather anomalies into runs, in the order in which those ended."""
    observations = grouped((one.observation_id, one) for one in sorted(anomalies, key=event_order))
    signature_ids = (found[-1].signature_id for found in observations.values())
    accesses = job_activity.accesses_of_signatures(connection, signature_ids)
    by_key: dict[str, AnomalousRun] = {}
    for found in observations.values():
        blamed = _run_to_blame(connection, found, accesses)
        run = by_key.setdefault(blamed.key, blamed)
        run.anomalies += found
        run.checked |= blamed.checked
    runs = sorted(by_key.values(), key=lambda run: run.order)
    _place_datasets(graph, [run for run in runs if not run.job_id])
    _place_jobs(connection, [run for run in runs if run.job_id])
    first_of_episode: dict[str, str] = {}
    return [part for run in runs for part in _split_old_from_new(run, first_of_episode)]


def event_order(stored: StoredAnomaly) -> tuple[datetime, str, tuple[int, str]]:
    return stored.anomaly.time, stored.observation_id, cause_order(stored.kind)


def _run_to_blame(
    connection: Connection, found: list[StoredAnomaly], accesses: Accesses
) -> AnomalousRun:
    """Blame the run itself, unless it only checks data. Then blame the run that wrote the data."""
    last, anomaly = found[-1], found[-1].anomaly
    job = last.subject_id, anomaly.job or Name("", anomaly.dataset or ""), anomaly.job_id
    times: tuple[datetime | None, datetime, datetime] = last.previous, last.began, anomaly.time
    run = AnomalousRun(last.observation_id, *job, anomaly.run_id, last.signature_id, *times)
    reads, writes = (accesses[last.signature_id, way] for way in (Access.READ, Access.WRITE))
    is_of_data = found[0].kind in OF_DATA or found[0].is_failed_check
    if anomaly.job and is_of_data and len(reads) == 1 and not writes:
        if row := job_activity.last_writer(connection, reads, run.ended):
            job = row.job_id, Name(row.namespace, row.name), row.job_id
            times = None, row.first_seen, row.last_seen
            run = AnomalousRun(row.id, *job, row.run_id, row.signature_id, *times)
        run.checked = set(reads)
    return run


def _place_datasets(graph: LineageGraph, runs: list[AnomalousRun]) -> None:
    nodes = graph.records.resolve_ids("dataset", {run.subject_id for run in runs})
    described = graph.datasets(nodes.values())
    for run in runs:
        if dataset := described.get(nodes.get(run.subject_id, "")):
            run.name = Name(dataset.namespace, dataset.name)
            run.reads = run.writes = {dataset.id}


def _place_jobs(connection: Connection, runs: list[AnomalousRun]) -> None:
    """Give each run its datasets and its pipelines."""
    own = job_activity.accesses_of_signatures(connection, (run.signature_id for run in runs))
    job_ids = {run.subject_id for run in runs}
    tasks, parents = job_activity.tasks_of(connection, job_ids), _ancestry(connection, job_ids)
    for run in runs:
        run.reads, run.writes = (own[run.signature_id, way] for way in (Access.READ, Access.WRITE))
        run.is_pipeline = bool(tasks[run.subject_id])
        job_id = run.subject_id
        while (job_id := parents.get(job_id, "")) and job_id not in run.pipelines:
            run.pipelines += (job_id,)
    bare = {run for run in runs if not (run.reads or run.writes)}
    incomplete = bare | {run for run in runs if run.has_failed}
    families = {job for run in incomplete for job in (run.subject_id, *tasks[run.subject_id])}
    usual = job_activity.accesses_of_jobs(connection, families)
    for run in incomplete:
        # A run that failed names only the datasets that it came to, so it has its job's too.
        # One that names none, such as a pipeline's, also reads what its tasks read.
        family = [run.subject_id, *(tasks[run.subject_id] if run in bare else ())]
        run.reads = run.reads.union(*(usual[job, Access.READ] for job in family))
        # Only a pipeline that does not run holds back all that its tasks write.
        is_late = any(stored.kind == Kind.FRESHNESS for stored in run.anomalies)
        writers = family if is_late else family[:1]
        run.writes = run.writes.union(*(usual[job, Access.WRITE] for job in writers))


def _ancestry(connection: Connection, job_ids: set[str]) -> dict[str, str]:
    parents: dict[str, str] = {}
    while found := job_activity.parents_of(connection, job_ids):
        parents |= found
        job_ids = set(found.values()) - parents.keys()
    return parents


def _split_old_from_new(run: AnomalousRun, first_of_episode: dict[str, str]) -> list[AnomalousRun]:
    """Part a new fault from those that the job had already, so that it cannot hide in them."""
    run.anomalies.sort(key=lambda stored: cause_order(stored.kind))
    new = [stored for stored in run.anomalies if stored.episode not in first_of_episode]
    old = [stored for stored in run.anomalies if stored not in new]
    if any(stored.kind not in COSTS for stored in new):
        # The score of the whole run goes with what is new in it.
        old = [stored for stored in old if stored.kind != Kind.BEHAVIORAL_DEVIATION]
    elif old:
        old = run.anomalies
    rest = [stored for stored in run.anomalies if stored not in old]
    parts = [replace(run, anomalies=part) for part in (old, rest) if part]
    if old:
        parts[0].continues = next(first_of_episode[s.episode] for s in old if s not in new)
    for part in parts:
        for stored in part.anomalies:
            first_of_episode.setdefault(stored.episode, part.id)
    return parts
