"""Formulas, and the sample of aligned rows in which they are sought."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from downriver.infer.frames import Frame, Node
from downriver.infer.names import column_similarity
from downriver.infer.parts import part_of_times
from downriver.infer.tables import Column, Floats, Keys, Kind, Mask

MAX_MEASURES = 12
MANY_ROWS = 20
MAX_TERMS = 200
MIN_AGREEMENT = 0.6
"""In the rows searched, for a formula to be worth checking on others."""
T = TypeVar("T")


class Term(NamedTuple):
    """A source's column, or a part of its times."""

    node: Node
    column: Column
    part: str = ""

    def keys(self, frame: Frame) -> Keys:
        if self.part:
            return self.numbers(frame).view(np.uint64)
        return frame.keys(self.node, self.column)

    def numbers(self, frame: Frame) -> Floats:
        numbers = frame.keys(self.node, self.column).view(np.float64)
        return part_of_times(self.part, numbers) if self.part else numbers

    def texts(self, frame: Frame) -> list[str]:
        return self.column.texts_at(frame.rows(self.node))

    def similarity(self, target: Column) -> float:
        return column_similarity(target.name, self.node.table.name, self.column.name)


@dataclass(frozen=True)
class Sql:
    """Text and terms in turn. Tables get their names only once it is known which are used."""

    pieces: tuple[str | Term, ...]

    @property
    def terms(self) -> list[Term]:
        return [piece for piece in self.pieces if isinstance(piece, Term)]

    def render(self, aliases: Mapping[Node, str], identifier: Callable[[str], str]) -> str:
        def reference(term: Term) -> str:
            table = f"{aliases[term.node]}." if len(aliases) > 1 else ""
            return (term.part or "{}").format(table + identifier(term.column.name))

        return "".join(p if isinstance(p, str) else reference(p) for p in self.pieces)


def sql(*parts: str | Term | Sql, sep: str = "") -> Sql:
    """Join texts, terms and other SQL."""
    if sep:
        parts = tuple(piece for part in parts for piece in (sep, part))[1:]
    pieces = (p for part in parts for p in (part.pieces if isinstance(part, Sql) else [part]))
    return Sql(tuple(pieces))


class Form(IntEnum):
    """The kinds of formula, from the simplest explanation to the most contrived."""

    COPY = 0
    REVERSIBLE = 1
    LOSSY = 2
    AGGREGATE = 3
    MAPPING = 4


@dataclass(frozen=True, eq=False)
class Formula:
    form: Form
    sql: Sql
    hits: Callable[[Frame], Mask]
    """The rows of a frame in which it gives the target's value."""
    indirect: tuple[Term, ...] = ()
    """Terms that choose among values, rather than flow into them."""
    where: Sql | None = None
    """An aggregate's condition."""

    def __getstate__(self) -> dict[str, object]:
        """Leave out `hits`, which only the worker that searched has a use for."""
        return vars(self) | {"hits": None}


class Sample:
    """A few aligned rows, with what several families of formulas compute from them."""

    def __init__(self, frame: Frame, fresh: Sequence[Node]) -> None:
        self.frame = frame
        self.fresh = fresh
        """The nodes that no earlier search has seen."""
        self._fresh_nodes = frozenset(fresh)
        self._shared: dict[object, Any] = {}

    @cached_property
    def terms(self) -> list[Term]:
        first = self.fresh[0]
        nodes = dict.fromkeys([first, *reversed(first.path), *self.fresh, *self.frame.nodes])
        terms = (Term(n, c) for n in nodes for c in n.table.columns if c.distinct)
        return list(islice(terms, MAX_TERMS))

    def shared(self, make: Callable[["Sample"], T]) -> T:
        """Compute something once for all of the target's columns."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    def is_fresh(self, terms: Iterable[Term]) -> bool:
        return not self._fresh_nodes.isdisjoint([term.node for term in terms])

    def fresh_of_kind(self, kind: Kind) -> list[Term]:
        return [term for term in self.of_kind(kind) if term.node in self._fresh_nodes]

    def of_kind(self, kind: Kind) -> list[Term]:
        if kind not in self._shared:
            self._shared[kind] = [term for term in self.terms if term.column.kind is kind]
        return cast(list[Term], self._shared[kind])

    @cached_property
    def amounts(self) -> list[Term]:
        """Numbers that it makes sense to compute with."""
        numbers = self.of_kind(Kind.NUMBER)
        return [term for term in numbers if not self.frame.joins.is_id(term.column)][:MAX_MEASURES]

    @cached_property
    def keys(self) -> Keys:
        """The keys of each term, a row for each."""
        return np.array([term.keys(self.frame) for term in self.terms])

    @cached_property
    def heads(self) -> "Sample":
        """The sample with one row for each group."""
        return Sample(self.frame.heads, self.fresh) if self.frame.fans_out else self

    def texts(self, term: Term, group: int) -> set[str]:
        """Give a term's texts in a group, in lower case and without nulls."""
        if (term, group) not in self._shared:
            start = self.frame.starts[group]
            rows = self.frame.rows(term.node)[start : start + self.frame.sizes[group]]
            if len(rows) > MANY_ROWS:
                rows = rows[np.unique(term.column.codes[rows], return_index=True)[1]]
            self._shared[term, group] = set(map(str.lower, term.column.texts_at(rows))) - {""}
        return cast(set[str], self._shared[term, group])
