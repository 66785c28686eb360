"""The background work of a process that stays up: projecting, noticing absences, and alerting."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from threading import Event, Thread
from time import monotonic

from downriver.api.alerts import Alerting
from downriver.api.maintenance import Retaining
from downriver.incidents.missing_runs import record_missing_runs
from downriver.model.delivery import Delivery, DeliveryStatus
from downriver.model.errors import DownriverError
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.projection.projector import catch_up
from downriver.store.store import Store

logger = logging.getLogger(__name__)

# Events gather for this long before they are projected, since groups cost less. A read does not
# wait: it catches up by itself.
TURN_SECONDS = 0.5
PATIENCE_SECONDS = 5.0
ABSENCES_EVERY_SECONDS = 60


class Worker:
    def __init__(self, store: Store, settings: Settings, *, is_serving: bool = False) -> None:
        self._store = store
        self._settings = settings
        self._publishing = ExitStack()
        self._alerting = Alerting(store, settings) if settings.all_receivers() else None
        self._chores: dict[str, Callable[[], None]] = {"project the log": lambda: catch_up(store)}
        if is_serving:
            self._chores["look for missing runs"] = self._notice_absences
        if is_serving and settings.retention_days:
            self._chores["prune old events"] = Retaining(store, settings.retention_days).advance
        if self._alerting:
            self._chores["send alerts"] = self._alerting.advance
        self._absences_due = monotonic()
        self._stopping = Event()
        self._thread = Thread(target=self._work, daemon=True)

    def start(self) -> None:
        for name, reason in self._alerting.unusable.items() if self._alerting else ():
            logger.warning("alerts for the receiver %s will wait: %s", name, reason)
        if self._settings.catalogs:
            # It brings in the HTTP client, which most commands do without.
            from downriver.delivery.publishing import usable_catalogs

            for name, one in usable_catalogs(self._store, self._settings).items():
                self._chores[f"publish to {name}"] = one.advance
                self._publishing.callback(one.close)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._publishing.close()

    def send_the_rest(self) -> list[Problem]:
        """As the process ends, for a few seconds at most. Gives what could not be sent."""
        try:
            return _undelivered(self._alerting.finish(PATIENCE_SECONDS)) if self._alerting else []
        except DownriverError as error:
            return [Problem("alerts", str(error))]

    def _work(self) -> None:
        failures: dict[str, str] = {}
        while not self._stopping.wait(TURN_SECONDS):
            for name, chore in self._chores.items():
                try:
                    chore()
                    failures.pop(name, None)
                except Exception as error:
                    if failures.get(name) != str(error):
                        logger.warning("cannot %s, and will try again: %s", name, error)
                    failures[name] = str(error)

    def _notice_absences(self) -> None:
        if monotonic() >= self._absences_due:
            self._absences_due = monotonic() + ABSENCES_EVERY_SECONDS
            record_missing_runs(self._store, datetime.now(UTC))
            if self._alerting:
                self._alerting.look_soon()


def _undelivered(deliveries: Sequence[Delivery]) -> list[Problem]:
    """Each receiver's first, since it holds up the rest."""
    first = {d.receiver: d for d in reversed(deliveries) if d.status is not DeliveryStatus.SENT}
    return [
        Problem(f"receiver {name}", f"an alert is not sent: {delivery.error or 'no answer yet'}")
        for name, delivery in sorted(first.items())
    ]
