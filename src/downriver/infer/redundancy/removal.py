"""Decide which tables could be removed. A sample proposes one, and a full comparison proves it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from downriver.infer.derivation.derivation import NEARLY_ALL, Match
from downriver.infer.derivation.ranking import GIVEN, Origin
from downriver.infer.edges import PLAIN_NAME, Query, aliases_of
from downriver.infer.formulas.formula import Form, Sql, Term, sql
from downriver.infer.formulas.literals import HIDDEN
from downriver.infer.frames import Node
from downriver.infer.redundancy.comparison import Derived, Digest, Scratch, Statement, open_scratch
from downriver.infer.tables import MAX_DECIMALS, Column, Kind, Table
from downriver.model.errors import InputError
from downriver.model.formatting import format_list
from downriver.model.inference import (
    MAY_BE_THE_ORIGINAL,
    NEEDS_A_VALUE,
    Drift,
    RemovalCandidate,
    RemovalKind,
)
from downriver.model.lineage import grouped
from downriver.model.names import quoted
from downriver.redaction import UNKEYED
from downriver.sql.redaction import redact_executed

TEXT = "VARCHAR"
ON_TEXTS = re.compile(r"\|\||\b(?:left|right|substr|split_part|upper|lower|initcap)\(")
QUOTED_TEXT = re.compile(r"'[^']*'")
NUMBER_AS_TEXT = re.compile(r"[+-]?\d+(?:\.(\d+))?")
TEXTS_SAMPLED = 200
Types = Mapping[Table, Mapping[str, str]]

MIN_DERIVABLE = 0.9
"""The share of a table's cells that a sample must explain, for it to be listed at all."""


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


class Proof(NamedTuple):
    """The query that makes a table exactly, or else why none was found."""

    sql: str | None = None
    why: str = ""
    emptied: Mapping[str, int] = {}
    """How many values each column has lost to null."""
    twin: "Proof | None" = None
    """For its source, which can be offered in its place if the table proves to be the original."""
    drift: Drift | None = None


def prove(own: Derived) -> Proof:
    """Run the queries that the sample suggests, unless it already shows that none would do."""
    if obstacle := next(_obstacles(own), None):
        return Proof(why=obstacle)
    # Each branch has a likeliest query, and perhaps one more.
    branches = [list(_selects(own.table, origin)) for origin in own.origins]
    likeliest, other = [selects[0] for selects in branches], [selects[-1] for selects in branches]
    try:
        proof = _first_exact(own.table, [likeliest] if other == likeliest else [likeliest, other])
    except InputError as error:
        return Proof(why=str(error))
    return proof._replace(twin=_twin_proof(own)) if proof.sql and not _is_given(own) else proof


def removal_candidates(
    derived: Sequence[Derived], proofs: Mapping[Table, Proof], tables: Sequence[Table]
) -> tuple[list[RemovalCandidate], list[RemovalCandidate]]:
    """List the tables that are offered, and those that only look as if they could go."""
    feeds = grouped((source, own.table.label) for own in derived for source in _sources(own))
    depended_on = _depended_on(tables)

    def described(table: Table, sources: Iterable[Table], proof: Proof) -> RemovalCandidate:
        if table in depended_on:
            proof = Proof(why=depended_on[table])
        labels = tuple(source.label for source in sources)
        details = table.bytes, 1, proof.why or MAY_BE_THE_ORIGINAL, tuple(feeds[table])
        return RemovalCandidate(table.label, RemovalKind.COPY, labels, *details, sql=proof.sql)

    offered, kept = [], []
    for own in derived:
        proof, derivable = proofs[own.table], own.share(own.cells)
        if derivable < MIN_DERIVABLE and not proof.sql:
            continue
        found = described(own.table, _sources(own), proof)
        if proof.drift:
            why = "it does not agree with its source, and may hold what is nowhere else"
            found = replace(found, kind=RemovalKind.DRIFTED, why=why)
        elif len(own.copies) < len(own.cells):
            found = replace(found, kind=RemovalKind.DERIVABLE)
        if found.sql and _is_given(own):
            offered.append(found.offered())
            continue
        kept.append(found if proof.sql else replace(found, derivable=derivable))
        if proof.twin:
            kept.append(described(own.sources[0], [own.table], proof.twin))
    return sorted(offered, key=_best_first), sorted(kept, key=_best_first)


