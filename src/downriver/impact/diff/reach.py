"""What a set of edits does downstream, in one answer.

Inside the pipeline, each change is followed over the new version's own graph, so a reader that was
adapted is seen to be. Beyond it, the store's graph is followed, but not through those readers.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace
from sqlalchemy import Connection, select

from downriver.impact.diff.projects import Comparison
from downriver.impact.prediction import predict
from downriver.lineage.graph import LineageGraph
from downriver.lineage.search import find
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
)
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.names import has_suffix
from downriver.store.graph_tables import datasets

TAKES_AWAY = (ChangeKind.DROP, ChangeKind.RENAME)


class Reach:
    def __init__(
        self, comparison: Comparison, own: LineageGraph, store: Connection, namespace: str | None
    ) -> None:
        self._comparison = comparison
        self._own = own
        self._store = store
        self._namespace = namespace
        self._notes = list(comparison.notes)
        self._tables = comparison.old.definitions.keys() | comparison.new.definitions.keys()
        self._stored: dict[str, str | None] = {}
        self.asked_of_the_store: list[Impact] = []

    def answer(self) -> DiffImpact:
        edits = self._comparison.edits
        assets = [asset for edit in _worth_following(edits) for asset in self._follow(edit)]
        failing = {asset.name.lower() for asset in assets if asset.outcome is Outcome.FAILS}
        for table in sorted(failing & self._comparison.edited):
            # The store knows this table's old SQL, which may not fail.
            beyond = self._beyond(Change(ChangeKind.DROP, table), set(), keeps=False)
            assets += _because_it_fails(table, beyond)
        combined = [_with_own_edits(asset, edits) for asset in _worst_of_each(assets)]
        combined.sort(key=lambda a: (SEVERITY(a.outcome), -a.probability, len(a.path), a.name))
        return DiffImpact(tuple(edits), tuple(combined), tuple(dict.fromkeys(self._notes)))

    def _follow(self, edit: Edit) -> Iterator[AssetImpact]:
        assert edit.change
        inside = _predict(self._own, edit.change).assets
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
            yield self._broken(edit)
        yield from _because_it_fails(edit.dataset, found) if is_broken else found

    def _broken(self, edit: Edit) -> AssetImpact:
        node = find(self._own.connection, edit.dataset, None, "dataset").id
        table = self._own.datasets([node])[node]
        return AssetImpact(
            id=table.id,
            namespace=table.namespace,
            name=table.name,
            kind=table.kind,
            outcome=Outcome.FAILS,
            probability=1.0,
            reachable=True,
            path=(table.name,),
            why=edit.what,
            owners=table.owners,
        )

    def _beyond(self, change: Change, adapted: set[str], *, keeps: bool) -> list[AssetImpact]:
        if (node := self._in_store(change.dataset)) is None:
            return []
        graph = LineageGraph(self._store, closed=set(filter(None, map(self._in_store, adapted))))
        impact = _predict(graph, replace(change, dataset=node))
        self._notes += impact.notes
        if keeps:
            self.asked_of_the_store.append(impact)
        return [a for a in impact.assets if a.kind == "pipeline" or not self._is_inside(a.name)]

    def _in_store(self, table: str) -> str | None:
        if table not in self._stored:
            self._stored[table] = None
            if self._store.scalar(select(select(datasets).exists())):
                self._stored[table] = self._look_up(table)
        return self._stored[table]

    def _look_up(self, table: str) -> str | None:
        """The store may name it with its database, or without."""
        for name in dict.fromkeys([table, ".".join(table.split(".")[-2:])]):
            try:
                with suppress(UnknownNameError):
                    return find(self._store, name, self._namespace, "dataset").id
            except AmbiguousNameError:
                self._notes.append(f"The store has more than one {name}: give --namespace.")
                return None
        self._notes.append(f"The store does not know {table}, so its other readers are unknown.")
        return None

    def _is_inside(self, name: str) -> bool:
        name = name.lower()
        return any(has_suffix(name, table) or has_suffix(table, name) for table in self._tables)


def _worth_following(edits: Sequence[Edit]) -> list[Edit]:
    """Where any row may differ, a changed expression adds nothing."""
    wholly = {edit.dataset for edit in edits if edit.kind is EditKind.ROWS}
    return [
        e
        for e in edits
        if e.change and (e.kind is not EditKind.EXPRESSION or e.dataset not in wholly)
    ]


def _predict(graph: LineageGraph, change: Change) -> Impact:
    try:
        return predict(graph, change)
    except UnknownNameError as error:
        # The graph is older than the code, or the column's name is one that the engine makes up.
        whole = predict(graph, Change(ChangeKind.LOGIC, change.dataset))
        return replace(whole, notes=(*whole.notes, f"Taken as a change of every row: {error}"))


def _because_it_fails(table: str, assets: Iterable[AssetImpact]) -> list[AssetImpact]:
    return [
        replace(a, why=f"depends on {table}, which fails") if a.reachable else a for a in assets
    ]


def _worst_of_each(assets: Iterable[AssetImpact]) -> Iterator[AssetImpact]:
    verdicts: dict[str, list[AssetImpact]] = {}
    for asset in assets:
        verdicts.setdefault(asset.id, []).append(asset)
    for found in verdicts.values():
        worst = min(found, key=lambda a: (SEVERITY(a.outcome), not a.reachable, -a.probability))
        yield replace(worst, probability=max(asset.probability for asset in found))


def _with_own_edits(asset: AssetImpact, edits: Sequence[Edit]) -> AssetImpact:
    own = [edit for edit in edits if edit.change and edit.dataset.lower() == asset.name.lower()]
    if not own or asset.outcome is not Outcome.UNAFFECTED:
        return asset
    why = f"is edited too, and {own[0].what}"
    return replace(asset, outcome=Outcome.CHANGES, probability=1.0, reachable=True, why=why)
