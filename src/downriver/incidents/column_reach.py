"""Whether trouble in some columns can reach a run, as far as column lineage knows."""

from downriver.graph.bundles import Bundle
from downriver.graph.lineage_graph import LineageGraph
from downriver.incidents.odd_runs import OddRun
from downriver.model.findings import AnomalyKind
from downriver.model.roles import Role

EVERY_COLUMN = "*"
ASIDE = (AnomalyKind.BEHAVIORAL_DEVIATION, AnomalyKind.TYPE_USAGE)

Reach = set[tuple[str, str]]


def columns_of(run: OddRun) -> frozenset[str]:
    """The columns that its trouble is confined to, or none."""
    stated = [symptom.anomaly.columns for symptom in run.symptoms if symptom.kind not in ASIDE]
    return frozenset(name.lower() for names in stated for name in names if all(stated))


def _subjects_of(graph: LineageGraph, run: OddRun) -> set[str]:
    """The datasets that its trouble shows in; all that it touches, where that is not known."""
    named = {symptom.anomaly.dataset for symptom in run.symptoms if symptom.kind not in ASIDE}
    touched = graph.datasets(run.writes | run.reads)
    found = {node for node, dataset in touched.items() if dataset.name in named}
    return found if len(found) >= len(named) else set(touched)


def reach_from(graph: LineageGraph, run: OddRun) -> Reach:
    waiting = [(node, column) for node in _subjects_of(graph, run) for column in columns_of(run)]
    reached, crossed = set(waiting), set[Bundle]()
    while waiting:
        node, column = waiting.pop()
        for arc in graph.spanning_arcs([node], "downstream", crossed):
            onward = {EVERY_COLUMN}
            if arc.columns_known and column != EVERY_COLUMN:
                onward = {
                    (link.target_column or EVERY_COLUMN).lower()
                    for link in graph.column_edges(arc)
                    if link.source_column.lower() == column and link.role is not Role.UNUSED
                }
            new = {(arc.target, name) for name in onward} - reached
            reached |= new
            waiting += new
    return reached


def reaches(reach: Reach, run: OddRun) -> bool:
    wanted = columns_of(run)
    nodes = run.writes | run.reads if wanted else run.writes or run.reads
    return any(
        node in nodes and (not wanted or column in wanted or (column == EVERY_COLUMN))
        for node, column in reach
    )
