"""Weigh how well one anomalous run explains another. The weights are judgements, not fitted."""

from collections.abc import Callable
from datetime import timedelta

from downriver.incidents.anomalous_runs import COSTS, OF_DATA, AnomalousRun
from downriver.lineage.bundles import Bundle
from downriver.lineage.graph import LineageGraph
from downriver.model.anomalies import CHANGES_OF_CODE
from downriver.model.anomalies import AnomalyKind as Kind
from downriver.model.roles import Role
from downriver.model.runs import CLOCK_SKEW

TOGETHER = timedelta(hours=1)
MIN_DELAY = timedelta(minutes=5)
MAX_SIMILARITY_OF_SHIFT = 0.95
EVERY_COLUMN = "*"

OWN_TASK = 2.0
OWN_PIPELINE = 1.5
EARLIER_TASK = 0.2
SIBLING = 0.1
MILD_SHIFT = 0.5
SURVIVED_ONCE = 0.5
# A column that is gone may be gone from the lineage too.
UNTRACED_SCHEMA = 0.3

CONTENTS = (Kind.VOLUME, Kind.NULLS, Kind.FAILURE)
STRUCTURE = (Kind.SCHEMA, Kind.TYPE_USAGE)
UNLOCATED = (Kind.BEHAVIORAL_DEVIATION, Kind.TYPE_USAGE)

Columns = set[tuple[str, str]]


_OF_OTHER_DATA = {
    **dict.fromkeys(CONTENTS, 1.0),
    **dict.fromkeys(COSTS, 0.9),
    Kind.FRESHNESS: 0.6,
    **dict.fromkeys((Kind.PARAMETER_SHIFT, *STRUCTURE), 0.3),
}
_OF_OTHER_CODE = _OF_OTHER_DATA | dict.fromkeys(STRUCTURE, 1.0)
_OF_NO_DATA = dict.fromkeys(CONTENTS, 0.9) | dict.fromkeys(COSTS, 0.5)
_OF_STRAIN = dict.fromkeys(COSTS, 0.3)
# By the kind of the cause, then of the effect that it feeds.
EFFECTS: dict[str, dict[Kind, float]] = {
    **dict.fromkeys((*CHANGES_OF_CODE, *STRUCTURE), _OF_OTHER_CODE),
    **dict.fromkeys((Kind.VOLUME, Kind.PARAMETER_SHIFT), _OF_OTHER_DATA),
    **dict.fromkeys((Kind.FAILURE, Kind.FRESHNESS), _OF_NO_DATA),
    **dict.fromkeys((Kind.CPU, Kind.MEMORY, Kind.BEHAVIORAL_DEVIATION), _OF_STRAIN),
    Kind.NULLS: dict.fromkeys(CONTENTS, 1.0) | dict.fromkeys((*COSTS, *STRUCTURE), 0.4),
    Kind.CALL_FREQUENCY: dict.fromkeys((*CONTENTS, *COSTS), 0.5),
    Kind.DURATION: dict.fromkeys(COSTS, 0.5),
}


def built_in_kind(kind: str) -> Kind:
    """Treat the kind of a plug-in's detector as a fault in the data."""
    return Kind(kind) if kind in EFFECTS else Kind.VOLUME


def cause_weight(
    cause: AnomalousRun, run: AnomalousRun, feeds_it: bool, reach: Callable[[AnomalousRun], Columns]
) -> float:
    """Weigh a candidate as the cause of a run. At 0 it is none. `reach` is `affected_columns`."""
    if cause.subject_id == run.subject_id:
        return _by_kinds(cause, run) if cause.key == run.key else 0.0
    was_over = run.previous and cause.cleared and cause.cleared < run.previous
    if was_over and not any(stored.accepted_ahead for stored in cause.anomalies):
        return 0.0
    if run.subject_id in cause.pipelines:
        overlaps = cause.ended >= run.began and cause.began <= run.ended + CLOCK_SKEW
        is_alike = any(stored.kind == run.kind for stored in cause.anomalies)
        # A pipeline that began late, or not at all, cannot blame its tasks.
        return OWN_TASK + is_alike if overlaps and not run.is_unstarted else 0.0
    both_late = Kind.FRESHNESS == cause.kind == run.kind
    # A dataset went wrong at some time after it was last measured.
    began = cause.began if cause.job_id else cause.previous or cause.began
    if began > run.began + (TOGETHER if both_late else CLOCK_SKEW):
        return 0.0
    if cause.subject_id in run.pipelines:
        return OWN_PIPELINE if both_late else 0.0
    if feeds_it:
        weight = _by_kinds(cause, run)
        if weight and _columns_of(cause) and not _reaches(reach(cause), run):
            weight *= UNTRACED_SCHEMA if cause.kind == Kind.SCHEMA else 0.0
        return weight * SURVIVED_ONCE if run.previous and cause.ended < run.previous else weight
    if _may_wait_for(cause, run):
        return EARLIER_TASK
    return SIBLING if cause.job_id and run.job_id and _share_a_source(cause, run) else 0.0


