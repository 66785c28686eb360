# mypy: ignore-errors
"""Putting one alert for each problem, and one notice of its end, into the outbox."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from downriver.delivery.notifiers.base import shortened, title
from downriver.incidents.board import IncidentBoard, resolutions_of
from downriver.incidents.missing_runs import is_judged_through, is_of_demo
from downriver.incidents.outcomes import OF_OUTPUT, Outline
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import Anomaly, Resolution, Severity
from downriver.model.delivery import Alert, AlertType, Summary, Trouble
from downriver.model.incidents import Incident, IncidentStatus
from downriver.model.settings import Receiver, Settings
from downriver.redaction import redact_text
from downriver.store import outbox
from downriver.store.outbox import Alerted
from downriver.store.store import Store

# MERGED incidents.news
# What one receiver has yet to hear, given the incidents and what it has been told.


class News(NamedTuple):
    unheard: list[Outline]
    joined: dict[str, Alerted]
    """Anomalies that are now part of something that it has heard of."""
    ended: dict[str, list[str]]
    """The alerts of which nothing is left, each with its anomalies."""


def news_for(
    told: Mapping[str, Alerted],
    incidents: Iterable[Outline],
    is_recent: Callable[[Anomaly], bool],
) -> News:
    """An alert stands for all the incidents that hold any of its anomalies, until they all end.

    One that is open again after its end was announced is news again.
    """
    standing = {key: entry.message_id for key, entry in told.items() if not entry.recovered}
    unheard, alive = [], set()
    for incident in incidents:
        ids = [anomaly.id for anomaly in incident.anomalies]
        if incident.status is not IncidentStatus.RESOLVED:
            alive.update(ids)
        if alerts := {standing[key] for key in ids if key in standing}:
            kept = min(alerts)
            if len(alerts) > 1:
                standing |= {key: kept for key, alert in standing.items() if alert in alerts}
            standing |= dict.fromkeys(ids, kept)
        elif incident.status is IncidentStatus.OPEN and any(map(is_recent, incident.anomalies)):
            unheard.append(incident)
    lasting = {alert for key, alert in standing.items() if key in alive}
    ended: dict[str, list[str]] = {}
    for key, alert in standing.items():
        if alert not in lasting:
            ended.setdefault(alert, []).append(key)
    joined = {
        key: Alerted(alert) for key, alert in standing.items() if told.get(key) != Alerted(alert)
    }
    return News(unheard, joined, ended)


# MERGED incidents.routing
# Which receivers an incident concerns.

# Owners and lineage may change while an incident does not.
ASK_AGAIN_AFTER = timedelta(minutes=10)


class Route:
    """Remembers what did not concern its receiver, so as not to work it out at every look."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._passed_over: dict[Hashable, datetime] = {}

    def select(self, outlines: Iterable[Outline], now: datetime) -> list[Outline]:
        """Those to tell it of now, oldest first."""
        self._passed_over = {key: end for key, end in self._passed_over.items() if end > now}
        selected = []
        for outline in outlines:
            key = frozenset((anomaly.id, anomaly.severity) for anomaly in outline.anomalies)
            if key in self._passed_over:
                continue
            incident = outline.in_full()
            if not _concerns(incident, self._receiver):
                self._passed_over[key] = now + ASK_AGAIN_AFTER
            elif incident.silenced_until is None or incident.silenced_until <= now:
                selected.append(outline)
        return sorted(selected, key=lambda outline: outline.in_full().opened)


def _concerns(incident: Incident, receiver: Receiver) -> bool:
    namespaces = {anomaly.job.namespace for anomaly in incident.anomalies}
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


# MERGED incidents.summaries
# What an alert says of an incident.

MAX_LISTED = 50
LONGEST_DETAILS = 2_000


def summarise(incident: Incident, beside: Sequence[Incident] = ()) -> Summary:
    """The jobs of the incidents that share its alert are listed among its effects."""
    cause = incident.root_cause
    by_job: dict[str, list[Anomaly]] = {}
    for anomaly in (found for one in (incident, *beside) for found in one.anomalies):
        by_job.setdefault(anomaly.job_id, []).append(anomaly)
    others = [_worst(found) for job_id, found in by_job.items() if job_id != cause.job_id]
    return Summary(
        id=incident.id,
        severity=incident.severity,
        opened=incident.opened,
        cause=Trouble(cause.job, cause.job_id, _told(cause.details)),
        effects=tuple(others[:MAX_LISTED]),
        more_effects=len(others[MAX_LISTED:]),
        path=incident.path,
        at_risk=tuple(asset.name for asset in incident.at_risk[:MAX_LISTED]),
        more_at_risk=len(incident.at_risk[MAX_LISTED:]),
        owners=tuple(dict.fromkeys(o for one in (incident, *beside) for o in one.owners)),
    )


def _worst(anomalies: Sequence[Anomaly]) -> Trouble:
    worst = max(anomalies, key=lambda anomaly: (anomaly.severity.rank, anomaly.time))
    return Trouble(worst.job, worst.job_id, _told(worst.details))


def _told(details: str) -> str:
    """Code keeps its literals in the store, but a personal one stays out of a message."""
    return shortened(redact_text(details), LONGEST_DETAILS)


# MERGED incidents.announcing

KEPT_FOR = timedelta(days=30)
# Long enough for a monthly job, or for logs that are loaded once a month.
MAX_AGE = timedelta(days=35)
TYPES = {None: AlertType.OPENED, Resolution.RECOVERED: AlertType.RECOVERED}


