"""Find what the edited DDL of a folder of SQL does, by following its files in their order.

A new migration meets a database that is already built, so it is tried on both versions. Only what
goes wrong on both counts, since a project may make the same edit in its schema's own file.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from downriver.impact.checking.database import Database, Finding, Harm, words_in
from downriver.impact.checking.results import slip_for
from downriver.impact.diff.edits import any_row, broken
from downriver.impact.diff.unchecked import NOT_SQL
from downriver.impact.diff.version import DEFAULT_SCHEMAS, Version
from downriver.model.changes import Edit
from downriver.model.definitions import SqlFile
from downriver.model.lineage import grouped
from downriver.model.migrations import UNDOES_A_MIGRATION, is_numbered, precedes, running_order
from downriver.sql.lineage.script import Names

INDEXED = re.compile(r"\b(?:index\b[^;(]{0,300}?\bon|references)\s+(?:only\s+)?([^\s(;]+)", re.I)
MAKING = re.compile(r"\bcreate\s+(?:\w+\s+){0,3}?(table|view)\b", re.I)
# Goose, dbmate and their like keep a migration's undoing in the same file.
UNDOING = re.compile(r"--\s*(?:\+\w+\s+down|migrate:down|//@undo)\b", re.I)


class Migrations:
    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = old, new
        self._was, self._now = _forward(old.code.files), _forward(new.code.files)
        self._edited = {
            place
            for place in self._was.keys() | self._now.keys()
            if self._was.get(place) != self._now.get(place)
        }

    @cached_property
    def edits(self) -> dict[str, list[Edit]]:
        """By table: what its DDL now does wrong or loses, and did not before."""
        return dict(grouped(map(self._as_edit, filter(self._stands, self._new_findings()))))

    def follows(self, view: str, table: str) -> bool:
        """Tell whether a view follows a rename that an edited file makes in a table."""
        return (view, table) in self._followed

    @cached_property
    def _followed(self) -> set[tuple[str, str]]:
        found, resolve = self._rebuilt.followed if self._wanted else (), self._new.resolve
        return {(resolve(v), resolve(table)) for v, table, place in found if place in self._edited}

    @cached_property
    def _wanted(self) -> set[str]:
        """The words that name the edited files' tables and their neighbours."""
        tables, named = set[str](), set[str]()
        for version in (self._old, self._new):
            for file in filter(None, map(version.code.files.get, self._edited)):
                own = {*file.tables, *file.drops}
                named.update(INDEXED.findall(file.text))
                tables |= own.union(*[version.inputs.get(table, ()) for table in own])
                tables.update(*[version.readers.get(table, ()) for table in own])
        leaves = (name.rpartition(".")[2] for name in tables | named)
        return words_in(" ".join(leaves)) if self._new.code.definitions else set()

    @cached_property
    def _added(self) -> list[str]:
        """The new files, but for those that were moved, or are numbered to run before old ones."""
        old, new = self._old.code.files, self._new.code.files
        moved = {table for place in old.keys() - new.keys() for table in old[place].tables}
        kept = list(filter(is_numbered, self._was.keys() & self._now.keys()))
        return [
            place
            for place in sorted(self._now.keys() - self._was.keys(), key=running_order)
            if moved.isdisjoint(new[place].tables) and not any(precedes(place, k) for k in kept)
        ]

    @cached_property
    def _rebuilt(self) -> Database:
        added = set(self._added)
        built = self._built({place: sql for place, sql in self._now.items() if place not in added})
        return self._migrated(built)

    def _built(self, files: Mapping[str, str]) -> Database:
        def order(place: str) -> tuple[object, ...]:
            # Of files in no known order, those of tables go first, and then those of views.
            made = {kind.lower() for kind in MAKING.findall(files[place])}
            rank = 3 if is_numbered(place) else 1 if "view" in made else 0 if made else 2
            return rank, running_order(place)

        names = Names.of(self._new.code.definitions[0])
        database = Database(
            lambda: _ShortNames(names.dialect, names.database, names.schema), self._wanted
        )
        bearing = (p for p, s in files.items() if words_in(s) & self._wanted or "drop" in s.lower())
        for place in sorted(bearing, key=order):
            database.run(place, files[place])
        return database

    def _migrated(self, database: Database) -> Database:
        for place in self._added:
            database.run(place, self._now[place], is_last=is_numbered(place))
        return database

    def _new_findings(self) -> Iterator[Finding]:
        if not self._wanted or not self._rebuilt.findings:
            return
        deployed = self._built(self._was)
        known = Counter(found[:3] for found in deployed.findings)
        on_both = {found[:5] for found in self._migrated(deployed).findings}
        # Of findings that are alike, the new one is in an edited file.
        for found in sorted(self._rebuilt.findings, key=lambda found: found.place in self._edited):
            known[found[:3]] -= found.harm is not Harm.REPLACED
            is_new = known[found[:3]] < 0 or found.harm is Harm.REPLACED
            if is_new and (found.place not in self._added or found[:5] in on_both):
                yield found

    def _stands(self, found: Finding) -> bool:
        table, files = self._new.resolve(found.table), self._new.code.files
        match found.harm:
            case Harm.REPLACED:
                return found.place in self._edited and found.place in self._was
            case Harm.ROWS_LOST:
                return table in self._old.definitions
            case Harm.UNKNOWN_TABLE:
                return table not in self._old.names and bool(slip_for(table, self._old.names))
            case Harm.VIEW_LOST:
                # A file that is edited, and in no order with the drop, may well run after it.
                makers = (p for p in self._edited & files.keys() if table in files[p].tables)
                return all(p == found.place or precedes(p, found.place) for p in makers)
        # An old migration need not fit a table whose own file is kept up to date.
        return found.is_in_order or found.place in self._edited or not is_numbered(found.place)

    def _as_edit(self, found: Finding) -> tuple[str, Edit]:
        table = self._new.resolve(found.table)
        name = self._new.names[table].name if table in self._new.names else table
        make = any_row if found.harm in (Harm.ROWS_LOST, Harm.REPLACED) else broken
        return table, make(name, f"{found.what} ({found.place}:{found.line})")


class _ShortNames(Names):
    """Name a table alike in lower case, with or without the default schema."""

    def qualified(self, parts: Sequence[str]) -> str:
        schema, _, rest = (name := super().qualified(parts).lower()).partition(".")
        return rest if schema in DEFAULT_SCHEMAS and rest else name


def _forward(files: Mapping[str, SqlFile]) -> dict[str, str]:
    """Give the SQL of each file, without what only undoes a migration."""
    return {
        place: UNDOING.split(file.text)[0]
        for place, file in files.items()
        if not UNDOES_A_MIGRATION.search(place) and not place.endswith(NOT_SQL)
    }
