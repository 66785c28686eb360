"""The values in a JSON file, each with its line: JSON Lines, an array, or objects in a row."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import msgspec

from downriver.model.errors import InputError
from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import (
    BLOCK,
    MAX_RECORD,
    NOT_UTF_8,
    READ_ERRORS,
    UNDECODED_BYTE,
    InputFile,
    describe_read_error,
    over_the_limit,
)

BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff\x1a\x1e]*")
WHOLE_LINE_OBJECT = re.compile(r'^\{[ \t]*".*\}[ \t\r]*$', re.MULTILINE)
FIRST_KEY = re.compile(r'\{\s*("[^"]*")')
TOO_DEEP = "the JSON is nested too deeply"
# Decoded, each takes about 70 bytes, however few it was written in.
MAX_VALUES = 4_000_000
# Enough to tell a value's indentation by, and to match across the edge of a window.
LOOK_BEHIND = 256
LONGEST_TOKEN = 16

# Python's own encoder writes NaN and Infinity, so producers do.
LENIENT = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


class Located(NamedTuple):
    where: str
    value: Any


def decode_json(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        decoded = text.decode("utf-8-sig") if isinstance(text, bytes) else text
        if UNDECODED_BYTE.search(decoded):
            raise InputError(NOT_UTF_8)
        return LENIENT.decode(decoded)
    except (ValueError, RecursionError) as error:
        raise InputError(_describe(error)) from None


def read_values(file: InputFile) -> Iterator[Located | Rejected]:
    """A malformed value is rejected, and reading goes on with the next."""
    is_lines = not file.head.lstrip().startswith("[") and WHOLE_LINE_OBJECT.search(file.head)
    try:
        with file.text() as text:
            blocks = iter(lambda: text.read(BLOCK), "")
            yield from _by_line(text, file.label) if is_lines else _scan(blocks, file.label)
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))


def _by_line(text: IO[str], label: str) -> Iterator[Located | Rejected]:
    for number, line in enumerate(iter(lambda: text.readline(BLOCK), ""), 1):
        if len(line) == BLOCK and not line.endswith("\n"):
            blocks = _long_line(line, text)
            yield from _scan(blocks, label, number, rest="line")
            deque(blocks, maxlen=0)
            continue
        try:
            value = msgspec.json.decode(line)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict):
            yield Located(f"{label}:{number}", value)
        elif not line.isspace():
            yield from _scan(iter([line.rstrip("\n")]), label, number)


def _long_line(block: str, text: IO[str]) -> Iterator[str]:
    while block:
        yield block.rstrip("\n")
        block = "" if block.endswith("\n") else text.readline(BLOCK)


class _Window:
    """The part of a long text that is being read, from a little before `position`."""

    def __init__(self, blocks: Iterator[str], line: int) -> None:
        self.text = ""
        self.position = 0
        self.is_last = False
        self.lines_before = self.columns_before = 0
        """Where the window begins in the text."""
        self._blocks = blocks
        self._line = line
        self._counted = 0

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def to_next_value(self) -> bool:
        """False at the end. Most values are then whole in the window."""
        while True:
            self.position = _skip(self.text, self.position)
            if self.is_last or len(self.text) - self.position >= BLOCK // 4:
                return self.position < len(self.text)
            self.widen()

    def widen(self) -> None:
        """Drop what is done with, and read as much again as is left."""
        ahead, kept = len(self.text) - self.position, min(self.position, LOOK_BEHIND)
        dropped = self.position - kept
        self._line, parts = self.line, [self.text[dropped:]]
        breaks = self.text.count("\n", 0, dropped)
        self.lines_before += breaks
        self.columns_before *= not breaks
        self.columns_before += dropped - self.text.rfind("\n", 0, dropped) - 1
        wanted = max(min(ahead, MAX_RECORD - ahead), BLOCK)
        while wanted > 0 and not self.is_last:
            block = next(self._blocks, None)
            self.is_last = block is None
            parts.append(block or "")
            wanted -= len(parts[-1])
        self.text = "".join(parts)
        self.position = self._counted = kept

    def why_too_large(self) -> str | None:
        """Of a value that goes on past the window."""
        if len(self.text) - self.position >= MAX_RECORD:
            return over_the_limit("a JSON value", MAX_RECORD)
        if sum(self.text.count(mark, self.position) for mark in ",[{") > MAX_VALUES:
            return f"a JSON value is over the limit of {MAX_VALUES:,} parts"
        return None

    def is_cut_short(self, error: Exception) -> bool:
        """Whether more text might mend what the decoder stumbled on."""
        if self.is_last or not isinstance(error, json.JSONDecodeError):
            return False
        return error.msg.startswith("Unterminated") or len(self.text) - error.pos < LONGEST_TOKEN

    def move_on(self, find: Callable[[str, int], int]) -> None:
        """Go to where `find` leads, reading on for as long as that is the end of the window."""
        while (found := find(self.text, self.position)) == len(self.text) and not self.is_last:
            self.position = max(self.position, len(self.text) - LOOK_BEHIND)
            self.widen()
        self.position = found


def _scan(
    blocks: Iterator[str], label: str, line: int = 1, rest: str = "file"
) -> Iterator[Located | Rejected]:
    window = _Window(blocks, line)
    while window.to_next_value():
        text, start, where = window.text, window.position, f"{label}:{window.line}"
        try:
            value, end = LENIENT.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if not window.is_cut_short(error):
                yield rejected(where, _describe(error, window.lines_before, window.columns_before))
                window.move_on(_sibling_finder(text, start))
            elif reason := window.why_too_large():
                yield rejected(where, f"{reason}, so the rest of the {rest} was not read")
                return
            else:
                window.widen()
            continue
        if UNDECODED_BYTE.search(text, start, end):
            yield rejected(where, NOT_UTF_8)
        elif isinstance(value, dict):
            yield Located(where, value)
        else:
            yield rejected(where, "expected a JSON object")
            if text[end : end + 1] not in ",]":
                window.move_on(_line_end)
                continue
        window.position = end


def _skip(text: str, position: int) -> int:
    between = BETWEEN_VALUES.match(text, position)
    return between.end() if between else position


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _sibling_finder(text: str, start: int) -> Callable[[str, int], int]:
    """Finds where the next object begins that is indented no deeper than the one at `start`."""
    before = text[max(start - LOOK_BEHIND, 0) : start].rpartition("\n")[2]
    # An array on one line has no indentation to go by, but its objects begin alike.
    opening = FIRST_KEY.match(text, start) if before.strip() else None
    alike = opening and re.compile(rf"\}}[^\S\n]*+,[^\S\n]*+(?=\{{\s*{re.escape(opening[1])})|\n")
    indent = min(len(before), 16)
    sibling = re.compile(rf"\n[ \t]{{0,{indent}}}(?:\}},[ \t]*)?(?=\{{|(?<=\n)\[)")

    def find(text: str, position: int) -> int:
        nonlocal alike
        if alike and (found := alike.search(text, position)):
            if found[0] != "\n":
                return found.end()
            alike = None
        found = sibling.search(text, position)
        return found.end() if found else len(text)

    return find


def _describe(error: Exception, lines_before: int = 0, columns_before: int = 0) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if isinstance(error, UnicodeError):
        return NOT_UTF_8
    if isinstance(error, json.JSONDecodeError):
        number = error.lineno + lines_before
        line = f"line {number}, " if number > 1 else ""
        column = error.colno + (columns_before if error.lineno == 1 else 0)
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {line}column {column}"
    return "not valid JSON: a number is too long"
