"""Give one answer for a comparison: rank what may change, and add the store's other assets.

Inside the pipeline, the comparison has decided what fails and what is unaffected. The model only
ranks the rest. Beyond it, each difference is followed in the store's graph.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from downriver.impact.diff import declared
from downriver.impact.diff.canonical import is_same_table
from downriver.impact.diff.effects import Effect, Root, Roots
from downriver.impact.diff.projects import Comparison
from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.model.changes import (
    SEVERITY,
    AssetImpact,
    Cause,
    Change,
    ChangeKind,
    DiffImpact,
    Edit,
    EditKind,
    Impact,
    Outcome,
)
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import dataset_id, identify
from downriver.store.store import Connection

OF_VALUES = (ChangeKind.LOGIC, ChangeKind.RETYPE)
UNKNOWN = 0.5
"""The probability of a change where nothing speaks for or against one."""
PROBABILITIES = {Outcome.FAILS: 1.0, Outcome.CHANGES: 1.0, Outcome.MAY_CHANGE: UNKNOWN}


class Reach:
    def __init__(
        self, comparison: Comparison, draft: LineageGraph, store: Connection, namespace: str | None
    ) -> None:
        self.predictions: list[Impact] = []
        """What it predicts of the store's assets, for the prediction log."""
        self._comparison = comparison
        self._draft = draft
        self._connection = store
        self._store = stored_graph(store)
        self._namespace = namespace
        self._unchecked = list(comparison.unchecked)
        self._notes: list[str] = []
        self._stored: dict[str, str | None] = {}

    def answer(self) -> DiffImpact:
        stored = list(_worst_of_each(self._follow_in_store()))
        inside = self._inside(self._opinions(stored))
        assets = [*inside, *filter(self._is_outside, stored)]
        assets.sort(key=lambda a: (SEVERITY(a.outcome), -a.probability, len(a.path), a.name))
        gaps = sorted(self._unchecked, key=lambda gap: gap.blocking)
        unchecked = tuple({(gap.where, gap.reason): gap for gap in gaps}.values())
        edits, notes = tuple(self._comparison.edits), tuple(dict.fromkeys(self._notes))
        return DiffImpact(edits, tuple(assets), notes, unchecked, self._comparison.selector)

    def outside(self, changes: Iterable[Change], closed: Iterable[str]) -> list[AssetImpact]:
        """Follow changes to the store's other assets, but not through the `closed` tables."""
        found = (self._predict_in_store(change, set(closed)) for change in changes)
        assets = (asset for impact in found if impact for asset in impact.assets)
        return list(_worst_of_each(filter(self._is_outside, assets)))

    def _inside(self, opinions: Mapping[str, AssetImpact]) -> list[AssetImpact]:
        assets: dict[str, AssetImpact] = {}
        for table, effect in self._comparison.effects.items():
            source, opinion = assets.get(effect.through or ""), opinions.get(table)
            asset = self._asset(table, effect, source)
            if effect.outcome is Outcome.MAY_CHANGE and opinion and not effect.is_doubtful:
                is_sure = source is not None and source.outcome is Outcome.CHANGES
                is_likely = is_sure and opinion.outcome in (Outcome.FAILS, Outcome.CHANGES)
                outcome = Outcome.CHANGES if is_likely else Outcome.MAY_CHANGE
                asset = replace(asset, outcome=outcome, probability=opinion.probability)
            causes = [Cause(*root, Outcome.FAILS) for root in _failures(effect)]
            others = frozenset().union(*effect.differences.values()).difference(_failures(effect))
            mild = Outcome.MAY_CHANGE if effect.outcome is Outcome.FAILS else asset.outcome
            causes += [Cause(*root, mild) for root in others]
            assets[table] = replace(asset, causes=_in_order(causes))
        return list(assets.values())

    def _asset(self, table: str, effect: Effect, source: AssetImpact | None) -> AssetImpact:
        comparison = self._comparison
        name = comparison.names[table]
        made = comparison.new.definitions.get(table) or comparison.old.definitions.get(table)
        identity = identify(name).name
        path = source.path if source else ()
        if effect.outcome is Outcome.UNAFFECTED and table not in comparison.edited:
            nearest = next(s for s in comparison.new.inputs[table] if s in comparison.effects)
            path = (comparison.names[nearest].name,)
        return AssetImpact(
            id=dataset_id(identity),
            namespace=identity.namespace,
            name=name.name,
            kind=made.kind if made else DatasetKind.TABLE,
            outcome=effect.outcome,
            probability=PROBABILITIES.get(effect.outcome, 0.0),
            reachable=effect.outcome is not Outcome.UNAFFECTED,
            path=(*path, name.name),
            why=effect.why,
            owners=made.owners if made else (),
        )

    def _opinions(self, stored: Iterable[AssetImpact]) -> dict[str, AssetImpact]:
        """Ask the model about each table that may change. The store, if it can, knows best."""
        comparison = self._comparison
        open_ones = [t for t, e in comparison.effects.items() if e.outcome is Outcome.MAY_CHANGE]
        in_store = {asset.id: asset for asset in stored if asset.reachable}
        known = {t: in_store[node] for t in open_ones if (node := self._node(t)) in in_store}
        wanted = {dataset_id(identify(comparison.names[t]).name): t for t in open_ones}
        found: list[AssetImpact] = []
        for edit in _worth_following(comparison.edits) if len(known) < len(wanted) else ():
            if edit.change and edit.change.kind in OF_VALUES:
                node = dataset_id(identify(comparison.names[edit.dataset.lower()]).name)
                with suppress(UnknownNameError):
                    found += _predict(self._draft, replace(edit.change, dataset=node)).assets
        likeliest = _worst_of_each(a for a in found if a.reachable and a.id in wanted)
        return {wanted[asset.id]: asset for asset in likeliest} | known

    def _follow_in_store(self) -> Iterator[AssetImpact]:
        """Follow each table's differences, unless the store has already come to that table."""
        effects = {} if self._store.is_empty else self._comparison.effects
        # The store knows the old SQL of an edited table, and less than the comparison of any.
        closed = {t for t in self._comparison.edited if t in effects and not effects[t].failures}
        closed |= {table for table, effect in effects.items() if not effect.differences}
        closed -= {table for table, effect in effects.items() if effect.outcome is Outcome.FAILS}
        foreseen: set[tuple[str | None, Outcome, Root]] = set()
        for table, effect in effects.items():
            for change, roots, edit in self._changes(table, effect):
                outcome = Outcome.CHANGES if edit else Outcome.FAILS
                if all((self._node(table), outcome, root) in foreseen for root in roots):
                    continue
                if (impact := self._predict_in_store(change, closed - {table})) is None:
                    continue
                if edit and edit.change and edit in self._comparison.edits:
                    self.predictions.append(impact)
                for asset in impact.assets:
                    how = Outcome.FAILS if asset.outcome is Outcome.FAILS else Outcome.CHANGES
                    foreseen |= {(asset.id, how, root) for root in roots if asset.reachable}
                    yield _as_consequence(asset, change, effect, roots, edit)

    def _changes(self, table: str, effect: Effect) -> Iterator[tuple[Change, Roots, Edit | None]]:
        name = self._comparison.names[table].name
        if effect.outcome is Outcome.FAILS:
            yield Change(ChangeKind.DROP, name), effect.failures, None
        for edit in _worth_following(effect.differences):
            if edit.change and edit.dataset == name:
                yield edit.change, effect.differences[edit], edit
        shape = [edit for edit in effect.differences if not edit.change]
        if shape and (made := self._comparison.new.definitions.get(table)):
            # No kind of change adds or moves a column, but new SQL does.
            roots = frozenset().union(*map(effect.differences.__getitem__, shape))
            if table in self._comparison.old.names:
                yield Change(ChangeKind.LOGIC, name, sql=made.sql), roots, shape[0]

    def _predict_in_store(self, change: Change, closed: set[str]) -> Impact | None:
        if (node := self._node(change.dataset)) is None:
            note = f"The store does not know {change.dataset}, so its other readers are unknown."
            self._notes += [note] * (not self._store.is_empty)
            return None
        graph = stored_graph(self._connection, closed=set(filter(None, map(self._node, closed))))
        impact = _predict(graph, replace(change, dataset=node), self._connection)
        self._notes += impact.notes if change.sql is None else ()
        self._unchecked += (
            gap
            for gap in impact.unchecked
            if not gap.writes or not all(self._is_inside(name.name) for name in gap.writes)
        )
        return impact

    def _node(self, table: str) -> str | None:
        if (key := table.lower()) not in self._stored:
            name = self._comparison.names[key].name if key in self._comparison.names else table
            self._stored[key] = None if self._store.is_empty else self._look_up(name)
        return self._stored[key]

    def _look_up(self, table: str) -> str | None:
        """Find a table in the store, which may name it with its database or without."""
        for name in dict.fromkeys([table, ".".join(table.split(".")[-2:])]):
            try:
                with suppress(UnknownNameError):
                    return self._store.find(name, self._namespace, "dataset").id
            except AmbiguousNameError:
                self._notes.append(f"The store has more than one {name}: give --namespace.")
                break
        return None

    def _is_outside(self, asset: AssetImpact) -> bool:
        if declared.is_reader_in(self._comparison.old, asset.name):
            return False
        return asset.kind == "pipeline" or not self._is_inside(asset.name)

    def _is_inside(self, name: str) -> bool:
        made = self._comparison.old.definitions.keys() | self._comparison.new.definitions.keys()
        return any(is_same_table(name, table) for table in made & self._comparison.effects.keys())


