"""Hold what is found while one statement is checked, and say where in it a node is."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlglot import exp

from downriver.impact.checking.constraints import Constraints
from downriver.impact.checking.engines import engine_of
from downriver.impact.checking.results import Certainty, Mistake
from downriver.redaction.hashing import HASH
from downriver.sql.lineage.modifications import relation_of
from downriver.sql.lineage.relations import Column, Relation
from downriver.sql.lineage.scopes import Resolution
from downriver.sql.lineage.script import Script
from downriver.sql.parsing import marked_position
from downriver.sql.text.outline import MASK
from downriver.sql.text.templates import with_placeholders
from downriver.sql.text.tokens import LITERALS, Kind, Step, Token, at

MAX_DETAILED = 20
"""Of a statement's mistakes, only so many get a line and a hint."""

_STATEMENTS = (exp.Select, exp.Update, exp.Delete, exp.Merge)
# Within these, a name may be a parameter, a variable, a field or a column of a table not yet seen.
_OWN_NAMES = (
    *(exp.From, exp.Table, exp.Lateral, exp.Unnest, exp.Pivot, exp.MatchRecognize, exp.Connect),
    *(exp.Lambda, exp.Comprehension, exp.Columns, exp.Kwarg, exp.Hint, exp.Collate, exp.DataType),
    *(exp.Returning, exp.OnConflict, exp.Query),
)


class Reference(NamedTuple):
    """What a name in an expression refers to."""

    column: Column
    is_own: bool
    """It is a column of its own query's sources, and not an alias, a variable or an outer one."""
    alias: exp.Expr | None = None
    """The item of the select list, where it is surely that item's alias."""


class Place(NamedTuple):
    select: exp.Select | None = None
    """The nearest around it."""
    part: exp.Expr | None = None
    """The clause or the item of that SELECT that holds it."""
    has_columns: bool = False
    """A name here is a column of some source."""
    is_in_lambda: bool = False

    @property
    def clause(self) -> str | None:
        return self.part.arg_key if self.part else None


class Statement(Resolution):
    def __init__(
        self, script: Script, step: Step, constraints: Callable[[str], Constraints]
    ) -> None:
        super().__init__(script, step, relation_of)
        self.engine = engine_of(script.dialect)
        self.constraints = constraints
        self.mistakes: dict[Mistake, None] = {}
        self.tables: dict[str, Relation] = {}
        """Each stored table that it reads, as it was before the statement."""
        self.references: dict[int, Reference] = {}
        """By the `id` of the name's node, as are `types`."""
        self.types: dict[int, str | None] = {}
        self.calls: set[str] = set()
        """As in `Checked`."""
        self.has_unsure_alias = False
        """It uses a name that may be an alias, or a column of a table that is not known."""
        self._places: dict[int, tuple[exp.Expr, Place]] = {}
        self._outputs: dict[int, dict[str, list[exp.Expr]]] = {}
        self._lines: dict[int, int] = {}

    @property
    def is_detailed(self) -> bool:
        return len(self.mistakes) < MAX_DETAILED

    def report(
        self, what: str, node: exp.Expr, certainty: Certainty = Certainty.CERTAIN, **more: Any
    ) -> None:
        mistake = Mistake(what, certainty, **more)
        if mistake not in self.mistakes:
            line = self._line_of(node) if self.is_detailed else None
            self.mistakes[replace(mistake, line=line)] = None

    def place(self, node: exp.Expr) -> Place:
        """Say where a node is. Each answer is kept, since generated SQL has very long chains."""
        path = []
        while node.parent and id(node) not in self._places:
            path.append(node)
            node = node.parent
        _, place = self._places.get(id(node), (node, Place()))
        for node in reversed(path):
            parent = node.parent
            if isinstance(parent, exp.Select):
                place = place._replace(select=parent, part=node)
            if isinstance(parent, (*_STATEMENTS, *_OWN_NAMES)):
                is_in_lambda = place.is_in_lambda or isinstance(
                    parent, exp.Lambda | exp.Comprehension
                )
                has_columns = isinstance(parent, _STATEMENTS) and not is_in_lambda
                place = place._replace(has_columns=has_columns, is_in_lambda=is_in_lambda)
            # Holding the node keeps its id from being used again.
            self._places[id(node)] = node, place
        return place

    def places_around(self, node: exp.Expr) -> Iterator[Place]:
        """Give a node's place in each SELECT around it, innermost first."""
        while (place := self.place(node)).select:
            yield place
            node = place.select

    def outputs(self, select: exp.Select | None, name: str) -> list[exp.Expr]:
        """Find the items of a select list by their name in lower case."""
        if id(select) not in self._outputs:
            found = self._outputs[id(select)] = {}
            for item in select.expressions if select else ():
                found.setdefault(item.output_name.lower(), []).append(item)
        return self._outputs[id(select)].get(name, [])

    def written(self, literal: exp.Expr) -> str | None:
        """Give a literal as it was written, unless it is a bind, a template or redacted."""
        position = marked_position(literal.name)
        if position is None:
            return literal.name
        token = at(self.step, position)
        is_hidden = MASK in token.text or "{" in token.text or HASH.search(token.text)
        return token.text if token.kind in LITERALS and not is_hidden else None

    def is_bind(self, literal: exp.Expr) -> bool:
        """Recognise what the parser saw as a string, and is not one."""
        position = marked_position(literal.name)
        return position is not None and at(self.step, position).kind is not Kind.STRING

    @cached_property
    def _tokens_by_name(self) -> dict[str, list[Token]]:
        found = defaultdict(list)
        for index, token in enumerate(self.step):
            if token.kind in (Kind.WORD, Kind.NAME) and at(self.step, index + 1).word != "(":
                found[token.text.strip('"`[]').lower()].append(token)
        return found

    def _line_of(self, node: exp.Expr) -> int | None:
        """Find a node's line by its first name, since the parser saw the text on one line."""
        if not self._lines:
            names = defaultdict(list)
            for name in node.root().find_all(exp.Identifier):
                names[name.name.lower()].append(name)
            for text, alike in names.items():
                alike.sort(key=lambda name: name.meta.get("start", 0))
                if len(tokens := self._tokens_by_name.get(text, [])) == len(alike):
                    self._lines |= {id(n): t.line for n, t in zip(alike, tokens, strict=True)}
        lines = (self._lines.get(id(name)) for name in node.find_all(exp.Identifier, bfs=False))
        return next(filter(None, lines), None)


def within(node: exp.Expr) -> Iterator[exp.Expr]:
    """Walk an expression, parents first, without entering its subqueries."""
    return node.dfs(prune=lambda inner: isinstance(inner, exp.Query))


def is_complete(relation: Relation) -> bool:
    """Tell whether all of a relation's columns are known by name."""
    is_unsure = relation.is_open or relation.is_partial or relation.has_made_up_names
    return bool(relation.columns) and not is_unsure


def lacks(relation: Relation, name: str) -> bool:
    """Tell whether a relation surely has no column of this name."""
    is_unsure = relation.is_partial or relation.has_made_up_names
    return bool(relation.columns) and not is_unsure and not relation.find(name)


def has_known_width(relation: Relation) -> bool:
    is_templated = any("{" in column.name for column in relation.columns)
    return bool(relation.columns) and not (relation.is_open or relation.is_partial or is_templated)


def is_placeholder(name: str) -> bool:
    return with_placeholders(name) != name


def spelling(node: exp.Expr) -> str:
    parts = node.parts if isinstance(node, exp.Column) else [node]
    return ".".join(part.name for part in parts).lower()
