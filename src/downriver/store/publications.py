"""What each catalog has been sent, and its two queues in the outbox."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from downriver.model.delivery import DeliveryStatus
from downriver.model.reports import Problem
from downriver.store import log
from downriver.store.durable import cursors, events, ingests, publications
from downriver.store.outbox import IS_FAILED, IS_WAITING, enqueue, outbox
from downriver.store.properties import read_property, write_property
from downriver.store.queries import chunks, select_in, upsert

FIRST_RETRY_AFTER = timedelta(minutes=5)
REFUSED_EVENTS_KEPT_FOR = timedelta(days=30)


class Queues(NamedTuple):
    """A catalog's two queues, so that a large graph does not hold up the relay."""

    payloads: str
    events: str


class Update(NamedTuple):
    key: str
    subject: str
    body: str
    digest: str
    withdrawal: str | None
    """What to send once the thing is gone. None where this is that message."""


def lowest_position(connection: Connection) -> int | None:
    """Give the `seq` after which events are yet to be relayed, or None with no relay."""
    lowest: int | None = connection.scalar(select(func.min(cursors.c.seq)))
    return lowest


def read_position(connection: Connection, name: str) -> int | None:
    seq: int | None = connection.scalar(select(cursors.c.seq).where(cursors.c.name == name))
    return seq


def write_position(connection: Connection, name: str, seq: int) -> None:
    upsert(connection, cursors, [{"name": name, "seq": seq}])


def read_from_source(
    connection: Connection, source: str, after: int, limit: int
) -> tuple[list[log.Logged], int]:
    """Read one source's next events, and say how far along the log that has come."""
    its_id = select(ingests.c.id).where(ingests.c.source == source).scalar_subquery()
    query = log.LOGGED.where(events.c.seq > after, events.c.ingest_id == its_id)
    page = log.redacted(
        connection, connection.execute(query.order_by(events.c.seq).limit(limit)).all()
    )
    return page, page[-1].seq if len(page) == limit else max(log.last_seq(connection), after)


def queues_of(catalog: str) -> Queues:
    return Queues(f"catalog:{catalog}", f"relay:{catalog}")


def sent_digests(connection: Connection, catalog: str) -> dict[str, str]:
    query = select(publications.c.key, publications.c.digest).where(
        publications.c.catalog == catalog, publications.c.withdrawal.is_not(None)
    )
    return {row.key: row.digest for row in connection.execute(query)}


def withdrawals(connection: Connection, catalog: str, keys: Sequence[str]) -> dict[str, str]:
    query = select(publications).where(publications.c.catalog == catalog)
    rows = select_in(connection, query, publications.c.key, keys)
    return {row.key: row.withdrawal for row in rows}


def revision(connection: Connection, catalog: str) -> int:
    """Count the writes, so that a writer can tell whether what it read still holds."""
    return int(read_property(connection, f"publications_revision:{catalog}") or 0)


def is_known(connection: Connection, catalog: str) -> bool:
    return revision(connection, catalog) > 0 or read_position(connection, catalog) is not None


def record(connection: Connection, catalog: str, updates: Sequence[Update], now: datetime) -> None:
    """Enqueue each in place of any unsent one with its key, so that no backlog builds up."""
    earlier = select(publications.c.message_id).where(
        publications.c.catalog == catalog, publications.c.key.in_([u.key for u in updates])
    )
    connection.execute(outbox.delete().where(outbox.c.id.in_(earlier), outbox.c.held_until <= now))
    queue = queues_of(catalog).payloads
    rows = [
        {
            "catalog": catalog,
            "key": update.key,
            "digest": update.digest,
            "message_id": enqueue(connection, queue, update.subject, update.body, now),
            "withdrawal": update.withdrawal,
        }
        for update in updates
    ]
    upsert(connection, publications, rows)
    _raise_revision(connection, catalog)


def reset(connection: Connection, catalog: str) -> None:
    connection.execute(publications.delete().where(publications.c.catalog == catalog))
    connection.execute(outbox.delete().where(outbox.c.receiver.in_(queues_of(catalog))))
    connection.execute(cursors.delete().where(cursors.c.name == catalog))
    _raise_revision(connection, catalog)


