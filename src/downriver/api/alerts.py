"""The catalog's methods for sending alerts, and for publishing to other catalogs."""

from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from time import monotonic

import msgspec
from msgspec.structs import replace

from downriver.api.base import OpenStore, bounded, require_monitored_runs
from downriver.delivery import plugin_tables
from downriver.delivery.alerts import AlertScheduler
from downriver.delivery.dispatcher import Clock, Dispatcher, Sender, attempt, utc_now
from downriver.incidents.missing_runs import record_missing_runs
from downriver.model.delivery import Alert, AlertType, Delivery, DeliveryStatus, Publication
from downriver.model.errors import InputError, StoreUnavailableError, UnknownNameError, one_of
from downriver.model.reports import Progress
from downriver.model.settings import CatalogSettings, Receiver, Settings
from downriver.plugins.notifiers import NOTIFIERS, title
from downriver.projection.projector import catch_up
from downriver.redaction import without_login
from downriver.store import log, outbox, publications
from downriver.store.decisions import last_activity
from downriver.store.store import Store

MAX_TRIES = 10
PATIENCE_SECONDS = 45.0
# Some things change with time alone, such as the end of a silence.
CHECK_ANYWAY_AFTER = timedelta(minutes=1)
# While events keep coming, a rest follows each check of the incidents. It delays the next alert.
REST_PER_SECOND_OF_WORK = 4
MAX_REST_SECONDS = 1.5


class Alerting:
    """Makes and sends alerts. Those for a receiver that it cannot use wait for another process."""

    def __init__(self, store: Store, settings: Settings, clock: Clock = utc_now) -> None:
        self._store = store
        self._clock = clock
        self._wait = timedelta(seconds=settings.alert_wait_seconds)
        self._scheduler = AlertScheduler(store, settings)
        senders, self.unusable = _senders_for(settings.all_receivers())
        self._dispatcher = Dispatcher(store, senders, clock)
        self._seen: Hashable = None
        self._next_check = clock()
        self._rest_until = clock()

    def advance(self) -> None:
        """Take one turn of a long-running process, without waiting for a receiver."""
        now = self._clock()
        if now >= self._rest_until:
            with self._store.reading() as connection:
                changes = last_activity(connection)
            if changes != self._seen or now >= self._next_check:
                self._check(changes, now)
        self._dispatcher.start()

    def look_soon(self) -> None:
        self._seen = None

    def finish(self, patience_seconds: float, *, eager: bool = False) -> list[Delivery]:
        """Alert now, since nobody would be left to end a wait, and list all that was to go."""
        with self._store.reading() as connection:
            waiting, last = outbox.waiting_ids(connection), outbox.last_seq(connection)
        is_enqueued = any(self._enqueue(timedelta(0)) for _ in range(MAX_TRIES))
        self._dispatcher.finish(patience_seconds, eager=eager)
        if not is_enqueued:
            raise StoreUnavailableError("other processes kept the store too busy to alert")
        with self._store.reading() as connection:
            return [self._explained(d) for d in outbox.deliveries(connection, waiting, last)]

    def _check(self, changes: Hashable, now: datetime) -> None:
        began = monotonic()
        if self._enqueue(self._wait):
            self._seen = changes
            later = now + CHECK_ANYWAY_AFTER
            self._next_check = min(later, self._scheduler.next_due(now) or later)
        rest = min((monotonic() - began) * REST_PER_SECOND_OF_WORK, MAX_REST_SECONDS)
        self._rest_until = self._clock() + timedelta(seconds=rest)

    def _enqueue(self, wait: timedelta) -> bool:
        with self._store.reading() as connection:
            through = log.last_seq(connection)
        catch_up(self._store)
        return self._scheduler.enqueue_due(through, self._clock(), wait)

    def _explained(self, delivery: Delivery) -> Delivery:
        reason = self.unusable.get(delivery.receiver)
        is_stuck = reason and delivery.status is DeliveryStatus.WAITING
        return replace(delivery, error=reason) if is_stuck else delivery


