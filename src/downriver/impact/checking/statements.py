"""Hold what is found while one statement is checked, and say where in its text."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlglot import exp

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


@dataclass(frozen=True, slots=True)
class Reference:
    """What a name in an expression refers to."""

    column: Column
    is_own: bool
    """It is a column of its own query's sources, and not an alias, a variable or an outer one."""
    alias: exp.Expr | None = None
    """The item of the select list, where it is that item's alias."""


class Statement(Resolution):
    def __init__(self, script: Script, step: Step) -> None:
        super().__init__(script, step, relation_of)
        self.engine = engine_of(script.dialect)
        self.mistakes: dict[Mistake, None] = {}
        self.references: dict[int, Reference] = {}
        """By the `id` of the name's node, as are `types`."""
        self.types: dict[int, str | None] = {}
        self.tables: dict[str, Relation] = {}
        """Each stored table that it reads, as it was before the statement."""
        self._lines: dict[int, int] = {}

    def report(
        self, what: str, node: exp.Expr, certainty: Certainty = Certainty.CERTAIN, **more: Any
    ) -> None:
        mistake = Mistake(what, certainty, **more)
        if mistake not in self.mistakes:
            self.mistakes[replace(mistake, line=self._line_of(node))] = None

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


def is_complete(relation: Relation) -> bool:
    """Tell whether all of a relation's columns are known by name."""
    return has_known_width(relation) and not relation.has_made_up_names


def has_known_width(relation: Relation) -> bool:
    is_templated = any("{" in column.name for column in relation.columns)
    return bool(relation.columns) and not (relation.is_open or relation.is_partial or is_templated)


def is_placeholder(name: str) -> bool:
    return with_placeholders(name) != name


def spelling(node: exp.Column) -> str:
    return ".".join(part.name for part in node.parts).lower()
