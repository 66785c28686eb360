"""The background work of a process that stays up: projecting, finding missing runs, alerting."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event, Thread
from time import monotonic

from downriver.api.alerts import Alerting
from downriver.api.maintenance import ScheduledPruning
from downriver.incidents.missing_runs import record_missing_runs
from downriver.incidents.reading import refresh_incidents
from downriver.model.delivery import Delivery, DeliveryStatus
from downriver.model.errors import DownriverError
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.projection.child_process import ChildError, ChildProcess
from downriver.projection.projector import Projector
from downriver.store.store import Store

logger = logging.getLogger(__name__)

# Events gather for this long before they are projected, since groups cost less, and for longer
# under load. A read does not wait: it catches up by itself.
ROUND_SECONDS = 0.5
BUSY_ROUND_SECONDS = 1.0
BUSY_AFTER_SECONDS = 0.15
SEND_WAIT_SECONDS = 5.0
MISSING_RUNS_EVERY_SECONDS = 60
RESTART_SECONDS = 1


class Worker:
    """A thread that does each background task in turn, round after round."""

    def __init__(self, store: Store, settings: Settings, *, is_serving: bool = False) -> None:
        self._store = store
        self._settings = settings
        self._publishing = ExitStack()
        self._alerting = Alerting(store, settings) if settings.all_receivers() else None
        self._tasks: dict[str, Callable[[], None]] = {"project the log": Projector(store).catch_up}
        if is_serving:
            self._tasks["group incidents"] = partial(refresh_incidents, store)
            self._tasks["look for missing runs"] = self._find_missing_runs
        if is_serving and settings.retention_days:
            self._tasks["prune old events"] = ScheduledPruning(
                store, settings.retention_days
            ).advance
        if self._alerting:
            self._tasks["send alerts"] = self._alerting.advance
        self._missing_runs_due = monotonic()
        self._stopping = Event()
        self._thread = Thread(target=self._work, daemon=True)

    def start(self) -> None:
        for name, reason in self._alerting.unusable.items() if self._alerting else ():
            logger.warning("alerts for the receiver %s will wait: %s", name, reason)
        if self._settings.catalogs:
            # It brings in the HTTP client, which most commands do without.
            from downriver.delivery.publishing import usable_catalogs

            for name, one in usable_catalogs(self._store, self._settings).items():
                self._tasks[f"publish to {name}"] = one.advance
                self._publishing.callback(one.close)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._publishing.close()

    def send_the_rest(self) -> list[Problem]:
        """Send waiting alerts for a few seconds, as the process ends. Return what is not sent."""
        try:
            return _undelivered(self._alerting.finish(SEND_WAIT_SECONDS)) if self._alerting else []
        except DownriverError as error:
            return [Problem("alerts", str(error))]

    def finish(self) -> None:
        self.stop()
        self.send_the_rest()

    def _work(self) -> None:
        failures: dict[str, str] = {}
        rest = ROUND_SECONDS
        while not self._stopping.wait(rest):
            began = monotonic()
            for name, task in self._tasks.items():
                try:
                    task()
                    failures.pop(name, None)
                except Exception as error:
                    if failures.get(name) != str(error):
                        logger.warning("cannot %s, and will try again: %s", name, error)
                    failures[name] = str(error)
            took = monotonic() - began
            rest = max(BUSY_ROUND_SECONDS - took, 0) if took > BUSY_AFTER_SECONDS else ROUND_SECONDS

    def _find_missing_runs(self) -> None:
        if monotonic() >= self._missing_runs_due:
            self._missing_runs_due = monotonic() + MISSING_RUNS_EVERY_SECONDS
            record_missing_runs(self._store, datetime.now(UTC))
            if self._alerting:
                self._alerting.look_soon()


class WorkerProcess:
    """A server's `Worker` in a child process, where it does not compete for the interpreter.

    The child is started again whenever it dies.
    """

    def __init__(self, store: Store, settings: Settings, set_up: Callable[[], None] | None) -> None:
        """`set_up` is called in the child first, and must be picklable."""
        self.restarts = 0
        self._make = partial(_start_worker, store.location, settings, set_up)
        self._stopping = Event()
        self._thread = Thread(target=self._supervise, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _supervise(self) -> None:
        failure = None
        while True:
            try:
                return self._run_child()
            except ChildError as error:
                if str(error) != failure:
                    logger.warning("the worker stopped, and will be started again: %s", error)
                failure = str(error)
            if self._stopping.wait(RESTART_SECONDS):
                return None
            self.restarts += 1

    def _run_child(self) -> None:
        with closing(ChildProcess(self._make)) as child:
            child.started.result()
            while not self._stopping.wait(ROUND_SECONDS) and child.exit_status is None:
                pass
            # If the child has died, this raises.
            child.submit(Worker.finish).result()


def _start_worker(
    location: Path | str, settings: Settings, set_up: Callable[[], None] | None
) -> Worker:
    if set_up:
        set_up()
    worker = Worker(Store(location, create=False), settings, is_serving=True)
    worker.start()
    return worker


def _undelivered(deliveries: Sequence[Delivery]) -> list[Problem]:
    """Describe each receiver's first unsent alert, since that holds up the rest."""
    first = {d.receiver: d for d in reversed(deliveries) if d.status is not DeliveryStatus.SENT}
    return [
        Problem(f"receiver {name}", f"an alert is not sent: {delivery.error or 'no answer yet'}")
        for name, delivery in sorted(first.items())
    ]
