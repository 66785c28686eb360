"""The relation that a query makes."""

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.expressions import origins_of, steer, without_column
from downriver.sql.lineage.from_clause import (
    add_joins,
    add_sources,
    by_position,
    pivot_scope,
    pivoted,
    source_of,
    with_column_names,
)
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Relation, through
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.lineage.select_list import merged_fields, output_columns
from downriver.sql.parsing import UnreadableError
from downriver.sql.text.tokens import words

# MERGED sql.lineage.set_operations
# Combine the two sides of a UNION, an INTERSECT or an EXCEPT.


def combined(operation: exp.Expr, left: Relation, right: Relation, scope: Scope) -> Relation:
    steering = left.steering | right.steering
    scope.resolution.spend(len(left.columns) + len(steering) // 10)
    if not isinstance(operation, exp.Union):
        steering |= through(left.origins | right.origins, Role.FILTER, ["comparison"])
    elif operation.args.get("distinct"):
        steering |= through(left.origins | right.origins, Role.GROUP_BY)
    if isinstance(operation, exp.Except):
        return Relation(left.columns, steering)
    pair = _by_name if operation.args.get("by_name") else _by_position
    return Relation(pair(left, right, scope), steering)


def _by_position(left: Relation, right: Relation, scope: Scope) -> list[Column]:
    stars = [[column.name == STAR for column in side.columns] for side in (left, right)]
    others = right.columns
    if stars[0] != stars[1]:
        if left.is_open:
            scope.whole(left.named(STAR), Role.IDENTITY)
            scope.script.report("cannot line up the sides of a set operation")
            return left.columns
        others = by_position(right, [column.name for column in left.columns], scope)
    return [_both(column, other) for column, other in zip(left.columns, others, strict=True)]


def _by_name(left: Relation, right: Relation, _: Scope) -> list[Column]:
    def counterpart(column: Column, side: Relation) -> Column:
        found = side.named(column.name) or [s.member(column.name) for s in side.stars(column.name)]
        return found[0] if len(found) == 1 else Column(column.name)

    only_right = [column for column in right.columns if not left.named(column.name)]
    return [_both(column, counterpart(column, right)) for column in left.columns] + [
        _both(column, counterpart(column, left)) for column in only_right
    ]


def _both(first: Column, second: Column) -> Column:
    shared_type = first.type if first.type == second.type else None
    fields = merged_fields([first.fields, second.fields]) if first.fields else ()
    return Column(first.name, first.origins | second.origins, shared_type, first.excluded, fields)


# MERGED sql.lineage.queries

_RECURSIVE_WITHOUT_SAYING = words("fabric oracle snowflake sqlite tsql")


def query_relation(node: exp.Expr, outer: Scope) -> Relation:
    scope = with_ctes(node, outer)
    if isinstance(node, exp.Select):
        return _select(node, scope)
    if isinstance(node, exp.SetOperation):
        return _sorted(node, _set_operation(node, scope), scope)
    if isinstance(node, exp.Subquery | exp.Paren):
        return _sorted(node, scope.query(node.this), scope)
    if isinstance(node, exp.Values):
        return _values(node, scope)
    if isinstance(node, exp.Pivot):
        return pivoted(source_of(node.this, scope), node, scope)
    if isinstance(node, exp.Table):
        add_sources(node, scope)
        return Relation(scope.columns, frozenset(scope.steering))
    raise UnreadableError(f"cannot follow data through {node.key.upper()}")


def with_ctes(node: exp.Expr, outer: Scope) -> Scope:
    """A new scope within `outer`, which knows the node's common table expressions."""
    scope = outer.child()
    clause = node.args.get("with_") or exp.With()
    for cte in clause.expressions:
        name = cte.alias.lower()
        may_recur = (
            clause.args.get("recursive") or scope.script.dialect in _RECURSIVE_WITHOUT_SAYING
        )
        if cte.args.get("scalar"):
            scope.merged[name] = _scalar_cte(cte, node, scope)
        elif may_recur and _is_recursive(cte):
            _add_recursive(cte, scope)
        else:
            scope.ctes[name] = _named(cte, scope.query(cte.this), scope)
    return scope


def _scalar_cte(cte: exp.CTE, query: exp.Expr, scope: Scope) -> Column:
    """ClickHouse's `WITH expression AS name` may use the columns of the query it precedes."""
    inner = scope.child()
    source = query.args.get("from_")
    if source and cte.this.find(exp.Column) and not isinstance(cte.this, exp.Query):
        add_sources(source.this, inner)
    column = Column(cte.alias, origins_of(cte.this, inner))
    scope.steering |= inner.steering
    return column


def _named(cte: exp.CTE, relation: Relation, scope: Scope) -> Relation:
    names = [scope.script.names.column(name) for name in cte.args["alias"].columns]
    return with_column_names(relation, names, scope) if names else relation


def _is_recursive(cte: exp.CTE) -> bool:
    body = cte.this.unnest()
    return isinstance(body, exp.SetOperation) and any(
        not table.db and table.name.lower() == cte.alias.lower()
        for table in body.find_all(exp.Table)
    )


def _add_recursive(cte: exp.CTE, scope: Scope) -> None:
    """Start from the first branch, and go round until no new origin reaches a column."""
    anchor = cte.this.unnest()
    while isinstance(anchor, exp.SetOperation):
        anchor = anchor.this
    name = cte.alias.lower()
    relation = _named(cte, scope.query(anchor), scope)
    while scope.ctes.get(name) != relation:
        scope.resolution.spend(1_000)
        scope.ctes[name] = relation
        relation = _named(cte, scope.query(cte.this), scope)


def _set_operation(node: exp.SetOperation, scope: Scope) -> Relation:
    chain: list[exp.Expr] = [node]
    while isinstance(chain[-1].this, exp.SetOperation):
        chain.append(chain[-1].this)
    relation = scope.query(chain[-1].this)
    for operation in reversed(chain):
        relation = combined(operation, relation, scope.query(operation.expression), scope)
    return relation


def _sorted(node: exp.Expr, relation: Relation, scope: Scope) -> Relation:
    scope.add(Source("", relation))
    _sort(node, relation.columns, scope)
    return Relation(relation.columns, frozenset(scope.steering))


def _values(node: exp.Values, scope: Scope) -> Relation:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    columns = []
    for position, cells in enumerate(zip(*rows, strict=False)):
        origins = frozenset().union(*[origins_of(cell, scope) for cell in cells])
        is_numbered = scope.script.dialect in ("postgres", "snowflake", "sqlite")
        name = f"column{position + 1}" if is_numbered else f"{UNNAMED}{position}"
        columns.append(Column(name, origins))
    return Relation(columns, frozenset(scope.steering))


def _select(node: exp.Select, scope: Scope) -> Relation:
    args = node.args
    if source := args.get("from_"):
        add_sources(source.this, scope)
    add_joins(node, scope)
    for reshaping in filter(None, [*(args.get("pivots") or []), args.get("match")]):
        pivot_scope(reshaping, scope)
    scope.windows = {window.name.lower(): window for window in args.get("windows") or []}
    columns = output_columns(node.expressions, scope)
    for excluded in args.get("exclude") or []:
        columns = without_column(columns, scope.script.names.column(excluded), scope)
    for key in ("prewhere", "where", "connect"):
        steer(args.get(key), scope, Role.FILTER)
    scope.sees_aliases = True
    _group(node, columns, scope)
    for key in ("having", "qualify"):
        steer(args.get(key), scope, Role.FILTER)
    _sort(node, columns, scope)
    if args.get("kind") == "VALUE" and len(columns) == 1 and _is_table(node):
        columns = list(columns[0].fields) or [
            Column(STAR, through(columns[0].origins, Role.TRANSFORMATION, ["field"]))
        ]
    return Relation(columns, frozenset(scope.steering))


def _is_table(query: exp.Select) -> bool:
    """As opposed to a value within an expression."""
    user = query.parent.parent if isinstance(query.parent, exp.Subquery) else query.parent
    return user is None or isinstance(user, exp.CTE | exp.From | exp.Join | exp.Create)


def _group(node: exp.Select, columns: list[Column], scope: Scope) -> None:
    if group := node.args.get("group"):
        for key in group.iter_expressions():
            _steer_by_key(key, columns, scope, Role.GROUP_BY)
        if group.args.get("all"):
            for item in node.expressions:
                if not item.find(exp.AggFunc):
                    steer(item, scope, Role.GROUP_BY)
    if distinct := node.args.get("distinct"):
        if on := distinct.args.get("on"):
            _steer_by_key(on, columns, scope, Role.GROUP_BY)
        else:
            scope.steering |= through(Relation(columns).origins, Role.GROUP_BY)


def _sort(node: exp.Expr, columns: list[Column], scope: Scope) -> None:
    outputs = Relation(columns)
    for clause in filter(None, map(node.args.get, ("order", "sort", "cluster", "distribute"))):
        for item in clause.expressions:
            key = item.this if isinstance(item, exp.Ordered) else item
            is_bare = isinstance(key, exp.Column) and not key.table
            if key.name.upper() == "ALL" and (is_bare or isinstance(key, exp.Var)):
                scope.steering |= through(outputs.origins, Role.SORT)
            elif is_bare and (found := outputs.named(key.name)):
                scope.steering |= through(scope.mention(found[0]).origins, Role.SORT)
            else:
                _steer_by_key(key, columns, scope, Role.SORT)
    for clause in ("limit", "offset"):
        steer(node.args.get(clause), scope, Role.FILTER)


def _steer_by_key(key: exp.Expr, columns: list[Column], scope: Scope, role: Role) -> None:
    if isinstance(key, exp.Tuple | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Paren):
        for member in key.iter_expressions():
            _steer_by_key(member, columns, scope, role)
    elif isinstance(key, exp.Literal) and key.is_int:
        leading = columns[: int(key.name)]
        if any(column.name == STAR for column in leading):
            scope.whole(leading, role)
        elif leading and len(leading) == int(key.name):
            scope.steering |= through(leading[-1].origins, role)
    else:
        steer(key, scope, role)
