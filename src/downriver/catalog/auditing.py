"""Saying who did a thing, for the record."""

import getpass
import os
from datetime import UTC, datetime

from downriver.model.audit import Action, ActionKind
from downriver.model.events import storable
from downriver.redaction import without_secrets


def action_by(
    by: str | None, action: ActionKind, subject: str, note: str | None = None, **about: str | None
) -> Action:
    """Done now; with no `by`, by the operating system's user."""
    actor = storable(by or f"user:{_user()}")
    safe_note = note and storable(without_secrets(note))
    return Action(datetime.now(UTC), actor, action, storable(subject), safe_note, **about)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container may run as a number that has no name.
        return str(os.getuid())
