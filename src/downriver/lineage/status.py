"""What the graph could not work out, and what looks wrong in it."""

from collections import defaultdict

import msgspec
from sqlalchemy import Connection, func, select

from downriver.lineage.bundles import MAX_EDGES
from downriver.model.formatting import format_list
from downriver.model.names import Name, has_suffix
from downriver.model.reports import Problem
from downriver.store.graph_tables import (
    accesses,
    bundle_ends,
    bundles,
    datasets,
    jobs,
    signatures,
    unresolved,
)
from downriver.store.runs import runs

# Beyond this many of one name, they are tenants or environments rather than mistakes.
LARGEST_GROUP = 50


def unresolved_problems(connection: Connection) -> list[Problem]:
    """Leaves out what a job's later declaration has replaced."""
    later = signatures.alias()
    replaced = (
        select(later.c.id)
        .where(later.c.job_id == signatures.c.job_id, later.c.declared)
        .where(later.c.last_seen > signatures.c.last_seen)
        .exists()
    )
    dataset = (
        select(func.min(datasets.c.name))
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .where(accesses.c.signature_id == signatures.c.id)
        .scalar_subquery()
    )
    query = (
        select(func.coalesce(jobs.c.name, dataset), unresolved.c.reason)
        .select_from(unresolved.join(signatures, signatures.c.id == unresolved.c.signature_id))
        .outerjoin(jobs, jobs.c.id == signatures.c.job_id)
        .where(~(signatures.c.declared & replaced))
    )
    return sorted({Problem(where, reason) for where, reason in connection.execute(query)})


def wide_events(connection: Connection) -> list[Problem]:
    """The latest events behind each bundle whose edges are too many to list."""
    sources = func.count().filter(bundle_ends.c.is_source)
    sizes = select(bundle_ends.c.bundle_id, sources, func.count()).group_by(bundle_ends.c.bundle_id)
    latest = select(signatures.c.id, jobs.c.name).join(
        bundles, bundles.c.signature_id == signatures.c.id
    )
    latest = latest.join(jobs, jobs.c.id == signatures.c.job_id).order_by(
        signatures.c.last_seen.desc()
    )
    found = []
    for key, inputs, ends in connection.execute(sizes).all():
        if inputs * (ends - inputs) > MAX_EDGES:
            signature_id, job = connection.execute(
                latest.where(bundles.c.bundle_id == key).limit(1)
            ).one()
            reason = f"{job} joins each of {inputs:,} inputs to each of {ends - inputs:,} outputs"
            found.append(Problem(events_of_signature(connection, signature_id), reason))
    return sorted(found)


def events_of_signature(connection: Connection, signature_id: str) -> str:
    """The events of its latest run, by the numbers that `forget` takes."""
    query = select(runs.c.events).where(runs.c.signature_id == signature_id)
    places = connection.scalar(query.order_by(runs.c.last_seen.desc(), runs.c.id).limit(1))
    seqs = [str(seq) for seq in sorted(msgspec.msgpack.decode(places))] if places else ["no run"]
    return f"event{'s' if len(seqs) > 1 else ''} {format_list(seqs)}"


def possible_duplicates(connection: Connection) -> list[tuple[Name, ...]]:
    """Nodes with one name but for its namespace, letter case or leading parts."""
    by_leaf: defaultdict[str, list[Name]] = defaultdict(list)
    for row in connection.execute(select(datasets).where(datasets.c.id == datasets.c.node_id)):
        by_leaf[row.leaf if "/" not in row.name else row.lowered].append(
            Name(row.namespace, row.name)
        )
    return sorted(
        group
        for namesakes in by_leaf.values()
        if 1 < len(namesakes) <= LARGEST_GROUP
        for group in _alike(namesakes)
    )


def _alike(namesakes: list[Name]) -> list[tuple[Name, ...]]:
    groups = {
        frozenset(name for name in namesakes if has_suffix(name.name.lower(), short.name.lower()))
        for short in namesakes
    }
    return [
        tuple(sorted(group))
        for group in groups
        if len(group) > 1 and not any(group < other for other in groups)
    ]
