"""Follow a set of edits downstream, and give one answer.

Inside the pipeline, each change is followed over the new version's own graph, so a reader that was
adapted is seen to be. Beyond it, the store's graph is followed, but not through those readers.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from downriver.impact.diff.canonical import is_same_table
from downriver.impact.diff.projects import Comparison
from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.model.changes import (
    SEVERITY,
    AssetImpact,
    Change,
    ChangeKind,
    DiffImpact,
    Edit,
    EditKind,
    Impact,
    Outcome,
    Unchecked,
)
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.store.store import Connection

TAKES_AWAY = (ChangeKind.DROP, ChangeKind.RENAME)
UNKNOWN = 0.5
"""The probability of a change behind a gap, where nothing speaks for or against one."""


class Reach:
    def __init__(
        self, comparison: Comparison, own: LineageGraph, store: Connection, namespace: str | None
    ) -> None:
        self._comparison = comparison
        self._own = own
        self._connection = store
        self._store = stored_graph(store)
        self._gaps = list(comparison.gaps)
        self._namespace = namespace
        self._notes = list(comparison.notes)
        self._tables = comparison.old.definitions.keys() | comparison.new.definitions.keys()
        self._stored: dict[str, str | None] = {}
        self.predictions: list[Impact] = []

    def answer(self) -> DiffImpact:
        edits = self._comparison.edits
        assets = [asset for edit in _worth_following(edits) for asset in self._follow(edit)]
        failing = {asset.name.lower() for asset in assets if asset.outcome is Outcome.FAILS}
        for table in sorted(failing & self._comparison.edited):
            # The store knows this table's old SQL, which may not fail.
            beyond = self._beyond(Change(ChangeKind.DROP, table), set())
            assets += _because_it_fails(table, beyond)
        assets += self._behind_gaps(assets)
        combined = [_with_own_edits(asset, edits) for asset in _worst_of_each(assets)]
        combined.sort(key=lambda a: (SEVERITY(a.outcome), -a.probability, len(a.path), a.name))
        notes = tuple(dict.fromkeys(self._notes))
        gaps = tuple({(gap.where, gap.reason): Unchecked.of(gap) for gap in self._gaps}.values())
        return DiffImpact(tuple(edits), tuple(combined), notes, gaps)

    def outside(self, changes: Iterable[Change], closed: Iterable[str]) -> list[AssetImpact]:
        """Follow changes to the store's other assets, but not through the `closed` tables."""
        return list(_worst_of_each(a for one in changes for a in self._beyond(one, set(closed))))

    def _follow(self, edit: Edit) -> Iterator[AssetImpact]:
        assert edit.change
        inside = self._predict(self._own, edit.change).assets
        still_hit = {
            asset.name.lower()
            for asset in inside
            if asset.outcome is Outcome.FAILS
            or (asset.reachable and edit.change.kind not in TAKES_AWAY)
        }
        adapted = self._comparison.edited & self._comparison.old.definitions.keys()
        adapted -= {*still_hit, edit.dataset.lower()}
        is_broken = edit.kind is EditKind.BROKEN
        found = [*inside, *self._beyond(edit.change, adapted, keeps=not is_broken)]
        if is_broken:
            yield self._asset(edit.dataset, Outcome.FAILS, edit.what)
        yield from _because_it_fails(edit.dataset, found) if is_broken else found

    def _behind_gaps(self, assets: Sequence[AssetImpact]) -> list[AssetImpact]:
        """Doubt each partly read table whose input is reached, and all that lies behind it."""
        new = self._comparison.new
        reached = {asset.name.lower() for asset in assets if asset.reachable}
        reached |= {edit.dataset.lower() for edit in self._comparison.edits if edit.change}
        doubted: list[AssetImpact] = []
        covered: set[str] = set()
        for table in new.upstream_first(new.with_descendants(reached)):
            definition = new.definitions[table]
            if not definition.gaps or (reached | covered).isdisjoint(new.possible_inputs(table)):
                continue
            self._gaps += definition.gaps
            if table not in covered:
                change = Change(ChangeKind.LOGIC, definition.target.name)
                behind = [*self._predict(self._own, change).assets, *self._beyond(change, set())]
                why = f"depends on {definition.target.name}, which was not read in full"
                doubted += [_doubted(a, why) for a in behind if a.reachable]
                covered |= {table, *(asset.name.lower() for asset in behind if asset.reachable)}
                own = [asset for asset in assets if asset.name.lower() == table]
                for asset in own or [self._asset(definition.target.name, Outcome.MAY_CHANGE, why)]:
                    doubted.append(_doubted(asset, "was not read in full"))
        return doubted

    def _asset(self, name: str, outcome: Outcome, why: str) -> AssetImpact:
        node = self._own.find(name, None, "dataset").id
        table = self._own.datasets([node])[node]
        return AssetImpact(
            id=table.id,
            namespace=table.namespace,
            name=table.name,
            kind=table.kind,
            outcome=outcome,
            probability=1.0,
            reachable=True,
            path=(table.name,),
            why=why,
            owners=table.owners,
        )

    def _beyond(
        self, change: Change, adapted: set[str], *, keeps: bool = False
    ) -> list[AssetImpact]:
        """Follow a change in the store's graph. With `keeps`, it goes to the prediction log."""
        if (node := self._in_store(change.dataset)) is None:
            return []
        closed = set(filter(None, map(self._in_store, adapted)))
        graph = stored_graph(self._connection, closed=closed)
        impact = self._predict(graph, replace(change, dataset=node), self._connection)
        self._notes += impact.notes
        if keeps:
            self.predictions.append(impact)
        return [a for a in impact.assets if a.kind == "pipeline" or not self._is_inside(a.name)]

    def _predict(
        self, graph: LineageGraph, change: Change, connection: Connection | None = None
    ) -> Impact:
        from downriver.impact.prediction import predict

        try:
            impact = predict(graph, change, connection)
        except UnknownNameError as error:
            # The graph is older than the code, or the engine makes up the column's name.
            whole = predict(graph, Change(ChangeKind.LOGIC, change.dataset), connection)
            note = f"Taken as a change of every row: {error}"
            impact = replace(whole, notes=(*whole.notes, note))
        self._gaps += impact.unchecked
        return impact

    def _in_store(self, table: str) -> str | None:
        if table not in self._stored:
            self._stored[table] = None if self._store.is_empty else self._look_up(table)
        return self._stored[table]

    def _look_up(self, table: str) -> str | None:
        """Find a table in the store, which may name it with its database or without."""
        for name in dict.fromkeys([table, ".".join(table.split(".")[-2:])]):
            try:
                with suppress(UnknownNameError):
                    return self._store.find(name, self._namespace, "dataset").id
            except AmbiguousNameError:
                self._notes.append(f"The store has more than one {name}: give --namespace.")
                return None
        self._notes.append(f"The store does not know {table}, so its other readers are unknown.")
        return None

    def _is_inside(self, name: str) -> bool:
        return any(is_same_table(name, table) for table in self._tables)


