"""All that a store knows of one dataset or job, and what looks wrong in its graph."""

from downriver.lineage.bundles import MAX_EDGES
from downriver.lineage.graph import stored_graph
from downriver.lineage.search import latest_facts
from downriver.model.facets import Sql, read_facet
from downriver.model.formatting import format_list
from downriver.model.graph import Fact
from downriver.model.lineage import (
    Check,
    ColumnStatistics,
    DatasetDetails,
    JobDetails,
    SchemaVersion,
    grouped,
)
from downriver.model.names import Name, has_suffix
from downriver.model.reports import Problem
from downriver.store import graph_queries as queries
from downriver.store.graph_reader import StoredRecords, latest_events
from downriver.store.job_activity import tasks_of
from downriver.store.store import Connection

MAX_RECENT_RUNS = 60
# Beyond this many of one name, they are tenants or environments rather than mistakes.
MAX_NAMESAKES = 50


def dataset_details(connection: Connection, node: str) -> DatasetDetails:
    graph = stored_graph(connection)
    known = latest_facts(graph.records, "dataset", [node], *Fact)[node]
    return DatasetDetails(
        dataset=graph.datasets([node])[node],
        description=known.get(Fact.DESCRIPTION),
        columns=graph.schemas([node]).get(node, ()),
        schema_history=tuple(schema_history(connection, node)),
        rows=known.get(Fact.ROWS),
        column_statistics={
            column: ColumnStatistics(metrics.get("nullCount"), metrics.get("distinctCount"))
            for column, metrics in (known.get(Fact.COLUMN_METRICS) or {}).items()
        },
        checks=tuple(
            Check(check.get("name") or check["assertion"], check.get("column"), check["success"])
            for check in known.get(Fact.ASSERTIONS) or ()
        ),
        usage=tuple(graph.records.usage([node])),
        gaps=graph.gaps_touching(read=[node], written=[node]),
    )


def job_details(connection: Connection, job_id: str) -> JobDetails:
    graph, child_ids = stored_graph(connection), tasks_of(connection, [job_id])[job_id]
    described = graph.jobs([job_id, *child_ids])
    latest_key, recent_runs = queries.latest_runs(connection, job_id, MAX_RECENT_RUNS)
    latest = graph.records.run(latest_key) if latest_key else None
    sql = read_facet(latest.job_facets, Sql) if latest else None
    return JobDetails(
        job=described[job_id],
        description=graph.descriptions([job_id]).get(job_id),
        sql=sql.query if sql else None,
        children=tuple(sorted((described[key] for key in child_ids), key=lambda job: job.name)),
        recent_runs=recent_runs,
        gaps=graph.gaps_touching(job_id=job_id),
    )


def schema_history(connection: Connection, node: str) -> list[SchemaVersion]:
    """List a dataset's schemas over time, going by the most trusted kind of statement."""
    records = StoredRecords(connection)
    seen = sorted(records.schema_records([node]), key=lambda one: (one.trust, one.schema_id))
    schema_of = {one.signature_id: one.schema_id for one in seen if one.trust == seen[-1].trust}
    columns = records.schemas(set(schema_of.values()))
    times = queries.run_times(connection, schema_of)
    versions: list[SchemaVersion] = []
    for time, schema_id in sorted((time, schema_of[key]) for time, key in times):
        if not versions or versions[-1].columns != columns[schema_id]:
            versions.append(SchemaVersion(time, columns[schema_id]))
    return versions


def wide_events(connection: Connection) -> list[Problem]:
    """List the latest events behind each bundle whose edges are too many to list."""
    return sorted(
        Problem(
            events_of_signature(connection, signature_id),
            f"{job} joins each of {inputs:,} inputs to each of {outputs:,} outputs",
        )
        for signature_id, job, inputs, outputs in queries.wide_bundles(connection, MAX_EDGES)
    )


def events_of_signature(connection: Connection, signature_id: str) -> str:
    """Name the events of a signature's latest run, by the numbers that `forget` takes."""
    seqs = [str(seq) for seq in sorted(latest_events(connection, signature_id=signature_id))]
    return f"event{'s' if len(seqs) > 1 else ''} {format_list(seqs or ['no run'])}"


def possible_duplicates(connection: Connection) -> list[tuple[Name, ...]]:
    """Group the nodes that have one name but for its namespace, letter case or leading parts."""
    found = []
    for namesakes in grouped(queries.names_by_leaf(connection)).values():
        if 1 < len(namesakes) <= MAX_NAMESAKES:
            groups = {
                frozenset(one for one in namesakes if has_suffix(one.name.lower(), short))
                for short in (name.name.lower() for name in namesakes)
            }
            largest = (group for group in groups if not any(group < other for other in groups))
            found += [tuple(sorted(group)) for group in largest if len(group) > 1]
    return sorted(found)
