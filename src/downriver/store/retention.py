"""The queries of retention: reading old runs and what still needs them, and deleting the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, func, select

from downriver.model.runs import FINISHED
from downriver.store import monitoring
from downriver.store.durable import absences, events
from downriver.store.entries import decompress
from downriver.store.graph_tables import accesses, facts, signatures
from downriver.store.log import PAGE
from downriver.store.monitoring import anomalies, dataset_events, histories, runs_of
from downriver.store.queries import delete_in, select_in
from downriver.store.runs import cursor, heartbeats, runs, superseded
from downriver.store.sources import later_sources

RunRow = Row[*tuple[Any, ...]]
Span = tuple[datetime, datetime]
LoggedRun = tuple[RunRow, list[int], frozenset[int], frozenset[int]]
"""A run, its events' `seq`s, the ingests that logged them, and those that sent them again."""

RUNS, SUPERSEDED = select(runs), select(superseded)
SOURCES = select(*events.c["seq", "ingest_id", "digest"])


class Subject(NamedTuple):
    id: str
    is_job: bool = True
    has_duplicates: bool = False

    @property
    def rows(self) -> ColumnElement[bool]:
        return runs_of(self.id, is_job=self.is_job)


def old_subjects(connection: Connection, horizon: datetime, more_than: int) -> list[Subject]:
    """List the jobs and datasets that have more than so many runs before the horizon."""
    jobs = select(runs.c.job_id, func.count(runs.c.duplicate_of)).group_by(runs.c.job_id)
    jobs = jobs.where(runs.c.last_seen < horizon, runs.c.job_id.is_not(None))
    datasets = select(dataset_events.c.dataset_id).where(dataset_events.c.time < horizon)
    datasets = datasets.group_by(dataset_events.c.dataset_id)
    enough = func.count() > more_than
    return [
        *(Subject(key, True, count > 0) for key, count in connection.execute(jobs.having(enough))),
        *(Subject(key, is_job=False) for key in connection.scalars(datasets.having(enough))),
    ]


def old_streams(connection: Connection, horizon: datetime) -> list[tuple[str, str]]:
    query = select(*runs.c["job_id", "id"]).where(runs.c.is_stream, runs.c.first_seen < horizon)
    return [(job_id, run_key) for job_id, run_key in connection.execute(query)]


def old_runs(connection: Connection, subject: Subject, horizon: datetime) -> Iterator[LoggedRun]:
    """Read a job's finished runs or a dataset's events from before the horizon, in event order."""
    query = RUNS.where(subject.rows, runs.c.last_seen < horizon, ~runs.c.is_stream)
    query = query.where(runs.c.state.in_(FINISHED)) if subject.is_job else query
    query = query.order_by(runs.c.last_seen, runs.c.id).execution_options(yield_per=PAGE)
    for page in connection.execute(query).partitions():
        seqs = {row.id: msgspec.msgpack.decode(row.events) for row in page}
        for seq, key in select_in(connection, SUPERSEDED, superseded.c.run_key, seqs):
            seqs[key].append(seq)
        every = [seq for its in seqs.values() for seq in its]
        logged = {row.seq: row for row in select_in(connection, SOURCES, events.c.seq, every)}
        later = later_sources(connection, (event.digest for event in logged.values()))
        for row in page:
            its = [logged[seq] for seq in seqs[row.id]]
            again = frozenset(key for event in its for key in later.get(event.digest, ()))
            yield row, seqs[row.id], frozenset(event.ingest_id for event in its), again


def runs_by_key(connection: Connection, keys: Collection[str]) -> dict[str, RunRow]:
    return {row.id: row for row in select_in(connection, RUNS, runs.c.id, keys)}


def duplicates(connection: Connection, horizon: datetime, skew: timedelta) -> dict[str, list[Span]]:
    """List when duplicate runs may have begun and ended, by the job that they duplicate."""
    query = select(*runs.c["duplicate_of", "first_seen", "last_seen"])
    query = query.where(runs.c.duplicate_of.is_not(None), runs.c.first_seen < horizon + skew)
    found = defaultdict(list)
    for mark, first, last in connection.execute(query):
        found[mark[1:]].append((first - skew, last + skew))
    return found


