"""Resolve a query: its CTEs, its clauses in the order that they apply, and set operations."""

from dataclasses import replace
from itertools import groupby, takewhile

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.fingerprints import digest
from downriver.sql.lineage import canonical, from_clause
from downriver.sql.lineage.canonical import opaque, term_of
from downriver.sql.lineage.expressions import (
    add_indirect,
    excluding,
    merged_fields,
    origins_of,
    output_columns,
)
from downriver.sql.lineage.relations import (
    STAR,
    UNNAMED,
    Aspect,
    Clause,
    Column,
    Relation,
    joined_terms,
    rows_before,
    through,
)
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.parsing import UnreadableError
from downriver.sql.text.tokens import words

_RECURSIVE_WITHOUT_SAYING = words("fabric oracle snowflake sqlite tsql")
_KEY_LISTS = (exp.Tuple, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Paren)


def query_relation(node: exp.Expr, outer: Scope) -> Relation:
    scope = with_ctes(node, outer)
    if isinstance(node, exp.Select):
        return _select(node, scope)
    if isinstance(node, exp.SetOperation):
        return _sorted(node, _set_operation(node, scope), scope)
    if isinstance(node, exp.Subquery | exp.Paren):
        return _sorted(node, scope.query(node.this), scope)
    if isinstance(node, exp.Values):
        return opaque(_values(node, scope), scope, node)
    if isinstance(node, exp.Pivot):
        return from_clause.pivoted(from_clause.source_of(node.this, scope), node, scope)
    if isinstance(node, exp.Table):
        from_clause.add_sources(node, scope)
        return from_clause.all_columns(scope)
    if isinstance(node, exp.Column) and (macro := scope.name(node)).startswith("{"):
        scope.report(f"cannot see the query that {macro} stands for")
        return opaque(Relation([Column(STAR)]), scope, macro)
    raise UnreadableError(f"cannot follow data through {node.key.upper()}")


def with_ctes(node: exp.Expr, outer: Scope) -> Scope:
    """Make a scope within `outer` that knows the node's common table expressions."""
    scope = outer.child()
    if not (clause := node.args.get("with_")):
        return scope
    may_recur = clause.args.get("recursive") or scope.script.dialect in _RECURSIVE_WITHOUT_SAYING
    for cte in clause.expressions:
        name = cte.alias.lower()
        if cte.args.get("scalar"):
            scope.merged[name] = _scalar_cte(cte, node, scope)
        elif may_recur and _is_recursive(cte):
            _add_recursive(cte, scope)
        else:
            scope.ctes[name] = from_clause.with_alias_columns(scope.query(cte.this), cte, scope)
    return scope


def add_from_clause(node: exp.Expr, scope: Scope) -> None:
    if source := node.args.get("from_"):
        from_clause.add_sources(source.this, scope)
    from_clause.add_joins(node, scope)


