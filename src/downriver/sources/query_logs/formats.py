"""What the formats of query log share: their protocol, their parser, and framing into entries."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import IO, NamedTuple, Protocol

from downriver.model.errors import InputError
from downriver.model.times import EPOCH
from downriver.plugins.sources import Notice, ReadOptions
from downriver.sources.executions import Execution

MAX_ENTRY_BYTES = 2 << 20

TICK = timedelta(microseconds=2)
AMENDMENT = TICK / 2
"""Puts an amended entry after its first reading, and still before the next statement."""
MAX_TIMESTAMPS = 1_000

MAX_STATEMENT_LENGTH = 200_000
MIN_LENGTH_TO_SHORTEN = 2_000
_INSERT = r"""\s*+(?:insert|replace)\s[\w\s.,()"`]{1,20000}?\bvalues\s*+"""
# A PostgreSQL string may or may not treat a backslash as an escape, so its row ends the run.
_STRINGS = {"mysql": r"'(?:[^'\\]++|\\.)*+'", "postgres": r"'[^'\\]*+'"}
_ROW = r"\((?:[\w\s,.+:]++|-(?!-)|\$\d|{string})*+\)"
BULK_INSERTS = {
    dialect: re.compile(rf"({_INSERT}{row})(?:\s*+,\s*+{row})++", re.I | re.S)
    for dialect, string in _STRINGS.items()
    for row in [_ROW.format(string=string)]
}


class Entry(NamedTuple):
    """What the server wrote in one go, over one line or several."""

    where: str
    text: str
    is_amended: bool = False
    """An earlier reading took its first lines for the whole of it."""


class Beginning(NamedTuple):
    time: datetime
    text: str
    """The log's start, as far as it takes to tell it from the server's other logs."""


class Position(NamedTuple):
    offset: int
    line: int
    checksum: int
    """Of all that comes before, to know the same log under another name."""


Frame = tuple[bytes | None, Position]
"""An entry's bytes, or None if it is too long to keep, and where it ends."""


class Parser(ABC):
    """Takes the entries of one server in order, from one file to the next."""

    def __init__(self, log_format: "LogFormat", options: ReadOptions) -> None:
        self.namespace = options.namespace or log_format.default_namespace
        self.options = options
        self.latest = EPOCH
        """When the last statement was logged."""
        # Connections log slightly out of order, so a stamp can come back after a later one.
        self._uses: dict[datetime, int] = {}

    @abstractmethod
    def feed(self, entry: Entry) -> Iterator[Execution | Notice]:
        """Take the next entry. Raises `InputError` if it is malformed."""

    def unfinished(self) -> Iterator[Execution]:
        """Yield the statements with no end yet. If it comes, `feed` repeats their keys."""
        return iter(())

    def tick(self, stamp: datetime) -> datetime:
        """Give a statement a time of its own: a tick later for each that had its timestamp."""
        uses = self._uses.get(stamp, 0)
        if not uses and len(self._uses) >= 2 * MAX_TIMESTAMPS:
            self._uses = dict(list(self._uses.items())[MAX_TIMESTAMPS:])
        self._uses[stamp] = uses + 1
        self.latest = stamp
        return stamp + uses * TICK if uses else stamp


class LogFormat(Protocol):
    name: str
    dialect: str
    default_namespace: str
    how_to_log_statements: str

    def recognises(self, head: str) -> bool: ...

    def beginning(self, head: str) -> Beginning | None:
        """Find the log's start, once it shows a time. Raises `InputError` if it is unusable."""

    def continues(self, line: bytes) -> bool:
        """Say whether the line belongs to the entry before it."""

    def is_whole(self, lines: bytes, half_line: bytes) -> bool:
        """Say whether a file's last entry has ended, given the half-written line after it."""

    def parser(self, options: ReadOptions) -> Parser: ...


START = Position(offset=0, line=1, checksum=0)


def read_frames(stream: IO[bytes], start: Position, log_format: LogFormat) -> Iterator[Frame]:
    """Yield the whole entries from `start`, where the stream stands, in bounded memory."""
    offset, line, checksum = start
    pieces: list[bytes] = []
    size = 0
    at_line_start = True

    def frame() -> Frame:
        content = b"".join(pieces) if size <= MAX_ENTRY_BYTES else None
        return content, Position(offset, line, checksum)

    while True:
        piece = stream.readline(MAX_ENTRY_BYTES)
        if not piece.endswith(b"\n") and len(piece) < MAX_ENTRY_BYTES:
            break
        if size and at_line_start and not log_format.continues(piece):
            yield frame()
            pieces, size = [], 0
        size += len(piece)
        if size <= MAX_ENTRY_BYTES:
            pieces.append(piece)
        at_line_start = piece.endswith(b"\n")
        offset += len(piece)
        line += at_line_start
        checksum = zlib.crc32(piece, checksum)
    if size and at_line_start:
        content, end = frame()
        if content is None or log_format.is_whole(content, piece):
            yield content, end


def advance(stream: IO[bytes], position: Position) -> bool:
    """Read as far as `position`, and say whether the bytes were those that led to it."""
    left, checksum = position.offset, 0
    while left and (block := stream.read(min(left, MAX_ENTRY_BYTES))):
        left -= len(block)
        checksum = zlib.crc32(block, checksum)
    return not left and checksum == position.checksum


def bounded(sql: str, dialect: str) -> str:
    """Cut a bulk insert to its first row. Raises `InputError` if it is still too long."""
    if len(sql) > MIN_LENGTH_TO_SHORTEN and (bulk := BULK_INSERTS[dialect].match(sql)):
        sql = bulk[1] + sql[bulk.end() :]
    if len(sql) > MAX_STATEMENT_LENGTH:
        raise InputError(f"the statement is longer than {MAX_STATEMENT_LENGTH:,} characters")
    return sql
