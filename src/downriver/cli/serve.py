"""The commands that run the server."""

import logging
import os
import shlex
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from socket import socket
from typing import Annotated

from typer import Option

from downriver.api.access import read_keys, token_warnings
from downriver.api.catalog import Catalog, open_catalog
from downriver.api.settings import load_settings, locate
from downriver.cli.incidents import show_incidents
from downriver.cli.options import AsJson, Store, flag
from downriver.cli.terminal import plain, print_json, progress_bar, show, warn
from downriver.model.errors import InputError
from downriver.model.formatting import counted
from downriver.server.guard import is_loopback
from downriver.server.serving import address_of, listen, log_as_json, serve
from downriver.store import store as stores

logger = logging.getLogger(__name__)

THINGS_TO_TRY = (
    "lineage risk_overview --upstream --depth 2",
    "profile simulate_scenarios",
    "lineage trading_review --columns --depth 0",
    "inferred flows treasury bank --columns",
    "inferred redundancy",
    "impact --drop staging.customers.credit_score",
    "forget --ingest demo",
)

Host = Annotated[
    str | None, Option(metavar="HOST", help="By default 127.0.0.1. Any but loopback needs tokens.")
]
Port = Annotated[
    int | None,
    Option(metavar="PORT", min=0, max=65_535, help="By default 7575; 0 takes any that is free."),
]


def run_server(host: Host = None, port: Port = None, store: Store = None) -> None:
    """Take events over HTTP, and serve the API and the page."""
    with open_listener(host, port, store) as listener:
        serve_on(listener, store)


def demo(
    no_serve: bool = flag("--no-serve", "Stop once the store is full."),
    host: Host = None,
    port: Port = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Run an example bank, faults and all, and serve the page."""
    from downriver.api.demo import run_demo

    with ExitStack() as stack:
        # Before the wait, so that a port in use is reported at once.
        listener = None if no_serve else stack.enter_context(open_listener(host, port, store))
        warn("Running four weeks of a small bank's nightly pipelines. This takes half a minute.")
        with open_catalog(store) as catalog:
            with progress_bar() as progress:
                report = run_demo(catalog, progress)
            print_json(report) if as_json else show_demo(catalog, store)
        if listener:
            serve_on(listener, store)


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
    host, port = listener.getsockname()[:2]
    # So that alerts link to where the server listens, whatever the other settings say.
    os.environ.update(DOWNRIVER_HOST=host, DOWNRIVER_PORT=str(port))
    settings = load_settings()
    address = address_of(listener)
    if settings.log_format == "json":
        log_as_json()

    def on_ready() -> None:
        keys = read_keys(store)
        if settings.log_format == "json":
            logger.info("listening", extra={"fields": {"address": address, "store": store.label}})
        else:
            sys.stdout.flush()
            key = " OPENLINEAGE_API_KEY=<a send token>" if keys.are_needed else ""
            warn(f"Downriver is at {address} (Ctrl+C stops it). The store is {store.label}.")
            warn(f"To send it OpenLineage events: export OPENLINEAGE_URL={address}{key}")
        for problem in token_warnings(keys.tokens.values()):
            logger.warning("%s %s", problem.where, problem.reason)

    with closing(stores.Store(locate(location, settings))) as store, suppress(KeyboardInterrupt):
        serve(store, settings, listener, on_ready)
    logger.info("stopped")


def _has_tokens(location: Path | str) -> bool:
    if isinstance(location, Path) and not location.exists():
        return False
    with closing(stores.Store(location)) as store:
        return bool(read_keys(store).tokens)


def show_demo(catalog: Catalog, store: str | None) -> None:
    status = catalog.status()
    held = (counted(status.datasets, "dataset"), counted(status.jobs, "job"))
    show(f"The store holds {', '.join(held)} and {counted(status.runs, 'run')}.", "")
    show_incidents(catalog.incidents())
    if unexplained := sum(flow.unexplained for flow in catalog.inferred().flows):
        flows = counted(unexplained, "flow")
        show(f"The data itself shows {flows} that no known job explains.", "")
    where = f" --store {shlex.quote(status.store)}" if store else ""
    show("Try:", *(plain(f"  downriver {command}{where}") for command in THINGS_TO_TRY), "")
