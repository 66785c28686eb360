"""The suite that every notifier passes, and an outside one from its table to its alerts."""

import logging
import re
import socket

import msgspec
import pytest

import downriver
from downriver.api.alerts import send_test, sender_for
from downriver.api.settings import load_settings
from downriver.delivery.plugin_tables import unusable_tables
from downriver.model.anomalies import Resolution
from downriver.model.delivery import (
    Alert,
    AlertType,
    UndeliveredError,
)
from downriver.model.errors import InputError
from downriver.model.settings import Receiver
from downriver.plugins.notifiers import NOTIFIERS
from tests.alerts.receivers import SECRET, TOKEN, endpoint, mailbox
from tests.alerts.runs import failed
from tests.alerts.test_notifiers import LINK, NOW, alert, send
from tests.support.entry_points import installed

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")


@pytest.fixture(autouse=True)
def _patient_and_past_any_proxy(monkeypatch):
    monkeypatch.setattr("downriver.delivery.sending.TIMEOUT", 120)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=NOTIFIERS.names())
def receiver(request):
    with mailbox() if request.param == "apprise" else endpoint(request.param) as found:
        yield found


def test_an_alert_gives_the_cause_the_path_the_assets_and_a_link(receiver):
    send(receiver.settings)
    (text,) = receiver.texts
    expected = ["load_trades", "It wrote 0 rows.", "value_positions", "raw.trades"]
    assert [w for w in [*expected, "risk_dashboard", "team:risk", LINK] if w not in text] == []


def test_a_recovery_and_a_test_say_what_they_are(receiver):
    send(receiver.settings, alert(AlertType.RECOVERED))
    send(receiver.settings, Alert(AlertType.RECOVERED, NOW, LINK, None))
    send(receiver.settings, Alert(AlertType.TEST, NOW, LINK, None))
    recovery, bare, test = (text.lower() for text in receiver.texts)
    assert ("recovered" in recovery, "load_trades" in recovery) == (True, True)
    assert ("recovered" in bare, "test" in test) == (True, True)


def test_an_end_that_is_no_recovery_says_what_it_is(receiver):
    closed = msgspec.structs.replace(alert(AlertType.CLOSED), resolution=Resolution.SETTLED)
    send(receiver.settings, closed)
    (text,) = (text.lower() for text in receiver.texts)
    assert ("settled" in text, "recovered" in text) == (True, False)


@pytest.mark.parametrize("filler", ["&", "😀", "é"])
def test_a_huge_alert_arrives_with_its_link(receiver, filler):
    send(receiver.settings, alert(job=filler * 500, details=filler * 2_000, many=50))
    assert LINK in receiver.texts[0]


def test_a_passing_failure_is_retryable_and_gives_nothing_away(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.fail_once()
    with pytest.raises(UndeliveredError) as failure:
        send(receiver.settings)
    send(receiver.settings)

    assert (failure.type, len(receiver.texts)) == (UndeliveredError, 1)
    logged = [r.getMessage() for r in caplog.records if r.name != "mail.log"]
    assert TOKEN not in f"{failure.value} {logged}"


def test_an_unreachable_receiver_is_retryable(receiver):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = re.sub(r":\d+", f":{deaf.getsockname()[1]}", receiver.settings["url"])
        with pytest.raises(UndeliveredError) as failure:
            send({**receiver.settings, "url": url})
    assert failure.type is UndeliveredError
    assert not re.search(f"{TOKEN}|127", str(failure.value))


@pytest.mark.parametrize("url", ["", TOKEN, f"nothing://{TOKEN}", f"http://[{TOKEN}"])
@pytest.mark.parametrize("kind", NOTIFIERS.names())
def test_a_bad_url_is_refused_unquoted(kind, url, caplog):
    with pytest.raises(InputError, match="its url") as error:
        sender_for(Receiver(kind, {"url": url, "secret": SECRET}))
    assert TOKEN not in f"{error.value} {caplog.text}"


def test_a_url_may_come_from_a_variable(receiver, monkeypatch):
    settings = {**receiver.settings, "url": receiver.settings["url"].replace(TOKEN, "${PART}")}
    with pytest.raises(InputError, match="the variable PART is not set"):
        send(settings)
    monkeypatch.setenv("PART", TOKEN)
    send(settings)
    assert len(receiver.texts) == 1


class Broken:
    def notify(self, alert, message_id):
        raise ValueError(TOKEN)


@pytest.fixture
def configure(tmp_path):
    outside = {"logbook": "acme_plugins.notifiers:Logbook", "broken": f"{__name__}:Broken"}
    with installed(tmp_path, "notifiers", **outside, absent="acme_plugins.nowhere:Absent"):
        yield lambda table: (tmp_path / "downriver.toml").write_text(f"[receivers.team]\n{table}")


def test_an_outside_notifier_has_settings_of_its_own(configure, store_at, tmp_path, monkeypatch):
    monkeypatch.setenv("BOOK", str(tmp_path / "book.txt"))
    configure('kind = "logbook"\npath = "${BOOK}"\nseverity = "high"')
    with downriver.open(store_at) as catalog:
        catalog.ingest(failed("load"))
        catalog.send_alerts()
    assert (tmp_path / "book.txt").read_text().startswith("High-severity incident in load\nCause")


def test_a_misspelt_key_is_named_without_its_value(configure):
    configure(f'kind = "logbook"\npth = "{TOKEN}"')
    settings = load_settings()
    (warning,), (delivery,) = unusable_tables(settings), send_test(settings, [])
    assert "[receivers.team]" in warning
    for said in (warning, delivery.error):
        assert "'pth' is not a setting of logbook; the settings are kind, severity" in said
        assert said.endswith("namespaces, path")
        assert TOKEN not in said


def test_loading_the_settings_imports_no_notifier(configure, monkeypatch):
    configure('kind = "logbook"\npath = "book.txt"')
    monkeypatch.setattr(NOTIFIERS, "load", pytest.fail)
    assert load_settings().all_receivers()["team"].kind == "logbook"


@pytest.mark.parametrize(
    ("kind", "status"), [("broken", "failed"), ("absent", "waiting"), ("slak", "waiting")]
)
def test_an_alert_is_kept_when_its_notifier_cannot_send(configure, store_at, kind, status):
    configure(f'kind = "{kind}"')
    with downriver.open(store_at) as catalog:
        catalog.ingest(failed("load"))
        (delivery,) = catalog.send_alerts(failed=True)
    assert (delivery.status, repr(kind) in delivery.error) == (status, True)
    assert TOKEN not in delivery.error
