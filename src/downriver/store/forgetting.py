"""Removes events and text from the log and the other durable tables."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import msgspec
from sqlalchemy import ColumnElement, Connection, RowMapping, Table, and_, func, select

from downriver import model
from downriver.model.errors import UnknownNameError
from downriver.model.events import Document, map_strings, read_event
from downriver.model.formatting import format_list
from downriver.model.names import Name, id_of, job_id
from downriver.model.reports import Forgotten
from downriver.store import log, sources, unredacted
from downriver.store.checkpoints import follow_run
from downriver.store.durable import (
    bookmark_sources,
    bookmarks,
    checkpoints,
    event_sources,
    events,
    ingests,
    properties,
    pruned_events,
)
from downriver.store.entries import UNREADABLE, decompress, make_entry, read_document, read_logged
from downriver.store.formats import durable_tables
from downriver.store.monitoring import anomaly_ids
from downriver.store.properties import HASH_KEY, read_property
from downriver.store.queries import chunks, count_rows, delete_in, upsert
from downriver.store.runs import runs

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
    unsure = count_rows(connection, events, its_own, events.c.seq <= known_after)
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
    """Give each event that a later source also brought to that source."""
    later = event_sources.c.digest == events.c.digest
    next_source = select(func.min(event_sources.c.ingest_id)).where(later).scalar_subquery()
    update = events.update().where(events.c.ingest_id == ingest_id, next_source.is_not(None))
    connection.execute(update.values(ingest_id=next_source))
    is_first = select(events).where(later, events.c.ingest_id == event_sources.c.ingest_id)
    connection.execute(event_sources.delete().where(is_first.exists()))


def _hand_over_checkpoints(connection: Connection, ingest_id: int) -> list[str]:
    """Keep each checkpoint that another source shares, since its sums cannot be split."""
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
    next_sources = {run_key: next_source for run_key, next_source, _ in shared}
    for run_key, next_source in next_sources.items():
        update = checkpoints.update().where(checkpoints.c.run_key == run_key)
        connection.execute(update.values(ingest_id=next_source))
    unshared = sum(count for *_, count in shared)
    # A checkpoint counts only while the run that carries it is in the log.
    for logged in log.read_all(connection) if next_sources else ():
        if logged.ingest_id == ingest_id and (next_source := next_sources.get(_run_key(logged))):
            unshared += not sources.later_sources(connection, [logged.digest])
            sources.add_source(connection, next_source, [logged.digest])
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
    """Restore each bookmark that the source set last to what another source had set."""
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
    """Drop the query logs' bookmarks, so that a copy of a forgotten log is read again."""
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
    numbers = format_list([str(seq) for seq in damaged], 20) if damaged else ""
    note = f"These events are damaged, and were not searched: {numbers}. Use `forget --event`."
    return Forgotten(len(removed), rewritten, notes=(note,) if damaged else ())


def read_holding(
    connection: Connection, texts: Sequence[str], damaged: list[int]
) -> Iterator[tuple[log.Logged, Document]]:
    """Yield the events whose JSON has any of the texts. Unreadable ones go to `damaged`."""
    encoded = [msgspec.json.encode(text)[1:-1] for text in texts]
    for logged in log.read_all(connection):
        try:
            if encoded and not any(map(decompress(logged.body).__contains__, encoded)):
                continue
            document = read_document(logged.body)
        except UNREADABLE:
            damaged.append(logged.seq)
        else:
            yield logged, document


def _rewrite(connection: Connection, logged: log.Logged, document: Document) -> bool:
    """Store an edited event. Return False where the edit makes it a repeat of another."""
    entry = make_entry(document, read_event(document).time)
    if entry.digest == logged.digest:
        return True
    if connection.scalar(select(events.c.seq).where(events.c.digest == entry.digest)):
        sources.copy_sources(connection, logged.digest, entry.digest)
        return False
    update = events.update().where(events.c.seq == logged.seq)
    connection.execute(update.values(digest=entry.digest, body=entry.body))
    sources.move_sources(connection, logged.digest, entry.digest)
    # A Dataset event's digest is the key on which its pruned measurements hang.
    follow_run(connection, logged.digest.hex(), entry.digest.hex())
    return True


