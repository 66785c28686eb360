"""Which sources brought each event, so that forgetting one of them spares the others' events.

An event's row, or its checkpoint's, names the first source. Later ones are in `event_sources`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from hashlib import sha256

from sqlalchemy import Connection, bindparam, select

from downriver.model.reports import Ingest
from downriver.store.durable import (
    bookmark_sources,
    bookmarked_events,
    checkpoints,
    event_sources,
    events,
    ingests,
    pruned_events,
)
from downriver.store.queries import insert, insert_new, select_in

BOOKMARK_ID_BYTES = 8

COUNT = (
    ingests.update()
    .where(ingests.c.source == bindparam("origin"))
    .values(time=bindparam("now"), events=ingests.c.events + bindparam("added"))
    .returning(ingests.c.id)
)
RECOUNT = (
    ingests.update()
    .where(ingests.c.id == bindparam("ingest"))
    .values(events=ingests.c.events + bindparam("added"))
)
FIRST_OF_LOGGED = select(events.c.digest, events.c.ingest_id)
FIRST_OF_PRUNED = select(pruned_events.c.digest, checkpoints.c.ingest_id).join(
    checkpoints, checkpoints.c.id == pruned_events.c.checkpoint_id
)
LATER = select(event_sources)
BOOKMARKED = select(bookmarked_events)
BY_DIGEST = {event_sources: LATER, bookmarked_events: BOOKMARKED}


def list_ingests(connection: Connection) -> list[Ingest]:
    return [Ingest(*row) for row in connection.execute(select(ingests).order_by(ingests.c.id))]


def count_towards(connection: Connection, source: str, added: int) -> int:
    """Add to the number of a source's events, and return the id of its one row."""
    now = datetime.now(UTC)
    ingest_id = connection.scalar(
        COUNT, {"origin": source, "now": now, "added": added}
    ) or connection.scalar(
        ingests.insert().values(source=source, time=now, events=added).returning(ingests.c.id)
    )
    return int(ingest_id or 0)


def add_source(connection: Connection, ingest_id: int, digests: Collection[bytes]) -> None:
    """Record that a source also brought these events, which are in the log or were pruned."""
    later = later_sources(connection, digests)
    logged = _first_sources(connection, digests)
    rest = [digest for digest in digests if digest not in logged]
    pruned = select_in(connection, FIRST_OF_PRUNED, pruned_events.c.digest, rest)
    first = logged | {row.digest: row.ingest_id for row in pruned}
    new = [key for key in first if first[key] != ingest_id and ingest_id not in later.get(key, ())]
    insert(connection, event_sources, [{"digest": key, "ingest_id": ingest_id} for key in new])
    _recount(connection, {ingest_id: sum(key in logged for key in new)})


def later_sources(connection: Connection, digests: Iterable[bytes]) -> dict[bytes, set[int]]:
    found: defaultdict[bytes, set[int]] = defaultdict(set)
    for digest, ingest_id in select_in(connection, LATER, event_sources.c.digest, digests):
        found[digest].add(ingest_id)
    return dict(found)


def uncount(connection: Connection, digests: Collection[bytes]) -> None:
    """Take events off their sources' counts, before they leave the log."""
    counts = Counter(_first_sources(connection, digests).values())
    counts.update(key for keys in later_sources(connection, digests).values() for key in keys)
    _recount(connection, {ingest_id: -count for ingest_id, count in counts.items()})


def copy_sources(connection: Connection, old: bytes, new: bytes) -> None:
    """Give an event the sources of another, which is about to be merged into it."""
    first = _first_sources(connection, [old]).values()
    for ingest_id in {*first, *later_sources(connection, [old]).get(old, ())}:
        add_source(connection, ingest_id, [new])
    passed = select_in(connection, BOOKMARKED, bookmarked_events.c.digest, [old])
    insert_new(connection, bookmarked_events, [row._asdict() | {"digest": new} for row in passed])


def move_sources(connection: Connection, old: bytes, new: bytes) -> None:
    """Follow an event whose digest has changed."""
    for table, query in BY_DIGEST.items():
        rows = select_in(connection, query, table.c.digest, [old])
        insert_new(connection, table, [row._asdict() | {"digest": new} for row in rows])


def drop_orphans(connection: Connection) -> None:
    """Drop the records of events that are neither in the log nor pruned from it."""
    for table in BY_DIGEST:
        is_logged = select(events).where(events.c.digest == table.c.digest).exists()
        is_pruned = FIRST_OF_PRUNED.where(pruned_events.c.digest == table.c.digest).exists()
        connection.execute(table.delete().where(~is_logged, ~is_pruned))


def note_bookmarked(connection: Connection, passed: Mapping[bytes, str], after: int) -> None:
    """Record which bookmark will pass each of these events. The log ended at `after` before."""
    ids = {key: _bookmark_id(key) for key in set(passed.values())}
    rows = [{"digest": d, "bookmark": ids[key], "after": after} for d, key in passed.items()]
    insert_new(connection, bookmarked_events, rows)


def credit_bookmarked(connection: Connection, ingest_id: int) -> None:
    """Credit other sources with the events that they skipped because of this one's bookmarks."""
    its_keys = select(bookmark_sources.c.key).where(bookmark_sources.c.ingest_id == ingest_id)
    others = select(*bookmark_sources.c["key", "ingest_id", "seq"]).where(
        bookmark_sources.c.key.in_(its_keys), bookmark_sources.c.ingest_id != ingest_id
    )
    readers: defaultdict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for key, other, seq in connection.execute(others):
        readers[_bookmark_id(key)].append((other, seq))
    skipped: defaultdict[int, list[bytes]] = defaultdict(list)
    for row in select_in(connection, BOOKMARKED, bookmarked_events.c.bookmark, readers):
        for other in (other for other, seq in readers[row.bookmark] if row.after < seq):
            skipped[other].append(row.digest)
    for other, digests in skipped.items():
        add_source(connection, other, set(digests))


def _first_sources(connection: Connection, digests: Iterable[bytes]) -> dict[bytes, int]:
    rows = select_in(connection, FIRST_OF_LOGGED, events.c.digest, digests)
    return {row.digest: row.ingest_id for row in rows}


def _recount(connection: Connection, added: Mapping[int, int]) -> None:
    if rows := [{"ingest": key, "added": count} for key, count in added.items() if count]:
        connection.execute(RECOUNT, rows)


def _bookmark_id(key: str) -> bytes:
    return sha256(key.encode()).digest()[:BOOKMARK_ID_BYTES]
