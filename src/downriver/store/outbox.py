"""The outbox: messages on their way to receivers, which it knows by name alone."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Index, Integer, Table, Text, bindparam, func, select

from downriver.model.delivery import Delivery, DeliveryStatus
from downriver.store.durable import metadata
from downriver.store.properties import read_property, write_property
from downriver.store.queries import Moment, Serial, delete_in, select_in, upsert

outbox = Table(
    "outbox",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("receiver", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("body", Text, nullable=False),
    # An earlier message, without which this one would make no sense.
    Column("follows", Text),
    Column("status", Text, nullable=False),
    Column("created", Moment, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Our own backoff, which a person may cut short.
    Column("due", Moment, nullable=False),
    # A sender's claim or the receiver's Retry-After, which nobody may.
    Column("held_until", Moment, nullable=False),
    Column("error", Text),
    Index("ix_outbox_queue", "status", "receiver", "seq"),
    sqlite_autoincrement=True,
)

# The alert that each receiver was sent about each anomaly. An anomaly keeps its id however
# incidents regroup, and through a rebuild.
alerted_anomalies = Table(
    "announcements",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column("anomaly_id", Text, primary_key=True),
    Column("message_id", Text, nullable=False),
    Column("recovered", Moment),
)

START = "receiver_start:{}"
WAITING, SENT, FAILED = (status.value for status in DeliveryStatus)
IS_WAITING = outbox.c.status == WAITING
IS_FAILED = outbox.c.status == FAILED
# No receiver of alerts can have a colon in its name, and every catalog's queue has.
IS_ALERT = ~outbox.c.receiver.contains(":")
HEAD = select(outbox).where(IS_WAITING).filter_by(receiver=bindparam("receiver"))
HEAD = HEAD.order_by(outbox.c.seq).limit(1)
NOT_AFTER_FAILURE = "the message that it follows was not delivered"


class Message(NamedTuple):
    id: str
    """The same in every attempt."""
    body: str
    """JSON, whose form is between the one who enqueues it and the receiver's sender."""
    attempt: int = 1


class Alerted(NamedTuple):
    message_id: str
    """The alert that stands for the anomaly."""
    recovered: datetime | None = None


def new_id() -> str:
    return token_hex(10)


def enqueue(
    connection: Connection,
    receiver: str,
    subject: str,
    body: str,
    now: datetime,
    follows: str | None = None,
) -> str:
    message_id = new_id()
    row = {"receiver": receiver, "subject": subject, "body": body, "follows": follows}
    state = {"status": WAITING, "attempts": 0, "due": now, "held_until": now}
    connection.execute(outbox.insert().values(id=message_id, created=now, **row, **state))
    return message_id


def ready(connection: Connection, receiver: str, now: datetime, *, eager: bool) -> Any:
    """Find the row of a receiver's oldest waiting message, if it may go now. None overtakes it."""
    head = connection.execute(HEAD, {"receiver": receiver}).first()
    return head if head and head.held_until <= now and (eager or head.due <= now) else None


def claim(
    connection: Connection, receiver: str, now: datetime, until: datetime, *, eager: bool
) -> Message | None:
    """Claim the next message, while writing. If the claimant dies, that lapses at `until`."""
    while head := ready(connection, receiver, now, eager=eager):
        update = outbox.update().where(outbox.c.id == head.id)
        earlier = connection.scalar(select(outbox.c.status).where(outbox.c.id == head.follows))
        if earlier != FAILED:
            connection.execute(update.values(attempts=head.attempts + 1, held_until=until))
            return Message(head.id, head.body, head.attempts + 1)
        connection.execute(update.values(status=FAILED, error=NOT_AFTER_FAILURE))
    return None


def mark_sent(connection: Connection, message: Message) -> None:
    connection.execute(outbox.update().filter_by(id=message.id).values(status=SENT, error=None))


def remove(connection: Connection, message: Message) -> None:
    connection.execute(outbox.delete().where(outbox.c.id == message.id))


def mark_failed(connection: Connection, message: Message, error: str, now: datetime) -> None:
    _release(connection, message, status=FAILED, error=error, held_until=now)


def postpone(
    connection: Connection, message: Message, error: str, due: datetime, held_until: datetime
) -> None:
    _release(connection, message, error=error, due=due, held_until=held_until)


