"""The catalog's methods for tokens, and for the record of who did what."""

import re
from datetime import date, datetime, timedelta

from msgspec.structs import replace

from downriver.api.base import OpenStore, action_by, bounded, moment_of
from downriver.api.keys import digest_of, new_secret, why_refused
from downriver.model.access import Action, ActionKind, NewToken, Token, TokenScope
from downriver.model.errors import InputError, UnknownNameError, one_of
from downriver.model.times import format_time
from downriver.store.access import (
    delete_sessions_of,
    latest_actions,
    mark_revoked,
    mark_valid,
    read_tokens,
    record_action,
    write_token,
)
from downriver.store.store import Connection

NAME = re.compile(r"\w[\w.@+-]{0,63}")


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
                    raise InputError(
                        f"a token is named {name!r} already; revoke it, or name another"
                    )
                _revoke(connection, *found, by)
            write_token(connection, digest_of(secret), token)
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
                    mark_valid(connection, digest)
                    delete_sessions_of(connection, digest)
                    subject = f"the {token.scope} token {name}"
                    record_action(connection, action_by(by, ActionKind.RESUMED, subject))
                    resumed.append(replace(token, suspended=False))
        return resumed

    def audit(self, *, limit: int = 100) -> list[Action]:
        """Who decided what, and who made and revoked tokens. The latest first."""
        with self._store.reading() as connection:
            return latest_actions(connection, bounded(limit))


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
    mark_revoked(connection, digest, action.time)
    record_action(connection, action)
    return replace(token, revoked=action.time, suspended=False)