def affected_columns(graph: LineageGraph, run: AnomalousRun) -> Columns:
    """Follow the columns that a run's anomalies are confined to, as far as lineage is known."""
    named = {stored.anomaly.dataset for stored in run.anomalies if stored.kind not in UNLOCATED}
    touched = graph.datasets(run.writes | run.reads)
    nodes = {node for node, dataset in touched.items() if dataset.name in named}
    start = nodes if len(nodes) >= len(named) else touched
    waiting = [(node, column) for node in sorted(start) for column in sorted(_columns_of(run))]
    reached, crossed = set(waiting), set[Bundle]()
    while waiting:
        node, column = waiting.pop()
        for edge in graph.spanning_edges([node], "downstream", crossed):
            onward = {EVERY_COLUMN}
            if edge.columns_known and column != EVERY_COLUMN:
                onward = {
                    (link.target_column or EVERY_COLUMN).lower()
                    for link in graph.column_edges(edge)
                    if link.source_column.lower() == column and link.role is not Role.UNUSED
                }
            new = {(edge.target, name) for name in onward} - reached
            reached |= new
            waiting += new
    return reached


def _by_kinds(cause: AnomalousRun, effect: AnomalousRun) -> float:
    if effect.kind == Kind.FRESHNESS and _holds_back(cause):
        return 1.0
    weights: dict[str, float] = {}
    if cause.key != effect.key:
        # These shifts in its data were too mild to be anomalies by themselves.
        for part in cause.anomalies[0].anomaly.parts:
            if part.name in OF_DATA and part.similarity <= MAX_SIMILARITY_OF_SHIFT:
                weights[part.name] = MILD_SHIFT
    weights |= {built_in_kind(stored.kind): 1.0 for stored in cause.anomalies}
    # A slow job harms the data of one that did not wait for it.
    if Kind.DURATION in weights and cause.ended > effect.began and cause.key != effect.key:
        weights[Kind.FRESHNESS] = 1.0
    result = built_in_kind(effect.kind)
    return max(weight * EFFECTS[kind].get(result, 0.0) for kind, weight in weights.items())


def _holds_back(run: AnomalousRun) -> bool:
    """Say whether the jobs that wait for this run would be late."""
    kinds = {stored.kind for stored in run.anomalies}
    is_slow = Kind.DURATION in kinds and run.ended - run.began >= MIN_DELAY
    return is_slow or Kind.FAILURE in kinds or Kind.FRESHNESS in kinds


def _may_wait_for(earlier: AnomalousRun, run: AnomalousRun) -> bool:
    """Go by the order of a pipeline's tasks where they name no datasets, as sensors do not."""
    if not run.pipelines or run.pipelines[:1] != earlier.pipelines[:1]:
        return False
    if run.kind == Kind.FRESHNESS:
        return not (earlier.writes and run.reads) and _holds_back(earlier)
    follows = earlier.ended <= run.began <= earlier.ended + TOGETHER
    return follows and not run.reads and Kind.FAILURE == earlier.kind == run.kind


def _share_a_source(one: AnomalousRun, other: AnomalousRun) -> bool:
    """Say whether two runs show one fault with one input or pipeline, from an unseen cause."""
    if one.kind != other.kind or not other.began - TOGETHER <= one.began <= other.began:
        return False
    these, those = one.anomalies[0].anomaly, other.anomalies[0].anomaly
    is_alike = these.details == those.details
    if one.kind == Kind.PARAMETER_SHIFT:
        return is_alike and not set(one.pipelines).isdisjoint(other.pipelines)
    is_of_data = one.kind in OF_DATA and these.columns == those.columns
    return (is_of_data or (is_alike and bool(one.error))) and bool(one.reads & other.reads)


def _columns_of(run: AnomalousRun) -> set[str]:
    """List the columns that the run's anomalies are confined to, if they all are."""
    stated = [stored.anomaly.columns for stored in run.anomalies if stored.kind not in UNLOCATED]
    return {name.lower() for names in stated for name in names if all(stated)}


def _reaches(affected: Columns, run: AnomalousRun) -> bool:
    wanted = _columns_of(run)
    nodes = run.writes | run.reads if wanted else run.writes or run.reads
    return any(
        node in nodes and (not wanted or column in wanted or column == EVERY_COLUMN)
        for node, column in affected
    )
