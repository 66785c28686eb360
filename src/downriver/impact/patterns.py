"""Each kind of pattern, from the records that bear on it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import combinations
from math import sqrt
from typing import NamedTuple

from sqlalchemy import case, func, select

from downriver.impact.outcome_labels import find_aftermaths
from downriver.lineage.graph import LineageGraph
from downriver.model.changes import Outcome
from downriver.model.lineage import ColumnEdge, DatasetKind, postorder
from downriver.model.roles import Role
from downriver.model.runs import RunState
from downriver.model.training import Asset, Basis, Pattern, Patterns
from downriver.store.impact import read_labelled_changes
from downriver.store.runs import runs

# MERGED impact.patterns.records
# What patterns are looked for in: today's graph, the runs, and the changes with known outcomes.

MIN_SUPPORT = 2
MAX_CHANGES = 5_000


class Case(NamedTuple):
    origin: str
    outcomes: dict[str, Outcome]
    """Of datasets, by id."""
    is_mined: bool


class Records:
    def __init__(self, graph: LineageGraph) -> None:
        self.connection = graph.connection
        lineage = graph.whole(columns=True)
        self.datasets = {dataset.id: dataset for dataset in lineage.datasets}
        self.edges = [edge for edge in lineage.edges if edge.current and edge.source != edge.target]
        self.readers: dict[str, set[str]] = {node: set() for node in self.datasets}
        for edge in self.edges:
            self.readers[edge.source].add(edge.target)
        self.links: list[ColumnEdge] = [
            link for link in lineage.columns or () if link.current and link.source != link.target
        ]

    def assets(self, nodes: Iterable[str]) -> tuple[Asset, ...]:
        return tuple(Asset(node, self.datasets[node].name) for node in nodes)

    @cached_property
    def downstream_first(self) -> list[str]:
        return list(postorder(self.datasets, lambda node: sorted(self.readers[node])))

    @cached_property
    def cases(self) -> list[Case]:
        mined = [
            Case(
                found.cause.node,
                {n: o for n, o in found.outcomes.items() if n in self.datasets},
                True,
            )
            for found in find_aftermaths(self.connection)
        ]
        ids = self._ids_by_suffix()
        kept = [
            Case(
                origin,
                {ids[n.lower()]: o for n, o in one.outcomes.items() if n.lower() in ids},
                False,
            )
            for one in read_labelled_changes(self.connection)[-MAX_CHANGES:]
            if (origin := ids.get(one.change.dataset.lower()))
        ]
        return [case for case in mined + kept if case.outcomes]

    def _ids_by_suffix(self) -> dict[str, str]:
        found = defaultdict(set)
        for node, dataset in self.datasets.items():
            for name in {dataset.name.lower(), *(alias.name.lower() for alias in dataset.aliases)}:
                parts = name.split(".")
                for start in range(len(parts)):
                    found[".".join(parts[start:])].add(node)
        return {suffix: nodes.pop() for suffix, nodes in found.items() if len(nodes) == 1}


# MERGED impact.patterns.chains
# Sequences of transformations that recur along the lineage, such as filter, join, aggregate.

STEPS = 3
ENDINGS = {DatasetKind.DASHBOARD: "display", DatasetKind.ML_MODEL: "train"}
# A step goes by the first of these that it has.
NAMES = {
    Role.GROUP_BY: "aggregate",
    Role.JOIN: "join",
    Role.WINDOW: "window",
    Role.AGGREGATION: "aggregate",
    Role.FILTER: "filter",
    Role.TRANSFORMATION: "derive",
    Role.CONDITIONAL: "derive",
    Role.IDENTITY: "copy",
}
Chain = tuple[str, ...]


def transformation_chains(records: Records) -> Iterator[Pattern]:
    steps = _steps(records)
    # For each dataset, the chains that end in it, and one route that each takes.
    ending: defaultdict[str, dict[Chain, Chain]] = defaultdict(dict)
    for node in reversed(records.downstream_first):
        if node in steps:
            ending[node][steps[node],] = (node,)
        for reader in records.readers[node] & steps.keys():
            for chain, route in ending[node].items():
                if len(chain) < STEPS:
                    ending[reader].setdefault((*chain, steps[reader]), (*route, reader))
    found = [
        (c, route) for chains in ending.values() for c, route in chains.items() if len(c) == STEPS
    ]
    examples = dict(sorted(found, reverse=True))
    ends = len({route[-1] for _, route in found})
    for chain, count in Counter(chain for chain, _ in found).items():
        if count >= MIN_SUPPORT:
            yield Pattern(records.assets(examples[chain]), count, ends, Basis.LINEAGE, steps=chain)


def _steps(records: Records) -> dict[str, str]:
    """How each dataset is made, where that is known."""
    roles = defaultdict(set)
    for link in records.links:
        roles[link.target].add(link.role)
    named = {
        node: name
        for node, found in roles.items()
        if (name := next((name for role, name in NAMES.items() if role in found), None))
    }
    return named | {
        node: ENDINGS[d.kind] for node, d in records.datasets.items() if d.kind in ENDINGS
    }


# MERGED impact.patterns.columns
# The columns on whose values the most assets depend.

WITHOUT_EFFECT = (Role.SORT, Role.UNUSED)


def risky_columns(records: Records) -> Iterator[Pattern]:
    """A column that only copies another is counted under that one. Sets of datasets are bits."""
    bit = {node: 1 << place for place, node in enumerate(records.datasets)}
    links = defaultdict(list)
    for link in records.links:
        links[link.source].append(link)
    below: defaultdict[str, int] = defaultdict(int)
    reach: defaultdict[tuple[str, str], int] = defaultdict(int)
    spelled = {}
    for node in records.downstream_first:
        for reader in records.readers[node]:
            below[node] |= bit[reader] | below[reader]
        for link in links[node]:
            if link.role not in WITHOUT_EFFECT:
                key, output = (node, link.source_column.lower()), link.target_column
                onward = reach[link.target, output.lower()] if output else below[link.target]
                reach[key] |= bit[link.target] | onward
                spelled[key] = link.source_column
    copies = {
        (link.target, (link.target_column or "").lower())
        for link in records.links
        if link.role is Role.IDENTITY
    }
    for key in spelled.keys() - copies:
        node = key[0]
        support, out_of = ((found & ~bit[node]).bit_count() for found in (reach[key], below[node]))
        if support >= MIN_SUPPORT:
            yield Pattern(records.assets([node]), support, out_of, Basis.LINEAGE, spelled[key])


# MERGED impact.patterns.failures
# Assets that fail often, and assets that fail together.

ONE_OCCASION = timedelta(hours=3)
MAX_OCCASIONS = 400
MAX_FAILURES = 20_000
MIN_SHARE = 0.5
NEARLY = 0.8
HAS_FAILED = runs.c.state == RunState.FAILED
IS_OWN = runs.c.duplicate_of.is_(None)


def failing_runs(records: Records) -> Iterator[Pattern]:
    query = (
        select(runs.c.job_id, func.sum(case((HAS_FAILED, 1), else_=0)), func.count())
        .where(IS_OWN, runs.c.state.in_([RunState.FAILED, RunState.COMPLETED]))
        .group_by(runs.c.job_id)
    )
    outputs = _outputs(records)
    failed: Counter[str] = Counter()
    ran: Counter[str] = Counter()
    for job, failures, count in records.connection.execute(query):
        for node in outputs.get(job, ()):
            failed[node] += int(failures)
            ran[node] += count
    yield from _shares(records, failed, ran, Basis.RUNS)


def fragile_to_changes(records: Records) -> Iterator[Pattern]:
    outcomes = [item for found in records.cases for item in found.outcomes.items()]
    failed = Counter(node for node, outcome in outcomes if outcome is Outcome.FAILS)
    yield from _shares(records, failed, Counter(node for node, _ in outcomes), Basis.CHANGES)


def failing_together(records: Records) -> Iterator[Pattern]:
    yield from _closed_sets(records, _occasions(records), Basis.RUNS)
    # What failed after a mined change is among the runs already.
    broken = [
        frozenset(node for node, outcome in found.outcomes.items() if outcome is Outcome.FAILS)
        for found in records.cases
        if not found.is_mined
    ]
    yield from _closed_sets(records, [nodes for nodes in broken if nodes], Basis.CHANGES)


def _shares(
    records: Records, failed: Counter[str], judged: Counter[str], basis: Basis
) -> Iterator[Pattern]:
    for node, count in failed.items():
        if count >= MIN_SUPPORT:
            yield Pattern(records.assets([node]), count, judged[node], basis)


def _outputs(records: Records) -> dict[str | None, set[str]]:
    outputs = defaultdict(set)
    for edge in records.edges:
        outputs[edge.job_id].add(edge.target)
    return outputs


def _occasions(records: Records) -> list[frozenset[str]]:
    """The datasets whose jobs failed within a few hours of a first failure."""
    query = select(*runs.c["last_seen", "job_id"]).where(IS_OWN, HAS_FAILED)
    latest = records.connection.execute(query.order_by(runs.c.last_seen.desc()).limit(MAX_FAILURES))
    outputs = _outputs(records)
    occasions: list[tuple[datetime, set[str]]] = []
    for time, job in sorted(latest):
        if job in outputs:
            if not occasions or time - occasions[-1][0] > ONE_OCCASION:
                occasions.append((time, set()))
            occasions[-1][1].update(outputs[job])
    return [frozenset(nodes) for _, nodes in occasions]


def _closed_sets(
    records: Records, occasions: list[frozenset[str]], basis: Basis
) -> Iterator[Pattern]:
    """What two occasions share is a closed itemset (Pasquier and others, 1999).

    A set is left out where a larger one says nearly the same.
    """
    occasions = occasions[-MAX_OCCASIONS:]
    when: defaultdict[str, set[int]] = defaultdict(set)
    for number, nodes in enumerate(occasions):
        for node in nodes:
            when[node].add(number)
    distinct = set(occasions)
    shared = distinct | {one & other for one, other in combinations(distinct, 2)}
    kept: dict[frozenset[str], int] = {}
    for nodes in sorted(shared, key=lambda nodes: (-len(nodes), sorted(nodes))):
        if len(nodes) < 2:
            break
        times = [when[node] for node in nodes]
        support, out_of = len(set.intersection(*times)), len(set.union(*times))
        if support < max(MIN_SUPPORT, MIN_SHARE * out_of):
            continue
        if not any(nodes < larger and count >= NEARLY * support for larger, count in kept.items()):
            kept[nodes] = support
            assets = sorted(records.assets(nodes), key=lambda asset: asset.name)
            yield Pattern(tuple(assets), support, out_of, basis)


# MERGED impact.patterns.paths
# The ways by which the effects of changes usually travel.

Path = tuple[str, ...]


def propagation_paths(records: Records) -> Iterator[Pattern]:
    """A path is left out where a longer one, that holds it, was taken nearly as often."""
    taken: Counter[Path] = Counter()
    touched: Counter[str] = Counter()
    for change in records.cases:
        routes = _routes(records, change)
        touched.update(routes.keys())
        taken.update(route[start:] for route in routes.values() for start in range(len(route) - 1))
    held = {
        part
        for path, count in taken.items()
        for part in (path[1:], path[:-1])
        if count >= max(NEARLY * taken[part], MIN_SUPPORT)
    }
    for path, count in taken.items():
        if count >= MIN_SUPPORT and path not in held:
            yield Pattern(records.assets(path), count, touched[path[0]], Basis.CHANGES)


def _routes(records: Records, case: Case) -> dict[str, Path]:
    """A shortest route to each affected dataset, through affected ones alone."""
    routes: dict[str, Path] = {case.origin: (case.origin,)}
    waiting = deque(routes)
    while waiting:
        node = waiting.popleft()
        for reader in sorted(records.readers.get(node, set()) - routes.keys()):
            if case.outcomes.get(reader, Outcome.UNAFFECTED) is not Outcome.UNAFFECTED:
                routes[reader] = (*routes[node], reader)
                waiting.append(reader)
    return routes


# MERGED impact.patterns.finding

Z_95 = 1.96


def find_patterns(graph: LineageGraph, limit: int) -> Patterns:
    records = Records(graph)

    def best(patterns: Iterable[Pattern], *, by_share: bool = False) -> tuple[Pattern, ...]:
        def rank(pattern: Pattern) -> tuple[object, ...]:
            strength = _least_share(pattern) if by_share else pattern.support
            names = [asset.name for asset in pattern.assets]
            return -strength, -len(names), names, pattern.column or "", pattern.steps

        # Counts of runs and of changes are not on one scale, so each has places of its own.
        ranked: dict[str, list[Pattern]] = {}
        for pattern in patterns:
            ranked.setdefault(pattern.basis, []).append(pattern)
        return tuple(p for found in ranked.values() for p in sorted(found, key=rank)[:limit])

    return Patterns(
        fail_together=best(failing_together(records), by_share=True),
        propagation_paths=best(propagation_paths(records)),
        transformation_chains=best(transformation_chains(records)),
        fragile_assets=best([*failing_runs(records), *fragile_to_changes(records)], by_share=True),
        risky_columns=best(risky_columns(records)),
    )


def _least_share(pattern: Pattern) -> float:
    """The lower end of Wilson's (1927) interval, so that 2 of 2 ranks below 40 of 50."""
    trials, share = pattern.out_of, pattern.support / pattern.out_of
    spread = Z_95 * sqrt(share * (1 - share) / trials + (Z_95 / trials) ** 2 / 4)
    return (share + Z_95**2 / (2 * trials) - spread) / (1 + Z_95**2 / trials)
