import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from downriver.api import alerts, worker
from downriver.delivery import sending
from downriver.delivery.watched_runs import StoreDestination
from downriver.store.store import Store
from tests.alerts.receivers import endpoint


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(worker, "SEND_WAIT_SECONDS", 120)
    monkeypatch.setattr(alerts, "PATIENCE_SECONDS", 120)
    monkeypatch.setattr(sending, "TIMEOUT", 120)
    monkeypatch.setattr(StoreDestination, "patience_seconds", 120)


@pytest.fixture(autouse=True)
def _past_any_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def hook():
    with endpoint() as found:
        yield found


@pytest.fixture
def other_hook():
    with endpoint() as found:
        yield found


@pytest.fixture
def store(location):
    with closing(Store(location)) as opened:
        yield opened


@pytest.fixture
def configure(monkeypatch):
    """Sets the receivers of the catalogs and commands that start afterwards."""
    return lambda **receivers: monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps(receivers))


class Clock:
    def __init__(self):
        self.now = datetime.now(UTC)

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


@pytest.fixture
def clock():
    return Clock()
