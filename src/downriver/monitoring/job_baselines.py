"""What is normal for a job. Unlike its history, this leaves out what was judged abnormal."""

from collections.abc import Collection

from msgspec import Struct, field

from downriver.model.facets import Scalar
from downriver.model.times import DAY
from downriver.monitoring.baseline.baseline import Baseline

# MERGED profiles.norms.repertoire
# The things that a job is known to do: the functions it calls, the tables it reads, and so on.

LEARNING_RUNS = 7
LASTING_RUNS = 14
REPORTS_OF_A_RHYTHM = 3
RUNS_REMEMBERED = 16
MAX_ABSENT = 100


class Item(Struct, array_like=True):
    since: int
    """The run with which it last appeared."""
    trusted: bool
    reports: int = 0
    left: float = 0.0


class KnownValues(Struct, array_like=True):
    """An item is news when it appears, unless it is trusted and was seen within `memory`.

    What was seen while learning, was accepted, or has lasted, is trusted. So a fault that was
    undone is news again when it comes back, unless it is let become a rhythm.
    """

    runs: int = 0
    novelty: int = 0
    """One bit a run, the latest lowest: whether it brought something never seen."""
    present: dict[str, Item] = {}
    absent: dict[str, Item] = {}
    has_settled: bool = False
    """In the latest run, what was news lasted, or gave way to something else that is new."""

    @property
    def is_learning(self) -> bool:
        return self.runs < LEARNING_RUNS

    @property
    def is_restless(self) -> bool:
        """Something new in most runs, as with generated SQL, is the job's nature."""
        return 2 * self.novelty.bit_count() >= min(max(self.runs, 2), RUNS_REMEMBERED)

    @property
    def is_troubled(self) -> bool:
        return not all(map(self._is_trusted, self.present.values()))

    def news(
        self, items: Collection[str], time: float, memory_days: float, *, rhythms: bool = True
    ) -> list[str]:
        """With `rhythms`, what has come and gone a few times is no news."""
        if self.present.keys() >= {*items} or self.is_learning or self.is_restless:
            return []
        since = time - memory_days * DAY
        return sorted(
            name
            for name in items
            if name not in self.present and not self._is_familiar(name, since, rhythms)
        )

    def learn(
        self,
        items: Collection[str],
        time: float,
        reported: Collection[str] = (),
        *,
        expected: bool = False,
        partial: bool = False,
    ) -> None:
        """`partial` is for a run that broke off, and so says nothing by what it lacks."""
        is_novel, was_troubled = False, self.is_troubled
        for name in items:
            if name not in self.present:
                is_novel |= name not in self.absent
                item = self.absent.pop(name, None) or Item(0, trusted=True)
                self.present[name] = item
                item.since, item.trusted = self.runs, expected or name not in reported
                item.reports += name in reported
        if len(self.present) > len(items) and not partial:
            self._note_absent([name for name in self.present if name not in items], time)
        self.has_settled = was_troubled and is_novel and not reported
        is_novel = is_novel and self.runs > 0 and not expected
        self.novelty = (self.novelty << 1 | is_novel) % 2**RUNS_REMEMBERED
        self.runs += 1
        self.has_settled |= was_troubled and any(
            not item.trusted and self.runs - item.since == LASTING_RUNS
            for item in self.present.values()
        )

    def _note_absent(self, names: list[str], time: float) -> None:
        for name in names:
            item = self.absent[name] = self.present.pop(name)
            item.trusted, item.left = self._is_trusted(item), time
        # A restless job's past says nothing, and would be most of its history's size.
        while len(self.absent) > (RUNS_REMEMBERED if self.is_restless else MAX_ABSENT):
            del self.absent[next(iter(self.absent))]

    def _is_trusted(self, item: Item) -> bool:
        return item.trusted or self.runs - item.since >= LASTING_RUNS

    def _is_familiar(self, name: str, since: float, rhythms: bool) -> bool:
        item = self.absent.get(name)
        if item is None:
            return False
        return (rhythms and item.reports >= REPORTS_OF_A_RHYTHM) or (
            item.trusted and item.left >= since
        )


# MERGED profiles.norms.envelope
# The range of a number: cheap enough to keep for every function and parameter.

# Longer than a month, so that a month's end is always in one of the two generations.
GENERATION_SECONDS = 35 * DAY
LASTING_STRAYS = 7


