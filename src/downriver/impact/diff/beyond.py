"""Follow a comparison's differences in the store's graph, to the assets beyond the pipeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from downriver.impact.diff import declared
from downriver.impact.diff.comparison import Comparison
from downriver.impact.diff.table_effects import UNAFFECTED, Root, Roots, TableEffect
from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.lineage.search import look_up
from downriver.model.changes import (
    SEVERITY,
    AssetImpact,
    Cause,
    Change,
    ChangeKind,
    Edit,
    EditKind,
    Impact,
    Outcome,
    Unchecked,
)
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.formatting import format_list
from downriver.model.lineage import DatasetKind, grouped
from downriver.model.names import is_same_table, leaf_of
from downriver.store.store import Connection

EVEN = 0.5
UNLIKELY = 0.05


class Beyond:
    def __init__(self, comparison: Comparison, store: Connection, namespace: str | None) -> None:
        self.predictions: list[Impact] = []
        self.unchecked: list[Unchecked] = []
        self._notes: list[str] = []
        self._unknown: set[str] = set()
        self._comparison = comparison
        self._connection = store
        self._graph = stored_graph(store)
        self._namespace = namespace
        self._nodes: dict[str, str | None] = {}
        self._ambiguous: set[str] = set()
        made = comparison.old.definitions.keys() | comparison.new.definitions.keys()
        self._judged = grouped((leaf_of(t), t) for t in made & comparison.effects.keys())

    def assets(self) -> list[AssetImpact]:
        """Judge each of the store's assets that descends from an edit, the pipeline's too."""
        if self._graph.is_empty:
            return []
        return list(worst_of_each([*self._reached(), *self._descendants()]))

    def predict(self, change: Change, closed: Iterable[str], odds: float = 1.0) -> Impact | None:
        """Follow one change, but not through the `closed` tables."""
        if (node := self.node(change.dataset)) is None:
            self._report_unknown(change)
            return None
        graph = stored_graph(self._connection, closed=set(filter(None, map(self.node, closed))))
        impact = predicted(graph, replace(change, dataset=node), self._connection, odds)
        impact = self._without_old_tests(impact)
        self._notes += impact.notes if change.sql is None else ()
        self.unchecked += (
            gap
            for gap in impact.unchecked
            if not gap.writes or not all(self._is_judged(name.name) for name in gap.writes)
        )
        return impact

    def node(self, table: str) -> str | None:
        if (key := table.lower()) not in self._nodes:
            name = self._comparison.names[key].name if key in self._comparison.names else table
            self._nodes[key] = None if self._graph.is_empty else self._look_up(name)
        return self._nodes[key]

    def is_outside(self, asset: AssetImpact) -> bool:
        return asset.kind == "pipeline" or not self._is_judged(asset.name)

    def _reached(self) -> Iterator[AssetImpact]:
        """Follow each table's differences, unless the store has already come to that table."""
        comparison, effects = self._comparison, self._comparison.effects
        # The store knows the old SQL of an edited table, and less than the comparison of any.
        closed = {
            table
            for table, effect in effects.items()
            if not effect.failures and (table in comparison.edited or not effect.differences)
        }
        foreseen: set[tuple[str | None, bool, Root]] = set()
        for table, effect in effects.items():
            for change, roots, edit in self._changes(table, effect):
                if all((self.node(table), edit is None, root) in foreseen for root in roots):
                    continue
                odds = comparison.odds(edit) if edit else 1.0
                if (impact := self.predict(change, closed - {table}, odds)) is None:
                    continue
                if edit and edit.change and edit in comparison.edits:
                    self.predictions.append(impact)
                for asset in (asset for asset in impact.assets if asset.reachable):
                    foreseen |= {(asset.id, asset.outcome is Outcome.FAILS, root) for root in roots}
                    yield _as_consequence(asset, change, effect, roots, edit)

    def _descendants(self) -> Iterator[AssetImpact]:
        """List all that descends from an edited table, as unaffected unless it is also reached."""
        listed: set[tuple[str, bool]] = set()
        for table, effect in self._comparison.effects.items():
            is_risky = bool(effect.may_fail)
            is_origin = is_risky or effect.through is None
            if is_origin and (node := self.node(table)) and (node, is_risky) not in listed:
                found = predicted(self._graph, Change(ChangeKind.LATE, node), self._connection)
                found = self._without_old_tests(found)
                listed |= {(asset.id, is_risky) for asset in found.assets}
                yield from (_as_descendant(asset, effect.may_fail) for asset in found.assets)

    def _changes(
        self, table: str, effect: TableEffect
    ) -> Iterator[tuple[Change, Roots, Edit | None]]:
        name, made = self._comparison.names[table].name, self._comparison.definition(table)
        if made and made.kind in (DatasetKind.CHECK, DatasetKind.FUNCTION):
            return
        if effect.outcome is Outcome.FAILS:
            yield Change(ChangeKind.DROP, name), effect.failures, None
        for edit in worth_following(effect.differences):
            if edit.change and edit.dataset == name:
                yield edit.change, effect.differences[edit], edit
        shape = [edit for edit in effect.differences if not edit.change]
        if shape and made:
            # No kind of change adds or moves a column, but new SQL does.
            roots = frozenset().union(*map(effect.differences.__getitem__, shape))
            if table in self._comparison.old.names:
                yield Change(ChangeKind.LOGIC, name, sql=made.sql), roots, shape[0]

    def _without_old_tests(self, impact: Impact) -> Impact:
        """Leave out what the store concludes from the project's tests as they were."""
        is_test = partial(declared.is_reader_in, self._comparison.old)
        kept = (
            asset for asset in impact.assets if not any(map(is_test, (asset.name, *asset.path)))
        )
        return replace(impact, assets=tuple(kept))

    def _look_up(self, table: str) -> str | None:
        """Find a table in the store, which may name it with its database or without."""
        for name in dict.fromkeys([table, ".".join(table.split(".")[-2:])]):
            try:
                if found := look_up(self._graph.records, name, self._namespace, ["dataset"]):
                    return found.id
            except AmbiguousNameError:
                self._ambiguous.add(table.lower())
                break
        return None

    def _report_unknown(self, change: Change) -> None:
        name = change.dataset
        if name.lower() in self._ambiguous:
            reason = "the store has more than one such table, so its other readers are unknown"
            is_gone = change.kind in (ChangeKind.DROP, ChangeKind.RENAME)
            self.unchecked.append(Unchecked(name, reason, "Give --namespace.", blocking=is_gone))
        elif not self._graph.is_empty:
            self._unknown.add(name)

    @property
    def notes(self) -> list[str]:
        names = format_list(sorted(self._unknown))
        note = f"The store does not know {names}, so readers outside the project are unknown."
        return [*self._notes, note] if self._unknown else self._notes

    def _is_judged(self, name: str) -> bool:
        return any(is_same_table(name, t) for t in self._judged.get(leaf_of(name.lower()), ()))


