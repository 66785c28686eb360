"""Cheap baselines for what a job does: the values that it is known to use, and their range."""

from collections.abc import Collection

from msgspec import Struct

from downriver.model.times import DAY
from downriver.monitoring.history import forget_oldest
from downriver.plugins.detectors import Observation

LEARNING_RUNS = 7
RUNS_TO_MEET_BRANCHES = 14
LASTING_RUNS = 14
MAX_REPORTS = 3
RUNS_REMEMBERED = 16
MAX_ABSENT = 100
# Long enough for what is done once a quarter.
MEMORY_DAYS = 100
NEW_VALUE_DISTANCE = 1.2
# Longer than a month, so that a month's end is always in one of the two generations.
GENERATION_SECONDS = 35 * DAY
LASTING_OUTLIERS = 7

Names = Collection[str]


class Item(Struct, array_like=True):
    since: int
    """The run with which it last appeared."""
    trusted: bool
    reports: int = 0
    left: float = 0.0


class KnownValues(Struct, array_like=True):
    """A set of values, such as the functions that a job calls or the tables that it reads.

    A value is new when it appears, unless it is trusted and was seen lately. What was seen while
    learning, was accepted, or has lasted, is trusted. So a fault that was undone is new again
    when it comes back.
    """

    runs: int = 0
    novelty: int = 0
    """One bit a run, the latest lowest: whether it brought something never seen."""
    present: dict[str, Item] = {}
    absent: dict[str, Item] = {}
    has_untrusted: bool = False
    has_settled: bool = False
    """In the latest run, a new value lasted, or gave way to another that is new."""

    @property
    def is_volatile(self) -> bool:
        """Something new in most runs, as with generated SQL, is normal for the job."""
        return 2 * self.novelty.bit_count() >= min(max(self.runs, 2), RUNS_REMEMBERED)

    def is_learning_branches(self, run: Observation) -> bool:
        """Learn longer for a program, which shows only the branches that its data takes."""
        return self.runs < (LEARNING_RUNS if run.behaviour.fingerprint else RUNS_TO_MEET_BRANCHES)

    def repeats(self, values: Names) -> bool:
        """Learn a run if it has just the usual values, and say whether it has. Most runs do."""
        if self.has_untrusted or self.present.keys() != {*values}:
            return False
        self.novelty = (self.novelty << 1) % 2**RUNS_REMEMBERED
        self.runs, self.has_settled = self.runs + 1, False
        return True

    def new_among(self, values: Names, since: float, *, may_recur: bool) -> list[str]:
        """List the new values. With `may_recur`, one that was reported a few times is not new."""
        unusual = (name for name in values if name not in self.present)
        return sorted(name for name in unusual if not self._is_familiar(name, since, may_recur))

    def learn(
        self, values: Names, time: float, reported: Names, *, accepted: bool, partial: bool = False
    ) -> None:
        """Learn a run's values. A `partial` run broke off, so what it lacks says nothing."""
        if self.repeats(values):
            return
        is_novel, had_untrusted = False, self.has_untrusted
        for name in values:
            if name not in self.present:
                is_novel |= name not in self.absent
                self.present[name] = item = self.absent.pop(name, None) or Item(0, trusted=True)
                item.since, item.trusted = self.runs, accepted or name not in reported
                item.reports += name in reported
        if len(self.present) > len(values) and not partial:
            self._note_absent([name for name in self.present if name not in values], time)
        self.has_settled = had_untrusted and is_novel and not reported
        is_novel = is_novel and self.runs > 0 and not accepted
        self.novelty = (self.novelty << 1 | is_novel) % 2**RUNS_REMEMBERED
        self.runs += 1
        self.has_settled |= had_untrusted and any(
            not item.trusted and self.runs - item.since == LASTING_RUNS
            for item in self.present.values()
        )
        self.has_untrusted = not all(map(self._is_trusted, self.present.values()))

    def _note_absent(self, names: list[str], time: float) -> None:
        for name in names:
            self.absent[name] = item = self.present.pop(name)
            item.trusted, item.left = self._is_trusted(item), time
        # A volatile job's past says nothing, and would be most of its history's size.
        forget_oldest(self.absent, RUNS_REMEMBERED if self.is_volatile else MAX_ABSENT)

    def _is_trusted(self, item: Item) -> bool:
        return item.trusted or self.runs - item.since >= LASTING_RUNS

    def _is_familiar(self, name: str, since: float, may_recur: bool) -> bool:
        item = self.absent.get(name)
        if item is None:
            return False
        return (may_recur and item.reports >= MAX_REPORTS) or (item.trusted and item.left >= since)


class Envelope(Struct, array_like=True):
    """The range of a number, in this generation of values and the one before."""

    count: int = 0
    low: float = 0.0
    high: float = 0.0
    young_low: float = 0.0
    young_high: float = 0.0
    born: float = 0.0
    outliers: int = 0
    """How many values in a row were left out."""
    has_moved: bool = False
    """The latest value was an outlier that made a new level."""

    @property
    def is_learning(self) -> bool:
        return self.count < LEARNING_RUNS

    def learn(self, value: float, time: float, *, is_outlier: bool = False) -> None:
        """Widen the range. An outlier is left out, unless so many came as to be a new level."""
        self.has_moved = is_outlier and self.outliers + 1 >= LASTING_OUTLIERS
        if is_outlier and not self.has_moved:
            self.outliers += 1
            return
        if self.count == 0:
            self.low = self.high = self.young_low = self.young_high = value
            self.born = time
        elif time - self.born > GENERATION_SECONDS and not self.is_learning:
            self.low, self.high, self.born = self.young_low, self.young_high, time
            self.young_low = self.young_high = value
        self.count, self.outliers = self.count + 1, 0
        if value < self.young_low:
            self.young_low = value
        elif value > self.young_high:
            self.young_high = value
        if value < self.low:
            self.low = value
        elif value > self.high:
            self.high = value