def stacked(branches: list[Relation], scope: Scope, *, by_name: bool) -> Relation:
    """Put the rows of several relations one after another, as UNION ALL does."""
    first = branches[0]
    if by_name:
        names = {c.name.lower(): c.name for b in reversed(branches) for c in b.columns}
        order = dict.fromkeys(c.name.lower() for branch in branches for c in branch.columns)
        aligned = [[_counterpart(names[key], branch) for key in order] for branch in branches]
    else:
        aligned = [first.columns, *(_aligned(branch, first, scope) for branch in branches[1:])]
    indirect = frozenset().union(*[branch.indirect for branch in branches])
    scope.resolution.spend(len(aligned) * len(aligned[0]) + len(indirect) // 10)
    return Relation(
        [_any_of(alike) for alike in zip(*aligned, strict=True)],
        indirect,
        frozenset().union(*[rows_before(f"#{n}", b.rows) for n, b in enumerate(branches)]),
        is_partial=any(branch.is_partial for branch in (branches if by_name else [first])),
    )


def _scalar_cte(cte: exp.CTE, query: exp.Expr, scope: Scope) -> Column:
    """Resolve ClickHouse's `WITH expression AS name`, which may use its query's columns."""
    inner = scope.child()
    source = query.args.get("from_")
    if source and cte.this.find(exp.Column) and not isinstance(cte.this, exp.Query):
        from_clause.add_sources(source.this, inner)
    column = Column(cte.alias, origins_of(cte.this, inner), term=term_of(cte.this, inner))
    scope.indirect |= inner.indirect
    return column


def _is_recursive(cte: exp.CTE) -> bool:
    body = cte.this.unnest()
    names = (table.name.lower() for table in body.find_all(exp.Table) if not table.db)
    return isinstance(body, exp.SetOperation) and cte.alias.lower() in names


def _add_recursive(cte: exp.CTE, scope: Scope) -> None:
    """Resolve a recursive CTE: go round from its first branch until no new origin arrives."""
    anchor = cte.this.unnest()
    while isinstance(anchor, exp.SetOperation):
        anchor = anchor.this
    name = cte.alias.lower()
    relation, origins = from_clause.with_alias_columns(scope.query(anchor), cte, scope), None
    while origins != (origins := (relation.indirect, [c.origins for c in relation.columns])):
        scope.resolution.spend(1_000)
        # Terms would grow with every round, so the CTE sees its own columns by position alone.
        numbered = enumerate(relation.columns)
        columns = [c.with_term(c.term and f"recursion#{n}") for n, c in numbered]
        scope.ctes[name] = replace(relation, columns=columns, rows=frozenset(), key=None)
        relation = from_clause.with_alias_columns(scope.query(cte.this), cte, scope)
    if scope.script.is_canonical:
        relation = replace(relation, rows=relation.rows | {Clause(Aspect.OTHER, relation.term)})
    scope.ctes[name] = relation


def _set_operation(node: exp.SetOperation, scope: Scope) -> Relation:
    chain: list[exp.Expr] = [node]
    while isinstance(chain[-1].this, exp.SetOperation):
        chain.append(chain[-1].this)
    relation = scope.query(chain[-1].this)
    # A run of the same operator is combined at once, since generated SQL has thousands.
    for _, run in groupby(reversed(chain), _operator):
        links = list(run)
        branches = [relation, *(scope.query(link.expression) for link in links)]
        relation = _combined(links[0], branches, scope)
    return relation


def _operator(link: exp.Expr) -> list[object]:
    return [link.key, *map(link.args.get, ("distinct", "by_name", "side", "kind", "on"))]


def _combined(operator: exp.Expr, branches: list[Relation], scope: Scope) -> Relation:
    by_name, is_distinct = bool(operator.args.get("by_name")), operator.args.get("distinct")
    if isinstance(operator, exp.Except):
        indirect = frozenset().union(*[branch.indirect for branch in branches])
        result = replace(branches[0], indirect=indirect)
    else:
        result = stacked(branches, scope, by_name=by_name)
    origins = [origin for branch in branches for origin in branch.origins]
    scope.resolution.spend(len(origins))
    if not isinstance(operator, exp.Union):
        result.indirect |= through(origins, Role.FILTER, ["comparison"])
    elif is_distinct:
        result.indirect |= through(origins, Role.GROUP_BY)
    if not scope.script.is_canonical:
        return result
    if not isinstance(operator, exp.Union):
        terms = [branch.named_term if by_name else branch.term for branch in branches]
        result.rows |= {Clause(Aspect.FILTER, digest([operator.key, *terms]))}
    result = canonical.with_options(result, operator, scope)
    return canonical.grouped(result, [c.text for c in result.columns]) if is_distinct else result


def _aligned(branch: Relation, first: Relation, scope: Scope) -> list[Column]:
    """Give a branch's column for each of the first branch's."""
    if [c.name == STAR for c in branch.columns] == [c.name == STAR for c in first.columns]:
        return branch.columns
    if not first.is_open:
        return from_clause.by_position(branch, [column.name for column in first.columns], scope)
    scope.whole(first.named(STAR), Role.IDENTITY)
    scope.report("cannot line up the sides of a set operation")
    return [column.with_term(branch.term) for column in first.columns]


def _counterpart(name: str, branch: Relation) -> Column:
    found = branch.find(name)
    if len(found) == 1:
        return found[0] if found[0].name == name else found[0].renamed(name)
    return Column(name, term=joined_terms([column.text for column in found]))


def _any_of(alike: tuple[Column, ...]) -> Column:
    first = alike[0]
    return Column(
        first.name,
        frozenset().union(*[column.origins for column in alike]),
        first.type if all(column.type == first.type for column in alike) else None,
        first.excluded,
        merged_fields([column.fields for column in alike]) if first.fields else (),
        joined_terms([column.text for column in alike]),
        joined_terms([column.uncast or column.text for column in alike]),
    )


def _sorted(node: exp.Expr, relation: Relation, scope: Scope) -> Relation:
    """Apply the ORDER BY and LIMIT that follow a set operation or a bracket."""
    scope.add(Source("", relation))
    order = _sort(node, relation, scope)
    relation = replace(relation, indirect=frozenset(scope.indirect))
    return canonical.limited(node, relation, order, scope)


def _values(node: exp.Values, scope: Scope) -> Relation:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    columns = []
    for position, cells in enumerate(zip(*rows, strict=False)):
        origins = frozenset().union(*[origins_of(cell, scope) for cell in cells])
        is_numbered = scope.script.dialect in ("postgres", "snowflake", "sqlite")
        name = f"column{position + 1}" if is_numbered else f"{UNNAMED}{position}"
        columns.append(Column(name, origins))
    return scope.relation(columns)


def _select(node: exp.Select, scope: Scope) -> Relation:
    args = node.args
    add_from_clause(node, scope)
    for reshaping in filter(None, [*(args.get("pivots") or []), args.get("match")]):
        from_clause.pivot_scope(reshaping, scope)
    scope.windows = {window.name.lower(): window for window in args.get("windows") or []}
    scope.where = args.get("where")
    columns = excluding(output_columns(node.expressions, scope), args.get("exclude") or [], scope)
    outputs = Relation(columns)
    for key in ("prewhere", "where", "connect"):
        add_indirect(args.get(key), scope, Role.FILTER)
    scope.rows |= canonical.filters(scope.where, scope)
    scope.is_past_where = True
    groups, on = _group(node, outputs, scope), _distinct(node, outputs, scope)
    for key in ("having", "qualify"):
        add_indirect(args.get(key), scope, Role.FILTER)
    order = _sort(node, outputs, scope)
    if args.get("kind") == "VALUE" and len(columns) == 1 and _is_table(node):
        origins = through(columns[0].origins, Role.TRANSFORMATION, ["field"])
        fields, term = columns[0].fields or [Column(STAR, origins)], columns[0].term
        columns = [replace(field, term=term and f"{term}.{field.name}") for field in fields]
    result = scope.relation(columns)
    scope.inspect(node, result)
    if scope.script.is_canonical:
        result = canonical.selected(node, result, groups, on + order, scope)
    return canonical.limited(node, result, order, scope)


def _is_table(query: exp.Select) -> bool:
    """Tell a query that gives rows from one that gives a value within an expression."""
    user = query.parent.parent if isinstance(query.parent, exp.Subquery) else query.parent
    return user is None or isinstance(user, exp.CTE | exp.From | exp.Join | exp.Create)


def _group(node: exp.Select, outputs: Relation, scope: Scope) -> list[str]:
    """Add GROUP BY to the scope, and give the terms of its keys."""
    terms = []
    if group := node.args.get("group"):
        keys = _Keys(outputs, Role.GROUP_BY, scope)
        terms = [keys.add(key) for key in group.iter_expressions()]
        terms += ["totals"] * bool(group.args.get("totals"))
        for item in node.expressions if group.args.get("all") else ():
            if not canonical.has(item, (exp.AggFunc,)):
                add_indirect(item, scope, Role.GROUP_BY)
                terms.append(term_of(item, scope))
    return terms


def _distinct(node: exp.Select, outputs: Relation, scope: Scope) -> str:
    """Add DISTINCT to the scope, and give the term of its ON."""
    if distinct := node.args.get("distinct"):
        if on := distinct.args.get("on"):
            return _Keys(outputs, Role.GROUP_BY, scope).add(on)
        scope.indirect |= through(outputs.origins, Role.GROUP_BY)
    return ""


def _sort(node: exp.Expr, outputs: Relation, scope: Scope) -> str:
    """Add ORDER BY and LIMIT to the scope, and give the canonical text of the order."""
    terms = []
    for clause in filter(None, map(node.args.get, ("order", "sort", "cluster", "distribute"))):
        keys = _Keys(outputs, Role.SORT, scope)
        for item in clause.expressions:
            key = item.this if isinstance(item, exp.Ordered) else item
            is_bare = isinstance(key, exp.Column) and not key.table
            if key.name.upper() == "ALL" and (is_bare or isinstance(key, exp.Var)):
                term = keys.use(Column(STAR, outputs.origins, term=outputs.term))
            elif is_bare and (found := outputs.named(key.name)):
                term = keys.use(scope.mention(found[0]))
            else:
                term = keys.add(key)
            direction = [bool(item.args.get(flag)) for flag in ("desc", "nulls_first")]
            terms.append(term and f"{term}{direction}")
    for clause in ("limit", "offset"):
        add_indirect(node.args.get(clause), scope, Role.FILTER)
    return joined_terms(terms)


class _Keys:
    """Adds the keys of a GROUP BY or an ORDER BY to a scope. Each method gives the key's term."""

    def __init__(self, outputs: Relation, role: Role, scope: Scope) -> None:
        self._outputs, self._role, self._scope = outputs, role, scope
        self._numbered = list(takewhile(lambda column: column.name != STAR, outputs.columns))

    def add(self, key: exp.Expr) -> str:
        if isinstance(key, _KEY_LISTS):
            terms = [self.add(member) for member in key.iter_expressions()]
            return terms[0] if isinstance(key, exp.Paren) else digest([key.key, *terms])
        if not (isinstance(key, exp.Literal) and key.is_int):
            add_indirect(key, self._scope, self._role)
            return term_of(key, self._scope)
        if 0 < (number := int(key.name)) <= len(self._numbered):
            return self.use(self._numbered[number - 1])
        if self._outputs.is_open:
            self._scope.whole(self._outputs.columns[:number], self._role)
        return self._outputs.term + term_of(key, self._scope)

    def use(self, column: Column) -> str:
        self._scope.indirect |= through(column.origins, self._role)
        return column.term
