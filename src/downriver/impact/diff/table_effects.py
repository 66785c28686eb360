"""What the edits do to one table, and what its inputs pass on to it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.edits import OF_SHAPE
from downriver.impact.diff.scripts import CanonicalScript, Uses
from downriver.impact.diff.version import Tables
from downriver.model.changes import Edit, EditKind, Outcome
from downriver.model.names import Name
from downriver.sql.lineage.relations import STAR

# There, a name that two tables have means the nearer one's, and is no error.
SUBQUERY_IN_A_VALUE = re.compile(r"(?<! AS)(?<! FROM)(?<! JOIN) \( (?:SELECT|WITH) |LATERAL")
TAKING_AWAY = (EditKind.DROPPED, EditKind.RENAMED)


class Root(NamedTuple):
    """An edit, by its dataset and column."""

    dataset: str
    column: str | None = None


Roots = frozenset[Root]


@dataclass(frozen=True)
class TableEffect:
    outcome: Outcome
    why: str
    through: str | None = None
    """The input by which it is reached. None if it comes of the table's own edits."""
    differences: Mapping[Edit, Roots] = field(default_factory=dict)
    """How the table differs, and which edits lead to each difference."""
    failures: Roots = frozenset()
    """The edits that make it fail."""
    is_doubtful: bool = False
    """Its SQL was not read in full, so no model can say how likely it is to change."""
    may_fail: Roots = frozenset()
    """The edits that leave it, or something that it reads, not shown to run."""
    spellings: Set[str] = frozenset()
    """The names that it now writes in another case, as they were."""
    words_removed: Set[str] = frozenset()
    """If it is written in Python, the names that its code no longer mentions."""
    may_lack: Set[str] = frozenset()
    """The columns that are gone upstream, and that it may have had through unread SQL."""

    @property
    def is_to_rank(self) -> bool:
        """Whether its values may differ, and only the data can tell."""
        return self.outcome is Outcome.MAY_CHANGE and bool(self.differences)

    @property
    def roots(self) -> Roots:
        return self.failures.union(self.may_fail, *self.differences.values())

    @property
    def gone(self) -> set[str]:
        """The names that its columns no longer have."""
        return {e.column for e in self.differences if e.kind in TAKING_AWAY and e.column}


UNAFFECTED = TableEffect(Outcome.UNAFFECTED, "uses nothing that the edits change")


def has_effect(edit: Edit) -> bool:
    return edit.change is not None or edit.kind in OF_SHAPE


def roots_of(edits: Iterable[Edit]) -> Roots:
    return frozenset(Root(edit.dataset, edit.column) for edit in edits)


