"""Find the origins of a value: which columns an expression or a `*` uses, and in what role."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from downriver.model.roles import Role, compose
from downriver.sql.lineage.relations import (
    STAR,
    Column,
    Origin,
    Origins,
    Relation,
    through,
    without,
)
from downriver.sql.lineage.scopes import Scope
from downriver.sql.text.tokens import words

# A pattern with no group and few repeats cannot backtrack for long.
_SAFE_PATTERN = re.compile(r"(?:[^*+{]*+(?<!\))[*+]){0,3}[^*+{]*+")
_DATE_PARTS = words(
    """day dayofweek dayofyear dd hh hour isoweek microsecond millisecond minute mm month quarter
    second week year yy yyyy"""
)
_TRANSPARENT = (exp.Paren, exp.Alias, exp.Aliases, exp.Ordered, exp.Where, exp.Having, exp.Qualify)
_STRUCTURAL = (exp.Window, exp.Filter, exp.WithinGroup, exp.Order, exp.Distinct, exp.IgnoreNulls)
_OPERATIONS: list[tuple[type | tuple[type, ...], Role, str]] = [
    ((*_TRANSPARENT, *_STRUCTURAL, exp.RespectNulls), Role.IDENTITY, ""),
    (exp.Cast, Role.TRANSFORMATION, "cast"),
    ((exp.Case, exp.If, exp.DecodeCase), Role.TRANSFORMATION, "case"),
    (exp.Coalesce, Role.TRANSFORMATION, "coalesce"),
    ((exp.Count, exp.CountIf, exp.ApproxDistinct), Role.AGGREGATION, "count"),
    ((exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue), Role.TRANSFORMATION, ""),
    (exp.AggFunc, Role.AGGREGATION, "aggregate"),
    ((exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod), Role.TRANSFORMATION, "arithmetic"),
    ((exp.IntDiv, exp.Pow, exp.Neg), Role.TRANSFORMATION, "arithmetic"),
    (exp.Is, Role.TRANSFORMATION, "null_check"),
    (exp.Predicate, Role.TRANSFORMATION, "comparison"),
    ((exp.Connector, exp.Not), Role.TRANSFORMATION, ""),
    ((exp.Dot, exp.Bracket, exp.JSONExtract, exp.JSONExtractScalar), Role.TRANSFORMATION, "field"),
    ((exp.Func, exp.DPipe), Role.TRANSFORMATION, "function"),
]
_ORDERED_SETS = (exp.PercentileCont, exp.PercentileDisc, exp.Mode)


class _Visit(NamedTuple):
    node: exp.Expr
    role: Role
    operations: frozenset[str]
    bound: frozenset[str]
    """The variables of enclosing lambdas and comprehensions."""


def origins_of(node: exp.Expr, scope: Scope, role: Role = Role.IDENTITY) -> Origins:
    """Find an expression's origins. What decides its subqueries' rows goes to the scope."""
    found: set[Origin] = set()
    # A stack, since generated SQL chains more operators than recursion allows.
    stack = [_Visit(node, role, frozenset(), frozenset())]
    while stack:
        visit = stack.pop()
        origins = _leaf_origins(visit, scope)
        if origins is None:
            stack.extend(_children(visit, scope))
        else:
            found |= through(origins, visit.role, visit.operations)
    return frozenset(found)


def add_indirect(node: exp.Expr | None, scope: Scope, role: Role, *operations: str) -> None:
    """Record that the columns of a clause bear on the scope's whole result."""
    if node:
        origins = through(origins_of(node, scope, role), role, operations)
        scope.indirect |= origins


def is_star(node: exp.Expr) -> bool:
    if isinstance(node, exp.Column):
        return isinstance(node.this, exp.Star)
    return isinstance(node, exp.Star | exp.Columns)


def star_of(node: exp.Expr) -> exp.Expr:
    """Give the node that holds a star's EXCLUDE, REPLACE and RENAME."""
    return node if isinstance(node, exp.Star) else node.this


def star_columns(node: exp.Expr, scope: Scope) -> list[Column]:
    """Give the columns that a star stands for, less those it excludes."""
    if isinstance(node, exp.Columns):
        return star_columns(node.this, scope) if is_star(node.this) else _matching(node, scope)
    qualifier = [part.name for part in node.parts[:-1]] if isinstance(node, exp.Column) else []
    columns = _qualified(qualifier, scope) if qualifier else scope.columns
    scope.resolution.spend(len(columns))
    if star_of(node).args.get("ilike"):
        scope.script.report("cannot tell which columns ILIKE selects")
        return [Column(STAR)]
    return excluding(columns, star_of(node).args.get("except_") or [], scope)


def excluding(columns: list[Column], nodes: Iterable[exp.Expr], scope: Scope) -> list[Column]:
    """Leave out the columns that these nodes name, which counts as naming them."""
    if not (names := [scope.script.names.column(node) for node in nodes]):
        return columns
    relation = Relation(columns)
    for name in names:
        members = relation.members(name) if len(relation.named(STAR)) == 1 else []
        for column in relation.named(name) or members:
            scope.mention(column)
    return without(columns, names)


def _qualified(qualifier: list[str], scope: Scope) -> list[Column]:
    source = scope.source(qualifier)
    if source and not (source.element and scope.script.dialect == "bigquery"):
        return source.relation.columns
    struct = scope.find(qualifier)
    if struct.fields:
        return [replace(f, term=struct.term and f"{struct.term}.{f.name}") for f in struct.fields]
    scope.script.report(f"the fields of {'.'.join(qualifier)} are unknown")
    return [Column(STAR, through(struct.origins, Role.TRANSFORMATION, ["field"]))]