def _remove(connection: Connection, digests: Collection[bytes]) -> None:
    for some in chunks(digests):
        sources.uncount(connection, some)
        delete_in(connection, events.c.digest, some)
    sources.drop_orphans(connection)


LOG_TABLES = ("events", "subjects", "pruned_events", "event_sources", "bookmarked_events")
# Losing a row of these could leave a server open.
ACCESS_TABLES = ("tokens", "sessions")
# A source's place is kept for the source, whatever jobs it reported.
SOURCE_TABLES = ("ingests", "bookmarks", "bookmark_sources", "properties")
# What people wrote there is prose, even where it looks like JSON or like one of our own words.
PROSE_COLUMNS = ("note", "source")
ID = re.compile(r"\b[0-9a-f]{20}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
# Such a key is structure, even where a password happens to be `schema`.
PLAIN_KEY = re.compile(r"[A-Za-z_]+")


def replace_text(connection: Connection, text: str, replacement: str) -> None:
    """Replace text beside the log. A row goes if the text is in its key, or in opaque bytes."""

    def replaced(value: str) -> str:
        return value.replace(text, replacement)

    for table, row in _rows(connection, leaving=LOG_TABLES + ACCESS_TABLES):
        edited = {name: _edited(name, value, replaced) for name, value in row.items()}
        if table.name == properties.name:
            del edited["key"]
            if row["key"] in (HASH_KEY, unredacted.THROUGH):
                continue
        changed = {name: value for name, value in edited.items() if value != row[name]}
        is_opaque = any(
            isinstance(value, bytes) and text.encode() in value and _as_json(value) is None
            for value in row.values()
        )
        if is_opaque or any(table.c[name].primary_key for name in changed):
            connection.execute(table.delete().where(_is_row(table, row)))
        elif changed:
            connection.execute(table.update().where(_is_row(table, row)).values(changed))


def delete_mentions(connection: Connection, job: Name) -> None:
    """Delete each row that names a job, or holds its id or that of one of its runs or anomalies."""
    own = job_id(job)
    ids = {
        own,
        *anomaly_ids(connection, own),
        *connection.scalars(select(runs.c.id).where(runs.c.job_id == own)),
    }
    for table, row in _rows(connection, leaving=LOG_TABLES + ACCESS_TABLES + SOURCE_TABLES):
        texts = [v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in row.values()]
        is_named = row.get("job") == job.name and row.get("namespace") in (None, job.namespace)
        if is_named or any(found in ids for text in texts for found in ID.findall(text)):
            connection.execute(table.delete().where(_is_row(table, row)))


def _rows(connection: Connection, leaving: Collection[str]) -> Iterator[tuple[Table, RowMapping]]:
    for name, table in durable_tables(connection).items():
        if name not in leaving:
            yield from ((table, row) for row in connection.execute(select(table)).mappings().all())


def _is_row(table: Table, row: RowMapping) -> ColumnElement[bool]:
    return and_(*(column == row[column.name] for column in table.primary_key or table.columns))


def _edited(column: str, value: object, replaced: Callable[[str], str]) -> object:
    def unless_ours(text: str) -> str:
        is_ours = text in _own_words() or ID.fullmatch(text) or TIME.fullmatch(text)
        return text if is_ours else replaced(text)

    if isinstance(value, str) and column in PROSE_COLUMNS:
        return replaced(value)
    if isinstance(value, str | bytes) and (document := _as_json(value)) is not None:
        edited = map_strings(document, unless_ours, sparing_plain_keys(replaced))
        if edited == document:
            return value
        encoded = msgspec.json.encode(edited)
        return encoded if isinstance(value, bytes) else encoded.decode()
    return unless_ours(value) if isinstance(value, str) else value


def sparing_plain_keys(replaced: Callable[[str], str]) -> Callable[[str], str]:
    return lambda key: key if PLAIN_KEY.fullmatch(key) else replaced(key)


def _as_json(value: str | bytes) -> object:
    with suppress(ValueError):
        return msgspec.json.decode(value)
    return None


@cache
def _own_words() -> frozenset[str]:
    """List our statuses, kinds and the like. A row with one changed could not be read again."""
    modules = [import_module(f"{model.__name__}.{m.name}") for m in iter_modules(model.__path__)]
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
    return frozenset(word for kind in kinds if issubclass(kind, StrEnum) for word in kind)
