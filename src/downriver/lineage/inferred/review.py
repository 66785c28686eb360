"""Listing inferred flows, and recording people's verdicts on them."""

from collections.abc import Collection
from itertools import chain

from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.lineage.inferred.edges import KNOWN_ROUTE, Ends, InferredEdge
from downriver.lineage.search import node_labelled
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.inference import Flow, Verdict
from downriver.model.lineage import grouped
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.store.decisions import delete_verdicts, write_verdict
from downriver.store.incidents import mark_changed
from downriver.store.store import Connection


def database_of(table: str) -> str:
    return table.partition(".")[0]


def current_flows(graph: LineageGraph, databases: Collection[str] = ()) -> list[Flow]:
    """List the current flows among these databases, or among all."""
    placed = [flow for flow in graph.inferred() if flow.current and not flow.is_replaced]
    flows = [
        flow
        for flow in _describe(graph, placed)
        if not databases or {flow.source_database, flow.target_database}.issubset(databases)
    ]
    return sorted(flows, key=lambda flow: (flow.target, flow.source))


def _describe(graph: LineageGraph, placed: list[InferredEdge]) -> list[Flow]:
    explaining = grouped(
        (flow, edge.job_id)
        for flow in placed
        for source, target in flow.explanation
        for edge in graph.known_edges([target], "upstream")
        if edge.source == source and edge.job_id
    )
    jobs = graph.jobs(chain(*explaining.values()))
    return [_flow(flow, [jobs[job].name for job in explaining[flow]]) for flow in placed]


def _flow(flow: InferredEdge, jobs: list[str]) -> Flow:
    found = flow.found
    source, target = flow.tables
    return Flow(
        source=source,
        target=target,
        source_id=flow.source,
        target_id=flow.target,
        source_database=database_of(source),
        target_database=database_of(target),
        directed=flow.directed,
        direction=flow.directed_by or found.direction,
        confidence=flow.confidence,
        match=flow.match,
        coverage=found.coverage,
        joins=found.joins,
        filter=None if flow.is_reversed else found.filter,
        group_by=() if flow.is_reversed else found.group_by,
        columns=tuple(flow.columns),
        explained_by=tuple(dict.fromkeys(jobs)),
        unexplained=not flow.explanation and not flow.is_rejected,
        verdict=Verdict.REJECTED if flow.is_rejected else flow.verdict,
    )


def review(
    connection: Connection,
    source: str,
    target: str,
    columns: tuple[str, str] | None,
    verdict: Verdict | None,
) -> Flow:
    """Record a verdict. None takes back any that was given: for a table, on its columns too."""
    flow, is_backwards = _find_flow(stored_graph(connection), source, target)
    ends = flow.ends.reversed() if is_backwards != flow.is_reversed else flow.ends
    if verdict is Verdict.CONFIRMED and is_backwards and flow.directed_by == KNOWN_ROUTE:
        raise InputError("known jobs carry data the other way, from {} to {}".format(*flow.tables))
    if columns:
        ends = Ends(ends.source, ends.target, *columns)
        if {ends, ends.reversed()}.isdisjoint(map(flow.ends.of, flow.found_columns)):
            raise UnknownNameError(
                f"no edge was inferred from the column {columns[0]!r} to {columns[1]!r}; "
                "`downriver inferred flows --columns` lists them"
            )
    replaced = [ends]
    if verdict is None and columns is None:
        replaced += map(flow.ends.of, flow.found_columns)
    delete_verdicts(connection, (way.id for one in replaced for way in (one, one.reversed())))
    if verdict:
        write_verdict(connection, ends.id, verdict)
    mark_changed(connection, [(node, BEFORE_ANY_EVENT) for node in flow.nodes])
    graph = stored_graph(connection)
    now = graph.inferred(flow.nodes)
    return _describe(graph, [other for other in now if other.ends == flow.ends])[0]


def _find_flow(graph: LineageGraph, source: str, target: str) -> tuple[InferredEdge, bool]:
    """Find a flow, and whether it was asked for against its direction."""
    one, other = (
        node_labelled(graph.records, text) or graph.find(text, None, "dataset").id
        for text in (source, target)
    )
    if flows := graph.inferred((one, other)):
        flow = min(flows, key=lambda flow: flow.withdrawn)
        return flow, flow.source != one
    raise UnknownNameError(
        f"no flow was inferred between {source!r} and {target!r}; "
        "`downriver inferred flows` lists them"
    )
