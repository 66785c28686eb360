"""Stores tokens, the page's sessions, and the audit trail. A secret is kept only as a digest."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Row, select, text

from downriver.model.access import Action, ActionKind, Token, TokenScope
from downriver.store.durable import actions, sessions, tokens
from downriver.store.queries import select_in

MAX_SESSIONS_OF_A_TOKEN = 1_000


def read_tokens(connection: Connection) -> dict[bytes, Token]:
    """Read all tokens by digest, oldest first, revoked ones too."""
    rows = connection.execute(select(tokens).order_by(tokens.c.created)).all()
    here = _store_identity(connection) if rows else None
    return {
        row.digest: Token(
            row.name,
            TokenScope(row.scope),
            row.created,
            row.revoked,
            row.expires,
            suspended=not row.revoked and row.valid_in != here,
        )
        for row in rows
    }


def write_token(connection: Connection, digest: bytes, token: Token) -> None:
    row = {"name": token.name, "scope": token.scope.value, "created": token.created}
    lasting = {"expires": token.expires, "valid_in": _store_identity(connection)}
    connection.execute(tokens.insert().values(digest=digest, **row, **lasting))


def suspend_all(connection: Connection) -> None:
    """Suspend the tokens of a copy, which will not hear of later revocations."""
    connection.execute(tokens.update().values(valid_in=None))
    connection.execute(sessions.delete())


def mark_valid(connection: Connection, digest: bytes) -> None:
    update = tokens.update().where(tokens.c.digest == digest)
    connection.execute(update.values(valid_in=_store_identity(connection)))


def _store_identity(connection: Connection) -> str:
    """Identify this store. A restored dump gets a new table id; a replica keeps the old one."""
    if connection.dialect.name == "sqlite":
        return "file"
    return str(connection.scalar(text("SELECT 'tokens'::regclass::oid::text")))


def mark_revoked(connection: Connection, digest: bytes, now: datetime) -> None:
    """Revoke a token. Its row stays, since a store that has ever had a token asks for one."""
    connection.execute(tokens.update().where(tokens.c.digest == digest).values(revoked=now))
    delete_sessions_of(connection, digest)


def delete_sessions_of(connection: Connection, token: bytes) -> None:
    connection.execute(sessions.delete().where(sessions.c.token_digest == token))


def read_sessions(connection: Connection, now: datetime) -> dict[bytes, bytes]:
    """Map the digest of each live session to that of its token."""
    rows = connection.execute(select(sessions).where(sessions.c.until > now))
    return {row.digest: row.token_digest for row in rows}


def write_session(connection: Connection, digest: bytes, token: bytes, until: datetime) -> None:
    connection.execute(sessions.insert().values(digest=digest, token_digest=token, until=until))
    latest_first = (
        select(sessions.c.digest)
        .where(sessions.c.token_digest == token)
        .order_by(sessions.c.until.desc())
    )
    oldest = latest_first.offset(MAX_SESSIONS_OF_A_TOKEN)
    connection.execute(sessions.delete().where(sessions.c.digest.in_(oldest)))


def delete_session(connection: Connection, digest: bytes) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == digest))


RECORDED = select(*actions.c[Action.__struct_fields__])
LATEST_FIRST = RECORDED.order_by(actions.c.seq.desc())


def record_action(connection: Connection, action: Action) -> None:
    connection.execute(actions.insert().values(asdict(action)))


def latest_actions(connection: Connection, limit: int) -> list[Action]:
    return [_action(row) for row in connection.execute(LATEST_FIRST.limit(limit))]


def actions_on(connection: Connection, anomaly_ids: Iterable[str]) -> dict[str, list[Action]]:
    """Read actions, by the anomaly whose id the incident had at the time."""
    found: dict[str, list[Action]] = {}
    for row in select_in(connection, RECORDED, actions.c.incident_id, anomaly_ids):
        found.setdefault(row.incident_id, []).append(_action(row))
    return found


def silencings(connection: Connection, silence_ids: Iterable[str]) -> dict[str, Action]:
    """Find the action that last began each silence."""
    query = RECORDED.where(actions.c.action == ActionKind.SILENCED.value).order_by(actions.c.seq)
    rows = select_in(connection, query, actions.c.silence_id, silence_ids)
    return {row.silence_id: _action(row) for row in rows}


def _action(row: Row[*tuple[Any, ...]]) -> Action:
    time, by, action, *rest = row
    return Action(time, by, ActionKind(action), *rest)
