"""What jobs have read, written and failed to do, as incidents and publishing ask about it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from downriver.model.graph import Access
from downriver.model.names import Name
from downriver.model.runs import FINISHED, RunState
from downriver.store.durable import absences, events, ingests
from downriver.store.graph_reader import latest_events
from downriver.store.graph_tables import (
    CREDITED_JOB,
    IS_INFERRED,
    IS_PARENT,
    accesses,
    bundle_ends,
    bundles,
    datasets,
    edges,
    facts,
    gaps,
    jobs,
    schemas,
    signatures,
)
from downriver.store.monitoring import dataset_events, expected_runs
from downriver.store.queries import Moment, Query, Rows, Text, insert_new, select_in
from downriver.store.runs import SEQS, heartbeats, runs

DEMO = "demo"

AnyRow = Row[*tuple[Any, ...]]
Accesses = defaultdict[tuple[str | None, str], set[str]]
"""Dataset nodes, by the id of a job or a signature and by the `Access`."""

ACCESSES = (
    select(signatures.c.id, signatures.c.job_id, accesses.c.access, datasets.c.node_id)
    .join(accesses, accesses.c.signature_id == signatures.c.id)
    .join(datasets, datasets.c.id == accesses.c.dataset_id)
)
JOB_ACCESSES = ACCESSES.with_only_columns(*ACCESSES.selected_columns[1:]).distinct()
JOB_IDS = select(signatures.c.job_id)
PARENTS = select(facts.c.owner_id, facts.c.value).where(IS_PARENT)
WITH_SQL = select(*signatures.c["job_id", "id"]).where(signatures.c.has_sql)
WITH_SQL = WITH_SQL.order_by(*signatures.c["last_seen", "id"])
# As a join, SQLite would scan the signatures, which far outnumber the gaps.
JOB_OF_GAP = select(signatures.c.job_id).where(signatures.c.id == gaps.c.signature_id)
JOB_GAPS = select(JOB_OF_GAP.scalar_subquery(), gaps.c.body)
GAP_COUNT = select(func.count()).select_from(JOB_GAPS.distinct().subquery())
DECLARED_SCHEMAS = (
    ACCESSES.with_only_columns(datasets.c.node_id, schemas.c["columns"], signatures.c.first_seen)
    .join(schemas, schemas.c.id == accesses.c.schema_id)
    .where(signatures.c.declared)
    .order_by(signatures.c.first_seen)
)

JOB, AFTER = bindparam("job", type_=Text), bindparam("after", type_=Moment)
OVERDUE = (
    select(expected_runs, *runs.c["first_seen", "is_stream", "state"])
    .join(runs, runs.c.id == expected_runs.c.last_run)
    .where(expected_runs.c.due < bindparam("now"))
)
UNDER_WAY = (
    select(expected_runs, *runs.c["id", "first_seen"])
    .join(runs, runs.c.job_id == expected_runs.c.job_id)
    .where(runs.c.last_seen > expected_runs.c.through)
    .where(runs.c.state == RunState.RUNNING, ~runs.c.is_stream)
    .where(expected_runs.c.longest_seconds.is_not(None))
)
NEXT_START = (
    select(runs.c.first_seen)
    .where(runs.c.job_id == JOB, runs.c.last_seen > AFTER, runs.c.first_seen > AFTER)
    # A trial run in another environment is not the one that is awaited.
    .where(runs.c.profiled | (runs.c.state == RunState.RUNNING))
    .order_by(runs.c.last_seen)
    .limit(1)
)
NEXT_HEARTBEAT = (
    select(heartbeats.c.time)
    .join(runs, runs.c.id == heartbeats.c.run_key)
    .where(heartbeats.c.job_id == JOB, heartbeats.c.time > AFTER, runs.c.is_stream)
    .order_by(heartbeats.c.time)
    .limit(1)
)
NEXT_ACTIVITY = select(NEXT_START.scalar_subquery(), NEXT_HEARTBEAT.scalar_subquery())
NEXT_END = select(func.min(runs.c.last_seen)).where(runs.c.job_id == JOB, runs.c.last_seen >= AFTER)
NEXT_END = NEXT_END.where(runs.c.first_seen >= AFTER, runs.c.state.in_(FINISHED))
LAST_COMPLETED = (
    select(runs.c.id)
    .where(runs.c.job_id == JOB, runs.c.last_seen < AFTER, runs.c.state == RunState.COMPLETED)
    .order_by(runs.c.last_seen.desc(), runs.c.id)
    .limit(1)
)
MISSING_IDS = select(absences.c.id)
MISSING_SINCE = MISSING_IDS.where(absences.c.due >= AFTER)
MISSING_RUNS = (
    select(absences, *runs.c["job_id", "run_id", "signature_id"], *jobs.c["namespace", "name"])
    .join(runs, runs.c.id == absences.c.run_key)
    .join(jobs, jobs.c.id == runs.c.job_id)
)


def accesses_of_signatures(connection: Connection, signature_ids: Iterable[str | None]) -> Accesses:
    return _accesses(connection, ACCESSES, signatures.c.id, signature_ids)


def accesses_of_jobs(connection: Connection, job_ids: Iterable[str]) -> Accesses:
    return _accesses(connection, JOB_ACCESSES, signatures.c.job_id, job_ids)


def jobs_of(connection: Connection, signature_ids: Iterable[str]) -> set[str]:
    rows = select_in(connection, JOB_IDS, signatures.c.id, signature_ids)
    return {job_id for (job_id,) in rows if job_id}


def parents_of(connection: Connection, job_ids: Iterable[str]) -> dict[str, str]:
    rows = select_in(connection, PARENTS, facts.c.owner_id, job_ids)
    return {task: parent.strip('"') for task, parent in rows}


def tasks_of(connection: Connection, job_ids: Iterable[str]) -> defaultdict[str, set[str]]:
    tasks: defaultdict[str, set[str]] = defaultdict(set)
    for task, parent in select_in(connection, PARENTS, facts.c.value, {f'"{j}"' for j in job_ids}):
        tasks[parent.strip('"')].add(task)
    return tasks


def latest_sql(connection: Connection, job_ids: Iterable[str]) -> dict[str, str]:
    """Find each job's latest signature that has SQL."""
    rows = select_in(connection, WITH_SQL, signatures.c.job_id, job_ids)
    return {row.job_id: row.id for row in rows}


