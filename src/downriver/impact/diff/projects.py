"""Two versions of a whole pipeline, compared table by table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

from msgspec import structs

from downriver.impact.diff.canonical import Meaning, Star, Term
from downriver.impact.diff.edits import (
    any_row,
    broken,
    cosmetic,
    edits_between,
    new_syntax_errors,
    unparsed,
)
from downriver.impact.diff.scripts import Script
from downriver.model.changes import Change, ChangeKind, Definition, Definitions, Edit, EditKind
from downriver.model.lineage import DatasetKind
from downriver.model.reports import Problem
from downriver.sql.dialects import require_dialect
from downriver.sql.lineage.script import Names

# MERGED impact.diff.versions
# One version of a pipeline: its tables' SQL, and their columns as their readers see them.


class Version:
    """Tables go by their names in lower case."""

    def __init__(self, code: Definitions) -> None:
        self.definitions = {d.target.name.lower(): d for d in code.definitions}
        self.tables = {
            name.name.lower(): Meaning.of_table(name.name.lower(), columns)
            for name, columns in code.schemas.items()
        }
        """As their readers see them."""

    def inputs(self, table: str) -> list[str]:
        found = self.definitions.get(table)
        return [name.name.lower() for name in found.inputs] if found else []

    def with_descendants(self, tables: Iterable[str]) -> set[str]:
        readers = defaultdict(list)
        for table in self.definitions:
            for source in self.inputs(table):
                readers[source].append(table)
        reached, waiting = set(tables), list(tables)
        while waiting:
            waiting += (new := set(readers[waiting.pop()]) - reached)
            reached |= new
        return reached

    def upstream_first(self, tables: Iterable[str]) -> Iterator[str]:
        """These and their ancestors, each once, even in a cycle."""
        entered: set[str] = set()
        waiting = [(table, False) for table in sorted(tables, reverse=True)]
        while waiting:
            table, is_ready = waiting.pop()
            if is_ready:
                yield table
            elif table not in entered and table in self.definitions:
                entered.add(table)
                waiting += [(table, True), *((source, False) for source in self.inputs(table))]

    def read(self, table: str) -> Script:
        found = self.definitions[table]
        dialect = require_dialect(found.dialect)
        names = Names(dialect, found.default_database, found.default_schema)
        script = Script(self.tables.get, names, dialect)
        if found.sql:
            script.read(found.sql, table)
        else:
            script.result = self.tables.get(table) or Meaning.opaque(table)
        return script

    def publish(self, table: str, made: Meaning, was: str, former: dict[str, str]) -> None:
        """Under their former names, so that to follow a rename is seen to change nothing."""
        columns = {
            name: Term(f"{was}.{former.get(name, name)}", term.type)
            for name, term in made.columns.items()
        }
        stars = (Star(f"{was}."),) if made.stars or not columns else ()
        self.tables[table] = replace(
            Meaning.opaque(was), columns=columns, stars=stars, is_partial=made.is_partial
        )


# MERGED impact.diff.macros
# Columns that a template hands to a macro as strings, where no parser of SQL sees them.

TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.S)
NO_COLUMNS = re.compile(
    r"\{#.*?#\}|--[^\n]*|\{\{-?\s*config\s*\(.*?\}\}|\b(?:ref|source|var|env_var)\s*\([^()]*\)",
    re.S,
)
COLUMN_IN_QUOTES = re.compile(r"""(['"])(?:\w+\.)?(\w+)\1""")


def gone_from_macros(table: str, old: Version, new: Version) -> list[str]:
    """Those that its sources had, and that neither they nor the template itself now make."""
    text = NO_COLUMNS.sub("", new.definitions[table].sql or "").lower()
    given = {found[2] for tag in TAG.findall(text) for found in COLUMN_IN_QUOTES.finditer(tag)}
    own = set(re.findall(r"\bas\s+(\w+)", text))
    if not given or not set(new.inputs(table)) <= set(old.inputs(table)) | new.tables.keys():
        # A new source whose columns are unknown may have any of them.
        return []
    before, after = (_columns_read(table, version) for version in (old, new))
    return sorted((given & before) - after - own)


def _columns_read(table: str, version: Version) -> set[str]:
    sources = [version.tables[name] for name in version.inputs(table) if name in version.tables]
    return {column.lower() for source in sources for column in source.columns}


# MERGED impact.diff.projects

# What the rules follow by themselves, through a table whose SQL is as it was.
PASSED_ON = {EditKind.DROPPED, EditKind.RENAMED, EditKind.RETYPED, EditKind.ADDED}


class Comparison:
    def __init__(self, before: Definitions, after: Definitions) -> None:
        self.old, self.new = Version(before), Version(after)
        self.notes: list[str] = []
        old, new = self.old.definitions, self.new.definitions
        self.edited = {table for table in old | new if _is_edited(old.get(table), new.get(table))}
        self._errors, self.edits = new_syntax_errors(before, after, self.edited)
        self.edited |= self._errors.keys()
        gone = sorted(t for t in old.keys() - new.keys() if old[t].kind is DatasetKind.TABLE)
        self._removed = [table for table in gone if table not in self._errors]
        self.edits += [
            broken(old[table].target.name, unparsed(self._errors[table]))
            for table in gone
            if table in self._errors
        ]
        self._sources = self._edits_of_sources()
        reached = self.new.with_descendants(self.edited | self._sources)
        self._before: dict[str, Script] = {}
        for table in self.old.upstream_first(reached):
            self._before[table] = self.old.read(table)
            self.old.publish(table, self._before[table].result, table, {})
        for table in self.new.upstream_first(reached):
            self._compare(table, is_reached=table in reached)
        for table in self._removed:
            name = old[table].target.name
            change = Change(ChangeKind.DROP, name)
            self.edits.append(Edit(name, EditKind.REMOVED_TABLE, None, "is no longer made", change))
        self._note_what_is_uncompiled(reached)
        self._note_what_is_unread()
        self._note_unknown_inputs()

    def _edits_of_sources(self) -> set[str]:
        """A catalog from only one side says what the columns are, but not that they changed."""
        both = self.old.tables.keys() & self.new.tables.keys()
        for table in self.edited & (self.old.tables.keys() - both):
            # An edited seed may have gained columns since.
            self.old.tables[table] = replace(self.old.tables[table], is_partial=True)
        self.old.tables, self.new.tables = (
            self.new.tables | self.old.tables,
            self.old.tables | self.new.tables,
        )
        changed = set()
        for table in sorted(both - self.new.definitions.keys()):
            old, new = (_as_script(version.tables[table]) for version in (self.old, self.new))
            if edits := edits_between(table, old, new):
                self.edits += edits
                changed.add(table)
        return changed

    def _compare(self, table: str, *, is_reached: bool) -> None:
        name, after = self.new.definitions[table].target.name, self.new.read(table)
        before = self._before.get(table)
        if error := self._new_syntax_error(table, before, after):
            self.new.publish(table, after.result, table, {})
            self.edits.append(broken(name, unparsed(error)))
            return
        if before is None:
            is_new = table not in self.old.definitions
            self.new.publish(table, after.result, self._add(table, after) if is_new else table, {})
            return
        edits = edits_between(name, before, after) if is_reached else []
        renames = [edit.change for edit in edits if edit.kind is EditKind.RENAMED and edit.change]
        former = {change.to or "": change.column or "" for change in renames}
        self.new.publish(table, after.result, table, former)
        self.edits += [
            broken(name, f"gives {column} to a macro, and its source no longer has it")
            for column in (gone_from_macros(table, self.old, self.new) if is_reached else ())
        ]
        if table not in self.edited:
            self.edits += self._side_effects(table, edits)
        elif not (self.old.definitions[table].sql and self.new.definitions[table].sql):
            what = "is edited, and has no SQL to compare"
            shape = [
                edit
                for edit in edits
                if edit.kind in PASSED_ON and not before.result.stars and not after.result.stars
            ]
            self.edits += [*shape, any_row(name, what)]
        else:
            self.edits += [*self._mistakes(table, after, before), *edits] or [cosmetic(name)]
            if unread := after.unread or before.unread:
                self.notes.append(f"{name} was compared word by word: {unread}.")

    def _new_syntax_error(self, table: str, before: Script | None, after: Script) -> Problem | None:
        """A model of dbt, or a table whose file was moved, has no file to compare with its own."""
        if table in self._errors or table not in self.edited:
            return self._errors.get(table)
        was_parsed = before and self.old.definitions[table].sql and not before.syntax_error
        if was_parsed and after.syntax_error:
            return Problem(self.new.definitions[table].where, after.syntax_error)
        return None

    def _add(self, table: str, script: Script) -> str:
        """Gives the table's former name."""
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
        """A name that the old version lacked too is taken to be one that we do not know of."""
        name = self.new.definitions[table].target.name
        return [
            broken(name, f"names {column}, which its source lacks{_hint(column, known)}")
            for column, known in sorted(after.missing.items())
            if not before or column not in before.missing
        ]

    def _note_unknown_inputs(self) -> None:
        """Only a note, since it may be a source that was not read before."""
        known = {t for made in self.old.definitions for t in (made, *self.old.inputs(made))}
        known |= self.new.definitions.keys()
        for table in sorted(self.edited):
            for source in sorted(set(self.new.inputs(table)) - known):
                if not self.new.definitions[table].key and (hint := _hint(source, known)):
                    self.notes.append(f"{table} reads {source}, which nothing here makes{hint}.")

    def _side_effects(self, table: str, edits: list[Edit]) -> list[Edit]:
        """What columns that are added or moved upstream do to a UNION, an INSERT or a DISTINCT."""
        sources = [
            s for s in self.new.inputs(table) if s in self.old.tables and s in self.new.tables
        ]
        if any(
            self.old.tables[s].columns.keys() - self.new.tables[s].columns.keys() for s in sources
        ):
            return [edit for edit in edits if edit.kind is EditKind.BROKEN]
        return [
            structs.replace(edit, what=f"{edit.what}, as the columns that it reads differ")
            for edit in edits
            if edit.kind not in PASSED_ON
        ]

    def _note_what_is_unread(self) -> None:
        """A failure in SQL that cannot be parsed goes unseen, and the gate would let it by."""
        unread = [self.old.definitions[t] for t, script in self._before.items() if script.unread]
        if names := [d.target.name for d in unread if not d.dialect]:
            self.notes.append(f"No column is followed through {_some(names)}: give --dialect.")

    def _note_what_is_uncompiled(self, reached: set[str]) -> None:
        found = [d for t, d in self.new.definitions.items() if t in reached and not d.sql]
        if names := [d.target.name for d in found if (d.key or "").startswith("model.")]:
            some = _some(names)
            self.notes.append(f"No column is followed through {some}, for want of compiled SQL.")


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")


def _hint(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name.rpartition(".")[2], {k.rpartition(".")[2] for k in known}, 1, 0.8)
    return f"; the nearest is {near[0]}" if near else ""


def _is_edited(old: Definition | None, new: Definition | None) -> bool:
    if old is None or new is None:
        return True
    if old.kind is not DatasetKind.TABLE:
        return False
    return old.sql != new.sql if old.sql and new.sql else old.checksum != new.checksum


def _as_script(table: Meaning) -> Script:
    return Script(lambda _: None, Names("", None, None), "", result=table)
