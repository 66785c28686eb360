"""Writing DuckDB queries that may make a table again, from what was found in its sample.

A query is only a guess until it has been run, and its rows compared with the table's.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from downriver.infer.aligning.checking import Finding
from downriver.infer.aligning.joins import Node
from downriver.infer.columns import MOST_DECIMALS, Column, Kind
from downriver.infer.deriving.choosing import Use
from downriver.infer.edges import PLAIN_NAME, Query, aliases_of, row_filter
from downriver.infer.formulas.formula import Shape, Sql, Term, joined, sql
from downriver.infer.formulas.literals import HIDDEN
from downriver.infer.redundancy.comparing import Scratch, Statement
from downriver.infer.tables import Table
from downriver.model.errors import InputError
from downriver.model.inferred import NEEDS_A_VALUE
from downriver.redaction import UNKEYED
from downriver.sources.databases.snapshots import quoted
from downriver.sql.redaction import redact_executed

TEXT = "VARCHAR"
ON_TEXTS = re.compile(r"\|\||\b(?:left|right|substr|split_part|upper|lower|initcap)\(")
QUOTED_TEXT = re.compile(r"'[^']*'")
SPELLED_NUMBER = re.compile(r"[+-]?\d+(?:\.(\d+))?")
SPELLINGS_TO_JUDGE_BY = 200


class Select(NamedTuple):
    """One branch of a query, with a value for each of the target's columns."""

    nodes: Sequence[Node]
    values: Sequence[Sql]
    join: str = "JOIN"
    joins: Sequence[tuple[Term, Term]] = ()
    filter: Sql | None = None
    groups: Sequence[Sql] = ()
    is_distinct: bool = False
    is_aggregated: bool = False


def guesses(target: Table, uses: Sequence[Use]) -> Iterator[list[Select]]:
    """Give the branches of each query that is worth trying, the likeliest first."""
    branches = [list(_selects(target, use)) for use in uses]
    for attempt in range(max(map(len, branches))):
        yield [own[min(attempt, len(own) - 1)] for own in branches]


def backwards(target: Table, use: Use) -> Select | None:
    """Give the query that would make the source from a copy of all its rows and columns."""
    source, node = use.sources[0], Node(target, (), None, ())
    copies = {f.terms[0].column: f.column for f in use.findings if f.is_copy}
    if source.total_rows != target.total_rows or copies.keys() != set(source.columns):
        return None
    return Select([node], [sql(Term(node, copies[column])) for column in source.columns])


def _selects(target: Table, use: Use) -> Iterator[Select]:
    query, findings = Query(target, use, is_main=True), {f.column: f for f in use.findings}
    values = [_value(findings[c]) if c in findings else sql("NULL") for c in target.columns]
    is_aggregated = any(finding.formula.shape is Shape.AGGREGATE for finding in use.findings)
    select = Select(
        query.tree.nodes,
        values,
        joins=query.tree.joins,
        filter=query.filter,
        groups=[_value(f) for f in use.findings if f.formula.sql in query.groups],
        is_distinct=not is_aggregated and not use.derivation.grain,
        is_aggregated=is_aggregated,
    )
    yield select
    if len(select.nodes) > 1 or select.filter != row_filter(use):
        yield select._replace(join="LEFT JOIN", filter=row_filter(use))


def _value(finding: Finding) -> Sql:
    value, column = finding.formula.sql, finding.column
    if finding.is_copy and value.pieces[0] == "CAST(":
        # That names the type as the target's own engine does.
        return sql(*finding.terms)
    is_total = finding.formula.shape is Shape.AGGREGATE and column.kind is Kind.NUMBER
    if is_total and column.filled == column.rows and 0 in column.values:
        return value if value.pieces[0] == "count(" else sql("coalesce(", value, ", 0)")
    return value


