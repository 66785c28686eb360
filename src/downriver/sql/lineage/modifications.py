"""Resolve INSERT, UPDATE, DELETE and MERGE: which values reach which columns of the target."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.dialects import TSQL_FAMILY
from downriver.sql.lineage.canonical import opaque
from downriver.sql.lineage.ddl import Target, target_of
from downriver.sql.lineage.expressions import add_indirect, origins_of, output_columns
from downriver.sql.lineage.from_clause import add_joins, add_sources, source_of
from downriver.sql.lineage.queries import add_from_clause, query_relation, with_ctes
from downriver.sql.lineage.relations import STAR, Column, Relation, reading
from downriver.sql.lineage.scopes import Scope, Source


def relation_of(node: exp.Expr, outer: Scope) -> Relation:
    """Resolve the rows of a query, or those that a modification returns."""
    if not (resolve := MODIFICATIONS.get(type(node))):
        return query_relation(node, outer)
    returned = resolve(node, scope := with_ctes(node, outer))
    return opaque(returned, scope, node) if node.parent else returned


def _insert(node: exp.Insert, scope: Scope, rows: Relation | None = None) -> Relation:
    target = target_of(node.this, scope)
    if rows is None:
        query = node.expression or node.args.get("source")
        rows = scope.query(query) if query else Relation([])
    columns = target.filled(rows, by_name=bool(node.args.get("by_name")))
    scope.indirect |= rows.indirect
    table = _add_target(target, scope)
    add_indirect(node.args.get("where"), scope, Role.FILTER)
    if conflict := node.args.get("conflict"):
        columns += _upsert(conflict.copy(), node, target, Relation(columns), scope)
    scope.write(target.name, scope.relation(columns))
    return _returned(node, table, scope)


def _upsert(
    conflict: exp.Expr, node: exp.Insert, target: Target, proposed: Relation, outer: Scope
) -> list[Column]:
    scope = outer.child()
    _add_target(target, scope)
    for alias in ("excluded", node.expression.alias.lower() if node.expression else ""):
        scope.add(Source(alias, Relation([*proposed.columns, Column(STAR)]), hidden=True))
    for call in list(conflict.find_all(exp.Anonymous)):
        if call.name.upper() == "VALUES" and call.expressions:
            call.replace(exp.column(call.expressions[0].name, "excluded"))
    if isinstance(query := node.expression, exp.Select) and conflict.args.get("duplicate"):
        # MySQL lets the assignments name the tables that the query reads.
        inner = with_ctes(query, outer)
        add_from_clause(query, inner)
        scope.parent = inner
    for key in conflict.args.get("conflict_keys") or []:
        key = key.this if isinstance(key, exp.Ordered) else key
        add_indirect(exp.column(key) if isinstance(key, exp.Identifier) else key, scope, Role.JOIN)
    add_indirect(conflict.args.get("where"), scope, Role.FILTER)
    columns = [column for _, column in _assigned(conflict.expressions, scope)]
    outer.indirect |= scope.indirect
    return target.in_own_case(columns)


def _insert_many(node: exp.MultitableInserts, outer: Scope) -> Relation:
    source = source_of(node.args["source"], outer)
    for branch in node.expressions:
        scope = outer.child()
        scope.add(source)
        insert = branch.this if isinstance(branch, exp.ConditionalInsert) else branch
        for condition in _conditions(node, branch):
            add_indirect(condition, scope, Role.FILTER)
        if isinstance(query := insert.expression, exp.Select) and not query.args.get("from_"):
            query = query.copy()
            query.set("from_", exp.From(this=node.args["source"].copy()))
        rows = scope.query(query) if query else source.relation
        _insert(insert, outer.child(), Relation(rows.columns, rows.indirect | scope.indirect))
    return Relation([])


def _conditions(node: exp.MultitableInserts, branch: exp.Expr) -> list[exp.Expr]:
    """Give the WHEN conditions that decide which rows a branch gets."""
    if not isinstance(branch, exp.ConditionalInsert):
        return []
    earlier = node.expressions[: (branch.index or 0) + 1]
    conditions = [other.expression for other in earlier if other.expression]
    is_exclusive = node.text("kind").upper() == "FIRST" or branch.args.get("else_")
    return conditions if is_exclusive else conditions[-1:]


def _update(node: exp.Update, scope: Scope) -> Relation:
    source = node.args.get("from_")
    table = _add_modified(node.this, [source.this] if source else [], scope)
    add_joins(node, scope)
    assigned = _assigned(node.expressions, scope)
    _filter_rows(node, scope)
    by_table: dict[str | None, list[Column]] = {}
    for qualifier, column in assigned:
        # MySQL's UPDATE can assign to any of the tables that it joins.
        owner = (scope.source([qualifier]) if qualifier else None) or table
        stored = [o.column for found in owner.relation.named(column.name) for o in found.origins]
        renamed = column.renamed(stored[0]) if len(stored) == 1 else column
        by_table.setdefault(owner.table, []).append(renamed)
    for name, columns in by_table.items():
        _write(name, columns, scope)
    return _returned(node, table, scope)


def _delete(node: exp.Delete, scope: Scope) -> Relation:
    others = [*(node.args.get("using") or [])]
    named = node.args.get("tables") or []
    if named and node.this:
        others.insert(0, node.this)
    table = _add_modified(named[0] if named else node.this, others, scope)
    _filter_rows(node, scope)
    for source in [table, *filter(None, (scope.source([other.name]) for other in named[1:]))]:
        _write(source.table, [], scope)
    return _returned(node, table, scope)


def _merge(node: exp.Merge, scope: Scope) -> Relation:
    target = target_of(node.this, scope)
    table = _add_target(target, scope)
    add_sources(node.args["using"], scope)
    incoming = scope.child()
    for source in scope.sources[1:]:
        incoming.add(source)
    add_indirect(node.args.get("on"), scope, Role.JOIN)
    for key in node.args.get("using_cond") or []:
        for side in (table, *incoming.sources):
            add_indirect(exp.column(key.name, side.alias), scope, Role.JOIN)
    columns: list[Column] = []
    for when in node.args["whens"].expressions:
        action = when.args["then"]
        sees = incoming if isinstance(action, exp.Insert) else scope
        add_indirect(when.args.get("condition"), sees, Role.FILTER)
        add_indirect(action.args.get("where"), sees, Role.FILTER)
        columns += _merged(action, target, incoming, scope)
    scope.indirect |= incoming.indirect
    _write(target.name, columns, scope)
    return _returned(node, table, scope)


def _merged(action: exp.Expr, target: Target, incoming: Scope, scope: Scope) -> list[Column]:
    if not isinstance(action, exp.Insert | exp.Update):
        return []
    everything = Relation(incoming.columns)
    if isinstance(action, exp.Update):
        if not action.expressions or isinstance(action.expressions[0], exp.Star):
            return target.filled(everything, by_name=True)
        return target.in_own_case([column for _, column in _assigned(action.expressions, scope)])
    if not action.expression:
        return target.filled(everything, by_name=isinstance(action.this, exp.Star))
    listed = action.this.expressions if isinstance(action.this, exp.Tuple) else []
    values = output_columns(action.expression.expressions, incoming)
    return replace(target, listed=scope.names(listed)).filled(Relation(values))


def _add_target(target: Target, scope: Scope) -> Source:
    """Bring the rows that a statement changes into scope, which does not count as a read."""
    relation = Relation(scope.script.relation(target.name).columns)
    scope.add(source := Source(target.alias, relation, target.name))
    return source


def _add_modified(node: exp.Expr, others: Sequence[exp.Expr], scope: Scope) -> Source:
    """Bring a modified table into scope. It may go by an alias that the FROM clause gives it."""
    if scope.script.dialect in TSQL_FAMILY and (cte := scope.cte(node.name.lower())):
        # T-SQL modifies the table that the CTE reads.
        tables = {origin.table for origin in cte.indirect}
        source = Source(node.name.lower(), cte, tables.pop() if len(tables) == 1 else None)
        scope.add(source)
        for other in others:
            add_sources(other, scope)
        return source
    restated = _restated(node, others)
    target = target_of(restated or node, scope)
    was_read = target.name in scope.script.reads
    if restated is None:
        _add_target(target, scope)
        add_joins(node, scope)
    for other in others:
        add_sources(other, scope)
    if restated and not was_read and sum(s.table == target.name for s in scope.sources) == 1:
        scope.indirect -= reading([target.name])
        scope.script.reads.discard(target.name)
    return scope.source([target.alias]) or _add_target(target, scope)


def _restated(node: exp.Expr, others: Sequence[exp.Expr]) -> exp.Expr | None:
    joined = [join.this for other in others for join in other.args.get("joins") or []]
    for table in [] if node.alias else [*others, *joined]:
        same_name = table.alias_or_name.lower() == node.name.lower()
        if isinstance(table, exp.Table) and same_name and node.text("db") in ("", table.db):
            return table
    return None


def _filter_rows(node: exp.Expr, scope: Scope) -> None:
    add_indirect(node.args.get("where"), scope, Role.FILTER)
    add_indirect(node.args.get("order"), scope, Role.SORT)


def _assigned(assignments: Sequence[exp.Expr], scope: Scope) -> list[tuple[str, Column]]:
    """Give each assigned column's qualifier, and the column with its new value's origins."""
    assigned = []
    for assignment in assignments:
        left, right = assignment.this, assignment.expression
        if not isinstance(assignment, exp.EQ):
            scope.report("cannot read an assignment")
            continue
        targets = left.expressions if isinstance(left, exp.Tuple) else [left]
        if len(targets) > 1 and isinstance(right, exp.Query):
            row = scope.query(right)
            scope.indirect |= row.indirect
            values = [column.origins for column in row.columns if not row.is_open]
        else:
            cells = right.expressions if len(targets) > 1 else [right]
            values = [origins_of(cell, scope) for cell in cells]
        for place, origins in zip(targets, values, strict=False):
            if column := place.find(exp.Column):
                is_field = column.table and scope.source([column.table]) is None
                name = scope.name(column.parts[0] if is_field else column)
                assigned.append(("" if is_field else column.table, Column(name, origins)))
    return assigned


def _write(table: str | None, columns: list[Column], scope: Scope) -> None:
    if table is None:
        scope.report("cannot tell which table is modified")
    else:
        scope.write(table, scope.relation(Target(table, scope).in_own_case(columns)))


def _returned(node: exp.Expr, table: Source, scope: Scope) -> Relation:
    returning = node.args.get("returning")
    if returning is None:
        return Relation([])
    for alias in ("inserted", "deleted", "old", "new"):
        scope.add(Source(alias, table.relation, table.table, hidden=True))
    tables = [table.table] if table.table else []
    rows = Relation(output_columns(returning.expressions, scope), reading(tables) | scope.indirect)
    if returning.args.get("into"):
        scope.report("cannot follow the rows of OUTPUT … INTO or RETURNING … INTO")
    return rows


MODIFICATIONS: dict[type[exp.Expr], Callable[[Any, Scope], Relation]] = {
    exp.Insert: _insert,
    exp.MultitableInserts: _insert_many,
    exp.Update: _update,
    exp.Delete: _delete,
    exp.Merge: _merge,
}
