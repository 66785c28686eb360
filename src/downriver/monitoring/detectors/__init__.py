"""The detectors, each of which judges one respect of a run."""

from downriver.monitoring.detector import Detector
from downriver.monitoring.detectors.changes import (
    CallFrequency,
    LogicChange,
    NewDestination,
    NewFunction,
    NewSource,
    SchemaChange,
    TypeUsage,
)
from downriver.monitoring.detectors.failure import Failure, Freshness
from downriver.monitoring.detectors.metrics import (
    CPU_TIME,
    PEAK_MEMORY,
    WALL_TIME,
    Cost,
    Nulls,
    Volume,
)
from downriver.monitoring.detectors.parameters import ParameterShift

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
