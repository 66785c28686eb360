"""Show each table to its readers: as it was, as it is, and with a mark on what may differ.

A reader whose canonical query over the marked tables is the same as before uses nothing that
differs. That is the proof that it is unaffected.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.scripts import CanonicalScript
from downriver.impact.diff.table_effects import TAKING_AWAY
from downriver.impact.diff.version import Version
from downriver.model.changes import Edit, EditKind
from downriver.model.definitions import Definition
from downriver.sql.lineage.relations import STAR, Column

MARK = "'"
MARKING_A_COLUMN = (EditKind.EXPRESSION, EditKind.RETYPED, EditKind.ADDED)


class Views:
    """The tables of two versions. One that was not shown anew is as it was."""

    def __init__(self, old: Version, new: Version) -> None:
        self.old, self.new = old, new
        self.before: dict[str, CanonicalScript] = {}
        """The old SQL of each table that was needed."""
        self._was: dict[str, CanonicalQuery] = {}
        self._now: dict[str, CanonicalQuery] = {}
        self._marked: dict[str, CanonicalQuery] = {}

    def read_old(self, tables: Iterable[str]) -> None:
        """Read these tables and their ancestors as they were."""
        for table in self.old.upstream_first(tables, but=self.before):
            self.before[table] = script = self.old.read(table, self.was)
            made = with_extra_columns(self.old.definitions[table], script.result)
            # Seen through, a table that is merged into its readers leaves them as they were.
            is_merged = script.is_one_query and table not in self.new.definitions
            self._was[table] = made if is_merged else _as_shown(table, made)

    def was(self, table: str) -> CanonicalQuery:
        return self._was.get(table) or self.old.schemas.get(table) or CanonicalQuery.opaque(table)

    def now(self, table: str) -> CanonicalQuery:
        return self._now.get(table) or self.was(table)

    def marked(self, table: str) -> CanonicalQuery:
        return self._marked.get(table) or self.now(table)

    def is_marked(self, table: str) -> bool:
        return table in self._marked

    def show(
        self,
        table: str,
        made: CanonicalQuery,
        edits: Sequence[Edit],
        *,
        former: str | None = None,
        is_reordered: bool = False,
    ) -> None:
        """Show a table as these differences leave it, under its former name if it had another."""
        self._now[table] = shown = _as_shown(former or table, made, edits)
        marked = _marked(shown, self.was(former or table), edits)
        self._marked[table] = replace(marked, order=MARK * is_reordered)

    def show_through(self, table: str, plain: CanonicalQuery, marked: CanonicalQuery) -> None:
        """Show a new table as its query, so that logic which was moved into it is the same."""
        self._now[table], self._marked[table] = plain, marked


def with_extra_columns(definition: Definition, made: CanonicalQuery) -> CanonicalQuery:
    """Give a table the columns that it has besides its query's."""
    build = definition.build
    extra = CanonicalQuery.of_table(definition.target.name.lower(), build.extra_columns).columns
    is_partial = made.is_partial or build.hooks_add_columns
    return replace(made, columns={**made.columns, **extra}, is_partial=is_partial)


def _as_shown(name: str, made: CanonicalQuery, edits: Iterable[Edit] = ()) -> CanonicalQuery:
    """Show a table to its readers. A renamed column keeps the term of its former name.

    A reader that follows a rename is then seen to change nothing.
    """
    renames = [edit.change for edit in edits if edit.kind is EditKind.RENAMED and edit.change]
    former = {change.to: change.column for change in renames if change.column}
    columns = {
        column: Column(column, type=made.columns[column].type, term=f"{name}.{was}")
        for column in made.columns
        for was in [former.get(column, column)]
    }
    opaque = CanonicalQuery.opaque(name)
    gone = {edit.column for edit in edits if edit.kind in TAKING_AWAY and edit.column}
    gone |= {name for star in made.stars[:1] if not made.stars[1:] for name in star.excluded}
    stars = tuple(replace(star, excluded=frozenset(gone)) for star in opaque.stars)
    shown = {made.columns[column].term: columns[column].term for column in columns}
    has_key = made.key is not None and made.key <= shown.keys()
    return CanonicalQuery(
        columns,
        stars if made.stars or not columns else (),
        opaque.rows,
        made.is_partial,
        made.star_places,
        frozenset(shown[term] for term in made.key or ()) if has_key else None,
    )


def _marked(shown: CanonicalQuery, before: CanonicalQuery, edits: Sequence[Edit]) -> CanonicalQuery:
    """Mark the columns and the rows that these differences change."""
    changed = {edit.column for edit in edits if edit.kind in MARKING_A_COLUMN and edit.column}
    columns, terms = dict(shown.columns), {}
    for name in sorted(changed - {STAR}):
        if column := columns.get(name) or next((s.member(name) for s in shown.stars), None):
            terms[column.term] = column.term + MARK
            columns[name] = column.with_term(terms[column.term])
    # One star stands for all of a table's, so it cannot show that they come or move.
    is_moved = len(shown.star_places) > 1 and any(edit.kind is EditKind.REORDERED for edit in edits)
    is_widened = STAR in changed and bool(before.stars)
    mark = MARK * any(edit.change is not None and edit.column is None for edit in edits)
    return replace(
        shown,
        columns=columns,
        stars=tuple(star.within(MARK) if is_moved or is_widened else star for star in shown.stars),
        rows=frozenset(clause._replace(text=clause.text + mark) for clause in shown.rows),
        key=shown.key and frozenset(terms.get(term, term) for term in shown.key),
    )
