"""Give one answer for a comparison: rank what may change, and add the store's other assets.

Inside the pipeline, the comparison has decided what fails and what is unaffected. The model only
ranks the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from downriver.impact.diff.beyond import (
    EVEN,
    UNLIKELY,
    Beyond,
    in_order,
    predicted,
    worst_of_each,
    worth_following,
)
from downriver.impact.diff.comparison import Comparison
from downriver.impact.diff.table_effects import Root, TableEffect
from downriver.lineage.graph import LineageGraph
from downriver.model.changes import (
    AssetImpact,
    Cause,
    Change,
    ChangeKind,
    DiffImpact,
    Outcome,
    distinct_gaps,
    worst_first,
)
from downriver.model.errors import UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import dataset_id, identify
from downriver.store.store import Connection

MAX_RANKED_EDITS = 200
"""Each costs a pass over the graph. What only later ones reach stays at even odds."""
PROBABILITIES = {Outcome.FAILS: 1.0, Outcome.CHANGES: 1.0, Outcome.MAY_CHANGE: EVEN}


class Reach:
    def __init__(
        self, comparison: Comparison, draft: LineageGraph, store: Connection, namespace: str | None
    ) -> None:
        self._comparison = comparison
        self._draft = draft
        self._beyond = Beyond(comparison, store, namespace)
        self.predictions = self._beyond.predictions
        """What it predicts of the store's assets, for the prediction log."""

    def answer(self) -> DiffImpact:
        comparison, beyond = self._comparison, self._beyond
        stored = beyond.assets()
        outside = list(filter(beyond.is_outside, stored))
        inside = self._inside(self._opinions(stored))
        assets = [*(inside | self._behind(outside, inside)).values(), *outside]
        assets.sort(key=worst_first)
        unchecked = tuple(distinct_gaps([*comparison.unchecked, *beyond.unchecked]))
        edits, notes = tuple(comparison.edits), tuple(dict.fromkeys(beyond.notes))
        return DiffImpact(edits, tuple(assets), notes, unchecked, comparison.selector)

    def outside(self, changes: Iterable[Change], closed: Iterable[str]) -> list[AssetImpact]:
        """Follow changes to the store's other assets, but not through the `closed` tables."""
        found = (self._beyond.predict(change, closed) for change in changes)
        assets = (asset for impact in found if impact for asset in impact.assets)
        return list(worst_of_each(filter(self._beyond.is_outside, assets)))

    def _opinions(self, stored: Iterable[AssetImpact]) -> dict[str, AssetImpact]:
        """Ask the model about each table that may change. The store, if it can, knows best."""
        comparison = self._comparison
        effects = {t: e for t, e in comparison.effects.items() if e.is_to_rank}
        in_store = {asset.id: asset for asset in stored if asset.reachable}
        known = {t: in_store[node] for t in effects if (node := self._beyond.node(t)) in in_store}
        wanted = {self._id(t): t for t, e in effects.items() if e.through and t not in known}
        roots = {root for table in wanted.values() for root in effects[table].roots}
        edits = [e for e in comparison.edits if Root(e.dataset, e.column) in roots]
        found: list[AssetImpact] = []
        for edit in worth_following(edits)[:MAX_RANKED_EDITS]:
            if edit.change and edit.change.kind in (ChangeKind.LOGIC, ChangeKind.RETYPE):
                change = replace(edit.change, dataset=self._id(edit.dataset.lower()))
                with suppress(UnknownNameError):
                    found += predicted(self._draft, change, None, comparison.odds(edit)).assets
        likeliest = worst_of_each(a for a in found if a.reachable and a.id in wanted)
        return {wanted[asset.id]: asset for asset in likeliest} | known

    def _inside(self, opinions: Mapping[str, AssetImpact]) -> dict[str, AssetImpact]:
        assets: dict[str, AssetImpact] = {}
        for table, effect in self._comparison.effects.items():
            source = assets.get(effect.through or "")
            outcome, probability = self._rank(effect, source, opinions.get(table))
            failures = effect.failures if outcome is Outcome.FAILS else frozenset()
            mild = Outcome.MAY_CHANGE if failures else outcome
            causes = [Cause(*root, outcome if root in failures else mild) for root in effect.roots]
            name, made = self._comparison.names[table], self._comparison.definition(table)
            assets[table] = AssetImpact(
                id=self._id(table),
                namespace=identify(name).name.namespace,
                name=name.name,
                kind=made.kind if made else DatasetKind.TABLE,
                outcome=outcome,
                probability=probability,
                reachable=outcome is not Outcome.UNAFFECTED,
                path=(*self._path_to(table, effect, assets), name.name),
                why=effect.why,
                owners=made.owners if made else (),
                causes=in_order(causes),
            )
        return assets

    def _rank(
        self, effect: TableEffect, source: AssetImpact | None, opinion: AssetImpact | None
    ) -> tuple[Outcome, float]:
        """Choose between `changes` and `may_change`, where only the data can settle it."""
        if effect.outcome is Outcome.CHANGES and not effect.through:
            odds = max(map(self._comparison.odds, effect.differences))
            return Outcome.CHANGES if odds >= EVEN else Outcome.MAY_CHANGE, odds
        if effect.outcome is Outcome.MAY_CHANGE and effect.may_fail and not effect.differences:
            return effect.outcome, UNLIKELY
        if effect.outcome is not Outcome.MAY_CHANGE or effect.is_doubtful or opinion is None:
            return effect.outcome, PROBABILITIES.get(effect.outcome, 0.0)
        is_likely = opinion.outcome in (Outcome.FAILS, Outcome.CHANGES)
        if is_likely and source and source.outcome is Outcome.CHANGES:
            return Outcome.CHANGES, min(opinion.probability, source.probability)
        return Outcome.MAY_CHANGE, min(opinion.probability, EVEN)

    def _path_to(
        self, table: str, effect: TableEffect, assets: Mapping[str, AssetImpact]
    ) -> tuple[str, ...]:
        sources = [effect.through or ""]
        if effect.outcome is Outcome.UNAFFECTED and table not in self._comparison.edited:
            sources = self._comparison.new.inputs[table]
        return next((assets[source].path for source in sources if source in assets), ())

    def _behind(
        self, outside: Sequence[AssetImpact], inside: Mapping[str, AssetImpact]
    ) -> dict[str, AssetImpact]:
        """Doubt the tables that a change comes back to, by way of an asset outside the pipeline."""
        new, doubted = self._comparison.new, {}
        reached = {asset.id: asset for asset in outside if asset.reachable}
        sources = new.names.keys() - inside.keys() if reached else ()
        for source in sorted(sources):
            if way := reached.get(self._beyond.node(source) or ""):
                for table in new.with_descendants([source]) & inside.keys():
                    if not inside[table].reachable:
                        doubted[table] = replace(
                            inside[table],
                            outcome=Outcome.MAY_CHANGE,
                            probability=min(way.probability, EVEN),
                            reachable=True,
                            why=f"depends on {way.name}, which the edits reach",
                            causes=way.causes,
                        )
        return doubted

    def _id(self, table: str) -> str:
        return dataset_id(identify(self._comparison.names[table]).name)
