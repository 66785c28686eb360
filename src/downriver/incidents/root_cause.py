# mypy: ignore-errors
"""Ranking the jobs of an incident as its cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta

from downriver.incidents.anomalous_runs import OddRun
from downriver.incidents.causality import ORIGINALITY, REACH
from downriver.incidents.grouping import Group
from downriver.lineage.graph import LineageGraph
from downriver.lineage.schemas import SIGHTINGS
from downriver.model.anomalies import AnomalyKind
from downriver.model.formatting import format_list
from downriver.model.incidents import AssetAtRisk, RootCause
from downriver.model.lineage import Dataset, DatasetKind, Job
from downriver.model.names import Name
from downriver.store.graph_tables import datasets, schemas, signatures
from downriver.store.queries import select_in

# MERGED incidents.ranking

MAX_CAUSES = 5
EXPLAINED = 0.25
DECLARED_SCHEMAS = (
    SIGHTINGS.with_only_columns(datasets.c.node_id, schemas.c["columns"], signatures.c.first_seen)
    .join(schemas, schemas.c.id == SIGHTINGS.selected_columns.schema_id)
    .where(signatures.c.declared)
    .order_by(signatures.c.first_seen)
)


def rank_causes(group: Group, graph: LineageGraph) -> tuple[RootCause, ...]:
    """A job is suspect by the kind of its anomaly and by how many others it explains."""
    firsts = {run.job_id: run for run in reversed(group.runs)}
    explains = _jobs_explained(group, set(firsts.values()))
    root = group.runs[0]
    weights = {
        run: ORIGINALITY[run.kind] * (1 + explains[run]) * (1 if run is root else EXPLAINED)
        for run in reversed(firsts.values())
    }
    ranked = sorted(weights, key=lambda run: (run is not root, -weights[run]))[:MAX_CAUSES]
    total, jobs = sum(weights[run] for run in ranked), graph.jobs(firsts)
    return tuple(
        RootCause(
            job=Name(jobs[run.job_id].namespace, jobs[run.job_id].name),
            job_id=run.job_id,
            run_id=run.run_id,
            details=_details(run),
            owners=jobs[run.job_id].owners,
            score=round(weights[run] / total, 3),
            why=_why(run, group, explains[run], jobs, graph),
        )
        for run in ranked
    )


def _jobs_explained(group: Group, firsts: set[OddRun]) -> Counter[OddRun]:
    """How many jobs first went wrong through each run, directly or not."""
    effects: defaultdict[OddRun, list[OddRun]] = defaultdict(list)
    for run in group.runs[1:]:
        effects[group.cause_of[run]].append(run)
    causes_first = [group.runs[0]]
    for run in causes_first:
        causes_first += effects[run]
    counts: Counter[OddRun] = Counter()
    for run in reversed(causes_first[1:]):
        counts[group.cause_of[run]] += counts[run] + (run in firsts)
    return counts


def _details(run: OddRun) -> str:
    anomalies = [symptom.anomaly for symptom in run.symptoms]
    specific = [a for a in anomalies if a.kind is not AnomalyKind.BEHAVIORAL_DEVIATION]
    return " ".join(
        anomaly.details
        if anomaly.job_id == run.job_id
        else f"{anomaly.job.name}: {anomaly.details}"
        for anomaly in specific or anomalies
    )


def _why(
    run: OddRun, group: Group, explained: int, jobs: dict[str, Job], graph: LineageGraph
) -> str:
    cause = group.cause_of.get(run)
    if group.is_crowd and cause in (None, group.runs[0]):
        place = "one" if cause else "the first"
        return f"It was {place} of many at once, so suspect what they all run on."
    if cause:
        return f"It went wrong too, but {jobs[cause.job_id].name} could explain that."
    if run.changed_code:
        how = "as announced" if run.symptoms[0].announced else "unannounced"
        reasons = [f"Its code changed, {how}"]
    elif all(symptom.anomaly.job_id != run.job_id for symptom in run.symptoms):
        reasons = ["It wrote the data in which a check found the fault"]
    elif altered := _inputs_altered_before(run, graph):
        reasons = [f"The schema of its input {format_list(altered)} changed just before"]
    else:
        reasons = ["Nothing upstream of it that could explain this went wrong"]
    if explained:
        reasons.append(f"it could explain {explained} other job{'s' * (explained > 1)}")
    return ", and ".join(reasons) + "."


def _inputs_altered_before(run: OddRun, graph: LineageGraph) -> list[str]:
    """Such as a source table that someone altered, which is no job's doing."""
    since = min(run.previous or run.began, run.began - REACH)
    latest: dict[str, str] = {}
    altered = set()
    declared = select_in(graph.connection, DECLARED_SCHEMAS, datasets.c.node_id, run.reads)
    for node, columns, time in declared:
        if time > run.began + timedelta(seconds=1):
            continue
        if latest.setdefault(node, columns) != columns and time >= since:
            altered.add(node)
        latest[node] = columns
    return sorted(dataset.name for dataset in graph.datasets(altered).values())


# MERGED incidents.paths
# The path that an incident took.

SEEN_BY_PEOPLE = (DatasetKind.DASHBOARD, DatasetKind.ML_MODEL)


def affected_path(
    graph: LineageGraph, group: Sequence[OddRun], at_risk: Sequence[AssetAtRisk]
) -> list[Dataset]:
    """From the cause through one chain of the odd runs, then on to a final consumer at risk."""
    path: list[str] = []
    routes = graph.routes_from(group[0].writes)
    for run in group[1:]:
        if reached := sorted((run.writes & routes.keys()) - {*path, *group[0].writes}):
            path = [*path[:-1], *routes[reached[0]]]
            routes = graph.routes_from({path[-1]})
    if ends := [asset for asset in at_risk if asset.id in routes]:
        last = max(ends, key=lambda asset: (asset.kind in SEEN_BY_PEOPLE, len(routes[asset.id])))
        path += routes[last.id]
    known = graph.datasets(path)
    return [known[node] for node in dict.fromkeys(path)]
