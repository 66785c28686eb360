"""Put one alert for each incident, and one notice of its end, into the outbox."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

import msgspec

from downriver.incidents.grouping import OF_OUTPUT
from downriver.incidents.projection import update_incidents
from downriver.incidents.reading import IncidentReader, StoredIncident
from downriver.model.anomalies import Anomaly, Resolution, Severity, StoredAnomaly
from downriver.model.delivery import Alert, AlertType, Fault, Summary
from downriver.model.incidents import Incident, IncidentStatus, RootCause
from downriver.model.settings import Receiver, Settings
from downriver.plugins.notifiers import shortened, title
from downriver.redaction import redact_text
from downriver.store import outbox
from downriver.store.incidents import is_current
from downriver.store.job_activity import is_of_demo
from downriver.store.monitoring import unchecked_kinds
from downriver.store.outbox import Alerted
from downriver.store.store import Connection, Store

KEPT_FOR = timedelta(days=30)
# Long enough for a monthly job, or for logs that are loaded once a month.
MAX_AGE = timedelta(days=35)
MAX_LISTED = 50
MAX_DETAILS_LENGTH = 2_000
TYPES = {None: AlertType.OPENED, Resolution.RECOVERED: AlertType.RECOVERED}

Starts = Mapping[str, datetime | None]
"""When each receiver was first used."""


class _Updates(NamedTuple):
    """What to send one receiver, and what to record of it."""

    opened: list[list[Incident]]
    """The incidents of each new alert."""
    joined: dict[str, Alerted]
    """The anomalies that have become part of an earlier alert."""
    ended: dict[str, tuple[Resolution, list[str]]]
    """By alert: how it ended, and its anomalies."""


class AlertScheduler:
    """Decides which receivers are to be alerted. Any number may share a store."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._page = settings.page_address()
        self._oldest = timedelta(hours=settings.alert_age_hours)
        self._receivers = settings.all_receivers()
        self._held_until: dict[str, datetime] = {}
        """For each anomaly that is yet to alert some receiver, the end of its grouping wait."""

    def next_due(self, now: datetime) -> datetime | None:
        return min((end for end in self._held_until.values() if end > now), default=None)

    def enqueue_due(self, through: int, now: datetime, wait: timedelta) -> bool:
        """Enqueue what is due, once the log is projected as far as `through`.

        Returns False if it must be called again, since another process got in the way.
        """
        update_incidents(self._store)
        with self._store.reading() as connection:
            # Halfway through a rebuild, every incident would seem to have recovered.
            if not is_current(connection, through):
                return False
            reader, revision = IncidentReader(connection), outbox.revision(connection)
            starts = {name: outbox.start_of(connection, name) for name in self._receivers}
            updates = self._read_updates(reader, starts, now, wait)
        reader.save(self._store)
        if not updates and all(starts.values()):
            return True
        with self._store.writing() as connection:
            if outbox.revision(connection) != revision:
                return False
            for name in (name for name, start in starts.items() if start is None):
                outbox.write_start(connection, name, now)
            for name, its_updates in updates.items():
                self._enqueue(connection, name, its_updates, now)
            outbox.prune_alerts(connection, now - self._oldest - KEPT_FOR)
        return True

    def _read_updates(
        self, reader: IncidentReader, starts: Starts, now: datetime, wait: timedelta
    ) -> dict[str, _Updates]:
        held_before, self._held_until = self._held_until, {}

        def has_waited(stored: StoredIncident) -> bool:
            ids = _anomaly_ids(stored)
            until = min([now + wait, *(held_before[key] for key in ids if key in held_before)])
            self._held_until |= dict.fromkeys(ids, until)
            return until <= now

        unresolved, is_demo = reader.unresolved(), cache(partial(is_of_demo, reader.connection))
        found = {}
        for name, receiver in self._receivers.items():
            is_recent = partial(self._is_recent, starts[name] or now, now, is_demo)
            unalerted, updates = _compare(reader, unresolved, name)
            new = [s for s in unalerted if any(map(is_recent, s.group.anomalies)) and has_waited(s)]
            due = [
                (stored, incident)
                for stored, incident in zip(new, reader.in_full(new), strict=True)
                if _concerns(incident, receiver) and (incident.silenced_until or now) <= now
            ]
            found[name] = updates._replace(opened=self._by_alert(due, now))
        return {name: updates for name, updates in found.items() if any(updates)}

    def _is_recent(
        self, start: datetime, now: datetime, is_demo: Callable[[str], bool], stored: StoredAnomaly
    ) -> bool:
        """Say whether an anomaly should alert a receiver that was first used at `start`."""
        since = now - max(MAX_AGE, self._oldest)
        if not (stored.kind in OF_OUTPUT and stored.anomaly.severity is Severity.HIGH):
            since = max(min(start, now) - self._oldest, since)
        is_young = stored.anomaly.time >= since or _is_still_missing(stored)
        return is_young and not is_demo(stored.subject_id)

    def _by_alert(
        self, due: list[tuple[StoredIncident, Incident]], now: datetime
    ) -> list[list[Incident]]:
        """Have jobs that stopped long ago share an alert, so that old history is no flood."""
        old, recent = [], []
        for stored, incident in sorted(due, key=lambda d: (d[1].opened, d[0].group.root.order)):
            is_missing = any(map(_is_still_missing, stored.group.anomalies))
            if is_missing and incident.updated < now - self._oldest:
                old.append(incident)
            else:
                recent.append([incident])
        return [old[::-1], *recent] if old else recent

    def _enqueue(self, connection: Connection, name: str, updates: _Updates, now: datetime) -> None:
        def enqueue(summary: Summary | None, end: Resolution | None, follows: str | None) -> str:
            link = f"{self._page}#/incidents/{summary.id}" if summary else self._page
            alert = Alert(TYPES.get(end, AlertType.CLOSED), now, link, summary, end)
            body = msgspec.json.encode(alert).decode()
            return outbox.enqueue(connection, name, title(alert), body, now, follows)

        alerted = dict(updates.joined)
        for message_id, (resolution, anomaly_ids) in updates.ended.items():
            body = outbox.body_of(connection, message_id)
            was = msgspec.json.decode(body, type=Alert).incident if body else None
            enqueue(was, resolution, follows=message_id)
            alerted |= dict.fromkeys(anomaly_ids, Alerted(message_id, recovered=now))
        for incidents in updates.opened:
            message_id = enqueue(_summarise(incidents), end=None, follows=None)
            alerted |= {a.id: Alerted(message_id) for one in incidents for a in one.anomalies}
        outbox.write_alerted(connection, name, alerted)


