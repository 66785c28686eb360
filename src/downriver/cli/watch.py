"""The `watch` command, and `flush` for what it could not deliver."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Exit, Option

from downriver.api.settings import load_settings
from downriver.api.watch import other_spools, record_command, route_to, send_alerts
from downriver.cli.options import AsJson, Store, argument, flag, option
from downriver.delivery.spool import Spool
from downriver.delivery.watched_runs import RunSender
from downriver.model.errors import DownriverError, InputError
from downriver.model.names import Name
from downriver.plugins.sources import ReadOptions
from downriver.sources.watch.run import default_job_name, end_as

Url = Annotated[
    str | None,
    Option("--url", metavar="URL", help="A Downriver server to send to, in place of the store."),
]


def watch(
    command: list[str] = argument("COMMAND", "The program to run, after --."),
    job: str | None = option("NAME", "The job's name. By default, that of the script or program."),
    job_namespace: str = option("NAME", "The job's namespace.", default="watch"),
    namespace: str | None = option(
        "NAME", "The namespace of tables, where the job does not show it."
    ),
    url: Url = None,
    verbose: bool = flag("--verbose", "Report on stderr even when it is not a terminal."),
    store: Store = None,
) -> None:
    """Run an unchanged program, and record what it did."""
    try:
        settings = load_settings()
        route = route_to(url, store, settings)
    except DownriverError as error:
        _warn([str(error), "running the command without recording it"])
        _exec(command)
    name = Name(job_namespace, job or default_job_name(command))
    report = record_command(command, name, route, ReadOptions(namespace, settings=settings))
    _warn(([report.refusal] if report.refusal else []) + report.alarms)
    # In a pipe or a scheduler's log, only a loss may be added to the job's own output.
    if verbose or os.isatty(2):
        _warn(report.problems + ([f"recorded a run of {name.name}"] if report.is_delivered else []))
    end_as(report.status)


def _warn(messages: list[str]) -> None:
    if messages:
        from downriver.cli.terminal import warn

        with suppress(OSError):
            warn("\n".join(f"downriver: {message}" for message in messages))


def _exec(command: list[str]) -> NoReturn:
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def flush(
    url: Url = None,
    other: Path | None = option(
        "FOLDER",
        "The spool of another destination, such as a store that was moved.",
        "--from",
        exists=True,
        file_okay=False,
    ),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Deliver the runs that `watch` could not."""
    from downriver.cli.terminal import print_json, show, warn
    from downriver.model.formatting import counted

    settings = load_settings()
    route = route_to(url, store, settings)
    sender = RunSender(route.destination, Spool(other.absolute()) if other else route.spool)
    try:
        sender.send_waiting(refused_too=True)
    finally:
        _warn(sender.alarms)
    for problem in send_alerts(route, settings) if sender.sent else []:
        warn(f"Note: {problem}")
    for folder, runs in other_spools(route).items():
        warn(f"Note: {folder} holds {counted(runs, 'run')} for another destination; see --from.")
    sent = sender.sent
    print_json({"sent": sent}) if as_json else show(f"Delivered {counted(sent, 'run')}.")
    raise Exit(1 if sender.alarms else 0)
