"""Compare two versions of a whole pipeline, table by table, reading only what an edit bears on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import pairwise

from msgspec import structs

from downriver.impact.diff.canonical import CanonicalQuery, Script
from downriver.impact.diff.dbt import dbt_edits, is_reconfigured
from downriver.impact.diff.edits import any_row, broken, cosmetic, differences, edits_between
from downriver.model.changes import Change, ChangeKind, Edit, EditKind
from downriver.model.definitions import Definition, Definitions
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.reports import Problem
from downriver.sql.dialects import require_dialect
from downriver.sql.lineage.relations import Column
from downriver.sql.lineage.script import Names

# What the rules follow by themselves, through a table whose SQL is as it was.
PASSED_ON = {EditKind.DROPPED, EditKind.RENAMED, EditKind.RETYPED, EditKind.ADDED}
NOT_FOLLOWED = "differs, but is not followed"


class Version:
    """One version's definitions, and its tables' columns. Names are in lower case."""

    def __init__(self, code: Definitions) -> None:
        self.definitions = {d.target.name.lower(): d for d in code.definitions}
        self.tables = {
            name.name.lower(): CanonicalQuery.of_table(name.name.lower(), columns)
            for name, columns in code.schemas.items()
        }
        """As their readers see them."""
        self.consulted: defaultdict[str, set[str]] = defaultdict(set)
        """For each table that was read, the tables that its SQL names."""

    def inputs(self, table: str) -> list[str]:
        found = self.definitions.get(table)
        return [name.name.lower() for name in found.inputs] if found else []

    def possible_inputs(self, table: str) -> list[str]:
        """Give a table's inputs, and the tables whose names it gives to a macro."""
        given = {argument.lower() for argument in self.definitions[table].macro_arguments}
        return [*self.inputs(table), *sorted(name for name in given if name in self.definitions)]

    def with_descendants(self, tables: Iterable[str]) -> set[str]:
        readers = defaultdict(list)
        for table in self.definitions:
            for source in self.possible_inputs(table):
                readers[source].append(table)
        reached, waiting = set(tables), list(tables)
        while waiting:
            waiting += (new := set(readers[waiting.pop()]) - reached)
            reached |= new
        return reached

    def upstream_first(self, tables: Iterable[str]) -> Iterator[str]:
        """Yield these tables and their ancestors, each once, even in a cycle."""
        entered: set[str] = set()
        waiting = [(table, False) for table in sorted(tables, reverse=True)]
        while waiting:
            table, is_ready = waiting.pop()
            if is_ready:
                yield table
            elif table not in entered and table in self.definitions:
                entered.add(table)
                waiting += [(table, True), *((t, False) for t in self.possible_inputs(table))]

    def read(self, table: str, branch: str | None = None) -> Script:
        """Analyse a table's SQL, or one branch of its template."""

        def consult(source: str) -> CanonicalQuery | None:
            self.consulted[table].add(source)
            return self.tables.get(source)

        found = self.definitions[table]
        names = Names(require_dialect(found.dialect), found.default_database, found.default_schema)
        script = Script(consult, names)
        if sql := found.sql if branch is None else found.branches[branch]:
            script.read(sql, table)
        else:
            script.result = consult(table) or CanonicalQuery.opaque(table)
        return script

    def columns_read(self, table: str) -> set[str]:
        sources = [self.tables[name] for name in self.inputs(table) if name in self.tables]
        return {column.lower() for source in sources for column in source.columns}

    def publish(self, table: str, made: CanonicalQuery, was: str, former: dict[str, str]) -> None:
        """Show a table's columns to its readers, under their former names.

        A reader that follows a rename is then seen to change nothing.
        """
        columns = {
            name: Column(name, type=column.type, term=f"{was}.{former.get(name, name)}")
            for name, column in made.columns.items()
        }
        opaque = CanonicalQuery.opaque(was)
        stars = opaque.stars if made.stars or not columns else ()
        self.tables[table] = CanonicalQuery(columns, stars, opaque.rows, made.is_partial)


