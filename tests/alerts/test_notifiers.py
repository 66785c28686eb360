"""What every notifier must do, and then what is special to each."""

import json
import logging
import re
import socket
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import msgspec
import pytest

from downriver.api.alerts import sender_for
from downriver.model.anomalies import Resolution, Severity
from downriver.model.delivery import (
    Alert,
    AlertType,
    Fault,
    RefusedError,
    Summary,
    UndeliveredError,
)
from downriver.model.errors import InputError
from downriver.model.names import Name
from downriver.model.settings import Receiver
from downriver.plugins.notifiers import NOTIFIERS
from downriver.store.outbox import Message
from tests.alerts.receivers import PATIENT, SECRET, TOKEN, endpoint, mailbox

# Apprise imports it to make up for Python 3.13, which lacks it.
pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")

LINK = "https://downriver.example.com/#/incidents/abcd"
NOW = datetime(2026, 1, 1, 2, tzinfo=UTC)
MARKUP = "<!channel> <img src=x> *@here* &\r\nBcc: all@example.com"


def alert(kind=AlertType.OPENED, job="load_trades", details="It wrote 0 rows.", many=1):
    effect = Fault(Name("etl", "value_positions"), "2", details)
    summary = Summary(
        id="abcd",
        severity=Severity.HIGH,
        opened=NOW,
        cause=Fault(Name("etl", job), "1", details),
        effects=(effect,) * many,
        more_effects=0,
        path=("raw.trades", "mart.positions") * many,
        at_risk=("risk_dashboard",) * many,
        more_at_risk=0,
        owners=("team:risk",),
    )
    return Alert(kind, NOW, LINK, summary)


def send(settings, sent=None):
    sender = sender_for(Receiver.of(settings))
    sender(Message("id-1", msgspec.json.encode(sent or alert()).decode()))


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


@pytest.mark.parametrize(
    ("status", "is_final"),
    [(301, True), (307, True), (400, True), (404, True), (408, False), (429, False), (500, False)],
)
def test_an_answer_is_final_or_not_and_no_redirect_is_followed(hook, other_hook, status, is_final):
    hook.answers = [(status, {"location": other_hook.url}, hook.url)]
    with pytest.raises(UndeliveredError, match=f"answered {status}") as failure:
        send(hook.settings)
    assert (failure.type is RefusedError, other_hook.requests) == (is_final, [])
    assert TOKEN not in str(failure.value)


def test_apprise_follows_no_redirect_and_logs_no_url(hook, other_hook, caplog):
    caplog.set_level(logging.DEBUG)
    hook.answers = [(307, {"location": other_hook.url}, "")]
    with pytest.raises(UndeliveredError):
        send({"kind": "apprise", "url": f"{hook.url.replace('http', 'json')}?{PATIENT}"})
    assert (len(hook.requests), other_hook.requests, TOKEN in caplog.text) == (1, [], False)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("90", 90),
        ("9" * 400, 3_600),
        ("soon", 0),
        ("-5", 0),
        (format_datetime(NOW.replace(year=2000), usegmt=True), 0),
        (format_datetime(NOW.replace(year=2999), usegmt=True), 3_600),
    ],
    ids=range(6),
)
def test_retry_after_is_read(hook, header, seconds):
    hook.answers = [(429, {"retry-after": header}, "")]
    with pytest.raises(UndeliveredError) as failure:
        send(hook.settings)
    assert failure.value.retry_after == timedelta(seconds=seconds)


def test_a_webhook_verifies_and_carries_the_alert(hook):
    send(hook.settings)
    assert (hook.payloads, hook.requests[0][0]["webhook-id"]) == ([alert().to_dict()], "id-1")


@pytest.mark.parametrize("secret", ["", "whsec_c2hvcnQ=", f"not base64 at all, {TOKEN} {TOKEN}"])
def test_a_webhook_needs_a_sound_secret(hook, secret):
    with pytest.raises(InputError, match="openssl rand") as error:
        send({**hook.settings, "secret": secret})
    assert TOKEN not in str(error.value)


def test_slack_takes_names_as_text():
    with endpoint("slack") as slack:
        send(slack.settings, alert(job=MARKUP, details=MARKUP))
    body = slack.accepted[0][1].decode()
    assert re.findall("<.*?>", body) == [f"<{LINK}|Open in Downriver>"]
    texts = [block["text"] for block in json.loads(body)["blocks"]]
    assert {text["type"] for text in texts if "@here" in text["text"]} == {"plain_text"}


def test_slacks_reason_for_a_refusal_is_kept():
    with endpoint("slack") as slack:
        slack.answers = [(410, {}, "channel_is_archived")]
        with pytest.raises(RefusedError, match=r"410 \(channel_is_archived\)"):
            send(slack.settings)


@pytest.mark.parametrize("form", ["", "&format=html"])
def test_email_takes_names_as_text(form):
    with mailbox() as box:
        settings = {**box.settings, "url": box.settings["url"] + form}
        send(settings, alert(job=MARKUP, details=MARKUP))
    (mail,) = box.mails
    page = mail.get_body(["html"])
    assert (mail["bcc"], bool(page)) == (None, bool(form))
    assert not page or "<img" not in page.get_content()


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(InputError, match=r"pip install .*\[apprise\]"):
        sender_for(Receiver("apprise", {"url": "mailto://127.0.0.1"}))
