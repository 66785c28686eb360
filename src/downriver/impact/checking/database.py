"""Follow files of DDL as a database would, and find what it refuses and what is lost."""

import re
from collections.abc import Callable, Collection, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from sqlglot import exp

from downriver.impact.checking import ddl
from downriver.impact.checking.engines import engine_of
from downriver.impact.checking.statements import is_complete
from downriver.impact.checking.types import kind_of
from downriver.model.migrations import precedes
from downriver.sql.lineage.extraction import resolve_statement, statement_scope
from downriver.sql.lineage.relations import STAR, Relation
from downriver.sql.lineage.scopes import Scope
from downriver.sql.lineage.script import Names, SchemaIndex, Script
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.kinds import HOLDING_DATA, is_housekeeping
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import defines_routine, script_tokens, split_statements
from downriver.sql.text.tokens import Kind, Step, without_comments, words

_OF_ROWS = re.compile(r"(?:comment|copy|delete|grant|insert|merge|refresh|truncate|update)\b", re.I)
_ALTERING = words("alter drop rename sp_rename")
_CALLING = words("call exec execute perform")
_DROPPING_ALL = words("database owned schema")
_ALWAYS_READ = _ALTERING | _CALLING | words("search_path use")
_INHERITING = (exp.InheritsProperty, exp.LikeProperty, exp.PartitionedOfProperty)


class Harm(Enum):
    REFUSED = auto()
    UNKNOWN_TABLE = auto()
    """It is altered, and no file has made it."""
    VIEW_LOST = auto()
    ROWS_LOST = auto()
    REPLACED = auto()
    """A later file makes the view again."""


class Finding(NamedTuple):
    table: str
    harm: Harm
    what: str
    place: str
    line: int
    is_in_order: bool = True
    """All that shaped the table is known to run before this statement."""


@dataclass
class _Table:
    place: str
    is_known: bool
    """Whether its columns were followed in full."""
    uses: set[tuple[str, str]]
    """The tables and columns that a view holds on to. `STAR` stands for the table itself."""
    altered_in: set[str] = field(default_factory=set)
    lost_columns: set[str] = field(default_factory=set)


