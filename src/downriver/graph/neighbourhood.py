"""The part of the graph around a dataset or a job."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import func, select

from downriver.graph.flows import Access
from downriver.graph.lineage_graph import Arc, Direction, LineageGraph
from downriver.model.lineage import Lineage
from downriver.store.derived import accesses, datasets, shapes


def around_dataset(
    graph: LineageGraph,
    node: str,
    directions: Sequence[Direction],
    depth: int | None,
    *,
    columns: bool,
) -> Lineage:
    arcs = [arc for direction in directions for arc in graph.walk([node], direction, depth)]
    return msgspec.structs.replace(graph.describe([node], arcs, columns=columns), focus=(node,))


def datasets_of_job(graph: LineageGraph, job_id: str) -> tuple[set[str], list[str]]:
    """What a job reads, going by its current edges where it has any; and what it writes."""
    touched = (
        select(datasets.c.node_id, accesses.c.access)
        .join(accesses, accesses.c.dataset_id == datasets.c.id)
        .join(shapes, shapes.c.id == accesses.c.shape_id)
        .where(func.coalesce(shapes.c.credited_job_id, shapes.c.job_id) == job_id)
        .distinct()
    )
    rows = graph.connection.execute(touched).all()
    written = sorted(node for node, access in rows if access == Access.WRITE)
    read = {arc.source for arc in graph.spanning_arcs(written, "upstream") if arc.job_id == job_id}
    return read or {node for node, access in rows if access == Access.READ}, written


def around_job(
    graph: LineageGraph,
    job_id: str,
    directions: Sequence[Direction],
    depth: int | None,
    *,
    columns: bool,
) -> Lineage:
    """The job's own edges, then `depth` hops on from its inputs and from its outputs."""
    read, written = datasets_of_job(graph, job_id)
    own: list[Arc] = [arc for arc in graph.arcs(written, "upstream") if arc.job_id == job_id]
    starts = {"upstream": read, "downstream": set(written)}
    further = [arc for way in directions for arc in graph.walk(starts[way], way, depth)]
    lineage = graph.describe([*read, *written], own + further, columns=columns)
    jobs = {**graph.jobs([job_id]), **{job.id: job for job in lineage.jobs}}
    return msgspec.structs.replace(
        lineage,
        jobs=tuple(sorted(jobs.values(), key=lambda job: (job.namespace, job.name))),
        focus=tuple(written or sorted(read)),
        focus_job=job_id,
    )
