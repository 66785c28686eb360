from collections.abc import Sequence
from datetime import UTC, datetime

from downriver.cli.terminal import show, table, warn, when
from downriver.cli.views.incidents import ID_SHOWN
from downriver.model.access import NewToken, Token
from downriver.model.audit import Action

NO_TOKENS = "No tokens, so `serve` stays on loopback. `downriver tokens create` makes one."


def show_tokens(tokens: Sequence[Token]) -> None:
    rows = [(t.name, t.scope, when(t.created), when(t.expires), _state(t)) for t in tokens]
    show(table(["name", "scope", "created", "expires", "state"], rows) if rows else NO_TOKENS)


def _state(token: Token) -> str:
    if token.revoked:
        return f"revoked {when(token.revoked)}"
    if token.has_expired(datetime.now(UTC)):
        return "expired"
    return "suspended" if token.suspended else "in force"


def show_new_token(made: NewToken, is_first: bool) -> None:
    """Only the token goes to stdout, so that a script can capture it."""
    warn(f"Created the {made.scope} token {made.name}. Copy it now: it is not shown again.")
    if made.expires:
        warn(f"It expires at {when(made.expires)}.")
    if is_first:
        warn("From now on, servers of this store ask every caller for a token.")
    print(made.token)


def show_actions(actions: Sequence[Action]) -> None:
    rows = [
        (when(a.time), a.by, a.action, a.subject, (a.incident_id or "")[:ID_SHOWN], a.note or "")
        for a in actions
    ]
    headers = ["when", "who", "did", "what", "incident", "note"]
    show(table(headers, rows) if rows else "Nobody has decided anything yet.")
