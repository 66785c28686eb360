"""What has changed in the graph since some time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec
from sqlalchemy import Connection, func, select

from downriver.lineage.edges import Access
from downriver.lineage.graph import Arc, LineageGraph
from downriver.lineage.schemas import schema_history
from downriver.lineage.view import GraphView, key_of
from downriver.model.anomalies import AnomalyKind, Finding
from downriver.model.lineage import Column, GraphChange, GraphChangeKind, GraphChanges, with_nested
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.monitoring import anomalies
from downriver.store.queries import select_in

RECENT = timedelta(days=14)
# Every change brings a new signature, so only the newest signatures' jobs and datasets need a look.
NEWEST_SIGNATURES = 200
MAX_COLUMNS_NAMED = 5
MAX_EDGES_COMPARED = 25_000


def recent_changes(connection: Connection, limit: int) -> GraphChanges:
    """Those of the two weeks up to the latest event, newest first."""
    latest = connection.scalar(select(func.max(signatures.c.last_seen)))
    if latest is None:
        return GraphChanges(None, ())
    since = latest - RECENT if latest.year > 1 else latest
    newest = select(signatures.c.id, signatures.c.job_id).order_by(
        signatures.c.first_seen.desc(), signatures.c.id
    )
    rows = connection.execute(newest.limit(NEWEST_SIGNATURES)).all()
    job_ids = {row.job_id for row in rows if row.job_id}
    changed = (
        select(datasets.c.node_id)
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .join(signatures, signatures.c.id == accesses.c.signature_id)
        .where(accesses.c.access != Access.READ)
        .where(signatures.c.job_id.in_(job_ids) | signatures.c.id.in_([row.id for row in rows]))
        .distinct()
    )
    nodes = sorted(connection.scalars(changed))
    lens = GraphView(connection, since=since)
    dropped = [dataset.id for dataset in lens.graph.datasets(nodes).values() if dataset.dropped]
    new_jobs = list(_new_jobs(lens.graph, job_ids, since))
    told = {change.job.id for change in new_jobs if change.job}
    wide = _ends_of_wide_bundles(lens, nodes, dropped)
    arcs = [
        *lens.arcs([node for node in nodes if node not in wide], "upstream"),
        *lens.arcs([node for node in dropped if node not in wide], "downstream"),
    ]
    arcs = [arc for arc in arcs if arc.target not in wide]
    changes = [
        *_logic_changes(lens.graph, since, limit),
        *new_jobs,
        *edge_changes(lens, [arc for arc in arcs if arc.job_id not in told]),
        *schema_changes(lens, nodes),
    ]
    changes.sort(key=lambda change: change.time, reverse=True)
    return GraphChanges(since, tuple(changes[:limit]))


def _ends_of_wide_bundles(
    lens: GraphView, nodes: Sequence[str], dropped: Sequence[str]
) -> set[str]:
    """Their edges are too many to compare one by one. The narrowest bundles are compared."""
    touching = {
        *lens.graph.bundles(nodes, "upstream", lapsed=True),
        *lens.graph.bundles(dropped, "downstream", lapsed=True),
    }
    wide: set[str] = set()
    compared = 0
    for bundle in sorted(touching, key=lambda b: (len(b.sources) * len(b.targets), b.key)):
        compared += len(bundle.sources) * len(bundle.targets)
        if compared > MAX_EDGES_COMPARED:
            wide.update(bundle.targets, set(bundle.sources).intersection(dropped))
    return wide


def edge_changes(lens: GraphView, arcs: Sequence[Arc]) -> Iterator[GraphChange]:
    """Those of these edges that stand at only one of the lens's two times."""
    if lens.earlier is None:
        return
    targets = sorted({arc.target for arc in arcs})
    now, then = (set(map(key_of, g.arcs(targets, "upstream"))) for g in (lens.graph, lens.earlier))
    differing = now ^ then
    changed = {key_of(arc): arc for arc in arcs if key_of(arc) in differing}
    ends = lens.graph.datasets(end for key in changed for end in key[:2])
    jobs = lens.graph.jobs(arc.job_id for arc in changed.values())
    for key, arc in changed.items():
        kind = GraphChangeKind.NEW_EDGE if key in now else GraphChangeKind.VANISHED_EDGE
        time = arc.seen.first if key in now else _last_seen(lens.graph, arc)
        yield GraphChange(kind, time, ends[arc.target], ends[arc.source], jobs.get(key[2] or ""))


def schema_changes(lens: GraphView, nodes: Iterable[str]) -> Iterator[GraphChange]:
    if lens.since is None:
        return
    connection = lens.graph.connection
    varying = (
        select(datasets.c.node_id)
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .group_by(datasets.c.node_id)
        .having(func.count(accesses.c.schema_id.distinct()) > 1)
    )
    rows = select_in(connection, varying, datasets.c.node_id, nodes)
    for node, dataset in sorted(lens.graph.datasets(node for (node,) in rows).items()):
        for before, after in pairwise(schema_history(connection, node)):
            if after.since > lens.since:
                details = _difference(before.columns, after.columns)
                yield GraphChange(GraphChangeKind.SCHEMA, after.since, dataset, details=details)


def _last_seen(graph: LineageGraph, arc: Arc) -> datetime:
    """An edge that was read as of an earlier time does not know how long it went on."""
    query = select(func.max(signatures.c.last_seen))
    query = query.where(signatures.c.id.in_([row.signature_id for row, _ in arc.parts]))
    return graph.connection.scalar(query) or arc.seen.last


def _new_jobs(graph: LineageGraph, job_ids: set[str], since: datetime) -> Iterator[GraphChange]:
    first = func.min(signatures.c.first_seen)
    query = select(signatures.c.job_id, first).group_by(signatures.c.job_id).having(first > since)
    rows = sorted(select_in(graph.connection, query, signatures.c.job_id, job_ids))
    jobs = graph.jobs(job_id for job_id, _ in rows)
    return (GraphChange(GraphChangeKind.NEW_JOB, time, job=jobs[key]) for key, time in rows)


def _logic_changes(graph: LineageGraph, since: datetime, limit: int) -> Iterator[GraphChange]:
    query = (
        select(*anomalies.c["id", "job_id", "time", "finding", "announced"])
        .where(anomalies.c.kind == AnomalyKind.LOGIC_CHANGE, anomalies.c.time > since)
        .order_by(anomalies.c.time.desc(), anomalies.c.id)
    )
    rows = graph.connection.execute(query.limit(limit)).all()
    jobs = graph.jobs(row.job_id for row in rows)
    for row in rows:
        details = msgspec.msgpack.decode(row.finding, type=Finding).details
        yield GraphChange(
            GraphChangeKind.LOGIC,
            row.time,
            job=jobs[row.job_id],
            details=f"{details} It was announced." if row.announced else details,
            incident_id=row.id,
        )


def _difference(before: Iterable[Column], after: Iterable[Column]) -> str:
    old, new = ({c.name: c.type or "no type" for c in with_nested(s)} for s in (before, after))
    parts = {
        "Removed": [name for name in old if name not in new],
        "Changed": [f"{n} from {old[n]} to {t}" for n, t in new.items() if old.get(n, t) != t],
        "Added": [name for name in new if name not in old],
    }
    sentences = [f"{verb} {_listed(names)}." for verb, names in parts.items() if names]
    return " ".join(sentences) or "Reordered the columns."


def _listed(names: list[str]) -> str:
    rest = len(names) - MAX_COLUMNS_NAMED
    return ", ".join(names[:MAX_COLUMNS_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
