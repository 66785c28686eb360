"""Choose which verified derivations to report, and which way their data flows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from downriver.infer.derivation.derivation import MOSTLY, NEARLY_ALL, Derivation, Match, union_with
from downriver.infer.formulas.formula import Form
from downriver.infer.tables import Table
from downriver.model.lineage import postorder

MIN_LEAD = 0.3
GIVEN = "the order of the databases was given"
CANNOT_TELL = "the data cannot tell which came first"
AS_OTHERS = f"{CANNOT_TELL}, but other tables flow this way"
MIN_SHARE = 0.25
CLEARLY_BETTER = 0.002

Derivations = Mapping[Table, Sequence[Derivation]]


class Direction(NamedTuple):
    directed: bool
    why: str


class Evidence(NamedTuple):
    """The grounds for one direction."""

    weight: float = 0
    why: str = ""


@dataclass
class Origin:
    """The matches that are taken from one derivation."""

    derivation: Derivation
    matches: list[Match]
    direction: Direction
    is_union: bool = False
    alternatives: list[Table] = field(default_factory=list)

    @property
    def sources(self) -> list[Table]:
        return list(dict.fromkeys(t.node.table for match in self.matches for t in match.terms))


class _Directions:
    def __init__(self, derivations: Derivations, databases: Sequence[str], ordered: bool) -> None:
        self._ordered = ordered
        self._evidence_for: dict[tuple[Table, Table], Evidence] = {}
        for target, own in derivations.items():
            for derivation in own:
                evidence = _evidence(derivation, own)
                for source in derivation.sources:
                    way = source, target
                    self._evidence_for[way] = max(evidence, self._evidence_for.get(way, evidence))
        self._votes: dict[tuple[str, str], float] = defaultdict(float)
        for source, target in self._evidence_for:
            if source.database != target.database and self._lead(source, target) >= MIN_LEAD:
                self._votes[source.database, target.database] += min(self._lead(source, target), 2)
        net = {d: sum(self._votes[d, o] - self._votes[o, d] for o in databases) for d in databases}
        ranked = databases if ordered else sorted(databases, key=lambda database: -net[database])
        self.rank = {database: place for place, database in enumerate(ranked)}

    def of(self, derivation: Derivation) -> Direction | None:
        ways = [self._between(source, derivation.target) for source in derivation.sources]
        return max(filter(None, ways)) if all(ways) else None

    def _between(self, source: Table, target: Table) -> Direction | None:
        """Give the direction of a flow, or None if data more likely flows the other way."""
        if self._ordered and source.database != target.database:
            return Direction(True, GIVEN)
        lead, lean = self._lead(source, target), self._lean(source.database, target.database)
        if abs(lead + lean) < MIN_LEAD:
            is_only_way = (target, source) not in self._evidence_for
            is_forward = is_only_way or self._place(source) < self._place(target)
            return Direction(False, CANNOT_TELL) if is_forward else None
        if lead + lean < 0:
            return None
        if lead < MIN_LEAD:
            return Direction(False, AS_OTHERS)
        return Direction(True, self._evidence_for[source, target].why)

    def _lead(self, source: Table, target: Table) -> float:
        forward = self._evidence_for.get((source, target), Evidence())
        return forward.weight - self._evidence_for.get((target, source), Evidence()).weight

    def _lean(self, source: str, target: str) -> float:
        forward, backward = self._votes[source, target], self._votes[target, source]
        return (forward - backward) / (forward + backward + 2)

    def _place(self, table: Table) -> tuple[int, int, int, str]:
        """Order tables where evidence is lacking. A copy's name tends to be the longer."""
        return self.rank[table.database], -len(table.columns), len(table.name), table.name


def _evidence(derivation: Derivation, rivals: Sequence[Derivation]) -> Evidence:
    parts = union_with(derivation, rivals)
    coverage = min(sum(part.coverage for part in parts), 1)
    signs = list(_signs(derivation, is_union=len(parts) > 1 and coverage >= NEARLY_ALL))
    weight = sum(weight for weight, _ in signs) * (derivation.explained * coverage) ** 2
    return Evidence(weight, "; ".join(why for _, why in signs[:2]))


