"""Telling apart the statements that make up one job, so that each has its own baseline."""

from datetime import datetime, timedelta

import msgspec

from downriver.model.anomalies import AnomalyKind
from downriver.model.profiles import CPU, DURATION, RunBehaviour
from downriver.model.runs import RunState
from downriver.model.times import EPOCH
from downriver.monitoring.behaviour import MAX_METRICS
from downriver.monitoring.history import History
from downriver.monitoring.job_baselines import JobBaselines
from downriver.monitoring.schedule import Schedule

# MERGED profiles.windows
# Cutting a stream, which never completes, into windows that are profiled as runs are.

WINDOW = timedelta(minutes=15)
AMOUNTS = ("rows_", "bytes_", CPU)
MIN_HEARTBEATS = 5
RISES_PER_RESET = 10
MAX_COUNTERS = MAX_METRICS


class Counter(msgspec.Struct, array_like=True):
    """Producers seldom say whether a count is a running total. One that only rises is."""

    last: float
    beats: int = 0
    rises: int = 0
    falls: int = 0

    def increase(self, value: float) -> float | None:
        """The amount since the last beat, once it is known how to read it."""
        last, self.last = self.last, value
        self.beats += 1
        self.rises += value > last
        self.falls += value < last
        if self.beats <= MIN_HEARTBEATS:
            return None
        is_total = self.rises > RISES_PER_RESET * self.falls and self.rises >= MIN_HEARTBEATS
        return value - last if is_total and value >= last else value


class Window(msgspec.Struct):
    began: datetime
    behaviour: RunBehaviour

    def behaviour_of(self, stream: RunBehaviour) -> RunBehaviour:
        """A beat seldom repeats the stream's code."""
        seen = msgspec.structs.replace(self.behaviour, fingerprint=stream.fingerprint)
        if stream.fingerprint and seen.functions is None:
            seen.functions, seen.types = stream.functions, stream.types
        return seen


class Windows(msgspec.Struct):
    began: datetime | None = None
    run_key: str | None = None
    counters: dict[str, Counter] = {}
    amounts: dict[str, float] = {}
    calls: dict[str, float] = {}
    peaks: dict[str, float] = {}

    def add(self, run_key: str, time: datetime, beat: RunBehaviour) -> Window | None:
        """The first beat past a quarter of an hour ends a window.

        Amounts are scaled to the window's nominal length, so uneven beats look like no change.
        """
        if run_key != self.run_key:
            self.run_key, self.began = run_key, None
        for name, value in beat.metrics.items():
            if name.startswith(AMOUNTS):
                self._count(self.amounts, name, value)
            elif name != DURATION and len(self.peaks) < MAX_COUNTERS:
                self.peaks[name] = max(value, self.peaks.get(name, value))
        for name, calls in (beat.functions or {}).items():
            self._count(self.calls, name, calls)
        began = self.began
        if began and (time - EPOCH) // WINDOW == (began - EPOCH) // WINDOW:
            return None
        window = self._close(began, WINDOW / (time - began), beat) if began else None
        self.began, self.amounts, self.calls, self.peaks = time, {}, {}, {}
        return window

    def _count(self, totals: dict[str, float], name: str, value: float) -> None:
        if name not in self.counters and len(self.counters) < MAX_COUNTERS:
            self.counters[name] = Counter(value)
        counter = self.counters.get(name)
        if counter and (increase := counter.increase(value)) is not None:
            totals[name] = totals.get(name, 0) + increase

    def _close(self, began: datetime, scale: float, beat: RunBehaviour) -> Window | None:
        # A sliver of a window, as after a restart, holds too little to scale up.
        if scale > 2:
            return None
        metrics = self.peaks | {name: amount * scale for name, amount in self.amounts.items()}
        calls = {name: round(count * scale) for name, count in self.calls.items()}
        return Window(
            began, msgspec.structs.replace(beat, metrics=metrics, functions=calls or None)
        )


# MERGED profiles.steps

MAX_STEPS = 50
VERSIONS_KEPT = 10
SHARED_SOURCES = 0.5
SHARED_LOGIC = 0.5
INTERVAL_WHEN_UNKNOWN = timedelta(hours=1)


class Trouble(msgspec.Struct, array_like=True):
    """An episode that has not cleared."""

    episode: str
    subjects: list[str]
    """The metrics or checks that are not yet normal again."""
    is_accepted: bool
    is_breakdown: bool = False
    has_settled: bool = False
    unjudged_runs: int = 0


class AwaitedRetry(msgspec.Struct, array_like=True):
    """A try that would undo a failure's anomaly, if it began in time."""

    anomaly_id: str
    due: datetime
    try_number: int
    """With 0, any run will do."""


class Track(msgspec.Struct, kw_only=True):
    """Runs that are judged against each other: a job's, or those of one of its statements."""

    history: History = msgspec.field(default_factory=History)
    norms: JobBaselines = msgspec.field(default_factory=JobBaselines)
    troubles: dict[AnomalyKind, list[Trouble]] = {}
    retries: list[AwaitedRetry] = []
    expected: list[AnomalyKind] = []
    """The kinds that a person accepted for its latest run."""
    learning: list[AnomalyKind] = []
    last_began: datetime | None = None