class Envelope(Struct, array_like=True):
    """The extremes of this generation of values and the one before, so old ones are forgotten."""

    count: int = 0
    low: float = 0.0
    high: float = 0.0
    young_low: float = 0.0
    young_high: float = 0.0
    born: float = 0.0
    strays: int = 0
    """How many values in a row were left out."""
    has_moved: bool = False
    """The latest value was a stray that made a new level."""

    @property
    def is_learning(self) -> bool:
        return self.count < LEARNING_RUNS

    def learn(self, value: float, time: float, *, is_stray: bool = False) -> None:
        """A stray is left out, unless it is the last of so many as to be a new level."""
        self.has_moved = is_stray and self.strays + 1 >= LASTING_STRAYS
        if is_stray and not self.has_moved:
            self.strays += 1
            return
        if self.count == 0:
            self.low = self.high = self.young_low = self.young_high = value
            self.born = time
        elif time - self.born > GENERATION_SECONDS and not self.is_learning:
            self.low, self.high, self.born = self.young_low, self.young_high, time
            self.young_low = self.young_high = value
        self.count, self.strays = self.count + 1, 0
        if value < self.young_low:
            self.young_low = value
        elif value > self.young_high:
            self.young_high = value
        if value < self.low:
            self.low = value
        elif value > self.high:
            self.high = value


# MERGED profiles.norms.scaling
# How a cost follows the size of the input.

FORGETTING = 0.97
MIN_WEIGHT = 4.5
MIN_SPREAD = 0.1
MIN_FIT = 0.6


class Scaling(Struct, array_like=True):
    """A least-squares line through recent (size, cost) pairs, kept as decaying sums."""

    weight: float = 0.0
    size: float = 0.0
    cost: float = 0.0
    size_squared: float = 0.0
    product: float = 0.0
    cost_squared: float = 0.0

    def learn(self, size: float, cost: float) -> None:
        self.weight = self.weight * FORGETTING + 1
        self.size = self.size * FORGETTING + size
        self.cost = self.cost * FORGETTING + cost
        self.size_squared = self.size_squared * FORGETTING + size * size
        self.product = self.product * FORGETTING + size * cost
        self.cost_squared = self.cost_squared * FORGETTING + cost * cost

    def growth(self, size: float) -> float:
        """How many times the usual size this is."""
        return size * self.weight / self.size if self.size else 1.0

    def predict(self, size: float) -> float | None:
        """None unless sizes have varied, and the cost has risen with them."""
        if self.weight < MIN_WEIGHT:
            return None
        mean_size, mean_cost = self.size / self.weight, self.cost / self.weight
        of_size = self.size_squared / self.weight - mean_size * mean_size
        of_cost = self.cost_squared / self.weight - mean_cost * mean_cost
        together = self.product / self.weight - mean_size * mean_cost
        if of_size <= MIN_SPREAD**2 * mean_size * mean_size or together <= 0:
            return None
        if together * together < MIN_FIT * of_size * of_cost:
            return None
        slope = together / of_size
        # A line that misses the origin would make any cost look large for a tiny input.
        fixed = max(mean_cost - slope * mean_size, 0.1 * mean_cost)
        return fixed + (mean_cost - fixed) * size / mean_size


# MERGED profiles.norms


class Habit(Struct, array_like=True):
    """What one parameter has been."""

    values: KnownValues = field(default_factory=KnownValues)
    numbers: Envelope = field(default_factory=Envelope)
    ages: Envelope = field(default_factory=Envelope)
    """Of the dates in it, in days before the run."""
    date: float | None = None
    date_moves: int = 0
    last: list[Scalar] = []
    time: float = 0.0
    shrunk: float = 0.0
    """When its list of values last lost one."""
    before_edit: list[Scalar] | None = None
    """What it was before a change that is reported only once."""


class JobBaselines(Struct):
    baselines: dict[str, Baseline] = {}
    scalings: dict[str, Scaling] = {}
    repertoires: dict[str, KnownValues] = {}
    calls: dict[str, Envelope] = {}
    habits: dict[str, Habit] = {}
    type_shares: dict[str, float] = {}
    schemas: dict[str, str] = {}
    """The latest schema of each dataset."""
    code_run: str | None = None
    """The latest run that showed its code."""
    successes: int = 0
    failures: int = 0
    """One bit a run, the latest lowest."""
    last_failure: float = 0.0
    first_failure: float | None = None
    failing_checks: list[str] = []
    accepted_checks: dict[str, float] = {}
    """Those that a person said may fail, and when each last did."""
    schedule_shift: float = 0.0
    """By how many seconds its latest runs, if they were late, have moved its schedule."""
    reported_runs: dict[str, int] = {}
    """For each count that its volume is judged by: how many runs in a row have given it."""
    unreported: list[str] = []
    """Those that it always gave, until its latest run."""
    backfills_may_be_empty: bool = False

    def repertoire(self, name: str) -> KnownValues:
        return self.repertoires.get(name) or self.repertoires.setdefault(name, KnownValues())

    def scaling(self, name: str) -> Scaling:
        return self.scalings.get(name) or self.scalings.setdefault(name, Scaling())
