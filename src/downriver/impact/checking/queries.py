"""Check each query of a statement as the resolver goes through it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from downriver.impact.checking import grouping
from downriver.impact.checking.engines import BOOLEAN, Use
from downriver.impact.checking.names import check_window, is_column
from downriver.impact.checking.results import Certainty, nearest, slip_for
from downriver.impact.checking.statements import (
    Reference,
    Statement,
    has_known_width,
    is_complete,
    is_placeholder,
    lacks,
    spelling,
    within,
)
from downriver.impact.checking.types import Operand, TypeChecker, kind_of, values_of
from downriver.sql.lineage.expressions import is_star
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Relation
from downriver.sql.lineage.scopes import Resolution, Scope
from downriver.sql.parsing import marked_position

_CLAUSES = ("where", "group", "having", "qualify", "order")
_PARTS_OF_FROM = (exp.From, exp.Join, exp.Subquery, exp.Table)
_TAKING_ONE_VALUE = (exp.Select, exp.Alias, exp.Binary, exp.In, exp.Coalesce, exp.Cast)


class CheckedScope(Scope):
    """A scope that gives every column a type where it can, and reports mistakes."""

    def __init__(self, resolution: Resolution, parent: Scope | None = None) -> None:
        assert isinstance(resolution, Statement)
        super().__init__(resolution, parent)
        self._statement, self._types = resolution, TypeChecker(resolution)
        self._reached_last: tuple[Column, Sequence[str], int] | None = None

    def type_of(self, value: exp.Expr) -> str | None:
        return self._types.check(value)

    def column(self, node: exp.Column) -> Column:
        place, aliases, name = self._statement.place(node), self.aliases, node.name.lower()
        if place.clause not in self._statement.engine.aliases_in:
            self.aliases = {}
        self._reached_last = None
        column = super().column(node)
        self.aliases = aliases
        is_alias = column is aliases.get(name)
        item = self._item(place.select, name) if is_alias else None
        if is_alias and not self.is_past_where and not self._are_sources_known:
            self._statement.has_unsure_alias = True
            column = replace(column, type=None)
        is_own = False
        if self._reached_last and not is_alias:
            base, path, level = self._reached_last
            # With no qualifier, a column that no table is known to have may be an outer one.
            is_own = level == self.level and bool(node.table or not level or self._owners(name))
            self._check_name(node, base, path)
        self._statement.references[id(node)] = Reference(column, is_own, item)
        return column

    def query(self, node: exp.Expr) -> Relation:
        rows = super().query(node)
        if isinstance(node, exp.SetOperation):
            self.resolution.relations[id(node)] = rows = self._stacked(node, rows)
        elif isinstance(node, exp.Subquery) and isinstance(node.parent, _TAKING_ONE_VALUE):
            self._check_is_one_value(node, rows)
        return rows

    def inspect(self, select: exp.Select, result: Relation) -> None:
        statement = self._statement
        for part in filter(None, map(select.args.get, _CLAUSES)):
            self._types.check(part)
        for join in _joins(select):
            if condition := join.args.get("on"):
                self._types.check(condition)
                self._types.need(condition, BOOLEAN, Use.CONDITION)
            for name in join.args.get("using") or ():
                self._check_using(name)
        for node in (node for item in select.expressions for node in within(item)):
            if isinstance(node, exp.Window):
                check_window(node, statement)
        is_spread = any(map(_is_spread, select.expressions))
        if not is_spread and not grouping.has_placeholder(select):
            grouping.check_placement(select, statement)
            grouping.check_grouped(select, statement, self._key_of)
        for item in select.expressions:
            if is_star(item) and isinstance(item, exp.Column) and not item.db:
                self._check_star(item)
        if any(map(is_star, select.expressions)):
            # The engine names the columns of a table function.
            result.is_partial = any(s.element or s.relation.is_partial for s in self.sources)
        result.is_partial |= is_spread

    def _reached(self, column: Column, path: Sequence[str], level: int) -> Column:
        self._reached_last = column, path, level
        return super()._reached(column, path, level)

    def _ambiguous(self, name: str, found: Sequence[Column]) -> Column:
        # Any table that may have it will do, for DuckDB's binder to find it in.
        return Column(name, found[0].origins)

    def _item(self, select: exp.Select | None, alias: str) -> exp.Expr | None:
        """Find the item that an alias means, unless a source may have a column of that name."""
        items = self._statement.outputs(select, alias)
        is_sure = len(items) == 1 and self._are_sources_known and not self._owners(alias)
        return items[0] if is_sure else None

    @property
    def _are_sources_known(self) -> bool:
        return all(is_complete(source.relation) for source in self.sources)

    def _owners(self, name: str) -> list[Column]:
        sources = (s for s in self._by_column.get(name, ()) if not s.hidden and not s.element)
        return [source.relation.named(name)[0] for source in sources]

    def _check_name(self, node: exp.Column, base: Column, path: Sequence[str]) -> None:
        if path and is_column(node, self._statement):
            self._check_fields(node, base, path)
            if len(path) == len(node.parts) - 1:
                self._check_qualifier(node)
        elif not node.table and self._is_ambiguous(node) and is_column(node, self._statement):
            what = f"names {spelling(node)}, which more than one of its sources has"
            self._statement.report(what, node)

    def _is_ambiguous(self, node: exp.Column) -> bool:
        key, name = node.name.lower(), self.name(node)
        if key in self.merged or self.script.dialect == "clickhouse":
            return False
        alike = [column for column in self._owners(key) if column.name.lower() == key]
        if len(alike) == 1 and not self._statement.engine.repeats_names:
            named = self._by_column[key][0].relation.named(name)
            alike = list({column.origins: column for column in named}.values())
        if len(alike) < 2 or (len({c.name for c in alike}) > 1 and node.this.args.get("quoted")):
            return False
        place = self._statement.place(node)
        is_output = (
            self._statement.outputs(place.select, key)
            if self.is_past_where
            else key in self.aliases
        )
        return not (is_output and place.clause in self._statement.engine.aliases_in)

    def _check_fields(self, node: exp.Column, struct: Column, path: Sequence[str]) -> None:
        names = [field.name.lower() for field in struct.fields]
        is_sure = names and {STAR, UNNAMED}.isdisjoint(names)
        is_sure = is_sure and all(marked_position(name) is None for name in names)
        fields = [field for field in struct.fields if field.name.lower() == path[0].lower()]
        if fields and path[1:]:
            self._check_fields(node, fields[0], path[1:])
        elif (is_sure and not fields) or kind_of(struct.type, self.script.dialect):
            what = f"names {spelling(node)}, and {struct.name.lower()} has no such field"
            self._statement.report(what, node, hint=nearest(path[0].lower(), names))

    def _check_star(self, star: exp.Column) -> None:
        """Check the `a` of `a.*`, which is a table or a struct."""
        name = star.table.lower()
        if self.source([name]) or name in self.aliases or is_placeholder(name):
            return
        sources = [source for scope in self._outwards() for source in scope.sources]
        if sources and all(
            lacks(source.relation, name) and not source.element for source in sources
        ):
            self._statement.report(f"names {name}, which is none of its tables", star)
        else:
            self._check_qualifier(star)

    def _check_qualifier(self, node: exp.Column) -> None:
        """Check the `a` of `a.b` where it is no table, and was taken for an unknown column."""
        name = node.parts[0].name.lower()
        sources = [source for scope in self._outwards() for source in scope.sources]
        is_unknown = any(source.relation.is_open for source in sources)
        if not is_unknown or any(s.element or s.relation.named(name) for s in sources):
            return
        if name in self.aliases or name in self.script.variables or name in ("new", "old"):
            return
        hint = slip_for(name, (source.alias for source in sources))
        tables = {(source.table or "").lower().rpartition(".")[2] for source in sources}
        certainty = Certainty.UNKNOWN
        if not self._statement.engine.has_fields:
            certainty = Certainty.CERTAIN
        elif hint or not name[2:] or name in tables or self.cte(name):
            certainty = Certainty.SUSPECT
        what = f"names {name}, which is none of its tables or of their known columns"
        self._statement.report(what, node, certainty, hint=hint, alias=name)

    def _check_using(self, name: exp.Expr) -> None:
        sides = self._owners(name.name.lower())
        if len(sides) == 2:
            first, second = (Operand(side.type, name, side.name.lower()) for side in sides)
            self._types.meet(first, second, Use.EQUALITY)
        elif len(sides) == 1 and all(
            is_complete(s.relation) and not s.element and not s.hidden for s in self.sources
        ):
            self._statement.report(f"names {name.name.lower()}, which its source lacks", name)

    def _check_is_one_value(self, node: exp.Subquery, rows: Relation) -> None:
        user = node.parent
        operands = user.iter_expressions() if isinstance(user, exp.Binary | exp.In) else ()
        is_row = any(
            not isinstance(o, exp.Column | exp.Literal) for o in operands if id(o) != id(node)
        )
        is_struct = bool(node.unnest().args.get("kind"))
        if has_known_width(rows) and rows.columns[1:] and not is_row and not is_struct:
            self._statement.report("has a subquery of several columns where one is needed", node)

    def _key_of(self, column: Column) -> frozenset[str] | None:
        """Give the primary key of the stored table that a column is read straight from."""
        stored = {source.table for source in self.sources}
        tables = {origin.table for origin in column.origins} & stored
        keys = {self._statement.constraints(table).key for table in tables} or {frozenset()}
        return keys.pop() if len(keys) == 1 else None

    def _stacked(self, node: exp.SetOperation, rows: Relation) -> Relation:
        """Check that the branches of a set operation line up, and give its columns their types."""
        links: list[exp.Expr] = [node]
        while isinstance(links[-1].this, exp.SetOperation):
            links.append(links[-1].this)
        queries = [links[-1].this, *(link.expression for link in reversed(links))]
        branches = [self.resolution.relations[id(query)] for query in queries]
        widths = {len(branch.columns) for branch in branches if has_known_width(branch)}
        is_by_name = any(link.args.get("by_name") for link in links)
        if len(widths) > 1 and not is_by_name:
            what = f"has a {node.key.upper()} of different numbers of columns"
            self._statement.report(what, queries[-1])
        types: list[str | None] = [None] * len(rows.columns)
        if widths == {len(types)} and all(map(has_known_width, branches)) and not is_by_name:
            values = map(values_of, queries, branches)
            types = [self._types.merged(alike, Use.UNION) for alike in zip(*values, strict=True)]
        columns = [replace(c, type=type_) for c, type_ in zip(rows.columns, types, strict=True)]
        return replace(rows, columns=columns)


def _joins(node: exp.Expr) -> Iterator[exp.Join]:
    """Give a query's joins, with those in brackets, as PostgreSQL writes a view's."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, exp.Join):
            yield node
        inner = [*(node.args.get("joins") or ()), node.args.get("from_"), node.this]
        waiting += (part for part in inner if isinstance(part, _PARTS_OF_FROM))


def _is_spread(item: exp.Expr) -> bool:
    """Recognise an item that the engine may spread over several columns."""
    value = item.unalias()
    if isinstance(value, exp.Dot):
        return isinstance(value.expression, exp.Star)
    stars = (node for node in within(value) if isinstance(node, exp.Columns))
    return isinstance(value, exp.Explode | exp.Unnest | exp.Inline) or any(stars)
