"""A job's runs from before the horizon, with all that decides whether each may go."""

from collections import defaultdict
from collections.abc import Hashable
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select

from downriver.model.runs import FINISHED, RunState
from downriver.profiles.occasions import BEHAVIOUR
from downriver.profiles.stored import load_history
from downriver.retention.likeness import likenesses
from downriver.store.cursors import lowest_position
from downriver.store.derived import runs, superseded
from downriver.store.durable import events
from downriver.store.log import PAGE
from downriver.store.queries import select_in
from downriver.store.sources import later_sources

SOURCES = select(events.c.seq, events.c.ingest_id, events.c.digest)


class OldRun(NamedTuple):
    key: str
    first_seen: datetime
    last_seen: datetime
    shape_id: str | None
    places: bytes
    """As the run's row had them, to tell whether it has changed since."""
    seqs: list[int]
    step: str | None
    is_profiled: bool
    has_completed: bool
    kind: Hashable
    """One run may stand in for others of its kind. None where it may neither go nor stand in."""


def read_old_runs(connection: Connection, job_id: str, horizon: datetime) -> list[OldRun]:
    """In event order."""
    history, _ = load_history(connection, job_id)
    steps = {version: step.name for step in history.steps for version in step.fingerprints}
    relayed, alike = lowest_position(connection), likenesses(connection, job_id)
    query = select(runs).where(runs.c.job_id == job_id, runs.c.last_seen < horizon)
    query = query.where(runs.c.state.in_(FINISHED), ~runs.c.is_stream)
    kinds: dict[Hashable, Hashable] = {}
    found = []
    ordered = query.order_by(runs.c.last_seen, runs.c.id).execution_options(yield_per=PAGE)
    for page in connection.execute(ordered).partitions():
        seqs = defaultdict(list, {row.id: msgspec.msgpack.decode(row.events) for row in page})
        for seq, key in select_in(connection, select(superseded), superseded.c.run_key, seqs):
            seqs[key].append(seq)
        every = [seq for its in seqs.values() for seq in its]
        logged = select_in(connection, SOURCES, events.c.seq, every)
        later = later_sources(connection, (event.digest for event in logged))
        source_of = {event.seq: event.ingest_id for event in logged}
        later_of = {event.seq: later.get(event.digest, ()) for event in logged}
        for row in page:
            did = BEHAVIOUR.decode(row.behaviour)
            # `forget` can only take a checkpoint away whole, so its runs share their sources.
            also = frozenset(key for seq in seqs[row.id] for key in later_of[seq])
            source, *others = {source_of[seq] for seq in seqs[row.id]}
            is_held = others or (relayed is not None and max(seqs[row.id]) > relayed)
            logic = (did.fingerprint, *did.logic_parts)
            shape = alike.get(row.shape_id, row.shape_id)
            kind = (source, also, shape, row.state, row.profiled, row.echo_of, row.user, logic)
            found.append(
                OldRun(
                    key=row.id,
                    first_seen=row.first_seen,
                    last_seen=row.last_seen,
                    shape_id=row.shape_id,
                    places=row.events,
                    seqs=seqs[row.id],
                    step=steps.get(did.fingerprint or ""),
                    is_profiled=row.profiled and row.echo_of is None,
                    has_completed=row.state == RunState.COMPLETED,
                    kind=None if is_held else kinds.setdefault(kind, kind),
                )
            )
    return found