def _selects(target: Table, origin: Origin) -> Iterator[Select]:
    query, matches = Query(target, origin, is_main=True), {m.column: m for m in origin.matches}
    values = [_value(matches[c]) if c in matches else sql("NULL") for c in target.columns]
    is_aggregated = any(match.form is Form.AGGREGATE for match in origin.matches)
    select = Select(
        query.tree.nodes,
        values,
        joins=query.tree.joins,
        filter=query.filter,
        groups=[_value(m) for m in origin.matches if m.formula.sql in query.group_by],
        is_distinct=not is_aggregated and not origin.derivation.grain,
        is_aggregated=is_aggregated,
    )
    yield select
    if len(select.nodes) > 1 or select.filter != origin.derivation.filter:
        yield select._replace(join="LEFT JOIN", filter=origin.derivation.filter)


def _value(match: Match) -> Sql:
    value, column = match.formula.sql, match.column
    if match.is_copy and value.pieces[0] == "CAST(":
        # That names the type as the target's own engine does.
        return sql(*match.terms)
    is_total = match.form is Form.AGGREGATE and column.kind is Kind.NUMBER
    if is_total and column.filled == column.rows and 0 in column.values:
        return value if value.pieces[0] == "count(" else sql("coalesce(", value, ", 0)")
    return value


class _Writer:
    """Renders a `Select`, with the casts that take its sources' types to its target's."""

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
        for table, name in dict.fromkeys((t.node.table, t.column.name) for t in sql(*parts).terms):
            reads[table].append(name)
        types = {table: self._scratch.types(table, names) for table, names in reads.items()}
        first = select.nodes[0].table
        is_row_wise = not (select.is_aggregated or select.is_distinct)
        is_read_once = sum(node.table is first for node in select.nodes) == 1
        plain = Statement("", reads, first if is_row_wise and is_read_once else None)
        values = [_typed(value, types) for value in select.values]
        made = self._scratch.result_types(plain._replace(sql=self._render(select, values, types)))
        values = [
            _cast(value, own, self._wanted[column.name], column)
            for value, own, column in zip(values, made, self._target.columns, strict=True)
        ]
        text = self._render(select, values, types)
        if redact_executed(text, None, UNKEYED) != text:
            raise InputError(NEEDS_A_VALUE)
        return plain._replace(sql=text)

    def _render(self, select: Select, values: Sequence[Sql], types: Types) -> str:
        aliases = aliases_of(select.nodes, self._identifier)

        def render(part: Sql) -> str:
            return part.render(aliases, self._identifier)

        def named(node: Node) -> str:
            name = ".".join(map(self._identifier, (node.table.database, node.table.name)))
            is_alias_needed = len(aliases) > 1 and not name.endswith(f".{aliases[node]}")
            return f"{name} AS {aliases[node]}" if is_alias_needed else name

        names = (self._identifier(column.name) for column in self._target.columns)
        pairs = zip(map(render, values), names, strict=True)
        outputs = ", ".join(v if v == name else f"{v} AS {name}" for v, name in pairs)
        lines = [f"SELECT {'DISTINCT ' * select.is_distinct}{outputs}"]
        lines.append(f"FROM {named(select.nodes[0])}")
        for place, node in enumerate(select.nodes[1:], 1):
            own = (p for p in select.joins if max(select.nodes.index(t.node) for t in p) == place)
            on = sql(*(_equal(*pair, types) for pair in own), sep=" AND ")
            lines.append(f"{select.join} {named(node)} ON {render(on)}")
        if select.filter:
            lines.append(f"WHERE {render(_typed(select.filter, types))}")
        if select.groups:
            lines.append("GROUP BY " + ", ".join(render(_typed(g, types)) for g in select.groups))
        return "\n".join(lines)

    def _identifier(self, name: str) -> str:
        is_plain = PLAIN_NAME.fullmatch(name) and name.lower() not in self._reserved
        return name if is_plain else quoted(name)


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
        wanted = TEXT if is_textual else _type_in_text(term.column) if own == TEXT else own
        cast = f"CAST({{}} AS {wanted})"
        return term if wanted == own else term._replace(part=(term.part or "{}").format(cast))

    return Sql(tuple(piece if isinstance(piece, str) else typed(piece) for piece in value.pieces))


def _cast(value: Sql, own: str, wanted: str, column: Column) -> Sql:
    if own == wanted:
        return value
    if "ENUM(" in wanted:
        # Its definition lists the data's values.
        return sql("CAST(", value, f" AS {TEXT})")
    if wanted == TEXT and (held := _type_in_text(column)) not in (TEXT, own):
        value = sql("CAST(", value, f" AS {held})")
    return sql("CAST(", value, f" AS {wanted})")


