"""The commands that learn from changes: `rehearse`, `predictions` and `patterns`."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from downriver.cli import change_options as flag
from downriver.cli.options import AsJson, Namespace, Store
from downriver.model.errors import InputError

Project = Annotated[
    str,
    Argument(metavar="PROJECT", help="A compiled dbt project, its manifest, or a folder of SQL."),
]
Database = Annotated[
    str | None, Option(metavar="FILE", help="The DuckDB file that it reads. It is never changed.")
]


def rehearse(
    context: Context,
    project: Project = ".",
    database: Database = None,
    changes: Annotated[int, Option(metavar="N", help="How many changes to draw at random.")] = 200,
    seed: Annotated[int, Option(metavar="N", help="The same seed draws the same changes.")] = 0,
    drop: flag.Drop = None,
    rename: flag.Rename = None,
    retype: flag.Retype = None,
    nulls: flag.Nulls = None,
    rescale: flag.Rescale = None,
    duplicate_rows: flag.DuplicateRows = None,
    lose_rows: flag.LoseRows = None,
    logic: flag.Logic = None,
    sql: flag.NewSql = None,
    late: flag.Late = None,
    each: flag.Each = None,
    fail_on: flag.FailOn = None,
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Make changes to a copy of a DuckDB pipeline, and see what they do."""
    from tempfile import TemporaryDirectory

    from downriver.catalog.opening import open_catalog
    from downriver.cli.changes import changes_to_rehearse, given_flags, rehearsal_status
    from downriver.cli.terminal import print_json, progress_bar
    from downriver.cli.views.rehearsals import show_outcomes, show_summary

    given = given_flags(context.params)
    if len(given) > 1 or (fail_on and not given):
        raise InputError(
            "give one change, such as --drop TABLE.COLUMN; or several with --each FILE"
        )
    asked = changes_to_rehearse(*given[0], sql) if given else changes
    with (
        TemporaryDirectory() as folder,
        # A proposed change is not kept, so it should leave no store behind.
        open_catalog(f"{folder}/store.db" if given else store) as catalog,
        progress_bar() as progress,
    ):
        found = catalog.rehearse(
            project, asked, database=database, seed=seed, namespace=namespace, progress=progress
        )
    print_json(found) if as_json else show_outcomes(found) if given else show_summary(found)
    raise Exit(rehearsal_status(fail_on, found))


def predictions(store: Store = None, as_json: AsJson = False) -> None:
    """Compare past predictions with what then happened."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.predictions import show_predictions

    with existing_catalog(store) as catalog:
        found = catalog.predictions()
    print_json(found) if as_json else show_predictions(found)


def patterns(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many of each kind to list.")] = 10,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List what recurs: joint failures, paths, chains and weak spots."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.patterns import show_patterns

    with existing_catalog(store) as catalog:
        found = catalog.patterns(limit=limit)
    print_json(found) if as_json else show_patterns(found)
