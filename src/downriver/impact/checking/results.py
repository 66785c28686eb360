"""What checking SQL takes and gives: tables' schemas, and mistakes."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher, get_close_matches
from enum import Enum, StrEnum, auto

from downriver.model.lineage import grouped

MAX_NAMES = 5
# What tells apart the members of a series: a number, or a letter that stands alone.
_SERIES = re.compile(r"\d+|(?<![a-z])[a-z](?![a-z])")


class Kind(StrEnum):
    """A family of types. It stands for a column's type where no more than this is known."""

    TEXT = "text"
    NUMBER = "a number"
    BOOLEAN = "a boolean"
    DATE = "a date"


@dataclass(frozen=True)
class TableSchema:
    """What is known of a table's columns. `TableSchema()` is a table that exists, and no more."""

    types: Mapping[str, str | None] = field(default_factory=dict)
    """By name, in the table's order."""
    is_partial: bool = False
    """It may have columns besides these."""
    key: frozenset[str] | None = None
    """The columns of its primary key, in lower case: empty if it has none, None if unknown."""

    @property
    def is_complete(self) -> bool:
        return bool(self.types) and not self.is_partial

    @property
    def exact_types(self) -> dict[str, str | None]:
        """Each type as the engine spells it, or None where only its family is known."""
        return {name: None if isinstance(t, Kind) else t for name, t in self.types.items()}


class Certainty(Enum):
    CERTAIN = auto()
    """The statement fails."""
    SUSPECT = auto()
    """It looks like a slip, but something that is not known here could make it right."""
    POSSIBLE = auto()
    """It fails on some data, or under some settings."""
    UNKNOWN = auto()
    """It uses something of which nothing is known, such as a new source."""


@dataclass(frozen=True)
class Mistake:
    what: str
    """Follows the table's name, as in "names x, which its source lacks". Quotes no literal."""
    certainty: Certainty = Certainty.CERTAIN
    line: int | None = field(default=None, compare=False)
    hint: str = field(default="", compare=False)
    """The nearest name that does exist."""
    table: str = ""
    """The table that was not found, in lower case, as are `alias` and `function`."""
    alias: str = ""
    function: str = ""

    def __str__(self) -> str:
        where = f" (line {self.line})" if self.line else ""
        return self.what + where + (f"; the nearest is {self.hint}" if self.hint else "")


@dataclass(frozen=True)
class Checked:
    """The result of checking one version of a table's SQL."""

    mistakes: tuple[Mistake, ...] = ()
    schema: TableSchema = field(default_factory=TableSchema)
    """Of the table that it makes."""
    ctes: Set[str] = frozenset()
    aliases: Set[str] = frozenset()
    """The names that it gives to its sources, in lower case."""
    outputs: Set[str] = frozenset()
    """The names that it gives to its columns, at any depth."""
    words: Set[str] = frozenset()
    """All those of its SQL, in lower case."""
    assumed: Set[tuple[str, str]] = frozenset()
    """Each table and column that it names, where that table's columns are not all known."""
    calls: Set[str] = frozenset()
    """The functions that it calls, and that its engine is not known to have or to lack."""
    loads: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """For each table and file that it loads by position, how many columns the file must have."""

    def since(self, before: "Checked", used: Container[str] = ()) -> list[Mistake]:
        """List the mistakes that an earlier version did not have.

        That version ran, so what looks like a mistake in both is only something unknown here.
        `used` has any names that other SQL has shown to exist.
        """
        known, found = set(before.mistakes), []
        for mistake in self.mistakes:
            # DuckDB stops at its first error, which may have hidden a function from the check.
            if mistake in known or mistake.function in before.words:
                continue
            if mistake.table in before.ctes or mistake.alias in before.aliases:
                found.append(replace(mistake, certainty=Certainty.CERTAIN))
            # What may well be a struct is among the columns that are assumed.
            elif not mistake.alias or mistake.certainty is not Certainty.UNKNOWN:
                found.append(mistake)
        for (table, file), width in self.loads.items():
            if (was := before.loads.get((table, file), width)) != width:
                what = f"loads {width} columns of {table} by position, from a file that had {was}"
                found.append(Mistake(what, Certainty.SUSPECT))
        return [*found, *self._new_assumptions(before, used)]

    def _new_assumptions(self, before: "Checked", used: Container[str]) -> Iterator[Mistake]:
        seen = {name for _, name in before.assumed}
        for table, name in sorted(self.assumed):
            # The earlier version would not have made a column that the same table had.
            if (
                name in before.outputs
                and name not in seen
                and table.rpartition(".")[2] in before.words
            ):
                what = f"names {name}, which it no longer makes and {table} is not known to have"
                yield Mistake(what, Certainty.SUSPECT)
        seen |= {name for _, name in self.assumed if name in used}
        new = grouped(sorted(pair for pair in self.assumed if pair[1] not in seen))
        for table, names in new.items():
            for name in names[:MAX_NAMES]:
                if hint := slip_for(name, seen):
                    what = f"names {name}, which {table} is not known to have"
                    yield Mistake(what, Certainty.SUSPECT, hint=hint)
            some = ", ".join(names[:MAX_NAMES]) + " and more" * bool(names[MAX_NAMES:])
            yield Mistake(
                f"names {some} of {table}, whose columns are not known", Certainty.UNKNOWN
            )


def slip_for(name: str, known: Iterable[str]) -> str:
    """Find a name that differs by one slip, and not as `line_1` does from `line_2`."""
    near = nearest(name, (other for other in known if abs(len(other) - len(name)) <= 1))
    edits = [op for op in SequenceMatcher(None, name, near).get_opcodes() if op[0] != "equal"]
    size = sum(max(end - start, stop - begin) for _, start, end, begin, stop in edits)
    is_slip = size == 1 or (size == 2 and sorted(name) == sorted(near))
    return near if is_slip and _series_of(name) != _series_of(near) else ""


def _series_of(name: str) -> str:
    """Leave out what numbers a name. A long number keeps its length, as a year or a code does."""
    return _SERIES.sub(lambda found: "0" * len(found[0]) if found[0][2:] else "", name)


def nearest(name: str, known: Iterable[str]) -> str:
    """Find the name that this may be a misspelling of, or give the empty string."""
    return "".join(get_close_matches(name, sorted(set(known) - {name}), 1, 0.8))
