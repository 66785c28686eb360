"""What each catalog has been sent, and its two queues in the outbox."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from downriver.model.delivery import DeliveryStatus
from downriver.model.reports import Problem
from downriver.store import log
from downriver.store.durable import cursors, events, ingests, publications
from downriver.store.outbox import IS_FAILED, IS_WAITING, enqueue, outbox, raise_revision, revision
from downriver.store.properties import read_property, write_property
from downriver.store.queries import chunks, count_rows, select_in, upsert

FIRST_RETRY_AFTER = timedelta(minutes=5)
REFUSED_EVENTS_KEPT_FOR = timedelta(days=30)
IS_STANDING = publications.c.withdrawal.is_not(None)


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
    return connection.scalars(select(func.min(cursors.c.seq))).first()


def read_position(connection: Connection, name: str) -> int | None:
    return connection.scalars(select(cursors.c.seq).filter_by(name=name)).first()


def write_position(connection: Connection, name: str, seq: int) -> None:
    upsert(connection, cursors, [{"name": name, "seq": seq}])


def read_from_source(
    connection: Connection, source: str, after: int, limit: int
) -> tuple[list[log.Logged], int]:
    """Read one source's next events, and say how far along the log that has come."""
    its_id = select(ingests.c.id).where(ingests.c.source == source).scalar_subquery()
    query = log.LOGGED.where(events.c.seq > after, events.c.ingest_id == its_id)
    rows = connection.execute(query.order_by(events.c.seq).limit(limit)).all()
    page = log.redacted(connection, rows)
    return page, page[-1].seq if len(page) == limit else max(log.last_seq(connection), after)


def queues_of(catalog: str) -> Queues:
    return Queues(f"catalog:{catalog}", f"relay:{catalog}")


def sent_digests(connection: Connection, catalog: str) -> dict[str, str]:
    query = select(*publications.c["key", "digest"]).filter_by(catalog=catalog).where(IS_STANDING)
    return {row.key: row.digest for row in connection.execute(query)}


def last_sent(connection: Connection, catalog: str, keys: Iterable[str]) -> dict[str, Any]:
    """Read the `message_id` and `withdrawal` of the latest update with each of these keys."""
    query = select(publications).filter_by(catalog=catalog)
    return {row.key: row for row in select_in(connection, query, publications.c.key, keys)}


def is_known(connection: Connection, catalog: str) -> bool:
    return revision(connection, catalog) > 0 or read_position(connection, catalog) is not None


def record(connection: Connection, catalog: str, updates: Sequence[Update], now: datetime) -> int:
    """Enqueue each in place of any unsent one with its key, and return the new revision."""
    earlier = select(publications.c.message_id).filter_by(catalog=catalog)
    earlier = earlier.where(publications.c.key.in_([update.key for update in updates]))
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
    return raise_revision(connection, catalog)


def reset(connection: Connection, catalog: str) -> None:
    connection.execute(publications.delete().where(publications.c.catalog == catalog))
    connection.execute(outbox.delete().where(outbox.c.receiver.in_(queues_of(catalog))))
    connection.execute(cursors.delete().where(cursors.c.name == catalog))
    raise_revision(connection, catalog)


def read_address(connection: Connection, catalog: str) -> str | None:
    return read_property(connection, f"publications_address:{catalog}")


def write_address(connection: Connection, catalog: str, digest: str) -> None:
    write_property(connection, f"publications_address:{catalog}", digest)


def start_over(connection: Connection, catalog: str) -> None:
    """Have everything sent again. Unlike a reset, this can still withdraw what was sent."""
    connection.execute(publications.update().filter_by(catalog=catalog).values(digest=""))
    connection.execute(outbox.delete().where(outbox.c.receiver == queues_of(catalog).events))
    connection.execute(cursors.update().filter_by(name=catalog).values(seq=0))
    raise_revision(connection, catalog)


def drop_unsent_conclusions(connection: Connection) -> None:
    """Have unsent payloads made again by the next publication. A withdrawal stays as it is."""
    is_unsent = publications.c.message_id.in_(select(outbox.c.id))
    connection.execute(publications.update().where(IS_STANDING, is_unsent).values(digest=""))
    standing = select(publications.c.message_id).where(IS_STANDING)
    connection.execute(outbox.delete().where(outbox.c.id.in_(standing)))


def drop_relayed(connection: Connection) -> None:
    connection.execute(outbox.delete().where(outbox.c.receiver.startswith(queues_of("").events)))


def retry_refused(connection: Connection, catalog: str, now: datetime, *, eager: bool) -> None:
    """Queue refused messages again. Unless `eager`, each first waits as long as it has failed."""
    queues = queues_of(catalog)
    latest = select(publications.c.message_id).where(publications.c.catalog == catalog)
    is_outdated = (outbox.c.receiver == queues.payloads) & outbox.c.id.not_in(latest)
    is_old = outbox.c.created < now - REFUSED_EVENTS_KEPT_FOR
    is_old &= outbox.c.receiver == queues.events
    connection.execute(outbox.delete().where(IS_FAILED, is_outdated | is_old))
    refused = select(*outbox.c["id", "created", "held_until"]).where(outbox.c.receiver.in_(queues))
    due = [
        message_id
        for message_id, created, failed in connection.execute(refused.where(IS_FAILED))
        if eager or now - failed >= max(failed - created, FIRST_RETRY_AFTER)
    ]
    for ids in chunks(due):
        update = outbox.update().where(outbox.c.id.in_(ids))
        connection.execute(update.values(status=DeliveryStatus.WAITING.value))


def count_waiting(connection: Connection, *queues: str) -> int:
    return count_rows(connection, outbox, IS_WAITING, outbox.c.receiver.in_(queues))


def failures(connection: Connection, catalog: str) -> tuple[str | None, tuple[Problem, ...]]:
    """Say why a catalog's messages wait, and list those that it refused."""
    query = select(outbox.c.error, outbox.c.subject).order_by(outbox.c.seq)
    query = query.where(outbox.c.receiver.in_(queues_of(catalog)), outbox.c.error.is_not(None))
    refused = [Problem(r.subject, r.error) for r in connection.execute(query.where(IS_FAILED))]
    return connection.scalar(query.where(IS_WAITING).limit(1)), tuple(refused)


def unsent(connection: Connection, queue: str) -> dict[str, str]:
    """Give the body of each message in a queue, by id, in order."""
    query = select(outbox.c.id, outbox.c.body).where(outbox.c.receiver == queue)
    return {row.id: row.body for row in connection.execute(query.order_by(outbox.c.seq))}