class Writer:
    """Spells a `Select`, with the casts that take its sources' types to its target's."""

    def __init__(self, scratch: Scratch, target: Table) -> None:
        self._scratch = scratch
        self._target = target
        self._reserved = scratch.reserved_words()
        self._wanted = scratch.types(target, [column.name for column in target.columns])

    def statement(self, select: Select) -> Statement:
        parts = [*select.values, *(sql(*pair) for pair in select.joins), select.filter or sql()]
        fixed = "".join(piece for part in parts for piece in part.pieces if isinstance(piece, str))
        if HIDDEN in QUOTED_TEXT.sub("", fixed):
            raise InputError(NEEDS_A_VALUE)
        reads: dict[Table, list[str]] = {node.table: [] for node in select.nodes}
        for table, name in dict.fromkeys(
            (term.node.table, term.column.name) for part in parts for term in part.terms
        ):
            reads[table].append(name)
        types = {table: self._scratch.types(table, names) for table, names in reads.items()}
        first = select.nodes[0].table
        is_row_wise = not (select.is_aggregated or select.is_distinct)
        is_read_once = sum(node.table is first for node in select.nodes) == 1
        plain = Statement("", reads, first if is_row_wise and is_read_once else None)
        values = [_typed(value, types) for value in select.values]
        made = self._scratch.result_types(plain._replace(sql=self._spelled(select, values, types)))
        values = [
            _cast(value, own, self._wanted[column.name], column)
            for value, own, column in zip(values, made, self._target.columns, strict=True)
        ]
        text = self._spelled(select, values, types)
        if redact_executed(text, None, UNKEYED) != text:
            raise InputError(NEEDS_A_VALUE)
        return plain._replace(sql=text)

    def _spelled(self, select: Select, values: Sequence[Sql], types: "Types") -> str:
        aliases = aliases_of(select.nodes, self._identifier)

        def spell(part: Sql) -> str:
            return part.spelled(
                lambda node, column: (
                    f"{aliases[node]}." * (len(aliases) > 1) + self._identifier(column.name)
                )
            )

        def named(node: Node) -> str:
            name = ".".join(map(self._identifier, (node.table.database, node.table.name)))
            is_alias_needed = len(aliases) > 1 and not name.endswith(f".{aliases[node]}")
            return f"{name} AS {aliases[node]}" if is_alias_needed else name

        names = (self._identifier(column.name) for column in self._target.columns)
        outputs = (
            value if value == name else f"{value} AS {name}"
            for value, name in zip(map(spell, values), names, strict=True)
        )
        lines = [
            f"SELECT {'DISTINCT ' * select.is_distinct}{', '.join(outputs)}",
            f"FROM {named(select.nodes[0])}",
        ]
        for place, node in enumerate(select.nodes[1:], 1):
            own = (p for p in select.joins if max(select.nodes.index(t.node) for t in p) == place)
            on = joined(" AND ", (_equal(*pair, types) for pair in own))
            lines.append(f"{select.join} {named(node)} ON {spell(on)}")
        if select.filter:
            lines.append(f"WHERE {spell(_typed(select.filter, types))}")
        if select.groups:
            lines.append("GROUP BY " + ", ".join(spell(_typed(g, types)) for g in select.groups))
        return "\n".join(lines)

    def _identifier(self, name: str) -> str:
        is_plain = PLAIN_NAME.fullmatch(name) and name.lower() not in self._reserved
        return name if is_plain else quoted(name)


Types = Mapping[Table, Mapping[str, str]]


def _equal(one: Term, other: Term, types: Types) -> Sql:
    equal = sql(one, " = ", other)
    is_alike = len({types[t.node.table][t.column.name] for t in (one, other)}) == 1
    return equal if is_alike else _typed(equal, types)


def _typed(value: Sql, types: Types) -> Sql:
    """Cast texts to the numbers and times that a computation takes them for, or the reverse."""
    if len(value.pieces) == 1 and not any(term.part for term in value.terms):
        return value
    is_textual = any(isinstance(piece, str) and ON_TEXTS.search(piece) for piece in value.pieces)

    def typed(term: Term) -> Term:
        own = types[term.node.table][term.column.name]
        wanted = TEXT if is_textual else _spelled_type(term.column) if own == TEXT else own
        cast = f"CAST({{}} AS {wanted})"
        return term if wanted == own else term._replace(part=(term.part or "{}").format(cast))

    return Sql(tuple(piece if isinstance(piece, str) else typed(piece) for piece in value.pieces))


def _cast(value: Sql, own: str, wanted: str, column: Column) -> Sql:
    if own == wanted:
        return value
    if "ENUM(" in wanted:
        # Its definition lists the data's values.
        return sql("CAST(", value, f" AS {TEXT})")
    if wanted == TEXT and (spelled := _spelled_type(column)) not in (TEXT, own):
        value = sql("CAST(", value, f" AS {spelled})")
    return sql("CAST(", value, f" AS {wanted})")


def _spelled_type(column: Column) -> str:
    """Tell which type a column of texts spells its values as."""
    if column.kind is Kind.TEXT or not column.spellings:
        return TEXT
    texts = column.spellings.at(np.arange(min(column.distinct, SPELLINGS_TO_JUDGE_BY)))
    if column.kind is Kind.TIME:
        return "DATE" if max(map(len, texts)) == len("2026-01-31") else "TIMESTAMP"
    if not all(numbers := list(map(SPELLED_NUMBER.fullmatch, texts))):
        return TEXT if texts[0].isalpha() else "DOUBLE"
    scales = {len(number[1] or "") for number in numbers if number}
    if len(scales) > 1 or max(scales) > MOST_DECIMALS:
        return "DOUBLE"
    return f"DECIMAL(18,{max(scales)})" if max(scales) else "BIGINT"
