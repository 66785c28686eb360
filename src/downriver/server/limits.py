"""How much one request may hold. Each limit is checked before the work that it spares."""

from downriver.model.errors import InputError
from downriver.server.responses import TooLargeError
from downriver.sources.json_values import MAX_VALUES

LARGEST_BODY = 64 << 20
LARGEST_QUESTION = 4 << 20
"""For a body that brings no events."""
LONGEST_BATCH = 10_000
MOST_SPANS = 100_000
DEEPEST_NESTING = 128
MOST_VALUES = MAX_VALUES

AS_SQUARE = bytes.maketrans(b"{}", b"[]")
NOT_OPENING = bytes(set(range(256)) - set(b"[{"))
NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))


def too_large(limit: int, when: str = "") -> TooLargeError:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return TooLargeError(f"the body is over the limit of {size}{when}")


def check_batch(length: int, limit: int, things: str) -> None:
    if length > limit:
        raise TooLargeError(f"a batch holds at most {limit:,} {things}, not {length:,}")


def check_shape(text: bytes) -> None:
    """Of JSON, without decoding it."""
    if len(text) <= MOST_VALUES and len(text.translate(None, NOT_OPENING)) <= DEEPEST_NESTING:
        return
    structure = _structure(text)
    brackets = structure.translate(None, b",")
    if len(structure) - len(brackets) // 2 > MOST_VALUES:
        raise TooLargeError(f"the body is over the limit of {MOST_VALUES:,} JSON values")
    # Each pass takes away the innermost level.
    for levels_left in range(DEEPEST_NESTING, 0, -1):
        if len(brackets) <= 2 * levels_left:
            return
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets:
        raise InputError(f"the JSON is nested more than {DEEPEST_NESTING} levels deep")


def _structure(text: bytes) -> bytes:
    """The brackets and commas that are outside strings."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(AS_SQUARE, NOT_STRUCTURE).replace(b'""', b"")
    return b"".join(marks.split(b'"', 2 * MOST_VALUES)[::2])
