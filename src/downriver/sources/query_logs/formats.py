"""What each format of query log supplies to the code that reads and follows them all."""

import re
import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import IO, NamedTuple, Protocol

from downriver.model.errors import InputError
from downriver.model.times import EPOCH
from downriver.plugins.sources import Notice
from downriver.sources.executions import Execution
from downriver.sources.files import or_windows_1252

# MERGED sources.query_logs.formats


class Entry(NamedTuple):
    """What the server wrote in one go, over one line or several."""

    where: str
    text: str
    is_amended: bool = False
    """An earlier reading took its first lines for the whole of it."""


class Defaults(NamedTuple):
    """What to assume where the log does not say."""

    namespace: str
    database: str | None
    schema: str | None


class Beginning(NamedTuple):
    time: datetime
    text: str
    """The log's start, as far as it takes to tell it from the server's other logs."""


class Parser(Protocol):
    """Takes the entries of one server in order, from one file to the next."""

    @property
    def latest(self) -> datetime:
        """When the last statement was logged."""

    def feed(self, entry: Entry) -> Iterator[Execution | Notice]:
        """Raises `InputError` where the entry is malformed."""

    def unfinished(self) -> Iterator[Execution]:
        """The statements whose end is not logged. If it comes, `feed` gives the same key again."""


class LogFormat(Protocol):
    name: str
    dialect: str
    default_namespace: str
    how_to_log_statements: str

    def recognises(self, head: str) -> bool: ...

    def beginning(self, head: str) -> Beginning | None:
        """None until the log shows a time. Raises `InputError` where it cannot be used."""

    def continues(self, line: bytes) -> bool:
        """Whether the line belongs to the entry before it."""

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        """Whether the last entry of a file has ended, given the half-written line after it."""

    def parser(self, defaults: Defaults) -> Parser: ...


# MERGED sources.query_logs.framing
# Cutting a log's bytes into entries, in bounded memory.

LONGEST_ENTRY = 2 << 20


class Position(NamedTuple):
    offset: int
    line: int
    checksum: int
    """Of all that comes before, to know the same log under another name."""


START = Position(offset=0, line=1, checksum=0)


class Frame(NamedTuple):
    content: bytes | None
    """None where the entry is too long to keep."""
    end: Position


def read_frames(stream: IO[bytes], start: Position, log_format: LogFormat) -> Iterator[Frame]:
    """The whole entries from `start`, where the stream stands. A half-written one is left."""
    offset, line, checksum = start
    pieces: list[bytes] = []
    size = 0
    at_line_start = True

    def frame() -> Frame:
        content = b"".join(pieces) if size <= LONGEST_ENTRY else None
        return Frame(content, Position(offset, line, checksum))

    while (piece := stream.readline(LONGEST_ENTRY)).endswith(b"\n") or len(piece) == LONGEST_ENTRY:
        if size and at_line_start and not log_format.continues(piece):
            yield frame()
            pieces, size = [], 0
        size += len(piece)
        if size <= LONGEST_ENTRY:
            pieces.append(piece)
        at_line_start = piece.endswith(b"\n")
        offset += len(piece)
        line += at_line_start
        checksum = zlib.crc32(piece, checksum)
    if size and at_line_start:
        last = frame()
        if last.content is None or log_format.is_whole(last.content, piece):
            yield last


def advance(stream: IO[bytes], position: Position) -> bool:
    """Read as far as `position`, and say whether the bytes were those that led to it."""
    left, checksum = position.offset, 0
    while left and (block := stream.read(min(left, LONGEST_ENTRY))):
        left -= len(block)
        checksum = zlib.crc32(block, checksum)
    return not left and checksum == position.checksum


def decode(content: bytes) -> str:
    """A server logs each database's text in that database's encoding, so some may not be UTF-8."""
    return or_windows_1252(content.decode("utf-8-sig", "surrogateescape")).replace("\r\n", "\n")


# MERGED sources.query_logs.clock
# Distinct, ordered times for statements that a log stamps alike.

TICK = timedelta(microseconds=2)
AMENDMENT = TICK / 2
"""Puts an amended entry after its first reading, and still before the next statement."""
STAMPS_REMEMBERED = 1_000


class Clock:
    def __init__(self) -> None:
        self.latest = EPOCH
        # Connections log slightly out of order, so a stamp can come back after a later one.
        self._uses: dict[datetime, int] = {}

    def tick(self, stamp: datetime) -> datetime:
        """The stamp, plus a tick for each statement before this one that bore it."""
        uses = self._uses.get(stamp, 0)
        if not uses and len(self._uses) >= 2 * STAMPS_REMEMBERED:
            self._uses = dict(list(self._uses.items())[STAMPS_REMEMBERED:])
        self._uses[stamp] = uses + 1
        self.latest = stamp
        return stamp + uses * TICK if uses else stamp


# MERGED sources.query_logs.long_statements
# Bounding the time that one statement can take to analyse.

LONGEST_STATEMENT = 200_000
WORTH_SHORTENING = 2_000

_INSERT = r"""\s*+(?:insert|replace)\s[\w\s.,()"`]{1,20000}?\bvalues\s*+"""
# A PostgreSQL string may or may not treat a backslash as an escape, so its row ends the run.
_STRINGS = {"mysql": r"'(?:[^'\\]++|\\.)*+'", "postgres": r"'[^'\\]*+'"}
_ROW = r"\((?:[\w\s,.+:]++|-(?!-)|\$\d|{string})*+\)"
BULK_INSERTS = {
    dialect: re.compile(rf"({_INSERT}{row})(?:\s*+,\s*+{row})++", re.I | re.S)
    for dialect, string in _STRINGS.items()
    for row in [_ROW.format(string=string)]
}


def bounded(sql: str, dialect: str) -> str:
    """A bulk insert keeps its first row, since values are not stored. Raises `InputError`."""
    if len(sql) > WORTH_SHORTENING and (bulk := BULK_INSERTS[dialect].match(sql)):
        sql = bulk[1] + sql[bulk.end() :]
    if len(sql) > LONGEST_STATEMENT:
        raise InputError(f"the statement is longer than {LONGEST_STATEMENT:,} characters")
    return sql
