"""How much work is waiting in a store. Asking does none of it."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from downriver.model.alerts import DeliveryStatus
from downriver.store import cursors, formats, log
from downriver.store.derived import cursor, skipped, stale_jobs, stale_shapes
from downriver.store.outbox import IS_WAITING, outbox
from downriver.store.store import Store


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
    stale_shapes: int
    stale_jobs: int
    has_backlog: bool
    is_rebuilding: bool
    has_skipped: bool


def read_position(connection: Connection, label: str) -> Position:
    formats.check_not_overtaken(connection, label)
    seq, rebuild = connection.execute(select(cursor.c.seq, cursor.c.rebuild)).one()
    shapes, jobs, skips = (
        connection.scalar(select(func.count()).select_from(table)) or 0
        for table in (stale_shapes, stale_jobs, skipped)
    )
    has_backlog = seq < log.last_seq(connection) or shapes + jobs > 0
    return Position(seq, shapes, jobs, has_backlog, rebuild is not None, skips > 0)


def read_backlog(store: Store) -> Backlog:
    count = select(func.count())
    unsent = (DeliveryStatus.WAITING, DeliveryStatus.FAILED)
    with store.reading() as connection:
        number = connection.scalar
        last, relayed = log.last_seq(connection), cursors.lowest_position(connection)
        return Backlog(
            max(last - (number(select(cursor.c.seq)) or 0), 0),
            number(count.select_from(stale_jobs)) or 0,
            number(count.select_from(skipped)) or 0,
            0 if relayed is None else max(last - relayed, 0),
            {s: number(count.where(outbox.c.status == s.value)) or 0 for s in unsent},
            number(select(func.min(outbox.c.created)).where(IS_WAITING)),
        )