def read_address(connection: Connection, catalog: str) -> str | None:
    return read_property(connection, f"publications_address:{catalog}")


def write_address(connection: Connection, catalog: str, digest: str) -> None:
    write_property(connection, f"publications_address:{catalog}", digest)


def start_over(connection: Connection, catalog: str) -> None:
    """Have everything sent again. Unlike a reset, this can still withdraw what was sent."""
    its_own = publications.update().where(publications.c.catalog == catalog)
    connection.execute(its_own.values(digest=""))
    connection.execute(outbox.delete().where(outbox.c.receiver == queues_of(catalog).events))
    if read_position(connection, catalog) is not None:
        write_position(connection, catalog, 0)
    _raise_revision(connection, catalog)


def drop_unsent_conclusions(connection: Connection) -> None:
    """Have unsent payloads made again by the next publication. A withdrawal stays as it is."""
    is_standing = publications.c.withdrawal.is_not(None)
    is_unsent = publications.c.message_id.in_(select(outbox.c.id))
    connection.execute(publications.update().where(is_standing, is_unsent).values(digest=""))
    standing = select(publications.c.message_id).where(is_standing)
    connection.execute(outbox.delete().where(outbox.c.id.in_(standing)))


def drop_relayed(connection: Connection) -> None:
    connection.execute(outbox.delete().where(outbox.c.receiver.startswith(queues_of("").events)))


def retry_refused(connection: Connection, catalog: str, now: datetime, *, eager: bool) -> None:
    """Queue refused messages again. Unless `eager`, each first waits as long as it has failed."""
    queues = queues_of(catalog)
    latest = select(publications.c.message_id).where(publications.c.catalog == catalog)
    is_outdated = (outbox.c.receiver == queues.payloads) & outbox.c.id.not_in(latest)
    is_old = (outbox.c.receiver == queues.events) & (
        outbox.c.created < now - REFUSED_EVENTS_KEPT_FOR
    )
    connection.execute(outbox.delete().where(IS_FAILED, is_outdated | is_old))
    refused = select(outbox.c.id, outbox.c.created, outbox.c.held_until).where(
        IS_FAILED, outbox.c.receiver.in_(queues)
    )
    due = [
        message_id
        for message_id, created, failed in connection.execute(refused)
        if eager or now - failed >= max(failed - created, FIRST_RETRY_AFTER)
    ]
    for ids in chunks(due):
        update = outbox.update().where(outbox.c.id.in_(ids))
        connection.execute(update.values(status=DeliveryStatus.WAITING.value))


def count_waiting(connection: Connection, *queues: str) -> int:
    query = select(func.count()).where(IS_WAITING, outbox.c.receiver.in_(queues))
    return connection.scalar(query) or 0


def why_waiting(connection: Connection, catalog: str) -> str | None:
    query = select(outbox.c.error).where(IS_WAITING, outbox.c.receiver.in_(queues_of(catalog)))
    query = query.where(outbox.c.error.is_not(None)).order_by(outbox.c.seq).limit(1)
    error: str | None = connection.scalar(query)
    return error


def refusals(connection: Connection, catalog: str) -> list[Problem]:
    query = select(outbox.c.subject, outbox.c.error).order_by(outbox.c.seq)
    rows = connection.execute(query.where(IS_FAILED, outbox.c.receiver.in_(queues_of(catalog))))
    return [Problem(subject, error or "") for subject, error in rows]


def unsent(connection: Connection, queue: str) -> dict[str, str]:
    """Give the body of each message in a queue, by id, in order."""
    query = select(outbox.c.id, outbox.c.body).where(outbox.c.receiver == queue)
    return {row.id: row.body for row in connection.execute(query.order_by(outbox.c.seq))}


def message_ids(connection: Connection, catalog: str, keys: Sequence[str]) -> set[str]:
    query = select(publications.c.message_id).where(publications.c.catalog == catalog)
    return {row.message_id for row in select_in(connection, query, publications.c.key, keys)}


def _raise_revision(connection: Connection, catalog: str) -> None:
    raised = revision(connection, catalog) + 1
    write_property(connection, f"publications_revision:{catalog}", str(raised))
