"""Projecting a group of events: putting their runs together, and passing those to the graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, compress
from typing import Any

import msgspec

from downriver.lineage.projection import GraphWriter, mentions_in, record_mentions
from downriver.lineage.signatures import signature_of, sql_of
from downriver.model.facets import Environment, Statement, read_facet
from downriver.model.names import Identities
from downriver.model.runs import FINISHED, assemble_run, is_streaming, still_relevant
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.monitoring.behaviour import is_measured, read_behaviour
from downriver.projection.deduplication import mark_duplicates
from downriver.projection.run_events import LoggedEvent, assign_to_runs, read_logged_event
from downriver.store import log, runs
from downriver.store.incidents import mark_changed
from downriver.store.monitoring import DatasetEvent, add_dataset_events, later_readers, mark_stale
from downriver.store.runs import StoredRun
from downriver.store.store import Connection

Row = dict[str, Any]

FAILURES = ("FAIL", "ABORT")


class RunProjection:
    """What a group of events changes. Making one only reads the store; then call `write`."""

    def __init__(
        self, connection: Connection, group: Sequence[log.Logged], identities: Identities
    ) -> None:
        self._connection = connection
        self._identities = identities
        self._graph = GraphWriter(connection, identities)
        self._new = {logged.seq for logged in group}
        self._runs: list[Row] = []
        self._superseded: list[Row] = []
        self._dataset_events: list[DatasetEvent] = []
        self._stale: list[tuple[str, datetime]] = []
        """The jobs that detection must examine again, and from when."""
        self._changed: list[tuple[str, datetime]] = []
        """The jobs and signatures whose incidents may have changed, and from when."""

        # An event from the future would outrank every true one until its date, and nobody knows
        # when it happened. So it only stays in the log. A failure counts, as of its arrival.
        arrived = list(map(read_logged_event, group))
        self._future = [_future_row(one) for one in arrived if one.is_from_future]
        arrived = [e for e in arrived if not e.is_from_future or e.event.type in FAILURES]

        self._mentions = mentions_in((one.event for one in arrived), identities)
        self._assigned = assigned = assign_to_runs(connection, arrived)
        grown = {key: was for key, was in assigned.earlier.items() if self._only_grows(was)}
        self._removed = assigned.earlier.keys() - grown.keys()
        for key in self._removed:
            self._remove(assigned.earlier[key])
        for key, events in _job_by_job(assigned.events):
            self._add(key, events, grown.get(key))
        self._heartbeats = list(self._heartbeat_rows())
        self.longest = max(map(len, assigned.events.values()), default=0)
        """The most events that one of the runs was put together from."""

    def write(self) -> None:
        connection, assigned = self._connection, self._assigned
        runs.add_future_events(connection, self._future)
        merged = record_mentions(connection, self._mentions)
        runs.write_runs(connection, self._runs, self._removed)
        runs.write_run_events(connection, self._heartbeats, self._superseded, assigned.reread)
        self._graph.write(merged)
        former = [was.signature_id for was in assigned.earlier.values() if was.signature_id]
        runs.count_pruned(connection, assigned.events, former)
        add_dataset_events(connection, self._dataset_events)
        ends = [(run["signature_id"] or "", run["last_seen"]) for run in self._runs]
        readers = later_readers(connection, dict(sorted(ends, reverse=True)))
        duplicates = mark_duplicates(connection, self._runs, merged)
        mark_stale(connection, [*self._stale, *readers, *duplicates])
        mark_changed(connection, [*self._changed, *((key, BEFORE_ANY_EVENT) for key in merged)])

    def _only_grows(self, was: StoredRun) -> bool:
        """Say whether a stored run keeps all its events, and loses none to another run."""
        return {one.logged.seq for one in self._assigned.events.get(was.key, ())} >= set(was.seqs)

    def _remove(self, was: StoredRun) -> None:
        self._stale.append((was.job_id, was.first_seen))
        self._changed.append((was.job_id, was.first_seen))
        if was.signature_id:
            self._graph.leave(was.signature_id)

    def _add(self, key: str, events: list[LoggedEvent], was: StoredRun | None) -> None:
        relevant = list(compress(events, still_relevant([one.event for one in events])))
        seqs = [one.logged.seq for one in relevant]
        if len(seqs) < len(events):
            passed = {one.logged.seq for one in events}.difference(seqs)
            self._superseded += [{"seq": seq, "run_key": key} for seq in passed]
        run = assemble_run([one.event for one in relevant])
        job_id = self._identities.job_id(run.job) if run.job else None
        sql = sql_of(run)

        signature_id, signature = signature_of(run, job_id, sql) or (None, None)
        former = was.signature_id if was else None
        if signature_id and signature:
            during, is_new = (run.first_seen, run.last_seen), signature_id != former
            self._graph.sight(signature_id, signature, job_id, during, is_new_to_run=is_new)
        if former and former != signature_id:
            self._graph.leave(former)

        # A declaration is never profiled, so its SQL need not be analysed for that.
        behaviour = read_behaviour(run, sql if run.run_id else None)
        statement = read_facet(run.run_facets, Statement)
        environment = read_facet(run.run_facets, Environment)
        is_production = environment is None or environment.production
        is_usage = behaviour.statement_kind == "select" and not run.outputs
        row = {
            "id": key,
            "reuses": self._assigned.reuses.get(key),
            "job_id": job_id,
            "run_id": run.run_id,
            "state": run.state,
            "first_seen": run.first_seen,
            "last_seen": run.last_seen,
            "signature_id": signature_id,
            "events": msgspec.msgpack.encode(seqs),
            "behaviour": msgspec.msgpack.encode(behaviour),
            "profiled": run.state in FINISHED and is_production and not is_usage,
            "user": statement.user if statement else None,
            "executions": behaviour.executions,
            "is_stream": is_production and is_streaming(run.job_facets),
        }
        self._runs.append(row)
        if owner := job_id or signature_id:
            self._changed.append((owner, run.first_seen))
        if job_id:
            self._stale += [(job_id, since) for since in self._changed_since(row, events, was)]
        elif is_measured(run, behaviour):
            dataset = self._identities.dataset_id(next(iter(run.outputs)))
            event = DatasetEvent(key, dataset, run.last_seen, bool(behaviour.metrics))
            self._dataset_events.append(event)

    def _changed_since(
        self, row: Row, events: list[LoggedEvent], was: StoredRun | None
    ) -> Iterator[datetime]:
        """Yield the times from which a run's job must be examined again."""
        if was and was.profiled:
            yield was.last_seen
        if row["profiled"]:
            yield row["last_seen"]
        if row["is_stream"] or (was and was.is_stream):
            now = row["signature_id"], row["is_stream"]
            is_same = was and (was.signature_id, was.is_stream) == now
            times = (e.event.time for e in events if e.logged.seq in self._new or not is_same)
            yield next(times, row["first_seen"])

    def _heartbeat_rows(self) -> Iterator[Row]:
        """Yield a row for each RUNNING event, since a run may only later prove to be a stream."""
        for key, events in self._assigned.events.items():
            for logged, event, _ in events:
                is_heartbeat = event.type == "RUNNING" and event.run_id is not None
                if is_heartbeat and event.job and (self._removed or logged.seq in self._new):
                    behaviour = read_behaviour(assemble_run([event]), None)
                    yield {
                        "id": logged.digest.hex(),
                        "job_id": self._identities.job_id(event.job),
                        "run_key": key,
                        "time": event.time,
                        "behaviour": msgspec.msgpack.encode(behaviour),
                    }


def _job_by_job(events: dict[str, list[LoggedEvent]]) -> Iterator[tuple[str, list[LoggedEvent]]]:
    """Put each job's runs together, so that SQL which it repeats is read once."""
    by_job = defaultdict(list)
    for key, its in events.items():
        by_job[its[0].event.job].append((key, its))
    return chain.from_iterable(by_job.values())


def _future_row(one: LoggedEvent) -> Row:
    subject = one.event.job or one.event.outputs[0]
    return {"seq": one.logged.seq, "subject": subject.name, "stated": one.stated}
