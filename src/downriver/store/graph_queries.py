"""Questions that only a stored graph answers: listings, rankings and history."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select, union

from downriver.model.anomalies import AnomalyKind, Finding
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.graph import Access, Sort
from downriver.model.lineage import RunSummary
from downriver.model.names import Name
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import RunState
from downriver.store.graph_reader import ACCESSED, NODE, NODES, TOUCHED
from downriver.store.graph_tables import (
    IS_INFERRED,
    accesses,
    bundle_ends,
    bundles,
    datasets,
    edges,
    jobs,
    listing_key,
    signatures,
)
from downriver.store.monitoring import anomalies
from downriver.store.queries import select_in
from downriver.store.runs import runs

LATEST_RUNS = (
    select(*runs.c["id", "run_id", "state", "last_seen", "behaviour"])
    .where(runs.c.job_id == bindparam("job"))
    .order_by(runs.c.last_seen.desc(), runs.c.id)
    .limit(bindparam("most"))
)
RUN_TIMES = select(runs.c.last_seen, runs.c.signature_id)


def page_of_ids(
    connection: Connection, sort: Sort, namespace: str | None, after: str | None, limit: int
) -> tuple[list[str], str | None]:
    """List nodes or jobs by name, with the `after` of the next page. A late page costs no more."""
    if limit < 1:
        raise InputError(f"a limit must be 1 or more: {limit}")
    table, query = (datasets, NODES) if sort == "dataset" else (jobs, select(jobs.c.id))
    key = listing_key(table)
    if namespace is not None:
        query = query.where(table.c.namespace == storable(namespace))
    if after is not None:
        after = storable(after)
        last = connection.scalar(select(key).where(table.c.id == after))
        if last is None:
            raise InputError(f"nothing has the id {after!r}: give the `next` of the page before")
        query = query.where(key >= last, (key > last) | (table.c.id > after))
    ids = list(connection.scalars(query.order_by(key, table.c.id).limit(limit + 1)))
    return ids[:limit], ids[limit - 1] if len(ids) > limit else None


def count_nodes_and_jobs(connection: Connection) -> tuple[int, int]:
    nodes = connection.execute(select(func.count(NODE.distinct()))).scalar_one()
    return nodes, connection.execute(select(func.count()).select_from(jobs)).scalar_one()


def names_by_leaf(connection: Connection) -> list[tuple[str, Name]]:
    """List each node's name, after its leaf. A path counts whole."""
    rows = connection.execute(NODES.with_only_columns(datasets))
    return [(r.lowered if "/" in r.name else r.leaf, Name(r.namespace, r.name)) for r in rows]


def most_read_nodes(connection: Connection, limit: int) -> Sequence[Any]:
    """List the nodes that most datasets were ever made straight from, each with that count."""
    ends, targets = bundle_ends.c, bundle_ends.alias()
    # Counting rows needs only an index, so it picks the few whose readers are then counted.
    most_rows = select(edges.c.source_id).group_by(edges.c.source_id)
    most_rows = most_rows.order_by(func.count().desc(), edges.c.source_id).limit(5 * limit)
    widest = select(targets.c.bundle_id).where(~targets.c.is_source).group_by(targets.c.bundle_id)
    widest = widest.order_by(func.count().desc(), targets.c.bundle_id).limit(1)
    its_sources = (ends.bundle_id == widest.scalar_subquery()) & ends.is_source
    widest = select(ends.dataset_id).where(its_sources).order_by(ends.dataset_id).limit(limit)
    is_candidate = datasets.c.id.in_([*connection.scalars(most_rows), *connection.scalars(widest)])
    direct = select(NODE, edges.c.target_id).join(edges, edges.c.source_id == datasets.c.id)
    bundled = (
        select(NODE, targets.c.dataset_id)
        .join(bundle_ends, (ends.dataset_id == datasets.c.id) & ends.is_source)
        .join(targets, (targets.c.bundle_id == ends.bundle_id) & ~targets.c.is_source)
    )
    pairs = union(direct.where(is_candidate, ~IS_INFERRED), bundled.where(is_candidate))
    node = pairs.subquery().c.node_id
    ranked = select(node, func.count()).group_by(node).order_by(func.count().desc(), node)
    return connection.execute(ranked.limit(limit)).all()


