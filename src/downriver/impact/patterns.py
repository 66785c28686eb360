"""Find what recurs in today's graph, in the runs, and in the changes with known outcomes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import combinations
from math import sqrt
from typing import NamedTuple

from downriver.impact.outcome_labels import find_outcomes
from downriver.lineage.graph import stored_graph
from downriver.model.changes import Outcome
from downriver.model.lineage import DatasetKind, grouped, postorder
from downriver.model.roles import Role
from downriver.model.training import Asset, Basis, Pattern, Patterns
from downriver.store.impact import failure_counts, latest_failures, read_labelled_changes
from downriver.store.store import Connection

MIN_SUPPORT = 2
MAX_CHANGES = 5_000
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

WITHOUT_EFFECT = (Role.SORT, Role.UNUSED)
FAILURE_WINDOW = timedelta(hours=3)
MAX_ITEMSETS = 400
MAX_FAILURES = 20_000
MIN_SHARE = 0.5
NEARLY = 0.8
Path = tuple[str, ...]
Z_95 = 1.96


class PastChange(NamedTuple):
    origin: str
    outcomes: dict[str, Outcome]
    """Of datasets, by id."""
    is_mined: bool


def mine_patterns(connection: Connection, limit: int) -> Patterns:
    """List the `limit` strongest patterns of each kind and basis."""
    records = _Records(connection)
    return Patterns(
        fail_together=_best(_failing_together(records), limit, by_share=True),
        propagation_paths=_best(_propagation_paths(records), limit),
        transformation_chains=_best(_transformation_chains(records), limit),
        fragile_assets=_best(_fragile_assets(records), limit, by_share=True),
        risky_columns=_best(_risky_columns(records), limit),
    )


def _best(found: Iterable[Pattern], limit: int, *, by_share: bool = False) -> tuple[Pattern, ...]:
    def rank(pattern: Pattern) -> tuple[object, ...]:
        strength = _least_share(pattern) if by_share else pattern.support
        names = [asset.name for asset in pattern.assets]
        return -strength, -len(names), names, pattern.column or "", pattern.steps

    # Counts of runs and of changes are not on one scale, so each has places of its own.
    by_basis = grouped((pattern.basis, pattern) for pattern in found).values()
    return tuple(pattern for own in by_basis for pattern in sorted(own, key=rank)[:limit])


class _Records:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        lineage = stored_graph(connection).whole(columns=True)
        self.datasets = {dataset.id: dataset for dataset in lineage.datasets}
        self.readers: dict[str, set[str]] = {node: set() for node in self.datasets}
        self.outputs: dict[str | None, set[str]] = defaultdict(set)
        for edge in lineage.edges:
            if edge.current and edge.source != edge.target:
                self.readers[edge.source].add(edge.target)
                self.outputs[edge.job_id].add(edge.target)
        self.links = [c for c in lineage.columns or () if c.current and c.source != c.target]

    def assets(self, nodes: Iterable[str]) -> tuple[Asset, ...]:
        return tuple(Asset(node, self.datasets[node].name) for node in nodes)

    @cached_property
    def downstream_first(self) -> list[str]:
        return list(postorder(self.datasets, lambda node: sorted(self.readers[node])))

    @cached_property
    def changes(self) -> list[PastChange]:
        found, ids = [], self._ids_by_suffix()
        for cause, outcomes, _ in find_outcomes(self.connection):
            known = {node: outcome for node, outcome in outcomes.items() if node in self.datasets}
            found.append(PastChange(cause.node, known, is_mined=True))
        for one in read_labelled_changes(self.connection)[-MAX_CHANGES:]:
            if origin := ids.get(one.change.dataset.lower()):
                known = {ids[n.lower()]: o for n, o in one.outcomes.items() if n.lower() in ids}
                found.append(PastChange(origin, known, is_mined=False))
        return [change for change in found if change.outcomes]

    def _ids_by_suffix(self) -> dict[str, str]:
        found = defaultdict(set)
        for node, dataset in self.datasets.items():
            for name in {dataset.name.lower(), *(alias.name.lower() for alias in dataset.aliases)}:
                parts = name.split(".")
                for start in range(len(parts)):
                    found[".".join(parts[start:])].add(node)
        return {suffix: nodes.pop() for suffix, nodes in found.items() if len(nodes) == 1}


def _transformation_chains(records: _Records) -> Iterator[Pattern]:
    """Find sequences of steps that recur along the lineage, such as filter, join, aggregate."""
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
    found = [(c, route) for own in ending.values() for c, route in own.items() if len(c) == STEPS]
    examples = dict(sorted(found, reverse=True))
    ends = len({route[-1] for _, route in found})
    for chain, count in Counter(chain for chain, _ in found).items():
        if count >= MIN_SUPPORT:
            yield Pattern(records.assets(examples[chain]), count, ends, Basis.LINEAGE, steps=chain)


def _steps(records: _Records) -> dict[str, str]:
    """Name the step that makes each dataset, where that is known."""
    roles = grouped((link.target, link.role) for link in records.links)
    steps = {n: name for role, name in reversed(NAMES.items()) for n in roles if role in roles[n]}
    return steps | {n: ENDINGS[d.kind] for n, d in records.datasets.items() if d.kind in ENDINGS}


def _risky_columns(records: _Records) -> Iterator[Pattern]:
    """Count the assets that depend on each original column. Sets of datasets are held as bits."""
    bit = {node: 1 << place for place, node in enumerate(records.datasets)}
    links = grouped((link.source, link) for link in records.links)
    below: defaultdict[str, int] = defaultdict(int)
    reach: defaultdict[tuple[str, str], int] = defaultdict(int)
    names = {}
    for node in records.downstream_first:
        for reader in records.readers[node]:
            below[node] |= bit[reader] | below[reader]
        for link in links[node]:
            if link.role not in WITHOUT_EFFECT:
                key, output = (node, link.source_column.lower()), link.target_column
                onward = reach[link.target, output.lower()] if output else below[link.target]
                reach[key] |= bit[link.target] | onward
                names[key] = link.source_column
    identities = (link for link in records.links if link.role is Role.IDENTITY)
    copies = {(link.target, (link.target_column or "").lower()) for link in identities}
    for key in names.keys() - copies:
        node = key[0]
        support, out_of = ((found & ~bit[node]).bit_count() for found in (reach[key], below[node]))
        if support >= MIN_SUPPORT:
            yield Pattern(records.assets([node]), support, out_of, Basis.LINEAGE, names[key])


def _fragile_assets(records: _Records) -> Iterator[Pattern]:
    failed: Counter[tuple[Basis, str]] = Counter()
    observed: Counter[tuple[Basis, str]] = Counter()
    for job, failures, runs in failure_counts(records.connection):
        for node in records.outputs.get(job, ()):
            failed[Basis.RUNS, node] += failures
            observed[Basis.RUNS, node] += runs
    for node, outcome in (item for change in records.changes for item in change.outcomes.items()):
        failed[Basis.CHANGES, node] += outcome is Outcome.FAILS
        observed[Basis.CHANGES, node] += 1
    for (basis, node), count in failed.items():
        if count >= MIN_SUPPORT:
            yield Pattern(records.assets([node]), count, observed[basis, node], basis)


def _failing_together(records: _Records) -> Iterator[Pattern]:
    yield from _closed_sets(records, _failure_windows(records), Basis.RUNS)
    # What failed after a mined change is among the runs already.
    broken = [
        frozenset(node for node, outcome in found.outcomes.items() if outcome is Outcome.FAILS)
        for found in records.changes
        if not found.is_mined
    ]
    yield from _closed_sets(records, [nodes for nodes in broken if nodes], Basis.CHANGES)


def _failure_windows(records: _Records) -> list[frozenset[str]]:
    """Group the datasets whose jobs failed within a few hours of a first failure."""
    itemsets: list[tuple[datetime, set[str]]] = []
    for time, job in latest_failures(records.connection, MAX_FAILURES):
        if job in records.outputs:
            if not itemsets or time - itemsets[-1][0] > FAILURE_WINDOW:
                itemsets.append((time, set()))
            itemsets[-1][1].update(records.outputs[job])
    return [frozenset(nodes) for _, nodes in itemsets]


def _closed_sets(
    records: _Records, itemsets: list[frozenset[str]], basis: Basis
) -> Iterator[Pattern]:
    """Find closed itemsets (Pasquier and others, 1999), as what two itemsets share.

    A set is left out where a larger one says nearly the same.
    """
    itemsets = itemsets[-MAX_ITEMSETS:]
    when: defaultdict[str, set[int]] = defaultdict(set)
    for number, nodes in enumerate(itemsets):
        for node in nodes:
            when[node].add(number)
    distinct = set(itemsets)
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


def _propagation_paths(records: _Records) -> Iterator[Pattern]:
    """Count the paths that changes took, except those within a longer one taken about as often."""
    taken: Counter[Path] = Counter()
    touched: Counter[str] = Counter()
    for change in records.changes:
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


def _routes(records: _Records, change: PastChange) -> dict[str, Path]:
    """Find a shortest route to each affected dataset, through affected ones alone."""
    routes: dict[str, Path] = {change.origin: (change.origin,)}
    for node in (waiting := list(routes)):
        for reader in sorted(records.readers.get(node, set()) - routes.keys()):
            if change.outcomes.get(reader, Outcome.UNAFFECTED) is not Outcome.UNAFFECTED:
                routes[reader] = (*routes[node], reader)
                waiting.append(reader)
    return routes


def _least_share(pattern: Pattern) -> float:
    """Give the lower end of Wilson's (1927) interval, so that 2 of 2 ranks below 40 of 50."""
    trials, share = pattern.out_of, pattern.support / pattern.out_of
    spread = Z_95 * sqrt(share * (1 - share) / trials + (Z_95 / trials) ** 2 / 4)
    return (share + Z_95**2 / (2 * trials) - spread) / (1 + Z_95**2 / trials)
