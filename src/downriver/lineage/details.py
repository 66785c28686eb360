"""All that is known of one dataset or one job."""

import msgspec
from sqlalchemy import Connection, bindparam, exists, func, select

from downriver.lineage.edges import Access
from downriver.lineage.facts import Fact, read_facts
from downriver.lineage.graph import LineageGraph
from downriver.lineage.schemas import current_schemas, schema_history
from downriver.model.events import read_event
from downriver.model.facets import Sql, read_facet
from downriver.model.lineage import (
    Check,
    ColumnStatistics,
    DatasetDetails,
    JobDetails,
    RunSummary,
    Usage,
)
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import RunState
from downriver.store import log
from downriver.store.graph_tables import IS_PARENT, accesses, datasets, facts, jobs, signatures
from downriver.store.queries import CHUNK
from downriver.store.runs import runs

RECENT_RUNS = 60

CHILDREN = select(facts.c.owner_id).where(IS_PARENT, facts.c.value == bindparam("parent"))
LATEST_RUNS = (
    select(*runs.c["run_id", "state", "last_seen", "events", "behaviour"])
    .where(runs.c.job_id == bindparam("job"))
    .order_by(runs.c.last_seen.desc(), runs.c.id)
    .limit(RECENT_RUNS)
)


def dataset_details(graph: LineageGraph, node: str) -> DatasetDetails:
    connection = graph.connection
    members = connection.scalars(select(datasets.c.id).where(datasets.c.node_id == node))
    known = read_facts(connection, dict.fromkeys(members, node), Fact)[node]
    return DatasetDetails(
        dataset=graph.datasets([node])[node],
        description=known.get(Fact.DESCRIPTION),
        columns=current_schemas(connection, [node]).get(node, ()),
        schema_history=tuple(schema_history(connection, node)),
        rows=known.get(Fact.ROWS),
        column_statistics={
            column: ColumnStatistics(metrics.get("nullCount"), metrics.get("distinctCount"))
            for column, metrics in (known.get(Fact.COLUMN_METRICS) or {}).items()
        },
        checks=tuple(
            Check(check.get("name") or check["assertion"], check.get("column"), check["success"])
            for check in known.get(Fact.ASSERTIONS) or ()
        ),
        usage=tuple(usage_of(connection, {node})),
    )


def usage_of(connection: Connection, nodes: set[str]) -> list[Usage]:
    """Where a run does not say who ran it, its job stands in."""
    other = accesses.alias()
    writes = exists().where(
        other.c.signature_id == accesses.c.signature_id, other.c.access != Access.READ
    )
    reading = (
        select(accesses.c.signature_id)
        .join(datasets, datasets.c.id == accesses.c.dataset_id)
        .where(
            datasets.c.node_id.in_(sorted(nodes)[:CHUNK]), accesses.c.access == Access.READ, ~writes
        )
    )
    who = func.coalesce(runs.c.user, jobs.c.name).label("who")
    reported = (
        select(who, runs.c.last_seen, func.sum(runs.c.executions).label("reads"))
        .join(signatures, signatures.c.id == runs.c.signature_id)
        .join(jobs, jobs.c.id == runs.c.job_id)
        .where(runs.c.signature_id.in_(reading), runs.c.state != RunState.DECLARED)
        .where(runs.c.duplicate_of.is_(None))
        .group_by(who, runs.c.last_seen, signatures.c.witness)
        .subquery()
    )
    # A server that logs in two formats reports each read twice, with the same time.
    once = (
        select(reported.c.who, reported.c.last_seen, func.max(reported.c.reads).label("reads"))
        .group_by(reported.c.who, reported.c.last_seen)
        .subquery()
    )
    query = select(once.c.who, func.sum(once.c.reads), func.max(once.c.last_seen)).group_by(
        once.c.who
    )
    usage = [Usage(user, int(reads), last) for user, reads, last in connection.execute(query)]
    return sorted(usage, key=lambda use: (-use.reads, use.user))


def job_details(graph: LineageGraph, job_id: str) -> JobDetails:
    connection = graph.connection
    child_ids = set(connection.scalars(CHILDREN, {"parent": f'"{job_id}"'}))
    described = graph.jobs([job_id, *child_ids])
    latest = connection.execute(LATEST_RUNS, {"job": job_id}).all()
    known = read_facts(connection, {job_id: job_id}, [Fact.DESCRIPTION])[job_id]
    return JobDetails(
        job=described[job_id],
        description=known.get(Fact.DESCRIPTION),
        sql=_sql_of(connection, msgspec.msgpack.decode(latest[0].events)) if latest else None,
        children=tuple(sorted((described[key] for key in child_ids), key=lambda job: job.name)),
        recent_runs=tuple(
            RunSummary(run.run_id, RunState(run.state), run.last_seen, did.metrics, did.error)
            for run in latest
            if run.run_id
            for did in [msgspec.msgpack.decode(run.behaviour, type=RunBehaviour)]
        ),
    )


def _sql_of(connection: Connection, seqs: list[int]) -> str | None:
    logged = {event.seq: event for event in log.read_at(connection, seqs)}
    for seq in reversed(seqs):
        if sql := read_facet(read_event(logged[seq].document()).job_facets, Sql):
            return sql.query
    return None
