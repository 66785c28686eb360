"""Inferred flows as a person reviews them."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection

from downriver.lineage.graph import LineageGraph
from downriver.lineage.inferred.claims import Ends, node_labelled
from downriver.lineage.inferred.placement import KNOWN_ROUTE, Placed
from downriver.lineage.search import find
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.inference import Flow, Verdict
from downriver.store.decisions import delete_verdicts, write_verdict

# MERGED graph.inferred.report


def database_of(table: str) -> str:
    return table.partition(".")[0]


def current_flows(graph: LineageGraph, databases: Collection[str] = ()) -> list[Flow]:
    """Among these databases, or all."""
    placed = [flow for flow in graph.inferred() if flow.claim.current and not flow.is_replaced]
    flows = [
        flow
        for flow in describe_flows(graph, placed)
        if not databases
        or (flow.source_database in databases and flow.target_database in databases)
    ]
    return sorted(flows, key=lambda flow: (flow.target, flow.source))


def describe_flows(graph: LineageGraph, placed: list[Placed]) -> list[Flow]:
    job_ids = [list(_explaining_jobs(graph, flow)) for flow in placed]
    jobs = graph.jobs(job for own in job_ids for job in own)
    return [
        _flow(flow, tuple(dict.fromkeys(jobs[job].name for job in own)))
        for flow, own in zip(placed, job_ids, strict=True)
    ]


def _explaining_jobs(graph: LineageGraph, flow: Placed) -> Iterable[str]:
    for source, target in flow.explanation:
        arcs = graph.known_arcs([target], "upstream")
        yield from (arc.job_id for arc in arcs if arc.source == source and arc.job_id)


def _flow(flow: Placed, jobs: tuple[str, ...]) -> Flow:
    claim, found = flow.claim, flow.claim.found
    source, target = flow.tables
    return Flow(
        source=source,
        target=target,
        source_id=flow.source,
        target_id=flow.target,
        source_database=database_of(source),
        target_database=database_of(target),
        directed=flow.directed,
        direction=flow.settled_by or found.direction,
        confidence=claim.confidence,
        match=flow.match,
        coverage=found.coverage,
        joins=found.joins,
        filter=None if flow.is_reversed else found.filter,
        group_by=() if flow.is_reversed else found.group_by,
        columns=tuple(flow.columns),
        explained_by=jobs,
        unexplained=not flow.explanation and not claim.is_rejected,
        verdict=Verdict.REJECTED if claim.is_rejected else claim.verdict,
    )


# MERGED graph.inferred.reviewing
# Recording a person's verdict on an inferred edge.


def review(
    connection: Connection,
    source: str,
    target: str,
    columns: tuple[str, str] | None,
    verdict: Verdict | None,
) -> Flow:
    """No verdict takes back any that was given: for a table's edge, on its columns too."""
    flow, is_backwards = _find_flow(LineageGraph(connection), source, target)
    claim = flow.claim
    ends = claim.ends.reversed() if is_backwards != flow.is_reversed else claim.ends
    if verdict is Verdict.CONFIRMED and is_backwards and flow.settled_by == KNOWN_ROUTE:
        raise InputError("known jobs carry data the other way, from {} to {}".format(*flow.tables))
    if columns:
        ends = _of_columns(ends, flow, *columns)
    replaced = [ends]
    if verdict is None and columns is None:
        replaced += map(claim.ends.of, claim.columns)
    delete_verdicts(connection, (way.id for one in replaced for way in (one, one.reversed())))
    if verdict:
        write_verdict(connection, ends.id, verdict)
    graph = LineageGraph(connection)
    now = graph.inferred_between(claim.source, claim.target)
    return describe_flows(graph, [flow for flow in now if flow.claim.ends == claim.ends])[0]


def _find_flow(graph: LineageGraph, source: str, target: str) -> tuple[Placed, bool]:
    """With whether it was asked for against its direction."""
    one, other = _node(graph.connection, source), _node(graph.connection, target)
    if flows := graph.inferred_between(one, other):
        flow = min(flows, key=lambda flow: flow.claim.withdrawn)
        return flow, flow.source != one
    raise UnknownNameError(
        f"no flow was inferred between {source!r} and {target!r}; "
        "`downriver inferred flows` lists them"
    )


def _node(connection: Connection, text: str) -> str:
    return node_labelled(connection, text) or find(connection, text, None, "dataset").id


def _of_columns(ends: Ends, flow: Placed, source: str, target: str) -> Ends:
    wanted = Ends(ends.source, ends.target, source, target)
    if {wanted, wanted.reversed()}.isdisjoint(map(flow.claim.ends.of, flow.claim.columns)):
        raise UnknownNameError(
            f"no edge was inferred from the column {source!r} to {target!r}; "
            "`downriver inferred flows --columns` lists them"
        )
    return wanted