class Step(Track):
    name: str
    kind: str
    sources: list[str]
    fingerprints: list[str] = []
    """The versions of the statement, latest last."""
    edited: datetime | None = None
    """When the latest version first ran."""

    def is_due(self, time: datetime) -> bool:
        """Whether a statement at this time could be the step's next turn, not one beside it."""
        first, last, runs = self.history.first_run, self.history.last_run, self.history.runs
        if first is None or last is None:
            return True
        usual = (last - first) / (runs - 1) if runs > 1 else INTERVAL_WHEN_UNKNOWN
        return time - last >= usual / 2

    def was_displaced(self, run: RunBehaviour, time: datetime) -> bool:
        """Whether its former statement is back within the turn that a newcomer took."""
        is_former = self.fingerprints[-2:-1] == [run.fingerprint]
        return is_former and self.edited == self.history.last_run and not self.is_due(time)

    def has_logic_of(self, run: RunBehaviour) -> bool:
        known = [*self.history.functions, *self.history.parameters]
        now = [*(run.functions or {}), *run.parameters]
        return bool(known) and _overlap(known, now) >= SHARED_LOGIC


class JobHistory(msgspec.Struct):
    whole: Track = msgspec.field(default_factory=Track)
    steps: list[Step] = []
    steps_begun: int = 0
    schedule: Schedule = msgspec.field(default_factory=Schedule)
    windows: Windows = msgspec.field(default_factory=Windows)
    last_run: str | None = None
    similarity: float | None = None
    position: int = 0
    """How many runs and beats were taken in."""

    @property
    def tracks(self) -> list[Track]:
        return [self.whole, *self.steps]

    def track_for(self, run: RunBehaviour, time: datetime) -> Track:
        """The track to judge this run against, and then to pass to `add`."""
        if run.statement_kind is None or run.fingerprint is None:
            return self.whole
        step = self._step_of(run, time) or self._begin_step(run.statement_kind)
        if step.fingerprints[-1:] != [run.fingerprint]:
            earlier = [version for version in step.fingerprints if version != run.fingerprint]
            step.fingerprints = [*earlier, run.fingerprint][-VERSIONS_KEPT:]
            step.sources, step.edited = run.sources, time
        return step

    def add(self, track: Track, run: RunBehaviour, state: RunState, time: datetime) -> None:
        self.whole.history.add(run, state, time)
        if track is not self.whole:
            track.history.add(run, state, time)

    def name_of(self, track: Track) -> str | None:
        """Nothing where the job has no other step to tell it from."""
        return track.name if isinstance(track, Step) and len(self.steps) > 1 else None

    def open_episodes(self) -> set[str]:
        kinds = (troubles for track in self.tracks for troubles in track.troubles.values())
        return {trouble.episode for troubles in kinds for trouble in troubles}

    def _step_of(self, run: RunBehaviour, time: datetime) -> Step | None:
        for step in self.steps:
            if step.fingerprints[-1] == run.fingerprint:
                return step
        for step in self.steps:
            if step.was_displaced(run, time):
                newcomer = self._begin_step(step.kind, keeping=step)
                newcomer.fingerprints, newcomer.sources = [step.fingerprints.pop()], step.sources
                step.sources = run.sources
                return step
        # An edit: a like statement that comes in the turn of a known one.
        edited = [
            (run.fingerprint in step.fingerprints, likeness, -index)
            for index, step in enumerate(self.steps)
            if step.kind == run.statement_kind and step.is_due(time)
            if (likeness := _overlap(step.sources, run.sources)) >= SHARED_SOURCES
        ]
        return self.steps[-max(edited)[2]] if edited else self._step_with_other_sources(run, time)

    def _step_with_other_sources(self, run: RunBehaviour, time: datetime) -> Step | None:
        """The only step of its kind, pointed at other tables."""
        match [step for step in self.steps if step.kind == run.statement_kind and step.sources]:
            case [step] if run.sources and step.is_due(time):
                return step if step.kind == "create" or step.has_logic_of(run) else None
        return None

    def _begin_step(self, kind: str, keeping: Step | None = None) -> Step:
        if len(self.steps) >= MAX_STEPS:
            others = [step for step in self.steps if step is not keeping]
            self.steps.remove(min(others, key=_worth))
        self.steps_begun += 1
        self.steps.append(Step(f"{self.steps_begun}: {kind}", kind, []))
        return self.steps[-1]


def _worth(step: Step) -> tuple[bool, datetime]:
    return bool(step.troubles), step.history.last_run or EPOCH


def _overlap(these: list[str], those: list[str]) -> float:
    """The share of the shorter list that the other holds, since an edit may add a join."""
    if not these or not those:
        return float(these == those)
    return len(set(these) & set(those)) / min(len(these), len(those))
