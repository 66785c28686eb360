"""An event as the log holds it: canonical JSON, compressed, keyed by its content."""

import threading
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

import msgspec
import zstandard

from downriver.model.events import Document, Event, decode_event, map_strings, storable
from downriver.model.times import is_future

DIGEST_BYTES = 16
CANONICAL = msgspec.json.Encoder(order="sorted")
UNREADABLE = (zstandard.ZstdError, ValueError, MemoryError, RecursionError)
"""What reading a damaged body may raise."""


class _Codecs(threading.local):
    """A thread's own codecs, which are costly to make and not safe to share."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Entry(NamedTuple):
    digest: bytes
    time: datetime
    body: bytes
    subject: str | None = None
    content: bytes | None = None
    """With a subject: a digest of the event without its time."""
    bookmark: str | None = None
    """The key of a bookmark that will pass this event, so that it is not read again."""
    as_sent: bytes | None = None
    """Where scrubbing changed it: its digest before, under which an earlier release logged it."""
    future_time: datetime | None = None
    """The event's own time, if that is in the future. `time` is then when it arrived."""


def make_entry(document: Document, time: datetime, subject: str | None = None) -> Entry:
    content = digest_of({**document, "eventTime": None}) if subject else None
    return entry_of_json(canonical(document), time, subject, content)


def entry_of_json(
    text: bytes, time: datetime, subject: str | None = None, content: bytes | None = None
) -> Entry:
    """Make the entry for an event that is already canonical JSON."""
    entry = Entry(_digest(text), time, compress(text), subject, content)
    if not is_future(time):
        return entry
    # The same statement with a true date must not be taken for a repeat of this one. The
    # suffix is part of a stored key.
    subject = subject and f"{subject} misdated"
    return entry._replace(time=datetime.now(UTC), subject=subject, future_time=time)


def digest_of(document: Document) -> bytes:
    return _digest(canonical(document))


def read_document(body: bytes) -> Document:
    document: Document = msgspec.json.decode(decompress(body))
    return document


def read_logged(body: bytes) -> Event:
    return decode_event(decompress(body))


def plain_size(body: bytes) -> int:
    """Give the size of an event's JSON without decompressing it, or 0 if it is damaged."""
    try:
        return zstandard.frame_content_size(body)
    except zstandard.ZstdError:
        return 0


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    return _codecs.decompressor.decompress(data)


def canonical(document: Document) -> bytes:
    with suppress(UnicodeEncodeError):
        text = CANONICAL.encode(document)
        if b"\\u0000" not in text:
            return text
    return CANONICAL.encode(map_strings(document, storable))


def _digest(text: bytes) -> bytes:
    return sha256(text).digest()[:DIGEST_BYTES]
