import pytest

import downriver
from tests.page.browsing import chromium, tab
from tests.support.command import Command
from tests.support.example import shared_example
from tests.support.serving import NOT_AWAITED


# Playwright holds the thread's event loop while it is open, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    return shared_example(tmp_path_factory)


@pytest.fixture(scope="session")
def example_address(example):
    with example.serving() as served:
        yield served


@pytest.fixture
def bank(browser, example_address):
    """A blank tab on the example, which it must leave as it is."""
    with tab(browser, example_address) as opened:
        yield opened


@pytest.fixture(scope="module")
def own(events, tmp_path_factory):
    """The command, on a store that holds the module's `events`."""
    store = tmp_path_factory.mktemp("page") / "store.db"
    with downriver.open(store) as catalog:
        assert not catalog.ingest(events, label=NOT_AWAITED).rejected
    return Command(store)


@pytest.fixture(scope="module")
def address(own):
    with own.serving() as served:
        yield served


@pytest.fixture
def page(browser, address):
    """A blank tab on the module's `events`."""
    with tab(browser, address) as opened:
        yield opened