def _predict(graph: LineageGraph, change: Change, connection: Connection | None = None) -> Impact:
    # The model is slow to import, and most comparisons do without it.
    from downriver.impact.prediction import predict

    try:
        return predict(graph, change, connection)
    except UnknownNameError as error:
        # The graph is older than the code, or the engine makes up the column's name.
        whole = predict(graph, Change(ChangeKind.LOGIC, change.dataset), connection)
        return replace(whole, notes=(*whole.notes, f"Taken as a change of every row: {error}"))


def _worth_following(edits: Iterable[Edit]) -> list[Edit]:
    """Where any row of a table may differ, a changed expression adds nothing."""
    edits = list(edits)
    wholly = {edit.dataset for edit in edits if edit.kind is EditKind.ROWS}
    return [e for e in edits if e.kind is not EditKind.EXPRESSION or e.dataset not in wholly]


def _failures(effect: Effect) -> Roots:
    return effect.failures if effect.outcome is Outcome.FAILS else frozenset()


def _as_consequence(
    asset: AssetImpact, change: Change, effect: Effect, roots: Roots, edit: Edit | None
) -> AssetImpact:
    """Restate the store's verdict on an asset that lies behind a table of the pipeline."""
    if not asset.reachable:
        return asset
    if edit is None:
        asset = replace(asset, why=f"depends on {change.dataset}, which fails")
    elif asset.outcome is Outcome.CHANGES and (effect.is_doubtful or not edit.change):
        asset = replace(asset, outcome=Outcome.MAY_CHANGE)
    return replace(asset, causes=tuple(Cause(*root, asset.outcome) for root in roots))


def _worst_of_each(assets: Iterable[AssetImpact]) -> Iterator[AssetImpact]:
    by_id = defaultdict(list)
    for asset in assets:
        by_id[asset.id].append(asset)
    for found in by_id.values():
        worst = min(found, key=lambda a: (SEVERITY(a.outcome), not a.reachable, -a.probability))
        causes = _in_order(cause for asset in found for cause in asset.causes)
        yield replace(worst, probability=max(a.probability for a in found), causes=causes)


def _in_order(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    return tuple(
        sorted(set(causes), key=lambda c: (SEVERITY(c.outcome), c.dataset, c.column or ""))
    )
