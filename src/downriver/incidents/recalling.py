"""Reading only as far back as a question needs, so that years of incidents cost it nothing."""

from collections.abc import Collection, Iterator

from downriver.graph.lineage_graph import LineageGraph
from downriver.incidents.board import IncidentBoard
from downriver.incidents.symptoms import horizon
from downriver.model.findings import Resolution
from downriver.model.incidents import Incident, IncidentStatus

RECENT_ANOMALIES = 2_000
WIDENING = 8


def latest_incidents(
    graph: LineageGraph, status: IncidentStatus | None, limit: int
) -> list[Incident]:
    for board in _ever_longer(graph):
        if status not in (None, IncidentStatus.RESOLVED) or board.count_since() >= limit:
            break
    return board.incidents(status, limit)


def board_with(graph: LineageGraph, incident_id: str) -> IncidentBoard:
    """The whole board, where no shorter one has that incident."""
    for board in _ever_longer(graph):
        if board.has_whole(incident_id):
            break
    return board


def resolutions_of(graph: LineageGraph, anomaly_ids: Collection[str]) -> dict[str, Resolution]:
    """How the incidents of these anomalies ended. One that is open or gone has no entry."""
    for board in _ever_longer(graph):
        if board.has_all(anomaly_ids):
            break
    return board.resolutions(anomaly_ids)


def _ever_longer(graph: LineageGraph) -> Iterator[IncidentBoard]:
    count = RECENT_ANOMALIES
    while since := horizon(graph.connection, count):
        yield IncidentBoard(graph, since)
        count *= WIDENING
    yield IncidentBoard(graph)
