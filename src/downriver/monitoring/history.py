"""The saved history of a job or a dataset, of bounded size.

It is split into tracks, each with its own totals and baselines. A logged job has one for each of
its statements, and a dataset one for each producer. A stream never completes, so its heartbeats are
cut into windows, which count as its runs.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from math import inf
from statistics import median
from typing import Any

import msgspec

from downriver.model import profiles
from downriver.model.facets import Scalar
from downriver.model.profiles import CPU, DURATION, MetricSummary, ParameterSummary, RunBehaviour
from downriver.model.runs import Numbers, ParameterTotals, RunState, Totals
from downriver.model.times import EPOCH
from downriver.monitoring.behaviour import MAX_METRICS, MAX_VALUE_LENGTH
from downriver.monitoring.episodes import Episodes
from downriver.monitoring.schedule import Schedule

RECENT_VALUES = 200
MAX_NAMES = 2_000
MAX_PLACES = 200
VALUES_PER_PLACE = 20

WINDOW = timedelta(minutes=15)
AMOUNTS = ("rows_", "bytes_", CPU)
MIN_HEARTBEATS = 5
RISES_PER_RESET = 10

MAX_STEPS = 50
VERSIONS_KEPT = 10
SHARED_SOURCES = 0.5
SHARED_LOGIC = 0.5
INTERVAL_WHEN_UNKNOWN = timedelta(hours=1)


class MetricHistory(msgspec.Struct, array_like=True):
    count: int = 0
    total: float = 0.0
    min: float = inf
    max: float = -inf
    recent: list[float] = []

    def add(self, count: int, total: float, low: float, high: float) -> None:
        self.count += count
        self.total += total
        if low < self.min:
            self.min = low
        if high > self.max:
            self.max = high

    def summary(self) -> MetricSummary:
        ordered = sorted(self.recent)
        below, share = divmod(0.95 * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        p95, mean, last = low + share * (high - low), self.total / self.count, self.recent[-1]
        return MetricSummary(self.count, median(ordered), p95, self.min, self.max, mean, last)


class ParameterHistory(msgspec.Struct, array_like=True):
    count: int = 0
    values: dict[Scalar, int] = {}
    numbers: Numbers | None = None

    def add(self, count: int, values: Iterable[tuple[Scalar, int]], more: Numbers | None) -> None:
        self.count += count
        for value, times in values:
            self.values[value] = self.values.pop(value, 0) + times
        forget_oldest(self.values, VALUES_PER_PLACE)
        if more and (old := self.numbers):
            low, high = min(old.min, more.min), max(old.max, more.max)
            more = Numbers(old.count + more.count, old.total + more.total, low, high)
        self.numbers = more or self.numbers

    def summary(self) -> ParameterSummary:
        values = tuple(profiles.ValueCount(*item) for item in reversed(self.values.items()))
        if not (seen := self.numbers):
            return ParameterSummary(self.count, values, None, None, None)
        mean = seen.total / seen.count
        return ParameterSummary(self.count, values, float(seen.min), float(seen.max), mean)

    def totals(self, place: str) -> ParameterTotals:
        # A value that was cut short may end in a part of a secret, which `forget` could not find.
        values = [item for item in self.values.items() if len(str(item[0])) < MAX_VALUE_LENGTH]
        return ParameterTotals(place, self.count, values, self.numbers)


class History(msgspec.Struct):
    """Running totals of what runs did. Profiles and checkpoints are made of them."""

    runs: int = 0
    failures: int = 0
    first_run: datetime | None = None
    last_run: datetime | None = None
    functions: dict[str, int] = {}
    parameters: dict[str, ParameterHistory] = {}
    types: dict[str, int] = {}
    metrics: dict[str, MetricHistory] = {}

    def add(self, run: RunBehaviour, state: RunState, time: datetime) -> None:
        self.runs += run.executions
        self.first_run, self.last_run = self.first_run or time, time
        self.add_code(run)
        if state is not RunState.COMPLETED:
            # What a run cost before it broke says nothing of what it usually costs.
            self.failures += 1
            return
        for name, value in _main_metrics(run.metrics):
            self.metrics[name] = metric = self.metrics.pop(name, None) or MetricHistory()
            metric.add(1, value, value, value)
            metric.recent.append(value)
            del metric.recent[:-RECENT_VALUES]
        forget_oldest(self.metrics, MAX_PLACES)

    def add_code(self, run: RunBehaviour) -> None:
        if run.functions:
            _tally(self.functions, run.functions.items(), run.executions)
        if run.types:
            _tally(self.types, run.types.items(), run.executions)
        for place, values in run.parameters.items():
            self.parameters[place] = seen = self.parameters.pop(place, None) or ParameterHistory()
            for value in values:
                if isinstance(value, int | float) and not isinstance(value, bool):
                    seen.add(1, [(value, 1)], Numbers(1, float(value), value, value))
                else:
                    seen.add(1, [(value, 1)], None)
        forget_oldest(self.parameters, MAX_PLACES)

    def summary(self) -> dict[str, Any]:
        """Give the fields of a `Profile`."""
        return {
            "runs": self.runs,
            "failures": self.failures,
            "first_run": self.first_run,
            "last_run": self.last_run,
            "functions": _most_first(self.functions),
            "parameters": {p: self.parameters[p].summary() for p in sorted(self.parameters)},
            "types": _most_first(self.types),
            "metrics": {name: self.metrics[name].summary() for name in sorted(self.metrics)},
        }

    def totals(self) -> Totals:
        """Give the sums that a checkpoint keeps."""
        return Totals(
            executions=self.runs,
            failures=self.failures,
            functions=list(self.functions.items()),
            types=list(self.types.items()),
            metrics=[(n, Numbers(m.count, m.total, m.min, m.max)) for n, m in self.metrics.items()],
            parameters=[seen.totals(place) for place, seen in self.parameters.items()],
        )

    def add_totals(self, totals: Totals) -> None:
        self.runs += totals.executions
        self.failures += totals.failures
        _tally(self.functions, totals.functions, 1)
        _tally(self.types, totals.types, 1)
        for name, more in totals.metrics:
            metric = self.metrics.setdefault(name, MetricHistory(recent=[more.total / more.count]))
            metric.add(more.count, more.total, more.min, more.max)
        for each in totals.parameters:
            seen = self.parameters.setdefault(each.place, ParameterHistory())
            seen.add(each.count, each.values, each.numbers)
        forget_oldest(self.metrics, MAX_PLACES)
        forget_oldest(self.parameters, MAX_PLACES)


class Counter(msgspec.Struct, array_like=True):
    """A count in heartbeats. Producers seldom say if it is a total: one that only rises is."""

    last: float
    heartbeats: int = 0
    rises: int = 0
    falls: int = 0

    def increase(self, value: float) -> float | None:
        """Give the amount since the last heartbeat, once it is known how to read it."""
        last, self.last = self.last, value
        self.heartbeats += 1
        self.rises += value > last
        self.falls += value < last
        if self.heartbeats <= MIN_HEARTBEATS:
            return None
        is_total = self.rises > RISES_PER_RESET * self.falls and self.rises >= MIN_HEARTBEATS
        return value - last if is_total and value >= last else value


class Windows(msgspec.Struct):
    began: datetime | None = None
    run_key: str | None = None
    counters: dict[str, Counter] = {}
    amounts: dict[str, float] = {}
    calls: dict[str, float] = {}
    peaks: dict[str, float] = {}

    def add(
        self, run_key: str, time: datetime, heartbeat: RunBehaviour, stream: RunBehaviour
    ) -> tuple[datetime, RunBehaviour] | None:
        """Add a heartbeat. The first past a quarter of an hour ends a window, and returns it."""
        if run_key != self.run_key:
            self.run_key, self.began = run_key, None
        for name, value in heartbeat.metrics.items():
            if name.startswith(AMOUNTS):
                self._count(self.amounts, name, value)
            elif name != DURATION and len(self.peaks) < MAX_METRICS:
                self.peaks[name] = max(value, self.peaks.get(name, value))
        for name, calls in (heartbeat.functions or {}).items():
            self._count(self.calls, name, calls)
        began = self.began
        if began and (time - EPOCH) // WINDOW == (began - EPOCH) // WINDOW:
            return None
        window = None
        # A sliver of a window, as after a restart, holds too little to scale up.
        if began and (scale := WINDOW / (time - began)) <= 2:
            window = began, self._behaviour(scale, heartbeat, stream)
        self.began, self.amounts, self.calls, self.peaks = time, {}, {}, {}
        return window

    def _count(self, totals: dict[str, float], name: str, value: float) -> None:
        if name not in self.counters and len(self.counters) < MAX_METRICS:
            self.counters[name] = Counter(value)
        counter = self.counters.get(name)
        if counter and (increase := counter.increase(value)) is not None:
            totals[name] = totals.get(name, 0) + increase

    def _behaviour(self, scale: float, last: RunBehaviour, stream: RunBehaviour) -> RunBehaviour:
        """Scale amounts to the window's nominal length, and add the code that heartbeats lack."""
        did = msgspec.structs.replace(last, fingerprint=stream.fingerprint)
        did.metrics = self.peaks | {name: amount * scale for name, amount in self.amounts.items()}
        did.functions = {name: round(count * scale) for name, count in self.calls.items()} or None
        if stream.fingerprint and did.functions is None:
            did.functions, did.types = stream.functions, stream.types
        return did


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
        of_each_kind = (alike for track in self.tracks for alike in track.episodes.open.values())
        return {episode.id for alike in of_each_kind for episode in alike}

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
            idlest = min(others, key=lambda s: (bool(s.episodes.open), s.history.last_run or EPOCH))
            self.steps.remove(idlest)
        self.steps_begun += 1
        self.steps.append(Step(kind, name=f"{self.steps_begun}: {kind}"))
        return self.steps[-1]


def forget_oldest(entries: dict[Any, Any], limit: int) -> None:
    while len(entries) > limit:
        del entries[next(iter(entries))]


def _main_metrics(metrics: Mapping[str, float]) -> Iterable[tuple[str, float]]:
    """Pick as many as a history holds. Those of the whole run come before those of one column."""
    if len(metrics) <= MAX_PLACES:
        return metrics.items()
    return sorted(metrics.items(), key=lambda item: ":" in item[0])[:MAX_PLACES]


def _tally(totals: dict[str, int], counts: Iterable[tuple[str, int]], times: int) -> None:
    for name, count in counts:
        totals[name] = min(totals.pop(name, 0) + count * times, 2**62)
    forget_oldest(totals, MAX_NAMES)


def _most_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _overlap(these: list[str], those: list[str]) -> float:
    """Measure the share of the shorter list that the other holds: an edit may add a join."""
    if not these or not those:
        return float(these == those)
    return len(set(these) & set(those)) / min(len(these), len(those))
