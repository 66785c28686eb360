"""Taking things out of the log as if they had never come. None of this needs the projections."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

import msgspec
from sqlalchemy import Connection, func, select

from downriver.model.errors import UnknownNameError
from downriver.model.events import Document, read_event
from downriver.model.names import id_of
from downriver.model.reports import Forgotten
from downriver.model.wording import listed
from downriver.store import log, sources
from downriver.store.durable import (
    bookmark_sources,
    bookmarks,
    checkpoints,
    event_sources,
    events,
    ingests,
    pruned_events,
)
from downriver.store.entries import UNREADABLE, decompress, make_entry, read_document, read_logged
from downriver.store.properties import read_property
from downriver.store.queries import chunks, delete_in, upsert

Edit = Callable[[Document], Document | None]
"""Gives an event as it should be kept, or None to remove it. It leaves its argument alone."""

# Up to this place in the log, only each event's first source was recorded.
SOURCES_KNOWN_AFTER = "sources_known_after"
MAX_SEQ = 2**63 - 1


def remove_event(connection: Connection, seq: int) -> Forgotten:
    query = select(events.c.digest).where(events.c.seq == seq)
    digest = connection.scalar(query) if 0 < seq <= MAX_SEQ else None
    if digest is None:
        raise UnknownNameError(f"the log has no event {seq}")
    _remove(connection, [digest])
    return Forgotten(removed=1, rewritten=0)


def remove_ingest(connection: Connection, ingest_id: int) -> Forgotten:
    """Remove a source, and the events that no other source brought."""
    sources.credit_bookmarked(connection, ingest_id)
    connection.execute(event_sources.delete().where(event_sources.c.ingest_id == ingest_id))
    notes = _hand_over_checkpoints(connection, ingest_id)
    _hand_over_events(connection, ingest_id)
    its_own = events.c.ingest_id == ingest_id
    known_after = int(read_property(connection, SOURCES_KNOWN_AFTER) or 0)
    unsure = connection.scalar(select(func.count()).where(its_own, events.c.seq <= known_after))
    brought = connection.scalar(select(ingests.c.events).where(ingests.c.id == ingest_id)) or 0
    removed = connection.execute(events.delete().where(its_own)).rowcount
    connection.execute(checkpoints.delete().where(checkpoints.c.ingest_id == ingest_id))
    _take_back_bookmarks(connection, ingest_id)
    connection.execute(ingests.delete().where(ingests.c.id == ingest_id))
    sources.drop_orphans(connection)
    if unsure:
        _reread_query_logs(connection)
        notes.append(
            f"{unsure:,} of the events were logged by release 0.1.0, which recorded only the "
            "first source of each. If another source has them too, ingest it again."
        )
    return Forgotten(removed, 0, kept=max(brought - removed, 0), notes=tuple(notes))


def _hand_over_events(connection: Connection, ingest_id: int) -> None:
    """Each event that has a later source becomes that one's."""
    later = event_sources.c.digest == events.c.digest
    heir = select(func.min(event_sources.c.ingest_id)).where(later).scalar_subquery()
    update = events.update().where(events.c.ingest_id == ingest_id, heir.is_not(None))
    connection.execute(update.values(ingest_id=heir))
    is_first = select(events).where(later, events.c.ingest_id == event_sources.c.ingest_id)
    connection.execute(event_sources.delete().where(is_first.exists()))


def _hand_over_checkpoints(connection: Connection, ingest_id: int) -> list[str]:
    """A checkpoint's sums cannot be split, so it stays if another source brought any of it."""
    shared = connection.execute(
        select(
            checkpoints.c.run_key,
            func.min(event_sources.c.ingest_id),
            func.count().filter(event_sources.c.digest.is_(None)),
        )
        .join(pruned_events, pruned_events.c.checkpoint_id == checkpoints.c.id)
        .outerjoin(event_sources, event_sources.c.digest == pruned_events.c.digest)
        .where(checkpoints.c.ingest_id == ingest_id)
        .group_by(checkpoints.c.run_key)
        .having(func.count(event_sources.c.digest) > 0)
    ).all()
    heirs = {run_key: heir for run_key, heir, _ in shared}
    for run_key, heir in heirs.items():
        update = checkpoints.update().where(checkpoints.c.run_key == run_key)
        connection.execute(update.values(ingest_id=heir))
    unshared = sum(count for *_, count in shared)
    # A checkpoint counts only while the run that carries it is in the log.
    for logged in log.read_all(connection) if heirs else ():
        if logged.ingest_id == ingest_id and (heir := heirs.get(_run_key(logged))):
            unshared += not sources.later_sources(connection, [logged.digest])
            sources.add_source(connection, heir, [logged.digest])
    note = (
        f"{unshared:,} events of this source alone still count, since pruning has summed them "
        "up with another source's. Forgetting that source too removes them."
    )
    return [note] if unshared else []


