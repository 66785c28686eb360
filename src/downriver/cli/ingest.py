"""The commands that fill, inspect, copy and empty the store."""

import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from threading import Event
from typing import Literal

from typer import Exit, confirm, prompt

from downriver.api.catalog import open_catalog
from downriver.cli.diagrams import print_as
from downriver.cli.options import (
    AsJson,
    DefaultDatabase,
    DefaultSchema,
    Dialect,
    Namespace,
    Store,
    Yes,
    argument,
    flag,
    option,
)
from downriver.cli.stores import copy_moved_store, existing_catalog, warn_of_unknown_plugins
from downriver.cli.terminal import (
    MAX_LISTED,
    heading,
    plain,
    print_json,
    progress_bar,
    section,
    show,
    table,
    the_rest,
    warn,
    warn_of,
)
from downriver.model.errors import InputError
from downriver.model.formatting import counted, when
from downriver.model.gaps import Gap
from downriver.model.reports import Copied, Forgotten, IngestReport, Problem, Status
from downriver.sources.files import open_file
from downriver.store.unredacted import REMEDY


def ingest(
    sources: list[str] = argument("SOURCE", "Files, folders, database or Marquez URLs, or -."),
    namespace: str | None = option("NAME", "The namespace of tables, for sources that do not say."),
    dialect: Dialect = None,
    default_database: DefaultDatabase = None,
    default_schema: DefaultSchema = None,
    follow: bool = flag("--follow", "Keep reading logs and databases until interrupted."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Read lineage from files and databases, recognising the format."""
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
    with existing_catalog(store, is_repair=True) as catalog:
        found = catalog.status()
    print_json(found) if as_json else show_status(found)
    warn_of_unknown_plugins()


def export(
    form: Literal["openlineage", "mermaid", "dot", "html"] = option(
        None,
        "In place of the events: the whole graph, or a report.",
        "--format",
        default="openlineage",
    ),
    numbered: bool = flag("--numbered", "Give each event with its number, for `forget --event`."),
    store: Store = None,
    as_json: bool = flag("--json", "The events are JSON with or without it."),
) -> None:
    """Print the log's events, each once, as OpenLineage JSON Lines."""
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
    with (
        existing_catalog(store, must_exist=True, is_repair=True) as catalog,
        progress_bar() as progress,
    ):
        catalog.rebuild(progress=progress)
        found = catalog.status()
    warn_of("Not projected", found.skipped_events)
    print_json(found) if as_json else show(f"Rebuilt from {counted(found.events, 'event')}.")


def forget(
    ingest: str | None = option(
        "SOURCE", "All that only this source brought: its number or path in `status`."
    ),
    event: int | None = option(
        "NUMBER", "One event: its number in `status` or `export --numbered`."
    ),
    job: str | None = option("NAME", "Every event of a job."),
    secret: str | None = option(
        "TEXT", "Text to replace wherever it stands; - reads it from stdin."
    ),
    values: bool = flag("--values", "The values that an earlier release stored in clear."),
    namespace: Namespace = None,
    dry_run: bool = flag("--dry-run", "Only count what would go."),
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove a wrong ingest, an event, a job, a leaked secret or old values, for good."""
    if secret == "-" and sys.stdin.isatty():
        secret = prompt("Secret", hide_input=True, err=True)
    elif secret == "-":
        secret = open_file(secret).read().strip()
    with existing_catalog(store, must_exist=True, is_repair=True) as catalog:
        remove = partial(
            catalog.forget,
            ingest=ingest,
            event=event,
            job=job,
            secret=secret,
            values=values,
            namespace=namespace,
        )
        if sys.stdin.isatty() and not (yes or dry_run):
            preview = describe_forgotten(remove(dry_run=True), done=False)
            confirm(f"{preview} This cannot be undone. Go on?", abort=True, err=True)
        forgotten = remove(dry_run=dry_run)
    print_json(forgotten) if as_json else show(describe_forgotten(forgotten, done=not dry_run))


def show_ingest(report: IngestReport) -> None:
    warn_of("Note", report.notices)
    warn_of("Rejected", report.rejected)
    parts = [f"Accepted {counted(report.accepted, 'event')}"]
    parts += [f"{report.duplicates:,} already known"] if report.duplicates else []
    parts += [f"{len(report.rejected):,} rejected"] if report.rejected else []
    show(f"{', '.join(parts)}.")


def show_status(status: Status) -> None:
    span = f", from {when(status.first_event)} to {when(status.last_event)}"
    unfinished = f" ({status.unfinished_runs:,} unfinished)" if status.unfinished_runs else ""
    rows = [
        ("Store", f"{status.store} (format {status.format})"),
        ("Events", f"{status.events:,}{span}" if status.events else "0"),
        ("Datasets", f"{status.datasets:,}"),
        ("Jobs", f"{status.jobs:,}"),
        ("Runs", f"{status.runs:,}{unfinished}"),
    ]
    rows += [("Not up to date", status.behind)] if status.behind else []
    show(table(["", ""], rows))
    sources = [(i.id, f"{i.events:,}", when(i.time), i.source) for i in status.ingests]
    section("Sources", ["#>", "events>", "last read", "source"], sources)
    _show_problems("Tokens", status.token_warnings)
    if status.unredacted_events:
        show(heading("Not redacted"), plain(REMEDY))
    _show_problems("Not resolved", status.unresolved)
    _show_problems("Logged, but not projected; `forget --event` removes one", status.skipped_events)
    _show_problems("Too many edges to list at once", status.wide_events)
    if groups := status.possible_duplicates:
        show(heading("These may be one dataset; the `namespaces` setting joins namespaces"))
        for group in groups[:MAX_LISTED]:
            show(plain(" = ".join(f"{name.name} ({name.namespace})" for name in group)))
        if len(groups) > MAX_LISTED:
            show(the_rest(groups))


def _show_problems(title: str, problems: Sequence[Problem | Gap]) -> None:
    section(title, ["", ""], [(p.where, p.reason) for p in problems[:MAX_LISTED]])
    if len(problems) > MAX_LISTED:
        show(the_rest(problems))


def describe_forgotten(forgotten: Forgotten, *, done: bool) -> str:
    remove, rewrite = ("Removed", "rewrote") if done else ("Would remove", "rewrite")
    parts = [
        f"{remove} {counted(forgotten.removed, 'event')} and {rewrite} {forgotten.rewritten:,}."
    ]
    if forgotten.kept:
        verb = "Kept" if done else "Would keep"
        parts.append(f"{verb} {counted(forgotten.kept, 'event')} that other sources brought too.")
    return " ".join([*parts, *forgotten.notes])


def copy(
    destination: str = argument(
        "DESTINATION", "A new file, or the postgresql:// URL of an empty database."
    ),
    move: bool = flag("--move", "Miss no write, keep the tokens working, and close the old store."),
    from_moved: bool = flag("--from-moved", "Copy a store that was moved away, as it was then."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Back the store up, restore it, or move it between SQLite and PostgreSQL."""
    with progress_bar() as progress:
        if from_moved and not move:
            copied = copy_moved_store(store, destination, progress)
        else:
            with existing_catalog(store, must_exist=True) as catalog:
                copied = catalog.copy(destination, move=move, progress=progress)
    print_json(copied) if as_json else show_copied(copied, is_moved=move)
    warn_of_copy(copied)


def prune(
    before: str | None = option("TIME", "By default, `retention_days` before now."),
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove old runs for good, keeping the graph, profiles and open incidents."""
    if before and sys.stdin.isatty() and not yes:
        confirm(f"Pruning up to {before} cannot be undone. Go on?", abort=True, err=True)
    with existing_catalog(store, must_exist=True) as catalog, progress_bar() as progress:
        pruned = catalog.prune(before, progress=progress)
    message = f"Pruned {counted(pruned.events, 'event')} from before {when(pruned.before)}."
    print_json(pruned) if as_json else show(message)


def show_copied(copied: Copied, *, is_moved: bool) -> None:
    what = f"{counted(copied.events, 'event')}, and all that is kept beside them"
    show(plain(f"{'Moved' if is_moved else 'Copied'} {what}, to {copied.store}."))
    if is_moved:
        show("The old store refuses all use. Point servers, jobs and settings at the new one.")
    else:
        show("Later writes are not copied. To move a store, use --move.")


def warn_of_copy(copied: Copied) -> None:
    missed = {"event": copied.missed_events, "recorded action": copied.missed_actions}
    for noun, number in missed.items():
        if number:
            warn(f"The copy lacks what came while it was made: {counted(number, noun)}.")
    if copied.suspended_tokens:
        warn(
            f"These tokens are suspended in the copy: {', '.join(copied.suspended_tokens)}. Before "
            "you serve it, `downriver tokens resume` those that have not been revoked since."
        )
