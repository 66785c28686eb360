"""The saved history of a job or a dataset, split into tracks that each have their own baselines.

A logged job has a track for each of its statements, and a dataset one for each producer. A stream
never completes, so its heartbeats are cut into windows, which count as its runs.
"""

from datetime import datetime, timedelta

import msgspec

from downriver.model.profiles import CPU, DURATION, RunBehaviour
from downriver.model.times import EPOCH
from downriver.monitoring.behaviour import MAX_METRICS
from downriver.monitoring.episodes import Episodes
from downriver.monitoring.history import History
from downriver.monitoring.schedule import Schedule

WINDOW = timedelta(minutes=15)
AMOUNTS = ("rows_", "bytes_", CPU)
MIN_HEARTBEATS = 5
RISES_PER_RESET = 10

MAX_STEPS = 50
VERSIONS_KEPT = 10
SHARED_SOURCES = 0.5
SHARED_LOGIC = 0.5
INTERVAL_WHEN_UNKNOWN = timedelta(hours=1)


class Counter(msgspec.Struct, array_like=True):
    """A count in heartbeats. Producers seldom say if it is a total: one that only rises is."""

    last: float
    beats: int = 0
    rises: int = 0
    falls: int = 0

    def increase(self, value: float) -> float | None:
        """Give the amount since the last heartbeat, once it is known how to read it."""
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
        """Add the stream's code, which a heartbeat seldom repeats."""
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
        """Add a heartbeat. The first past a quarter of an hour ends a window, and returns it.

        Amounts are scaled to the window's nominal length, so uneven beats show no change.
        """
        if run_key != self.run_key:
            self.run_key, self.began = run_key, None
        for name, value in beat.metrics.items():
            if name.startswith(AMOUNTS):
                self._count(self.amounts, name, value)
            elif name != DURATION and len(self.peaks) < MAX_METRICS:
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
        if name not in self.counters and len(self.counters) < MAX_METRICS:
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


class Track(msgspec.Struct, kw_only=True):
    """Observations that are compared with each other."""

    name: str = ""
    history: History = msgspec.field(default_factory=History)
    states: dict[str, msgspec.Raw] = {}
    """Each detector's own, encoded."""
    episodes: Episodes = msgspec.field(default_factory=Episodes)
    accepted: list[str] = []
    """The kinds that a person accepted for its latest observation."""
    learning: list[str] = []
    last_began: datetime | None = None


class Step(Track):
    kind: str
    """The kind of statement, or the producer of a dataset's events."""
    sources: list[str] = []
    fingerprints: list[str] = []
    """The versions of the statement, latest last."""
    edited: datetime | None = None
    """When the latest version first ran."""

    def is_due(self, time: datetime) -> bool:
        """Say whether a statement at this time could be the step's next turn."""
        first, last, runs = self.history.first_run, self.history.last_run, self.history.runs
        if first is None or last is None:
            return True
        usual = (last - first) / (runs - 1) if runs > 1 else INTERVAL_WHEN_UNKNOWN
        return time - last >= usual / 2

    def was_displaced(self, run: RunBehaviour, time: datetime) -> bool:
        """Say whether its former statement is back within the turn that a newcomer took."""
        is_former = self.fingerprints[-2:-1] == [run.fingerprint]
        return is_former and self.edited == self.history.last_run and not self.is_due(time)

    def has_logic_of(self, run: RunBehaviour) -> bool:
        known = [*self.history.functions, *self.history.parameters]
        now = [*(run.functions or {}), *run.parameters]
        return bool(known) and _overlap(known, now) >= SHARED_LOGIC


class SubjectHistory(msgspec.Struct):
    whole: Track = msgspec.field(default_factory=Track)
    steps: list[Step] = []
    steps_begun: int = 0
    schedule: Schedule = msgspec.field(default_factory=Schedule)
    windows: Windows = msgspec.field(default_factory=Windows)
    last_run: str | None = None
    """The key of a job's latest run. A dataset has none, and so is never expected to run."""
    similarity: float | None = None
    position: int = 0
    """How many observations and heartbeats were taken in."""

    @property
    def tracks(self) -> list[Track]:
        return [self.whole, *self.steps]

    def track_for(self, run: RunBehaviour, time: datetime) -> Track:
        """Find or begin the track that an observation belongs to."""
        if run.producer is not None:
            known = (step for step in self.steps if step.kind == run.producer)
            return next(known, None) or self._begin_step(run.producer)
        if run.statement_kind is None or run.fingerprint is None:
            return self.whole
        step = self._step_of(run, time) or self._begin_step(run.statement_kind)
        if step.fingerprints[-1:] != [run.fingerprint]:
            earlier = [version for version in step.fingerprints if version != run.fingerprint]
            step.fingerprints = [*earlier, run.fingerprint][-VERSIONS_KEPT:]
            step.sources, step.edited = run.sources, time
        return step

    def name_of(self, track: Track) -> str | None:
        """Name a step, if there is another to tell it from."""
        return track.name if isinstance(track, Step) and len(self.steps) > 1 else None

    def open_episodes(self) -> set[str]:
        return {key for track in self.tracks for key in track.episodes.ids()}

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
        """Find the only step of its kind, which was pointed at other tables."""
        match [step for step in self.steps if step.kind == run.statement_kind and step.sources]:
            case [step] if run.sources and step.is_due(time):
                return step if step.kind == "create" or step.has_logic_of(run) else None
        return None

    def _begin_step(self, kind: str, keeping: Step | None = None) -> Step:
        if len(self.steps) >= MAX_STEPS:
            others = [step for step in self.steps if step is not keeping]
            self.steps.remove(min(others, key=_worth))
        self.steps_begun += 1
        self.steps.append(Step(kind, name=f"{self.steps_begun}: {kind}"))
        return self.steps[-1]


def _worth(step: Step) -> tuple[bool, datetime]:
    return bool(step.episodes.open), step.history.last_run or EPOCH


def _overlap(these: list[str], those: list[str]) -> float:
    """Measure the share of the shorter list that the other holds: an edit may add a join."""
    if not these or not those:
        return float(these == those)
    return len(set(these) & set(those)) / min(len(these), len(those))
