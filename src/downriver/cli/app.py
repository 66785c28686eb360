"""Lists the commands, and imports each one only when it is run."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from downriver.cli.options import Store, hand_down

# Each command's function or group of subcommands, within `downriver.cli`, and its summary.
COMMANDS = {
    "demo": ("serve:demo", "Run an example bank, and serve the page."),
    "ingest": ("ingest:ingest", "Read lineage from files and databases."),
    "watch": ("watch:watch", "Run a program unchanged, and record what it did."),
    "serve": ("serve:run_server", "Take events over HTTP, and serve the API and the page."),
    "status": ("ingest:status", "Show what is loaded, and what could not be read."),
    "search": ("lineage:search", "Find datasets, jobs and columns by name."),
    "list": ("lineage:list_", "List datasets or jobs."),
    "lineage": ("lineage:lineage", "Show where data comes from, and where it goes."),
    "show": ("lineage:show_asset", "Describe a dataset or a job."),
    "profile": ("profile:profile", "Show how a job behaves."),
    "backtest": ("profile:backtest", "Replay a metric's history through the detector."),
    "incidents": ("incidents:app", "List anomalies by root cause, and act on them."),
    "alerts": ("alerts:app", "List, send and test alerts."),
    "infer": ("infer:infer", "Find keys, lineage and redundancy from data alone."),
    "inferred": ("infer:app", "Review what `infer` found."),
    "impact": ("impact:impact", "Show what a change would break."),
    "rehearse": ("training:rehearse", "Try changes on a scratch copy of a pipeline."),
    "predictions": ("training:predictions", "Compare past predictions with what happened."),
    "patterns": ("training:patterns", "List what recurs in the graph and its history."),
    "train": ("training:train", "Fit and evaluate the impact models."),
    "sql": ("sql:sql", "Print the lineage of SQL text, and store nothing."),
    "export": ("ingest:export", "Print the events of the log, or a diagram."),
    "publish": ("alerts:publish", "Send lineage and findings to other catalogs."),
    "flush": ("watch:flush", "Deliver the watched runs that are waiting."),
    "rebuild": ("ingest:rebuild", "Make everything that is derived again from the log."),
    "forget": ("ingest:forget", "Remove an ingest, a job or a secret for good."),
    "copy": ("ingest:copy", "Back up or move the store."),
    "prune": ("ingest:prune", "Remove old runs."),
    "tokens": ("access:app", "Manage who may use the server."),
    "audit": ("access:audit", "Show who did what."),
}


class LazyCommands(Mapping[str, Any]):
    """Builds a command when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        target = resolve_name(f"downriver.cli.{COMMANDS[name][0]}")
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=name)
            return get_command(holder).commands[name]  # type: ignore[attr-defined]
        # All that follows a watched program's name is its own, even with no `--` before it.
        holder.command(name, context_settings={"allow_interspersed_args": name != "watch"})(target)
        return get_command(holder)

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class LazyGroup(TyperGroup):
    """Keeps `--help` quick: it prints the summaries without importing any command."""

    def __init__(self, **options: Any) -> None:
        options["commands"] = LazyCommands()
        super().__init__(**options)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


app = typer.Typer(
    cls=LazyGroup,
    help="Data lineage, job behaviour, incidents and change impact. Start with `downriver demo`.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's help pages and tracebacks double the time to start.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"downriver {version('downriver')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    store: Store = None,
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    hand_down(context, store=store)
