"""What was chosen, as edges that a person can read and check."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from downriver.connectors.base import quoted
from downriver.infer.alignment.checking import Finding
from downriver.infer.alignment.frames import Node
from downriver.infer.columns import Column
from downriver.infer.derivation.derivation import tree_of
from downriver.infer.derivation.ranking import Origins, Use
from downriver.infer.formulas.formula import Shape, Sql, Term, sql
from downriver.infer.tables import Table
from downriver.model.inference import InferredColumnEdge, InferredTableEdge, UsedColumn
from downriver.model.roles import Role

PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
ROLES = {Shape.COPY: Role.IDENTITY, Shape.AGGREGATE: Role.AGGREGATION}
DOUBT = 0.01
"""That is left however well the rows agree: some table that was not given may be the source."""


def edges(origins: Origins) -> tuple[list[InferredTableEdge], list[InferredColumnEdge]]:
    """One for each pair of tables, and of columns."""
    tables: dict[tuple[str, str], InferredTableEdge] = {}
    columns: dict[tuple[str, str], InferredColumnEdge] = {}
    for target, uses in origins.items():
        for use in uses:
            query = Query(target, use, is_main=use is uses[0] or use.is_union)
            for table_edge in query.table_edges():
                tables.setdefault((table_edge.source, table_edge.target), table_edge)
            for edge in query.column_edges():
                columns.setdefault((edge.source, edge.target), edge)
    return list(tables.values()), list(columns.values())


class Query:
    """The joins, filter and grouping that one use's findings imply."""

    def __init__(self, target: Table, use: Use, *, is_main: bool) -> None:
        self._target = target
        self._use = use
        aggregates = [f.formula for f in use.findings if f.formula.shape is Shape.AGGREGATE]
        self.groups = [
            f.formula.sql for f in use.findings if f.formula not in aggregates and aggregates
        ]
        self.filter = row_filter(use) if is_main else None
        # A condition that every aggregate has is the query's own.
        conditions = {formula.where for formula in aggregates}
        self._shared = next(iter(conditions)) if len(conditions) == 1 else None
        if self._shared:
            self.filter = sql(self.filter, " AND ", self._shared) if self.filter else self._shared
        terms = [t for f in use.findings for t in f.terms] + (
            self.filter.terms if self.filter else []
        )
        self.tree = tree_of(term.node for term in terms)
        self._aliases = aliases_of(self.tree.nodes, _identifier)

    def table_edges(self) -> Iterator[InferredTableEdge]:
        use = self._use
        for source in dict.fromkeys(node.table for node in self.tree.nodes):
            joins = [pair for pair in self.tree.joins if any(t.node.table is source for t in pair)]
            bearing = [
                *((term, Role.JOIN) for pair in joins for term in pair),
                *((term, Role.FILTER) for term in (self.filter.terms if self.filter else ())),
                *((term, Role.GROUP_BY) for group in self.groups for term in group.terms),
            ]
            own = (UsedColumn(t.column.name, role) for t, role in bearing if t.node.table is source)
            yield InferredTableEdge(
                source.label,
                self._target.label,
                use.direction.directed,
                use.direction.why,
                confidence=_confidence(use.derivation.bits - 12),
                coverage=round(use.derivation.coverage, 4),
                joins=tuple(self._spelled(sql(one, " = ", other)) for one, other in joins),
                filter=self._spelled(self.filter) if self.filter else None,
                group_by=tuple(map(self._spelled, self.groups)),
                union=use.is_union,
                uses=tuple(dict.fromkeys(own)),
                alternatives=tuple(dict.fromkeys(table.label for table in use.alternatives)),
            )

    def column_edges(self) -> Iterator[InferredColumnEdge]:
        for finding in self._use.findings:
            expression = self._spelled(finding.formula.sql)
            flowing = list(finding.terms)
            if self._shared and finding.formula.where:
                expression = expression.replace(
                    f" FILTER (WHERE {self._spelled(self._shared)})", ""
                )
                flowing = flowing[: -len(self._shared.terms)]
            for term in flowing:
                yield InferredColumnEdge(
                    f"{term.node.table.label}.{term.column.name}",
                    f"{self._target.label}.{finding.column.name}",
                    term.node.table.label,
                    term.column.name,
                    self._target.label,
                    finding.column.name,
                    _role(finding, term),
                    expression,
                    _rounded_down(finding.match),
                    finding.checked,
                    _confidence(
                        (finding.bits + finding.value_bits) / 4 + finding.likeness, finding.kappa
                    ),
                    self._use.direction.directed,
                    self._use.direction.why,
                )

    def _spelled(self, expression: Sql) -> str:
        def name(node: Node, column: Column) -> str:
            qualifier = "" if len(self._aliases) == 1 else f"{self._aliases[node]}."
            return qualifier + _identifier(column.name)

        return expression.spelled(name)


def _confidence(bits: float, agreement: float = 1) -> float:
    """Even odds, doubled for each bit."""
    return round((1 - DOUBT) * (1 + agreement) / 2 / (1 + 2 ** -min(bits, 50)), 3)


def row_filter(use: Use) -> Sql | None:
    grain = use.derivation.grain
    return grain.filter.sql if grain and grain.filter and not grain.filter.is_cut_off else None


def _role(finding: Finding, term: Term) -> Role:
    formula = finding.formula
    is_only_steering = formula.shape is Shape.MAPPING or finding.terms.count(term) == 1
    if term in formula.steering and is_only_steering:
        return Role.CONDITIONAL
    is_changed = formula.shape is Shape.COPY and len(formula.sql.pieces) > 1
    return Role.TRANSFORMATION if is_changed else ROLES.get(formula.shape, Role.TRANSFORMATION)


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


def _rounded_down(match: float) -> float:
    """One row in a million that differs must not read as a full match."""
    return min(round(match, 4), 0.9999) if match < 1 else 1.0
