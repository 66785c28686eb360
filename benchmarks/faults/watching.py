"""Feed recorded nights to a store with the clock at each night, and listen at a webhook."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.faults.executing import Truth
from benchmarks.webhook import receiving
from downriver.api.alerts import Alerting
from downriver.api.catalog import Catalog
from downriver.incidents.missing_runs import record_missing_runs
from downriver.model.incidents import Incident
from downriver.model.settings import Settings
from downriver.store.store import Store

LOOKS = (time(3, tzinfo=UTC), time(6, tzinfo=UTC), time(18, tzinfo=UTC))
"""The batch starts at two. One that is five hours late is missed first, and comes afterwards."""
LEARNING_NIGHTS = 14
PATIENCE_SECONDS = 60
SECRET = "whsec_b25seS1mb3ItdGhlLWJlbmNobWFyay1vZi1mYXVsdHM="


class Heard(NamedTuple):
    """An alert, and its incident as it stood at the end of that day."""

    cause: str
    jobs: set[str]
    incident: Incident


class Tried(NamedTuple):
    began: datetime
    truths: list[Truth]
    heard: list[Heard]


class Observed(NamedTuple):
    clean_runs: int
    false_incidents: list[Incident]
    false_alerts: int
    trials: list[Tried]


def watch(history):
    runs, false_alerts, trials, inbox = 0, 0, [], []
    with (
        TemporaryDirectory() as folder,
        receiving(lambda body: inbox.append(json.loads(body))) as port,
    ):
        settings = Settings(webhook_url=f"http://127.0.0.1:{port}/", webhook_secret=SECRET)
        with closing(Watcher(Path(folder, "clean.db"), settings, inbox)) as clean:
            for elapsed, night in enumerate(history):
                trials += [clean.branch(night.day, branch) for branch in night.branches]
                false_alerts += len(clean.live_through(night.day, night.events))
                if elapsed >= LEARNING_NIGHTS:
                    runs += sum(event["eventType"] == "START" for event in night.events)
            return Observed(runs, clean.catalog.incidents(limit=10**6), false_alerts, trials)


class Watcher:
    """Does what `serve` does in the background, but at the moments of `LOOKS`."""

    def __init__(self, path, settings, inbox):
        self._path, self._settings, self._inbox = path, settings, inbox
        self._store = Store(path)
        self.catalog = Catalog(self._store, settings)

    def close(self):
        self.catalog.close()

    def branch(self, day, branch):
        copy = self._path.with_name("branch.db")
        with closing(sqlite3.connect(self._path)) as old, closing(sqlite3.connect(copy)) as new:
            old.backup(new)
        heard = []
        with closing(Watcher(copy, self._settings, self._inbox)) as watcher:
            for elapsed, events in enumerate(branch.nights):
                heard += watcher.live_through(day + timedelta(days=elapsed), events)
        copy.unlink()
        return Tried(datetime.combine(day, time(tzinfo=UTC)), branch.truths, heard)

    def live_through(self, day, events):
        for now in (datetime.combine(day, look) for look in LOOKS):
            due = [e for e in events if datetime.fromisoformat(e["eventTime"]) <= now]
            events = events[len(due) :]
            if due:
                assert not self.catalog.ingest(due).rejected
            record_missing_runs(self._store, now)
            Alerting(self._store, self._settings, lambda now=now: now).finish(PATIENCE_SECONDS)
        alerts = [alert["incident"] for alert in self._inbox if alert["type"] == "incident.opened"]
        self._inbox.clear()
        return list(map(self._heard, alerts))

    def _heard(self, alert):
        jobs = [part["job"]["name"] for part in (alert["cause"], *alert["effects"])]
        return Heard(jobs[0], set(jobs), self.catalog.incident(alert["id"]).incident)
