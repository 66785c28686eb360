"""Deciding which tables could go. A sample proposes one, and only a full comparison offers it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import permutations
from operator import add
from typing import NamedTuple

from msgspec.structs import replace

from downriver.infer.deriving.derivation import NEARLY_ALL
from downriver.infer.deriving.direction import GIVEN
from downriver.infer.edges import Query, row_filter
from downriver.infer.formulas.formula import Shape
from downriver.infer.redundancy.cells import Derived
from downriver.infer.redundancy.comparing import Digest, scratch_database
from downriver.infer.redundancy.queries import Select, Writer, backwards, guesses
from downriver.infer.tables import Table
from downriver.model.errors import InputError
from downriver.model.inferred import MAY_BE_THE_ORIGINAL, Drift, RemovalCandidate, RemovalKind
from downriver.model.wording import listed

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
        yield f"it has lost values of {listed(emptied, 3)}"
    rest = [column.name for column in table.columns if column.distinct and column not in explained]
    if rest and not own.uses[0].is_union:
        yield f"it holds values of {listed(rest, 3)} that its sources do not explain"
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
    what = f"values of {listed(differing, 3)}" if differing else "rows"
    return Proof(why=f"compared in full, some of its {what} differ", emptied=emptied)
