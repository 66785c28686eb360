"""The keys and the redundancy that runs of inference found, put together.

A finding stands until a later run reads all the databases that it speaks of.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from downriver.graph.inferred.labels import dataset_ids, read_surveys
from downriver.graph.inferred.removal import reviewed
from downriver.graph.inferred.report import current_flows, database_of
from downriver.graph.lineage_graph import LineageGraph
from downriver.graph.lookup import suggest
from downriver.model.errors import UnknownNameError
from downriver.model.facets import Survey
from downriver.model.flows import Database, DatabaseFlow, Findings, Flow, Verdict
from downriver.model.inferred import Redundancy, RemovalCandidate, ScannedTable
from downriver.model.names import Name

T = TypeVar("T")


class _Run(NamedTuple):
    time: datetime
    survey: Survey
    databases: set[str]
    datasets: set[Name]


class _Runs:
    """Latest first."""

    def __init__(self, connection: Connection, wanted: Collection[str]) -> None:
        self.runs: list[_Run] = []
        for time, survey in read_surveys(connection):
            self._add(time, survey)
        known = {name for run in self.runs for name in run.databases}
        if unknown := sorted(set(wanted) - known):
            raise UnknownNameError(
                f"no database is named {unknown[0]!r}{suggest(unknown[0], known)}"
            )
        self._wanted = set(wanted or known)

    def _add(self, time: datetime, survey: Survey) -> None:
        read = {Name(table.namespace, table.name) for table in survey.scanned}
        # A later run may have read the same tables under other names.
        if not any(read <= later.datasets for later in self.runs):
            self.runs.append(_Run(time, survey, {table.database for table in survey.scanned}, read))

    def standing(
        self, of: Callable[[Survey], Iterable[T]], about: Callable[[T], Sequence[str]]
    ) -> tuple[T, ...]:
        """`about` gives the tables or the databases that an item speaks of."""
        kept = []
        for age, run in enumerate(self.runs):
            for item in of(run.survey):
                spoken_of = set(map(database_of, about(item)))
                is_replaced = any(spoken_of <= later.databases for later in self.runs[:age])
                if spoken_of <= self._wanted and not is_replaced:
                    kept.append(item)
        return tuple(kept)


def read_findings(graph: LineageGraph, databases: Collection[str] = ()) -> Findings:
    runs = _Runs(graph.connection, databases)
    scanned = runs.standing(lambda survey: survey.scanned, lambda table: [table.table])
    keys = runs.standing(lambda survey: survey.primary_keys, lambda key: [key.table])
    flows = current_flows(graph, databases)
    return Findings(
        databases=_databases(scanned, runs),
        database_flows=_database_flows(flows),
        scanned=scanned,
        dataset_ids=dataset_ids(graph.connection, scanned),
        primary_keys={key.table: tuple(key.columns) for key in keys},
        foreign_keys=runs.standing(lambda s: s.foreign_keys, lambda key: [key.source, key.target]),
        flows=tuple(flows),
        redundancy=reviewed(graph, _redundancy(runs, scanned), flows, scanned),
    )


def _redundancy(runs: _Runs, scanned: Sequence[ScannedTable]) -> Redundancy:
    tables = runs.standing(lambda s: s.redundancy.tables, lambda one: [one.table])
    latest = {table.table: table for table in scanned}

    def candidates(
        of: Callable[[Redundancy], Iterable[RemovalCandidate]],
    ) -> tuple[RemovalCandidate, ...]:
        return runs.standing(
            lambda s: _unchanged(of(s.redundancy), s, latest), lambda c: [c.table, *c.sources]
        )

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


def _unchanged(
    candidates: Iterable[RemovalCandidate], survey: Survey, latest: Mapping[str, ScannedTable]
) -> Iterator[RemovalCandidate]:
    """A comparison lapses once a later run finds one of its tables changed, or gone."""
    changed = {table.table for table in survey.scanned if latest.get(table.table) != table}
    return (own for own in candidates if changed.isdisjoint([own.table, *own.sources]))


def _databases(scanned: Sequence[ScannedTable], runs: _Runs) -> tuple[Database, ...]:
    tables = defaultdict(list)
    for table in scanned:
        tables[table.database].append(table)
    return tuple(
        Database(
            name,
            tables=len(own),
            rows=sum(table.rows for table in own),
            bytes=sum(table.bytes for table in own),
            as_of=next(run.time for run in runs.runs if name in run.databases),
        )
        for name, own in tables.items()
    )


def _database_flows(flows: Sequence[Flow]) -> tuple[DatabaseFlow, ...]:
    between = defaultdict(list)
    for flow in flows:
        if flow.verdict is not Verdict.REJECTED:
            between[flow.source_database, flow.target_database].append(flow)
    return tuple(
        DatabaseFlow(
            *pair,
            flows=len(own),
            unexplained=sum(flow.unexplained for flow in own),
            undirected=sum(not flow.directed for flow in own),
        )
        for pair, own in sorted(between.items())
    )
