"""Telling the demo's datasets from real ones, which may share a store with them."""

import msgspec
from sqlalchemy import Connection, select

from downriver.incidents.readiness import DEMO
from downriver.store.derived import accesses, datasets, runs, shapes
from downriver.store.durable import events, ingests

LATEST_RUNS_EVENTS = (
    select(runs.c.events)
    .where(runs.c.shape_id == shapes.c.id)
    .order_by(runs.c.last_seen.desc())
    .limit(1)
    .scalar_subquery()
)
USES = select(accesses.c.shape_id, datasets.c.node_id).join(
    datasets, datasets.c.id == accesses.c.dataset_id
)


def holds_only_the_demo(connection: Connection) -> bool:
    return set(connection.scalars(select(ingests.c.source).where(ingests.c.events > 0))) == {DEMO}


def demo_datasets(connection: Connection) -> set[str]:
    """Gives the nodes that the demo names, and nothing else does."""
    demo = connection.scalar(select(ingests.c.id).where(ingests.c.source == DEMO))
    if demo is None:
        return set()
    its_events = set(connection.scalars(select(events.c.seq).where(events.c.ingest_id == demo)))
    its_shapes = {
        shape_id
        for shape_id, places in connection.execute(select(shapes.c.id, LATEST_RUNS_EVENTS))
        if places and its_events.issuperset(msgspec.msgpack.decode(places, type=list[int]))
    }
    made_up: set[str] = set()
    real: set[str] = set()
    for shape_id, node in connection.execute(USES):
        (made_up if shape_id in its_shapes else real).add(node)
    return made_up - real
