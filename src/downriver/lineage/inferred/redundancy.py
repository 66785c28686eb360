"""The keys and the redundancy that runs of inference found, put together.

A finding stands until a later run reads all the databases that it speaks of.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from downriver.lineage.graph import LineageGraph
from downriver.lineage.inferred.edges import CERTAIN
from downriver.lineage.inferred.review import current_flows, database_of
from downriver.lineage.search import read_surveys, scanned_nodes, suggest
from downriver.model.errors import UnknownNameError
from downriver.model.facets import Survey
from downriver.model.inference import (
    MAY_BE_THE_ORIGINAL,
    NEEDS_A_VALUE,
    Database,
    DatabaseFlow,
    Drift,
    Flow,
    InferenceReport,
    Redundancy,
    RemovalCandidate,
    ReplicaGroup,
    ScannedTable,
    Verdict,
)
from downriver.model.lineage import grouped, postorder
from downriver.model.names import Name
from downriver.redaction import REMOVED
from downriver.redaction.hashing import HASH

NEVER_COMPARED = "it was never compared in full: run `downriver infer` again"
STILL_NEEDED = "a table that is offered in its place is made from it"

T = TypeVar("T")
Candidates = Iterable[RemovalCandidate]


def read_findings(graph: LineageGraph, databases: Collection[str] = ()) -> InferenceReport:
    """Gather what `infer` last found among these databases, or among all."""
    runs = _Runs(graph, databases)
    scanned = runs.standing(lambda survey: survey.scanned, lambda table: [table.table])
    keys = runs.standing(lambda survey: survey.primary_keys, lambda key: [key.table])
    flows = current_flows(graph, databases)
    return InferenceReport(
        databases=_databases(scanned, runs),
        database_flows=_database_flows(flows),
        scanned=scanned,
        dataset_ids=scanned_nodes(graph.records, scanned),
        primary_keys={key.table: tuple(key.columns) for key in keys},
        foreign_keys=runs.standing(lambda s: s.foreign_keys, lambda key: [key.source, key.target]),
        flows=tuple(flows),
        redundancy=reviewed(graph, _redundancy(runs, scanned), flows, scanned),
    )


def reviewed(
    graph: LineageGraph, found: Redundancy, flows: Sequence[Flow], scanned: Sequence[ScannedTable]
) -> Redundancy:
    """Correct what data alone said of redundancy, by what the graph and people know.

    Only what was proved is offered, on flows that stand and are known to run that way.
    The degrees of replication stay as they were measured.
    """
    copies, ids = _Copies(flows, scanned), scanned_nodes(graph.records, scanned)
    offered, kept = copies.sorted_out(found, ids)
    watched = {
        database
        for database in {database_of(candidate.table) for candidate in (*offered, *kept)}
        if graph.records.usage({ids[t] for t in ids if database_of(t) == database})
    }

    def with_readers(candidates: Candidates) -> Candidates:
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
    """Name the jobs that make something of it, then whoever only queries it."""
    if node is None:
        return ()
    job_ids = {e.job_id for e in graph.known_edges([node], "downstream") if e.target != node}
    jobs = sorted(job.name for job in graph.jobs(job_ids).values() if job.id in job_ids)
    users = [use.user for use in graph.records.usage({node})]
    return tuple(dict.fromkeys([*jobs, *users]))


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
        needs: dict[str, set[str]] = {}  # What each offered table would be made again from.
        for candidate in (*found.removal_candidates, *found.not_offered):
            table, was_offered = candidate.table, candidate in found.removal_candidates
            if any(self._is_ruled_out(source, table) for source in candidate.sources):
                continue
            flows = [self._accepted.get((source, table)) for source in candidate.sources]
            is_known = all(f and (was_offered or f.direction in CERTAIN) for f in flows)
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
            elif node in postorder(sources, lambda made: needs.get(made, ())):
                kept.append(replace(candidate, why=STILL_NEEDED))
            elif node not in needs:
                needs[node] = set(sources)
                offered.append(candidate.offered())
        return offered, [own for own in kept if all(own.table != o.table for o in offered)]

    def _is_ruled_out(self, source: str, table: str) -> bool:
        return self.is_rejected(source, table) or (table, source) in self._accepted

    def recounted(self, drift: Drift) -> Drift | None:
        """Correct a drift. Older surveys called rows missing that were only not sampled."""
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


class _Run(NamedTuple):
    time: datetime
    survey: Survey
    databases: set[str]
    datasets: set[Name]


class _Runs:
    """The runs of inference that no later one replaces, latest first."""

    def __init__(self, graph: LineageGraph, wanted: Collection[str]) -> None:
        self.runs: list[_Run] = []
        for time, survey in read_surveys(graph.records):
            read = {Name(table.namespace, table.name) for table in survey.scanned}
            # A later run may have read the same tables under other names.
            if not any(read <= later.datasets for later in self.runs):
                self.runs.append(_Run(time, survey, {t.database for t in survey.scanned}, read))
        known = {name for run in self.runs for name in run.databases}
        if (name := min(set(wanted) - known, default=None)) is not None:
            raise UnknownNameError(f"no database is named {name!r}{suggest(name, known)}")
        self._wanted = set(wanted or known)

    def standing(
        self, of: Callable[[Survey], Iterable[T]], about: Callable[[T], Sequence[str]]
    ) -> tuple[T, ...]:
        """Gather the findings that stand. `about` gives the tables or databases of one."""
        kept = []
        for age, run in enumerate(self.runs):
            for item in of(run.survey):
                spoken_of = set(map(database_of, about(item)))
                is_replaced = any(spoken_of <= later.databases for later in self.runs[:age])
                if spoken_of <= self._wanted and not is_replaced:
                    kept.append(item)
        return tuple(kept)


def _redundancy(runs: _Runs, scanned: Sequence[ScannedTable]) -> Redundancy:
    tables = runs.standing(lambda s: s.redundancy.tables, lambda one: [one.table])
    latest = {table.table: table for table in scanned}

    def candidates(of: Callable[[Redundancy], Candidates]) -> tuple[RemovalCandidate, ...]:
        def unchanged(survey: Survey) -> Candidates:
            """Leave out the candidates with a table that a later run found changed, or gone."""
            changed = {table.table for table in survey.scanned if latest.get(table.table) != table}
            return (c for c in of(survey.redundancy) if changed.isdisjoint([c.table, *c.sources]))

        return runs.standing(unchanged, lambda own: [own.table, *own.sources])

    return Redundancy(
        total_rows=sum(table.rows for table in scanned),
        total_bytes=sum(table.bytes for table in scanned),
        redundant_rows=sum(table.redundant_rows for table in tables),
        redundant_bytes=sum(table.redundant_bytes for table in tables),
        groups=runs.standing(lambda s: s.redundancy.groups, lambda group: group.tables),
        columns=runs.standing(lambda s: s.redundancy.columns, lambda c: [c.column, *c.copies]),
        tables=tables,
        databases=runs.standing(lambda s: s.redundancy.databases, lambda d: [d.source, d.target]),
        drifted=runs.standing(lambda s: s.redundancy.drifted, lambda d: [d.table, d.source]),
        removal_candidates=candidates(lambda found: found.removal_candidates),
        not_offered=candidates(lambda found: found.not_offered),
    )


def _databases(scanned: Sequence[ScannedTable], runs: _Runs) -> tuple[Database, ...]:
    return tuple(
        Database(
            name,
            tables=len(own),
            rows=sum(table.rows for table in own),
            bytes=sum(table.bytes for table in own),
            as_of=next(run.time for run in runs.runs if name in run.databases),
        )
        for name, own in grouped((table.database, table) for table in scanned).items()
    )


def _database_flows(flows: Sequence[Flow]) -> tuple[DatabaseFlow, ...]:
    accepted = (flow for flow in flows if flow.verdict is not Verdict.REJECTED)
    between = grouped(((flow.source_database, flow.target_database), flow) for flow in accepted)
    return tuple(
        DatabaseFlow(
            *pair,
            flows=len(own),
            unexplained=sum(flow.unexplained for flow in own),
            undirected=sum(not flow.directed for flow in own),
        )
        for pair, own in sorted(between.items())
    )
