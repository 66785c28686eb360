"""Render the chosen derivations as edges that a person can read and check."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from downriver.infer.derivation.derivation import Match, tree_of
from downriver.infer.derivation.ranking import Lineage, Origin
from downriver.infer.formulas.formula import Form, Sql, Term, sql
from downriver.infer.frames import Node
from downriver.infer.tables import Table
from downriver.model.inference import InferredColumnEdge, InferredTableEdge, UsedColumn
from downriver.model.names import quoted
from downriver.model.roles import Role

PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
ROLES = {Form.COPY: Role.IDENTITY, Form.AGGREGATE: Role.AGGREGATION}
DOUBT = 0.01
"""That is left however well the rows agree: some table that was not given may be the source."""


def edges(lineage: Lineage) -> tuple[list[InferredTableEdge], list[InferredColumnEdge]]:
    """List one edge for each pair of tables, and for each pair of columns."""
    tables: dict[tuple[str, str], InferredTableEdge] = {}
    columns: dict[tuple[str, str], InferredColumnEdge] = {}
    for target, origins in lineage.items():
        for origin in origins:
            query = Query(target, origin, is_main=origin is origins[0] or origin.is_union)
            for table_edge in query.table_edges():
                tables.setdefault((table_edge.source, table_edge.target), table_edge)
            for edge in query.column_edges():
                columns.setdefault((edge.source, edge.target), edge)
    return list(tables.values()), list(columns.values())


class Query:
    """The joins, filter and grouping that the matches of one origin imply."""

    def __init__(self, target: Table, origin: Origin, *, is_main: bool) -> None:
        self._target = target
        self._origin = origin
        aggregates = [m.formula for m in origin.matches if m.form is Form.AGGREGATE]
        formulas = [match.formula for match in origin.matches]
        self.group_by = [f.sql for f in formulas if aggregates and f not in aggregates]
        self.filter = origin.derivation.filter if is_main else None
        # A condition that every aggregate has is the query's own.
        conditions = {formula.where for formula in aggregates}
        self._shared = next(iter(conditions)) if len(conditions) == 1 else None
        if self._shared:
            self.filter = sql(self.filter, " AND ", self._shared) if self.filter else self._shared
        terms = sql(*(formula.sql for formula in formulas), self.filter or "").terms
        self.tree = tree_of(term.node for term in terms)
        self._aliases = aliases_of(self.tree.nodes, _identifier)

    def table_edges(self) -> Iterator[InferredTableEdge]:
        origin = self._origin
        for source in dict.fromkeys(node.table for node in self.tree.nodes):
            joins = [pair for pair in self.tree.joins if any(t.node.table is source for t in pair)]
            bearing = [
                *((term, Role.JOIN) for pair in joins for term in pair),
                *((term, Role.FILTER) for term in (self.filter.terms if self.filter else ())),
                *((term, Role.GROUP_BY) for group in self.group_by for term in group.terms),
            ]
            own = (UsedColumn(t.column.name, role) for t, role in bearing if t.node.table is source)
            yield InferredTableEdge(
                source.label,
                self._target.label,
                *origin.direction,
                confidence=_confidence(origin.derivation.bits - 12),
                coverage=round(origin.derivation.coverage, 4),
                joins=tuple(self._render(sql(one, " = ", other)) for one, other in joins),
                filter=self._render(self.filter) if self.filter else None,
                group_by=tuple(map(self._render, self.group_by)),
                union=origin.is_union,
                uses=tuple(dict.fromkeys(own)),
                alternatives=tuple(dict.fromkeys(table.label for table in origin.alternatives)),
            )

    def column_edges(self) -> Iterator[InferredColumnEdge]:
        for match in self._origin.matches:
            expression = self._render(match.formula.sql)
            flowing = list(match.terms)
            if self._shared and match.formula.where:
                condition = f" FILTER (WHERE {self._render(self._shared)})"
                expression = expression.replace(condition, "")
                flowing = flowing[: -len(self._shared.terms)]
            bits = (match.bits + match.value_bits) / 4 + match.similarity
            support = _rounded_down(match.rate), match.checked, _confidence(bits, match.kappa)
            for term in flowing:
                source = term.node.table.label, term.column.name
                target = self._target.label, match.column.name
                ends = ".".join(source), ".".join(target), *source, *target
                role = _role(match, term)
                yield InferredColumnEdge(*ends, role, expression, *support, *self._origin.direction)

    def _render(self, expression: Sql) -> str:
        return expression.render(self._aliases, _identifier)


def _confidence(bits: float, agreement: float = 1) -> float:
    """Start from even odds, and double them for each bit of evidence."""
    return round((1 - DOUBT) * (1 + agreement) / 2 / (1 + 2 ** -min(bits, 50)), 3)


def _role(match: Match, term: Term) -> Role:
    formula = match.formula
    is_only_indirect = formula.form is Form.MAPPING or match.terms.count(term) == 1
    if term in formula.indirect and is_only_indirect:
        return Role.CONDITIONAL
    is_changed = formula.form is Form.COPY and len(formula.sql.pieces) > 1
    return Role.TRANSFORMATION if is_changed else ROLES.get(formula.form, Role.TRANSFORMATION)


def aliases_of(nodes: Sequence[Node], identifier: Callable[[str], str]) -> dict[Node, str]:
    seen: Counter[str] = Counter()
    aliases = {}
    for node in nodes:
        name = node.table.name.rpartition(".")[2]
        seen[name] += 1
        aliases[node] = identifier(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return aliases


def _identifier(name: str) -> str:
    return name if PLAIN_NAME.fullmatch(name) else quoted(name)


def _rounded_down(rate: float) -> float:
    """Round a rate, so that one differing row in a million does not read as a full match."""
    return min(round(rate, 4), 0.9999) if rate < 1 else 1.0
