"""Reads a request's JSON body, within limits that also hold after gunzip.

Each limit is checked before the work that it spares.
"""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable
from typing import TypeVar

import msgspec
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope

from downriver.model.errors import InputError
from downriver.model.events import map_strings, storable
from downriver.model.values import Value
from downriver.server.responses import TooLargeError
from downriver.sources.files import GZIP_MAGIC
from downriver.sources.json_values import MAX_VALUES, decode_json

V = TypeVar("V", bound=Value)

MAX_BODY = 64 << 20
MAX_QUESTION = 4 << 20
"""For a body that brings no events."""
MAX_BATCH = 10_000
MAX_SPANS = 100_000
MAX_NESTING = 128
# What a stalled sender has sent so far takes room from the others.
MAX_WAIT_SECONDS = 120

AS_SQUARE = bytes.maketrans(b"{}", b"[]")
NOT_OPENING = bytes(set(range(256)) - set(b"[{"))
NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))


async def read_body(
    scope: Scope, receive: Receive, limit: int, make_room: Callable[[int], None] = lambda _: None
) -> bytes:
    """Read the body as it was sent. `make_room` is given the size of each part."""
    chunks: list[bytes] = []
    size = 0

    async def read_more() -> bool:
        nonlocal size
        message = await receive()
        if message["type"] != "http.request":
            raise InputError("the body was cut short")
        chunks.append(chunk := message.get("body", b""))
        size += len(chunk)
        if size > limit:
            raise _too_large(limit)
        make_room(len(chunk))
        return bool(message.get("more_body"))

    # Most bodies come whole, and are spared the rest.
    if await read_more():
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            raise _too_large(limit)
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                while await read_more():
                    pass
        except TimeoutError:
            raise InputError(f"the body took over {MAX_WAIT_SECONDS} s to arrive") from None
    return b"".join(chunks)


async def read_json(request: Request, limit: int = MAX_QUESTION) -> object:
    """Read and decode a body. No body at all stands for `{}`."""
    body = await read_body(request.scope, request.receive, limit)
    return decode_body(uncompressed(body, limit) or b"{}")


async def read_value(request: Request, kind: type[V], limit: int = MAX_QUESTION) -> V:
    document = map_strings(await read_json(request, limit), storable)
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"the body is not as this route takes it: {error}") from None


def decode_body(text: bytes) -> object:
    check_shape(text)
    return decode_json(text)


def uncompressed(body: bytes, limit: int) -> bytes:
    if body.startswith(GZIP_MAGIC):
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as unzipped:
                body = unzipped.read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the body is not valid gzip: {error}") from None
    if len(body) > limit:
        raise _too_large(limit, " once uncompressed")
    return body


def check_batch(length: int, limit: int, things: str) -> None:
    if length > limit:
        raise TooLargeError(f"a batch holds at most {limit:,} {things}, not {length:,}")


def check_shape(text: bytes) -> None:
    """Check the number of values in JSON, and its nesting, without decoding it."""
    if len(text) <= MAX_VALUES and len(text.translate(None, NOT_OPENING)) <= MAX_NESTING:
        return
    structure = _structure(text)
    brackets = structure.translate(None, b",")
    if len(structure) - len(brackets) // 2 > MAX_VALUES:
        raise TooLargeError(f"the body is over the limit of {MAX_VALUES:,} JSON values")
    # Each pass takes away the innermost level.
    for levels_left in range(MAX_NESTING, 0, -1):
        if len(brackets) <= 2 * levels_left:
            return
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets:
        raise InputError(f"the JSON is nested more than {MAX_NESTING} levels deep")


def _structure(text: bytes) -> bytes:
    """Keep the brackets and commas that are outside strings."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(AS_SQUARE, NOT_STRUCTURE).replace(b'""', b"")
    return b"".join(marks.split(b'"', 2 * MAX_VALUES)[::2])


def _too_large(limit: int, when: str = "") -> TooLargeError:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return TooLargeError(f"the body is over the limit of {size}{when}")
