"""The things that a job is known to do: the functions it calls, the tables it reads, and so on."""

from collections.abc import Collection

from msgspec import Struct

from downriver.profiles.seconds import DAY

LEARNING_RUNS = 7
LASTING_RUNS = 14
REPORTS_OF_A_RHYTHM = 3
RUNS_REMEMBERED = 16
MOST_ABSENT = 100


class Item(Struct, array_like=True):
    since: int
    """The run with which it last appeared."""
    trusted: bool
    reports: int = 0
    left: float = 0.0


class Repertoire(Struct, array_like=True):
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
        while len(self.absent) > (RUNS_REMEMBERED if self.is_restless else MOST_ABSENT):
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