def _compare(
    reader: IncidentReader, unresolved: Sequence[StoredIncident], receiver: str
) -> tuple[list[StoredIncident], _Updates]:
    """Find the open incidents that a receiver has no alert for, and what became of its alerts.

    An alert stands for all the incidents that hold any of its anomalies, until they all end.
    """
    alerted = outbox.read_alerted(reader.connection, receiver)
    standing = {key: entry.message_id for key, entry in alerted.items() if not entry.recovered}
    alive = {key for stored in unresolved for key in _anomaly_ids(stored)}
    lasting = {alert for key, alert in standing.items() if key in alive}
    resolved = reader.holding(key for key, alert in standing.items() if alert not in lasting)
    unalerted = []
    for stored in (*unresolved, *resolved):
        ids = _anomaly_ids(stored)
        if alerts := {standing[key] for key in ids if key in standing}:
            if len(alerts) > 1:
                standing |= {key: min(alerts) for key, alert in standing.items() if alert in alerts}
            standing |= dict.fromkeys(ids, min(alerts))
        elif stored.group.status is IncidentStatus.OPEN:
            unalerted.append(stored)
    joined = {key: Alerted(a) for key, a in standing.items() if alerted.get(key) != Alerted(a)}
    by_alert: dict[str, list[str]] = {}
    for key, alert in standing.items():
        by_alert.setdefault(alert, []).append(key)
    over = {alert: ids for alert, ids in by_alert.items() if alive.isdisjoint(ids)}
    # Where a detector did not run, the lack of an anomaly proves nothing.
    unchecked = unchecked_kinds(reader.connection) if over else set()
    ended = {}
    for alert, ids in over.items():
        groups = [stored.group for stored in reader.holding(ids)]
        kinds = {stored.kind for group in groups for stored in group.anomalies}
        if unchecked.isdisjoint(kinds or unchecked):
            found = {group.resolution for group in groups}
            ended[alert] = next((r for r in Resolution if r in found), Resolution.WITHDRAWN), ids
    return unalerted, _Updates([], joined, ended)


def _anomaly_ids(stored: StoredIncident) -> list[str]:
    return [one.anomaly.id for one in stored.group.anomalies]


def _is_still_missing(stored: StoredAnomaly) -> bool:
    return stored.is_missing_run and not stored.cleared


def _concerns(incident: Incident, receiver: Receiver) -> bool:
    namespaces = {anomaly.job.namespace for anomaly in incident.anomalies if anomaly.job}
    namespaces |= {asset.namespace for asset in incident.at_risk}
    return (
        incident.severity.rank >= receiver.severity.rank
        and _any_matches(incident.owners, receiver.owners)
        and _any_matches(namespaces, receiver.namespaces)
    )


def _any_matches(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return not patterns or any(
        fnmatchcase(name.casefold(), pattern.casefold()) for name in names for pattern in patterns
    )


def _summarise(incidents: Sequence[Incident]) -> Summary:
    """Summarise the first incident. The jobs of any others are listed among its effects."""
    first = incidents[0]
    by_subject: dict[str | None, list[Anomaly]] = {}
    for anomaly in (found for incident in incidents for found in incident.anomalies):
        by_subject.setdefault(anomaly.job_id or anomaly.dataset, []).append(anomaly)
    by_subject.pop(first.root_cause.job_id or first.root_cause.dataset, None)
    worst = [max(found, key=lambda a: (a.severity.rank, a.time)) for found in by_subject.values()]
    return Summary(
        id=first.id,
        severity=first.severity,
        opened=first.opened,
        cause=_fault(first.root_cause),
        effects=tuple(map(_fault, worst[:MAX_LISTED])),
        more_effects=len(worst[MAX_LISTED:]),
        path=first.path,
        at_risk=tuple(asset.name for asset in first.at_risk[:MAX_LISTED]),
        more_at_risk=len(first.at_risk[MAX_LISTED:]),
        owners=tuple(dict.fromkeys(owner for incident in incidents for owner in incident.owners)),
    )


def _fault(found: Anomaly | RootCause) -> Fault:
    # Code keeps its literals in the store, but a personal one stays out of a message.
    details = shortened(redact_text(found.details), MAX_DETAILS_LENGTH)
    return Fault(found.job, found.job_id, details, None if found.job else found.dataset)
