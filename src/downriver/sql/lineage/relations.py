"""The values that lineage is worked out in: origins, columns, relations and writes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from downriver.model.roles import Role, compose

STAR = "*"
UNNAMED = "_col_"


class Origin(NamedTuple):
    """A stored column, and how it bears on something. `STAR` means no column in particular."""

    table: str
    column: str
    role: Role = Role.IDENTITY
    operations: frozenset[str] = frozenset()


Origins = frozenset[Origin]


def through(origins: Iterable[Origin], role: Role, operations: Iterable[str] = ()) -> Origins:
    """The origins of something that uses, in this role, a value with these origins."""
    added = frozenset(operations)
    if role is Role.IDENTITY and not added:
        return frozenset(origins)
    return frozenset(
        [Origin(o.table, o.column, compose(o.role, role), o.operations | added) for o in origins]
    )


@dataclass(frozen=True, slots=True)
class Column:
    """A column of a relation. One named `STAR` stands for any number whose names are unknown."""

    name: str
    origins: Origins = frozenset()
    type: str | None = None
    excluded: frozenset[str] = frozenset()
    """Lower-case names that a `STAR` column is known not to include."""
    fields: tuple["Column", ...] = ()
    """Those of a struct, or of an array's structs, where the statement itself builds it."""

    def renamed(self, name: str) -> "Column":
        return Column(name, self.origins, self.type, fields=self.fields)

    def member(self, name: str) -> "Column":
        """The one of a `STAR`'s columns that has this name."""
        origins = (o._replace(column=name) if o.column == STAR else o for o in self.origins)
        return Column(name, frozenset(origins))

    def without(self, names: Iterable[str]) -> "Column":
        return replace(self, excluded=self.excluded.union(names))


@dataclass(slots=True)
class Relation:
    columns: list[Column]
    steering: Origins = frozenset()
    """What decides its rows, with a `STAR` origin for every table that it reads."""
    _by_name: dict[str, list[Column]] | None = field(default=None, init=False, compare=False)

    def named(self, name: str) -> list[Column]:
        """Its columns of that name: in the same case if there is one, or else in any."""
        if self._by_name is None:
            self._by_name = {}
            for column in self.columns:
                self._by_name.setdefault(column.name.lower(), []).append(column)
        found = self._by_name.get(name.lower(), [])
        if len(found) > 1:
            return [column for column in found if column.name == name] or found
        return found

    def stars(self, name: str) -> list[Column]:
        """Its `STAR` columns that could include that name."""
        return [star for star in self.named(STAR) if name.lower() not in star.excluded]

    @property
    def is_open(self) -> bool:
        return bool(self.named(STAR))

    @property
    def origins(self) -> Origins:
        return frozenset().union(*[column.origins for column in self.columns])


def unknown_relation(*tables: str) -> Relation:
    star = Column(STAR, frozenset(Origin(table, STAR) for table in tables))
    return Relation([star], reading(tables))


def reading(tables: Iterable[str]) -> Origins:
    return frozenset(Origin(table, STAR, Role.UNUSED) for table in tables)


@dataclass(slots=True)
class Write:
    """Rows that go to a table, or to the client when `target` is None."""

    target: str | None
    columns: list[Column]
    steering: Origins = frozenset()
    named: frozenset[tuple[str, str]] = frozenset()
    """The stored columns that the statement names, as opposed to passing them through `*`."""
    replaces: bool = False

    @property
    def origins(self) -> Origins:
        return self.steering.union(*[column.origins for column in self.columns])
