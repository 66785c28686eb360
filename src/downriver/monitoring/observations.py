"""A job's finished runs and its streams' beats, in event order."""

import heapq
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Column, Connection, bindparam, null, select

from downriver.model.profiles import RunBehaviour
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.store.queries import Query
from downriver.store.runs import heartbeats, runs


class Occasion(NamedTuple):
    id: str
    time: datetime
    beat: bytes | None
    """Only a stream's beat has one."""
    run_key: str
    job_id: str
    run_id: str
    state: str
    first_seen: datetime
    signature_id: str | None
    behaviour: bytes
    user: str | None
    is_stream: bool


BEHAVIOUR = msgspec.msgpack.Decoder(RunBehaviour)
READ_AT_ONCE = 2_000

_OF_RUN = (
    runs.c.id.label("run_key"),
    *runs.c[
        "job_id", "run_id", "state", "first_seen", "signature_id", "behaviour", "user", "is_stream"
    ],
)
FINISHED = select(runs.c.id, runs.c.last_seen.label("time"), null().label("beat"), *_OF_RUN).where(
    runs.c.profiled, runs.c.duplicate_of.is_(None)
)
BEATS = (
    select(heartbeats.c.id, heartbeats.c.time, heartbeats.c.behaviour.label("beat"), *_OF_RUN)
    .join(runs, runs.c.id == heartbeats.c.run_key)
    .where(runs.c.is_stream)
)


def _page_of(query: Query, job: Column[str], time: Column[datetime], key: Column[str]) -> Query:
    """After a time; or at that time and after a key, unless that is null."""
    after = bindparam("after", type_=time.type)
    query = query.where(job == bindparam("job"), time >= after)
    query = query.where((time > after) | (key > bindparam("key")))
    return query.order_by(time, key).limit(READ_AT_ONCE)


PAGES = (
    _page_of(BEATS, *heartbeats.c["job_id", "time", "id"]),
    _page_of(FINISHED, *runs.c["job_id", "last_seen", "id"]),
)


def occasions_after(
    connection: Connection, job_id: str, time: datetime | None
) -> Iterator[Occasion]:
    each = (_in_pages(connection, query, job_id, time or BEFORE_ANY_EVENT) for query in PAGES)
    return heapq.merge(*each, key=lambda row: row.time)


def _in_pages(
    connection: Connection, query: Query, job_id: str, after: datetime
) -> Iterator[Occasion]:
    key = None
    while True:
        page = connection.execute(query, {"job": job_id, "after": after, "key": key}).all()
        yield from map(Occasion._make, page)
        if len(page) < READ_AT_ONCE:
            return
        after, key = page[-1].time, page[-1].id
