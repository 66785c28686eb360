"""Reading what monitoring observes: runs, heartbeats and Dataset events, and what they name."""

import heapq
from collections.abc import Collection, Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, Connection, bindparam, exists, func, null, select

from downriver.model.graph import Access
from downriver.model.lineage import grouped
from downriver.model.profiles import RunBehaviour
from downriver.plugins.detectors import Observation
from downriver.store.durable import releases
from downriver.store.graph_tables import accesses, datasets, jobs, signatures
from downriver.store.monitoring import dataset_events, histories
from downriver.store.queries import Query, select_in, upsert
from downriver.store.runs import heartbeats, runs

BEHAVIOUR = msgspec.msgpack.Decoder(RunBehaviour)
READ_AT_ONCE = 2_000
RUNS_TO_KNOW_A_QUERY = 3

Accesses = tuple[list[str], list[str], dict[str, str]]
"""The ids of the datasets that are read and written, and of the schemas that are stated."""


class ObservedRow(NamedTuple):
    """A finished run, a heartbeat with its stream's run, or a Dataset event, which has no job."""

    id: str
    time: datetime
    heartbeat: bytes | None
    run_key: str
    job_id: str | None
    run_id: str
    state: str
    first_seen: datetime
    signature_id: str | None
    behaviour: bytes
    user: str | None
    is_stream: bool


class Continuation(NamedTuple):
    """A saved history, and the observations that follow it."""

    state: bytes
    through: datetime
    rows: list[ObservedRow]


def _page(query: Query, subject: Column[str], time: Column[datetime], key: Column[str]) -> Query:
    """Select what is after a time; or at that time and after a key, unless that is null."""
    after = bindparam("after", type_=time.type)
    query = query.where(subject == bindparam("subject"), time >= after)
    query = query.where((time > after) | (key > bindparam("key")))
    return query.order_by(time, key).limit(READ_AT_ONCE)


_OF_RUN = (runs.c.id.label("run_key"), *runs.c[ObservedRow._fields[4:]])
_RUNS = select(runs.c.id, runs.c.last_seen, null(), *_OF_RUN)
FINISHED = _RUNS.where(runs.c.profiled, runs.c.duplicate_of.is_(None))
RUN_PAGE = _page(FINISHED, *runs.c["job_id", "last_seen", "id"])
HEARTBEAT_PAGE = _page(
    select(*heartbeats.c["id", "time", "behaviour"], *_OF_RUN)
    .join(runs, runs.c.id == heartbeats.c.run_key)
    .where(runs.c.is_stream),
    *heartbeats.c["job_id", "time", "id"],
)
DATASET_PAGE = _page(
    _RUNS.join(dataset_events, dataset_events.c.id == runs.c.id),
    *dataset_events.c["dataset_id", "time", "id"],
)
_PAGES = histories.alias().c
_LAST_PAGE = select(func.max(_PAGES.page)).where(_PAGES.subject_id == histories.c.subject_id)
_IS_LATEST = histories.c.page == _LAST_PAGE.scalar_subquery()
BATCH_HISTORIES = select(*histories.c["subject_id", "state", "through"]).where(
    _IS_LATEST, ~exists().where(heartbeats.c.job_id == histories.c.subject_id)
)
_IS_LATER = (runs.c.job_id == histories.c.subject_id) & (runs.c.last_seen > histories.c.through)
LATER_RUNS = FINISHED.join_from(histories, runs, _IS_LATER).where(_IS_LATEST).limit(READ_AT_ONCE)
# Ordered so that a writer's schema comes last, and counts.
ACCESSES = select(accesses).order_by(*accesses.c["access", "name_id"])


def continuations(connection: Connection, subject_ids: Collection[str]) -> dict[str, Continuation]:
    """Read several batch jobs' latest histories and later runs, unless those runs are many."""
    subject = histories.c.subject_id
    saved = select_in(connection, BATCH_HISTORIES, subject, subject_ids)
    found = select_in(connection, LATER_RUNS, subject, [row.subject_id for row in saved])
    if len(found) >= READ_AT_ONCE:
        return {}
    later = grouped(
        (row.job_id, row)
        for row in sorted(map(ObservedRow._make, found), key=attrgetter("time", "id"))
    )
    return {key: Continuation(state, end, later[key]) for key, state, end in saved if later[key]}


