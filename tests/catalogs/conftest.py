import json
from contextlib import ExitStack

import pytest

import downriver
from downriver.delivery import sending
from tests.catalogs.fakes import running
from tests.catalogs.standard import check_event


@pytest.fixture(autouse=True)
def _patient_and_past_any_proxy(monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT", 120)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def start():
    """Starts a fake. Every event that we made for it must follow the standard."""
    started = []
    with ExitStack() as stack:
        yield lambda kind: started.append(stack.enter_context(running(kind()))) or started[-1]
    for fake in started:
        for event in fake.events:
            if event["producer"].startswith("urn:downriver:"):
                check_event(event)


@pytest.fixture
def configure(monkeypatch):
    def configure(fake, **settings):
        monkeypatch.setenv("DOWNRIVER_CATALOGS", json.dumps({"theirs": fake.settings | settings}))

    return configure


@pytest.fixture
def facing(start, configure, store_at):
    """A fake, and a store that is set to publish to it."""
    with ExitStack() as stack:

        def facing(kind, at=store_at, **settings):
            configure(fake := start(kind), **settings)
            return fake, stack.enter_context(downriver.open(at))

        yield facing