def is_examined(connection: Connection, subject_id: str, seq: int, horizon: datetime) -> bool:
    """Say whether the log is projected this far, and every detector has seen the old runs."""
    since = monitoring.read_stale(connection, [subject_id]).get(subject_id, horizon)
    position: int = connection.scalar(select(cursor.c.seq)) or 0
    is_unchecked = monitoring.read_unchecked(connection, subject_id)
    return position >= seq and since >= horizon and not is_unchecked


def unmixed_signatures(connection: Connection, subject: Subject) -> Iterator[tuple[str, bytes]]:
    """Read a subject's signatures, but for those whose runs are only partly duplicates."""
    unmixed = select(runs.c.signature_id).where(subject.rows).group_by(runs.c.signature_id)
    unmixed = unmixed.having(func.count(func.coalesce(runs.c.duplicate_of, "").distinct()) == 1)
    query = select(signatures.c.id, signatures.c.body).where(signatures.c.id.in_(unmixed))
    rows = connection.execute(query.execution_options(yield_per=PAGE))
    return ((signature_id, decompress(body)) for signature_id, body in rows)


def times_of_facts(connection: Connection, subject_id: str) -> set[datetime]:
    """List when each fact about a subject, or about a dataset that it names, was last stated."""
    named = select(accesses.c.dataset_id).where(accesses.c.signature_id == signatures.c.id)
    owners = {subject_id, *connection.scalars(named.where(signatures.c.job_id == subject_id))}
    rows = select_in(connection, select(facts.c.time), facts.c.owner_id, owners)
    return {time for (time,) in rows}


def first_heartbeats(
    connection: Connection, job_id: str, run_key: str, before: datetime, limit: int
) -> Sequence[RunRow]:
    query = select(*heartbeats.c["time", "behaviour"]).filter_by(job_id=job_id, run_key=run_key)
    query = query.where(heartbeats.c.time < before).order_by(*heartbeats.c["time", "id"])
    return connection.execute(query.limit(limit)).all()


def superseded_during(connection: Connection, run_key: str, gap: Span) -> dict[int, int]:
    """List the events of a period that no longer bear on a run, each with its ingest."""
    query = select(*events.c["seq", "ingest_id"]).join(superseded, superseded.c.seq == events.c.seq)
    query = query.filter_by(run_key=run_key).where(events.c.time > gap[0], events.c.time < gap[1])
    return {row.seq: row.ingest_id for row in connection.execute(query)}


def delete_runs(connection: Connection, subject_id: str, keys: Collection[str]) -> None:
    for column in (runs.c.id, superseded.c.run_key, dataset_events.c.id):
        delete_in(connection, column, keys)
    of_job = heartbeats.delete().where(heartbeats.c.job_id == subject_id)
    connection.execute(of_job.where(heartbeats.c.run_key.in_(keys)))


def delete_heartbeats(
    connection: Connection, job_id: str, run_key: str, gap: Span, seqs: Collection[int]
) -> None:
    delete_in(connection, superseded.c.seq, seqs)
    of_run = heartbeats.delete().filter_by(job_id=job_id, run_key=run_key)
    connection.execute(of_run.where(heartbeats.c.time > gap[0], heartbeats.c.time < gap[1]))


def delete_histories(connection: Connection, subject_id: str, before: datetime) -> None:
    """Delete the histories from which a replay would count some pruned runs twice."""
    of_subject = histories.delete().filter_by(subject_id=subject_id)
    connection.execute(of_subject.where(histories.c.through < before))


def delete_anomalies(
    connection: Connection, subject_id: str, before: datetime, kept: Collection[str]
) -> None:
    """Delete a subject's old anomalies and missing runs, which a replay would no longer find."""
    found = select(anomalies.c.id).filter_by(subject_id=subject_id).where(anomalies.c.time < before)
    missing = select(absences.c.id).join(runs, runs.c.id == absences.c.run_key)
    missing = missing.where(runs.c.job_id == subject_id, absences.c.due < before)
    for column, query in ((anomalies.c.id, found), (absences.c.id, missing)):
        delete_in(connection, column, set(connection.scalars(query)).difference(kept))