def wide_bundles(connection: Connection, min_edges: int) -> list[tuple[str, str, int, int]]:
    """List each larger bundle's latest signature and job, and its numbers of inputs and outputs."""
    sources = func.count().filter(bundle_ends.c.is_source)
    sizes = select(bundle_ends.c.bundle_id, sources, func.count() - sources).group_by("bundle_id")
    latest = (
        select(signatures.c.id, jobs.c.name)
        .join(bundles, bundles.c.signature_id == signatures.c.id)
        .join(jobs, jobs.c.id == signatures.c.job_id)
        .order_by(signatures.c.last_seen.desc())
        .limit(1)
    )
    return [
        (signature_id, job, inputs, outputs)
        for key, inputs, outputs in connection.execute(sizes).all()
        if inputs * outputs > min_edges
        for signature_id, job in connection.execute(latest.where(bundles.c.bundle_id == key))
    ]


def latest_runs(
    connection: Connection, job_id: str, limit: int
) -> tuple[str | None, tuple[RunSummary, ...]]:
    """Read the key of the job's latest run or declaration, and its latest runs."""
    rows = connection.execute(LATEST_RUNS, {"job": job_id, "most": limit}).all()
    return rows[0].id if rows else None, tuple(
        RunSummary(run.run_id, RunState(run.state), run.last_seen, did.metrics, did.error)
        for run in rows
        if run.run_id
        for did in [msgspec.msgpack.decode(run.behaviour, type=RunBehaviour)]
    )


def run_times(connection: Connection, signature_ids: Iterable[str]) -> Sequence[Any]:
    """List when each run of these signatures was last seen, with its signature."""
    return select_in(connection, RUN_TIMES, runs.c.signature_id, signature_ids)


def last_sighting(connection: Connection, signature_ids: Collection[str] = ()) -> datetime | None:
    """Find when any of these signatures, or any at all, was last seen."""
    query = select(func.max(signatures.c.last_seen))
    which = [signatures.c.id.in_(signature_ids)] if signature_ids else []
    last: datetime | None = connection.scalar(query.where(*which))
    return last


def newest_signatures(connection: Connection, limit: int) -> tuple[set[str], list[str]]:
    """Find the jobs of the newest signatures, and the nodes that those write or describe."""
    newest = select(*signatures.c["id", "job_id"]).order_by(signatures.c.first_seen.desc(), "id")
    rows = connection.execute(newest.limit(limit)).all()
    job_ids = {row.job_id for row in rows if row.job_id}
    is_theirs = signatures.c.job_id.in_(job_ids) | signatures.c.id.in_([row.id for row in rows])
    changed = TOUCHED.where(accesses.c.access != Access.READ, is_theirs).distinct()
    return job_ids, sorted(connection.scalars(changed))


def nodes_with_several_schemas(connection: Connection, nodes: Iterable[str]) -> list[str]:
    query = ACCESSED.group_by(NODE).having(func.count(accesses.c.schema_id.distinct()) > 1)
    return [node for (node,) in select_in(connection, query, NODE, nodes)]


def logic_changes(
    connection: Connection, since: datetime, limit: int
) -> list[tuple[str, str, datetime, str, bool]]:
    """List the latest, each as its id, job, time, details, and whether it was accepted ahead."""
    query = (
        select(*anomalies.c["id", "job_id", "time", "finding", "accepted_ahead"])
        .where(anomalies.c.kind == AnomalyKind.LOGIC_CHANGE, anomalies.c.time > since)
        .order_by(anomalies.c.time.desc(), anomalies.c.id)
    )
    return [
        (key, job_id, time, msgspec.msgpack.decode(finding, type=Finding).details, accepted)
        for key, job_id, time, finding, accepted in connection.execute(query.limit(limit))
    ]
