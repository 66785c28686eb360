"""Cutting a stream, which never completes, into windows that are profiled as runs are."""

from datetime import datetime, timedelta

import msgspec

from downriver.model.profiles import CPU, DURATION, RunBehaviour
from downriver.model.times import EPOCH
from downriver.profiles.observing import MAX_METRICS

WINDOW = timedelta(minutes=15)
AMOUNTS = ("rows_", "bytes_", CPU)
BEATS_TO_TELL = 5
RISES_PER_RESET = 10
MOST_COUNTERS = MAX_METRICS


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
        if self.beats <= BEATS_TO_TELL:
            return None
        is_total = self.rises > RISES_PER_RESET * self.falls and self.rises >= BEATS_TO_TELL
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
            elif name != DURATION and len(self.peaks) < MOST_COUNTERS:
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
        if name not in self.counters and len(self.counters) < MOST_COUNTERS:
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
