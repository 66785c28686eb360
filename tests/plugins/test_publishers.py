"""The suite that every publisher passes, and an outside one from its table to its payloads."""

import pytest

import downriver
from downriver.plugins.publishers import PUBLISHERS
from tests.catalogs.conftest import _patient_and_past_any_proxy, configure, facing, start  # noqa: F401
from tests.catalogs.fakes import DataHub, Marquez, OpenMetadata, Receiver
from tests.catalogs.shop import failed, published, totalled
from tests.support.entry_points import installed

FAKES = {fake.kind: fake for fake in (Receiver, Marquez, DataHub, OpenMetadata)}


@pytest.fixture(params=PUBLISHERS.names())
def any_kind(request, facing):  # noqa: F811
    fake, catalog = facing(FAKES[request.param])
    fake.tables = {"service.shop.orders", "service.shop.totals"}
    catalog.ingest(totalled(), failed(1))
    return fake, catalog


def test_what_has_not_changed_is_not_sent_again(any_kind):
    fake, catalog = any_kind
    first = published(catalog)
    assert (first.sent, first.waiting, first.refused) == (2, 0, ())
    fake.requests.clear()
    catalog.rebuild()
    assert (published(catalog).sent, fake.requests) == (0, [])


@pytest.mark.both_engines
def test_a_dry_run_shows_the_requests_and_makes_none(any_kind):
    fake, catalog = any_kind
    (rehearsed,) = catalog.publish(dry_run=True)
    assert fake.requests == []
    assert published(catalog).sent == rehearsed.sent
    shown = [(one.method, one.path.replace("SERVICE", "service")) for one in rehearsed.requests]
    assert shown == [(method, path) for method, path, _ in fake.requests]


@pytest.fixture
def outside(tmp_path, store_at):
    (tmp_path / "downriver.toml").write_text(
        '[catalogs.ours]\nkind = "inventory"\npath = "out/list"'
    )
    with (
        installed(tmp_path, "publishers", inventory="acme_plugins.publishers:Inventory"),
        downriver.open(store_at) as catalog,
    ):
        catalog.ingest(totalled(), failed(1))
        yield catalog


def test_an_outside_publisher_sends_nothing_in_a_dry_run(outside, tmp_path):
    (tmp_path / "out").mkdir()
    assert (outside.publish(dry_run=True)[0].sent, list(tmp_path.glob("out/*"))) == (2, [])


def test_one_that_raises_is_named_and_loses_nothing(outside, tmp_path):
    reasons = {problem.reason for problem in published(outside).refused}
    assert reasons == {"the plug-in 'inventory' raised FileNotFoundError"}

    (tmp_path / "out").mkdir()
    assert published(outside).sent == 2
    assert (tmp_path / "out/list").read_text() == "the job total\nthe state of shop.totals\n"
