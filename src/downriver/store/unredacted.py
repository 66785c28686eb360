"""What a store held before values were hashed by default.

Those events stay as they were logged until they are purged. All but `export` reads them through
today's redaction, so nothing that is derived from them holds a value, and a parameter from then
matches the same one now.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from downriver.model.events import Document
from downriver.model.runs import Checkpoint
from downriver.redaction import Hasher, is_plain, redact_error, redact_parameter, redact_text
from downriver.sql.redaction import redact_executed
from downriver.store.decisions import read_verdicts, write_verdict
from downriver.store.durable import (
    bookmark_sources,
    bookmarks,
    checkpoints,
    events,
    properties,
    subjects,
)
from downriver.store.entries import (
    UNREADABLE,
    canonical,
    compress,
    decompress,
    digest_of,
    read_document,
)
from downriver.store.old_inferences import (
    FACETS,
    Numbers,
    Renamer,
    column_edge_ids,
    doubtful_tables,
)
from downriver.store.outbox import outbox
from downriver.store.properties import read_hasher, read_property, write_property
from downriver.store.queries import delete_in
from downriver.store.scrubbing import Scrubber

THROUGH = "unredacted_through"
DOUBTFUL_TABLES = "doubtful_tables"
REMEDY = (
    "Events that an earlier release logged may hold values in clear, which only `export` shows. "
    "`downriver forget --values` hashes them for good."
)
# The statements that filled a warehouse's temporary tables, each a JSON array.
SQL_BOOKMARKS = "warehouse-temporary:"
SQL_FIELD = 7


def last_seq(connection: Connection) -> int:
    """The log's events up to this one may hold values. Zero where none do."""
    return int(read_property(connection, THROUGH) or 0)


def body_redactor(connection: Connection) -> Callable[[bytes], bytes]:
    scrubber, renamer = _scrubber(read_hasher(connection)), _renamer(connection)

    def redacted(body: bytes) -> bytes:
        try:
            return compress(canonical(scrubber.event(renamer.event(read_document(body)))))
        except UNREADABLE:
            # Whoever reads this finds it damaged.
            return b""

    return redacted


def judge_inferences(connection: Connection) -> bool:
    """Record which inferred tables may have a row for the names of their columns.

    Say whether any event of inference is read otherwise than it was logged.
    """
    if not (found := dict(_inferences(connection))):
        return False
    numbers = doubtful_tables(found.values(), read_hasher(connection))
    write_property(connection, DOUBTFUL_TABLES, msgspec.json.encode(numbers).decode())
    renamer, verdicts, changed = _renamer(connection), read_verdicts(connection), []
    for digest, event in found.items():
        was, old_ids = digest_of(event), list(column_edge_ids(event))
        if digest_of(renamer.event(event)) != was:
            changed.append(digest)
        for old, new in zip(old_ids, column_edge_ids(event), strict=True):
            if old in verdicts:
                write_verdict(connection, new, verdicts[old])
    # The next run must log its findings even if they are the same, to restore true names.
    delete_in(connection, subjects.c.digest, changed)
    return bool(changed)


def event_purger(connection: Connection, hasher: Hasher) -> Callable[[Document], Document]:
    """Make what redacts an event for good. Call this before `purge_beside_log`."""
    scrubber, renamer = Scrubber(hasher), _renamer(connection)
    renamed = {digest_of(event): renamer.event(event) for _, event in _inferences(connection)}
    return lambda event: scrubber.event(renamed.get(digest_of(event), event) if renamed else event)


def _inferences(connection: Connection) -> Iterator[tuple[bytes, Document]]:
    query = select(events.c.digest, events.c.body).where(events.c.seq <= last_seq(connection))
    marks = [key.encode() for key in FACETS]
    for digest, body in connection.execute(
        query.order_by(events.c.seq).execution_options(yield_per=1_000)
    ):
        with suppress(*UNREADABLE):
            if any(map(decompress(body).__contains__, marks)):
                yield digest, read_document(body)


def _renamer(connection: Connection) -> Renamer:
    numbers = msgspec.json.decode(read_property(connection, DOUBTFUL_TABLES) or "{}", type=Numbers)
    return Renamer(numbers, read_hasher(connection))


def purge_beside_log(connection: Connection, hasher: Hasher) -> None:
    """Redact the checkpoints and bookmarks for good. The caller does so to the events."""
    for key, body in connection.execute(select(checkpoints.c.id, checkpoints.c.body)).all():
        kept = redact_checkpoint(msgspec.json.decode(body, type=Checkpoint), hasher)
        update = checkpoints.update().where(checkpoints.c.id == key)
        connection.execute(update.values(body=msgspec.json.encode(kept).decode()))
    for table in (bookmarks, bookmark_sources):
        query = select(table.c.key, table.c.value).where(table.c.key.startswith(SQL_BOOKMARKS))
        for key, value in connection.execute(query).all():
            fields = msgspec.json.decode(value)
            fields[SQL_FIELD] = redact_executed(fields[SQL_FIELD], key.split(":")[1], hasher)
            update = table.update().where(table.c.key == key, table.c.value == value)
            connection.execute(update.values(value=msgspec.json.encode(fields).decode()))
    connection.execute(properties.delete().where(properties.c.key.in_([THROUGH, DOUBTFUL_TABLES])))


def redact_checkpoint(checkpoint: Checkpoint, hasher: Hasher) -> Checkpoint:
    for parameter in checkpoint.totals.parameters:
        place, numbers = parameter.place, parameter.numbers
        parameter.values = [(redact_parameter(v, place, hasher), n) for v, n in parameter.values]
        if numbers and not (is_plain(numbers.min, place) and is_plain(numbers.max, place)):
            parameter.numbers = None
    return checkpoint


def redact_messages(connection: Connection) -> None:
    """Alerts and messages to catalogs were worded before they were due to be sent."""
    hasher, renamer = read_hasher(connection), _renamer(connection)

    def redacted(value: Any, key: str = "") -> Any:
        if key == "event":
            return _scrubber(hasher).event(renamer.event(value))
        if isinstance(value, dict):
            return {key: redacted(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(redacted, value))
        if isinstance(value, str) and key in ("details", "description"):
            return (redact_error if key == "details" else redact_text)(value, hasher)
        return value

    for seq, body in connection.execute(select(outbox.c.seq, outbox.c.body)).all():
        body = msgspec.json.encode(redacted(msgspec.json.decode(body))).decode()
        connection.execute(outbox.update().where(outbox.c.seq == seq).values(body=body))


@lru_cache(maxsize=4)
def _scrubber(hasher: Hasher) -> Scrubber:
    return Scrubber(hasher)
