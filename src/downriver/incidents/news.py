"""What one receiver has yet to hear, given the incidents and what it has been told."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from downriver.incidents.outlines import Outline
from downriver.model.findings import Anomaly
from downriver.model.incidents import IncidentStatus
from downriver.store.announcements import Told


class News(NamedTuple):
    unheard: list[Outline]
    joined: dict[str, Told]
    """Anomalies that are now part of something that it has heard of."""
    ended: dict[str, list[str]]
    """The alerts of which nothing is left, each with its anomalies."""


def news_for(
    told: Mapping[str, Told],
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
    joined = {key: Told(alert) for key, alert in standing.items() if told.get(key) != Told(alert)}
    return News(unheard, joined, ended)