def _type_in_text(column: Column) -> str:
    """Name the type of the values that a column of texts holds."""
    if column.kind is Kind.TEXT or not column.texts:
        return TEXT
    texts = column.texts.at(np.arange(min(column.distinct, TEXTS_SAMPLED)))
    if column.kind is Kind.TIME:
        return "DATE" if max(map(len, texts)) == len("2026-01-31") else "TIMESTAMP"
    if not all(numbers := list(map(NUMBER_AS_TEXT.fullmatch, texts))):
        return TEXT if texts[0].isalpha() else "DOUBLE"
    scales = {len(number[1] or "") for number in numbers if number}
    if len(scales) > 1 or max(scales) > MAX_DECIMALS:
        return "DOUBLE"
    return f"DECIMAL(18,{max(scales)})" if max(scales) else "BIGINT"


def _is_given(own: Derived) -> bool:
    """Check that the user gave the direction: an original may be a sum of its own copies."""
    return all(origin.direction.why == GIVEN for origin in own.origins)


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
    """List the sources, with those that are only joined through or filtered by."""
    trees = (Query(own.table, origin, is_main=True).tree for origin in own.origins)
    return list(dict.fromkeys(node.table for tree in trees for node in tree.nodes))


def _obstacles(own: Derived) -> Iterator[str]:
    table, matches = own.table, [match for origin in own.origins for match in origin.matches]
    # A formula's SQL may do a little better than the search did, as with a round boundary.
    close = (m for m in matches if not m.differs or (not m.is_copy and m.rate >= NEARLY_ALL))
    explained = {match.column for match in close}
    if emptied := [column.name for origin in own.origins for column in origin.derivation.emptied]:
        yield f"it has lost values of {format_list(emptied, 3)}"
    rest = [column.name for column in table.columns if column.distinct and column not in explained]
    if rest and not own.origins[0].is_union:
        yield f"it holds values of {format_list(rest, 3)} that its sources do not explain"
    if len(own.origins) > 1 and not own.origins[0].is_union:
        yield "no single query was found for all of its columns"
    sources, grain = _sources(own), own.origins[0].derivation.grain
    is_aggregated = own.origins[0].derivation.has(Form.AGGREGATE)
    is_plain = len(sources) == len(own.origins) == 1 and grain and not grain.filter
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
    """Try to make the source from a copy of all its rows and columns."""
    source, node = own.sources[0], Node(own.table, (), None, ())
    copies = {m.terms[0].column: m.column for m in own.origins[0].matches if m.is_copy}
    is_single = len(own.origins) == 1 and len(_sources(own)) == 1
    is_whole = source.total_rows == own.table.total_rows and copies.keys() == set(source.columns)
    if is_single and is_whole and not any(_unfit(source, [own.table])):
        select = Select([node], [sql(Term(node, copies[column])) for column in source.columns])
        with suppress(InputError):
            return proof if (proof := _first_exact(source, [[select]])).sql else None
    return None


def _first_exact(table: Table, queries: Iterable[Sequence[Select]]) -> Proof:
    """Run queries until one gives the table's rows. If none does, say how the first differs."""
    with open_scratch() as scratch:
        writer, wanted, failures = _Writer(scratch, table), None, []
        for branches in queries:
            statements = list(map(writer.statement, branches))
            wanted = wanted or Digest.of(scratch.batches(table, [c.name for c in table.columns]))
            made = Digest.of(rows for one in statements for rows in scratch.results(one))
            if made == wanted:
                return Proof("\nUNION ALL\n".join(statement.sql for statement in statements))
            failures.append(_difference(table, wanted, made))
    return failures[0]


def _difference(table: Table, wanted: Digest, made: Digest) -> Proof:
    if made.rows != wanted.rows:
        return Proof(why=_other_count(wanted.rows, made.rows))
    names = [column.name for column in table.columns]
    sums = zip(names, wanted.by_column, made.by_column, strict=True)
    differing = [name for name, ours, theirs in sums if ours != theirs]
    emptied = {n: b - a for n, a, b in zip(names, wanted.filled, made.filled, strict=True) if a < b}
    what = f"values of {format_list(differing, 3)}" if differing else "rows"
    return Proof(why=f"compared in full, some of its {what} differ", emptied=emptied)
