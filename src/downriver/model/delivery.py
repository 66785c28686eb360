"""What people are told about incidents, and how its delivery stands."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from downriver.model.anomalies import Resolution, Severity
from downriver.model.names import Name
from downriver.model.reports import Problem
from downriver.model.values import Value

# MERGED model.alerts


class AlertType(StrEnum):
    OPENED = "incident.opened"
    RECOVERED = "incident.recovered"
    CLOSED = "incident.closed"
    """It is over, but is not known to be back to what it was."""
    TEST = "alert.test"


class Trouble(Value, frozen=True):
    """What went wrong in one job."""

    job: Name
    job_id: str
    details: str


class Summary(Value, frozen=True):
    """An incident, cut to a size that suits a message."""

    id: str
    severity: Severity
    opened: datetime
    cause: Trouble
    effects: tuple[Trouble, ...]
    more_effects: int
    path: tuple[str, ...]
    at_risk: tuple[str, ...]
    more_at_risk: int
    owners: tuple[str, ...]


class Alert(Value, frozen=True):
    """As a webhook receives it."""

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


# MERGED model.publishing
# How publishing to another catalog stands.


class Request(Value, frozen=True):
    method: str
    path: str
    """After the catalog's URL."""
    body: Any = None


class Publication(Value, frozen=True):
    """A message is about one job or one dataset, or is one relayed event."""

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
