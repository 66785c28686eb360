"""What checking SQL takes and gives: tables' schemas, and mistakes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import Enum, StrEnum, auto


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
    may_have_key: bool = True
    """False where it is known to have no primary key."""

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
    """The table or alias that was not found, in lower case."""
    function: str = ""
    """The function that was not found, in lower case."""

    def __str__(self) -> str:
        where = f" (line {self.line})" if self.line else ""
        return self.what + where + (f"; the nearest is {self.hint}" if self.hint else "")


@dataclass(frozen=True)
class Checked:
    """The result of checking one version of a table's SQL."""

    mistakes: tuple[Mistake, ...] = ()
    schema: TableSchema = field(default_factory=TableSchema)
    """Of the table that it makes."""
    aliases: frozenset[str] = frozenset()
    """The names that it gives to its CTEs and sources, in lower case."""

    def since(self, before: "Checked") -> list[Mistake]:
        """List the mistakes that an earlier version did not have.

        That version ran, so what looks like a mistake in both is only something unknown here.
        """
        known = set(before.mistakes)
        lost = before.aliases - self.aliases
        return [
            replace(mistake, certainty=Certainty.CERTAIN) if mistake.table in lost else mistake
            for mistake in self.mistakes
            if mistake not in known
        ]


def nearest(name: str, known: Iterable[str]) -> str:
    """Find the name that this may be a misspelling of, or give the empty string."""
    return "".join(get_close_matches(name, sorted(set(known) - {name}), 1, 0.8))
