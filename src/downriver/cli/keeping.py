"""The commands that look after the store."""

import sys
from typing import Annotated

from typer import Argument, Option, confirm

from downriver.cli.options import AsJson, Store, Yes


def copy(
    destination: Annotated[
        str,
        Argument(
            metavar="DESTINATION", help="A new file, or the postgresql:// URL of an empty database."
        ),
    ],
    move: Annotated[
        bool,
        Option("--move", help="Miss no write, keep the tokens working, and close the old store."),
    ] = False,
    from_moved: Annotated[
        bool, Option("--from-moved", help="Copy a store that was moved away, as it was then.")
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Back the store up, restore it, or move it between SQLite and PostgreSQL."""
    from downriver.cli.stores import copy_moved_store, existing_catalog
    from downriver.cli.terminal import print_json, progress_bar
    from downriver.cli.views.copies import show_copied, warn_of_copy

    with progress_bar() as progress:
        if from_moved and not move:
            copied = copy_moved_store(store, destination, progress)
        else:
            with existing_catalog(store, must_exist=True) as catalog:
                copied = catalog.copy(destination, move=move, progress=progress)
    print_json(copied) if as_json else show_copied(copied, is_moved=move)
    warn_of_copy(copied)


def prune(
    before: Annotated[
        str | None, Option(metavar="TIME", help="By default, `retention_days` before now.")
    ] = None,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Remove old runs for good, keeping the graph, profiles and open incidents."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import counted, print_json, progress_bar, show, when

    if before and sys.stdin.isatty() and not yes:
        confirm(f"Pruning up to {before} cannot be undone. Go on?", abort=True, err=True)
    with existing_catalog(store, must_exist=True) as catalog, progress_bar() as progress:
        pruned = catalog.prune(before, progress=progress)
    told = f"Pruned {counted(pruned.events, 'event')} from before {when(pruned.before)}."
    print_json(pruned) if as_json else show(told)
