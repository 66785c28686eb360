"""A code object's tables of lines and exception handlers, after its instructions have moved.

The formats are described in CPython's `Objects/lnotab_notes.txt`, `locations.md` and
`exception_handling_notes.txt`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

Mover = Callable[[int], int]

LONGEST_RANGE = 254
NO_LINE = 128
LOCATION = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
SAME_LINE_NO_COLUMNS = 0x80 | 13 << 3
MAX_UNITS_PER_LOCATION = 8
FIRST_OF_ENTRY, CONTINUES, SIX_BITS = 0x80, 0x40, 0x3F


def moved_tables(code: CodeType, moved: Mover) -> dict[str, Any]:
    """Arguments for `code.replace`."""
    if sys.version_info >= (3, 11):
        return {
            "co_linetable": _locations(code.co_linetable, moved),
            "co_exceptiontable": _handlers(code.co_exceptiontable, moved),
        }
    name = "co_linetable" if hasattr(code, "co_linetable") else "co_lnotab"
    return {name: _lines(getattr(code, name), moved, line_comes_first=name == "co_linetable")}


def _lines(table: bytes, moved: Mover, *, line_comes_first: bool) -> bytes:
    pairs = bytearray()
    old = new = 0
    for size, line_change in zip(table[::2], table[1::2]):
        old += size
        whole, rest = divmod(moved(old) - new, LONGEST_RANGE)
        new = moved(old)
        sizes = [LONGEST_RANGE] * whole + [rest]
        unchanged = [NO_LINE if line_comes_first and line_change == NO_LINE else 0] * whole
        changes = [line_change, *unchanged] if line_comes_first else [*unchanged, line_change]
        for pair in zip(sizes, changes):
            pairs.extend(pair)
    return bytes(pairs)


def _locations(table: bytes, moved: Mover) -> bytes:
    entries = []
    old = shift = 0
    for entry in LOCATION.findall(table):
        old += 2 * (entry[0] & 7) + 2
        added = (moved(old) - old - shift) // 2
        shift += 2 * added
        filler = b""
        while added:
            units = min(added, MAX_UNITS_PER_LOCATION)
            filler += bytes((SAME_LINE_NO_COLUMNS | units - 1, 0))
            added -= units
        entries.append(filler + entry)
    return b"".join(entries)


def _handlers(table: bytes, moved: Mover) -> bytes:
    numbers, number = [], 0
    for byte in table:
        number = number << 6 | byte & SIX_BITS
        if not byte & CONTINUES:
            numbers.append(number)
            number = 0
    encoded = bytearray()
    for index in range(0, len(numbers), 4):
        start, size, handler, depth = numbers[index : index + 4]
        start, stop, handler = (moved(2 * unit) // 2 for unit in (start, start + size, handler))
        first = len(encoded)
        for number in (start, stop - start, handler, depth):
            encoded += _varint(number)
        encoded[first] |= FIRST_OF_ENTRY
    return bytes(encoded)


def _varint(number: int) -> bytes:
    encoded = [number & SIX_BITS]
    while number := number >> 6:
        encoded.append(number & SIX_BITS | CONTINUES)
    return bytes(reversed(encoded))
