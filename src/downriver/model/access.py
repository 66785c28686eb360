"""Tokens, callers, and the audit trail of who did what."""

from datetime import datetime
from enum import StrEnum

from downriver.model.values import Value


class TokenScope(StrEnum):
    SEND = "send"
    READ = "read"
    ADMIN = "admin"
    """Sends, reads and decides."""

    def covers(self, needed: "TokenScope") -> bool:
        return self is needed or self is TokenScope.ADMIN


class Token(Value, frozen=True):
    name: str
    scope: TokenScope
    created: datetime
    revoked: datetime | None = None
    expires: datetime | None = None
    suspended: bool = False
    """In a backup or a restored store, until someone resumes it."""

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and self.expires <= now


class NewToken(Value, frozen=True):
    name: str
    scope: TokenScope
    token: str
    """Given only this once. The store keeps its hash."""
    expires: datetime | None = None


class Caller(Value, frozen=True):
    name: str | None
    """That of the caller's token."""
    scope: TokenScope | None
    """None where a token is needed and none was given."""

    @property
    def actor(self) -> str:
        return f"token:{self.name}" if self.name else "anonymous"


class SignIn(Value, frozen=True, forbid_unknown_fields=True):
    token: str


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
