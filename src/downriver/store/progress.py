"""How far the log is projected, what is being attempted, and how much work is waiting."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from downriver.model.delivery import DeliveryStatus
from downriver.model.events import storable
from downriver.store import log, publications
from downriver.store.graph_tables import stale_signatures
from downriver.store.monitoring import stale_histories
from downriver.store.outbox import IS_WAITING, outbox
from downriver.store.queries import count_rows, delete_in, upsert
from downriver.store.runs import attempts, cursor, skipped

STALE_TABLES = (stale_signatures, stale_histories)

REBUILD = select(cursor.c.rebuild)
BACKLOG = select(
    func.coalesce(select(cursor.c.seq).scalar_subquery(), 0),
    func.coalesce(log.LAST_SEQ.scalar_subquery(), 0),
    REBUILD.scalar_subquery(),
    *(select(table).exists() for table in STALE_TABLES),
)
MOVE_CURSOR = cursor.update()
OF_STAGE = select(attempts).where(attempts.c.stage == bindparam("name"))
UNFINISHED = (
    select(attempts).where(attempts.c.process.is_not(None)).order_by(attempts.c.began.desc())
)
FINISH = attempts.update().where(attempts.c.stage == bindparam("name"))
SKIPPED = select(func.count()).select_from(skipped)

Items = list[int] | list[str]


class Backlog(NamedTuple):
    """What the projection has yet to do."""

    position: int
    last: int
    rebuild: str | None
    """The id of a rebuild that is not finished."""
    has_stale_sql: bool
    has_stale_subjects: bool

    @property
    def lag(self) -> int:
        return max(self.last - self.position, 0)

    @property
    def is_empty(self) -> bool:
        return not self.lag and not any(self[2:])


class Attempt(NamedTuple):
    """The items that a stage of the projection took last."""

    stage: str
    items: Items
    work: str
    """The items, in words."""
    suspects: Items
    """Those of an earlier attempt whose process died, and that are not done yet."""
    process: str | None
    """None once the attempt has ended."""
    began: datetime


class Queues(NamedTuple):
    unprojected_events: int
    stale_subjects: int
    skipped: int
    unrelayed_events: int
    unsent_messages: dict[DeliveryStatus, int]
    waiting_since: datetime | None


def read_backlog(connection: Connection) -> Backlog:
    return Backlog._make(connection.execute(BACKLOG).one())


def move_cursor(connection: Connection, seq: int) -> None:
    connection.execute(MOVE_CURSOR, {"seq": seq})


def end_rebuild(connection: Connection, rebuild: str) -> None:
    connection.execute(MOVE_CURSOR.where(cursor.c.rebuild == rebuild), {"rebuild": None})


def drop_stale_signatures(connection: Connection, signature_ids: list[str]) -> None:
    delete_in(connection, stale_signatures.c.signature_id, signature_ids)


def add_skipped(connection: Connection, place: str, reason: str) -> None:
    upsert(connection, skipped, [{"place": place, "reason": storable(reason)}])


def count_skipped(connection: Connection) -> int:
    return connection.scalar(SKIPPED) or 0


def last_attempt(connection: Connection, stage: str | None = None) -> Attempt | None:
    """Read a stage's last attempt; with no stage, the latest that has not ended."""
    row = connection.execute(OF_STAGE if stage else UNFINISHED, {"name": stage}).first()
    if row is None:
        return None
    items, suspects = map(msgspec.msgpack.decode, (row.items, row.suspects))
    return Attempt(row.stage, items, row.work, suspects, row.process, row.began)


def begin_attempt(
    connection: Connection, stage: str, items: Items, work: str, suspects: Items, process: str
) -> None:
    packed = {"items": msgspec.msgpack.encode(items), "suspects": msgspec.msgpack.encode(suspects)}
    row = {"stage": stage, "work": work, "process": process, "began": datetime.now(UTC), **packed}
    upsert(connection, attempts, [row])


def end_attempt(connection: Connection, stage: str, suspects: Items) -> None:
    packed = msgspec.msgpack.encode(suspects)
    connection.execute(FINISH, {"name": stage, "process": None, "suspects": packed})


def set_blame(connection: Connection, process: str, *, is_at_fault: bool) -> None:
    """Record whether the items of a process's attempt are to blame for its end."""
    change = {"suspects": attempts.c["items"]} if is_at_fault else {"process": None}
    connection.execute(attempts.update().where(attempts.c.process == process).values(change))


def count_stale(connection: Connection) -> list[int]:
    return [count_rows(connection, table) for table in STALE_TABLES]


def read_queues(connection: Connection) -> Queues:
    backlog, relayed = read_backlog(connection), publications.lowest_position(connection)
    unsent = (DeliveryStatus.WAITING, DeliveryStatus.FAILED)
    return Queues(
        backlog.lag,
        count_rows(connection, stale_histories),
        count_skipped(connection),
        0 if relayed is None else max(backlog.last - relayed, 0),
        {s: count_rows(connection, outbox, outbox.c.status == s.value) for s in unsent},
        connection.scalar(select(func.min(outbox.c.created)).where(IS_WAITING)),
    )
