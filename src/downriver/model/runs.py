"""A run, put together from its events; who reported it; and what is kept once it is pruned."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from downriver.model.events import Event, EventDataset, Facets
from downriver.model.facets import JobType, Scalar, Statement, plain_facet, read_facet
from downriver.model.names import Name, id_of, identify

OWN_PRODUCER = "urn:downriver:"
PUBLISHER = "publish"
"""After `OWN_PRODUCER`, in the events that carry our conclusions to other catalogs."""


class RunState(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"
    DECLARED = "declared"
    """Not an execution: a Job or Dataset event, which says how things stand."""


ENDINGS = {"COMPLETE": RunState.COMPLETED, "FAIL": RunState.FAILED, "ABORT": RunState.ABORTED}
CLOCK_SKEW = timedelta(minutes=1)
"""A START this soon after its only ending was stamped by another clock."""
FINISHED = frozenset(ENDINGS.values())
NEVER_COMPLETING = ("STREAMING", "SERVICE")

# These separate a run's own later events from those of the next run that has the same id.
MAX_RETRY_DELAY = timedelta(minutes=10)
MAX_RETRY_SPAN = timedelta(hours=1)
"""From a run's first ending. A job that runs every few minutes and fails is not one long retry."""
MAX_STEP_DELAY = timedelta(seconds=10)
"""Spark can send a START and a COMPLETE for each step of a run."""
MAX_REPEAT_DELAY = timedelta(minutes=30)
"""A second START after this long means that the first run died without an ending."""


class Run(Struct):
    job: Name | None
    run_id: str | None
    producer: str
    state: RunState
    first_seen: datetime
    last_seen: datetime
    started: datetime | None = None
    ended: datetime | None = None
    run_facets: Facets = {}
    job_facets: Facets = {}
    inputs: dict[Name, Facets] = {}
    outputs: dict[Name, Facets] = {}


def event_order(event: Event) -> tuple[datetime, int]:
    return event.time, 0 if event.type == "START" else 2 if event.type in ENDINGS else 1


def later_run_key(first_key: str, began: datetime) -> str:
    """Make the key of a run whose id an earlier run had. Decisions are keyed by it."""
    return id_of(first_key, began)


def is_milestone(event: Event) -> bool:
    return event.type == "START" or event.type in ENDINGS


def is_streaming(job_facets: Facets) -> bool:
    processing = (read_facet(job_facets, JobType) or JobType()).processing_type or ""
    return processing.upper() in NEVER_COMPLETING


def run_starts(events: Sequence[Event]) -> Iterator[int]:
    """Find where each run but the first begins, among a job's events of one run id, given in order.

    A stream is one run, however often it is restarted.
    """
    start, milestones = 0, _Milestones()
    for index, event in enumerate(events):
        if milestones.is_over_at(event):
            if any(is_streaming(one.job_facets) for one in events[start : index + 1]):
                return
            start, milestones = index, _Milestones()
            yield index
        milestones.add(event)


class _Milestones:
    """The STARTs and endings of one run so far."""

    def __init__(self) -> None:
        self._latest: Event | None = None
        self._first_ended: datetime | None = None
        self._has_started = False
        self._has_failed = False

    def add(self, event: Event) -> None:
        if event.type == "START":
            # One that another clock stamped just after the ending leaves the run ended.
            if not self._is_skewed(event):
                self._latest, self._has_failed = event, False
            self._has_started = True
        elif event.type in ENDINGS:
            self._latest, self._first_ended = event, self._first_ended or event.time
            self._has_failed |= event.type != "COMPLETE"

    def is_over_at(self, event: Event) -> bool:
        """Say whether the event is of another run."""
        if self._latest is None:
            return False
        delay = event.time - self._latest.time
        if self._latest.type == "START" or self._first_ended is None:
            return event.type == "START" and delay > MAX_REPEAT_DELAY
        since_first = event.time - self._first_ended
        if event.type == "START":
            allowed = MAX_RETRY_DELAY if self._has_failed else MAX_STEP_DELAY
            return not self._is_skewed(event) and (delay > allowed or since_first > MAX_RETRY_SPAN)
        if event.type in ENDINGS and not self._has_started:
            return since_first >= CLOCK_SKEW
        # An OTHER event may add to a run long after its end.
        return (event.type == "RUNNING" or event.type in ENDINGS) and delay > MAX_RETRY_DELAY

    def _is_skewed(self, start: Event) -> bool:
        ended = None if self._has_started else self._first_ended
        return ended is not None and start.time - ended < CLOCK_SKEW