def words_in(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


class Database:
    """Follows in full only the tables whose names end with one of the `wanted` words."""

    def __init__(self, names: Callable[[], Names], wanted: Set[str]) -> None:
        self._names, self._wanted = names, wanted
        self._script = Script(names(), SchemaIndex({}).relation)
        self._binds_views = engine_of(self._script.dialect).binds_views
        self._tables: dict[str, _Table] = {}
        self._gone: dict[str, tuple[str, str]] = {}
        """For each table that was dropped or renamed: the files that made it and that did so."""
        self._unread: list[set[str]] = []
        """The words of each statement that may alter something, and is not followed."""
        self._place, self._line, self._is_last, self._has_called = "", 0, False, False
        self.findings: list[Finding] = []
        self.followed: set[tuple[str, str, str]] = set()
        """Each view, a table in which it followed a rename, and the file of that rename."""

    def run(self, place: str, sql: str, *, is_last: bool = False) -> None:
        """Follow a file. One that `is_last` is known to run after all that came so far."""
        self._place, self._is_last, self._has_called = place, is_last, False
        self._script.names, dialect = self._names(), self._script.dialect
        has_branches = "{%" in sql
        for statement in split_statements(sql, dialect):
            # T-SQL needs no semicolon before the next statement.
            is_of_rows = dialect != "tsql" and _OF_ROWS.match(statement.text)
            self._line, said = statement.line, set() if is_of_rows else words_in(statement.text)
            if said & self._wanted or said & _ALWAYS_READ:
                tokens = without_comments(script_tokens(statement.text, dialect)[0])
                found = list(steps(tokens, dialect))
                is_plain = len(found) == 1 and found[0][0] is tokens[0] and not has_branches
                if tokens and not (is_plain and self._follow(found[0])):
                    self._pass_over(tokens, said)

    def _follow(self, step: Step) -> bool:
        """Follow one statement, if all that it does to tables can be."""
        verb, scope, tree = step[0].word, statement_scope(step, self._script), None
        if any(token.kind in (Kind.TEMPLATE, Kind.BIND) for token in step):
            return False
        try:
            if verb in ("SET", "USE"):
                return not resolve_statement(scope)
            with suppress(UnreadableError):
                tree = parse(step, self._script.dialect)
            if isinstance(tree, exp.Create | exp.Alter | exp.Drop) and tree.kind in HOLDING_DATA:
                return self._define(tree, scope)
            if isinstance(tree, exp.Create) and isinstance(tree.this, exp.Index):
                self._check_exists(table := self._script.names.table(tree.this.args["table"]))
                self._check_constraints(table, tree)
        except Exception:
            # The parser accepts much that is not SQL, so errors vary.
            return False
        if isinstance(tree, exp.Select):
            return bool(tree.args.get("from_")) and not tree.args.get("into")
        return is_housekeeping(step) and (verb != "DROP" or step[1].word in ("INDEX", "TRIGGER"))

    def _pass_over(self, tokens: Step, said: set[str]) -> None:
        """Doubt all that a statement which is not followed may have done."""
        if defines_routine(tokens) and said.isdisjoint(_ALTERING):
            return
        self._unread.append(said)
        self._has_called |= tokens[0].word == "SELECT" or bool(said & _CALLING)
        if "drop" in said and said & _DROPPING_ALL:
            self._tables.clear()
        elif "drop" in said and said & {"cascade", "execute"}:
            for table in self._tables.values():
                table.uses.clear()

    def _define(self, tree: exp.Create | exp.Alter | exp.Drop, scope: Scope) -> bool:
        if isinstance(tree, exp.Drop):
            named = list(map(self._script.names.table, tree.find_all(exp.Table)))
            self._drop(named, cascades=bool(tree.args.get("cascade")))
            return True
        table = self._script.names.table(tree.this.find(exp.Table))
        if isinstance(tree, exp.Create):
            is_kept = tree.args.get("exists") and table in self._tables
            if is_kept or tree.find(exp.TemporaryProperty):
                return False
            self._create(table, tree, scope)
            return True
        if tree.find(exp.Command, exp.Query, exp.SwapTable):
            return False
        self._alter(table, tree, scope)
        return True

    def _create(self, name: str, tree: exp.Create, scope: Scope) -> None:
        old, before = self._tables.get(name), self._script.tables.get(name)
        resolve_statement(scope)
        is_view, is_replacing = tree.kind == "VIEW", bool(tree.args.get("replace"))
        made_in = old.place if old else self._gone.get(name, (self._place,))[0]
        if old and not is_replacing and self._is_in_order(old.place) and self._is_sure(name):
            self._report(name, Harm.REFUSED, "is created, and exists already")
        elif old and before and is_view and self._binds_views and self._is_after(old.place):
            self._check_replaced_view(name, before)
        if is_view and made_in != self._place:
            self.findings.append(
                Finding(name, Harm.REPLACED, "is edited where it was first made", made_in, 1)
            )
        is_emptied = (is_replacing or name in self._gone) and not tree.expression
        if not is_view and (is_emptied or made_in != self._place):
            self._report(name, Harm.ROWS_LOST, "is dropped and made again, so its rows are lost")
        # Files in no known order may have made or altered it too.
        is_known = self._is_after(old.place) if old else before is None or name in self._gone
        is_known &= not tree.find(*_INHERITING) and not any(map(_is_star, tree.find_all(exp.Star)))
        uses = set(_uses(scope)) if is_view and self._binds_views else set()
        self._forget(name)
        self._tables[name] = _Table(self._place, is_known, uses)
        if not tree.expression:
            self._check_constraints(name, tree)

    def _check_replaced_view(self, name: str, before: Relation) -> None:
        after, dialect = self._script.contents(name), self._script.dialect
        if not (is_complete(before) and is_complete(after) and self._is_sure(name)):
            return
        for place, old in enumerate(before.columns):
            new = after.columns[place] if after.columns[place:] else None
            kinds = {kind_of(column.type, dialect) for column in (old, new or old)} - {None}
            if not new or new.name != old.name or len(kinds) > 1:
                what = f"is replaced by a view without {old.name} in the same place and type"
                self._report(name, Harm.REFUSED, what)
                return

    def _alter(self, name: str, tree: exp.Alter, scope: Scope) -> None:
        does, table = ddl.alteration_of(tree), self._tables.get(name)
        if not tree.args.get("exists"):
            self._check_exists(name)
        self._check_columns(name, does)
        if table:
            table.lost_columns |= does.dropped.keys()
            for column in sorted(table.lost_columns.intersection(does.added)):
                self._report(name, Harm.ROWS_LOST, f"drops and adds {column}, and loses its values")
            table.altered_in.add(self._place)
        self._forgive(name)
        renames = len(self._script.renames)
        resolve_statement(scope)
        self._check_constraints(name, tree)
        if does.renamed:
            self._rename(name, name, does.renamed)
        for old, new in self._script.renames[renames:]:
            self._forget(new)
            moved = self._tables[new] = self._remove(old) or _Table(self._place, False, set())
            moved.is_known &= self._is_sure(old)
            self._rename(old, new, {})

    def _check_columns(self, name: str, does: ddl.Alteration) -> None:
        for column in does.needed:
            if column not in does.added and self._has(name, column) is False:
                self._report(name, Harm.REFUSED, f"has no column {column} to alter or drop")
        for column in does.added:
            if column not in (*does.dropped, *does.renamed) and self._has(name, column):
                self._report(name, Harm.REFUSED, f"has a column {column} already")
        for column, cascades in does.dropped.items():
            self._take_away([name], column, "drop", cascades=cascades)
        for column in does.retyped:
            self._take_away([name], column, "retype", cascades=False)

    def _rename(self, old: str, new: str, columns: dict[str, str]) -> None:
        for name, view in self._views_on([old], STAR):
            view.uses = {(new, columns.get(c, c)) if t == old else (t, c) for t, c in view.uses}
            # A view that a file of its own makes again on each run must be edited to match.
            if self._is_in_order(view.place):
                self.followed.add((name, old, self._place))

    def _drop(self, names: Collection[str], *, cascades: bool) -> None:
        self._take_away(names, STAR, "drop", cascades=cascades)
        for name in names:
            self._forget(name)
            self._remove(name)
            self._gone.setdefault(name, (self._place, self._place))

    def _take_away(self, names: Collection[str], column: str, verb: str, *, cascades: bool) -> None:
        """Drop the views that hold on to something, or refuse to take it from them."""
        for name, view in list(self._views_on(names, column)):
            if name in names or name not in self._tables or not self._is_after(view.place):
                continue
            table = next(table for table in names if (table, column) in view.uses)
            what = table if column == STAR else f"{table}.{column}"
            if cascades:
                self._drop([name], cascades=True)
                self._report(name, Harm.VIEW_LOST, f"is dropped with {what}, and not made again")
            elif not self._has_called and self._is_sure(name):
                self._report(table, Harm.REFUSED, f"cannot {verb} {what} under the view {name}")

    def _views_on(self, names: Collection[str], column: str) -> Iterator[tuple[str, _Table]]:
        wanted = {(name, column) for name in names}
        return ((name, view) for name, view in self._tables.items() if view.uses & wanted)

    def _remove(self, name: str) -> _Table | None:
        if table := self._tables.pop(name, None):
            self._gone[name] = table.place, self._place
        return table

    def _forget(self, name: str) -> None:
        """Take back what was found of a name that is now made, or dropped on purpose."""
        self._forgive(name)
        self.findings = [f for f in self.findings if f[:2] != (name, Harm.VIEW_LOST)]
        self.followed = {found for found in self.followed if found[0] != name}

    def _forgive(self, name: str) -> None:
        """Take back a table's refusals in the files that may really run after this one."""
        table = self._tables.get(name)
        self.findings = [
            found
            for found in self.findings
            if found[:2] not in ((name, Harm.REFUSED), (name, Harm.UNKNOWN_TABLE))
            or self._is_in_order(found.place)
            or (table and table.place == found.place)
        ]

    def _check_exists(self, name: str) -> None:
        if name in self._tables or not self._is_sure(name):
            return
        if name not in self._gone:
            self._report(name, Harm.UNKNOWN_TABLE, "is altered, and nothing here makes it")
        elif self._is_in_order(self._gone[name][1]):
            self._report(name, Harm.REFUSED, "is altered after it is gone")

    def _check_constraints(self, name: str, tree: exp.Expr) -> None:
        for column in dict.fromkeys(ddl.constrained_columns(tree)):
            if self._has(name, column) is False:
                self._report(name, Harm.REFUSED, f"has no column {column} to index or constrain")
        for node, column in ddl.referenced_columns(tree):
            if self._has(other := self._script.names.table(node), column) is False:
                self._report(other, Harm.REFUSED, f"has no column {column} for a key of {name}")

    def _has(self, name: str, column: str) -> bool | None:
        """Tell whether a table has a column, if that is known."""
        table, held = self._tables.get(name), self._script.contents(name)
        is_known = table and table.is_known and is_complete(held) and self._is_sure(name, column)
        return bool(held.named(column)) if is_known else None

    def _is_sure(self, name: str, column: str = "") -> bool:
        """Tell whether every statement that may bear on a table, or a column, was followed."""
        leaf, about = words_in(name.rpartition(".")[2]), words_in(column)
        is_hidden = any(
            about <= said and (leaf <= said or bool(about and "execute" in said))
            for said in self._unread
        )
        return leaf <= self._wanted and not is_hidden

    def _is_in_order(self, earlier: str) -> bool:
        return earlier == self._place or precedes(earlier, self._place)

    def _is_after(self, earlier: str) -> bool:
        return self._is_last or self._is_in_order(earlier)

    def _report(self, name: str, harm: Harm, what: str) -> None:
        table = self._tables.get(name)
        is_in_order = not table or all(map(self._is_in_order, {table.place, *table.altered_in}))
        self.findings.append(Finding(name, harm, what, self._place, self._line, is_in_order))


def _uses(scope: Scope) -> Iterator[tuple[str, str]]:
    origins = (origin for write in scope.resolution.writes for origin in write.origins)
    for table, column in (*scope.resolution.named, *(origin[:2] for origin in origins)):
        yield from ((table, column.lower()), (table, STAR))


def _is_star(star: exp.Star) -> bool:
    return not isinstance(star.parent, exp.Count)