class AlertScheduler:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._oldest = timedelta(hours=settings.alert_age_hours)
        self._routes = {name: Route(its) for name, its in settings.all_receivers().items()}
        self._held_until: dict[str, datetime] = {}
        """For each anomaly that some receiver has not heard of, the end of its grouping wait."""

    def next_due(self, now: datetime) -> datetime | None:
        return min((end for end in self._held_until.values() if end > now), default=None)

    def announce(self, through: int, now: datetime, wait: timedelta) -> bool:
        """False where it must be called again, since another process got in the way.

        The log must have been projected as far as `through`.
        """
        with self._store.reading() as connection:
            # Halfway through a rebuild, every incident would seem to have recovered.
            if not is_judged_through(connection, through):
                return False
            revision = outbox.revision(connection)
            starts = {name: outbox.start_of(connection, name) for name in self._routes}
            ripe = self._after_wait(self._read_news(connection, starts, now), now, wait)
            resolutions = _resolutions(connection, ripe.values())
            routed = {
                name: its._replace(unheard=self._routes[name].select(its.unheard, now))
                for name, its in ripe.items()
            }
        news = {name: its for name, its in routed.items() if any(its)}
        if not news and all(starts.values()):
            return True
        with self._store.writing() as connection:
            if outbox.revision(connection) != revision:
                return False
            for receiver in (name for name, start in starts.items() if start is None):
                outbox.write_start(connection, receiver, now)
            for receiver, its_news in news.items():
                self._tell(connection, receiver, its_news, resolutions, now)
            outbox.prune_announcements(connection, now - self._oldest - KEPT_FOR)
        return True

    def _read_news(
        self, connection: Connection, starts: Mapping[str, datetime | None], now: datetime
    ) -> dict[str, News]:
        since = now - self._oldest
        everything = IncidentBoard(LineageGraph(connection, None), since=since).outlines()
        unresolved = [one for one in everything if one.status is not IncidentStatus.RESOLVED]
        is_made_up = cache(partial(is_of_demo, connection))
        missing = {anomaly_id for one in unresolved for anomaly_id in one.missing}
        found = {}
        for name, start in starts.items():
            is_recent = self._recency(start or now, now, missing, is_made_up)
            told = outbox.read_told(connection, name)
            found[name] = news_for(told, unresolved, is_recent)
            if len(found[name].ended) > 1:
                # They may have merged as they ended, and would then share one notice.
                found[name] = news_for(told, everything, is_recent)
        return found

    def _recency(
        self, start: datetime, now: datetime, missing: set[str], is_made_up: Callable[[str], bool]
    ) -> Callable[[Anomaly], bool]:
        """History from before a receiver's `start` is no news to it, but for an outage.

        A run that is still `missing` is today's trouble, however long ago it was due.
        """
        earliest = now - max(MAX_AGE, self._oldest)
        since = max(min(start, now) - self._oldest, earliest)

        def is_recent(anomaly: Anomaly) -> bool:
            is_outage = anomaly.kind in OF_OUTPUT and anomaly.severity is Severity.HIGH
            is_young = anomaly.time >= (earliest if is_outage else since)
            return (is_young or anomaly.id in missing) and not is_made_up(anomaly.job_id)

        return is_recent

    def _after_wait(self, news: dict[str, News], now: datetime, wait: timedelta) -> dict[str, News]:
        """An incident waits from when any of its anomalies was first seen unannounced."""
        held_before, self._held_until = self._held_until, {}

        def is_ripe(incident: Outline) -> bool:
            ids = [anomaly.id for anomaly in incident.anomalies]
            until = min([now + wait, *(held_before[key] for key in ids if key in held_before)])
            self._held_until |= dict.fromkeys(ids, until)
            return until <= now

        return {
            name: its._replace(unheard=list(filter(is_ripe, its.unheard)))
            for name, its in news.items()
        }

    def _tell(
        self,
        connection: Connection,
        receiver: str,
        news: News,
        resolutions: Mapping[str, Resolution],
        now: datetime,
    ) -> None:
        def enqueue(summary: Summary | None, end: Resolution | None, follows: str | None) -> str:
            page = self._settings.page_address()
            link = f"{page}#/incidents/{summary.id}" if summary else page
            alert = Alert(TYPES.get(end, AlertType.CLOSED), now, link, summary, end)
            body = msgspec.json.encode(alert).decode()
            return outbox.enqueue(connection, receiver, title(alert), body, now, follows)

        told = dict(news.joined)
        for message_id, anomaly_ids in news.ended.items():
            found = {resolutions.get(key) for key in anomaly_ids}
            end = next((one for one in Resolution if one in found), Resolution.WITHDRAWN)
            body = outbox.body_of(connection, message_id)
            was = msgspec.json.decode(body, type=Alert).incident if body else None
            enqueue(was, end, follows=message_id)
            told |= dict.fromkeys(anomaly_ids, Alerted(message_id, recovered=now))
        for first, *others in self._one_for_each_alert(news.unheard, now):
            summary = summarise(first.in_full(), [other.in_full() for other in others])
            message_id = enqueue(summary, end=None, follows=None)
            told |= {a.id: Alerted(message_id) for one in (first, *others) for a in one.anomalies}
        outbox.write_told(connection, receiver, told)

    def _one_for_each_alert(self, incidents: list[Outline], now: datetime) -> list[list[Outline]]:
        """Jobs that stopped long ago share an alert, so that loading old history is no flood."""
        old, recent = [], []
        for incident in incidents:
            latest = max(anomaly.time for anomaly in incident.anomalies)
            if incident.missing and latest < now - self._oldest:
                old.append(incident)
            else:
                recent.append([incident])
        return [old[::-1], *recent] if old else recent


def _resolutions(connection: Connection, news: Iterable[News]) -> dict[str, Resolution]:
    ended = {key for its in news for anomaly_ids in its.ended.values() for key in anomaly_ids}
    return resolutions_of(LineageGraph(connection, None), ended) if ended else {}
