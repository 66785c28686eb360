"""The values that names resolve to: origins, columns, relations and writes.

Each carries two answers. Its origins give lineage. Its `term` and `rows` give the canonical query,
and stay empty unless that is asked for: see `canonical.py`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from downriver.model.roles import Role, compose
from downriver.sql.fingerprints import digest

STAR = "*"
UNNAMED = "_col_"


class Origin(NamedTuple):
    """A stored column, and how it bears on something. `STAR` means no column in particular."""

    table: str
    column: str
    role: Role = Role.IDENTITY
    operations: frozenset[str] = frozenset()


Origins = frozenset[Origin]


class Aspect(StrEnum):
    """A part of a query that decides which rows it gives."""

    SOURCE = "sources"
    JOIN = "joins"
    FILTER = "filters"
    GROUPING = "grouping"
    LIMIT = "limit"
    TEMPLATE = "templating"
    OTHER = "logic"


class Clause(NamedTuple):
    """The canonical text of something that decides rows, or of `size` such things together."""

    aspect: Aspect
    text: str
    size: int = 1


Rows = frozenset[Clause]


@dataclass(slots=True)
class Column:
    """A column of a relation. One named `STAR` stands for any number whose names are unknown."""

    name: str
    origins: Origins = frozenset()
    type: str | None = None
    excluded: frozenset[str] = frozenset()
    """Lower-case names that a `STAR` column is known not to include."""
    fields: tuple["Column", ...] = ()
    """Those of a struct, or of an array's structs, where the statement itself builds it."""
    term: str = ""
    """The canonical text of how its values are made. A `STAR`'s is the prefix of its members'."""
    uncast: str = ""
    """The term without its outermost cast, where it has one."""

    def renamed(self, name: str) -> "Column":
        return Column(
            name, self.origins, self.type, fields=self.fields, term=self.term, uncast=self.uncast
        )

    def member(self, name: str) -> "Column":
        """Give the one of a `STAR`'s columns that has this name."""
        origins = (o._replace(column=name) if o.column == STAR else o for o in self.origins)
        return Column(name, frozenset(origins), term=self.term and self.term + name.lower())

    def with_term(self, term: str) -> "Column":
        return replace(self, term=term, uncast="")

    def within(self, prefix: str) -> "Column":
        return replace(self, term=prefix + self.term, uncast=self.uncast and prefix + self.uncast)

    @property
    def text(self) -> str:
        """Its term, with what a `STAR` leaves out."""
        return self.term and self.term + ",".join(sorted(self.excluded))


@dataclass
class Relation:
    columns: list[Column]
    indirect: Origins = frozenset()
    """What decides its rows, with a `STAR` origin for every table that it reads."""
    rows: Rows = frozenset()
    key: frozenset[str] | None = None
    """Terms that are known to tell its rows apart."""
    is_partial: bool = False
    """It may have columns besides these, even with no `STAR`."""

    @classmethod
    def unknown(cls, *tables: str) -> "Relation":
        """Make one of these tables, whose columns are unknown."""
        star = Column(STAR, frozenset(Origin(table, STAR) for table in tables))
        return cls([star], reading(tables))

    def named(self, name: str) -> list[Column]:
        """Find its columns of that name: in the same case if there is one, or else in any."""
        found = self.by_name.get(name.lower(), [])
        if len(found) > 1:
            return [column for column in found if column.name == name] or found
        return found

    def members(self, name: str) -> list[Column]:
        """Find a column of that name in each `STAR` that could include one."""
        return [s.member(name) for s in self.named(STAR) if name.lower() not in s.excluded]

    def find(self, name: str) -> list[Column]:
        return self.named(name) or self.members(name)

    def within(self, prefix: str) -> "Relation":
        """Mark it as one of several sources, where the same column of a table may differ."""
        columns = [column.within(prefix) for column in self.columns]
        key = self.key and frozenset(prefix + term for term in self.key)
        return replace(self, columns=columns, rows=rows_before(prefix, self.rows), key=key)

    @property
    def is_open(self) -> bool:
        return STAR in self.by_name

    @cached_property
    def has_made_up_names(self) -> bool:
        """Whether the engine or a template names a column, so that we cannot."""
        return any(c.name.startswith(UNNAMED) or "{" in c.name for c in self.columns)

    @property
    def origins(self) -> Origins:
        return frozenset().union(*[column.origins for column in self.columns])

    @cached_property
    def term(self) -> str:
        """The canonical text of its columns, in order, and of its rows."""
        return joined_terms([*(column.text for column in self.columns), rows_term(self.rows)])

    @cached_property
    def named_term(self) -> str:
        return self.term and digest([self.term, *(c.name.lower() for c in self.columns)])

    @cached_property
    def by_name(self) -> dict[str, list[Column]]:
        """Its columns by their names in lower case."""
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(column.name.lower(), []).append(column)
        return found


@dataclass(slots=True)
class Write:
    """Rows that go to a table, or to the client when `target` is None."""

    target: str | None
    columns: list[Column]
    indirect: Origins = frozenset()
    named: frozenset[tuple[str, str]] = frozenset()
    """The stored columns that the statement names, as opposed to passing them through `*`."""
    replaces: bool = False

    @property
    def origins(self) -> Origins:
        return self.indirect.union(*[column.origins for column in self.columns])


def through(origins: Iterable[Origin], role: Role, operations: Iterable[str] = ()) -> Origins:
    """Give the origins of something that uses, in this role, a value with these origins."""
    added = frozenset(operations)
    if role is Role.IDENTITY and not added:
        return frozenset(origins)
    return frozenset(
        [Origin(o.table, o.column, compose(o.role, role), o.operations | added) for o in origins]
    )


def without(columns: Iterable[Column], names: Iterable[str]) -> list[Column]:
    """Leave out the columns with these names, also from each `STAR`."""
    keys = {name.lower() for name in names}
    kept = (column for column in columns if column.name.lower() not in keys)
    return [replace(c, excluded=c.excluded | keys) if c.name == STAR else c for c in kept]


def reading(tables: Iterable[str]) -> Origins:
    return frozenset(Origin(table, STAR, Role.UNUSED) for table in tables)


def joined_terms(terms: list[str]) -> str:
    return digest(terms) if any(terms) else ""


def rows_term(rows: Iterable[Clause]) -> str:
    return joined_terms(sorted(clause.aspect + clause.text for clause in rows))


def rows_before(step: str, rows: Iterable[Clause]) -> Rows:
    """Seal the clauses that come before a step, into one for each aspect.

    A filter before a grouping, a limit or a join is not the same filter after it.
    """
    by_aspect = defaultdict(list)
    for clause in rows:
        by_aspect[clause.aspect].append(clause)
    return frozenset(
        Clause(aspect, digest([step, rows_term(clauses)]), sum(c.size for c in clauses))
        for aspect, clauses in by_aspect.items()
    )
