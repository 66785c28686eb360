"""Deciding which tables could go. A sample proposes one, and only a full comparison offers it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import permutations
from operator import add
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from downriver.connectors.base import quoted
from downriver.infer.alignment.checking import Finding
from downriver.infer.alignment.frames import Node
from downriver.infer.columns import MAX_DECIMALS, Column, Kind
from downriver.infer.derivation.derivation import NEARLY_ALL
from downriver.infer.derivation.ranking import GIVEN, Use
from downriver.infer.edges import PLAIN_NAME, Query, aliases_of, row_filter
from downriver.infer.formulas.formula import HIDDEN, Shape, Sql, Term, joined, sql
from downriver.infer.redundancy.comparing import (
    Derived,
    Digest,
    Scratch,
    Statement,
    scratch_database,
)
from downriver.infer.tables import Table
from downriver.model.errors import InputError
from downriver.model.formatting import format_list
from downriver.model.inference import (
    MAY_BE_THE_ORIGINAL,
    NEEDS_A_VALUE,
    Drift,
    RemovalCandidate,
    RemovalKind,
)
from downriver.redaction import UNKEYED
from downriver.sql.redaction import redact_executed

# MERGED infer.redundancy.queries
# Writing DuckDB queries that may make a table again, from what was found in its sample.
#
# A query is only a guess until it has been run, and its rows compared with the table's.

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
    if len(scales) > 1 or max(scales) > MAX_DECIMALS:
        return "DOUBLE"
    return f"DECIMAL(18,{max(scales)})" if max(scales) else "BIGINT"


# MERGED infer.redundancy.removal

MIN_DERIVABLE = 0.9
"""The share of a table's cells that a sample must explain, for it to be listed at all."""


class Proof(NamedTuple):
    """The query that makes a table exactly, or else why none was found."""

    sql: str | None = None
    why: str = ""
    emptied: Mapping[str, int] = {}
    """How many values each column has lost to null."""


def prove(own: Derived) -> Proof:
    """Run the queries that the sample suggests, unless it already shows that none would do."""
    if obstacle := next(_obstacles(own), None):
        return Proof(why=obstacle)
    try:
        return _first_exact(own.table, guesses(own.table, own.uses))
    except InputError as error:
        return Proof(why=str(error))


def removal_candidates(
    derived: Sequence[Derived],
    proofs: Mapping[Table, Proof],
    drifted: Mapping[Table, Drift],
    tables: Sequence[Table],
) -> tuple[list[RemovalCandidate], list[RemovalCandidate]]:
    """List the tables that are offered, and those that only look as if they could go."""
    feeds, depended_on = defaultdict(list), _depended_on(tables)
    for own in derived:
        for source in _sources(own):
            feeds[source].append(own.table.label)

    def described(table: Table, sources: Iterable[Table], proof: Proof) -> RemovalCandidate:
        if table in depended_on:
            proof = Proof(why=depended_on[table])
        labels = tuple(source.label for source in sources)
        why, fed = proof.why or MAY_BE_THE_ORIGINAL, tuple(feeds[table])
        return RemovalCandidate(
            table.label, RemovalKind.COPY, labels, table.bytes, 1, why, fed, sql=proof.sql
        )

    offered, kept = [], []
    for own in derived:
        proof, derivable = proofs[own.table], own.share(own.cells)
        if derivable < MIN_DERIVABLE and not proof.sql:
            continue
        found = described(own.table, _sources(own), proof)
        if own.table in drifted:
            why = "it does not agree with its source, and may hold what is nowhere else"
            found = replace(found, kind=RemovalKind.DRIFTED, why=why)
        elif len(own.copies) < len(own.cells):
            found = replace(found, kind=RemovalKind.DERIVABLE)
        # Data alone cannot tell: a system of record may be a subset, a join or even a sum of the
        # tables that come from it, as a loan is of its tranches.
        is_given = all(use.direction.why == GIVEN for use in own.uses)
        if found.sql and is_given:
            offered.append(found.offered())
            continue
        kept.append(found if proof.sql else replace(found, derivable=derivable))
        # Should the table turn out to be the original, its twin can be offered in its place.
        if proof.sql and not is_given and (twin := _twin_proof(own)):
            kept.append(described(own.sources[0], [own.table], twin))
    return sorted(offered, key=_best_first), sorted(kept, key=_best_first)


