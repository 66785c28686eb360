"""Putting one alert for each problem, and one notice of its end, into the outbox."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cache, partial

import msgspec
from sqlalchemy import Connection

from downriver.graph.lineage_graph import LineageGraph
from downriver.incidents.board import IncidentBoard
from downriver.incidents.news import News, news_for
from downriver.incidents.outcomes import OF_OUTPUT
from downriver.incidents.outlines import Outline
from downriver.incidents.readiness import is_judged_through, is_of_demo
from downriver.incidents.recalling import resolutions_of
from downriver.incidents.routing import Route
from downriver.incidents.summaries import summarise
from downriver.model.alerts import Alert, AlertType, Summary
from downriver.model.findings import Anomaly, Resolution, Severity
from downriver.model.incidents import IncidentStatus
from downriver.model.settings import Settings
from downriver.outbound.notifiers.wording import title
from downriver.store import announcements, outbox
from downriver.store.announcements import Told
from downriver.store.store import Store

KEPT_FOR = timedelta(days=30)
# Long enough for a monthly job, or for logs that are loaded once a month.
MAX_AGE = timedelta(days=35)
TYPES = {None: AlertType.OPENED, Resolution.RECOVERED: AlertType.RECOVERED}


class Announcer:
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
            revision = announcements.revision(connection)
            starts = {name: announcements.start_of(connection, name) for name in self._routes}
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
            if announcements.revision(connection) != revision:
                return False
            for receiver in (name for name, start in starts.items() if start is None):
                announcements.write_start(connection, receiver, now)
            for receiver, its_news in news.items():
                self._tell(connection, receiver, its_news, resolutions, now)
            announcements.prune(connection, now - self._oldest - KEPT_FOR)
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
            told = announcements.read_told(connection, name)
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
            told |= dict.fromkeys(anomaly_ids, Told(message_id, recovered=now))
        for first, *others in self._one_for_each_alert(news.unheard, now):
            summary = summarise(first.in_full(), [other.in_full() for other in others])
            message_id = enqueue(summary, end=None, follows=None)
            told |= {a.id: Told(message_id) for one in (first, *others) for a in one.anomalies}
        announcements.write_told(connection, receiver, told)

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