def assemble_run(events: Sequence[Event]) -> Run:
    """Make a run of events in order. Datasets accumulate, and later facets replace earlier ones."""
    first, last = events[0], events[-1]
    state = RunState.RUNNING if first.run_id else RunState.DECLARED
    run = Run(first.job, first.run_id, first.producer, state, first.time, last.time)
    for event in events:
        run.run_facets.update(event.run_facets)
        run.job_facets.update(event.job_facets)
        _accumulate(run.inputs, event.inputs)
        _accumulate(run.outputs, event.outputs)
        if event.run_id:
            _advance(run, event)
    return run


def _accumulate(known: dict[Name, Facets], datasets: Sequence[EventDataset]) -> None:
    for dataset in datasets:
        known.setdefault(Name(dataset.namespace, dataset.name), {}).update(dataset.all_facets)


def _advance(run: Run, event: Event) -> None:
    if event.type == "START" and (run.started is None or run.ended):
        if run.started is None and run.ended and event.time - run.ended < CLOCK_SKEW:
            return
        # After an ending, this is a retry under the same id.
        run.state, run.started, run.ended = RunState.RUNNING, event.time, None
    elif event.type in ENDINGS:
        # Spark can follow a FAIL with a COMPLETE.
        if run.state in (RunState.RUNNING, RunState.COMPLETED):
            run.state = ENDINGS[event.type]
        run.ended = event.time


def still_relevant(events: Sequence[Event]) -> list[bool]:
    """Say which events still bear on their run. A stream's heartbeats mostly do not."""
    if len(events) <= 2:
        return [True] * len(events)
    covered: set[tuple[str, ...]] = set()
    relevant = []
    for event in reversed(events):
        subjects = set(_subjects(event))
        relevant.append(is_milestone(event) or not subjects <= covered)
        covered |= subjects
    relevant[0] = relevant[-1] = True
    return relevant[::-1]


def _subjects(event: Event) -> Iterator[tuple[str, ...]]:
    yield from (("run", key) for key in event.run_facets)
    yield from (("job", key) for key in event.job_facets)
    for side, datasets in (("input", event.inputs), ("output", event.outputs)):
        for dataset in datasets:
            # A stream may name another partition in every heartbeat.
            name = identify(Name(dataset.namespace, dataset.name)).name
            yield side, name.namespace, name.name
            yield from ((side, name.namespace, name.name, key) for key in dataset.all_facets)


class SourcePriority(StrEnum):
    """Who reported a run. Where two sources report the same one, the lower value counts."""

    PRODUCER = "1 producer"
    ARTIFACT = "2 artifact"
    QUERY_LOG = "3 query log"
    COUNTER = "4 counter"


def priority_of(run: Run) -> str:
    """Give a run's `SourcePriority`. Logs add their format, as a server may write two of them."""
    statement = plain_facet(run.run_facets, Statement.key)
    if not isinstance(statement, dict):
        is_ours = run.producer.startswith(OWN_PRODUCER)
        return SourcePriority.ARTIFACT if is_ours else SourcePriority.PRODUCER
    if statement.get("executions") is not None:
        return SourcePriority.COUNTER
    return f"{SourcePriority.QUERY_LOG} {run.producer}"


class Numbers(Struct):
    count: int
    total: float
    min: int | float
    max: int | float


class ParameterTotals(Struct):
    place: str
    count: int
    values: list[tuple[Scalar, int]]
    numbers: Numbers | None


class Totals(Struct):
    executions: int = 0
    failures: int = 0
    functions: list[tuple[str, int]] = []
    types: list[tuple[str, int]] = []
    metrics: list[tuple[str, Numbers]] = []
    parameters: list[ParameterTotals] = []


class Checkpoint(Struct):
    """A roll-up of pruned runs, which belongs to the next similar run that was kept.

    This is stored as JSON, and every later release must read it. So it holds only sums of what was
    seen, and nothing that a detector has learned. Names are values, so `forget` can replace them.
    """

    runs: int
    totals: Totals
    until: datetime
    """When the last of them ended."""
    since: datetime | None = None
    """Only a stream has this, and stands for its own windows between these two heartbeats."""
    version: int = 1
