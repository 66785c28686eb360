"""How a server is watched: Prometheus metrics, the log of requests, and health checks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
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
from downriver.projection import crash_recovery
from downriver.redaction import redact_text
from downriver.server.guard import CALLER, SPECIAL, STORE_WAIT_SECONDS, scope_needed
from downriver.server.intake import CommitQueue
from downriver.server.responses import REASON, as_json, failure
from downriver.server.routes import PREFIX
from downriver.store import formats, progress
from downriver.store.store import Store

logger = logging.getLogger(__name__)

BUCKETS = (0.005, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
METHODS = frozenset(HTTPMethod)
MAX_LOGGED_LENGTH = 500


class Metrics(Collector):
    """The metrics of this process's requests and queue, and of the store that all share."""

    def __init__(self, store: Store, queue: CommitQueue, restarts: Callable[[], int]) -> None:
        self._restarts = restarts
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
        events = CounterMetricFamily("downriver_events", "Events committed.", labels=["outcome"])
        events.add_metric(["accepted"], self._queue.accepted)
        events.add_metric(["duplicate"], self._queue.duplicates)
        yield events
        waiting = self._queue.requests
        yield _gauge("queue_requests", "Requests whose events are not committed yet.", waiting)
        yield _gauge("queue_bytes", "Bytes that those requests hold.", self._queue.bytes)
        meaning = "Times that the background process was started again."
        yield CounterMetricFamily("downriver_worker_restarts", meaning, self._restarts())
        queues = None
        with suppress(StoreError), self._store.reading() as connection:
            queues = progress.read_queues(connection)
        yield _gauge("store_up", "Whether the store answered.", queues is not None)
        if queues:
            yield from _of_store(queues)


def _of_store(queues: progress.Queues) -> Iterator[Metric]:
    yield _gauge("projection_lag_events", "Events not in the graph yet.", queues.unprojected_events)
    yield _gauge(
        "projection_lag_jobs", "Jobs and datasets not examined yet.", queues.stale_subjects
    )
    yield _gauge("skipped_events", "Events that could not be projected.", queues.skipped)
    yield _gauge("relay_lag_events", "Events that a relay has yet to see.", queues.unrelayed_events)
    depth = GaugeMetricFamily("downriver_outbox_messages", "Messages not sent.", labels=["status"])
    for status, count in queues.unsent_messages.items():
        depth.add_metric([status.value], count)
    yield depth
    since = queues.waiting_since
    waited = (datetime.now(UTC) - since).total_seconds() if since else 0
    yield _gauge("outbox_oldest_seconds", "How long the oldest message has waited.", waited)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"downriver_{name}", meaning, value)


class Recording:
    """Middleware that counts requests, and logs those that were refused or changed something."""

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
    """Label a request with our own words only, or a caller could make up series without end."""
    method, path = scope["method"], scope["path"]
    if (method, path) in SPECIAL:
        return method, path
    template = getattr(scope.get("route"), "path", "")
    if template and path.startswith(PREFIX):
        template = PREFIX + template.removeprefix(PREFIX)
    return method if method in METHODS else "other", template or "other"


def _changes_something(scope: Scope) -> bool:
    """Say whether a request may change something other than the log of events."""
    method = scope["method"]
    only_reads = method in ("GET", "HEAD")
    return not only_reads and scope_needed(method, scope["path"]) in (TokenScope.ADMIN, None)


def _log(scope: Scope, status: int, seconds: float) -> None:
    """Log a request, but never its query, headers or body."""
    if logger.isEnabledFor(logging.INFO):
        caller, client, reason = scope.get(CALLER), scope.get("client"), scope.get(REASON)
        fields = {
            "method": scope["method"],
            "path": scope["path"][:MAX_LOGGED_LENGTH],
            "status": status,
            "seconds": round(seconds, 4),
            "token": caller and caller.name,
            "client": client and client[0],
            "reason": reason and redact_text(reason)[:MAX_LOGGED_LENGTH],
        }
        logger.info("request", extra={"fields": fields})


class Readiness:
    """Says whether to send requests here. Intake goes on during a rebuild or a moving backlog."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting_at: object = None
        self._since = monotonic()

    async def route(self, request: Request) -> Response:
        # Anyone may ask, so where the store is and what it holds stay in the log.
        try:
            async with asyncio.timeout(STORE_WAIT_SECONDS):
                # Not in the routes' pool of threads, which slow questions may have filled.
                status, why_stuck = await asyncio.to_thread(self._check)
        except (StoreError, TimeoutError) as error:
            request.scope[REASON] = str(error)
            return failure("the store does not answer", 503)
        if why_stuck:
            request.scope[REASON] = why_stuck
            return failure("the projection is stuck; `downriver status` says where", 503)
        return as_json({"status": status})

    def _check(self) -> tuple[str, str | None]:
        """Give the status, and why the projection is stuck if it is."""
        with self._store.reading() as connection:
            formats.check_writable(connection, self._store.label)
            backlog, stale = progress.read_backlog(connection), progress.count_stale(connection)
            status = "incomplete" if progress.count_skipped(connection) else "ok"
        stuck, position = crash_recovery.what_hangs(self._store), (backlog.position, stale)
        is_waiting = bool(backlog.lag or any(stale))
        if not is_waiting or position != self._waiting_at:
            self._waiting_at, self._since = position if is_waiting else None, monotonic()
        elif not stuck and monotonic() - self._since > crash_recovery.STUCK_SECONDS:
            stuck = f"the projection has not advanced for {crash_recovery.STUCK_SECONDS} s"
        return "rebuilding" if backlog.rebuild else status, stuck


async def alive(_: Request) -> Response:
    """Say that the process is alive. The store is not asked: a restart would not mend it."""
    return as_json({"status": "ok"})
