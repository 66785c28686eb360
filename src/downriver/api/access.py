"""The catalog's methods for tokens, and for the record of who did what."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from secrets import token_hex
from typing import NamedTuple

from msgspec.structs import replace

from downriver.api.base import OpenStore, action_by, bounded, moment_of
from downriver.model.access import Action, ActionKind, NewToken, Token, TokenScope
from downriver.model.errors import InputError, UnknownNameError, one_of
from downriver.model.reports import Problem
from downriver.model.times import format_time
from downriver.store import access
from downriver.store.access import read_tokens, record_action
from downriver.store.store import Connection, Store

# Lets a scanner of secrets, or a person, recognise a token.
PREFIX = "drv_"
NAME = re.compile(r"\w[\w.@+-]{0,63}")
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
        every = read_tokens(connection)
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


class AccessMethods(OpenStore):
    def create_token(
        self,
        name: str,
        *,
        scope: str,
        expires: timedelta | date | str | None = None,
        by: str | None = None,
    ) -> NewToken:
        """Create a `send`, `read` or `admin` token. From the first one on, servers ask for one.

        It `expires` after a length of time, at a time, or never. It replaces one of the same name
        that has expired or is suspended.
        """
        allowed = one_of(TokenScope, scope, "a scope")
        if not NAME.fullmatch(name):
            raise InputError(f"a token's name is up to 64 letters, digits and ._@+-, not {name!r}")
        secret = new_secret()
        action = action_by(by, ActionKind.CREATED, f"the {allowed} token {name}")
        token = Token(name, allowed, action.time, expires=_expiry(expires, action.time))
        with self._store.writing() as connection:
            if found := _unrevoked(connection).get(name):
                if not why_refused(found[1], action.time):
                    taken = f"a token is named {name!r} already"
                    raise InputError(f"{taken}; revoke it, or name another")
                _revoke(connection, *found, by)
            access.write_token(connection, digest_of(secret), token)
            record_action(connection, action)
        return NewToken(name, allowed, secret, token.expires)

    def tokens(self) -> list[Token]:
        """List the tokens, oldest first, revoked ones too."""
        with self._store.reading() as connection:
            return list(read_tokens(connection).values())

    def revoke_token(self, name: str, *, by: str | None = None) -> Token:
        """Revoke a token and its sessions. Every server refuses them within a second."""
        with self._store.writing() as connection:
            return _revoke(connection, *_named(connection, name), by)

    def resume_tokens(self, *names: str, by: str | None = None) -> list[Token]:
        """Let suspended tokens of a restored store work again. Gives those that were suspended."""
        resumed = []
        with self._store.writing() as connection:
            for name in names:
                digest, token = _named(connection, name)
                if token.suspended:
                    access.mark_valid(connection, digest)
                    access.delete_sessions_of(connection, digest)
                    subject = f"the {token.scope} token {name}"
                    record_action(connection, action_by(by, ActionKind.RESUMED, subject))
                    resumed.append(replace(token, suspended=False))
        return resumed

    def audit(self, *, limit: int = 100) -> list[Action]:
        """Who decided what, and who made and revoked tokens. The latest first."""
        with self._store.reading() as connection:
            return access.latest_actions(connection, bounded(limit))


def _expiry(expires: timedelta | date | str | None, now: datetime) -> datetime | None:
    try:
        moment = now + expires if isinstance(expires, timedelta) else moment_of(expires)
    except OverflowError:
        raise InputError("a token must expire before the year 10000, or never") from None
    if moment and moment <= now:
        raise InputError(f"a token cannot expire at {format_time(moment)}, which has passed")
    return moment


def _unrevoked(connection: Connection) -> dict[str, tuple[bytes, Token]]:
    return {t.name: (key, t) for key, t in read_tokens(connection).items() if not t.revoked}


def _named(connection: Connection, name: str) -> tuple[bytes, Token]:
    if found := _unrevoked(connection).get(name):
        return found
    raise UnknownNameError(f"no token in force is named {name!r}; `downriver tokens` lists them")


def _revoke(connection: Connection, digest: bytes, token: Token, by: str | None) -> Token:
    action = action_by(by, ActionKind.REVOKED, f"the {token.scope} token {token.name}")
    access.mark_revoked(connection, digest, action.time)
    record_action(connection, action)
    return replace(token, revoked=action.time, suspended=False)
