"""The readers that write nothing: people in a query log, read-only jobs and data tests."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from downriver.impact.reader import Reader
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.tables import USUAL_ROWS, Table, names_of
from downriver.lineage.graph import GraphEdge
from downriver.model.facets import Assertion, JobType, QualityAssertions, read_facet
from downriver.model.graph import EdgeRecord, ReadingRecord
from downriver.model.lineage import ColumnEdge, Dataset, DatasetKind, Evidence, Job, grouped
from downriver.model.names import id_of
from downriver.model.roles import Role
from downriver.model.runs import Run
from downriver.sql import ColumnEdge as ParsedEdge
from downriver.sql import SqlLineage, sql_lineage

# The latest of a log's distinct queries are parsed. The columns that the rest use are not known.
MAX_QUERIES = 1_000
OWN_JOBS = "downriver"
"""The namespace of jobs such as `infer`, which read whatever columns there are."""


@dataclass(eq=False)
class Consumer(Reader):
    """One query's read of one dataset. Its target stands for whoever runs the query."""

    job: Job
    user: str | None
    lineage: SqlLineage | None

    @property
    def kind(self) -> str:
        if self.user:
            return "user"
        stated = read_facet(self._run.job_facets, JobType) if self._run else None
        is_test = stated and (stated.job_type or "").upper() == "TEST"
        return DatasetKind.CHECK if is_test or self.assertions else "job"

    @cached_property
    def is_described(self) -> bool:
        if self.lineage is None:
            return bool(self.assertions) and all(one.column for one in self.assertions)
        # SQL that never names the table, as when it reads a view of it, hides its columns.
        return bool(self._names) and not self.lineage.unresolved

    @cached_property
    def links(self) -> list[ColumnEdge]:
        if self.lineage is None:
            asserted = sorted({one.column for one in self.assertions if one.column})
            uses = [ParsedEdge("", column, None, None, Role.FILTER) for column in asserted]
        else:
            uses = [use for use in self.lineage.columns if use.source in self._names]
        edge = self.edge
        return [
            ColumnEdge(
                source=edge.source,
                source_column=use.source_column,
                target=edge.target,
                target_column=use.target_column,
                role=use.role,
                via_star=use.via_star,
                operations=use.operations,
                job_id=edge.job_id,
                evidence=Evidence.PARSED,
                first_seen=edge.seen.first,
                last_seen=edge.seen.last,
                current=True,
            )
            for use in uses
        ]

    @cached_property
    def _names(self) -> set[str]:
        """What its SQL calls the source."""
        read = self.lineage.reads if self.lineage else ()
        return {name for name in read if self.sql and self.sql.find(name) is self.source}

    @cached_property
    def _run(self) -> Run | None:
        records, key = self.subgraph.graph.records, self.edge.latest_record.signature_id
        return None if self.user else records.latest_run(key)

    @cached_property
    def assertions(self) -> list[Assertion]:
        inputs, names = self._run.inputs if self._run else {}, names_of(self.source.dataset)
        stated = (read_facet(inputs[name], QualityAssertions) for name in names & inputs.keys())
        return [one for facet in stated if facet for one in facet.assertions or ()]


def consumers_of(
    subgraph: DownstreamSubgraph, nodes: Collection[str], by_column: Collection[str]
) -> Iterator[Consumer]:
    """List the current reads of these nodes. The SQL of those of `by_column` is parsed."""
    found = list(_reads_of(subgraph, nodes, by_column))
    declared = {(c.edge.source, c.job.name.rpartition(":")[2]): c for c in found if c.lineage}
    for one in found:
        # A run of tests says only what each asserts. Their declarations may have their SQL.
        tests = () if one.lineage else one.assertions
        named = [(one.edge.source, test.name or "") for test in tests]
        if named and all(key in declared for key in named):
            for test in map(declared.__getitem__, named):
                edge = replace(test.edge, target=one.edge.target)
                yield replace(test, edge=edge, target=one.target, job=one.job)
        else:
            yield one


def _reads_of(
    subgraph: DownstreamSubgraph, nodes: Collection[str], by_column: Collection[str]
) -> Iterator[Consumer]:
    readings = _current_readings(subgraph, nodes)
    jobs = subgraph.graph.jobs(reading.job_id for reading in readings)
    latest = list(dict.fromkeys(one.signature_id for one in readings if one.node in by_column))
    scripts, lineage_of = subgraph.scripts(latest[:MAX_QUERIES]), cache(partial(_parse, subgraph))
    for seen, key, job_id, node, user in readings:
        if (job := jobs[job_id]).namespace == OWN_JOBS:
            continue
        whose, owners = (id_of("user", job.namespace, user), ()) if user else (job.id, job.owners)
        who = Dataset(whose, job.namespace, user or job.name, DatasetKind.TABLE, (), owners, False)
        record = EdgeRecord(seen, key, job.id, key in scripts, Evidence.OBSERVED)
        edge = GraphEdge(node, whose, job.id, [record], current=True)
        ends = subgraph.tables[node], Table(who, USUAL_ROWS)
        lineage = lineage_of(key) if key in scripts else None
        yield Consumer(subgraph, edge, *ends, (), False, job, user, lineage)


def _current_readings(subgraph: DownstreamSubgraph, nodes: Collection[str]) -> list[ReadingRecord]:
    """List readings, latest first. A run that failed before it wrote its output is none."""
    validity, readings = subgraph.graph.validity, subgraph.graph.records.readings(nodes)
    validity.prepare((), {reading.job_id for reading in readings})
    current = []
    for node, own in grouped((reading.node, reading) for reading in readings).items():
        writers = {reader.edge.job_id for reader in subgraph.readers[node]}
        writers.update(bundle.job_id for bundle in subgraph.bundles[node])
        current += [
            reading
            for reading in own
            if reading.job_id not in writers
            if validity.job_still_has(reading.job_id, reading.seen, ())
        ]
    return sorted(current, key=lambda r: (r.seen.last, *r[1:4], r.user or ""), reverse=True)


def _parse(subgraph: DownstreamSubgraph, signature_id: str) -> SqlLineage:
    query, tables = subgraph.sql_of(signature_id, None), subgraph.tables_read(signature_id)
    assert query
    schema = {table.dataset.name: list(table.schema.types) for table in tables}
    found = sql_lineage(query.text, query.dialect, schema, query.database, query.schema)
    return found.without_temporaries()
