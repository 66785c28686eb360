"""What is special to each built-in notifier."""

import json
import logging
import re
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import msgspec
import pytest

from downriver.api.alerts import sender_for
from downriver.model.anomalies import Severity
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
from downriver.store.outbox import Message
from tests.alerts.receivers import PATIENT, TOKEN, endpoint, mailbox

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