def _worth_following(edits: Sequence[Edit]) -> list[Edit]:
    """Keep the harmful edits. Where any row may differ, a changed expression adds nothing."""
    wholly = {edit.dataset for edit in edits if edit.kind is EditKind.ROWS}
    harmful = [edit for edit in edits if edit.change]
    return [e for e in harmful if e.kind is not EditKind.EXPRESSION or e.dataset not in wholly]


def _doubted(asset: AssetImpact, why: str) -> AssetImpact:
    return replace(asset, outcome=Outcome.MAY_CHANGE, probability=UNKNOWN, reachable=True, why=why)


def _because_it_fails(table: str, assets: Iterable[AssetImpact]) -> list[AssetImpact]:
    why = f"depends on {table}, which fails"
    return [replace(asset, why=why) if asset.reachable else asset for asset in assets]


def _worst_of_each(assets: Iterable[AssetImpact]) -> Iterator[AssetImpact]:
    by_id: dict[str, list[AssetImpact]] = {}
    for asset in assets:
        by_id.setdefault(asset.id, []).append(asset)
    for found in by_id.values():
        worst = min(found, key=lambda a: (SEVERITY(a.outcome), not a.reachable, -a.probability))
        yield replace(worst, probability=max(asset.probability for asset in found))


def _with_own_edits(asset: AssetImpact, edits: Sequence[Edit]) -> AssetImpact:
    own = [edit for edit in edits if edit.change and edit.dataset.lower() == asset.name.lower()]
    if not own or asset.outcome in (Outcome.FAILS, Outcome.CHANGES):
        return asset
    why = f"is edited too, and {own[0].what}"
    return replace(asset, outcome=Outcome.CHANGES, probability=1.0, reachable=True, why=why)
