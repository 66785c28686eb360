"""What a notifier is, and how one is made from a receiver's settings."""

import re
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Protocol

import msgspec

from downriver.delivery.sending import Sender
from downriver.model.anomalies import Resolution
from downriver.model.delivery import Alert, AlertType, Summary
from downriver.model.settings import Receiver, ReceiverKind
from downriver.sources.http import expanded

# MERGED outbound.notifiers.notifier

# By name, since each takes long to import and most commands need none.
NOTIFIERS = {
    ReceiverKind.SLACK: "downriver.delivery.notifiers.slack:SlackNotifier",
    ReceiverKind.WEBHOOK: "downriver.delivery.notifiers.webhook:WebhookNotifier",
    ReceiverKind.APPRISE: "downriver.delivery.notifiers.apprise:AppriseNotifier",
}


class Notifier(Protocol):
    def __init__(self, receiver: Receiver) -> None:
        """Contacts nothing. Raises `InputError`, quoting no setting, where they are unusable."""

    def notify(self, alert: Alert, message_id: str) -> None:
        """Raises `UndeliveredError`. A retry has the same `message_id`."""


def sender_for(receiver: Receiver) -> Sender:
    """Raises `InputError` where this process cannot send to the receiver."""
    url, secret = expanded(receiver.url), expanded(receiver.secret)
    kind: type[Notifier] = resolve_name(NOTIFIERS[receiver.kind])
    notifier = kind(msgspec.structs.replace(receiver, url=url, secret=secret))
    return lambda message: notifier.notify(
        msgspec.json.decode(message.body, type=Alert), message.id
    )


# MERGED outbound.notifiers.wording
# An alert in words, for the notifiers that speak to people.

BREAKS = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
LONGEST_TITLE = 150
MAX_EFFECTS = 5
MAX_AT_RISK = 10


def title(alert: Alert) -> str:
    incident = alert.incident
    if alert.type is AlertType.TEST:
        return "A test from Downriver"
    # A notice that an earlier release left in the outbox has no resolution.
    start = f"{(alert.resolution or Resolution.RECOVERED).words}:"
    if incident is None:
        return f"{start} an earlier incident"
    if alert.type is AlertType.OPENED:
        start = f"{incident.severity.capitalize()}-severity incident in"
    return shortened(_one_line(f"{start} {incident.cause.job.name}"), LONGEST_TITLE)


def facts(alert: Alert) -> list[tuple[str, str]]:
    """Each is a label and one line of text."""
    if alert.type is AlertType.TEST:
        found = [("Test", "Alerts for this receiver will arrive here.")]
    elif alert.incident is None:
        found = [("Over", "What it was has been removed from the store.")]
    elif alert.type is not AlertType.OPENED:
        found = [("Was", alert.incident.cause.details), _since(alert.incident)]
    else:
        found = _facts_of(alert.incident)
    return [(label, _one_line(text)) for label, text in found if text.strip()]


def _facts_of(incident: Summary) -> list[tuple[str, str]]:
    effects = [f"{effect.job.name}: {effect.details}" for effect in incident.effects]
    return [
        ("Cause", incident.cause.details),
        *(("Then", text) for text in _first(effects, MAX_EFFECTS, incident.more_effects)),
        ("Path", " → ".join(incident.path)),
        ("At risk", ", ".join(_first(incident.at_risk, MAX_AT_RISK, incident.more_at_risk))),
        ("Owners", ", ".join(incident.owners)),
        _since(incident),
    ]


def _since(incident: Summary) -> tuple[str, str]:
    return "Began", f"{incident.opened:%Y-%m-%d %H:%M} UTC"


def _first(items: Sequence[str], most: int, left_out: int) -> list[str]:
    more = len(items[most:]) + left_out
    return [*items[:most], *([f"and {more:,} more"] if more else [])]


def _one_line(text: str) -> str:
    return BREAKS.sub(" ", text).strip()


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
