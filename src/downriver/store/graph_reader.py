"""The stored form of the graph's records."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, select

from downriver.model.gaps import GapGroup
from downriver.model.graph import (
    Access,
    BundleRecord,
    Columns,
    Direction,
    EdgeRecord,
    Fact,
    FactRecord,
    GapRecord,
    JobActivity,
    JobVersion,
    ReadingRecord,
    SchemaRecord,
    Sightings,
    Sort,
    Spelling,
    WriteRecord,
    decode_columns,
)
from downriver.model.inference import Verdict
from downriver.model.lineage import Evidence, Usage, grouped
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.model.runs import Run, RunState, assemble_run, event_order
from downriver.store import log
from downriver.store.decisions import read_verdicts
from downriver.store.entries import decompress, read_logged
from downriver.store.graph_tables import (
    CREDITED_JOB,
    IS_INFERRED,
    accesses,
    bundle_ends,
    bundles,
    datasets,
    edges,
    facts,
    gap_keys,
    gaps,
    jobs,
    names,
    schemas,
    signatures,
)
from downriver.store.queries import CHUNK, Query, chunks, select_in
from downriver.store.runs import runs

NODE = datasets.c.node_id
SOURCE, TARGET = datasets.alias("source"), datasets.alias("target")
ACCESSED = select(NODE).join(accesses, accesses.c.dataset_id == datasets.c.id)
TOUCHED = ACCESSED.join(signatures, signatures.c.id == accesses.c.signature_id)
RUNS_TOUCHING = ACCESSED.join(runs, runs.c.signature_id == accesses.c.signature_id)
NODES = select(datasets.c.id).where(datasets.c.id == NODE)

# `_sighted` takes the first five columns of these.
_SPAN = signatures.c["first_seen", "last_seen", "sightings", "declared", "id"]
_EDGES = (
    select(*_SPAN, CREDITED_JOB, signatures.c.has_sql)
    .add_columns(*edges.c["evidence", "columns_known", "columns"])
    .add_columns(SOURCE.c.node_id, TARGET.c.node_id, edges.c.source_id, edges.c.target_id)
    .select_from(edges)
    .join(SOURCE, SOURCE.c.id == edges.c.source_id)
    .join(TARGET, TARGET.c.id == edges.c.target_id)
    .join(signatures, signatures.c.id == edges.c.signature_id)
)
KNOWN_EDGES = _EDGES.where(~IS_INFERRED)
INFERRED_EDGES = _EDGES.where(edges.c.evidence == Evidence.INFERRED)
BUNDLES = select(*_SPAN, CREDITED_JOB, signatures.c.has_sql, *bundles.c["evidence", "bundle_id"])
BUNDLES = BUNDLES.join(bundles, bundles.c.signature_id == signatures.c.id)
GAPS = select(*_SPAN, signatures.c.job_id, gaps.c.body)
GAPS = GAPS.join(gaps, gaps.c.signature_id == signatures.c.id)

GAP_KEYS = select(gap_keys.c.signature_id)
ANY_GAP = select(gaps.c.signature_id).limit(1)
ANY_BUNDLE = select(bundles.c.signature_id).limit(1)
ANY_INFERRED = select(edges.c.signature_id).where(IS_INFERRED).limit(1)
BUNDLE_ENDS = select(bundle_ends.c.bundle_id, bundle_ends.c.is_source, NODE)
BUNDLE_ENDS = BUNDLE_ENDS.join(datasets, datasets.c.id == bundle_ends.c.dataset_id)
ACTIVITY = select(
    signatures.c.job_id,
    func.min(signatures.c.first_seen),
    func.max(signatures.c.last_seen),
    func.max(case((signatures.c.declared, signatures.c.last_seen))),
).group_by(signatures.c.job_id)
COMPLETIONS = (
    select(runs.c.last_seen)
    .where(runs.c.job_id == bindparam("job"), runs.c.state == RunState.COMPLETED)
    .where(runs.c.signature_id.is_not(None))
    .order_by(runs.c.last_seen.desc())
)
VERSIONS = (
    select(*_SPAN, signatures.c.has_sql & signatures.c.reading.is_(None), NODE)
    .outerjoin(edges, edges.c.signature_id == signatures.c.id)
    .outerjoin(datasets, datasets.c.id == edges.c.target_id)
    .distinct()
)
_OTHER = accesses.alias().c
WRITES = exists().where(
    _OTHER.signature_id == accesses.c.signature_id, _OTHER.access != Access.READ
)
READINGS = (
    RUNS_TOUCHING.where(accesses.c.access == Access.READ, ~WRITES, runs.c.job_id.is_not(None))
    .add_columns(*runs.c["signature_id", "job_id", "user"])
    .add_columns(func.min(runs.c.first_seen), func.max(runs.c.last_seen), func.count())
    .add_columns(func.max(case((runs.c.state == RunState.DECLARED, 1), else_=0)))
    .group_by(NODE, *runs.c["signature_id", "job_id", "user"])
)
DROPS = RUNS_TOUCHING.add_columns(func.max(runs.c.last_seen)).group_by(NODE)
DROPS = DROPS.where(accesses.c.access == Access.DROP)
JOB_ACCESSES = TOUCHED.add_columns(accesses.c.access).distinct()
SPELLINGS = select(NODE, *datasets.c["id", "namespace", "name"], *names.c["namespace", "name"])
SPELLINGS = SPELLINGS.join(names, names.c.dataset_id == datasets.c.id)
JOBS = select(*jobs.c["id", "namespace", "name"])
NAMED = {
    "dataset": {
        names: SPELLINGS.with_only_columns(NODE, *names.c["namespace", "name", "id"]),
        datasets: select(NODE, *datasets.c["namespace", "name", "id"]),
    },
    "job": {jobs: JOBS.add_columns(jobs.c.id)},
}
SCHEMAS = select(schemas)
CURRENT_SCHEMAS = select(datasets.c.id, schemas.c["columns"])
CURRENT_SCHEMAS = CURRENT_SCHEMAS.join(schemas, schemas.c.id == datasets.c.schema_id)
SCHEMA_RECORDS = TOUCHED.where(accesses.c.schema_id.is_not(None)).with_only_columns(
    *signatures.c["first_seen", "id", "last_seen"],
    NODE,
    *accesses.c["access", "schema_is_stated", "schema_id"],
)
BODIES = select(signatures.c.id, signatures.c.body)
GAP_GROUPS = msgspec.msgpack.Decoder(list[GapGroup])


class _Measured(msgspec.Struct):
    metrics: dict[str, float] = {}


class StoredRecords:
    """The `GraphRecords` of a store, valid for one transaction."""

    def __init__(self, connection: Connection, at: datetime | None = None) -> None:
        self._connection = connection
        self.at = at

    @cached_property
    def has_bundles(self) -> bool:
        return self._connection.scalar(ANY_BUNDLE) is not None

    @cached_property
    def has_gaps(self) -> bool:
        return self._connection.scalar(ANY_GAP) is not None

    def nodes(self, limit: int | None = None) -> list[str]:
        return list(self._connection.scalars(NODES.limit(limit)))

    def seen_by_then(self, nodes: Iterable[str]) -> set[str]:
        if self.at is None:
            return set(nodes)
        query = self._by_then(TOUCHED, signatures.c.first_seen)
        return {node for (node,) in self._rows(query, NODE, nodes)}

    def edges(
        self, nodes: Collection[str] | None, direction: Direction, *, inferred: bool = False
    ) -> list[EdgeRecord]:
        if inferred and not self._has_inferred:
            return []
        near = SOURCE if direction == "downstream" else TARGET
        rows = self._rows(INFERRED_EDGES if inferred else KNOWN_EDGES, near.c.node_id, nodes)
        return [EdgeRecord(seen, *rest) for seen, rest in self._sighted(rows)]

    def bundles(self, nodes: set[str], but: set[str]) -> dict[str, BundleRecord]:
        ids = {row.bundle_id for row in self._rows(BUNDLE_ENDS, NODE, nodes)} - but
        rows = self._rows(BUNDLE_ENDS, bundle_ends.c.bundle_id, ids)
        ends = grouped(((key, is_source), node) for key, is_source, node in rows)
        sighted = self._sighted(self._rows(BUNDLES, bundles.c.bundle_id, ids))
        records = grouped((key, EdgeRecord(seen, *rest)) for seen, (*rest, key) in sighted)
        return {key: (ends[key, True], ends[key, False], records[key]) for key in ids}

    def gaps(self, keys: set[str] | None) -> list[GapRecord]:
        ids = keys and {key for (key,) in self._rows(GAP_KEYS, gap_keys.c.key, keys)}
        sighted = self._sighted(self._rows(GAPS, signatures.c.id, ids))
        return [(seen, job_id, GAP_GROUPS.decode(body)) for seen, (_, job_id, body) in sighted]

    def verdicts(self) -> dict[str, Verdict]:
        return read_verdicts(self._connection)

    def activity(self, job_ids: Collection[str]) -> dict[str, JobActivity]:
        rows = self._rows(ACTIVITY, signatures.c.job_id, job_ids)
        if self.at is None:
            return {job: JobActivity(*times) for job, *times in rows}
        query = (
            select(signatures.c.job_id, func.max(runs.c.last_seen))
            .join(runs, runs.c.signature_id == signatures.c.id)
            .where(signatures.c.declared, runs.c.last_seen <= self.at)
            .group_by(signatures.c.job_id)
        )
        declared = dict(self._rows(query, signatures.c.job_id, job_ids))
        return {job: JobActivity(first, last, declared.get(job)) for job, first, last, _ in rows}

    def completions(self, job_id: str, limit: int) -> list[datetime]:
        query = self._by_then(COMPLETIONS, runs.c.last_seen).limit(limit)
        return list(self._connection.scalars(query, {"job": job_id}))

    def versions(self, job_id: str) -> list[JobVersion]:
        found: dict[str, JobVersion] = {}
        rows = self._rows(VERSIONS, signatures.c.job_id, [job_id])
        for seen, (key, is_code, target) in self._sighted(rows):
            version = found.setdefault(key, JobVersion(seen, bool(is_code), set()))
            version.targets.update([target] if target else ())
        return list(found.values())

    def last_drops(self, nodes: Collection[str]) -> dict[str, datetime]:
        return dict(self._rows(self._by_then(DROPS, runs.c.last_seen), NODE, nodes))

    def is_seen_after(self, node: str, drop: datetime) -> bool:
        # A job's declaration says what it would write. A Dataset event says what is there.
        has_happened = runs.c.state.in_([RunState.RUNNING, RunState.COMPLETED])
        written = (accesses.c.access == Access.WRITE) & (has_happened | runs.c.job_id.is_(None))
        completed = (runs.c.state == RunState.COMPLETED) & (runs.c.first_seen > drop)
        read = (accesses.c.access == Access.READ) & completed
        query = RUNS_TOUCHING.where(runs.c.last_seen > drop, written | read).limit(1)
        return bool(self._rows(self._by_then(query, runs.c.first_seen), NODE, [node]))

    def accesses_of_job(self, job_id: str) -> set[tuple[str, str]]:
        return set(map(tuple, self._rows(JOB_ACCESSES, CREDITED_JOB, [job_id])))

    def spellings(self, nodes: Iterable[str]) -> list[Spelling]:
        rows = self._rows(SPELLINGS, NODE, nodes)
        return [Spelling(row[0], row[1], Name(*row[2:4]), Name(*row[4:])) for row in rows]

    def job_names(self, job_ids: Iterable[str]) -> dict[str, Name]:
        return {key: Name(*name) for key, *name in self._rows(JOBS, jobs.c.id, job_ids)}

    def named(self, sort: Sort, leaf: str | None) -> list[tuple[str, Name]]:
        rows = self._named(sort, "leaf", None if leaf is None else [leaf])
        return [(key, Name(namespace, name)) for key, namespace, name, _ in rows]

    def resolve_ids(self, sort: Sort, ids: Iterable[str]) -> dict[str, str]:
        return {row[-1]: row[0] for row in self._named(sort, "id", set(ids))}

    def facts(self, sort: Sort, ids: Iterable[str] | None, *wanted: Fact) -> list[FactRecord]:
        owner = NODE if sort == "dataset" else facts.c.owner_id
        rows = sorted(self._rows(_facts_query(sort, wanted), owner, ids))
        return [FactRecord._make((*row[:-1], msgspec.json.decode(row.value))) for row in rows]

    def schemas(self, schema_ids: Iterable[str]) -> dict[str, Columns]:
        rows = self._rows(SCHEMAS, schemas.c.id, schema_ids)
        return {key: decode_columns(columns) for key, columns in rows}

    def current_schemas(self, dataset_ids: Iterable[str]) -> dict[str, Columns]:
        rows = self._rows(CURRENT_SCHEMAS, datasets.c.id, dataset_ids)
        return {key: decode_columns(columns) for key, columns in rows}

    def schema_records(self, nodes: Iterable[str]) -> list[SchemaRecord]:
        return list(map(SchemaRecord._make, self._rows(SCHEMA_RECORDS, NODE, nodes)))

    def input_schemas(self, signature_id: str) -> dict[str, str | None]:
        query = ACCESSED.add_columns(datasets.c.schema_id).where(accesses.c.access == Access.READ)
        return dict(self._rows(query, accesses.c.signature_id, [signature_id]))

    def recent_writes(self, nodes: Iterable[str], limit: int) -> dict[str, list[WriteRecord]]:
        latest_first = runs.c.last_seen.desc(), runs.c.id
        age = func.row_number().over(partition_by=NODE, order_by=latest_first).label("age")
        writes = self._by_then(RUNS_TOUCHING, runs.c.last_seen).add_columns(runs.c.id, age)
        found = defaultdict(list)
        for chunk in chunks(nodes):
            aged = writes.where(accesses.c.access == Access.WRITE, NODE.in_(chunk)).subquery()
            query = select(aged.c.node_id, *runs.c["id", "state", "last_seen", "behaviour"])
            query = query.join(runs, runs.c.id == aged.c.id).where(aged.c.age <= limit)
            for node, key, state, time, did in self._connection.execute(query.order_by(aged.c.age)):
                seconds = msgspec.msgpack.decode(did, type=_Measured).metrics.get(DURATION)
                found[node].append(WriteRecord(key, state, time, seconds))
        return found

    def usage(self, nodes: Collection[str]) -> list[Usage]:
        reading = ACCESSED.with_only_columns(accesses.c.signature_id).where(
            NODE.in_(sorted(nodes)[:CHUNK]), accesses.c.access == Access.READ, ~WRITES
        )
        who = func.coalesce(runs.c.user, jobs.c.name).label("who")
        reported = (
            select(who, runs.c.last_seen, func.sum(runs.c.executions).label("reads"))
            .join(signatures, signatures.c.id == runs.c.signature_id)
            .join(jobs, jobs.c.id == runs.c.job_id)
            .where(runs.c.signature_id.in_(reading), runs.c.state != RunState.DECLARED)
            .where(runs.c.duplicate_of.is_(None))
            .group_by(who, runs.c.last_seen, signatures.c.priority)
            .subquery()
        )
        # A server that logs in two formats reports each read twice, with the same time.
        once = select(*reported.c["who", "last_seen"], func.max(reported.c.reads).label("reads"))
        each = once.group_by(*reported.c["who", "last_seen"]).subquery().c
        query = select(each.who, func.sum(each.reads), func.max(each.last_seen)).group_by(each.who)
        usage = [Usage(user, int(n), last) for user, n, last in self._connection.execute(query)]
        return sorted(usage, key=lambda use: (-use.reads, use.user))

    def readings(self, nodes: Collection[str]) -> list[ReadingRecord]:
        rows = self._rows(self._by_then(READINGS, runs.c.last_seen), NODE, nodes)
        return [
            ReadingRecord(Sightings(first, last, count, bool(declared)), key, job_id, node, user)
            for node, key, job_id, user, first, last, count, declared in rows
        ]

    def signatures(self, signature_ids: Iterable[str]) -> dict[str, bytes]:
        rows = self._rows(BODIES, signatures.c.id, signature_ids)
        return {key: decompress(body) for key, body in rows}

    def latest_run(self, signature_id: str) -> Run | None:
        return self._assembled(latest_events(self._connection, signature_id=signature_id))

    def run(self, run_key: str) -> Run | None:
        return self._assembled(latest_events(self._connection, id=run_key))

    @cached_property
    def _has_inferred(self) -> bool:
        return self._connection.scalar(ANY_INFERRED) is not None

    def _assembled(self, seqs: list[int]) -> Run | None:
        logged = sorted(log.read_at(self._connection, seqs), key=lambda entry: entry.digest)
        events = sorted((read_logged(entry.body) for entry in logged), key=event_order)
        return assemble_run(events) if events else None

    def _named(self, sort: Sort, column: str, values: Collection[str] | None) -> Iterator[Any]:
        for table, query in NAMED[sort].items():
            yield from self._rows(query, table.c[column], values)

    def _rows(
        self, query: Query, column: ColumnElement[Any], values: Iterable[str] | None
    ) -> Sequence[Any]:
        if values is None:
            return self._connection.execute(query).all()
        return select_in(self._connection, query, column, values)

    def _by_then(self, query: Query, time: ColumnElement[datetime]) -> Query:
        return query if self.at is None else query.where(time <= self.at)

    def _sighted(self, rows: Sequence[Any]) -> Iterator[tuple[Sightings, Sequence[Any]]]:
        """Turn the span at the start of each row into its signature's sightings until `at`."""
        until_then = {}
        if at := self.at:
            query = select(runs.c.signature_id, func.max(runs.c.last_seen), func.count())
            query = query.where(runs.c.first_seen <= at).group_by(runs.c.signature_id)
            rows = [row for row in rows if row.first_seen <= at]
            straddling = {row.id for row in rows if at < row.last_seen}
            for key, last, count in self._rows(query, runs.c.signature_id, straddling):
                until_then[key] = min(last, at), count
        for row in rows:
            last, count = until_then.get(row[4]) or row[1:3]
            yield Sightings(row[0], last, count, row[3]), row[4:]


def latest_events(connection: Connection, **which_runs: str) -> list[int]:
    """List the places in the log of the events of the latest run with these columns' values."""
    query = select(runs.c.events).order_by(runs.c.last_seen.desc(), runs.c.id).limit(1)
    places = connection.scalar(query.filter_by(**which_runs))
    return msgspec.msgpack.decode(places) if places else []


@cache
def _facts_query(sort: Sort, wanted: tuple[Fact, ...]) -> Query:
    owner = NODE if sort == "dataset" else facts.c.owner_id
    query = select(facts.c.time, facts.c.tiebreak, owner, facts.c.key, facts.c.value)
    if sort == "dataset":
        query = query.join(datasets, datasets.c.id == facts.c.owner_id)
    return query.where(facts.c.key.in_(wanted))
