"""The detectors, each of which judges one respect of a run."""

from downriver.anomalies.detector import Detector
from downriver.anomalies.detectors.calls import CallFrequency, NewFunction
from downriver.anomalies.detectors.costs import CPU_TIME, PEAK_MEMORY, WALL_TIME, Cost
from downriver.anomalies.detectors.datasets import NewDestination, NewSource
from downriver.anomalies.detectors.failure import Failure
from downriver.anomalies.detectors.freshness import Freshness
from downriver.anomalies.detectors.logic import LogicChange
from downriver.anomalies.detectors.nulls import Nulls
from downriver.anomalies.detectors.parameters import ParameterShift
from downriver.anomalies.detectors.schema import SchemaChange
from downriver.anomalies.detectors.type_usage import TypeUsage
from downriver.anomalies.detectors.volume import Volume

# Changes before their symptoms. The first also tells the others whether the logic was announced.
DETECTORS: tuple[Detector, ...] = (
    LogicChange(),
    NewSource(),
    NewDestination(),
    NewFunction(),
    ParameterShift(),
    SchemaChange(),
    TypeUsage(),
    Failure(),
    Volume(),
    Nulls(),
    CallFrequency(),
    Freshness(),
    WALL_TIME,
    CPU_TIME,
    PEAK_MEMORY,
)

# A backfill has another day's size and dates, and keeps no schedule.
OF_BACKFILLS = tuple(
    detector
    for detector in DETECTORS
    if not isinstance(detector, ParameterShift | CallFrequency | Freshness | Cost)
)
