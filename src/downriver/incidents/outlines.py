"""An incident without its causes and assets at risk, which cost far more to work out."""

from collections.abc import Callable
from typing import NamedTuple

from downriver.model.findings import Anomaly
from downriver.model.incidents import Incident, IncidentStatus


class Outline(NamedTuple):
    status: IncidentStatus
    anomalies: tuple[Anomaly, ...]
    in_full: Callable[[], Incident]
    """Valid as long as the board is."""
    missing: frozenset[str] = frozenset()
    """The ids of its anomalies that are runs which still have not come, or not ended."""
