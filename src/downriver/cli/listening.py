"""Running the server until the user stops it."""

import logging
import sys
from contextlib import closing, suppress
from pathlib import Path
from socket import socket

from downriver.catalog.keys import read_keys, token_warnings
from downriver.catalog.settings import load_settings, locate
from downriver.cli.terminal import warn
from downriver.model.errors import InputError
from downriver.server.logs import log_as_json
from downriver.server.origins import is_loopback
from downriver.server.serving import address_of, listen, serve
from downriver.store.store import Store

logger = logging.getLogger(__name__)


def open_listener(host: str | None, port: int | None, location: str | None) -> socket:
    settings = load_settings()
    host = host or settings.host
    if not is_loopback(host) and not _has_tokens(locate(location, settings)):
        raise InputError(
            f"will not listen on {host}: with no token in force, the server stays on loopback. "
            "Make one with `downriver tokens create NAME --scope admin`"
        )
    return listen(host, settings.port if port is None else port)


def serve_on(listener: socket, location: str | None) -> None:
    settings = load_settings()
    address = address_of(listener)
    if settings.log_format == "json":
        log_as_json()

    def announce() -> None:
        say_where()
        for problem in token_warnings(read_keys(store).tokens.values()):
            logger.warning("%s %s", problem.where, problem.reason)

    def say_where() -> None:
        if settings.log_format == "json":
            logger.info("listening", extra={"fields": {"address": address, "store": store.label}})
            return
        sys.stdout.flush()
        key = " OPENLINEAGE_API_KEY=<a send token>" if read_keys(store).are_needed else ""
        warn(f"Downriver is at {address} (Ctrl+C stops it). The store is {store.label}.")
        warn(f"To send it OpenLineage events: export OPENLINEAGE_URL={address}{key}")

    with closing(Store(locate(location, settings))) as store, suppress(KeyboardInterrupt):
        serve(store, settings, listener, announce)
    logger.info("stopped")


def _has_tokens(location: Path | str) -> bool:
    if isinstance(location, Path) and not location.exists():
        return False
    with closing(Store(location)) as store:
        return bool(read_keys(store).tokens)
