"""Listens for requests, until a signal stops it."""

import gc
import json
import logging
import signal
import socket
import sys
from collections.abc import Callable
from datetime import UTC, datetime

import uvicorn

from downriver.api.worker import WorkerProcess
from downriver.model.errors import InputError
from downriver.model.settings import Settings
from downriver.redaction import redact_text
from downriver.server.app import create_app
from downriver.server.guard import is_loopback
from downriver.store.store import Store

# With the last commit and the last alerts, within the 30 s that Kubernetes allows.
DRAINING_SECONDS = 15


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Port 0 takes any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Try another --port or --host"
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    store: Store, settings: Settings, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    """Serve until SIGTERM or SIGINT, and then answer the requests that had begun."""
    worker = WorkerProcess(store, settings, log_as_json if settings.log_format == "json" else None)
    is_exposed = not is_loopback(listener.getsockname()[0])
    config = uvicorn.Config(
        create_app(store, settings, is_exposed=is_exposed, process=worker),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=DRAINING_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has finished, which would kill the process.
    signal.signal(signal.SIGTERM, server.handle_exit)
    # Or a full collection would stall a request while it visits every imported module.
    gc.freeze()
    # The threads that talk to child processes need the interpreter briefly, but at once.
    sys.setswitchinterval(0.0005)
    on_ready()
    server.run([listener])


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact_text(record.getMessage().strip()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = redact_text(self.formatException(record.exc_info))
        return json.dumps(line)


def log_as_json() -> None:
    """Log to stderr as one JSON object a line, libraries' warnings included."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("downriver").setLevel(logging.INFO)
