"""The commands that fill, inspect and empty the log."""

import signal
import sys
from contextlib import closing
from threading import Event
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, confirm, prompt

from downriver.cli.options import (
    AsJson,
    DefaultDatabase,
    DefaultSchema,
    Dialect,
    Namespace,
    Store,
    Yes,
)
from downriver.model.errors import InputError


def ingest(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Files, folders, database or Marquez URLs, or -."),
    ],
    namespace: Annotated[
        str | None,
        Option(metavar="NAME", help="The namespace of tables, for sources that do not say."),
    ] = None,
    dialect: Dialect = None,
    default_database: DefaultDatabase = None,
    default_schema: DefaultSchema = None,
    follow: Annotated[
        bool, Option("--follow", help="Keep reading logs and databases until interrupted.")
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Read lineage from files and databases, recognising the format."""
    from downriver.catalog.opening import open_catalog
    from downriver.cli.terminal import print_json, progress_bar
    from downriver.cli.views.log import show_ingest

    with open_catalog(store) as catalog, progress_bar() as progress:
        report = catalog.ingest(
            *sources,
            namespace=namespace,
            dialect=dialect,
            default_database=default_database,
            default_schema=default_schema,
            follow=_until_interrupted() if follow else None,
            progress=progress,
        )
    print_json(report) if as_json else show_ingest(report)
    if report.rejected:
        raise Exit(1 if report.accepted or report.duplicates else 2)


def _until_interrupted() -> Event:
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def status(store: Store = None, as_json: AsJson = False) -> None:
    """Show what is loaded, and what was not resolved."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.log import show_status

    with existing_catalog(store, is_repair=True) as catalog:
        found = catalog.status()
    print_json(found) if as_json else show_status(found)


def export(
    form: Annotated[
        Literal["openlineage", "mermaid", "dot", "html"],
        Option("--format", help="In place of the events: the whole graph, or a report."),
    ] = "openlineage",
    numbered: Annotated[
        bool, Option("--numbered", help="Give each event with its number, for `forget --event`.")
    ] = False,
    store: Store = None,
    as_json: Annotated[
        bool, Option("--json", help="The events are JSON with or without it.")
    ] = False,
) -> None:
    """Print the log's events, each once, as OpenLineage JSON Lines."""
    from downriver.cli.formats import print_as
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json

    if as_json and form != "openlineage":
        raise InputError("give --format or --json, not both")
    with existing_catalog(store, must_exist=True) as catalog:
        if form != "openlineage":
            print_as(form, catalog.lineage(columns=form == "html"), catalog)
            return
        with closing(catalog.export(numbered=numbered)) as events:
            for event in events:
                print_json(event)


def rebuild(store: Store = None, as_json: AsJson = False) -> None:
    """Make the graph, profiles and anomalies again from the log."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import counted, print_json, progress_bar, show, warn_of

    with (
        existing_catalog(store, must_exist=True, is_repair=True) as catalog,
        progress_bar() as progress,
    ):
        catalog.rebuild(progress=progress)
        found = catalog.status()
    warn_of("Not projected", found.skipped_events)
    print_json(found) if as_json else show(f"Rebuilt from {counted(found.events, 'event')}.")


def forget(
    ingest: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="All that only this source brought: its number or path in `status`.",
        ),
    ] = None,
    event: Annotated[
        int | None,
        Option(metavar="NUMBER", help="One event: its number in `status` or `export --numbered`."),
    ] = None,
    job: Annotated[str | None, Option(metavar="NAME", help="Every event of a job.")] = None,
    secret: Annotated[
        str | None,
        Option(metavar="TEXT", help="Text to replace wherever it stands; - reads it from stdin."),
    ] = None,
    values: Annotated[
        bool, Option("--values", help="The values that an earlier release stored in clear.")
    ] = False,
    namespace: Namespace = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would go.")] = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove a wrong ingest, an event, a job, a leaked secret or old values, for good."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json, show
    from downriver.cli.views.log import describe_forgotten
    from downriver.sources.files import open_file

    if secret == "-":
        is_typed = sys.stdin.isatty()
        secret = (
            prompt("Secret", hide_input=True, err=True)
            if is_typed
            else open_file(secret).read().strip()
        )
    what: dict[str, Any] = {
        "ingest": ingest,
        "event": event,
        "job": job,
        "secret": secret,
        "values": values,
        "namespace": namespace,
    }
    with existing_catalog(store, must_exist=True, is_repair=True) as catalog:
        if sys.stdin.isatty() and not (yes or dry_run):
            foreseen = describe_forgotten(catalog.forget(**what, dry_run=True), done=False)
            confirm(f"{foreseen} This cannot be undone. Go on?", abort=True, err=True)
        forgotten = catalog.forget(**what, dry_run=dry_run)
    print_json(forgotten) if as_json else show(describe_forgotten(forgotten, done=not dry_run))
