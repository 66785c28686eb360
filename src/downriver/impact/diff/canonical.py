"""The canonical query of a table: what two versions of it are compared by."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from downriver.sql.lineage.relations import (
    STAR,
    Aspect,
    Clause,
    Column,
    Relation,
    Rows,
)


@dataclass(frozen=True)
class CanonicalQuery:
    """A table's columns and rows, in a form that is equal only where the results are."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    """By their names in lower case. Each has only its type and its terms."""
    stars: tuple[Column, ...] = ()
    rows: Rows = frozenset()
    is_partial: bool = field(default=False, compare=False)
    """Whether it may have columns besides these, even with no star."""
    star_places: tuple[int, ...] = ()
    """How many columns come before each star. Without these, all do."""
    key: frozenset[str] | None = field(default=None, compare=False)
    """Terms that are known to tell its rows apart."""
    order: str = field(default="", compare=False)
    """What decides the order of its rows, which only some readers depend on."""

    @classmethod
    def opaque(cls, table: str) -> Self:
        return replace(cls.of_table(table, {}), stars=(Column(STAR, term=f"{table}."),))

    @classmethod
    def of_table(cls, table: str, types: Mapping[str, str | None]) -> Self:
        lowered = {name.lower(): type_ for name, type_ in types.items()}
        columns = {n: Column(n, type=t, term=f"{table}.{n}") for n, t in lowered.items()}
        return cls(columns, rows=frozenset({Clause(Aspect.SOURCE, table)}))

    @classmethod
    def of_relation(cls, relation: Relation) -> Self:
        """Take what the resolver found. A name that is repeated gets a number."""
        columns: dict[str, Column] = {}
        seen, places = Counter[str](), []
        for c in relation.columns:
            if (name := c.name.lower()) == STAR:
                places.append(len(columns))
                continue
            unique = f"{name}_{seen[name]}" if seen[name] else name
            columns[unique] = Column(unique, type=c.type, term=c.term, uncast=c.uncast)
            seen[name] += 1
        stars = tuple(Column(STAR, excluded=c.excluded, term=c.term) for c in relation.named(STAR))
        is_partial = relation.is_partial or len(seen) < len(columns)
        return cls(columns, stars, relation.rows, is_partial, tuple(places), relation.key)

    def relation(self) -> Relation:
        """Give it to the resolver, as a table to read."""
        return Relation(self.layout, rows=self.rows, key=self.key, is_partial=self.is_partial)

    @property
    def layout(self) -> list[Column]:
        """Its columns and stars, in their order."""
        layout = list(self.columns.values())
        places = [*self.star_places, *[len(layout)] * len(self.stars)]
        for count, (star, place) in enumerate(zip(self.stars, places, strict=False)):
            layout.insert(place + count, star)
        return layout

    @property
    def prefixes(self) -> set[str]:
        """What the terms of the columns behind its stars start with."""
        return {star.term for star in self.stars}

    def may_have(self, column: str) -> bool:
        return column in self.columns or any(column not in star.excluded for star in self.stars)
