"""Compare one table's two versions: first its own edits, then all that the change does to it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from downriver.impact.checking.projects import ProjectChecker
from downriver.impact.checking.results import Certainty, Mistake
from downriver.impact.diff import declared, unchecked
from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.edits import (
    OF_SHAPE,
    any_row,
    broken,
    cosmetic,
    differences,
    edits_between,
    inserts_too_many,
    is_misaligned,
    reconfigured,
    respelt,
)
from downriver.impact.diff.introspection import as_built, stale_through
from downriver.impact.diff.scripts import CanonicalScript, Uses
from downriver.impact.diff.table_effects import (
    UNAFFECTED,
    Inputs,
    Roots,
    TableEffect,
    has_effect,
    roots_of,
)
from downriver.impact.diff.views import Views
from downriver.model.changes import Change, ChangeKind, Edit, EditKind, Outcome, Unchecked
from downriver.model.lineage import DatasetKind, grouped
from downriver.model.names import mentions
from downriver.sql.lineage.relations import STAR

OF_LOGIC = (EditKind.EXPRESSION, EditKind.ROWS, EditKind.NEW_TABLE)
IN_DOUBT = (Certainty.POSSIBLE, Certainty.SUSPECT)


class TableComparison:
    """A table that is edited, new or downstream of a difference.

    Its own edits are what differs when its inputs are taken to hold the same values as before.
    """

    def __init__(self, table: str, views: Views, inputs: Inputs, checker: ProjectChecker) -> None:
        self.edits: list[Edit] = []
        self.unchecked: list[Unchecked] = []
        self._table, self._views, self._inputs = table, views, inputs
        self._checker = checker
        sources = views.new.inputs[table]
        views.read_old([table, *sources])
        self._pairs = {source: (views.was(source), views.now(source)) for source in sources}
        if revised := as_built(views.new.definitions[table], self._pairs):
            views.new.definitions[table] = revised
            checker.revise(revised)
        self._rules = declared.Rules(table, views, inputs, checker)
        self._old = views.old.definitions.get(table)
        self._new = views.new.definitions[table]
        self._name = self._new.target.name
        is_compiled = views.new.code.compile and views.new.code.compile.invocation
        self._stale = stale_through(self._new, inputs) if is_compiled else None
        self._before = views.before.get(table)
        self._after = views.new.read(table, views.marked)
        self._plain = self._after
        self._former: str | None = None
        self._is_edited = False

    def as_edited(self, beside_sql: Iterable[Edit]) -> None:
        """Find the edits of a table that was made here before."""
        self._read_plainly()
        found = self._differences(self._plain)
        stated = {edit.column for edit in found if edit.kind in OF_SHAPE}
        found += (edit for edit in beside_sql if edit.column not in stated - {None})
        is_reworded = self._before is not None and self._before.code != self._plain.code
        if is_reworded and self._is_doubtful and not found:
            found = [any_row(self._name, "is edited, and was not read in full")]
        self.edits = self._rules.apply(self._plain.result, found, are_own=True).edits

    def as_new(self, removed: Iterable[str]) -> str | None:
        """Describe a table that was not made here before. If it had another name, give that."""
        self._read_plainly()
        views, made = self._views, self._plain.result
        for table in removed:
            before = views.before.get(table)
            if self._new.sql and made in (before and before.result, views.was(table)):
                was = views.old.names[table].name if table in views.old.names else table
                change = Change(ChangeKind.RENAME, was, to=self._name)
                self.edits = [Edit(was, EditKind.RENAMED, None, f"becomes {self._name}", change)]
                self._former = table
                return table
        existing = views.was(self._table)
        if self._plain.creates_table and self._table not in views.old.names:
            found = [Edit(self._name, EditKind.NEW_TABLE, None, "is new", None)]
        elif self._new.sql and existing.rows <= made.rows:
            found = list(differences(self._name, existing, made))
            found += [reconfigured(self._name, "is constrained anew")] * bool(self._plain.storage)
        else:
            found = [any_row(self._name, "is now written here, so any row may differ")]
        self.edits = self._rules.apply(self._plain.result, found, are_own=True).edits
        return None

    def effect(self, *, is_in_cycle: bool) -> TableEffect:
        """Judge the table, and show it to its readers."""
        mistakes = [unchecked.placed(m, self._new) for m in self._checker.mistakes(self._table)]
        found = self._differences(self._after)
        doubts = list(self._doubts(found, mistakes, is_in_cycle=is_in_cycle))
        found += (any_row(self._name, doubt) for doubt in doubts)
        applied = self._rules.apply(self._after.result, found, are_own=False)
        if self._new.kind is DatasetKind.TABLE:
            doubts += (edit.what for edit in applied.edits if edit.change and edit not in found)
        own = [e for e in self.edits if has_effect(e) or e.kind is EditKind.NEW_TABLE]
        found = list(dict.fromkeys([*own, *filter(has_effect, applied.edits)]))
        faults = [edit.what for edit in found if edit.kind is EditKind.BROKEN]
        found = [edit for edit in found if edit.kind is not EditKind.BROKEN]
        self._show(applied.table, found)
        self._list_unchecked(mistakes, applied.unchecked)
        failures = list(self._failures(mistakes, faults))
        if self._is_edited and not self.edits:
            self.edits = [cosmetic(self._name)]
        effect = self._if_stale(self._with_risks(self._judged(found, doubts), mistakes))
        if not failures:
            return effect
        roots = frozenset().union(*[failure.failures for failure in failures])
        return replace(failures[0], differences=effect.differences, failures=roots)

    @property
    def _is_doubtful(self) -> bool:
        return bool(self._after.unread or self._new.gaps)

    def _read_plainly(self) -> None:
        self._is_edited = True
        if any(map(self._views.is_marked, self._pairs)):
            self._plain = self._views.new.read(self._table, self._views.now)

    def _differences(self, after: CanonicalScript) -> list[Edit]:
        before = self._before
        if before is None:
            return []
        edits = edits_between(self._name, before, after)
        if before.code and after.code:
            return edits
        # Of a table with no SQL, only the stated columns are known.
        is_known = not (before.result.stars or after.result.stars)
        return [edit for edit in edits if is_known and edit.kind in OF_SHAPE]

    def _doubts(
        self, found: Sequence[Edit], mistakes: Sequence[Mistake], *, is_in_cycle: bool
    ) -> Iterator[str]:
        """Say why any row may differ, where a change may come by a way that no term shows."""
        uses, affected = self._after.uses, self._inputs.differing
        yield from (f"may fail: it {m}" for m in mistakes if m.certainty in IN_DOUBT)
        if affected and self._is_doubtful:
            yield "was not read in full"
        if self._stale:
            yield f"was compiled from {self._inputs.name(self._stale[0])} as it was"
        if affected - uses.tables or (affected and self._before is None):
            yield self._inputs.reason(uses)[1]
        columns = {(self._table, edit.column) for edit in (*found, *self.edits)}
        is_newly_read = self._before and self._table in uses.tables - self._before.uses.tables
        for column in self._inputs.shadowed(self._after, self._views.was):
            yield f"may mean by {column} its own alias, or a column that is gone"
        if is_in_cycle or is_newly_read or columns & uses.taken:
            yield "reads what it wrote before, so any row may differ"

    def _show(self, made: CanonicalQuery, found: list[Edit]) -> None:
        views, after = self._views, self._after
        is_new = self._old is None and self._table not in views.old.names
        if is_new and after.is_one_query and self._inputs.differing <= after.uses.tables:
            views.show_through(self._table, self._plain.result, made)
            return
        if self._old is None and not after.creates_table and not made.stars and made.is_partial:
            made = views.was(self._table)
        found = [edit for edit in found if edit.dataset == self._name]
        gone = {e.column for e in found if e.kind is EditKind.DROPPED}
        made = replace(made, columns={n: c for n, c in made.columns.items() if n not in gone})
        is_reordered = self._before is not None and self._before.result.order != made.order
        if found or is_reordered or self._former:
            views.show(self._table, made, found, former=self._former, is_reordered=is_reordered)

    def _list_unchecked(self, mistakes: Sequence[Mistake], more: Iterable[Unchecked]) -> None:
        is_edited = self._is_edited and bool(self.edits)
        self.unchecked += more
        if is_edited or self._inputs.effects:
            self.unchecked += unchecked.in_table(
                self._old, self._new, self._after, self._inputs, is_edited=is_edited
            )
        self.unchecked += unchecked.in_use(self._new, self._after, self._inputs)
        self.unchecked += unchecked.in_mistakes(self._new, mistakes)

    def _failures(self, mistakes: Sequence[Mistake], faults: list[str]) -> Iterator[TableEffect]:
        """Give each reason why the table cannot be made, with the edits that lead to it."""
        inputs, uses = self._inputs, self._after.uses
        lost = list(inputs.lost_columns(self._before, self._after, self._views.now))
        for source, column in lost:
            # A build writes the SQL anew, and then need not name what was only looked up.
            if self._stale and self._new.template and column not in self._new.template.fixed_words:
                continue
            why = f"names {inputs.name(source)}.{column}, which is gone"
            yield TableEffect(Outcome.FAILS, why, source, failures=inputs.roots(None, column))
        for source, column in inputs.clashes(self._before, self._after) if self._before else ():
            lost.append((source, column))
            why = f"names {column}, which {inputs.name(source)} now has too"
            yield TableEffect(Outcome.FAILS, why, source, failures=inputs.roots(None, column))
        if self._before and not self._is_edited and inserts_too_many(self._before, self._after):
            faults.append("inserts another number of columns than before, by position")
        if self._before and is_misaligned(self._before, self._after):
            faults.append("has a UNION or an INSERT of different numbers of columns")
        faults += [
            str(mistake)
            for mistake in mistakes
            if mistake.certainty is Certainty.CERTAIN
            and {column for _, column in lost}.isdisjoint(re.findall(r"\w+", mistake.what.lower()))
        ]
        if failure := inputs.failure():
            yield failure
        elif self._is_edited:
            self.edits = list(
                dict.fromkeys([*(broken(self._name, f) for f in faults), *self.edits])
            )
        for why in faults:
            roots = roots_of([broken(self._name, why)] * self._is_edited) | inputs.blamed(why, uses)
            through = None if self._is_edited else inputs.reason(uses)[0]
            yield TableEffect(Outcome.FAILS, why, through, failures=roots)

    def _judged(self, found: Sequence[Edit], doubts: Sequence[str]) -> TableEffect:
        """Say how sure it is that the table differs, and why it does."""
        through, why = self._inputs.reason(self._after.uses)
        if not found:
            return replace(UNAFFECTED, why=self.edits[0].what) if self.edits else UNAFFECTED
        own = [edit for edit in found if edit in self.edits]
        sure = [e for e in own if e.kind in OF_SHAPE.union(() if self._is_doubtful else OF_LOGIC)]
        shape = [edit for edit in found if edit.kind in OF_SHAPE]
        if own:
            through, why = None, (sure or own)[0].what
            why = f"is the new name of {own[0].dataset}" if self._former else why
        elif shape:
            why = f"{shape[0].what}, as it takes its columns from {self._inputs.name(through)}"
        elif doubts:
            why = doubts[0]
        outcome = Outcome.CHANGES if sure or shape else Outcome.MAY_CHANGE
        roots = {edit: self._roots(edit) for edit in found}
        lost = respelt(self._before, self._after) if self._before else set()
        return TableEffect(
            outcome,
            why,
            through,
            roots,
            is_doubtful=self._is_doubtful,
            spellings=lost,
            words_removed=unchecked.words_removed(self._old, self._new),
            may_lack=self._may_lack(),
        )

    def _may_lack(self) -> set[str]:
        """Find the columns that its inputs lose, and that it may have passed on unseen."""
        inputs = self._inputs
        lost = inputs.may_lack | inputs.gone if self._is_doubtful else inputs.may_lack
        results = (script.result for script in (self._after, *self._after.branches.values()))
        return {
            column
            for made in results
            if made.stars or made.is_partial
            for column in lost - made.columns.keys()
        }

    def _with_risks(self, effect: TableEffect, mistakes: Sequence[Mistake]) -> TableEffect:
        """Note that the table may fail, if it does something new that is not shown to run."""
        untried = self._after.fallible - (self._before.fallible if self._before else set())
        unknown = [mistake for mistake in mistakes if mistake.certainty is Certainty.UNKNOWN]
        if unknown and not effect.differences:
            effect = TableEffect(Outcome.MAY_CHANGE, f"may fail: it {unknown[0]}")
        if unknown or (effect.differences and (untried or self._names_unseen_column())):
            roots = effect.roots or roots_of(self.edits) or self._inputs.roots(None)
            return replace(effect, may_fail=roots)
        return effect

    def _names_unseen_column(self) -> bool:
        """Tell whether an edit names a column that no schema lists, and no old SQL named there."""
        views, was = self._views, self._before.uses if self._before else Uses()
        named = self._after.uses.named - was.named if self._is_edited else ()

        def is_seen(source: str, column: str) -> bool:
            if source not in was.tables or column in views.now(source).columns:
                return True
            readers = views.old.readers.get(source, ())
            readers = [r for r in readers if mentions(views.old.definitions[r].sql or "", [column])]
            views.read_old(readers)
            return any((source, column) in views.before[r].uses.named for r in readers)

        # A bare name may be of any of several tables.
        return any(
            column != STAR and not any(is_seen(source, column) for source in sources)
            for column, sources in grouped((c, s) for s, c in named if s != self._table).items()
        )

    def _if_stale(self, effect: TableEffect) -> TableEffect:
        """Doubt all that lies behind a table to which a build may give other columns."""
        if self._stale and self._new.template and self._new.template.has_open_columns:
            return replace(effect, may_fail=effect.may_fail | self._stale[1])
        return effect

    def _roots(self, edit: Edit) -> Roots:
        if edit in self.edits:
            used = () if edit.kind in OF_SHAPE else self._inputs.used(self._after.uses)
            return roots_of([edit]).union(*[roots for _, _, roots in used])
        column = edit.column if edit.kind in OF_SHAPE else None
        return self._inputs.roots(self._after.uses, column) or roots_of(self.edits)
