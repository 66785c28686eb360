"""The catalog's methods for alerts."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec

from downriver.catalog.alerting import Alerting, senders_for
from downriver.catalog.gates import require_judged_runs
from downriver.catalog.methods.arguments import bounded
from downriver.catalog.methods.base import OpenStore
from downriver.incidents.absences import notice_absences
from downriver.model.alerts import Alert, AlertType, Delivery, DeliveryStatus
from downriver.model.errors import InputError, UnknownNameError, one_of
from downriver.model.settings import Receiver, Settings
from downriver.outbound.dispatcher import attempt
from downriver.outbound.notifiers.wording import title
from downriver.projection.projector import catch_up
from downriver.store import outbox

PATIENCE_SECONDS = 45.0


class AlertMethods(OpenStore):
    def alerts(self, *, status: str | None = None, limit: int = 100) -> list[Delivery]:
        """The outbox, latest first. `status` keeps only the `waiting`, `sent` or `failed`."""
        wanted = one_of(DeliveryStatus, status, "a status") if status else None
        with self._store.reading() as connection:
            return outbox.latest(connection, wanted, bounded(limit))

    def send_alerts(self, *, failed: bool = False) -> list[Delivery]:
        """Look for missing runs, announce what is new, and send what waits; `failed` ones too.

        Gives how each alert stands. A store with no run to judge is an error.
        """
        _configured(self._settings)
        catch_up(self._store)
        notice_absences(self._store, datetime.now(UTC))
        if failed:
            with self._store.writing() as connection:
                outbox.revive_failed(connection)
        handled = Alerting(self._store, self._settings).finish(PATIENCE_SECONDS, eager=True)
        if not handled:
            require_judged_runs(self._store)
        return handled


def send_test(settings: Settings, names: list[str]) -> list[Delivery]:
    """To the named receivers or to all, at once and past the outbox, so it needs no store."""
    receivers = _configured(settings)
    if unknown := [name for name in names if name not in receivers]:
        known = ", ".join(receivers)
        raise UnknownNameError(f"no receiver is named {unknown[0]!r}; there are {known}")
    names = list(dict.fromkeys(names or receivers))
    senders, unusable = senders_for({name: receivers[name] for name in names})
    now = datetime.now(UTC)
    alert = Alert(AlertType.TEST, now, settings.page_address(), None)

    def send(name: str) -> Delivery:
        message = outbox.Message(outbox.new_id(), msgspec.json.encode(alert).decode())
        failure = unusable.get(name) or attempt(senders[name], message)
        status = DeliveryStatus.FAILED if failure else DeliveryStatus.SENT
        error = str(failure) if failure else None
        return Delivery(message.id, name, title(alert), status, now, 1, None, error)

    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(send, names))


def _configured(settings: Settings) -> dict[str, Receiver]:
    if receivers := settings.all_receivers():
        return receivers
    raise InputError(
        "no receiver is configured: set DOWNRIVER_SLACK_URL, "
        "or add a [receivers.NAME] table to downriver.toml"
    )
