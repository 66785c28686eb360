"""The size of the graph, and good places to start from."""

from sqlalchemy import Connection, func, select, union

from downriver.graph.lineage_graph import LineageGraph
from downriver.model.lineage import Evidence
from downriver.model.views import Hub, Overview
from downriver.store.derived import bundle_ends, datasets, edges, jobs

MOST_HUBS = 20
_TARGETS = bundle_ends.alias()
BUNDLED_READERS = (
    select(datasets.c.node_id, _TARGETS.c.dataset_id)
    .join(bundle_ends, (bundle_ends.c.dataset_id == datasets.c.id) & bundle_ends.c.is_source)
    .join(_TARGETS, (_TARGETS.c.bundle_id == bundle_ends.c.bundle_id) & ~_TARGETS.c.is_source)
)


def overview(graph: LineageGraph) -> Overview:
    connection = graph.connection
    # Counting rows needs only an index, so it picks the few whose readers are then counted.
    most_rows = select(edges.c.source_id).group_by(edges.c.source_id)
    most_rows = most_rows.order_by(func.count().desc(), edges.c.source_id).limit(5 * MOST_HUBS)
    readers = select(datasets.c.node_id, edges.c.target_id).join(
        edges, edges.c.source_id == datasets.c.id
    )
    candidates = [*connection.scalars(most_rows), *_sources_of_the_widest(connection)]
    pairs = union(
        readers.where(datasets.c.id.in_(candidates), edges.c.evidence != Evidence.INFERRED),
        BUNDLED_READERS.where(datasets.c.id.in_(candidates)),
    ).subquery()
    hubs = connection.execute(
        select(pairs.c.node_id, func.count())
        .group_by(pairs.c.node_id)
        .order_by(func.count().desc(), pairs.c.node_id)
        .limit(MOST_HUBS)
    ).all()
    described = graph.datasets(node for node, _ in hubs)
    return Overview(
        datasets=connection.scalar(select(func.count(datasets.c.node_id.distinct()))) or 0,
        jobs=connection.scalar(select(func.count()).select_from(jobs)) or 0,
        hubs=tuple(Hub(described[node], count) for node, count in hubs),
    )


def _sources_of_the_widest(connection: Connection) -> list[str]:
    """The first few of the bundle with most targets, which has enough to fill the list."""
    widest = (
        select(_TARGETS.c.bundle_id)
        .where(~_TARGETS.c.is_source)
        .group_by(_TARGETS.c.bundle_id)
        .order_by(func.count().desc(), _TARGETS.c.bundle_id)
        .limit(1)
    )
    query = select(bundle_ends.c.dataset_id).where(
        bundle_ends.c.bundle_id == widest.scalar_subquery(), bundle_ends.c.is_source
    )
    return list(connection.scalars(query.order_by(bundle_ends.c.dataset_id).limit(MOST_HUBS)))
