"""Working out which run each arriving event belongs to.

A job's events with one run id are usually one run. Where the id is used again they are several,
and a late event can move the border between two. Only the runs around an event are read.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from downriver.model.events import Event
from downriver.model.names import id_of
from downriver.model.runs import event_order, is_milestone, later_run_key, run_starts
from downriver.store import log
from downriver.store.entries import read_logged
from downriver.store.runs import StoredRun, adjacent_run, stored_runs, superseded_seqs
from downriver.store.store import Connection


class LoggedEvent(NamedTuple):
    """An event, with its place in the log."""

    logged: log.Logged
    event: Event
    stated: datetime
    """Its `eventTime`. If that was in the future, `event.time` is when it arrived."""

    @property
    def is_from_future(self) -> bool:
        return self.stated > self.logged.time


@dataclass
class Assignment:
    """The runs that some arriving events make or change."""

    events: dict[str, list[LoggedEvent]] = field(default_factory=dict)
    """By the run's key, in order."""
    reuses: dict[str, str] = field(default_factory=dict)
    """For a run whose id an earlier one had, the key of the first such run."""
    earlier: dict[str, StoredRun] = field(default_factory=dict)
    """The stored runs that these replace."""
    reread: set[str] = field(default_factory=set)
    """The stored runs whose superseded events are among `events` too."""


def read_logged_event(logged: log.Logged) -> LoggedEvent:
    event = read_logged(logged.body)
    stated, event.time = event.time, min(event.time, logged.time)
    return LoggedEvent(logged, event, stated)


def assign_to_runs(connection: Connection, arrived: Sequence[LoggedEvent]) -> Assignment:
    by_id: defaultdict[str, list[LoggedEvent]] = defaultdict(list)
    for placed in arrived:
        by_id[_first_key(placed)].append(placed)
    firsts = {row.key: row for row in stored_runs(connection, by_id)}
    assigner = _Assigner(connection, [row for row in firsts.values() if not row.is_reused])
    for key, events in by_id.items():
        if key not in firsts:
            assigner.add(key, _divide(events, key, from_first=True))
            continue
        waiting = deque(sorted(events, key=_order))
        while waiting:
            assigner.assign_next(key, firsts[key], waiting)
    return assigner.assignment


def _first_key(placed: LoggedEvent) -> str:
    """Key a run by its id and its job's name as sent, since several jobs may use one id.

    Decisions are keyed by this, so it must not change between releases.
    """
    job, run_id = placed.event.job, placed.event.run_id
    return id_of(job, run_id) if job and run_id else placed.logged.digest.hex()


def _order(placed: LoggedEvent) -> tuple[tuple[datetime, int], bytes]:
    return event_order(placed.event), placed.logged.digest


def _divide(events: list[LoggedEvent], key: str, from_first: bool) -> dict[str, list[LoggedEvent]]:
    """Split one id's events into runs. With `from_first`, no run of that id comes before them."""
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
        seqs = [seq for row in needed for seq in row.seqs]
        self._read = {one.seq: read_logged_event(one) for one in log.read_at(connection, seqs)}

    def add(self, key: str, found: dict[str, list[LoggedEvent]]) -> None:
        self.assignment.events |= found
        self.assignment.reuses |= {run_key: key for run_key in found if run_key != key}

    def assign_next(self, key: str, first: StoredRun, waiting: deque[LoggedEvent]) -> None:
        """Assign the earliest waiting events, up to a stored run that they leave as it is."""
        row = first
        if first.is_reused:
            time = waiting[0].event.time
            row = adjacent_run(self._connection, key, time, is_later=False) or first
        from_first = row is first
        rows, arrived, events = list[StoredRun](), list[LoggedEvent](), list[LoggedEvent]()
        while True:
            rows.append(row)
            events += self._events(row.seqs)
            following = None
            if first.is_reused:
                following = adjacent_run(self._connection, key, row.first_seen, is_later=True)
            while waiting and not (following and waiting[0].event.time > following.first_seen):
                arrived.append(waiting.popleft())
                events.append(arrived[-1])
            found = _divide(events, key, from_first)
            for doubtful in self._in_doubt(rows, arrived, found):
                self.assignment.reread.add(doubtful)
                events += self._events(superseded_seqs(self._connection, doubtful))
            if any(one.key in self.assignment.reread for one in rows):
                found = _divide(events, key, from_first)
            if following is None or self._begins_anew(following, [*found.values()][-1]):
                break
            row = following
        self.add(key, found)
        self.assignment.earlier |= {one.key: one for one in rows}

    def _in_doubt(
        self, rows: list[StoredRun], arrived: list[LoggedEvent], found: dict[str, list[LoggedEvent]]
    ) -> list[str]:
        """List the stored runs whose superseded events may now belong to another run."""
        rows = [row for row in rows if row.has_superseded and row.key not in self.assignment.reread]
        if not rows:
            return []
        key_of = {placed.logged.seq: key for key, events in found.items() for placed in events}
        milestone = next((p.event.time for p in arrived if is_milestone(p.event)), None)
        return [
            row.key
            for row in rows
            if (milestone and milestone <= row.last_seen)
            or any(key_of[seq] != row.key for seq in row.seqs)
        ]

    def _begins_anew(self, row: StoredRun, before: list[LoggedEvent]) -> bool:
        (earliest,) = self._events(row.seqs[:1])
        is_after = before[-1].event.time < row.first_seen
        return is_after and len(before) in run_starts([p.event for p in (*before, earliest)])

    def _events(self, seqs: list[int]) -> list[LoggedEvent]:
        if missing := [seq for seq in seqs if seq not in self._read]:
            logged = log.read_at(self._connection, missing)
            self._read |= {one.seq: read_logged_event(one) for one in logged}
        return [self._read[seq] for seq in seqs]
