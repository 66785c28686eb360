"""Working out which run each arriving event belongs to.

A job's events with one run id are usually one run. Where the id is used again they are several,
and a late event can move the border between two. Only the runs around an event are read.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, bindparam, exists, func, select

from downriver.model.events import Event
from downriver.model.names import id_of
from downriver.model.reports import Problem
from downriver.model.runs import event_order, is_milestone, later_run_key, run_starts
from downriver.model.times import explain_misdated
from downriver.store import log
from downriver.store.entries import read_logged
from downriver.store.queries import insert, select_in
from downriver.store.runs import misdated, runs, superseded

# MERGED projection.run_events

StoredRun = Row[*tuple[Any, ...]]

_LATER = runs.alias()
STORED = select(
    *runs.c["id", "job_id", "events", "signature_id", "first_seen", "last_seen"],
    *runs.c["profiled", "is_stream"],
    exists().where(superseded.c.run_key == runs.c.id).label("has_superseded"),
    exists().where(_LATER.c.reuses == runs.c.id).label("is_reused"),
)
_REUSING = STORED.where(runs.c.reuses == bindparam("key")).limit(1)
PREVIOUS = _REUSING.where(runs.c.first_seen < bindparam("time")).order_by(runs.c.first_seen.desc())
NEXT = _REUSING.where(runs.c.first_seen > bindparam("time")).order_by(runs.c.first_seen)
SUPERSEDED = select(superseded.c.seq).where(superseded.c.run_key == bindparam("key"))


class Placed(NamedTuple):
    logged: log.Logged
    event: Event
    stated: datetime
    """Its `eventTime`. If that was in the future, `event.time` is when it arrived."""


@dataclass
class Assignment:
    """The runs that some arriving events make or change."""

    events: dict[str, list[Placed]] = field(default_factory=dict)
    """By the run's key, in order."""
    reuses: dict[str, str] = field(default_factory=dict)
    """For a run whose id an earlier one had, the key of the first such run."""
    earlier: dict[str, StoredRun] = field(default_factory=dict)
    """The stored runs that these replace."""
    reread: set[str] = field(default_factory=set)
    """The stored runs whose superseded events are among `events` too."""


def read_placed(logged: log.Logged) -> Placed:
    event = read_logged(logged.body)
    stated, event.time = event.time, min(event.time, logged.time)
    return Placed(logged, event, stated)


def assign_to_runs(connection: Connection, arrived: Sequence[Placed]) -> Assignment:
    by_id: defaultdict[str, list[Placed]] = defaultdict(list)
    for placed in arrived:
        by_id[_first_key(placed)].append(placed)
    firsts = {row.id: row for row in select_in(connection, STORED, runs.c.id, by_id)}
    assigner = _Assigner(connection, [row for row in firsts.values() if not row.is_reused])
    for key, events in by_id.items():
        waiting = deque(sorted(events, key=_order))
        while waiting:
            assigner.assign_next(key, firsts.get(key), waiting)
    return assigner.assignment


def _first_key(placed: Placed) -> str:
    """With its job's name as sent, since a run id that is no UUID may be used by several.

    Decisions are keyed by this, so it must not change between releases.
    """
    job, run_id = placed.event.job, placed.event.run_id
    return id_of(job, run_id) if job and run_id else placed.logged.digest.hex()


def _order(placed: Placed) -> tuple[tuple[datetime, int], bytes]:
    return event_order(placed.event), placed.logged.digest


def _seqs(row: StoredRun) -> list[int]:
    return msgspec.msgpack.decode(row.events, type=list[int])


def _divide(events: list[Placed], key: str, from_first: bool) -> dict[str, list[Placed]]:
    """The runs among one id's events. With `from_first`, no run of that id comes before them."""
    events.sort(key=_order)
    starts = [0, *run_starts([placed.event for placed in events])]
    keys = [key] if from_first else []
    keys += [later_run_key(key, events[start].event.time) for start in starts[len(keys) :]]
    parts = [events[start:end] for start, end in pairwise([*starts, len(events)])]
    return dict(zip(keys, parts, strict=True))


class _Assigner:
    def __init__(self, connection: Connection, needed: Sequence[StoredRun]) -> None:
        self.assignment = Assignment()
        self._connection = connection
        seqs = [seq for row in needed for seq in _seqs(row)]
        self._read = {one.seq: read_placed(one) for one in log.read_at(connection, seqs)}

    def assign_next(self, key: str, first: StoredRun | None, waiting: deque[Placed]) -> None:
        """Assigns the earliest waiting events, up to a stored run that they leave as it is."""
        row = first
        if first and first.is_reused:
            asked = {"key": key, "time": waiting[0].event.time}
            row = self._connection.execute(PREVIOUS, asked).first() or first
        from_first = row is first
        rows, arrived, events = list[StoredRun](), list[Placed](), list[Placed]()
        while True:
            following = None
            if first and row:
                rows.append(row)
                events += self._events(_seqs(row))
                if first.is_reused:
                    asked = {"key": key, "time": row.first_seen}
                    following = self._connection.execute(NEXT, asked).first()
            while waiting and not (following and waiting[0].event.time > following.first_seen):
                arrived.append(waiting.popleft())
                events.append(arrived[-1])
            found = _divide(events, key, from_first)
            for unsettled in self._unsettled(rows, arrived, found):
                self.assignment.reread.add(unsettled)
                events += self._events([*self._connection.scalars(SUPERSEDED, {"key": unsettled})])
            if any(one.id in self.assignment.reread for one in rows):
                found = _divide(events, key, from_first)
            if following is None or self._begins_anew(following, [*found.values()][-1]):
                break
            row = following
        self.assignment.events |= found
        self.assignment.reuses |= {run_key: key for run_key in found if run_key != key}
        self.assignment.earlier |= {one.id: one for one in rows}

    def _unsettled(
        self, rows: list[StoredRun], arrived: list[Placed], found: dict[str, list[Placed]]
    ) -> list[str]:
        """The stored runs whose superseded events may now belong to another run."""
        rows = [row for row in rows if row.has_superseded and row.id not in self.assignment.reread]
        if not rows:
            return []
        key_of = {placed.logged.seq: key for key, events in found.items() for placed in events}
        milestone = next((p.event.time for p in arrived if is_milestone(p.event)), None)
        return [
            row.id
            for row in rows
            if (milestone and milestone <= row.last_seen)
            or any(key_of[seq] != row.id for seq in _seqs(row))
        ]

    def _begins_anew(self, row: StoredRun, before: list[Placed]) -> bool:
        (opening,) = self._events(_seqs(row)[:1])
        is_after = before[-1].event.time < row.first_seen
        return is_after and len(before) in run_starts([p.event for p in (*before, opening)])

    def _events(self, seqs: list[int]) -> list[Placed]:
        if missing := [seq for seq in seqs if seq not in self._read]:
            logged = log.read_at(self._connection, missing)
            self._read |= {one.seq: read_placed(one) for one in logged}
        return [self._read[seq] for seq in seqs]


# MERGED projection.misdated
# Setting aside the events that were dated in the future when they arrived.
#
# Such an event would outrank every true one until its date. Nobody knows when it happened, so it
# stays in the log and signatures nothing. A failure still counts, as of its arrival.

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
