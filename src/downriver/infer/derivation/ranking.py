"""Of the derivations that a table's rows bear out, those that are reported."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from downriver.infer.alignment.checking import Finding
from downriver.infer.derivation.derivation import MOSTLY, NEARLY_ALL, Derivation, union_with
from downriver.infer.formulas.formula import Shape
from downriver.infer.tables import Table

# MERGED infer.deriving.direction
# Which way data flows between two tables, where the user did not say.

MIN_LEAD = 0.3
WEIGHT_OF_THE_DATABASES = 1.0
GIVEN = "the order of the databases was given"
CANNOT_TELL = "the data cannot tell which came first"
AS_OTHERS = f"{CANNOT_TELL}, but other tables flow this way"


class Direction(NamedTuple):
    directed: bool
    why: str


class Case(NamedTuple):
    """For one direction."""

    weight: float = 0
    why: str = ""


class Directions:
    def __init__(
        self,
        derivations: Mapping[Table, Sequence[Derivation]],
        databases: Sequence[str],
        *,
        ordered: bool,
    ) -> None:
        self._ordered = ordered
        self._cases: dict[tuple[Table, Table], Case] = {}
        for target, own in derivations.items():
            for derivation in own:
                case = _case(derivation, own)
                for source in derivation.sources:
                    self._cases[source, target] = max(case, self._cases.get((source, target), case))
        self._votes: dict[tuple[str, str], float] = defaultdict(float)
        for source, target in self._cases:
            if source.database != target.database and self._lead(source, target) >= MIN_LEAD:
                self._votes[source.database, target.database] += min(self._lead(source, target), 2)
        net = {d: sum(self._votes[d, o] - self._votes[o, d] for o in databases) for d in databases}
        ranked = databases if ordered else sorted(databases, key=lambda database: -net[database])
        self.rank = {database: place for place, database in enumerate(ranked)}

    def of(self, source: Table, target: Table) -> Direction | None:
        """None if data more likely flows the other way."""
        if self._ordered and source.database != target.database:
            return Direction(True, GIVEN)
        lead, lean = self._lead(source, target), self._lean(source.database, target.database)
        if abs(lead + lean) < MIN_LEAD:
            is_forward = (
                self._place(source) < self._place(target) or (target, source) not in self._cases
            )
            return Direction(False, CANNOT_TELL) if is_forward else None
        if lead + lean < 0:
            return None
        return (
            Direction(True, self._cases[source, target].why)
            if lead >= MIN_LEAD
            else Direction(False, AS_OTHERS)
        )

    def _lead(self, source: Table, target: Table) -> float:
        forward, backward = (
            self._cases.get(way, Case()) for way in ((source, target), (target, source))
        )
        return forward.weight - backward.weight

    def _lean(self, source: str, target: str) -> float:
        forward, backward = self._votes[source, target], self._votes[target, source]
        return WEIGHT_OF_THE_DATABASES * (forward - backward) / (forward + backward + 2)

    def _place(self, table: Table) -> tuple[int, int, int, str]:
        """For want of evidence. A copy's name tends to be the original's, and something more."""
        return self.rank[table.database], -len(table.columns), len(table.name), table.name


def _case(derivation: Derivation, rivals: Sequence[Derivation]) -> Case:
    parts = union_with(derivation, rivals)
    coverage = min(sum(part.coverage for part in parts), 1)
    signs = list(_signs(derivation, is_union=len(parts) > 1 and coverage >= NEARLY_ALL))
    weight = sum(weight for weight, _ in signs) * (derivation.explained * coverage) ** 2
    return Case(weight, "; ".join(why for _, why in signs[:2]))


def _signs(derivation: Derivation, *, is_union: bool) -> Iterator[tuple[float, str]]:
    grain, target = derivation.grain, derivation.target
    if derivation.has(Shape.AGGREGATE):
        yield 3, "it aggregates the source's rows"
    if derivation.has(Shape.LOSSY):
        yield 2.5, "a column is computed in a way that cannot be undone"
    if derivation.is_source_fresher:
        yield 2.5, "where their times differ, the source's are later"
    if len(derivation.sources) > 1:
        yield 2, "it joins several tables"
    if is_union:
        yield 1.5, "it holds the rows of several tables"
    if grain and grain.missing_rows and derivation.coverage >= NEARLY_ALL:
        is_stale = grain.filter and grain.filter.is_cut_off
        yield 1.5, f"it has only {'the older' if is_stale else 'some'} of the source's rows"
    if grain and derivation.explained >= NEARLY_ALL and derivation.coverage == 1:
        own = [c for c in grain.node.table.columns if c.distinct > 1]
        if len(own) > len(target.columns):
            yield 0.8, "it has only some of the source's columns"


# MERGED infer.deriving.choosing

MIN_SHARE = 0.25
CLEARLY_BETTER = 0.002


@dataclass
class Use:
    """The findings that are taken from one derivation."""

    derivation: Derivation
    findings: list[Finding]
    direction: Direction
    is_union: bool = False
    alternatives: list[Table] = field(default_factory=list)

    @property
    def sources(self) -> list[Table]:
        return list(dict.fromkeys(t.node.table for finding in self.findings for t in finding.terms))


Origins = dict[Table, list[Use]]
"""For each derived table. The first use is the main one."""


def choose(
    derivations: Mapping[Table, Sequence[Derivation]], directions: Directions, *, ordered: bool
) -> Origins:
    """The best explained tables go first, and none may close a cycle."""
    possible = {
        target: {d: way for d in own if (way := _direction(d, directions))}
        for target, own in derivations.items()
    }

    def preference(derivation: Derivation) -> tuple[float, ...]:
        """Between equals: the nearest layer if there are layers, or else the likely original."""
        source = derivation.root.table
        rank = directions.rank[source.database]
        return (
            source.database == derivation.target.database,
            -round(derivation.completeness, 3),
            -rank if ordered else rank,
            _columns_to_compute(derivation),
            max((d.completeness for d in possible.get(source, ())), default=0),
            -source.total_rows,
        )

    origins: Origins = {}
    feeds: dict[Table, list[Table]] = defaultdict(list)
    ranked = {target: sorted(own, key=preference) for target, own in possible.items() if own}
    for target in sorted(ranked, key=lambda table: -max(d.completeness for d in ranked[table])):
        below = _descendants(target, feeds)
        open_to = {d: possible[target][d] for d in ranked[target] if below.isdisjoint(d.sources)}
        if uses := _uses(open_to):
            origins[target] = uses
            for source in {source for use in uses for source in use.sources}:
                feeds[source].append(target)
    return {target: origins[target] for target in derivations if target in origins}


def _direction(derivation: Derivation, directions: Directions) -> Direction | None:
    ways = [directions.of(source, derivation.target) for source in derivation.sources]
    return max(filter(None, ways)) if all(ways) else None


def _columns_to_compute(derivation: Derivation) -> int:
    """What a table has ready made counts only if it has more rows, or it may be a sibling."""
    has_more_rows = derivation.grain and derivation.grain.missing_rows
    return sum(not (has_more_rows and f.is_copy) for f in derivation.findings.values())


def _descendants(table: Table, feeds: Mapping[Table, list[Table]]) -> set[Table]:
    found, waiting = {table}, [table]
    while waiting:
        fresh = set(feeds.get(waiting.pop(), ())) - found
        found |= fresh
        waiting += fresh
    return found


def _uses(ranked: Mapping[Derivation, Direction]) -> list[Use]:
    main = next(filter(_is_enough, ranked), None)
    if main is None:
        return []
    others = [derivation for derivation in ranked if derivation is not main]
    parts = union_with(main, [other for other in others if _is_own(other) == _is_own(main)])
    uses = [Use(part, list(part.findings.values()), ranked[part], len(parts) > 1) for part in parts]
    if sum(part.coverage for part in parts) < 0.5 and (_is_own(main) or main.explained < 0.5):
        return []
    uses[0].alternatives = [
        other.root.table
        for other in others
        if other.completeness >= main.completeness and other.root.table not in main.sources
    ]
    others.sort(key=lambda other: _is_own(other) and 1 + 1 / other.root.table.total_rows)
    for other in others if len(parts) == 1 else ():
        if better := list(_improvements(other, ranked[other], uses)):
            for use in uses:
                use.findings = [
                    f for f in use.findings if all(f.column is not b.column for b in better)
                ]
            uses.append(Use(other, better, ranked[other]))
    return [use for use in uses if use.findings]


def _is_own(derivation: Derivation) -> bool:
    return derivation.root.table.database == derivation.target.database


def _is_enough(derivation: Derivation) -> bool:
    """A table that repeats a few of its neighbours' facts is only denormalised."""
    if _is_own(derivation):
        return min(derivation.explained, derivation.substance) >= MOSTLY
    return derivation.explained >= MIN_SHARE


def _improvements(
    other: Derivation, direction: Direction, uses: Sequence[Use]
) -> Iterator[Finding]:
    """A neighbour with a computed column ready made is its source only if it has more rows."""
    if other.coverage < 0.9 * uses[0].derivation.coverage or (
        _is_own(other) and not direction.directed
    ):
        return
    current = {finding.column: finding for use in uses for finding in use.findings}
    has_more_rows = _is_own(other) and other.grain and other.grain.missing_rows
    for column, finding in other.findings.items():
        old = current.get(column)
        if not finding.is_proof or finding.formula.shape is Shape.MAPPING or column.counts_up:
            continue
        is_simpler = old and finding.is_copy and not old.is_copy and finding.match >= old.match
        is_preferred = old and is_simpler and (has_more_rows or old.formula.shape is Shape.MAPPING)
        if old is None or finding.match > old.match + CLEARLY_BETTER or is_preferred:
            yield finding
