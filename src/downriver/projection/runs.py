"""Projecting a group of events: put their runs together, and pass them to the graph."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from downriver.lineage.edges import signature_of
from downriver.lineage.projection import GraphWriter
from downriver.lineage.registry import Registry
from downriver.model.facets import Environment, Statement, read_facet
from downriver.model.names import Identities
from downriver.model.runs import FINISHED, Checkpoint, assemble_run, is_streaming, still_telling
from downriver.monitoring.behaviour import read_behaviour
from downriver.monitoring.code import sql_of
from downriver.monitoring.projection import Staleness
from downriver.projection.deduplication import mark_echoes
from downriver.projection.run_events import (
    Assignment,
    Placed,
    StoredRun,
    assign_to_runs,
    read_placed,
    set_aside_misdated,
)
from downriver.store import checkpoints, durable, log
from downriver.store.graph_tables import signatures
from downriver.store.queries import delete_in, insert, select_in, upsert
from downriver.store.runs import heartbeats, runs, superseded

# MERGED projection.stand_ins
# Counting pruned runs towards the runs that stand in for them, and towards their signatures.

STAND_INS = select(runs.c.signature_id, durable.checkpoints.c.body).join(
    runs, runs.c.id == durable.checkpoints.c.run_key
)
COUNTS = select(runs.c.signature_id, func.count()).group_by(runs.c.signature_id)
ADD_EXECUTIONS = (
    runs.update()
    .where(runs.c.id == bindparam("run"))
    .values(executions=runs.c.executions + bindparam("more"))
)
RESTATE = signatures.update().where(signatures.c.id == bindparam("signature"))


def count_pruned(connection: Connection, run_keys: Iterable[str], former: Iterable[str]) -> None:
    """Call this after these runs are written anew. `former` are the signatures they had."""
    if checkpoints.latest_horizon(connection) is None:
        return
    found = checkpoints.of_runs(connection, run_keys)
    add_executions(connection, {key: _executions_of(found[key]) for key in found})
    theirs = select_in(connection, select(runs.c.signature_id), runs.c.id, found)
    signature_ids = {*former, *(signature_id for (signature_id,) in theirs if signature_id)}
    sightings: Counter[str] = Counter()
    for signature_id, body in select_in(connection, STAND_INS, runs.c.signature_id, signature_ids):
        sightings[signature_id] += checkpoints.BODY.decode(body).runs
    for signature_id, kept in select_in(connection, COUNTS, runs.c.signature_id, sightings):
        connection.execute(
            RESTATE, {"signature": signature_id, "sightings": kept + sightings[signature_id]}
        )


def _executions_of(checkpoint: Checkpoint) -> int:
    return 0 if checkpoint.since else checkpoint.totals.executions


def add_executions(connection: Connection, by_run: Mapping[str, int]) -> None:
    if by_run:
        connection.execute(ADD_EXECUTIONS, [{"run": k, "more": n} for k, n in by_run.items()])


# MERGED projection.runs


def project_events(
    connection: Connection, group: Sequence[log.Logged], identities: Identities
) -> int:
    """Gives the most events that any one of their runs was put together from."""
    registry = Registry(connection, identities)
    arrived = set_aside_misdated(connection, [read_placed(logged) for logged in group])
    merged = registry.record([placed.event for placed in arrived])
    assigned = assign_to_runs(connection, arrived)
    by_run, new = assigned.events, {placed.logged.seq for placed in arrived}

    graph, staleness, rows = GraphWriter(connection, registry), Staleness(), []
    grown = _remove_redivided(connection, assigned, graph, staleness)
    for key, events in by_run.items():
        was = grown.get(key)
        row = _run_row(events, registry, graph, was.signature_id if was else None)
        rows.append({"id": key, "reuses": assigned.reuses.get(key), **row})
        if was and was.profiled:
            staleness.mark(row["job_id"], was.last_seen)
        if row["profiled"]:
            staleness.mark(row["job_id"], row["last_seen"])
        if row["is_stream"] or (was and was.is_stream):
            is_same = was and (was.signature_id, was.is_stream) == (
                row["signature_id"],
                row["is_stream"],
            )
            news = (p.event.time for p in events if p.logged.seq in new or not is_same)
            staleness.mark(row["job_id"], next(news, row["first_seen"]))
    upsert(connection, runs, rows)
    has_moved = len(grown) < len(assigned.earlier)
    beat_rows = [
        _beat_row(key, placed, registry)
        for key, events in by_run.items()
        for placed in events
        if _is_beat(placed) and (has_moved or placed.logged.seq in new)
    ]
    upsert(connection, heartbeats, beat_rows)
    delete_in(connection, superseded.c.run_key, assigned.reread)
    insert(connection, superseded, _superseded_rows(by_run, rows))
    graph.write(merged)
    count_pruned(connection, by_run, (row.signature_id for row in assigned.earlier.values()))
    mark_echoes(connection, rows, merged, staleness)
    staleness.mark_later_readers(connection, rows)
    staleness.write(connection)
    return max(map(len, by_run.values()), default=0)


def _remove_redivided(
    connection: Connection, assigned: Assignment, graph: GraphWriter, staleness: Staleness
) -> dict[str, StoredRun]:
    """Removes the stored runs that lose events to another run. Gives those that only grow."""
    grown = {}
    for key, was in assigned.earlier.items():
        seqs = {placed.logged.seq for placed in assigned.events.get(key, ())}
        if seqs.issuperset(msgspec.msgpack.decode(was.events)):
            grown[key] = was
            continue
        staleness.mark(was.job_id, was.first_seen)
        if was.signature_id:
            graph.leave(was.signature_id)
    delete_in(connection, runs.c.id, assigned.earlier.keys() - grown.keys())
    return grown


def _run_row(
    placed: list[Placed], registry: Registry, graph: GraphWriter, earlier_signature: str | None
) -> dict[str, Any]:
    telling = list(compress(placed, still_telling([item.event for item in placed])))
    run = assemble_run([item.event for item in telling])
    job_id = registry.job_id(run.job) if run.job else None
    sql = sql_of(run)
    signature_id, signature = signature_of(run, job_id, sql) or (None, None)
    if signature_id and signature:
        during = (run.first_seen, run.last_seen)
        graph.sight(
            signature_id, signature, job_id, during, is_new_to_run=signature_id != earlier_signature
        )
    if earlier_signature and earlier_signature != signature_id:
        graph.leave(earlier_signature)
    did = read_behaviour(run, sql)
    statement = read_facet(run.run_facets, Statement)
    environment = read_facet(run.run_facets, Environment)
    is_production = environment is None or environment.production
    is_usage = did.statement_kind == "select" and not run.outputs
    return {
        "job_id": job_id,
        "run_id": run.run_id,
        "state": run.state,
        "first_seen": run.first_seen,
        "last_seen": run.last_seen,
        "signature_id": signature_id,
        "events": msgspec.msgpack.encode([item.logged.seq for item in telling]),
        "behaviour": msgspec.msgpack.encode(did),
        "profiled": run.state in FINISHED and is_production and not is_usage,
        "user": statement.user if statement else None,
        "executions": did.executions,
        "is_stream": is_production and is_streaming(run.job_facets),
    }


def _superseded_rows(
    by_run: dict[str, list[Placed]], rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    return [
        {"seq": seq, "run_key": row["id"]}
        for row in rows
        if len(placed := by_run[row["id"]]) > 2
        for seq in {p.logged.seq for p in placed}.difference(msgspec.msgpack.decode(row["events"]))
    ]


def _is_beat(placed: Placed) -> bool:
    return placed.event.type == "RUNNING" and placed.event.run_id is not None


def _beat_row(run_key: str, placed: Placed, registry: Registry) -> dict[str, Any]:
    """Whether its run is a stream may not be known yet."""
    run = assemble_run([placed.event])
    return {
        "id": placed.logged.digest.hex(),
        "job_id": registry.job_id(run.job) if run.job else None,
        "run_key": run_key,
        "time": run.last_seen,
        "behaviour": msgspec.msgpack.encode(read_behaviour(run, None)),
    }
