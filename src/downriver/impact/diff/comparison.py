"""Compare two versions of a whole pipeline, table by table, reading only what an edit bears on."""

from collections.abc import Iterator
from dataclasses import replace

from downriver.impact.checking.projects import ProjectChecker
from downriver.impact.diff import checks, declared, routines, unchecked
from downriver.impact.diff.edits import OF_SHAPE, any_row, broken, differences, reconfigured
from downriver.impact.diff.migrations import Migrations
from downriver.impact.diff.selector import selector
from downriver.impact.diff.table_comparison import TableComparison
from downriver.impact.diff.table_effects import UNAFFECTED, Inputs, TableEffect, roots_of
from downriver.impact.diff.version import Version
from downriver.impact.diff.views import Views
from downriver.impact.edit_odds import edit_odds
from downriver.model.changes import Change, ChangeKind, Edit, EditKind, Outcome, Unchecked
from downriver.model.definitions import Definition, Definitions
from downriver.model.formatting import format_list
from downriver.model.gaps import file_of
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.model.reports import Problem
from downriver.sql.dialects import require_dialect


class Comparison:
    """The edits between two versions, what they do to each table, and what could not be read.

    Tables are keyed by their names in lower case.
    """

    def __init__(self, before: Definitions, after: Definitions) -> None:
        self.old, self.new = Version(before, after), Version(after, before)
        self.edits: list[Edit] = []
        self.effects: dict[str, TableEffect] = {}
        """For each edited table and each of their descendants, upstream first."""
        self.unchecked: list[Unchecked] = []
        self.names = self.old.names | self.new.names
        self.checker = ProjectChecker(before, after)
        self.views = Views(self.old, self.new)
        self._migrations = Migrations(self.old, self.new)
        self._removed: dict[str, Edit] = {}
        self._odds: dict[str, float] = {}

        self._drops = self._apply_drops()
        self.edited = set(filter(self._is_edited, self.old.definitions | self.new.definitions))
        self._errors = self._find_errors()
        self._compare_sources()
        self._remove_tables()
        self._compare_tables()
        routines.fail_together(self.new, self.effects, self.unchecked)
        self._list_unread_files()
        self.selector = self._select_affected()
        self._apply_rules_of_the_build()

    def definition(self, table: str) -> Definition | None:
        return self.new.definitions.get(table) or self.old.definitions.get(table)

    def odds(self, edit: Edit) -> float:
        """Estimate how likely an edit is to change its table. Only one of logic may not."""
        table = edit.dataset.lower()
        old, new = self.old.definitions.get(table), self.new.definitions.get(table)
        is_of_logic = edit.kind in (EditKind.EXPRESSION, EditKind.ROWS) and table in self.edited
        if not (is_of_logic and old and new and old.sql and new.sql and old.sql != new.sql):
            return 1.0
        if table not in self._odds:
            self._odds[table] = edit_odds(old.sql, new.sql, new.dialect)
        return self._odds[table]

    def _apply_drops(self) -> dict[str, str]:
        """Take out the tables that a file newly drops, and give the file of each."""
        was = {table for file in self.old.code.files.values() for table in file.drops}
        drops = {
            self.new.resolve(table): place
            for place, file in self.new.code.files.items()
            for table in file.drops.keys() - was
        }
        # A new table that is also dropped is a migration with its undoing.
        for table in drops.keys() & (self.new.definitions.keys() - self.old.names.keys()):
            del drops[table]
        for table in drops:
            self.new.definitions.pop(table, None)
            self.names.setdefault(table, Name(self.new.code.definitions[0].target.namespace, table))
        return drops

    def _is_edited(self, table: str) -> bool:
        old, new = self.old.definitions.get(table), self.new.definitions.get(table)
        if old is None or new is None or declared.is_edited(old, new):
            return True
        if (old.sql, old.branches, bool(old.error)) != (new.sql, new.branches, bool(new.error)):
            return True
        return any(self._edits_beside_sql(table, old, new))

    def _edits_beside_sql(self, table: str, old: Definition, new: Definition) -> Iterator[Edit]:
        name = new.target.name
        yield from self._migrations.edits.get(table, ())
        if old.checksum != new.checksum and new.kind is DatasetKind.TABLE:
            if not (old.sql and new.sql):
                yield any_row(name, "is edited, and has no SQL to compare")
            elif new.gaps and (new.key or old.sql == new.sql):
                yield any_row(name, "is edited in a part that was not read")
        yield from routines.edits_around(old, new)
        if not new.key and old.config != new.config:
            yield reconfigured(name, "is configured differently")
        if not new.key and new.sql and table in self.old.schemas:
            stated = differences(name, self.old.schemas[table], self.new.schemas[table])
            yield from (edit for edit in stated if edit.change)

    def _find_errors(self) -> dict[str, Problem]:
        """Find what no longer parses. A file's error falls on its edited tables, or on all."""
        old, new, errors = self.old.code, self.new.code, dict[str, Problem]()
        dialect = require_dialect(next((d.dialect for d in new.definitions if d.dialect), None))
        homeless = {
            file_of(error.where): error
            for error in new.errors
            if all(error.reason != earlier.reason for earlier in old.errors)
        }
        for place, error in unchecked.new_errors_in_files(old, new, dialect):
            was = old.files[place].tables if place in old.files else frozenset()
            tables = new.files[place].tables.union(was - self.new.definitions.keys())
            errors |= dict.fromkeys(tables & self.edited or tables, error)
            homeless |= {} if tables else {place: error}
        for place, error in homeless.items():
            what = unchecked.unparsed(error, "compiled" if error in new.errors else "parsed")
            self.edits.append(Edit(place, EditKind.BROKEN, None, what, None))
        for table in (self.edited & self.new.definitions.keys()) - errors.keys():
            was_made, made = self.old.definitions.get(table), self.new.definitions[table]
            if fault := unchecked.new_error_in_sql(was_made, made):
                errors[table] = fault
        self.edited |= errors.keys()
        return errors

    def _compare_sources(self) -> None:
        """Compare the stated columns of the tables that nothing here makes."""
        made = self.old.definitions.keys() | self.new.definitions.keys()
        for table in sorted(self.old.schemas.keys() - made):
            old, new = self.old.schemas[table], self.new.schemas[table]
            if edits := list(differences(self.names[table].name, old, new)):
                self._report(table, edits, Outcome.CHANGES)
                self.views.show(table, new, edits)

    def _remove_tables(self) -> None:
        gone = (self.old.definitions.keys() - self.new.definitions.keys()) | self._drops.keys()
        self.views.read_old(gone)
        for table in sorted(gone):
            name, before = self.names[table].name, self.views.before.get(table)
            is_table = not before or self.old.definitions[table].kind is DatasetKind.TABLE
            is_source = self.names[table] in self.new.code.sources
            is_made_elsewhere = is_source or (before and not before.creates_table)
            if error := self._errors.get(table):
                self._report(table, [broken(name, unchecked.unparsed(error))], Outcome.FAILS)
            elif not is_table and table not in self.new.readers:
                if not self.old.definitions[table].key:
                    self.edits.append(Edit(name, EditKind.CHECK, None, "is removed", None))
            elif is_made_elsewhere and table not in self._drops:
                edits = [any_row(name, "is no longer written here, so any row may differ")]
                self._report(table, edits, Outcome.MAY_CHANGE)
                self.views.show(table, self.views.was(table), edits)
            else:
                what = f"is dropped by {self._drops[table]}" if table in self._drops else None
                change = Change(ChangeKind.DROP, name)
                edit = Edit(name, EditKind.REMOVED_TABLE, None, what or "is no longer made", change)
                self._remove(table, edit)

    def _remove(self, table: str, edit: Edit) -> None:
        self._removed[table], roots = edit, roots_of([edit])
        self.effects[table] = TableEffect(Outcome.CHANGES, edit.what, None, {edit: roots}, roots)

    def _compare_tables(self) -> None:
        reached = self.new.with_descendants(self.edited | self.effects.keys())
        for table in self.new.upstream_first(reached):
            if table in reached:
                self.effects[table] = self._effect_on(table, reached)
        self.edits += (e for e in self._removed.values() if e.kind is EditKind.REMOVED_TABLE)
        for table in sorted(self._migrations.edits.keys() - self.new.definitions.keys()):
            self.edits += (e for e in self._migrations.edits[table] if e.kind is EditKind.BROKEN)

    def _effect_on(self, table: str, reached: set[str]) -> TableEffect:
        sources = [s for s in self.new.inputs[table] if not self._reads_before_drop(table, s)]
        inputs = Inputs({s: self.effects[s] for s in sources if s in self.effects}, self.names)
        name = self.names[table].name
        if error := self._errors.get(table):
            verb = "compiled" if error is self.new.definitions[table].error else "parsed"
            self._report(table, [broken(name, unchecked.unparsed(error, verb))], Outcome.FAILS)
            return self.effects[table]
        is_in_cycle = any(s in reached and s not in self.effects for s in sources)
        if effect := self._past_renames(table, inputs):
            return inputs.with_risks(effect)
        if not (table in self.edited or is_in_cycle or any(map(self.views.is_marked, sources))):
            return inputs.failure() or inputs.with_risks(UNAFFECTED)
        one = TableComparison(table, self.views, inputs, self.checker)
        if table in self.edited:
            self._find_edits(table, one)
        effect = inputs.with_risks(one.effect(is_in_cycle=is_in_cycle))
        self.edits += one.edits
        self.unchecked += one.unchecked
        if one.edits and (inlined := self._edited_ephemerals(table)):
            return replace(
                effect, why=f"{effect.why} (it includes the edited {format_list(inlined)})"
            )
        return effect

    def _past_renames(self, table: str, inputs: Inputs) -> TableEffect | None:
        """Judge a view that its engine carries through a rename, unless more may break it."""
        followed = {source for source in inputs.effects if self._migrations.follows(table, source)}
        if not followed or table in self.edited:
            return None
        for source, effect in inputs.effects.items():
            if effect.failures and (source not in followed or effect.outcome is Outcome.FAILS):
                return None
        self.views.read_old([table])
        used = [
            (source, edit, roots)
            for source, edit, roots in inputs.used(self.views.before[table].uses)
            if source not in followed or edit.kind is not EditKind.RENAMED
        ]
        if any(edit.kind in OF_SHAPE and source not in followed for source, edit, _ in used):
            return None
        if not used:
            return replace(UNAFFECTED, why="is a view, which follows the rename")
        source, roots = used[0][0], frozenset().union(*[roots for _, _, roots in used])
        edit = any_row(self.names[table].name, f"depends on {inputs.name(source)}, which changes")
        self.views.show(table, self.views.was(table), [edit])
        return TableEffect(Outcome.MAY_CHANGE, edit.what, source, {edit: roots})

    def _edited_ephemerals(self, table: str) -> list[str]:
        """Name the edited ephemeral models that are compiled into a table."""
        old, new = self.old.definitions.get(table), self.new.definitions[table]
        if not (old and old.template and new.template):
            return []
        was, now = old.template.inlined, new.template.inlined
        return sorted(name for name in now.keys() & was.keys() if now[name] != was[name])

    def _find_edits(self, table: str, one: TableComparison) -> None:
        if old := self.old.definitions.get(table):
            one.as_edited(self._edits_beside_sql(table, old, self.new.definitions[table]))
            return
        removed = (t for t, edit in self._removed.items() if edit.kind is EditKind.REMOVED_TABLE)
        if former := one.as_new(removed):
            self._remove(former, one.edits[0])
        one.edits += self._migrations.edits.get(table, ())

    def _reads_before_drop(self, table: str, source: str) -> bool:
        """Tell whether a table is written by the file that then drops its source."""
        return source in self._drops and table in self.new.code.files[self._drops[source]].tables

    def _list_unread_files(self) -> None:
        listed = {edit.dataset for edit in self.edits if edit.kind is EditKind.BROKEN}
        listed |= {name.name.lower() for gap in self.unchecked for name in gap.writes}
        for place, file in self.old.code.files.items():
            listed |= {place, *file.tables} if file.tables & self._errors.keys() else set()
        listed |= self._errors.keys()
        self.unchecked += unchecked.in_files(self.old.code, self.new.code, self.effects, listed)

    def _select_affected(self) -> str | None:
        affected = {t for t, e in self.effects.items() if e.outcome is not Outcome.UNAFFECTED}
        return selector(self.new.definitions.values(), self.edited | affected)

    def _apply_rules_of_the_build(self) -> None:
        self.effects |= checks.skipped(self.new, self.effects)
        self.edits += declared.removed_readers(self.old, self.new)
        self.unchecked += declared.unseen_edits(self.old, self.new)

    def _report(self, table: str, edits: list[Edit], outcome: Outcome) -> None:
        self.edits += edits
        failures = roots_of(edits if outcome is Outcome.FAILS else ())
        found = {edit: roots_of([edit]) for edit in edits if not failures}
        self.effects[table] = TableEffect(outcome, edits[0].what, None, found, failures)
