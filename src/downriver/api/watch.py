"""Runs a command under `watch`, and delivers what it did. The command runs even with no store."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from platformdirs import user_state_path

from downriver.api.settings import locate
from downriver.delivery.spool import REFUSED, WAITING, Cause, Spool, SpooledRun
from downriver.delivery.watched_runs import (
    Destination,
    RunSender,
    ServerDestination,
    StoreDestination,
)
from downriver.model.errors import DownriverError, InputError
from downriver.model.events import map_strings, storable
from downriver.model.names import Name, id_of
from downriver.model.settings import Settings
from downriver.plugins.sources import Bookmark, ReadOptions, Rejected, SourceEvent, SourceItem
from downriver.redaction import Hasher
from downriver.sources.intake import checked
from downriver.sources.spark.watch import SparkObserver
from downriver.sources.watch.dbt import DbtObserver
from downriver.sources.watch.observer import Observer
from downriver.sources.watch.python import PythonObserver
from downriver.sources.watch.run import watch_command
from downriver.store.scrubbing import Scrubber

PASSWORD = re.compile(r"(?<=://)([^:/@]*):[^/]*(?=@)|(?<=[?&])password=[^&]*")


class WatchReport(NamedTuple):
    status: int
    """The command's exit status; or, negated, the signal that killed it."""
    refusal: str | None
    """Why the command could not be started."""
    is_delivered: bool
    problems: list[str]
    alarms: list[str]
    """What was lost, or waits for a person."""


class Route(NamedTuple):
    destination: Destination
    spool: Spool
    store: Path | str | None
    """None where the destination is a server."""


def route_to(url: str | None, store: str | None, settings: Settings) -> Route:
    """Choose the destination and its spool. A store that is given beats a URL in the settings."""
    url = url or (None if store else settings.url)
    location = locate(store, settings)
    location = location.absolute() if isinstance(location, Path) else location
    spools = Path(settings.spool) if settings.spool else user_state_path("downriver") / "spool"
    spool = _spool_for(str(url or location).rstrip("/"), spools.absolute())
    if url:
        return Route(ServerDestination(url, spool, settings.token), spool, None)
    return Route(StoreDestination(location), spool, location)


def _spool_for(destination: str, spools: Path) -> Spool:
    """Find a destination's spool, whatever its password.

    Release 0.1.0 named the folder by the whole URL.
    """
    folder = spools / id_of(PASSWORD.sub(r"\1", destination))
    with suppress(OSError):
        (spools / id_of(destination)).rename(folder)
    return Spool(folder)


def other_spools(route: Route) -> dict[Path, int]:
    """Count the runs that wait for other destinations, which nobody may name again."""
    own = route.spool.folder
    counts = {folder: len(Spool(folder).files(WAITING, REFUSED)) for folder in own.parent.glob("*")}
    return {folder: runs for folder, runs in sorted(counts.items()) if runs and folder != own}


def observers() -> list[Observer]:
    return [PythonObserver(), SparkObserver(), DbtObserver()]


def record_command(
    command: Sequence[str], job: Name, route: Route, options: ReadOptions
) -> WatchReport:
    def bookmarks(prefix: str) -> dict[str, str]:
        with suppress(DownriverError):
            return route.destination.bookmarks(prefix)
        return {}

    sender = RunSender(route.destination, route.spool)
    builder = _RunBuilder(job.name, Scrubber(Hasher.for_setting(options.settings.literal_key)))
    outcome = watch_command(
        command,
        os.environ,
        job,
        observers(),
        replace(options, bookmarks=bookmarks),
        on_start=lambda start: sender.begin(builder.build([start])),
    )
    run = builder.build(outcome.readings)
    if builder.unusable:
        sender.lose(Cause.UNUSABLE, job.name, f"part of the run is lost: {builder.unusable[0]}")
    is_delivered = sender.finish(run)
    problems = [*outcome.gaps, *sender.problems]
    if is_delivered:
        problems += send_alerts(route, options.settings)
    return WatchReport(outcome.status, outcome.refusal, is_delivered, problems, [*sender.alarms])


def send_alerts(route: Route, settings: Settings) -> list[str]:
    """Send the store's alerts within a time limit, and return what went wrong. It never raises."""
    problems: list[str] = []

    def alert(location: Path | str) -> None:
        from downriver.api.worker import Worker
        from downriver.store.store import Store

        try:
            with closing(Store(location)) as store:
                unsent = Worker(store, settings).send_the_rest()
            problems.extend(f"{problem.where}: {problem.reason}" for problem in unsent)
        except Exception as error:
            problems.append(f"cannot send alerts: {error}")

    if route.store and settings.all_receivers():
        thread = Thread(target=alert, args=(route.store,), daemon=True)
        thread.start()
        thread.join(route.destination.patience_seconds)
    return problems


class _RunBuilder:
    def __init__(self, job: str, scrubber: Scrubber) -> None:
        self._job = storable(job)
        self._scrubber = scrubber
        self.unusable: list[str] = []

    def build(self, items: Iterable[SourceItem]) -> SpooledRun:
        run = SpooledRun(job=self._job)
        for item in items:
            match item:
                case SourceEvent(where, event, subject):
                    try:
                        scrubbed, _ = checked(event, self._scrubber)
                        run.events.append((map_strings(scrubbed, storable), subject))
                    except InputError as error:
                        self.unusable.append(f"{where}: {error}")
                case Bookmark(key, value):
                    run.bookmarks[key] = value
                case Rejected(problem):
                    self.unusable.append(f"{problem.where}: {problem.reason}")
        return run
