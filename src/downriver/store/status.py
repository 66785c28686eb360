"""Counts what a store holds."""

from functools import partial
from itertools import starmap
from typing import Any

from sqlalchemy import Connection, func, select

from downriver.model.reports import Problem
from downriver.model.runs import RunState
from downriver.store import sources, unredacted
from downriver.store.durable import events
from downriver.store.graph_tables import datasets, jobs
from downriver.store.queries import count_rows
from downriver.store.runs import runs, skipped


def read_contents(connection: Connection) -> dict[str, Any]:
    """Read those fields of a `Status` that the tables alone give."""
    count = partial(count_rows, connection)
    span = select(func.min(runs.c.first_seen), func.max(runs.c.last_seen))
    first_event, last_event = connection.execute(span).one()
    return {
        "events": count(events),
        "first_event": first_event,
        "last_event": last_event,
        "datasets": count(datasets, datasets.c.id == datasets.c.node_id),
        "jobs": count(jobs),
        "runs": count(runs, runs.c.state != RunState.DECLARED, runs.c.duplicate_of.is_(None)),
        "unfinished_runs": count(runs, runs.c.state == RunState.RUNNING),
        "ingests": tuple(sources.list_ingests(connection)),
        "skipped_events": tuple(sorted(starmap(Problem, connection.execute(select(skipped))))),
        "unredacted_events": count(events, events.c.seq <= unredacted.last_seq(connection)),
    }
