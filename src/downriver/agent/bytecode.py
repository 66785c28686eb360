"""Makes a function call its probe, on Python 3.9 to 3.11, whose bytecode no longer changes.

Their only alternative is a trace function, which slows every call of the process. In effect:

    if probe.is_on: probe.started()
    ...
    if probe.open_calls: probe.returned(result)
    return result
"""

from __future__ import annotations

import opcode
import re
import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from types import CodeType
from typing import Any

Mover = Callable[[int], int]

MAX_RANGE = 254
NO_LINE = 128
LOCATION = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
SAME_LINE_NO_COLUMNS = 0x80 | 13 << 3
MAX_UNITS_PER_LOCATION = 8
FIRST_OF_ENTRY, CONTINUES, SIX_BITS = 0x80, 0x40, 0x3F


def moved_tables(code: CodeType, moved: Mover) -> dict[str, Any]:
    """Adjust the tables of lines and exception handlers, as arguments for `code.replace`.

    CPython's `Objects/lnotab_notes.txt`, `locations.md` and `exception_handling_notes.txt` describe
    the formats.
    """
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
        whole, rest = divmod(moved(old) - new, MAX_RANGE)
        new = moved(old)
        sizes = [MAX_RANGE] * whole + [rest]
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


OP = opcode.opmap
IS_311 = sys.version_info[:2] == (3, 11)
BYTES_PER_JUMP_UNIT = 1 if sys.version_info[:2] == (3, 9) else 2
CACHES = getattr(opcode, "_inline_cache_entries", bytes(256))
NAMES = ("is_on", "started", "open_calls", "returned")
EXTRA_STACK = 3
JUMPS_AND_RETURNS = re.compile(
    b"[%s]" % re.escape(bytes([*opcode.hasjrel, *opcode.hasjabs, OP["RETURN_VALUE"]]))
)


class Edit:
    """Replaces the bytes from `start` to `stop` with `guard`, a jump to `target`, and `rest`."""

    def __init__(
        self, start: int, stop: int, guard: bytes, jump: int, target: int | None, rest: bytes
    ) -> None:
        self.start, self.stop = start, stop
        self.guard, self.jump, self.target, self.rest = guard, jump, target, rest
        self.jump_size = 2 if guard else stop - start
        self.skipped = 0
        """With no target, the jump passes over this many bytes of `rest`."""

    def growth(self) -> int:
        return len(self.guard) + self.jump_size + len(self.rest) - (self.stop - self.start)

    def encoded_jump(self, moved: Mover) -> bytes:
        after = moved(self.stop) - len(self.rest)
        target = after + self.skipped if self.target is None else moved(self.target)
        distance = target if self.jump in opcode.hasjabs else abs(target - after)
        return _encoded(self.jump, distance // BYTES_PER_JUMP_UNIT, self.jump_size)


def calling(code: CodeType, probe: object) -> CodeType:
    """Return a copy of the code that calls the probe on entry and on return."""
    old = code.co_code
    edits = _edits(old, *_calls(len(code.co_consts), len(code.co_names)))
    while True:
        moved = _mover(edits)
        jumps = [edit.encoded_jump(moved) for edit in edits]
        if all(len(jump) == edit.jump_size for edit, jump in zip(edits, jumps)):
            break
        for edit, jump in zip(edits, jumps):
            edit.jump_size = len(jump)
    pieces, copied = [], 0
    for edit, jump in zip(edits, jumps):
        pieces += [old[copied : edit.start], edit.guard, jump, edit.rest]
        copied = edit.stop
    return code.replace(
        co_code=b"".join([*pieces, old[copied:]]),
        co_consts=(*code.co_consts, probe),
        co_names=code.co_names + NAMES,
        co_stacksize=code.co_stacksize + EXTRA_STACK,
        **moved_tables(code, moved),
    )


def _edits(old: bytes, on_start: tuple[bytes, bytes], on_return: tuple[bytes, bytes]) -> list[Edit]:
    operations = old[::2]
    preamble = OP.get("RESUME") or OP.get("GEN_START")
    entry = 2 * (operations.find(preamble) + 1) if preamble else 0
    edits = [_guarded(entry, b"", *on_start)]
    for found in JUMPS_AND_RETURNS.finditer(operations):
        at = 2 * found.start()
        if old[at] == OP["RETURN_VALUE"]:
            edits.append(_guarded(at, old[at : at + 2], *on_return))
        else:
            edits.append(_jump(old, at))
    return edits


def _guarded(at: int, replaced: bytes, condition: bytes, call: bytes) -> Edit:
    jump = OP["POP_JUMP_FORWARD_IF_FALSE" if IS_311 else "POP_JUMP_IF_FALSE"]
    edit = Edit(at, at + len(replaced), condition, jump, None, call + replaced)
    edit.skipped = len(call)
    return edit


def _jump(old: bytes, at: int) -> Edit:
    start, operation = at, old[at]
    while start and old[start - 2] == opcode.EXTENDED_ARG:
        start -= 2
    distance = int.from_bytes(old[start + 1 : at + 2 : 2], "big") * BYTES_PER_JUMP_UNIT
    if operation in opcode.hasjabs:
        target = distance
    else:
        target = at + 2 + (-distance if "BACKWARD" in opcode.opname[operation] else distance)
    return Edit(start, at + 2, b"", operation, target, b"")


def _mover(edits: list[Edit]) -> Mover:
    """Map an offset in the old code to the same place in the new."""
    stops = [edit.stop for edit in edits]
    growth = [0, *accumulate([edit.growth() for edit in edits])]
    return lambda offset: offset + growth[bisect_right(stops, offset)]


@lru_cache(maxsize=512)
def _calls(probe: int, first_name: int) -> tuple[tuple[bytes, bytes], tuple[bytes, bytes]]:
    """Assemble the condition and the call, for a start and for a return."""
    is_on, started, open_calls, returned = (
        _instruction("LOAD_CONST", probe) + _instruction("LOAD_ATTR", first_name + index)
        for index in range(len(NAMES))
    )
    if IS_311:
        null = _instruction("PUSH_NULL")
        start = null + started + _instruction("PRECALL") + _instruction("CALL")
        end = null + returned + _instruction("COPY", 3)
        end += _instruction("PRECALL", 1) + _instruction("CALL", 1)
    else:
        start = started + _instruction("CALL_FUNCTION")
        end = _instruction("DUP_TOP") + returned + _instruction("ROT_TWO")
        end += _instruction("CALL_FUNCTION", 1)
    discard = _instruction("POP_TOP")
    return (is_on, start + discard), (open_calls, end + discard)


def _instruction(name: str, argument: int = 0) -> bytes:
    return _encoded(OP[name], argument, 2) + bytes(2 * CACHES[OP[name]])


def _encoded(operation: int, argument: int, least_size: int) -> bytes:
    encoded = bytes((operation, argument & 255))
    while (argument := argument >> 8) or len(encoded) < least_size:
        encoded = bytes((opcode.EXTENDED_ARG, argument & 255)) + encoded
    return encoded
