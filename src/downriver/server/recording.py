"""Counting every request, and logging those that were refused or changed something."""

import logging
from collections.abc import Awaitable
from http import HTTPMethod
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from downriver.model.access import TokenScope
from downriver.redaction import redact_text
from downriver.server.guard import CALLER
from downriver.server.metrics import Metrics
from downriver.server.permissions import SPECIAL, scope_needed
from downriver.server.responses import REASON
from downriver.server.routes import PREFIX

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
