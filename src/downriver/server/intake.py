"""The routes that take events, and the queue through which one writer commits them in groups.

They are answered ahead of FastAPI, to spare them its cost.
"""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from downriver.model.errors import DownriverError, InputError, StoreUnavailableError
from downriver.model.events import storable
from downriver.plugins.sources import Rejected, SourceEvent
from downriver.projection.child_process import ChildError, ChildProcess
from downriver.redaction import redact_text
from downriver.server.bodies import (
    MAX_BATCH,
    MAX_BODY,
    MAX_SPANS,
    check_batch,
    check_shape,
    decode_body,
    read_body,
    uncompressed,
)
from downriver.server.guard import BATCH, ONE_EVENT, TRACES
from downriver.server.responses import TooLargeError, answer_to, as_json
from downriver.sources.intake import Committed, Committer, prepare
from downriver.sources.json_values import decode_json
from downriver.sources.spans import SpanReader
from downriver.store.entries import Entry
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store

logger = logging.getLogger(__name__)

Sent = list[Entry] | bytes
Taken = tuple[Sent, Response]
"""What to commit, and what to answer once that is done."""
Reader = Callable[[bytes, Scope], Taken]

MAX_SMALL_BODY = 64 << 10
MAX_REQUESTS = 1_000
MAX_BYTES = 256 << 20
ENOUGH_FOR_A_GROUP = 256
# A group of this many requests is worth a commit of its own, and a process to make it.
BUSY_GROUP = 24
RESTART_SECONDS = 10
FULL = "too many events are waiting to be stored"
PROTOBUF = "application/x-protobuf"
RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
DONE = Response(status_code=200)
ALL_DONE = Response(status_code=204)