def observations_after(
    connection: Connection, subject_id: str, time: datetime
) -> Iterator[ObservedRow]:
    """Read a job's or a dataset's observations, in event order."""

    def pages(query: Query) -> Iterator[ObservedRow]:
        asked = {"subject": subject_id, "after": time, "key": None}
        while page := _rows(connection, query, asked):
            yield from page
            if len(page) < READ_AT_ONCE:
                return
            asked |= {"after": page[-1].time, "key": page[-1].id}

    row = None
    for row in heapq.merge(pages(HEARTBEAT_PAGE), pages(RUN_PAGE), key=attrgetter("time")):
        yield row
    if row is None:
        yield from pages(DATASET_PAGE)


def latest_times(
    connection: Connection, job_id: str, limit: int, until: datetime | None
) -> list[list[datetime]]:
    """List when a job's last runs ended, and when its last heartbeats came, latest first."""
    found = []
    for time, job in (runs.c["last_seen", "job_id"], heartbeats.c["time", "job_id"]):
        query = select(time).where(job == job_id).order_by(time.desc()).limit(limit)
        found.append(list(connection.scalars(query.where(time <= until) if until else query)))
    return found


def run_from_the_end(connection: Connection, job_id: str, back: int) -> list[ObservedRow]:
    query = FINISHED.where(runs.c.job_id == job_id).limit(1).offset(back)
    return _rows(connection, query.order_by(runs.c.last_seen.desc(), runs.c.id.desc()))


def runs_by_id(connection: Connection, job_id: str, prefix: str) -> list[ObservedRow]:
    """Find up to two finished runs whose id begins so."""
    query = FINISHED.where(func.substr(runs.c.run_id, 1, len(prefix)) == prefix)
    return _rows(connection, query.where(runs.c.job_id == job_id).limit(2))


def runs_during(
    connection: Connection, job_id: str, start: datetime, end: datetime | None
) -> Iterator[ObservedRow]:
    query = FINISHED.where(runs.c.job_id == job_id, runs.c.last_seen >= start)
    query = query.where(runs.c.last_seen < end) if end else query
    return map(ObservedRow._make, connection.execute(query.order_by(runs.c.last_seen, runs.c.id)))


def accesses_of(connection: Connection, signature_ids: Collection[str]) -> dict[str, Accesses]:
    found = select_in(connection, ACCESSES, accesses.c.signature_id, signature_ids)
    rows = grouped((row.signature_id, row) for row in found)
    return {
        key: (
            sorted({row.dataset_id for row in rows[key] if row.access == Access.READ}),
            sorted({row.dataset_id for row in rows[key] if row.access == Access.WRITE}),
            {r.dataset_id: r.schema_id for r in rows[key] if r.schema_is_stated and r.schema_id},
        )
        for key in signature_ids
    }


def aliases_of(connection: Connection, dataset_ids: Collection[str]) -> set[str]:
    other = datasets.alias()
    query = select(other.c.id).join(datasets, datasets.c.node_id == other.c.node_id)
    return {key for (key,) in select_in(connection, query, datasets.c.id, dataset_ids)}


def job_with_same_query(connection: Connection, run: Observation) -> str | None:
    """Name another job that had run this run's query often enough to know it."""
    reading = select(signatures.c.reading).filter_by(id=run.signature_id).scalar_subquery()
    query = (
        select(jobs.c.name)
        .select_from(signatures.join(runs, runs.c.signature_id == signatures.c.id))
        .join(jobs, jobs.c.id == signatures.c.job_id)
        .where(signatures.c.reading == reading, signatures.c.job_id != run.subject_id)
        .where(runs.c.last_seen < run.began)
        .group_by(jobs.c.name)
        # By their times, since two formats of one log report the same runs.
        .having(func.count(runs.c.last_seen.distinct()) >= RUNS_TO_KNOW_A_QUERY)
    )
    return min(connection.scalars(query), default=None)


def add_release(connection: Connection, marks: Collection[str], until: datetime) -> None:
    upsert(connection, releases, [{"mark": mark, "until": until} for mark in sorted(marks)])


def has_release(connection: Connection, time: datetime, marks: Collection[str] = ()) -> bool:
    """Say whether anything, or any of these marks, was accepted ahead for a run at this time."""
    query = select(releases.c.mark).where(releases.c.until >= time).limit(1)
    return bool(connection.scalar(query.where(releases.c.mark.in_(marks)) if marks else query))


def _rows(connection: Connection, query: Query, *asked: dict[str, Any]) -> list[ObservedRow]:
    return list(map(ObservedRow._make, connection.execute(query, *asked).all()))
