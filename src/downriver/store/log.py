"""The event log: append-only, and the one truth that the projections derive from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from downriver.model.errors import StoreError
from downriver.model.events import Document
from downriver.model.names import id_of
from downriver.redaction.secrets import without_tokens
from downriver.store import sources, unredacted
from downriver.store.checkpoints import already_pruned
from downriver.store.durable import bookmark_sources, bookmarks, events, pruned_events, subjects
from downriver.store.entries import UNREADABLE, Entry, read_document
from downriver.store.queries import insert, select_in, upsert

PAGE = 500
# The source of all the events that came over HTTP.
SERVED = "serve"
# How the keys of positions in query logs begin.
QUERY_LOG_BOOKMARKS = "query-log "


class Logged(NamedTuple):
    seq: int
    digest: bytes
    ingest_id: int
    body: bytes
    time: datetime

    def document(self) -> Document:
        try:
            return read_document(self.body)
        except UNREADABLE:
            remedy = f"`downriver forget --event {self.seq}` removes it"
            raise StoreError(f"event {self.seq} is damaged; {remedy}") from None


LOGGED = select(events.c.seq, events.c.digest, events.c.ingest_id, events.c.body, events.c.time)
DIGESTS = select(events.c.digest)
LAST_SEQ = select(func.max(events.c.seq))
AFTER = (
    LOGGED.where(events.c.seq > bindparam("seq")).order_by(events.c.seq).limit(bindparam("most"))
)
STILL_LOGGED = select(subjects).where(
    exists().where(events.c.digest == subjects.c.digest)
    | exists().where(pruned_events.c.digest == subjects.c.digest)
)


def append(connection: Connection, entries: Sequence[Entry], source: str) -> int:
    """Add the entries that are new, and say how many. The source is recorded for the rest too."""
    if not entries:
        return 0
    changed, known = _changed(connection, entries)
    fresh = {entry.digest: entry for entry in changed}
    if passed := {entry.digest: entry.bookmark for entry in changed if entry.bookmark}:
        sources.note_bookmarked(connection, passed, last_seq(connection))
    by_digest = fresh | {entry.as_sent: entry for entry in changed if entry.as_sent}
    repeats = [digest for (digest,) in select_in(connection, DIGESTS, events.c.digest, by_digest)]
    for digest in {*repeats, *already_pruned(connection, by_digest)}:
        known.add(digest)
        fresh.pop(by_digest[digest].digest, None)
    ingest_id = sources.count_towards(connection, source, len(fresh))
    rows = [
        {"digest": entry.digest, "time": entry.time, "ingest_id": ingest_id, "body": entry.body}
        for entry in fresh.values()
    ]
    insert(connection, events, rows)
    if known:
        sources.add_source(connection, ingest_id, known)
    return len(fresh)


def _changed(connection: Connection, entries: Sequence[Entry]) -> tuple[list[Entry], set[bytes]]:
    """Leave out what a source without a clock sees just as it was last seen.

    Also return the digests of the events that recorded those things.
    """
    ids = {entry.subject: id_of(entry.subject) for entry in entries if entry.subject}
    last_seen = {
        row.id: (row.content, row.digest)
        for row in select_in(connection, STILL_LOGGED, subjects.c.id, ids.values())
    }
    changed, unchanged = [], set()
    for entry in entries:
        seen = last_seen.get(ids[entry.subject]) if entry.subject else None
        if seen and seen[0] == entry.content:
            unchanged.add(seen[1])
            continue
        changed.append(entry)
        if entry.subject:
            last_seen[ids[entry.subject]] = entry.content, entry.digest
    latest = {ids[entry.subject]: entry for entry in changed if entry.subject}
    rows = [{"id": key, "content": e.content, "digest": e.digest} for key, e in latest.items()]
    upsert(connection, subjects, rows)
    return changed, unchanged


def last_seq(connection: Connection) -> int:
    return connection.scalar(LAST_SEQ) or 0


def read_after(connection: Connection, seq: int, limit: int = PAGE) -> list[Logged]:
    """Read the next events as they are stored: not decoded, and not yet `redacted`."""
    return [Logged(*row) for row in connection.execute(AFTER, {"seq": seq, "most": limit}).all()]


def read_all(connection: Connection) -> Iterator[Logged]:
    """Read the events exactly as they are stored, to export or edit them."""
    seq = 0
    while page := read_after(connection, seq):
        yield from page
        seq = page[-1].seq


def read_at(connection: Connection, seqs: Iterable[int]) -> list[Logged]:
    return redacted(connection, select_in(connection, LOGGED, events.c.seq, seqs))


def redacted(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[Logged]:
    """Remove from rows of `LOGGED` the values that an earlier release left in them."""
    page = [Logged(*row) for row in rows]
    through = unredacted.last_seq(connection) if page else 0
    if all(logged.seq > through for logged in page):
        return page
    redact = unredacted.body_redactor(connection)
    return [e._replace(body=redact(e.body)) if e.seq <= through else e for e in page]


def read_bookmarks(connection: Connection, prefix: str) -> dict[str, str]:
    query = select(bookmarks).where(func.substr(bookmarks.c.key, 1, len(prefix)) == prefix)
    return {row.key: row.value for row in connection.execute(query)}


def write_bookmarks(connection: Connection, values: Mapping[str, str], source: str) -> None:
    if values:
        ingest_id = sources.count_towards(connection, source, 0)
        rows = [
            {"key": key, "value": without_tokens(value), "ingest_id": ingest_id}
            for key, value in values.items()
        ]
        upsert(connection, bookmarks, rows)
        seq = last_seq(connection)
        upsert(connection, bookmark_sources, [{**row, "seq": seq} for row in rows])