def revive_failed(connection: Connection) -> None:
    connection.execute(outbox.update().where(IS_ALERT, IS_FAILED).values(status=WAITING))


def body_of(connection: Connection, message_id: str) -> str | None:
    return connection.scalars(select(outbox.c.body).filter_by(id=message_id)).first()


def unsent_ids(connection: Connection) -> set[str]:
    return set(connection.scalars(select(outbox.c.id).where(outbox.c.status != SENT)))


def latest(connection: Connection, status: DeliveryStatus | None, limit: int) -> list[Delivery]:
    query = select(outbox).where(IS_ALERT).order_by(outbox.c.seq.desc()).limit(limit)
    rows = connection.execute(query.where(outbox.c.status == status.value) if status else query)
    return [_delivery(row) for row in rows]


def waiting_ids(connection: Connection) -> set[str]:
    return set(connection.scalars(select(outbox.c.id).where(IS_ALERT, IS_WAITING)))


def last_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(outbox.c.seq))) or 0


def deliveries(connection: Connection, ids: Iterable[str], after: int) -> list[Delivery]:
    """List the messages with these ids, and all alerts that came after a `last_seq`."""
    rows = select_in(connection, select(outbox).where(outbox.c.seq <= after), outbox.c.id, ids)
    rows += connection.execute(select(outbox).where(IS_ALERT, outbox.c.seq > after)).all()
    return [_delivery(row) for row in sorted(rows, key=lambda row: row.seq)]


def read_alerted(connection: Connection, receiver: str) -> dict[str, Alerted]:
    rows = connection.execute(select(alerted_anomalies).filter_by(receiver=receiver))
    return {row.anomaly_id: Alerted(row.message_id, row.recovered) for row in rows}


def write_alerted(connection: Connection, receiver: str, alerted: Mapping[str, Alerted]) -> None:
    rows = [{"receiver": receiver, "anomaly_id": key, **alerted[key]._asdict()} for key in alerted]
    upsert(connection, alerted_anomalies, rows)
    raise_revision(connection)


def start_of(connection: Connection, receiver: str) -> datetime | None:
    """Say when a process first checked for alerts for this receiver."""
    stored = read_property(connection, START.format(receiver))
    return datetime.fromisoformat(stored) if stored else None


def write_start(connection: Connection, receiver: str, now: datetime) -> None:
    write_property(connection, START.format(receiver), now.isoformat())


def revision(connection: Connection, catalog: str | None = None) -> int:
    """Count the writes of alerts or for a catalog, by which a writer tells if its reading holds."""
    return int(read_property(connection, _revision_key(catalog)) or 0)


def raise_revision(connection: Connection, catalog: str | None = None) -> int:
    raised = revision(connection, catalog) + 1
    write_property(connection, _revision_key(catalog), str(raised))
    return raised


def retract(connection: Connection, message_ids: Iterable[str]) -> None:
    """Forget alerts that will never be sent, so that their anomalies may alert again."""
    delete_in(connection, alerted_anomalies.c.message_id, message_ids)


def prune_alerts(connection: Connection, before: datetime) -> None:
    connection.execute(alerted_anomalies.delete().where(alerted_anomalies.c.recovered < before))
    is_old = IS_ALERT & ~IS_WAITING & (outbox.c.created < before)
    is_needed = outbox.c.id.in_(select(alerted_anomalies.c.message_id))
    connection.execute(outbox.delete().where(is_old, ~is_needed))


def _release(connection: Connection, message: Message, **values: object) -> None:
    """Give up a claim, unless it has lapsed and passed to another."""
    is_ours = (outbox.c.id == message.id) & (outbox.c.attempts == message.attempt)
    connection.execute(outbox.update().where(is_ours, IS_WAITING).values(values))


def _revision_key(catalog: str | None) -> str:
    return f"publications_revision:{catalog}" if catalog else "announcements_revision"


def _delivery(row: Any) -> Delivery:
    next_attempt = max(row.due, row.held_until) if row.status == WAITING else None
    about = row.id, row.receiver, row.subject, DeliveryStatus(row.status)
    return Delivery(*about, row.created, row.attempts, next_attempt, row.error)
