"""Prometheus metrics: of this process's requests and queue, and of the store that all share."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from datetime import UTC, datetime
from functools import cache
from http import HTTPMethod
from time import monotonic, perf_counter

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from downriver.model.access import TokenScope
from downriver.model.errors import StoreError
from downriver.projection import attempts
from downriver.redaction import redact_text
from downriver.server.commit_queue import CommitQueue
from downriver.server.guard import CALLER, SPECIAL, scope_needed
from downriver.server.responses import REASON, as_json, failure
from downriver.server.routes import PREFIX
from downriver.store.progress import Backlog, Position, read_backlog, read_position
from downriver.store.store import Store

# MERGED server.metrics

BUCKETS = (0.005, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics(Collector):
    def __init__(self, store: Store, queue: CommitQueue) -> None:
        self._store = store
        self._queue = queue
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        requests = Histogram(
            "downriver_request_seconds",
            "How long requests took to answer.",
            ("method", "route", "status"),
            buckets=BUCKETS,
            registry=self._registry,
        )
        self.requests = cache(requests.labels)

    def route(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterator[Metric]:
        yield from _of_queue(self._queue)
        try:
            backlog = read_backlog(self._store)
        except StoreError:
            backlog = None
        yield _gauge("store_up", "Whether the store answered.", backlog is not None)
        if backlog:
            yield from _of_backlog(backlog)


def _of_queue(queue: CommitQueue) -> Iterator[Metric]:
    events = CounterMetricFamily("downriver_events", "Events committed.", labels=["outcome"])
    events.add_metric(["accepted"], queue.accepted)
    events.add_metric(["duplicate"], queue.duplicates)
    yield events
    yield _gauge("queue_requests", "Requests whose events are not committed yet.", queue.requests)
    yield _gauge("queue_bytes", "Bytes that those requests hold.", queue.bytes)


def _of_backlog(backlog: Backlog) -> Iterator[Metric]:
    yield _gauge(
        "projection_lag_events", "Events not in the graph yet.", backlog.unprojected_events
    )
    yield _gauge("projection_lag_jobs", "Jobs with runs not judged yet.", backlog.unjudged_jobs)
    yield _gauge("skipped_events", "Events that could not be projected.", backlog.skipped_events)
    yield _gauge(
        "relay_lag_events", "Events that a relay has yet to see.", backlog.unrelayed_events
    )
    depth = GaugeMetricFamily("downriver_outbox_messages", "Messages not sent.", labels=["status"])
    for status, count in backlog.messages.items():
        depth.add_metric([status.value], count)
    yield depth
    since = backlog.waiting_since
    waited = (datetime.now(UTC) - since).total_seconds() if since else 0
    yield _gauge("outbox_oldest_seconds", "How long the oldest message has waited.", waited)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"downriver_{name}", meaning, value)


# MERGED server.recording
# Counting every request, and logging those that were refused or changed something.

logger = logging.getLogger(__name__)

METHODS = frozenset(HTTPMethod)
LONGEST_TEXT = 500


class Recording:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = perf_counter(), 500

        def note_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            seconds = perf_counter() - began
            self._metrics.requests(*_labels(scope), status).observe(seconds)
            if status >= 400 or _changes_something(scope):
                _log(scope, status, seconds)


def _labels(scope: Scope) -> tuple[str, str]:
    """Only our own words, or a caller could make up series without end."""
    method, path = scope["method"], scope["path"]
    if (method, path) in SPECIAL:
        return method, path
    template = getattr(scope.get("route"), "path", "")
    if template and path.startswith(PREFIX):
        template = PREFIX + template.removeprefix(PREFIX)
    return method if method in METHODS else "other", template or "other"


def _changes_something(scope: Scope) -> bool:
    """Beside the log of events."""
    method = scope["method"]
    only_reads = method in ("GET", "HEAD")
    return not only_reads and scope_needed(method, scope["path"]) in (TokenScope.ADMIN, None)


def _log(scope: Scope, status: int, seconds: float) -> None:
    """Never the query, the headers or the body."""
    if logger.isEnabledFor(logging.INFO):
        caller, client, reason = scope.get(CALLER), scope.get("client"), scope.get(REASON)
        fields = {
            "method": scope["method"],
            "path": scope["path"][:LONGEST_TEXT],
            "status": status,
            "seconds": round(seconds, 4),
            "token": caller and caller.name,
            "client": client and client[0],
            "reason": reason and redact_text(reason)[:LONGEST_TEXT],
        }
        logger.info("request", extra={"fields": fields})


# MERGED server.health
# What an orchestrator asks: whether to send requests here, and whether to restart the process.

PATIENCE_SECONDS = 3


class Readiness:
    """A backlog that advances is no fault, and nor is a rebuild: intake goes on during both."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting_at: Position | None = None
        self._since = monotonic()

    async def route(self, request: Request) -> Response:
        # Anyone may ask, so where the store is and what it holds stay in the log.
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                # Not in the routes' pool of threads, which slow questions may have filled.
                position, why_stuck = await asyncio.to_thread(self._look)
        except (StoreError, TimeoutError) as error:
            request.scope[REASON] = str(error)
            return failure("the store does not answer", 503)
        if why_stuck:
            request.scope[REASON] = why_stuck
            return failure("the projection is stuck; `downriver status` says where", 503)
        if position.is_rebuilding:
            return as_json({"status": "rebuilding"})
        return as_json({"status": "incomplete" if position.has_skipped else "ok"})

    def _look(self) -> tuple[Position, str | None]:
        with self._store.reading() as connection:
            position = read_position(connection, self._store.label)
        if stuck := attempts.what_hangs(self._store):
            return position, stuck
        if not position.has_backlog or position != self._waiting_at:
            self._waiting_at, self._since = position, monotonic()
        elif monotonic() - self._since > attempts.STUCK_SECONDS:
            return position, f"the projection has not advanced for {attempts.STUCK_SECONDS} s"
        return position, None


async def alive(_: Request) -> Response:
    """A restart would not bring the store back, so this does not ask it."""
    return as_json({"status": "ok"})
