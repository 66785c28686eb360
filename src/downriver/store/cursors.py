"""How far along the log each relay has come."""

from sqlalchemy import Connection, func, select

from downriver.store import log
from downriver.store.durable import cursors, events, ingests
from downriver.store.queries import upsert


def lowest_position(connection: Connection) -> int | None:
    """Events after this `seq` are yet to be relayed, and must be kept. None with no relay."""
    lowest: int | None = connection.scalar(select(func.min(cursors.c.seq)))
    return lowest


def read_position(connection: Connection, name: str) -> int | None:
    seq: int | None = connection.scalar(select(cursors.c.seq).where(cursors.c.name == name))
    return seq


def write_position(connection: Connection, name: str, seq: int) -> None:
    upsert(connection, cursors, [{"name": name, "seq": seq}])


def remove_cursor(connection: Connection, name: str) -> None:
    connection.execute(cursors.delete().where(cursors.c.name == name))


def read_from_source(
    connection: Connection, source: str, after: int, limit: int
) -> tuple[list[log.Logged], int]:
    """One source's next events, and how far along the log that has come."""
    its_id = select(ingests.c.id).where(ingests.c.source == source).scalar_subquery()
    query = log.LOGGED.where(events.c.seq > after, events.c.ingest_id == its_id)
    page = log.redacted(
        connection, connection.execute(query.order_by(events.c.seq).limit(limit)).all()
    )
    return page, page[-1].seq if len(page) == limit else max(log.last_seq(connection), after)