def _matching(node: exp.Columns, scope: Scope) -> list[Column]:
    pattern = node.this.name if isinstance(node.this, exp.Literal) else None
    is_known = all(column.name != STAR for column in scope.columns)
    if is_known and pattern and _SAFE_PATTERN.fullmatch(pattern):
        try:
            return [column for column in scope.columns if re.search(pattern, column.name)]
        except re.error:
            pass
    scope.script.report("cannot tell which columns COLUMNS selects")
    return [Column(STAR)]


def _leaf_origins(visit: _Visit, scope: Scope) -> Origins | None:
    node = visit.node
    if isinstance(node, exp.Literal | exp.Identifier | exp.DataType | exp.Var):
        return frozenset()
    if is_star(node):
        counts_rows = isinstance(node.parent, exp.Count)
        return frozenset() if counts_rows else scope.whole(star_columns(node, scope), visit.role)
    if isinstance(node, exp.Column):
        is_bound = bool(visit.bound) and scope.name_parts(node)[0].lower() in visit.bound
        return frozenset() if is_bound or _is_date_part(node) else scope.column(node).origins
    if isinstance(node, exp.Parameter) and scope.script.dialect == "snowflake":
        return _numbered(node.name, scope) if node.name.isdigit() else frozenset()
    if isinstance(node, exp.Dot) and not visit.bound and (receiver := _receiver(node, scope)):
        inputs = receiver | origins_of(node.expression, scope)
        return through(inputs, Role.TRANSFORMATION, ["function"])
    if isinstance(node, exp.Query):
        relation = scope.query(node)
        scope.indirect |= relation.indirect
        if isinstance(node.parent, exp.Exists):
            return frozenset()
        return scope.whole(relation.columns, Role.IDENTITY)
    return None


def _numbered(number: str, scope: Scope) -> Origins:
    """Resolve Snowflake's `$2`: a table's second column, or a file's second field."""
    leading = scope.columns[: int(number)]
    if leading and len(leading) == int(number) and not Relation(leading).is_open:
        return scope.mention(leading[-1]).origins
    return scope.find(["$" + number]).origins


def _receiver(call: exp.Dot, scope: Scope) -> Origins:
    """Resolve the column in `name.lower()`, which the parser takes for the schema of a function."""
    if scope.script.dialect not in ("duckdb", "tsql") or not isinstance(call.expression, exp.Func):
        return frozenset()
    path = list(call.this.flatten()) if isinstance(call.this, exp.Dot) else [call.this]
    if not all(isinstance(part, exp.Identifier) for part in path):
        return frozenset()
    parts = [scope.script.names.column(part) for part in path]
    is_known = any(source.relation.named(parts[0]) for source in scope.sources)
    is_qualified = len(parts) > 1 and scope.source(parts[:1]) is not None
    return scope.find(parts).origins if is_known or is_qualified else frozenset()


def _is_date_part(node: exp.Column) -> bool:
    """Recognise `day` in `datediff(day, a, b)`, which the parser may leave as a column."""
    call = node.parent
    if node.table or not isinstance(call, exp.Func) or node.name.lower() not in _DATE_PARTS:
        return False
    if isinstance(call, exp.Anonymous):
        return node.index == 0 and call.name.lower().startswith(("date", "timestamp"))
    return node.arg_key == "unit"


def _children(visit: _Visit, scope: Scope) -> Iterator[_Visit]:
    node, role, operations, bound = visit
    kind: type = type(node)
    own_role, operation = _operation(kind)
    if isinstance(node, exp.Window):
        operation = "window"
        if (definition := scope.windows.get(node.text("alias").lower())) and definition is not node:
            scope.resolution.spend(100)
            yield _Visit(definition, role, operations, bound)
    elif isinstance(node, exp.Lambda):
        bound |= {variable.name.lower() for variable in node.expressions}
    elif isinstance(node, exp.Comprehension):
        bound |= {node.expression.name.lower()}
    if operation:
        operations |= {operation}
    for child in node.iter_expressions():
        child_role = compose(_argument_role(node, child) or own_role, role)
        yield _Visit(child, child_role, operations, bound)


def _argument_role(node: exp.Expr, child: exp.Expr) -> Role | None:
    """Give the role of an argument that chooses a value instead of flowing into it."""
    key = child.arg_key
    if isinstance(node, exp.Case | exp.If | exp.Nvl2):
        return Role.CONDITIONAL if key == "this" else None
    if isinstance(node, exp.Filter | exp.Nullif):
        return Role.CONDITIONAL if key == "expression" else None
    if isinstance(node, exp.Window):
        return None if key == "this" else Role.WINDOW
    if isinstance(node, exp.Order) and key == "expressions":
        call = node.parent
        is_value = isinstance(call, exp.WithinGroup) and isinstance(call.this, _ORDERED_SETS)
        return Role.AGGREGATION if is_value else Role.WINDOW
    if isinstance(node, exp.DecodeCase):
        position, last = child.index or 0, len(node.expressions) - 1
        return Role.CONDITIONAL if position == 0 or (position % 2 and position < last) else None
    return None


@cache
def _operation(kind: type) -> tuple[Role, str]:
    matches = ((role, word) for kinds, role, word in _OPERATIONS if issubclass(kind, kinds))
    return next(matches, (Role.TRANSFORMATION, ""))
