"""The record of who did what."""

from datetime import datetime
from enum import StrEnum

from downriver.model.values import Value


class ActionKind(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    ACCEPTED = "accepted"
    RESOLVED = "resolved"
    SILENCED = "silenced"
    LIFTED = "lifted"
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    RESTORED = "restored"
    CREATED = "created"
    REVOKED = "revoked"
    RESUMED = "resumed"


class Action(Value, frozen=True):
    time: datetime
    by: str
    """Such as `token:ana`, or `user:ana` for the operating system's user."""
    action: ActionKind
    subject: str
    """What it was done to, in words."""
    note: str | None = None
    incident_id: str | None = None
    silence_id: str | None = None
    job: str | None = None
    namespace: str | None = None


class ActionList(Value, frozen=True):
    actions: tuple[Action, ...]