def predicted(
    graph: LineageGraph, change: Change, connection: Connection | None, odds: float = 1.0
) -> Impact:
    # The model is slow to import, and most comparisons do without it.
    from downriver.impact.prediction import predict

    # What follows from a table that is said to change is judged as if it does.
    odds = odds if odds < EVEN else 1.0
    try:
        return predict(graph, change, connection, odds)
    except UnknownNameError as error:
        # The graph is older than the code, or the engine makes up the column's name.
        whole = predict(graph, Change(ChangeKind.LOGIC, change.dataset), connection)
        return replace(whole, notes=(*whole.notes, f"Taken as a change of every row: {error}"))


def worth_following(edits: Iterable[Edit]) -> list[Edit]:
    """Where any row of a table may differ, a changed expression adds nothing."""
    edits = list(edits)
    wholly = {edit.dataset for edit in edits if edit.kind is EditKind.ROWS}
    return [e for e in edits if e.kind is not EditKind.EXPRESSION or e.dataset not in wholly]


def _as_descendant(asset: AssetImpact, may_fail: Roots) -> AssetImpact:
    if not may_fail:
        clear = Outcome.UNAFFECTED
        return replace(asset, outcome=clear, probability=0.0, reachable=False, why=UNAFFECTED.why)
    why = f"depends on {asset.path[0]}, which is not shown to run with these edits"
    causes = tuple(Cause(*root, Outcome.MAY_CHANGE) for root in may_fail)
    return replace(asset, outcome=Outcome.MAY_CHANGE, probability=UNLIKELY, why=why, causes=causes)


def _as_consequence(
    asset: AssetImpact, change: Change, effect: TableEffect, roots: Roots, edit: Edit | None
) -> AssetImpact:
    """Restate the store's verdict on an asset that lies behind a table of the pipeline."""
    if edit is None:
        asset = replace(asset, why=f"depends on {change.dataset}, which fails")
    elif asset.outcome is Outcome.CHANGES and (effect.is_doubtful or not edit.change):
        asset = replace(asset, outcome=Outcome.MAY_CHANGE)
    return replace(asset, causes=tuple(Cause(*root, asset.outcome) for root in roots))


def worst_of_each(assets: Iterable[AssetImpact]) -> Iterator[AssetImpact]:
    by_id = defaultdict(list)
    for asset in assets:
        by_id[asset.id].append(asset)
    for found in by_id.values():
        worst = min(found, key=lambda a: (SEVERITY(a.outcome), not a.reachable, -a.probability))
        causes = in_order(cause for asset in found for cause in asset.causes)
        yield replace(worst, probability=max(a.probability for a in found), causes=causes)


def in_order(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    return tuple(
        sorted(set(causes), key=lambda c: (SEVERITY(c.outcome), c.dataset, c.column or ""))
    )
