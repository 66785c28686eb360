"""What a query means, spelled so that two queries that are spelled alike give the same result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

from downriver.sql.behaviour.fingerprints import digest


class Aspect(StrEnum):
    """What decides which rows there are."""

    SOURCE = "sources"
    JOIN = "joins"
    FILTER = "filters"
    GROUPING = "grouping"
    LIMIT = "limit"
    TEMPLATE = "templating"
    OTHER = "logic"


Rows = frozenset[tuple[Aspect, str]]


class Term(NamedTuple):
    """How a column's values are made, in terms of the tables that are read."""

    text: str
    type: str | None = None
    uncast: str | None = None
    """The text without its outermost cast, where it has one."""

    def within(self, place: str) -> "Term":
        return Term(place + self.text, self.type, self.uncast and place + self.uncast)


class Star(NamedTuple):
    """Columns whose names are unknown. The term of each is its name after `prefix`."""

    prefix: str
    excluded: frozenset[str] = frozenset()

    @property
    def text(self) -> str:
        return self.prefix + ",".join(sorted(self.excluded))


@dataclass(frozen=True)
class Meaning:
    columns: Mapping[str, Term] = field(default_factory=dict)
    stars: tuple[Star, ...] = ()
    rows: Rows = frozenset()
    key: frozenset[str] | None = None
    """The texts of terms that are known to tell the rows apart."""
    is_partial: bool = field(default=False, compare=False)
    """Whether it may have columns besides these, even with no star."""

    @classmethod
    def opaque(cls, text: str, aspect: Aspect = Aspect.SOURCE) -> Self:
        return cls(stars=(Star(f"{text}."),), rows=frozenset({(aspect, text)}))

    @classmethod
    def of_table(cls, table: str, types: Mapping[str, str | None]) -> Self:
        columns = {name.lower(): Term(f"{table}.{name.lower()}", t) for name, t in types.items()}
        return cls(columns, rows=frozenset({(Aspect.SOURCE, table)}))

    @property
    def whole(self) -> str:
        columns = [f"{name}={term.text}" for name, term in self.columns.items()]
        stars = [star.text for star in self.stars]
        return digest([*columns, *stars, spell_rows(self.rows)])

    @property
    def is_open(self) -> bool:
        return self.is_partial or bool(self.stars) or not self.columns

    def column(self, name: str) -> Term | None:
        if name in self.columns:
            return self.columns[name]
        prefixes = [star.prefix for star in self.stars if name not in star.excluded]
        return Term("|".join(prefixes) + name) if prefixes else None

    def within(self, place: str) -> Self:
        """As one of several sources, where the same column of the same table may differ."""
        return replace(
            self,
            columns={name: term.within(place) for name, term in self.columns.items()},
            stars=tuple(Star(place + star.prefix, star.excluded) for star in self.stars),
            rows=before_step(place, self.rows),
            key=None if self.key is None else frozenset(place + text for text in self.key),
        )

    def named(self, names: Iterable[str]) -> Self:
        """With its first columns renamed by position."""
        if not (given := list(names)):
            return self
        if self.stars:
            whole = self.whole
            unknown = {name: Term(f"{whole}#{at}") for at, name in enumerate(given)}
            return replace(self, columns=unknown, stars=(), key=None, is_partial=True)
        renamed = [*given, *list(self.columns)[len(given) :]]
        return replace(self, columns=dict(zip(renamed, self.columns.values(), strict=False)))


def spell_rows(rows: Rows) -> str:
    return digest(sorted(aspect + text for aspect, text in rows))


def before_step(step: str, rows: Rows) -> Rows:
    """A filter before a grouping, a limit or a join is not the same filter after it."""
    return frozenset((aspect, digest([step, text])) for aspect, text in rows)


def stacked(branches: list[Meaning], *, by_name: bool = False) -> Meaning:
    """The rows of several queries, one after another."""
    first = branches[0]
    rows = frozenset().union(*(before_step(f"#{at}", b.rows) for at, b in enumerate(branches)))
    is_partial = any(branch.is_open for branch in (branches if by_name else [first]))
    if any(branch.stars for branch in branches):
        others = digest(branch.whole for branch in branches[1:])
        return replace(first.within(f"{others}:"), rows=rows, key=None, is_partial=is_partial)
    if by_name:
        names = list(dict.fromkeys(name for branch in branches for name in branch.columns))
        terms = [[branch.columns.get(name, Term("")) for branch in branches] for name in names]
    else:
        names = list(first.columns)
        terms = list(map(list, zip(*(b.columns.values() for b in branches), strict=False)))
    columns = dict(zip(names, map(_either, terms), strict=False))
    return Meaning(columns, rows=rows, is_partial=is_partial or len(columns) < len(names))


def _either(terms: list[Term]) -> Term:
    types = {term.type for term in terms}
    uncast = digest(term.uncast or term.text for term in terms)
    return Term(
        digest(term.text for term in terms),
        None if types - {terms[0].type} else terms[0].type,
        uncast,
    )
