"""Alerts, and the state of their delivery and of publishing."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from downriver.model.anomalies import Resolution, Severity
from downriver.model.names import Name
from downriver.model.reports import Problem
from downriver.model.values import Value


class UndeliveredError(Exception):
    """A message was not delivered, and will be tried again.

    The text is stored and shown, so it must hold no URL and no secret.
    """

    def __init__(self, reason: str, retry_after: timedelta = timedelta(0)) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RefusedError(UndeliveredError):
    """A message was not delivered, and trying again will not help."""


class CrashedError(UndeliveredError):
    """A catalog answered 500, which it does both when it is ill and for what it cannot read."""


class AlertType(StrEnum):
    OPENED = "incident.opened"
    RECOVERED = "incident.recovered"
    CLOSED = "incident.closed"
    """It is over, but is not known to be back to what it was."""
    TEST = "alert.test"


class Fault(Value, frozen=True):
    """What went wrong in one job or, where no job is known, in one dataset."""

    job: Name | None
    job_id: str | None
    details: str
    dataset: str | None = None

    @property
    def name(self) -> str:
        return self.job.name if self.job else self.dataset or ""


class Summary(Value, frozen=True):
    """An incident, cut to a size that suits a message."""

    id: str
    severity: Severity
    opened: datetime
    cause: Fault
    effects: tuple[Fault, ...]
    more_effects: int
    path: tuple[str, ...]
    at_risk: tuple[str, ...]
    more_at_risk: int
    owners: tuple[str, ...]


class Alert(Value, frozen=True):
    """A message about an incident, as the outbox holds it and a webhook receives it."""

    type: AlertType
    timestamp: datetime
    link: str
    incident: Summary | None
    """None in a test, and at the end of something that has since been forgotten."""
    resolution: Resolution | None = None
    """How the incident ended."""


class DeliveryStatus(StrEnum):
    WAITING = "waiting"
    SENT = "sent"
    FAILED = "failed"


class Delivery(Value, frozen=True):
    """One message to one receiver."""

    id: str
    receiver: str
    subject: str
    status: DeliveryStatus
    created: datetime
    attempts: int
    next_attempt: datetime | None
    error: str | None
    """Why the last attempt failed."""


class Request(Value, frozen=True):
    method: str
    path: str
    """After the catalog's URL."""
    body: Any = None


class Publication(Value, frozen=True):
    """How publishing to one catalog went. A message is of one job, dataset or relayed event."""

    catalog: str
    sent: int
    """In a dry run, the messages that would be sent."""
    waiting: int
    error: str | None
    """Why they wait."""
    refused: tuple[Problem, ...]
    """What the catalog did not take, or not whole. It is kept, and tried again."""
    left_out: dict[str, int]
    """How much was not sent because this kind of catalog has no place for it, by reason."""
    requests: tuple[Request, ...]
    """Only in a dry run."""