class Comparison:
    """The edits between two versions, and the gaps in reading them."""

    def __init__(self, before: Definitions, after: Definitions) -> None:
        self.old, self.new = Version(before), Version(after)
        self.gaps = [Gap(problem.where, problem.reason) for problem in after.problems]
        self.notes = [f"{gap.where}: {gap.reason}" for gap in self.gaps]
        for file in sorted(dict(before.other_files.items() ^ after.other_files.items())):
            self.gaps.append(Gap(file, NOT_FOLLOWED))
            self.notes.append(f"{file} {NOT_FOLLOWED}.")
        old, new = self.old.definitions, self.new.definitions
        self.edited = {table for table in old | new if _is_edited(old.get(table), new.get(table))}
        self.edits: list[Edit] = []
        self._errors = self._new_syntax_errors(before, after)
        self.edited |= self._errors.keys()
        gone = sorted(t for t in old.keys() - new.keys() if old[t].kind is DatasetKind.TABLE)
        self._removed = [table for table in gone if table not in self._errors]
        for table in sorted(self._errors.keys() & gone):
            self.edits.append(broken(old[table].target.name, _unparsed(self._errors[table])))
        reached = self.new.with_descendants(self.edited | self._compare_sources())
        self._before: dict[str, Script] = {}
        for table in self.old.upstream_first(reached):
            self._before[table] = self.old.read(table)
            self.old.publish(table, self._before[table].result, table, {})
        for table in self.new.upstream_first(reached):
            if self._is_as_before(table):
                self.new.tables[table] = self.old.tables[table]
            else:
                self._compare(table, is_reached=table in reached)
        for table in self._removed:
            name = old[table].target.name
            change = Change(ChangeKind.DROP, name)
            self.edits.append(Edit(name, EditKind.REMOVED_TABLE, None, "is no longer made", change))
        self.gaps += [gap for table in sorted(self.edited & new.keys()) for gap in new[table].gaps]
        self._ask_for_dialect()
        self._note_unknown_inputs()

    def _new_syntax_errors(self, old: Definitions, new: Definitions) -> dict[str, Problem]:
        """Find files that no longer parse. An error falls on their edited tables, or on all."""
        errors: dict[str, Problem] = {}
        for place, file in sorted(new.files.items()):
            was = old.files.get(place)
            if file.error is None or was is None or was.error:
                continue
            tables = file.tables.union(was.tables - self.new.definitions.keys())
            for table in tables & self.edited or tables:
                errors.setdefault(table, file.error)
            if not tables:
                self.edits.append(Edit(place, EditKind.BROKEN, None, _unparsed(file.error), None))
        return errors

    def _compare_sources(self) -> set[str]:
        """Compare the sources that both catalogs have. One catalog alone shows no change."""
        both = self.old.tables.keys() & self.new.tables.keys()
        for table in self.edited & (self.old.tables.keys() - both):
            # An edited seed may have gained columns since.
            self.old.tables[table] = replace(self.old.tables[table], is_partial=True)
        old, new = self.old.tables, self.new.tables
        self.old.tables, self.new.tables = new | old, old | new
        changed = set()
        for table in sorted(both - self.new.definitions.keys()):
            if edits := list(differences(table, old[table], new[table])):
                self.edits += edits
                changed.add(table)
        return changed

    def _is_as_before(self, table: str) -> bool:
        """Tell whether a table has the same SQL over the same columns, so that `*` is the same."""
        if table in self.edited or table not in self._before:
            return False
        sources = {*self.old.consulted[table], *self.new.inputs(table)} - {table}
        pairs = ((self.old.tables.get(source), self.new.tables.get(source)) for source in sources)
        return all(
            old == new and (not old or not new or list(old.columns) == list(new.columns))
            for old, new in pairs
        )

    def _compare(self, table: str, *, is_reached: bool) -> None:
        name, after = self.new.definitions[table].target.name, self.new.read(table)
        before = self._before.get(table)
        if error := self._new_syntax_error(table, before, after):
            self.new.publish(table, after.result, table, {})
            self.edits.append(broken(name, _unparsed(error)))
            return
        if is_reached:
            was, now = self.old.definitions.get(table), self.new.definitions[table]
            self.edits += dbt_edits(was, now, before.result if before else None, after.result)
        if before is None:
            is_new = table not in self.old.definitions
            self.new.publish(table, after.result, self._add(table, after) if is_new else table, {})
            return
        edits = edits_between(name, before, after) if is_reached else []
        renames = [edit.change for edit in edits if edit.kind is EditKind.RENAMED and edit.change]
        former = {change.to or "": change.column or "" for change in renames}
        self.new.publish(table, after.result, table, former)
        if is_reached:
            edits = list(dict.fromkeys([*edits, *self._compare_branches(table)]))
            self.edits += self._lost_macro_arguments(table)
        if table not in self.edited:
            self.edits += self._side_effects(table, edits)
        elif not (self.old.definitions[table].sql and self.new.definitions[table].sql):
            what = "is edited, and has no SQL to compare"
            has_stars = before.result.stars or after.result.stars
            shape = [] if has_stars else [edit for edit in edits if edit.kind in PASSED_ON]
            self.edits += [*shape, any_row(name, what)]
        else:
            self.edits += [*self._mistakes(table, after, before), *edits] or [cosmetic(name)]
            if unread := after.unread or before.unread:
                self.gaps.append(Gap(name, f"was compared word by word: {unread}"))
                self.notes.append(f"{name} {self.gaps[-1].reason}.")

    def _compare_branches(self, table: str) -> Iterator[Edit]:
        """Compare the branches of a template, other than the first."""
        old, new = self.old.definitions[table], self.new.definitions[table]
        name = new.target.name
        if old.branches.keys() != new.branches.keys():
            yield any_row(name, "changes its template's conditions, so any row may differ")
        for branch in new.branches:
            if branch in old.branches:
                before, after = self.old.read(table, branch), self.new.read(table, branch)
                if after.syntax_error and not before.syntax_error:
                    yield broken(name, _unparsed(Problem(new.where, after.syntax_error)))
                yield from self._mistakes(table, after, before) if table in self.edited else ()
                yield from edits_between(name, before, after)

    def _lost_macro_arguments(self, table: str) -> list[Edit]:
        """Find columns that a template names in a macro's arguments, and that are now gone."""
        old, new, definition = self.old, self.new, self.new.definitions[table]
        if not set(new.inputs(table)) <= set(old.inputs(table)) | new.tables.keys():
            # A new source whose columns are unknown may have any of them.
            return []
        given = {argument.lower().rpartition(".")[2] for argument in definition.macro_arguments}
        words = (definition.sql or "").lower().replace(",", " ").replace(")", " ").split()
        own = {alias for keyword, alias in pairwise(words) if keyword == "as"}
        lost = (given & old.columns_read(table)) - new.columns_read(table) - own
        what = "gives {} to a macro, and its source no longer has it"
        return [broken(definition.target.name, what.format(column)) for column in sorted(lost)]

    def _new_syntax_error(self, table: str, before: Script | None, after: Script) -> Problem | None:
        """Find a new syntax error, also in a dbt model or in a table whose file was moved."""
        if table in self._errors or table not in self.edited:
            return self._errors.get(table)
        was_parsed = before and self.old.definitions[table].sql and not before.syntax_error
        if was_parsed and after.syntax_error:
            return Problem(self.new.definitions[table].where, after.syntax_error)
        return None

    def _add(self, table: str, script: Script) -> str:
        """Report a new table, or a renamed one, and give its former name."""
        definition = self.new.definitions[table]
        name = definition.target.name
        for old in self._removed:
            if definition.sql and self._before[old].result == script.result:
                self._removed.remove(old)
                was = self.old.definitions[old].target.name
                change = Change(ChangeKind.RENAME, was, to=name)
                self.edits.append(Edit(was, EditKind.RENAMED, None, f"becomes {name}", change))
                return old
        faults = [broken(name, fault) for fault in sorted(script.faults)]
        harmless = Edit(name, EditKind.NEW_TABLE, None, "is new", None)
        self.edits += [*faults, *self._mistakes(table, script)] or [harmless]
        return table

    def _mistakes(self, table: str, after: Script, before: Script | None = None) -> list[Edit]:
        """Find columns that a source lacks. One that the old SQL named too is taken to exist."""
        name = self.new.definitions[table].target.name
        return [
            broken(name, f"names {column}, which its source lacks{_hint(column, known)}")
            for column, known in sorted(after.missing.items())
            if not before or column not in before.missing
        ]

    def _note_unknown_inputs(self) -> None:
        """Note a table that may be misspelt. It may also be a source that was not read before."""
        known = {t for made in self.old.definitions for t in (made, *self.old.inputs(made))}
        known |= self.new.definitions.keys()
        for table in sorted(self.edited):
            for source in sorted(set(self.new.inputs(table)) - known):
                if not self.new.definitions[table].key and (hint := _hint(source, known)):
                    self.notes.append(f"{table} reads {source}, which nothing here makes{hint}.")

    def _side_effects(self, table: str, edits: list[Edit]) -> list[Edit]:
        """Find what columns added or moved upstream do to a UNION, an INSERT or a DISTINCT."""
        old, new = self.old.tables, self.new.tables
        sources = [source for source in self.new.inputs(table) if source in old and source in new]
        if any(old[source].columns.keys() - new[source].columns.keys() for source in sources):
            return [edit for edit in edits if edit.kind is EditKind.BROKEN]
        return [
            structs.replace(edit, what=f"{edit.what}, as the columns that it reads differ")
            for edit in edits
            if edit.kind not in PASSED_ON
        ]

    def _ask_for_dialect(self) -> None:
        """Ask for the dialect, since a failure in SQL that cannot be parsed goes unseen."""
        unread = [self.old.definitions[t] for t, script in self._before.items() if script.unread]
        if names := [d.target.name for d in unread if not d.dialect]:
            some = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
            self.notes.append(f"No column is followed through {some}: give --dialect.")


def _hint(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name.rpartition(".")[2], {k.rpartition(".")[2] for k in known}, 1, 0.8)
    return f"; the nearest is {near[0]}" if near else ""


def _is_edited(old: Definition | None, new: Definition | None) -> bool:
    if old is None or new is None or is_reconfigured(old, new):
        return True
    if old.kind is not DatasetKind.TABLE:
        return False
    if old.sql and new.sql:
        return (old.sql, old.branches) != (new.sql, new.branches)
    return old.checksum != new.checksum


def _unparsed(error: Problem) -> str:
    return f"can no longer be parsed ({error.where}: {error.reason})"
