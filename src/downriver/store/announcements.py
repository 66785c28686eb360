"""Which receiver has been told of which anomaly.

An anomaly keeps its id however incidents regroup, and through a rebuild.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, Connection, Table, Text, select

from downriver.store import outbox
from downriver.store.column_types import Moment
from downriver.store.durable import metadata
from downriver.store.properties import read_property, write_property
from downriver.store.queries import delete_in, upsert

announcements = Table(
    "announcements",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column("anomaly_id", Text, primary_key=True),
    Column("message_id", Text, nullable=False),
    Column("recovered", Moment),
)

REVISION = "announcements_revision"
START = "receiver_start:{}"


class Told(NamedTuple):
    message_id: str
    """The alert that stands for the anomaly."""
    recovered: datetime | None = None


def read_told(connection: Connection, receiver: str) -> dict[str, Told]:
    rows = connection.execute(select(announcements).where(announcements.c.receiver == receiver))
    return {row.anomaly_id: Told(row.message_id, row.recovered) for row in rows}


def write_told(connection: Connection, receiver: str, told: Mapping[str, Told]) -> None:
    rows = [{"receiver": receiver, "anomaly_id": key, **told[key]._asdict()} for key in told]
    upsert(connection, announcements, rows)
    write_property(connection, REVISION, str(revision(connection) + 1))


def start_of(connection: Connection, receiver: str) -> datetime | None:
    """When a process first looked for news for this receiver."""
    stored = read_property(connection, START.format(receiver))
    return datetime.fromisoformat(stored) if stored else None


def write_start(connection: Connection, receiver: str, now: datetime) -> None:
    write_property(connection, START.format(receiver), now.isoformat())


def revision(connection: Connection) -> int:
    """Rises with each write, so that a writer can tell whether what it read still holds."""
    return int(read_property(connection, REVISION) or 0)


def retract(connection: Connection, message_ids: Iterable[str]) -> None:
    """These alerts will never be sent, so their anomalies may be announced again."""
    delete_in(connection, announcements.c.message_id, message_ids)


def prune(connection: Connection, before: datetime) -> None:
    connection.execute(announcements.delete().where(announcements.c.recovered < before))
    outbox.prune(connection, before, needed=select(announcements.c.message_id))
