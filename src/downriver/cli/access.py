"""The `tokens` command with its subcommands, and `audit`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Context, Typer

from downriver.api.catalog import open_catalog
from downriver.cli.incidents import ID_SHOWN
from downriver.cli.options import (
    AsJson,
    Limit,
    Store,
    argument,
    duration_of,
    flag,
    hand_down,
    option,
)
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import print_json, show, table, warn
from downriver.model.access import Action, NewToken, Token
from downriver.model.errors import InputError
from downriver.model.formatting import when

NO_TOKENS = "No tokens, so `serve` stays on loopback. `downriver tokens create` makes one."

app = Typer(rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", help="Whose it is, such as ana or airflow.")]


@app.callback(invoke_without_command=True)
def tokens(context: Context, store: Store = None, as_json: AsJson = False) -> None:
    """List, create, revoke and resume the server's tokens."""
    if not hand_down(context, store=store, as_json=as_json):
        list_tokens(store, as_json)


@app.command("list")
def list_tokens(store: Store = None, as_json: AsJson = False) -> None:
    """List them, revoked ones too."""
    with existing_catalog(store) as catalog:
        found = catalog.tokens()
    rows = [(t.name, t.scope, when(t.created), when(t.expires), _state(t)) for t in found]
    listing = table(["name", "scope", "created", "expires", "state"], rows) if rows else NO_TOKENS
    print_json({"tokens": found}) if as_json else show(listing)


@app.command()
def create(
    name: Name,
    scope: str = option(
        "SCOPE", "send, read, or admin: both, and deciding.", "--scope", default=...
    ),
    expires: str | None = option(
        "WHEN", "After a time such as 90d, or at a date. By default, never."
    ),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Make one, and print it this once."""
    ending = expires if expires is None or "-" in expires else duration_of(expires, "--expires")
    with open_catalog(store) as catalog:
        made = catalog.create_token(name, scope=scope, expires=ending)
        is_first = len(catalog.tokens()) == 1
    print_json(made) if as_json else show_new_token(made, is_first)


@app.command()
def revoke(name: Name, store: Store = None, as_json: AsJson = False) -> None:
    """End one, and sign out those who used it."""
    with existing_catalog(store, must_exist=True) as catalog:
        token = catalog.revoke_token(name)
    print_json(token) if as_json else show(f"Revoked the {token.scope} token {token.name}.")


@app.command()
def resume(
    names: list[str] | None = argument("NAME", "Tokens that were not revoked since.", default=None),
    every: bool = flag("--all", "Every suspended token, even one that was revoked since."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Let the suspended tokens of a restored store work again."""
    if bool(names) == every:
        raise InputError("give the tokens' names, or --all; `downriver tokens` lists them")
    with existing_catalog(store, must_exist=True) as catalog:
        chosen = names or [token.name for token in catalog.tokens() if token.suspended]
        resumed = catalog.resume_tokens(*chosen)
    message = f"Resumed {', '.join(token.name for token in resumed) or 'none: none was suspended'}."
    print_json({"tokens": resumed}) if as_json else show(message)


def audit(limit: Limit = 100, store: Store = None, as_json: AsJson = False) -> None:
    """List who accepted, silenced or confirmed what."""
    with existing_catalog(store) as catalog:
        found = catalog.audit(limit=limit)
    print_json({"actions": found}) if as_json else show_actions(found)


def _state(token: Token) -> str:
    if token.revoked:
        return f"revoked {when(token.revoked)}"
    if token.has_expired(datetime.now(UTC)):
        return "expired"
    return "suspended" if token.suspended else "in force"


def show_new_token(made: NewToken, is_first: bool) -> None:
    """Print a new token. Only the token goes to stdout, so that a script can capture it."""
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
