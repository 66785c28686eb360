"""`watch`: run a command, and deliver what it did. It needs no working store to run the command."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from platformdirs import user_state_path

from downriver.catalog.settings import locate
from downriver.model.errors import DownriverError, InputError
from downriver.model.events import map_strings, storable
from downriver.model.names import Name, id_of
from downriver.model.settings import Settings
from downriver.outbound.courier import Courier
from downriver.outbound.destinations import Destination, ServerDestination, StoreDestination
from downriver.outbound.spool import Parcel, Spool
from downriver.redaction import Hasher
from downriver.sources.checking import checked
from downriver.sources.source import Bookmark, Found, Reading, ReadOptions, Rejected
from downriver.sources.watching.dbt import DbtObserver
from downriver.sources.watching.observer import Observer
from downriver.sources.watching.python import PythonObserver
from downriver.sources.watching.spark import SparkObserver
from downriver.sources.watching.watch import watch_command
from downriver.store.scrubbing import Scrubber


class WatchReport(NamedTuple):
    status: int
    """The command's exit status; or, negated, the signal that killed it."""
    refusal: str | None
    """Why the command could not be started."""
    is_delivered: bool
    problems: list[str]


class Route(NamedTuple):
    destination: Destination
    spool: Spool
    store: Path | str | None
    """None where the destination is a server."""


def route_to(url: str | None, store: str | None, settings: Settings) -> Route:
    """A store that is given beats a URL in the settings. Each destination has its own spool."""
    url = url or (None if store else settings.url)
    location = locate(store, settings)
    location = location.absolute() if isinstance(location, Path) else location
    spools = Path(settings.spool) if settings.spool else user_state_path("downriver") / "spool"
    spool = Spool(spools.absolute() / id_of(str(url or location).rstrip("/")))
    if url:
        return Route(ServerDestination(url, spool, settings.token), spool, None)
    return Route(StoreDestination(location), spool, location)


def observers() -> list[Observer]:
    return [PythonObserver(), SparkObserver(), DbtObserver()]


def watch(command: Sequence[str], job: Name, route: Route, options: ReadOptions) -> WatchReport:
    def bookmarks(prefix: str) -> dict[str, str]:
        with suppress(DownriverError):
            return route.destination.bookmarks(prefix)
        return {}

    courier = Courier(route.destination, route.spool)
    packer = _Packer(Scrubber(Hasher.for_setting(options.settings.literal_key)))
    outcome = watch_command(
        command,
        os.environ,
        job,
        observers(),
        replace(options, bookmarks=bookmarks),
        announce=lambda start: courier.begin(packer.pack([start])),
    )
    is_delivered = courier.finish(packer.pack(outcome.readings))
    problems = [*outcome.gaps, *packer.problems, *courier.problems]
    if is_delivered:
        problems += alert_from(route, options.settings)
    return WatchReport(outcome.status, outcome.refusal, is_delivered, problems)


def alert_from(route: Route, settings: Settings) -> list[str]:
    """Gives what went wrong. It never raises, and keeps the finished job waiting only so long."""
    problems: list[str] = []

    def alert(location: Path | str) -> None:
        from downriver.catalog.worker import Worker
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


class _Packer:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self.problems: list[str] = []

    def pack(self, readings: Iterable[Reading]) -> Parcel:
        parcel = Parcel()
        for reading in readings:
            match reading:
                case Found(where, event, subject):
                    try:
                        scrubbed, _ = checked(event, self._scrubber)
                        parcel.events.append((map_strings(scrubbed, storable), subject))
                    except InputError as error:
                        self.problems.append(f"{where}: {error}")
                case Bookmark(key, value):
                    parcel.bookmarks[key] = value
                case Rejected(problem):
                    self.problems.append(f"{problem.where}: {problem.reason}")
        return parcel