def _run_key(logged: log.Logged) -> str | None:
    with suppress(*UNREADABLE):
        event = read_logged(logged.body)
        return id_of(event.job, event.run_id)
    return None


def _take_back_bookmarks(connection: Connection, ingest_id: int) -> None:
    """Each bookmark that the source set last goes back to what another source had set."""
    connection.execute(bookmark_sources.delete().where(bookmark_sources.c.ingest_id == ingest_id))
    its_keys = select(bookmarks.c.key).where(bookmarks.c.ingest_id == ingest_id)
    earlier = (
        select(*bookmark_sources.c["key", "value", "ingest_id"])
        .where(bookmark_sources.c.key.in_(its_keys))
        .order_by(bookmark_sources.c.seq, bookmark_sources.c.ingest_id)
    )
    latest = {row.key: row._asdict() for row in connection.execute(earlier)}
    connection.execute(bookmarks.delete().where(bookmarks.c.ingest_id == ingest_id))
    upsert(connection, bookmarks, list(latest.values()))


def _reread_query_logs(connection: Connection) -> None:
    """Without this, ingesting a copy of a forgotten log again would find nothing new in it."""
    for table in (bookmarks, bookmark_sources):
        connection.execute(table.delete().where(table.c.key.startswith(log.QUERY_LOG_BOOKMARKS)))


def edit_events(connection: Connection, edit: Edit, *holding: str) -> Forgotten:
    """Pass every event through `edit`, or only those whose JSON has one of the texts `holding`."""
    removed, damaged, rewritten = [], list[int](), 0
    for logged, document in read_holding(connection, holding, damaged):
        edited = edit(document)
        if edited == document:
            continue
        if edited is not None and _rewrite(connection, logged, edited):
            rewritten += 1
        else:
            removed.append(logged.digest)
    _remove(connection, removed)
    numbers = listed([str(seq) for seq in damaged], 20) if damaged else ""
    note = f"These events are damaged, and were not searched: {numbers}. Use `forget --event`."
    return Forgotten(len(removed), rewritten, notes=(note,) if damaged else ())


def read_holding(
    connection: Connection, texts: Sequence[str], damaged: list[int]
) -> Iterator[tuple[log.Logged, Document]]:
    """The events whose JSON has any of the texts. Unreadable ones are added to `damaged`."""
    spelled = [msgspec.json.encode(text)[1:-1] for text in texts]
    for logged in log.read_all(connection):
        try:
            if spelled and not any(map(decompress(logged.body).__contains__, spelled)):
                continue
            document = read_document(logged.body)
        except UNREADABLE:
            damaged.append(logged.seq)
        else:
            yield logged, document


def _rewrite(connection: Connection, logged: log.Logged, document: Document) -> bool:
    """False where the edit makes the event a repeat of another."""
    entry = make_entry(document, read_event(document).time)
    if entry.digest == logged.digest:
        return True
    if connection.scalar(select(events.c.seq).where(events.c.digest == entry.digest)):
        sources.copy_sources(connection, logged.digest, entry.digest)
        return False
    update = events.update().where(events.c.seq == logged.seq)
    connection.execute(update.values(digest=entry.digest, body=entry.body))
    sources.move_sources(connection, logged.digest, entry.digest)
    return True


def _remove(connection: Connection, digests: Collection[bytes]) -> None:
    for some in chunks(digests):
        sources.uncount(connection, some)
        delete_in(connection, events.c.digest, some)
    sources.drop_orphans(connection)