def _depended_on(tables: Sequence[Table]) -> dict[Table, str]:
    """Find the tables whose removal would break another, or take its rows too, and say why."""
    reasons, holders = {}, defaultdict(list)
    by_identity = {(table.database, table.identity): table for table in tables}
    for table in tables:
        for key in table.declared.references:
            if (parent := by_identity.get((table.database, key.parent), table)) is not table:
                reasons[parent] = f"a foreign key of {table.label} refers to it"
        for place in table.full_scan.storage if table.full_scan else ():
            holders[place].append(table)
    for own in holders.values():
        for table, other in permutations(own, 2):
            reasons[table] = f"it is stored in the same place as {other.label}"
    return reasons


def _best_first(candidate: RemovalCandidate) -> tuple[bool, bool, int, str]:
    return not candidate.sql, bool(candidate.feeds), -candidate.bytes, candidate.table


def _sources(own: Derived) -> list[Table]:
    """With those that are only joined through, or filtered by."""
    trees = (Query(own.table, use, is_main=True).tree for use in own.uses)
    return list(dict.fromkeys(node.table for tree in trees for node in tree.nodes))


def _obstacles(own: Derived) -> Iterator[str]:
    table, findings = own.table, [finding for use in own.uses for finding in use.findings]
    # A formula's SQL may do a little better than the search did, as with a round boundary.
    close = (f for f in findings if not f.differs or (not f.is_copy and f.match >= NEARLY_ALL))
    explained = {finding.column for finding in close}
    if emptied := [column.name for use in own.uses for column in use.derivation.emptied]:
        yield f"it has lost values of {format_list(emptied, 3)}"
    rest = [column.name for column in table.columns if column.distinct and column not in explained]
    if rest and not own.uses[0].is_union:
        yield f"it holds values of {format_list(rest, 3)} that its sources do not explain"
    if len(own.uses) > 1 and not own.uses[0].is_union:
        yield "no single query was found for all of its columns"
    sources, grain = _sources(own), own.uses[0].derivation.grain
    is_aggregated = own.uses[0].derivation.has(Shape.AGGREGATE)
    is_plain = len(sources) == len(own.uses) == 1 and grain and not row_filter(own.uses[0])
    if is_plain and table.total_rows != sources[0].total_rows and not is_aggregated:
        yield _other_count(table.total_rows, sources[0].total_rows)
    yield from _unfit(table, sources)


def _other_count(rows: int, made: int) -> str:
    return f"it has {rows:,} rows, where its sources give {made:,}"


def _unfit(table: Table, sources: Sequence[Table]) -> Iterator[str]:
    """Say why equal rows would not show that the table's data is held a second time."""
    if (full := table.full_scan) is None:
        return
    if full.has_titles:
        yield "its file has text above its rows, which is nowhere else"
    for one in (table, *sources):
        if one.full_scan and not one.full_scan.storage:
            yield f"{one.label} may only show rows that are stored elsewhere, as a view does"


def _twin_proof(own: Derived) -> Proof | None:
    is_single = len(own.uses) == 1 and len(_sources(own)) == 1
    source, select = own.sources[0], backwards(own.table, own.uses[0]) if is_single else None
    if select and not any(_unfit(source, [own.table])):
        with suppress(InputError):
            return proof if (proof := _first_exact(source, [[select]])).sql else None
    return None


def _first_exact(table: Table, queries: Iterable[Sequence[Select]]) -> Proof:
    """Where none gives the table's rows, say how the first differs."""
    with scratch_database() as scratch:
        writer, wanted, failures = Writer(scratch, table), None, []
        for branches in queries:
            statements = list(map(writer.statement, branches))
            wanted = wanted or scratch.digest_of_table(table)
            made = reduce(add, map(scratch.digest_of_result, statements))
            if made == wanted:
                return Proof("\nUNION ALL\n".join(statement.sql for statement in statements))
            failures.append(_difference(table, wanted, made))
    return failures[0]


def _difference(table: Table, wanted: Digest, made: Digest) -> Proof:
    if made.rows != wanted.rows:
        return Proof(why=_other_count(wanted.rows, made.rows))
    names = [column.name for column in table.columns]
    differing = [
        n for n, a, b in zip(names, wanted.by_column, made.by_column, strict=True) if a != b
    ]
    emptied = {n: b - a for n, a, b in zip(names, wanted.filled, made.filled, strict=True) if a < b}
    what = f"values of {format_list(differing, 3)}" if differing else "rows"
    return Proof(why=f"compared in full, some of its {what} differ", emptied=emptied)
