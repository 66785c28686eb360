"""Makes and checks the secrets that open a server: tokens, and the page's sessions."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from secrets import token_hex
from typing import NamedTuple

from downriver.model.access import Token
from downriver.model.reports import Problem
from downriver.model.times import format_time
from downriver.store import access
from downriver.store.store import Store

# Lets a scanner of secrets, or a person, tell what it is.
PREFIX = "drv_"
SESSION_LASTS = timedelta(days=30)
EXPIRY_WARNING = timedelta(days=14)


class Keys(NamedTuple):
    tokens: dict[bytes, Token]
    """Those that are not revoked, by digest. Any may have expired or be suspended."""
    sessions: dict[bytes, Token]
    are_needed: bool


def new_secret() -> str:
    return PREFIX + token_hex(24)


def digest_of(secret: str) -> bytes:
    """Hash a secret. 192 random bits cannot be guessed, so a slow or salted hash adds nothing."""
    return sha256(secret.encode(errors="replace")).digest()


def read_keys(store: Store) -> Keys:
    with store.reading() as connection:
        every = access.read_tokens(connection)
        sessions = access.read_sessions(connection, datetime.now(UTC))
    standing = {key: token for key, token in every.items() if not token.revoked}
    signed_in = {key: standing[token] for key, token in sessions.items() if token in standing}
    return Keys(standing, signed_in, are_needed=bool(every))


def why_refused(token: Token, now: datetime) -> str | None:
    """Say why an unrevoked token does not work, and what to do. None where it works."""
    if token.expires and token.has_expired(now):
        return f"expired at {format_time(token.expires)}; `downriver tokens create` makes another"
    if token.suspended:
        return (
            "is suspended, since a restored store cannot know whether it was revoked; "
            f"if it was not, run `downriver tokens resume {token.name}`"
        )
    return None


def token_warnings(every: Iterable[Token]) -> list[Problem]:
    """List the tokens that have stopped working, or soon will, without being revoked."""
    now, warnings = datetime.now(UTC), []
    for token in (token for token in every if not token.revoked):
        where = f"the {token.scope} token {token.name}"
        if reason := why_refused(token, now):
            warnings.append(Problem(where, reason))
        elif token.expires and token.has_expired(now + EXPIRY_WARNING):
            warnings.append(Problem(where, f"expires at {format_time(token.expires)}"))
    return warnings


def begin_session(store: Store, token: str) -> str:
    secret, until = new_secret(), datetime.now(UTC) + SESSION_LASTS
    with store.writing() as connection:
        access.write_session(connection, digest_of(secret), digest_of(token), until)
    return secret


def end_session(store: Store, secret: str) -> None:
    with store.writing() as connection:
        access.delete_session(connection, digest_of(secret))
