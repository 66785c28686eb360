"""Setting aside the events that were dated in the future when they arrived.

Such an event would outrank every true one until its date. Nobody knows when it happened, so it
stays in the log and shapes nothing. A failure still counts, as of its arrival.
"""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from downriver.model.reports import Problem
from downriver.model.times import explain_misdated
from downriver.projection.run_events import Placed
from downriver.store.derived import misdated
from downriver.store.queries import insert

FAILURES = ("FAIL", "ABORT")


def set_aside_misdated(connection: Connection, arrived: Sequence[Placed]) -> list[Placed]:
    """Records the misdated events for `status`, and gives the events that count."""
    rows = [
        {"seq": placed.logged.seq, "subject": _subject(placed), "stated": placed.stated}
        for placed in arrived
        if _is_misdated(placed)
    ]
    insert(connection, misdated, rows)
    return [p for p in arrived if not _is_misdated(p) or p.event.type in FAILURES]


def misdated_problems(connection: Connection) -> list[Problem]:
    """One for each job or dataset that has had such events."""
    query = select(misdated.c.subject, func.count(), func.max(misdated.c.stated))
    return [
        Problem(subject, explain_misdated(count, latest))
        for subject, count, latest in connection.execute(query.group_by(misdated.c.subject))
    ]


def _is_misdated(placed: Placed) -> bool:
    return placed.stated > placed.logged.time


def _subject(placed: Placed) -> str:
    return (placed.event.job or placed.event.outputs[0]).name
