"""Reads the objects in a JSON file as a stream: JSON Lines, an array, or objects in a row."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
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
TOO_DEEP = "the JSON is nested too deeply"
# Decoded, each takes about 70 bytes, however few it was written in.
MAX_VALUES = 4_000_000
MAX_TOKEN = 16

# Python's own encoder writes NaN and Infinity, so producers do.
LENIENT = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


class Located(NamedTuple):
    where: str
    value: Any


def decode_json(text: str | bytes) -> Any:
    """Decode one whole value. Raises `InputError` with the cause."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    try:
        encoded = text if isinstance(text, bytes) else text.encode()
        return LENIENT.decode(encoded.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(_describe(error)) from None


def read_values(file: InputFile, *, raw: bool = False) -> Iterator[Located | Rejected]:
    """Yield each object with its line.

    In JSON Lines a malformed object costs only its line. Elsewhere nothing shows where it ends, so
    the rest of the file is not read. With `raw`, a line may be left undecoded, as `msgspec.Raw`.
    """
    is_lines = not file.head.lstrip().startswith("[") and WHOLE_LINE_OBJECT.search(file.head)
    try:
        with file.text() as text:
            if is_lines:
                yield from _read_lines(text, file.label, raw)
            else:
                yield from _read_blocks(iter(lambda: text.read(BLOCK), ""), file.label, 1, "file")
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))


def _read_lines(text: IO[str], label: str, raw: bool) -> Iterator[Located | Rejected]:
    decode = msgspec.json.Decoder(msgspec.Raw if raw else dict).decode
    for number, line in enumerate(iter(lambda: text.readline(BLOCK), ""), 1):
        try:
            value = decode(line) if line[0] == "{" and len(line) < BLOCK else None
        except (ValueError, RecursionError):
            value = None
        if value is not None:
            yield Located(f"{label}:{number}", value)
        else:
            blocks = _blocks_of_line(line, text)
            yield from _read_blocks(blocks, label, number, "line")
            deque(blocks, maxlen=0)


def _blocks_of_line(block: str, text: IO[str]) -> Iterator[str]:
    while block:
        yield block.rstrip("\n")
        block = "" if block.endswith("\n") else text.readline(BLOCK)


def _read_blocks(
    blocks: Iterator[str], label: str, line: int, extent: str
) -> Iterator[Located | Rejected]:
    """Decode one value after another, taking more blocks whenever one is cut short."""
    text, end, has_more = "", 0, True
    while True:
        start = between.end() if (between := BETWEEN_VALUES.match(text, end)) else end
        line += text.count("\n", end, start)
        where, (value, end) = f"{label}:{line}", _decode_at(text, start)
        if has_more and len(text) - end < MAX_TOKEN:
            if reason := _why_too_large(text := text[start:]):
                break
            more = list(islice(blocks, min(len(text), MAX_RECORD - len(text)) // BLOCK + 1))
            text, end, has_more = "".join([text, *more]), 0, bool(more)
            continue
        if start == len(text):
            return
        if isinstance(value, dict):
            is_utf_8 = not UNDECODED_BYTE.search(text, start, end)
            yield Located(where, value) if is_utf_8 else rejected(where, NOT_UTF_8)
        elif not isinstance(value, Exception) and text[end : end + 1] in ",]":
            yield rejected(where, "expected a JSON object")
        elif isinstance(value, Exception) and text[start] == "{":
            reason = _describe(value, line - text.count("\n", 0, start))
            break
        else:
            # Such as the greeting that a command prints before its output.
            yield rejected(where, "not valid JSON, so the rest of the line was not read")
            end = text.find("\n", start) % (len(text) + 1)
        line += text.count("\n", start, end)
    yield rejected(where, f"{reason}, so the rest of the {extent} was not read")


def _decode_at(text: str, start: int) -> tuple[Any, int]:
    """Return the value or the decoder's error, and how far the decoder got."""
    try:
        return LENIENT.raw_decode(text, start)
    except json.JSONDecodeError as error:
        return error, len(text) if error.msg.startswith("Unterminated") else error.pos
    except (ValueError, RecursionError) as error:
        return error, start


def _why_too_large(text: str) -> str | None:
    if len(text) >= MAX_RECORD:
        return over_the_limit("a JSON value", MAX_RECORD)
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        return f"a JSON value is over the limit of {MAX_VALUES:,} parts"
    return None


def _describe(error: Exception, first_line: int = 1) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if isinstance(error, UnicodeError):
        return NOT_UTF_8
    if isinstance(error, json.JSONDecodeError):
        line = error.lineno + first_line - 1
        # Only a line that begins in the decoded text has a known column.
        has_column = error.lineno > 1 or len(error.doc) < BLOCK // 2
        column = f", column {error.colno}" if has_column else ""
        return f"not valid JSON: {error.msg.removesuffix(' at')} at line {line}{column}"
    return "not valid JSON: a number is too long"