class Inputs:
    """The inputs of one table that the edits affect, and what the table uses of them."""

    def __init__(self, effects: Mapping[str, TableEffect], names: Mapping[str, Name]) -> None:
        self.effects = {s: e for s, e in effects.items() if e.outcome is not Outcome.UNAFFECTED}
        self._names = names

    @property
    def differing(self) -> set[str]:
        return {source for source, effect in self.effects.items() if effect.differences}

    @property
    def gone(self) -> set[str]:
        return {column for effect in self.effects.values() for column in effect.gone}

    @property
    def may_lack(self) -> set[str]:
        return {column for effect in self.effects.values() for column in effect.may_lack}

    def name(self, source: str | None) -> str:
        return self._names[source].name if source else "its sources"

    def used(self, uses: Uses | None) -> Iterator[tuple[str, Edit, Roots]]:
        """Give the differences that bear on the table: all, if its uses are unknown."""
        for source, effect in self.effects.items():
            for edit, roots in effect.differences.items():
                new_name = edit.change and edit.kind is EditKind.RENAMED and edit.change.to
                columns = {(source, edit.column), (source, new_name), (source, STAR)}
                if not (uses and source in uses.tables and edit.column) or columns & uses.taken:
                    yield source, edit, roots

    def roots(self, uses: Uses | None, column: str | None = None) -> Roots:
        """Find the edits behind a difference, which is in the shape of `column` if one is given."""
        used = list(self.used(uses)) or list(self.used(None))
        same = [roots for _, edit, roots in used if column and edit.column == column]
        return frozenset().union(*same or [roots for _, _, roots in used])

    def blamed(self, fault: str, uses: Uses) -> Roots:
        """Find the edits behind a fault: those of the columns that it names, or else of any."""
        shape = [(e.column, roots) for _, e, roots in self.used(None) if e.kind in OF_SHAPE]
        named = [roots for column, roots in shape if column in re.findall(r"\w+", fault.lower())]
        return frozenset().union(*named or [roots for _, roots in shape] or [self.roots(uses)])

    def reason(self, uses: Uses | None) -> tuple[str | None, str]:
        """Name an input by which the table may change, and say how."""
        for source, edit, _ in self.used(uses):
            if uses and source in uses.tables and edit.column and edit.column != STAR:
                return source, f"uses {self.name(source)}.{edit.column}, which changes"
            return source, f"depends on {self.name(source)}, which changes"
        first = next(iter(self.effects), None)
        return first, "depends on columns or an order of rows that change"

    def failure(self) -> TableEffect | None:
        """Fail for each input that fails or is gone."""
        failing = {source: effect for source, effect in self.effects.items() if effect.failures}
        for source, effect in failing.items():
            state = "fails" if effect.outcome is Outcome.FAILS else "is gone"
            roots = frozenset().union(*[effect.failures for effect in failing.values()])
            why = f"reads {self.name(source)}, which {state}"
            return TableEffect(Outcome.FAILS, why, source, failures=roots)
        return None

    def with_risks(self, effect: TableEffect) -> TableEffect:
        """Let a table that reads one which may fail be in doubt too."""
        risky = {source: found.may_fail for source, found in self.effects.items() if found.may_fail}
        if risky and effect.outcome is Outcome.UNAFFECTED:
            why = f"reads {self.name(min(risky))}, which is not shown to run with these edits"
            effect = TableEffect(Outcome.MAY_CHANGE, why, min(risky))
        return replace(effect, may_fail=effect.may_fail.union(*risky.values()))

    def lost_columns(
        self, before: CanonicalScript | None, after: CanonicalScript, now: Tables
    ) -> Iterator[tuple[str, str]]:
        """Find the columns that the SQL names and its inputs have lost, even beside a `*`."""
        was = before.uses if before else Uses()
        missing = after.uses.missing - was.missing
        if before and before.code == after.code:
            # Where another source's columns are unknown, the name now seems to be one of those.
            moved = after.uses.named - was.named
            missing |= {c for t, c in moved if c not in (now(t) or CanonicalQuery()).columns}
        for source, effect in self.effects.items():
            for column in sorted(missing):
                is_narrowed = (source, column) in was.named and not _may_have(now(source), column)
                if column in effect.gone or is_narrowed:
                    yield source, column
            for column in sorted(effect.spellings & after.spellings):
                if (source, column.lower()) in after.uses.named:
                    yield source, column.lower()

    def shadowed(
        self, script: CanonicalScript, was: Callable[[str], CanonicalQuery]
    ) -> Iterator[str]:
        """Find the columns lost from behind a `*` that the SQL has as aliases too."""
        for source, effect in self.effects.items():
            hidden = sorted(effect.gone - was(source).columns.keys())
            yield from (column for column in hidden if f" AS {column.upper()} " in script.code)

    def clashes(self, before: CanonicalScript, after: CanonicalScript) -> Iterator[tuple[str, str]]:
        """Find the new columns whose names unedited SQL took from another table of a join."""
        if before.code == after.code and not SUBQUERY_IN_A_VALUE.search(after.code):
            given_up = {c for t, c in before.uses.named - after.uses.named if c not in self.gone}
            for source, edit, _ in self.used(None):
                is_taken = (source, edit.column) in after.uses.named - before.uses.named
                if edit.kind is EditKind.ADDED and edit.column in given_up and is_taken:
                    yield source, edit.column


def _may_have(table: CanonicalQuery | None, column: str) -> bool:
    return table is None or table.is_partial or table.may_have(column)