def _signs(derivation: Derivation, *, is_union: bool) -> Iterator[tuple[float, str]]:
    grain, target = derivation.grain, derivation.target
    if derivation.has(Form.AGGREGATE):
        yield 3, "it aggregates the source's rows"
    if derivation.has(Form.LOSSY):
        yield 2.5, "a column is computed in a way that cannot be undone"
    if derivation.is_source_fresher:
        yield 2.5, "where their times differ, the source's are later"
    if len(derivation.sources) > 1:
        yield 2, "it joins several tables"
    if is_union:
        yield 1.5, "it holds the rows of several tables"
    if grain and grain.missing_rows and derivation.coverage >= NEARLY_ALL:
        yield 1.5, f"it has only {'the older' if grain.is_cut_off else 'some'} of the source's rows"
    if grain and derivation.explained >= NEARLY_ALL and derivation.coverage == 1:
        own = [c for c in grain.node.table.columns if c.distinct > 1]
        if len(own) > len(target.columns):
            yield 0.8, "it has only some of the source's columns"


Lineage = dict[Table, list[Origin]]
"""For each derived table. The first origin is the main one."""


def choose(derivations: Derivations, databases: Sequence[str], *, ordered: bool) -> Lineage:
    """Choose each table's origins. The best explained go first, and none may close a cycle."""
    directions = _Directions(derivations, databases, ordered)
    possible = {
        target: {d: way for d in own if (way := directions.of(d))}
        for target, own in derivations.items()
    }

    def preference(derivation: Derivation) -> tuple[float, ...]:
        """Between equals, prefer the nearest layer if ordered, or else the likely original."""
        source = derivation.root.table
        rank = directions.rank[source.database]
        return (
            derivation.is_local,
            -round(derivation.completeness, 3),
            -rank if ordered else rank,
            _columns_to_compute(derivation),
            max((d.completeness for d in possible.get(source, ())), default=0),
            -source.total_rows,
        )

    lineage: Lineage = {}
    feeds: dict[Table, list[Table]] = defaultdict(list)
    ranked = {target: sorted(own, key=preference) for target, own in possible.items() if own}
    for target in sorted(ranked, key=lambda table: -max(d.completeness for d in ranked[table])):
        below = set(postorder([target], feeds.__getitem__))
        open_to = {d: possible[target][d] for d in ranked[target] if below.isdisjoint(d.sources)}
        if origins := _origins(open_to):
            lineage[target] = origins
            for source in {source for origin in origins for source in origin.sources}:
                feeds[source].append(target)
    return {target: lineage[target] for target in derivations if target in lineage}


def _columns_to_compute(derivation: Derivation) -> int:
    """Count formulas. A copied column is free only if its table has more rows than a sibling."""
    return sum(not (derivation.missing_rows and m.is_copy) for m in derivation.matches.values())


def _origins(ranked: Mapping[Derivation, Direction]) -> list[Origin]:
    main = next(filter(_is_enough, ranked), None)
    if main is None:
        return []
    others = [derivation for derivation in ranked if derivation is not main]
    parts = union_with(main, [other for other in others if other.is_local == main.is_local])
    origins = [Origin(p, list(p.matches.values()), ranked[p], len(parts) > 1) for p in parts]
    if sum(part.coverage for part in parts) < 0.5 and (main.is_local or main.explained < 0.5):
        return []
    origins[0].alternatives = [
        other.root.table
        for other in others
        if other.completeness >= main.completeness and other.root.table not in main.sources
    ]
    others.sort(key=lambda other: other.is_local and 1 + 1 / other.root.table.total_rows)
    for other in others if len(parts) == 1 else ():
        if better := list(_improvements(other, ranked[other], origins)):
            replaced = {match.column for match in better}
            for origin in origins:
                origin.matches = [m for m in origin.matches if m.column not in replaced]
            origins.append(Origin(other, better, ranked[other]))
    return [origin for origin in origins if origin.matches]


def _is_enough(derivation: Derivation) -> bool:
    """Check that enough is explained: repeating a few facts is only denormalisation."""
    if derivation.is_local:
        return min(derivation.explained, derivation.substance) >= MOSTLY
    return derivation.explained >= MIN_SHARE


def _improvements(other: Derivation, way: Direction, origins: Sequence[Origin]) -> Iterator[Match]:
    """List the matches that explain a column better than those already chosen."""
    covers_less = other.coverage < 0.9 * origins[0].derivation.coverage
    if covers_less or (other.is_local and not way.directed):
        return
    current = {match.column: match for origin in origins for match in origin.matches}
    has_more_rows = other.is_local and other.missing_rows
    for column, match in other.matches.items():
        old = current.get(column)
        if not match.is_proof or match.form is Form.MAPPING or column.counts_up:
            continue
        is_simpler = old and match.is_copy and not old.is_copy and match.rate >= old.rate
        is_preferred = old and is_simpler and (has_more_rows or old.form is Form.MAPPING)
        if old is None or match.rate > old.rate + CLEARLY_BETTER or is_preferred:
            yield match