class CommitQueue:
    """Commits the events of waiting requests together. For use within one event loop.

    A thread does the work. Once the server is busy a child process takes over, and commits one
    group while this process answers and reads the next.
    """

    def __init__(self, store: Store, literal_key: str | None) -> None:
        self.requests = self.bytes = 0
        """What has been let in and is not yet answered."""
        self.accepted = self.duplicates = 0
        self._waiting: list[tuple[Sent, asyncio.Future[None]]] = []
        self._writing: asyncio.Task[None] | None = None
        self._committer = Committer(store, literal_key)
        self._thread = ThreadPoolExecutor(1, "commits")
        self._start_child = partial(
            ChildProcess, partial(Committer.open, store.location, literal_key)
        )
        self._child: ChildProcess[Committer] | None = None
        self._next_start = 0.0
        self._last_failure: str | None = None

    def commit(self, sent: Sent) -> asyncio.Future[None]:
        committed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((sent, committed))
        self._writing = self._writing or asyncio.create_task(self._write())
        return committed

    async def close(self) -> None:
        if self._writing:
            await self._writing
        self._thread.shutdown()
        if self._child:
            self._child.close()

    async def _write(self) -> None:
        while self._waiting:
            child = self._child if self._child and self._child.started.done() else None
            await self._gather(BUSY_GROUP if child else ENOUGH_FOR_A_GROUP)
            size = max(self.requests // 2, BUSY_GROUP) if child else len(self._waiting)
            group, self._waiting = self._waiting[:size], self._waiting[size:]
            done = await self._commit_group([sent for sent, _ in group], child)
            self.accepted += done.accepted
            self.duplicates += done.duplicates
            for (_, committed), error in zip(group, done.errors, strict=True):
                if not committed.cancelled():
                    committed.set_exception(error) if error else committed.set_result(None)
            failure = next(
                (str(e) for e in done.errors if e and not isinstance(e, InputError)), None
            )
            if failure and failure != self._last_failure:
                logger.warning("cannot store events: %s", failure)
            self._last_failure = failure
        self._writing = None

    async def _gather(self, enough: int) -> None:
        """Let the requests that have arrived join, since a commit costs as much as many events."""
        gathered = 0
        while gathered < len(self._waiting) < enough:
            gathered = len(self._waiting)
            # One turn of the loop reads the sockets, and the next runs their requests.
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def _commit_group(
        self, group: list[Sent], child: ChildProcess[Committer] | None
    ) -> Committed:
        try:
            if child:
                return await asyncio.wrap_future(child.submit(Committer.commit, group))
            if not self._child and len(group) >= BUSY_GROUP and monotonic() > self._next_start:
                self._next_start = monotonic() + RESTART_SECONDS
                self._child = self._start_child()
        except ChildError as error:
            # If the child did commit the group, its events now count as duplicates.
            logger.warning("committing without a child process for now: %s", error)
            if child:
                child.close()
            self._child = None
        return await asyncio.wrap_future(self._thread.submit(self._committer.commit, group))


class Reservation:
    """One request's share of the queue, from its first byte until it is answered."""

    def __init__(self, queue: CommitQueue) -> None:
        self._queue = queue
        self._bytes = 0
        self._is_counted = False

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.bytes -= self._bytes
        self._queue.requests -= self._is_counted

    def grow(self, size: int) -> None:
        if self._queue.bytes + size > MAX_BYTES:
            raise StoreUnavailableError(FULL)
        self._queue.bytes += size
        self._bytes += size

    def join(self) -> None:
        """Count the request, once its body is whole, so that idle ones cannot fill the queue."""
        if self._queue.requests >= MAX_REQUESTS:
            raise StoreUnavailableError(FULL)
        self._queue.requests += 1
        self._is_counted = True


class IntakeRoutes:
    """Middleware that answers the routes of `readers` itself."""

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
        with Reservation(self._queue) as reservation:
            body = await read_body(scope, receive, MAX_BODY, reservation.grow)
            reservation.join()
            # Spans' SQL is parsed, which is slow, by a reader that two threads cannot share.
            if scope["path"] != TRACES and (text := _if_small(body)) is not None:
                sent, answer = reader(text, scope)
            else:
                sent, answer = await asyncio.get_running_loop().run_in_executor(
                    self._large_ones, lambda: reader(uncompressed(body, MAX_BODY), scope)
                )
                reservation.grow(
                    len(sent) if isinstance(sent, bytes) else sum(len(e.body) for e in sent)
                )
            if sent:
                await self._queue.commit(sent)
            return answer


def _if_small(body: bytes) -> bytes | None:
    with suppress(TooLargeError):
        return uncompressed(body, MAX_SMALL_BODY)
    return None


def read_one(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    check_shape(text)
    if text.startswith(b"{") and len(text) <= MAX_SMALL_BODY:
        return text, DONE
    event = decode_json(text)
    if isinstance(event, list):
        raise InputError(f"this route takes one event; send an array to {BATCH}")
    return [prepare(event, scrubber)], DONE


def read_batch(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    check_shape(text)
    try:
        events = RAW_ITEMS.decode(text)
    except (ValueError, RecursionError):
        events = decode_json(text)
    if not isinstance(events, list):
        raise InputError(f"this route takes an array; send one event to {ONE_EVENT}")
    check_batch(len(events), MAX_BATCH, "events")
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


def read_traces(scrubber: Scrubber, spans: SpanReader, body: bytes, scope: Scope) -> Taken:
    is_protobuf = "json" not in Headers(scope=scope).get("content-type", "")
    items = list(spans.read(_from_protobuf(body) if is_protobuf else decode_body(body)))
    entries = [prepare(r.event, scrubber) for r in items if isinstance(r, SourceEvent)]
    answer = ExportTraceServiceResponse()
    if problems := [item.problem for item in items if isinstance(item, Rejected)]:
        first = f"{problems[0].where}: {problems[0].reason}"
        answer.partial_success.rejected_spans = len(problems)
        answer.partial_success.error_message = storable(redact_text(first))
    if is_protobuf:
        return entries, Response(answer.SerializeToString(), media_type=PROTOBUF)
    return entries, as_json(MessageToDict(answer))


def _from_protobuf(body: bytes) -> dict[str, Any]:
    """Convert a request to OTLP's JSON, which is protobuf's own but for ids in hexadecimal."""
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
