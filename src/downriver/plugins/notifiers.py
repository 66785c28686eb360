"""Notifiers deliver alerts to people. `kind` in a `[receivers.NAME]` table names one."""

import re
from collections.abc import Sequence
from typing import Protocol

from downriver.model.anomalies import Resolution
from downriver.model.delivery import Alert as Alert
from downriver.model.delivery import AlertType as AlertType
from downriver.model.delivery import RefusedError as RefusedError
from downriver.model.delivery import UndeliveredError as UndeliveredError
from downriver.model.errors import InputError as InputError
from downriver.plugins.registry import Registry

BREAKS = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
MAX_TITLE_LENGTH = 150
MAX_EFFECTS = 5
MAX_AT_RISK = 10


class Notifier(Protocol):
    """Delivers alerts to one receiver.

    A class with a `Settings` attribute is constructed with the rest of the receiver's table as
    `settings`, with each `${NAME}` expanded. Its constructor contacts nothing, and raises
    `InputError`, quoting no setting, if they are unusable.
    """

    def notify(self, alert: Alert, message_id: str) -> None:
        """Deliver an alert, or raise `UndeliveredError`. A retry has the same `message_id`."""


NOTIFIERS: Registry[Notifier] = Registry("notifiers")


def title(alert: Alert) -> str:
    """Put an alert into one line."""
    incident = alert.incident
    if alert.type is AlertType.TEST:
        return "A test from Downriver"
    # A notice that an earlier release left in the outbox has no resolution.
    start = f"{(alert.resolution or Resolution.RECOVERED).words}:"
    if incident is None:
        return f"{start} an earlier incident"
    if alert.type is AlertType.OPENED:
        start = f"{incident.severity.capitalize()}-severity incident in"
    return shortened(_one_line(f"{start} {incident.cause.name}"), MAX_TITLE_LENGTH)


def facts(alert: Alert) -> list[tuple[str, str]]:
    """List what an alert says, each fact as a label and one line of text."""
    incident = alert.incident
    if alert.type is AlertType.TEST:
        return [("Test", "Alerts for this receiver will arrive here.")]
    if incident is None:
        return [("Over", "What it was has been removed from the store.")]
    found = [("Was", incident.cause.details)]
    if alert.type is AlertType.OPENED:
        effects = [f"{effect.name}: {effect.details}" for effect in incident.effects]
        found = [
            ("Cause", incident.cause.details),
            *(("Then", text) for text in _first(effects, MAX_EFFECTS, incident.more_effects)),
            ("Path", " → ".join(incident.path)),
            ("At risk", ", ".join(_first(incident.at_risk, MAX_AT_RISK, incident.more_at_risk))),
            ("Owners", ", ".join(incident.owners)),
        ]
    found.append(("Began", f"{incident.opened:%Y-%m-%d %H:%M} UTC"))
    return [(label, _one_line(text)) for label, text in found if text.strip()]


def _first(items: Sequence[str], most: int, left_out: int) -> list[str]:
    more = len(items[most:]) + left_out
    return [*items[:most], *([f"and {more:,} more"] if more else [])]


def _one_line(text: str) -> str:
    return BREAKS.sub(" ", text).strip()


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