def count_gaps(connection: Connection) -> int:
    """Count the different sets of gaps that jobs have ever had. Each new one raises it."""
    return connection.execute(GAP_COUNT).scalar_one()


def declared_schemas(connection: Connection, nodes: Iterable[str]) -> Sequence[AnyRow]:
    """List the node, columns and time of each declared schema, oldest first."""
    return select_in(connection, DECLARED_SCHEMAS, datasets.c.node_id, nodes)


def last_writer(connection: Connection, nodes: Collection[str], until: datetime) -> AnyRow | None:
    """Find the last run that had written these datasets by then."""
    writing = ACCESSES.where(datasets.c.node_id.in_(nodes), accesses.c.access == Access.WRITE)
    query = (
        select(runs, *jobs.c["namespace", "name"])
        .join(jobs, jobs.c.id == runs.c.job_id)
        .where(runs.c.signature_id.in_(writing.with_only_columns(signatures.c.id)))
        .where(runs.c.last_seen <= until, runs.c.state == RunState.COMPLETED)
        .where(runs.c.duplicate_of.is_(None))
        .order_by(runs.c.last_seen.desc(), runs.c.id)
    )
    return connection.execute(query.limit(1)).first()


def outputs_by_job(connection: Connection) -> dict[str | None, dict[str, bool]]:
    """List each job's outputs, with whether it has ever had an edge to each. A loader has none."""
    outputs: defaultdict[str | None, dict[str, bool]] = defaultdict(dict)
    is_own = signatures.c.job_id.is_not(None) & signatures.c.credited_job_id.is_(None)
    writes = JOB_ACCESSES.where(accesses.c.access == Access.WRITE, is_own)
    for job_id, _, node in connection.execute(writes):
        outputs[job_id][node] = False
    is_target = (bundle_ends.c.bundle_id == bundles.c.bundle_id) & ~bundle_ends.c.is_source
    bundled = select(bundles.c.signature_id, bundle_ends.c.dataset_id).join(bundle_ends, is_target)
    direct = select(edges.c.signature_id, edges.c.target_id).where(~IS_INFERRED)
    targets = direct.union(bundled).subquery()
    query = select(CREDITED_JOB, datasets.c.node_id).select_from(targets)
    query = query.join(signatures, signatures.c.id == targets.c.signature_id)
    query = query.join(datasets, datasets.c.id == targets.c.target_id)
    for job_id, node in connection.execute(query.distinct()):
        outputs[job_id][node] = True
    return outputs


