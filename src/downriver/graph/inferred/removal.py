"""Correcting what data alone said of redundancy, by what the graph and people know."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from downriver.graph.details import usage_of
from downriver.graph.inferred.labels import dataset_ids
from downriver.graph.inferred.placing import SETTLED
from downriver.graph.inferred.report import database_of
from downriver.graph.lineage_graph import LineageGraph
from downriver.model.flows import Flow, Verdict
from downriver.model.inferred import (
    MAY_BE_THE_ORIGINAL,
    NEEDS_A_VALUE,
    Drift,
    Redundancy,
    RemovalCandidate,
    ReplicaGroup,
    ScannedTable,
)
from downriver.redaction import REMOVED
from downriver.redaction.hashing import HASH

NEVER_COMPARED = "it was never compared in full: run `downriver infer` again"
STILL_NEEDED = "a table that is offered in its place is made from it"


def reviewed(
    graph: LineageGraph, found: Redundancy, flows: Sequence[Flow], scanned: Sequence[ScannedTable]
) -> Redundancy:
    """Offer only what was proved, on flows that stand and are known to run that way.

    The degrees of replication stay as they were measured.
    """
    copies, ids = _Copies(flows, scanned), dataset_ids(graph.connection, scanned)
    offered, kept = copies.sorted_out(found, ids)
    watched = {
        database
        for database in {database_of(candidate.table) for candidate in (*offered, *kept)}
        if usage_of(graph.connection, {ids[t] for t in ids if database_of(t) == database})
    }

    def with_readers(candidates: Iterable[RemovalCandidate]) -> Iterator[RemovalCandidate]:
        for own in candidates:
            readers = _readers(graph, ids.get(own.table))
            yield replace(own, read_by=readers, usage_known=database_of(own.table) in watched)

    groups = map(copies.regrouped, found.groups)
    return replace(
        found,
        groups=tuple(group for group in groups if len(group.tables) > 1),
        drifted=tuple(filter(None, map(copies.recounted, found.drifted))),
        removal_candidates=tuple(sorted(with_readers(offered), key=lambda c: bool(c.read_by))),
        not_offered=tuple(with_readers(kept)),
        sampled=copies.sampled,
    )


def _readers(graph: LineageGraph, node: str | None) -> tuple[str, ...]:
    """The jobs that make something of it, then whoever only queries it."""
    if node is None:
        return ()
    job_ids = {arc.job_id for arc in graph.known_arcs([node], "downstream") if arc.target != node}
    jobs = sorted(job.name for job in graph.jobs(job_ids).values() if job.id in job_ids)
    users = [use.user for use in usage_of(graph.connection, {node})]
    return tuple(dict.fromkeys([*jobs, *users]))


def _needed(sources: Iterable[str], needs: Mapping[str, set[str]]) -> set[str]:
    """Gather all that these tables are made again from, through any chain of offered tables."""
    found, waiting = set(sources), list(sources)
    while waiting:
        fresh = needs.get(waiting.pop(), set()) - found
        found |= fresh
        waiting += fresh
    return found


class _Copies:
    def __init__(self, flows: Sequence[Flow], scanned: Sequence[ScannedTable]) -> None:
        self._accepted = {
            (f.source, f.target): f for f in flows if f.verdict is not Verdict.REJECTED
        }
        self._rejected = {(f.source, f.target) for f in flows} - self._accepted.keys()
        self._tables = {table.table: table for table in scanned}
        self.sampled = tuple(table.table for table in scanned if table.rows_read < table.rows)

    def is_rejected(self, one: str, other: str) -> bool:
        return (one, other) in self._rejected or (other, one) in self._rejected

    def sorted_out(
        self, found: Redundancy, ids: Mapping[str, str]
    ) -> tuple[list[RemovalCandidate], list[RemovalCandidate]]:
        """Split the candidates into those that are offered and those that are not."""
        offered, kept = [], []
        needs: dict[str, set[str]] = {}
        for candidate in (*found.removal_candidates, *found.not_offered):
            table, was_offered = candidate.table, candidate in found.removal_candidates
            if any(self._is_ruled_out(source, table) for source in candidate.sources):
                continue
            flows = [self._accepted.get((source, table)) for source in candidate.sources]
            is_known = all(f and (was_offered or f.direction in SETTLED) for f in flows)
            node, *sources = (ids.get(label, label) for label in (table, *candidate.sources))
            fed = (t for t in candidate.feeds if not self._is_ruled_out(table, t))
            candidate = replace(candidate, feeds=tuple(fed))
            if not candidate.sql:
                kept.append(replace(candidate, why=NEVER_COMPARED) if was_offered else candidate)
            elif HASH.search(candidate.sql) or REMOVED in candidate.sql:
                # The store may be set to hash every literal.
                kept.append(replace(candidate, why=NEEDS_A_VALUE, sql=None))
            elif not is_known:
                kept.append(replace(candidate, why=MAY_BE_THE_ORIGINAL))
            elif node in _needed(sources, needs):
                kept.append(replace(candidate, why=STILL_NEEDED))
            elif node not in needs:
                needs[node] = set(sources)
                offered.append(candidate.offered())
        return offered, [own for own in kept if all(own.table != o.table for o in offered)]

    def _is_ruled_out(self, source: str, table: str) -> bool:
        return self.is_rejected(source, table) or (table, source) in self._accepted

    def recounted(self, drift: Drift) -> Drift | None:
        """Older surveys do not say that they sampled, and called rows missing for that alone."""
        if self.is_rejected(drift.source, drift.table):
            return None
        copy, source = self._tables.get(drift.table), self._tables.get(drift.source)
        if drift.sampled or not (copy and source and {copy.table, source.table} & {*self.sampled}):
            return drift
        missing = min(drift.missing_rows, max(source.rows - copy.rows, 0))
        extra = max(copy.rows - source.rows, 0)
        drift = replace(drift, missing_rows=missing, extra_rows=extra, sampled=True)
        return drift if drift.columns or missing or extra else None

    def regrouped(self, group: ReplicaGroup) -> ReplicaGroup:
        pairs = [(one, other) for one in group.tables for other in group.tables]
        flows = [self._accepted[pair] for pair in pairs if pair in self._accepted]
        copies = {flow.target for flow in flows}
        disowned = {table for pair in pairs if pair in self._rejected for table in pair}
        disowned -= copies | {flow.source for flow in flows}
        tables = tuple(table for table in group.tables if table not in disowned)
        original = next((table for table in tables if table not in copies), group.original)
        if not flows:
            return replace(group, tables=tables)
        weakest = min(flows, key=lambda flow: flow.directed)
        return replace(
            group, tables=tables, original=original, certain=weakest.directed, why=weakest.direction
        )