class DeliveryMethods(OpenStore):
    def alerts(self, *, status: str | None = None, limit: int = 100) -> list[Delivery]:
        """List the outbox, latest first. `status` is `waiting`, `sent` or `failed`."""
        wanted = one_of(DeliveryStatus, status, "a status") if status else None
        with self._store.reading() as connection:
            return outbox.latest(connection, wanted, bounded(limit))

    def send_alerts(self, *, failed: bool = False) -> list[Delivery]:
        """Check for missing runs, alert on what is new, and send what waits; `failed` ones too.

        Returns the state of each alert. A store with no finished run is an error.
        """
        _configured(self._settings)
        catch_up(self._store)
        record_missing_runs(self._store, datetime.now(UTC))
        if failed:
            with self._store.writing() as connection:
                outbox.revive_failed(connection)
        handled = Alerting(self._store, self._settings).finish(PATIENCE_SECONDS, eager=True)
        if not handled:
            require_monitored_runs(self._store)
        return handled

    def publish(
        self,
        *catalogs: str,
        kind: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> list[Publication]:
        """Send other catalogs what has changed since they were last sent anything.

        Each is a name from the settings, or the URL of a catalog of that `kind`. With none, all in
        the settings. A `dry_run` gives the requests, and neither sends nor records anything.
        """
        # It brings in the HTTP client, which most commands do without.
        from downriver.delivery import publishing

        chosen, page = _choose(self._settings, catalogs, kind), self._settings.page_address()
        with ExitStack() as stack:
            ready, listed = [], []
            for name, catalog in chosen.items():
                try:
                    if dry_run:
                        listed.append(publishing.dry_run(self._store, name, catalog, page))
                    else:
                        one = publishing.Publishing(self._store, name, catalog, page)
                        ready.append(stack.enter_context(closing(one)))
                except InputError as error:
                    raise InputError(f"the catalog {name}: {error}") from None
            return listed or [one.finish(progress) for one in ready]

    def reset_publishing(self, catalog: str) -> None:
        """Forget what a catalog was sent and what waits for it, so that it starts afresh.

        It need no longer be in the settings. Nothing is taken out of the catalog itself.
        """
        name = _name_of(catalog)
        with self._store.writing() as connection:
            if name not in self._settings.catalogs and not publications.is_known(connection, name):
                raise UnknownNameError(f"nothing was ever published to {name!r}")
            publications.reset(connection, name)


def send_test(settings: Settings, names: list[str]) -> list[Delivery]:
    """Send a test to the named receivers or to all, past the outbox, so it needs no store."""
    receivers = _configured(settings)
    if unknown := [name for name in names if name not in receivers]:
        known = ", ".join(receivers)
        raise UnknownNameError(f"no receiver is named {unknown[0]!r}; there are {known}")
    names = list(dict.fromkeys(names or receivers))
    senders, unusable = _senders_for({name: receivers[name] for name in names})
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


def sender_for(receiver: Receiver) -> Sender:
    """Make a receiver's sender, or raise `InputError` if this process cannot use it."""
    notifier = plugin_tables.create(NOTIFIERS, receiver)

    def send(message: outbox.Message) -> None:
        with plugin_tables.calling(receiver.kind):
            notifier.notify(msgspec.json.decode(message.body, type=Alert), message.id)

    return send


def _senders_for(receivers: Mapping[str, Receiver]) -> tuple[dict[str, Sender], dict[str, str]]:
    """Make the senders that this process can use, and say why it cannot use the others."""
    senders, unusable = {}, {}
    for name, receiver in receivers.items():
        try:
            senders[name] = sender_for(receiver)
        except InputError as error:
            unusable[name] = str(error)
    return senders, unusable


def _configured(settings: Settings) -> dict[str, Receiver]:
    if receivers := settings.all_receivers():
        return receivers
    raise InputError(
        "no receiver is configured: set DOWNRIVER_SLACK_URL, "
        "or add a [receivers.NAME] table to downriver.toml"
    )


def _choose(
    settings: Settings, given: tuple[str, ...], kind: str | None
) -> dict[str, CatalogSettings]:
    if kind and not any("://" in catalog for catalog in given):
        raise InputError("a kind goes with a URL; a catalog in the settings has its own")
    if not given and not settings.catalogs:
        raise InputError(
            "no catalog is configured: give a URL, or add a [catalogs.NAME] table to downriver.toml"
        )
    chosen = {}
    for catalog in given or settings.catalogs:
        if "://" in catalog:
            table = {"kind": (kind or "openlineage").lower(), "url": catalog}
            chosen[_name_of(catalog)] = CatalogSettings.of(table)
        elif catalog in settings.catalogs:
            chosen[catalog] = CatalogSettings.of(settings.catalogs[catalog])
        else:
            known = ", ".join(settings.catalogs) or "none"
            raise UnknownNameError(f"no catalog is named {catalog!r}; the settings have {known}")
    return chosen


def _name_of(catalog: str) -> str:
    """Name a catalog. A URL is its own name, less the parts that could hold a credential."""
    return without_login(catalog).partition("?")[0].rstrip("/") if "://" in catalog else catalog
