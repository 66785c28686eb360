"""The routes that take events. They are answered ahead of FastAPI, to spare them its cost."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from downriver.model.errors import DownriverError, InputError
from downriver.model.events import storable
from downriver.redaction import redact_text
from downriver.server.bodies import (
    LARGEST_BODY,
    LONGEST_BATCH,
    MAX_SPANS,
    check_batch,
    decode_body,
    read_body,
    uncompressed,
)
from downriver.server.commit_queue import CommitQueue, Place
from downriver.server.guard import BATCH, ONE_EVENT, TRACES
from downriver.server.responses import TooLargeError, answer_to, as_json
from downriver.sources.base import Rejected, SourceEvent
from downriver.sources.intake import prepare
from downriver.sources.spans import SpanReader
from downriver.store.entries import Entry
from downriver.store.scrubbing import Scrubber

# MERGED server.intake

Taken = tuple[list[Entry], Response]
"""What to commit, and what to answer once that is done."""
Reader = Callable[[bytes, Scope], Taken]

SMALL_BODY = 64 << 10


class IntakeRoutes:
    def __init__(self, app: ASGIApp, queue: CommitQueue, readers: Mapping[str, Reader]) -> None:
        self._app = app
        self._queue = queue
        self._readers = readers
        # Large bodies hold up no small ones, and only one at a time is unpacked in memory.
        self._large_ones = ThreadPoolExecutor(1, "large-bodies")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reader = self._readers.get(scope["path"]) if scope.get("method") == "POST" else None
        if reader is None:
            return await self._app(scope, receive, send)
        try:
            answer = await self._take(reader, scope, receive)
        except DownriverError as error:
            answer = answer_to(error, scope)
        return await answer(scope, receive, send)

    async def _take(self, reader: Reader, scope: Scope, receive: Receive) -> Response:
        with Place(self._queue) as place:
            body = await read_body(scope, receive, LARGEST_BODY, place.grow)
            place.join()
            # Spans' SQL is parsed, which is slow, by a reader that two threads cannot share.
            if scope["path"] != TRACES and (text := _if_small(body)) is not None:
                entries, answer = reader(text, scope)
            else:
                entries, answer = await asyncio.get_running_loop().run_in_executor(
                    self._large_ones, lambda: reader(uncompressed(body, LARGEST_BODY), scope)
                )
                place.grow(sum(len(entry.body) for entry in entries))
            if entries:
                await self._queue.commit(entries)
            return answer


def _if_small(body: bytes) -> bytes | None:
    with suppress(TooLargeError):
        return uncompressed(body, SMALL_BODY)
    return None


# MERGED server.openlineage
# The bodies of OpenLineage's two routes.

DONE = Response(status_code=200)
ALL_DONE = Response(status_code=204)


def read_one(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    event = decode_body(text)
    if isinstance(event, list):
        raise InputError(f"this route takes one event; send an array to {BATCH}")
    return [prepare(event, scrubber)], DONE


def read_batch(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    events = decode_body(text)
    if not isinstance(events, list):
        raise InputError(f"this route takes an array; send one event to {ONE_EVENT}")
    check_batch(len(events), LONGEST_BATCH, "events")
    entries, failed = [], []
    for index, event in enumerate(events):
        try:
            entries.append(prepare(event, scrubber))
        except InputError as error:
            failed.append({"index": index, "reason": str(error), "retriable": False})
    if not failed:
        return entries, ALL_DONE
    summary = {
        "received": len(events),
        "successful": len(entries),
        "failed": len(failed),
        "retriable": 0,
        "non_retriable": len(failed),
    }
    report = {"status": "partial_success", "summary": summary, "failed_events": failed}
    return entries, as_json(report)


# MERGED server.traces
# OTLP over HTTP, in protobuf or JSON.

PROTOBUF = "application/x-protobuf"


def read_traces(scrubber: Scrubber, spans: SpanReader, body: bytes, scope: Scope) -> Taken:
    is_protobuf = "json" not in Headers(scope=scope).get("content-type", "")
    readings = list(spans.read(_from_protobuf(body) if is_protobuf else decode_body(body)))
    entries = [prepare(r.event, scrubber) for r in readings if isinstance(r, SourceEvent)]
    answer = ExportTraceServiceResponse()
    if problems := [reading.problem for reading in readings if isinstance(reading, Rejected)]:
        first = f"{problems[0].where}: {problems[0].reason}"
        answer.partial_success.rejected_spans = len(problems)
        answer.partial_success.error_message = storable(redact_text(first))
    if is_protobuf:
        return entries, Response(answer.SerializeToString(), media_type=PROTOBUF)
    return entries, as_json(MessageToDict(answer))


def _from_protobuf(body: bytes) -> dict[str, Any]:
    """OTLP's JSON is protobuf's own, except that ids are in hexadecimal."""
    try:
        message = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise InputError("the body is not an OTLP trace request in protobuf") from None
    scopes = (scope for resource in message.resource_spans for scope in resource.scope_spans)
    check_batch(sum(len(scope.spans) for scope in scopes), MAX_SPANS, "spans")
    request = MessageToDict(message)
    for resource in request.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                span |= {key: b64decode(span.get(key, "")).hex() for key in ("traceId", "spanId")}
    return request