def job_names(connection: Connection) -> list[Name]:
    return [Name(*row) for row in connection.execute(select(*jobs.c["namespace", "name"]))]


def monitored_dataset_names(connection: Connection) -> list[Name]:
    is_monitored = datasets.c.id.in_(select(dataset_events.c.dataset_id))
    query = select(*datasets.c["namespace", "name"]).where(is_monitored)
    return [Name(*row) for row in connection.execute(query)]


def overdue_jobs(connection: Connection, now: datetime) -> Sequence[AnyRow]:
    return connection.execute(OVERDUE, {"now": now}).all()


def runs_under_way(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(UNDER_WAY).all()


def next_activity(connection: Connection, job_id: str, after: datetime) -> datetime | None:
    """Find when the job next began a run or, for a stream, sent a heartbeat."""
    times = connection.execute(NEXT_ACTIVITY, {"job": job_id, "after": after}).one()
    return min(filter(None, times), default=None)


def next_end(connection: Connection, job_id: str, after: datetime) -> datetime | None:
    ended: datetime | None = connection.scalar(NEXT_END, {"job": job_id, "after": after})
    return ended


def last_completed(connection: Connection, job_id: str, before: datetime) -> str | None:
    run_key: str | None = connection.scalar(LAST_COMPLETED, {"job": job_id, "after": before})
    return run_key


def recorded_as_missing(connection: Connection, ids: Iterable[str]) -> set[str]:
    return {key for (key,) in select_in(connection, MISSING_IDS, absences.c.id, ids)}


def write_missing_runs(connection: Connection, rows: Rows) -> None:
    insert_new(connection, absences, rows)


def read_missing_runs(
    connection: Connection, job_ids: Collection[str], since: datetime, ids: Iterable[str]
) -> list[AnyRow]:
    """Read these jobs' missing runs that were due from `since` on, or that have these ids."""
    # Without the joins, a scan of this table is too quick to need an index.
    recent = connection.scalars(MISSING_SINCE, {"after": since})
    rows = select_in(connection, MISSING_RUNS, absences.c.id, {*ids, *recent})
    return [row for row in rows if row.job_id in job_ids]


def is_of_demo(connection: Connection, subject_id: str) -> bool:
    """Say whether a job last ran in the demo, which may share a store with real jobs."""
    seqs = latest_events(connection, job_id=subject_id)[:1]
    source = select(ingests.c.source).join(events, events.c.ingest_id == ingests.c.id)
    return bool(connection.scalar(source.where(events.c.seq.in_(seqs))) == DEMO)


def holds_only_the_demo(connection: Connection) -> bool:
    return set(connection.scalars(select(ingests.c.source).where(ingests.c.events > 0))) == {DEMO}


def demo_datasets(connection: Connection) -> set[str]:
    """List the nodes that the demo names, and nothing else does."""
    demo = connection.scalar(select(ingests.c.id).where(ingests.c.source == DEMO))
    if demo is None:
        return set()
    its_events = set(connection.scalars(select(events.c.seq).where(events.c.ingest_id == demo)))
    its_runs = select(runs.c.events).where(runs.c.signature_id == signatures.c.id)
    latest = its_runs.order_by(runs.c.last_seen.desc()).limit(1).scalar_subquery()
    its_signatures = {
        signature_id
        for signature_id, places in connection.execute(select(signatures.c.id, latest))
        if places and its_events.issuperset(SEQS.decode(places))
    }
    made_up, real = set[str](), set[str]()
    for row in connection.execute(ACCESSES):
        (made_up if row.id in its_signatures else real).add(row.node_id)
    return made_up - real


def _accesses(connection: Connection, query: Query, column: Any, keys: Iterable[Any]) -> Accesses:
    found: Accesses = defaultdict(set)
    for row in select_in(connection, query, column, set(keys) - {None}):
        found[row._mapping[column], row.access].add(row.node_id)
    return found
