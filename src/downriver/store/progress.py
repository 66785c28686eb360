"""How much work is waiting in a store. Asking does none of it."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from downriver.model.delivery import DeliveryStatus
from downriver.store import formats, log, publications
from downriver.store.durable import absences, decisions, events
from downriver.store.graph_tables import stale_signatures
from downriver.store.monitoring import stale_jobs
from downriver.store.outbox import IS_WAITING, outbox
from downriver.store.runs import cursor, skipped
from downriver.store.store import Store

# MERGED store.backlog


class Backlog(NamedTuple):
    unprojected_events: int
    unjudged_jobs: int
    skipped_events: int
    unrelayed_events: int
    messages: dict[DeliveryStatus, int]
    """Those of the outbox that are not sent."""
    waiting_since: datetime | None


class Position(NamedTuple):
    """How far the projection has come. It stays equal only while none of the backlog gets done."""

    seq: int
    stale_signatures: int
    stale_jobs: int
    has_backlog: bool
    is_rebuilding: bool
    has_skipped: bool


def read_position(connection: Connection, label: str) -> Position:
    formats.check_not_overtaken(connection, label)
    seq, rebuild = connection.execute(select(cursor.c.seq, cursor.c.rebuild)).one()
    signatures, jobs, skips = (
        connection.scalar(select(func.count()).select_from(table)) or 0
        for table in (stale_signatures, stale_jobs, skipped)
    )
    has_backlog = seq < log.last_seq(connection) or signatures + jobs > 0
    return Position(seq, signatures, jobs, has_backlog, rebuild is not None, skips > 0)


def read_backlog(store: Store) -> Backlog:
    count = select(func.count())
    unsent = (DeliveryStatus.WAITING, DeliveryStatus.FAILED)
    with store.reading() as connection:
        number = connection.scalar
        last, relayed = log.last_seq(connection), publications.lowest_position(connection)
        return Backlog(
            max(last - (number(select(cursor.c.seq)) or 0), 0),
            number(count.select_from(stale_jobs)) or 0,
            number(count.select_from(skipped)) or 0,
            0 if relayed is None else max(last - relayed, 0),
            {s: number(count.where(outbox.c.status == s.value)) or 0 for s in unsent},
            number(select(func.min(outbox.c.created)).where(IS_WAITING)),
        )


# MERGED store.activity
# Marks that move when something happens, so that a process can tell that nothing has.

EVENTS_AND_DECISIONS = select(
    select(func.max(events.c.seq)).scalar_subquery(),
    select(func.max(decisions.c.time)).scalar_subquery(),
)
WITH_ABSENCES = EVENTS_AND_DECISIONS.add_columns(select(func.max(absences.c.due)).scalar_subquery())
